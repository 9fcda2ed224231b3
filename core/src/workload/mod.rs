//! Pure: no clock, file, variable, thread, socket or process.
//!
//! What there is to do: groups of commands, repeated over sweeps and tied by dependencies.
//!
//! A task is never stored. It has a *position*, its place in file order, from which its group, line
//! and variables follow by arithmetic, and an *id*, which it keeps when the file is edited.

pub mod cells;
pub mod disbatch;
pub mod weave;

pub mod id_map;
pub mod placeholder;
pub mod prelude;
pub mod sweep;
pub mod template;
pub mod varying;

pub mod row_index;

pub mod group;
pub mod pairing;
pub mod sharing;

mod numbering;
mod order;
mod overlap;

pub mod check;
pub mod edits;
pub mod identity;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use bstr::BString;
use rangemap::RangeSet;

use self::group::{Line, Spec, Submission, TaskInput, Wait};
use self::id_map::IdMap;
use self::prelude::Prelude;
use self::sharing::Shared;
use self::varying::PathPattern;
use crate::format::fingerprint;
use crate::ids::{GroupId, IdRange, IdSet, Position, RunId, TaskId};
use crate::job::{FIRST_ELEMENT, JobIds};
use crate::task::{Attempt, Command, Stream, Task, Variable, is_listed};

pub const MAX_TASKS: u32 = 100_000_000;

/// A group in its place among the others.
#[derive(Debug)]
pub struct TaskGroup {
    pub name: Option<String>,
    pub spec: Arc<Spec>,
    /// That of its whole file.
    pub prelude: Arc<Prelude>,
    pub positions: Range<Position>,
    /// Its lines' indices among all lines.
    pub lines: Range<u32>,
    pub after: Vec<(Wait, GroupId)>,
    /// Single tasks of larger groups that it waits for.
    pub after_tasks: Vec<(Wait, TaskId)>,
    /// It came from `hqt add`, not from the task file.
    pub added: bool,
}

impl TaskGroup {
    /// The combinations at these of its positions, line by line.
    pub fn combinations_at(&self, positions: Range<Position>) -> impl Iterator<Item = Range<u32>> {
        let repeats = self.spec.sweep.count().max(1);
        let start = positions.start - self.positions.start;
        let end = positions.end - self.positions.start;
        (start / repeats..end.div_ceil(repeats)).map(move |line| {
            let first = line * repeats;
            start.saturating_sub(first)..(end - first).min(repeats)
        })
    }

    /// The positions of its tasks that have one of these combinations, in any line.
    pub fn positions_with(&self, combinations: &RangeSet<u32>) -> RangeSet<Position> {
        let repeats = self.spec.sweep.count();
        let mut positions = RangeSet::new();
        for range in combinations.iter() {
            for line in 0..self.lines.len() as u32 {
                let first = self.positions.start + line * repeats;
                positions.insert(first + range.start..first + range.end);
            }
        }
        positions
    }

    /// A hash of all that identifies a line's tasks, except for their combination of the sweep.
    pub fn line_hash(&self, line: &Line) -> u64 {
        let files = self.spec.varying.files.each_ref();
        let place = self
            .spec
            .disbatch
            .and_then(|it| it.place_that_matters(&line.command, line.number));
        fingerprint::in_context(
            fingerprint::at_place(self.spec.line_hash(line), place),
            self.prelude.definitions_above(line.number),
            &files.map(|file| file.as_ref().map(PathPattern::text)),
        )
    }

    /// An edit of a file's array may remove its first element, and its id stays all the same.
    fn add_array_variable(&self, origin: Origin, task: TaskId, variables: &mut Vec<Variable>) {
        if self
            .spec
            .profile
            .job
            .as_ref()
            .is_some_and(|job| job.is_array)
        {
            let first = if self.added {
                task - TaskId(origin.combination)
            } else {
                TaskId::FIRST.0
            };
            variables.push((FIRST_ELEMENT.to_owned(), first.to_string().into()));
        }
    }

    pub fn task(&self, line: &Line, origin: Origin, attempt: Attempt) -> Task {
        let spec = &self.spec;
        let mut variables = spec.variables_of(origin.combination);
        let swept = &variables[spec.variables.len()..];
        let fingerprint = fingerprint::of_task(self.line_hash(line), swept);
        let command = match (&spec.template, &line.command) {
            (Some(template), Command::Shell(entry)) => {
                template.fill(entry, attempt.task, &mut variables)
            }
            (Some(template), Command::Words(words)) if !words.is_empty() => {
                template.fill_columns(&words[0], &words[1..], attempt.task, &mut variables)
            }
            (_, command) => command.clone(),
        };
        let (script, command) = match spec.script_and_words(line) {
            Some((script, words)) => (Some(script.clone()), Command::Words(words.to_vec())),
            None => (None, command),
        };
        self.add_array_variable(origin, attempt.task, &mut variables);
        if let Some(disbatch) = spec.disbatch {
            let index = (origin.line - self.lines.start) * spec.sweep.count() + origin.combination;
            disbatch.add_variables(
                index,
                line.number,
                spec.need_of(origin.combination).cpus,
                &mut variables,
            );
        }
        Task {
            attempt,
            fingerprint,
            command,
            script,
            node_step: self.prelude.node_step_above(line.number),
            own_steps: self.prelude.task_steps_above(line.number, &variables),
            variables,
        }
    }
}

/// Where a submission comes from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    TaskFile,
    Addition,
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
    /// The hash of each request that may be repeated, and the tasks that it has added.
    requests: HashMap<String, (u64, Range<TaskId>)>,
    /// Added tasks mostly have the same options and environment, which are then kept once.
    last_spec: Option<Arc<Spec>>,
    shared: Shared,
}

impl Workload {
    pub fn count(&self) -> u32 {
        self.positions().size()
    }

    pub fn positions(&self) -> Range<Position> {
        let last = self.groups.last();
        Position(0)..last.map_or(Position(0), |group| group.positions.end)
    }

    pub fn group_ids(&self) -> Range<GroupId> {
        GroupId(0)..GroupId(self.groups.len() as u32)
    }

    pub fn line_count(&self) -> u32 {
        self.groups.last().map_or(0, |group| group.lines.end)
    }

    /// Puts the task file's groups after those that are here.
    pub fn append_file(&mut self, submission: Submission) -> Range<GroupId> {
        self.append_from(submission, Source::TaskFile)
    }

    /// Puts the groups of one `hqt add` after those that are here.
    pub fn append_added(&mut self, submission: Submission) -> Range<GroupId> {
        self.append_from(submission, Source::Addition)
    }

    /// A dependency on a name that is not here is dropped. That happens when the file has lost a
    /// group that an added task waited for.
    fn append_from(&mut self, submission: Submission, source: Source) -> Range<GroupId> {
        let first = self.group_ids().end;
        self.ids
            .append(self.positions().end, &submission.ids, &submission.weaves);
        if let (Some(request), Some(ids)) = (submission.request, submission.ids.first()) {
            self.requests
                .insert(request.name, (request.hash, ids.id..ids.id + ids.length));
        }
        let specs = self.share(submission.specs);
        // A group may wait for one further down, so all names come first.
        for (id, group) in (first..GroupId::MAX).iter().zip(&submission.groups) {
            if let Some(name) = &group.name {
                self.names.entry(name.clone()).or_insert(id);
            }
        }

        for group in submission.groups {
            let spec = specs.get(group.spec as usize).cloned().unwrap_or_else(|| {
                tracing::error!(group.line_number, "a group has no options");
                debug_assert!(false, "submissions are checked when they are read");
                Arc::default()
            });
            let position = self.positions().end;
            let line = self.line_count();
            let mut after = Vec::new();
            let mut after_tasks = Vec::new();
            for (wait, name) in &group.after {
                if let Some(input) = self.named(name) {
                    after.push((*wait, input));
                }
            }
            for input in &group.after_tasks {
                match self.group_meant_by(input) {
                    Some(whole) => after.push((input.wait, whole)),
                    None => after_tasks.push((input.wait, input.task)),
                }
            }
            self.groups.push(TaskGroup {
                name: group.name,
                positions: position..position + group.lines * spec.sweep.count(),
                lines: line..line + group.lines,
                after,
                after_tasks,
                spec,
                prelude: Arc::clone(&submission.prelude),
                added: source == Source::Addition,
            });
        }
        first..self.group_ids().end
    }

    /// The group that `input` waits for, if that is all of one.
    pub fn group_meant_by(&self, input: &TaskInput) -> Option<GroupId> {
        let position = self
            .ids
            .position(input.task)
            .filter(|&it| it < self.positions().end)?;
        let group = self.origin(position).group;
        (input.is_for_group || self.groups[group].positions.size() == 1).then_some(group)
    }

    /// The hash of the request with this name, and the tasks that it has added.
    pub fn request(&self, name: &str) -> Option<&(u64, Range<TaskId>)> {
        self.requests.get(name)
    }

    fn share(&mut self, specs: Vec<Spec>) -> Vec<Arc<Spec>> {
        let share = |mut spec| match &self.last_spec {
            Some(last) if **last == spec => Arc::clone(last),
            _ => {
                self.shared.adopt(&mut spec);
                Arc::new(spec)
            }
        };
        let specs: Vec<Arc<Spec>> = specs.into_iter().map(share).collect();
        self.last_spec = specs.last().cloned();
        specs
    }

    /// The directory of the task file's first task.
    pub fn first_folder(&self) -> Option<&BString> {
        let first = self.groups.first().filter(|group| !group.added)?;
        Some(&first.spec.profile.cwd)
    }

    /// The variables that tell its tasks apart, in the order in which they first occur. The columns
    /// of `--colsep` are not among them.
    pub fn variable_names(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        let mut names = Vec::new();
        for TaskGroup { spec, .. } in &self.groups {
            let fixed = spec
                .variables
                .iter()
                .filter(|it| is_listed(it))
                .map(|(name, _)| name.as_str());
            let swept = spec.sweep.names().map(String::as_str);
            let entry = spec.template.as_ref().map(|_| placeholder::ENTRY_VARIABLE);
            let new = fixed
                .chain(swept)
                .chain(entry)
                .filter(|name| seen.insert(*name));
            names.extend(new.map(str::to_owned));
        }
        names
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
        let offset = position - positions.start;
        let repeats = spec.sweep.count();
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

    /// The file that a task of `run` writes `stream` to when it is on `node`, if it has one.
    pub fn file_of(&self, task: TaskId, stream: Stream, run: RunId, node: &str) -> Option<BString> {
        let origin = self.origin_of(task)?;
        let group = &self.groups[origin.group];
        let mut variables = group.spec.variables_of(origin.combination);
        if let Some(pattern) = group.spec.varying.file(stream) {
            return Some(pattern.fill(task, &variables));
        }
        group.add_array_variable(origin, task, &mut variables);
        let identity = JobIds::of(run).identity(task, &variables);
        group.spec.profile.job.as_ref()?.files_of(identity, node)[stream as usize].take()
    }

    pub fn ids_of(&self, group: GroupId) -> impl Iterator<Item = Range<TaskId>> {
        self.ids.ids_in(self.groups[group].positions.clone())
    }

    /// The ids of a group's tasks that have one of these combinations.
    pub fn ids_with(&self, group: GroupId, combinations: &RangeSet<u32>) -> IdSet {
        let positions = self.groups[group].positions_with(combinations).into_iter();
        positions.flat_map(|range| self.ids.ids_in(range)).collect()
    }

    pub fn added_ids(&self) -> IdSet {
        let first = self.groups.iter().find(|group| group.added);
        let start = first.map_or(self.positions().end, |group| group.positions.start);
        self.ids.ids_in(start..self.positions().end).collect()
    }

    pub fn all_ids(&self) -> IdSet {
        self.ids.ids_in(self.positions()).collect()
    }

    /// The last `groups`, each after all among them that it waits for; or else a cycle, in which
    /// each waits for the next.
    pub fn in_dependency_order(
        &self,
        groups: Range<GroupId>,
    ) -> Result<Vec<GroupId>, Vec<GroupId>> {
        order::sort(&self.groups, groups)
    }
}
