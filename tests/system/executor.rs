//! An executor under suspension, limits and hostile tasks.
//!
//! Most of these tests play the coordinator themselves, to see each message that a node sends.

mod scripted;

mod connection;
mod disk;
mod limits;
mod suspension;

use hqt_core::protocol::messages::Report;
use hqt_core::task::Outcome;

/// A task that ignores TERM, with a child in a session of its own. The file `pids` has both.
const STUBBORN_TASK: &str = "trap '' TERM; setsid sleep 1000 & echo $$ $! >new; mv new pids; wait";
/// A script that succeeds if no process of [`STUBBORN_TASK`] is left.
const TASK_IS_GONE: &str = r#"test -z "$(ps -o stat= $(cat pids) | grep -v Z)""#;

#[track_caller]
fn assert_all_succeeded(results: &[Report]) {
    for result in results {
        assert_eq!(result.outcome, Outcome::Succeeded, "{result:?}");
    }
}
