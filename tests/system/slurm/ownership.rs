//! Runs whose jobs are suspended, requeued or left behind, as other commands see them.

use hqt_tests::{Lab, until};
use nix::sys::signal::Signal::SIGKILL;

use crate::UNTIL_GO;
use crate::ownership::{ONE_AT_A_TIME, SLOW_TO_STOP, on_login_node};

fn start_batch_run(lab: &Lab) {
    lab.write("t", format!("echo started >>log; {UNTIL_GO}; echo done\n"));
    lab.ok("sbatch --requeue --hq-tasks=t");
    lab.until_lines("log", 1);
    lab.until("hqt status t | grep '1 running'");
}

#[test]
fn a_suspended_batch_run_is_not_dead_and_cannot_be_taken_over() {
    let lab = Lab::slurm();
    start_batch_run(&lab);
    lab.root("scontrol suspend 1");
    lab.until("hqt status t | grep 'Slurm job 1 is suspended'");

    // From there, Slurm is asked once the summary is overdue.
    let mut watcher = lab.start(&on_login_node("hqt status t --watch"));
    watcher.until_it_says("Slurm job 1 is suspended");
    lab.run(&on_login_node("hqt wait t --timeout=1s"))
        .exits(124)
        .says("is still running: Slurm job 1 is suspended");
    for rival in [
        "hqt run t".to_owned(),
        "sbatch --hq-tasks=t".to_owned(),
        on_login_node("hqt run t"),
    ] {
        lab.run(&rival)
            .exits(2)
            .says("whose Slurm job 1 is suspended");
    }

    let mut close = lab.start("hqt close t");
    close.until_it_says("waiting for Slurm job 1 to be resumed");

    lab.root("scontrol resume 1");
    close.finish().exits(0);
    lab.ok("touch go; hqt wait t; hqt cat t").prints("done\n");
    watcher.finish().exits(0).shows("finished");
    assert_eq!(lab.lines("log"), ["started"]);
}

#[test]
fn a_requeued_job_reads_as_queued_and_keeps_its_run() {
    let lab = Lab::slurm();
    start_batch_run(&lab);
    let near = lab.start("hqt wait t");
    let far = lab.start(&on_login_node("hqt wait t"));
    lab.root("scontrol requeuehold 1");
    lab.until("squeue -h -t PD | grep .");

    for look in [
        "hqt status t --json".to_owned(),
        on_login_node("hqt status t --json"),
    ] {
        let status = lab.ok(&look).json().remove(0);
        assert_eq!(status["state"], "starting", "{status}");
        assert_eq!(status["reason"], "Slurm job 1 was requeued");
    }
    lab.run("hqt run t")
        .exits(2)
        .says("in use by Slurm job 1, which is queued");

    lab.root("touch go; scontrol release 1");
    // Slurm would wait two minutes.
    until("it starts again", || {
        lab.root("scontrol update job 1 StartTime=now || true; sleep 1");
        lab.lines("log").len() == 2
    });
    near.finish().exits(0);
    far.finish().exits(0);
}

#[test]
fn a_job_that_is_killed_whole_frees_its_run_without_a_long_wait() {
    let lab = Lab::slurm();
    start_batch_run(&lab);
    lab.ok("scancel --signal=KILL --full 1");
    lab.until("[ -z \"$(squeue -h)\" ]");
    lab.run(&on_login_node("hqt wait t")).exits(3);
    lab.write("go", "");
    lab.ok(&on_login_node("hqt run t --print")).prints("done\n");
}

#[test]
fn steering_a_copy_of_a_queued_run_leaves_the_originals_job_alone() {
    let lab = Lab::slurm();
    lab.write("t", "echo done\n");
    lab.ok("sbatch --hold --hq-tasks=t; cp -a t.hq copy");
    lab.ok("hqt drain copy; hqt cancel copy --all")
        .says("cancelled 1 task");
    lab.ok("scontrol release 1; hqt wait t; hqt cat t")
        .prints("done\n");
}

#[test]
fn after_a_hard_kill_of_a_pools_coordinator_the_next_waits_for_its_steps() {
    let lab = Lab::slurm();
    lab.write("t", SLOW_TO_STOP);
    let old = lab.start("hqt run t --slurm=-n1 --allocations=1 --grace=20s");
    lab.until_lines("log", 1);
    old.signal(SIGKILL);
    old.finish();
    lab.ok("hqt run t");
    assert_eq!(lab.lines("log"), ONE_AT_A_TIME);
}

#[test]
fn tasks_can_be_cancelled_while_the_users_own_job_is_requeued() {
    let lab = Lab::slurm();
    let first = format!("echo started >>log; {UNTIL_GO}");
    lab.write("t", format!("{first}\necho cancelled >>log\n"));
    lab.ok("sbatch --requeue --wrap='hqt run t --jobs=1'");
    lab.until_lines("log", 1);
    lab.root("scontrol requeuehold 1");
    lab.until("squeue -h -t PD | grep .");

    lab.ok("hqt cancel t 2").says("cancelled 1 task");
    lab.run("hqt run t")
        .exits(2)
        .says("in use by Slurm job 1, which is queued");
    lab.run("timeout 3 hqt close t")
        .says("waiting for Slurm job 1 to start");

    lab.root("touch go; scontrol release 1");
    until("it starts again", || {
        lab.root("scontrol update job 1 StartTime=now || true; sleep 1");
        lab.lines("log").len() >= 2
    });
    lab.run("hqt wait t").exits(1);
    assert_eq!(lab.lines("log"), ["started", "started"]);
}

#[test]
fn another_cluster_does_not_take_the_runs_job_for_its_own() {
    let lab = Lab::slurm();
    lab.write("t", "true\n");
    lab.ok("sbatch --hold --hq-tasks=t");
    let elsewhere = "SLURM_CLUSTER_NAME=elsewhere hqt";
    lab.run(&format!("{elsewhere} drain t"))
        .exits(2)
        .says("Cancel it from there");

    // There, Slurm has no job with this number.
    lab.ok("scancel 1");
    lab.until("hqt status t | grep 'ended without running it'");
    lab.ok(&format!("{elsewhere} status t"))
        .shows("Slurm job 1 is queued");
}
