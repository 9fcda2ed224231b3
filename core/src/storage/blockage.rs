//! What keeps a folder from being written.

use std::io;
use std::path::Path;
use std::time::Duration;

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

/// A folder that cannot be written to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blockage {
    pub kind: BlockageKind,
    pub folder: BString,
    pub unit: Unit,
    /// The operating system's words for the error, or the like.
    pub cause: String,
}

impl Blockage {
    /// A write to `folder` has failed with `error`.
    pub fn from_error(folder: &Path, unit: Unit, error: &io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => BlockageKind::Full,
            _ => BlockageKind::Failing,
        };
        Self {
            kind,
            folder: path_bytes(folder),
            unit,
            cause: error.to_string(),
        }
    }

    /// The coordinator's budget refuses a write to `folder`.
    pub fn at_margin(folder: &Path) -> Self {
        Self {
            kind: BlockageKind::AtMargin,
            folder: path_bytes(folder),
            unit: Unit::Bytes,
            cause: "too close to its limit".to_owned(),
        }
    }

    /// A write to `folder` has not returned within `timeout`.
    pub fn stalled(folder: &Path, timeout: Duration) -> Self {
        Self {
            kind: BlockageKind::Stalled,
            folder: path_bytes(folder),
            unit: Unit::Bytes,
            cause: format!("a write has not returned for {} s", timeout.as_secs()),
        }
    }
}

#[cfg(test)]
mod tests {
    use nix::errno::Errno;

    use super::*;

    fn kind_of(error: Errno) -> BlockageKind {
        Blockage::from_error(Path::new("/spool"), Unit::Bytes, &error.into()).kind
    }

    #[test]
    fn only_lack_of_space_or_quota_counts_as_full() {
        for error in [Errno::ENOSPC, Errno::EDQUOT] {
            assert_eq!(kind_of(error), BlockageKind::Full, "{error}");
        }
        for error in [Errno::EFBIG, Errno::EIO, Errno::ESTALE, Errno::EROFS] {
            assert_eq!(kind_of(error), BlockageKind::Failing, "{error}");
        }
    }
}
