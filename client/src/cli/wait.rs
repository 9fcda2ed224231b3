//! `hqt wait`.

use std::path::Path;
use std::time::{Duration, Instant};

use hqt_core::rundir::layout::{RunDir, RunDirError};
use hqt_core::rundir::outage::Outage;
use hqt_core::rundir::status::{Scrutiny, StatusReader};
use hqt_core::rundir::summary::{self, State, Summary};

use super::error::{Exit, STOPPED};
use super::task_args::RunArg;
use crate::slurm::liveness;
use crate::taskfile::values;
use crate::view::console::tell;
use crate::view::status::with_findings;
use crate::view::words;

/// As `timeout` has it.
const TIMED_OUT: u8 = 124;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
    /// Wait only until its executors are up
    #[arg(long)]
    ready: bool,
    /// Give up after this long, with exit status 124
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    timeout: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Ready,
    Ended,
}

pub fn main(arguments: &Arguments) -> Exit {
    let goal = if arguments.ready {
        Goal::Ready
    } else {
        Goal::Ended
    };
    wait(&arguments.run.name, goal, arguments.timeout)
}

pub fn until_ended(run: &Path) -> Exit {
    wait(run, Goal::Ended, None)
}

fn wait(name: &Path, goal: Goal, timeout: Option<Duration>) -> Exit {
    let began = Instant::now();
    let mut reader = None;
    let mut outage = Outage::default();
    let mut summary = None;
    loop {
        if let Some(seen) = outage.tolerate(look(name, &mut reader))? {
            summary = seen;
        }
        if let Some(summary) = &summary {
            if goal == Goal::Ready && is_ready(summary) {
                return Ok(0);
            }
            if summary.state.has_ended() {
                return Ok(exit_status(summary));
            }
        }

        if let Some(timeout) = timeout
            && began.elapsed() >= timeout
        {
            tell(format_args!(
                "timed out: after {}, {} {}",
                words::duration(timeout),
                name.display(),
                state_text(summary.as_ref())
            ));
            return Ok(TIMED_OUT);
        }
        std::thread::sleep((began.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}

/// `None` while there is no such run. The `reader` is kept, since it times the owner's silence, unless
/// another run has taken the name.
fn look(name: &Path, reader: &mut Option<StatusReader>) -> Result<Option<Summary>, RunDirError> {
    let run = match RunDir::find(name) {
        Err(RunDirError::Missing(_)) => return Ok(None),
        found => found?,
    };
    reader.take_if(|reader| reader.run().id != run.id);
    let reader = reader.get_or_insert_with(|| StatusReader::new(&run, liveness::has_job));
    let status = reader.status(Scrutiny::AfterCrash)?;
    Ok(Some(with_findings(&status)))
}

pub fn is_ready(summary: &Summary) -> bool {
    match summary.state {
        State::Starting => summary.is_on_demand,
        State::Running | State::Paused | State::Finished => true,
        State::Stopped => false,
    }
}

fn exit_status(summary: &Summary) -> u8 {
    match summary.exit_status {
        Some(status) => status,
        // Its coordinator died before it had stored any task.
        None if summary.tasks.total == 0 => STOPPED,
        None => summary::exit_status(&summary.tasks),
    }
}

fn state_text(summary: Option<&Summary>) -> String {
    let Some(summary) = summary else {
        return "does not exist".to_owned();
    };
    let state = summary.state.name();
    match &summary.reason {
        Some(reason) => format!("is still {state}: {reason}"),
        None => format!("is still {state}"),
    }
}
