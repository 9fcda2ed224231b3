//! Broken nodes, priorities and large tasks across real nodes. Each node has two CPUs.

use hqt_tests::{Cluster, Lab};
use serde_json::json;

use crate::{UNTIL_GO, distinct};

/// Fails on n2 once the file `broken` exists.
const UNLESS_BROKEN: &str = "[[ $HQT_NODE != n2 || ! -e broken ]]";
const RUN: &str = "srun -N3 -n6 --hq-tasks=t";

#[track_caller]
fn assert_only_n2_paid(lab: &Lab, run: hqt_tests::Job, tasks: u32) {
    run.finish()
        .exits(0)
        .says_times("is set aside", 1)
        .says("node n2 is set aside")
        .says(&format!("{tasks} tasks: {tasks} succeeded"));
    assert_eq!(lab.status("t")["causes"], json!([]));
}

/// The tasks of a group of this size start to fail on n2 once `sound` have run. From then on the
/// other nodes wait for the file `go`, so that n2 fails all the rest however busy the machine is.
fn breaking_after(sound: u32, count: u32) -> String {
    let task = format!("{UNLESS_BROKEN} || exit 1; {UNTIL_GO}");
    let rest = count - sound;
    format!(
        "#HQ --name=early --for i=1..{sound}\nsleep 0.01\n\
         #HQ --name=break --after=early\ntouch broken\n\
         #HQ --name=late --after=break --for i=2..{rest}\n{task}\n"
    )
}

#[test]
fn a_node_that_breaks_near_the_end_is_named_and_its_failures_run_elsewhere() {
    let lab = Lab::slurm();
    lab.write("t", breaking_after(60, 120));
    let run = lab.start(RUN);
    lab.until_tasks("t", "failed", 40);
    lab.write("go", "");
    assert_only_n2_paid(&lab, run, 120);
}

#[test]
fn the_failures_on_a_broken_node_skip_no_dependant() {
    let lab = Lab::slurm();
    lab.write("t", breaking_after(60, 240) + "#HQ --after=late\ntrue\n");
    let run = lab.start(RUN);
    lab.until_tasks("t", "failed", 120);
    lab.ok("hqt list t --state=skipped").prints("");
    lab.write("go", "");
    assert_only_n2_paid(&lab, run, 241);
}

#[test]
fn a_node_that_is_broken_from_the_start_is_found_although_no_task_has_succeeded_yet() {
    let lab = Lab::slurm();
    lab.write("broken", "");
    lab.write(
        "t",
        format!("#HQ --for i=1..60\n{UNLESS_BROKEN} || exit 1; {UNTIL_GO}\n"),
    );
    let run = lab.start(RUN);
    lab.until_tasks("t", "failed", 50);
    lab.until("hqt status t | grep -E 'n2 +suspect'");
    lab.write("go", "");
    assert_only_n2_paid(&lab, run, 60);
    assert_eq!(distinct(&lab.list("t"), "node"), ["n1", "n3"]);
}

#[test]
fn a_success_from_before_the_break_does_not_make_the_failures_final() {
    let lab = Lab::slurm();
    // Five tasks wait, of which one is on n2 and ends first. The sixth CPU, on n2, fails the rest.
    let first = "if [[ $HQT_NODE != n2 ]]; then until [ -e go ]; do sleep 0.02; done; \
        elif mkdir once; then until [ -e release ]; do sleep 0.02; done; touch released; \
        else until [ -e once ]; do sleep 0.02; done; touch broken; fi";
    lab.write(
        "t",
        format!("#HQ --for i=1..6\n{first}\n#HQ --for i=1..40\n{UNLESS_BROKEN}\n"),
    );
    let run = lab.start(RUN);
    lab.until_tasks("t", "failed", 37);
    lab.write("release", "");
    lab.until_tasks("t", "succeeded", 2);
    lab.write("go", "");
    assert_only_n2_paid(&lab, run, 46);
}

#[test]
fn sound_nodes_go_on_through_a_block_of_bad_tasks() {
    let lab = Lab::slurm();
    // The last task ends the long ones, so the run ends only if n2 and n3 are never kept idle.
    let file = format!(
        "#HQ --for i=1..2\n{UNTIL_GO}\n#HQ --for i=1..300\nfalse\n\
         #HQ --name=good --for i=1..20\ntrue\n#HQ --after=good\ntouch go\n"
    );
    lab.write("t", file);
    lab.run(RUN)
        .exits(1)
        .says("23 succeeded, 300 failed")
        .says_times("set aside", 0);
}

#[test]
fn cpu_tasks_run_beside_hundreds_of_gpu_tasks_that_wait() {
    let lab = Lab::with(&Cluster {
        gpus: 1,
        ..Cluster::default()
    });
    let mut file = format!("#HQ --gpus=1\n{UNTIL_GO}\n");
    for size in 100..300 {
        file += &format!("#HQ --gpus=1 --mem={size}M\ntrue\n");
    }
    lab.write("t", file + "#HQ --name=last\ntouch go\n");
    lab.ok("srun -N1 -n2 --gres=gpu:1 --hq-tasks=t")
        .says("202 succeeded");
}

#[test]
fn an_urgent_task_does_not_wait_behind_long_ones_while_others_run_elsewhere() {
    let lab = Lab::slurm();
    // Short tasks earn the only node a queue, into which the long ones and the urgent one go.
    let file = format!(
        "#HQ --priority=5 --for i=1..100\ntrue\n\
         #HQ --priority=5 --for i=1..2\necho >>long; {UNTIL_GO}\n\
         #HQ --priority=5\necho urgent >>log\n\
         #HQ --for i=1..200\necho other >>log; sleep 0.02\n"
    );
    lab.write("t", file);
    let run = lab.start("srun -w n1 -n2 --hq-tasks=t");
    lab.until_lines("long", 2);
    let joined = lab.start("srun -w n2 -n2 --hq-join=t");
    lab.until_lines("log", 100);
    assert!(lab.lines("log")[..100].contains(&"urgent".to_owned()));

    lab.write("go", "");
    run.finish().exits(0).says("303 succeeded");
    joined.finish().exits(0);
}

#[test]
fn a_wide_task_keeps_a_cpu_idle_on_one_node_only() {
    for (run_option, task_option) in [("--hq-jobs=100", ""), ("-t 10", "--time-request=1m")] {
        let lab = Lab::slurm();
        // One long task stays on each node, so that each has one CPU for the tasks that follow.
        let file = format!(
            "#HQ --for i=1..6\nif mkdir $HQT_NODE; then {UNTIL_GO}; fi\n\
             #HQ --cpus=2 {task_option}\necho wide >>log\n\
             #HQ --for i=1..3\necho small >>log; {UNTIL_GO}\n"
        );
        lab.write("t", file);
        let run = lab.start(&format!("{RUN} {run_option}"));
        lab.until_tasks("t 1-6", "succeeded", 3);
        lab.until_tasks("t 8-10", "running", 2);
        assert_eq!(lab.lines("log"), ["small", "small"]);

        lab.write("go", "");
        run.finish().exits(0).says("10 succeeded");
    }
}
