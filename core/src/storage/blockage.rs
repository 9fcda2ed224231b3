//! What keeps a folder from being written.

use std::io;
use std::path::Path;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::headroom::Unit;
use crate::paths::path_bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BlockageKind {
    /// The coordinator's budget refuses the write, which would go too close to a known limit.
    AtMargin,
    /// The filesystem says that it, or a quota, is full.
    Full,
    /// Writes fail for another cause. Lustre reports a full quota in this way too.
    Failing,
    /// A write or a sync has not returned.
    Stalled,
}

/// A folder that takes no more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blockage {
    pub kind: BlockageKind,
    pub folder: BString,
    pub unit: Unit,
    pub cause: String,
}

impl Blockage {
    pub fn new(folder: &Path, unit: Unit, cause: impl ToString) -> Self {
        Self {
            kind: BlockageKind::Full,
            folder: path_bytes(folder),
            unit,
            cause: cause.to_string(),
        }
    }

    /// A write to `folder` has failed with `error`.
    pub fn from_error(folder: &Path, unit: Unit, error: &io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => BlockageKind::Full,
            _ => BlockageKind::Failing,
        };
        Self {
            kind,
            ..Self::new(folder, unit, error)
        }
    }
}
