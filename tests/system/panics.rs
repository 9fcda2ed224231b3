//! A panic in any thread ends its process, and says so.

use hqt_tests::Lab;

use crate::UNTIL_GO;

/// The status of a process that has aborted.
const ABORTED: i32 = 128 + 6;

/// Returns the variables under which a thread of `hqt COMMAND` panics once `break-clock` exists.
fn with_broken_clock(lab: &Lab, command: &str) -> String {
    lab.bring_library("broken-clock", "broken-clock.so");
    format!("LD_PRELOAD=$PWD/broken-clock.so BROKEN_CLOCK={command}")
}

/// The first task succeeds, and the second breaks the clock and then waits.
fn write_clock_breaking_tasks(lab: &Lab) {
    lab.write(
        "t",
        format!("#HQ --name=a\necho >>ran\n#HQ --after=a\ntouch break-clock; {UNTIL_GO}\n"),
    );
}

#[test]
fn a_panic_in_a_thread_ends_the_coordinator_and_the_run_can_be_continued() {
    let lab = Lab::local();
    write_clock_breaking_tasks(&lab);
    let variables = with_broken_clock(&lab, "run");
    lab.run(&format!("ulimit -c 0; {variables} hqt run t"))
        .exits(ABORTED)
        .says("hqt: internal error in coordinator on ")
        .says_times("thread main", 0)
        .says("the same command continues the run");
    lab.until_no_process_is_left();

    lab.ok("touch go; hqt run t").says("2 succeeded");
    assert_eq!(lab.lines("ran").len(), 1);
}

#[test]
fn a_panic_in_a_thread_ends_the_executor_and_its_tasks() {
    let lab = Lab::local();
    write_clock_breaking_tasks(&lab);
    let variables = with_broken_clock(&lab, "executor");
    lab.run(&format!("ulimit -c 0; {variables} hqt run t"))
        .exits(3)
        .says("hqt: internal error in executor on ")
        .says("1 succeeded, 1 waiting");
    lab.until_no_process_is_left();
}

#[test]
fn a_panic_ends_the_process_even_if_stderr_is_blocked() {
    let lab = Lab::local();
    write_clock_breaking_tasks(&lab);
    let variables = with_broken_clock(&lab, "run");
    // The pipe stays open and full, and is never read.
    lab.ok("mkfifo pipe");
    lab.run(&format!(
        "exec 3<>pipe; dd if=/dev/zero of=pipe bs=4K oflag=nonblock || true; \
         ulimit -c 0; {variables} hqt run t --quiet 2>&3"
    ))
    .exits(ABORTED);
}
