//! Undoes a takeover whose start was refused.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::error::{Doing, RunDirError};
use super::frame_file::make_durable;
use super::owned_file::{OwnedFile, Ownership};
use crate::format::Format;
use crate::format::frames::MAGIC;
use crate::ledger::Counts;

/// The way back to the run as it was before a takeover. The default restores nothing.
#[derive(Debug, Default)]
pub struct Rollback(Option<Before>);

/// The catalog and the journal only grow, so cutting them to their former lengths restores the run.
#[derive(Debug)]
pub(super) struct Before {
    pub ownership: Ownership,
    pub format: Format,
    pub counts: Counts,
    pub catalog: Checkpoint,
    pub journal: Checkpoint,
}

/// An open file, and how to make it what it was.
#[derive(Debug)]
pub(super) struct Checkpoint {
    path: PathBuf,
    file: File,
    length: u64,
    /// The offsets of the frames whose first byte the takeover spoils.
    struck_frames: Vec<u64>,
}

impl Checkpoint {
    pub fn of(owned: &OwnedFile, struck_frames: &[u64]) -> Result<Self, RunDirError> {
        let path = owned.path();
        Ok(Self {
            path: path.to_owned(),
            file: owned.file().try_clone().doing("open", path)?,
            length: owned.file().metadata().doing("open", path)?.len(),
            struck_frames: struck_frames.to_vec(),
        })
    }

    fn restore(&self) -> io::Result<()> {
        self.file.set_len(self.length)?;
        for &offset in &self.struck_frames {
            self.file.write_all_at(&MAGIC[..1], offset)?;
        }
        make_durable(&self.file)
    }
}

impl Rollback {
    pub(super) fn to(before: Before) -> Self {
        Self(Some(before))
    }

    /// Puts the tasks, their results and the directory's format back as they were before the
    /// takeover, and returns the tasks' counts. `None` if there was no run before, or `--fresh` has
    /// deleted it; the new one is then left as it is.
    ///
    /// No task may have run, and no add or cancel have been accepted. Afterwards nothing more may
    /// be written to the journal or the catalog.
    pub fn perform(self) -> Result<Option<Counts>, RunDirError> {
        let Some(before) = self.0 else {
            return Ok(None);
        };
        before.ownership.check()?;

        // This is the takeover's order reversed, so a crash in between is as safe as one in there.
        for checkpoint in [&before.catalog, &before.journal] {
            checkpoint.restore().doing("restore", &checkpoint.path)?;
        }
        let run = &before.ownership.run;
        let format = run.format()?;
        if format != before.format {
            before.ownership.check()?;
            run.change_format(format, before.format)?;
        }

        tracing::debug!(run = %run.path.display(), "the takeover is rolled back");
        Ok(Some(before.counts))
    }
}
