//! `hqt status`, as text and as JSON. The JSON fields are an interface that scripts rely on.

use std::fmt::Write;

use console::style;
use hqt_core::rundir::summary::{CauseSummary, NodeSummary, Summary};
use hqt_core::task::Gpus;
use serde_json::{Value, json};

use super::summary::{Destination, causes, headline};

fn gpus(amount: Gpus) -> Value {
    if amount.0.is_multiple_of(Gpus::ONE.0) {
        amount.devices().into()
    } else {
        (f64::from(amount.0) / f64::from(Gpus::ONE.0)).into()
    }
}

pub fn json(summary: &Summary) -> Value {
    let node = |node: &NodeSummary| {
        json!({
            "name": node.name, "state": node.state,
            "cpus": node.capacity.cpus, "gpus": gpus(node.capacity.gpus), "memory": node.capacity.memory,
            "cpus_in_use": node.in_use.cpus, "gpus_in_use": gpus(node.in_use.gpus),
            "running": node.running, "succeeded": node.succeeded, "failed": node.failed,
        })
    };
    let cause = |cause: &CauseSummary| json!({"cause": cause.cause, "count": cause.count, "example": cause.example});
    json!({
        "state": summary.state,
        "reason": summary.reason,
        "tasks": summary.tasks,
        "nodes": summary.nodes.iter().map(node).collect::<Vec<_>>(),
        "causes": summary.causes.iter().map(cause).collect::<Vec<_>>(),
    })
}

fn meter(part: u32, whole: u32, width: usize) -> String {
    let filled = (u64::from(part.min(whole)) * width as u64).div_ceil(whole.max(1).into()) as usize;
    format!(
        "{}{}",
        style("█".repeat(filled)).green(),
        style("░".repeat(width - filled)).dim()
    )
}

/// At most `most_nodes` are listed, those in trouble first.
pub fn text(summary: &Summary, most_nodes: usize) -> String {
    let (tasks, mut text) = (summary.tasks, headline(summary, Destination::Stdout));
    let ended = tasks.total - tasks.left();
    let _ = write!(
        text,
        "\n  {} {}%",
        meter(ended, tasks.total, 40),
        u64::from(ended) * 100 / u64::from(tasks.total.max(1))
    );

    let mut nodes: Vec<&NodeSummary> = summary.nodes.iter().collect();
    nodes.sort_by_key(|node| {
        (
            node.state == "done",
            node.state == "up",
            node.name.len(),
            &node.name,
        )
    });
    let width = nodes
        .iter()
        .map(|node| node.name.len())
        .max()
        .unwrap_or(0)
        .max(4);
    let has_gpus = nodes.iter().any(|node| node.capacity.gpus > Gpus::NONE);
    if !nodes.is_empty() {
        let _ = write!(
            text,
            "\n\n  {:width$}  STATE      RUNNING  SUCCEEDED  FAILED  {}",
            "NODE",
            if has_gpus {
                "CPUS                GPUS"
            } else {
                "CPUS"
            }
        );
    }
    for NodeSummary {
        name,
        state,
        capacity,
        in_use,
        running,
        succeeded,
        failed,
    } in nodes.iter().take(most_nodes)
    {
        let cpus = format!(
            "{} {:<7}",
            meter(in_use.cpus, capacity.cpus, 10),
            format!("{}/{}", in_use.cpus, capacity.cpus)
        );
        let gpus = if has_gpus {
            format!(
                "  {} {}/{}",
                meter(in_use.gpus.0, capacity.gpus.0, 8),
                in_use.gpus,
                capacity.gpus
            )
        } else {
            String::new()
        };
        text += format!(
            "\n  {name:width$}  {state:<9}  {running:>7}  {succeeded:>9}  {failed:>6}  {cpus}{gpus}"
        )
        .trim_end();
    }
    if nodes.len() > most_nodes {
        let _ = write!(text, "\n  and {} more", nodes.len() - most_nodes);
    }

    let pools = summary
        .pools
        .iter()
        .map(|pool| format!("{}: {} of {} in use", pool.name, pool.in_use, pool.size));
    let room = summary
        .room
        .iter()
        .filter(|_| !summary.state.has_ended())
        .map(|room| format!("Room in {room}"));
    let facts: String = pools
        .filter(|_| !summary.state.has_ended())
        .chain(room)
        .chain(summary.advice.clone())
        .map(|fact| format!("\n  {fact}"))
        .collect();
    [facts, causes(summary, 2)]
        .iter()
        .filter(|part| !part.is_empty())
        .for_each(|part| _ = write!(text, "\n{part}"));
    text
}
