//! A coordinator's own srun, or its child on this machine.

use hqt_core::ids::JobId;
use nix::sys::signal::Signal;

use super::site::Site;
use super::time::seconds;
use crate::coordinator::OWN_LAUNCH;
use crate::coordinator::input::{Input, LauncherEvent};
use crate::coordinator::settings::{JobOwner, Supply};

#[derive(Clone, Copy)]
enum Kind {
    None,
    /// With the index of its node.
    Local(usize),
    Srun(JobId, JobOwner),
}

pub struct VirtualLauncher {
    kind: Kind,
    has_ended: bool,
    is_killed: bool,
    has_got_term: bool,
    /// The nodes whose failure it has told of.
    told: Vec<usize>,
}

impl VirtualLauncher {
    pub fn start(epoch: u32, site: &mut Site) -> Self {
        let kind = match site.setup.supply {
            Supply::Pool { .. } => Kind::None,
            Supply::ThisMachine => {
                Kind::Local(site.start_node(site.setup.nodes[0], epoch, Some(OWN_LAUNCH), None))
            }
            Supply::Step { job: owner, .. } => {
                let starts_at = site.now + seconds(site.random.u64(0..=1));
                let job = site.slurm.submit(epoch, Some(OWN_LAUNCH), starts_at);
                site.slurm.job_mut(job).is_held = owner == JobOwner::Srun;
                site.slurm.job_mut(job).has_script = owner == JobOwner::Batch;
                // Only an srun that makes its own job waits in the queue.
                if owner != JobOwner::Srun {
                    site.start_job(job);
                }
                Kind::Srun(job, owner)
            }
        };
        Self {
            kind,
            has_ended: matches!(kind, Kind::None),
            is_killed: false,
            has_got_term: false,
            told: Vec::new(),
        }
    }

    /// The job whose batch script the coordinator is.
    pub fn batch_job(&self) -> Option<JobId> {
        match self.kind {
            Kind::Srun(job, JobOwner::Batch) => Some(job),
            _ => None,
        }
    }

    pub fn local_node(&self) -> Option<usize> {
        match self.kind {
            Kind::Local(node) => Some(node),
            _ => None,
        }
    }

    /// Someone else's `kill -9`. The executors go on.
    pub fn kill_srun(&mut self) {
        self.is_killed |= matches!(self.kind, Kind::Srun(..));
    }

    pub fn signal(&mut self, signal: Signal, site: &mut Site) {
        if signal == Signal::SIGKILL {
            self.is_killed = true;
            return;
        }
        assert!(
            !self.has_got_term,
            "srun gets TERM a second time, and abandons its job"
        );
        self.has_got_term = true;
        match self.kind {
            Kind::None => panic!("there is nobody to signal"),
            Kind::Local(node) => site.nodes[node].terminate(site.now, &mut site.random),
            Kind::Srun(job, JobOwner::Srun) if site.slurm.job(job).nodes.is_empty() => {
                site.slurm.job_mut(job).cancel(site.now);
            }
            Kind::Srun(job, _) => {
                for node in &mut site.nodes[site.slurm.job(job).nodes.clone()] {
                    if node.is_reachable(site.now) && !node.stands_still(site.now) {
                        node.kill(site.now, &mut site.random);
                    }
                }
            }
        }
    }

    /// The coordinator has ended. A batch job ends with it, and an srun that lives ends its own.
    pub fn lose_parent(&mut self, site: &mut Site) {
        if let Kind::Srun(job, owner) = self.kind
            && (owner == JobOwner::Batch || (owner == JobOwner::Srun && !self.is_killed))
        {
            let job = site.slurm.job_mut(job);
            job.cancel(site.now);
            job.is_held = false;
            job.has_script = false;
        }
    }

    pub fn tick(&mut self, site: &mut Site, inputs: &mut Vec<Input>) {
        if self.has_ended {
            return;
        }
        if self.is_killed {
            self.has_ended = true;
            return inputs.push(Input::Launcher(LauncherEvent::Killed));
        }
        self.has_ended = match self.kind {
            Kind::None => true,
            Kind::Local(node) => site.nodes[node].has_exited(),
            Kind::Srun(job, _) => {
                self.tell_of_failures(job, site, inputs);
                site.slurm.job(job).has_step_ended(&site.nodes, site.now)
            }
        };
        if self.has_ended {
            inputs.push(Input::Launcher(LauncherEvent::Exited));
            if let Kind::Srun(job, JobOwner::Srun) = self.kind {
                site.slurm.job_mut(job).is_held = false;
            }
        }
    }

    fn tell_of_failures(&mut self, job: JobId, site: &Site, inputs: &mut Vec<Input>) {
        for index in site.slurm.job(job).nodes.clone() {
            let node = &site.nodes[index];
            if node.is_seen_gone(site.now) && !self.told.contains(&index) {
                self.told.push(index);
                inputs.push(Input::Launcher(LauncherEvent::RanksFailed {
                    nodes: vec![node.name().to_owned()],
                    withheld_line: None,
                }));
            }
        }
    }
}
