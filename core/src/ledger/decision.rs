//! Facts that come from the coordinator rather than from a task's own end.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Ledger, Phase, TaskStatus};
use crate::ids::TaskId;

/// Why the coordinator gave a task its status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// It had not succeeded, or its output was damaged, when the run was continued.
    Continued,
    /// `--rerun` named it, or something that it depends on runs again.
    Rerun,
    /// It failed, and has used one of its retries.
    Retry,
    /// This node held it, and has left the run.
    NodeLost(String),
    /// It failed on this node, which is broken.
    NodeSetAside(String),
    /// This task, on which it depends directly or not, failed or was cancelled.
    Because(TaskId),
    Cancelled,
    /// `--max-fails` was reached.
    TooManyFailures,
    /// It cannot be run, for this cause.
    Impossible(String),
    /// As `NodeLost`, but the task was running and the loss was unexpected, so it may be the cause.
    LostWhileRunning(String),
    /// It failed on this node, where task after task fails, and runs again to tell whether the node
    /// is to blame.
    NodeSuspected(String),
    /// It has saved its state, and goes on in another attempt.
    Saved,
    /// It ran out of memory, and gets the next size of its `--mem`.
    MoreMemory,
}

/// The setbacks of a task that has not ended, since a user last started or continued the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Setbacks {
    /// The failures after which it was retried.
    pub retries: u32,
    /// The nodes that were lost while it ran on them.
    pub lost_nodes: u32,
    /// The times that it ran out of memory, and was given more.
    pub shortages: u32,
}

/// A status that the coordinator has given to tasks. The journal stores these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub tasks: Range<TaskId>,
    pub status: TaskStatus,
    pub reason: Reason,
}

impl Ledger {
    /// Moves those of `tasks` whose phase is `eligible` on to `phase`, and returns the facts.
    pub fn decide(
        &mut self,
        tasks: Range<TaskId>,
        eligible: impl Fn(Phase) -> bool,
        epoch: u32,
        phase: Phase,
        reason: &Reason,
    ) -> Vec<Decision> {
        let mut decisions = Vec::new();
        for (tasks, before) in self.statuses(tasks) {
            if eligible(before.phase) {
                let status = before.then(epoch, phase);
                self.apply(tasks.clone(), status);
                decisions.push(Decision {
                    tasks,
                    status,
                    reason: reason.clone(),
                });
            }
        }
        decisions
    }
}
