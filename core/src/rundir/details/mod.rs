//! The last attempt of each of some tasks: where it ran, how it ended and what it printed.
//!
//! An attempt's records are spread over pages, and its task's other attempts over other files, in
//! no useful order. So one pass over the [`History`] keeps, for each wanted task, the attempt with
//! the highest epoch and number, and where its pieces of output are. The bytes are read on demand.
//! A reader of many tasks takes one of their [`windows`] at a time, which bounds its memory, and
//! [turns](Details::turn_to) from each to the next.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use rangemap::RangeMap;

use super::history::{Continuity, Event, FileId, History};
use super::journal::Entry;
use super::layout::{RunDir, RunDirError};
use super::output::{FrameCache, FrameId, StoredPiece};
use super::results::record::{End, Page, Record, Start};
use crate::ids::{IdRange, IdSet, RunId, TaskId};
use crate::ledger::decision::{Decision, Reason};
use crate::ledger::{Ledger, Phase, TaskStatus, overlap};
use crate::size::Holding;
use crate::task::{Outcome, Stream};

/// Details are gathered for this many tasks at a time.
pub const WINDOW: u32 = 100_000;

/// Which of a task's attempts. A later one is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttemptId {
    epoch: u32,
    number: u32,
}

#[derive(Debug, Default)]
pub struct LastAttempt {
    pub id: AttemptId,
    pub node: Rc<str>,
    pub end: Option<End>,
    start: Option<Start>,
    /// For each stream, in order. A write that failed in one spool and was made again in the next
    /// can leave a piece twice.
    pieces: [Vec<StoredPiece>; 3],
}

/// What there is to show as a task's output.
#[derive(Debug)]
pub enum Output<'a> {
    Absent,
    /// There is an earlier attempt's, which is no longer the task's result: the task has been
    /// skipped since, or its success no longer counts.
    Stale,
    Of(&'a LastAttempt),
}

pub struct Details {
    history: History,
    frames: FrameCache,
    gathered: Gathered,
}

/// What the history has shown of the wanted tasks.
#[derive(Default)]
struct Gathered {
    wanted: IdSet,
    /// Boxed, since a map that is filled in order leaves half of its room empty.
    attempts: BTreeMap<TaskId, Box<LastAttempt>>,
    /// The coordinators' last decision on each task.
    decisions: RangeMap<TaskId, (TaskStatus, Reason)>,
    /// The nodes of each task's last attempt on several.
    spreads: HashMap<TaskId, (AttemptId, Vec<Holding>)>,
    /// Since a user last started or continued the run.
    retries_used: HashMap<TaskId, u32>,
    /// The number of the one attempt that is wanted in place of the last.
    only_attempt: Option<u32>,
}

/// Splits `tasks` into sets of at most [`WINDOW`]. A gap between two tasks takes memory too, so it
/// counts as a task.
pub fn windows(tasks: &IdSet) -> impl Iterator<Item = IdSet> {
    let mut ranges = tasks.iter().cloned().peekable();
    std::iter::from_fn(move || {
        let mut window = IdSet::new();
        let mut room = WINDOW;
        while room > 0
            && let Some(range) = ranges.peek_mut()
        {
            let count = range.size().min(room);
            window.insert(range.start..range.start + count);
            range.start += count;
            room = room.saturating_sub(count + 1);
            ranges.next_if(|range| range.is_empty());
        }
        (!window.is_empty()).then_some(window)
    })
}

impl Details {
    pub fn load(run: &RunDir, wanted: IdSet) -> Result<Self, RunDirError> {
        let mut history = History::new(run, wanted.clone());
        let mut gathered = Gathered {
            wanted,
            ..Gathered::default()
        };
        history.catch_up(|event| gathered.note(event))?;
        Ok(Self {
            history,
            frames: FrameCache::default(),
            gathered,
        })
    }

    /// From the next [turn](Self::turn_to) on, each task's output is that of its attempt `number`.
    pub fn choose_attempt(&mut self, number: u32) {
        self.gathered.only_attempt = Some(number);
    }

    /// Forgets the tasks that it has, and reads of the files only what may be about `wanted`.
    pub fn turn_to(&mut self, wanted: IdSet) -> Result<(), RunDirError> {
        self.frames = FrameCache::default();
        self.history.turn_to(wanted.clone());
        self.gathered = Gathered {
            wanted,
            only_attempt: self.gathered.only_attempt,
            ..Gathered::default()
        };
        self.history.catch_up(|event| self.gathered.note(event))
    }

    /// Reads what has been written since. If anything was taken back, it reads everything again.
    pub fn catch_up(&mut self) -> Result<(), RunDirError> {
        match self.history.follow(|event| self.gathered.note(event))? {
            Continuity::Unbroken => Ok(()),
            Continuity::Broken => self.reload(),
        }
    }

    /// Starts afresh, for the tasks that have not been forgotten.
    pub fn reload(&mut self) -> Result<(), RunDirError> {
        *self = Self::load(&self.history.run, self.gathered.wanted.clone())?;
        Ok(())
    }

    pub fn run_id(&self) -> RunId {
        self.history.run.id
    }

    pub fn file_count(&self) -> usize {
        self.history.file_count()
    }

    pub fn covers(&self, task: TaskId) -> bool {
        self.gathered.wanted.contains(&task)
    }

    /// Drops what is known of a task, and ignores it from now on.
    pub fn forget(&mut self, task: TaskId) {
        self.gathered.attempts.remove(&task);
        self.gathered.wanted.remove(task.alone());
    }

    pub fn ledger(&self) -> &Ledger {
        &self.history.ledger
    }

    pub fn status(&self, task: TaskId) -> TaskStatus {
        self.history.ledger.status(task)
    }

    /// The coordinator's reason for the task's status, if it was the coordinator that decided it.
    pub fn reason(&self, task: TaskId) -> Option<&Reason> {
        let (status, reason) = self.gathered.decisions.get(&task)?;
        (*status == self.status(task)).then_some(reason)
    }

    pub fn retries_used(&self, task: TaskId) -> u32 {
        self.gathered.retries_used.get(&task).copied().unwrap_or(0)
    }

    /// The tasks of which any attempt is recorded, in order.
    pub fn attempted_tasks(&self) -> Vec<TaskId> {
        self.gathered.attempts.keys().copied().collect()
    }

    /// The attempt that the task's status comes from, unless that is a coordinator's decision.
    pub fn current_attempt(&self, task: TaskId) -> Option<&LastAttempt> {
        let status = self.status(task);
        let last = self.gathered.attempts.get(&task)?;
        (status.began && last.id == AttemptId::of(status)).then_some(last)
    }

    /// What the current attempt has held on each node, if it has several.
    pub fn holdings(&self, task: TaskId) -> &[Holding] {
        match self.gathered.spreads.get(&task) {
            Some((id, holdings)) if *id == AttemptId::of(self.status(task)) => holdings,
            _ => &[],
        }
    }

    /// A failure's output stays the task's own while it waits for another attempt.
    pub fn output(&self, task: TaskId) -> Output<'_> {
        let Some(last) = self.gathered.attempts.get(&task) else {
            return Output::Absent;
        };
        let status = self.status(task);
        let is_stale = match status.phase {
            _ if last.id == AttemptId::of(status) || self.gathered.only_attempt.is_some() => false,
            Phase::Skipped => true,
            Phase::Failed if last.id.epoch < status.epoch => true,
            _ => last.has_succeeded(),
        };
        if !is_stale {
            Output::Of(last)
        } else if Stream::BOTH.into_iter().any(|stream| last.size(stream) > 0) {
            Output::Stale
        } else {
            Output::Absent
        }
    }

    /// The piece of the last attempt's `stream` that starts at `offset`, which is never empty.
    /// `None` if there is none yet, or it is damaged.
    pub fn piece_at(
        &mut self,
        task: TaskId,
        stream: Stream,
        offset: u64,
    ) -> Result<Option<&[u8]>, RunDirError> {
        let Some(last) = self.gathered.attempts.get(&task) else {
            return Ok(None);
        };
        let pieces = &last.pieces[stream as usize];
        let first = pieces.partition_point(|piece| piece.offset_in_stream < offset);
        let end = pieces.partition_point(|piece| piece.offset_in_stream <= offset);
        self.frames.read(&self.history, task, &pieces[first..end])
    }

    /// `None` unless the task is a call that has returned a value.
    pub fn value_size(&self, task: TaskId) -> Option<u64> {
        match self.output(task) {
            Output::Of(last) => last.end.as_ref()?.value_size,
            Output::Absent | Output::Stale => None,
        }
    }

    /// What a call has returned. `None` if it has no value, or that is damaged.
    pub fn value(&mut self, task: TaskId) -> Result<Option<Vec<u8>>, RunDirError> {
        let Some(size) = self.value_size(task) else {
            return Ok(None);
        };
        let mut value = Vec::new();
        while (value.len() as u64) < size {
            match self.piece_at(task, Stream::Value, value.len() as u64)? {
                Some(piece) => value.extend_from_slice(piece),
                None => return Ok(None),
            }
        }
        Ok(Some(value))
    }
}

impl AttemptId {
    fn of(status: TaskStatus) -> Self {
        Self {
            epoch: status.epoch,
            number: status.attempt,
        }
    }
}

impl LastAttempt {
    pub fn start(&self) -> Option<&Start> {
        match &self.end {
            Some(end) => Some(&end.start),
            None => self.start.as_ref(),
        }
    }

    /// How many bytes of `stream` are known to have been stored, whether they can be read or not.
    pub fn size(&self, stream: Stream) -> u64 {
        match (&self.end, self.pieces[stream as usize].last()) {
            (Some(end), _) => end.size(stream),
            (None, Some(last)) => last.offset_in_stream.saturating_add(last.length.into()),
            (None, None) => 0,
        }
    }

    /// Where the first of the pieces begins that hold the last `bytes` of `stream`.
    pub fn start_of_end(&self, stream: Stream, bytes: u64) -> u64 {
        let wanted = self.size(stream).saturating_sub(bytes);
        let offsets = self.pieces[stream as usize]
            .iter()
            .map(|piece| piece.offset_in_stream);
        offsets
            .take_while(|&offset| offset <= wanted)
            .last()
            .unwrap_or(0)
    }

    fn has_succeeded(&self) -> bool {
        let end = self.end.as_ref();
        end.is_some_and(|end| end.outcome == Outcome::Succeeded)
    }

    fn add_piece(&mut self, stream: Stream, new: StoredPiece) {
        let pieces = &mut self.pieces[stream as usize];
        let place = pieces.partition_point(|piece| piece.offset_in_stream <= new.offset_in_stream);
        pieces.insert(place, new);
    }
}

impl Gathered {
    fn note(&mut self, event: Event<'_>) {
        match event {
            Event::Entry(Entry::Decided(decision)) => self.note_decision(decision),
            Event::Entry(Entry::Resubmitted) => self.retries_used.clear(),
            Event::Entry(Entry::Spread {
                epoch,
                attempt,
                holdings,
            }) if self.wanted.contains(&attempt.task) => {
                let id = AttemptId {
                    epoch: *epoch,
                    number: attempt.number,
                };
                self.spreads.insert(attempt.task, (id, holdings.clone()));
            }
            Event::Entry(_) => {}
            Event::Page(file, page) => self.note_page(file, page),
        }
    }

    fn note_decision(&mut self, decision: &Decision) {
        if decision.tasks.is_empty() {
            return;
        }
        for range in self.wanted.overlapping(&decision.tasks) {
            let tasks = overlap(range, &decision.tasks);
            if decision.reason == Reason::Retry {
                for task in tasks.iter() {
                    *self.retries_used.entry(task).or_default() += 1;
                }
            }
            self.decisions
                .insert(tasks, (decision.status, decision.reason.clone()));
        }
    }

    fn note_page(&mut self, file: FileId, page: &Page) {
        let node: Rc<str> = page.node.as_str().into();
        let frame = page.output_at.map(|offset| FrameId { file, offset });
        let pieces = page
            .records
            .iter()
            .filter(|record| matches!(record, Record::Piece(_)));
        let writers = pieces.map(|record| record.attempt().task);
        let last_in_frame = writers
            .filter(|task| self.wanted.contains(task))
            .max()
            .unwrap_or_default();
        let mut frame_length: u32 = 0;
        for record in &page.records {
            let offset_in_frame = frame_length;
            if let Record::Piece(piece) = record {
                frame_length = frame_length.saturating_add(piece.length);
            }

            let Some(last) = self.attempt_of(record, page.epoch, &node) else {
                continue;
            };
            match (record, frame) {
                (Record::Started(start), _) => last.start = Some(start.clone()),
                (Record::Ended(end), _) => last.end = Some(end.clone()),
                (Record::Piece(piece), Some(frame)) if piece.length > 0 => {
                    let stored = StoredPiece {
                        offset_in_stream: piece.offset,
                        length: piece.length,
                        frame,
                        offset_in_frame,
                        last_in_frame,
                    };
                    last.add_piece(piece.stream, stored);
                }
                (Record::Piece(_), _) => {}
            }
        }
    }

    /// The attempt that a record is of, unless its task is not wanted or has had a later one.
    fn attempt_of(
        &mut self,
        record: &Record,
        epoch: u32,
        node: &Rc<str>,
    ) -> Option<&mut LastAttempt> {
        let attempt = record.attempt();
        if !self.wanted.contains(&attempt.task)
            || self.only_attempt.is_some_and(|it| it != attempt.number)
        {
            return None;
        }
        let id = AttemptId {
            epoch,
            number: attempt.number,
        };
        let last = self.attempts.entry(attempt.task).or_default().as_mut();
        if last.id < id {
            *last = LastAttempt {
                id,
                node: Rc::clone(node),
                ..LastAttempt::default()
            };
        }
        (last.id == id).then_some(last)
    }
}
