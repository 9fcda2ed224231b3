//! The messages. Both ends are the same version of `hqt`, so only `Hello`, `Request` and `Refused`,
//! through which a mismatch is named, have to stay as they are.

use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::ids::{JobId, RunId, TaskId};
use crate::storage::blockage::Blockage;
use crate::storage::budget::Allowance;
use crate::task::{Attempt, Batch, Outcome, Resources, Usage};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToCoordinator {
    Hello(Hello),
    /// Not from an executor, but from a command of this version that steers the run.
    Request {
        version: String,
        body: BString,
    },
    Ready(Description),
    /// The node cannot take part, for this reason.
    Unusable(String),
    /// Also sent empty, as a heartbeat.
    Progress(Progress),
    /// These results are safe on disk.
    Stored(Vec<Report>),
    /// These tasks have not started here, and will not.
    Returned(Vec<TaskId>),
    /// Its next write to this spool is larger than its allowance.
    NeedsRoom {
        spool: usize,
        bytes: u64,
    },
    /// What keeps it from going on, if anything, and how much its most talkative tasks have written.
    Blocked {
        by: Option<Blockage>,
        largest: Vec<(u64, TaskId)>,
    },
    /// It got this signal, and is ending its tasks.
    Leaving(i32),
    /// The executor is stopping: no process of its tasks is left, and it starts no other. Results
    /// may still follow.
    TasksEnded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToExecutor {
    /// It may not take part, for this reason.
    Refused(String),
    Welcome(Box<Settings>),
    Heartbeat,
    Run(Vec<Batch>),
    /// Return those of these tasks that have not started.
    Recall(Vec<TaskId>),
    /// End those of these tasks that are running, and return the others.
    Cancel(Vec<TaskId>),
    /// Whether to keep from starting tasks.
    Pause(bool),
    /// Pass this signal on to the running tasks.
    Signal(i32),
    /// One for each spool.
    Allowances(Vec<Allowance>),
    /// End what runs, store everything, and exit with this status.
    Finish(u8),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub version: String,
    pub node: String,
    /// Which of the coordinator's launches it came from; none if it joined by itself.
    pub launch: Option<u32>,
    pub step: Option<Step>,
}

/// The Slurm step that an executor is part of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub job: JobId,
    pub number: u32,
    pub nodes: u32,
    /// It is on the step's first node.
    pub is_first: bool,
    pub has_plugin: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub run: RunId,
    pub epoch: u32,
    pub run_dir: BString,
    pub submit_dir: BString,
    /// This executor's file in each spool, in the order in which they are used.
    pub files: Vec<BString>,
    /// Besides a task's own directory, the folders whose being full excuses its failure.
    pub watched: Vec<BString>,
    pub grace: Duration,
    pub sync_interval: Duration,
    /// How long the coordinator may be silent before the executor gives up.
    pub lease: Option<Duration>,
    pub allotment: Allotment,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub capacity: Resources,
    /// How many tasks it can run at once, however little they need.
    pub max_running: u32,
    /// What it could not learn about itself.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub started: Vec<Attempt>,
    /// These hold nothing any more. Their results follow once they are stored.
    pub exited: Vec<Attempt>,
    /// Those among them that seem to have failed.
    pub failed: Vec<Attempt>,
    /// How many tasks it would like to have waiting.
    pub depth: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub attempt: Attempt,
    pub outcome: Outcome,
    pub unix_millis: u64,
    pub usage: Usage,
    pub output_bytes: u64,
    pub stderr_tail: BString,
}

/// How an executor was started, which it must know before it can ask.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ExecutorOrigin {
    pub launch: Option<u32>,
    /// Present if Slurm started it.
    pub shape: Option<StepShape>,
}

/// What the user's Slurm options imply beyond the size of the step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepShape {
    /// With an explicit number of ranks, the CPUs that each stands for.
    pub cpus_per_rank: Option<u32>,
    pub one_thread_per_core: bool,
}

/// What Slurm's controller says that the job has on a node. It is asked only where there is no plugin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allotment {
    pub mebibytes: u64,
    /// By their place among all of the node's GPUs.
    pub gpus: Vec<u32>,
}
