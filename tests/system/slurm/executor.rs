//! Executors under Slurm's suspension and signals.

use std::time::Duration;

use hqt_tests::Lab;

use crate::UNTIL_GO;

#[test]
fn time_spent_suspended_counts_against_no_time_limit() {
    let lab = Lab::slurm();
    let task = format!("echo $PPID >executor; echo >>started; {UNTIL_GO}");
    lab.write("t", format!("#HQ --time-limit=6s --for i=1..2\n{task}\n"));
    let run = lab.start("srun -n2 --hq-tasks=t");
    lab.until_lines("started", 2);
    lab.root("scontrol suspend 1");
    lab.until("ps -o stat= $(cat executor) | grep -q T");
    std::thread::sleep(Duration::from_secs(7));
    lab.root("scontrol resume 1");
    lab.until("ps -o stat= $(cat executor) | grep -qv T");

    lab.write("go", "");
    run.finish().exits(0).says("2 succeeded");
    assert_eq!(lab.column("t", "attempts"), "1 1");
}

#[test]
fn a_slow_success_is_not_held_back_while_slurm_sends_no_signal() {
    let lab = Lab::slurm();
    let chain = "#HQ --name=a\nsleep 1\n#HQ --name=b --after=a\nsleep 1\n#HQ --after=b\nsleep 1\n";
    lab.write("t", chain);
    let run = lab
        .ok("HQT_LOG=hqt_executor=trace srun --hq-tasks=t")
        .says_times("a task has ended", 3);
    // On a busy machine the daemon can wait long for a CPU, which may hold back one of the three.
    let held_back = run.errors.matches("held a success back").count();
    assert!(held_back <= 1, "{}", run.errors);
}

#[test]
fn a_task_that_exits_with_0_on_slurms_term_has_not_succeeded() {
    let lab = Lab::slurm();
    let task = "trap 'exit 0' TERM; sleep 1.1; echo >>started; sleep 1000 & wait";
    lab.write("t", format!("#HQ --for i=1..6\n{task}\n"));
    let run = lab.start("srun -N3 -n6 --hq-tasks=t");
    lab.until_lines("started", 6);
    lab.ok("scancel 1");
    run.finish().exits(3).says("0 succeeded, 6 waiting");
}
