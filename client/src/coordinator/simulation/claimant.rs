//! Someone who wants to take the run over, and looks at its owner once a second.
//!
//! The verdict is the real one. What stands in for the files, the port and Slurm is the evidence.

use std::time::Duration;

use hqt_core::ids::JobId;
use hqt_core::rundir::epoch::judgement::{
    Evidence, Heartbeat, PortState, ProcessState, judge, judge_coordinator,
};
use hqt_core::rundir::epoch::{self, EpochFile, OwnerState, SlurmState};
use hqt_core::rundir::summary::Executors;

use super::site::Site;
use super::time::seconds;

const INTERVAL: Duration = seconds(1);

/// What is so of the last owner.
pub struct Truth {
    pub process: ProcessState,
    pub is_host_down: bool,
    /// The job whose batch script it is.
    pub job: Option<JobId>,
    /// The index of its local executor.
    pub local_node: Option<usize>,
}

pub struct Claimant {
    /// It is on the owner's host, and sees its processes.
    is_nearby: bool,
    last_look: Duration,
    heartbeat: Heartbeat,
    summary_writes: u64,
    gone_since: Option<Duration>,
}

impl Claimant {
    pub fn new(is_nearby: bool, site: &Site) -> Self {
        Self {
            is_nearby,
            last_look: site.now,
            heartbeat: Heartbeat::default(),
            summary_writes: site.disk.summary_writes,
            gone_since: None,
        }
    }

    /// `None` between two looks, and while the disk does not answer.
    pub fn look(&mut self, truth: &Truth, site: &Site) -> Option<OwnerState> {
        if site.now < self.last_look + INTERVAL || site.disk.stall.holds(site.now) {
            return None;
        }
        if self.summary_writes == site.disk.summary_writes {
            self.heartbeat.note_silence(site.now - self.last_look);
        } else {
            self.heartbeat.note_change();
        }
        self.summary_writes = site.disk.summary_writes;
        self.last_look = site.now;

        let mut evidence = self.gather(truth, site);
        let verdict = judge_coordinator(&evidence);
        if let OwnerState::Suspended(_) = verdict {
            self.heartbeat.excuse();
        }
        if verdict.is_gone() {
            evidence.gone_for = site.now - *self.gone_since.get_or_insert(site.now);
        } else {
            self.gone_since = None;
        }
        Some(judge(&evidence))
    }

    fn gather(&self, truth: &Truth, site: &Site) -> Evidence {
        let owner = epoch::Owner {
            job: truth.job.map(|job| (job, 0)),
            ..epoch::Owner::default()
        };
        let summary = site.disk.summary.as_ref();
        let mut evidence = Evidence {
            epoch: site.disk.epoch,
            epoch_file: EpochFile::Names(owner),
            summary: summary.cloned(),
            owners_job: site.slurm.state_for_reader(truth.job, site.now),
            summarys_job: site
                .slurm
                .state_for_reader(summary.and_then(|it| it.job), site.now),
            heartbeat: self.heartbeat,
            ..Evidence::default()
        };
        if self.is_nearby && !truth.is_host_down {
            evidence.coordinator = truth.process;
            evidence.supervisor = match truth.local_node {
                Some(node) if !site.nodes[node].has_exited() => ProcessState::Running,
                _ => ProcessState::Gone,
            };
        }
        if evidence
            .owners_summary()
            .is_some_and(|it| it.contact.is_some())
        {
            evidence.port = match truth.process {
                _ if truth.is_host_down => PortState::Unknown,
                ProcessState::Running => PortState::Answers,
                ProcessState::Stopped => PortState::Mute,
                ProcessState::Gone | ProcessState::Unknown => PortState::Closed,
            };
        }
        for &executors in summary.iter().flat_map(|summary| &summary.executors) {
            match is_gone(executors, site) {
                Some(true) => evidence.executors_gone.push(executors),
                Some(false) => evidence.has_live_step = true,
                None => {}
            }
        }
        evidence
    }
}

/// `None` if nothing can tell.
fn is_gone(executors: Executors, site: &Site) -> Option<bool> {
    match executors {
        Executors::Step { job, .. } => match site.slurm.state_for_reader(Some(job), site.now) {
            SlurmState::Unknown => None,
            _ => Some(site.slurm.job(job).has_step_ended(&site.nodes, site.now)),
        },
        Executors::Machine { file } => {
            let mut writers = site.nodes.iter().filter(|node| node.file() == Some(file));
            writers.next_back()?.has_exited().then_some(true)
        }
    }
}
