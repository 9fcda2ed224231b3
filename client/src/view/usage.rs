//! What a run has cost, and advice on requests that were far from the need.

use std::time::Duration;

use bytesize::ByteSize;
use hqt_core::rundir::summary::Summary;

use super::words::{self, counted};
use crate::coordinator::usage::{Excess, UsageReport};

const EXCESSES_SHOWN: usize = 4;

/// `0.012`, `3.4` or `120`.
pub fn hours(seconds: f64) -> String {
    let hours = seconds / 3600.0;
    let decimals = (1.0 - hours.log10().floor()).clamp(0.0, 3.0) as usize;
    if hours > 0.0 && hours < 0.001 {
        return "<0.001".to_owned();
    }
    format!("{hours:.decimals$}")
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", (100.0 * part / whole).min(100.0))
}

/// What the run has cost over all its continuations, and then the advice on it.
pub fn remarks(summary: &Summary) -> Vec<String> {
    let cost = &summary.cost;
    let mut lines = Vec::new();
    if cost.starts > 1 {
        let time = words::duration(Duration::try_from_secs_f64(cost.seconds).unwrap_or_default());
        lines.push(format!(
            "In all it has run for {time}, in {} starts",
            cost.starts
        ));
    }
    let cpus = format!("{} core-hours", hours(cost.cpus_allocated));
    let gpus = format!("{} GPU-hours", hours(cost.gpus_allocated));
    let has_gpus = cost.gpus_allocated > 0.0;
    // What a task has held is counted when it ends.
    if cost.cpus_allocated > 0.0 && !summary.state.has_ended() {
        lines.push(if has_gpus {
            format!("{cpus} and {gpus} so far")
        } else {
            format!("{cpus} so far")
        });
    } else if cost.cpus_allocated > 0.0 {
        let held = percent(cost.cpus_held, cost.cpus_allocated);
        let busy = percent(cost.cpus_busy, cost.cpus_allocated);
        lines.push(format!(
            "{cpus}; tasks held {held} of the allocation's CPU time, and kept {busy} busy"
        ));
        if has_gpus {
            lines.push(format!(
                "{gpus}; tasks held {} of its GPU time",
                percent(cost.gpus_held, cost.gpus_allocated)
            ));
        }
    }
    lines.extend(summary.advice.iter().cloned());
    lines
}

pub fn advice(report: &UsageReport) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(share) = report.setup_share {
        lines.push(format!(
            "--setup took {:.0}% of the tasks' time. If it does the same for each, use --node-setup, which runs once on each node",
            share * 100.0
        ));
    }
    let mut excesses: Vec<String> = report.excesses.iter().map(excess).collect();
    excesses.sort();
    excesses.truncate(EXCESSES_SHOWN);
    lines.extend(excesses);
    lines
}

fn excess(excess: &Excess) -> String {
    match *excess {
        Excess::Cpus {
            tasks,
            asked,
            most_busy,
            enough,
        } => format!(
            "{} with {asked} CPUs kept at most {most_busy:.1} busy: try --cpus={enough}",
            counted(tasks, "task")
        ),
        Excess::Memory {
            tasks,
            asked,
            most_used,
            enough,
        } => format!(
            "{} with {} of memory used at most {}: try --mem={}M",
            counted(tasks, "task"),
            ByteSize(asked),
            ByteSize(most_used),
            enough >> 20
        ),
    }
}
