//! The options of a task, which are the same on the command line, on `#HQ` lines and in JSON.

use std::sync::Arc;
use std::time::Duration;

use bstr::{BString, ByteSlice};
use hqt_core::environment::Environment;
use hqt_core::job::Job;
use hqt_core::paths::path;
use hqt_core::shell::mentions;
use hqt_core::task::{Affinity, Gpus, SetupLine, Variable, Warning};
use hqt_core::workload::check::nearest;
use hqt_core::workload::disbatch::DisBatch;
use hqt_core::workload::group::Wait;
use hqt_core::workload::sweep::Dimension;

use super::diagnostic::Diagnostic;
use super::lists::{self, ListError};
use super::patterns::OrPattern;
use super::syntax;
use super::value_files::ValueFiles;
use super::values::{self, ValueError};

pub struct OptionInfo {
    pub name: &'static str,
    /// What its value is called; none for a switch.
    pub value: Option<&'static str>,
    pub repeats: bool,
    pub help: &'static str,
}

const fn once(name: &'static str, value: &'static str, help: &'static str) -> OptionInfo {
    OptionInfo {
        name,
        value: Some(value),
        repeats: false,
        help,
    }
}

const fn many(name: &'static str, value: &'static str, help: &'static str) -> OptionInfo {
    OptionInfo {
        repeats: true,
        ..once(name, value, help)
    }
}

pub const TASK_OPTIONS: [OptionInfo; 30] = [
    many(
        "for",
        "NAME=LIST",
        "Repeat each command with $NAME set to each of 1..10[:STEP], x,y,z or the lines of @FILE",
    ),
    many(
        "glob",
        "NAME=PATTERN",
        "Repeat each command with $NAME set to each file that matches",
    ),
    many(
        "table",
        "FILE",
        "Repeat each command for each row of a CSV or TSV file whose header names the variables",
    ),
    once(
        "cpus",
        "N",
        "CPUs for each task; `all` for a whole node; 0 for tasks that only wait, with --jobs",
    ),
    once(
        "gpus",
        "N",
        "GPUs for each task; 0.25 shares one among four",
    ),
    once(
        "mem",
        "SIZE",
        "Memory for each task, which is killed if it takes more; 2G,8G tries the next size then",
    ),
    once(
        "ranks",
        "N",
        "Hold places for N ranks, which the task's srun starts; --cpus, --gpus and --mem are then each rank's",
    ),
    once("nodes", "N", "Spread the ranks evenly over exactly N nodes"),
    once(
        "mpi",
        "TYPE",
        "Slurm's MPI plugin for the task's srun: pmix, pmi2 or none",
    ),
    many(
        "resource",
        "NAME=N",
        "Take N of a pool declared with --pool",
    ),
    once(
        "affinity",
        "near|strict|none",
        "Take the best CPUs that are free, wait for the best there are, or do not bind",
    ),
    once("time-limit", "TIME", "End a task after this long"),
    once(
        "time-request",
        "TIME",
        "Start a task only where the allocation has this much time left",
    ),
    once(
        "warn",
        "SIGNAL@TIME",
        "Send this signal that long before the task's or the allocation's time is up",
    ),
    once(
        "again-on-exit",
        "N",
        "This exit status means that the task has saved its state, and is to go on",
    ),
    once("retries", "N", "Further attempts after a failure"),
    once("priority", "N", "Higher goes first"),
    once(
        "max-output",
        "SIZE",
        "Keep only the start and the end of a longer output stream",
    ),
    many("setup", "CMD", "Run this first in each task's shell"),
    many(
        "node-setup",
        "CMD",
        "Run this once on each node; tasks get the variables, functions and options that it leaves",
    ),
    many(
        "node-teardown",
        "CMD",
        "Run this when a node leaves the run",
    ),
    once(
        "stdout",
        "PATH",
        "Write the output to this file, such as 'logs/{#}.out' or 'logs/{NAME}.out'",
    ),
    once("stderr", "PATH", "Write the errors to this file"),
    once("cwd", "DIR", "The tasks' working directory"),
    many("env", "NAME=VALUE", "Set a variable"),
    OptionInfo {
        name: "scratch",
        value: None,
        repeats: false,
        help: "Give each task a folder on its node, $HQ_TASK_DIR, removed afterwards",
    },
    once("name", "NAME", "Name the group, for --after and --rerun"),
    many("after", "A,B", "Wait for these groups to succeed"),
    many(
        "after-any",
        "A,B",
        "Wait for these groups to end, well or not",
    ),
    many(
        "after-each",
        "A",
        "Wait only for this group's tasks with the same variables",
    ),
];

/// Whether a path has `~`, `$NAME` or one of Slurm's patterns such as `%a`.
fn is_for_a_shell_or_slurm(path: &[u8]) -> bool {
    let is_slurms = |rest: &[u8]| {
        rest.first()
            .is_some_and(|letter| b"AajJxuN".contains(letter))
    };
    path.starts_with(b"~")
        || !mentions::variables(path).is_empty()
        || path.split_str("%").skip(1).any(is_slurms)
}

/// Names that people bring from Slurm and HyperQueue.
const SYNONYMS: [(&str, &str); 15] = [
    ("ntasks-per-node", "ranks"),
    ("ntasks", "ranks"),
    ("np", "ranks"),
    ("signal", "warn"),
    ("output", "stdout"),
    ("error", "stderr"),
    ("cpus-per-task", "cpus"),
    ("gpus-per-task", "gpus"),
    ("gres", "gpus"),
    ("memory", "mem"),
    ("time", "time-limit"),
    ("array", "for"),
    ("dependency", "after"),
    ("chdir", "cwd"),
    ("job-name", "name"),
];
const RUN_OPTIONS: &str = "dir fresh rerun jobs print quiet max-fails trust-nodes grace pool format spool quota-wait quota-path open idle chain slurm tag dry-run null colsep";

/// A name that is not one of [`TASK_OPTIONS`].
#[derive(Debug, thiserror::Error)]
pub enum UnknownOption {
    #[error("--{0} is for the whole run, so it goes on the command line")]
    ForTheRun(String),
    #[error("there is no option --{name}; did you mean --{meant}?")]
    Resembles { name: String, meant: &'static str },
    #[error("there is no option --{0}; `hqt run --help` lists the task options")]
    Other(String),
}

/// Why an option does not take a value. The messages do not repeat the option's name.
#[derive(Debug, thiserror::Error)]
pub enum OptionError {
    #[error(transparent)]
    Value(#[from] ValueError),
    #[error(transparent)]
    List(#[from] ListError),
    #[error(transparent)]
    Table(#[from] Diagnostic),
    #[error("{0}")]
    Syntax(String),
    #[error("it needs the path of a file, such as logs/{{#}}.out")]
    NotAFile,
    #[error(
        "`$NAME`, `~` and Slurm's `%a` are not filled in here. Write {{NAME}} for a variable of --for, --glob, --table or --env, and {{#}} for the task's id"
    )]
    NotExpanded,
    #[error("a value cannot hold a NUL")]
    Nul,
    #[error("the variable `{0}` is given twice")]
    RepeatedVariable(String),
    #[error("expected {expected}, as a string or a number")]
    WrongJsonType { expected: &'static str },
    #[error("this option is not handled, which is a bug in hqt")]
    NotHandled,
}

pub fn lookup(name: &str) -> Result<&'static OptionInfo, UnknownOption> {
    if let Some(option) = TASK_OPTIONS.iter().find(|option| option.name == name) {
        return Ok(option);
    }
    let bare = name.strip_prefix("hq-").unwrap_or(name).replace('_', "-");
    if RUN_OPTIONS.split(' ').any(|option| option == bare) {
        return Err(UnknownOption::ForTheRun(bare));
    }
    let meant = match SYNONYMS.iter().find(|(synonym, _)| *synonym == bare) {
        Some((_, ours)) => Some(*ours),
        None => nearest(&bare, TASK_OPTIONS.iter().map(|option| option.name)),
    };
    let name = name.to_owned();
    match meant {
        Some(meant) => Err(UnknownOption::Resembles { name, meant }),
        None => Err(UnknownOption::Other(name)),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cpus {
    Count(OrPattern<u32>),
    All,
}

/// The options that were given. The builder fills in the others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskOptions {
    pub sweep: Vec<Dimension>,
    pub cpus: Option<Cpus>,
    pub ranks: Option<OrPattern<u32>>,
    pub nodes: Option<u32>,
    pub mpi: Option<String>,
    pub gpus: Option<Gpus>,
    pub memory: Option<OrPattern<Vec<u64>>>,
    pub pools: Vec<(String, u32)>,
    pub affinity: Option<Affinity>,
    pub time_limit: Option<OrPattern<Duration>>,
    pub time_request: Option<Duration>,
    pub retries: Option<u32>,
    pub priority: Option<i32>,
    pub max_output: Option<u64>,
    pub warning: Option<Warning>,
    pub again_on_exit: Option<i32>,
    pub setup: Vec<BString>,
    pub node_setup: Vec<SetupLine>,
    pub node_teardown: Vec<BString>,
    pub stdout: Option<BString>,
    pub stderr: Option<BString>,
    pub cwd: Option<BString>,
    pub variables: Vec<Variable>,
    pub scratch: Option<bool>,
    pub name: Option<String>,
    pub after: Vec<(Wait, String)>,
    /// No option gives these.
    pub disbatch: Option<DisBatch>,
    pub job: Option<Arc<Job>>,
    pub environment: Option<Environment>,
}

fn bash(text: &[u8]) -> Result<BString, OptionError> {
    syntax::check(text).map_err(OptionError::Syntax)?;
    Ok(text.into())
}

/// Adds an entry, in place of any that has its name.
fn put<V>(entries: &mut Vec<(String, V)>, entry: (String, V)) {
    entries.retain(|(name, _)| *name != entry.0);
    entries.push(entry);
}

impl TaskOptions {
    /// Applies one of [`TASK_OPTIONS`].
    pub fn set(
        &mut self,
        option: &OptionInfo,
        value: &[u8],
        files: &mut ValueFiles,
    ) -> Result<(), OptionError> {
        let text = &*value.to_str_lossy();
        if value.contains(&0) {
            return Err(OptionError::Nul);
        }
        match option.name {
            "for" => self.sweep_over(files.list(value)?)?,
            "glob" => self.sweep_over(lists::glob(value)?)?,
            "table" => self.sweep_over(files.table(path(value))?)?,
            "cpus" if text.trim() == "all" => self.cpus = Some(Cpus::All),
            "cpus" => self.cpus = Some(Cpus::Count(OrPattern::read(value, values::number)?)),
            "ranks" => self.ranks = Some(OrPattern::read(value, values::width)?),
            "nodes" => self.nodes = Some(values::width(text)?),
            "mpi" => self.mpi = Some(values::plugin(text)?),
            "gpus" => self.gpus = Some(values::gpus(text)?),
            "mem" => self.memory = Some(OrPattern::read(value, values::memory_sizes)?),
            "resource" => put(&mut self.pools, values::amount_of(text)?),
            "affinity" => self.affinity = Some(values::affinity(text)?),
            "time-limit" => self.time_limit = Some(OrPattern::read(value, values::positive_time)?),
            "time-request" => self.time_request = Some(values::time(text)?),
            "retries" => self.retries = Some(values::number(text)?),
            "priority" => self.priority = Some(values::number(text)?),
            "max-output" => self.max_output = Some(values::size(text)?),
            "warn" => self.warning = Some(values::warning(text)?),
            "again-on-exit" => self.again_on_exit = Some(values::failing_status(text)?),
            "setup" | "node-setup" | "node-teardown" if value.trim().is_empty() => {}
            "setup" => self.setup.push(bash(value)?),
            "node-setup" => self.node_setup.push(SetupLine {
                line: 0,
                text: bash(value)?,
                is_guarded: false,
            }),
            "node-teardown" => self.node_teardown.push(bash(value)?),
            "stdout" | "stderr" if value.is_empty() || value.ends_with(b"/") => {
                return Err(OptionError::NotAFile);
            }
            "stdout" | "stderr" if is_for_a_shell_or_slurm(value) => {
                return Err(OptionError::NotExpanded);
            }
            "stdout" => self.stdout = Some(value.into()),
            "stderr" => self.stderr = Some(value.into()),
            "cwd" => self.cwd = Some(value.into()),
            "env" => put(&mut self.variables, values::variable(value)?),
            "scratch" => self.scratch = Some(values::switch(text)?),
            "name" => self.name = Some(values::group_name(text)?),
            "after" => self.wait_for(Wait::Success, text)?,
            "after-any" => self.wait_for(Wait::End, text)?,
            "after-each" => self.wait_for(Wait::Each, text)?,
            other => {
                debug_assert!(false, "--{other} is in TASK_OPTIONS, and is not handled");
                return Err(OptionError::NotHandled);
            }
        }
        Ok(())
    }

    fn wait_for(&mut self, wait: Wait, groups: &str) -> Result<(), OptionError> {
        for name in groups.split(',') {
            self.after.push((wait, values::group_name(name)?));
        }
        Ok(())
    }

    pub fn sweep_over(&mut self, dimension: Dimension) -> Result<(), OptionError> {
        let mut names: Vec<&String> = self
            .sweep
            .iter()
            .flat_map(|earlier| earlier.names())
            .chain(dimension.names())
            .collect();
        names.sort();
        if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(OptionError::RepeatedVariable(pair[0].clone()));
        }
        self.sweep.push(dimension);
        Ok(())
    }

    /// These options on top of `base`, and the names of the options in `base` that they override.
    pub fn over(self, base: &Self) -> (Self, Vec<&'static str>) {
        let mut merge = Merge::default();
        let merged = Self {
            sweep: merge.lists("for", self.sweep, &base.sweep, share_a_variable),
            cpus: merge.values("cpus", self.cpus, &base.cpus),
            ranks: merge.values("ranks", self.ranks, &base.ranks),
            nodes: merge.values("nodes", self.nodes, &base.nodes),
            mpi: merge.values("mpi", self.mpi, &base.mpi),
            gpus: merge.values("gpus", self.gpus, &base.gpus),
            memory: merge.values("mem", self.memory, &base.memory),
            pools: merge.lists("resource", self.pools, &base.pools, have_one_name),
            affinity: merge.values("affinity", self.affinity, &base.affinity),
            time_limit: merge.values("time-limit", self.time_limit, &base.time_limit),
            time_request: merge.values("time-request", self.time_request, &base.time_request),
            retries: merge.values("retries", self.retries, &base.retries),
            priority: merge.values("priority", self.priority, &base.priority),
            max_output: merge.values("max-output", self.max_output, &base.max_output),
            setup: [base.setup.clone(), self.setup].concat(),
            warning: merge.values("warn", self.warning, &base.warning),
            again_on_exit: merge.values("again-on-exit", self.again_on_exit, &base.again_on_exit),
            node_setup: [base.node_setup.clone(), self.node_setup].concat(),
            node_teardown: [base.node_teardown.clone(), self.node_teardown].concat(),
            stdout: merge.values("stdout", self.stdout, &base.stdout),
            stderr: merge.values("stderr", self.stderr, &base.stderr),
            cwd: merge.values("cwd", self.cwd, &base.cwd),
            variables: merge.lists("env", self.variables, &base.variables, have_one_name),
            scratch: merge.values("scratch", self.scratch, &base.scratch),
            name: self.name,
            disbatch: self.disbatch,
            job: self.job.or_else(|| base.job.clone()),
            environment: self.environment.or_else(|| base.environment.clone()),
            after: [base.after.clone(), self.after].concat(),
        };
        (merged, merge.overridden)
    }
}

fn share_a_variable(one: &Dimension, other: &Dimension) -> bool {
    one.names().iter().any(|name| other.names().contains(name))
}

fn have_one_name<V>((one, _): &(String, V), (other, _): &(String, V)) -> bool {
    one == other
}

/// Lays a group's own options over the command line's, and notes which of those lose.
#[derive(Default)]
struct Merge {
    overridden: Vec<&'static str>,
}

impl Merge {
    fn values<T: PartialEq + Clone>(
        &mut self,
        name: &'static str,
        own: Option<T>,
        base: &Option<T>,
    ) -> Option<T> {
        if own.is_some() && base.is_some() && own != *base {
            self.overridden.push(name);
        }
        own.or_else(|| base.clone())
    }

    /// The entries of `base` that clash with none of `own`, and then `own`.
    fn lists<T: Clone>(
        &mut self,
        name: &'static str,
        own: Vec<T>,
        base: &[T],
        clash: fn(&T, &T) -> bool,
    ) -> Vec<T> {
        let mut merged = base.to_vec();
        merged.retain(|old| !own.iter().any(|new| clash(old, new)));
        if merged.len() < base.len() {
            self.overridden.push(name);
        }
        merged.extend(own);
        merged
    }
}
