//! Requests, replies and events.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::error::ApiError;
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
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Addition {
    pub submission: Submission,
    pub lines: Vec<Line>,
    /// Send [`Event::TasksEnded`] when they have all ended.
    pub wants_end: bool,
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
