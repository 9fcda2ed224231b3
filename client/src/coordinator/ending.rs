//! Why a run comes to its end.

use std::path::PathBuf;
use std::time::Duration;

use bstr::BString;
use hqt_core::ids::TaskId;
use hqt_core::ledger::Counts;
use hqt_core::rundir::summary::{self, REFUSED};
use hqt_core::storage::blockage::Blockage;
use hqt_core::storage::headroom::Limit;
use nix::sys::signal::Signal;

use super::input::{ErrorText, JobFate};

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    /// No task is left.
    Finished,
    /// It never got to run a task.
    Refused(Refusal),
    /// Someone wanted it stopped, or it needs someone.
    Halted(Halt),
    /// It has lost its nodes or its time, and more of either would let it go on.
    Evicted(Eviction),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    CannotLaunch(ErrorText),
    /// srun or the local executor ended before the run began.
    LauncherEnded,
    /// Most of the run's own nodes cannot take part, and this was the last of them.
    Nodes(NodeFault),
    /// The file of srun's `-o` or `-e` cannot be written.
    Output(ErrorText),
    PoolFailed(PoolFailure),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Halt {
    Drained,
    Interrupted,
    Superseded(PathBuf),
    CatalogUnreadable(ErrorText),
    /// The task has failed on this full folder again and again.
    KeepsFilling(TaskId, BString),
    /// The run was paused for all of `--quota-wait`.
    NoRoom(Shortage, Duration),
    /// The journal or the summary has held the run up for all of `--quota-wait`.
    Unrecordable(ErrorText, Duration),
    PoolFailed(PoolFailure),
    /// The tasks that are left fill less of an allocation than `--min-utilization`.
    Underused(Utilization),
    /// Slurm lets a job of the run make no more steps.
    StepLimit,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Eviction {
    /// The coordinator got this signal.
    Signal(Signal),
    /// This befell the last of its nodes.
    LastNode(NodeFault),
    /// The nodes that are left are too small for the tasks, or have too little time.
    NoNodeFits,
}

/// Why a node is out of the run.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeFault {
    pub node: String,
    pub kind: NodeFaultKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NodeFaultKind {
    /// srun says that the executor exited before it had joined.
    DidNotStart,
    OtherVersion(String),
    /// The executor says why it cannot take part.
    Unusable(ErrorText),
    /// The executor has looked at its node for this long, without a result.
    NeverReady(Duration),
    /// Its executor ended without a word.
    ExecutorEnded,
    SupervisorKilled,
    ConnectionBroke(ErrorText),
    Silent(Duration),
    /// Slurm says that its job is over.
    JobEnded,
    /// Slurm has killed its executor, as it does for `scancel JOB.STEP`.
    StepCancelled,
    /// It cannot write where the coordinator can.
    CannotWrite(Blockage),
    /// Its executor got a signal, by number. In a job, that is how Slurm ends it.
    Signalled {
        signal: i32,
        is_in_job: bool,
    },
}

/// A folder that cannot be written, with the limit that it has reached if the figures show one.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortage {
    pub blockage: Blockage,
    pub limit: Option<Limit>,
}

/// Several allocations in a row have been rejected, or have ended before any task did.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolFailure {
    pub count: u32,
    pub last: Setback,
}

/// Why an allocation came to nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Setback {
    NotSubmitted(ErrorText),
    Ended(JobFate),
}

/// Fractions of one allocation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Utilization {
    pub expected: f64,
    pub minimum: f64,
}

impl Ending {
    pub fn exit_status(&self, tasks: &Counts) -> u8 {
        match self {
            Self::Refused(_) => REFUSED,
            _ => summary::exit_status(tasks),
        }
    }
}

impl Eviction {
    /// A signal may be the time limit's or `scancel`'s, and only Slurm can tell which.
    pub fn is_by_signal(&self) -> bool {
        match self {
            Self::Signal(_) => true,
            Self::LastNode(fault) => matches!(
                fault.kind,
                NodeFaultKind::Signalled { .. } | NodeFaultKind::JobEnded
            ),
            Self::NoNodeFits => false,
        }
    }
}
