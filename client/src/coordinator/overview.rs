//! Gathers the run's status from the coordinator's parts.

use std::time::Duration;

use hqt_core::ids::TaskId;
use hqt_core::ledger::groups::groups_of;
use hqt_core::rundir::summary::Cost;

use super::capacity::Capacity;
use super::commands::Commands;
use super::disk_space::DiskSpace;
use super::ending::{Ending, Halt};
use super::lifecycle::Lifecycle;
use super::members::Members;
use super::records::Records;
use super::status::{self, Activity, NodeStatus, Status};
use super::storage::Storage;
use super::turn::Turn;
use super::usage::UsageAccounts;
use crate::scheduler::Scheduler;

const WIDE_TASKS_SHOWN: usize = 8;

pub struct Overview<'a> {
    pub epoch: u32,
    pub scheduler: &'a Scheduler,
    pub lifecycle: &'a Lifecycle,
    pub members: &'a Members,
    pub capacity: &'a Capacity,
    pub storage: &'a Storage,
    pub disk_space: &'a DiskSpace,
    pub records: &'a Records,
    pub usage: &'a UsageAccounts,
}

impl Overview<'_> {
    pub fn activity(&self) -> Activity {
        let pool_wait = self.capacity.pool().and_then(|pool| pool.wait());
        if let Some(ending) = self.lifecycle.ending() {
            Activity::Stopping(ending.clone())
        } else if let Some(shortage) = self.storage.shortage(self.disk_space) {
            Activity::Paused(shortage)
        } else if !self.lifecycle.takes_tasks() {
            Activity::Draining
        } else if let Some(cause) = self.records.obstacle() {
            Activity::WaitingForRecords(cause.clone())
        } else if let Some(job) = self.members.suspended_job() {
            Activity::Suspended(job)
        } else if let Some(blockage) = self.storage.stall() {
            Activity::WaitingForDisk(blockage.clone())
        } else if let Some(wait) = pool_wait {
            Activity::PoolWaits(wait.clone())
        } else if self.lifecycle.is_gathering() {
            Activity::WaitingForNodes
        } else {
            Activity::Working
        }
    }

    fn cost(&self, turn: &Turn) -> Cost {
        let present = self.members.iter().filter_map(|member| {
            let capacity = self.scheduler.node(member.node())?.capacity();
            Some((capacity, turn.now().saturating_sub(member.admitted_at()?)))
        });
        let since = |started| Duration::from_millis(turn.unix_millis().saturating_sub(started));
        self.usage
            .cost(present, self.lifecycle.started_millis().map(since))
    }

    pub fn status(&self, activity: Activity, commands: &mut Commands, turn: &mut Turn) -> Status {
        let scheduler = self.scheduler;
        let causes: Vec<_> = scheduler
            .causes()
            .earliest_first()
            .into_iter()
            .cloned()
            .collect();
        let mut named_tasks: Vec<TaskId> = causes.iter().map(|cause| cause.example.task).collect();
        if let Some(Ending::Halted(Halt::KeepsFilling(task, _))) = self.lifecycle.ending() {
            named_tasks.push(*task);
        }
        let present = scheduler.nodes().map(|(_, node)| NodeStatus::of(node));
        Status {
            epoch: self.epoch,
            started_millis: self.lifecycle.started_millis(),
            activity,
            tasks: scheduler.counts(),
            groups: groups_of(scheduler.workload(), scheduler.ledger()),
            cost: self.cost(turn),
            saves: scheduler.saves(),
            nodes: present.chain(self.members.departed().cloned()).collect(),
            causes,
            labels: commands.keep_labels(&named_tasks, scheduler.workload(), turn),
            first_obstacle: scheduler.first_obstacle(),
            pools: status::pools_of(scheduler),
            wide_tasks: scheduler.wide_tasks().take(WIDE_TASKS_SHOWN).collect(),
            disk_space: self.disk_space.spool_limits(),
            job: self.members.own_job(),
            is_on_demand: self.capacity.pool().is_some() && self.lifecycle.is_open(),
            executors: self.members.listing(),
            stop_within: self.members.stop_within(),
        }
    }
}
