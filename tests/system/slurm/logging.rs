//! `hqt log`, `--hq-verbose` and `HQT_LOG`, through srun and sbatch.

use std::collections::BTreeSet;

use hqt_tests::Lab;

use crate::UNTIL_GO;
use crate::logging::{assert_holds_no_secret, assert_in_order, events, roles};

fn nodes_with_events(stderr: &str) -> Vec<&str> {
    let mut of_executors = events(stderr);
    of_executors.retain(|event| event.role == "executor");
    let nodes: BTreeSet<&str> = of_executors.iter().map(|event| event.node).collect();
    nodes.into_iter().collect()
}

#[test]
fn events_reach_the_user_through_srun() {
    let lab = Lab::slurm();
    lab.write("t", "true\n");
    for srun in [
        "srun --hq-verbose",
        "HQT_LOG=debug srun",
        "HQT_LOG=debug srun --export=NONE",
    ] {
        let run = lab
            .ok(&format!("{srun} -N2 --hq-tasks=t --hq-fresh"))
            .says("built_for_slurm=")
            .says("handing over")
            .says("1 succeeded");
        let expected = ["coordinator", "executor", "plugin", "supervisor"];
        assert_eq!(roles(&run.errors), expected, "{}", run.errors);
        assert_eq!(nodes_with_events(&run.errors), ["n1", "n2"]);
    }
    let log = lab.ok("hqt log t").text();
    assert!(!log.contains("DEBUG"), "{log}");

    let only_plugin = lab.ok("HQT_LOG=spank_hq_tasks=debug srun --hq-tasks=t --hq-fresh");
    assert_eq!(roles(&only_plugin.errors), ["plugin"]);
    let another_job = lab.ok("HQT_LOG=trace srun echo fine").prints("fine\n");
    assert_eq!(another_job.errors, "");
}

#[test]
fn events_of_a_batch_job_go_to_its_output_and_hold_no_secret() {
    let lab = Lab::slurm();
    lab.write("t", "true\n");
    let options = "--hq-verbose --hq-verbose -N2 --hq-tasks=t --hq-fresh \
        --export=ALL,EXPORTED=secret-1 --hq-env GIVEN=secret-2 --hq-setup=': secret-3'";
    let submitted = lab.ok(&format!(
        "INHERITED=secret-4 sbatch --parsable --wait -o out {options}"
    ));
    assert_eq!(submitted.text(), "1");
    assert_eq!(roles(&submitted.errors), ["plugin", "submit"]);

    lab.until("[ -z \"$(squeue -h)\" ]");
    let output = lab.ok("cat out").shows(" TRACE ").text();
    assert_eq!(roles(&output), ["coordinator", "executor", "supervisor"]);
    assert_eq!(nodes_with_events(&output), ["n1", "n2"]);
    let log = lab.ok("hqt log t").text();
    assert_holds_no_secret(&lab, &[submitted.errors, output, log].concat());

    let run = lab.ok(&format!("INHERITED=secret-4 srun {options}"));
    let log = lab.ok("hqt log t").text();
    assert_holds_no_secret(&lab, &[run.errors, log].concat());
}

#[test]
fn a_join_can_be_verbose() {
    let lab = Lab::slurm();
    lab.write(
        "t",
        format!("#HQ --for i=1..3\necho >>started; {UNTIL_GO}\n"),
    );
    let run = lab.start("srun -w n1 --hq-tasks=t --hq-cpus=1");
    lab.until_lines("started", 1);
    let mut join = lab.start("srun -w n2 --hq-join=t --hq-verbose");
    join.until_it_says(" n2 executor[");
    lab.write("go", "");
    assert_eq!(roles(&run.finish().exits(0).errors), [""; 0]);
    join.finish().says(" plugin[");
}

#[test]
fn the_log_tells_of_each_job_and_its_nodes() {
    let lab = Lab::slurm();
    lab.write("t", format!("echo >>started; {UNTIL_GO}\n"));
    lab.ok("sbatch -w n1 --hq-tasks=t");
    lab.until_lines("started", 1);
    lab.run("scancel 1; hqt wait t").exits(3);
    lab.until("[ -z \"$(squeue -h)\" ]");

    lab.ok("touch go; srun -w n2,n3 --hq-tasks=t --hq-quiet");
    let log = lab.ok("hqt log t").shows("n2").shows("n3");
    assert_in_order(&log, &["job 1", "n1", "SIGTERM", "job 2", "1 succeeded"]);
}

#[test]
fn the_log_and_the_events_follow_a_chain_past_a_lost_node() {
    let lab = Lab::slurm();
    // In the first job, the second task kills the only executor once the first has succeeded.
    let stored = "until hqt list t --state=succeeded | grep -q true; do sleep 0.1; done";
    let killer = format!("[ $SLURM_JOB_ID != 1 ] || {{ {stored}; kill -KILL $PPID; sleep 100; }}");
    lab.write(
        "t",
        format!("#HQ --name=a\ntrue\n#HQ --after=a\n{killer}\n"),
    );
    lab.ok("sbatch -w n2 -o out.%j --hq-tasks=t --hq-chain=1 --hq-verbose; hqt wait t");

    let texts = ["job 1", "n2 was lost", "job 2", "2 succeeded"];
    assert_in_order(&lab.ok("hqt log t"), &texts);
    lab.until("grep -q ' n2 executor.*DEBUG' out.2");
}
