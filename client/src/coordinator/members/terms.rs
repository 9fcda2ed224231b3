//! The terms on which executors take part: what they are told, and how long each side waits.

use std::path::PathBuf;
use std::time::Duration;

use hqt_core::paths::path_bytes;
use hqt_core::protocol::messages::{Allotment, Settings};
use hqt_core::rundir::layout::results_file;

use crate::coordinator::settings::{RunFacts, RunSettings};

/// Beyond the lease and the grace period, how long an executor may take to notice and to kill.
const STOP_MARGIN: Duration = Duration::from_secs(5);
/// Beyond the grace period, how long an executor that leaves gets to store its last results.
const STORING: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    pub lease: Duration,
    pub grace: Duration,
}

impl Timeouts {
    /// A node that has been silent for this long gets no new tasks. Heartbeats come every second.
    pub fn suspicion(&self) -> Duration {
        (self.lease / 2).clamp(Duration::from_secs(2), Duration::from_secs(5))
    }

    /// An executor's tasks are dead this long after its lease has lapsed.
    pub fn stop_after_lapse(&self) -> Duration {
        self.grace.saturating_add(STOP_MARGIN)
    }

    /// An executor's tasks are dead this long after it last reached the coordinator's host.
    pub fn stop_within(&self) -> Duration {
        self.lease.saturating_add(self.stop_after_lapse())
    }

    pub fn leaving(&self) -> Duration {
        self.grace.saturating_add(STORING)
    }
}

pub struct Terms {
    pub timeouts: Timeouts,
    /// What is the same for every executor.
    common: Settings,
    spools: Vec<PathBuf>,
}

impl Terms {
    pub fn new(settings: &RunSettings, run: &RunFacts) -> Self {
        Self {
            timeouts: Timeouts {
                lease: settings.lease,
                grace: settings.grace,
            },
            common: Settings {
                run: run.id,
                epoch: run.epoch,
                run_dir: path_bytes(&run.path),
                submit_dir: settings.submit_dir.clone(),
                files: Vec::new(),
                watched: settings.quota_paths.clone(),
                grace: settings.grace,
                sync_interval: settings.sync_interval,
                lease: Some(settings.lease),
                quota_wait: settings.quota_wait,
                allotment: Allotment::default(),
                node_gpus: settings.node_gpus.clone(),
                mpi: settings.mpi.clone(),
            },
            spools: run.spools.clone(),
        }
    }

    /// For the executor that writes the results file with this number.
    pub fn settings(&self, file: u32) -> Settings {
        let in_spool = |spool: &PathBuf| path_bytes(&results_file(spool, file));
        Settings {
            files: self.spools.iter().map(in_spool).collect(),
            ..self.common.clone()
        }
    }
}
