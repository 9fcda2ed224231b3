//! The bounded backlog between the slots, which fill it, and the compressor, which empties it.
//!
//! Chunks count against the bound until the spool writer has stored them, so a slow disk ends up
//! holding back the tasks that write.

use std::time::{Duration, Instant};

use hqt_core::pace::pause_after;
use hqt_core::rundir::results::record::{End, Record};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::clock;
use crate::spool::backlog::Backlog;

/// At this weight, tasks that write have to wait.
const BOUND: usize = 24 << 20;
/// This much is worth a write, however young it is.
const WORTH_WRITING: usize = 8 << 20;

/// When a result is to be stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    WithNextBatch,
    AtOnce,
}

#[derive(Default)]
pub struct Outbox {
    state: Mutex<State>,
    has_room: Condvar,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    backlog: Backlog,
    /// The weight of the chunks that have been taken and not yet stored.
    taken_weight: usize,
    /// When the oldest record in the backlog came.
    oldest: Option<Instant>,
    last_taken: Option<Instant>,
    /// How many results the backlog has, and how many the last one had.
    results: usize,
    last_results: usize,
    is_urgent: bool,
    is_closed: bool,
}

impl State {
    fn is_full(&self) -> bool {
        self.backlog.weight() + self.taken_weight >= BOUND
    }

    fn cannot_wait(&self) -> bool {
        self.is_closed || self.backlog.weight() >= WORTH_WRITING
    }

    fn is_due_early(&self) -> bool {
        self.is_urgent || self.cannot_wait()
    }
}

impl Outbox {
    /// Lets `add` add to the backlog once there is room. Returns the awake time spent waiting.
    pub fn add(&self, add: impl FnOnce(&mut Backlog)) -> Duration {
        let mut state = self.state.lock();
        let waited = self.wait_for_room(&mut state);
        add(&mut state.backlog);
        self.note_addition(&mut state);
        waited
    }

    pub fn add_result(&self, end: End, urgency: Urgency) {
        let mut state = self.state.lock();
        self.wait_for_room(&mut state);
        state.backlog.push(Record::Ended(end));
        state.results += 1;
        self.note_addition(&mut state);
        if urgency == Urgency::AtOnce {
            self.make_urgent(&mut state);
        }
    }

    /// Has the backlog stored at once.
    pub fn hurry(&self) {
        self.make_urgent(&mut self.state.lock());
    }

    fn wait_for_room(&self, state: &mut MutexGuard<'_, State>) -> Duration {
        if !state.is_full() {
            return Duration::ZERO;
        }
        let began = clock::now();
        self.has_room.wait_while(state, |state| state.is_full());
        clock::since(began)
    }

    fn note_addition(&self, state: &mut State) {
        if state.oldest.is_none() || state.backlog.weight() >= WORTH_WRITING {
            state.oldest.get_or_insert_with(Instant::now);
            self.has_work.notify_one();
        }
    }

    fn make_urgent(&self, state: &mut State) {
        if !state.is_urgent {
            state.is_urgent = state.oldest.is_some();
            self.has_work.notify_one();
        }
    }

    /// Nothing more will be added.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.has_work.notify_one();
    }

    /// Waits until the backlog is due, which is at most `interval` after its oldest record came.
    /// Unless it is large, it also waits until `gap` has passed since the last one was taken.
    /// Returns `None` once the outbox is closed and empty.
    pub fn take(&self, interval: Duration, gap: Duration) -> Option<Backlog> {
        let mut state = self.state.lock();
        self.has_work.wait_while(&mut state, |state| {
            state.oldest.is_none() && !state.is_closed
        });
        let wait = interval.saturating_sub(state.oldest?.elapsed());
        self.has_work
            .wait_while_for(&mut state, |state| !state.is_due_early(), wait);

        if let Some(last_taken) = state.last_taken {
            let gap = gap.max(pause_after(state.last_results));
            let wait = gap.saturating_sub(last_taken.elapsed());
            self.has_work
                .wait_while_for(&mut state, |state| !state.cannot_wait(), wait);
        }

        state.last_taken = Some(Instant::now());
        state.last_results = std::mem::take(&mut state.results);
        state.oldest = None;
        state.is_urgent = false;
        state.taken_weight += state.backlog.weight();
        Some(std::mem::take(&mut state.backlog))
    }

    /// Chunks of this weight have been stored, or given up.
    pub fn release(&self, weight: usize) {
        self.state.lock().taken_weight -= weight;
        self.has_room.notify_all();
    }
}
