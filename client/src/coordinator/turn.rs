//! One turn of the coordinator: the time, and the actions and the next deadline that it comes to.

use std::time::Duration;

use hqt_core::ids::NodeId;
use hqt_core::protocol::messages::ToExecutor;
use hqt_core::rundir::journal::Entry;

use super::action::{Action, SlurmCall};
use super::clock::LONGEST_SLEEP;
use super::notice::Notice;

/// What every part of the coordinator is handed, and writes its decisions to.
pub struct Turn {
    now: Duration,
    unix_millis: u64,
    deadline: Duration,
    actions: Vec<Action>,
    entries: Vec<Entry>,
}

/// What the runtime is to do after a turn.
#[derive(Debug)]
pub struct Decisions {
    pub actions: Vec<Action>,
    /// The next turn is due this long after the last began, even if nothing happens.
    pub wake_after: Duration,
}

impl Turn {
    pub fn new(now: Duration, unix_millis: u64) -> Self {
        Self {
            now,
            unix_millis,
            deadline: now + LONGEST_SLEEP,
            actions: Vec::new(),
            entries: Vec::new(),
        }
    }

    /// How long the coordinator has been awake.
    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn unix_millis(&self) -> u64 {
        self.unix_millis
    }

    /// Whether `time` has come. If not, there will be a turn when it does. Every timer is read
    /// through this, so that no list of deadlines has to be kept in step with the decisions.
    pub fn has_reached(&mut self, time: Duration) -> bool {
        if time > self.now {
            self.deadline = self.deadline.min(time);
        }
        time <= self.now
    }

    /// Whether `period` has passed since `start`, as [`Self::has_reached`].
    pub fn has_waited(&mut self, start: Duration, period: Duration) -> bool {
        self.has_reached(start.saturating_add(period))
    }

    pub fn act(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn has_actions(&self) -> bool {
        !self.actions.is_empty()
    }

    pub fn send(&mut self, node: NodeId, message: ToExecutor) {
        self.act(Action::Send(node, message));
    }

    pub fn ask_slurm(&mut self, call: SlurmCall) {
        self.act(Action::AskSlurm(call));
    }

    pub fn notify(&mut self, notice: Notice) {
        self.act(Action::Notify(notice));
    }

    /// Adds an entry to the journal.
    pub fn record(&mut self, entry: Entry) {
        self.entries.push(entry);
    }

    pub fn take_entries(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.entries)
    }

    pub fn into_decisions(self) -> Decisions {
        debug_assert!(self.entries.is_empty(), "entries missed the journal");
        Decisions {
            actions: self.actions,
            wake_after: self.deadline - self.now,
        }
    }
}
