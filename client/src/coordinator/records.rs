//! When the journal and the summary are written, and the answers that wait for that.
//!
//! One write is under way at a time, and whatever is decided meanwhile goes into the next. So a slow
//! disk gets fewer and larger writes, and holds up only the answers that promise a record.

use std::time::Duration;

use hqt_core::api::request::{Reply, Response};
use hqt_core::rundir::journal::Entry;

use super::action::{Action, Write};
use super::ending::Halt;
use super::input::{ErrorText, PeerId, Unwritten, Written};
use super::notice::Notice;
use super::status::Status;
use super::turn::Turn;
use crate::scheduler::Scheduler;

/// A run that changes is written this often.
const INTERVAL: Duration = Duration::from_millis(250);
/// A run that does not is written this often, as its owner's heartbeat.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// With more entries than this unwritten, no task is handed out, so that no more come.
const MAX_BACKLOG: usize = 200_000;

/// With more answers than this waiting for a write, requests are refused.
const MAX_UNANSWERED: usize = 100_000;

/// Counts the writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Serial(u64);

/// How much a write is wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    #[default]
    Heartbeat,
    Changed,
    Awaited,
}

#[derive(Default)]
pub struct Records {
    entries: Vec<Entry>,
    urgency: Urgency,
    /// Answers for after the next write, and for after the one that is under way.
    next_answers: Vec<(PeerId, Response)>,
    current_answers: Vec<(PeerId, Response)>,
    begun: Serial,
    begun_at: Duration,
    /// The last write whose summary readers can see.
    visible: Serial,
    /// The last write whose entries, and all earlier ones, are in the journal.
    journalled: Serial,
    is_writing: bool,
    is_closed: bool,
    /// Of the last write.
    failure: Option<ErrorText>,
    is_summary_stale: bool,
    held_up_since: Option<Duration>,
}

impl Records {
    pub fn add(&mut self, mut entries: Vec<Entry>) {
        if !entries.is_empty() {
            self.entries.append(&mut entries);
            self.note_change();
        }
    }

    pub fn note_change(&mut self) {
        self.urgency = self.urgency.max(Urgency::Changed);
    }

    /// Has the present state written as soon as possible, and returns the write that will do so.
    pub fn hurry(&mut self) -> Serial {
        self.urgency = Urgency::Awaited;
        Serial(self.begun.0 + 1)
    }

    /// Responds once readers can see all that has been decided so far.
    pub fn respond_when_written(&mut self, peer: PeerId, response: Response) {
        self.next_answers.push((peer, response));
        self.hurry();
    }

    pub fn is_swamped(&self) -> bool {
        self.next_answers.len() + self.current_answers.len() > MAX_UNANSWERED
    }

    /// Whether no further write will be begun.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// The run is no longer this coordinator's. A write that is under way will not be answered.
    pub fn stop_writing(&mut self) {
        self.is_closed = true;
        self.is_writing = false;
    }

    /// The last write whose summary readers can see.
    pub fn visible(&self) -> Serial {
        self.visible
    }

    pub fn journalled(&self) -> Serial {
        self.journalled
    }

    pub fn is_writing(&self) -> bool {
        self.is_writing
    }

    pub fn is_backlogged(&self) -> bool {
        self.entries.len() > MAX_BACKLOG
    }

    pub fn is_due(&self, turn: &mut Turn) -> bool {
        if self.is_writing || self.is_closed {
            return false;
        }
        match self.urgency {
            Urgency::Awaited => true,
            Urgency::Changed => turn.has_waited(self.begun_at, INTERVAL),
            Urgency::Heartbeat => turn.has_waited(self.begun_at, HEARTBEAT),
        }
    }

    pub fn write(&mut self, status: Status, turn: &mut Turn) {
        debug_assert!(!self.is_writing());
        self.is_writing = true;
        self.begun.0 += 1;
        self.begun_at = turn.now();
        self.current_answers = std::mem::take(&mut self.next_answers);
        turn.act(Action::Write(Box::new(Write {
            entries: std::mem::take(&mut self.entries),
            status,
            is_awaited: std::mem::take(&mut self.urgency) == Urgency::Awaited
                || self.is_summary_stale,
        })));
    }

    pub fn write_last(&mut self, status: Status, turn: &mut Turn) {
        self.is_closed = true;
        // A refused start leaves nothing in the journal.
        if status.rolls_back() {
            self.entries.clear();
        }
        self.hurry();
        self.write(status, turn);
    }

    /// Entries that could not be stored, most likely on a full disk, go first in the next write.
    pub fn written(&mut self, Written { journal, summary }: Written, turn: &mut Turn) {
        self.is_writing = false;
        let is_journalled = journal.is_ok();
        if is_journalled {
            self.journalled = self.begun;
        }
        self.is_summary_stale = summary.is_err();
        let mut failure = summary.err();
        match &failure {
            None => self.visible = self.begun,
            Some(cause) if self.is_closed => turn.notify(Notice::EndNotRecorded(cause.clone())),
            Some(_) => {}
        }
        if let Err(Unwritten { mut entries, cause }) = journal {
            entries.append(&mut self.entries);
            self.entries = entries;
            failure = Some(cause);
        }
        if let Some(cause) = &failure {
            self.note_change();
            if self.failure.is_none() {
                turn.notify(Notice::RecordsUnwritable(cause.clone()));
            }
        }
        self.failure = failure;

        for (peer, mut response) in self.current_answers.drain(..) {
            if let Response::Answer(_, Ok(Reply::Cancelled { is_recorded, .. })) = &mut response {
                *is_recorded = is_journalled;
            }
            turn.act(Action::Respond(peer, response));
        }
    }

    /// The failure that keeps tasks from starting, if one does.
    pub fn obstacle(&self) -> Option<&ErrorText> {
        self.held_up_since.and(self.failure.as_ref())
    }

    /// Returns the end of a run that failed writes have held up for all of `quota_wait`.
    pub fn watch_failure(
        &mut self,
        scheduler: &Scheduler,
        quota_wait: Duration,
        turn: &mut Turn,
    ) -> Option<Halt> {
        // Nodes get no task until a summary lists them.
        let is_held_up = self.is_backlogged() || (self.is_summary_stale && !scheduler.is_busy());
        if !is_held_up || self.failure.is_none() {
            self.held_up_since = None;
            return None;
        }
        let cause = self.failure.as_ref()?;
        if self.held_up_since.is_none() {
            turn.notify(Notice::HeldUpByRecords(cause.clone()));
        }
        let since = *self.held_up_since.get_or_insert(turn.now());
        let has_waited = turn.has_waited(since, quota_wait);
        has_waited.then(|| Halt::Unrecordable(cause.clone(), quota_wait))
    }
}
