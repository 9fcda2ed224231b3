//! Requests, replies and events.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::error::ApiError;
use super::events::{Cursor, EventPage};
use super::jobs::{JobPage, JobQuery};
use crate::ids::TaskId;
use crate::protocol::messages::VERSION;
use crate::workload::group::{Line, Submission};

/// Chosen by the client, and repeated in the answer and in the events that follow from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestId(pub u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub id: RequestId,
    pub request: Request,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Changes nothing.
    Ping,
    Add(Addition),
    Cancel(Vec<Range<TaskId>>),
    Drain,
    Close,
    /// Comes before the first `Events`.
    Follow(Cursor),
    /// Is answered once there is an event after this cursor.
    Events(Cursor),
    Jobs(JobQuery),
    /// Ends a running task's attempt, and has the task wait again.
    Requeue(TaskId),
    /// The COMMAND of `hqt pack` has ended with this status, which closes the run.
    CommandEnded(u8),
}

/// The refusal of a peer of another `version`. It travels as text, which every version can read.
/// `who` starts the sentence, as in "node n1 runs".
pub fn other_version(who: &str, version: &str) -> String {
    format!(
        "{who} hqt {version}, and the run's coordinator is hqt {VERSION}. \
         Use the same version for both"
    )
}

/// Tasks for a live run, which gives them their ids.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Addition {
    pub submission: Submission,
    pub lines: Vec<Line>,
    /// Send [`Event::TasksEnded`] when they have all ended.
    pub wants_end: bool,
    /// Refuse them if no node could run them.
    pub must_fit: bool,
    /// Cancel them if the caller, who `wants_end`, goes away before that.
    pub is_tied: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Response {
    /// First, and a plain string, so that every version can read it.
    OtherVersion(String),
    Answer(RequestId, Result<Reply, ApiError>),
    Event(RequestId, Event),
    /// The coordinator lives, though an answer may be waiting for its disk.
    Heartbeat,
}

/// A reply comes only when readers of the run can see what the request did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Added(Range<TaskId>),
    Events(EventPage),
    Jobs(JobPage),
    Cancelled {
        count: u32,
        /// False if the journal cannot be written just now. The cancellation holds, but a later job
        /// of the run may not know of it.
        is_recorded: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// The added tasks have ended. The status is that of the first to fail, as a shell gives it.
    TasksEnded { exit_status: u8 },
    /// The run has stopped before they did.
    RunStopped,
}
