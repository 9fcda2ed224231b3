//! `hqt drain` and `hqt close`, and the asking that they share with `add` and `cancel`.

use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::status::read_summary;
use hqt_core::rundir::summary::State;

use super::error::{CliError, Exit, trying, usage};
use super::task_args::RunArg;
use crate::coordinator::request::{Call, ReachError, Reply, Request, reach};
use crate::slurm::commands as slurm;
use crate::slurm::liveness;
use crate::view::console::tell;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
}

/// Asks the run's coordinator, and returns its answer unless that is no.
pub fn ask(run: &RunDir, request: &Request) -> Result<(Reply, Call), CliError> {
    let mut call = reach(run, false)?;
    match call.ask(request).map_err(trying(
        "get an answer from the run, which may just have ended",
    ))? {
        Reply::Refused(reason) => usage(reason),
        reply => Ok((reply, call)),
    }
}

pub fn main(arguments: &Arguments, request: &Request) -> Exit {
    let run = arguments.run.find()?;
    let summary = read_summary(&run, liveness::has_job)?;
    if let (Request::Drain, State::Starting, true, Some(job)) =
        (request, summary.state, summary.parked, summary.job)
    {
        slurm::cancel(&[job])
            .or_else(|error| usage(format!("cannot cancel job {job}: {error}")))?;
        tell(format_args!(
            "the run had not started, so its job {job} is cancelled"
        ));
        return Ok(0);
    }
    match ask(&run, request) {
        Err(CliError::Reach(ReachError::NotLive(state))) => {
            tell(format_args!("the run is {} already", state.name()))
        }
        outcome => _ = outcome?,
    }
    Ok(0)
}
