//! What a coordinator has to tell the user and the run's log. `view` puts it into words.

use std::path::PathBuf;
use std::time::Duration;

use hqt_core::ids::{JobId, TaskId};
use hqt_core::ledger::causes;
use hqt_core::storage::blockage::Blockage;
use hqt_core::storage::headroom::Limit;
use hqt_core::task::Resources;
use nix::sys::signal::Signal;

use super::beginning::Beginning;
use super::ending::{NodeFault, Shortage};
use super::input::ErrorText;
use super::status::{PoolWait, TaskLabel};

#[derive(Clone, Debug)]
pub enum Notice {
    // The run
    Began(Beginning),
    HeldByUlimit,
    GpusUnused,
    Signalled(Signal),
    /// The coordinator's own process did not run for this long.
    WasSuspended(Duration),
    DrainRequested,
    DrainingOnInterrupt,
    Closed,
    Cancelled(u32),

    // Tasks
    NewFailure(causes::Cause, Option<TaskLabel>),
    TooManyFailures,

    // Nodes
    /// The names of nodes that have begun to work.
    Roster {
        nodes: Vec<String>,
        job: Option<JobId>,
    },
    Joined {
        nodes: usize,
        job: Option<JobId>,
        capacity: Resources,
    },
    /// What an executor could not learn about its node.
    NodeNote(String),
    NodesMissing(usize),
    LeftOut(NodeFault),
    Lost {
        fault: NodeFault,
        running: u32,
        /// How long its tasks must wait, to be sure that they have stopped there.
        delay: Duration,
        /// The run has other nodes, or can get some.
        goes_on: bool,
    },
    Silent(String),
    HeardAgain(String),
    Left(String),
    SetAside {
        node: String,
        failures: usize,
    },
    Reinstated(String),

    // Slurm
    /// A line of srun's.
    FromLauncher(String),
    JobSuspended(JobId),
    JobResumed(JobId),
    JobStateUnknown(JobId, ErrorText),
    Submitted(JobId),
    BrokenJobReleased(JobId),
    /// Slurm has refused a job of this many nodes.
    TooWideForSlurm(u32, ErrorText),
    PoolWaits(PoolWait),
    QueueUnknown(ErrorText),
    IdleJobReleased(JobId, Duration),
    Shrinking(Vec<String>),
    NotShrunk(ErrorText),
    NotCancelled(Vec<JobId>, ErrorText),

    // Disks
    LittleRoom(PathBuf, Limit),
    Paused(Pause),
    Unpaused,
    /// This node cannot write.
    Blocked(String, Blockage),
    /// The journal or the summary cannot be written, and is tried again.
    RecordsUnwritable(ErrorText),
    /// For that cause no task can start.
    HeldUpByRecords(ErrorText),
    EndNotRecorded(ErrorText),
    WaitingToRecordEnd,
}

#[derive(Clone, Debug)]
pub struct Pause {
    pub shortage: Shortage,
    /// The folder is a spool, and not one that tasks write to themselves.
    pub is_spool: bool,
    /// The tasks with the most bytes of output, largest first.
    pub largest_outputs: Vec<(u64, TaskId)>,
    pub quota_wait: Duration,
}
