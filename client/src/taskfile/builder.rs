//! Collects groups and lines, in whatever format they were written, into a checked [`Submission`].

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use hqt_core::api::request::Addition;
use hqt_core::ids::TaskId;
use hqt_core::rundir::catalog::{CatalogDraft, DraftLines};
use hqt_core::task::{Command, Gpus};
use hqt_core::workload::MAX_TASKS;
use hqt_core::workload::group::{Group, Line, Submission, TaskInput, Wait};
use hqt_core::workload::prelude::{Prelude, Scope};
use hqt_core::workload::template::Template;
use serde::Serialize;

use super::diagnostic::{Diagnostic, TaskFileError};
use super::options::TaskOptions;
use super::patterns::OrPattern;
use super::pitfalls::{self, Miscased};
use super::scopes::{self, DraftStep};
use super::spec::{self, Defaults, FileFacts};
use super::value_files::ValueFiles;

const SHARED_FILE: &str = "several tasks would write over each other in the file of --stdout or \
    --stderr. Put {#} in its path, or each {NAME} that tells the tasks apart";
const MPIRUN_WITH_RANKS: &str = "mpirun starts ranks on a task's first node only, and does not bind them. With --ranks, write `srun PROGRAM`";
/// One request has to fit in one message.
pub const MAX_ADDITION: usize = 24 << 20;
const TOO_MUCH_TO_ADD: &str =
    "one `hqt add` takes at most 24 MiB of tasks. Split the file, or use --for";
const SHARED_VALUE: &str = "this value is worked out once, and all tasks get the same. For one of \
    each task's own, join the line to its command with &&; --scratch gives each a folder";

/// The number of a set of options that the builder keeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SpecId(u32);

/// A group's own options, laid over the command line's.
struct DraftSpec {
    options: TaskOptions,
    /// The number of combinations in its sweep.
    tasks_per_line: u128,
    line_number: u32,
}

pub struct Builder {
    /// The task file's name, for messages.
    pub source: String,
    /// The command line's options.
    base: TaskOptions,
    template: Option<Template>,
    specs: Vec<DraftSpec>,
    groups: Vec<Group>,
    draft: CatalogDraft,
    steps: Vec<DraftStep>,
    /// The line on which each `--node-setup` first stands, so that all its groups share one run of it.
    node_setups: HashMap<BString, u32>,
    pub value_files: ValueFiles,
    task_count: u128,
    /// The command line's options that a note has already called overridden.
    noted_overrides: HashSet<&'static str>,
    has_noted_case: bool,
    has_noted_slurms: bool,
    has_noted_mpirun: bool,
    /// The text of the `#SBATCH` lines at the top.
    pub sbatch_lines: Vec<BString>,
    /// For a job array, Slurm's options for an allocation that would suit it.
    pub suggested_size: Option<String>,
    /// The file's own `--max-fails`.
    pub max_fails: Option<u32>,
    /// The first line that starts several ranks with `srun`, and names no MPI plugin.
    pub srun_without_plugin: Option<u32>,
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
        Ok(Self {
            source: source.display().to_string(),
            base,
            template,
            specs: Vec::new(),
            groups: Vec::new(),
            draft: CatalogDraft::new()?,
            steps: Vec::new(),
            node_setups: HashMap::new(),
            value_files: ValueFiles::default(),
            task_count: 0,
            noted_overrides: HashSet::new(),
            has_noted_case: false,
            has_noted_slurms: false,
            has_noted_mpirun: false,
            sbatch_lines: Vec::new(),
            suggested_size: None,
            max_fails: None,
            srun_without_plugin: None,
            notes: Vec::new(),
        })
    }

    /// Whether the file's lines are data for a COMMAND.
    fn takes_entries(&self) -> bool {
        self.template.is_some()
    }

    /// The pools that tasks take from.
    pub fn pools(&self) -> impl Iterator<Item = &str> {
        self.specs
            .iter()
            .flat_map(|spec| &spec.options.pools)
            .map(|(name, _)| name.as_str())
    }

    /// `--real-job-id`. Returns false if the tasks are no jobs.
    pub fn give_real_job_id(&mut self) -> bool {
        for job in self
            .specs
            .iter_mut()
            .filter_map(|spec| spec.options.job.as_mut())
        {
            Arc::make_mut(job).has_real_id = true;
        }
        self.base.job.is_some()
    }

    pub fn has_lines(&self) -> bool {
        self.task_count > 0
    }

    /// Refuses a file without tasks, which only an open run can do with.
    pub fn require_tasks(&self) -> Result<(), Diagnostic> {
        if self.has_lines() {
            return Ok(());
        }
        let message = "it has no tasks. Write a command on each line";
        Err(Diagnostic::new(&self.source, message))
    }

    /// Keeps a set of options, whose name and dependencies are left to [`open_group`](Self::open_group).
    pub fn spec(&mut self, mut own: TaskOptions, line_number: u32) -> SpecId {
        for setup in &mut own.node_setup {
            setup.line = *self
                .node_setups
                .entry(setup.text.clone())
                .or_insert(line_number);
        }
        let (options, overridden) = own.over(&self.base);
        for name in overridden {
            let is_new = self.noted_overrides.insert(name);
            if is_new {
                self.notes.push(format!(
                    "{}:{line_number} overrides the command line's --{name}",
                    self.source
                ));
            }
        }
        if self.specs.last().is_none_or(|last| last.options != options) {
            let mut tasks_per_line: u128 = 1;
            for dimension in &options.sweep {
                tasks_per_line = tasks_per_line.saturating_mul(dimension.count().into());
            }
            self.specs.push(DraftSpec {
                options,
                tasks_per_line,
                line_number,
            });
        }
        SpecId(self.specs.len() as u32 - 1)
    }

    /// Makes the lines that follow a new group, unless nothing sets them apart from the last one.
    pub fn open_group(
        &mut self,
        spec: SpecId,
        name: Option<String>,
        after: Vec<(Wait, String)>,
        line_number: u32,
    ) {
        self.open_group_after_tasks(spec, name, after, Vec::new(), line_number);
    }

    pub fn open_group_after_tasks(
        &mut self,
        spec: SpecId,
        name: Option<String>,
        after: Vec<(Wait, String)>,
        after_tasks: Vec<TaskInput>,
        line_number: u32,
    ) {
        // The command line's --name is for the first group that has none.
        let name = name.or_else(|| self.base.name.take());
        let after = without_repeats(self.base.after.iter().cloned().chain(after));
        let continues_last = name.is_none()
            && self.groups.last().is_some_and(|last| {
                last.spec == spec.0
                    && last.name.is_none()
                    && last.after == after
                    && last.after_tasks == after_tasks
            });
        if !continues_last {
            self.groups.push(Group {
                name,
                line_number,
                spec: spec.0,
                lines: 0,
                after,
                after_tasks,
            });
        }
    }

    /// Opens a group with these options.
    pub fn open(&mut self, mut options: TaskOptions, line_number: u32) {
        let name = options.name.take();
        let after = std::mem::take(&mut options.after);
        let spec = self.spec(options, line_number);
        self.open_group(spec, name, after, line_number);
    }

    /// Adds the command on line `number` to the open group.
    pub fn push(&mut self, number: u32, command: Command) -> Result<(), TaskFileError> {
        if self.groups.is_empty() {
            self.open(TaskOptions::default(), number);
        }
        if let Some(group) = self.groups.last_mut() {
            group.lines += 1;
            let added = self.specs[group.spec as usize].tasks_per_line;
            self.task_count = self.task_count.saturating_add(added);
        }
        self.note_miscased(number, &command);
        self.note_unset_by_slurm(number, &command);
        self.note_srun(number, &command);
        if self.task_count > MAX_TASKS.into() {
            let message = format!(
                "this makes {} tasks, and the limit is 100 million. Split the work into several runs",
                self.task_count
            );
            return Err(Diagnostic::new(&self.source, message)
                .on_line(number)
                .into());
        }
        Ok(self.draft.push(Line { number, command })?)
    }

    /// Adds a line that holds for the commands that are pushed after it.
    pub(super) fn push_step(&mut self, step: DraftStep) {
        self.steps.push(step);
    }

    /// A table whose column is called `Sample` would leave `$sample` empty without a word.
    fn note_miscased(&mut self, number: u32, command: &Command) {
        if self.has_noted_case || self.takes_entries() {
            return;
        }
        let Command::Shell(line) = command else {
            return;
        };
        let Some(group) = self.groups.last() else {
            return;
        };
        let sweep = &self.specs[group.spec as usize].options.sweep;
        let names: Vec<&str> = sweep
            .iter()
            .flat_map(|dimension| dimension.names())
            .map(String::as_str)
            .collect();
        if !names.is_empty()
            && let Some(name) = pitfalls::in_braces(line, &names)
        {
            self.has_noted_case = true;
            self.notes.push(format!(
                "{}:{number}: {{{name}}} stays text in a command of a task file. Write \"${name}\"",
                self.source
            ));
        } else if !names.is_empty()
            && let Some(Miscased { read, meant }) = pitfalls::miscased(line, &names)
            && std::env::var_os(read).is_none()
            && self
                .steps
                .iter()
                .all(|step| !step.effects.writes.iter().any(|it| it == read))
        {
            self.has_noted_case = true;
            self.notes.push(format!(
                "{}:{number}: ${read} is not set, but ${meant} is; names differ by case",
                self.source
            ));
        }
    }

    fn note_srun(&mut self, number: u32, command: &Command) {
        let options = self.open_options();
        let ranks = options
            .ranks
            .clone()
            .or(options.nodes.map(OrPattern::Value));
        let (Some(ranks), Command::Shell(line)) = (ranks, command) else {
            return;
        };
        if ranks != OrPattern::Value(1)
            && options.mpi.is_none()
            && pitfalls::has_plain_srun(line)
            && !self.is_set("SLURM_MPI_TYPE")
        {
            self.srun_without_plugin.get_or_insert(number);
        }
        if !self.has_noted_mpirun
            && !line.contains_str("HQT_HOSTFILE")
            && (line.contains_str("mpirun") || line.contains_str("mpiexec"))
        {
            self.has_noted_mpirun = true;
            self.notes
                .push(format!("{}:{number}: {MPIRUN_WITH_RANKS}", self.source));
        }
    }

    fn open_options(&self) -> &TaskOptions {
        self.groups
            .last()
            .map_or(&self.base, |it| &self.specs[it.spec as usize].options)
    }

    fn note_unset_by_slurm(&mut self, number: u32, command: &Command) {
        if let (Command::Shell(line), false, false) =
            (command, self.has_noted_slurms, self.takes_entries())
            && let Some((name, advice)) = pitfalls::unset_by_slurm(line)
            && !self.is_set(name)
        {
            self.has_noted_slurms = true;
            self.notes.push(format!(
                "{}:{number}: ${name} is not set in a task. {advice}",
                self.source
            ));
        }
    }

    /// Whether the open group's options or a step give the variable a value.
    pub(super) fn is_set(&self, name: &str) -> bool {
        let options = self.open_options();
        let swept = options.sweep.iter().flat_map(|it| it.names());
        swept
            .chain(options.variables.iter().map(|(name, _)| name))
            .any(|it| it == name)
            || (name == "SLURM_NTASKS" && (options.ranks.is_some() || options.nodes.is_some()))
            || options.setup.iter().any(|it| it.contains_str(name))
            || self
                .steps
                .iter()
                .any(|step| step.effects.writes.iter().any(|it| it == name))
    }

    fn prelude(&self) -> Result<Prelude, Diagnostic> {
        let mut declared = HashSet::new();
        for DraftSpec { options, .. } in &self.specs {
            let swept = options.sweep.iter().flat_map(|dimension| dimension.names());
            let fixed = options.variables.iter().map(|(name, _)| name);
            declared.extend(swept.chain(fixed).map(String::as_str));
        }
        scopes::decide(&self.steps, &declared).map_err(|(index, cause)| {
            let step = &self.steps[index];
            Diagnostic::new(&self.source, cause)
                .on_line(step.line)
                .showing(&step.text, b"")
        })
    }

    /// The line of a step that runs once for the run, but stands among the lines of a sweep.
    fn shared_value_in_sweep(&self, prelude: &Prelude) -> Option<u32> {
        let once = prelude
            .steps()
            .iter()
            .filter(|step| step.scope == Scope::Run);
        once.map(|step| step.setup.line).find(|&line| {
            let above = self.specs.iter().take_while(|spec| spec.line_number < line);
            above.last().is_some_and(|spec| spec.tasks_per_line > 1)
        })
    }

    /// The request that adds the tasks to a live run.
    pub fn into_addition(
        self,
        defaults: &Defaults,
        tell: impl Fn(String),
    ) -> Result<Addition, TaskFileError> {
        let too_large = Diagnostic::new(&self.source, TOO_MUCH_TO_ADD);
        let (submission, mut draft) = self.finish(defaults, tell)?;
        let mut lines = Vec::new();
        let mut size = encoded_size(&submission);
        for index in 0..submission.groups.iter().map(|group| group.lines).sum() {
            let line = draft.lines.get(index)?;
            size += encoded_size(line);
            if size > MAX_ADDITION {
                return Err(too_large.into());
            }
            lines.push(line.clone());
        }
        Ok(Addition {
            submission,
            lines,
            ..Addition::default()
        })
    }

    /// `tell` is given the notes that come up only now.
    pub fn finish(
        self,
        defaults: &Defaults,
        tell: impl Fn(String),
    ) -> Result<(Submission, DraftLines), TaskFileError> {
        let prelude = self.prelude()?;
        if let Some(line) = self.shared_value_in_sweep(&prelude) {
            tell(
                Diagnostic::new(&self.source, SHARED_VALUE)
                    .on_line(line)
                    .to_string(),
            );
        }
        let names_gpus = self.specs.iter().any(|spec| spec.options.gpus.is_some());
        let default_gpus = match defaults.gpus {
            Some(gpus) => gpus,
            None if defaults.has_gpus && !names_gpus => Gpus::ONE,
            None => Gpus::NONE,
        };
        let facts = FileFacts {
            defaults,
            default_gpus,
            template: self.template,
            setup_dir: spec::setup_dir(defaults, &self.base),
            has_steps: !self.steps.is_empty(),
        };
        let mut specs = Vec::new();
        let mut notes = Vec::new();
        for draft in self.specs {
            let at_its_line =
                |cause| Diagnostic::new(&self.source, cause).on_line(draft.line_number);
            specs.push(
                facts
                    .complete(draft.options, &mut notes)
                    .map_err(at_its_line)?,
            );
        }
        notes.sort();
        notes.dedup();
        for note in notes {
            tell(note);
        }
        if let Some(group) = spec::group_that_shares_a_file(&self.groups, &specs) {
            return Err(Diagnostic::new(&self.source, SHARED_FILE)
                .on_line(group.line_number)
                .into());
        }
        let mut submission = Submission {
            source: self.source.into(),
            prelude: Arc::new(prelude),
            specs,
            groups: self.groups,
            ids: Vec::new(),
            weaves: Vec::new(),
            request: None,
        };
        submission.number_from(TaskId::FIRST);
        Ok((submission, self.draft.finish()?))
    }
}

fn encoded_size(value: &impl Serialize) -> usize {
    postcard::to_stdvec(value).map_or(0, |bytes| bytes.len())
}

fn without_repeats(edges: impl Iterator<Item = (Wait, String)>) -> Vec<(Wait, String)> {
    let mut seen = HashSet::new();
    let mut kept = Vec::new();
    for edge in edges {
        let is_new = seen.insert(edge.clone());
        if is_new {
            kept.push(edge);
        }
    }
    kept
}
