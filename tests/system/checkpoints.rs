//! Signals that reach the program, whatever stands around it, and tasks that go on later.

use hqt_tests::Lab;
use nix::sys::signal::Signal::{SIGTERM, SIGUSR1};

/// `saver NAME SIGNAL STATUS`: notes each signal, takes its time to save, and exits with STATUS. Once it
/// has saved, it only succeeds.
pub const SAVER: &str = r#"#!/usr/bin/perl
my ($name, $signal, $status) = @ARGV;
exit if -e "$name.saved";
sub note { open(my $file, ">>", $_[0]); print $file "$name\n" }
my $is_signalled;
$SIG{$signal} = sub { note("signals"); $is_signalled = 1 };
note("started");
select(undef, undef, undef, 0.05) until $is_signalled;
select(undef, undef, undef, 0.05) for 1..10;
note("$name.saved");
exit $status;
"#;
pub const FORMS: [&str; 6] = ["plain", "redirected", "listed", "piped", "wrapped", "timed"];

/// The saver in each of the [`FORMS`].
pub fn write_savers(lab: &Lab, signal: &str, status: u8) {
    lab.write("saver", SAVER);
    lab.write("wrapper", "#!/bin/bash\ntrap 'true' EXIT\n./saver \"$@\"\n");
    let rest = format!("{signal} {status}");
    lab.write(
        "t",
        format!(
            "./saver plain {rest}\n./saver redirected {rest} >log 2>&1\n: ; ./saver listed {rest} >log 2>&1 && :\n\
             ./saver piped {rest} | tee log\n./wrapper wrapped {rest} &>log\n: ; timeout 100 ./saver timed {rest} &>log && :\n"
        ),
    );
}

#[track_caller]
pub fn assert_each_had_one_signal_and_saved(lab: &Lab) {
    let mut signals = lab.lines("signals");
    let mut expected = FORMS;
    signals.sort();
    expected.sort_unstable();
    assert_eq!(signals, expected);
    assert_eq!(lab.ok("ls *.saved").lines().len(), FORMS.len());
}

#[test]
fn usr1_reaches_the_program_once_and_kills_nothing_around_it() {
    let lab = Lab::local();
    write_savers(&lab, "USR1", 0);
    let run = lab.start("hqt run t --cpus=0 --jobs=6");
    lab.until_lines("started", 6);
    run.signal(SIGUSR1);
    run.finish().exits(0);
    assert_each_had_one_signal_and_saved(&lab);
}

#[test]
fn usr1_that_nothing_expects_fails_the_task() {
    let lab = Lab::local();
    lab.write("t", "echo >started; sleep 1000; touch next\n");
    let run = lab.start("hqt run t");
    lab.until("pgrep -x sleep");
    run.signal(SIGUSR1);
    run.finish().exits(1).says("killed by SIGUSR1");
    lab.ok("test ! -e next");
}

#[test]
fn the_grace_period_lasts_until_the_program_has_ended() {
    let lab = Lab::local();
    write_savers(&lab, "TERM", 1);
    let run = lab.start("hqt run t --cpus=0 --jobs=6 --grace=10m");
    lab.until_lines("started", 6);
    run.signal(SIGTERM);
    run.finish().exits(3).says("6 waiting");
    assert_eq!(lab.ok("ls *.saved").lines().len(), 6);

    lab.run("rm *.saved; hqt run t --cpus=0 --jobs=6 --grace=10m --time-limit=5s")
        .exits(1)
        .says("6 failed");
    assert_eq!(lab.ok("ls *.saved").lines().len(), 6);
}

#[test]
fn a_task_that_saves_at_its_warning_goes_on_and_uses_no_retry() {
    let lab = Lab::local();
    write_savers(&lab, "USR1", 99);
    lab.ok("hqt run t --cpus=0 --jobs=6 --time-limit=10m --warn=USR1@595 --again-on-exit=99");
    assert_each_had_one_signal_and_saved(&lab);
    assert_eq!(lab.column("t", "attempts"), "2 2 2 2 2 2");
}

#[test]
fn a_task_that_saves_in_its_grace_period_goes_on_too() {
    let lab = Lab::local();
    write_savers(&lab, "TERM", 99);
    lab.ok("sed -i /timed/d t; hqt run t --cpus=0 --jobs=6 --time-limit=5s --grace=10m --again-on-exit=99");
    assert_eq!(lab.column("t", "attempts"), "2 2 2 2 2");
}

#[test]
fn a_task_that_only_ever_asks_to_go_on_fails_in_the_end() {
    let lab = Lab::local();
    lab.write("t", "exit 99\nsh -c 'exit 3' | cat\nsh -c 'exit 3'\n");
    lab.run("hqt run t --again-on-exit=99")
        .exits(1)
        .says("100 times in a row");
    assert_eq!(lab.column("t", "exit_code"), "null 0 3");
}

#[test]
fn a_save_counts_whatever_follows_it_on_the_line() {
    let lab = Lab::local();
    lab.write("once", "#!/bin/sh\n[ -e $1 ] || { touch $1; exit 99; }\n");
    lab.write(
        "t",
        "./once a | cat && echo post\n./once b; echo done\n./once c || false\n",
    );
    lab.ok("hqt run t --again-on-exit=99");
    assert_eq!(lab.column("t", "attempts"), "2 2 2");
}

#[test]
fn a_program_can_still_write_to_its_pipe_while_it_answers_term() {
    let lab = Lab::local();
    let program = r#"$| = 1; $SIG{TERM} = sub { select(undef, undef, undef, 0.3); print "saved\n"; exit }; print "up\n"; sleep 1000"#;
    lab.write("t", format!("perl -e '{program}' | tee log\n"));
    let run = lab.start("hqt run t --grace=10m");
    lab.until_lines("log", 1);
    run.signal(SIGTERM);
    run.finish().exits(3);
    lab.ok("cat log").prints("up\nsaved\n");
}

#[test]
fn int_as_a_warning_spares_the_shell_that_waits_for_the_programs_output() {
    let lab = Lab::local();
    lab.write("saver", SAVER);
    lab.write("t", "said=$(./saver a INT 0); echo saved\n");
    lab.ok("hqt run t --print --time-limit=1h --warn=INT@3597s")
        .prints("saved\n");
}
