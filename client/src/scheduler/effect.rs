//! What the scheduler asks its caller to do or to announce.

use hqt_core::ids::{GroupId, NodeId, Position, TaskId};
use hqt_core::ledger::decision::Decision;
use hqt_core::protocol::parts::PartOrder;
use hqt_core::ranks::Part;
use hqt_core::size::Holding;
use hqt_core::task::{Attempt, Outcome, Resources};

/// A task that is to be sent to a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Pick {
    pub position: Position,
    pub group: GroupId,
    pub attempt: u32,
    /// Of each rank, if it has ranks.
    pub need: Resources,
    pub part: Option<Box<Part>>,
    /// Other tasks, or the caller of `hqt add`, wait for its result.
    pub awaited: bool,
    /// It was waiting for a task that has just ended.
    pub released: bool,
}

/// The effects that go to one node have to reach it in order.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Assign(NodeId, Vec<Pick>),
    /// The node is to return those of these tasks that it has not started.
    Recall(NodeId, Vec<TaskId>),
    Cancel(NodeId, Vec<TaskId>),
    /// The node is to end the attempt as for a cancel, but the task will run again.
    Interrupt(NodeId, TaskId),
    Order(NodeId, Attempt, PartOrder),
    /// An attempt begins on these nodes.
    Spread(Attempt, Vec<Holding>),
    /// To be written to the journal.
    Record(Decision),
    /// A cause of failure that has not been seen before, by its index.
    NewCause(usize),
    /// An added task has ended for good.
    AddedTaskEnded(TaskId, Outcome),
    /// The node is broken and gets no more tasks. This many that failed there run again.
    SetAside(NodeId, usize),
    /// A node that was set aside has turned out to be sound.
    Reinstated(NodeId),
    /// The task has filled this folder again and again.
    KeepsFilling(TaskId, String),
    /// `--max-fails` is reached, and the other tasks are cancelled.
    TooManyFailures,
}
