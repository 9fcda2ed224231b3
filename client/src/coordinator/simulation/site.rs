//! All that is around the coordinators: the clock, the disk, Slurm and the nodes.

use std::fmt::Arguments;
use std::time::Duration;

use fastrand::Rng;
use hqt_core::ids::{JobId, TaskId};
use hqt_core::protocol::messages::{Hello, Step, VERSION};
use hqt_core::task::Resources;

use super::disk::Disk;
use super::node::VirtualNode;
use super::script::Script;
use super::setup::Setup;
use super::slurm::{JobStage, Slurm};
use super::time::TICK;

pub struct Site {
    pub now: Duration,
    pub random: Rng,
    pub setup: Setup,
    pub script: Script,
    pub disk: Disk,
    pub slurm: Slurm,
    /// Every executor that has ever been started. Its index is its id as a peer.
    pub nodes: Vec<VirtualNode>,
    /// Print all that happens.
    pub is_traced: bool,
}

impl Site {
    pub fn new(setup: Setup, random: Rng) -> Self {
        let mut script = Script::default();
        let (mut submission, lines, _) = script.write(setup.groups.clone());
        submission.number_from(TaskId::FIRST);
        script.note_stored(&lines);
        Self {
            now: Duration::ZERO,
            random,
            setup,
            script,
            disk: Disk {
                catalog: vec![submission],
                lines,
                ..Disk::default()
            },
            slurm: Slurm::default(),
            nodes: Vec::new(),
            is_traced: false,
        }
    }

    pub fn trace(&self, what: Arguments) {
        if self.is_traced {
            println!("{:8.2} {what}", self.now.as_secs_f64());
        }
    }

    /// A few ticks from now.
    pub fn soon(&mut self) -> Duration {
        self.now + TICK * self.random.u32(0..=2)
    }

    /// Starts an executor for the coordinator of `epoch`, and returns its index.
    pub fn start_node(
        &mut self,
        capacity: Resources,
        epoch: u32,
        launch: Option<u32>,
        step: Option<Step>,
    ) -> usize {
        let index = self.nodes.len();
        let hello = Hello {
            version: VERSION.to_owned(),
            node: format!("n{}", index + 1),
            launch,
            step,
        };
        let mut node = VirtualNode::new(hello, capacity, epoch);
        node.boot_time = TICK * self.random.u32(2..=6);
        node.last_ping = self.now;
        self.nodes.push(node);
        index
    }

    /// Starts the jobs whose wait is over. `live_epoch` is that of the coordinator that lives.
    pub fn start_jobs(&mut self, live_epoch: Option<u32>) {
        for index in 0..self.slurm.jobs.len() {
            let job = &mut self.slurm.jobs[index];
            let is_due = matches!(job.stage, JobStage::Pending { until } if self.now >= until);
            if !is_due || self.slurm.outage.holds(self.now) {
                continue;
            }
            if Some(job.epoch) == live_epoch {
                let id = job.id;
                self.start_job(id);
            } else {
                job.stage = JobStage::Over;
            }
        }
    }

    pub fn start_job(&mut self, id: JobId) {
        let job = self.slurm.job(id);
        let epoch = job.epoch;
        let launch = job.launch;
        let first = self.nodes.len();
        let width = job
            .width
            .map_or(self.setup.nodes.len(), |nodes| nodes as usize);
        for capacity in self.setup.nodes.clone().into_iter().cycle().take(width) {
            let step = Step {
                job: id,
                number: 0,
                nodes: width as u32,
                is_first: self.nodes.len() == first,
                has_plugin: self.setup.has_plugin,
            };
            self.start_node(capacity, epoch, launch, Some(step));
        }
        let job = self.slurm.job_mut(id);
        job.stage = JobStage::Running;
        job.nodes = first..self.nodes.len();
        if id == JobId(1) {
            job.time_left = self.setup.time_limit;
        }
    }
}
