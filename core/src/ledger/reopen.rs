//! Decides which tasks have to run again when a run is continued.

use std::collections::HashSet;

use super::decision::{Decision, Reason};
use super::{Ledger, Phase};
use crate::ids::{GroupId, IdRange, IdSet};
use crate::workload::Workload;
use crate::workload::group::Wait;
use crate::workload::pairing::Pairing;

pub struct Reopening<'a> {
    pub epoch: u32,
    /// Failed and cancelled tasks stay so: Slurm continues the run, and nobody has mended anything.
    pub keeps_failures: bool,
    /// Succeeded, but its output cannot be read.
    pub damaged: &'a IdSet,
    pub rerun: &'a IdSet,
}

impl Reopening<'_> {
    pub fn apply(&self, workload: &Workload, ledger: &mut Ledger) -> Vec<Decision> {
        let to_waiting = (self.epoch, Phase::Waiting);
        let is_unfinished = |phase| match phase {
            Phase::Waiting | Phase::Interrupted | Phase::Succeeded => false,
            Phase::Failed | Phase::Cancelled => !self.keeps_failures,
            Phase::Running | Phase::Skipped => true,
        };
        let mut decisions = Vec::new();
        for tasks in ledger.live().clone() {
            decisions.extend(ledger.decide(tasks, is_unfinished, to_waiting, &Reason::Continued));
        }
        for (set, reason) in [
            (self.damaged, Reason::Continued),
            (self.rerun, Reason::Rerun),
        ] {
            for tasks in set.intersection(&ledger.live().clone()) {
                decisions.extend(ledger.decide(tasks, Phase::has_ended, to_waiting, &reason));
            }
        }
        if ledger.counts().left() < ledger.counts().total {
            for group in workload
                .in_dependency_order(workload.group_ids())
                .unwrap_or_default()
            {
                for tasks in outdated(workload, ledger, group) {
                    decisions.extend(ledger.decide(
                        tasks,
                        |phase| phase == Phase::Succeeded,
                        to_waiting,
                        &Reason::Rerun,
                    ));
                }
            }
        }
        decisions
    }
}

/// The tasks of `group` that depend on one that is going to run.
fn outdated(workload: &Workload, ledger: &Ledger, group: GroupId) -> IdSet {
    let statuses = |group| {
        workload
            .ids_of(group)
            .flat_map(|tasks| ledger.statuses(tasks))
    };
    let mut outdated = IdSet::new();
    if workload.groups[group].after.is_empty()
        || statuses(group).all(|(_, status)| status.phase != Phase::Succeeded)
    {
        return outdated;
    }
    for &(wait, input) in &workload.groups[group].after {
        let mut to_run = statuses(input)
            .filter(|(_, status)| !status.phase.has_ended())
            .flat_map(|(tasks, _)| tasks.iter());
        if wait != Wait::Each {
            if to_run.next().is_some() {
                return workload.ids_of(group).collect();
            }
            continue;
        }
        let (producers, consumers) = (
            &workload.groups[input].spec.sweep,
            &workload.groups[group].spec.sweep,
        );
        let pairing = Pairing::new(producers, consumers);
        let origins = to_run.filter_map(|task| workload.origin_of(task));
        let keys: HashSet<_> = origins
            .map(|origin| pairing.producers.key(producers, origin.combination))
            .collect();
        let combinations = keys
            .iter()
            .flat_map(|key| pairing.consumers.combinations_with(consumers, key));
        let positions =
            combinations.flat_map(|combination| workload.with_combination(group, combination));
        outdated.extend(
            positions
                .map(|position| workload.ids.id(position))
                .map(|id| id.alone()),
        );
    }
    outdated
}
