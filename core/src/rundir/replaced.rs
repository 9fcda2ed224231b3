//! Keeps the run that `--fresh` replaces, until it is known whether the new one's start is accepted.
//!
//! The old run waits in a folder within the run directory, and its fallback spools stay where they
//! are. Only the process that set it aside brings it back. If that is killed, the next owner deletes
//! what is left, as the user had asked.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::epoch::{self, Claim};
use super::error::{Doing, RunDirError};
use super::frame_file::{make_durable, sync_folder};
use super::journal;
use super::layout::{self, ALLOCATIONS_LOG, REPLACED, RESERVE, RunDir};
use super::log::{self, LogEntry};
use super::summary::{noise, now_millis};

/// What a run writes before its first task, beside its lines: mostly the summary and the reserve.
const ROOM_TO_START: u64 = 512 << 10;
const PROBE_BLOCK: usize = 64 << 10;
const IS_BACK: &str = "--fresh has deleted nothing; the old run is as it was";

/// A run that has been set aside. When this is dropped, the run is brought back, unless the new
/// one's start has been [accepted](Self::accept). The new run must have let go of the directory by then.
#[derive(Debug)]
pub struct Replaced {
    /// The run directory.
    folder: PathBuf,
    /// The new run's.
    claim: Claim,
    is_accepted: bool,
}

/// Whether the disk can take a new run, whose lines have this size, beside the `old` one.
pub(super) fn has_room_beside(old: &RunDir, size_of_lines: u64) -> Result<bool, RunDirError> {
    let aside = old.file(REPLACED);
    let Err(error) = probe_room(&aside, ROOM_TO_START + size_of_lines) else {
        return Ok(true);
    };
    layout::remove_if_empty(&aside);
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Ok(false),
        _ => Err(error).doing("write to", &old.path),
    }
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
    /// Clears the run directory for a new run, after [`has_room_beside`].
    pub(super) fn set_aside(old: RunDir, claim: &Claim) -> Result<Self, RunDirError> {
        // This comes first, so that a move that fails halfway is undone too.
        let replaced = Self {
            folder: old.path.clone(),
            claim: claim.clone(),
            is_accepted: false,
        };
        old.move_to(&replaced.folder.join(REPLACED))?;
        Ok(replaced)
    }

    /// The new run stands, and the old one is deleted.
    pub fn accept(mut self) {
        self.is_accepted = true;
        if self.claim.still_holds() {
            discard(&self.folder);
        }
    }

    /// Deletes the new run and puts the old one in its place, unless another has claimed the
    /// directory since.
    fn bring_back(&self) -> Result<(), RunDirError> {
        let aside = self.folder.join(REPLACED);
        if !aside.exists() || !self.claim.still_holds() {
            return Ok(());
        }
        let Some(old) = RunDir::within(&aside)? else {
            layout::remove_if_empty(&aside);
            return Ok(());
        };
        let Some(claim) = epoch::claim_after(&self.folder, self.claim.epoch)? else {
            return Ok(());
        };
        if let Some(new) = RunDir::within(&self.folder)?
            && new.id != old.id
        {
            if let Err(error) = keep_logs(&new, &old) {
                tracing::debug!(%error, "the logs of the refused start are lost");
            }
            let spools = journal::spools(&new)?;
            new.delete(&spools)?;
        }
        old.move_to(&self.folder)?;
        layout::remove_if_empty(&aside);
        sync_folder(&self.folder).doing("write", &self.folder)?;

        // The old summary is the last word only while the epoch is the old one too.
        claim.withdraw();
        self.claim.clone().withdraw();
        tracing::warn!("{IS_BACK}");
        Ok(())
    }
}

impl Drop for Replaced {
    fn drop(&mut self) {
        if !self.is_accepted
            && let Err(error) = self.bring_back()
        {
            tracing::warn!(
                "the run that --fresh was to replace cannot be put back: {error}. Until the next \
                 start, its files are in {}",
                self.folder.join(REPLACED).display()
            );
        }
    }
}

/// They say why the start was refused.
fn keep_logs(new: &RunDir, old: &RunDir) -> Result<(), RunDirError> {
    let mut entries = log::read(new)?.unwrap_or_default().entries;
    entries.push(LogEntry {
        unix_millis: now_millis(),
        text: IS_BACK.to_owned(),
    });
    log::append(old, &entries)?;

    let path = old.file(ALLOCATIONS_LOG);
    if let Ok(mut printed) = File::open(new.file(ALLOCATIONS_LOG)) {
        let opened = OpenOptions::new().append(true).create(true).open(&path);
        io::copy(&mut printed, &mut opened.doing("open", &path)?).doing("write", &path)?;
    }
    Ok(())
}
