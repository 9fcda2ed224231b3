//! `hqt continue`, which a run's batch job runs, and what becomes of the run when that job ends.

use std::path::PathBuf;

use hqt_core::ids::JobId;
use hqt_core::rundir::epoch::judgement::is_final;
use hqt_core::rundir::epoch::{Claim, Claimant};
use hqt_core::rundir::layout::{RunDir, RunDirError, SUMMARY};
use hqt_core::rundir::summary::{self, State, Summary};
use hqt_core::rundir::takeover::{Owned, Rerun, Takeover, open_summary, take_from_lost_owner};

use super::continuation::unless_finished;
use super::error::{CliError, Exit, REFUSED, usage};
use super::order::Order;
use super::run::conduct;
use super::run_log::note;
use crate::coordinator::ending::{Ending, Eviction, Halt, NodeFaultKind};
use crate::coordinator::settings::{JobOwner, RunSettings};
use crate::runtime::plan::Plan;
use crate::slurm::chain::{self, Decision, EndReason, JobEnd, StopReason};
use crate::slurm::commands::{self as slurm, SlurmError};
use crate::slurm::job_end::{self, Signalled};
use crate::slurm::liveness;
use crate::slurm::options::SlurmOptions;
use crate::slurm::outage;
use crate::slurm::shape::JobShape;
use crate::view::console::tell;

#[derive(clap::Args)]
pub struct Arguments {
    run: PathBuf,
    /// An `Order`, as JSON
    order: String,
}

/// Takes over the run that is parked for this job, and coordinates it.
pub fn main(Arguments { run, order }: &Arguments) -> Exit {
    let order = Order::from_json(order)?;
    let Some(job) = slurm::current_job() else {
        return usage("this is not a Slurm job");
    };
    let run = match RunDir::find(run) {
        Err(RunDirError::Missing(_)) => {
            return usage(format!(
                "this node cannot see {}. Unless it was deleted, put the run where every node can read and write, with --dir",
                run.display()
            ));
        }
        found => found?,
    };
    let takeover = Takeover {
        folder: &run.path,
        claimant: Claimant::Job(job),
        has_job: liveness::has_job,
        tasks: None,
        fresh: false,
        rerun: Rerun::default(),
        spools: &order.settings.spools,
        invocation: None,
    };
    let mut owned = takeover.perform()?;
    // Until a task has succeeded this is still the run's start, and not worth a word on continuing.
    if owned.changes.is_some_and(|changes| changes.kept == 0) {
        owned.changes = None;
    }
    let Some(owned) = unless_finished(owned, &order.settings)? else {
        return Ok(0);
    };

    let tasks_at_start = owned.ledger.counts();
    let claim = owned.claim.clone();
    let (summary, ending) = coordinate(owned, &order)?;
    let status = summary.exit_status.unwrap_or(REFUSED);
    if summary.is_provisional {
        let end = JobEnd {
            cause: cause_of(&ending, &order, job),
            successors: order.chain,
            tasks_ended_at_start: tasks_at_start.total - tasks_at_start.left(),
            tasks_ended_at_end: summary.tasks.total - summary.tasks.left(),
            tasks_left_at_end: summary.tasks.left(),
            saves: summary.saves,
        };
        continue_chain(order, &run, &claim, summary, &end, job)?;
    }
    Ok(status)
}

/// Runs the tasks on this job's nodes. Returns the run's last summary, and why the job is ending.
fn coordinate(owned: Owned, order: &Order) -> Result<(Summary, Ending), CliError> {
    let settings = RunSettings {
        may_be_continued: order.chain > 0,
        ..order.settings.clone()
    };
    let plan = Plan::Step {
        options: SlurmOptions::default(),
        shape: JobShape::of(&order.asked()),
        job: JobOwner::Batch,
    };
    conduct(owned, &settings, plan)
}

fn cause_of(ending: &Ending, order: &Order, job: JobId) -> EndReason {
    match ending {
        Ending::Evicted(eviction) if eviction.is_by_signal() => cause_of_signal(order, job),
        Ending::Evicted(Eviction::LastNode(fault))
            if fault.kind == NodeFaultKind::StepCancelled =>
        {
            EndReason::Signal
        }
        Ending::Evicted(_) | Ending::Halted(Halt::StepLimit) => EndReason::NoUsableNode,
        _ => EndReason::RunEnded,
    }
}

/// Slurm sends the same signal at the time limit as for `scancel`, so it has to be asked.
fn cause_of_signal(order: &Order, job: JobId) -> EndReason {
    let signalled = Signalled {
        job,
        restarts: slurm::restarts(),
        warning: job_end::warning_in(&order.asked()),
    };
    match outage::retry(|| signalled.reason(), SlurmError::is_outage) {
        Ok(reason) => reason,
        Err(error) => {
            tell(format_args!(
                "cannot learn whether the job has run out of time, so the chain stops here: {error}"
            ));
            EndReason::RunEnded
        }
    }
}

/// Replaces the provisional `summary`: the run is parked for the chain's next job, or has stopped.
fn continue_chain(
    mut order: Order,
    run: &RunDir,
    claim: &Claim,
    mut summary: Summary,
    end: &JobEnd,
    job: JobId,
) -> Result<(), CliError> {
    summary.is_provisional = false;
    let decision = chain::decide(end);
    tracing::debug!(?end, ?decision, "the job is ending");
    match decision {
        Decision::Queue { successors } => {
            order.chain = successors;
            match order.queue_successor(run, claim, summary, job) {
                Ok(next) => {
                    tell(format_args!("the run continues in job {next}"));
                    if end.cause == EndReason::Preempted {
                        forbid_requeue(job);
                    }
                }
                Err(error) => tell(error),
            }
        }
        Decision::Stop(reason) => {
            if let Some(message) = explanation(reason) {
                tell(message);
                note(run, message.to_owned());
            }
            open_summary(run, claim)?.write_durably(summary)?;
        }
    }
    Ok(())
}

fn explanation(reason: StopReason) -> Option<&'static str> {
    match reason {
        StopReason::NoProgress => Some(
            "no task ended in this job, so the chain stops here. \
             Ask for more time, or make the tasks shorter",
        ),
        StopReason::Cancelled => {
            Some("the job was cancelled or signalled, so the chain stops here")
        }
        StopReason::NotWanted | StopReason::UsedUp => None,
    }
}

/// From 24.05 on, Slurm requeues a preempted job that ends within its grace time. The successor
/// would have to wait for that job, which could only find the run parked for another.
fn forbid_requeue(job: JobId) {
    if let Err(error) = slurm::ask(&["scontrol", "update", &format!("JobId={job}"), "Requeue=0"]) {
        tracing::debug!(%error, "the job may be requeued for nothing");
    }
}

pub enum HandOver {
    Done,
    /// Another process has claimed the run first.
    ByAnother,
}

/// Does for a coordinator that has died with its node what it would have done itself: parks the run
/// for the chain's next job, or records that it has stopped.
pub fn hand_over(run: &RunDir, job: JobId) -> Result<HandOver, CliError> {
    let last = summary::try_read(run)?.ok_or_else(|| RunDirError::Damaged(run.file(SUMMARY)))?;
    if last.job != Some(job) || is_final(&last) {
        return Ok(HandOver::Done);
    }
    let mut order = Order::of_job(job)?;
    let Some(claim) = take_from_lost_owner(run, last.epoch)? else {
        return Ok(HandOver::ByAnother);
    };

    let reason = format!("the coordinator's node failed in job {job}");
    note(run, reason.clone());
    // Without an exit status, readers take the counts from the results, which may be further on.
    let summary = Summary {
        epoch: claim.epoch,
        state: State::Stopped,
        reason: Some(reason),
        exit_status: None,
        tasks: last.tasks.with_running(0),
        nodes: Vec::new(),
        contact: None,
        is_provisional: false,
        ..last
    };
    match chain::decide_after_lost_coordinator(order.chain) {
        Decision::Queue { successors } => {
            order.chain = successors;
            order.queue_successor(run, &claim, summary, job)?;
        }
        Decision::Stop(_) => open_summary(run, &claim)?.write_durably(summary)?,
    }
    Ok(HandOver::Done)
}
