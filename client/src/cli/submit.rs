//! `hqt submit`, which is also what `sbatch --hq-tasks` becomes.

use hqt_core::paths::path_bytes;

use super::error::{CliError, Exit};
use super::order::Order;
use super::run_args::{RunArgs, take_directory};
use super::slurm_args::{print_job_id, program, split};
use super::wait::until_ended;
use crate::slurm::options::SlurmOptions;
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
    let job = order.queue_first_job(owned)?;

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
