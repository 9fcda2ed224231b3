//! Shuts a former owner out of the files that its successor writes.
//!
//! A coordinator whose disk has stalled can lose the run in the middle of a write, which then lands
//! at any later time. No check on its side can prevent that. But an owner writes only through
//! descriptors that it opened while it held the run. So the successor replaces each file by a copy,
//! and whatever the former owner still writes goes to a file that has no name.
//!
//! The replacing can stall too. An owner therefore makes its copies, checks that it still holds the
//! run, and only then renames them; and it first removes the copies of earlier owners, whose
//! renames then fail.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::rundir::epoch::judgement::is_final;
use crate::rundir::error::{Doing, RunDirError};
use crate::rundir::frame_file::{make_durable, sync_folder};
use crate::rundir::layout::{self, CATALOG, JOURNAL, RESERVE, SUMMARY};
use crate::rundir::owned_file::Ownership;
use crate::rundir::summary::Summary;

const OWNERS_FILES: [&str; 3] = [CATALOG, JOURNAL, SUMMARY];

/// Whether a write of an earlier owner may still be under way when `epoch` begins. It cannot be if
/// the last owner said in the `last` summary that it had let go.
///
/// `seen_epoch` is the highest that had a file before the claim. A user may have removed the file
/// of an owner that has not written a summary yet.
pub fn is_needed(last: Option<&Summary>, seen_epoch: u32, epoch: u32) -> bool {
    let Some(last) = last else {
        return true;
    };
    let is_last_owners = last.epoch == seen_epoch && seen_epoch.saturating_add(1) == epoch;
    let has_let_go = is_final(last) || last.parked;
    !(is_last_owners && has_let_go)
}

/// Replaces the owner's files by copies of themselves. It must come before the run is read.
pub fn replace_files(ownership: &Ownership, epoch: u32) -> Result<(), RunDirError> {
    let run = &ownership.run;
    run.remove_copies(epoch)?;
    // The former owner's reserve makes room for the copies on a full disk.
    layout::remove(&run.file(RESERVE))?;

    let replaced = copy_and_rename(ownership, epoch);
    if replaced.is_err()
        && let Err(error) = run.remove_copies(epoch)
    {
        tracing::debug!(%error, "a copy is left for the next owner to remove");
    }
    replaced
}

fn copy_and_rename(ownership: &Ownership, epoch: u32) -> Result<(), RunDirError> {
    let run = &ownership.run;
    let mut copied = Vec::new();
    for name in OWNERS_FILES {
        let path = run.file(name);
        let mut original = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            opened => opened.doing("open", &path)?,
        };
        copy_durably(&mut original, &run.copy_of(name, epoch)).doing("copy", &path)?;
        copied.push(name);
    }

    ownership.check()?;
    for name in copied {
        let path = run.file(name);
        fs::rename(run.copy_of(name, epoch), &path).doing("replace", &path)?;
    }
    tracing::debug!(epoch, "the last owner is shut out of the run's files");
    sync_folder(&run.path).doing("write", &run.path)
}

fn copy_durably(original: &mut File, path: &Path) -> io::Result<()> {
    // A catalog may be private.
    let mut copy = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    io::copy(original, &mut copy)?;
    if let Err(error) = copy.set_permissions(original.metadata()?.permissions()) {
        tracing::debug!(%error, "a copy keeps the mode that the filesystem gave it");
    }
    make_durable(&copy)
}
