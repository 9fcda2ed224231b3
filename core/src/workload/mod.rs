//! What there is to do: groups of commands, repeated over sweeps and tied by dependencies.
//!
//! A task is never stored. It has a *position*, its place in file order, from which its group, line
//! and variables follow by arithmetic, and an *id*, which it keeps when the file is edited.

pub mod id_map;
pub mod sweep;
pub mod template;

pub mod group;
pub mod pairing;

pub mod check;
pub mod edits;
pub mod identity;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use self::group::{Group, Spec, Submission, Wait};
use crate::ids::{GroupId, IdRange, IdSet, Position, TaskId};
use crate::workload::id_map::IdMap;

pub const MAX_TASKS: u32 = 100_000_000;

/// A group in its place among the others.
#[derive(Debug)]
pub struct TaskGroup {
    pub name: Option<String>,
    pub spec: Arc<Spec>,
    pub positions: Range<Position>,
    /// Its lines' indices among all lines.
    pub lines: Range<u32>,
    pub after: Vec<(Wait, GroupId)>,
    /// It came from `hqt add`, not from the task file.
    pub added: bool,
}

/// Where a task comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub group: GroupId,
    pub line: u32,
    /// Which combination of the group's sweep.
    pub combination: u32,
}

#[derive(Debug, Default)]
pub struct Workload {
    pub groups: Vec<TaskGroup>,
    pub ids: IdMap,
    names: HashMap<String, GroupId>,
    /// Added tasks mostly have the same options and environment, which are then kept once.
    last_spec: Option<Arc<Spec>>,
}

impl Workload {
    pub fn count(&self) -> u32 {
        self.positions().size()
    }

    pub fn positions(&self) -> Range<Position> {
        Position(0)
            ..self
                .groups
                .last()
                .map_or(Position(0), |group| group.positions.end)
    }

    pub fn group_ids(&self) -> Range<GroupId> {
        GroupId(0)..GroupId(self.groups.len() as u32)
    }

    pub fn line_count(&self) -> u32 {
        self.groups.last().map_or(0, |group| group.lines.end)
    }

    /// Puts a part's groups after those that are here. A dependency on a name that is not here, as
    /// when the file has lost a group that an added task waited for, is dropped.
    pub fn append(&mut self, submission: Submission, added: bool) -> Range<GroupId> {
        let first = self.group_ids().end;
        self.ids.append(self.positions().end, &submission.ids);
        let share = |spec: Spec| {
            self.last_spec
                .clone()
                .filter(|last| **last == spec)
                .unwrap_or_else(|| Arc::new(spec))
        };
        let specs: Vec<Arc<Spec>> = submission.specs.into_iter().map(share).collect();
        self.last_spec = specs.last().cloned();
        let named = (first..GroupId::MAX)
            .iter()
            .zip(&submission.groups)
            .filter_map(|(id, group)| Some((group.name.clone()?, id)));
        named.for_each(|(name, id)| _ = self.names.entry(name).or_insert(id));

        for Group {
            name,
            spec,
            lines,
            after,
            ..
        } in submission.groups
        {
            let spec = specs.get(spec as usize).cloned().unwrap_or_default();
            let (position, line) = (self.positions().end, self.line_count());
            self.groups.push(TaskGroup {
                name,
                positions: position..position + lines * spec.sweep.count(),
                lines: line..line + lines,
                after: after
                    .iter()
                    .filter_map(|(wait, name)| Some((*wait, self.named(name)?)))
                    .collect(),
                spec,
                added,
            });
        }
        first..self.group_ids().end
    }

    pub fn named(&self, name: &str) -> Option<GroupId> {
        self.names.get(name).copied()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.keys().map(String::as_str)
    }

    /// `position` must be below [`count`](Self::count).
    pub fn origin(&self, position: Position) -> Origin {
        let groups_before = self
            .groups
            .partition_point(|group| group.positions.end <= position);
        let group = GroupId(groups_before as u32);
        let TaskGroup {
            positions,
            lines,
            spec,
            ..
        } = &self.groups[group];
        let (offset, repeats) = (position - positions.start, spec.sweep.count());
        Origin {
            group,
            line: lines.start + offset / repeats,
            combination: offset % repeats,
        }
    }

    pub fn origin_of(&self, task: TaskId) -> Option<Origin> {
        self.ids
            .position(task)
            .map(|position| self.origin(position))
    }

    /// The positions of a group's tasks that have this combination, one for each line.
    pub fn with_combination(
        &self,
        group: GroupId,
        combination: u32,
    ) -> impl Iterator<Item = Position> + use<> {
        let TaskGroup {
            positions, spec, ..
        } = &self.groups[group];
        positions
            .iter()
            .skip(combination as usize)
            .step_by(spec.sweep.count() as usize)
    }

    pub fn ids_of(&self, group: GroupId) -> impl Iterator<Item = Range<TaskId>> {
        self.ids.ids_in(self.groups[group].positions.clone())
    }

    pub fn all_ids(&self) -> IdSet {
        self.ids.ids_in(self.positions()).collect()
    }

    /// The `groups`, each after all among them that it waits for and otherwise as their consumers
    /// need them; or else a cycle, in which each waits for the next.
    pub fn in_dependency_order(
        &self,
        groups: Range<GroupId>,
    ) -> Result<Vec<GroupId>, Vec<GroupId>> {
        #[derive(Clone, Copy, PartialEq)]
        enum Mark {
            New,
            Open,
            Done,
        }
        let first = groups.start;
        let index = |group: GroupId| (group - first) as usize;
        let mut is_needed = vec![false; groups.size() as usize];
        let inputs = |group: GroupId| {
            self.groups[group]
                .after
                .iter()
                .map(|&(_, input)| input)
                .filter(move |&input| input >= first)
        };
        groups
            .iter()
            .flat_map(inputs)
            .for_each(|input| is_needed[index(input)] = true);

        let (mut marks, mut order) = (
            vec![Mark::New; groups.size() as usize],
            Vec::with_capacity(groups.size() as usize),
        );
        // Only a cycle leaves groups that no final consumer leads to.
        for root in groups
            .iter()
            .filter(|group| !is_needed[index(*group)])
            .chain(groups.iter())
        {
            let mut path = Vec::new();
            let mut next = Some(root);
            loop {
                match next.map(|group| (group, marks[index(group)])) {
                    Some((group, Mark::New)) => {
                        marks[index(group)] = Mark::Open;
                        path.push((group, inputs(group)));
                    }
                    Some((group, Mark::Open)) => {
                        return Err(path
                            .iter()
                            .map(|(step, _)| *step)
                            .skip_while(|&step| step != group)
                            .collect());
                    }
                    Some((_, Mark::Done)) => {}
                    None => {
                        if let Some((group, _)) = path.pop() {
                            marks[index(group)] = Mark::Done;
                            order.push(group);
                        }
                    }
                }
                let Some((_, inputs)) = path.last_mut() else {
                    break;
                };
                next = inputs.next();
            }
        }
        Ok(order)
    }
}
