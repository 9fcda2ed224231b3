//! Nodes, coordinators and controllers that fall silent without having died.

use std::time::Duration;

use hqt_tests::faults::{self, Cut};
use hqt_tests::{Cluster, Lab};
use nix::sys::signal::Signal::SIGKILL;

use super::QUEUE_IS_EMPTY;
use crate::{UNTIL_GO, distinct, in_its_own_group, seq};

const SHORT_LEASE: &str = "--hq-node-timeout=4s --hq-grace=1s";

/// The time itself is the input here: it is longer than the short lease, its grace period and the
/// margin after which a silent node's tasks run elsewhere.
fn outlast_the_lease() {
    std::thread::sleep(Duration::from_secs(12));
}

fn write_waiting_tasks(lab: &Lab, count: u32) {
    let task = format!("echo $PPID >$HQT_NODE; echo >>started; {UNTIL_GO}; echo $i");
    lab.write("t", format!("#HQ --for i=1..{count}\n{task}\n"));
}

fn suspend_job(lab: &Lab) {
    lab.root("scontrol suspend 1");
    for node in ["n1", "n2", "n3"] {
        lab.until(&format!("ps -o stat= $(cat {node}) | grep -q T"));
    }
}

#[test]
fn a_suspended_srun_job_goes_on_where_it_was() {
    let lab = Lab::slurm();
    write_waiting_tasks(&lab, 6);
    let mut run = lab.start(&format!("srun -N3 --hq-tasks=t --hq-print {SHORT_LEASE}"));
    lab.until_lines("started", 3);

    suspend_job(&lab);
    outlast_the_lease();
    run.until_it_says("job 1 is suspended");
    assert_eq!(lab.status("t")["exit_status"], serde_json::Value::Null);

    lab.root("scontrol resume 1; touch go");
    run.finish().exits(0).prints(seq(6)).says_times("lost", 0);
    assert_eq!(lab.lines("started").len(), 6);
}

#[test]
fn a_suspended_batch_job_keeps_its_run_and_goes_on_where_it_was() {
    let lab = Lab::slurm();
    write_waiting_tasks(&lab, 6);
    lab.ok(&format!("sbatch -N3 -o log --hq-tasks=t {SHORT_LEASE}"));
    lab.until_lines("started", 3);
    let waiter = lab.start("hqt wait t");

    suspend_job(&lab);
    outlast_the_lease();
    lab.ok("hqt status t").shows("Slurm job 1 is suspended");
    lab.run("hqt run t").exits(2).says("in use");

    lab.root("scontrol resume 1; touch go");
    waiter.finish().exits(0);
    lab.ok("hqt cat t").prints(seq(6));
    assert_eq!(lab.lines("started").len(), 6);
    lab.until("grep -q '6 succeeded' log");
    lab.run("grep lost log").exits(1);
}

#[test]
fn ctrl_z_on_srun_costs_no_node_and_no_task() {
    let lab = Lab::slurm();
    write_waiting_tasks(&lab, 6);
    let command = format!("srun -N3 --hq-tasks=t --hq-print {SHORT_LEASE}");
    let run = lab.start(&in_its_own_group(&command));
    lab.until_lines("started", 3);

    lab.ok("kill -TSTP -- -$(cat group)");
    lab.until("ps -o stat= $(cat group) | grep -q T");
    outlast_the_lease();
    lab.ok("squeue -h -o %T").prints("RUNNING\n");

    lab.ok("kill -CONT -- -$(cat group); touch go");
    run.finish().exits(0).prints(seq(6)).says_times("lost", 0);
    assert_eq!(lab.lines("started").len(), 6);
}

/// The start of a task that makes the file `out.$i`, and removes it again some time after a TERM.
/// It writes to `overlaps` if an earlier attempt still has a process.
const TIDIES_UP_SLOWLY: &str = "exec 9>lock.$i; flock -n 9 || echo $i >>overlaps; \
    trap 'sleep 3; rm out.$i; echo >>tidied; exit 1' TERM; echo $i >out.$i";

fn a_node_that_is_cut_off_never_overlaps_with_the_next_attempt(cut: Cut) {
    let lab = Lab::slurm();
    let on_n2 = "echo $PPID >executor; echo >>started; while :; do sleep 0.1; done";
    let task = format!("{TIDIES_UP_SLOWLY}; if [ $HQT_NODE = n2 ]; then {on_n2}; fi; {UNTIL_GO}");
    lab.write("t", format!("#HQ --for i=1..3\n{task}\n"));
    let run = lab.start("srun -N3 --hq-tasks=t --hq-node-timeout=4s --hq-grace=6s");
    lab.until_lines("started", 1);

    faults::cut_link(&lab, "$(cat executor)", cut);
    lab.write("go", "");
    run.finish()
        .exits(0)
        .says("node n2 was lost")
        .says("3 succeeded");

    assert_eq!(lab.lines("overlaps"), [""; 0]);
    assert_eq!(lab.lines("tidied").len(), 1);
    lab.ok("cat out.*").prints(seq(3));
    lab.until(QUEUE_IS_EMPTY);
}

#[test]
fn a_node_whose_packets_are_lost_ends_its_task_before_that_runs_elsewhere() {
    a_node_that_is_cut_off_never_overlaps_with_the_next_attempt(Cut::Silent);
}

#[test]
fn a_node_whose_connection_is_reset_ends_its_task_before_that_runs_elsewhere() {
    a_node_that_is_cut_off_never_overlaps_with_the_next_attempt(Cut::ResetAtCoordinator);
}

#[test]
fn a_pool_that_is_killed_and_started_again_waits_for_the_old_attempts() {
    let lab = Lab::slurm();
    let first_attempt = "echo >>started; while :; do sleep 0.1; done";
    let task = format!("{TIDIES_UP_SLOWLY}; if [ ! -e again ]; then {first_attempt}; fi");
    lab.write("t", format!("#HQ --for i=1..2\n{task}\n"));
    let command = "hqt run t --slurm=-n2 --allocations=1 --grace=6s";
    let run = lab.start(command);
    lab.until_lines("started", 2);

    lab.write("again", "");
    run.signal(SIGKILL);
    run.finish().exits(137);
    lab.ok(command).says("2 succeeded");

    assert_eq!(lab.lines("overlaps"), [""; 0]);
    assert_eq!(lab.lines("tidied").len(), 2);
    lab.ok("cat out.*").prints(seq(2));
    lab.until(QUEUE_IS_EMPTY);
}

#[test]
fn a_node_that_is_slow_to_load_nvml_is_waited_for() {
    let lab = Lab::with(&Cluster {
        gpus: 1,
        ..Cluster::default()
    });
    // On n2 the library is a pipe, so loading it takes as long as the test holds that open.
    lab.ok("mkdir lib.n2; mkfifo lib.n2/libnvidia-ml.so{,.1}");
    let prolog = "#!/bin/sh\necho export LD_LIBRARY_PATH=$PWD/lib.$SLURMD_NODENAME\n";
    lab.write("prolog", prolog);
    write_waiting_tasks(&lab, 2);
    let options = format!("-N2 --gres=gpu:1 --task-prolog=$PWD/prolog {SHORT_LEASE}");
    let run = lab.start(&format!("srun {options} --hq-tasks=t"));

    lab.ok("exec 3>lib.n2/libnvidia-ml.so.1; rm lib.n2/*; sleep 10");
    lab.until_lines("started", 2);
    lab.write("go", "");
    run.finish()
        .exits(0)
        .says("2 succeeded")
        .says_times("lost", 0);
    assert_eq!(distinct(&lab.list("t"), "node"), ["n1", "n2"]);
}

#[test]
fn a_run_needs_no_controller_while_it_has_its_nodes() {
    let lab = Lab::slurm();
    write_waiting_tasks(&lab, 9);
    let run = lab.start(&format!("srun -N3 --hq-tasks=t --hq-open {SHORT_LEASE}"));
    lab.until_lines("started", 3);

    faults::stop_slurmctld(&lab);
    lab.ok("touch go; hqt add t --wait -- echo 10");
    lab.until_tasks("t", "succeeded", 10);
    outlast_the_lease();

    faults::start_slurmctld(&lab);
    lab.ok("hqt add t --wait -- echo 11; hqt close t");
    run.finish().exits(0).says_times("lost", 0);
    lab.ok("hqt cat t").prints(seq(11));
    lab.until(QUEUE_IS_EMPTY);
}

#[test]
fn a_suspended_job_is_not_given_up_while_the_controller_is_away() {
    let lab = Lab::slurm();
    write_waiting_tasks(&lab, 3);
    let run = lab.start(&format!("srun -N3 --hq-tasks=t {SHORT_LEASE}"));
    lab.until_lines("started", 3);

    suspend_job(&lab);
    faults::stop_slurmctld(&lab);
    outlast_the_lease();
    faults::start_slurmctld(&lab);

    lab.root("scontrol resume 1; touch go");
    run.finish().exits(0).says_times("lost", 0);
    assert_eq!(lab.lines("started").len(), 3);
}

#[test]
fn a_pool_waits_for_the_controller_to_come_back() {
    let lab = Lab::slurm();
    write_waiting_tasks(&lab, 2);
    // During the outage, sbatch gives up after one second and not after ten.
    lab.ok("mkdir bin; { cat $SLURM_CONF; echo MessageTimeout=1; } >impatient.conf");
    lab.write(
        "bin/sbatch",
        "#!/bin/sh\n[ -e back ] || export SLURM_CONF=$PWD/impatient.conf\n\
         /usr/bin/sbatch \"$@\" || { echo >>refusals; exit 1; }\n",
    );
    faults::stop_slurmctld(&lab);
    let mut run = lab.start("PATH=$PWD/bin:$PATH hqt run t --slurm=-n2 --allocations=1 --print");

    // Three refusals of any other kind stop a pool.
    run.until_it_says("Unable to contact slurm controller");
    lab.until_lines("refusals", 3);
    lab.write("back", "");
    faults::start_slurmctld(&lab);
    lab.until_lines("started", 2);

    // Nor does an outage cost the pool a job that it has.
    faults::stop_slurmctld(&lab);
    outlast_the_lease();
    faults::start_slurmctld(&lab);
    lab.write("go", "");
    run.finish().exits(0).prints(seq(2)).says_times("lost", 0);
    assert_eq!(lab.lines("started").len(), 2);
    lab.until(QUEUE_IS_EMPTY);
}

#[test]
fn a_chain_waits_for_the_controller_to_queue_its_next_job() {
    let lab = Lab::slurm();
    let waits = format!("echo $PPID >executor; echo >>started; {UNTIL_GO}; echo 2");
    lab.write("t", format!("echo 1\n{waits}\n"));
    lab.ok("sbatch -o log --hq-tasks=t --hq-chain=1");
    lab.until_lines("started", 1);
    lab.until_tasks("t", "succeeded", 1);

    faults::stop_slurmctld(&lab);
    lab.ok("kill -KILL $(cat executor)");
    lab.until("grep -q 'waiting to queue the next job.*Unable to contact' log");
    faults::start_slurmctld(&lab);

    lab.ok("touch go; hqt wait t; hqt cat t").prints(seq(2));
    lab.ok("cat log").shows("the run continues in job 2");
}
