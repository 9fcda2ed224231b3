//! A disk, a terminal or a program that fails or hangs costs only what depends on it.

use std::time::Duration;

use hqt_tests::faults::{HANG, Injection};
use hqt_tests::{Job, Lab, Outcome};
use nix::sys::signal::Signal::SIGTERM;

use crate::{UNTIL_GO, distinct, in_its_own_group, seq};

const COORDINATOR: &str = "$(pgrep -f '^hqt run')";
const JOURNAL: &str = "t.hq/journal";

/// Starts `count` tasks with 4 KiB of output each, which wait for the file `go`, and joins an
/// executor named `sick` with the command `join`. Returns the run and that command.
fn start_with_second_node(lab: &Lab, count: u32, join: &str) -> (Job, Job) {
    lab.ok(&format!("head -c {}K /dev/urandom >expected", count * 4));
    let print = "dd if=expected bs=4K skip=$i count=1 status=none";
    let task = format!("echo $PPID >$HQT_NODE; {UNTIL_GO}; sleep 0.02; {print}");
    lab.write("t", format!("#HQ --for i=0..{}\n{task}\n", count - 1));

    let run = lab.start("SLURMD_NODENAME=sound hqt run t --node-timeout=6s --grace=1s");
    lab.ok("hqt wait t --ready");
    let joined = lab.start(&format!("export SLURMD_NODENAME=sick; {join}"));
    lab.until_lines("sick", 1);
    (run, joined)
}

/// Lets those tasks run, and checks that the sick node has cost none of them.
fn finish_without_sick_node(lab: &Lab, run: Job, count: u32) -> Outcome {
    lab.write("go", "");
    let outcome = run
        .finish()
        .exits(0)
        .says(&format!("{count} succeeded"))
        .says("node sick")
        .says_times("paused", 0)
        .says_times("raise the quota", 0);
    lab.ok("hqt cat t | cmp - expected");
    outcome
}

#[test]
fn a_node_with_a_limit_on_file_size_is_set_aside_and_pauses_nothing() {
    let lab = Lab::local();
    let (run, _joined) = start_with_second_node(&lab, 400, "ulimit -f 50; hqt join t");
    finish_without_sick_node(&lab, run, 400)
        .says("node sick is set aside")
        .says("File too large");
}

#[test]
fn a_node_whose_writes_fail_is_set_aside_and_pauses_nothing() {
    for (error, words) in [
        ("EIO", "Input/output error"),
        ("ESTALE", "Stale file handle"),
    ] {
        let lab = Lab::local();
        let (run, _joined) = start_with_second_node(&lab, 100, "hqt join t");
        let _errors = Injection::in_syncs(&lab, "$(cat sick)", &format!("error={error}"));
        finish_without_sick_node(&lab, run, 100)
            .says("node sick is set aside")
            .says(words);
    }
}

#[test]
fn a_node_whose_sync_hangs_is_named_and_its_tasks_run_elsewhere() {
    let lab = Lab::local();
    let (run, _joined) = start_with_second_node(&lab, 200, "hqt join t");
    let _hang = Injection::in_syncs(&lab, "$(cat sick)", HANG);
    finish_without_sick_node(&lab, run, 200);
    assert_eq!(distinct(&lab.list("t"), "node"), ["sound"]);
}

/// Tasks 1 to 40 wait for the file `go`. Every fourth then fails in a way of its own, which the run
/// has to tell of.
fn write_talkative_tasks(lab: &Lab) {
    let task = format!("echo >>started; {UNTIL_GO}; exit $((i % 4 ? 0 : i))");
    lab.write("t", format!("#HQ --for i=1..40\n{task}\n"));
}

#[test]
fn a_stopped_terminal_holds_up_no_task_and_no_command() {
    let lab = Lab::local();
    write_talkative_tasks(&lab);
    let run = lab.start("TERM=xterm script -qec 'tty >tty; hqt run t --open' /dev/null");
    lab.until_lines("started", 2);

    // As Ctrl-S and Ctrl-Q do, but in effect by the time that the command returns.
    let flow = |action| {
        lab.ok(&format!(
            "perl -MPOSIX -e 'tcflow(0, {action})' <$(cat tty)"
        ))
    };
    flow("TCOOFF");
    lab.write("go", "");
    lab.until_tasks("t", "succeeded", 30);
    lab.ok("hqt add t -- sleep 1000; hqt cancel t 41")
        .says("cancelled 1 task");

    flow("TCOON");
    lab.ok("hqt close t");
    run.finish()
        .exits(1)
        .shows("exit status 4")
        .shows("30 succeeded");
}

#[test]
fn an_add_whose_sync_hangs_holds_up_no_other_task() {
    let lab = Lab::local();
    write_talkative_tasks(&lab);
    let run = lab.start("hqt run t --open");
    lab.until_lines("started", 2);

    let mut hang = Injection::in_syncs(&lab, COORDINATOR, HANG);
    let mut add = lab.start("hqt add t -- touch added");
    hang.until_a_sync_begins();
    lab.write("go", "");
    lab.until_lines("started", 40);
    assert!(
        !add.has_ended(),
        "the add was acknowledged before it was stored"
    );

    hang.end();
    add.finish().exits(0).prints("41\n");
    lab.ok("hqt close t");
    run.finish().exits(1).says("31 succeeded");
    lab.ok("test -e added");
}

#[test]
fn a_cancel_that_was_acknowledged_outlives_the_coordinator() {
    let lab = Lab::local();
    lab.write(
        "t",
        format!("#HQ --for i=1..4\necho >>started; {UNTIL_GO}\n"),
    );
    let run = lab.start("hqt run t");
    lab.until_lines("started", 2);

    // With slow writes, an acknowledgement that does not wait for them comes well before them.
    let _slow = Injection::in_writes(&lab, COORDINATOR, JOURNAL, "delay_enter=1s");
    lab.ok(&format!(
        "pid={COORDINATOR}; hqt cancel t 1 4; kill -KILL $pid"
    ))
    .says("cancelled 2 tasks");
    run.finish().exits(137);
    lab.run("hqt wait t").exits(3);
    assert_eq!(
        lab.column("t", "state"),
        "cancelled waiting waiting cancelled"
    );
}

#[test]
fn a_cancel_that_cannot_be_journalled_says_so_and_is_journalled_later() {
    let lab = Lab::local();
    lab.write(
        "t",
        format!("#HQ --for i=1..4\necho >>started; {UNTIL_GO}\n"),
    );
    let run = lab.start("hqt run t");
    lab.until_lines("started", 2);

    let errors = Injection::in_writes(&lab, COORDINATOR, JOURNAL, "error=EIO");
    lab.ok("hqt cancel t 4").says("cannot write to its journal");
    errors.end();

    lab.until_tasks("t", "cancelled", 1);
    lab.write("go", "");
    run.finish().exits(1).says("3 succeeded, 1 cancelled");
}

#[test]
fn ctrl_z_costs_no_task() {
    let lab = Lab::local();
    let task = format!("echo >>started; {UNTIL_GO}; echo $i");
    lab.write("t", format!("#HQ --for i=1..4\n{task}\n"));
    let run = lab.start(&in_its_own_group(
        "hqt run t --print --node-timeout=3s --grace=1s",
    ));
    lab.until_lines("started", 2);

    lab.ok("kill -TSTP -- -$(cat group)");
    lab.until("ps -o stat= $(cat group) | grep -q T");
    // Longer than the lease, the grace period and the margin.
    std::thread::sleep(Duration::from_secs(10));
    lab.ok("kill -CONT -- -$(cat group); touch go");

    run.finish().exits(0).prints(seq(4)).says_times("lost", 0);
    assert_eq!(lab.lines("started").len(), 4);
}

#[test]
fn an_srun_that_does_not_exit_gets_term_once_and_is_then_killed() {
    let lab = Lab::local();
    lab.write("t", "true\n");
    lab.write("scontrol", "#!/bin/sh\nexit 1\n");
    lab.write(
        "srun",
        "#!/bin/bash\ntrap 'echo >>terms' TERM; echo $$ >pid; while :; do sleep 0.1 & wait; done\n",
    );
    let run = lab.start("PATH=$PWD:$PATH exec hqt run t --slurm=-N1 --grace=1s");
    lab.until_lines("pid", 1);

    run.signal(SIGTERM);
    run.finish().exits(3).says("it got SIGTERM");
    lab.until("test ! -e /proc/$(cat pid)");
    assert_eq!(lab.lines("terms").len(), 1);
}

#[test]
fn cancelling_all_tasks_ends_a_run_that_waits_for_room() {
    let lab = Lab::local();
    lab.root("mkdir small; mount -t tmpfs -o uid=65534,size=4M none small");
    lab.write("t", "#HQ --for i=1..200\nhead -c 64K /dev/urandom\n");
    let mut run = lab.start("hqt run t --dir=small/run --quota-wait=1h");
    run.until_it_says("paused: no room");

    lab.ok("hqt cancel small/run --all").says("cancelled");
    run.finish().exits(1).says("cancelled");
    let tasks = &lab.status("small/run")["tasks"];
    assert_eq!(tasks["waiting"], 0, "{tasks}");
    assert_eq!(tasks["failed"], 0, "{tasks}");
}
