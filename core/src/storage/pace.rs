//! Pure: no clock, file, variable, thread, socket or process.
//!
//! How often a run may ask something of a shared filesystem. Lustre sends every sync and every
//! open to its metadata server, which a whole site shares.

use std::time::Duration;

/// Between two writes of results by one node, and between two of the journal.
pub const SHORTEST_GAP: Duration = Duration::from_millis(200);
pub const GAP_BETWEEN_ADDITIONS: Duration = Duration::from_millis(20);
/// Between two writes of results by any of a run's nodes, on average.
const GAP_IN_RUN: Duration = Duration::from_millis(5);
const GAP_BETWEEN_OPENS: Duration = Duration::from_millis(10);

/// What each of a run's `nodes` leaves between two writes of results.
pub fn gap(nodes: usize) -> Duration {
    for_each(nodes, GAP_IN_RUN)
}

/// What a reader that follows a run leaves between two looks at its results `files`.
pub fn gap_between_looks(files: usize) -> Duration {
    for_each(files, GAP_BETWEEN_OPENS)
}

fn for_each(count: usize, gap: Duration) -> Duration {
    let count = u32::try_from(count).unwrap_or(u32::MAX);
    gap.saturating_mul(count).max(SHORTEST_GAP)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_writes_five_times_a_second_at_most_and_a_run_two_hundred() {
        for nodes in [1, 40, 41, 1600] {
            let of_node = 1.0 / gap(nodes).as_secs_f64();
            assert!(
                of_node <= 5.0 && of_node * nodes as f64 <= 200.001,
                "{nodes}"
            );
        }
    }
}
