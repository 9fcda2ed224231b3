//! The coordinator's time, which stands still while its process does.
//!
//! The coordinator asks to be woken at least every [`LONGEST_SLEEP`]. If it is woken much later, it
//! was stopped by Ctrl-Z or suspended with its job, and the excess counts against no lease, quota
//! wait or idle time.

use std::time::Duration;

pub const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// A longer gap between two turns is taken for a suspension. A very busy machine can cause one too,
/// and then no peer is to blame for its silence either.
const LONGEST_GAP: Duration = Duration::from_secs(2);

/// The time of a turn, as the runtime reads it.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Since the coordinator started.
    pub monotonic: Duration,
    /// Only for the record: no decision depends on a clock that can be wrong.
    pub unix_millis: u64,
}

#[derive(Debug, Default)]
pub struct Clock {
    last_turn: Duration,
    awake: Duration,
}

impl Clock {
    /// Moves on to `monotonic`, and returns how long the process was suspended, if it was.
    pub fn advance(&mut self, monotonic: Duration) -> Option<Duration> {
        let gap = monotonic.saturating_sub(self.last_turn);
        self.last_turn = monotonic;
        if gap <= LONGEST_GAP {
            self.awake += gap;
            return None;
        }
        Some(gap)
    }

    pub fn awake(&self) -> Duration {
        self.awake
    }
}
