//! Counts the failures in a row on one node.

use std::collections::VecDeque;
use std::time::Duration;

use crate::scheduler::node::Tick;

/// A shorter streak is put down to its tasks without a trial.
const SUSPICIOUS: u32 = 3;
/// A node is set aside only for a streak of this length. On a node where tasks have succeeded, it
/// has to be longer than tasks that fail at random would make it.
const LONG_IF_UNPROVEN: u32 = 6;
const LONG_IF_PROVEN: u32 = 20;
/// The starts of this many failures are kept. A success that began before them all changes nothing.
const STARTS_KEPT: usize = 32;

/// The attempts that have started since the start of the node's last success, and have failed.
///
/// The order of starts counts, not that of results. A task that was running before the node broke
/// may well succeed afterwards, and tasks that hit their time limit all end last on a sound node.
#[derive(Debug, Default)]
pub struct Streak {
    length: u32,
    latest_starts: VecDeque<Tick>,
    last_good_start: Option<Tick>,
    /// How many of the node's last results were failures, whenever they started.
    last_results: u32,
    began: Duration,
    /// How long the slowest of the failures ran.
    slowest: Duration,
}

impl Streak {
    pub fn note_success(&mut self, started: Tick) {
        self.last_results = 0;
        self.last_good_start = self.last_good_start.max(Some(started));
        if self.latest_starts.iter().any(|&failure| failure < started) {
            self.latest_starts.retain(|&failure| failure > started);
            self.length = self.latest_starts.len() as u32;
        }
    }

    pub fn note_failure(&mut self, started: Tick, duration: Duration, now: Duration) {
        self.last_results = self.last_results.saturating_add(1);
        if self.last_good_start > Some(started) {
            return;
        }

        if self.length == 0 {
            self.began = now;
            self.slowest = Duration::ZERO;
        }
        self.length = self.length.saturating_add(1);
        self.slowest = self.slowest.max(duration);
        if self.latest_starts.len() == STARTS_KEPT {
            self.latest_starts.pop_front();
        }
        self.latest_starts.push_back(started);
    }

    pub fn length(&self) -> u32 {
        self.length
    }

    pub fn began(&self) -> Duration {
        self.began
    }

    pub fn slowest(&self) -> Duration {
        self.slowest
    }

    pub fn is_suspicious(&self) -> bool {
        self.length >= SUSPICIOUS
    }

    pub fn is_long(&self) -> bool {
        self.length >= self.long()
    }

    /// Whether it is long and no success has come in between. Where failures are quick and successes
    /// slow, a sound node with many CPUs always has a long streak among its latest starts.
    pub fn is_long_and_unbroken(&self) -> bool {
        self.is_long() && self.last_results >= self.long()
    }

    /// Whether one more failure here would say little about its task.
    pub fn is_failing(&self) -> bool {
        self.last_results >= SUSPICIOUS
    }

    fn long(&self) -> u32 {
        match self.last_good_start {
            Some(_) => LONG_IF_PROVEN,
            None => LONG_IF_UNPROVEN,
        }
    }
}
