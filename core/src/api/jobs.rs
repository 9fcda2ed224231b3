//! What the look-alikes ask about jobs, and what they are told.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::events::{TaskEnd, TaskRun};
use crate::ids::TaskId;
use crate::job::Labels;
use crate::ranks::Shape;
use crate::task::Resources;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobQuery {
    /// Without any, all jobs are meant.
    pub jobs: Vec<JobName>,
    /// Without any, jobs of every name are meant.
    pub names: Vec<String>,
    pub wants_ended: bool,
    /// Where the last page has ended.
    pub from: TaskId,
}

/// `123`, `123_4` or `123_[4-9]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobName {
    pub task: TaskId,
    /// Without any, an array's id stands for all its elements.
    pub indices: Vec<Range<u32>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobPage {
    /// In the order of their ids. An array may go on in the next page.
    pub jobs: Vec<JobEntry>,
    pub next: Option<TaskId>,
}

/// A job, or an array.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobEntry {
    pub first: TaskId,
    pub labels: Labels,
    pub each: Resources,
    pub shape: Shape,
    pub time_limit: Option<Duration>,
    pub throttle: Option<u32>,
    pub cwd: BString,
    pub files: [Option<BString>; 2],
    pub elements: Vec<Element>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Element {
    pub task: TaskId,
    /// Only in an array.
    pub index: Option<u32>,
    pub standing: Standing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    Waiting(Obstacle),
    Running(TaskRun),
    /// It has been cancelled, and its processes have yet to end.
    Completing(TaskRun),
    Ended(Arc<TaskEnd>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Obstacle {
    Dependency,
    Throttle,
    Resources,
}
