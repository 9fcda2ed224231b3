//! An executor's results file, in both formats. Frozen, but for variants that are appended.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::format::frames::Kind;

/// The bytes of the [`Piece`]s of one page, end to end.
pub const OUTPUT: Kind = Kind(1);
/// A [`Page`].
pub const PAGE: Kind = Kind(2);
/// A list of [`Span`]s that cover the file so far.
pub const INDEX: Kind = Kind(3);
/// The offset of the last index, as a `u64`. A file that ends with this has no writer.
pub const CLOSED: Kind = Kind(4);

/// A reader may have each [`Record`] decoded into a type `R` of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page<R = Record> {
    pub epoch: u32,
    pub node: String,
    pub output_at: Option<u64>,
    pub records: Vec<R>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    Piece(Piece),
    Started(Start),
    Ended(End),
    /// Only in format 2: the end of a call, and the size of its value.
    Returned(End, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub task: u32,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub attempt: Attempt,
    pub stream: Stream,
    pub offset: u64,
    pub length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
    /// Only in format 2.
    Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub attempt: Attempt,
    pub unix_millis: u64,
    pub cpus: Vec<u32>,
    pub gpus: Vec<String>,
    pub numa: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub start: Start,
    #[serde(with = "postcard::fixint::le")]
    pub fingerprint: u64,
    pub outcome: Outcome,
    pub wall_micros: u64,
    pub cpu_micros: u64,
    pub max_rss_kib: u64,
    pub streams: [Tally; 2],
    pub stderr_tail: BString,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Succeeded,
    Failed(Failure),
    Interrupted(Interruption),
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Failure {
    Exit(i32),
    Signal(i32),
    TimeLimit(Duration),
    MemoryLimit(u64),
    OutOfMemory,
    CannotStart(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Interruption {
    Stopped,
    Full(BString),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub kept: u64,
    pub dropped: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub bytes: Range<u64>,
    pub tasks: RangeInclusive<u32>,
}
