//! A run directory that a test fills by hand, as its coordinator and its executors would.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::entry::Entry;
use super::frame_file::{Appender, open_for_writing};
use super::layout::{JOURNAL, RunDir, results_file};
use super::results::encode;
use super::results::record::{End, Page, Piece, Record, Start, Tally};
use crate::format::frames::{HEADER_SIZE, Payload};
use crate::format::v2;
use crate::ids::{IdSet, RunId, TaskId, all_in};
use crate::ledger::decision::{Decision, Reason};
use crate::ledger::{Phase, TaskStatus};
use crate::task::{Attempt, Failure, Outcome, Place, Stream, Usage};

pub const FAILED: Outcome = Outcome::Failed(Failure::Exit(1));

pub struct Sample {
    pub run: RunDir,
    /// Of whatever is written next.
    pub epoch: u32,
    _folder: TempDir,
}

/// The tasks from `first` to `last`.
pub fn ids(first: u32, last: u32) -> IdSet {
    all_in(TaskId(first)..TaskId(last + 1))
}

pub fn attempt(task: u32, number: u32) -> Attempt {
    let task = TaskId(task);
    Attempt { task, number }
}

/// `length` bytes of an attempt's stdout, from `offset`.
pub fn piece(attempt: Attempt, offset: u64, length: usize) -> Record {
    Record::Piece(Piece {
        attempt,
        stream: Stream::Stdout,
        offset,
        length: length as u32,
    })
}

/// The end of an attempt that has written `size` bytes to its stdout.
pub fn end(attempt: Attempt, outcome: Outcome, size: usize) -> Record {
    let stdout = Tally {
        kept: size as u64,
        dropped: 0,
    };
    Record::Ended(End {
        start: Start {
            attempt,
            unix_millis: 0,
            place: Place::default(),
        },
        fingerprint: 0,
        outcome,
        usage: Usage::default(),
        streams: [stdout, Tally::default()],
        stderr_tail: "".into(),
        value_size: None,
    })
}

impl Sample {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            run: RunDir {
                path: folder.path().to_owned(),
                id: RunId(1),
            },
            epoch: 1,
            _folder: folder,
        }
    }

    pub fn results(&self, file: u32) -> PathBuf {
        results_file(&self.run.path, file)
    }

    /// Appends `output`, and a page of `records` that names it. Returns where the output's frame is.
    pub fn store(&self, file: u32, output: &str, records: Vec<Record>) -> u64 {
        let mut appender = self.appender(&self.results(file));
        let output_at = appender.end();
        let page = Page {
            epoch: self.epoch,
            node: format!("n{file}"),
            output_at: Some(output_at),
            records,
        };
        let output = encode::output(output.as_bytes()).unwrap();
        let page = encode::page(page).unwrap();
        appender.append([&output, &page]).unwrap();
        output_at
    }

    /// Stores a whole attempt in one page.
    pub fn finish(&self, file: u32, attempt: Attempt, outcome: Outcome, output: &str) -> u64 {
        let size = output.len();
        let records = vec![piece(attempt, 0, size), end(attempt, outcome, size)];
        self.store(file, output, records)
    }

    /// Journals that `next`, which has not begun, is in `phase`.
    pub fn decide(&self, next: Attempt, phase: Phase, reason: Reason) {
        let status = TaskStatus {
            epoch: self.epoch,
            attempt: next.number,
            phase,
            began: false,
        };
        self.journal(Entry::Decided(Decision {
            tasks: next.task.alone(),
            status,
            reason,
        }));
    }

    pub fn journal(&self, entry: Entry) {
        let frame = v2::journal::Entries {
            features: v2::Features::default(),
            entries: vec![entry.into()],
        };
        let bytes = v2::encode(&frame).unwrap();
        let payload = Payload::of_bytes(v2::journal::ENTRIES, &bytes).unwrap();
        let mut appender = self.appender(&self.run.file(JOURNAL));
        appender.append([&payload]).unwrap();
    }

    fn appender(&self, path: &Path) -> Appender {
        Appender::after_last_frame(open_for_writing(path).unwrap(), self.run.id).unwrap()
    }

    /// As a writer does when a sync fails.
    pub fn take_back(&self, file: u32, from: u64) {
        let file = std::fs::File::options()
            .write(true)
            .open(self.results(file));
        file.unwrap().set_len(from).unwrap();
    }

    /// Flips a byte in the payload of the frame at `offset`.
    pub fn damage(&self, file: u32, offset: u64) {
        let mut bytes = std::fs::read(self.results(file)).unwrap();
        bytes[offset as usize + HEADER_SIZE] ^= 1;
        std::fs::write(self.results(file), bytes).unwrap();
    }
}
