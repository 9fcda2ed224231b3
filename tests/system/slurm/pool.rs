//! `--allocations`.

use hqt_tests::{Cluster, Lab, until};
use nix::sys::signal::Signal::SIGKILL;

use crate::{UNTIL_GO, seq};

fn jobs(lab: &Lab, states: &str) -> usize {
    lab.ok(&format!("squeue -h -t {states}")).lines().len()
}

#[test]
fn the_queue_never_holds_more_than_max_queued_and_is_emptied_at_the_end() {
    let lab = Lab::slurm();
    lab.write("t", format!("#HQ --for i=1..40\n{UNTIL_GO}; echo $i\n"));
    let mut run = lab
        .start("hqt run t --slurm='-N1 --exclusive -n1' --allocations=200 --max-queued=2 --print");
    let mut most = 0;
    until("three jobs run and two wait", || {
        most = most.max(jobs(&lab, "PD"));
        lab.run("hqt why t")
            .text()
            .contains("no more than 2 in the queue; Slurm's reason")
            && jobs(&lab, "R") == 3
    });
    lab.write("go", "");
    until("it ends", || {
        most = most.max(jobs(&lab, "PD"));
        run.has_ended()
    });
    run.finish().exits(0).prints(seq(40));
    assert_eq!(most, 2);
    lab.until("[ -z \"$(squeue -h)\" ]");
}

#[test]
fn it_submits_only_what_the_tasks_can_use() {
    let lab = Lab::slurm();
    let mut run =
        lab.start("hqt run --open --dir=run --slurm=-n2 --allocations=3 --min-utilization=0.9");
    lab.ok("hqt wait run --ready; hqt add run -- true");
    run.until_it_says("would fill 50% of an allocation, and --min-utilization is 0.9");
    assert_eq!(jobs(&lab, "all"), 0);
    lab.ok("hqt add run --wait -- true; hqt add run --cpus=3 -- true; hqt close run");
    run.finish()
        .exits(1)
        .says("needs 3 CPUs; the largest node has 2");
    assert_eq!(jobs(&lab, "all"), 1);
}

#[test]
fn an_idle_allocation_is_given_back() {
    let lab = Lab::slurm();
    lab.write("t", format!("{UNTIL_GO}\ntrue\n"));
    let mut run = lab.start("hqt run t --slurm=-n1 --allocations=2 --idle=1s");
    run.until_it_says("has been idle for 1.0 s, and is given back");
    until("one job is left", || jobs(&lab, "R,CG,PD") == 1);
    lab.write("go", "");
    run.finish().exits(0);
}

#[test]
fn a_full_controller_means_wait() {
    let lab = Lab::with(&Cluster {
        settings: "MaxJobCount=3\nMinJobAge=2",
        ..Cluster::default()
    });
    lab.write("t", "true\n");
    lab.ok("sbatch --hold --wrap=true; sbatch --hold --wrap=true");
    let mut run = lab.start("hqt run t --slurm=-n1 --allocations=2");
    run.until_it_says(
        "waiting to try again after: sbatch: error: Slurm temporarily unable to accept job",
    );
    lab.ok("scancel 1 2");
    run.finish().exits(0);
}

#[test]
fn repeated_failure_stops_the_run_with_slurms_words() {
    let lab = Lab::slurm();
    lab.write("t", "true\n");
    let run = lab
        .run("hqt run t --slurm='-p none' --allocations=2")
        .exits(2);
    run.says("3 allocations in a row have failed")
        .says("Invalid partition name specified");
}

#[test]
fn a_job_whose_coordinator_has_died_exits_at_once() {
    let lab = Lab::slurm();
    lab.write("t", "touch ran\n");
    let mut run = lab.start("hqt run t --slurm=--hold --allocations=1");
    run.until_it_says("submitted job 1");
    run.signal(SIGKILL);
    run.finish();
    lab.ok("scontrol release 1");
    lab.until("squeue -h -t FAILED | grep -q .");
    lab.ok("test ! -e ran; cat t.hq/allocations.log")
        .shows("the run is stopped");
}

#[test]
fn when_the_program_is_replaced_later_allocations_start_or_name_the_mismatch() {
    let lab = Lab::slurm();
    let version = lab.ok("hqt --version").text().replace("hqt ", "");
    let other = version.replace(|c: char| c.is_ascii_digit(), "9");
    let run = lab.start("hqt run --open --dir=run --slurm=-n1 --allocations=1");
    lab.until("hqt status run");
    lab.root("cd $LAB/bin; cp hqt new; mv new hqt");
    lab.ok("hqt add run --wait -- true");
    lab.ok(&format!(
        "perl -pe 's/\\Q{version}/{other}/g' $LAB/bin/hqt >other; chmod +x other"
    ));
    let mismatch = format!("this is hqt {other}, and the run's coordinator is hqt {version}");
    lab.run("./other join run").exits(2).says(&mismatch);
    lab.ok("hqt close run");
    run.finish().exits(0);
}

#[test]
fn between_allocations_a_task_is_judged_by_what_a_new_one_would_have() {
    let lab = Lab::slurm();
    let run = lab.start("hqt run --open --dir=run --slurm='-n1 -t 5' --allocations=2");
    lab.ok("hqt wait run --ready; hqt add run --wait -- true; scancel 1");
    lab.until("hqt status run | grep -q 'done'");
    lab.run("hqt add run --wait --cpus=999 -- true").exits(1);
    lab.run("hqt add run --wait --time-request=6m -- true")
        .exits(1);
    lab.ok("hqt add run --wait --time-request=4m -- true; hqt close run");
    run.finish()
        .exits(1)
        .says("needs 999 CPUs")
        .says("needs 6m of time");
}

#[test]
fn a_node_that_was_set_aside_is_not_taken_again() {
    let lab = Lab::slurm();
    lab.write("t", "#HQ --for i=1..150\ntouch $HQT_NODE; until [ -e n1 ]; do sleep 0.05; done; [ $HQT_NODE != n2 ] && { sleep 0.2; [ -e go ] || [ $i -le 100 ] || { touch held; sleep 1000; }; }\n");
    let mut run = lab.start("hqt run t --slurm='-N1 --exclusive -x n3' --allocations=3 --idle=1s");
    run.until_it_says("has only nodes that were set aside");
    lab.until("[ -e held ] && [ -z \"$(squeue -h -w n2)\" ]");
    lab.ok("touch go; scancel -w n1");
    run.finish().exits(0).says("150 succeeded");
    lab.ok("hqt log t | grep -c 'n2 is set aside'")
        .prints("1\n");
}
