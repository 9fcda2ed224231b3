//! The coordinator's reasons in words: why a node is out, a disk is blocked, or a pool waits.

use hqt_core::ledger::causes::Example;
use hqt_core::protocol::messages::VERSION;
use hqt_core::storage::blockage::{Blockage, BlockageKind};
use hqt_core::storage::headroom::Unit;
use nix::sys::signal::Signal;

use super::words;
use crate::coordinator::ending::{
    NodeFault, NodeFaultKind, PoolFailure, Setback, Shortage, Utilization,
};
use crate::coordinator::input::ErrorText;
use crate::coordinator::status::{PoolWait, TaskLabel};

const LOG_LINES_QUOTED: usize = 3;

/// `task 7 (tasks.txt line 3, on n1): ./run $seed  [seed=5]`. `source` is the task file's name.
pub fn example(example: &Example, label: Option<&TaskLabel>, source: &str) -> String {
    let task = example.task;
    let Some(label) = label else {
        return format!("task {task}");
    };
    let mut origin = match label.line_number {
        Some(line) => format!("{source} line {line}"),
        None => "added".to_owned(),
    };
    if let Some(node) = &example.node {
        origin += &format!(", on {node}");
    }
    format!("task {task} ({origin}): {}", words::brief(&label.task))
}

pub fn node_fault(NodeFault { node, kind }: &NodeFault) -> String {
    match kind {
        NodeFaultKind::DidNotStart => format!(
            "an executor could not start, on node {node}; `hqt log` has its messages. \
             Every node must see hqt and the run directory"
        ),
        NodeFaultKind::OtherVersion(version) => format!(
            "node {node} runs hqt {version}, and this run's coordinator is hqt {VERSION}. \
             Use the same version for both"
        ),
        NodeFaultKind::Unusable(ErrorText(cause)) => format!("node {node}: {cause}"),
        NodeFaultKind::NeverReady(time) => format!(
            "node {node} did not get ready in {}; its GPU driver or a mount may hang",
            words::duration(*time)
        ),
        NodeFaultKind::ExecutorEnded => format!("node {node} was lost: its executor ended"),
        NodeFaultKind::ConnectionBroke(ErrorText(cause)) => {
            format!(
                "node {node} was lost: {cause}. Its executor was killed, as by `scancel JOB.STEP`, or is cut off"
            )
        }
        NodeFaultKind::Silent(time) => {
            format!(
                "node {node} was lost: it has been silent for {} s",
                time.as_secs()
            )
        }
        NodeFaultKind::SupervisorKilled => {
            format!("node {node} has left: its supervisor, hq-guardian, was killed")
        }
        NodeFaultKind::JobEnded => format!("node {node} was lost: Slurm has ended its job"),
        NodeFaultKind::StepCancelled => "the run's Slurm step was cancelled".to_owned(),
        NodeFaultKind::CannotWrite(cause) => format!(
            "node {node} is set aside: {}, while the coordinator can write there",
            blockage(cause)
        ),
        NodeFaultKind::Signalled { signal, is_in_job } => {
            let signal = Signal::try_from(*signal).map_or("a signal", Signal::as_str);
            if *is_in_job {
                format!(
                    "{node} got {signal}, as when its job is cancelled or reaches its time limit"
                )
            } else {
                format!("{node} got {signal}")
            }
        }
    }
}

/// Continues a sentence about a node.
pub fn blockage(
    Blockage {
        kind,
        folder,
        cause,
        ..
    }: &Blockage,
) -> String {
    match kind {
        BlockageKind::Stalled => format!("its writes to {folder} hang ({cause})"),
        _ => format!("it cannot write to {folder} ({cause})"),
    }
}

/// What is full, with the figures where they bear that out.
pub fn shortage(shortage: &Shortage) -> String {
    let Shortage { blockage, limit } = shortage;
    let Blockage { folder, cause, .. } = blockage;
    if !is_lack_of_room(shortage) {
        return format!("cannot write to {folder}: {cause}");
    }
    let unit = match limit.map_or(blockage.unit, |limit| limit.unit) {
        Unit::Bytes => "bytes",
        Unit::Files => "files",
    };
    match limit {
        Some(limit) => format!("no room for more {unit} in {folder}: {cause}; {limit}"),
        None => format!("no room for more {unit} in {folder}: {cause}"),
    }
}

/// Another error counts too where the figures show a spent limit: Lustre reports one as EIO.
pub fn is_lack_of_room(Shortage { blockage, limit }: &Shortage) -> bool {
    limit.is_some() || matches!(blockage.kind, BlockageKind::AtMargin | BlockageKind::Full)
}

pub fn pool_wait(wait: &PoolWait) -> String {
    let with_slurms = |text: String, reason: &Option<String>| match reason {
        Some(reason) => format!("{text}; Slurm's reason is {reason}"),
        None => text,
    };
    let reason = match wait {
        PoolWait::NoTaskIsReady => "no task is ready for another allocation".to_owned(),
        PoolWait::RunIsPaused => "the run is paused".to_owned(),
        PoolWait::EnoughAreQueued(reason) => with_slurms(
            "the allocations that are queued are enough for the tasks that are ready".to_owned(),
            reason,
        ),
        PoolWait::AllAreSubmitted(count, reason) => with_slurms(
            format!("all {count} allocations of --allocations are submitted"),
            reason,
        ),
        PoolWait::QueueIsFull(count, reason) => with_slurms(
            format!("--max-queued allows no more than {count} in the queue"),
            reason,
        ),
        PoolWait::Underused(figures) => utilization(figures),
        PoolWait::BackingOff(last) => format!("waiting to try again after: {}", setback(last)),
        PoolWait::Failed(failure) => pool_failure(failure),
    };
    format!("submitting nothing more: {reason}")
}

pub fn utilization(Utilization { expected, minimum }: &Utilization) -> String {
    format!(
        "the tasks that are ready would fill {:.0}% of an allocation, and --min-utilization is {minimum}",
        expected * 100.0
    )
}

pub fn pool_failure(PoolFailure { count, last }: &PoolFailure) -> String {
    format!(
        "{count} allocations in a row have failed. The last: {}",
        setback(last)
    )
}

fn setback(setback: &Setback) -> String {
    match setback {
        Setback::NotSubmitted(ErrorText(cause)) => cause.clone(),
        Setback::Ended(fate) => format!(
            "job {} ended as {} before any task did{}",
            fate.job,
            fate.state,
            words::quoted(&fate.log_tail, LOG_LINES_QUOTED, "    ")
        ),
    }
}
