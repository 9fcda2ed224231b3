//! Journal entries to and from format 2.

use super::each;
use crate::format::v2::journal as v2;
use crate::ids::TaskId;
use crate::ledger::decision::{Decision, Reason};
use crate::ledger::{Phase, TaskStatus};
use crate::rundir::entry::{Entry, Invocation};
use crate::size::Holding;
use crate::task::{Attempt, ValueKey};

impl From<Entry> for v2::Entry {
    fn from(entry: Entry) -> Self {
        match entry {
            Entry::Decided(decision) => Self::Decided(decision.into()),
            Entry::Spool(folder) => Self::Spool { folder },
            Entry::Joined {
                node,
                capacity,
                unix_millis,
            } => Self::Joined {
                node,
                capacity: capacity.into(),
                unix_millis,
            },
            Entry::Left { node, unix_millis } => Self::Left { node, unix_millis },
            Entry::Cancelling { epoch, tasks } => Self::Cancelling {
                epoch,
                tasks: tasks.start.0..tasks.end.0,
            },
            Entry::Resubmitted => Self::Resubmitted {},
            Entry::ValuesDropped => Self::ValuesDropped {},
            Entry::Invoked(invocation) => Self::Invoked {
                words: invocation.words,
                folder: invocation.folder,
                run: invocation.run,
                in_job: invocation.is_in_job,
            },
            Entry::Value(ValueKey(key), script) => Self::Value { key, script },
            Entry::Spread {
                epoch,
                attempt,
                holdings,
            } => Self::Spread {
                epoch,
                task: attempt.task.0,
                attempt: attempt.number,
                holdings: each(holdings),
            },
        }
    }
}

impl From<v2::Entry> for Entry {
    fn from(entry: v2::Entry) -> Self {
        match entry {
            v2::Entry::Decided(decision) => Self::Decided(decision.into()),
            v2::Entry::Spool { folder } => Self::Spool(folder),
            v2::Entry::Joined {
                node,
                capacity,
                unix_millis,
            } => Self::Joined {
                node,
                capacity: capacity.into(),
                unix_millis,
            },
            v2::Entry::Left { node, unix_millis } => Self::Left { node, unix_millis },
            v2::Entry::Cancelling { epoch, tasks } => Self::Cancelling {
                epoch,
                tasks: TaskId(tasks.start)..TaskId(tasks.end),
            },
            v2::Entry::Resubmitted {} => Self::Resubmitted,
            v2::Entry::ValuesDropped {} => Self::ValuesDropped,
            v2::Entry::Invoked {
                words,
                folder,
                run,
                in_job,
            } => Self::Invoked(Invocation {
                words,
                folder,
                run,
                is_in_job: in_job,
            }),
            v2::Entry::Value { key, script } => Self::Value(ValueKey(key), script),
            v2::Entry::Spread {
                epoch,
                task,
                attempt,
                holdings,
            } => Self::Spread {
                epoch,
                attempt: Attempt {
                    task: TaskId(task),
                    number: attempt,
                },
                holdings: each(holdings),
            },
        }
    }
}

impl From<Holding> for v2::Holding {
    fn from(holding: Holding) -> Self {
        Self {
            node: holding.node,
            ranks: holding.ranks,
            resources: holding.resources.into(),
        }
    }
}

impl From<v2::Holding> for Holding {
    fn from(holding: v2::Holding) -> Self {
        Self {
            node: holding.node,
            ranks: holding.ranks,
            resources: holding.resources.into(),
        }
    }
}

impl From<Phase> for v2::Phase {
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

impl From<v2::Phase> for Phase {
    fn from(phase: v2::Phase) -> Self {
        match phase {
            v2::Phase::Waiting => Self::Waiting,
            v2::Phase::Running => Self::Running,
            v2::Phase::Interrupted => Self::Interrupted,
            v2::Phase::Skipped => Self::Skipped,
            v2::Phase::Cancelled => Self::Cancelled,
            v2::Phase::Failed => Self::Failed,
            v2::Phase::Succeeded => Self::Succeeded,
        }
    }
}

impl From<Decision> for v2::Decision {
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

impl From<v2::Decision> for Decision {
    fn from(decision: v2::Decision) -> Self {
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

impl From<Reason> for v2::Reason {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::Continued => Self::Continued {},
            Reason::Rerun => Self::Rerun {},
            Reason::Retry => Self::Retry {},
            Reason::Saved => Self::Saved {},
            Reason::MoreMemory => Self::MoreMemory {},
            Reason::NodeLost(node) => Self::NodeLost { node },
            Reason::NodeSetAside(node) => Self::NodeSetAside { node },
            Reason::NodeSuspected(node) => Self::NodeSuspected { node },
            Reason::Because(task) => Self::Because { task: task.0 },
            Reason::Cancelled => Self::Cancelled {},
            Reason::TooManyFailures => Self::TooManyFailures {},
            Reason::Impossible(cause) => Self::Impossible { cause },
            Reason::LostWhileRunning(node) => Self::LostWhileRunning { node },
        }
    }
}

impl From<v2::Reason> for Reason {
    fn from(reason: v2::Reason) -> Self {
        match reason {
            v2::Reason::Continued {} => Self::Continued,
            v2::Reason::Rerun {} => Self::Rerun,
            v2::Reason::Retry {} => Self::Retry,
            v2::Reason::Saved {} => Self::Saved,
            v2::Reason::MoreMemory {} => Self::MoreMemory,
            v2::Reason::NodeLost { node } => Self::NodeLost(node),
            v2::Reason::NodeSetAside { node } => Self::NodeSetAside(node),
            v2::Reason::NodeSuspected { node } => Self::NodeSuspected(node),
            v2::Reason::Because { task } => Self::Because(TaskId(task)),
            v2::Reason::Cancelled {} => Self::Cancelled,
            v2::Reason::TooManyFailures {} => Self::TooManyFailures,
            v2::Reason::Impossible { cause } => Self::Impossible(cause),
            v2::Reason::LostWhileRunning { node } => Self::LostWhileRunning(node),
        }
    }
}
