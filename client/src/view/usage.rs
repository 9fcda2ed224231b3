//! Advice on how the allocation was used, and on requests that were far from the need.

use bytesize::ByteSize;

use super::words::counted;
use crate::coordinator::usage::{Excess, UsageReport};

const EXCESSES_SHOWN: usize = 4;

pub fn advice(report: &UsageReport) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(cpu_share) = report.cpu_share {
        let mut line = format!(
            "Tasks used {:.0}% of the allocation's CPU time",
            cpu_share * 100.0
        );
        if let Some(gpu_share) = report.gpu_share {
            line += &format!(" and {:.0}% of its GPU time", gpu_share * 100.0);
        }
        lines.push(line);
    }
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
