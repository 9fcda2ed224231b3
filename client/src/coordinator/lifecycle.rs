//! The stage that a run is in, and when it has come to its end.

use std::time::Duration;

use hqt_core::ids::IdSet;
use hqt_core::ledger::{Counts, Ledger};
use hqt_core::rundir::summary::STOPPED;

use super::ending::{Ending, Eviction, Halt, NodeFault, Refusal};
use super::members::{Member, Members};
use super::settings::RunSettings;
use super::turn::Turn;
use crate::scheduler::Scheduler;

const DEFAULT_OPEN_IDLE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// No task runs until the first allocation is complete.
    Gathering,
    Working,
    /// The running tasks finish, and no others start.
    Draining(Halt),
    Ending(Ending),
}

/// What the other parts know that bears on the end.
#[derive(Clone, Copy)]
pub struct Situation {
    pub has_tasks_left: bool,
    /// Nodes hold tasks, or a failure may yet be taken back.
    pub is_busy: bool,
    /// Added tasks are being stored.
    pub is_adding: bool,
    /// A disk keeps tasks from being handed out.
    pub is_held_up: bool,
    pub is_any_node_blocked: bool,
    pub has_pool: bool,
    /// The pool has jobs, or will submit some.
    pub expects_nodes: bool,
}

pub struct Lifecycle {
    stage: Stage,
    /// Tasks may be added until `hqt close`, or until the run has idled for `idle_limit`.
    is_open: bool,
    idle_limit: Duration,
    idle_since: Option<Duration>,
    /// When tasks began to run, by the wall clock.
    started_millis: Option<u64>,
    /// All that users have asked to cancel.
    cancelled: IdSet,
    /// Every task that has not ended has been cancelled.
    is_all_cancelled: bool,
    /// Tasks have been added or cancelled at someone's request.
    has_changed_run: bool,
    last_fault: Option<NodeFault>,
    is_pack: bool,
    command_status: Option<u8>,
}

impl Lifecycle {
    pub fn new(settings: &RunSettings) -> Self {
        Self {
            stage: Stage::Gathering,
            is_open: settings.is_open,
            idle_limit: if settings.is_driven() {
                Duration::MAX
            } else {
                settings.idle.unwrap_or(DEFAULT_OPEN_IDLE)
            },
            idle_since: None,
            started_millis: None,
            cancelled: IdSet::new(),
            is_all_cancelled: false,
            has_changed_run: false,
            last_fault: None,
            is_pack: settings.pack.is_some(),
            command_status: None,
        }
    }

    pub fn stage(&self) -> &Stage {
        &self.stage
    }

    pub fn ending(&self) -> Option<&Ending> {
        match &self.stage {
            Stage::Ending(ending) => Some(ending),
            _ => None,
        }
    }

    pub fn is_gathering(&self) -> bool {
        self.stage == Stage::Gathering
    }

    /// Whether it is neither draining nor ending.
    pub fn takes_tasks(&self) -> bool {
        matches!(self.stage, Stage::Gathering | Stage::Working)
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn started_millis(&self) -> Option<u64> {
        self.started_millis
    }

    /// Whether an add or a cancel has been accepted. If so, a refused start cannot be undone.
    pub fn has_changed_run(&self) -> bool {
        self.has_changed_run
    }

    pub fn begin(&mut self, turn: &Turn) {
        self.stage = Stage::Working;
        self.started_millis = Some(turn.unix_millis());
    }

    pub fn close(&mut self) {
        self.is_open = false;
    }

    pub fn is_pack(&self) -> bool {
        self.is_pack
    }

    pub fn command_status(&self) -> Option<u8> {
        self.command_status
    }

    /// A pack is not finished before its COMMAND is, even if no job is left just now.
    pub fn exit_status(&self, ending: &Ending, counts: &Counts) -> u8 {
        match ending.exit_status(counts) {
            0 | 1 if self.is_pack && self.command_status.is_none() => STOPPED,
            status => status,
        }
    }

    /// What has ended the run's job has ended the COMMAND too, whose status then says nothing.
    pub fn note_command_end(&mut self, status: u8) {
        if !matches!(self.ending(), Some(Ending::Evicted(_))) {
            self.command_status = Some(status);
        }
        self.close();
    }

    pub fn note_all_cancelled(&mut self) {
        self.is_all_cancelled = true;
    }

    pub fn note_cancellation(&mut self, tasks: &IdSet, ledger: &Ledger) {
        self.has_changed_run = true;
        self.cancelled.extend(tasks.intersection(ledger.live()));
        let mut others = ledger.live().clone();
        for range in self.cancelled.iter() {
            others.remove(range.clone());
        }
        let mut statuses = others.into_iter().flat_map(|range| ledger.statuses(range));
        self.is_all_cancelled |= statuses.all(|(_, status)| status.phase.has_ended());
    }

    pub fn note_addition(&mut self) {
        self.has_changed_run = true;
        self.is_all_cancelled = false;
    }

    pub fn note_fault(&mut self, fault: NodeFault) {
        self.last_fault = Some(fault);
    }

    pub fn drain(&mut self, halt: Halt, scheduler: &mut Scheduler) {
        match self.stage {
            Stage::Gathering => self.end(Ending::Halted(halt)),
            Stage::Working => {
                self.stage = Stage::Draining(halt);
                scheduler.drain();
            }
            Stage::Draining(_) | Stage::Ending(_) => {}
        }
    }

    /// Ends a run in which no task has started. One that is further on is left alone.
    pub fn refuse(&mut self, refusal: Refusal) {
        if self.is_gathering() {
            self.end(Ending::Refused(refusal));
        }
    }

    pub fn halt(&mut self, halt: Halt) {
        match halt {
            Halt::PoolFailed(failure) if self.is_gathering() => {
                self.refuse(Refusal::PoolFailed(failure));
            }
            halt => self.end(Ending::Halted(halt)),
        }
    }

    /// Only the first call counts.
    pub fn end(&mut self, ending: Ending) {
        if self.ending().is_none() {
            self.stage = Stage::Ending(ending);
        }
    }

    /// Ends the run if it has nothing left to do, or nothing to do it with.
    pub fn review(&mut self, situation: Situation, members: &Members, turn: &mut Turn) {
        if self.ending().is_some() {
            return;
        }
        if situation.is_busy
            || situation.is_adding
            || situation.is_held_up
            || self.awaits_nodes(situation)
        {
            self.idle_since = None;
        } else {
            self.idle_since.get_or_insert(turn.now());
        }
        if let Some(ending) = self.reason_to_end(situation, members, turn) {
            self.end(ending);
        }
    }

    fn reason_to_end(
        &self,
        situation: Situation,
        members: &Members,
        turn: &mut Turn,
    ) -> Option<Ending> {
        if situation.is_adding {
            return None;
        }
        if situation.is_busy {
            return self.reason_not_to_wait(situation, members);
        }
        if let Stage::Draining(halt) = &self.stage {
            return Some(Ending::Halted(halt.clone()));
        }
        if !self.is_open
            && self.is_pack
            && self.command_status.is_none()
            && !situation.has_tasks_left
        {
            return Some(Ending::Halted(Halt::Drained));
        }
        if !situation.has_tasks_left && !self.is_open {
            return Some(Ending::Finished);
        }
        let has_idled = self
            .idle_since
            .is_some_and(|since| turn.has_waited(since, self.idle_limit));
        if has_idled && !situation.has_tasks_left {
            return Some(Ending::Finished);
        }
        if self.awaits_nodes(situation) || !members.are_settled() {
            return None;
        }
        if !situation.has_pool && !members.is_anyone_staying() {
            return Some(self.for_lack_of_nodes());
        }
        // No task that is left was handed out. Only a node that is in doubt could change that, or,
        // for an open run, one that joins.
        if situation.is_held_up || (self.is_open && !has_idled) {
            return None;
        }
        let mut staying = members.iter().filter(|member| member.is_staying());
        staying
            .all(Member::is_sound)
            .then_some(Ending::Evicted(Eviction::NoNodeFits))
    }

    fn awaits_nodes(&self, situation: Situation) -> bool {
        if situation.has_pool {
            situation.has_tasks_left && situation.expects_nodes
        } else {
            self.is_gathering()
        }
    }

    /// Nodes hold tasks, but it may be of no use to wait for their results.
    fn reason_not_to_wait(&self, situation: Situation, members: &Members) -> Option<Ending> {
        if self.is_all_cancelled && situation.is_any_node_blocked && !self.is_open {
            return Some(Ending::Finished);
        }
        if members.is_empty() || members.iter().any(Member::is_connected) {
            return None;
        }
        match &self.stage {
            Stage::Draining(halt) => Some(Ending::Halted(halt.clone())),
            Stage::Working if !situation.has_pool => Some(self.for_lack_of_nodes()),
            _ => None,
        }
    }

    fn for_lack_of_nodes(&self) -> Ending {
        Ending::Evicted(match &self.last_fault {
            Some(fault) => Eviction::LastNode(fault.clone()),
            None => Eviction::NoNodeFits,
        })
    }
}
