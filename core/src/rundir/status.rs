//! A run as a reader sees it: its summary, corrected by what has become of its owner.

use super::catalog::Catalog;
use super::epoch::judgement::{
    Evidence, HEARTBEAT_OVERDUE, PortState, Remnant, SHORT_SILENCE, judge_coordinator,
};
use super::epoch::{JobCheck, Observation, Observer, OwnerState};
use super::history::{self, History};
use super::layout::{RunDir, RunDirError};
use super::summary::{CauseSummary, State, Summary};
use crate::ids::{JobId, everything};

/// Reads a run's state again and again. It asks Slurm rarely, and notices an owner that has died
/// where nothing but a long silence can tell.
pub struct StatusReader {
    run: RunDir,
    observer: Observer,
}

impl StatusReader {
    pub fn new(run: &RunDir, has_job: JobCheck) -> Self {
        Self {
            run: run.clone(),
            observer: Observer::for_reader(run, has_job),
        }
    }

    /// The summary, corrected if its writer has died. It takes the same time whatever the size of
    /// the run.
    pub fn summary(&mut self) -> Result<Summary, RunDirError> {
        Ok(corrected(&self.observer.look()?))
    }

    /// Like [`Self::summary`], but after a crash the counts and causes come from the records
    /// themselves, which may be ahead of the dead coordinator's last summary.
    pub fn status(&mut self) -> Result<Summary, RunDirError> {
        let mut summary = self.summary()?;
        if summary.state == State::Stopped && summary.exit_status.is_none() {
            recount(&self.run, &mut summary)?;
        }
        Ok(summary)
    }
}

/// One look, as [`StatusReader::summary`] takes it.
pub fn read_summary(run: &RunDir, has_job: JobCheck) -> Result<Summary, RunDirError> {
    StatusReader::new(run, has_job).summary()
}

/// One look, as [`StatusReader::status`] takes it.
pub fn status(run: &RunDir, has_job: JobCheck) -> Result<Summary, RunDirError> {
    StatusReader::new(run, has_job).status()
}

fn corrected(seen: &Observation<'_>) -> Summary {
    let evidence = seen.evidence;
    let written = evidence.summary.clone().unwrap_or_default();
    let has_ended = evidence.owners_summary().is_some() && written.state.has_ended();
    let mut summary = match (seen.state, judge_coordinator(evidence)) {
        // The last results are still on their way to the disk.
        (OwnerState::Leaving(Remnant::Supervisor(_)), _) => Summary {
            reason: Some("its coordinator is gone, and its tasks are being stopped".to_owned()),
            contact: None,
            ..written
        },
        (_, OwnerState::Free) if has_ended => written,
        (_, OwnerState::Free) => stopped(evidence, written),
        (_, OwnerState::Parked(_)) => written,
        (_, OwnerState::Requeued(job)) => requeued(evidence, written, job),
        _ if evidence.owners_summary().is_none() => Summary {
            tasks: written.tasks.with_running(0),
            reason: doubt(seen),
            ..Summary::default()
        },
        _ => Summary {
            // A provisional end may yet become a queued job.
            state: if has_ended {
                State::Running
            } else {
                written.state
            },
            reason: doubt(seen).or(written.reason),
            ..written
        },
    };
    summary.epoch = summary.epoch.max(evidence.epoch);
    summary
}

/// A run whose owner went without a last word.
fn stopped(evidence: &Evidence, written: Summary) -> Summary {
    let reason = match written.job {
        _ if evidence.is_copy => "it is a copy of a run that had not ended".to_owned(),
        Some(job) if written.parked => format!("Slurm job {job} ended without running it"),
        _ => "its coordinator died".to_owned(),
    };
    Summary {
        state: State::Stopped,
        reason: Some(reason),
        parked: false,
        ..without_coordinator(written)
    }
}

fn requeued(evidence: &Evidence, written: Summary, job: JobId) -> Summary {
    let owner = evidence.epoch_file.owner();
    Summary {
        state: State::Starting,
        reason: Some(format!("Slurm job {job} was requeued")),
        job: Some(job),
        // Commands cancel a job that the run is parked for, so it must be nothing but the run's.
        parked: owner.is_some_and(|owner| owner.is_whole_job),
        is_on_demand: false,
        ..without_coordinator(written)
    }
}

fn without_coordinator(written: Summary) -> Summary {
    Summary {
        exit_status: None,
        tasks: written.tasks.with_running(0),
        contact: None,
        nodes: Vec::new(),
        ..written
    }
}

/// Why the summary of a run that is not known to be over may be out of date.
fn doubt(seen: &Observation<'_>) -> Option<String> {
    let evidence = seen.evidence;
    let coordinator = format!("its coordinator, {},", evidence.owner_name());
    match seen.state {
        OwnerState::Suspended(Some(job)) => Some(format!("Slurm job {job} is suspended")),
        OwnerState::Suspended(None) => Some(format!("{coordinator} is stopped or suspended")),
        OwnerState::Silent { .. } if seen.looks_fresh => None,
        OwnerState::Silent { limit } if limit == SHORT_SILENCE => Some(format!(
            "{coordinator} has probably died: {}. `hqt wait` finds out",
            if evidence.port == PortState::Closed {
                "its port is closed"
            } else {
                "its executors are gone"
            }
        )),
        OwnerState::Silent { .. } => Some(format!(
            "{coordinator} seems silent, and whether it lives cannot be told from here. These figures may be old"
        )),
        OwnerState::Alive if evidence.heartbeat.silent_for >= HEARTBEAT_OVERDUE => Some(format!(
            "{coordinator} lives but does not update the run directory. These figures may be old"
        )),
        _ => None,
    }
}

/// Replaces the summary's counts and causes by those of the journal and the results files.
fn recount(run: &RunDir, summary: &mut Summary) -> Result<(), RunDirError> {
    let mut history = History::new(run, everything());
    history.catch_up(|_| {})?;
    let mut ledger = history.ledger;
    ledger.admit(&Catalog::load(run)?.workload.all_ids());
    summary.tasks = ledger.counts().with_running(0);
    summary.causes.clear();
    for cause in history::causes(run, &ledger)?.earliest_first() {
        summary.causes.push(CauseSummary {
            cause: cause.text.clone(),
            count: cause.count,
            example: cause.example.task,
            description: format!("task {}", cause.example.task),
            stderr_tail: cause.example.stderr_tail.clone(),
        });
    }
    Ok(())
}
