//! A node that is short of processes, and tasks that leave a mess.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicU32, Ordering};

use hqt_core::protocol::messages::ToCoordinator;
use hqt_core::task::Outcome;
use hqt_tests::Lab;

use super::assert_all_succeeded;
use super::scripted::{EXECUTOR, ScriptedCoordinator};

/// Runs `script` as a user who has no other process, since `ulimit -u` counts those of all labs.
fn run_as_new_user(lab: &Lab, script: &str) -> hqt_tests::Outcome {
    static USERS: AtomicU32 = AtomicU32::new(0);
    let user = 1_000_000 + std::process::id() * 100 + USERS.fetch_add(1, Ordering::Relaxed);
    lab.write("script", script);
    lab.start_as_root(&format!(
        "chmod 777 . $TMPDIR; setpriv --reuid={user} --regid={user} --clear-groups bash script"
    ))
    .finish()
}

fn limit_processes(lab: &Lab, limit: &str) {
    lab.ok(&format!("prlimit --pid {EXECUTOR} --nproc={limit}:"));
}

#[test]
fn a_scratch_tree_of_any_depth_is_removed() {
    let lab = Lab::local();
    let dig = r#"chdir $ENV{HQ_TASK_DIR}; for (1..5000) { mkdir "d" and chdir "d" or die; chmod 0500, ".." }"#;
    lab.write("t", format!("#HQ --scratch\nperl -e '{dig}'\ntrue\n"));
    lab.ok("ulimit -n 256; hqt run t").says("2 succeeded");
    lab.ok("ls -A $TMPDIR").prints("");
}

#[test]
fn under_a_limit_on_processes_fewer_tasks_run_at_once_and_none_fails() {
    let lab = Lab::local();
    lab.write("t", "#HQ --for i=1..200\nsleep 0.2 | cat; true\n");
    run_as_new_user(
        &lab,
        "ulimit -u 100; hqt run t --cpus=0 --jobs=200 && hqt cat t --stderr",
    )
    .exits(0)
    .says("ulimit -u is 100, which limits how many tasks a node runs at once")
    .says("200 succeeded")
    .prints("");
}

#[test]
fn a_limit_on_processes_that_is_too_low_for_a_run_is_named() {
    let lab = Lab::local();
    lab.write("t", "/bin/true\n");
    run_as_new_user(&lab, "ulimit -u 12; exec hqt run t")
        .exits(2)
        .says("cannot start a thread")
        .says("Raise ulimit -u");
}

#[test]
fn tasks_take_turns_when_the_room_for_processes_shrinks() {
    let lab = Lab::local();
    let shrink = r#"prlimit --pid $PPID --nproc=$(($(ps -L -u $UID | wc -l) + 10)):"#;
    lab.write(
        "t",
        format!("#HQ --name=a\n{shrink}\n#HQ --after=a --for i=1..100\nsleep 0.1\n"),
    );
    run_as_new_user(&lab, "hqt run t --cpus=0 --jobs=100")
        .exits(0)
        .says_times("cannot create another process, so tasks wait", 1)
        .says("101 succeeded");
}

#[test]
fn a_node_that_can_create_no_process_waits_and_in_the_end_leaves() {
    let lab = Lab::local();
    let (mut coordinator, node) = ScriptedCoordinator::with_ready_node(&lab, "");
    limit_processes(&lab, "1");
    coordinator.run(3, "true");
    coordinator.until_heartbeats(1);
    assert!(coordinator.results().is_empty());
    limit_processes(&lab, "$(ulimit -Hu)");
    assert_all_succeeded(&coordinator.until_all_results());

    limit_processes(&lab, "1");
    coordinator.run(1, "true");
    assert_eq!(coordinator.until_end(), ErrorKind::UnexpectedEof);
    let outcome = &coordinator.results()[3].outcome;
    assert!(matches!(outcome, Outcome::Interrupted(_)), "{outcome:?}");
    drop(coordinator);
    node.finish()
        .exits(2)
        .says("could not create a process for 4 s")
        .says("Raise ulimit -u");
}

#[test]
fn a_node_that_cannot_start_its_threads_says_so() {
    let lab = Lab::local();
    let (mut coordinator, node) = ScriptedCoordinator::start_node(&lab, "");
    limit_processes(&lab, "1");
    coordinator.send_welcome();
    coordinator.until(|message| {
        matches!(message, ToCoordinator::Unusable(cause)
            if cause.contains("cannot start a thread") && cause.contains("Raise ulimit -u"))
    });
    coordinator.dismiss(2);
    node.finish().exits(2);
}
