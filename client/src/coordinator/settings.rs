//! What a coordinator is given at its start.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use bstr::BString;
use hqt_core::ids::RunId;
use hqt_core::protocol::messages::NodeGpus;
use hqt_core::rundir::file_numbers::FileNumbers;
use hqt_core::task::Resources;
use hqt_core::task::ValueKey;
use serde::{Deserialize, Serialize};

use crate::scheduler::Limits;
use crate::slurm::shape::Widths;

/// The user's and the site's choices. A batch job gets them from its submission as JSON, which may
/// have been written by an earlier release.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunSettings {
    pub limits: Limits,
    pub grace: Duration,
    pub sync_interval: Duration,
    /// How long the link between a node and the coordinator may be dead before each gives up.
    pub lease: Duration,
    pub quota_wait: Duration,
    pub spools: Vec<BString>,
    pub quota_paths: Vec<BString>,
    /// The site's bound on every task's `--max-output`.
    pub max_output: Option<u64>,
    /// The run starts open for `hqt add`.
    pub is_open: bool,
    pub pack: Option<Pack>,
    /// The program that has started the run, and adds its tasks. The run stops when that has gone.
    pub tied_to: Option<i32>,
    pub idle: Option<Duration>,
    pub keeps_nodes: bool,
    pub node_gpus: Option<NodeGpus>,
    /// Slurm's MPI plugin for the tasks that name none.
    pub mpi: Option<String>,
    /// If the run loses its nodes or its time, another job may be queued for it.
    pub may_be_continued: bool,
    pub prints: bool,
    /// What it prints is tagged.
    pub tags: bool,
    pub is_quiet: bool,
    pub submit_dir: BString,
    /// The run, and the command that continues it, as the user would type them.
    pub name: String,
    pub again: String,
}

impl RunSettings {
    /// Whether a program adds all the tasks, and adds anew what it still needs when it is started again.
    pub fn is_driven(&self) -> bool {
        self.pack.is_some() || self.tied_to.is_some()
    }
}

/// `hqt pack`: the run is open for as long as a COMMAND runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pack {
    pub command: Vec<BString>,
    pub folder: BString,
    pub gives_real_job_id: bool,
}

/// The run that a coordinator owns.
#[derive(Clone, Debug)]
pub struct RunFacts {
    pub id: RunId,
    pub epoch: u32,
    pub path: PathBuf,
    /// The run directory, and then this run's folder in each fallback spool.
    pub spools: Vec<PathBuf>,
    /// Other folders that tasks write to, whose room is worth watching.
    pub watched: Vec<PathBuf>,
    pub file_numbers: FileNumbers,
    /// What the steps that run once for the whole run have set.
    pub values: BTreeMap<ValueKey, BString>,
}

/// Where a run's nodes come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Supply {
    ThisMachine,
    /// One srun, which starts an executor on each node.
    Step {
        job: JobOwner,
        /// srun was given `-o` or `-e`, whose file names can hold the job's id.
        redirects_output: bool,
    },
    /// Batch jobs that are submitted while tasks can use them.
    Pool {
        limits: PoolLimits,
        /// What one job is expected to have, until one has been seen.
        estimate: Resources,
    },
}

/// Who made the job that a step runs in. A job of the user's is never shrunk or cancelled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobOwner {
    User,
    /// The run's own srun, which gives the job back when it exits in good order.
    Srun,
    /// `hqt submit`. The coordinator is the job's batch script.
    Batch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PoolLimits {
    pub allocations: u32,
    pub max_queued: u32,
    pub min_utilization: f64,
    pub widths: Widths,
}
