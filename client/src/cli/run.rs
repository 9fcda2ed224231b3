//! `hqt run`, which is also what `srun --hq-tasks` becomes.

use std::sync::atomic::{AtomicBool, Ordering};

use hqt_core::rundir::summary::Summary;
use hqt_core::rundir::takeover::Owned;

use super::error::{CliError, Exit, REFUSED, usage};
use super::run_args::{RunArgs, take_directory};
use super::slurm_args::{is_in_allocation, program, step_shape};
use crate::coordinator::settings::RunSettings;
use crate::coordinator::{Ending, Plan, coordinate};
use crate::slurm::allocations::PoolLimits;
use crate::slurm::commands as slurm;
use crate::slurm::options::JobShape;
use crate::view::console::tell;
use crate::view::output::print_both;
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

fn fraction(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|fraction| (0.0..=1.0).contains(fraction))
        .ok_or_else(|| "it must be from 0 to 1".to_owned())
}

pub fn main(arguments: Arguments) -> Exit {
    let Arguments {
        local,
        allocations,
        max_queued,
        min_utilization,
        run,
    } = arguments;
    let (settings, mut options) = (run.settings()?, run.slurm.options()?.for_one_job()?);
    let directory = take_directory(&mut options)?;
    let builder = run.read()?;
    if builder
        .as_ref()
        .is_some_and(|builder| !builder.sbatch_lines.is_empty())
        && !is_in_allocation()
        && !settings.is_quiet
    {
        tell("the file's #SBATCH lines count only for `hqt submit` and `sbatch --hq-tasks`");
    }
    let (shape, plan) = match allocations {
        Some(_) if options.has("wait") => {
            return usage("sbatch's --wait cannot be used with --allocations; leave it out");
        }
        Some(allocations) => {
            let limits = PoolLimits {
                allocations,
                max_queued: max_queued.unwrap_or(allocations),
                min_utilization: min_utilization.unwrap_or(0.0),
            };
            (options.shape(), Plan::Pool { options, limits })
        }
        None if run.slurm.is_given() || (is_in_allocation() && !local) => {
            let shape = step_shape(&options);
            let owns_job = crate::slurm::step::makes_allocation(&options);
            (
                shape,
                Plan::Step {
                    options,
                    shape,
                    owns_job,
                },
            )
        }
        None => (JobShape::default(), Plan::ThisMachine),
    };
    if !matches!(plan, Plan::ThisMachine) {
        // Slurm's answer can come while the run directory is prepared. Otherwise it is asked for later.
        let _ = std::thread::Builder::new().spawn(slurm::port_range);
    }
    let Some(owned) = run.take_over(builder, shape, directory, &settings)? else {
        return Ok(0);
    };
    Ok(conduct(owned, settings, plan)?
        .0
        .exit_status
        .unwrap_or(REFUSED))
}

/// Runs the tasks, prints their output if that is wanted, and sums up.
pub fn conduct(
    owned: Owned,
    settings: RunSettings,
    plan: Plan,
) -> Result<(Summary, Ending), CliError> {
    let (run, program, is_over) = (owned.run.clone(), program()?, AtomicBool::new(false));
    let (outcome, printed) = std::thread::scope(|scope| {
        let print = || print_both(&run, &|| is_over.load(Ordering::Acquire));
        let printer = settings
            .prints
            .then(|| std::thread::Builder::new().spawn_scoped(scope, print));
        let outcome = coordinate(owned, settings.clone(), plan, &program);
        is_over.store(true, Ordering::Release);
        let finish = |printer: std::io::Result<std::thread::ScopedJoinHandle<'_, _>>| {
            let printer = printer?;
            printer.thread().unpark();
            printer.join().unwrap_or(Ok(()))
        };
        (outcome, printer.map_or(Ok(()), finish))
    });
    let (mut summary, ending) = outcome?;
    match &ending {
        Ending::Refused(reason) => tell(format_args!("no task ran: {reason}")),
        _ if settings.is_quiet && summary.exit_status == Some(0) => {}
        _ => tell(closing(&summary, &settings.name, &settings.again)),
    }
    if let Err(error) = printed {
        tell(format_args!(
            "--print: {error}. It is all stored; see it with: hqt cat {}",
            settings.name
        ));
        summary.exit_status = summary.exit_status.max(Some(1));
    }
    Ok((summary, ending))
}
