//! The virtual clock's step, and spans of time.

use std::time::Duration;

pub const TICK: Duration = Duration::from_millis(50);
/// Longer than any history.
pub const FOR_EVER: Duration = Duration::from_secs(100_000);

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

/// A condition that holds for a while.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spell {
    until: Option<Duration>,
}

impl Spell {
    pub fn extend(&mut self, until: Duration) {
        self.until = self.until.max(Some(until));
    }

    pub fn holds(&self, now: Duration) -> bool {
        self.until.is_some_and(|until| now < until)
    }

    /// Whether it holds, or has held within the last `period`.
    pub fn held_within(&self, period: Duration, now: Duration) -> bool {
        self.until.is_some_and(|until| now < until + period)
    }

    pub fn has_ever_held(&self) -> bool {
        self.until.is_some()
    }
}
