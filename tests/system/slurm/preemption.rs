//! A chain goes on when Slurm ends its job early, and says so when it does not.

use hqt_tests::{Cluster, Lab};

/// The second task waits in its first attempt, and in no other.
const TASKS: &str = "#HQ --name=a\ntrue\n#HQ --after=a\n\
    [ $HQ_INSTANCE_ID != 0 ] || { echo >>started; sleep 1000; }\n";

fn preempt(settings: &str) -> Lab {
    let lab = Lab::with(&Cluster {
        settings: &format!(
            "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\n\
             PartitionName=low Nodes=n1 PriorityTier=1 {settings}\n\
             PartitionName=high Nodes=n1 PriorityTier=2"
        ),
        ..Cluster::default()
    });
    lab.write("t", TASKS);
    lab.ok("sbatch -p low --exclusive -o log --hq-tasks=t --hq-chain=1");
    lab.until_lines("started", 1);
    lab.ok("srun -p high --exclusive true");
    lab
}

#[test]
fn a_chain_goes_on_after_its_job_is_cancelled_for_another() {
    preempt("PreemptMode=CANCEL")
        .ok("hqt wait t; cat log")
        .shows("the run continues in job 3");
}

#[test]
fn a_chain_goes_on_after_it_has_left_within_the_grace_time_of_a_requeue() {
    let lab = preempt("PreemptMode=REQUEUE GraceTime=100");
    lab.ok("hqt wait t; cat log")
        .shows("the run continues in job 3");
}

#[test]
fn a_chain_goes_on_after_the_signal_that_warns_of_the_time_limit_without_being_held_again() {
    let lab = Lab::slurm();
    lab.write("t", TASKS);
    lab.ok(
        "sbatch --hold --begin=now+1hour -t 2 --signal=TERM@120 -o log --hq-tasks=t --hq-chain=1",
    );
    lab.root("scontrol update job 1 StartTime=now; scontrol release 1");
    lab.ok("hqt wait t; cat log")
        .shows("the run continues in job 2");
}

#[test]
fn a_chain_says_that_it_stops_when_its_job_is_cancelled() {
    let lab = Lab::slurm();
    lab.write("t", TASKS);
    lab.ok("sbatch -t 60 --signal=TERM@60 --hq-tasks=t --hq-chain=1");
    lab.until_lines("started", 1);
    lab.run("scancel 1; hqt wait t").exits(3);
    lab.ok("hqt log t")
        .shows("cancelled or signalled, so the chain stops here");
}
