//! Jobs whose batch host, coordinator or srun has died.

use hqt_tests::faults::{cut_power, kill_together, set_down};
use hqt_tests::{Cluster, Lab, until};

use super::QUEUE_IS_EMPTY;
use super::time::run_out;
use crate::{UNTIL_GO, seq};

const COORDINATOR: &str = "$(pgrep -f '^hqt run')";
/// srun and its helper process, which would end the job if only srun were killed.
const SRUN: &str = "$(pgrep -x srun)";

/// One task that succeeds at once, and then `count` that wait for the file `go`. Each of those
/// writes its executor's process id to a file named after its node.
fn write_tasks(lab: &Lab, count: u32) {
    let waits = format!("echo $PPID >$HQT_NODE; echo $HQT_NODE >>started; {UNTIL_GO}; echo $i");
    let first = "#HQ --name=first\necho >>first; echo 1";
    let last = count + 1;
    lab.write(
        "t",
        format!("{first}\n#HQ --after=first --for i=2..{last}\n{waits}\n"),
    );
}

/// Lets the tasks of `write_tasks` end, and checks that the run then does, and leaves no job.
fn finish(lab: &Lab, count: u32) {
    lab.ok("touch go; hqt wait t; hqt cat t")
        .prints(seq(count + 1));
    assert_eq!(lab.lines("first").len(), 1);
    lab.until(QUEUE_IS_EMPTY);
}

fn job_field(lab: &Lab, job: u32, field: &str) -> String {
    let answer = lab.ok(&format!("squeue -h -t all -j {job} -O {field}"));
    answer.text()
}

fn number_of_jobs(lab: &Lab) -> usize {
    lab.ok("squeue -h -t all").lines().len()
}

/// Waits until job 1 has been requeued, and has started as many tasks again.
fn until_it_runs_again(lab: &Lab) {
    let started_before = lab.lines("started").len();
    until("the job is requeued", || {
        job_field(lab, 1, "RestartCnt") == "1"
    });
    // Slurm would wait two minutes.
    until("the job starts again", || {
        lab.root("sleep 1; scontrol update job 1 StartTime=now || true");
        lab.lines("started").len() > started_before
    });
}

#[test]
fn a_job_whose_batch_host_dies_is_requeued() {
    let lab = Lab::slurm();
    write_tasks(&lab, 2);
    lab.ok("sbatch -N2 --hq-tasks=t");
    lab.until_lines("started", 2);
    cut_power(&lab, "n1");
    // Until Slurm has found the node down, the other only watches.
    lab.until("pgrep -f '^hqt survivor'");
    assert_eq!(job_field(&lab, 1, "State"), "RUNNING");
    set_down(&lab, "n1");
    until_it_runs_again(&lab);
    assert_eq!(job_field(&lab, 1, "NodeList"), "n[2-3]");
    finish(&lab, 2);
    lab.ok("hqt log t")
        .shows("the coordinator's node failed in job 1, which is requeued");
    assert_eq!(number_of_jobs(&lab), 1);
}

#[test]
fn a_job_whose_batch_host_is_set_down_while_it_runs_is_requeued() {
    let lab = Lab::slurm();
    write_tasks(&lab, 2);
    lab.ok("sbatch -N2 --hq-tasks=t");
    lab.until_lines("started", 2);
    set_down(&lab, "n1");
    until_it_runs_again(&lab);
    finish(&lab, 2);
    assert_eq!(job_field(&lab, 1, "RestartCnt"), "1");
}

#[test]
fn a_chain_goes_on_when_its_batch_host_is_set_down_while_it_runs() {
    let lab = Lab::slurm();
    write_tasks(&lab, 2);
    lab.ok("sbatch -N2 --no-requeue --hq-tasks=t --hq-chain=3");
    lab.until_lines("started", 2);
    set_down(&lab, "n1");
    lab.until_lines("started", 4);
    finish(&lab, 2);
    assert_eq!(number_of_jobs(&lab), 2);
}

#[test]
fn a_chain_goes_on_when_the_time_limit_comes_before_slurm_misses_the_batch_host() {
    let lab = Lab::slurm();
    write_tasks(&lab, 2);
    lab.ok("sbatch -N2 -t 1 --hq-tasks=t --hq-chain=3");
    lab.until_lines("started", 2);
    cut_power(&lab, "n1");
    lab.until("pgrep -f '^hqt survivor'");
    run_out(&lab, 1);
    lab.until("hqt log t | grep -q 'job 2 is queued to follow job 1'");
    set_down(&lab, "n1");
    lab.until_lines("started", 4);
    finish(&lab, 2);
    assert_eq!(job_field(&lab, 1, "State"), "TIMEOUT");
}

#[test]
fn a_chain_outlives_its_only_node_where_jobs_are_not_requeued_by_default() {
    let lab = Lab::with(&Cluster {
        settings: "JobRequeue=0",
        ..Cluster::default()
    });
    write_tasks(&lab, 1);
    lab.ok("sbatch -N1 --hq-tasks=t --hq-chain=3");
    lab.until_lines("started", 1);
    cut_power(&lab, "n1");
    set_down(&lab, "n1");
    until_it_runs_again(&lab);
    finish(&lab, 1);
}

#[test]
fn a_chain_that_may_not_be_requeued_goes_on_in_exactly_one_new_job() {
    let lab = Lab::slurm();
    write_tasks(&lab, 3);
    lab.ok("sbatch -N2-3 -n3 --no-requeue -J mine --hq-tasks=t --hq-chain=3");
    lab.until_lines("started", 3);
    cut_power(&lab, "n1");
    set_down(&lab, "n1");
    lab.until_lines("started", 6);
    assert_eq!(job_field(&lab, 1, "State"), "CANCELLED");
    assert_eq!(job_field(&lab, 2, "Name"), "mine");
    lab.ok("scontrol write batch_script 2 -")
        .shows("\"chain\":2");
    finish(&lab, 3);
    assert_eq!(number_of_jobs(&lab), 2);
    lab.ok("hqt log t")
        .shows("the coordinator's node failed in job 1")
        .shows("job 2 is queued to follow job 1");
}

#[test]
fn a_job_that_can_neither_be_requeued_nor_chain_is_cancelled_and_says_why() {
    let lab = Lab::slurm();
    write_tasks(&lab, 2);
    lab.ok("sbatch -N2 --no-requeue --hq-tasks=t");
    lab.until_lines("started", 2);
    cut_power(&lab, "n1");
    set_down(&lab, "n1");
    lab.until(QUEUE_IS_EMPTY);
    lab.run("hqt wait t").exits(3);
    lab.ok("hqt why t")
        .shows("the coordinator's node failed in job 1");
    lab.ok("touch go; sbatch --hq-tasks=t");
    finish(&lab, 2);
}

#[test]
fn a_job_that_is_cancelled_after_its_batch_host_died_stays_cancelled() {
    let lab = Lab::slurm();
    write_tasks(&lab, 2);
    lab.ok("sbatch -N2 --hq-tasks=t --hq-chain=3");
    lab.until_lines("started", 2);
    cut_power(&lab, "n1");
    lab.until("pgrep -f '^hqt survivor'");
    lab.ok("scancel 1");
    set_down(&lab, "n1");
    lab.until_no_process_is_left();
    lab.until(QUEUE_IS_EMPTY);
    assert_eq!(job_field(&lab, 1, "State"), "CANCELLED");
    assert_eq!(number_of_jobs(&lab), 1);
}

#[test]
fn the_death_of_any_other_node_costs_only_that_node() {
    let lab = Lab::slurm();
    write_tasks(&lab, 3);
    lab.ok("sbatch -N3 --hq-tasks=t --hq-chain=3 --hq-node-timeout=3s --hq-grace=1s");
    lab.until_lines("started", 3);
    cut_power(&lab, "n2");
    set_down(&lab, "n2");
    finish(&lab, 3);
    assert_eq!(lab.lines("started").len(), 4);
    assert_eq!(job_field(&lab, 1, "RestartCnt"), "0");
    assert_eq!(number_of_jobs(&lab), 1);
}

#[test]
fn a_node_that_cannot_reach_the_coordinator_ends_no_healthy_job() {
    for command in [
        "sbatch -W -N2 -o log --hq-tasks=t",
        "srun -N2 --hq-tasks=t 2>log",
    ] {
        let lab = Lab::slurm();
        write_tasks(&lab, 2);
        let run = lab.start(&format!("HQT_LOG=debug {command}"));
        lab.until_lines("started", 2);
        // No new connection of the user's reaches the coordinator or srun, and n2's is lost.
        lab.root(
            "ports=$(ss -Hltnp | grep -E '\"(hqt|srun)\"' | grep -oP ':\\K[0-9]+(?= )' | paste -sd,)
            nft \"table inet lab { chain out { type filter hook output priority 0;
                meta skuid nobody tcp dport { $ports } tcp flags syn reject with tcp reset; }; }\"
            kill -KILL $(cat n2)"
        );
        lab.until("[ $(grep -c 'decision=LookAgain' log) -ge 3 ]");
        assert_eq!(job_field(&lab, 1, "State"), "RUNNING", "{command}");
        lab.root("nft flush ruleset");
        lab.until("! pgrep -f '^hqt survivor'");
        finish(&lab, 2);
        run.finish().exits(0);
        assert_eq!(lab.lines("started").len(), 3, "{command}");
        assert_eq!(job_field(&lab, 1, "RestartCnt"), "0", "{command}");
    }
}

#[test]
fn a_job_of_the_users_own_is_never_touched() {
    let lab = Lab::slurm();
    write_tasks(&lab, 2);
    lab.ok("sbatch -N2 --no-kill --wrap='hqt run t'");
    lab.until_lines("started", 2);
    cut_power(&lab, "n1");
    set_down(&lab, "n1");
    lab.until_no_process_is_left();
    assert_eq!(job_field(&lab, 1, "State"), "RUNNING");
    assert_eq!(job_field(&lab, 1, "RestartCnt"), "0");

    lab.ok("scancel 1; rm started; salloc -N2 --no-shell");
    let run = lab.start("srun --jobid=2 -N2 --hq-tasks=t & wait $!");
    lab.until_lines("started", 2);
    kill_coordinator_and_srun(&lab);
    run.finish().exits(137);
    lab.until_no_process_is_left();
    assert_eq!(job_field(&lab, 2, "State"), "RUNNING");
}

fn kill_coordinator_and_srun(lab: &Lab) {
    kill_together(lab, &format!("{SRUN} {COORDINATOR}"));
}

#[test]
fn sruns_allocation_ends_when_the_coordinator_is_killed_with_or_without_srun() {
    let lab = Lab::slurm();
    write_tasks(&lab, 2);
    for victims in [COORDINATOR, &format!("{SRUN} {COORDINATOR}")] {
        let started_before = lab.lines("started").len();
        let run = lab.start("srun -N2 --hq-tasks=t & wait $!");
        lab.until_lines("started", started_before + 2);
        kill_together(&lab, victims);
        run.finish().exits(137);
        lab.until(QUEUE_IS_EMPTY);
        lab.until_no_process_is_left();
    }
    lab.ok("touch go; srun --hq-tasks=t");
    finish(&lab, 2);
}

#[test]
fn no_job_is_left_after_the_coordinators_own_srun_was_killed() {
    for command in ["srun", "sbatch -W"] {
        let lab = Lab::slurm();
        write_tasks(&lab, 2);
        let run = lab.start(&format!("{command} -N2 --hq-tasks=t"));
        lab.until_lines("started", 2);
        kill_together(&lab, SRUN);
        finish(&lab, 2);
        run.finish().exits(0);
        assert_eq!(lab.lines("started").len(), 2, "{command}");
    }
}

#[test]
fn sruns_allocation_ends_when_its_coordinator_dies_on_another_host() {
    let lab = Lab::slurm();
    write_tasks(&lab, 2);
    // The nodes cannot tell the coordinator's process from its number in another PID namespace.
    lab.root(
        "unshare --pid --fork --mount-proc setpriv --reuid=65534 --regid=65534 --clear-groups \
            sh -c 'srun -N2 --hq-tasks=t; exit' >/dev/null 2>&1 &",
    );
    lab.until_lines("started", 2);
    kill_coordinator_and_srun(&lab);
    lab.until(QUEUE_IS_EMPTY);
    assert_eq!(job_field(&lab, 1, "State"), "CANCELLED");
}

#[test]
fn a_pools_job_works_on_without_its_batch_host_and_is_cancelled_when_it_is_done() {
    let lab = Lab::slurm();
    write_tasks(&lab, 3);
    let options = "--allocations=1 --node-timeout=3s --grace=1s";
    let run = lab.start(&format!("hqt run t --slurm=-N3 {options}"));
    lab.until_lines("started", 3);
    cut_power(&lab, "n1");
    set_down(&lab, "n1");
    // A node that has no more part in the run must not end the job under one that has.
    lab.ok("kill -KILL $(cat n2)");
    lab.until("[ \"$(ps -o etimes= $(pgrep -f '^hqt survivor'))\" -ge 12 ]");
    assert_eq!(job_field(&lab, 1, "State"), "RUNNING");
    finish(&lab, 3);
    run.finish().exits(0);
    assert_eq!(lab.lines("started").len(), 5);
    assert_eq!(job_field(&lab, 1, "State"), "CANCELLED");
}

#[test]
fn a_joined_job_without_its_batch_host_is_cancelled_alone_and_not_with_its_array() {
    let lab = Lab::slurm();
    write_tasks(&lab, 4);
    let run = lab.start("hqt run t --jobs=4 --node-timeout=3s --grace=1s");
    lab.ok("hqt wait t --ready; hqt join t --batch --slurm='-N2 --hold --array=1-2'");
    lab.ok("scontrol release 1_2");
    lab.until_lines("started", 4);
    cut_power(&lab, "n1");
    set_down(&lab, "n1");
    lab.write("go", "");
    run.finish().exits(0);
    lab.until("[ \"$(squeue -h -r -o '%i %T')\" = '1_1 PENDING' ]");
    lab.ok("scancel 1");
    finish(&lab, 4);
}

#[test]
fn an_allocation_that_joined_by_srun_ends_with_the_run_although_srun_was_killed() {
    let lab = Lab::slurm();
    write_tasks(&lab, 4);
    let run = lab.start("hqt run t");
    lab.ok("hqt wait t --ready");
    let joined = lab.start("srun -N2 --hq-join=t");
    lab.until_lines("started", 4);
    kill_together(&lab, SRUN);
    joined.finish().exits(3);
    finish(&lab, 4);
    run.finish().exits(0);
    assert_eq!(lab.lines("started").len(), 4);
}
