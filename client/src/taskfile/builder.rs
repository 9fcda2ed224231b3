//! Collects groups and lines, in whatever format they were written, into a checked [`Submission`].

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::BString;
use hqt_core::ids::TaskId;
use hqt_core::paths::{path, path_bytes};
use hqt_core::rundir::catalog::{CatalogDraft, DraftLines};
use hqt_core::task::{Command, Gpus, Profile, Resources};
use hqt_core::workload::MAX_TASKS;
use hqt_core::workload::group::{Group, Line, Spec, Submission, Wait};
use hqt_core::workload::sweep::Sweep;
use hqt_core::workload::template::Template;

use super::diagnostic::{Diagnostic, TaskFileError};
use super::options::TaskOptions;

/// What tasks get where no option speaks.
#[derive(Clone, Debug, Default)]
pub struct Defaults {
    pub cpus: Option<u32>,
    pub gpus: Option<u32>,
    /// GPUs were asked of Slurm, so if no task names a number, each gets one.
    pub has_gpus: bool,
    /// Absolute.
    pub cwd: PathBuf,
    /// The whole environment, if it is not the executors'.
    pub environment: Option<Vec<BString>>,
}

/// Options that are on top of the command line's, and have been given a number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SpecId(u32);

pub struct Builder {
    source: String,
    base: TaskOptions,
    template: Option<Template>,
    /// Each with its number of combinations.
    specs: Vec<(TaskOptions, u128)>,
    groups: Vec<Group>,
    draft: CatalogDraft,
    total: u128,
    overridden: HashSet<&'static str>,
    has_noted_case: bool,
    /// The text of the `#SBATCH` lines at the top.
    pub sbatch_lines: Vec<BString>,
    /// What the user should know, though it is no error.
    pub notes: Vec<String>,
}

impl Builder {
    /// `base` holds the command line's options. With a `template`, the lines are data.
    pub fn new(
        source: &Path,
        base: TaskOptions,
        template: Option<Template>,
    ) -> Result<Self, TaskFileError> {
        let (specs, groups, overridden, sbatch_lines, notes) = Default::default();
        Ok(Self {
            source: source.display().to_string(),
            base,
            template,
            specs,
            groups,
            draft: CatalogDraft::new()?,
            total: 0,
            has_noted_case: false,
            overridden,
            sbatch_lines,
            notes,
        })
    }

    pub fn takes_entries(&self) -> bool {
        self.template.is_some()
    }

    /// The pools that tasks take from.
    pub fn pools(&self) -> impl Iterator<Item = &str> {
        self.specs
            .iter()
            .flat_map(|(options, _)| &options.pools)
            .map(|(name, _)| name.as_str())
    }

    pub fn has_lines(&self) -> bool {
        self.total > 0
    }

    /// Keeps a set of options, whose name and dependencies are left to [`open_group`](Self::open_group).
    pub fn spec(&mut self, own: TaskOptions, line_number: u32) -> SpecId {
        let mut overridden = Vec::new();
        let options = own.over(&self.base, &mut overridden);
        for name in overridden
            .into_iter()
            .filter(|name| self.overridden.insert(name))
        {
            self.notes.push(format!(
                "{}:{line_number} overrides the command line's --{name}",
                self.source
            ));
        }
        let count = options.sweep.iter().fold(1, |count: u128, dimension| {
            count.saturating_mul(dimension.count().into())
        });
        if self.specs.last().is_none_or(|(last, _)| *last != options) {
            self.specs.push((options, count));
        }
        SpecId(self.specs.len() as u32 - 1)
    }

    pub fn open_group(
        &mut self,
        spec: SpecId,
        name: Option<String>,
        after: Vec<(Wait, String)>,
        line_number: u32,
    ) {
        let name = name.or_else(|| self.base.name.take());
        let mut after = [self.base.after.clone(), after].concat();
        let mut seen = HashSet::new();
        after.retain(|edge| seen.insert(edge.clone()));
        let continues =
            |last: &Group| last.spec == spec.0 && last.name.is_none() && last.after == after;
        if name.is_some() || !self.groups.last().is_some_and(continues) {
            self.groups.push(Group {
                name,
                line_number,
                spec: spec.0,
                lines: 0,
                after,
            });
        }
    }

    /// Opens a group with these options.
    pub fn open(&mut self, mut options: TaskOptions, line_number: u32) {
        let (name, after) = (options.name.take(), std::mem::take(&mut options.after));
        let spec = self.spec(options, line_number);
        self.open_group(spec, name, after, line_number);
    }

    pub fn push(&mut self, number: u32, command: Command) -> Result<(), TaskFileError> {
        if self.groups.is_empty() {
            self.open(TaskOptions::default(), number);
        }
        if let Some(group) = self.groups.last_mut() {
            group.lines += 1;
            self.total = self.total.saturating_add(self.specs[group.spec as usize].1);
        }
        self.note_miscased(number, &command);
        if self.total > MAX_TASKS.into() {
            let message = format!(
                "this makes {} tasks, and the limit is 100 million. Split the work into several runs",
                self.total
            );
            return Err(Diagnostic::new(&self.source, message)
                .on_line(number)
                .into());
        }
        Ok(self.draft.push(Line { number, command })?)
    }

    /// A spreadsheet's `Sample` would leave `$sample` empty without a word.
    fn note_miscased(&mut self, number: u32, command: &Command) {
        let (Some(group), Command::Shell(line), None) =
            (self.groups.last(), command, &self.template)
        else {
            return;
        };
        let sweep = &self.specs[group.spec as usize].0.sweep;
        let names: Vec<&str> = sweep
            .iter()
            .flat_map(|dimension| dimension.names())
            .map(String::as_str)
            .collect();
        if !names.is_empty()
            && let Some((read, meant)) = super::pitfalls::miscased(line, &names)
            && std::env::var_os(read).is_none()
            && !std::mem::replace(&mut self.has_noted_case, true)
        {
            self.notes.push(format!(
                "{}:{number}: ${read} is not set, but ${meant} is; names differ by case",
                self.source
            ));
        }
    }

    pub fn finish(self, defaults: &Defaults) -> Result<(Submission, DraftLines), TaskFileError> {
        let names_gpus = self.specs.iter().any(|(options, _)| options.gpus.is_some());
        let default_gpus = Gpus::whole(
            defaults
                .gpus
                .unwrap_or(u32::from(defaults.has_gpus && !names_gpus)),
        );
        let spec = |(options, _): (TaskOptions, u128)| {
            let cwd: PathBuf = defaults
                .cwd
                .join(path(&options.cwd.unwrap_or_default()))
                .components()
                .collect();
            let need = Resources {
                cpus: options.cpus.or(defaults.cpus).unwrap_or(1),
                gpus: options.gpus.unwrap_or(default_gpus),
                memory: options.memory.unwrap_or(0),
            };
            let profile = Profile {
                need,
                affinity: options.affinity.unwrap_or_default(),
                priority: options.priority.unwrap_or(0),
                time_limit: options.time_limit,
                max_output: options.max_output,
                setup: options.setup,
                cwd: path_bytes(&cwd),
                scratch: options.scratch.unwrap_or(false),
                environment: defaults.environment.clone(),
            };
            Spec {
                profile: Arc::new(profile),
                sweep: Sweep(
                    options
                        .sweep
                        .into_iter()
                        .map(Arc::unwrap_or_clone)
                        .collect(),
                ),
                variables: options.variables,
                template: self.template.clone(),
                retries: options.retries.unwrap_or(0),
                time_request: options.time_request,
                pools: options.pools,
            }
        };
        let mut submission = Submission {
            source: self.source.into(),
            specs: self.specs.into_iter().map(spec).collect(),
            groups: self.groups,
            ids: Vec::new(),
        };
        submission.number_from(TaskId::FIRST);
        Ok((submission, self.draft.finish()?))
    }
}
