//! The lines of a task file that only change the shell, and so hold for the commands below them.
//!
//! They are kept once, in file order, and a command finds its own by its line number. So a file that
//! alternates them with commands costs no more than its length.

use serde::{Deserialize, Serialize};

use crate::format::fingerprint;
use crate::task::{NodeStep, SetupLine, StepKey, ValueKey, Variable};

/// One line that changes the shell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub setup: SetupLine,
    /// It assigns, changes the folder or defines a function, so it is part of a task's identity.
    pub defines: bool,
    /// It loads a module or the like, which takes long.
    pub activates: bool,
    pub scope: Scope,
}

/// How often a step runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    /// Once, on the first node that needs it. The others are given what it has set.
    Run,
    Node,
    /// For each task, after the steps with these indices, which have this scope too.
    Task {
        after: Vec<u32>,
        /// A task that lacks one of these variables leaves the step out.
        needs: Vec<String>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Step>", into = "Vec<Step>")]
pub struct Prelude {
    steps: Vec<Step>,
    /// For each step, what holds below it.
    marks: Vec<Mark>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Mark {
    definitions: Option<u64>,
    /// The key and the index of the last step that does not run for each task.
    last_for_node: Option<(StepKey, u32)>,
    last_for_task: Option<u32>,
}

impl From<Vec<Step>> for Prelude {
    fn from(steps: Vec<Step>) -> Self {
        let mut marks = Vec::with_capacity(steps.len());
        let mut mark = Mark::default();
        for (index, step) in (0..).zip(&steps) {
            if step.defines {
                let hash = fingerprint::of_definition(mark.definitions, &step.setup.text);
                mark.definitions = Some(hash);
            }
            if matches!(step.scope, Scope::Task { .. }) {
                mark.last_for_task = Some(index);
            } else {
                let previous = mark.last_for_node.map(|(key, _)| key);
                let key = StepKey::of(&(previous, step, mark.definitions));
                mark.last_for_node = Some((key, index));
            }
            marks.push(mark);
        }
        Self { steps, marks }
    }
}

impl From<Prelude> for Vec<Step> {
    fn from(prelude: Prelude) -> Self {
        prelude.steps
    }
}

impl Prelude {
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    fn mark_above(&self, line: u32) -> Mark {
        let count = self.steps.partition_point(|step| step.setup.line < line);
        let last = self.marks[..count].last();
        last.copied().unwrap_or_default()
    }

    /// A hash of the steps above `line` that are part of its identity, if there are any.
    pub fn definitions_above(&self, line: u32) -> Option<u64> {
        self.mark_above(line).definitions
    }

    /// The last of the steps that a node runs before the command on `line`.
    pub fn node_step_above(&self, line: u32) -> Option<StepKey> {
        Some(self.mark_above(line).last_for_node?.0)
    }

    /// All of those steps, the last first.
    pub fn node_steps_above(&self, line: u32) -> impl Iterator<Item = NodeStep> {
        let mut next = self.mark_above(line).last_for_node;
        std::iter::from_fn(move || {
            let (key, index) = next?;
            let index = index as usize;
            let step = &self.steps[index];
            next = self.marks[..index].last().and_then(|it| it.last_for_node);
            let value = match step.scope {
                Scope::Run => self.marks[index].definitions.map(ValueKey),
                Scope::Node | Scope::Task { .. } => None,
            };
            Some(NodeStep {
                key,
                previous: next.map(|(key, _)| key),
                setup: step.setup.clone(),
                activates: step.activates,
                value,
            })
        })
    }

    /// The steps that the own shell of a task on `line`, with these `variables`, runs first.
    pub fn task_steps_above(&self, line: u32, variables: &[Variable]) -> Vec<SetupLine> {
        let Some(last) = self.mark_above(line).last_for_task else {
            return Vec::new();
        };
        let mut indices = match &self.steps[last as usize].scope {
            Scope::Task { after, .. } => after.clone(),
            Scope::Run | Scope::Node => Vec::new(),
        };
        indices.push(last);
        let steps = indices.iter().filter_map(|&it| self.steps.get(it as usize));
        let is_given = |name: &String| variables.iter().any(|(given, _)| given == name);
        let applies = |step: &&Step| match &step.scope {
            Scope::Task { needs, .. } => needs.iter().all(is_given),
            Scope::Run | Scope::Node => false,
        };
        steps
            .filter(applies)
            .map(|step| step.setup.clone())
            .collect()
    }
}
