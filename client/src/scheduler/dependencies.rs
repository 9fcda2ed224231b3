//! Which tasks wait for which. A dependency on a whole group is a counter; `--after-each` keeps
//! counters only for the values that are half done.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use hqt_core::ids::{GroupId, IdRange, Position, TaskId};
use hqt_core::ledger::{Ledger, Phase};
use hqt_core::workload::Workload;
use hqt_core::workload::group::Wait;
use hqt_core::workload::pairing::{Key, Pairing};

/// What follows from tasks' ends.
#[derive(Debug, PartialEq)]
pub enum Consequence {
    /// All of a group may run.
    Open(GroupId),
    /// One task may run.
    Release(GroupId, Position),
    /// These can never run, because of that task.
    Skip(Range<Position>, TaskId),
}

struct EachLink {
    consumer: GroupId,
    pairing: Pairing,
    /// How many producers have succeeded, for each key of which some have not.
    succeeded: HashMap<Key, u32>,
    /// The keys whose consumers have been skipped already.
    spoilt: HashSet<Key>,
}

#[derive(Default)]
struct Vertex {
    /// Its place in the order in which groups run.
    rank: u32,
    /// Its tasks that have not ended.
    left: u32,
    /// The task at the root of its first failure.
    first_cause: Option<TaskId>,
    /// The whole groups that it still waits for.
    unmet: u32,
    dependants: Vec<(Wait, GroupId)>,
    each: Vec<EachLink>,
    /// How many `--after-each` it has, and how many are met for each task of which some are.
    each_inputs: u32,
    each_met: HashMap<Position, u32>,
    /// Tasks that wait only for `unmet` to reach 0.
    held: Vec<Position>,
}

#[derive(Default)]
pub struct Graph(Vec<Vertex>);

impl Graph {
    pub fn rank(&self, group: GroupId) -> u32 {
        self.0[group].rank
    }

    pub fn left(&self, group: GroupId) -> u32 {
        self.0[group].left
    }

    pub fn is_awaited(&self, group: GroupId) -> bool {
        !self.0[group].dependants.is_empty() || !self.0[group].each.is_empty()
    }

    /// How to nest a group's sweep so that its consumers can start soonest, if it has any.
    pub fn nesting(&self, workload: &Workload, group: GroupId) -> Option<Vec<usize>> {
        Some(
            self.0[group]
                .each
                .first()?
                .pairing
                .producers
                .nesting(&workload.groups[group].spec.sweep),
        )
    }

    /// Takes in new groups, with what `ledger` already knows of them and of their inputs.
    pub fn extend(
        &mut self,
        workload: &Workload,
        ledger: &Ledger,
        groups: Range<GroupId>,
    ) -> Vec<Consequence> {
        let statuses = |group| {
            workload
                .ids_of(group)
                .flat_map(|tasks| ledger.statuses(tasks))
        };
        let is_bad = |phase: Phase| phase.has_ended() && phase != Phase::Succeeded;
        for group in groups.iter() {
            let left = statuses(group)
                .filter(|(_, status)| !status.phase.has_ended())
                .map(|(tasks, _)| tasks.size())
                .sum();
            let first_cause = statuses(group)
                .find(|(_, status)| is_bad(status.phase))
                .map(|(tasks, _)| tasks.start);
            self.0.push(Vertex {
                rank: group.0,
                left,
                first_cause,
                ..Vertex::default()
            });
        }

        let mut consequences = Vec::new();
        for group in groups.iter() {
            self.0[group].each_inputs = workload.groups[group]
                .after
                .iter()
                .filter(|(wait, _)| *wait == Wait::Each)
                .count() as u32;
            // Until all its links are counted, nothing of it may be released.
            self.0[group].unmet = 1;
            for &(wait, input) in &workload.groups[group].after {
                if wait == Wait::Each {
                    let pairing = Pairing::new(
                        &workload.groups[input].spec.sweep,
                        &workload.groups[group].spec.sweep,
                    );
                    self.0[input].each.push(EachLink {
                        consumer: group,
                        pairing,
                        succeeded: HashMap::new(),
                        spoilt: HashSet::new(),
                    });
                    let link = self.0[input].each.len() - 1;
                    let is_needed = self.0[group].left > 0;
                    for (tasks, status) in
                        statuses(input).filter(|(_, status)| is_needed && status.phase.has_ended())
                    {
                        for (task, position) in tasks.iter().zip(
                            workload
                                .ids
                                .positions_of(tasks)
                                .flat_map(|positions| positions.iter()),
                        ) {
                            self.pair(
                                workload,
                                (input, link),
                                position,
                                is_bad(status.phase).then_some(task),
                                &mut consequences,
                            );
                        }
                    }
                    continue;
                }
                self.0[input].dependants.push((wait, group));
                let failure = self.0[input].first_cause.filter(|_| wait == Wait::Success);
                consequences.extend(failure.map(|cause| {
                    Consequence::Skip(workload.groups[group].positions.clone(), cause)
                }));
                self.0[group].unmet += u32::from(self.0[input].left > 0 || failure.is_some());
            }
            self.0[group]
                .held
                .retain(|&position| !ledger.status(workload.ids.id(position)).phase.has_ended());
            self.meet(group, &mut consequences);
        }
        self.rank_producers(workload, groups);
        consequences
    }

    /// Producers swap places among themselves, to run in the order that their consumers need them.
    fn rank_producers(&mut self, workload: &Workload, groups: Range<GroupId>) {
        let places: Vec<GroupId> = groups
            .iter()
            .filter(|&group| self.is_awaited(group))
            .collect();
        if !places.is_empty() {
            let mut needed_first = workload.in_dependency_order(groups).unwrap_or_default();
            needed_first.retain(|&group| self.is_awaited(group));
            needed_first
                .into_iter()
                .zip(places)
                .for_each(|(group, place)| self.0[group].rank = place.0);
        }
    }

    /// Tasks of `group` have ended: well, or badly because of the task `cause`.
    pub fn ended(
        &mut self,
        workload: &Workload,
        group: GroupId,
        positions: Range<Position>,
        cause: Option<TaskId>,
        into: &mut Vec<Consequence>,
    ) {
        for link in 0..self.0[group].each.len() {
            if self.0[self.0[group].each[link].consumer].left > 0 {
                positions
                    .iter()
                    .for_each(|position| self.pair(workload, (group, link), position, cause, into));
            }
        }
        let vertex = &mut self.0[group];
        vertex.left = vertex.left.saturating_sub(positions.size());
        let new_cause = cause.filter(|_| vertex.first_cause.is_none());
        vertex.first_cause = vertex.first_cause.or(cause);
        if vertex.left > 0 && new_cause.is_none() {
            return;
        }
        let (is_over, has_failed) = (vertex.left == 0, vertex.first_cause.is_some());
        for (wait, dependant) in vertex.dependants.clone() {
            match new_cause {
                Some(cause) if wait == Wait::Success => into.push(Consequence::Skip(
                    workload.groups[dependant].positions.clone(),
                    cause,
                )),
                _ if is_over && (wait == Wait::End || !has_failed) => self.meet(dependant, into),
                _ => {}
            }
        }
    }

    /// A failure of a task that nothing waits for is taken back.
    pub fn revive(&mut self, group: GroupId) {
        self.0[group].left += 1;
    }

    fn meet(&mut self, group: GroupId, into: &mut Vec<Consequence>) {
        let vertex = &mut self.0[group];
        vertex.unmet = vertex.unmet.saturating_sub(1);
        if vertex.unmet == 0 && vertex.left > 0 {
            into.extend((vertex.each_inputs == 0).then_some(Consequence::Open(group)));
            into.extend(
                std::mem::take(&mut vertex.held)
                    .into_iter()
                    .map(|position| Consequence::Release(group, position)),
            );
        }
    }

    /// Passes one producer's end on over one link.
    fn pair(
        &mut self,
        workload: &Workload,
        (group, link): (GroupId, usize),
        position: Position,
        cause: Option<TaskId>,
        into: &mut Vec<Consequence>,
    ) {
        let EachLink {
            consumer,
            pairing,
            succeeded,
            spoilt,
        } = &mut self.0[group].each[link];
        let (consumer, producers) = (*consumer, &workload.groups[group]);
        let key = pairing
            .producers
            .key(&producers.spec.sweep, workload.origin(position).combination);
        let needed = pairing.producers.count_with(&producers.spec.sweep, &key)
            * producers.lines.len() as u32;
        let count = succeeded.remove(&key).unwrap_or(0) + 1;
        if cause.is_none() && count < needed {
            succeeded.insert(key, count);
            return;
        } else if cause.is_some() && needed > 1 && !spoilt.insert(key.clone()) {
            return;
        }
        let combinations = pairing
            .consumers
            .combinations_with(&workload.groups[consumer].spec.sweep, &key);
        let vertex = &mut self.0[consumer];
        for position in combinations
            .into_iter()
            .flat_map(|combination| workload.with_combination(consumer, combination))
        {
            let met = vertex.each_met.remove(&position).unwrap_or(0) + 1;
            match cause {
                Some(cause) => into.push(Consequence::Skip(position.alone(), cause)),
                None if met < vertex.each_inputs => _ = vertex.each_met.insert(position, met),
                None if vertex.unmet > 0 => vertex.held.push(position),
                None => into.push(Consequence::Release(consumer, position)),
            }
        }
    }
}
