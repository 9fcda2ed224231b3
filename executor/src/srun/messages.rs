//! What a task's `srun`, or a rank's proxy, says to its node's executor.
//!
//! An `srun` says `Srun`, and is answered with a [`Grant`]. It then makes a [`Claim`], and is answered
//! with the indices of its nodes among the grant's. A proxy says `Rank`. Either may then send
//! one [`Program`] and its descriptors, after that any [`Event`]s, and is answered with the program's
//! exit status, as a shell would give it. Any answer may be a [`Refusal`] instead. A program whose
//! caller goes away is ended.

use bstr::BString;
use hqt_core::ids::{JobId, TaskId};
use hqt_core::ranks::NodeRanks;
use hqt_core::task::{Attempt, Resources};
use serde::{Deserialize, Serialize};

use super::places::Portion;
use crate::sys::inheritance::Bequest;

/// Where a rank finds the descriptor that its proxy had in `$PMI_FD`.
pub const PMI_DESCRIPTOR: i32 = 3;

#[derive(Debug, Serialize, Deserialize)]
pub enum Greeting {
    Srun(TaskId),
    Rank {
        srun: SrunId,
        rank: u32,
        index_on_node: u32,
        portion: Portion,
    },
}

/// One `srun` of a task.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SrunId {
    pub attempt: Attempt,
    pub number: u32,
}

/// What a task has, for its `srun` to divide.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub srun: SrunId,
    /// Whether it has `--ranks`. Otherwise it counts as one rank.
    pub has_ranks: bool,
    /// What each rank has.
    pub each: Resources,
    /// This node is the first.
    pub nodes: Vec<NodeRanks>,
    pub mpi: Option<String>,
    /// Its ranks may exit one by one for `--again-on-exit`, so the launcher must not end the others.
    pub ranks_may_save: bool,
    /// The job in which steps can be made.
    pub job: Option<JobId>,
    /// The executor's folder for small files.
    pub folder: BString,
}

/// What an `srun` takes of the task for as long as it runs.
#[derive(Debug, Serialize, Deserialize)]
pub struct Claim {
    /// On each of its nodes.
    pub needs: Vec<Resources>,
    /// If other `srun`s have those, it waits for them. Otherwise it shares the task's first nodes.
    pub waits: bool,
}

/// Its descriptors are the three streams, and then perhaps that of PMI.
#[derive(Debug, Serialize, Deserialize)]
pub struct Program {
    pub words: Vec<BString>,
    /// Entries of the form `NAME=VALUE`.
    pub environment: Vec<BString>,
    pub directory: BString,
    pub bequest: Bequest,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Signal(i32),
    /// The real srun says that the job can have no more steps. This follows the exit status, which is
    /// then given again.
    StepLimit,
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("its task is not running on this node, or is being ended")]
    NoSuchTask,
    #[error("the task has no place for it on this node")]
    NoPlace,
    #[error("{0}")]
    CannotStart(String),
}
