//! What reaches Slurm with a run's job, and what is refused before there is one.

use hqt_tests::{Cluster, Lab};

use super::QUEUE_IS_EMPTY;
use crate::UNTIL_GO;

/// Prints a banner with a number in it, and insists on an account.
const CLI_FILTER: &str = r#"
function slurm_cli_setup_defaults(options, early) return slurm.SUCCESS end
function slurm_cli_post_submit(offset, job, step) return slurm.SUCCESS end
function slurm_cli_pre_submit(options, offset)
    print("Hours left:\n900")
    io.stdout:flush()
    if options["type"] == "sbatch" and options["account"] == nil then
        slurm.log_error("name an account")
        return slurm.ERROR
    end
    return slurm.SUCCESS
end
"#;

#[test]
fn a_sites_filter_sees_the_files_lines_and_its_banner_is_no_refusal() {
    let lab = Lab::with(&Cluster {
        settings: "CliFilterPlugins=lua",
        ..Cluster::default()
    });
    lab.write("filter", CLI_FILTER);
    lab.root("mkdir -p /etc/slurm; mount -t tmpfs none /etc/slurm; tee /etc/slurm/cli_filter.lua $LAB/slurm/cli_filter.lua <filter");
    lab.write("without", "true\n");
    lab.write("t", "#SBATCH -A lab\r\necho $SLURM_JOB_ACCOUNT\r\n");
    assert_ne!(
        lab.run("sbatch --hq-tasks=without")
            .says("name an account")
            .status,
        0
    );
    lab.ok("sbatch -Q --hq-tasks=t >&2; hqt wait t; hqt cat t")
        .prints("lab\n");
    lab.ok("hqt run without --allocations=1 --slurm='-Q -A lab'");
    lab.until(QUEUE_IS_EMPTY);
    assert_eq!(lab.ok("squeue -h -t all").lines().len(), 2);
}

#[test]
fn variables_win_over_the_files_lines_and_the_command_line_over_both() {
    let lab = Lab::slurm();
    lab.write("t", "#SBATCH -J of-file\necho $SLURM_JOB_NAME\n");
    for (start, name) in [
        ("sbatch", "of-file\n"),
        ("SBATCH_JOB_NAME=of-variable sbatch", "of-variable\n"),
        ("SBATCH_JOB_NAME=of-variable sbatch -J typed", "typed\n"),
    ] {
        lab.ok(&format!(
            "{start} --hq-tasks=t --hq-fresh >&2; hqt wait t; hqt cat t"
        ))
        .prints(name);
    }
    lab.run("SBATCH_ARRAY_INX=1-3 sbatch --hq-tasks=t")
        .exits(2)
        .says("--array cannot be used");
}

#[test]
fn a_job_that_is_submitted_from_another_gets_none_of_its_variables() {
    let lab = Lab::with(&Cluster {
        gpus: 2,
        ..Cluster::default()
    });
    lab.write(
        "t",
        "echo $SLURM_STEP_NUM_NODES [$CUDA_VISIBLE_DEVICES] $SLURM_ACCOUNT\n",
    );
    let outer = "SLURM_ACCOUNT=mine srun -n1 --gpus=1 --mem-per-cpu=100";
    for inner in [
        "sbatch -N3 --mem=200 --hq-tasks=t",
        "hqt run t --allocations=1 --slurm='-N2 --mem=200'",
    ] {
        lab.ok(&format!("rm -rf t.hq; {outer} {inner} >&2; hqt wait t"));
        let nodes = if inner.starts_with("sbatch") { 3 } else { 2 };
        lab.ok("hqt cat t").prints(format!("{nodes} [] mine\n"));
    }
}

#[test]
fn sruns_own_variables_do_not_change_a_batch_job_and_reach_its_tasks() {
    let lab = Lab::slurm();
    lab.write("t", "echo $SLURM_STEP_NUM_NODES $SLURM_GPUS_PER_NODE\n");
    lab.ok(
        "SLURM_NTASKS=1 SLURM_GPUS_PER_NODE=4 sbatch -N2 --hq-tasks=t >&2; hqt wait t; hqt cat t",
    )
    .prints("2 4\n");
}

#[test]
fn under_export_nil_the_job_still_finds_slurms_commands() {
    let lab = Lab::slurm();
    lab.write("t", "echo ${MINE-unset}\n");
    lab.ok("mkdir module; cp /usr/bin/srun module");
    lab.root("mount --bind /dev/null /usr/bin/srun");
    lab.ok(
        "MINE=1 PATH=$PWD/module:$PATH sbatch --export=NIL --hq-tasks=t >&2; hqt wait t; hqt cat t",
    )
    .prints("unset\n");
}

#[test]
fn a_job_named_by_jobid_is_used_and_left_as_it_was() {
    let lab = Lab::slurm();
    lab.write("job", format!("#!/bin/bash\nsrun -N3 --overlap bash -c 'echo >>started; {UNTIL_GO}' && echo >survived\n"));
    lab.ok("sbatch -N3 -c2 job");
    lab.until_lines("started", 3);
    // Idle nodes of a job of the run's own would be given back after 10 s.
    lab.write("t", "sleep 13; echo $SLURM_JOB_ID $SLURM_CPUS_PER_TASK\n");
    lab.ok("srun --jobid=1 --overlap --hq-tasks=t --hq-print")
        .prints("1 2\n");
    lab.ok("squeue -h -j 1 -o '%T %D'").prints("RUNNING 3\n");
    lab.write("go", "");
    lab.until_lines("survived", 1);
}

/// There is no second cluster, so this stands in for Slurm's commands: it notes which cluster each
/// is meant for, and passes it on to ours.
const OTHER_CLUSTER: &str = r#"#!/bin/bash
cluster=${SLURM_CLUSTERS-local} words=()
for word; do
    case $word in -M*) cluster=${word#-M} ;; --clusters=*) cluster=${word#*=} ;; *) words+=("$word") ;; esac
done
echo "${0##*/} $cluster" >>"$HOME/calls"
unset SLURM_CLUSTERS
case ${0##*/} in
sbatch) echo "$(/usr/bin/sbatch "${words[@]}");$cluster" ;;
squeue) echo "CLUSTER: $cluster"; exec /usr/bin/squeue "${words[@]}" ;;
*) exec "/usr/bin/${0##*/}" "${words[@]}" ;;
esac
"#;

#[test]
fn jobs_on_another_cluster_are_asked_about_and_cancelled_only_there() {
    let lab = Lab::slurm();
    lab.write("t", "true\n");
    for name in ["sbatch", "squeue", "scancel"] {
        lab.write(name, OTHER_CLUSTER);
    }
    let pool = lab.start("PATH=$PWD:$PATH exec hqt run t --allocations=1 --slurm='-Mfar --hold'");
    lab.until("grep -q squeue calls");
    pool.signal(nix::sys::signal::Signal::SIGINT);
    pool.finish().exits(3);
    lab.ok("sort -u calls")
        .prints("sbatch far\nscancel far\nsqueue far\n");

    // A site's wrapper can choose the cluster too.
    lab.write("sbatch", OTHER_CLUSTER.replace("-local", "-far"));
    let pool = lab.start("rm calls; PATH=$PWD:$PATH exec hqt run t --allocations=1 --slurm=--hold");
    lab.until("[ \"$(squeue -h -j 2 -o %T)\" = PENDING ] && grep -q squeue calls");
    pool.signal(nix::sys::signal::Signal::SIGINT);
    pool.finish().exits(3);
    lab.ok("sort -u calls")
        .prints("sbatch far\nscancel far\nsqueue far\n");

    lab.ok("PATH=$PWD:$PATH hqt submit t --slurm='-Mfar --hold'")
        .prints("Submitted batch job 3 on cluster far\n");
    lab.run("hqt drain t")
        .exits(2)
        .says("job 3 is on the cluster far");
    lab.run("SLURM_CLUSTERS=a,b hqt run t --allocations=1 --slurm=-N1")
        .exits(2)
        .says("Name one cluster");
}

#[test]
fn a_job_whose_answer_is_lost_is_found_and_not_submitted_again() {
    let lab = Lab::slurm();
    lab.write("t", "true\n");
    let lose = "echo 'Socket timed out on send/recv operation' >&2; exit 1";
    lab.write(
        "sbatch",
        format!("#!/bin/sh\n/usr/bin/sbatch --begin=now+2 \"$@\" >/dev/null; {lose}\n"),
    );
    lab.ok("PATH=$PWD:$PATH hqt submit t; hqt wait t")
        .prints("Submitted batch job 1\n");
    lab.ok("PATH=$PWD:$PATH hqt run t --fresh --allocations=1 --slurm=-N1");
    assert_eq!(lab.ok("squeue -h -t all").lines().len(), 2);
}

#[test]
fn tasks_that_no_node_of_the_job_could_run_are_named_before_it_is_queued() {
    let lab = Lab::slurm();
    lab.write("t", "#HQ --mem=8G\ntrue\n");
    for command in [
        "sbatch --mem=1G",
        "srun --mem=1G",
        "SBATCH_MEM_PER_NODE=1G sbatch",
    ] {
        lab.run(&format!("{command} --hq-tasks=t"))
            .exits(2)
            .says("These need 8192M of memory, and Slurm's options give a node at most 1024M");
    }
    lab.ok("test ! -e t.hq; squeue -h -t all").prints("");
    lab.write("t", "true\n#HQ --time-request=2h\ntrue\n");
    lab.ok("sbatch -H -t 30 --hq-tasks=t")
        .says("these tasks will fail: they need 2");
    lab.write("t", "#HQ --mem=300M\ntrue\n");
    lab.ok("sbatch -H -c2 --mem-per-cpu=100M --hq-tasks=t --hq-dir=other")
        .says("need 300M of memory, and Slurm's options come to 200M on a node");
}
