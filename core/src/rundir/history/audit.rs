//! Checks that all the output of each success can be read back, before a run is continued.
//!
//! An attempt's last record says how many bytes each of its streams has. The audit notes which
//! ranges of those bytes lie in intact frames, and forgets the attempt once they cover it. So it
//! holds only the attempts that were running at one time, and at the end those with a gap.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use rangemap::RangeSet;

use super::{Event, FileId, History, unless_removed};
use crate::ids::{IdSet, RunId, TaskId, everything};
use crate::ledger::{Ledger, Phase, TaskStatus};
use crate::rundir::journal;
use crate::rundir::layout::{Doing, RunDir, RunDirError};
use crate::rundir::results::reader::SpoolReader;
use crate::rundir::results::record::{Page, Piece, Record};
use crate::task::{Attempt, Outcome, Stream};

pub struct Audit {
    run: RunId,
    paths: Vec<PathBuf>,
    open_file: Option<(FileId, SpoolReader)>,
    /// By epoch and attempt.
    unsettled: BTreeMap<(u32, Attempt), Coverage>,
}

/// Each array has an element for each stream.
#[derive(Default)]
struct Coverage {
    found: [RangeSet<u64>; 3],
    /// Known once the attempt has succeeded.
    sizes: Option<[u64; 3]>,
}

impl Audit {
    /// Replays the whole run. Returns its history, and the successes whose output is damaged.
    /// `visit` is shown each success's id and fingerprint.
    pub fn replay(
        run: &RunDir,
        mut visit: impl FnMut(TaskId, u64),
    ) -> Result<(History, IdSet), RunDirError> {
        let mut history = History::new(run, everything());
        history.spools = journal::spools(run)?;
        history.find_files()?;
        let mut audit = Self {
            run: run.id,
            paths: history.files.iter().map(|file| file.path.clone()).collect(),
            open_file: None,
            unsettled: BTreeMap::new(),
        };

        let mut outcome = Ok(());
        history.catch_up(|event| {
            if let Event::Page(file, page) = event
                && outcome.is_ok()
            {
                outcome = audit.note_page(file, page, &mut visit);
            }
        })?;
        outcome?;

        let damaged = audit.damaged_successes(&history.ledger);
        Ok((history, damaged))
    }

    fn note_page(
        &mut self,
        file: FileId,
        page: &Page,
        visit: &mut impl FnMut(TaskId, u64),
    ) -> Result<(), RunDirError> {
        let has_intact_output = match page.output_at {
            Some(offset) => self.is_intact(file, offset)?,
            None => false,
        };
        for record in &page.records {
            let key = (page.epoch, record.attempt());
            match record {
                Record::Piece(piece) if has_intact_output => self.note_piece(key, piece),
                Record::Piece(_) | Record::Started(_) => {}
                Record::Ended(end) if end.outcome == Outcome::Succeeded => {
                    visit(end.start.attempt.task, end.fingerprint);
                    self.note_sizes(key, Stream::ALL.map(|stream| end.size(stream)));
                }
                // The output of any other attempt does not decide whether its task runs again.
                Record::Ended(_) => self.note_sizes(key, [0; 3]),
            }
        }
        Ok(())
    }

    fn note_piece(&mut self, key: (u32, Attempt), piece: &Piece) {
        let coverage = self.unsettled.entry(key).or_default();
        let bytes = piece.offset..piece.offset.saturating_add(piece.length.into());
        if !bytes.is_empty() {
            coverage.found[piece.stream as usize].insert(bytes);
        }
        if coverage.is_whole() {
            self.unsettled.remove(&key);
        }
    }

    fn note_sizes(&mut self, key: (u32, Attempt), sizes: [u64; 3]) {
        let mut coverage = self.unsettled.remove(&key).unwrap_or_default();
        coverage.sizes = Some(sizes);
        if !coverage.is_whole() {
            self.unsettled.insert(key, coverage);
        }
    }

    /// Whether the output frame at `offset` can be read.
    fn is_intact(&mut self, file: FileId, offset: u64) -> Result<bool, RunDirError> {
        // A file that has appeared during the audit is an old executor's, which has just synced it.
        let Some(path) = self.paths.get(file.0) else {
            return Ok(true);
        };
        let mut read = || -> io::Result<bool> {
            let mut reader = match self.open_file.take() {
                Some((open, reader)) if open == file => reader,
                _ => SpoolReader::open(path, self.run)?,
            };
            let is_intact = reader.output(offset)?.is_some();
            self.open_file = Some((file, reader));
            Ok(is_intact)
        };
        Ok(unless_removed(read()).doing("read", path)? == Some(true))
    }

    fn damaged_successes(&self, ledger: &Ledger) -> IdSet {
        let mut damaged = IdSet::new();
        for (&(epoch, attempt), coverage) in &self.unsettled {
            // A piece that was stored twice can open an attempt again after it was found whole.
            let has_gap = coverage.sizes.is_some();
            let success = TaskStatus::of_attempt(epoch, attempt.number, Phase::Succeeded);
            if has_gap && ledger.status(attempt.task) == success {
                damaged.insert(attempt.task.alone());
            }
        }
        damaged
    }
}

impl Coverage {
    fn is_whole(&self) -> bool {
        let Some(sizes) = self.sizes else {
            return false;
        };
        let mut streams = self.found.iter().zip(sizes);
        streams.all(|(found, size)| size == 0 || found.gaps(&(0..size)).next().is_none())
    }
}
