//! All that can happen to a coordinator.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use hqt_core::ids::{JobId, NodeId};
use hqt_core::protocol::messages::{Allotment, Report, ToCoordinator};
use hqt_core::rundir::journal::Entry;
use hqt_core::storage::headroom::Headroom;
use hqt_core::workload::group::LineBlock;
use nix::sys::signal::Signal;

/// A connection from an executor or from a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(pub u32);

impl PeerId {
    /// An executor has one connection in its life, and its node is numbered after that.
    pub fn node(self) -> NodeId {
        NodeId(self.0)
    }

    pub fn of(node: NodeId) -> Self {
        Self(node.0)
    }
}

/// An error from a disk, the system or Slurm, in its own words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ErrorText(pub String);

impl ErrorText {
    pub fn of(error: impl ToString) -> Self {
        Self(error.to_string())
    }
}

#[derive(Debug)]
pub enum Input {
    Signal(Signal),
    /// From a peer that has proven to have the run's key.
    Message(PeerId, ToCoordinator),
    Closed(PeerId, Closure),
    Launcher(LauncherEvent),
    Slurm(SlurmAnswer),

    // Each of these answers the action of a like name.
    CommandsLoaded(Result<Vec<LineBlock>, ErrorText>),
    Committed(Result<(), ErrorText>),
    Written(Written),
    Salvaged(NodeId, Vec<Report>),
    /// For each spool, and then for each watched folder.
    QuotasProbed(Vec<Headroom>),
    WriteTried(TrialResult),
    OutputRedirected(Result<(), ErrorText>),

    /// Another coordinator has taken over the run at this path, or the run has been deleted.
    Superseded(PathBuf),
}

impl Input {
    /// Whether it can come with every few tasks or requests, and so calls for no review by itself.
    pub fn is_routine(&self) -> bool {
        use ToCoordinator::{Progress, Request, Returned, Stored};
        matches!(
            self,
            Self::Message(_, Progress(_) | Stored(_) | Returned(_) | Request { .. })
                | Self::CommandsLoaded(_)
                | Self::Committed(_)
                | Self::Written(_)
                | Self::Closed(..)
        )
    }

    /// False for an executor's heartbeat, and for the news that the last status has been written.
    pub fn may_change_status(&self) -> bool {
        match self {
            Self::Message(_, ToCoordinator::Progress(progress)) => {
                !progress.started.is_empty() || !progress.exited.is_empty()
            }
            Self::Written(_) => false,
            _ => true,
        }
    }
}

/// How a connection ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Closure {
    /// The peer closed it. An executor's side closes only when no process of its tasks is left.
    Orderly,
    /// It failed, which says nothing about the peer.
    Broken(ErrorText),
}

/// News of the one process that the runtime starts: srun, or an executor on this machine.
#[derive(Debug)]
pub enum LauncherEvent {
    /// It could not be started, or no port could be opened for the nodes.
    CannotStart(ErrorText),
    /// srun says that its ranks on these nodes have ended badly.
    RanksFailed {
        nodes: Vec<String>,
        /// srun's line, if the user has not been shown it.
        withheld_line: Option<String>,
    },
    /// Slurm says that someone has cancelled the step, or its whole job.
    StepCancelled,
    Exited,
    /// A signal ended it, so it has tidied nothing up.
    Killed,
}

/// How the coordinator's own write to a folder has gone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TrialResult {
    Succeeded,
    Failed,
    /// The folder is not there, or not writable, on the coordinator's host.
    OutOfReach,
}

#[derive(Debug)]
pub struct Written {
    pub journal: Result<(), Unwritten>,
    /// A summary that nobody waits for may have been put off, which is no error.
    pub summary: Result<(), ErrorText>,
}

/// Journal entries that could not be stored.
#[derive(Debug)]
pub struct Unwritten {
    pub entries: Vec<Entry>,
    pub cause: ErrorText,
}

#[derive(Debug)]
pub enum SlurmAnswer {
    Job(JobId, JobAnswer),
    Pool(PoolAnswer),
    Shrunk(Result<(), ErrorText>),
    Cancelled(Vec<JobId>, Result<(), ErrorText>),
}

/// About a job whose executors have come.
#[derive(Debug)]
pub enum JobAnswer {
    State(Result<JobState, ErrorText>),
    /// `None` for a job without a time limit.
    TimeLeft(Result<Option<Duration>, ErrorText>),
    /// By node name. Empty if Slurm did not answer.
    Allotments(HashMap<String, Allotment>),
}

#[derive(Debug)]
pub enum PoolAnswer {
    Submitted(Result<JobId, SubmitError>),
    /// The user's jobs that are not over.
    Queue(Result<HashMap<JobId, QueueEntry>, ErrorText>),
    Fate(JobFate),
}

/// What Slurm says of a job that has started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobState {
    /// Or on its way out, with processes left.
    Running,
    /// Its processes are stopped, by `scontrol suspend`, preemption, gang scheduling or SIGSTOP.
    Suspended,
    /// No process of it is left.
    Over,
}

#[derive(Clone, Debug, PartialEq)]
pub enum QueueEntry {
    /// With Slurm's reason, if it gives one.
    Pending(Option<String>),
    Started,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SubmitError {
    /// Slurm is at a limit on jobs, or does not answer. It may take the job later.
    NotNow(ErrorText),
    Rejected(ErrorText),
}

/// What is known of a job that ended before any task did.
#[derive(Clone, Debug, PartialEq)]
pub struct JobFate {
    pub job: JobId,
    /// Such as `FAILED (NonZeroExitCode)`.
    pub state: String,
    /// The end of what the pool's jobs have printed.
    pub log_tail: String,
}
