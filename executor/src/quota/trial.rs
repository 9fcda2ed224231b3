//! Finds out whether a folder is full by writing to it, the one way that works everywhere.

use std::io::{self, Write};
use std::path::Path;

use hqt_core::rundir::frame_file::make_durable;
use hqt_core::storage::blockage::Blockage;
use hqt_core::storage::headroom::Unit;

/// Lustre reports a background write that met the quota as an I/O error.
pub fn means_full(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENOSPC | libc::EDQUOT | libc::EIO)
    )
}

/// Writes a nameless file of `size` bytes in `folder`, and syncs it. On a filesystem that hangs this
/// never returns, so call it on a thread that nothing waits for.
pub fn try_write(folder: &Path, size: usize) -> Result<(), Blockage> {
    let mut file = tempfile::tempfile_in(folder)
        .map_err(|error| Blockage::from_error(folder, Unit::Files, &error))?;
    // Zeros would take no room on a filesystem that compresses.
    let mut noise = vec![0; size];
    fastrand::fill(&mut noise);
    file.write_all(&noise)
        .and_then(|()| make_durable(&file))
        .map_err(|error| Blockage::from_error(folder, Unit::Bytes, &error))
}

/// What keeps a nameless file of `size` bytes out of `folder`, if it is lack of room.
pub fn blockage(folder: &Path, size: usize) -> Option<Blockage> {
    let write = |mut file: std::fs::File| {
        // Zeros would take no room on a filesystem that compresses.
        let mut noise = vec![0; size];
        fastrand::fill(&mut noise);
        file.write_all(&noise).and_then(|()| make_durable(&file))
    };
    let (unit, error) = match tempfile::tempfile_in(folder) {
        Ok(file) => (Unit::Bytes, write(file).err()?),
        Err(error) => (Unit::Files, error),
    };
    let is_full = means_full(&error)
        || matches!(
            error.kind(),
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
        );
    is_full.then(|| Blockage::new(folder, unit, error))
}
