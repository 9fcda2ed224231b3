//! What the scheduler is to do about failures and nodes.

use std::ops::Range;

use hqt_core::ids::{NodeId, TaskId};
use hqt_core::ledger::decision::Reason;

use crate::scheduler::class::ClassId;
use crate::scheduler::node::NodeHealth;
use crate::scheduler::tasks::Failures;

#[derive(Debug)]
pub enum Finding {
    /// These failures are the tasks' own.
    Confirm(Failures),
    /// This failed task is to run on another node than `suspect`.
    Try {
        failures: Failures,
        suspect: NodeId,
        reason: Reason,
    },
    /// No node is fit for the waiting trials of this class, so any may run them.
    NoSoundNode(ClassId),
    /// These failures are taken back.
    RunAgain {
        failures: Vec<Failures>,
        reason: Reason,
    },
    /// Whether trials of the node's tasks are under way has changed.
    Suspicion(NodeId, NodeHealth),
    SetAside {
        node: NodeId,
        run_again: u32,
    },
    Reinstated(NodeId),
}

impl Finding {
    /// The tasks whose provisional failures this settles, one way or the other.
    pub fn failed_tasks(&self) -> Vec<Range<TaskId>> {
        match self {
            Self::Confirm(failures) | Self::Try { failures, .. } => vec![failures.tasks.clone()],
            Self::RunAgain { failures, .. } => failures.iter().map(|it| it.tasks.clone()).collect(),
            _ => Vec::new(),
        }
    }
}
