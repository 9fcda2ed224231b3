//! `hqt status`, as text and as JSON. The JSON fields are an interface that scripts rely on.

use std::fmt::Write;

use console::style;
use hqt_core::rundir::status::{Remark, RunStatus, Symptom};
use hqt_core::rundir::summary::{CauseSummary, NodeSummary, Summary};
use hqt_core::task::Gpus;
use serde_json::{Value, json};

use super::loss;
use super::summary::{Destination, causes, headline};

const PROGRESS_WIDTH: usize = 40;
const CPUS_WIDTH: usize = 10;
const GPUS_WIDTH: usize = 8;
const STDERR_LINES: usize = 2;

/// The summary, with all that the reader has found out in its reason.
pub fn with_findings(status: &RunStatus) -> Summary {
    let mut summary = status.summary.clone();
    if let Some(remark) = &status.remark {
        summary.reason = Some(remark_text(remark));
    }
    if let Some(loss) = &status.loss {
        summary.reason = Some(match summary.reason {
            Some(reason) => format!("{reason}; {}", loss::brief(loss)),
            None => loss::brief(loss),
        });
    }
    summary
}

fn remark_text(remark: &Remark) -> String {
    match remark {
        Remark::CoordinatorDied => "its coordinator died".to_owned(),
        Remark::TasksAreBeingStopped => {
            "its coordinator is gone, and its tasks are being stopped".to_owned()
        }
        Remark::CopyOfLiveRun => "it is a copy of a run that had not ended".to_owned(),
        Remark::JobQueued(job) => format!("Slurm job {job} is queued"),
        Remark::JobRequeued(job) => format!("Slurm job {job} was requeued"),
        Remark::JobSuspended(job) => format!("Slurm job {job} is suspended"),
        Remark::JobNeverRanIt(job) => format!("Slurm job {job} ended without running it"),
        Remark::Coordinator(owner, symptom) => {
            format!("its coordinator, {owner}, {}", symptom_text(*symptom))
        }
    }
}

fn symptom_text(symptom: Symptom) -> &'static str {
    match symptom {
        Symptom::Stopped => "is stopped or suspended",
        Symptom::PortClosed => "has probably died: its port is closed. `hqt wait` finds out",
        Symptom::ExecutorsGone => "has probably died: its executors are gone. `hqt wait` finds out",
        Symptom::Silent => {
            "seems silent, and whether it lives cannot be told from here. These figures may be old"
        }
        Symptom::NotWriting => {
            "lives but does not update the run directory. These figures may be old"
        }
    }
}

pub fn json(summary: &Summary) -> Value {
    json!({
        "state": summary.state,
        "reason": summary.reason,
        "tasks": summary.tasks,
        "nodes": summary.nodes.iter().map(node_json).collect::<Vec<_>>(),
        "causes": summary.causes.iter().map(cause_json).collect::<Vec<_>>(),
    })
}

fn node_json(node: &NodeSummary) -> Value {
    json!({
        "name": node.name,
        "state": node.state,
        "cpus": node.capacity.cpus,
        "gpus": gpus_json(node.capacity.gpus),
        "memory": node.capacity.memory,
        "cpus_in_use": node.in_use.cpus,
        "gpus_in_use": gpus_json(node.in_use.gpus),
        "running": node.running,
        "succeeded": node.succeeded,
        "failed": node.failed,
    })
}

fn cause_json(cause: &CauseSummary) -> Value {
    json!({"cause": cause.cause, "count": cause.count, "example": cause.example})
}

/// A whole number where it is one.
fn gpus_json(amount: Gpus) -> Value {
    if amount.0.is_multiple_of(Gpus::ONE.0) {
        amount.devices().into()
    } else {
        (f64::from(amount.0) / f64::from(Gpus::ONE.0)).into()
    }
}

/// At most `max_nodes` are listed, those in trouble first.
pub fn text(summary: &Summary, max_nodes: usize) -> String {
    let tasks = summary.tasks;
    let ended = tasks.total.saturating_sub(tasks.left());
    let percent = u64::from(ended) * 100 / u64::from(tasks.total.max(1));
    let mut text = headline(summary, Destination::Stdout);
    let progress = meter(ended, tasks.total, PROGRESS_WIDTH);
    let _ = write!(text, "\n  {progress} {percent}%");

    // Each line of a section follows a newline, so one more leaves a blank line before it.
    for section in [
        node_table(&summary.nodes, max_nodes),
        notes(summary),
        causes(summary, STDERR_LINES),
    ] {
        if !section.is_empty() {
            let _ = write!(text, "\n{section}");
        }
    }
    text
}

fn node_table(nodes: &[NodeSummary], max_nodes: usize) -> String {
    let mut table = String::new();
    let Some(longest_name) = nodes.iter().map(|node| node.name.len()).max() else {
        return table;
    };
    let width = longest_name.max("NODE".len());
    let has_gpus = nodes.iter().any(|node| node.capacity.gpus > Gpus::NONE);
    let _ = write!(
        table,
        "\n  {:width$}  STATE      RUNNING  SUCCEEDED  FAILED  CPUS",
        "NODE"
    );
    if has_gpus {
        table += "                GPUS";
    }

    let mut sorted: Vec<&NodeSummary> = nodes.iter().collect();
    // Sorting by length first puts n9 before n10.
    sorted.sort_by_key(|node| (rank(node), node.name.len(), &node.name));
    for node in sorted.into_iter().take(max_nodes) {
        let mut row = format!("\n  {:width$}  {}", node.name, node_columns(node));
        if has_gpus {
            let held = node.in_use.gpus;
            let all = node.capacity.gpus;
            let _ = write!(row, "  {} {held}/{all}", meter(held.0, all.0, GPUS_WIDTH));
        }
        table += row.trim_end();
    }
    if nodes.len() > max_nodes {
        let _ = write!(table, "\n  and {} more", nodes.len() - max_nodes);
    }
    table
}

/// Nodes in trouble come first.
fn rank(node: &NodeSummary) -> u8 {
    match node.state.as_str() {
        "done" => 2,
        "up" => 1,
        _ => 0,
    }
}

fn node_columns(node: &NodeSummary) -> String {
    format!(
        "{:<9}  {:>7}  {:>9}  {:>6}  {} {:<7}",
        node.state,
        node.running,
        node.succeeded,
        node.failed,
        meter(node.in_use.cpus, node.capacity.cpus, CPUS_WIDTH),
        format!("{}/{}", node.in_use.cpus, node.capacity.cpus)
    )
}

/// The pools and the disk space of a live run, and the advice on any run.
fn notes(summary: &Summary) -> String {
    let mut notes = String::new();
    if !summary.state.has_ended() {
        for pool in &summary.pools {
            let name = &pool.name;
            let _ = write!(notes, "\n  {name}: {} of {} in use", pool.in_use, pool.size);
        }
        for space in &summary.room {
            let _ = write!(notes, "\n  Room in {space}");
        }
    }
    for advice in &summary.advice {
        let _ = write!(notes, "\n  {advice}");
    }
    notes
}

/// A bar of `width` characters, filled as far as `part` goes in `whole`.
fn meter(part: u32, whole: u32, width: usize) -> String {
    let filled = (u64::from(part.min(whole)) * width as u64).div_ceil(whole.max(1).into()) as usize;
    format!(
        "{}{}",
        style("█".repeat(filled)).green(),
        style("░".repeat(width - filled)).dim()
    )
}
