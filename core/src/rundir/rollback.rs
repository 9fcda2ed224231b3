//! Undoes a takeover whose start was refused.

use std::fs::File;
use std::path::PathBuf;

use super::frame_file::{make_durable, open_for_writing};
use super::layout::{CATALOG, Doing, JOURNAL, RunDir, RunDirError};
use crate::ledger::Counts;

/// The catalog and the journal only grow, so cutting them to their former lengths restores the run.
pub struct Rollback {
    files: Vec<(PathBuf, File, u64)>,
    counts: Option<Counts>,
}

impl Rollback {
    pub(super) fn to_present(run: &RunDir, counts: Option<Counts>) -> Result<Self, RunDirError> {
        let mut files = Vec::new();
        for name in [CATALOG, JOURNAL] {
            let path = run.file(name);
            let file = open_for_writing(&path).doing("open", &path)?;
            let length = file.metadata().doing("open", &path)?.len();
            files.push((path, file, length));
        }
        Ok(Self { files, counts })
    }

    /// Puts the tasks and their results back as they were before the takeover, and returns their
    /// counts. `None` if there was no run before; the new one is then left as it is.
    ///
    /// No task may have run, and no add or cancel have been accepted. Afterwards nothing more may
    /// be written to the journal or the catalog.
    pub fn perform(self) -> Result<Option<Counts>, RunDirError> {
        if self.counts.is_some() {
            for (path, file, length) in &self.files {
                file.set_len(*length).doing("restore", path)?;
                make_durable(file).doing("restore", path)?;
            }
        }
        Ok(self.counts)
    }
}
