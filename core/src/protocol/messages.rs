//! The messages between an executor and its coordinator.
//!
//! The executor says `Hello`, gets `Welcome`, prepares its node and says `Ready` or `Unusable`. Then
//! tasks go out in `Run`, and come back in `Stored` or `Returned`. A stopping executor says
//! `TasksEnded`, reports its last results, and ends the connection. That end is orderly only if no
//! process of its tasks is left.
//!
//! Both ends are the same version of `hqt`, so only `Hello`, `Request` and `Refused`, through which
//! a mismatch is named, have to stay as they are.

use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::parts::{PartNews, PartOrder};
use crate::ids::{JobId, RunId, TaskId};
use crate::storage::blockage::Blockage;
use crate::storage::budget::Allowance;
use crate::task::{Attempt, Batch, NodeStep, Outcome, Resources, Usage, ValueKey};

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
    /// Also sent empty as a heartbeat, from `Hello` on.
    Progress(Progress),
    /// These results are safe on disk.
    Stored(Vec<Report>),
    /// These tasks have not started here, and will not.
    Returned(Vec<TaskId>),
    /// The executor's next write to this spool is larger than its allowance.
    NeedsRoom {
        spool: usize,
        bytes: u64,
    },
    /// What keeps the executor from writing has changed. It starts no task while it is blocked.
    Blocked {
        by: Option<Blockage>,
        /// The running tasks with the most output, each after its number of bytes.
        largest: Vec<(u64, TaskId)>,
    },
    /// The executor got this signal, and is ending its tasks.
    Leaving(i32),
    /// The signal that it is about to report has come because its supervisor has died.
    Orphaned,
    /// The executor is stopping: no process of its tasks is left, and it starts no other. Results
    /// may still follow.
    TasksEnded,
    /// The executor has come to a step that runs once for the whole run, and waits for `Value` or
    /// `WorkOut`.
    NeedsValue(ValueKey),
    /// The answer to `WorkOut`: bash that sets what the step has set, or nothing if the step failed.
    WorkedOut(ValueKey, Option<BString>),
    Part(Attempt, PartNews),
    /// Slurm lets the executor's job make no more steps.
    StepLimit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToExecutor {
    /// The executor may not take part, for this reason.
    Refused(String),
    Welcome(Box<Settings>),
    Heartbeat,
    /// Steps that the tasks which follow need.
    Steps(Vec<NodeStep>),
    /// How long the executor's allocation has left.
    TimeLeft(Duration),
    Run(Vec<Batch>),
    Value(ValueKey, BString),
    /// No node has run this step yet, and this one is to.
    WorkOut(ValueKey),
    /// Return each of these tasks that has not started.
    Recall(Vec<TaskId>),
    /// End each of these tasks that is running, and return the others.
    Cancel(Vec<TaskId>),
    /// Whether to keep from starting tasks.
    Pause(bool),
    /// Pass this signal on to the running tasks.
    Signal(i32),
    /// One for each spool.
    Allowances(Vec<Allowance>),
    /// On a shared filesystem, leave this much time between two writes of results.
    SyncGap(Duration),
    /// End the running tasks, store the results, and exit with this status.
    Finish(u8),
    Part(Attempt, PartOrder),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub version: String,
    pub node: String,
    /// Which of the coordinator's launches started the executor; none if it joined by itself.
    pub launch: Option<u32>,
    pub step: Option<Step>,
}

/// The Slurm step that an executor is part of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub job: JobId,
    pub number: u32,
    pub nodes: u32,
    /// The executor is on the step's first node.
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
    /// How long the coordinator's host may leave the connection unacknowledged before the executor
    /// stops its tasks. None for the coordinator's own child.
    pub lease: Option<Duration>,
    pub quota_wait: Duration,
    pub allotment: Allotment,
    pub node_gpus: Option<NodeGpus>,
    /// Slurm's MPI plugin for the tasks that name none.
    pub mpi: Option<String>,
}

/// `--node-gpus`. Queued jobs have it in their scripts, as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum NodeGpus {
    All,
    Listed(Vec<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub capacity: Resources,
    /// How many tasks the node can run at once, however little they need.
    pub max_running: u32,
    /// Warnings for the user, about what the node could not learn or cannot use.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub started: Vec<Attempt>,
    /// These attempts have ended, and hold no resources. Their results follow once they are stored.
    pub exited: Vec<Attempt>,
    /// The exited attempts that failed, unless a later check excuses them.
    pub failed: Vec<Attempt>,
    /// How many tasks the node would like to have waiting.
    pub depth: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub attempt: Attempt,
    pub outcome: Outcome,
    pub unix_millis: u64,
    pub usage: Usage,
    pub output_bytes: u64,
    pub has_value: bool,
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
    /// The job's GPUs, by their index among all of the node's GPUs.
    pub gpus: Vec<u32>,
}
