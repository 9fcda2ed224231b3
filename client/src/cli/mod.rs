//! The commands. Each file has one command's arguments and what it does with them.

mod error;

mod slurm_args;
mod task_args;

mod run_args;
mod steer;
mod wait;

mod run;

mod add;
mod cancel;
mod cat;
mod doctor;
mod executor;
mod export;
mod join;
mod list;
mod manuals;
mod plan;
mod report;
mod status;
mod submit;
mod why;

use std::io::ErrorKind;

use clap::{CommandFactory, Parser, Subcommand};
use nix::sys::signal::{SigSet, Signal};

use self::error::{CliError, REFUSED};
use crate::coordinator::request::Request;
use crate::slurm::step::ExecutorArgs;
use crate::view::console::tell;

/// Runs very many small commands in one Slurm allocation, or on this machine.
#[derive(Parser)]
#[command(name = "hqt", version, max_term_width = 110)]
enum Cli {
    /// Run a task file, or continue a run that stopped
    Run(Box<run::Arguments>),
    /// Queue a task file as a Slurm batch job
    Submit(Box<submit::Arguments>),
    /// Check a task file, and draw where its first tasks would run
    Plan(Box<plan::Arguments>),
    /// Show how a run stands
    Status(status::Arguments),
    /// List tasks with their results
    List(list::Arguments),
    /// Print tasks' output, in the order of their ids
    Cat(cat::Arguments),
    /// Write each task's output to files of its own
    Export(export::Arguments),
    /// Explain why a task or a run waits, failed or was skipped
    Why(why::Arguments),
    /// Write a report on a run as one HTML page
    Report(report::Arguments),
    /// Add tasks to a live run, and print their ids
    Add(Box<add::Arguments>),
    /// Cancel tasks, whether they run or wait
    Cancel(cancel::Arguments),
    /// Let the running tasks finish, and stop
    Drain(steer::Arguments),
    /// Let an open run end once its tasks have
    Close(steer::Arguments),
    /// Wait until a run ends, and exit as it did
    Wait(wait::Arguments),
    /// Add this allocation or machine to a live run
    Join(join::Arguments),
    /// Check this machine, Slurm and the plugin, and say what to do about each problem
    Doctor(doctor::Arguments),
    #[command(flatten)]
    Internal(Internal),
}

// What `hqt` and its packaging start.
#[derive(Subcommand)]
enum Internal {
    #[command(hide = true)]
    Continue(submit::Continuation),
    #[command(hide = true, name = "guardian")]
    Supervisor(ExecutorArgs),
    #[command(hide = true)]
    Executor(ExecutorArgs),
    #[command(hide = true)]
    Checkup(crate::doctor::nodes::Checkup),
    #[command(hide = true)]
    Manuals(manuals::Arguments),
}

/// Returns the exit status.
pub fn main() -> u8 {
    let cli = Cli::parse();
    let level = std::env::var("HQT_LOG")
        .ok()
        .and_then(|level| level.parse().ok())
        .unwrap_or(tracing::Level::WARN);
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .log_internal_errors(false)
        .with_target(false)
        .with_ansi(false)
        .without_time()
        .init();
    if !matches!(
        cli,
        Cli::Internal(Internal::Supervisor(_) | Internal::Executor(_))
    ) {
        // srun hands over with most signals blocked. This one, blocked, becomes an error from `write`.
        let _ = SigSet::from(Signal::SIGXFSZ).thread_set_mask();
    }
    let outcome = match cli {
        Cli::Run(arguments) => run::main(*arguments),
        Cli::Submit(arguments) => submit::main(*arguments),
        Cli::Plan(arguments) => plan::main(*arguments),
        Cli::Status(arguments) => status::main(&arguments),
        Cli::List(arguments) => list::main(&arguments),
        Cli::Cat(arguments) => cat::main(&arguments),
        Cli::Export(arguments) => export::main(&arguments),
        Cli::Why(arguments) => why::main(&arguments),
        Cli::Report(arguments) => report::main(&arguments),
        Cli::Add(arguments) => add::main(*arguments),
        Cli::Cancel(arguments) => cancel::main(&arguments),
        Cli::Drain(arguments) => steer::main(&arguments, &Request::Drain),
        Cli::Close(arguments) => steer::main(&arguments, &Request::Close),
        Cli::Wait(arguments) => wait::main(&arguments),
        Cli::Join(arguments) => join::main(&arguments),
        Cli::Doctor(arguments) => doctor::main(&arguments),
        Cli::Internal(Internal::Checkup(checkup)) => {
            checkup.perform().map(|()| 0).map_err(CliError::from)
        }
        Cli::Internal(Internal::Manuals(arguments)) => manuals::main(&arguments, &Cli::command()),
        Cli::Internal(Internal::Continue(arguments)) => submit::carry_on(&arguments),
        Cli::Internal(Internal::Supervisor(executor_args)) => executor::guard(&executor_args),
        Cli::Internal(Internal::Executor(executor_args)) => executor::execute(&executor_args),
    };
    outcome.unwrap_or_else(|error| match error {
        CliError::Output(error) if error.kind() == ErrorKind::BrokenPipe => 0,
        error => {
            tell(error);
            REFUSED
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_commands_are_well_formed() {
        <super::Cli as super::CommandFactory>::command().debug_assert();
    }
}
