//! Undoes a takeover whose start was refused.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::error::{Doing, RunDirError};
use super::frame_file::make_durable;
use super::owned_file::{OwnedFile, Ownership};
use super::summary::{REFUSED, State, Summary, SummaryWriter};
use crate::format::Format;
use crate::format::frames::MAGIC;
use crate::ledger::Counts;

/// The way back to the run as it was before a takeover. When this is dropped, it takes that way and
/// records the refusal, unless it has been disarmed.
#[derive(Debug)]
pub struct Rollback {
    ownership: Ownership,
    epoch: u32,
    /// After the takeover.
    counts: Counts,
    /// `None` if the run is new. It is then left as it is.
    before: Option<Before>,
    is_armed: bool,
}

/// The catalog and the journal only grow, so cutting them to their former lengths restores the run.
#[derive(Debug)]
pub(super) struct Before {
    pub format: Format,
    pub counts: Counts,
    pub summary: Summary,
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

impl Before {
    /// The summary of a refused start, with what readers were told of the run before it.
    fn carry_over(self, refusal: Summary) -> Summary {
        let previous = self.summary;
        // Readers know of lost results only by the summary that still counts them.
        let has_lost_results = previous.epoch + 1 == refusal.epoch
            && previous.tasks.total == self.counts.total
            && (previous.tasks.succeeded > self.counts.succeeded
                || (previous.exit_status.is_some() && previous.tasks.left() < self.counts.left()));
        let mut summary = Summary {
            tasks: self.counts,
            causes: previous.causes,
            groups: previous.groups,
            first_obstacle: previous.first_obstacle,
            ..refusal
        };
        if has_lost_results {
            summary.tasks = previous.tasks.with_running(0);
            summary.inventory = Some(previous.inventory.unwrap_or_default());
        }
        if previous.state != State::Finished || previous.tasks != summary.tasks {
            return summary;
        }
        Summary {
            state: State::Finished,
            reason: None,
            exit_status: previous.exit_status,
            started_millis: previous.started_millis,
            finished_millis: previous.finished_millis,
            nodes: previous.nodes,
            advice: previous.advice,
            ..summary
        }
    }
}

impl Rollback {
    pub(super) fn new(
        ownership: Ownership,
        epoch: u32,
        counts: Counts,
        before: Option<Before>,
    ) -> Self {
        Self {
            ownership,
            epoch,
            counts,
            before,
            is_armed: true,
        }
    }

    /// From now on the takeover stands, unless [`perform`](Self::perform) is called.
    pub fn disarm(&mut self) {
        self.is_armed = false;
    }

    /// Puts the tasks, their results and the directory's format back as they were before the
    /// takeover. Returns the summary that is to be written in place of the `refusal`.
    ///
    /// No task may have run, and no add or cancel have been accepted. Afterwards nothing more may
    /// be written to the journal or the catalog.
    pub fn perform(&mut self, refusal: Summary) -> Summary {
        if let Err(error) = self.restore_files() {
            tracing::warn!("the refused start cannot be undone: {error}");
            return refusal;
        }
        match self.before.take() {
            Some(before) => before.carry_over(refusal),
            None => refusal,
        }
    }

    pub(super) fn restore_files(&mut self) -> Result<(), RunDirError> {
        self.disarm();
        let Some(before) = &self.before else {
            return Ok(());
        };
        self.ownership.check()?;

        // This is the takeover's order reversed, so a crash in between is as safe as one in there.
        for checkpoint in [&before.catalog, &before.journal] {
            checkpoint.restore().doing("restore", &checkpoint.path)?;
        }
        let run = &self.ownership.run;
        let format = run.format()?;
        if format != before.format {
            self.ownership.check()?;
            run.change_format(format, before.format)?;
        }

        tracing::debug!(run = %run.path.display(), "the takeover is rolled back");
        Ok(())
    }

    fn perform_and_record(&mut self) -> Result<(), RunDirError> {
        self.ownership.check()?;
        let summary = self.perform(Summary {
            epoch: self.epoch,
            state: State::Stopped,
            reason: Some("its coordinator could not start".to_owned()),
            exit_status: Some(REFUSED),
            tasks: self.counts,
            ..Summary::default()
        });
        SummaryWriter::open_as_owner(&self.ownership)?.write_durably(summary)
    }
}

impl Drop for Rollback {
    fn drop(&mut self) {
        if self.is_armed
            && let Err(error) = self.perform_and_record()
        {
            tracing::debug!(%error, "the refusal is not recorded");
        }
    }
}
