//! The catalog of format 2. Its frames of lines and of stretches are those of format 1.

use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::setup::{SetupLine, Step, Warning};
use super::varying::Varying;
use super::{Features, HasFeatures};
use crate::format::frames::Kind;

/// A [`Record`], written after all that it names.
pub const RECORD: Kind = Kind(19);
/// An [`Environment`], written before the first record that names it.
pub const ENVIRONMENT: Kind = Kind(20);

/// Where a [`Submission`] and its lines are stored. Its features are also theirs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub features: Features,
    pub added: bool,
    pub stretches: Vec<u64>,
    pub blocks: Vec<Block>,
    /// The environment of every spec, in place of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub environment: Option<EnvironmentUse>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Environment {
    pub entries: Vec<BString>,
}

/// The [`Environment`] at `offset`, with some of its entries replaced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EnvironmentUse {
    pub offset: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    pub place: u32,
    pub entry: BString,
}

impl HasFeatures for Record {
    fn features(&self) -> &Features {
        &self.features
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Block {
    pub offset: u64,
    pub lines: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Submission {
    pub source: BString,
    #[serde(skip_serializing_if = "is_default")]
    pub steps: Vec<Step>,
    pub specs: Vec<Spec>,
    #[serde(skip_serializing_if = "is_default")]
    pub tables: Vec<Table>,
    pub groups: Vec<Group>,
    pub ids: Vec<IdRun>,
    /// The ids of the positions that `ids` leaves out.
    #[serde(skip_serializing_if = "is_default")]
    pub weaves: Vec<Weave>,
    #[serde(skip_serializing_if = "is_default")]
    pub request: Option<RequestKey>,
}

/// A file can have as many specs and groups as tasks, so their fields are left out when empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub need: Resources,
    #[serde(skip_serializing_if = "is_default")]
    pub affinity: Affinity,
    #[serde(skip_serializing_if = "is_default")]
    pub priority: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub time_limit: Option<Duration>,
    #[serde(skip_serializing_if = "is_default")]
    pub time_request: Option<Duration>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_output: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub setup: Vec<BString>,
    pub cwd: BString,
    #[serde(skip_serializing_if = "is_default")]
    pub scratch: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub environment: Option<Vec<BString>>,
    #[serde(skip_serializing_if = "is_default")]
    pub sweep: Vec<Dimension>,
    #[serde(skip_serializing_if = "is_default")]
    pub variables: Vec<Variable>,
    #[serde(skip_serializing_if = "is_default")]
    pub template: Option<Command>,
    #[serde(skip_serializing_if = "is_default")]
    pub retries: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub pools: Vec<PoolShare>,
    #[serde(skip_serializing_if = "is_default")]
    pub warning: Option<Warning>,
    #[serde(skip_serializing_if = "is_default")]
    pub again_on_exit: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub setup_dir: Option<BString>,
    #[serde(skip_serializing_if = "is_default")]
    pub node_setup: Vec<SetupLine>,
    #[serde(skip_serializing_if = "is_default")]
    pub node_teardown: Vec<BString>,
    #[serde(skip_serializing_if = "is_default")]
    pub varying: Varying,
    /// For a group of a disBatch file, the `$DISBATCH_TASKID` of its first task.
    #[serde(skip_serializing_if = "is_default")]
    pub first_disbatch_id: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub ranks: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub nodes: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub takes_all: Option<AllOf>,
    #[serde(skip_serializing_if = "is_default")]
    pub mpi: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub job: Option<Job>,
    #[serde(skip_serializing_if = "is_default")]
    pub worker: Option<Vec<BString>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AllOf {
    Cpus,
    CpusAndGpus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub cpus: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub gpu_thousandths: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub memory: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Affinity {
    #[default]
    Near,
    Strict,
    None,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dimension {
    Numbers {
        name: String,
        first: i64,
        step: i64,
        count: u32,
        width: u8,
    },
    Rows {
        names: Vec<String>,
        cells: Vec<BString>,
    },
    /// Rows whose cells are in one of the submission's tables.
    Table { names: Vec<String>, table: u32 },
}

/// The cells of a list or a table, end to end, and the length of each.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Table {
    pub cells: BString,
    pub lengths: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Variable {
    pub name: String,
    pub value: BString,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Shell(BString),
    Words(Vec<BString>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolShare {
    pub pool: String,
    pub amount: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Group {
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    pub line_number: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub spec: u32,
    pub lines: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub after: Vec<Dependency>,
    #[serde(skip_serializing_if = "is_default")]
    pub after_tasks: Vec<TaskInput>,
}

/// What is waited for, and the name of the group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dependency {
    Success(String),
    End(String),
    Each(String),
    Failure(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    #[default]
    Success,
    End,
    Each,
    Failure,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskInput {
    pub wait: Wait,
    pub task: u32,
    pub is_for_group: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RequestKey {
    pub name: String,
    pub hash: u64,
}

/// The line of a group that has this holds a batch script's text, its name and its arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub name: String,
    pub user: String,
    pub account: String,
    pub partition: String,
    pub qos: String,
    pub comment: String,
    pub dependency: String,
    pub submitted_millis: u64,
    pub is_array: bool,
    pub throttle: Option<u32>,
    pub stdout: Option<BString>,
    pub stderr: Option<BString>,
    pub appends: bool,
    pub variables: Vec<Variable>,
    pub is_packed: bool,
    pub has_real_id: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct IdRun {
    pub position: u32,
    pub id: u32,
    pub length: u32,
}

/// From `position` on, the strands follow each other, and all that `repeats` times.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Weave {
    pub position: u32,
    pub repeats: u32,
    pub strands: Vec<Strand>,
}

/// `length` tasks, whose ids start at `id`, and in each repeat `step` higher.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Strand {
    pub id: u32,
    pub length: u32,
    pub step: u32,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
