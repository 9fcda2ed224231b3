//! Pure: no clock, file, variable, thread, socket or process.
//!
//! All that an executor decides between `Ready` and its exit. The executor's threads and the
//! simulation's virtual nodes both drive a [`NodeState`] in this way:
//!
//! | When | Call |
//! |---|---|
//! | a message arrives | [`receive`](NodeState::receive), and carry out the actions |
//! | after any other call | [`launch`](NodeState::launch) until it returns `None` |
//! | a task's process has ended | [`finish`](NodeState::finish) |
//! | before and after a write | [`permit_write`](NodeState::permit_write), [`stored`](NodeState::stored) |
//! | a write fails, hangs or works again | [`set_blockage`](NodeState::set_blockage) |
//! | a stop signal, a lapsed lease, a closed connection | [`stop`](NodeState::stop) |
//! | stopping, and no process is left | [`tasks_ended`](NodeState::tasks_ended) |
//! | the connection can take more | [`take_messages`](NodeState::take_messages) |
//!
//! All times are awake time, measured from any fixed moment.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use hqt_core::ids::TaskId;
use hqt_core::protocol::messages::{Progress, Report, ToCoordinator, ToExecutor};
use hqt_core::protocol::parts::{PartNews, PartOrder, RankReport};
use hqt_core::storage::blockage::Blockage;
use hqt_core::storage::pace::SHORTEST_GAP;
use hqt_core::task::{Attempt, Batch, Interruption, Outcome, Resources};

use super::allowances::{Allowances, Decision};
use super::pace::Pace;
use super::queue::Queue;
use crate::placement::{Placement, Placer};

pub use super::queue::Queued;

/// The exit status of an executor that leaves without being told to.
pub const STOPPED: u8 = 3;
/// A deeper queue would save no time, and would blur the order of tasks.
const MAX_DEPTH_PER_CPU: u32 = 96;
/// No task starts while this many results wait for the disk. A CPU needs seconds to produce them.
const MAX_UNSTORED_PER_CPU: usize = 4096;
const MAX_UNSTORED: usize = 65_536;

/// A task with its place, to be started.
#[derive(Debug)]
pub struct Launch {
    pub queued: Queued,
    pub placement: Placement,
}

/// What is to be done to the processes of a running task.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Send TERM now and KILL after the grace period. The attempt ends with this outcome.
    Terminate(Attempt, Outcome),
    Signal(Attempt, i32),
    /// For this node's part of a task on several.
    Order(Attempt, PartOrder),
}

/// Why an executor stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopCause {
    /// The coordinator has told it to exit with this status.
    Told(u8),
    Signal(i32),
    /// The connection has ended, or the lease has lapsed.
    CoordinatorLost,
    /// The executor cannot go on, as when it cannot create any process.
    Fault,
}

impl StopCause {
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Told(status) => status,
            Self::Signal(_) | Self::CoordinatorLost | Self::Fault => STOPPED,
        }
    }
}

/// Where a blockage was found. Of several, the coordinator hears of the first in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BlockageSource {
    /// A write, a sync or the start of a task has not returned.
    HungCall,
    /// No spool takes the results.
    Spools,
    /// A folder that tasks write to is full.
    TaskFolder,
}

/// The answer to [`NodeState::permit_write`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permit {
    /// This many of the chunks may be written.
    Chunks(usize),
    /// Ask again after the next message, or after a moment.
    Wait,
    /// The spool is at its margin.
    Refused,
}

pub struct NodeState {
    placer: Placer,
    queue: Queue,
    max_running: u32,
    running: BTreeSet<Attempt>,
    /// Attempts that were launched and have no stored result, the running ones included.
    unstored: usize,
    pace: Pace,
    allowances: Allowances,
    sync_gap: Duration,

    is_paused: bool,
    blockages: BTreeMap<BlockageSource, Blockage>,
    stop_cause: Option<StopCause>,

    reported_blockage: Option<Blockage>,
    progress: Progress,
    /// Each of these answers a message or reports on held tasks, and the coordinator hands out no
    /// more tasks until it has read them. So they cannot pile up.
    unsent: Vec<ToCoordinator>,
}

impl NodeState {
    pub fn new(placer: Placer, max_running: u32) -> Self {
        Self {
            placer,
            queue: Queue::default(),
            max_running,
            running: BTreeSet::new(),
            unstored: 0,
            pace: Pace::default(),
            allowances: Allowances::default(),
            sync_gap: SHORTEST_GAP,
            is_paused: false,
            blockages: BTreeMap::new(),
            stop_cause: None,
            reported_blockage: None,
            progress: Progress::default(),
            unsent: Vec::new(),
        }
    }

    pub fn capacity(&self) -> Resources {
        self.placer.capacity()
    }

    /// Acts on a message from the coordinator.
    #[must_use]
    pub fn receive(&mut self, message: ToExecutor) -> Vec<Action> {
        // If the link heals, tasks that were returned would only be sent here again.
        if self.stop_cause == Some(StopCause::CoordinatorLost) {
            return Vec::new();
        }
        match message {
            ToExecutor::Run(batches) => {
                for batch in batches {
                    self.accept(batch);
                }
                if self.is_stopping() {
                    self.return_waiting(|_| true);
                }
            }
            ToExecutor::Recall(tasks) => {
                let tasks: HashSet<TaskId> = tasks.into_iter().collect();
                self.return_waiting(|task| tasks.contains(&task));
            }
            ToExecutor::Cancel(tasks) => return self.cancel(&tasks.into_iter().collect()),
            ToExecutor::Part(attempt, order) if self.running.contains(&attempt) => {
                return vec![Action::Order(attempt, order)];
            }
            ToExecutor::Part(attempt, PartOrder::End) => {
                self.return_waiting(|task| task == attempt.task)
            }
            ToExecutor::Part(..) => {}
            ToExecutor::Pause(is_paused) => self.is_paused = is_paused,
            ToExecutor::Signal(signal) => return self.signal_all(signal),
            ToExecutor::Allowances(allowances) => self.allowances.replace(allowances),
            ToExecutor::SyncGap(gap) => self.sync_gap = gap,
            ToExecutor::Finish(status) => return self.stop(StopCause::Told(status)),
            ToExecutor::Heartbeat | ToExecutor::Welcome(_) | ToExecutor::Refused(_) => {}
            // These are for the slots that run the tasks.
            ToExecutor::Steps(_)
            | ToExecutor::TimeLeft(_)
            | ToExecutor::Value(..)
            | ToExecutor::WorkOut(_) => {}
        }
        Vec::new()
    }

    /// Has a message sent on behalf of a task that waits for its answer.
    pub fn send(&mut self, message: ToCoordinator) {
        self.unsent.push(message);
    }

    /// Puts tasks in the queue.
    pub fn accept(&mut self, batch: Batch) {
        self.queue.push(batch);
    }

    /// Takes the tasks that `is_unwanted` picks out of the queue, and returns their ids.
    pub fn give_up(&mut self, is_unwanted: impl Fn(TaskId) -> bool) -> Vec<TaskId> {
        self.queue.remove(is_unwanted)
    }

    fn return_waiting(&mut self, is_unwanted: impl Fn(TaskId) -> bool) {
        let returned = self.give_up(is_unwanted);
        self.unsent.push(ToCoordinator::Returned(returned));
    }

    fn cancel(&mut self, tasks: &HashSet<TaskId>) -> Vec<Action> {
        self.return_waiting(|task| tasks.contains(&task));
        self.running
            .iter()
            .filter(|attempt| tasks.contains(&attempt.task))
            .map(|&attempt| Action::Terminate(attempt, Outcome::Cancelled))
            .collect()
    }

    #[must_use]
    pub fn signal_all(&self, signal: i32) -> Vec<Action> {
        self.running
            .iter()
            .map(|&attempt| Action::Signal(attempt, signal))
            .collect()
    }

    /// Starts nothing more, returns the waiting tasks and ends the running ones. Only the first
    /// call counts, since Slurm sends TERM twice at a time limit.
    #[must_use]
    pub fn stop(&mut self, cause: StopCause) -> Vec<Action> {
        if self.is_stopping() {
            return Vec::new();
        }
        self.stop_cause = Some(cause);
        if let StopCause::Signal(signal) = cause {
            self.unsent.push(ToCoordinator::Leaving(signal));
        }
        self.return_waiting(|_| true);

        let outcome = Outcome::Interrupted(Interruption::Stopped);
        self.running
            .iter()
            .map(|&attempt| Action::Terminate(attempt, outcome.clone()))
            .collect()
    }

    /// Its supervisor has died, which is why it is about to stop.
    pub fn note_orphaned(&mut self) {
        if self.stop_cause().is_none() {
            self.unsent.push(ToCoordinator::Orphaned);
        }
    }

    pub fn stop_cause(&self) -> Option<StopCause> {
        self.stop_cause
    }

    pub fn is_stopping(&self) -> bool {
        self.stop_cause.is_some()
    }

    /// The executor is stopping, and no process of any task is left.
    pub fn tasks_ended(&mut self) {
        debug_assert!(self.is_stopping(), "another task could start");
        self.unsent.push(ToCoordinator::TasksEnded);
    }

    /// The next task to start, if one may.
    pub fn launch(&mut self) -> Option<Launch> {
        if !self.may_launch() {
            return None;
        }
        let (queued, placement) = self.queue.pop(&mut self.placer)?;
        self.running.insert(queued.task.attempt);
        self.unstored += 1;
        self.progress.started.push(queued.task.attempt);
        Some(Launch { queued, placement })
    }

    fn may_launch(&self) -> bool {
        !self.is_paused
            && !self.is_stopping()
            && self.blockages.is_empty()
            && self.running.len() < self.max_running as usize
            && self.unstored_results() < self.max_unstored_results()
    }

    /// Frees the place of a task whose process has ended.
    pub fn finish(&mut self, launch: Launch, outcome: &Outcome, now: Duration) {
        let attempt = launch.queued.task.attempt;
        self.placer.release(launch.placement);
        self.running.remove(&attempt);
        self.pace.count_end(now);

        self.progress.exited.push(attempt);
        if matches!(outcome, Outcome::Failed(_)) {
            self.progress.failed.push(attempt);
        }
    }

    /// As [`finish`](Self::finish), for the part of a task that another node leads. It has no result.
    pub fn finish_follower(&mut self, launch: Launch, report: RankReport) {
        let attempt = launch.queued.task.attempt;
        self.placer.release(launch.placement);
        self.running.remove(&attempt);
        self.unstored = self.unstored.saturating_sub(1);
        self.send(ToCoordinator::Part(attempt, PartNews::Ended(report)));
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    /// How many of the chunks with these `sizes` may be written to a spool now. If the allowance
    /// covers none, the coordinator is asked for more.
    pub fn permit_write(&mut self, spool: usize, sizes: &[u64], now: Duration) -> Permit {
        let decision = if self.is_stopping() {
            self.allowances.decide_without_asking(spool, sizes)
        } else {
            self.allowances.decide(spool, sizes, now)
        };
        match decision {
            Decision::Write(chunks) => Permit::Chunks(chunks),
            Decision::Ask { bytes } => {
                self.unsent.push(ToCoordinator::NeedsRoom { spool, bytes });
                Permit::Wait
            }
            Decision::Wait => Permit::Wait,
            Decision::Refuse => Permit::Refused,
        }
    }

    /// Charges a write to a spool's allowance.
    pub fn spend(&mut self, spool: usize, bytes: u64) {
        self.allowances.spend(spool, bytes);
    }

    /// These results are safe on disk.
    pub fn stored(&mut self, reports: Vec<Report>) {
        debug_assert!(reports.len() <= self.unstored, "a result has no launch");
        self.unstored = self.unstored.saturating_sub(reports.len());
        if !reports.is_empty() {
            self.unsent.push(ToCoordinator::Stored(reports));
        }
    }

    /// What a shared filesystem is to be left between two writes of results.
    pub fn sync_gap(&self) -> Duration {
        self.sync_gap
    }

    /// Whether results should be stored without waiting for more: none is coming, or there are
    /// so many that starts will soon be held up.
    pub fn should_store_now(&self) -> bool {
        self.is_idle() || self.unstored_results() >= self.max_unstored_results() / 2
    }

    fn unstored_results(&self) -> usize {
        self.unstored.saturating_sub(self.running.len())
    }

    fn max_unstored_results(&self) -> usize {
        let cpus = self.capacity().cpus.max(1) as usize;
        (cpus * MAX_UNSTORED_PER_CPU).min(MAX_UNSTORED)
    }

    /// Notes what keeps the node from writing, or that nothing does any more. No task starts while
    /// there is a blockage.
    pub fn set_blockage(&mut self, source: BlockageSource, blockage: Option<Blockage>) {
        match blockage {
            Some(blockage) => self.blockages.insert(source, blockage),
            None => self.blockages.remove(&source),
        };
    }

    /// The blockage that the coordinator is to know of.
    pub fn blockage(&self) -> Option<&Blockage> {
        self.blockages.values().next()
    }

    fn has_unreported_blockage(&self) -> bool {
        match (self.blockage(), &self.reported_blockage) {
            (Some(current), Some(reported)) => {
                current.kind != reported.kind || current.folder != reported.folder
            }
            (current, reported) => current.is_some() != reported.is_some(),
        }
    }

    /// How many tasks the node would like to have waiting.
    fn depth(&self) -> u32 {
        let max_depth = self.capacity().cpus.max(1) * MAX_DEPTH_PER_CPU;
        self.pace.recent_ends().clamp(1, max_depth)
    }

    /// Whether the coordinator should hear the progress now, so as to send more tasks.
    pub fn is_running_low(&self) -> bool {
        self.queue.len() <= self.depth() as usize / 2
    }

    /// Whether there is more to send than the progress, which can wait for a moment.
    pub fn has_urgent_messages(&self) -> bool {
        !self.unsent.is_empty() || self.has_unreported_blockage()
    }

    /// What the coordinator has not been told yet, in the order in which to send it. When there has
    /// been nothing for a second, send [`take_progress`](Self::take_progress) as a heartbeat.
    ///
    /// `Blocked` comes with an empty list of the largest outputs, which the caller may fill in.
    pub fn take_messages(&mut self) -> Vec<ToCoordinator> {
        let mut messages = Vec::new();
        if self.has_unreported_blockage() {
            self.reported_blockage = self.blockage().cloned();
            messages.push(ToCoordinator::Blocked {
                by: self.reported_blockage.clone(),
                largest: Vec::new(),
            });
        }
        if !self.progress.started.is_empty() || !self.progress.exited.is_empty() {
            messages.push(ToCoordinator::Progress(self.take_progress()));
        }
        messages.append(&mut self.unsent);
        messages
    }

    /// Which tasks have started and ended since the coordinator was last told.
    pub fn take_progress(&mut self) -> Progress {
        Progress {
            depth: self.depth(),
            ..std::mem::take(&mut self.progress)
        }
    }
}

#[cfg(test)]
mod tests;
