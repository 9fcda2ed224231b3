//! `scancel`.

use std::ffi::OsString;

use clap::{ArgAction, Parser};
use hqt_core::api::jobs::JobQuery;
use hqt_core::api::request::Request;
use hqt_core::ids::IdSet;

use super::error::{Exit, LookalikeError};
use super::fields::State;
use super::run::{Filters, PackedRun};
use crate::runtime::reach::ReachError;

/// Cancels jobs of the run of hqt pack
#[derive(Parser)]
#[command(name = "scancel", infer_long_args = true, args_override_self = true)]
struct Arguments {
    jobs: Vec<String>,
    #[arg(short, long, alias = "jobname")]
    name: Vec<String>,
    #[arg(short = 't', long)]
    state: Vec<String>,
    #[arg(short, long)]
    user: Vec<String>,
    #[arg(long)]
    me: bool,
    #[arg(short, long)]
    partition: Vec<String>,
    #[arg(short = 'A', long)]
    account: Vec<String>,
    /// Only KILL, which cancels
    #[arg(short, long)]
    signal: Option<String>,
    /// These change nothing
    #[arg(short = 'Q', long, visible_aliases = ["verbose", "full", "batch"], visible_short_aliases = ['v', 'f', 'b'], action = ArgAction::Count)]
    quiet: u8,
    #[arg(short = 'M', long)]
    clusters: Option<String>,
}

pub fn main(words: &[OsString]) -> Exit {
    let arguments = Arguments::try_parse_from(words)?;
    if let Some(signal) = arguments
        .signal
        .as_ref()
        .filter(|it| !["9", "KILL", "SIGKILL"].contains(&it.as_str()))
    {
        return Err(LookalikeError::Unsupported(format!("--signal={signal}")));
    }
    let given = [
        &arguments.jobs,
        &arguments.name,
        &arguments.state,
        &arguments.user,
        &arguments.partition,
        &arguments.account,
    ];
    if given.iter().all(|filter| filter.is_empty()) && !arguments.me {
        return Err(LookalikeError::NoJobs);
    }
    let states = State::among(&arguments.state, &State::ACTIVE)?;
    let mut run = match PackedRun::reach() {
        // Its jobs have ended with it.
        Err(LookalikeError::Reach(ReachError::NotLive(_))) => return Ok(0),
        run => run?,
    };

    let query = JobQuery {
        jobs: run.names(&arguments.jobs)?,
        names: arguments.name,
        ..JobQuery::default()
    };
    let filters = Filters {
        users: &arguments.user,
        partitions: &arguments.partition,
        accounts: &arguments.account,
    };
    let mut tasks = IdSet::new();
    for job in run.jobs(query)? {
        if filters.pass(&job.labels) {
            let elements = job
                .elements
                .iter()
                .filter(|it| states.contains(&State::of(it)));
            tasks.extend(elements.map(|it| it.task.alone()));
        }
    }
    if !tasks.is_empty() {
        run.client
            .ask(Request::Cancel(tasks.into_iter().collect()))?;
    }
    Ok(0)
}
