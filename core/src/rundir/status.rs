//! A run as a reader sees it, without contacting or locking it.

use super::catalog::Catalog;
use super::epoch::{self, JobCheck, OwnerState};
use super::history::{self, History};
use super::layout::{RunDir, RunDirError};
use super::summary::{self, CauseSummary, State, Summary};
use crate::ids::everything;

/// A summary this young shows that its writer lives, without a question to Slurm.
const HEARTBEAT_TRUSTED: std::time::Duration = std::time::Duration::from_secs(25);

/// The summary, corrected if its writer has died. It takes the same time whatever the size of the run.
pub fn read_summary(run: &RunDir, has_job: JobCheck) -> Result<Summary, RunDirError> {
    loop {
        let epoch = epoch::current(&run.path)?;
        let written = summary::read(run);
        let owner_state = epoch::owner_state(
            &run.path,
            epoch,
            written.as_ref(),
            has_job,
            HEARTBEAT_TRUSTED,
        );
        let mut summary = written.clone().unwrap_or_default();
        let is_current = summary.epoch == epoch;
        match owner_state {
            OwnerState::Free if is_current && summary.state.has_ended() => {}
            // The owner may have said its last word and left between the two looks.
            OwnerState::Free
                if summary::read(run) != written || epoch::current(&run.path)? != epoch =>
            {
                continue;
            }
            OwnerState::Free => {
                let reason = match summary.job.filter(|_| summary.parked) {
                    Some(job) => format!("Slurm job {job} ended without running it"),
                    None => "its coordinator died".to_owned(),
                };
                (summary.state, summary.reason, summary.exit_status) =
                    (State::Stopped, Some(reason), None);
                (summary.tasks, summary.contact) = (summary.tasks.with_running(0), None);
                summary.nodes.clear();
            }
            _ if is_current && summary.is_provisional => summary.state = State::Running,
            _ if !is_current => {
                summary = Summary {
                    tasks: summary.tasks.with_running(0),
                    ..Summary::default()
                }
            }
            _ => {}
        }
        return Ok(Summary { epoch, ..summary });
    }
}

/// Like [`read_summary`], but after a crash the counts and causes come from the records themselves,
/// which may be ahead of the dead coordinator's last summary.
pub fn status(run: &RunDir, has_job: JobCheck) -> Result<Summary, RunDirError> {
    let mut summary = read_summary(run, has_job)?;
    if summary.state == State::Stopped && summary.exit_status.is_none() {
        let mut history = History::new(run, everything());
        history.catch_up(|_| {})?;
        history
            .ledger
            .admit(&Catalog::load(run)?.workload.all_ids());
        summary.tasks = history.ledger.counts().with_running(0);
        let plain = |cause: &crate::ledger::causes::Cause| CauseSummary {
            cause: cause.text.clone(),
            count: cause.count,
            example: cause.example.task,
            description: format!("task {}", cause.example.task),
            stderr_tail: cause.example.stderr_tail.clone(),
        };
        summary.causes = history::causes(run, &history.ledger)?
            .earliest_first()
            .into_iter()
            .map(plain)
            .collect();
    }
    Ok(summary)
}
