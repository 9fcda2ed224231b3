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
//! - A group may also wait for single tasks of a larger one. Each such task has a list of its *watchers*.
//!
//! A task may run once all its links and all its group's inputs are met. The graph only reports
//! [`Consequence`]s. A skip is an end too, which the caller reports back in turn.

use std::collections::BTreeMap;
use std::ops::Range;

use hqt_core::ids::{GroupId, IdRange, IdSet, Position, TaskId, all_in};
use hqt_core::ledger::{Ledger, Phase, TaskStatus};
use hqt_core::workload::Workload;
use hqt_core::workload::group::Wait;
use hqt_core::workload::row_index::RowIndexes;
use rangemap::RangeSet;

use super::links::{Link, Tally};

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
    /// These tasks may run.
    Release(GroupId, Range<Position>),
    /// These tasks can never run, because of the task `cause`.
    Skip {
        positions: Range<Position>,
        cause: TaskId,
    },
}

#[derive(Clone, Copy)]
struct Dependant {
    group: GroupId,
    wait: Wait,
}

impl Dependant {
    fn skip(self, workload: &Workload, cause: TaskId) -> Consequence {
        let positions = workload.groups[self.group].positions.clone();
        Consequence::Skip { positions, cause }
    }
}

fn first_task_of(workload: &Workload, group: GroupId) -> TaskId {
    workload.ids_of(group).next().unwrap_or_default().start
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
    links_met: Tally<Position>,
    /// Tasks whose links are all met, and which wait only for `unmet_inputs` to reach 0.
    linked: RangeSet<Position>,
}

#[derive(Default)]
pub struct Graph {
    vertices: Vec<Vertex>,
    watchers: BTreeMap<Position, Vec<Dependant>>,
    indexes: RowIndexes,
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

    /// The tasks of `group` that have ended for good. One that has run is the cause of its own
    /// skips. Of those that were ended together without running, the first stands for all.
    fn ends(self, workload: &Workload, group: GroupId) -> Vec<(Range<Position>, End)> {
        let mut ends = Vec::new();
        let mut succeeded = IdSet::new();
        let mut add_failed = |tasks: Range<TaskId>| {
            let end = End::Unsuccessful { cause: tasks.start };
            let positions = workload.ids.positions_of(&all_in(tasks));
            ends.extend(positions.into_iter().map(|at| (at, end)));
        };
        for (tasks, status) in self.statuses(workload, group) {
            for tasks in self.provisional.gaps(&tasks) {
                if status.phase == Phase::Succeeded {
                    succeeded.insert(tasks);
                } else if status.phase.has_ended() && status.began {
                    for task in tasks.iter() {
                        add_failed(task.alone());
                    }
                } else if status.phase.has_ended() {
                    add_failed(tasks);
                }
            }
        }
        let succeeded = workload.ids.positions_of(&succeeded);
        ends.extend(succeeded.into_iter().map(|at| (at, End::Succeeded)));
        ends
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

    /// Whether some of its tasks may still be waiting for others.
    pub fn is_blocked(&self, group: GroupId) -> bool {
        let vertex = &self.vertices[group];
        vertex.unmet_inputs > 0 || vertex.incoming_links > 0
    }

    /// Whether a failure can let a task run.
    pub fn has_after_any(&self) -> bool {
        self.has_after_any
    }

    /// How to nest a group's sweep so that its consumers can start soonest, if it has any.
    pub fn nesting(&self, group: GroupId) -> Option<Vec<usize>> {
        self.vertices[group].links.first().map(Link::nesting)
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

        for &(wait, task) in &workload.groups[group].after_tasks {
            self.add_watcher(
                workload,
                known,
                task,
                Dependant { group, wait },
                consequences,
            );
        }

        let linked = &mut self.vertices[group].linked;
        if !linked.is_empty() {
            let statuses = known.statuses(workload, group);
            let ended = statuses.filter(|(_, status)| status.phase.has_ended());
            for positions in workload
                .ids
                .positions_of(&ended.map(|(tasks, _)| tasks).collect())
            {
                linked.remove(positions);
            }
        }
        self.meet_input(group, consequences);
    }

    fn add_dependant(
        &mut self,
        workload: &Workload,
        input: GroupId,
        dependant: Dependant,
        consequences: &mut Vec<Consequence>,
    ) {
        self.has_after_any |= dependant.wait != Wait::Success;
        let group = input;
        let input = &mut self.vertices[group];
        input.dependants.push(dependant);

        let mut is_met = input.left == 0;
        if dependant.wait == Wait::Success
            && let Some(cause) = input.first_cause
        {
            consequences.push(dependant.skip(workload, cause));
            is_met = false;
        }
        if is_met && dependant.wait == Wait::Failure && input.first_cause.is_none() {
            consequences.push(dependant.skip(workload, first_task_of(workload, group)));
            is_met = false;
        }
        if !is_met {
            self.vertices[dependant.group].unmet_inputs += 1;
        }
    }

    /// A task that an edit has removed is not waited for.
    fn add_watcher(
        &mut self,
        workload: &Workload,
        known: Known<'_>,
        task: TaskId,
        watcher: Dependant,
        consequences: &mut Vec<Consequence>,
    ) {
        let Some(position) = workload.ids.position(task) else {
            return;
        };
        self.has_after_any |= watcher.wait != Wait::Success;
        self.vertices[watcher.group].unmet_inputs += 1;
        let end = match known.ledger.status(task).phase {
            phase if !phase.has_ended() || known.provisional.contains(&task) => {
                return self.watchers.entry(position).or_default().push(watcher);
            }
            Phase::Succeeded => End::Succeeded,
            _ => End::Unsuccessful { cause: task },
        };
        self.tell_watcher(workload, task, end, watcher, consequences);
    }

    fn tell_watcher(
        &mut self,
        workload: &Workload,
        task: TaskId,
        end: End,
        watcher: Dependant,
        consequences: &mut Vec<Consequence>,
    ) {
        match (watcher.wait, end) {
            (Wait::Success | Wait::Each, End::Unsuccessful { cause }) => {
                consequences.push(watcher.skip(workload, cause))
            }
            (Wait::Failure, End::Succeeded) => consequences.push(watcher.skip(workload, task)),
            _ => self.meet_input(watcher.group, consequences),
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
        let mut link = Link::new(workload, producers, consumers, &mut self.indexes);
        if self.left(consumers) > 0 {
            for (positions, end) in known.ends(workload, producers) {
                self.pass_over(&mut link, workload, positions, end, consequences);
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
        while let Some((&position, _)) = self.watchers.range(positions.clone()).next() {
            for watcher in self.watchers.remove(&position).unwrap_or_default() {
                self.tell_watcher(
                    workload,
                    workload.ids.id(position),
                    end,
                    watcher,
                    consequences,
                );
            }
        }

        let mut links = std::mem::take(&mut self.vertices[group].links);
        for link in &mut links {
            if self.left(link.consumers) > 0 {
                self.pass_over(link, workload, positions.clone(), end, consequences);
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
                    consequences.push(dependant.skip(workload, cause));
                }
            }
        }

        if vertex.left == 0 {
            let has_succeeded = vertex.first_cause.is_none();
            for dependant in vertex.dependants.clone() {
                match (dependant.wait, has_succeeded) {
                    (Wait::Success | Wait::Each, false) => {}
                    (Wait::Failure, true) => {
                        consequences.push(dependant.skip(workload, first_task_of(workload, group)))
                    }
                    _ => self.meet_input(dependant.group, consequences),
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
        for positions in std::mem::take(&mut vertex.linked) {
            consequences.push(Consequence::Release(group, positions));
        }
    }

    /// Passes the end of some producers on to their consumers.
    fn pass_over(
        &mut self,
        link: &mut Link,
        workload: &Workload,
        producers: Range<Position>,
        end: End,
        consequences: &mut Vec<Consequence>,
    ) {
        let group = link.consumers;
        let vertex = &mut self.vertices[group];
        if let End::Unsuccessful { cause } = end {
            for positions in link.fail(workload, producers) {
                vertex.links_met.forget(positions.clone());
                consequences.push(Consequence::Skip { positions, cause });
            }
            return;
        }

        for consumers in link.succeed(workload, producers) {
            for positions in vertex.links_met.add(consumers, 1, vertex.incoming_links) {
                if vertex.unmet_inputs > 0 {
                    vertex.linked.insert(positions);
                } else {
                    consequences.push(Consequence::Release(group, positions));
                }
            }
        }
    }
}
