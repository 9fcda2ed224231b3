//! The last attempt of each of some tasks: where it ran, how it ended and where its output is.

use std::collections::BTreeMap;
use std::rc::Rc;

use rangemap::RangeMap;

use super::history::{Event, FileId, History};
use super::journal::Entry;
use super::layout::{RunDir, RunDirError};
use crate::ids::{IdSet, TaskId};
use crate::ledger::decision::Reason;
use crate::ledger::{TaskStatus, overlap};
use crate::rundir::results::record::{End, Page, Piece, Record, Start};
use crate::task::Outcome;

/// Details are gathered for this many tasks at a time, which bounds a reader's memory.
pub const WINDOW: u32 = 100_000;

#[derive(Debug, Default)]
pub struct LastAttempt {
    pub epoch: u32,
    pub number: u32,
    pub node: Rc<str>,
    start: Option<Start>,
    pub end: Option<End>,
    pub pieces: Vec<Stored>,
    /// How many of this epoch's attempts have failed.
    pub failures: u32,
}

/// Where a piece of output is: at `skip` within the frame at `frame` of `file`.
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    pub piece: Piece,
    pub file: FileId,
    pub frame: u64,
    pub skip: u32,
}

pub struct Details {
    pub history: History,
    pub attempts: BTreeMap<TaskId, LastAttempt>,
    reasons: RangeMap<TaskId, (TaskStatus, Reason)>,
    wanted: IdSet,
}

impl LastAttempt {
    pub fn start(&self) -> Option<&Start> {
        self.end
            .as_ref()
            .map(|end| &end.start)
            .or(self.start.as_ref())
    }
}

/// Splits `tasks` into sets that are small enough for [`Details`].
pub fn windows(tasks: &IdSet) -> Vec<IdSet> {
    let (mut windows, mut room) = (Vec::<IdSet>::new(), 0);
    for mut range in tasks.iter().cloned() {
        while !range.is_empty() {
            if room == 0 {
                windows.push(IdSet::new());
                room = WINDOW;
            }
            let taken = room.min(range.end - range.start);
            windows
                .last_mut()
                .into_iter()
                .for_each(|window| window.insert(range.start..range.start + taken));
            (range.start, room) = (range.start + taken, room - taken);
        }
    }
    windows
}

impl Details {
    pub fn load(run: &RunDir, wanted: IdSet) -> Result<Self, RunDirError> {
        let mut details = Self {
            history: History::new(run, wanted.clone()),
            attempts: BTreeMap::new(),
            reasons: RangeMap::new(),
            wanted,
        };
        details.catch_up().map(|()| details)
    }

    pub fn catch_up(&mut self) -> Result<(), RunDirError> {
        let Self {
            history,
            attempts,
            reasons,
            wanted,
        } = self;
        history.catch_up(|event| match event {
            Event::Entry(Entry::Decided(decision)) => {
                for tasks in wanted.overlapping(&decision.tasks) {
                    reasons.insert(
                        overlap(tasks, &decision.tasks),
                        (decision.status, decision.reason.clone()),
                    );
                }
            }
            Event::Entry(_) => {}
            Event::Page(file, page) => note(attempts, wanted, file, page),
        })
    }

    pub fn covers(&self, task: TaskId) -> bool {
        self.wanted.contains(&task)
    }

    /// Drops what is known of a task, and ignores it from now on.
    pub fn forget(&mut self, task: TaskId) {
        self.attempts.remove(&task);
        self.wanted.remove(task.alone());
    }

    pub fn status(&self, task: TaskId) -> TaskStatus {
        self.history.ledger.status(task)
    }

    /// The coordinator's reason for the task's status, if it was the coordinator that decided it.
    pub fn reason(&self, task: TaskId) -> Option<&Reason> {
        self.reasons
            .get(&task)
            .filter(|(status, _)| *status == self.status(task))
            .map(|(_, reason)| reason)
    }
}

fn note(attempts: &mut BTreeMap<TaskId, LastAttempt>, wanted: &IdSet, file: FileId, page: &Page) {
    let node: Rc<str> = page.node.as_str().into();
    let mut next_skip = 0;
    for record in &page.records {
        let (attempt, skip) = (record.attempt(), next_skip);
        if let Record::Piece(piece) = record {
            next_skip += piece.length;
        }
        if !wanted.contains(&attempt.task) {
            continue;
        }
        let last = attempts.entry(attempt.task).or_default();
        if (last.epoch, last.number) < (page.epoch, attempt.number) {
            let failures = if last.epoch == page.epoch {
                last.failures
            } else {
                0
            };
            *last = LastAttempt {
                epoch: page.epoch,
                number: attempt.number,
                node: Rc::clone(&node),
                failures,
                ..LastAttempt::default()
            };
        }
        last.failures += u32::from(
            last.epoch == page.epoch
                && matches!(
                    record,
                    Record::Ended(End {
                        outcome: Outcome::Failed(_),
                        ..
                    })
                ),
        );
        match record {
            _ if (last.epoch, last.number) != (page.epoch, attempt.number) => {}
            Record::Piece(piece) => last.pieces.extend(page.output_at.map(|frame| Stored {
                piece: *piece,
                file,
                frame,
                skip,
            })),
            Record::Started(start) => last.start = Some(start.clone()),
            Record::Ended(end) => last.end = Some(end.clone()),
        }
    }
}
