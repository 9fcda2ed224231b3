//! The starts and ends of added tasks, as a coordinator tells them to those who follow its run.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ids::TaskId;
use crate::ledger::Phase;
use crate::ledger::decision::Reason;
use crate::task::{Failure, Usage};

/// A point among a run's events: after this many of one coordinator's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub epoch: u32,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TaskEvent {
    Started(TaskId, Arc<str>),
    Ended(Range<TaskId>, Arc<TaskEnd>),
}

/// How tasks have ended for good.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskEnd {
    pub phase: Phase,
    pub unix_millis: u64,
    pub failure: Option<Failure>,
    /// Of a failure, with the task's last words.
    pub cause: Option<String>,
    /// Only if it was the coordinator that ended them.
    pub reason: Option<Reason>,
    pub run: Option<TaskRun>,
    /// It is a call, and the run's files have what it has returned.
    pub has_value: bool,
}

/// An attempt that has started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskRun {
    pub attempt: u32,
    /// Their names, with commas between.
    pub nodes: Arc<str>,
    pub started_millis: u64,
    /// Nothing until it has ended.
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum EventPage {
    /// The answer to `Request::Follow`: these added tasks had ended by this cursor.
    Known(Cursor, Vec<Range<TaskId>>),
    /// Those that follow this cursor.
    After(Cursor, Vec<TaskEvent>),
    /// The coordinator does not have the events that were asked for. Up to this cursor these added tasks
    /// have ended, and the run's files say how.
    Gap(Cursor, Vec<Range<TaskId>>),
}

impl Cursor {
    /// For `Request::Follow`: wherever the run is when the request comes.
    pub const NOW: Self = Self {
        epoch: u32::MAX,
        count: 0,
    };
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.epoch, self.count)
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (epoch, count) = text.split_once('.').ok_or(())?;
        Ok(Self {
            epoch: epoch.parse().map_err(drop)?,
            count: count.parse().map_err(drop)?,
        })
    }
}
