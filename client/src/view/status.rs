//! `hqt status`, as text and as JSON. The JSON fields are an interface that scripts rely on.

use std::fmt::Write;

use console::{Alignment, measure_text_width, pad_str, style};
use hqt_core::rundir::status::{Remark, RunStatus, Symptom};
use hqt_core::rundir::summary::{CauseSummary, Cost, GroupSummary, NodeSummary, Summary, WideTask};
use hqt_core::task::Gpus;
use serde_json::{Value, json};

use super::summary::{Destination, causes, headline};
use super::{loss, usage};
use crate::slurm::liveness::Pending;
use crate::taskfile::diagnostic::printable;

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
        Remark::NoSummary => {
            "its summary is lost, or its coordinator died before it wrote one".to_owned()
        }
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

pub fn json(summary: &Summary, pending: Option<&Pending>) -> Value {
    json!({
        "state": summary.state,
        "reason": summary.reason,
        "tasks": summary.tasks,
        "job": summary.job,
        "queue_reason": pending.map(|it| &it.reason),
        "expected_start": pending.and_then(|it| it.start.as_ref()),
        "cost": cost_json(&summary.cost),
        "groups": summary.groups.iter().map(group_json).collect::<Vec<_>>(),
        "nodes": summary.nodes.iter().map(node_json).collect::<Vec<_>>(),
        "wide_tasks": summary.wide_tasks.iter().map(wide_json).collect::<Vec<_>>(),
        "causes": summary.causes.iter().map(cause_json).collect::<Vec<_>>(),
    })
}

pub fn cost_json(cost: &Cost) -> Value {
    let hours = |seconds: f64| seconds / 3600.0;
    json!({
        "starts": cost.starts,
        "seconds": cost.seconds,
        "core_hours": hours(cost.cpus_allocated),
        "core_hours_held": hours(cost.cpus_held),
        "core_hours_busy": hours(cost.cpus_busy),
        "gpu_hours": hours(cost.gpus_allocated),
        "gpu_hours_held": hours(cost.gpus_held),
    })
}

fn group_json(GroupSummary { name, first, tasks }: &GroupSummary) -> Value {
    json!({
        "name": name,
        "first": first,
        "total": tasks.total,
        "succeeded": tasks.succeeded,
        "failed": tasks.failed,
        "skipped": tasks.skipped,
        "cancelled": tasks.cancelled,
        "left": tasks.left(),
    })
}

/// Slurm's reason for not starting the run's job, after a newline.
pub fn pending_text(Pending { reason, start }: &Pending) -> String {
    match start {
        Some(start) => {
            format!("\n  Slurm's reason is {reason}, and it expects the job to start at {start}")
        }
        None => format!("\n  Slurm's reason is {reason}, and it names no time for the start"),
    }
}

pub fn group_label(group: &GroupSummary) -> String {
    match &group.name {
        Some(name) => printable(name.as_bytes()),
        None => format!("from task {}", group.first),
    }
}

/// Of more than `most` groups, those with tasks left or failed come first.
fn group_table(groups: &[GroupSummary], most: usize) -> String {
    let mut shown: Vec<&GroupSummary> = groups.iter().collect();
    if shown.len() > most {
        shown.sort_by_key(|group| group.tasks.succeeded == group.tasks.total);
        shown.truncate(most);
    }
    let Some(width) = shown
        .iter()
        .map(|it| measure_text_width(&group_label(it)))
        .max()
    else {
        return String::new();
    };
    let mut table = String::new();
    for group in &shown {
        let tasks = group.tasks;
        let label = group_label(group);
        let progress = meter(
            tasks.total.saturating_sub(tasks.left()),
            tasks.total,
            CPUS_WIDTH,
        );
        let _ = write!(
            table,
            "\n  {}  {progress} {} of {} succeeded",
            pad_str(&label, width, Alignment::Left, None),
            tasks.succeeded,
            tasks.total
        );
        for (count, state) in [
            (tasks.failed, "failed"),
            (tasks.skipped, "skipped"),
            (tasks.cancelled, "cancelled"),
        ] {
            if count > 0 {
                let _ = write!(table, ", {count} {state}");
            }
        }
    }
    if groups.len() > shown.len() {
        let _ = write!(table, "\n  and {} more groups", groups.len() - shown.len());
    }
    table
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

fn wide_json(wide: &WideTask) -> Value {
    let state = if wide.is_waiting {
        "waiting"
    } else {
        "running"
    };
    json!({"id": wide.task, "state": state, "ranks": wide.ranks, "nodes": wide.nodes})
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

/// At most `max_rows` nodes and as many groups are listed, those in trouble first.
pub fn text(summary: &Summary, pending: Option<&Pending>, max_rows: usize) -> String {
    let tasks = summary.tasks;
    let ended = tasks.total.saturating_sub(tasks.left());
    let percent = u64::from(ended) * 100 / u64::from(tasks.total.max(1));
    let mut text = headline(summary, Destination::Stdout);
    text.extend(pending.map(pending_text));
    let progress = meter(ended, tasks.total, PROGRESS_WIDTH);
    let _ = write!(text, "\n  {progress} {percent}%");
    if let Some(job) = summary.job
        && !summary.parked
    {
        let _ = write!(text, "  Slurm job {job}");
    }

    // Each line of a section follows a newline, so one more leaves a blank line before it.
    for section in [
        group_table(&summary.groups, max_rows),
        node_table(&summary.nodes, max_rows),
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

/// The pools, the wide tasks and the disk space of a live run, and the advice on any run.
fn notes(summary: &Summary) -> String {
    let mut notes = String::new();
    if !summary.state.has_ended() {
        for pool in &summary.pools {
            let name = &pool.name;
            let _ = write!(notes, "\n  {name}: {} of {} in use", pool.in_use, pool.size);
        }
        for wide in &summary.wide_tasks {
            let state = if wide.is_waiting {
                "waits for room on"
            } else {
                "runs on"
            };
            let _ = write!(
                notes,
                "\n  Task {} ({} ranks) {state} {}",
                wide.task,
                wide.ranks,
                super::words::nodes(&wide.nodes)
            );
        }
        for space in &summary.room {
            let _ = write!(notes, "\n  Room in {space}");
        }
    }
    for advice in usage::remarks(summary) {
        let _ = write!(notes, "\n  {advice}");
    }
    notes
}

/// A bar of `width` characters, filled as far as `part` goes in `whole`.
fn meter(part: u32, whole: u32, width: usize) -> String {
    let filled = (u64::from(part.min(whole)) * width as u64).div_ceil(whole.max(1).into()) as usize;
    // Only the whole fills it.
    let filled = filled.min(width - usize::from(part < whole));
    format!(
        "{}{}",
        style("█".repeat(filled)).green(),
        style("░".repeat(width - filled)).dim()
    )
}
