//! `sbatch --hq-tasks` and `hqt submit`.

use hqt_tests::Lab;

use super::QUEUE_IS_EMPTY;
use crate::UNTIL_GO;
use crate::signals::tidy_tasks;

#[test]
fn sbatch_obeys_the_files_sbatch_lines_and_is_out_of_reach_of_later_edits() {
    let lab = Lab::slurm();
    lab.write(
        "t",
        "#SBATCH -N3 -J mine\n#SBATCH -o log.%j\necho $SLURM_JOB_NAME $SLURM_JOB_NUM_NODES\n",
    );
    lab.ok("sbatch --hold -N2 --hq-tasks=t")
        .prints("Submitted batch job 1\n")
        .says("1 task queued");
    assert_eq!(lab.status("t")["state"], "starting");
    lab.write("t", "echo edited\n");
    lab.run("srun --hq-tasks=t")
        .exits(2)
        .says("in use by Slurm job 1");
    lab.ok("scontrol release 1; hqt wait t; hqt cat t")
        .prints("mine 2\n");
    lab.until("grep -q '1 succeeded' log.1");
}

#[test]
fn sbatch_runs_a_command_over_inputs_and_can_wait() {
    let lab = Lab::slurm();
    lab.write("inputs", "a b.txt\n$(touch x).c\n");
    lab.ok("sbatch --parsable --wait --hq-tasks=inputs echo {.}")
        .prints("1\n");
    lab.ok("hqt cat inputs").prints("a b\n$(touch x)\n");
    lab.ok("work() { echo w; }; export -f work; sbatch --wait --hq-tasks=inputs work {}");
    lab.ok("hqt cat inputs").prints("w\nw\n");
    lab.run("sbatch --wait --hq-tasks=inputs false").exits(1);
    lab.run("sbatch -p none --hq-tasks=inputs true")
        .exits(2)
        .says("invalid partition");
}

#[test]
fn scancel_of_a_batch_job_keeps_the_grace_period_and_the_summary() {
    let lab = Lab::slurm();
    lab.write("t", tidy_tasks(5));
    lab.ok("sbatch -N2 -n2 -o log --hq-tasks=t --hq-grace=10m --hq-chain=3");
    lab.until_lines("started", 2);
    lab.ok("scancel 1");
    lab.until_lines("termed", 2);
    lab.write("tidied", "");
    lab.run("hqt wait t").exits(3);
    lab.ok("hqt cat t").prints("tidy\ntidy\n");
    lab.until("grep -q '0 succeeded, 5 waiting' log");
    lab.until(QUEUE_IS_EMPTY);
}

#[test]
fn a_requeue_continues_the_run_and_does_not_repeat_fresh() {
    let lab = Lab::slurm();
    lab.write("t", format!("#HQ --name=a\necho a >>log\necho b >>log; false\n#HQ --after-any=a\necho >>started; {UNTIL_GO}\n"));
    lab.ok("sbatch --requeue --hq-tasks=t --hq-fresh");
    lab.until_lines("started", 1);
    lab.ok("scontrol requeue 1");
    // Slurm would wait two minutes.
    hqt_tests::until("it starts again", || {
        lab.root("sleep 1; scontrol update job 1 StartTime=now || true");
        lab.lines("started").len() == 2
    });
    lab.run("touch go; hqt wait t").exits(1);
    assert_eq!(lab.lines("log"), ["a", "b"]);
    assert_eq!(lab.column("t", "state"), "succeeded failed succeeded");
}

#[test]
fn a_job_that_is_cancelled_in_the_queue_leaves_a_stopped_run() {
    let lab = Lab::slurm();
    lab.write("t", "true\ntrue\n");
    lab.ok("sbatch --hold --hq-tasks=t; hqt cancel t 1; scancel 1");
    lab.run("hqt wait t").exits(3);
    lab.ok("hqt why t")
        .shows("Slurm job 1 ended without running it");
    lab.ok("sbatch --hold --hq-tasks=t; hqt drain t")
        .says("its job 2 is cancelled");
    lab.ok("sbatch --hold --hq-tasks=t; hqt cancel t --all")
        .says("cancelled 2 tasks");
    lab.until(QUEUE_IS_EMPTY);
}

#[test]
fn a_submission_that_slurm_refuses_changes_no_task_or_result() {
    let lab = Lab::slurm();
    lab.write("t", "echo a >>log; echo a\necho b >>log; false\n");
    lab.run("hqt run t").exits(1);
    let before = lab.list("t");
    lab.write("t", "echo a >>log; echo a\necho c\necho d\n");
    lab.run("sbatch -p none --hq-tasks=t --hq-rerun=all")
        .exits(2)
        .says("invalid partition");
    assert_eq!(lab.list("t"), before);
    let tasks = &lab.status("t")["tasks"];
    assert_eq!(
        [&tasks["total"], &tasks["succeeded"], &tasks["failed"]],
        [2, 1, 1]
    );
    lab.ok("sbatch -W -Q --hq-tasks=t >/dev/null; hqt cat t")
        .prints("a\nc\nd\n");
    assert_eq!(lab.lines("log").len(), 2);
}

#[test]
fn verbosity_reaches_the_batch_job_and_its_executors_whatever_is_exported() {
    let lab = Lab::slurm();
    lab.write("t", "true\n");
    lab.ok("HQT_LOG=debug hqt submit t --slurm='-W -N2 -o log --export=PATH,SLURM_CONF'");
    lab.until("grep -q 'n1 coordinator.* DEBUG' log && grep -q 'n2 executor.* DEBUG' log");
}

/// What version 0.1 put into the script of `cd /; hqt submit t --chain=2 --jobs=4 --slurm=-c2`.
const ORDER_OF_0_1: &str = r#"{"settings":{"limits":{"jobs":4,"pools":[],"max_fails":null},
"grace":{"secs":5,"nanos":0},"sync_interval":{"secs":1,"nanos":0},"lease":{"secs":60,"nanos":0},
"quota_wait":{"secs":600,"nanos":0},"spools":[],"quota_paths":[],"max_output":null,"is_open":false,
"idle":null,"keeps_nodes":false,"may_be_continued":false,"prints":false,"is_quiet":false,
"submit_dir":[47],"name":"t.hq","again":"hqt submit t --chain=2 --jobs=4 --slurm=-c2"},
"options":[{"name":"cpus-per-task","value":[50],"words":[[45,99,50]]}],
"directory":[47],"chain":2,"program":"/usr/bin/hqt"}"#;

#[test]
fn a_job_that_version_0_1_queued_still_runs() {
    let lab = Lab::slurm();
    lab.write("t", "echo $SLURM_CPUS_PER_TASK\n");
    lab.ok("sbatch --hold -c2 --hq-tasks=t; scancel 1");
    lab.write(
        "job",
        format!("#!/bin/sh\nexec hqt continue t.hq '{ORDER_OF_0_1}'\n"),
    );
    lab.ok("sbatch -c2 job");
    lab.until_tasks("t", "succeeded", 1);
    lab.ok("hqt wait t; hqt cat t").prints("2\n");
}

#[test]
fn the_jobs_of_a_chain_share_a_tasks_retries() {
    let lab = Lab::slurm();
    // The third attempt takes the job's only executor down, and so does not count.
    let task =
        "echo >>attempts; [ $(wc -l <attempts) != 3 ] || { sleep 2; kill -KILL $PPID; }; false";
    lab.write(
        "t",
        format!("#HQ --name=a\ntrue\n#HQ --after=a --retries=2\n{task}\n"),
    );
    lab.ok("sbatch -o log --hq-tasks=t --hq-chain=3");
    lab.run("hqt wait t").exits(1);
    lab.ok("cat log").shows("the run continues in job 2");
    assert_eq!(lab.lines("attempts").len(), 4);
}
