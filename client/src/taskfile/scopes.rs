//! Decides how often each of a file's steps runs: once for the run, on each node, or for each task.
//!
//! A step runs for each task if it reads a task's variable, or one that such a step has set. The other
//! steps run before all of those, so one that would then give another result runs for each task too.
//!
//! A task that lacks a variable which a step *needs* leaves that step out.

use std::collections::{BTreeSet, HashMap, HashSet};

use bstr::{BString, ByteSlice};
use hqt_core::task::SetupLine;
use hqt_core::workload::prelude::{Prelude, Scope, Step};
use hqt_executor::shell::environment::is_per_task;

use super::effects::Effects;

/// Of the steps that the shell of one task has to run.
const MAX_PER_TASK: usize = 200;

/// A line that only changes its shell.
pub struct DraftStep {
    pub line: u32,
    pub text: BString,
    pub effects: Effects,
    pub is_below_command: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ScopeError {
    #[error(
        "this value would be worked out once for the run, and might be before the commands above it \
         have ended. Move the line above the first command, or join it with && to each command that \
         needs it"
    )]
    VolatileBelowCommand,
    #[error(
        "with this line, each task below would first run more than {MAX_PER_TASK} lines that depend \
         on its variables. Join them with && to the commands that need them"
    )]
    TooManyPerTask,
}

/// What the steps so far mean for the next.
struct Analysis<'a> {
    /// The variables of all the file's tasks.
    declared: &'a HashSet<&'a str>,
    /// The variables that each function reads, by its name with `()`.
    functions: HashMap<BString, &'a [BString]>,
    assigned: HashSet<&'a BString>,
    /// Those that come from `$HQT_NODE` or `$HQT_NODE_DIR`.
    of_the_node: HashSet<&'a BString>,
    /// Each with the declared variables that its value comes from.
    set_per_task: HashMap<&'a BString, BTreeSet<String>>,
    read_per_task: HashSet<&'a BString>,
    /// A step for each task runs a program, which may read any file or exported variable.
    runs_programs: bool,
    /// A step for each task may have changed anything.
    is_all_per_task: bool,
    /// A step for each task reads or sets what an activation may.
    meets_activations: bool,
    /// The steps for each task that still matter.
    live: Vec<u32>,
}

/// On an error, returns the index of the step too.
pub fn decide(
    drafts: &[DraftStep],
    declared: &HashSet<&str>,
) -> Result<Prelude, (usize, ScopeError)> {
    let mut analysis = Analysis {
        declared,
        functions: HashMap::new(),
        assigned: HashSet::new(),
        of_the_node: HashSet::new(),
        set_per_task: HashMap::new(),
        runs_programs: false,
        read_per_task: HashSet::new(),
        is_all_per_task: false,
        meets_activations: declared.iter().any(|name| name.ends_with("PATH")),
        live: Vec::new(),
    };
    let mut steps = Vec::with_capacity(drafts.len());
    for (index, draft) in drafts.iter().enumerate() {
        steps.push(Step {
            setup: SetupLine {
                line: draft.line,
                text: draft.text.clone(),
                is_guarded: draft.effects.is_guarded,
            },
            defines: draft.effects.defines,
            activates: draft.effects.activates,
            scope: analysis
                .scope_of(drafts, index)
                .map_err(|error| (index, error))?,
        });
    }
    Ok(steps.into())
}

fn is_given_by_executor(name: &[u8]) -> bool {
    name.starts_with(b"HQT_ENTRY") || is_per_task(&name.to_str_lossy())
}

impl<'a> Analysis<'a> {
    fn scope_of(&mut self, drafts: &'a [DraftStep], index: usize) -> Result<Scope, ScopeError> {
        let effects = &drafts[index].effects;
        for function in &effects.functions {
            self.functions
                .insert(format!("{}()", function.name).into(), &function.reads);
        }
        let reads = self.with_those_of_functions(&effects.reads);
        let is_of_the_node =
            |name: &&BString| name.starts_with(b"HQT_NODE") || self.of_the_node.contains(name);

        let scope = if self.is_for_each_task(effects, &reads) {
            let needs = self.needs_of(&drafts[index].text, &reads);
            self.note_for_each_task(effects, &reads, &needs);
            self.live.push(index as u32);
            self.drop_needless(drafts);
            if self.live.len() > MAX_PER_TASK {
                return Err(ScopeError::TooManyPerTask);
            }
            let after = self.live[..self.live.len() - 1].to_vec();
            Scope::Task {
                after,
                needs: needs.into_iter().collect(),
            }
        } else if reads.iter().any(is_of_the_node) {
            self.of_the_node.extend(&effects.writes);
            Scope::Node
        } else if !effects.is_volatile {
            Scope::Node
        } else if drafts[index].is_below_command {
            return Err(ScopeError::VolatileBelowCommand);
        } else {
            Scope::Run
        };
        self.assigned.extend(&effects.writes);
        Ok(scope)
    }

    /// `reads`, and all that the functions among them read or call.
    fn with_those_of_functions(&self, reads: &'a [BString]) -> Vec<&'a BString> {
        let mut found: HashSet<&BString> = HashSet::new();
        let mut unseen: Vec<&BString> = reads.iter().collect();
        while let Some(name) = unseen.pop() {
            if found.insert(name) {
                unseen.extend(self.functions.get(name).copied().unwrap_or_default());
            }
        }
        found.into_iter().collect()
    }

    /// The declared variables without which a step makes no sense.
    fn needs_of(&self, text: &[u8], reads: &[&BString]) -> BTreeSet<String> {
        let mut needs = BTreeSet::new();
        for &name in reads {
            let has_default = ["-", ":-", "+", ":+", "=", ":="]
                .iter()
                .any(|operator| text.contains_str(format!("${{{name}{operator}")));
            if has_default {
                continue;
            }
            if let Some(origins) = self.set_per_task.get(name) {
                needs.extend(origins.iter().cloned());
            } else if self.declared.contains(&*name.to_str_lossy()) && !self.assigned.contains(name)
            {
                needs.insert(name.to_string());
            }
        }
        needs
    }

    fn is_tasks_own(&self, name: &BString) -> bool {
        let is_threads = name == "OMP_NUM_THREADS" && !self.assigned.contains(name);
        self.declared.contains(&*name.to_str_lossy())
            || is_given_by_executor(name)
            || is_threads
            || self.set_per_task.contains_key(name)
    }

    fn is_for_each_task(&self, effects: &Effects, reads: &[&BString]) -> bool {
        let is_in_use = |name: &BString| {
            self.set_per_task.contains_key(name)
                || self.read_per_task.contains(name)
                || is_given_by_executor(name)
        };
        self.is_all_per_task
            || (effects.reads_indirectly && !self.declared.is_empty())
            || reads.iter().any(|name| self.is_tasks_own(name))
            || effects.writes.iter().any(is_in_use)
            || (effects.activates && self.meets_activations)
            || (effects.changes_settings && !self.live.is_empty())
            || (effects.changes_folder
                && (self.runs_programs || self.read_per_task.iter().any(|it| *it == "PWD")))
            || (effects.exports
                && !effects.is_volatile
                && self.runs_programs
                && effects.writes.iter().any(|it| self.assigned.contains(it)))
    }

    fn note_for_each_task(
        &mut self,
        effects: &'a Effects,
        reads: &[&'a BString],
        needs: &BTreeSet<String>,
    ) {
        self.is_all_per_task |= effects.activates || effects.changes_folder;
        self.runs_programs |= effects.leaves_traces;
        let is_from_outside =
            |name: &&BString| !self.is_tasks_own(name) && !self.assigned.contains(name);
        self.meets_activations |= reads.iter().any(is_from_outside)
            || effects.writes.iter().any(|name| name.ends_with(b"PATH"));
        for name in &effects.writes {
            self.set_per_task.insert(name, needs.clone());
        }
        self.read_per_task.extend(reads);
    }

    /// Forgets the assignments that later ones replace before anything has read them.
    fn drop_needless(&mut self, drafts: &[DraftStep]) {
        // Each with whether the step that replaces it exports it.
        let mut replaced: HashMap<&BString, bool> = HashMap::new();
        let mut kept = Vec::new();
        for &index in self.live.iter().rev() {
            let effects = &drafts[index as usize].effects;
            let is_replaced = |name| {
                replaced
                    .get(name)
                    .is_some_and(|&exports| exports || !effects.exports)
            };
            if effects.only_assigns()
                && !effects.writes.is_empty()
                && effects.writes.iter().all(is_replaced)
            {
                continue;
            }
            kept.push(index);
            if !effects.is_conditional {
                replaced.extend(effects.writes.iter().map(|name| (name, effects.exports)));
            }
            let calls_function = effects
                .reads
                .iter()
                .any(|it| self.functions.contains_key(it));
            replaced.retain(|name, _| {
                effects.only_assigns() && !calls_function && !effects.reads.contains(name)
            });
            if effects.leaves_traces {
                // The program in a command substitution may read whatever is exported.
                for exports in replaced.values_mut() {
                    *exports = false;
                }
            }
        }
        kept.reverse();
        self.live = kept;
    }
}
