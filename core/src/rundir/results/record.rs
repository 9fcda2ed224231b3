//! What an executor's file holds, as it is in memory. `format::v1::results` has the stored form.

use std::ops::{Range, RangeInclusive};

use bstr::BString;
use serde::Deserialize;

use crate::format::v1;
use crate::ids::TaskId;
use crate::protocol::messages::Report;
use crate::task::{Attempt, Outcome, Place, Stream, Usage};

#[derive(Clone, Debug, PartialEq)]
pub struct Page {
    pub epoch: u32,
    pub node: String,
    /// The offset of the frame with its pieces' bytes, which was synced before any result here was
    /// written.
    pub output_at: Option<u64>,
    pub records: Vec<Record>,
}

/// It is converted as it is decoded, so that no page is in memory in both forms.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "v1::results::Record")]
pub enum Record {
    Piece(Piece),
    /// Written only for attempts that take long enough to be seen running.
    Started(Start),
    Ended(End),
}

/// A stretch of an attempt's output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece {
    pub attempt: Attempt,
    pub stream: Stream,
    /// Where it starts among the bytes that are kept of the stream.
    pub offset: u64,
    pub length: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Start {
    pub attempt: Attempt,
    pub unix_millis: u64,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq)]
pub struct End {
    pub start: Start,
    pub fingerprint: u64,
    pub outcome: Outcome,
    pub usage: Usage,
    /// For each of [`Stream::BOTH`].
    pub streams: [Tally; 2],
    /// The end of the error stream, if the attempt did not succeed.
    pub stderr_tail: BString,
    /// For a call whose worker has answered.
    pub value_size: Option<u64>,
}

impl End {
    /// How many bytes of `stream` were stored.
    pub fn size(&self, stream: Stream) -> u64 {
        match stream {
            Stream::Stdout | Stream::Stderr => self.streams[stream as usize].kept,
            Stream::Value => self.value_size.unwrap_or(0),
        }
    }
}

impl From<End> for Report {
    fn from(end: End) -> Self {
        let output_bytes = Stream::ALL.map(|stream| end.size(stream)).iter().sum();
        Self {
            attempt: end.start.attempt,
            outcome: end.outcome,
            unix_millis: end.start.unix_millis,
            usage: end.usage,
            output_bytes,
            has_value: end.value_size.is_some(),
            stderr_tail: end.stderr_tail,
        }
    }
}

/// How many bytes of a stream were stored, and how many `--max-output` dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub kept: u64,
    pub dropped: u64,
}

/// A stretch of the file, and bounds on the tasks that its pages mention.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub bytes: Range<u64>,
    pub tasks: RangeInclusive<TaskId>,
}

impl Record {
    pub fn attempt(&self) -> Attempt {
        match self {
            Self::Piece(piece) => piece.attempt,
            Self::Started(start) | Self::Ended(End { start, .. }) => start.attempt,
        }
    }
}
