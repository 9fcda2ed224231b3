//! `hqt submit`, which is also what `sbatch --hq-tasks` becomes.

use hqt_core::paths::path_bytes;

use super::error::Exit;
use super::order::Order;
use super::run_args::{RunArgs, require_size, take_directory};
use super::slurm_args::{print_job_id, program, sbatch_lines};
use super::wait::until_ended;
use crate::slurm::programs;
use crate::slurm::sbatch::WAIT_VARIABLE;
use crate::slurm::shape::{Ceiling, JobShape};
use crate::slurm::variables::InputVariables;
use crate::view::console::tell;
use crate::view::words::counted;
use hqt_slurm_syntax::Command;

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
    let mut settings = run.settings()?;
    let typed = run.slurm_options(Command::Sbatch)?;
    let builder = run.read(Command::Sbatch)?;
    // As in a batch script, variables win over the file's lines, and the command line over both.
    let variables = InputVariables::of_this_process(Command::Sbatch);
    let of_variables = variables.as_options(Command::Sbatch);
    let of_file = builder
        .as_ref()
        .map(sbatch_lines)
        .transpose()?
        .unwrap_or_default();
    let mut options = of_file.without_those_of(&of_variables).then(&typed);
    let asked = of_variables.then(&options);
    asked.require_one_job()?;
    require_size(builder.as_ref(), &typed)?;
    let directory = take_directory(&mut options)?;
    // sbatch would wait for one job, and the user wants the run's end.
    let waits = asked.has("wait");
    options.take("wait");
    let variables = variables.without(WAIT_VARIABLE);

    let tasks = run.check(
        builder,
        JobShape::of(&asked),
        &Ceiling::of(&asked),
        directory.clone(),
        &mut settings,
    )?;
    let Some(owned) = run.take_over(tasks, false, &settings)? else {
        return Ok(0);
    };
    programs::turn_to_cluster(asked.one_cluster().unwrap_or(None));
    let order = Order {
        settings,
        options,
        variables,
        directory: path_bytes(&directory),
        chain,
        program: program()?,
    };
    let run_path = owned.run.path.clone();
    let tasks_left = owned.ledger.counts().left();
    let queued = order.queue_first_job(owned)?;

    if !order.settings.is_quiet && !order.options.has("parsable") {
        let name = &order.settings.name;
        if order.settings.pack.is_some() {
            tell(format_args!(
                "the COMMAND is queued; follow its jobs with: hqt status {name}"
            ));
        } else {
            tell(format_args!(
                "{} queued; follow them with: hqt status {name}",
                counted(tasks_left, "task")
            ));
        }
    }
    print_job_id(&queued, &order.options)?;
    if waits { until_ended(&run_path) } else { Ok(0) }
}
