//! Writes what a takeover has decided, in an order that a crash may cut at any point.

use super::past::Past;
use super::plan::Plan;
use super::version::Tasks;
use crate::format::Format;
use crate::rundir::catalog::{CatalogWriter, Lines};
use crate::rundir::error::RunDirError;
use crate::rundir::journal::Journal;
use crate::rundir::owned_file::Ownership;
use crate::rundir::rollback::{Before, Checkpoint, Rollback};
use crate::rundir::summary::{Summary, SummaryWriter};

/// The owner's files, open for writing.
pub struct Writers {
    pub catalog: CatalogWriter,
    pub journal: Journal,
    pub summary: SummaryWriter,
    ownership: Ownership,
    format: Format,
}

impl Writers {
    /// `format` is the one that the run is to have.
    pub fn open(ownership: &Ownership, format: Format) -> Result<Self, RunDirError> {
        Ok(Self {
            summary: SummaryWriter::open_as_owner(ownership)?,
            catalog: CatalogWriter::open(ownership)?,
            journal: Journal::open(ownership, format)?,
            ownership: ownership.clone(),
            format,
        })
    }

    /// The way back to the run as it is now.
    pub fn rollback(
        &self,
        past: &Past,
        plan: &Plan,
        previous: Option<Summary>,
        epoch: u32,
    ) -> Result<Rollback, RunDirError> {
        let before = match plan.counts_before {
            Some(counts) => Some(Before {
                format: past.format,
                counts,
                summary: previous.unwrap_or_default(),
                catalog: Checkpoint::of(self.catalog.file(), &past.damaged_records)?,
                journal: Checkpoint::of(self.journal.file(), &[])?,
            }),
            None => None,
        };
        let counts = plan.ledger.counts();
        Ok(Rollback::new(self.ownership.clone(), epoch, counts, before))
    }

    /// Returns a reader of the lines of `tasks`.
    pub fn store(
        &mut self,
        past: &Past,
        plan: &Plan,
        tasks: &mut Tasks,
    ) -> Result<Lines, RunDirError> {
        // This is the whole migration, since frames of format 1 stay valid in format 2. It comes
        // before any new frame, which an older hqt would skip without a word.
        let run = &self.ownership.run;
        if past.format != self.format {
            run.change_format(past.format, self.format)?;
            tracing::debug!(from = ?past.format, to = ?self.format, "migrated the run");
        }

        // The journal says which results the edit puts in doubt. Once the catalog has the new
        // version, that can no longer be worked out, so the journal comes first.
        self.journal.append(&plan.entries)?;
        self.catalog.strike(&past.damaged_records)?;

        let mut lines = Lines::open(run)?;
        if let Some(mut version) = tasks.new_version.take() {
            lines.append(
                self.catalog
                    .store_version(&version.submission, &mut version.draft)?,
            );
        }
        lines.append(std::mem::take(&mut tasks.stored_lines));
        Ok(lines)
    }
}
