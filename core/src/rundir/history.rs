//! Reads the journal and the executors' files together, from the start or from where it left off.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use rangemap::RangeSet;

use super::journal::{self, Entry};
use super::layout::{Doing, RunDir, RunDirError, results_file, results_numbers};
use crate::ids::{IdRange, IdSet, TaskId, everything};
use crate::ledger::causes::{Causes, Example, describe};
use crate::ledger::decision::{Decision, Reason};
use crate::ledger::{Ledger, Phase, TaskStatus, overlap};
use crate::paths::path;
use crate::rundir::results::reader::SpoolReader;
use crate::rundir::results::record::{Page, Record};
use crate::task::{Attempt, Outcome};

pub type FileId = usize;

pub enum Event<'a> {
    Entry(&'a Entry),
    Page(FileId, &'a Page),
}

pub struct ResultsFile {
    pub path: PathBuf,
    pub number: u32,
    /// How far it has been read, once it has been.
    read_to: Option<u64>,
}

pub struct History {
    pub run: RunDir,
    /// True of the wanted tasks; of others it may know only a part.
    pub ledger: Ledger,
    pub files: Vec<ResultsFile>,
    pub spools: Vec<PathBuf>,
    wanted: IdSet,
    journal_read_to: u64,
    known_files: HashMap<PathBuf, FileId>,
}

/// What a record says of its task.
fn fact(epoch: u32, record: &Record) -> TaskStatus {
    let phase = if let Record::Ended(end) = record {
        Phase::of(&end.outcome)
    } else {
        Phase::Running
    };
    TaskStatus::of_attempt(epoch, record.attempt().number, phase)
}

impl History {
    pub fn new(run: &RunDir, wanted: IdSet) -> Self {
        let (ledger, files, spools, known_files) = Default::default();
        Self {
            run: run.clone(),
            ledger,
            files,
            spools,
            wanted,
            journal_read_to: 0,
            known_files,
        }
    }

    /// Applies all that is new to the ledger, and shows it to `visit`.
    pub fn catch_up(&mut self, mut visit: impl FnMut(Event<'_>)) -> Result<(), RunDirError> {
        self.journal_read_to = journal::read(&self.run, self.journal_read_to, |entry| {
            match &entry {
                Entry::Decided(decision) => {
                    self.ledger.apply(decision.tasks.clone(), decision.status)
                }
                Entry::Spool(folder) if !self.spools.iter().any(|known| known == path(folder)) => {
                    self.spools.push(path(folder).to_owned())
                }
                _ => {}
            }
            visit(Event::Entry(&entry));
        })?;
        if self.wanted.is_empty() {
            return Ok(());
        }
        self.find_files()?;

        let is_wanted = |tasks: &RangeInclusive<TaskId>| {
            self.wanted.overlaps(&(*tasks.start()..*tasks.end() + 1))
        };
        let wants_all = self.wanted == everything();
        for (id, file) in self.files.iter_mut().enumerate() {
            let mut read = || -> io::Result<()> {
                let mut reader = SpoolReader::open(&file.path, self.run.id)?;
                let size = reader.size()?;
                let parts = match file.read_to {
                    None if !wants_all => reader.parts_for(is_wanted)?,
                    offset => std::iter::once(offset.unwrap_or(0)..size).collect(),
                };
                file.read_to.get_or_insert(0);
                for part in parts {
                    file.read_to = Some(reader.pages(part, |page, _| {
                        for record in page
                            .records
                            .iter()
                            .filter(|record| self.wanted.contains(&record.attempt().task))
                        {
                            let task = record.attempt().task;
                            self.ledger.apply(task.alone(), fact(page.epoch, record));
                        }

                        visit(Event::Page(id, &page));
                    })?);
                }
                Ok(())
            };
            read().doing("read", &file.path)?;
        }
        Ok(())
    }

    fn find_files(&mut self) -> Result<(), RunDirError> {
        for folder in [&self.run.path].into_iter().chain(&self.spools) {
            let numbers = match results_numbers(folder) {
                // Scratch spaces are purged. What was there is lost, and runs again.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                numbers => numbers.doing("read", folder)?,
            };
            for number in numbers {
                self.known_files
                    .entry(results_file(folder, number))
                    .or_insert_with_key(|path| {
                        self.files.push(ResultsFile {
                            path: path.clone(),
                            number,
                            read_to: None,
                        });
                        self.files.len() - 1
                    });
            }
        }
        Ok(())
    }

    /// The numbers of the files that nobody can be writing, and the first number that is unused.
    /// Only closing proves that: an executor that joined can outlive its coordinator's own job.
    pub fn free_files(&self) -> (Vec<u32>, u32) {
        let mut is_free = BTreeMap::new();
        for file in &self.files {
            let is_closed = || {
                SpoolReader::open(&file.path, self.run.id)
                    .and_then(|mut reader| reader.index())
                    .is_ok_and(|index| index.is_some())
            };
            *is_free.entry(file.number).or_insert(true) &= is_closed();
        }
        let unused = is_free.last_key_value().map_or(0, |(number, _)| number + 1);
        (
            is_free
                .into_iter()
                .filter_map(|(number, is_free)| is_free.then_some(number))
                .collect(),
            unused,
        )
    }
}

/// The bytes found of each stream of an attempt, and how many there should be once that is known.
type Coverage = ([RangeSet<u64>; 2], Option<[u64; 2]>);

/// Checks that all the output of each success can be read back.
#[derive(Default)]
pub struct Audit {
    /// The attempts that are not settled, by epoch.
    open: HashMap<(u32, Attempt), Coverage>,
    reader: Option<(FileId, SpoolReader)>,
}

impl Audit {
    /// Replays the whole run. Returns its history, and the successes whose output is damaged.
    /// `visit` is shown each success's id and fingerprint.
    pub fn replay(
        run: &RunDir,
        mut visit: impl FnMut(TaskId, u64),
    ) -> Result<(History, IdSet), RunDirError> {
        let (mut history, mut audit) = (History::new(run, everything()), Self::default());
        history.spools = journal::spools(run)?;
        history.find_files()?;
        let paths: Vec<PathBuf> = history.files.iter().map(|file| file.path.clone()).collect();
        history.catch_up(|event| {
            if let Event::Page(file, page) = event {
                let is_intact = page.output_at.is_none_or(|offset| {
                    paths
                        .get(file)
                        .is_none_or(|path| audit.is_intact(run, file, path, offset))
                });
                page.records
                    .iter()
                    .for_each(|record| audit.note(page.epoch, record, is_intact, &mut visit));
            }
        })?;
        let is_current = |&(epoch, attempt): &(u32, Attempt)| {
            history.ledger.status(attempt.task)
                == TaskStatus::of_attempt(epoch, attempt.number, Phase::Succeeded)
        };
        let incomplete = audit
            .open
            .into_iter()
            .filter(|(_, (_, sizes))| sizes.is_some())
            .map(|(key, _)| key);
        let damaged = incomplete
            .filter(is_current)
            .map(|(_, attempt)| attempt.task.alone())
            .collect();
        Ok((history, damaged))
    }

    fn is_intact(
        &mut self,
        run: &RunDir,
        file: FileId,
        path: &std::path::Path,
        offset: u64,
    ) -> bool {
        if self.reader.as_ref().is_none_or(|(open, _)| *open != file) {
            self.reader = SpoolReader::open(path, run.id)
                .ok()
                .map(|reader| (file, reader));
        }
        self.reader
            .as_mut()
            .is_some_and(|(_, reader)| reader.output(offset).is_ok_and(|output| output.is_some()))
    }

    fn note(
        &mut self,
        epoch: u32,
        record: &Record,
        is_intact: bool,
        visit: &mut impl FnMut(TaskId, u64),
    ) {
        let key = (epoch, record.attempt());
        let (found, sizes) = self.open.entry(key).or_default();
        match record {
            Record::Piece(piece) if is_intact && piece.length > 0 => found[piece.stream as usize]
                .insert(piece.offset..piece.offset + u64::from(piece.length)),
            Record::Ended(end) if end.outcome == Outcome::Succeeded => {
                visit(key.1.task, end.fingerprint);
                *sizes = Some(end.streams.map(|tally| tally.kept));
            }
            Record::Ended(_) => *sizes = Some([0, 0]),
            _ => {}
        }
        if sizes.is_some_and(|sizes| {
            found
                .iter()
                .zip(sizes)
                .all(|(found, size)| size == 0 || found.gaps(&(0..size)).next().is_none())
        }) {
            self.open.remove(&key);
        }
    }
}

/// The causes of the failures that stand in `ledger`.
pub fn causes(run: &RunDir, ledger: &Ledger) -> Result<Causes, RunDirError> {
    let statuses = ledger
        .live()
        .iter()
        .flat_map(|tasks| ledger.statuses(tasks.clone()));
    let failed: IdSet = statuses
        .filter(|(_, status)| status.phase == Phase::Failed)
        .map(|(tasks, _)| tasks)
        .collect();
    let mut causes = Causes::default();
    if failed.is_empty() {
        return Ok(causes);
    }
    History::new(run, failed.clone()).catch_up(|event| match event {
        Event::Entry(Entry::Decided(Decision {
            tasks,
            status,
            reason: Reason::Impossible(cause),
        })) => {
            for tasks in failed
                .overlapping(tasks)
                .map(|failed| overlap(failed, tasks))
                .filter(|tasks| ledger.status(tasks.start) == *status)
            {
                causes.add(
                    cause,
                    tasks.size(),
                    Example {
                        task: tasks.start,
                        ..Example::default()
                    },
                );
            }
        }
        Event::Entry(_) => {}
        Event::Page(_, page) => {
            for record in &page.records {
                let task = record.attempt().task;
                if let Record::Ended(end) = record
                    && let Outcome::Failed(failure) = &end.outcome
                    && failed.contains(&task)
                    && ledger.status(task) == fact(page.epoch, record)
                {
                    let example = Example {
                        task,
                        unix_millis: end.start.unix_millis,
                        node: Some(page.node.clone()),
                        stderr_tail: end.stderr_tail.to_string(),
                    };
                    causes.add(&describe(failure, &end.stderr_tail), 1, example);
                }
            }
        }
    })?;
    Ok(causes)
}
