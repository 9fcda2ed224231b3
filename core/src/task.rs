//! Pure: no clock, file, variable, thread, socket or process.
//!
//! The vocabulary of a task: its id, what it needs, what it runs and how it ended.
//!
//! These types may change between releases. What is stored of them has its own types, in `format`.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use crate::environment::Environment;
use crate::ids::TaskId;
use crate::job::Job;
use crate::ranks::{Part, Shape};

/// One try at running a task. Attempts count from 0, across resumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Attempt {
    pub task: TaskId,
    pub number: u32,
}

/// An amount of GPU, in thousandths so that fractions add up exactly.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Gpus(pub u32);

impl Gpus {
    pub const NONE: Self = Self(0);
    pub const ONE: Self = Self(1000);

    pub fn whole(count: u32) -> Self {
        Self(count.saturating_mul(Self::ONE.0))
    }

    /// How many devices this amount touches.
    pub fn devices(self) -> u32 {
        self.0.div_ceil(Self::ONE.0)
    }

    /// How much it takes of each of them.
    pub fn per_device(self) -> u32 {
        self.0.min(Self::ONE.0)
    }
}

impl fmt::Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", f64::from(self.0) / f64::from(Self::ONE.0))
    }
}

/// What a task needs, or what a node has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resources {
    pub cpus: u32,
    pub gpus: Gpus,
    /// Bytes. A task that names none is neither counted nor limited.
    pub memory: u64,
}

impl Resources {
    pub fn covers(&self, need: &Self) -> bool {
        self.cpus >= need.cpus && self.gpus >= need.gpus && self.memory >= need.memory
    }

    /// How many tasks of this need fit side by side.
    pub fn holds(&self, need: &Self) -> u64 {
        let gpus = match need.gpus.per_device() {
            0 => None,
            // What is left over on one device cannot be joined to the rest of another.
            part if need.gpus < Gpus::ONE => {
                let whole = self.gpus.0 / Gpus::ONE.0;
                let rest = self.gpus.0 % Gpus::ONE.0;
                Some(whole * (Gpus::ONE.0 / part) + rest / part)
            }
            _ => Some(self.gpus.0 / need.gpus.0),
        };
        let cpus = self.cpus.checked_div(need.cpus);
        let limits = [
            cpus.map(u64::from),
            gpus.map(u64::from),
            self.memory.checked_div(need.memory),
        ];
        limits.into_iter().flatten().min().unwrap_or(u64::MAX)
    }

    #[must_use]
    pub fn plus(self, other: &Self) -> Self {
        Self {
            cpus: self.cpus.saturating_add(other.cpus),
            gpus: Gpus(self.gpus.0.saturating_add(other.gpus.0)),
            memory: self.memory.saturating_add(other.memory),
        }
    }

    #[must_use]
    pub fn minus(self, other: &Self) -> Self {
        Self {
            cpus: self.cpus.saturating_sub(other.cpus),
            gpus: Gpus(self.gpus.0.saturating_sub(other.gpus.0)),
            memory: self.memory.saturating_sub(other.memory),
        }
    }

    /// What `count` ranks of this need take side by side on one node.
    #[must_use]
    pub fn for_ranks(self, count: u32) -> Self {
        let mut total = self.times(count);
        // What is left over on one device is of no use to the next rank.
        if let Some(per_device @ 2..) = Gpus::ONE.0.checked_div(self.gpus.0) {
            total.gpus = Gpus::whole(count / per_device);
            total.gpus.0 += count % per_device * self.gpus.0;
        } else if count > 1 {
            total.gpus = Gpus::whole(self.gpus.devices().saturating_mul(count));
        }
        total
    }

    #[must_use]
    pub fn times(self, count: u32) -> Self {
        Self {
            cpus: self.cpus.saturating_mul(count),
            gpus: Gpus(self.gpus.0.saturating_mul(count)),
            memory: self.memory.saturating_mul(count.into()),
        }
    }
}

/// How closely a task is tied to its place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Affinity {
    /// The best that is free now; memory spills to other NUMA nodes.
    #[default]
    Near,
    /// Waits for the best that the share allows, and binds memory.
    Strict,
    /// Counted, but not bound.
    None,
}

/// A variable's name and value.
pub type Variable = (String, BString);

/// `--warn`: a signal some time before the task's or the allocation's time is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Warning {
    pub signal: i32,
    pub before: Duration,
}

/// Bash that runs before a task's command, in a shell whose state the command gets.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SetupLine {
    /// In the task file, or 0 if it is from the command line.
    pub line: u32,
    pub text: BString,
    /// It is of the form `TEST && CHANGE`, so a status other than 0 is no failure.
    pub is_guarded: bool,
}

/// Names a step together with all the steps above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StepKey(u64);

impl StepKey {
    pub fn of(value: &impl Serialize) -> Self {
        Self(crate::format::fingerprint::hash(value))
    }
}

/// Names the outcome of a step that runs once for the whole run. It outlasts the edits of the file
/// that leave the tasks below the step the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ValueKey(pub u64);

impl ValueKey {
    pub fn of(value: &impl Serialize) -> Self {
        Self(crate::format::fingerprint::hash(value))
    }
}

/// A line of the task file that a node runs once, for all the tasks below it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeStep {
    pub key: StepKey,
    pub previous: Option<StepKey>,
    pub setup: SetupLine,
    /// It takes long, so the shell's state after it is worth keeping.
    pub activates: bool,
    /// With this, only one node runs it.
    pub value: Option<ValueKey>,
}

/// What the tasks of one group have in common, as far as a node cares.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Profile {
    /// Of each rank, if it has ranks.
    pub need: Resources,
    pub shape: Shape,
    /// Slurm's plugin for the task's `srun`.
    pub mpi: Option<String>,
    /// For one attempt on several nodes, what the node that is sent this has of it.
    pub part: Option<Part>,
    pub affinity: Affinity,
    pub priority: i32,
    pub time_limit: Option<Duration>,
    pub max_output: Option<u64>,
    pub setup: Vec<BString>,
    pub cwd: BString,
    pub scratch: bool,
    pub warning: Option<Warning>,
    /// The exit status that means "saved, and not finished".
    pub again_on_exit: Option<i32>,
    /// By stream, the file that takes it in place of the spool.
    pub files: [Option<BString>; 2],
    /// The folder in which a node's setup starts, if there is one. A task whose `cwd` is the same
    /// follows the setup's `cd`.
    pub setup_dir: Option<BString>,
    pub node_setup: Vec<SetupLine>,
    pub node_teardown: Vec<BString>,
    /// For the tasks of a batch script.
    pub job: Option<Arc<Job>>,
    /// For calls, the command of the lasting process that serves them.
    pub worker: Option<Arc<[BString]>>,
    /// The whole environment, for a task that does not take the executor's own.
    pub environment: Option<Environment>,
}

impl Profile {
    /// How many ranks the node that is sent this has, if the task has ranks.
    pub fn local_ranks(&self) -> Option<u32> {
        self.part
            .as_ref()
            .map(|part| part.ranks)
            .or(self.shape.ranks)
    }

    /// What the task takes of that node.
    pub fn local_need(&self) -> Resources {
        self.need.times(self.local_ranks().unwrap_or(1))
    }

    /// Whether that node only holds ranks, while another runs the task's line.
    pub fn is_follower(&self) -> bool {
        self.part.as_ref().is_some_and(|part| !part.is_lead())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Command {
    /// A line of bash.
    Shell(BString),
    /// A program and its arguments, which no shell interprets.
    Words(Vec<BString>),
}

impl Command {
    pub fn text_size(&self) -> usize {
        match self {
            Self::Shell(line) => line.len(),
            Self::Words(words) => words.iter().map(|word| word.len()).sum(),
        }
    }
}

/// An attempt at a task, ready to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub attempt: Attempt,
    /// A hash of what the task is. Stored with the result, it identifies it without the catalog.
    pub fingerprint: u64,
    pub command: Command,
    /// The text of a job's script, whose command is then the script's name and arguments. Or what a call's
    /// worker is sent, whose command is then only a label.
    pub script: Option<BString>,
    pub variables: Vec<Variable>,
    /// The last of the file's steps that its node runs for it.
    pub node_step: Option<StepKey>,
    /// The file's steps that its own shell runs.
    pub own_steps: Vec<SetupLine>,
}

impl Task {
    pub fn listed_variables(&self) -> impl Iterator<Item = &Variable> {
        self.variables.iter().filter(|it| is_listed(it))
    }
}

/// Whether a variable tells a user which task this is, and is not just set for every one.
pub fn is_listed((name, value): &Variable) -> bool {
    const OF_DISBATCH: [&str; 4] = [
        "TASKID",
        "STREAM_INDEX",
        "REPEAT_INDEX_ZP",
        "CORES_PER_TASK",
    ];
    match name.strip_prefix("DISBATCH_") {
        Some("REPEAT_INDEX") => value != "-1",
        Some(rest) => !OF_DISBATCH.iter().any(|it| rest.starts_with(it)),
        None => !name.starts_with("HQT_") && name != "HQ_JOB_ID",
    }
}

/// Tasks of one group, as they are handed to a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub profile: Arc<Profile>,
    /// Other tasks wait for these, so their results are stored at once.
    pub awaited: bool,
    /// These tasks were waiting for one that has just ended, and go ahead of the queued ones.
    pub released: bool,
    pub tasks: Vec<Task>,
}

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Outcome {
    Succeeded,
    Failed(Failure),
    /// Cut short through no fault of its own; the task still has to run.
    Interrupted(Interruption),
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Failure {
    Exit(i32),
    Signal(i32),
    TimeLimit(Duration),
    MemoryLimit(u64),
    /// The kernel chose it when the job or the node ran out of memory.
    OutOfMemory,
    CannotStart(String),
    /// What its node runs once for many tasks has failed, in this way.
    NodeSetup(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Interruption {
    Stopped,
    /// It failed while this folder was full.
    Full(BString),
    /// It has exited with the status of its `--again-on-exit`.
    Saved,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exit(status) => write!(f, "exit status {status}"),
            Self::Signal(number) => match Signal::try_from(*number) {
                Ok(signal) => write!(f, "killed by {signal}"),
                Err(_) => write!(f, "killed by signal {number}"),
            },
            Self::TimeLimit(limit) => {
                write!(
                    f,
                    "over its time limit of {}",
                    humantime::format_duration(*limit)
                )
            }
            Self::MemoryLimit(limit) => {
                write!(f, "out of memory: over its --mem of {}", Mebibytes(*limit))
            }
            Self::OutOfMemory => {
                write!(
                    f,
                    "out of memory: killed by the kernel (give tasks --mem, so that fewer run at once)"
                )
            }
            Self::CannotStart(cause) => write!(f, "could not start: {cause}"),
            Self::NodeSetup(cause) => write!(f, "the node's setup failed: {cause}"),
        }
    }
}

/// Bytes, shown as Slurm shows memory.
pub struct Mebibytes(pub u64);

impl fmt::Display for Mebibytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}M", self.0 >> 20)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
    /// What a call returns.
    Value,
}

impl Stream {
    /// Those that a task prints to.
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];
    pub const ALL: [Self; 3] = [Self::Stdout, Self::Stderr, Self::Value];
}

/// Where on its node an attempt ran, in the operating system's numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub cpus: Vec<u32>,
    pub gpus: Vec<String>,
    pub numa: Vec<u32>,
}

impl Place {
    /// Makes it cover `other` too.
    pub fn add(&mut self, other: &Self) {
        fn unite<T: Clone + PartialEq>(ours: &mut Vec<T>, others: &[T]) {
            for item in others {
                if !ours.contains(item) {
                    ours.push(item.clone());
                }
            }
        }
        unite(&mut self.cpus, &other.cpus);
        unite(&mut self.gpus, &other.gpus);
        unite(&mut self.numa, &other.numa);
        self.cpus.sort_unstable();
        self.numa.sort_unstable();
    }
}

/// What an attempt used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub wall_micros: u64,
    pub cpu_micros: u64,
    pub max_rss_kib: u64,
    /// The part of its time that went to `--setup`. It is not stored.
    pub setup_micros: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fractions_do_not_join_across_devices() {
        let node = Resources {
            cpus: 64,
            gpus: Gpus::whole(2),
            memory: 0,
        };
        assert_eq!(
            node.holds(&Resources {
                cpus: 1,
                gpus: Gpus(400),
                memory: 0
            }),
            4
        );
        assert_eq!(
            node.holds(&Resources {
                cpus: 40,
                gpus: Gpus(250),
                memory: 0
            }),
            1
        );
        assert_eq!(
            node.holds(&Resources {
                cpus: 1,
                gpus: Gpus::whole(3),
                memory: 0
            }),
            0
        );
    }
}
