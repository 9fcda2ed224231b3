//! `hqt drain` and `hqt close`, and the asking that they share with `cancel`.

use std::time::Duration;

use hqt_core::api::client::CallError;
use hqt_core::api::error::ApiError;
use hqt_core::api::request::{Reply, Request};
use hqt_core::ids::JobId;
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::status::read_summary;
use hqt_core::rundir::summary::{State, Summary};

use super::error::{CliError, Exit, usage};
use super::task_args::RunArg;
use crate::runtime::reach::{ReachError, Route, reach};
use crate::slurm::commands as slurm;
use crate::slurm::liveness;
use crate::view::console::tell;

/// Between looks at a run whose last record is being written.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
}

pub enum Answer {
    Reply(Reply),
    /// The run has ended in this state, so there is no coordinator.
    NotLive(State),
}

/// Asks the run's coordinator, if it has one.
pub fn ask(run: &RunDir, request: &Request) -> Result<Answer, CliError> {
    loop {
        let mut client = match reach(run, Route::Any) {
            Err(ReachError::NotLive(state)) => return Ok(Answer::NotLive(state)),
            reached => reached?.client,
        };
        match client.ask(request.clone()) {
            Err(CallError::Refused(ApiError::RunHasEnded)) => std::thread::sleep(PAUSE),
            reply => return Ok(Answer::Reply(reply?)),
        }
    }
}

pub fn drain(arguments: &Arguments) -> Exit {
    let run = arguments.run.find()?;
    let summary = read_summary(&run, liveness::has_job)?;
    if let Some(job) = summary.job
        && summary.parked
        && summary.state == State::Starting
    {
        cancel_queued_job(job, &summary)?;
        tell(format_args!(
            "the run had not started, so its job {job} is cancelled"
        ));
        return Ok(0);
    }
    steer(&run, &Request::Drain)
}

/// Cancels the `job` that the run with this `summary` is parked for.
pub fn cancel_queued_job(job: JobId, summary: &Summary) -> Result<(), CliError> {
    if let Some(cluster) = &summary.cluster
        && liveness::is_other_cluster(cluster)
    {
        return usage(format!(
            "job {job} is on the cluster {cluster}. Cancel it from there"
        ));
    }
    slurm::cancel(&[job]).or_else(|error| usage(format!("cannot cancel job {job}: {error}")))
}

pub fn close(arguments: &Arguments) -> Exit {
    steer(&arguments.run.find()?, &Request::Close)
}

fn steer(run: &RunDir, request: &Request) -> Exit {
    if let Answer::NotLive(state) = ask(run, request)? {
        tell(format_args!("the run is {} already", state.name()));
    }
    Ok(0)
}
