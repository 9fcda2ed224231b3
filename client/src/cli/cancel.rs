//! `hqt cancel`.

use hqt_core::api::request::{Reply, Request};
use hqt_core::ids::IdSet;
use hqt_core::ledger::decision::Reason;
use hqt_core::ledger::groups::groups_of;
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::epoch::Claimant;
use hqt_core::rundir::journal::Entry;
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::status::StatusReader;
use hqt_core::rundir::summary::{State, Summary, exit_status};
use hqt_core::rundir::takeover::{Rerun, Takeover};

use super::error::{CliError, Exit, usage};
use super::run_log::note;
use super::selection::IdsArg;
use super::steer::{Answer, ask, cancel_queued_job};
use super::task_args::RunArg;
use crate::scheduler::{Effect, Limits, Scheduler};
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
    #[arg(long, conflicts_with = "ids")]
    all: bool,
}

pub fn main(arguments: &Arguments) -> Exit {
    if !arguments.all && !arguments.ids.is_given() {
        return usage(
            "say which tasks to cancel: ids such as 7,10-20, a group's name, VARIABLE=VALUE, or --all",
        );
    }
    let run = arguments.run.find()?;
    let tasks = arguments.ids.among(&mut Catalog::load(&run)?, &run)?;
    let status = StatusReader::new(&run, liveness::has_job).quick_status()?;
    let answer = if status.awaited_job().is_some() {
        Answer::NotLive(State::Starting)
    } else {
        ask(&run, &Request::Cancel(tasks.iter().cloned().collect()))?
    };
    let count = match answer {
        Answer::Reply(Reply::Cancelled { count, is_recorded }) => {
            if !is_recorded {
                tell(
                    "the run cannot write to its journal just now. The tasks are cancelled, \
                     but a later job of a chain may run them",
                );
            }
            count
        }
        Answer::Reply(reply) => {
            return usage(format!("the run gave an unexpected answer: {reply:?}"));
        }
        Answer::NotLive(State::Finished) => 0,
        Answer::NotLive(_) => without_coordinator(&run, &tasks)?,
    };
    match count {
        0 => tell("cancelled 0 tasks: none of them was waiting or running"),
        _ => tell(format_args!("cancelled {}", counted(count, "task"))),
    }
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
        invocation: None,
    };
    let mut owned = takeover.perform()?;
    owned.accept();
    let epoch = owned.claim.epoch;

    // A scheduler without nodes works out which other tasks are skipped for these.
    let mut scheduler = Scheduler::new(
        owned.workload,
        owned.ledger,
        owned.causes,
        epoch,
        &Limits::default(),
    );
    let count = scheduler.cancel(tasks, &Reason::Cancelled);
    let mut entries = Vec::new();
    for effect in scheduler.take_effects() {
        if let Effect::Record(decision) = effect {
            entries.push(Entry::Decided(decision));
        }
    }
    owned.journal.append(&entries)?;
    note(run, format!("cancelled {}", counted(count, "task")));

    let mut summary = Summary {
        epoch,
        tasks: scheduler.counts(),
        groups: groups_of(scheduler.workload(), scheduler.ledger()),
        is_provisional: false,
        ..owned.previous.unwrap_or_default()
    };
    if summary.tasks.left() == 0 {
        if summary.parked
            && let Some(job) = summary.job
            && let Err(error) = cancel_queued_job(job, &summary)
        {
            tell(error);
        }
        summary.state = State::Finished;
        summary.reason = None;
        summary.parked = false;
    } else if !summary.parked {
        summary.state = State::Stopped;
    }
    if summary.state.has_ended() {
        summary.exit_status = Some(exit_status(&summary.tasks));
    }
    owned.summary.write_durably(summary)?;
    Ok(count)
}
