//! Reads the journal and the results files together, and adds them up to each task's status.
//!
//! Every journal entry and every record is a fact for the [`Ledger`], whose outcome does not depend
//! on their order. So the journal is read first, since it names the spools, and then one results
//! file after another. A reader that wants only some tasks uses a file's index, if it has one,
//! and otherwise learns one for the next tasks that it [turns to](History::turn_to).
//!
//! A [`History`] remembers how far it has read each file, and can go on from there. But an executor
//! takes back a write that it cannot sync, and later writes something else in its place. The
//! reader's place in a results file is therefore the last page that it has seen, and
//! [`History::follow`] checks that this page is still there.

mod bookmark;

mod audit;
mod causes;
mod nodes;

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

pub use self::audit::Audit;
use self::bookmark::{Bookmark, is_still_there};
pub use self::causes::causes;
pub use self::nodes::nodes;
use super::inventory::list_results;
use super::journal::{self, Entry};
use super::layout::{Doing, JOURNAL, RunDir, RunDirError};
use super::results::index::Index;
use super::results::reader::SpoolReader;
use super::results::record::{Page, Record};
use crate::format::frames::Header;
use crate::ids::{IdRange, IdSet, TaskId, everything};
use crate::ledger::decision::Decision;
use crate::ledger::{Ledger, Phase, TaskStatus, overlap};
use crate::paths::path;

/// A results file's place among those that one [`History`] has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId(usize);

pub enum Event<'a> {
    Entry(&'a Entry),
    Page(FileId, &'a Page),
}

/// Whether all that a [`History`] has read is still in the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Continuity {
    Unbroken,
    /// A page has been taken back or removed. Only a new history can be trusted.
    Broken,
}

pub struct History {
    pub run: RunDir,
    /// True of the wanted tasks; of others it may know only a part.
    pub ledger: Ledger,
    /// The run's folder in each fallback spool that the journal names.
    pub spools: Vec<PathBuf>,
    wanted: IdSet,
    journal: Bookmark,
    files: Vec<ResultsFile>,
    known_paths: HashSet<PathBuf>,
}

struct ResultsFile {
    path: PathBuf,
    bookmark: Bookmark,
}

impl History {
    pub fn new(run: &RunDir, wanted: IdSet) -> Self {
        Self {
            run: run.clone(),
            ledger: Ledger::default(),
            spools: Vec::new(),
            wanted,
            journal: Bookmark::default(),
            files: Vec::new(),
            known_paths: HashSet::new(),
        }
    }

    /// Starts over for other tasks. It will see again only the pages and decisions that may be about
    /// those, and where a user continued the run.
    pub fn turn_to(&mut self, wanted: IdSet) {
        self.wanted = wanted;
        self.ledger = Ledger::default();
        self.journal.last_read = None;
        for file in &mut self.files {
            file.bookmark.last_read = None;
        }
    }

    /// Applies all that is new to the ledger, and shows it to `visit`.
    pub fn catch_up(&mut self, mut visit: impl FnMut(Event<'_>)) -> Result<(), RunDirError> {
        self.read_journal(&mut visit)?;
        if self.wanted.is_empty() {
            return Ok(());
        }

        self.find_files()?;
        for (index, file) in self.files.iter_mut().enumerate() {
            let read = file.read_new_pages(&self.run, &self.wanted, |page| {
                apply_page(&mut self.ledger, &self.wanted, page);
                visit(Event::Page(FileId(index), page));
            });
            unless_removed(read).doing("read", &file.path)?;
        }
        Ok(())
    }

    /// Catches up with a run that may have been written to since the last time.
    pub fn follow(&mut self, visit: impl FnMut(Event<'_>)) -> Result<Continuity, RunDirError> {
        let places: Vec<Option<Header>> = self
            .files
            .iter()
            .map(|file| file.bookmark.last_read)
            .collect();
        self.catch_up(visit)?;

        // Checking afterwards also finds a page that was taken back while we read on from it.
        for (file, last_page) in self.files.iter().zip(places) {
            let Some(last_page) = last_page else {
                continue;
            };
            if !is_still_there(&last_page, &file.path, self.run.id).doing("read", &file.path)? {
                tracing::debug!(path = %file.path.display(), "a page has been taken back");
                return Ok(Continuity::Broken);
            }
        }
        Ok(Continuity::Unbroken)
    }

    pub fn path_of(&self, file: FileId) -> &Path {
        &self.files[file.0].path
    }

    pub fn file_count(&self) -> usize {
        self.files.len()
    }

    fn read_journal(&mut self, visit: &mut impl FnMut(Event<'_>)) -> Result<(), RunDirError> {
        let file = self.run.file(JOURNAL);
        let parts = self.journal.skip_ahead(&file, self.run.id, &self.wanted);
        let parts = parts.doing("read", &file)?;
        let mut apply = |entries: Vec<Entry>| {
            for entry in entries {
                match &entry {
                    Entry::Decided(decision) => {
                        self.ledger.apply(decision.tasks.clone(), decision.status);
                    }
                    Entry::Spool(folder)
                        if !self.spools.iter().any(|known| known == path(folder)) =>
                    {
                        self.spools.push(path(folder).to_owned());
                    }
                    _ => {}
                }
                visit(Event::Entry(&entry));
            }
        };

        for part in parts {
            journal::read_frames(&self.run, part, |entries, _| apply(entries))?;
        }
        let unread = self.journal.offset()..u64::MAX;
        journal::read_frames(&self.run, unread, |entries, frame| {
            self.journal
                .pass(frame, entries.iter().filter_map(tasks_concerned));
            apply(entries);
        })?;
        Ok(())
    }

    fn find_files(&mut self) -> Result<(), RunDirError> {
        for listed in list_results(&self.run, &self.spools)? {
            if self.known_paths.insert(listed.path.clone()) {
                self.files.push(ResultsFile {
                    path: listed.path,
                    bookmark: Bookmark::default(),
                });
            }
        }
        Ok(())
    }
}

impl ResultsFile {
    fn read_new_pages(
        &mut self,
        run: &RunDir,
        wanted: &IdSet,
        mut visit: impl FnMut(&Page),
    ) -> io::Result<()> {
        let mut reader = SpoolReader::open(&self.path, run.id)?;
        if self.bookmark.last_read.is_none()
            && *wanted != everything()
            && let Some(spans) = reader.index()?
        {
            // What has been learned is of no further use, since this index covers all of the file.
            self.bookmark = Bookmark::default();
            for part in Index::from(spans).parts_for(wanted) {
                reader.pages(part, |page, header| {
                    self.bookmark.last_read = Some(*header);
                    visit(&page);
                })?;
            }
            return Ok(());
        }

        for part in self.bookmark.skip_ahead(&self.path, run.id, wanted)? {
            reader.pages(part, |page, _| visit(&page))?;
        }
        let unread = self.bookmark.offset()..reader.size()?;
        reader.pages(unread, |page, header| {
            let tasks = page.records.iter().map(|record| record.attempt().task);
            self.bookmark.pass(header, tasks.map(|task| task..=task));
            visit(&page);
        })?;
        Ok(())
    }
}

/// The tasks whose readers have to see this entry again after [`History::turn_to`].
fn tasks_concerned(entry: &Entry) -> Option<RangeInclusive<TaskId>> {
    match entry {
        Entry::Decided(Decision { tasks, .. }) | Entry::Cancelling { tasks, .. } => {
            Some(tasks.start..=tasks.iter().next_back()?)
        }
        Entry::Spread { attempt, .. } => Some(attempt.task..=attempt.task),
        Entry::Resubmitted => Some(TaskId::FIRST..=TaskId::MAX),
        Entry::Spool(_)
        | Entry::Joined { .. }
        | Entry::Left { .. }
        | Entry::Value(..)
        | Entry::ValuesDropped
        | Entry::Invoked(_) => None,
    }
}

/// `None` if the file has been removed since it was listed. Its results are then simply missing.
pub(super) fn unless_removed<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

fn apply_page(ledger: &mut Ledger, wanted: &IdSet, page: &Page) {
    // Neighbours mostly fare alike, and the ledger takes a range as quickly as one task.
    let goes_on = |last: &Record, next: &Record| {
        next.attempt().task.0.checked_sub(last.attempt().task.0) == Some(1)
            && fact(page.epoch, next) == fact(page.epoch, last)
    };
    for records in page.records.chunk_by(goes_on) {
        let first = records[0].attempt().task;
        let tasks = first..first + records.len() as u32;
        for range in wanted.overlapping(&tasks) {
            ledger.apply(overlap(range, &tasks), fact(page.epoch, &records[0]));
        }
    }
}

/// What a record says of its task.
pub fn fact(epoch: u32, record: &Record) -> TaskStatus {
    let phase = match record {
        Record::Ended(end) => Phase::of(&end.outcome),
        Record::Started(_) | Record::Piece(_) => Phase::Running,
    };
    TaskStatus::of_attempt(epoch, record.attempt().number, phase)
}
