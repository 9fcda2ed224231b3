//! `hqt runs`.

use std::cmp::Reverse;
use std::io::{self, Write};

use hqt_core::paths::path_bytes;
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::status::{Scrutiny, StatusReader};
use hqt_core::rundir::summary::Summary;
use serde_json::{Value, json};

use super::error::{Exit, trying, usage};
use super::run_index;
use crate::slurm::liveness;
use crate::taskfile::diagnostic::printable;
use crate::view::console::tell;
use crate::view::status::{cost_json, with_findings};
use crate::view::usage::hours;
use crate::view::words;

const HEADING: &str = "STARTED (UTC)     STATE     SUCCEEDED    CORE-H  JOB       RUN";

#[derive(clap::Args)]
pub struct Arguments {
    /// Print a JSON object for each run, one on each line
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: &Arguments) -> Exit {
    let Some(folder) = run_index::folder() else {
        return usage("the list of runs is kept in your home folder, and $HOME is not set");
    };
    let mut exit_status = 0;
    let mut runs = Vec::new();
    for run in run_index::list(&folder).map_err(trying(format!("read {}", folder.display())))? {
        match StatusReader::new(&run, liveness::has_job).status(Scrutiny::AfterCrash) {
            Ok(status) => runs.push((run, with_findings(&status))),
            Err(error) => {
                tell(error);
                exit_status = 1;
            }
        }
    }
    runs.sort_by_key(|(_, summary)| Reverse(started_millis(summary)));

    let mut stdout = io::stdout().lock();
    if runs.is_empty() && !arguments.json {
        tell("you have no runs. One is listed from when you start or continue it");
    } else if !arguments.json && console::user_attended() {
        writeln!(stdout, "{HEADING}")?;
    }
    for (run, summary) in &runs {
        if arguments.json {
            writeln!(stdout, "{}", as_json(run, summary))?;
        } else {
            writeln!(stdout, "{}", as_text(run, summary))?;
        }
    }
    Ok(exit_status)
}

/// Of its last continuation. For a run that has yet to get nodes, when it was queued or refused.
fn started_millis(summary: &Summary) -> u64 {
    if summary.started_millis > 0 {
        summary.started_millis
    } else {
        summary.updated_millis
    }
}

/// Why it is not simply running, or has not simply succeeded.
fn reason(summary: &Summary) -> Option<String> {
    let commonest = summary.causes.iter().max_by_key(|it| it.count);
    let failures = commonest.map(|it| format!("{} failed: {}", it.count, it.cause));
    let cancels =
        (summary.tasks.cancelled > 0).then(|| format!("{} cancelled", summary.tasks.cancelled));
    summary.reason.clone().or(failures).or(cancels)
}

fn as_json(run: &RunDir, summary: &Summary) -> Value {
    json!({
        "path": run.path.to_string_lossy(),
        "state": summary.state,
        "reason": reason(summary),
        "tasks": summary.tasks,
        "job": summary.job,
        "started": words::moment(started_millis(summary)),
        "cost": cost_json(&summary.cost),
    })
}

fn as_text(run: &RunDir, summary: &Summary) -> String {
    let started =
        words::moment(started_millis(summary))[.."2030-01-02T03:04".len()].replace('T', " ");
    let tasks = format!("{}/{}", summary.tasks.succeeded, summary.tasks.total);
    let job = summary.job.map_or("-".to_owned(), |job| job.to_string());
    let mut text = format!(
        "{started}  {:<8}  {tasks:<11}  {:>6}  {job:<8}  {}",
        summary.state.name(),
        hours(summary.cost.cpus_allocated),
        printable(&path_bytes(&run.path))
    );
    if summary.cost.gpus_allocated > 0.0 {
        text += &format!("  ({} GPU-hours)", hours(summary.cost.gpus_allocated));
    }
    if let Some(reason) = reason(summary) {
        let start = if console::user_attended() {
            "\n    "
        } else {
            "  "
        };
        text += &format!("{start}({})", printable(reason.as_bytes()));
    }
    text
}
