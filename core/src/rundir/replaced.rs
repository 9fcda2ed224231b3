//! Keeps the run that `--fresh` replaces, until it is known whether the new one's start is accepted.
//!
//! The old run waits in a folder within the run directory, and its fallback spools stay where they
//! are. Only the process that set it aside brings it back. If that is killed, the next owner deletes
//! what is left, as the user had asked.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use super::epoch::{self, Claim};
use super::error::{Doing, RunDirError};
use super::frame_file::{make_durable, sync_folder};
use super::layout::{self, ALLOCATIONS_LOG, REPLACED, RESERVE, RunDir};
use super::summary::noise;
use super::{journal, log};

/// What a run writes before its first task, beside its lines: mostly the summary and the reserve.
const ROOM_TO_START: u64 = 512 << 10;
const PROBE_BLOCK: usize = 64 << 10;

/// A run that has been set aside.
#[derive(Clone, Debug)]
pub struct Replaced {
    old: RunDir,
    /// The new run's.
    claim: Claim,
}

/// Clears the run directory for a new run, whose lines take `size_of_lines`. Where the disk has no
/// room for both runs, the old one is deleted, and there is nothing to return.
pub(super) fn set_aside(
    old: RunDir,
    size_of_lines: u64,
    claim: &Claim,
) -> Result<Option<Replaced>, RunDirError> {
    let folder = old.file(REPLACED);
    if let Err(error) = probe_room(&folder, ROOM_TO_START + size_of_lines) {
        tracing::warn!(
            "--fresh deletes the old run at once, since {} cannot take both runs: {error}",
            old.path.display()
        );
        layout::remove_if_empty(&folder);
        let spools = journal::spools(&old)?;
        old.delete(&spools)?;
        return Ok(None);
    }
    Ok(Some(Replaced {
        old: old.move_to(&folder)?,
        claim: claim.clone(),
    }))
}

/// Makes `folder`, and sees by a write whether it can take `size`.
fn probe_room(folder: &Path, size: u64) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let path = folder.join(RESERVE);
    let mut file = File::create(&path)?;
    let mut blocks = 0..size.div_ceil(PROBE_BLOCK as u64);
    let written = blocks
        .try_for_each(|_| file.write_all(&noise(PROBE_BLOCK)))
        .and_then(|()| make_durable(&file));
    drop(file);
    fs::remove_file(path)?;
    written
}

/// Deletes the run that is set aside in the run directory `folder`, if there is one. Only the
/// directory's owner may call this.
pub fn discard(folder: &Path) {
    let aside = folder.join(REPLACED);
    if aside.is_dir()
        && let Err(error) = delete(folder, &aside)
    {
        tracing::warn!("{error}. Remove {} by hand", aside.display());
    }
}

fn delete(folder: &Path, aside: &Path) -> Result<(), RunDirError> {
    // A kill may have left the probe, and no run.
    layout::remove(&aside.join(RESERVE))?;
    if let Some(old) = RunDir::within(aside)? {
        // Its spools are named after the directory that it had.
        let at_home = RunDir {
            path: folder.to_owned(),
            id: old.id,
        };
        at_home.delete_spools(&journal::spools(&old)?)?;
        old.delete(&[])?;
    }
    layout::remove_if_empty(aside);
    Ok(())
}

impl Replaced {
    /// Deletes the new run, which has let go of the directory, and puts the old one in its place.
    /// Returns whether it did. It does not if the start has been accepted after all, or if another
    /// has claimed the directory since.
    pub fn bring_back(self) -> Result<bool, RunDirError> {
        let Some(folder) = self.old.path.parent().map(Path::to_owned) else {
            return Ok(false);
        };
        if !self.old.path.exists() || !self.claim.still_holds() {
            return Ok(false);
        }
        let Some(claim) = epoch::claim_after(&folder, self.claim.epoch)? else {
            return Ok(false);
        };
        if let Some(new) = RunDir::within(&folder)? {
            if let Err(error) = keep_logs(&new, &self.old) {
                tracing::debug!(%error, "the logs of the refused start are lost");
            }
            let spools = journal::spools(&new)?;
            new.delete(&spools)?;
        }
        self.old.move_to(&folder)?;
        layout::remove_if_empty(&folder.join(REPLACED));
        sync_folder(&folder).doing("write", &folder)?;

        // The old summary is the last word only while the epoch is the old one too.
        claim.withdraw();
        self.claim.withdraw();
        Ok(true)
    }
}

/// They say why the start was refused.
fn keep_logs(new: &RunDir, old: &RunDir) -> Result<(), RunDirError> {
    log::append(old, &log::read(new)?.unwrap_or_default().entries)?;

    let path = old.file(ALLOCATIONS_LOG);
    if let Ok(mut printed) = File::open(new.file(ALLOCATIONS_LOG)) {
        let opened = OpenOptions::new().append(true).create(true).open(&path);
        io::copy(&mut printed, &mut opened.doing("open", &path)?).doing("write", &path)?;
    }
    Ok(())
}
