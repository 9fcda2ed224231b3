//! Puts the coordinator's status into the words and fields of the summary that readers see.

use std::collections::BTreeMap;

use hqt_core::rundir::summary::{CauseSummary, Cost, NodeSummary, STOPPED, State, Summary};

use super::{ending, reasons, usage};
use crate::coordinator::ending::Ending;
use crate::coordinator::input::ErrorText;
use crate::coordinator::status::{Activity, NodeCondition, NodeStatus, Outcome, Status};

/// What the summary needs beside the status.
#[derive(Clone, Debug)]
pub struct RunTitle {
    /// The task file's name.
    pub source: String,
    /// If the run loses its nodes or its time, another job may be queued for it.
    pub may_be_continued: bool,
    /// Of the earlier continuations.
    pub earlier_cost: Cost,
    pub earlier_nodes: Vec<NodeSummary>,
}

pub fn summary_of(status: &Status, title: &RunTitle) -> Summary {
    let mut summary = Summary {
        epoch: status.epoch,
        started_millis: status.started_millis.unwrap_or(0),
        state: match status.activity {
            _ if status.started_millis.is_none() => State::Starting,
            Activity::Paused(_) => State::Paused,
            _ => State::Running,
        },
        reason: reason(&status.activity),
        is_winding_down: matches!(status.activity, Activity::Draining | Activity::Stopping(_)),
        tasks: status.tasks,
        groups: status.groups.clone(),
        cost: title.earlier_cost.plus(&status.cost),
        saves: status.saves,
        nodes: status.nodes.iter().map(node_summary).collect(),
        first_obstacle: status.first_obstacle,
        pools: status.pools.clone(),
        wide_tasks: status.wide_tasks.clone(),
        job: status.job,
        is_on_demand: status.is_on_demand,
        executors: status.executors.clone(),
        stop_within_millis: u64::try_from(status.stop_within.as_millis()).unwrap_or(u64::MAX),
        ..Summary::default()
    };
    add_earlier_nodes(&mut summary.nodes, &title.earlier_nodes);
    for cause in &status.causes {
        let label = status.labels.get(&cause.example.task);
        summary.causes.push(CauseSummary {
            cause: cause.text.clone(),
            count: cause.count,
            example: cause.example.task,
            description: reasons::example(&cause.example, label, &title.source),
            stderr_tail: cause.example.stderr_tail.clone(),
        });
    }
    for (spool, limit) in &status.disk_space {
        summary.room.push(format!("{}: {limit}", spool.display()));
    }
    if let Activity::Ended(outcome) = &status.activity {
        add_outcome(&mut summary, outcome, status, title);
    }
    summary
}

fn add_earlier_nodes(nodes: &mut Vec<NodeSummary>, earlier: &[NodeSummary]) {
    let mut by_name: BTreeMap<&str, &NodeSummary> =
        earlier.iter().map(|it| (it.name.as_str(), it)).collect();
    for node in nodes.iter_mut() {
        if let Some(before) = by_name.remove(node.name.as_str()) {
            node.succeeded += before.succeeded;
            node.failed += before.failed;
        }
    }
    nodes.extend(by_name.into_values().cloned());
}

fn reason(activity: &Activity) -> Option<String> {
    Some(match activity {
        Activity::Working | Activity::Ended(_) | Activity::Stopping(Ending::Finished) => {
            return None;
        }
        Activity::WaitingForNodes => "it is waiting for its nodes".to_owned(),
        Activity::PoolWaits(wait) => reasons::pool_wait(wait),
        Activity::Paused(shortage) => reasons::shortage(shortage),
        Activity::WaitingForDisk(blockage) => {
            format!("a node is waiting: {}", reasons::blockage(blockage))
        }
        Activity::WaitingForRecords(ErrorText(cause)) => format!("it is waiting: {cause}"),
        Activity::Suspended(job) => format!("job {job} is suspended"),
        Activity::Draining => {
            "it is draining: the running tasks finish, and no others start".to_owned()
        }
        Activity::Stopping(_) => "it is stopping".to_owned(),
    })
}

fn add_outcome(summary: &mut Summary, outcome: &Outcome, status: &Status, title: &RunTitle) {
    // Whatever has ended it, a run in which every task has had its turn is finished.
    if outcome.exit_status <= 1 {
        summary.state = State::Finished;
        summary.reason = outcome
            .command_status
            .filter(|&status| status != 0)
            .map(|status| format!("its COMMAND failed, with status {status}"));
    } else {
        summary.state = State::Stopped;
        summary.reason = Some(ending::reason(&outcome.ending, status, &title.source));
    }
    // The failures of jobs are their engine's business.
    summary.exit_status = match outcome.command_status {
        Some(status) if status != 0 || outcome.exit_status <= 1 => Some(status),
        _ => Some(outcome.exit_status),
    };
    summary.finished_millis = Some(outcome.unix_millis);
    summary.tasks = summary.tasks.with_running(0);
    summary.advice = usage::advice(&outcome.usage);
    summary.is_provisional = title.may_be_continued
        && outcome.exit_status == STOPPED
        && matches!(outcome.ending, Ending::Evicted(_));
}

fn node_summary(node: &NodeStatus) -> NodeSummary {
    let state = match node.condition {
        NodeCondition::Up => "up",
        NodeCondition::Suspect => "suspect",
        NodeCondition::SetAside => "set aside",
        NodeCondition::Leaving => "leaving",
        NodeCondition::Done => "done",
        NodeCondition::Lost => "lost",
    };
    NodeSummary {
        name: node.name.clone(),
        state: state.to_owned(),
        capacity: node.capacity,
        in_use: node.in_use,
        running: node.running,
        succeeded: node.succeeded,
        failed: node.failed,
    }
}
