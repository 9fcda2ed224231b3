//! Which tasks wait for which.
//!
//! The graph has a vertex for each group, and no entry for a task that merely waits.
//!
//! - `--after` and `--after-any` wait for a whole group. Each vertex counts its tasks that are left
//!   and its inputs that are unmet. When the last task of a group ends, one input of each dependant
//!   is met. The first failure in a group skips its `--after` dependants at once.
//! - `--after-each` pairs producers with the consumers that have the same values of the variables
//!   that both groups share: the *key*. A link counts the successes for each key that is half done.
//!   When a key is complete, one link of each of its consumers is met.
//!
//! A task may run once all its links and all its group's inputs are met. The graph only reports
//! [`Consequence`]s. A skip is an end too, which the caller reports back in turn.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use hqt_core::ids::{GroupId, IdRange, IdSet, Position, TaskId};
use hqt_core::ledger::{Ledger, Phase, TaskStatus};
use hqt_core::workload::Workload;
use hqt_core::workload::group::Wait;
use hqt_core::workload::pairing::{Key, Pairing};

/// How tasks ended, as far as their dependants care.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Succeeded,
    /// They failed, were cancelled or were skipped. `cause` is the task at the root of that.
    Unsuccessful {
        cause: TaskId,
    },
}

/// What follows from the ends of tasks.
#[derive(Debug, PartialEq)]
pub enum Consequence {
    /// All of a group may run.
    Open(GroupId),
    /// One task may run.
    Release(GroupId, Position),
    /// These tasks can never run, because of the task `cause`.
    Skip {
        positions: Range<Position>,
        cause: TaskId,
    },
}

/// One `--after-each`, kept with the group of its producers.
struct Link {
    consumers: GroupId,
    pairing: Pairing,
    /// How many producers have succeeded, for each key of which some have not.
    succeeded: HashMap<Key, u32>,
    /// The keys whose consumers have been skipped already.
    skipped: HashSet<Key>,
}

impl Link {
    /// Counts the end of a producer, and returns its key if that decides about the key's consumers.
    fn count(&mut self, workload: &Workload, producer: Position, end: End) -> Option<Key> {
        let origin = workload.origin(producer);
        let group = &workload.groups[origin.group];
        let producers = &self.pairing.producers;
        let key = producers.key(&group.spec.sweep, origin.combination);
        let needed = producers.count_with(&group.spec.sweep, &key) * group.lines.len() as u32;
        let earlier_successes = self.succeeded.remove(&key).unwrap_or(0);

        match end {
            End::Succeeded if earlier_successes + 1 < needed => {
                self.succeeded.insert(key, earlier_successes + 1);
                None
            }
            End::Unsuccessful { .. } if needed > 1 => {
                let is_first_failure = self.skipped.insert(key.clone());
                is_first_failure.then_some(key)
            }
            _ => Some(key),
        }
    }
}

#[derive(Clone, Copy)]
struct Dependant {
    group: GroupId,
    wait: Wait,
}

#[derive(Default)]
struct Vertex {
    rank: u32,
    /// How many of its tasks have not ended for good.
    left: u32,
    /// The task at the root of its first failure.
    first_cause: Option<TaskId>,

    /// The groups that wait for all of this one.
    dependants: Vec<Dependant>,
    /// The groups that wait for this one task by task.
    links: Vec<Link>,

    /// How many whole groups it still waits for.
    unmet_inputs: u32,
    /// How many `--after-each` it has.
    incoming_links: u32,
    /// How many of those are met, for each task of which some but not all are.
    links_met: HashMap<Position, u32>,
    /// Tasks whose links are all met, and which wait only for `unmet_inputs` to reach 0.
    linked: Vec<Position>,
}

#[derive(Default)]
pub struct Graph {
    vertices: Vec<Vertex>,
    has_after_any: bool,
}

/// What is known of the tasks when groups are added to the graph.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    pub ledger: &'a Ledger,
    /// Tasks that the ledger shows as failed, but whose end is yet to be reported to the graph.
    pub provisional: &'a IdSet,
}

impl Known<'_> {
    fn statuses(
        self,
        workload: &Workload,
        group: GroupId,
    ) -> impl Iterator<Item = (Range<TaskId>, TaskStatus)> {
        workload
            .ids_of(group)
            .flat_map(move |tasks| self.ledger.statuses(tasks))
    }
}

impl Graph {
    /// A group's place in the order in which groups run.
    pub fn rank(&self, group: GroupId) -> u32 {
        self.vertices[group].rank
    }

    /// How many of a group's tasks have not ended for good.
    pub fn left(&self, group: GroupId) -> u32 {
        self.vertices[group].left
    }

    pub fn is_awaited(&self, group: GroupId) -> bool {
        let vertex = &self.vertices[group];
        !vertex.dependants.is_empty() || !vertex.links.is_empty()
    }

    /// Whether a failure can let a task run.
    pub fn has_after_any(&self) -> bool {
        self.has_after_any
    }

    /// How to nest a group's sweep so that its consumers can start soonest, if it has any.
    pub fn nesting(&self, workload: &Workload, group: GroupId) -> Option<Vec<usize>> {
        let link = self.vertices[group].links.first()?;
        Some(
            link.pairing
                .producers
                .nesting(&workload.groups[group].spec.sweep),
        )
    }

    /// Takes in new groups, with what is `known` of them and of their inputs.
    pub fn extend(
        &mut self,
        workload: &Workload,
        known: Known<'_>,
        groups: Range<GroupId>,
    ) -> Vec<Consequence> {
        // A group may wait for a later one, so all vertices come before any edge.
        for group in groups.iter() {
            self.add_vertex(workload, known, group);
        }

        let mut consequences = Vec::new();
        for group in groups.iter() {
            self.add_edges(workload, known, group, &mut consequences);
        }
        self.rank_producers(workload, groups);
        consequences
    }

    fn add_vertex(&mut self, workload: &Workload, known: Known<'_>, group: GroupId) {
        let mut vertex = Vertex {
            rank: group.0,
            ..Vertex::default()
        };
        for (tasks, status) in known.statuses(workload, group) {
            if !status.phase.has_ended() {
                vertex.left += tasks.size();
            } else if status.phase != Phase::Succeeded {
                vertex.first_cause.get_or_insert(tasks.start);
            }
        }
        self.vertices.push(vertex);
    }

    fn add_edges(
        &mut self,
        workload: &Workload,
        known: Known<'_>,
        group: GroupId,
        consequences: &mut Vec<Consequence>,
    ) {
        let inputs = &workload.groups[group].after;
        let links = inputs.iter().filter(|(wait, _)| *wait == Wait::Each);
        self.vertices[group].incoming_links = links.count() as u32;
        // This stand-in for an input keeps the group's tasks back until all its edges are there.
        self.vertices[group].unmet_inputs = 1;

        for &(wait, input) in inputs {
            if wait == Wait::Each {
                self.add_link(workload, known, input, group, consequences);
            } else {
                self.add_dependant(workload, input, Dependant { group, wait }, consequences);
            }
        }

        let is_left = |position: &Position| {
            !known
                .ledger
                .status(workload.ids.id(*position))
                .phase
                .has_ended()
        };
        self.vertices[group].linked.retain(is_left);
        self.meet_input(group, consequences);
    }

    fn add_dependant(
        &mut self,
        workload: &Workload,
        input: GroupId,
        dependant: Dependant,
        consequences: &mut Vec<Consequence>,
    ) {
        self.has_after_any |= dependant.wait == Wait::End;
        let input = &mut self.vertices[input];
        input.dependants.push(dependant);

        let mut is_met = input.left == 0;
        if dependant.wait == Wait::Success
            && let Some(cause) = input.first_cause
        {
            let positions = workload.groups[dependant.group].positions.clone();
            consequences.push(Consequence::Skip { positions, cause });
            is_met = false;
        }
        if !is_met {
            self.vertices[dependant.group].unmet_inputs += 1;
        }
    }

    /// Adds a link, and passes over it the ends that are known already.
    fn add_link(
        &mut self,
        workload: &Workload,
        known: Known<'_>,
        producers: GroupId,
        consumers: GroupId,
        consequences: &mut Vec<Consequence>,
    ) {
        let sweep_of = |group: GroupId| &workload.groups[group].spec.sweep;
        let mut link = Link {
            consumers,
            pairing: Pairing::new(sweep_of(producers), sweep_of(consumers)),
            succeeded: HashMap::new(),
            skipped: HashSet::new(),
        };

        if self.left(consumers) > 0 {
            let ended = known
                .statuses(workload, producers)
                .filter(|(_, status)| status.phase.has_ended());
            for (tasks, status) in ended {
                let positions = workload
                    .ids
                    .positions_of(tasks.clone())
                    .flat_map(|positions| positions.iter());
                for (task, position) in tasks.iter().zip(positions) {
                    if known.provisional.contains(&task) {
                        continue;
                    }
                    let end = match status.phase {
                        Phase::Succeeded => End::Succeeded,
                        _ => End::Unsuccessful { cause: task },
                    };
                    self.pass_over(&mut link, workload, position, end, consequences);
                }
            }
        }
        self.vertices[producers].links.push(link);
    }

    /// Producers swap ranks among themselves, to run in the order that their consumers need them.
    fn rank_producers(&mut self, workload: &Workload, groups: Range<GroupId>) {
        let in_file_order: Vec<GroupId> = groups
            .iter()
            .filter(|&group| self.is_awaited(group))
            .collect();
        if in_file_order.is_empty() {
            return;
        }
        // A file with a cycle is refused before it gets here. File order would do for it too.
        let Ok(mut needed_first) = workload.in_dependency_order(groups) else {
            return;
        };

        needed_first.retain(|&group| self.is_awaited(group));
        for (group, rank) in needed_first.into_iter().zip(in_file_order) {
            self.vertices[group].rank = rank.0;
        }
    }

    /// These tasks of `group` have ended for good.
    pub fn ended(
        &mut self,
        workload: &Workload,
        group: GroupId,
        positions: Range<Position>,
        end: End,
        consequences: &mut Vec<Consequence>,
    ) {
        let mut links = std::mem::take(&mut self.vertices[group].links);
        for link in &mut links {
            if self.left(link.consumers) > 0 {
                for position in positions.iter() {
                    self.pass_over(link, workload, position, end, consequences);
                }
            }
        }
        self.vertices[group].links = links;

        let vertex = &mut self.vertices[group];
        debug_assert!(
            positions.size() <= vertex.left,
            "a task of group {group} ends twice"
        );
        vertex.left = vertex.left.saturating_sub(positions.size());

        if let End::Unsuccessful { cause } = end
            && vertex.first_cause.is_none()
        {
            vertex.first_cause = Some(cause);
            for dependant in &vertex.dependants {
                if dependant.wait == Wait::Success {
                    let positions = workload.groups[dependant.group].positions.clone();
                    consequences.push(Consequence::Skip { positions, cause });
                }
            }
        }

        if vertex.left == 0 {
            let has_succeeded = vertex.first_cause.is_none();
            for dependant in vertex.dependants.clone() {
                if has_succeeded || dependant.wait == Wait::End {
                    self.meet_input(dependant.group, consequences);
                }
            }
        }
    }

    /// One of the whole groups that `group` waits for is done.
    fn meet_input(&mut self, group: GroupId, consequences: &mut Vec<Consequence>) {
        let vertex = &mut self.vertices[group];
        vertex.unmet_inputs = vertex.unmet_inputs.saturating_sub(1);
        if vertex.unmet_inputs > 0 || vertex.left == 0 {
            return;
        }

        if vertex.incoming_links == 0 {
            consequences.push(Consequence::Open(group));
        }
        for position in std::mem::take(&mut vertex.linked) {
            consequences.push(Consequence::Release(group, position));
        }
    }

    /// Passes the end of one producer on to its consumers.
    fn pass_over(
        &mut self,
        link: &mut Link,
        workload: &Workload,
        producer: Position,
        end: End,
        consequences: &mut Vec<Consequence>,
    ) {
        let Some(key) = link.count(workload, producer, end) else {
            return;
        };
        let group = link.consumers;
        let combinations = link
            .pairing
            .consumers
            .combinations_with(&workload.groups[group].spec.sweep, &key);
        let consumers = combinations
            .into_iter()
            .flat_map(|combination| workload.with_combination(group, combination));

        let vertex = &mut self.vertices[group];
        for consumer in consumers {
            let met = vertex.links_met.remove(&consumer).unwrap_or(0) + 1;
            if let End::Unsuccessful { cause } = end {
                consequences.push(Consequence::Skip {
                    positions: consumer.alone(),
                    cause,
                });
            } else if met < vertex.incoming_links {
                vertex.links_met.insert(consumer, met);
            } else if vertex.unmet_inputs > 0 {
                vertex.linked.push(consumer);
            } else {
                consequences.push(Consequence::Release(group, consumer));
            }
        }
    }
}
