//! The commands. Each file has one command's arguments and what it does with them.

mod error;

mod by_value;
mod continuation;
mod dry_run;
mod one_liner;
mod oversize;
mod run_index;
mod run_log;
mod site;

mod selection;
mod slurm_args;
mod task_args;

mod export_names;
mod run_args;
mod steer;
mod wait;

mod engine;
mod order;
mod tie;

mod run;

mod batch_job;

mod add;
mod api;
mod cancel;
mod cat;
mod doctor;
mod executor;
mod export;
mod join;
mod list;
mod log;
mod manuals;
mod plan;
mod report;
mod resume;
mod runs;
mod settings;
mod status;
mod submit;
mod survivor;
mod why;

use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;

use clap::error::{ContextKind, ContextValue};
use clap::{ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{AccessFlags, access};

use self::error::{CliError, Exit, REFUSED};
use crate::logging;
use crate::slurm::step::ExecutorArgs;
use crate::slurm::variables;
use crate::view::console::tell;

/// Runs very many small commands in one Slurm allocation, or on this machine.
#[derive(Parser)]
#[command(name = "hqt", version, max_term_width = 110)]
struct Cli {
    /// Show what hqt does, on stderr and from every node; twice for each task too
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 900)]
    verbose: u8,
    #[command(subcommand)]
    command: Command,
}

// Only the options of the command that is given are put together.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run a task file, or continue a run that stopped
    Run(Box<run::Arguments>),
    /// Queue a task file as a Slurm batch job
    Submit(Box<submit::Arguments>),
    /// Run a workflow engine, and all the jobs that it gives to sbatch as tasks
    Pack(Box<run::Arguments>),
    /// Continue a run with the command that last ran it, from any folder
    Resume(resume::Arguments),
    /// List your runs, newest first
    Runs(runs::Arguments),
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
    /// Print what has happened to a run, with times: its jobs, nodes, pauses and stops
    Log(log::Arguments),
    /// Write a report on a run as one HTML page
    Report(report::Arguments),
    /// Add tasks to a live run, and print their ids
    Add(Box<add::Arguments>),
    /// Add, cancel and follow tasks with JSON Lines on the standard streams
    Api(api::Arguments),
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
    /// Show the site's settings, and where each comes from
    Settings(settings::Arguments),
    #[command(flatten)]
    Internal(Internal),
}

// What `hqt` and its packaging start.
#[derive(Subcommand)]
#[command(defer = true)]
enum Internal {
    #[command(hide = true)]
    Continue(batch_job::Arguments),
    #[command(hide = true, name = "guardian")]
    Supervisor(ExecutorArgs),
    #[command(hide = true)]
    Executor(ExecutorArgs),
    #[command(hide = true)]
    Survivor(survivor::Arguments),
    #[command(hide = true)]
    Checkup(crate::doctor::nodes::Checkup),
    #[command(hide = true)]
    Manuals(manuals::Arguments),
}

/// Returns the exit status.
pub fn main() -> u8 {
    if variables::has_own_job_id() {
        return start_again_with_real_job_id();
    }
    let matches = Cli::command()
        .try_get_matches()
        .unwrap_or_else(|error| with_tip_on_command(error).exit());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let role = role(matches.subcommand_name().unwrap_or_default());
    logging::panic::abort_on_panic(role);
    logging::start(cli.verbose, role);
    log_start(&cli.command);
    choose_temporary_folder();

    let sets_its_own_signals = matches!(
        cli.command,
        Command::Internal(Internal::Supervisor(_) | Internal::Executor(_) | Internal::Survivor(_))
    );
    if !sets_its_own_signals {
        // srun hands over with most signals blocked. Only SIGXFSZ stays so, which turns a file
        // size limit into an error from `write`.
        if let Err(error) = SigSet::from(Signal::SIGXFSZ).thread_set_mask() {
            tracing::debug!(%error, "cannot set the signal mask");
        }
    }

    let status = match dispatch(cli.command) {
        Ok(status) => status,
        // The reader, such as `head`, has seen all that it wants.
        Err(CliError::Output(error)) if error.kind() == ErrorKind::BrokenPipe => 0,
        Err(error) => {
            logging::flush();
            tell(error);
            REFUSED
        }
    };
    tracing::debug!(status, "exiting");
    logging::flush();
    status
}

/// A word too many is most often the start of a COMMAND that lacks its `--`.
fn with_tip_on_command(mut error: clap::Error) -> clap::Error {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    if error.kind() == clap::error::ErrorKind::UnknownArgument
        && !context(ContextKind::InvalidArg).starts_with('-')
        && context(ContextKind::Usage).contains("-- <COMMAND>")
    {
        let tip = "a COMMAND comes last, after `--`";
        error.insert(
            ContextKind::Suggested,
            ContextValue::StyledStrs(vec![tip.into()]),
        );
    }
    error
}

/// So that no id of ours reaches Slurm. Returns only on failure.
fn start_again_with_real_job_id() -> u8 {
    let mut words = std::env::args_os();
    let mut command = std::process::Command::new(std::env::current_exe().unwrap_or_default());
    command.arg0(words.next().unwrap_or_default()).args(words);
    variables::hide_own_job_id(&mut command);
    tell(format_args!("cannot start hqt again: {}", command.exec()));
    REFUSED
}

/// As Slurm does, falls back to /tmp if `$TMPDIR` is of no use, as when it was another job's.
fn choose_temporary_folder() {
    let folder = std::env::temp_dir();
    if let Err(error) = access(&folder.join("."), AccessFlags::W_OK) {
        tracing::debug!(?folder, %error, "using /tmp for temporary files");
        // Nothing has chosen one before.
        let _ = tempfile::env::override_temp_dir(Path::new("/tmp"));
    }
}

/// What events and panics call the process that runs this command.
fn role(command: &str) -> &str {
    match command {
        "run" | "pack" | "continue" => "coordinator",
        "guardian" => "supervisor",
        other => other,
    }
}

fn log_start(command: &Command) {
    // The last argument of `hqt continue` holds all that the user typed, as JSON.
    let shown = match command {
        Command::Internal(Internal::Continue(_)) => 3,
        _ => usize::MAX,
    };
    tracing::debug!(
        version = env!("CARGO_PKG_VERSION"),
        arguments = %logging::Arguments::of(std::env::args_os().take(shown)),
        folder = ?std::env::current_dir().unwrap_or_default(),
        job = std::env::var("SLURM_JOB_ID").ok(),
        step = std::env::var("SLURM_STEP_ID").ok(),
        "started"
    );
}

fn dispatch(command: Command) -> Exit {
    match command {
        Command::Run(arguments) => run::main(*arguments),
        Command::Submit(arguments) => submit::main(*arguments),
        Command::Pack(arguments) => run::pack(*arguments),
        Command::Api(arguments) => api::main(&arguments),
        Command::Resume(arguments) => resume::main(&arguments),
        Command::Runs(arguments) => runs::main(&arguments),
        Command::Plan(arguments) => plan::main(*arguments),
        Command::Status(arguments) => status::main(&arguments),
        Command::List(arguments) => list::main(&arguments),
        Command::Cat(arguments) => cat::main(&arguments),
        Command::Export(arguments) => export::main(&arguments),
        Command::Why(arguments) => why::main(&arguments),
        Command::Log(arguments) => log::main(&arguments),
        Command::Report(arguments) => report::main(&arguments),
        Command::Add(arguments) => add::main(*arguments),
        Command::Cancel(arguments) => cancel::main(&arguments),
        Command::Drain(arguments) => steer::drain(&arguments),
        Command::Close(arguments) => steer::close(&arguments),
        Command::Wait(arguments) => wait::main(&arguments),
        Command::Join(arguments) => join::main(&arguments),
        Command::Settings(arguments) => settings::main(&arguments),
        Command::Doctor(arguments) => doctor::main(&arguments),
        Command::Internal(Internal::Checkup(checkup)) => {
            checkup.perform().map(|()| 0).map_err(CliError::from)
        }
        Command::Internal(Internal::Manuals(arguments)) => {
            manuals::main(&arguments, &Cli::command())
        }
        Command::Internal(Internal::Continue(arguments)) => batch_job::main(&arguments),
        Command::Internal(Internal::Supervisor(executor_args)) => executor::guard(&executor_args),
        Command::Internal(Internal::Survivor(arguments)) => survivor::main(&arguments),
        Command::Internal(Internal::Executor(executor_args)) => executor::execute(&executor_args),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_commands_are_well_formed() {
        <super::Cli as super::CommandFactory>::command().debug_assert();
    }
}
