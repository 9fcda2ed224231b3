//! `hqt submit`, which is also what `sbatch --hq-tasks` becomes, and the batch job that it queues.

use std::io::Write;
use std::path::PathBuf;

use bstr::BString;
use hqt_core::ids::JobId;
use hqt_core::paths::path_bytes;
use hqt_core::rundir::epoch::Claimant;
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::summary::{State, Summary, SummaryWriter};
use hqt_core::rundir::takeover::{Rerun, Takeover};
use serde::{Deserialize, Serialize};

use super::error::{CliError, Exit, REFUSED, usage};
use super::run::conduct;
use super::run_args::{RunArgs, take_directory, unless_finished};
use super::slurm_args::{program, split};
use super::wait::until_ended;
use crate::coordinator::settings::RunSettings;
use crate::coordinator::{Ending, Plan};
use crate::slurm::commands as slurm;
use crate::slurm::liveness;
use crate::slurm::options::SlurmOptions;
use crate::slurm::sbatch::Job;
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

/// All that a batch job needs to know. It travels in the job's script, out of reach of later edits.
#[derive(Clone, Serialize, Deserialize)]
struct Order {
    settings: RunSettings,
    options: SlurmOptions,
    directory: BString,

    chain: u32,
    program: PathBuf,
}

#[derive(clap::Args)]
pub struct Continuation {
    run: PathBuf,
    order: String,
}

pub fn main(Arguments { chain, run }: Arguments) -> Exit {
    let (settings, typed, builder) = (run.settings()?, run.slurm.options()?, run.read()?);
    let lines = builder
        .iter()
        .flat_map(|builder| &builder.sbatch_lines)
        .map(|line| split(line))
        .collect::<Result<Vec<_>, _>>()?;
    let mut options = SlurmOptions::parse(lines.concat())?
        .then(&typed)
        .for_one_job()?;
    let (directory, waits, is_parsable) = (
        take_directory(&mut options)?,
        options.has("wait"),
        options.has("parsable"),
    );
    options.take("wait");
    let Some(mut owned) = run.take_over(builder, options.shape(), directory.clone(), &settings)?
    else {
        return Ok(0);
    };

    let order = Order {
        settings,
        options,
        directory: path_bytes(&directory),
        chain,
        program: program()?,
    };
    let summary = Summary {
        epoch: owned.claim.epoch,
        tasks: owned.ledger.counts(),
        ..Summary::default()
    };
    let job = order.submit(&owned.run, &mut owned.summary, summary, None)?;
    if !order.settings.is_quiet && !is_parsable {
        tell(format_args!(
            "{} queued; follow them with: hqt status {}",
            counted(owned.ledger.counts().left(), "task"),
            order.settings.name
        ));
    }
    writeln!(
        std::io::stdout(),
        "{}{job}",
        if is_parsable {
            ""
        } else {
            "Submitted batch job "
        }
    )?;
    if waits {
        until_ended(&owned.run.path)
    } else {
        Ok(0)
    }
}

impl Order {
    /// Queues a job for a run that is ours, `after` another if that is given, and parks the run for it.
    fn submit(
        &self,
        run: &RunDir,
        writer: &mut SummaryWriter,
        summary: Summary,
        after: Option<JobId>,
    ) -> Result<JobId, CliError> {
        let order = serde_json::to_string(self)
            .or_else(|error| usage(format!("cannot put the run's options into a job: {error}")))?;
        let mut options = self.options.clone();
        if let Some(job) = after {
            options = options.then(&SlurmOptions::parse(vec![
                format!("--dependency=afterany:{job}").into(),
                "--open-mode=append".into(),
            ])?);
        }
        let defaults = vec![[b"--chdir=", self.directory.as_slice()].concat().into()];
        let arguments = vec!["continue".into(), path_bytes(&run.path), order.into()];
        let outcome = Job {
            program: &self.program,
            arguments,
            defaults,
            options: &options,
            is_successor: after.is_some(),
        }
        .submit();
        let summary = match &outcome {
            Ok((job, _)) => Summary {
                state: State::Starting,
                reason: Some(format!("Slurm job {job} is queued")),
                job: Some(*job),
                parked: true,
                exit_status: None,
                ..summary
            },
            Err(refusal) => Summary {
                state: State::Stopped,
                reason: Some(format!("Slurm did not take the job: {refusal}")),
                exit_status: summary.exit_status.or(Some(REFUSED)),
                ..summary
            },
        };
        writer.write(summary, true)?;
        let (job, remarks) = outcome?;
        remarks
            .lines()
            .for_each(|remark| _ = writeln!(std::io::stderr(), "{remark}"));
        Ok(job)
    }
}

/// What the batch job runs.
pub fn carry_on(Continuation { run, order }: &Continuation) -> Exit {
    let order: Order = serde_json::from_str(order).or_else(|error| {
        usage(format!(
            "this job was submitted by another version of hqt ({error}). Submit it again"
        ))
    })?;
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
    owned.changes.take_if(|changes| changes.kept == 0);
    let Some(owned) = unless_finished(owned, &order.settings)? else {
        return Ok(0);
    };

    let left_before = owned.ledger.counts().left();
    let plan = Plan::Step {
        options: SlurmOptions::default(),
        shape: order.options.shape(),

        owns_job: true,
    };
    let (summary, ending) = conduct(
        owned,
        RunSettings {
            may_be_continued: order.chain > 0,
            ..order.settings.clone()
        },
        plan,
    )?;
    let status = summary.exit_status.unwrap_or(REFUSED);
    let is_evicted = matches!(ending, Ending::Evicted { by_signal, .. } if !by_signal || slurm::has_run_out_of_time(job));
    if !summary.is_provisional {
        return Ok(status);
    }
    let (mut writer, summary) = (
        SummaryWriter::open(&run)?,
        Summary {
            is_provisional: false,
            ..summary
        },
    );
    if !is_evicted || summary.tasks.left() >= left_before {
        if is_evicted {
            tell(
                "no task ended in this job, so the chain stops here. Ask for more time, or make the tasks shorter",
            );
        }
        writer.write(summary, true)?;
        return Ok(status);
    }
    match (Order {
        chain: order.chain - 1,
        ..order
    })
    .submit(
        &run,
        &mut writer,
        Summary {
            nodes: Vec::new(),
            ..summary
        },
        Some(job),
    ) {
        Ok(next) => tell(format_args!("the run continues in job {next}")),
        Err(error) => tell(error),
    }
    Ok(status)
}
