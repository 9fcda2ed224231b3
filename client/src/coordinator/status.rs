//! The state of the run at one moment, from which the summary is written.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use hqt_core::ids::{JobId, TaskId};
use hqt_core::ledger::Counts;
use hqt_core::ledger::causes::Cause;
use hqt_core::rundir::summary::{Cost, Executors, GroupSummary, PoolSummary, WideTask};
use hqt_core::storage::blockage::Blockage;
use hqt_core::storage::headroom::Limit;
use hqt_core::task::{Resources, Task};

use super::ending::{Ending, PoolFailure, Setback, Shortage, Utilization};
use super::usage::UsageReport;
use crate::scheduler::{Node, Scheduler, Service};

#[derive(Clone, Debug)]
pub struct Status {
    pub epoch: u32,
    /// When tasks began to run, by the wall clock.
    pub started_millis: Option<u64>,
    pub activity: Activity,
    pub tasks: Counts,
    pub groups: Vec<GroupSummary>,
    /// Of this epoch alone.
    pub cost: Cost,
    /// How often a task has saved its state for `--again-on-exit`.
    pub saves: u32,
    pub nodes: Vec<NodeStatus>,
    /// Earliest first.
    pub causes: Vec<Cause>,
    /// The tasks that the causes and the ending name, as far as their lines have been read.
    pub labels: BTreeMap<TaskId, TaskLabel>,
    pub first_obstacle: Option<TaskId>,
    pub pools: Vec<PoolSummary>,
    pub wide_tasks: Vec<WideTask>,
    /// The tightest limit of each spool that has a known one.
    pub disk_space: Vec<(PathBuf, Limit)>,
    pub job: Option<JobId>,
    /// The run asks for nodes only once tasks are added.
    pub is_on_demand: bool,
    /// Those that may be running tasks, and how long they take to stop without a coordinator.
    pub executors: Vec<Executors>,
    pub stop_within: Duration,
}

impl Status {
    pub fn has_ended(&self) -> bool {
        matches!(self.activity, Activity::Ended(_))
    }

    pub fn rolls_back(&self) -> bool {
        matches!(&self.activity, Activity::Ended(outcome) if outcome.rolls_back)
    }
}

/// The run-wide pools of `--pool`.
pub fn pools_of(scheduler: &Scheduler) -> Vec<PoolSummary> {
    let mut pools = Vec::new();
    for licence in scheduler
        .licences()
        .iter()
        .take_while(|it| !it.name.is_empty())
    {
        pools.push(PoolSummary {
            name: licence.name.clone(),
            size: licence.size,
            in_use: licence.in_use,
        });
    }
    pools
}

#[derive(Clone, Debug)]
pub enum Activity {
    WaitingForNodes,
    Working,
    /// A pool submits nothing. Its allocations, if any, work.
    PoolWaits(PoolWait),
    Paused(Shortage),
    /// A filesystem does not answer, as far as the coordinator can tell for any node.
    WaitingForDisk(Blockage),
    /// The journal or the summary cannot be written, and that holds tasks up.
    WaitingForRecords(super::input::ErrorText),
    /// Slurm has suspended a job of the run.
    Suspended(JobId),
    Draining,
    Stopping(Ending),
    Ended(Outcome),
}

/// How a run has ended.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub ending: Ending,
    /// The start was refused before anyone had changed the run, which is put back as it was.
    pub rolls_back: bool,
    pub exit_status: u8,
    /// That of the COMMAND of `hqt pack`, if it has ended.
    pub command_status: Option<u8>,
    pub usage: UsageReport,
    pub unix_millis: u64,
}

/// Why a pool submits nothing just now.
#[derive(Clone, Debug, PartialEq)]
pub enum PoolWait {
    NoTaskIsReady,
    RunIsPaused,
    /// Each of these three has Slurm's reason for a pending job, if it has given one.
    EnoughAreQueued(Option<String>),
    AllAreSubmitted(u32, Option<String>),
    QueueIsFull(u32, Option<String>),
    Underused(Utilization),
    BackingOff(Setback),
    Failed(PoolFailure),
}

impl PoolWait {
    /// Whether it says the same as `other`, but for a figure that changes all the time.
    pub fn is_like(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Underused(_), Self::Underused(_))) || self == other
    }
}

#[derive(Clone, Debug)]
pub struct NodeStatus {
    pub name: String,
    pub condition: NodeCondition,
    pub capacity: Resources,
    pub in_use: Resources,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
}

impl NodeStatus {
    pub fn of(node: &Node) -> Self {
        Self {
            name: node.name().to_owned(),
            condition: match node.service() {
                Service::Working => NodeCondition::Up,
                Service::Suspect | Service::Unavailable => NodeCondition::Suspect,
                Service::SetAside => NodeCondition::SetAside,
                Service::Leaving => NodeCondition::Leaving,
            },
            capacity: node.capacity(),
            in_use: node.in_use(),
            running: node.running(),
            succeeded: node.succeeded(),
            failed: node.failed(),
        }
    }

    /// A node that was set aside stays so, however it has gone.
    pub fn after_departure(node: &Node, condition: NodeCondition) -> Self {
        let mut status = Self::of(node);
        if status.condition != NodeCondition::SetAside {
            status.condition = condition;
        }
        status.in_use = Resources::default();
        status.running = 0;
        status
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeCondition {
    Up,
    /// It is silent, cannot write, or fails its tasks, and may yet recover.
    Suspect,
    SetAside,
    Leaving,
    Done,
    Lost,
}

/// Enough of a task to tell a user which one is meant.
#[derive(Clone, Debug)]
pub struct TaskLabel {
    pub task: Task,
    /// Its line in the task file. An added task has none.
    pub line_number: Option<u32>,
}
