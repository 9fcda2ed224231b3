//! The catalog of format 1. Frozen.

use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::format::frames::Kind;

/// A list of [`Line`]s.
pub const LINES: Kind = Kind(16);
/// A stretch of an encoded submission, which can be larger than a frame.
pub const STRETCH: Kind = Kind(17);
/// A [`Record`], written after all that it names.
pub const RECORD: Kind = Kind(18);

/// Where a [`Submission`] and its lines are stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub added: bool,
    pub stretches: Vec<u64>,
    pub blocks: Vec<Block>,
    pub digest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub offset: u64,
    pub lines: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub number: u32,
    pub command: Command,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Shell(BString),
    Words(Vec<BString>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub source: BString,
    pub specs: Vec<Spec>,
    pub groups: Vec<Group>,
    pub ids: Vec<IdRun>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub profile: Profile,
    pub sweep: Vec<Dimension>,
    pub variables: Vec<(String, BString)>,
    pub template: Option<Command>,
    pub retries: u32,
    pub time_request: Option<Duration>,
    pub pools: Vec<(String, u32)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub need: Resources,
    pub affinity: Affinity,
    pub priority: i32,
    pub time_limit: Option<Duration>,
    pub max_output: Option<u64>,
    pub setup: Vec<BString>,
    pub cwd: BString,
    pub scratch: bool,
    pub environment: Option<Vec<BString>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    pub cpus: u32,
    pub gpu_thousandths: u32,
    pub memory: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Affinity {
    Near,
    Strict,
    None,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub name: Option<String>,
    pub line_number: u32,
    pub spec: u32,
    pub lines: u32,
    pub after: Vec<(Wait, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Wait {
    Success,
    End,
    Each,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct IdRun {
    pub position: u32,
    pub id: u32,
    pub length: u32,
}
