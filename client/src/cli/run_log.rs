//! What a command adds to a run's log while the run has no coordinator.

use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::log::{self, LogEntry};
use hqt_core::rundir::summary::now_millis;

/// Adds an entry to the log of a run that no other process is writing.
pub fn note(run: &RunDir, text: String) {
    let entry = LogEntry {
        unix_millis: now_millis(),
        text,
    };
    if let Err(error) = log::append(run, &[entry]) {
        tracing::debug!(%error, "cannot add to the run's log");
    }
}
