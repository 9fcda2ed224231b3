//! `hqt run`, which is also what `srun --hq-tasks` becomes.

use std::sync::atomic::{AtomicBool, Ordering};

use hqt_core::rundir::epoch::Claim;
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::summary::{self, State, Summary};
use hqt_core::rundir::takeover::{Owned, open_summary};
use hqt_slurm_syntax::Command;
use nix::unistd::Pid;

use super::engine::Engine;
use super::error::{CliError, Exit, REFUSED, trying, usage};
use super::run_args::{RunArgs, require_size, take_directory};
use super::run_log::note;
use super::slurm_args::{is_in_allocation, program, sbatch_lines, shape_step};
use super::tie;
use crate::coordinator::ending::Ending;
use crate::coordinator::settings::{JobOwner, PoolLimits, RunSettings};
use crate::runtime::coordinate;
use crate::runtime::plan::Plan;
use crate::slurm::commands as slurm;
use crate::slurm::job_end::Signalled;
use crate::slurm::options::SlurmOptions;
use crate::slurm::programs;
use crate::slurm::shape::Ceiling;
use crate::slurm::shape::Widths;
use crate::slurm::step::makes_allocation;
use crate::slurm::variables::with_variables;
use crate::view::console::tell;
use crate::view::output::{OutputError, print_both};
use crate::view::summary::closing;

#[derive(clap::Args)]
#[command(next_help_heading = "Where to run")]
pub struct Arguments {
    /// Use this machine alone, even inside a Slurm allocation
    #[arg(long, conflicts_with_all = ["slurm", "allocations"])]
    local: bool,
    /// Stay here, and submit up to N allocations of --slurm at a time while tasks can use them
    #[arg(long, value_name = "N", requires = "slurm", value_parser = clap::value_parser!(u32).range(1..))]
    allocations: Option<u32>,
    /// Never have more than M of the allocations queued
    #[arg(long, value_name = "M", requires = "allocations", value_parser = clap::value_parser!(u32).range(1..))]
    max_queued: Option<u32>,
    /// Hold back an allocation that the tasks would fill less than this, such as 0.5
    #[arg(long, value_name = "FRACTION", requires = "allocations", value_parser = fraction)]
    min_utilization: Option<f64>,
    #[command(flatten)]
    run: RunArgs,
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    match text.parse() {
        Ok(fraction) if (0.0..=1.0).contains(&fraction) => Ok(fraction),
        _ => Err("it must be from 0 to 1"),
    }
}

pub fn pack(mut arguments: Arguments) -> Exit {
    arguments.run.pack = true;
    main(arguments)
}

pub fn main(arguments: Arguments) -> Exit {
    let run = &arguments.run;
    let mut settings = run.settings()?;
    let command = match arguments.allocations {
        Some(_) => Command::Sbatch,
        None => Command::Srun,
    };
    let mut options = run.slurm_options(command)?;
    let mut asked = with_variables(&options, command);
    asked.require_one_job()?;
    let directory = take_directory(&mut options)?;
    let builder = run.read(command)?;
    let makes_job =
        run.slurm.is_given() && (command == Command::Sbatch || makes_allocation(&options));
    match &builder {
        Some(array) if array.suggested_size.is_some() && makes_job => {
            require_size(Some(array), &asked)?;
            options = sbatch_lines(array)?.without_those_of(&asked).then(&options);
            asked = with_variables(&options, command);
        }
        Some(file)
            if file.suggested_size.is_none()
                && !file.sbatch_lines.is_empty()
                && !is_in_allocation()
                && !settings.is_quiet =>
        {
            tell("the file's #SBATCH lines count only for `hqt submit` and `sbatch --hq-tasks`")
        }
        _ => {}
    }

    let plan = arguments.plan(options)?;
    let (cluster, ceiling) = if plan.job_to_queue().is_some() {
        (asked.one_cluster()?, Ceiling::of(&asked))
    } else {
        (
            None,
            Ceiling {
                is_slurms: !matches!(plan, Plan::ThisMachine),
                ..Ceiling::default()
            },
        )
    };
    if !matches!(plan, Plan::ThisMachine) {
        // Slurm's answer can come while the run directory is prepared. Without a thread, it is asked for later.
        let _ = std::thread::Builder::new().spawn(slurm::port_range);
    }
    let is_in_job = matches!(
        plan,
        Plan::Step {
            job: JobOwner::User,
            ..
        }
    ) && slurm::current_job().is_some();
    if is_in_job && std::env::var_os("SLURM_HET_SIZE").is_some() {
        tell("this is a heterogeneous job, and the run gets only its first component");
    }
    let tasks = run.check(builder, plan.shape(), &ceiling, directory, &mut settings)?;
    let Some(owned) = run.take_over(tasks, is_in_job, &settings)? else {
        return Ok(0);
    };
    if cluster.is_some() {
        // The ports are those of this host's own cluster.
        slurm::port_range();
        programs::turn_to_cluster(cluster);
    }
    let (summary, _) = conduct(owned, &settings, plan)?;
    Ok(summary.exit_status.unwrap_or(REFUSED))
}

impl Arguments {
    fn plan(&self, mut options: SlurmOptions) -> Result<Plan, CliError> {
        if let Some(allocations) = self.allocations {
            if options.has("wait") {
                return usage("sbatch's --wait cannot be used with --allocations; leave it out");
            }
            let limits = PoolLimits {
                allocations,
                max_queued: self.max_queued.unwrap_or(allocations),
                min_utilization: self.min_utilization.unwrap_or(0.0),
                widths: Widths::of(&with_variables(&options, Command::Sbatch)),
            };
            return Ok(Plan::Pool { options, limits });
        }
        let uses_slurm = self.run.slurm.is_given() || (is_in_allocation() && !self.local);
        if !uses_slurm {
            return Ok(Plan::ThisMachine);
        }
        Ok(Plan::Step {
            shape: shape_step(&mut options),
            job: if makes_allocation(&options) {
                JobOwner::Srun
            } else {
                JobOwner::User
            },
            options,
        })
    }
}

/// The signal is the same for every reason that Slurm has to end a job, so it is asked for that.
fn add_slurms_account(
    run: &RunDir,
    claim: &Claim,
    summary: &mut Summary,
    ends_with_our_srun: bool,
) {
    let (Some(job), State::Stopped) = (summary.job, summary.state) else {
        return;
    };
    let signalled = Signalled {
        job,
        restarts: slurm::restarts(),
        warning: None,
    };
    let Some(account) = signalled.account(ends_with_our_srun) else {
        return;
    };
    let reason = format!("Slurm job {job} {account}");
    let revise = || {
        let mut writer = open_summary(run, claim)?;
        note(run, reason.clone());
        match summary::try_read(run)? {
            Some(stored) => writer.write_durably(Summary {
                reason: Some(reason.clone()),
                ..stored
            }),
            None => Ok(()),
        }
    };
    if let Err(error) = revise() {
        tracing::debug!(%error, "the summary keeps its reason");
    }
    summary.reason = Some(reason);
}

/// Runs the tasks, prints their output if that is wanted, and sums up.
pub fn conduct(
    mut owned: Owned,
    settings: &RunSettings,
    plan: Plan,
) -> Result<(Summary, Ending), CliError> {
    // An old run must not come back while a thread still reads the new one.
    let replaced = owned.replaced.take();
    let run = owned.run.clone();
    let claim = owned.claim.clone();
    let ends_with_our_srun = matches!(
        plan,
        Plan::Step {
            job: JobOwner::Srun,
            ..
        }
    );
    let program = program()?;
    let is_over = AtomicBool::new(false);
    let mut printed = Ok(());
    let (mut summary, outcome) = std::thread::scope(|scope| {
        let mut printer = None;
        if settings.prints {
            let print =
                || printed = print_both(&run, settings.tags, &|| is_over.load(Ordering::Acquire));
            let thread = std::thread::Builder::new().name("print".into());
            printer = Some(
                thread
                    .spawn_scoped(scope, print)
                    .map_err(trying("start to print"))?,
            );
        }
        if let Some(pack) = &settings.pack {
            let engine = Engine {
                pack,
                run: &run,
                epoch: claim.epoch,
                is_over: &is_over,
            };
            let thread = std::thread::Builder::new().name("engine".into());
            if let Err(error) = thread.spawn_scoped(scope, move || engine.run()) {
                is_over.store(true, Ordering::Release);
                return Err(trying("start the COMMAND")(error));
            }
        }
        if let Some(program) = settings.tied_to.map(Pid::from_raw) {
            let run = &run;
            let is_over = &is_over;
            let watch = move || tie::watch(run, claim.epoch, program, is_over);
            let thread = std::thread::Builder::new().name("tie".into());
            if let Err(error) = thread.spawn_scoped(scope, watch) {
                is_over.store(true, Ordering::Release);
                return Err(trying("watch the program")(error));
            }
        }
        let outcome = coordinate(owned, settings, plan, &program);
        is_over.store(true, Ordering::Release);
        if let Some(printer) = printer {
            printer.thread().unpark();
        }
        outcome.map_err(CliError::from)
    })?;
    if let Some(replaced) = replaced
        && !outcome.rolls_back
    {
        if summary.cost.starts == 0 {
            tell("--fresh has deleted the old run");
        }
        replaced.accept();
    }

    let ending = outcome.ending;
    if matches!(&ending, Ending::Evicted(eviction) if eviction.is_by_signal()) {
        add_slurms_account(&run, &claim, &mut summary, ends_with_our_srun);
    }
    if let (Ending::Refused(_), Some(reason)) = (&ending, &summary.reason) {
        tell(format_args!("no task ran: {reason}"));
    } else if !settings.is_quiet || (summary.exit_status != Some(0) && settings.tied_to.is_none()) {
        // What an engine does when it is started again is its own affair.
        let again = settings.pack.is_none().then_some(settings.again.as_str());
        tell(closing(&summary, &settings.name, again));
    }
    if let Err(error) = printed {
        match error {
            OutputError::Incomplete => tell(format_args!("--print: {error}")),
            _ => tell(format_args!(
                "--print: {error}. It is all stored; see it with: hqt cat {}",
                settings.name
            )),
        }
        summary.exit_status = summary.exit_status.max(Some(1));
    }
    Ok((summary, ending))
}
