//! Groups and their lines, as the catalog stores them. Add enum variants only at the end.

use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::sweep::Sweep;
use super::template::Template;
use crate::ids::{IdRange, IdSet, Position, TaskId};
use crate::task::{Attempt, Command, Profile, Task, Variable};
use crate::workload::id_map::IdRun;

/// All that a group's options say about its tasks, other than what they wait for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub profile: Arc<Profile>,
    pub sweep: Sweep,
    /// From `--env`.
    pub variables: Vec<Variable>,
    /// With this, the lines are data.
    pub template: Option<Template>,
    pub retries: u32,
    pub time_request: Option<Duration>,
    /// How much a task takes of each pool.
    pub pools: Vec<(String, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Wait {
    /// For all of a group to succeed.
    Success,
    /// For all of a group to end.
    End,
    /// For those of a group's tasks that have the same variables to succeed.
    Each,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub name: Option<String>,
    /// Where it is opened in the file.
    pub line_number: u32,
    /// An index into the part's specs.
    pub spec: u32,
    pub lines: u32,
    pub after: Vec<(Wait, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub number: u32,
    /// For a group with a template, the entry as a [`Command::Shell`].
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
    pub specs: Vec<Spec>,
    pub groups: Vec<Group>,
    pub ids: Vec<IdRun>,
}

/// A hash that never changes between releases or machines.
pub fn digest(value: &impl Serialize) -> u64 {
    xxh3_64(&postcard::to_stdvec(value).unwrap_or_default())
}

impl Spec {
    /// A hash of all that identifies a line's tasks, except for their combination of the sweep.
    pub fn line_hash(&self, line: &Line) -> u64 {
        digest(&(
            &line.command,
            &self.template,
            &self.profile.cwd,
            &self.variables,
        ))
    }

    /// A hash of what a task is: its command, declared variables, entry and directory.
    pub fn fingerprint(line_hash: u64, swept: &[Variable]) -> u64 {
        // A sum, so that the order of the `--for` options does not matter.
        swept.iter().fold(line_hash, |sum, variable| {
            sum.wrapping_add(xxh3_64_with_seed(
                &digest(variable).to_le_bytes(),
                line_hash,
            ))
        })
    }

    pub fn task(&self, line: &Line, combination: u32, attempt: Attempt) -> Task {
        let swept = self.sweep.variables(combination);
        let fingerprint = Self::fingerprint(self.line_hash(line), &swept);
        let mut variables = [self.variables.clone(), swept].concat();
        let command = match (&self.template, &line.command) {
            (Some(template), Command::Shell(entry)) => {
                template.fill(entry, attempt.task, &mut variables)
            }
            (_, command) => command.clone(),
        };
        Task {
            attempt,
            fingerprint,
            command,
            variables,
        }
    }
}

impl Submission {
    pub fn count(&self) -> u32 {
        self.groups
            .iter()
            .map(|group| group.lines * self.specs[group.spec as usize].sweep.count())
            .sum()
    }

    /// Numbers the tasks in order, with the lowest ids that are not `taken`.
    pub fn number_around(&mut self, taken: &IdSet) {
        let (count, mut position) = (self.count(), Position(0));
        self.ids.clear();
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
        IdRun {
            position: Position(0),
            id: first,
            length: self.count(),
        }
        .push_onto(&mut self.ids);
    }
}
