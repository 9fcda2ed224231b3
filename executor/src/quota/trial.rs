//! Finds out whether a folder is full by writing to it, the one way that works everywhere.

use std::io::{self, Write};
use std::path::Path;

use hqt_core::rundir::frame_file::make_durable;
use hqt_core::storage::blockage::Blockage;
use hqt_core::storage::headroom::Unit;

/// Lustre reports a background write that met the quota as an I/O error.
pub fn may_mean_full(error: &io::Error) -> bool {
    let is_full = matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    );
    is_full || error.raw_os_error() == Some(libc::EIO)
}

/// Writes a nameless file of `size` bytes in `folder`, and syncs it. On a filesystem that hangs this
/// never returns, so call it on a thread that nothing waits for.
pub fn try_write(folder: &Path, size: usize) -> Result<(), Blockage> {
    write_nameless_file(folder, size).map_err(|failed| failed.into_blockage(folder))
}

/// What keeps a file of `size` bytes out of `folder`, if that may be lack of room. A folder that is
/// missing or read-only is no blockage: tasks need not write there.
pub fn blockage(folder: &Path, size: usize) -> Option<Blockage> {
    match write_nameless_file(folder, size) {
        Err(failed) if may_mean_full(&failed.error) => Some(failed.into_blockage(folder)),
        Ok(()) | Err(_) => None,
    }
}

struct FailedTrial {
    /// What there was no room for, if lack of room is the cause.
    unit: Unit,
    error: io::Error,
}

impl FailedTrial {
    fn into_blockage(self, folder: &Path) -> Blockage {
        Blockage::from_error(folder, self.unit, &self.error)
    }
}

fn write_nameless_file(folder: &Path, size: usize) -> Result<(), FailedTrial> {
    let mut file = tempfile::tempfile_in(folder).map_err(|error| FailedTrial {
        unit: Unit::Files,
        error,
    })?;
    // Zeros would take no room on a filesystem that compresses.
    let mut noise = vec![0; size];
    fastrand::fill(&mut noise);
    file.write_all(&noise)
        .and_then(|()| make_durable(&file))
        .map_err(|error| FailedTrial {
            unit: Unit::Bytes,
            error,
        })
}
