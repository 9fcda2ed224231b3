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
    let decimals = (1.0 - hours.log10().floor()).clamp(0.0, 5.0) as usize;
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
    let mut cpus = format!("{} core-hours", hours(cost.cpus_allocated));
    let mut gpus = format!("{} GPU-hours", hours(cost.gpus_allocated));
    // What a task has held is counted when it ends.
    if summary.state.has_ended() {
        let share = |part| percent(part, cost.cpus_allocated);
        cpus += &format!(
            ", of which tasks held {} and kept {} busy",
            share(cost.cpus_held),
            share(cost.cpus_busy)
        );
        gpus += &format!(
            ", of which tasks held {}",
            percent(cost.gpus_held, cost.gpus_allocated)
        );
    } else {
        cpus += " so far";
        gpus += " so far";
    }
    lines.extend((cost.cpus_allocated > 0.0).then_some(cpus));
    lines.extend((cost.gpus_allocated > 0.0).then_some(gpus));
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
