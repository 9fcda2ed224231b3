//! Slurm's side of a history: jobs that queue, run, are suspended, and end.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use hqt_core::ids::JobId;
use hqt_core::rundir::epoch::SlurmState;

use super::node::VirtualNode;
use super::time::{Spell, TICK, seconds};
use crate::coordinator::input::{JobState, QueueEntry};

/// A node that does not answer for this long is set down.
const SLURMD_TIMEOUT: Duration = seconds(300);
/// From TERM to KILL.
pub const KILL_WAIT: Duration = seconds(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobStage {
    Pending {
        until: Duration,
    },
    Running,
    /// It has been cancelled, or has reached its time limit.
    Completing {
        since: Duration,
    },
    Over,
}

pub struct Job {
    pub id: JobId,
    /// Of the coordinator that it was submitted for.
    pub epoch: u32,
    /// What its executors say of who launched them.
    pub launch: Option<u32>,
    pub stage: JobStage,
    /// Among the site's nodes, once it has started.
    pub nodes: Range<usize>,
    /// If it has asked for more nodes than a job has otherwise.
    pub width: Option<u32>,
    pub time_left: Option<Duration>,
    pub suspension: Spell,
    /// An srun has made it, and it outlasts its executors until that gives it back.
    pub is_held: bool,
    /// Its batch script, which is the coordinator, has not ended.
    pub has_script: bool,
}

impl Job {
    pub fn cancel(&mut self, now: Duration) {
        self.stage = match self.stage {
            JobStage::Pending { .. } => JobStage::Over,
            JobStage::Running => JobStage::Completing { since: now },
            stage => stage,
        };
    }

    pub fn is_ending(&self) -> bool {
        matches!(self.stage, JobStage::Completing { .. } | JobStage::Over)
    }

    /// Whether Slurm has seen all of its executors exit.
    pub fn has_step_ended(&self, nodes: &[VirtualNode], now: Duration) -> bool {
        match self.stage {
            JobStage::Pending { .. } => false,
            JobStage::Over => true,
            _ => nodes[self.nodes.clone()]
                .iter()
                .all(|node| node.is_seen_gone(now)),
        }
    }

    pub fn tick(&mut self, nodes: &mut [VirtualNode], now: Duration, random: &mut Rng) {
        if matches!(self.stage, JobStage::Pending { .. } | JobStage::Over)
            || self.suspension.holds(now)
        {
            return;
        }
        for node in &mut nodes[self.nodes.clone()] {
            if node.is_reachable(now) {
                node.last_ping = now;
            } else if now >= node.last_ping + SLURMD_TIMEOUT {
                node.set_down(now, random);
            }
        }
        if let Some(time_left) = &mut self.time_left {
            *time_left = time_left.saturating_sub(TICK);
            if time_left.is_zero() {
                self.cancel(now);
            }
        }
        if let JobStage::Completing { since } = self.stage {
            for node in nodes[self.nodes.clone()]
                .iter_mut()
                .filter(|it| it.is_reachable(now))
            {
                if now < since + KILL_WAIT {
                    node.terminate(now, random);
                } else {
                    node.kill(now, random);
                }
            }
        }
        let is_wanted = self.has_script || (self.is_held && !self.is_ending());
        if self.has_step_ended(nodes, now) && !is_wanted {
            self.stage = JobStage::Over;
        }
    }

    pub fn state(&self, now: Duration) -> JobState {
        match self.stage {
            JobStage::Over => JobState::Over,
            _ if self.suspension.holds(now) => JobState::Suspended,
            _ => JobState::Running,
        }
    }
}

#[derive(Default)]
pub struct Slurm {
    /// The controller does not answer.
    pub outage: Spell,
    pub jobs: Vec<Job>,
}

impl Slurm {
    pub fn job(&self, id: JobId) -> &Job {
        &self.jobs[id.0 as usize - 1]
    }

    pub fn job_mut(&mut self, id: JobId) -> &mut Job {
        &mut self.jobs[id.0 as usize - 1]
    }

    pub fn submit(&mut self, epoch: u32, launch: Option<u32>, starts_at: Duration) -> JobId {
        let id = JobId(self.jobs.len() as u32 + 1);
        self.jobs.push(Job {
            id,
            epoch,
            launch,
            stage: JobStage::Pending { until: starts_at },
            nodes: 0..0,
            width: None,
            time_left: None,
            suspension: Spell::default(),
            is_held: false,
            has_script: false,
        });
        id
    }

    pub fn queue(&self) -> HashMap<JobId, QueueEntry> {
        let mut queue = HashMap::new();
        for job in &self.jobs {
            match job.stage {
                JobStage::Over => None,
                JobStage::Pending { .. } => queue.insert(job.id, QueueEntry::Pending(None)),
                _ => queue.insert(job.id, QueueEntry::Started),
            };
        }
        queue
    }

    /// What a reader of the run learns of a job.
    pub fn state_for_reader(&self, job: Option<JobId>, now: Duration) -> SlurmState {
        match job.map(|job| self.job(job).state(now)) {
            _ if self.outage.holds(now) => SlurmState::Unknown,
            None => SlurmState::Unknown,
            Some(JobState::Running) => SlurmState::Present { restarts: 0 },
            Some(JobState::Suspended) => SlurmState::Suspended { restarts: 0 },
            Some(JobState::Over) => SlurmState::Gone,
        }
    }
}
