//! Pure: no clock, file, variable, thread, socket or process.
//!
//! How fast a node ends tasks, which decides how many it asks to have waiting.

use std::time::Duration;

/// A node holds about as many tasks as it ends in this long, which covers a round trip many times.
const WINDOW: Duration = Duration::from_millis(50);

/// Counts the tasks that ended in the latest window of time, and in the window before it.
#[derive(Default)]
pub struct Pace {
    window_number: u128,
    ends: u32,
    previous_ends: u32,
}

impl Pace {
    pub fn count_end(&mut self, now: Duration) {
        let window_number = now.as_nanos() / WINDOW.as_nanos();
        if window_number != self.window_number {
            let is_next = window_number == self.window_number + 1;
            self.previous_ends = if is_next { self.ends } else { 0 };
            self.ends = 0;
            self.window_number = window_number;
        }
        self.ends += 1;
    }

    /// The larger of the two counts, since the latest window may have only just begun.
    pub fn recent_ends(&self) -> u32 {
        self.ends.max(self.previous_ends)
    }
}
