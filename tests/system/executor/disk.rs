//! A node whose spool is full, fails or hangs.

use std::io::ErrorKind;

use hqt_core::ids::TaskId;
use hqt_core::protocol::messages::{ToCoordinator, ToExecutor};
use hqt_core::storage::blockage::BlockageKind;
use hqt_core::storage::budget::Allowance;
use hqt_tests::Lab;
use hqt_tests::faults::{HANG, Injection};

use super::scripted::{EXECUTOR, ScriptedCoordinator};
use super::{STUBBORN_TASK, TASK_IS_GONE, assert_all_succeeded};

const NOISY_TASK: &str = "head -c 200K /dev/urandom";

/// Waits for a blockage of the spool, and sees that the node starts no task while it lasts.
#[track_caller]
fn expect_blockage(
    coordinator: &mut ScriptedCoordinator,
    lab: &Lab,
    kind: BlockageKind,
    cause: &str,
) {
    let blockage = coordinator.until_blockage_changes().unwrap();
    assert_eq!(blockage.kind, kind, "{blockage:?}");
    assert!(blockage.cause.contains(cause), "{blockage:?}");
    assert!(blockage.folder.ends_with(b"/spool"), "{blockage:?}");

    lab.ok("rm -f started");
    coordinator.run(1, "echo >>started");
    coordinator.until_heartbeats(1);
    assert!(lab.lines("started").is_empty());
}

#[track_caller]
fn expect_recovery(coordinator: &mut ScriptedCoordinator) {
    assert_eq!(coordinator.until_blockage_changes(), None);
    assert_all_succeeded(&coordinator.until_all_results());
}

#[test]
fn each_error_of_a_write_is_reported_by_its_kind_and_passes() {
    let lab = Lab::local();
    let (mut coordinator, _node) = ScriptedCoordinator::with_ready_node(&lab, "");
    for (error, kind, cause) in [
        ("EDQUOT", BlockageKind::Full, "uota exceeded"),
        ("EIO", BlockageKind::Failing, "Input/output error"),
        ("ESTALE", BlockageKind::Failing, "Stale file handle"),
    ] {
        let injection = Injection::in_syncs(&lab, EXECUTOR, &format!("error={error}"));
        coordinator.run(1, "true");
        expect_blockage(&mut coordinator, &lab, kind, cause);
        injection.end();
        expect_recovery(&mut coordinator);
    }
}

#[test]
fn a_limit_on_file_size_is_no_full_disk() {
    let lab = Lab::local();
    let (mut coordinator, node) = ScriptedCoordinator::with_ready_node(&lab, "ulimit -f 50;");
    coordinator.run(1, NOISY_TASK);
    expect_blockage(
        &mut coordinator,
        &lab,
        BlockageKind::Failing,
        "File too large",
    );
    coordinator.send(&ToExecutor::Finish(3));
    assert_eq!(coordinator.until_end(), ErrorKind::UnexpectedEof);
    assert!(coordinator.results().is_empty());
    let returned = ToCoordinator::Returned(vec![TaskId(2)]);
    assert!(coordinator.heard.contains(&returned));
    drop(coordinator);
    node.finish().exits(3);
}

#[test]
fn a_refused_allowance_is_the_margin() {
    let lab = Lab::local();
    let (mut coordinator, _node) = ScriptedCoordinator::with_ready_node(&lab, "");
    coordinator.send(&ToExecutor::Allowances(vec![Allowance::Bytes(0)]));
    coordinator.run(1, "true");
    coordinator.until(|message| matches!(message, ToCoordinator::NeedsRoom { spool: 0, .. }));
    coordinator.send(&ToExecutor::Allowances(vec![Allowance::Refused]));
    expect_blockage(&mut coordinator, &lab, BlockageKind::AtMargin, "too close");
    coordinator.send(&ToExecutor::Allowances(vec![Allowance::Unknown]));
    expect_recovery(&mut coordinator);
}

#[test]
fn a_sync_that_hangs_is_reported_and_the_node_goes_on_when_it_returns() {
    let lab = Lab::local();
    let (mut coordinator, _node) = ScriptedCoordinator::with_ready_node(&lab, "");
    let injection = Injection::in_syncs(&lab, EXECUTOR, HANG);
    coordinator.run(1, "true");
    expect_blockage(
        &mut coordinator,
        &lab,
        BlockageKind::Stalled,
        "not returned for 2 s",
    );
    injection.end();
    expect_recovery(&mut coordinator);
}

/// A frozen filesystem in `folder`. A thread that writes to it cannot even be killed.
struct Frozen<'a> {
    lab: &'a Lab,
    folder: &'a str,
}

impl<'a> Frozen<'a> {
    fn mount(lab: &Lab, folder: &str) {
        lab.root(&format!(
            "truncate -s 64M disk; mkfs.ext4 -q disk; mkdir {folder}; \
             mount -o loop disk {folder}; chown nobody {folder}"
        ));
    }

    fn freeze(lab: &'a Lab, folder: &'a str) -> Self {
        lab.root(&format!("fsfreeze --freeze {folder}"));
        Self { lab, folder }
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        let thaw = format!("fsfreeze --unfreeze {}", self.folder);
        self.lab.start_as_root(&thaw).finish();
    }
}

#[test]
fn a_node_ends_its_tasks_and_leaves_although_its_disk_hangs() {
    let lab = Lab::local();
    Frozen::mount(&lab, "spool");
    let (mut coordinator, node) = ScriptedCoordinator::with_ready_node(&lab, "");
    let _frozen = Frozen::freeze(&lab, "spool");
    coordinator.run(1, STUBBORN_TASK);
    // More than the node holds, so that this task's slot waits for the disk too.
    coordinator.run(1, "head -c 100M /dev/zero");
    lab.until_lines("pids", 1);
    let blockage = coordinator.until_blockage_changes().unwrap();
    assert_eq!(blockage.kind, BlockageKind::Stalled);

    coordinator.send(&ToExecutor::Finish(1));
    coordinator.until(|message| *message == ToCoordinator::TasksEnded);
    lab.ok(TASK_IS_GONE);
    assert_eq!(coordinator.until_end(), ErrorKind::UnexpectedEof);
    assert!(coordinator.results().is_empty());
    drop(coordinator);
    node.finish()
        .exits(1)
        .says("/spool: a write has not returned for 2 s");
}

#[test]
fn a_tasks_folder_that_hangs_costs_no_other_result() {
    let lab = Lab::local();
    Frozen::mount(&lab, "data");
    let (mut coordinator, node) = ScriptedCoordinator::with_ready_node(&lab, "");
    let _frozen = Frozen::freeze(&lab, "data");
    coordinator.run(1, "sleep 1000");
    coordinator.profile.cwd.extend_from_slice(b"data");
    coordinator.run(1, "false");
    let blockage = coordinator.until_blockage_changes().unwrap();
    assert_eq!(blockage.kind, BlockageKind::Stalled);
    assert!(blockage.folder.ends_with(b"/data"), "{blockage:?}");

    coordinator.send(&ToExecutor::Finish(3));
    assert_eq!(coordinator.until_end(), ErrorKind::UnexpectedEof);
    let stored: Vec<_> = coordinator
        .results()
        .iter()
        .map(|result| result.attempt.task)
        .collect();
    assert_eq!(stored, [TaskId(1)]);
    drop(coordinator);
    node.finish().exits(3).says("leaves without waiting for");
}

/// Sends a task that creates the file `ran`, and waits until its start is reported as hanging.
#[track_caller]
fn expect_hung_start(coordinator: &mut ScriptedCoordinator) {
    coordinator.run(1, "touch ran");
    let blockage = coordinator.until_blockage_changes().unwrap();
    assert_eq!(blockage.kind, BlockageKind::Stalled);
    assert_eq!(blockage.folder, coordinator.profile.cwd);
    assert_eq!(
        blockage.cause,
        "the start of task 1 has not returned for 2 s"
    );
}

#[test]
fn a_start_that_hangs_is_reported_and_the_node_goes_on_when_it_returns() {
    let lab = Lab::local();
    let (mut coordinator, _node) = ScriptedCoordinator::with_ready_node(&lab, "");
    let injection = Injection::in_chdir(&lab, EXECUTOR, HANG);
    expect_hung_start(&mut coordinator);
    injection.end();
    expect_recovery(&mut coordinator);
    lab.ok("test -e ran");
}

/// strace holds the child even after KILL, as a dead mount may.
#[test]
fn a_node_whose_child_hangs_in_its_start_leaves_without_saying_that_its_tasks_ended() {
    let lab = Lab::local();
    let (mut coordinator, node) = ScriptedCoordinator::with_ready_node(&lab, "");
    let injection = Injection::in_chdir(&lab, EXECUTOR, HANG);
    expect_hung_start(&mut coordinator);

    coordinator.send(&ToExecutor::Finish(3));
    node.finish().exits(3).says("cannot be killed");
    injection.end();
    assert_eq!(coordinator.until_end(), ErrorKind::ConnectionReset);
    assert!(!coordinator.heard.contains(&ToCoordinator::TasksEnded));
    lab.until_no_process_is_left();
    lab.ok("test ! -e ran");
}

#[test]
fn a_node_leaves_although_a_start_hangs_beyond_any_kill() {
    let lab = Lab::local();
    Frozen::mount(&lab, "scratch");
    let (mut coordinator, node) = ScriptedCoordinator::with_ready_node(&lab, "TMPDIR=$PWD/scratch");
    let frozen = Frozen::freeze(&lab, "scratch");
    coordinator.profile.scratch = true;
    expect_hung_start(&mut coordinator);

    coordinator.send(&ToExecutor::Finish(3));
    coordinator.until(|message| *message == ToCoordinator::TasksEnded);
    assert_eq!(coordinator.until_end(), ErrorKind::UnexpectedEof);
    drop(coordinator);
    node.finish().exits(3).says("the start of task 1");
    drop(frozen);
    lab.until_no_process_is_left();
    lab.ok("test ! -e ran");
}
