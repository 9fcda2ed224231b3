//! Slurm's own signals, which this cluster's process tracker sends to every process of a step.

use hqt_tests::Lab;

use crate::checkpoints::{assert_each_had_one_signal_and_saved, write_savers};

const ALL_AT_ONCE: &str = "--hq-tasks=t --hq-cpus=0 --hq-jobs=6 --hq-grace=20s";

#[test]
fn the_signal_of_sbatch_reaches_each_program_once() {
    let lab = Lab::slurm();
    write_savers(&lab, "USR1", 0);
    lab.ok(&format!("sbatch -t 10 --signal=USR1@60 {ALL_AT_ONCE}"));
    lab.until_lines("started", 6);
    lab.root("scontrol update job 1 EndTime=now+100");
    lab.ok("hqt wait t");
    assert_each_had_one_signal_and_saved(&lab);
}

#[test]
fn a_signal_that_slurm_sends_to_every_process_is_not_sent_again() {
    let lab = Lab::slurm();
    write_savers(&lab, "USR1", 99);
    lab.ok("sed -i /timed/d t");
    let run = lab.start(&format!("srun {ALL_AT_ONCE} --hq-again-on-exit=99"));
    lab.until_lines("started", 5);
    lab.ok("scancel --signal=USR1 1");
    run.finish().exits(0);
    assert_eq!(lab.lines("signals").len(), 5);
    assert_eq!(lab.column("t", "attempts"), "2 2 2 2 2");
}

#[test]
fn scancel_leaves_each_program_its_grace_period() {
    let lab = Lab::slurm();
    write_savers(&lab, "TERM", 1);
    let run = lab.start(&format!("srun {ALL_AT_ONCE}"));
    lab.until_lines("started", 6);
    lab.ok("scancel 1");
    run.finish().exits(3).says("6 waiting");
    assert_eq!(lab.ok("ls *.saved").lines().len(), 6);
}
