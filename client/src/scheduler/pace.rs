//! Whether a node's tasks end so often that a task in its queue will start in a moment.

use std::time::Duration;

/// How long a task may wait in a node's queue before it is recalled. Only a node whose tasks end
/// more often than this is given a queue at all.
pub const MAX_QUEUE_WAIT: Duration = Duration::from_millis(250);

/// The pace of one lane of one node. Reports carry no time, so they are dated at the next dispatch.
#[derive(Debug, Default)]
pub struct Pace {
    /// Present if a task has exited since the last dispatch. If that dispatch comes before this
    /// moment, the task was short enough for a node full of such tasks to be fast.
    short_until: Option<Duration>,
    last_exit: Option<Duration>,
    was_fast_at_last_exit: bool,
}

impl Pace {
    /// A task has exited, of which the node can run `side_by_side` at once.
    pub fn note_exit(&mut self, assigned_at: Duration, side_by_side: u32) {
        let short_until = assigned_at + MAX_QUEUE_WAIT * side_by_side;
        self.short_until = self.short_until.max(Some(short_until));
    }

    /// Dates the new exits. `depth` is how many tasks the node asks to have waiting.
    pub fn note_time(&mut self, depth: u32, now: Duration) {
        let Some(short_until) = self.short_until.take() else {
            return;
        };
        // The node's own count holds even when its reports are read late.
        let are_frequent = self.has_recent_exit(now) || depth > 1;
        // Long tasks that began together also end together, and then not again for a long time.
        let are_short = now < short_until;

        self.was_fast_at_last_exit = are_frequent && are_short;
        self.last_exit = Some(now);
    }

    pub fn is_fast(&self, now: Duration) -> bool {
        self.was_fast_at_last_exit && self.has_recent_exit(now)
    }

    pub fn mark_slow(&mut self) {
        self.was_fast_at_last_exit = false;
    }

    fn has_recent_exit(&self, now: Duration) -> bool {
        self.last_exit
            .is_some_and(|last| now < last + MAX_QUEUE_WAIT)
    }
}
