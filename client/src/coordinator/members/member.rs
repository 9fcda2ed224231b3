//! One executor, from its Hello until its tasks are free to run elsewhere.

use std::time::Duration;

use hqt_core::ids::NodeId;
use hqt_core::protocol::messages::{Description, Hello, Settings, ToExecutor};
use hqt_core::rundir::journal::Entry;
use hqt_core::rundir::summary::REFUSED;
use hqt_core::task::Attempt;

use super::terms::Timeouts;
use crate::coordinator::action::Action;
use crate::coordinator::ending::{NodeFault, NodeFaultKind};
use crate::coordinator::input::{Closure, PeerId};
use crate::coordinator::notice::Notice;
use crate::coordinator::status::NodeCondition;
use crate::coordinator::turn::Turn;
use crate::scheduler::AllocationKey;
use crate::scheduler::Scheduler;

/// How long an executor may look at its node. Loading NVML can take minutes, and can hang.
const TIME_TO_GET_READY: Duration = Duration::from_secs(600);

/// A member goes through these in order, and may skip any.
#[derive(Debug, PartialEq)]
enum Stage {
    /// It has said Hello. Its Welcome waits for Slurm to say what it has been allotted.
    Greeted,
    /// It is looking at its node.
    Welcomed {
        since: Duration,
    },
    /// It is ready, and waits for its allocation to be cleared for tasks.
    Ready(Description),
    Working,
    /// It has been told to exit, or has said that it will.
    Leaving {
        since: Duration,
    },
    /// The connection is closed. Its tasks may still be running, but not after `stopped_by`.
    Disconnected {
        stopped_by: Duration,
    },
    /// Its files are being searched for results that it stored and never reported.
    Salvaging {
        since: Duration,
    },
    Gone,
}

pub struct Member {
    node: NodeId,
    name: String,
    is_in_job: bool,
    is_first_of_step: bool,
    /// The number of its file in each spool.
    file: u32,
    stage: Stage,
    admitted_at: Option<Duration>,
    last_heard: Duration,
    is_silent: bool,
    is_blocked: bool,
    /// The scheduler has been told to give it no tasks.
    is_withheld: bool,
    /// No process of its tasks is left, for certain.
    tasks_have_ended: bool,
    /// It has closed the connection itself, so its process is gone too.
    has_exited: bool,
    /// How it will be shown once it has gone.
    last_condition: NodeCondition,
    /// Why it is out of the run, until that has been reported.
    fault: Option<NodeFaultKind>,
}

impl Member {
    pub(super) fn new(node: NodeId, hello: &Hello, file: u32, now: Duration) -> Self {
        Self {
            node,
            name: hello.node.clone(),
            is_in_job: hello.step.is_some(),
            is_first_of_step: hello.step.as_ref().is_none_or(|step| step.is_first),
            file,
            stage: Stage::Greeted,
            admitted_at: None,
            last_heard: now,
            is_silent: false,
            is_blocked: false,
            is_withheld: false,
            tasks_have_ended: false,
            has_exited: false,
            last_condition: NodeCondition::Lost,
            fault: None,
        }
    }

    pub fn node(&self) -> NodeId {
        self.node
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_first_of_step(&self) -> bool {
        self.is_first_of_step
    }

    pub fn is_connected(&self) -> bool {
        self.is_staying() || matches!(self.stage, Stage::Leaving { .. })
    }

    /// Whether it works, or is on its way to.
    pub fn is_staying(&self) -> bool {
        matches!(
            self.stage,
            Stage::Greeted | Stage::Welcomed { .. } | Stage::Ready(_) | Stage::Working
        )
    }

    pub fn is_working(&self) -> bool {
        self.stage == Stage::Working
    }

    /// Whether it works, is heard and can write.
    pub fn is_sound(&self) -> bool {
        self.is_working() && !self.is_silent && !self.is_blocked
    }

    pub fn hear(&mut self, now: Duration) {
        self.last_heard = now;
    }

    pub fn set_ready(&mut self, description: Description) {
        if matches!(self.stage, Stage::Welcomed { .. }) {
            self.stage = Stage::Ready(description);
        }
    }

    pub fn note_blocked(&mut self) {
        self.is_blocked = true;
    }

    pub fn note_unblocked(&mut self) {
        self.is_blocked = false;
    }

    pub fn note_tasks_ended(&mut self) {
        self.tasks_have_ended = true;
    }

    /// Tells it to end its tasks, store their results and exit with `status`.
    pub fn dismiss(&mut self, status: u8, scheduler: &mut Scheduler, turn: &mut Turn) {
        if self.is_staying() {
            turn.send(self.node, ToExecutor::Finish(status));
            self.leave(scheduler, turn);
        }
    }

    /// Dismisses a node that is of no use. No result that it has yet to report will count.
    pub fn reject(&mut self, fault: NodeFaultKind, scheduler: &mut Scheduler, turn: &mut Turn) {
        if self.is_staying() {
            self.dismiss(REFUSED, scheduler, turn);
            self.fault = Some(fault);
            self.last_condition = NodeCondition::SetAside;
        }
    }

    /// It says that it got this signal, and is on its way out.
    pub fn note_signal(&mut self, signal: i32, scheduler: &mut Scheduler, turn: &Turn) {
        if self.is_staying() {
            let is_in_job = self.is_in_job;
            self.fault = Some(NodeFaultKind::Signalled { signal, is_in_job });
            self.leave(scheduler, turn);
        }
    }

    pub fn note_orphaned(&mut self, scheduler: &mut Scheduler, turn: &Turn) {
        if self.is_staying() {
            self.fault = Some(NodeFaultKind::SupervisorKilled);
            self.leave(scheduler, turn);
        }
    }

    fn leave(&mut self, scheduler: &mut Scheduler, turn: &Turn) {
        scheduler.leaving(self.node);
        self.stage = Stage::Leaving { since: turn.now() };
        self.last_condition = NodeCondition::Done;
    }

    pub(super) fn file(&self) -> u32 {
        self.file
    }

    pub fn last_heard(&self) -> Duration {
        self.last_heard
    }

    pub fn is_silent(&self) -> bool {
        self.is_silent
    }

    pub(super) fn awaits_welcome(&self) -> bool {
        self.stage == Stage::Greeted
    }

    pub(super) fn is_gone(&self) -> bool {
        self.stage == Stage::Gone
    }

    /// When it became one of the scheduler's nodes, if it ever did.
    pub fn admitted_at(&self) -> Option<Duration> {
        self.admitted_at
    }

    pub(super) fn tasks_have_ended(&self) -> bool {
        self.tasks_have_ended
    }

    pub(super) fn has_exited(&self) -> bool {
        self.has_exited
    }

    pub(super) fn last_condition(&self) -> NodeCondition {
        self.last_condition
    }

    /// How long it may be until its tasks have stopped.
    pub(super) fn time_to_stop(&self, now: Duration) -> Duration {
        match self.stage {
            Stage::Disconnected { stopped_by } if !self.tasks_have_ended => {
                stopped_by.saturating_sub(now)
            }
            _ => Duration::ZERO,
        }
    }

    pub(super) fn take_fault(&mut self) -> Option<NodeFault> {
        Some(NodeFault {
            kind: self.fault.take()?,
            node: self.name.clone(),
        })
    }

    pub(super) fn welcome(&mut self, settings: Settings, turn: &mut Turn) {
        self.stage = Stage::Welcomed { since: turn.now() };
        turn.send(self.node, ToExecutor::Welcome(Box::new(settings)));
    }

    /// Makes it one of the scheduler's nodes, if it is ready. Returns whether it did.
    pub(super) fn admit(
        &mut self,
        allocation: AllocationKey,
        deadline: Option<Duration>,
        scheduler: &mut Scheduler,
        turn: &mut Turn,
    ) -> bool {
        let Stage::Ready(description) = &self.stage else {
            return false;
        };
        for note in &description.notes {
            turn.notify(Notice::NodeNote(note.clone()));
        }
        turn.record(Entry::Joined {
            node: self.name.clone(),
            capacity: description.capacity,
            unix_millis: turn.unix_millis(),
        });
        scheduler.add_node(
            self.node,
            self.name.clone(),
            allocation,
            description,
            deadline,
        );
        self.stage = Stage::Working;
        self.admitted_at = Some(turn.now());
        true
    }

    pub(super) fn review_silence(&mut self, timeouts: &Timeouts, turn: &mut Turn) {
        let is_silent = turn.now() >= self.last_heard + timeouts.suspicion();
        if is_silent == self.is_silent || !self.is_connected() {
            return;
        }
        self.is_silent = is_silent;
        if is_silent {
            turn.notify(Notice::Silent(self.name.clone()));
        } else {
            turn.notify(Notice::HeardAgain(self.name.clone()));
        }
    }

    pub(super) fn review_readiness(&mut self, scheduler: &mut Scheduler, turn: &mut Turn) {
        let Stage::Welcomed { since } = &mut self.stage else {
            return;
        };
        if self.is_silent {
            // It may be suspended.
            *since = turn.now();
        } else if turn.now() >= *since + TIME_TO_GET_READY {
            self.reject(
                NodeFaultKind::NeverReady(TIME_TO_GET_READY),
                scheduler,
                turn,
            );
        }
    }

    /// Keeps new tasks from a node that is silent or cannot write.
    pub(super) fn review_service(&mut self, scheduler: &mut Scheduler) {
        let is_withheld = self.is_silent || self.is_blocked;
        if is_withheld == self.is_withheld || !self.is_working() {
            return;
        }
        self.is_withheld = is_withheld;
        if is_withheld {
            scheduler.suspend(self.node);
        } else {
            scheduler.resume(self.node);
        }
    }

    pub(super) fn closed(
        &mut self,
        closure: Closure,
        timeouts: &Timeouts,
        scheduler: &mut Scheduler,
        turn: &mut Turn,
    ) {
        let fault = match closure {
            Closure::Broken(cause) => NodeFaultKind::ConnectionBroke(cause),
            Closure::Orderly => {
                self.tasks_have_ended = true;
                self.has_exited = true;
                NodeFaultKind::ExecutorEnded
            }
        };
        self.give_up(fault, timeouts.stop_within(), scheduler, turn);
    }

    /// Its connection has ended since Slurm has killed it. That says nothing of the node or its tasks.
    pub(super) fn excuse_for_cancellation(&mut self) {
        if self.last_condition == NodeCondition::Lost && self.fault.is_some() {
            self.last_condition = NodeCondition::Done;
            self.fault = Some(NodeFaultKind::StepCancelled);
        }
    }

    /// Closes the connection to a node whose tasks are sure to have stopped after `time_to_stop`.
    pub(super) fn give_up(
        &mut self,
        fault: NodeFaultKind,
        time_to_stop: Duration,
        scheduler: &mut Scheduler,
        turn: &mut Turn,
    ) {
        if self.is_staying() {
            self.fault = Some(fault);
            scheduler.leaving(self.node);
        }
        self.disconnect(time_to_stop, turn);
    }

    fn disconnect(&mut self, time_to_stop: Duration, turn: &mut Turn) {
        if self.is_connected() {
            turn.act(Action::Disconnect(PeerId::of(self.node)));
            let stopped_by = turn.now().saturating_add(time_to_stop);
            self.stage = Stage::Disconnected { stopped_by };
        }
    }

    /// Moves a member that is on its way out as far on as the time allows.
    pub(super) fn review_departure(
        &mut self,
        timeouts: &Timeouts,
        scheduler: &Scheduler,
        turn: &mut Turn,
    ) {
        let now = turn.now();
        if let Stage::Leaving { since } = self.stage {
            // The disk of a rejected node may never let it exit.
            let is_done = self.is_rejected() && self.tasks_have_ended;
            if is_done || now >= since.saturating_add(timeouts.leaving()) {
                self.disconnect(timeouts.stop_within(), turn);
            }
        }
        if let Stage::Disconnected { stopped_by } = self.stage {
            let is_idle = scheduler.node(self.node).is_none_or(|node| node.is_idle());
            self.tasks_have_ended |= is_idle || now >= stopped_by;
            if self.tasks_have_ended {
                self.salvage(scheduler, turn);
            }
        }
        if let Stage::Salvaging { since } = self.stage
            && now >= since + timeouts.lease
        {
            self.stage = Stage::Gone;
        }
    }

    /// Has the files of a disconnected member searched, if they can hold a result that counts.
    pub(super) fn salvage(&mut self, scheduler: &Scheduler, turn: &mut Turn) {
        if !matches!(self.stage, Stage::Disconnected { .. }) {
            return;
        }
        let attempts: Vec<Attempt> = match scheduler.node(self.node) {
            Some(node) => node.attempts().collect(),
            None => Vec::new(),
        };
        // What a node that cannot write seems to have written may not last.
        if attempts.is_empty() || self.is_rejected() || self.is_blocked {
            self.stage = Stage::Gone;
            return;
        }
        self.stage = Stage::Salvaging { since: turn.now() };
        turn.act(Action::Salvage {
            node: self.node,
            file: self.file,
            attempts,
        });
    }

    pub fn note_salvaged(&mut self) {
        self.stage = Stage::Gone;
    }

    fn is_rejected(&self) -> bool {
        self.last_condition == NodeCondition::SetAside
    }
}
