//! Facts that come from the coordinator rather than from a task's own end.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Ledger, Phase, TaskStatus};
use crate::ids::TaskId;

/// Why the coordinator gave a task its status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    /// It had not succeeded, or its output was damaged, when the run was continued.
    Continued,
    /// `--rerun` named it, or something that it depends on runs again.
    Rerun,
    Retry,
    NodeLost(String),
    NodeSetAside(String),
    /// This task, on which it depends directly or not, failed or was cancelled.
    Because(TaskId),
    Cancelled,
    TooManyFailures,
    /// It cannot be run, for this cause.
    Impossible(String),
    /// As `NodeLost`, but the task was running and the loss was unexpected, so it may be the cause.
    LostWhileRunning(String),
    /// It failed on this node, where task after task fails, and runs again to tell whether the node
    /// is to blame.
    NodeSuspected(String),
}

/// The setbacks of a task that has not ended, since a user last started or continued the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Setbacks {
    /// The failures after which it was retried.
    pub retries: u32,
    /// The nodes that were lost while it ran on them.
    pub lost_nodes: u32,
}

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
        (epoch, phase): (u32, Phase),
        reason: &Reason,
    ) -> Vec<Decision> {
        let chosen = self
            .statuses(tasks)
            .into_iter()
            .filter(|(_, status)| eligible(status.phase));
        let decide = |(tasks, status): (_, TaskStatus)| Decision {
            tasks,
            status: status.then(epoch, phase),
            reason: reason.clone(),
        };
        let decisions: Vec<Decision> = chosen.map(decide).collect();
        decisions
            .iter()
            .for_each(|decision| self.apply(decision.tasks.clone(), decision.status));
        decisions
    }
}
