//! What a node runs and holds, as a function of what it has been told.

use std::collections::HashSet;
use std::time::Duration;

use hqt_core::ids::TaskId;
use hqt_core::protocol::messages::Progress;
use hqt_core::task::{Attempt, Batch, Resources};

use super::queue::Queue;
use crate::placement::{Placement, Placer};

pub use super::queue::Queued;

/// A node holds about as many tasks as it ends in this long, which covers a round trip many times.
const LOOKAHEAD: Duration = Duration::from_millis(50);
/// More would save nothing, and would blur the order of tasks.
const MAX_DEPTH_PER_CPU: u32 = 32;

/// A task with its place, to be started.
#[derive(Debug)]
pub struct Launch {
    pub queued: Queued,
    pub placement: Placement,
}

/// A reason to start no task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hold {
    Coordinator,
    /// A spool or a task's folder cannot be written.
    Blocked,
    SpoolFull,
    FolderFull,
    Stopping,
}

pub struct NodeState {
    placer: Placer,
    queue: Queue,
    holds: HashSet<Hold>,
    running: u32,
    max_running: u32,
    progress: Progress,
    pace: Pace,
}

/// How many tasks ended in the current and the previous stretch of [`LOOKAHEAD`].
#[derive(Default)]
struct Pace {
    stretch: u128,
    current: u32,
    previous: u32,
}

impl NodeState {
    pub fn new(placer: Placer, max_running: u32) -> Self {
        Self {
            placer,
            queue: Queue::default(),
            holds: HashSet::new(),
            running: 0,
            max_running,
            progress: Progress::default(),
            pace: Pace::default(),
        }
    }

    pub fn capacity(&self) -> Resources {
        self.placer.capacity()
    }

    pub fn accept(&mut self, batch: Batch) {
        self.queue.push(batch);
    }

    /// Gives up the waiting tasks that `unwanted` picks, and returns their ids.
    pub fn give_up(&mut self, unwanted: impl Fn(TaskId) -> bool) -> Vec<TaskId> {
        self.queue.remove(unwanted)
    }

    pub fn set_hold(&mut self, hold: Hold, applies: bool) {
        if applies {
            self.holds.insert(hold)
        } else {
            self.holds.remove(&hold)
        };
    }

    /// The next task to start, if one may.
    pub fn launch(&mut self) -> Option<Launch> {
        if !self.holds.is_empty() || self.running >= self.max_running {
            return None;
        }
        let (queued, placement) = self.queue.pop(&mut self.placer)?;
        self.running += 1;
        self.progress.started.push(queued.task.attempt);
        Some(Launch { queued, placement })
    }

    /// Frees what a task held. `now` is measured from any fixed moment.
    pub fn finish(&mut self, attempt: Attempt, placement: Placement, failed: bool, now: Duration) {
        self.placer.release(placement);
        self.running -= 1;
        self.progress.exited.push(attempt);
        self.progress.failed.extend(failed.then_some(attempt));
        let stretch = now.as_nanos() / LOOKAHEAD.as_nanos();
        if stretch != self.pace.stretch {
            let previous = if stretch == self.pace.stretch + 1 {
                self.pace.current
            } else {
                0
            };
            self.pace = Pace {
                stretch,
                current: 0,
                previous,
            };
        }
        self.pace.current += 1;
    }

    fn depth(&self) -> u32 {
        self.pace
            .current
            .max(self.pace.previous)
            .clamp(1, self.capacity().cpus.max(1) * MAX_DEPTH_PER_CPU)
    }

    /// Whether the coordinator should hear the progress now, so as to send more.
    pub fn is_running_low(&self) -> bool {
        self.queue.len() <= self.depth() as usize / 2
    }

    pub fn is_idle(&self) -> bool {
        self.running == 0
    }

    /// What has happened since the last call.
    pub fn take_news(&mut self) -> Progress {
        self.take_progress()
    }

    /// What has happened since the last call.
    pub fn take_progress(&mut self) -> Progress {
        Progress {
            depth: self.depth(),
            ..std::mem::take(&mut self.progress)
        }
    }
}

#[cfg(test)]
mod tests;
