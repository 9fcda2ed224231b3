//! Groups and their lines, as a task file or `hqt add` submits them.

use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::MAX_TASKS;
use super::disbatch::DisBatch;
use super::id_map::{IdRun, count_numbered};
use super::prelude::Prelude;
use super::sweep::Sweep;
use super::template::Template;
use super::varying::{PathPattern, Varying};
use super::weave::Weave;
use crate::format::fingerprint::{self, LineIdentity};
use crate::ids::{IdRange, IdSet, Position, TaskId};
use crate::job;
use crate::size::Size;
use crate::task::{Command, Profile, Resources, Stream, Task, Variable};

/// All that a group's options say about its tasks, other than what they wait for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    /// Where the tasks differ in size, this has the smallest.
    pub profile: Arc<Profile>,
    pub varying: Varying,
    pub sweep: Sweep,
    /// From `--env`.
    pub variables: Vec<Variable>,
    /// With this, the lines are data.
    pub template: Option<Template>,
    pub retries: u32,
    pub time_request: Option<Duration>,
    /// How much a task takes of each pool.
    pub pools: Vec<(String, u32)>,
    pub disbatch: Option<DisBatch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Wait {
    /// For all of a group to succeed.
    Success,
    /// For all of a group to end.
    End,
    /// For those of a group's tasks that have the same variables to succeed.
    Each,
    /// For all of a group to end, and not all of it well.
    Failure,
}

/// A dependency on what the run has already, by id.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskInput {
    pub wait: Wait,
    pub task: TaskId,
    /// It stands for its whole group, as an array's id does.
    pub is_for_group: bool,
}

/// Recognises a request to add tasks when it is repeated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestKey {
    pub name: String,
    /// Of all that it says.
    pub hash: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub name: Option<String>,
    /// Where it is opened in the file.
    pub line_number: u32,
    /// An index into the submission's specs.
    pub spec: u32,
    pub lines: u32,
    pub after: Vec<(Wait, String)>,
    pub after_tasks: Vec<TaskInput>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub number: u32,
    /// For a group with a template, the entry as a [`Command::Shell`], or as words the entry and then
    /// its columns.
    pub command: Command,
}

/// Lines that are stored together. The first has the index `first` among all of the run's lines.
#[derive(Clone, Debug, PartialEq)]
pub struct LineBlock {
    pub first: u32,
    pub lines: Vec<Line>,
}

/// The tasks of one version of the task file, or of one `hqt add`, without their lines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    /// The file, as the user named it.
    pub source: BString,
    pub prelude: Arc<Prelude>,
    #[serde(with = "crate::workload::sharing")]
    pub specs: Vec<Spec>,
    pub groups: Vec<Group>,
    pub ids: Vec<IdRun>,
    /// The ids of the positions that `ids` leaves out.
    pub weaves: Vec<Weave>,
    pub request: Option<RequestKey>,
}

impl Group {
    pub fn waits(&self) -> bool {
        !self.after.is_empty() || !self.after_tasks.is_empty()
    }
}

impl LineBlock {
    /// The line with this index among all of the run's, if it is in this block.
    pub fn get(&self, index: u32) -> Option<&Line> {
        self.lines.get(index.checked_sub(self.first)? as usize)
    }

    /// About how many bytes of memory it takes.
    pub fn memory_size(&self) -> usize {
        const BESIDE_TEXT: usize = 64;
        let sizes = self.lines.iter().map(|line| line.command.text_size());
        sizes.map(|size| size + BESIDE_TEXT).sum()
    }
}

fn identifying(command: &Command) -> fingerprint::Command<'_> {
    match command {
        Command::Shell(line) => fingerprint::Command::Shell(line.as_ref()),
        Command::Words(words) => fingerprint::Command::Words(words),
    }
}

impl Spec {
    /// A hash of a line's command, folder and `--env`.
    pub(super) fn line_hash(&self, line: &Line) -> u64 {
        let of_job = self
            .script_and_words(line)
            .zip(self.profile.job.as_ref())
            .map(|((script, words), job)| {
                // The script's name is left out, since it is as the user has typed it.
                Command::Words(
                    [
                        &[job::essence_of(script, job)],
                        words.get(1..).unwrap_or_default(),
                    ]
                    .concat(),
                )
            });
        fingerprint::of_line(&LineIdentity {
            command: identifying(of_job.as_ref().unwrap_or(&line.command)),
            template: self
                .template
                .as_ref()
                .map(|template| identifying(template.command())),
            cwd: self.profile.cwd.as_ref(),
            variables: &self.variables,
        })
    }

    /// For a job or a call, its [script](Task::script) and the words of its command.
    pub(super) fn script_and_words<'a>(
        &self,
        line: &'a Line,
    ) -> Option<(&'a BString, &'a [BString])> {
        match &line.command {
            Command::Words(words)
                if self.profile.job.is_some() || self.profile.worker.is_some() =>
            {
                words.split_first()
            }
            Command::Words(_) | Command::Shell(_) => None,
        }
    }

    /// How much time an allocation must have left for one of these tasks to start there.
    pub fn time_needed(&self) -> Option<Duration> {
        let warning = self.profile.warning.map(|warning| warning.before);
        self.time_request.max(warning)
    }

    /// The variables of `--env`, and then those of the sweep.
    pub fn variables_of(&self, combination: u32) -> Vec<Variable> {
        let mut variables = self.sweep.variables(combination);
        variables.reserve_exact(self.variables.len());
        variables.splice(..0, self.variables.iter().cloned());
        variables
    }

    /// What a task needs after it has run out of memory `shortages` times. `None` if `--mem` has no
    /// size for that.
    pub fn need_after(&self, combination: u32, shortages: u32) -> Option<Resources> {
        let Varying { cpus, memory, .. } = &self.varying;
        let mut need = self.profile.need;
        if memory.is_none() && shortages > 0 {
            return None;
        }
        if cpus.is_none() && memory.is_none() {
            return Some(need);
        }
        let variables = self.variables_of(combination);
        if let Some(cpus) = cpus {
            need.cpus = *cpus.get(&variables)?;
        }
        if let Some(memory) = memory {
            need.memory = *memory.get(&variables)?.get(shortages as usize)?;
        }
        Some(need)
    }

    /// What a task needs at first.
    pub fn need_of(&self, combination: u32) -> Resources {
        self.need_after(combination, 0).unwrap_or(self.profile.need)
    }

    /// A task's size at first.
    pub fn size_of(&self, combination: u32) -> Size {
        let mut shape = self.profile.shape;
        if let Some(ranks) = &self.varying.ranks {
            shape.ranks = ranks.get(&self.variables_of(combination)).copied();
        }
        Size {
            each: self.need_of(combination),
            shape,
        }
    }

    /// In each respect, the least that any task needs.
    pub fn smallest_size(&self) -> Size {
        Size {
            each: self.profile.need,
            shape: self.profile.shape,
        }
    }

    pub fn time_limit_of(&self, combination: u32) -> Option<Duration> {
        match &self.varying.time_limit {
            Some(limits) => limits.get(&self.variables_of(combination)).copied(),
            None => self.profile.time_limit,
        }
    }

    /// In each respect, the most that any task needs at first.
    pub fn largest_size(&self) -> Size {
        let mut need = self.profile.need;
        for &cpus in self.varying.cpus.iter().flat_map(|it| it.values.values()) {
            need.cpus = need.cpus.max(cpus);
        }
        for sizes in self.varying.memory.iter().flat_map(|it| it.values.values()) {
            need.memory = need.memory.max(sizes.first().copied().unwrap_or(0));
        }
        let mut shape = self.profile.shape;
        for &ranks in self.varying.ranks.iter().flat_map(|it| it.values.values()) {
            shape.ranks = shape.ranks.max(Some(ranks));
        }
        Size { each: need, shape }
    }

    /// The profile of one task, which is given `need`.
    pub fn profile_of(&self, task: &Task, need: Resources) -> Arc<Profile> {
        if self.varying.is_empty() && need == self.profile.need {
            return Arc::clone(&self.profile);
        }
        let fill = |path: &PathPattern| path.fill(task.attempt.task, &task.variables);
        let mut profile = Profile::clone(&self.profile);
        profile.need = need;
        if let Some(time_limit) = &self.varying.time_limit {
            profile.time_limit = time_limit.get(&task.variables).copied();
        }
        if let Some(ranks) = &self.varying.ranks {
            profile.shape.ranks = ranks.get(&task.variables).copied();
        }
        if let Some(cwd) = &self.varying.cwd {
            profile.cwd = fill(cwd);
        }
        profile.files = Stream::BOTH.map(|stream| self.varying.file(stream).map(fill));
        Arc::new(profile)
    }
}

impl Submission {
    /// The directory of its first task.
    pub fn first_folder(&self) -> Option<&BString> {
        Some(
            &self
                .specs
                .get(self.groups.first()?.spec as usize)?
                .profile
                .cwd,
        )
    }

    /// How many tasks it has. It must have been checked against the limit on tasks.
    pub fn count(&self) -> u32 {
        self.groups
            .iter()
            .map(|group| group.lines * self.specs[group.spec as usize].sweep.count())
            .sum()
    }

    /// Whether its parts fit each other and `line_count` stored lines, so that the arithmetic on
    /// positions is safe. Whatever is read from a file must pass this.
    pub fn is_consistent(&self, line_count: u64) -> bool {
        let mut lines = 0;
        let mut tasks = 0;
        for group in &self.groups {
            let spec = self.specs.get(group.spec as usize);
            let Some(repeats) = spec.and_then(|spec| spec.sweep.checked_count()) else {
                return false;
            };
            lines += u64::from(group.lines);
            tasks += u64::from(group.lines) * u64::from(repeats);
            if tasks.max(lines) > u64::from(MAX_TASKS) {
                return false;
            }
        }

        let numbered = count_numbered(&self.ids, &self.weaves);
        lines == line_count && numbered.map(u64::from) == Some(tasks)
    }

    /// Numbers the tasks in order, with the lowest ids that are not `taken`.
    pub fn number_around(&mut self, taken: &IdSet) {
        let count = self.count();
        let mut position = Position(0);
        self.ids.clear();
        self.weaves.clear();
        for free in taken.gaps(&(TaskId::FIRST..TaskId::MAX)) {
            let length = free.size().min(count - position.0);
            IdRun {
                position,
                id: free.start,
                length,
            }
            .push_onto(&mut self.ids);
            position += length;
        }
    }

    /// Numbers the tasks in order, from `first`.
    pub fn number_from(&mut self, first: TaskId) {
        self.ids.clear();
        self.weaves.clear();
        IdRun {
            position: Position(0),
            id: first,
            length: self.count(),
        }
        .push_onto(&mut self.ids);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::sweep::Dimension;

    fn numbers(count: u32) -> Dimension {
        Dimension::Numbers {
            name: "n".into(),
            first: 1,
            step: 1,
            count,
            width: 0,
        }
    }

    /// Two lines, each swept over three numbers.
    fn sound() -> Submission {
        let mut submission = Submission {
            specs: vec![Spec {
                sweep: Sweep(vec![numbers(3)]),
                ..Spec::default()
            }],
            groups: vec![Group {
                name: None,
                line_number: 1,
                spec: 0,
                lines: 2,
                after: Vec::new(),
                after_tasks: Vec::new(),
            }],
            ..Submission::default()
        };
        submission.number_from(TaskId(5));
        submission
    }

    #[test]
    fn a_submission_whose_parts_do_not_fit_is_found_out() {
        assert!(sound().is_consistent(2));
        assert!(!sound().is_consistent(3));
        let flaws: [fn(&mut Submission); 6] = [
            |submission| submission.groups[0].spec = 1,
            |submission| submission.specs[0].sweep.0.push(numbers(u32::MAX)),
            |submission| submission.ids[0].length = 5,
            |submission| submission.ids[0].position = Position(1),
            |submission| submission.ids[0].id = TaskId(0),
            |submission| submission.ids[0].id = TaskId(u32::MAX - 2),
        ];
        for (number, flaw) in flaws.into_iter().enumerate() {
            let mut submission = sound();
            flaw(&mut submission);
            assert!(!submission.is_consistent(2), "flaw {number}");
        }
    }
}
