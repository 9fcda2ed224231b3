//! Nodes that are lost, are broken, join or are given back.

use hqt_tests::Lab;
use hqt_tests::faults::{Cut, cut_link};

use crate::{UNTIL_GO, distinct, seq};

/// A task for each of three nodes, which writes down its node and its executor's process.
fn three_tasks(lab: &Lab) {
    let task = format!("echo $PPID >$HQT_NODE; echo >>started; {UNTIL_GO}; echo $i");
    lab.write("t", format!("#HQ --for i=1..3\n{task}\n"));
}

#[test]
fn a_node_that_is_set_down_or_killed_costs_only_its_running_task() {
    let stepd = "$(ps -o ppid= $(ps -o ppid= $(cat n2)))";
    for blow in [
        "scontrol update NodeName=n2 State=DOWN Reason=test".to_owned(),
        "kill -9 $(cat n2)".to_owned(),
        format!("kill -9 $(cat $LAB/slurm/n2.pid) {stepd} $(cat n2)"),
    ] {
        let lab = Lab::slurm();
        three_tasks(&lab);
        let run = lab.start("srun -N3 --hq-tasks=t --hq-print");
        lab.until_tasks("t", "running", 3);
        lab.root(&blow);
        lab.until("hqt status t | grep -E 'n2 +(lost|done)'");
        lab.write("go", "");
        run.finish().exits(0).prints(seq(3)).says("n2");
        assert_eq!(lab.lines("started").len(), 4, "{blow}");
        assert_eq!(distinct(&lab.list("t"), "node"), ["n1", "n3"]);
    }
}

#[test]
fn a_frozen_node_is_given_up_and_records_nothing_stale_when_it_thaws() {
    let lab = Lab::slurm();
    let task = format!("echo $PPID >$HQT_NODE; {UNTIL_GO}; echo $HQT_NODE; [ $HQT_NODE != n2 ]");
    lab.write("t", format!("#HQ --for i=1..3\n{task}\n"));
    let mut run = lab.start("srun -N3 --hq-tasks=t --hq-open --hq-node-timeout=8s");
    lab.until_tasks("t", "running", 3);
    lab.ok("kill -STOP $(cat n2); touch go");
    run.until_it_says("node n2 was lost: it has been silent for 8 s");
    lab.until_tasks("t", "succeeded", 3);
    lab.ok("kill -CONT $(cat n2)");
    lab.until("test ! -e /proc/$(cat n2)");
    lab.ok("hqt close t");
    run.finish().exits(0);
    assert_eq!(lab.column("t", "state"), "succeeded succeeded succeeded");
    assert!(!lab.ok("hqt cat t").text().contains("n2"));
}

#[test]
fn the_run_ends_although_a_node_never_does() {
    let lab = Lab::slurm();
    three_tasks(&lab);
    let run = lab.start("srun -N3 --hq-tasks=t --hq-node-timeout=8s");
    lab.until_tasks("t", "running", 3);
    lab.root("kill -STOP $(cat n2) $(ps -o ppid= $(ps -o ppid= $(cat n2))); touch go");
    run.finish().exits(0).says("3 succeeded");
}

#[test]
fn executors_stop_their_tasks_when_the_coordinator_falls_silent() {
    let lab = Lab::slurm();
    lab.write("t", "echo $PPID >executor; echo $$ >task; sleep 1000\n");
    let run = lab.start("srun --hq-tasks=t --hq-node-timeout=8s");
    lab.until_lines("task", 1);
    cut_link(&lab, "$(cat executor)", Cut::Silent);
    lab.until("test ! -e /proc/$(cat task)");
    run.finish().exits(3).says("1 waiting");
}

#[test]
fn a_task_that_takes_three_nodes_down_fails() {
    let lab = Lab::slurm();
    lab.write(
        "t",
        "until hqt status t | grep -q '1 running'; do sleep 0.05; done; sleep 0.3; kill -9 $PPID\n",
    );
    lab.run("srun -N3 --hq-tasks=t")
        .exits(1)
        .says("it was running on 3 nodes that were lost");
}

#[test]
fn a_node_on_which_everything_fails_is_set_aside() {
    let lab = Lab::slurm();
    let task = "[ $HQT_NODE != n2 ] || { echo no licence >&2; exit 1; }; sleep 0.05; echo $i";
    lab.write(
        "t",
        format!("#HQ --name=a --for i=1..60\n{task}\n#HQ --after=a\necho 61\n"),
    );
    lab.ok("srun -N3 --hq-tasks=t")
        .says("node n2 is set aside")
        .says("61 tasks: 61 succeeded");
    lab.ok("hqt cat t").prints(seq(61));
    assert_eq!(lab.status("t")["causes"], serde_json::json!([]));
    lab.write("u", "#HQ --for i=1..60\nfalse\n");
    lab.run("srun -N3 --hq-tasks=u")
        .exits(1)
        .says("60 failed")
        .says_times("set aside", 0);
}

#[test]
fn a_node_is_not_blamed_for_tasks_that_no_other_could_try() {
    let lab = Lab::slurm();
    lab.write(
        "t",
        "#HQ --name=a --for i=1..20\nsleep 0.05\n#HQ --after=a --for i=1..300 --cpus=2\nfalse\n",
    );
    lab.run("srun -N2 -n3 --hq-tasks=t")
        .exits(1)
        .says("300 failed")
        .says_times("set aside", 0);
}

#[test]
fn allocations_of_other_shapes_join_a_live_run() {
    let lab = Lab::slurm();
    three_tasks(&lab);
    let run = lab.start("srun -w n1 --hq-tasks=t");
    lab.ok("hqt wait t --ready");
    lab.run("srun --hq-tasks=t").exits(2).says("--hq-join");
    lab.ok("sbatch -w n2 --hq-join=t")
        .shows("Submitted batch job");
    lab.until_lines("started", 2);
    let joined = lab.start("srun -w n3 -c2 --hq-join=t");
    lab.until_lines("started", 3);
    lab.ok("hqt add t --cpus=2 -- 'echo $HQT_NODE'; touch go");
    run.finish()
        .exits(0)
        .says("1 node of job 3 joined, with 2 CPUs");
    joined.finish().exits(0);
    lab.ok("hqt cat t").prints(seq(3) + "n3\n");
    lab.until("[ -z \"$(squeue -h)\" ]");
    lab.run("srun --hq-join=t")
        .exits(2)
        .says("the run is finished");
}

#[test]
fn idle_nodes_go_back_to_slurm_in_the_tail_unless_they_are_to_be_kept() {
    let lab = Lab::slurm();
    lab.write("t", UNTIL_GO);
    let kept = lab.start("srun -N3 -J kept --hq-tasks=t --hq-dir=kept --hq-keep-nodes");
    lab.ok("hqt wait kept --ready");
    let run = lab.start("srun -N3 -J shrunk --hq-tasks=t");
    lab.until("[ \"$(squeue -h -n shrunk -o %D)\" -lt 3 ]");
    lab.ok("squeue -h -n kept -o %D; ls slurm_job* 2>/dev/null || true")
        .prints("3\n");
    lab.write("go", "");
    run.finish().exits(0).says("back to Slurm");
    kept.finish().exits(0).says_times("back to Slurm", 0);
    assert_eq!(lab.column("t", "attempts"), "1");
}
