//! A run as a reader sees it: its summary, corrected by what has become of its owner and its files.

use std::io;

use super::catalog::Catalog;
use super::epoch::judgement::{
    Evidence, HEARTBEAT_OVERDUE, PortState, Remnant, SHORT_SILENCE, judge_coordinator,
};
use super::epoch::{JobCheck, Observation, Observer, OwnerName, OwnerState};
use super::history;
use super::layout::{RunDir, RunDirError};
use super::loss::{self, Loss, Recount};
use super::summary::{CauseSummary, State, Summary};
use crate::ids::JobId;
use crate::ledger::Ledger;
use crate::ledger::groups::groups_of;

pub struct RunStatus {
    pub summary: Summary,
    /// Takes the place of the summary's own reason.
    pub remark: Option<Remark>,
    pub loss: Option<Loss>,
}

impl RunStatus {
    /// The queued job that is going to start or continue the run.
    pub fn awaited_job(&self) -> Option<JobId> {
        match self.remark {
            Some(Remark::JobRequeued(job)) => Some(job),
            _ if self.summary.parked => self.summary.job,
            _ => None,
        }
    }
}

/// What the reader knows of a run that its summary does not say.
#[derive(Clone, Debug, PartialEq)]
pub enum Remark {
    CoordinatorDied,
    NoSummary,
    /// The coordinator is gone, and its executor on this machine is still ending tasks.
    TasksAreBeingStopped,
    CopyOfLiveRun,
    JobQueued(JobId),
    JobRequeued(JobId),
    JobSuspended(JobId),
    /// The job that the run waited for is over, and never claimed it.
    JobNeverRanIt(JobId),
    Coordinator(OwnerName, Symptom),
}

/// What is amiss with a coordinator that is not known to be dead.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Symptom {
    Stopped,
    PortClosed,
    ExecutorsGone,
    Silent,
    /// It answers, but the summary does not change.
    NotWriting,
}

/// How hard to look for missing results.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scrutiny {
    /// The records are read only after a crash, when they may be ahead of the last summary.
    AfterCrash,
    /// They are also read if a results file is gone or has changed its size.
    FileSizes,
    AllRecords,
}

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

    pub fn run(&self) -> &RunDir {
        &self.run
    }

    /// The summary, corrected if its writer has died. It takes the same time whatever the size of
    /// the run.
    pub fn summary(&mut self) -> Result<Summary, RunDirError> {
        Ok(self.quick_status()?.summary)
    }

    /// Like [`Self::summary`], with the reader's remark.
    pub fn quick_status(&mut self) -> Result<RunStatus, RunDirError> {
        Ok(corrected(&self.observer.look()?))
    }

    /// Like [`Self::summary`], with counts and causes from the records where those differ.
    pub fn status(&mut self, scrutiny: Scrutiny) -> Result<RunStatus, RunDirError> {
        let mut status = self.quick_status()?;
        let recount = match scrutiny {
            _ if has_crashed(&status.summary) => Some(Recount::of(&self.run)?),
            Scrutiny::AfterCrash => None,
            Scrutiny::FileSizes => unless_private(self.recount_if_suspected(&status.summary))?,
            Scrutiny::AllRecords => Some(Recount::of(&self.run)?),
        };
        if let Some(recount) = recount {
            self.apply_recount(&mut status, &recount)?;
        }
        Ok(status)
    }

    /// The status by [`Scrutiny::AllRecords`], and what those records say of each task.
    pub fn status_and_ledger(&mut self) -> Result<(RunStatus, Ledger), RunDirError> {
        let mut status = self.quick_status()?;
        let recount = Recount::of(&self.run)?;
        self.apply_recount(&mut status, &recount)?;
        Ok((status, recount.ledger))
    }

    fn apply_recount(&self, status: &mut RunStatus, recount: &Recount) -> Result<(), RunDirError> {
        if has_crashed(&status.summary) || recount.loss.is_some() {
            replace_counts(&mut status.summary, &self.run, &recount.ledger)?;
        }
        status.loss.clone_from(&recount.loss);
        Ok(())
    }

    fn recount_if_suspected(&self, summary: &Summary) -> Result<Option<Recount>, RunDirError> {
        if summary.tasks.total > 0 && loss::is_suspected(&self.run, summary)? {
            Recount::of(&self.run).map(Some)
        } else {
            Ok(None)
        }
    }
}

/// One look, as [`StatusReader::summary`] takes it.
pub fn read_summary(run: &RunDir, has_job: JobCheck) -> Result<Summary, RunDirError> {
    StatusReader::new(run, has_job).summary()
}

fn has_crashed(summary: &Summary) -> bool {
    summary.state == State::Stopped && summary.exit_status.is_none()
}

/// Other users may read a run's summary, but not its fallback spools or its added tasks.
fn unless_private(
    recount: Result<Option<Recount>, RunDirError>,
) -> Result<Option<Recount>, RunDirError> {
    match recount {
        Err(RunDirError::Io { cause, path, .. })
            if cause.kind() == io::ErrorKind::PermissionDenied =>
        {
            tracing::debug!(path = %path.display(), "not allowed to check the results");
            Ok(None)
        }
        recount => recount,
    }
}

fn corrected(seen: &Observation<'_>) -> RunStatus {
    let evidence = seen.evidence;
    let mut summary = evidence.summary.clone().unwrap_or_default();
    let is_owners = evidence.owners_summary().is_some();
    let has_ended = is_owners && summary.state.has_ended();

    let remark = match judge_coordinator(evidence) {
        // The last results are still on their way to the disk.
        _ if matches!(seen.state, OwnerState::Leaving(Remnant::Supervisor(_))) => {
            summary.contact = None;
            Some(Remark::TasksAreBeingStopped)
        }
        OwnerState::Free if has_ended => None,
        OwnerState::Free => Some(mark_stopped(&mut summary, evidence)),
        OwnerState::Parked(job) => summary.reason.is_none().then_some(Remark::JobQueued(job)),
        OwnerState::Requeued(job) => Some(mark_requeued(&mut summary, evidence, job)),
        _ if !is_owners => {
            // A new owner has yet to write its first summary.
            summary = Summary {
                tasks: summary.tasks.with_running(0),
                ..Summary::default()
            };
            doubt(seen)
        }
        _ => {
            // The end is provisional, and may yet become a queued job.
            if has_ended {
                summary.state = State::Running;
            }
            doubt(seen)
        }
    };
    summary.epoch = summary.epoch.max(evidence.epoch);
    RunStatus {
        summary,
        remark,
        loss: None,
    }
}

/// For a run whose owner is gone and did not record its end.
fn mark_stopped(summary: &mut Summary, evidence: &Evidence) -> Remark {
    let remark = match summary.job {
        _ if evidence.is_copy => Remark::CopyOfLiveRun,
        Some(job) if summary.parked => Remark::JobNeverRanIt(job),
        _ if evidence.summary.is_none() => Remark::NoSummary,
        _ => Remark::CoordinatorDied,
    };
    forget_coordinator(summary);
    summary.state = State::Stopped;
    summary.parked = false;
    remark
}

fn mark_requeued(summary: &mut Summary, evidence: &Evidence, job: JobId) -> Remark {
    forget_coordinator(summary);
    summary.state = State::Starting;
    summary.job = Some(job);
    summary.cluster = evidence.cluster();
    summary.is_on_demand = false;
    // Commands cancel a job that the run is parked for, so it must be nothing but the run's.
    let owner = evidence.epoch_file.owner();
    summary.parked = owner.is_some_and(|owner| owner.is_whole_job);
    Remark::JobRequeued(job)
}

fn forget_coordinator(summary: &mut Summary) {
    summary.reason = None;
    summary.exit_status = None;
    summary.tasks = summary.tasks.with_running(0);
    summary.contact = None;
    summary.nodes.clear();
}

/// Why the summary of a run that is not known to be over may be out of date.
fn doubt(seen: &Observation<'_>) -> Option<Remark> {
    let evidence = seen.evidence;
    let symptom = match seen.state {
        OwnerState::Suspended(Some(job)) => return Some(Remark::JobSuspended(job)),
        OwnerState::Suspended(None) => Symptom::Stopped,
        OwnerState::Silent { .. } if seen.looks_fresh => return None,
        OwnerState::Silent { limit } if limit != SHORT_SILENCE => Symptom::Silent,
        OwnerState::Silent { .. } if evidence.port == PortState::Closed => Symptom::PortClosed,
        OwnerState::Silent { .. } => Symptom::ExecutorsGone,
        OwnerState::Alive if evidence.heartbeat.silent_for >= HEARTBEAT_OVERDUE => {
            Symptom::NotWriting
        }
        _ => return None,
    };
    Some(Remark::Coordinator(evidence.owner_name(), symptom))
}

/// Replaces the summary's counts and causes by those of the journal and the results files.
fn replace_counts(summary: &mut Summary, run: &RunDir, ledger: &Ledger) -> Result<(), RunDirError> {
    summary.tasks = ledger.counts().with_running(summary.tasks.running);
    summary.groups = match Catalog::load(run) {
        Ok(catalog) => groups_of(&catalog.workload, ledger),
        // What is wrong with it is reported as a loss.
        Err(_) => Vec::new(),
    };
    summary.causes.clear();
    for cause in history::causes(run, ledger)?.earliest_first() {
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
