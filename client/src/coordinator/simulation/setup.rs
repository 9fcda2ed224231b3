//! How a simulated run is started: its tasks, its nodes and its options.

use std::time::Duration;

use hqt_core::task::{Gpus, Resources};

use super::script::{GroupScript, LICENCE, LICENCES};
use super::time::{minutes, seconds};
use crate::coordinator::settings::{JobOwner, PoolLimits, RunSettings, Supply};
use crate::slurm::shape::Widths;

pub const MEBIBYTE: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Setup {
    pub supply: Supply,
    /// The nodes of each job.
    pub nodes: Vec<Resources>,
    /// Of the first job.
    pub time_limit: Option<Duration>,
    pub has_plugin: bool,
    pub settings: RunSettings,
    pub groups: Vec<GroupScript>,
}

pub fn node(cpus: u32, gpus: u32) -> Resources {
    Resources {
        cpus,
        gpus: Gpus::whole(gpus),
        memory: 1024 * MEBIBYTE,
    }
}

impl Setup {
    /// With the product's own defaults, and two CPUs on each node.
    pub fn new(supply: Supply, nodes: usize) -> Self {
        let mut settings = RunSettings {
            grace: seconds(5),
            sync_interval: seconds(1),
            lease: seconds(60),
            quota_wait: minutes(10),
            name: "run.hq".to_owned(),
            ..RunSettings::default()
        };
        settings.limits.pools.push((LICENCE.to_owned(), LICENCES));
        Self {
            supply,
            nodes: vec![node(2, 0); nodes],
            time_limit: None,
            has_plugin: true,
            settings,
            groups: Vec::new(),
        }
    }

    pub fn local() -> Self {
        Self::new(Supply::ThisMachine, 1)
    }

    pub fn step(job: JobOwner, nodes: usize) -> Self {
        let redirects_output = false;
        Self::new(
            Supply::Step {
                job,
                redirects_output,
            },
            nodes,
        )
    }

    pub fn srun(nodes: usize) -> Self {
        Self::step(JobOwner::Srun, nodes)
    }

    pub fn sbatch(nodes: usize) -> Self {
        Self::step(JobOwner::Batch, nodes)
    }

    pub fn pool(allocations: u32, nodes_each: usize) -> Self {
        let limits = PoolLimits {
            allocations,
            max_queued: allocations,
            min_utilization: 0.0,
            widths: Widths {
                fewest: nodes_each as u32,
                most: nodes_each as u32,
            },
        };
        let estimate = node(2 * nodes_each as u32, 0);
        Self::new(Supply::Pool { limits, estimate }, nodes_each)
    }

    pub fn with(mut self, group: GroupScript) -> Self {
        self.groups.push(group);
        self
    }

    pub fn with_tasks(self, count: usize, length: Duration) -> Self {
        self.with(GroupScript::of(count, length))
    }

    pub fn open(mut self) -> Self {
        self.settings.is_open = true;
        self
    }
}
