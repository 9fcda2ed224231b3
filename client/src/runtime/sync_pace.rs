//! Keeps the coordinator's own syncs apart on a shared filesystem.

use std::path::Path;
use std::time::{Duration, Instant};

use hqt_core::storage::pace;
use hqt_executor::quota::probe;

pub struct SyncPace {
    gap: Duration,
    last: Option<Instant>,
}

impl SyncPace {
    pub fn of_journal(run: &Path) -> Self {
        Self::new(run, pace::SHORTEST_GAP)
    }

    pub fn of_additions(run: &Path) -> Self {
        Self::new(run, pace::GAP_BETWEEN_ADDITIONS)
    }

    fn new(run: &Path, gap: Duration) -> Self {
        let gap = if probe::is_shared(run) {
            gap
        } else {
            Duration::ZERO
        };
        Self { gap, last: None }
    }

    /// Call this before each sync.
    pub fn wait(&mut self) {
        if let Some(last) = self.last {
            std::thread::sleep(self.gap.saturating_sub(last.elapsed()));
        }
        self.last = Some(Instant::now());
    }
}
