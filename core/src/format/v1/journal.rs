//! The journal of format 1. Frozen.

use std::ops::Range;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::catalog::Resources;
use crate::format::frames::Kind;

/// A list of [`Entry`]s.
pub const ENTRIES: Kind = Kind(32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    Decided(Decision),
    Spool(BString),
    Joined {
        node: String,
        capacity: Resources,
        unix_millis: u64,
    },
    Left {
        node: String,
        unix_millis: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub tasks: Range<u32>,
    pub epoch: u32,
    pub attempt: u32,
    pub phase: Phase,
    pub began: bool,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    Waiting,
    Running,
    Interrupted,
    Skipped,
    Cancelled,
    Failed,
    Succeeded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    Continued,
    Rerun,
    Retry,
    NodeLost(String),
    NodeSetAside(String),
    Because(u32),
    Cancelled,
    TooManyFailures,
    Impossible(String),
}
