//! Heartbeats, the lease, and what the end of the connection tells the coordinator.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use hqt_core::protocol::messages::{ToCoordinator, ToExecutor};
use hqt_core::task::{Interruption, Outcome};
use hqt_tests::Lab;
use hqt_tests::faults::{Cut, cut_link, kill_together};

use super::scripted::{EXECUTOR, SUPERVISOR, ScriptedCoordinator};
use super::{STUBBORN_TASK, TASK_IS_GONE, assert_all_succeeded};
use crate::UNTIL_GO;

/// Keeps a shell between the node and nsenter, which would stop when the supervisor does.
const IN_A_SHELL: &str = "trap : EXIT;";

/// A GPU library that takes until the file `loaded` exists to load.
fn slow_gpu_library(lab: &Lab) -> &'static str {
    lab.write(
        "slow.c",
        r#"#include <unistd.h>
        __attribute__((constructor)) static void load(void) {
            while (access("loaded", F_OK) != 0) usleep(20000);
        }"#,
    );
    lab.ok("cc -shared -fPIC -o libnvidia-ml.so.1 slow.c; ln -s libnvidia-ml.so.1 libnvidia-ml.so");
    "LD_LIBRARY_PATH=$PWD"
}

fn is_ready(message: &ToCoordinator) -> bool {
    matches!(message, ToCoordinator::Ready(_))
}

#[test]
fn heartbeats_go_from_hello_on_and_early_messages_are_kept() {
    let lab = Lab::local();
    let (mut coordinator, node) = ScriptedCoordinator::start_node(&lab, slow_gpu_library(&lab));
    coordinator.send(&ToExecutor::Heartbeat);
    coordinator.until_heartbeats(1);
    coordinator.send_welcome();
    coordinator.send(&ToExecutor::Pause(true));
    coordinator.until_heartbeats(2);
    assert!(!coordinator.heard.iter().any(is_ready));

    lab.write("loaded", "");
    coordinator.until(is_ready);
    coordinator.run(1, "echo >>started");
    coordinator.until_heartbeats(1);
    assert!(lab.lines("started").is_empty(), "the pause was forgotten");
    coordinator.send(&ToExecutor::Pause(false));
    assert_all_succeeded(&coordinator.until_all_results());
    coordinator.dismiss(0);
    node.finish().exits(0);
}

#[test]
fn a_node_can_be_dismissed_while_its_gpu_library_loads() {
    let lab = Lab::local();
    let (mut coordinator, node) = ScriptedCoordinator::start_node(&lab, slow_gpu_library(&lab));
    coordinator.send_welcome();
    coordinator.until_heartbeats(1);
    coordinator.dismiss(1);
    node.finish().exits(1);
}

#[test]
fn tasks_ended_is_said_only_when_every_process_is_gone() {
    let lab = Lab::local();
    let (mut coordinator, node) = ScriptedCoordinator::with_ready_node(&lab, "");
    coordinator.run(1, STUBBORN_TASK);
    lab.until_lines("pids", 1);
    lab.ok(&format!("kill -TERM {SUPERVISOR}"));
    coordinator.until(|message| *message == ToCoordinator::Leaving(libc::SIGTERM));
    coordinator.until(|message| *message == ToCoordinator::TasksEnded);
    lab.ok(TASK_IS_GONE);

    assert_eq!(coordinator.until_end(), ErrorKind::UnexpectedEof);
    let outcome = &coordinator.results()[0].outcome;
    assert_eq!(*outcome, Outcome::Interrupted(Interruption::Stopped));
    drop(coordinator);
    node.finish().exits(3);
}

#[test]
fn the_connection_of_a_killed_executor_stays_open_until_its_tasks_are_swept_up() {
    let lab = Lab::local();
    let (mut coordinator, node) = ScriptedCoordinator::with_ready_node(&lab, IN_A_SHELL);
    coordinator.run(1, STUBBORN_TASK);
    lab.until_lines("pids", 1);
    lab.ok(&format!("kill -STOP {SUPERVISOR}; kill -KILL {EXECUTOR}"));
    // Unread data would make the kernel reset a connection that is merely closed.
    coordinator.send(&ToExecutor::Heartbeat);
    coordinator.until_quiet_for(Duration::from_secs(1));
    lab.run(TASK_IS_GONE).exits(1);

    lab.ok(&format!("kill -CONT {SUPERVISOR}"));
    assert_eq!(coordinator.until_end(), ErrorKind::UnexpectedEof);
    lab.ok(TASK_IS_GONE);
    drop(coordinator);
    node.finish().exits(137);
}

#[test]
fn the_connection_is_reset_when_nobody_is_left_to_sweep_up() {
    let lab = Lab::local();
    let (mut coordinator, _node) = ScriptedCoordinator::with_ready_node(&lab, "");
    coordinator.run(1, STUBBORN_TASK);
    lab.until_lines("pids", 1);
    kill_together(&lab, &format!("{EXECUTOR} {SUPERVISOR}"));
    assert_eq!(coordinator.until_end(), ErrorKind::ConnectionReset);
    lab.run(TASK_IS_GONE).exits(1);
}

#[test]
fn a_node_that_is_cut_off_ends_its_tasks_before_the_coordinator_would_rerun_them() {
    let lab = Lab::local();
    let (mut coordinator, node) = ScriptedCoordinator::with_ready_node(&lab, "");
    coordinator.run(1, STUBBORN_TASK);
    lab.until_lines("pids", 1);
    let watcher = lab.start(&format!("until {TASK_IS_GONE}; do sleep 0.1; done"));

    let before_cut = Instant::now();
    cut_link(&lab, EXECUTOR, Cut::Silent);
    let after_cut = Instant::now();
    watcher.finish().exits(0);
    let lease = coordinator.settings.lease.unwrap();
    let grace = coordinator.settings.grace;
    assert!(before_cut.elapsed() >= lease);
    assert!(after_cut.elapsed() <= lease + grace + Duration::from_secs(3));
    node.finish()
        .exits(3)
        .says("stops its tasks, having lost the coordinator: its host has not answered for 4 s");
}

/// As when the coordinator is stopped with Ctrl-Z. The results fill its socket's buffer.
#[test]
fn a_coordinator_that_neither_speaks_nor_reads_keeps_the_lease() {
    let lab = Lab::local();
    let (mut coordinator, node) = ScriptedCoordinator::with_ready_node(&lab, "");
    coordinator.run(1, UNTIL_GO);
    coordinator.run(40, "printf %1000s >&2; exit 1");
    lab.until("ss -Hto | grep -q persist");
    std::thread::sleep(coordinator.settings.lease.unwrap() * 2);

    lab.write("go", "");
    let results = coordinator.until_all_results();
    assert_all_succeeded(&results[40..]);
    coordinator.dismiss(0);
    node.finish().exits(0).says_times("lost the coordinator", 0);
}

#[test]
fn a_long_silent_coordinator_is_probed_in_place_of_heartbeats_and_a_cut_still_shows() {
    let lab = Lab::local();
    let (mut coordinator, node) = ScriptedCoordinator::with_ready_node(&lab, "");
    coordinator.run(1, STUBBORN_TASK);
    let lease = coordinator.settings.lease.unwrap();
    coordinator.until_quiet_for(lease * 2);
    lab.run(TASK_IS_GONE).exits(1);

    cut_link(&lab, EXECUTOR, Cut::Silent);
    node.finish().exits(3).says("its host has not answered");
    lab.ok(TASK_IS_GONE);
}

#[test]
fn a_node_stops_at_once_when_the_coordinator_has_died() {
    let lab = Lab::local();
    let (mut coordinator, node) = ScriptedCoordinator::start_node(&lab, "");
    coordinator.settings.lease = Some(Duration::from_secs(3600));
    coordinator.welcome();
    coordinator.run(1, STUBBORN_TASK);
    lab.until_lines("pids", 1);
    drop(coordinator);
    node.finish()
        .exits(3)
        .says("stops its tasks, having lost the coordinator");
    lab.ok(TASK_IS_GONE);
}
