//! The bounded backlog between the slots, which fill it, and the spool_writer, which empties it.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::spool::backlog::{Backlog, Chunk};

/// At this weight, tasks that write have to wait.
const BOUND: usize = 24 << 20;
/// This much is worth a write, however young it is.
const WORTH_WRITING: usize = 8 << 20;

#[derive(Default)]
pub struct Outbox {
    state: Mutex<State>,
    has_room: Condvar,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    backlog: Backlog,
    /// The weight of what the spool_writer has taken and not yet stored.
    in_hand: usize,
    oldest: Option<Instant>,
    urgent: bool,
    closed: bool,
}

impl Outbox {
    /// Lets `add` add to the backlog once there is room, and returns how long that took.
    pub fn add(&self, add: impl FnOnce(&mut Backlog)) -> Duration {
        let mut state = self.state.lock();
        let mut waited = Duration::ZERO;
        while state.backlog.weight() + state.in_hand >= BOUND {
            let began = Instant::now();
            self.has_room.wait(&mut state);
            waited += began.elapsed();
        }
        add(&mut state.backlog);
        if state.oldest.is_none() || state.backlog.weight() >= WORTH_WRITING {
            state.oldest.get_or_insert_with(Instant::now);
            self.has_work.notify_one();
        }
        waited
    }

    /// Has what it holds stored at once.
    pub fn hurry(&self) {
        let mut state = self.state.lock();
        state.urgent = state.oldest.is_some();
        self.has_work.notify_one();
    }

    /// Nothing more will be added.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.has_work.notify_one();
    }

    /// Waits until something is due, at most `interval` after it came. `None` once closed and empty.
    pub fn take(&self, interval: Duration) -> Option<Vec<Chunk>> {
        let mut state = self.state.lock();
        loop {
            let oldest = state.oldest;
            match oldest {
                None if state.closed => return None,
                None => self.has_work.wait(&mut state),
                Some(_)
                    if state.closed || state.urgent || state.backlog.weight() >= WORTH_WRITING =>
                {
                    break;
                }
                Some(oldest)
                    if self
                        .has_work
                        .wait_until(&mut state, oldest + interval)
                        .timed_out() =>
                {
                    break;
                }
                Some(_) => {}
            }
        }
        (state.oldest, state.urgent) = (None, false);
        state.in_hand += state.backlog.weight();
        Some(state.backlog.take())
    }

    /// The spool_writer is done with chunks of this weight.
    pub fn release(&self, weight: usize) {
        self.state.lock().in_hand -= weight;
        self.has_room.notify_all();
    }
}
