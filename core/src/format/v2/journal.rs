//! The journal of format 2.

use std::ops::Range;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::catalog::Resources;
use super::{Features, HasFeatures};
use crate::format::frames::Kind;

/// [`Entries`].
pub const ENTRIES: Kind = Kind(33);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entries {
    pub features: Features,
    pub entries: Vec<Entry>,
}

impl HasFeatures for Entries {
    fn features(&self) -> &Features {
        &self.features
    }
}

/// Every variant has a structure, if only an empty one, so that each can gain fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Decided(Decision),
    Spool {
        folder: BString,
    },
    Joined {
        node: String,
        capacity: Resources,
        unix_millis: u64,
    },
    Left {
        node: String,
        unix_millis: u64,
    },
    Cancelling {
        epoch: u32,
        tasks: Range<u32>,
    },
    Resubmitted {},
    ValuesDropped {},
    Invoked {
        words: Vec<BString>,
        folder: BString,
        run: BString,
        in_job: bool,
    },
    Value {
        key: u64,
        script: BString,
    },
    Spread {
        epoch: u32,
        task: u32,
        attempt: u32,
        holdings: Vec<Holding>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub node: String,
    pub ranks: u32,
    pub resources: Resources,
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
#[serde(rename_all = "snake_case")]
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
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Continued {},
    Rerun {},
    Retry {},
    NodeLost { node: String },
    NodeSetAside { node: String },
    NodeSuspected { node: String },
    Because { task: u32 },
    Cancelled {},
    TooManyFailures {},
    Impossible { cause: String },
    LostWhileRunning { node: String },
    Saved {},
    MoreMemory {},
}
