//! `hqt cancel`.

use hqt_core::ids::IdSet;
use hqt_core::ledger::decision::Reason;
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::epoch::Claimant;
use hqt_core::rundir::journal::Entry;
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::status::read_summary;
use hqt_core::rundir::summary::{State, Summary};
use hqt_core::rundir::takeover::{Rerun, Takeover};

use super::error::{CliError, Exit, usage};
use super::steer::ask;
use super::task_args::{IdsArg, RunArg};
use crate::coordinator::request::{ReachError, Reply, Request};
use crate::scheduler::{Effect, Limits, Scheduler};
use crate::slurm::commands as slurm;
use crate::slurm::liveness;
use crate::view::console::tell;
use crate::view::words::counted;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
    #[command(flatten)]
    ids: IdsArg,
    /// Cancel every task that has not ended
    #[arg(long, conflicts_with = "ids", required_unless_present = "ids")]
    all: bool,
}

pub fn main(arguments: &Arguments) -> Exit {
    let run = arguments.run.find()?;
    let tasks = arguments.ids.among(&Catalog::load(&run)?.workload, &run)?;
    let summary = read_summary(&run, liveness::has_job)?;
    let count = match (!summary.parked)
        .then(|| ask(&run, &Request::Cancel(tasks.iter().cloned().collect())))
    {
        Some(Ok((Reply::Cancelled(count), _))) => count,
        Some(Err(CliError::Reach(ReachError::NotLive(State::Finished)))) => 0,
        None | Some(Err(CliError::Reach(ReachError::NotLive(_)))) => {
            without_coordinator(&run, &tasks)?
        }
        Some(Err(error)) => return Err(error),
        Some(Ok((reply, _))) => {
            return usage(format!("the run gave an unexpected answer: {reply:?}"));
        }
    };
    tell(format_args!("cancelled {}", counted(count, "task")));
    Ok(0)
}

/// Cancels tasks of a run that is queued or stopped, and its job if that leaves it nothing to do.
fn without_coordinator(run: &RunDir, tasks: &IdSet) -> Result<u32, CliError> {
    let takeover = Takeover {
        folder: &run.path,
        claimant: Claimant::Visitor,
        has_job: liveness::has_job,
        tasks: None,
        fresh: false,
        rerun: Rerun::default(),
        spools: &[],
    };
    let mut owned = takeover.perform()?;
    let mut scheduler = Scheduler::new(
        owned.workload,
        owned.ledger,
        owned.causes,
        owned.claim.epoch,
        &Limits::default(),
    );
    let count = scheduler.cancel(tasks, &Reason::Cancelled);
    let decided = |effect| {
        if let Effect::Record(decision) = effect {
            Some(Entry::Decided(decision))
        } else {
            None
        }
    };
    owned.journal.append(
        &scheduler
            .take_effects()
            .into_iter()
            .filter_map(decided)
            .collect::<Vec<_>>(),
    )?;

    let mut summary = Summary {
        epoch: owned.claim.epoch,
        tasks: scheduler.counts(),
        contact: None,
        supervisor: None,
        is_provisional: false,
        ..owned.previous.unwrap_or_default()
    };
    let queued_job = summary.job.filter(|_| summary.parked);
    if summary.tasks.left() == 0 {
        (
            summary.state,
            summary.reason,
            summary.exit_status,
            summary.parked,
        ) = (
            State::Finished,
            None,
            Some(u8::from(summary.tasks.succeeded < summary.tasks.total)),
            false,
        );
        slurm::cancel(queued_job.as_slice())
            .unwrap_or_else(|error| tell(format_args!("cannot cancel the run's job: {error}")));
    } else if queued_job.is_none() {
        (summary.state, summary.exit_status) = (State::Stopped, Some(super::error::STOPPED));
    }
    owned.summary.write(summary, true)?;
    Ok(count)
}
