//! Awake time: a monotonic clock that stands still while this process is suspended.
//!
//! Time limits, grace periods and the lease are all measured with it. The kernel has no such clock,
//! and neither SIGSTOP nor Slurm's cgroup freezer can be caught. But the executor reads the clock
//! ten times a second, so a long gap between two readings is a suspension, and is left out.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The clock must be read this often, or it runs slow.
pub const TICK: Duration = Duration::from_millis(100);
/// The most that a gap between two readings counts for. It leaves room for a busy node.
const LONGEST_GAP: Duration = Duration::from_millis(500);
/// Slurm sends TSTP, which stops the tasks, two seconds before it stops the executor.
const LONGEST_NOTICE: Duration = Duration::from_secs(3);

static BEGAN: LazyLock<Instant> = LazyLock::new(Instant::now);
static AWAKE_TIME: Mutex<AwakeTime> = Mutex::new(AwakeTime::ZERO);

/// How long this process has been awake since the first reading.
pub fn now() -> Duration {
    let mut time = AWAKE_TIME.lock();
    time.advance_to(BEGAN.elapsed())
}

/// The awake time that has passed since a reading.
pub fn since(earlier: Duration) -> Duration {
    now().saturating_sub(earlier)
}

/// A suspension has been announced. The clock stops now, for a few seconds at most.
pub fn note_suspension() {
    let mut time = AWAKE_TIME.lock();
    time.advance_to(BEGAN.elapsed());
    time.notice_left = LONGEST_NOTICE;
}

pub fn note_resumption() {
    let mut time = AWAKE_TIME.lock();
    time.advance_to(BEGAN.elapsed());
    time.notice_left = Duration::ZERO;
}

struct AwakeTime {
    awake: Duration,
    /// The monotonic time of the last reading.
    last_reading: Duration,
    /// How much more time is left out because a suspension was announced.
    notice_left: Duration,
}

impl AwakeTime {
    const ZERO: Self = Self {
        awake: Duration::ZERO,
        last_reading: Duration::ZERO,
        notice_left: Duration::ZERO,
    };

    fn advance_to(&mut self, monotonic: Duration) -> Duration {
        let gap = monotonic.saturating_sub(self.last_reading).min(LONGEST_GAP);
        self.last_reading = monotonic;

        let left_out = gap.min(self.notice_left);
        self.notice_left -= left_out;
        self.awake += gap - left_out;
        self.awake
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_for(time: &mut AwakeTime, seconds: u32) -> Duration {
        for _ in 0..seconds * 10 {
            time.advance_to(time.last_reading + TICK);
        }
        time.awake
    }

    #[test]
    fn an_hour_asleep_counts_as_half_a_second() {
        let mut time = AwakeTime::ZERO;
        assert_eq!(run_for(&mut time, 5), Duration::from_secs(5));
        time.advance_to(time.last_reading + Duration::from_secs(3600));
        assert_eq!(run_for(&mut time, 5), Duration::from_millis(10_500));
    }

    #[test]
    fn a_suspension_that_is_announced_and_never_comes_stops_the_clock_only_briefly() {
        let mut time = AwakeTime {
            notice_left: LONGEST_NOTICE,
            ..AwakeTime::ZERO
        };
        assert_eq!(run_for(&mut time, 2), Duration::ZERO);
        assert_eq!(run_for(&mut time, 8), Duration::from_secs(7));
    }
}
