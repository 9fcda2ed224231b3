//! `hqt wait`.

use std::path::Path;
use std::time::{Duration, Instant};

use hqt_core::rundir::layout::{RunDir, RunDirError};
use hqt_core::rundir::status;
use hqt_core::rundir::summary::State;

use super::error::{Exit, STOPPED};
use super::task_args::RunArg;
use crate::slurm::liveness;
use crate::taskfile::values;
use crate::view::console::tell;
use crate::view::words;

/// As `timeout` has it.
const TIMED_OUT: u8 = 124;
const SLOWEST_LOOK: Duration = Duration::from_millis(500);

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

pub fn main(arguments: &Arguments) -> Exit {
    wait(&arguments.run.name, arguments.ready, arguments.timeout)
}

pub fn until_ended(run: &Path) -> Exit {
    wait(run, false, None)
}

fn wait(name: &Path, until_ready: bool, timeout: Option<Duration>) -> Exit {
    let began = Instant::now();
    loop {
        let summary = match RunDir::find(name)
            .and_then(|run| status::status(&run, liveness::has_job_rarely))
        {
            Err(RunDirError::Missing(_)) => None,
            summary => Some(summary?),
        };
        match &summary {
            Some(summary)
                if until_ready
                    && (summary.state != State::Starting || summary.is_on_demand)
                    && summary.state != State::Stopped =>
            {
                return Ok(0);
            }
            Some(summary) if summary.state.has_ended() => {
                let tasks = summary.tasks;
                return Ok(summary.exit_status.unwrap_or(
                    if tasks.left() > 0 || tasks.total == 0 {
                        STOPPED
                    } else {
                        u8::from(tasks.succeeded < tasks.total)
                    },
                ));
            }
            _ => {}
        }
        if let Some(timeout) = timeout.filter(|&timeout| began.elapsed() >= timeout) {
            let state = summary.map_or("does not exist".to_owned(), |summary| {
                format!("is still {}", summary.state.name())
            });
            tell(format_args!(
                "timed out: after {}, {} {state}",
                words::duration(timeout),
                name.display()
            ));
            return Ok(TIMED_OUT);
        }
        std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(10), SLOWEST_LOOK));
    }
}
