//! Journal entries from format 1, and decisions to it.

use crate::format::v1::journal as v1;
use crate::ids::TaskId;
use crate::ledger::decision::{Decision, Reason};
use crate::ledger::{Phase, TaskStatus};
use crate::rundir::entry::Entry;

impl From<v1::Entry> for Entry {
    fn from(entry: v1::Entry) -> Self {
        match entry {
            v1::Entry::Decided(decision) => Self::Decided(decision.into()),
            v1::Entry::Spool(folder) => Self::Spool(folder),
            v1::Entry::Joined {
                node,
                capacity,
                unix_millis,
            } => Self::Joined {
                node,
                capacity: capacity.into(),
                unix_millis,
            },
            v1::Entry::Left { node, unix_millis } => Self::Left { node, unix_millis },
        }
    }
}

impl From<Phase> for v1::Phase {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Waiting => Self::Waiting,
            Phase::Running => Self::Running,
            Phase::Interrupted => Self::Interrupted,
            Phase::Skipped => Self::Skipped,
            Phase::Cancelled => Self::Cancelled,
            Phase::Failed => Self::Failed,
            Phase::Succeeded => Self::Succeeded,
        }
    }
}

impl From<v1::Phase> for Phase {
    fn from(phase: v1::Phase) -> Self {
        match phase {
            v1::Phase::Waiting => Self::Waiting,
            v1::Phase::Running => Self::Running,
            v1::Phase::Interrupted => Self::Interrupted,
            v1::Phase::Skipped => Self::Skipped,
            v1::Phase::Cancelled => Self::Cancelled,
            v1::Phase::Failed => Self::Failed,
            v1::Phase::Succeeded => Self::Succeeded,
        }
    }
}

impl From<Decision> for v1::Decision {
    fn from(decision: Decision) -> Self {
        let Decision {
            tasks,
            status,
            reason,
        } = decision;
        let TaskStatus {
            epoch,
            attempt,
            phase,
            began,
        } = status;
        Self {
            tasks: tasks.start.0..tasks.end.0,
            epoch,
            attempt,
            phase: phase.into(),
            began,
            reason: reason.into(),
        }
    }
}

impl From<v1::Decision> for Decision {
    fn from(decision: v1::Decision) -> Self {
        Self {
            tasks: TaskId(decision.tasks.start)..TaskId(decision.tasks.end),
            status: TaskStatus {
                epoch: decision.epoch,
                attempt: decision.attempt,
                phase: decision.phase.into(),
                began: decision.began,
            },
            reason: decision.reason.into(),
        }
    }
}

impl From<Reason> for v1::Reason {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::Continued | Reason::Saved => Self::Continued,
            Reason::Rerun => Self::Rerun,
            Reason::Retry | Reason::MoreMemory => Self::Retry,
            Reason::NodeLost(node) | Reason::LostWhileRunning(node) => Self::NodeLost(node),
            Reason::NodeSetAside(node) | Reason::NodeSuspected(node) => Self::NodeSetAside(node),
            Reason::Because(task) => Self::Because(task.0),
            Reason::Cancelled => Self::Cancelled,
            Reason::TooManyFailures => Self::TooManyFailures,
            Reason::Impossible(cause) => Self::Impossible(cause),
        }
    }
}

impl From<v1::Reason> for Reason {
    fn from(reason: v1::Reason) -> Self {
        match reason {
            v1::Reason::Continued => Self::Continued,
            v1::Reason::Rerun => Self::Rerun,
            v1::Reason::Retry => Self::Retry,
            v1::Reason::NodeLost(node) => Self::NodeLost(node),
            v1::Reason::NodeSetAside(node) => Self::NodeSetAside(node),
            v1::Reason::Because(task) => Self::Because(TaskId(task)),
            v1::Reason::Cancelled => Self::Cancelled,
            v1::Reason::TooManyFailures => Self::TooManyFailures,
            v1::Reason::Impossible(cause) => Self::Impossible(cause),
        }
    }
}
