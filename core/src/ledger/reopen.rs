//! Decides which tasks have to run again when a run is continued.
//!
//! First the tasks that have not succeeded wait again, then those that are named as damaged or to
//! be rerun. Then, going through the groups in the order of their dependencies, every success that
//! depends on a task that is going to run waits again too. Skips are always worked out anew. But one
//! that follows from a failure which is kept will be the same, and so outdates no success.

use std::ops::Range;

use rangemap::RangeSet;

use super::decision::{Decision, Reason};
use super::{Ledger, Phase};
use crate::ids::{GroupId, IdRange, IdSet, TaskId};
use crate::workload::group::Wait;
use crate::workload::pairing::Pairing;
use crate::workload::row_index::RowIndexes;
use crate::workload::{TaskGroup, Workload};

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
        let indexes = &mut RowIndexes::default();
        for group in order {
            let mut outdated = outdated(workload, ledger, group, indexes);
            if outdated.is_empty() {
                continue;
            }
            for tasks in lasting_skips(workload, ledger, group, indexes) {
                outdated.remove(tasks);
            }
            for tasks in outdated {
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
fn outdated(
    workload: &Workload,
    ledger: &Ledger,
    group: GroupId,
    indexes: &mut RowIndexes,
) -> IdSet {
    let TaskGroup {
        after: inputs,
        after_tasks,
        ..
    } = &workload.groups[group];
    if after_tasks
        .iter()
        .any(|&(_, task)| !ledger.status(task).phase.has_ended())
    {
        return workload.ids_of(group).collect();
    }
    if inputs.is_empty() || tasks_in(workload, ledger, group, rests_on_inputs).is_empty() {
        return IdSet::new();
    }
    let is_left = |phase: Phase| !phase.has_ended();
    dependants(workload, ledger, group, inputs, is_left, indexes)
}

/// The skipped tasks of `group` that need the success of a task which has ended otherwise, and is
/// not going to run again. The groups that it waits for must have been reopened.
fn lasting_skips(
    workload: &Workload,
    ledger: &Ledger,
    group: GroupId,
    indexes: &mut RowIndexes,
) -> IdSet {
    let skipped = tasks_in(workload, ledger, group, |phase| phase == Phase::Skipped);
    if skipped.is_empty() {
        return skipped;
    }

    let mut inputs = workload.groups[group].after.clone();
    inputs.retain(|&(wait, _)| matches!(wait, Wait::Success | Wait::Each));
    let is_unsuccessful = |phase: Phase| phase.has_ended() && phase != Phase::Succeeded;
    let blocked = dependants(workload, ledger, group, &inputs, is_unsuccessful, indexes);
    skipped.intersection(&blocked).collect()
}

fn tasks_in(
    workload: &Workload,
    ledger: &Ledger,
    group: GroupId,
    is_wanted: fn(Phase) -> bool,
) -> IdSet {
    workload
        .ids_of(group)
        .flat_map(|tasks| ledger.statuses(tasks))
        .filter(|(_, status)| is_wanted(status.phase))
        .map(|(tasks, _)| tasks)
        .collect()
}

/// The tasks of `group` that depend, through one of `inputs`, on a task whose phase `is_wanted`.
fn dependants(
    workload: &Workload,
    ledger: &Ledger,
    group: GroupId,
    inputs: &[(Wait, GroupId)],
    is_wanted: fn(Phase) -> bool,
    indexes: &mut RowIndexes,
) -> IdSet {
    let mut dependants = IdSet::new();
    for &(wait, input) in inputs {
        let wanted = tasks_in(workload, ledger, input, is_wanted);
        if wanted.is_empty() {
            continue;
        }
        if wait != Wait::Each {
            return workload.ids_of(group).collect();
        }
        dependants.extend(consumers_of(workload, &wanted, input, group, indexes));
    }
    dependants
}

/// The tasks of `group` that `--after-each` pairs with these `tasks` of the group `input`.
fn consumers_of(
    workload: &Workload,
    tasks: &IdSet,
    input: GroupId,
    group: GroupId,
    indexes: &mut RowIndexes,
) -> IdSet {
    let producers = &workload.groups[input];
    let consumers = &workload.groups[group].spec.sweep;
    let pairing = Pairing::new(&producers.spec.sweep, consumers, indexes);

    let mut keys = RangeSet::new();
    for positions in workload.ids.positions_of(tasks) {
        for combinations in producers.combinations_at(positions) {
            pairing.portions(combinations, |portion| keys.insert(portion.keys));
        }
    }
    workload.ids_with(group, &pairing.consumers_of(&keys))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::only;
    use crate::ledger::Phase::{Cancelled, Failed, Skipped, Succeeded, Waiting};
    use crate::ledger::TaskStatus;
    use crate::workload::group::{Group, Spec, Submission};

    fn group(name: &str, lines: u32, after: &[(Wait, &str)]) -> Group {
        Group {
            name: Some(name.into()),
            line_number: 1,
            spec: 0,
            lines,
            after: after
                .iter()
                .map(|&(wait, name)| (wait, name.into()))
                .collect(),
            after_tasks: Vec::new(),
        }
    }

    /// Tasks 1 and 2 are `a`. Task 3 waits for them, 4 for the success of 3 and the end of `a`, and
    /// 5 for the end of 4. Returns the phase of task 5, which had succeeded, in the next job.
    fn last_phase(first: Phase, wait: Wait, rerun: &IdSet) -> Phase {
        let mut submission = Submission {
            specs: vec![Spec::default()],
            groups: vec![
                group("a", 2, &[]),
                group("b", 1, &[(wait, "a")]),
                group("c", 1, &[(Wait::Success, "b"), (Wait::End, "a")]),
                group("d", 1, &[(Wait::End, "c")]),
            ],
            ..Submission::default()
        };
        submission.number_from(TaskId::FIRST);
        let mut workload = Workload::default();
        workload.append_file(submission);

        let mut ledger = Ledger::default();
        ledger.admit(&workload.all_ids());
        for (id, phase) in (1..).zip([first, Waiting, Skipped, Skipped, Succeeded]) {
            ledger.apply(TaskId(id).alone(), TaskStatus::of_attempt(1, 0, phase));
        }
        let reopening = Reopening {
            epoch: 2,
            keeps_failures: true,
            damaged: &IdSet::new(),
            rerun,
        };
        reopening.apply(&workload, &mut ledger);
        assert_eq!(ledger.counts().skipped, 0, "skips are worked out anew");
        ledger.status(TaskId(5)).phase
    }

    #[test]
    fn a_skip_whose_cause_is_kept_outdates_no_success() {
        for cause in [Failed, Cancelled] {
            for wait in [Wait::Success, Wait::Each] {
                assert_eq!(last_phase(cause, wait, &IdSet::new()), Succeeded);
            }
        }
    }

    #[test]
    fn a_skip_whose_cause_runs_again_outdates_the_successes_after_it() {
        for wait in [Wait::Success, Wait::Each] {
            assert_eq!(last_phase(Failed, wait, &only(TaskId(1))), Waiting);
        }
    }
}
