//! `hqt submit`, which is also what `sbatch --hq-tasks` becomes, and `hqt continue`, which its
//! batch job runs.
//!
//! The submitting command takes the run over, queues the job, and *parks* the run: the summary
//! names the job, and only that job may take the run over next. A job of `--chain` parks the run
//! for its successor in the same way.

use std::io::Write;
use std::path::PathBuf;

use bstr::BString;
use hqt_core::ids::JobId;
use hqt_core::paths::path_bytes;
use hqt_core::rundir::epoch::Claimant;
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::summary::{State, Summary, SummaryWriter};
use hqt_core::rundir::takeover::{Owned, Rerun, Takeover};
use serde::{Deserialize, Serialize};

use super::error::{CliError, Exit, REFUSED, usage};
use super::run::conduct;
use super::run_args::{RunArgs, take_directory, unless_finished};
use super::slurm_args::{print_job_id, program, split};
use super::wait::until_ended;
use crate::coordinator::settings::RunSettings;
use crate::coordinator::{Ending, Plan};
use crate::slurm::chain::{self, Cause, Decision, JobEnd, StopReason};
use crate::slurm::commands as slurm;
use crate::slurm::liveness;
use crate::slurm::options::SlurmOptions;
use crate::slurm::sbatch::{Job, Refusal};
use crate::taskfile::builder::Builder;
use crate::view::console::tell;
use crate::view::words::counted;

#[derive(clap::Args)]
pub struct Arguments {
    /// When the job runs out of time with progress made, continue in up to N further jobs
    #[arg(
        long,
        value_name = "N",
        default_value_t = 0,
        hide_default_value = true,
        help_heading = "Where to run"
    )]
    chain: u32,
    #[command(flatten)]
    run: RunArgs,
}

/// The arguments of `hqt continue`.
#[derive(clap::Args)]
pub struct Continuation {
    run: PathBuf,
    /// An `Order`, as JSON
    order: String,
}

/// All that a batch job needs to know. It travels in the job's script, out of reach of later edits.
///
/// A job may wait in the queue while `hqt` is upgraded, so a field can only be added, with a default.
#[derive(Clone, Serialize, Deserialize)]
struct Order {
    settings: RunSettings,
    options: SlurmOptions,
    /// The job's working directory.
    directory: BString,
    /// How many more jobs may follow this one.
    chain: u32,
    program: PathBuf,
}

pub fn main(Arguments { chain, run }: Arguments) -> Exit {
    let settings = run.settings()?;
    let typed = run.slurm.options()?;
    let builder = run.read()?;
    let mut options = sbatch_lines(builder.as_ref())?.then(&typed).for_one_job()?;
    let directory = take_directory(&mut options)?;
    // sbatch would wait for one job, and the user wants the run's end.
    let waits = options.has("wait");
    options.take("wait");

    let Some(owned) = run.take_over(builder, options.shape(), directory.clone(), &settings)? else {
        return Ok(0);
    };
    let order = Order {
        settings,
        options,
        directory: path_bytes(&directory),
        chain,
        program: program()?,
    };
    let run_path = owned.run.path.clone();
    let tasks_left = owned.ledger.counts().left();
    let job = queue_first_job(&order, owned)?;

    if !order.settings.is_quiet && !order.options.has("parsable") {
        tell(format_args!(
            "{} queued; follow them with: hqt status {}",
            counted(tasks_left, "task"),
            order.settings.name
        ));
    }
    print_job_id(job, &order.options)?;
    if waits { until_ended(&run_path) } else { Ok(0) }
}

/// The options on the task file's `#SBATCH` lines.
fn sbatch_lines(builder: Option<&Builder>) -> Result<SlurmOptions, CliError> {
    let mut words = Vec::new();
    if let Some(builder) = builder {
        for line in &builder.sbatch_lines {
            words.extend(split(line)?);
        }
    }
    Ok(SlurmOptions::parse(words)?)
}

/// Queues a user's submission, and parks the run for it.
fn queue_first_job(order: &Order, mut owned: Owned) -> Result<JobId, CliError> {
    let summary = Summary {
        epoch: owned.claim.epoch,
        tasks: owned.ledger.counts(),
        ..Summary::default()
    };
    match order.submit(&owned.run, None) {
        Ok(job) => {
            owned.summary.write(parked(summary, job), true)?;
            Ok(job)
        }
        Err(refusal) => {
            owned.summary.write(refused(summary, &refusal), true)?;
            Err(refusal.into())
        }
    }
}

/// Queues a job to start once `predecessor` has ended, and parks the run for it. `summary` is the
/// run's last, and this process must own the run.
fn queue_successor(
    order: &Order,
    run: &RunDir,
    summary: Summary,
    predecessor: JobId,
) -> Result<JobId, CliError> {
    let mut writer = SummaryWriter::open(run)?;
    let summary = Summary {
        nodes: Vec::new(),
        ..summary
    };
    match order.submit(run, Some(predecessor)) {
        Ok(job) => {
            writer.write(parked(summary, job), true)?;
            Ok(job)
        }
        Err(refusal) => {
            writer.write(refused(summary, &refusal), true)?;
            Err(refusal.into())
        }
    }
}

fn parked(summary: Summary, job: JobId) -> Summary {
    Summary {
        state: State::Starting,
        reason: Some(format!("Slurm job {job} is queued")),
        job: Some(job),
        parked: true,
        exit_status: None,
        ..summary
    }
}

fn refused(summary: Summary, refusal: &Refusal) -> Summary {
    Summary {
        state: State::Stopped,
        reason: Some(format!("Slurm did not take the job: {refusal}")),
        exit_status: summary.exit_status.or(Some(REFUSED)),
        ..summary
    }
}

impl Order {
    fn from_json(json: &[u8]) -> Result<Self, CliError> {
        serde_json::from_slice(json).or_else(|error| {
            usage(format!(
                "this job was submitted by another version of hqt ({error}). Submit it again"
            ))
        })
    }

    /// Runs sbatch, and passes its remarks on to the user.
    fn submit(&self, run: &RunDir, predecessor: Option<JobId>) -> Result<JobId, Refusal> {
        let json = serde_json::to_string(self).map_err(|error| Refusal {
            message: format!("cannot put the run's options into a job: {error}"),
            is_limit: false,
        })?;
        let mut options = self.options.clone();
        if let Some(predecessor) = predecessor {
            options.push("dependency", &format!("afterany:{predecessor}"));
            options.push("open-mode", "append");
        }
        let job = Job {
            program: &self.program,
            arguments: vec!["continue".into(), path_bytes(&run.path), json.into()],
            defaults: vec![[b"--chdir=", self.directory.as_slice()].concat().into()],
            options: &options,
            is_successor: predecessor.is_some(),
        };
        let (id, remarks) = job.submit()?;
        if !remarks.is_empty()
            && let Err(error) = writeln!(std::io::stderr(), "{remarks}")
        {
            tracing::debug!(%error, "cannot pass sbatch's remarks on");
        }
        Ok(id)
    }
}

/// `hqt continue`: takes over the run that is parked for this job, and coordinates it.
pub fn carry_on(Continuation { run, order }: &Continuation) -> Exit {
    let order = Order::from_json(order.as_bytes())?;
    let Some(job) = slurm::current_job() else {
        return usage("this is not a Slurm job");
    };
    let run = RunDir::find(run)?;
    let takeover = Takeover {
        folder: &run.path,
        claimant: Claimant::Job(job),
        has_job: liveness::has_job,
        tasks: None,
        fresh: false,
        rerun: Rerun::default(),
        spools: &order.settings.spools,
    };
    let mut owned = takeover.perform()?;
    // Until a task has succeeded this is still the run's start, and not worth a word on continuing.
    if owned.changes.is_some_and(|changes| changes.kept == 0) {
        owned.changes = None;
    }
    let Some(owned) = unless_finished(owned, &order.settings)? else {
        return Ok(0);
    };

    let tasks_left_at_start = owned.ledger.counts().left();
    let (summary, cause) = coordinate(owned, &order, job)?;
    let status = summary.exit_status.unwrap_or(REFUSED);
    if summary.is_provisional {
        let end = JobEnd {
            cause,
            successors: order.chain,
            tasks_left_at_start,
            tasks_left_at_end: summary.tasks.left(),
        };
        continue_chain(order, &run, summary, &end, job)?;
    }
    Ok(status)
}

/// Runs the tasks on this job's nodes. Returns the run's last summary, and why the job is ending.
fn coordinate(owned: Owned, order: &Order, job: JobId) -> Result<(Summary, Cause), CliError> {
    let settings = RunSettings {
        may_be_continued: order.chain > 0,
        ..order.settings.clone()
    };
    let plan = Plan::Step {
        options: SlurmOptions::default(),
        shape: order.options.shape(),
        owns_job: true,
    };
    let (summary, ending) = conduct(owned, settings, plan)?;
    let cause = match ending {
        Ending::Evicted {
            by_signal: true, ..
        } => cause_of_signal(job),
        Ending::Evicted { .. } => Cause::NoUsableNode,
        _ => Cause::RunEnded,
    };
    Ok((summary, cause))
}

/// Slurm sends the same signal at the time limit as for `scancel`, so it has to be asked.
fn cause_of_signal(job: JobId) -> Cause {
    if slurm::has_run_out_of_time(job) {
        Cause::TimeLimit
    } else {
        Cause::Signal
    }
}

/// Replaces the provisional `summary`: the run is parked for the chain's next job, or has stopped.
fn continue_chain(
    mut order: Order,
    run: &RunDir,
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
            match queue_successor(&order, run, summary, job) {
                Ok(next) => tell(format_args!("the run continues in job {next}")),
                Err(error) => tell(error),
            }
        }
        Decision::Stop(reason) => {
            if reason == StopReason::NoProgress {
                tell(
                    "no task ended in this job, so the chain stops here. \
                     Ask for more time, or make the tasks shorter",
                );
            }
            SummaryWriter::open(run)?.write(summary, true)?;
        }
    }
    Ok(())
}
