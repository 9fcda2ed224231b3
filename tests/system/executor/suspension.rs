//! Time for which a node is stopped counts against nothing.

use std::time::Duration;

use hqt_core::protocol::messages::ToExecutor;
use hqt_core::task::{Failure, Outcome};
use hqt_tests::Lab;
use hqt_tests::faults::{Cut, cut_link};

use super::assert_all_succeeded;
use super::scripted::{EXECUTOR, ScriptedCoordinator};
use crate::UNTIL_GO;

/// Each limit in these tests is this long.
const LIMIT: Duration = Duration::from_secs(4);

/// Stops the executor for longer than [`LIMIT`].
fn suspend(lab: &Lab) {
    lab.ok(&format!("kill -STOP {EXECUTOR}"));
    std::thread::sleep(LIMIT + Duration::from_secs(1));
    lab.ok(&format!("kill -CONT {EXECUTOR}"));
}

#[test]
fn a_time_limit_stands_still_and_then_runs_on() {
    let lab = Lab::local();
    let (mut coordinator, _node) = ScriptedCoordinator::with_ready_node(&lab, "");
    coordinator.profile.time_limit = Some(LIMIT);
    coordinator.run(1, &format!("echo >>started; {UNTIL_GO}"));
    coordinator.run(1, "echo >>started; sleep 1000");
    lab.until_lines("started", 2);
    suspend(&lab);
    lab.write("go", "");

    let results = coordinator.until_all_results();
    assert_all_succeeded(&results[..1]);
    assert!(u128::from(results[0].usage.wall_micros) < LIMIT.as_micros());
    assert_eq!(
        results[1].outcome,
        Outcome::Failed(Failure::TimeLimit(LIMIT))
    );
}

#[test]
fn a_grace_period_stands_still() {
    let lab = Lab::local();
    let (mut coordinator, node) = ScriptedCoordinator::start_node(&lab, "");
    coordinator.settings.grace = LIMIT;
    coordinator.welcome();
    let tidy = format!("echo >>termed; {UNTIL_GO}; echo >>tidied; exit 1");
    coordinator.run(
        1,
        &format!("trap '{tidy}' TERM; echo >>started; sleep 1000 & wait"),
    );
    lab.until_lines("started", 1);
    coordinator.send(&ToExecutor::Finish(3));
    lab.until_lines("termed", 1);
    suspend(&lab);
    lab.write("go", "");

    coordinator.until_end();
    drop(coordinator);
    node.finish().exits(3);
    assert_eq!(lab.lines("tidied").len(), 1);
}

#[test]
fn a_lease_stands_still() {
    let lab = Lab::local();
    let (mut coordinator, node) = ScriptedCoordinator::with_ready_node(&lab, "");
    assert_eq!(coordinator.settings.lease, Some(LIMIT));
    coordinator.run(1, &format!("echo >>started; {UNTIL_GO}"));
    lab.until_lines("started", 1);
    cut_link(&lab, EXECUTOR, Cut::Silent);
    // A heartbeat is now waiting for its answer, and still is when the executor continues.
    lab.until("ss -Htio | grep -q unacked");
    suspend(&lab);
    lab.root("nft flush ruleset");
    coordinator.send(&ToExecutor::Heartbeat);

    lab.write("go", "");
    assert_all_succeeded(&coordinator.until_all_results());
    coordinator.dismiss(0);
    node.finish().exits(0);
}
