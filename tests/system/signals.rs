//! Signals to a run on one machine.

use hqt_tests::{Lab, until};
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};

use crate::UNTIL_GO;

/// Tasks that tidy up on TERM, which takes them until `tidied` exists.
pub fn tidy_tasks(count: u32) -> String {
    let tidy = "echo >>termed; until [ -e tidied ]; do sleep 0.02; done; echo tidy; exit 1";
    format!("#HQ --for i=1..{count}\ntrap '{tidy}' TERM; echo >>started; {UNTIL_GO}\n")
}

#[test]
fn the_first_ctrl_c_lets_the_running_tasks_finish() {
    let lab = Lab::local();
    lab.write("t", tidy_tasks(6));
    let mut run = lab.start("hqt run t");
    lab.until_lines("started", 2);
    run.signal(SIGINT);
    run.until_it_says("Ctrl-C again stops them");
    lab.until("hqt why t | grep -q draining");
    lab.write("go", "");
    run.finish()
        .exits(3)
        .says("2 succeeded, 4 waiting")
        .says("Continue:           hqt run t");
    assert_eq!(lab.status("t")["state"], "stopped");
    lab.ok("hqt run t");
    assert_eq!(lab.lines("started").len(), 6);
}

#[test]
fn a_stop_gives_the_grace_period_however_often_it_comes_and_fails_no_task() {
    for signals in [[SIGINT, SIGINT], [SIGTERM, SIGTERM], [SIGHUP, SIGTERM]] {
        let lab = Lab::local();
        lab.write("t", tidy_tasks(3));
        let mut run = lab.start("hqt run t --grace=10m");
        lab.until_lines("started", 2);
        run.signal(signals[0]);
        if signals[0] == SIGINT {
            run.until_it_says("draining");
            run.signal(SIGINT);
        }
        lab.until_lines("termed", 2);
        run.signal(signals[1]);
        lab.write("tidied", "");
        run.finish().exits(3).says("0 succeeded, 3 waiting");
        lab.ok("hqt cat t").prints("tidy\ntidy\n");
        lab.ok("touch go; hqt run t").says("3 succeeded");
    }
}

#[test]
fn a_task_that_ignores_term_is_killed_after_the_grace_period() {
    let lab = Lab::local();
    lab.write("t", "trap '' TERM; echo >started; sleep 1000\n");
    let run = lab.start("hqt run t --grace=200ms");
    lab.until_lines("started", 1);
    run.signal(SIGTERM);
    run.finish().exits(3).says("it got SIGTERM");
    lab.until_no_process_is_left();
}

#[test]
fn usr1_is_passed_on() {
    let lab = Lab::local();
    lab.write(
        "t",
        "trap 'echo checkpoint; exit 0' USR1; echo >started; sleep 1000 & wait\n",
    );
    let run = lab.start("hqt run t --print");
    lab.until_lines("started", 1);
    run.signal(SIGUSR1);
    run.finish().exits(0).prints("checkpoint\n");
}

#[test]
fn ctrl_c_ends_a_print_that_nobody_reads() {
    let lab = Lab::local();
    lab.write("t", "head -c 1M /dev/zero\n");
    lab.ok("mkfifo unread");
    let mut run = lab.start("echo $$ >pid; exec hqt run t --print 1<>unread");
    lab.until("hqt status t --json | grep -q '\"state\":\"finished\"'");
    until("Ctrl-C ends it", || {
        lab.run("kill -INT $(cat pid)");
        run.has_ended()
    });
    run.finish().exits(3);
    lab.ok("hqt cat t | wc -c").prints("1048576\n");
}
