//! Reads all that a run directory holds, and writes nothing.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use bstr::BString;

use crate::format::Format;
use crate::ids::{IdSet, TaskId, everything};
use crate::ledger::{Counts, Ledger};
use crate::rundir::carryover::Carryover;
use crate::rundir::catalog::Catalog;
use crate::rundir::entry::{Entry, Invocation};
use crate::rundir::error::{Doing, RunDirError};
use crate::rundir::file_numbers::FileNumbers;
use crate::rundir::history::{Audit, History};
use crate::rundir::inventory::list_results;
use crate::rundir::layout::RunDir;
use crate::rundir::results::reader::SpoolReader;
use crate::rundir::{journal, summary};
use crate::task::ValueKey;
use crate::workload::identity::Retired;

/// A run as its last owner left it.
pub struct Past {
    pub format: Format,
    /// How many successes the last summary counts.
    pub reported_successes: u32,
    pub catalog: Option<Catalog>,
    /// The offsets of the catalog's records that name a damaged frame.
    pub damaged_records: Vec<u64>,
    /// The tasks that are in the catalog.
    pub tasks: IdSet,
    /// No task has been admitted to it yet.
    pub ledger: Ledger,
    /// The successes whose output cannot be read.
    pub damaged_output: IdSet,
    pub retired: Vec<Retired>,
    pub carryover: Carryover,
    pub values: BTreeMap<ValueKey, BString>,
    pub invocation: Option<Invocation>,
    pub spools: Vec<PathBuf>,
    pub file_numbers: FileNumbers,
}

/// What to do about a submission of which a line is damaged.
#[derive(Clone, Copy)]
pub enum DamagedLines {
    /// The task file is at hand, and will restore its own tasks.
    LeaveOut,
    /// The damage shows when the line is needed.
    Keep,
}

impl Past {
    pub fn read(run: &RunDir, damaged_lines: DamagedLines) -> Result<Self, RunDirError> {
        let loaded = match damaged_lines {
            DamagedLines::LeaveOut => Catalog::load_verified(run),
            DamagedLines::Keep => Catalog::load(run),
        };
        let catalog = match loaded {
            Err(RunDirError::Io { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => None,
            loaded => Some(loaded?),
        };
        let (tasks, damaged_records) = match &catalog {
            Some(catalog) => (
                catalog.workload.all_ids(),
                catalog.damaged_records().to_vec(),
            ),
            None => (IdSet::new(), Vec::new()),
        };

        let mut carryover = Carryover::default();
        let mut values = BTreeMap::new();
        let mut invocation = None;
        journal::read(run, 0, |entry| match entry {
            Entry::Value(key, script) => {
                values.entry(key).or_insert(script);
            }
            Entry::ValuesDropped => values.clear(),
            Entry::Invoked(last) => invocation = Some(last),
            entry => carryover.note(&entry),
        })?;

        let mut retired = Vec::new();
        let (history, damaged_output) = Audit::replay(run, |id, fingerprint| {
            if !tasks.contains(&id) {
                retired.push(Retired { fingerprint, id });
            }
        })?;

        Ok(Self {
            format: run.format()?,
            reported_successes: summary::read(run).map_or(0, |last| last.tasks.succeeded),
            catalog,
            damaged_records,
            tasks,
            damaged_output,
            retired,
            carryover,
            values,
            invocation,
            file_numbers: file_numbers(&history)?,
            spools: history.spools,
            ledger: history.ledger,
        })
    }

    pub fn counts(&self) -> Counts {
        let mut ledger = self.ledger.clone();
        ledger.admit(&self.tasks);
        ledger.counts().with_running(0)
    }

    /// Whether the run has ever had a task.
    pub fn had_tasks(&self) -> bool {
        !self.tasks.is_empty() || self.ledger.next_id() > TaskId::FIRST
    }
}

/// Fails if a newer hqt has written any part of the run, and for no other reason. It reads no
/// output.
pub fn check_not_too_new(run: &RunDir) -> Result<(), RunDirError> {
    let mut history = History::new(run, everything());
    let reads = [
        Catalog::load(run).map(drop),
        history.catch_up(|_| {}).map(drop),
        file_numbers(&history).map(drop),
    ];
    for read in reads {
        match read {
            Err(error @ RunDirError::TooNew { .. }) => return Err(error),
            Err(error) => tracing::debug!(%error, "a part of the run cannot be checked"),
            Ok(()) => {}
        }
    }
    Ok(())
}

/// A number is free again once its file is closed in every spool. Only that proves that the file
/// has no writer: an executor that joined can outlive its coordinator's own job.
fn file_numbers(history: &History) -> Result<FileNumbers, RunDirError> {
    let mut is_closed = BTreeMap::new();
    for file in list_results(&history.run, &history.spools)? {
        let index =
            SpoolReader::open(&file.path, history.run.id).and_then(|mut reader| reader.index());
        *is_closed.entry(file.number).or_insert(true) &= index.doing("read", &file.path)?.is_some();
    }

    let first_unused = is_closed
        .last_key_value()
        .map_or(0, |(last, _)| last.saturating_add(1));
    is_closed.retain(|_, is_closed| *is_closed);
    Ok(FileNumbers::new(
        is_closed.into_keys().collect(),
        first_unused,
    ))
}
