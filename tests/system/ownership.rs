//! Who may write a run, and what readers say of its owner.
//!
//! Another host is stood in for by namespaces with their own name, processes and network, and the
//! passing of minutes by `faketime`.

use hqt_tests::{Job, Lab};
use nix::sys::signal::Signal::SIGKILL;

use crate::UNTIL_GO;

/// Runs `command` where the lab's processes cannot be seen, with further `namespaces` of its own and
/// after `setup`. `faketime` names its files in /dev/shm by process id.
fn apart(namespaces: &str, setup: &str, command: &str) -> String {
    format!(
        "unshare --map-current-user --keep-caps --pid --fork --kill-child --mount-proc {namespaces} \
         sh -ec 'mount -t tmpfs none /dev/shm; {setup}; \"$@\"' sh {command}"
    )
}

/// On the run's host, and with its network.
fn in_container(command: &str) -> String {
    apart("", "true", command)
}

/// On a host that can reach Slurm.
pub fn on_login_node(command: &str) -> String {
    apart("--uts", "hostname login", command)
}

/// On a host that shares nothing with the run's but the filesystem.
fn far_away(command: &str) -> String {
    apart("--uts --net", "hostname far", command)
}

fn signal_coordinator(lab: &Lab, signal: &str) {
    lab.ok(&format!("kill -{signal} $(cat coordinator)"));
}

/// A task file whose one task logs its start. Its first attempt takes two seconds to heed TERM, and
/// then logs its end; any later one succeeds at once.
pub const SLOW_TO_STOP: &str = "[ -e log ] && { echo again >>log; exit; }; \
     trap 'sleep 2; echo ended >>log; exit 1' TERM; echo started >>log; sleep 1000 & wait\n";
/// What that task logs if its second attempt waits for the first.
pub const ONE_AT_A_TIME: [&str; 3] = ["started", "ended", "again"];

/// Starts a run whose one task logs its start, and waits for the file `go`.
fn start_waiting_run(lab: &Lab, options: &str) -> Job {
    lab.write("t", format!("echo started >>log; {UNTIL_GO}; echo done\n"));
    // The lab's own process would stop with a child that is stopped, so a shell stays in between.
    let run = lab.start(&format!(
        "hqt run t {options} & echo $! >coordinator; wait $!"
    ));
    lab.until("hqt status t | grep '1 running'");
    lab.until_lines("log", 1);
    run
}

#[test]
fn a_quarter_of_an_hour_of_silence_is_not_death() {
    let lab = Lab::local();
    let run = start_waiting_run(&lab, "");
    // From afar, a stopped coordinator looks just like one whose filesystem is away.
    signal_coordinator(&lab, "STOP");
    let waiter = lab.start(&far_away("hqt wait t"));
    let mut rival = lab.start(&far_away("faketime -f '+0 x20' hqt run t"));
    lab.run(&far_away("faketime -f '+0 x150' hqt wait t --timeout=15m"))
        .exits(124)
        .says("is still running: its coordinator, process ")
        .says("seems silent");
    rival.until_it_says("waiting up to 20m for a sign of life from process ");

    signal_coordinator(&lab, "CONT");
    rival.finish().exits(2).says("is in use by process ");
    lab.write("go", "");
    run.finish().exits(0);
    waiter.finish().exits(0);
    assert_eq!(lab.lines("log"), ["started"]);
}

#[test]
fn a_coordinator_that_is_stopped_is_shown_so_and_keeps_its_run() {
    let lab = Lab::local();
    let run = start_waiting_run(&lab, "");
    signal_coordinator(&lab, "STOP");
    lab.until("hqt status t | grep 'is stopped or suspended'");
    for rival in ["hqt run t".to_owned(), in_container("hqt run t")] {
        lab.run(&rival).exits(2).says("which is stopped");
    }
    signal_coordinator(&lab, "CONT");
    lab.write("go", "");
    run.finish().exits(0);
}

#[test]
fn a_wrong_clock_or_an_unreadable_epoch_file_proves_no_death() {
    let lab = Lab::local();
    let run = start_waiting_run(&lab, "");
    let state = |command: &str| lab.ok(&far_away(command)).json()[0]["state"].clone();
    for offset in ["+1h", "-1h"] {
        let look = format!("faketime -f {offset} hqt status t --json");
        assert_eq!(state(&look), "running", "{offset}");
    }

    lab.root("chown root t.hq/epoch.1; chmod 600 t.hq/epoch.1");
    assert_eq!(lab.status("t")["state"], "running");
    assert_eq!(state("hqt status t --json"), "running");
    lab.run(&far_away("faketime -f +1h hqt run t"))
        .exits(2)
        .says("is in use by a process on ");
    lab.write("go", "");
    run.finish().exits(0);
    assert_eq!(lab.lines("log"), ["started"]);
}

#[test]
fn those_who_wait_find_out_that_a_coordinator_they_cannot_see_has_died() {
    let lab = Lab::local();
    let run = start_waiting_run(&lab, "");
    signal_coordinator(&lab, "KILL");
    run.finish();
    lab.until_no_process_is_left();

    lab.ok(&in_container("faketime -f +1m hqt status t"))
        .shows("has probably died: its port is closed");
    let waiter = lab.start(&in_container("hqt wait t"));
    let watcher = lab.start(&in_container("hqt status t --watch"));
    let follower = lab.start(&in_container("hqt cat t --follow"));
    waiter.finish().exits(3);
    watcher.finish().exits(0).shows("its coordinator died");
    follower.finish().exits(0);
}

#[test]
fn an_epoch_file_that_cannot_be_stored_refuses_the_start_and_is_not_left_behind() {
    let lab = Lab::local();
    lab.write("t", "echo ran >>log; false\n");
    lab.run("hqt run t").exits(1);
    // NFS reports a full quota at the sync or the close, and not at the write.
    for call in ["write", "fdatasync", "close"] {
        let strace =
            format!("strace -f -o trace -P $PWD/t.hq/epoch.2 -e inject={call}:error=EDQUOT:when=1");
        lab.run(&format!("{strace} hqt run t"))
            .exits(2)
            .says("epoch.2: Disk quota exceeded");
        lab.ok("cd t.hq; ls epoch.*").prints("epoch.1\n");
    }
    assert_eq!(lab.lines("log"), ["ran"]);
}

#[test]
fn a_coordinator_that_wakes_after_it_was_replaced_writes_nothing() {
    let lab = Lab::local();
    let old = start_waiting_run(&lab, "--grace=1s --node-timeout=3s");
    signal_coordinator(&lab, "STOP");
    // As the message advises someone who knows that it is dead.
    lab.ok("rm t.hq/epoch.1");
    let new = lab.start(&far_away("hqt run t"));
    lab.until_lines("log", 2);
    lab.write("go", "");
    new.finish().exits(0);

    let checksums = "cksum t.hq/{catalog,journal,summary,epoch.*}";
    let before = lab.ok(checksums).bytes;
    signal_coordinator(&lab, "CONT");
    old.finish();
    lab.ok(checksums).prints(before);
    lab.ok("hqt wait t; hqt cat t").prints("done\n");
}

#[test]
fn a_run_in_the_place_of_a_removed_one_waits_until_that_has_stopped() {
    let lab = Lab::local();
    lab.write("t", SLOW_TO_STOP);
    let old = lab.start("hqt run t");
    lab.until_lines("log", 1);
    lab.ok("until rm -rf t.hq; do :; done; hqt run t");
    old.finish().exits(3);
    assert_eq!(lab.lines("log"), ONE_AT_A_TIME);
    assert_eq!(lab.status("t")["state"], "finished");
}

#[test]
fn a_copy_of_a_live_run_is_a_stopped_run_of_its_own() {
    let lab = Lab::local();
    let run = start_waiting_run(&lab, "");
    lab.ok("cp -a t.hq copy; ln -s t.hq link; hqt status copy")
        .shows("it is a copy of a run that had not ended");
    assert_eq!(lab.status("link")["state"], "running");
    lab.ok("hqt drain copy").says("the run is stopped already");
    lab.ok("hqt cancel copy --all").says("cancelled 1 task");
    assert_eq!(lab.column("copy", "state"), "cancelled");

    lab.write("go", "");
    run.finish().exits(0);
    lab.ok("hqt cat t").prints("done\n");
}

#[test]
fn after_a_hard_kill_the_next_coordinator_waits_for_the_local_executor() {
    let lab = Lab::local();
    lab.write("t", SLOW_TO_STOP);
    let old = lab.start("hqt run t");
    lab.until("hqt status t | grep '1 running'");
    lab.until_lines("log", 1);
    old.signal(SIGKILL);
    old.finish();
    lab.ok("hqt run t");
    assert_eq!(lab.lines("log"), ONE_AT_A_TIME);
}

/// Starts a run whose own node is kept busy, so that [`SLOW_TO_STOP`] runs on a machine that joins.
/// Returns the coordinator and that machine.
fn start_with_joined_machine(lab: &Lab, options: &str) -> [Job; 2] {
    let filler = "[ -e log ] || { touch busy; sleep 1000; }";
    lab.write("t", format!("#HQ --cpus=2\n{filler}\n{SLOW_TO_STOP}"));
    let run = lab.start(&format!("hqt run t {options}"));
    lab.until("test -e busy");
    let joined = lab.start("hqt join t");
    lab.until_lines("log", 1);
    [run, joined]
}

#[test]
fn after_a_hard_kill_the_next_coordinator_waits_for_a_joined_machine() {
    let lab = Lab::local();
    let [old, joined] = start_with_joined_machine(&lab, "--grace=1h");
    old.signal(SIGKILL);
    old.finish();
    // It goes on when the machine has closed its file, and not after the hour.
    lab.ok("hqt run t");
    assert_eq!(lab.lines("log"), ONE_AT_A_TIME);
    joined.finish();
}

#[test]
fn a_joined_machine_that_gives_no_sign_is_given_its_lease_and_its_grace() {
    let lab = Lab::local();
    let [old, _joined] = start_with_joined_machine(&lab, "--grace=1s --node-timeout=3s");
    lab.ok("kill -STOP $(pgrep -af '^hqt executor ' | awk '!/launch/ { print $1 }')");
    old.signal(SIGKILL);
    old.finish();
    lab.ok("hqt run t")
        .says("waiting up to 9s for the joined machine that writes results.1");
}

#[test]
fn those_who_wait_outlast_a_passing_read_error() {
    let lab = Lab::local();
    let run = start_waiting_run(&lab, "");
    let strace =
        "strace -f -o /dev/null -P $PWD/t.hq/summary -e inject=openat:error=ESTALE:when=2..3";
    let mut readers = Vec::new();
    for command in ["wait t", "cat t --follow", "status t --watch"] {
        let mut reader = lab.start(&format!("{strace} hqt {command}"));
        reader.until_it_says("Trying again for up to 20m");
        readers.push(reader);
    }
    lab.write("go", "");
    run.finish().exits(0);
    for reader in readers {
        reader.finish().exits(0);
    }
}
