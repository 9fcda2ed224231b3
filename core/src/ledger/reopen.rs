//! Decides which tasks have to run again when a run is continued.
//!
//! First the tasks that have not succeeded wait again, then those that are named as damaged or to
//! be rerun. Then, going through the groups in the order of their dependencies, every success that
//! depends on a task that is going to run waits again too. Skips are always worked out anew. But one
//! that follows from a failure which is kept will be the same, and so outdates no success.

use std::collections::HashSet;
use std::ops::Range;

use super::decision::{Decision, Reason};
use super::{Ledger, Phase};
use crate::ids::{GroupId, IdRange, IdSet, TaskId};
use crate::workload::Workload;
use crate::workload::group::Wait;
use crate::workload::pairing::Pairing;

pub struct Reopening<'a> {
    pub epoch: u32,
    /// Failed and cancelled tasks stay so: Slurm continues the run, and nobody has mended anything.
    pub keeps_failures: bool,
    /// The tasks that succeeded, but whose output cannot be read.
    pub damaged: &'a IdSet,
    pub rerun: &'a IdSet,
}

impl Reopening<'_> {
    /// Changes `ledger`, and returns the facts for the journal.
    pub fn apply(&self, workload: &Workload, ledger: &mut Ledger) -> Vec<Decision> {
        let live = ledger.live().clone();
        let is_unfinished = |phase| match phase {
            Phase::Waiting | Phase::Interrupted | Phase::Succeeded => false,
            Phase::Failed | Phase::Cancelled | Phase::Skipped => !self.keeps_failures,
            Phase::Running => true,
        };

        let mut decisions = Vec::new();
        for tasks in live.iter() {
            decisions.extend(self.reopen(ledger, tasks.clone(), is_unfinished, &Reason::Continued));
        }
        for tasks in self.damaged.intersection(&live) {
            decisions.extend(self.reopen(ledger, tasks, Phase::has_ended, &Reason::Continued));
        }
        for tasks in self.rerun.intersection(&live) {
            decisions.extend(self.reopen(ledger, tasks, Phase::has_ended, &Reason::Rerun));
        }
        if ledger.counts().left() < ledger.counts().total {
            decisions.extend(self.reopen_dependants(workload, ledger));
        }
        let is_skipped = |phase| phase == Phase::Skipped;
        for tasks in live.iter() {
            decisions.extend(self.reopen(ledger, tasks.clone(), is_skipped, &Reason::Continued));
        }
        decisions
    }

    fn reopen_dependants(&self, workload: &Workload, ledger: &mut Ledger) -> Vec<Decision> {
        let order = workload.in_dependency_order(workload.group_ids());
        let order = order.unwrap_or_else(|cycle| {
            debug_assert!(cycle.is_empty(), "each submission was checked for cycles");
            tracing::error!(?cycle, "the run's groups wait for each other in a cycle");
            workload.group_ids().iter().collect()
        });

        let mut decisions = Vec::new();
        for group in order {
            for tasks in outdated(workload, ledger, group) {
                decisions.extend(self.reopen(ledger, tasks, rests_on_inputs, &Reason::Rerun));
            }
        }
        decisions
    }

    fn reopen(
        &self,
        ledger: &mut Ledger,
        tasks: Range<TaskId>,
        eligible: impl Fn(Phase) -> bool,
        reason: &Reason,
    ) -> Vec<Decision> {
        ledger.decide(tasks, eligible, self.epoch, Phase::Waiting, reason)
    }
}

/// Whether a task in this phase has to be decided anew when one that it depends on runs again.
fn rests_on_inputs(phase: Phase) -> bool {
    matches!(phase, Phase::Succeeded | Phase::Skipped)
}

/// The tasks of `group` that depend on one that is going to run.
fn outdated(workload: &Workload, ledger: &Ledger, group: GroupId) -> IdSet {
    let tasks_in = |group, is_wanted: fn(Phase) -> bool| {
        let statuses = workload
            .ids_of(group)
            .flat_map(|tasks| ledger.statuses(tasks));
        statuses
            .filter(move |(_, status)| is_wanted(status.phase))
            .flat_map(|(tasks, _)| tasks.iter())
    };
    let inputs = &workload.groups[group].after;
    let mut outdated = IdSet::new();
    if inputs.is_empty() || tasks_in(group, rests_on_inputs).next().is_none() {
        return outdated;
    }

    for &(wait, input) in inputs {
        let mut to_run = tasks_in(input, |phase| !phase.has_ended());
        if wait == Wait::Each {
            outdated.extend(consumers_of(workload, to_run, input, group));
        } else if to_run.next().is_some() {
            return workload.ids_of(group).collect();
        }
    }
    outdated
}

/// The tasks of `group` that `--after-each` pairs with these `tasks` of the group `input`.
fn consumers_of(
    workload: &Workload,
    tasks: impl Iterator<Item = TaskId>,
    input: GroupId,
    group: GroupId,
) -> IdSet {
    let producers = &workload.groups[input].spec.sweep;
    let consumers = &workload.groups[group].spec.sweep;
    let pairing = Pairing::new(producers, consumers);
    let keys: HashSet<_> = tasks
        .filter_map(|task| workload.origin_of(task))
        .map(|origin| pairing.producers.key(producers, origin.combination))
        .collect();

    let mut paired = IdSet::new();
    for key in &keys {
        for combination in pairing.consumers.combinations_with(consumers, key) {
            for position in workload.with_combination(group, combination) {
                paired.insert(workload.ids.id(position).alone());
            }
        }
    }
    paired
}
