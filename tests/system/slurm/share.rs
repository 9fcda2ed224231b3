//! The run uses what Slurm gave it, and nothing else.

use hqt_tests::{Cluster, Lab};

use crate::{UNTIL_GO, distinct};

/// Fails if another running task on the node holds one of this task's GPUs.
const HOLD_GPUS: &str = "held=$(printf \"$HQT_NODE.%s \" ${CUDA_VISIBLE_DEVICES//,/ }); mkdir $held && \
    echo >>started && until [ $(wc -l <started) -ge $at_once ]; do sleep 0.02; done && rmdir $held";

#[test]
fn slurms_options_size_the_run_and_its_tasks() {
    let lab = Lab::slurm();
    lab.write("t", "echo $SLURM_CPUS_PER_TASK $(OMP_NUM_THREADS= nproc)\n");
    for (options, has, task) in [
        ("-n1", "1 node (1 CPU, 500.0 MiB), 1 at a time", "1 1\n"),
        ("-N2 -n4", "2 nodes (4 CPUs, 2.0 GiB), 4 at a time", "1 1\n"),
        (
            "-N2 -c2 --mem=300",
            "2 nodes (4 CPUs, 600.0 MiB), 2 at a time",
            "2 2\n",
        ),
        (
            "-N1 --exclusive -n1 --mem=1G",
            "1 node (1 CPU, 1.0 GiB), 1 at a time",
            "1 1\n",
        ),
        (
            "-N3 --ntasks-per-node=2 --mem-per-cpu=100",
            "3 nodes (6 CPUs, 600.0 MiB), 6 at a time",
            "1 1\n",
        ),
    ] {
        lab.ok(&format!(
            "srun {options} --hq-tasks=t --hq-fresh --hq-print"
        ))
        .says(has)
        .prints(task);
    }
    let cpus = lab.ok("sinfo -h -o %c").number();
    for options in ["-N1 --exclusive", "-N1 --exclusive -c1"] {
        lab.ok(&format!("srun {options} --hq-tasks=t --hq-fresh"))
            .says(&format!("({cpus} CPUs"));
        lab.ok(&format!(
            "sbatch -W -o log {options} --hq-tasks=t --hq-fresh; cat log"
        ))
        .shows(&format!("({cpus} CPUs"));
    }
}

#[test]
fn another_jobs_cpus_and_gpus_are_left_alone() {
    let lab = Lab::with(&Cluster {
        gpus: 3,
        ..Cluster::default()
    });
    let show = "echo $(grep Cpus_allowed_list /proc/self/status | cut -f2) $CUDA_VISIBLE_DEVICES";
    let other = lab.start(&format!(
        "srun -w n1 --gres=gpu:1 sh -c '{show} >other; {UNTIL_GO}'"
    ));
    lab.until_lines("other", 1);
    lab.write("t", format!("#HQ --for i=1..20\n{show}\n"));
    lab.ok("srun -w n1 --gres=gpu:2 --hq-tasks=t")
        .says("(1 CPU, 2 GPUs");
    let theirs = lab.lines("other").remove(0);
    let (their_cpus, their_gpus) = theirs.split_once(' ').unwrap();
    for ours in lab.ok("hqt cat t").lines() {
        let (our_cpus, our_gpus) = ours.split_once(' ').unwrap();
        assert_ne!(our_cpus, their_cpus);
        assert_ne!(our_gpus, their_gpus);
    }
    lab.write("go", "");
    other.finish().exits(0);
}

#[test]
fn every_gpu_is_used_and_none_is_held_twice() {
    for without_plugin in [false, true] {
        let lab = Lab::with(&Cluster {
            gpus: 2,
            without_plugin,
            ..Cluster::default()
        });
        lab.write(
            "t",
            format!("#HQ --for i=1..16 --env at_once=4\n{HOLD_GPUS}\n"),
        );
        for options in [
            "-N2 -n4 --gpus-per-task=1",
            "-N2 -n4 --gres=gpu:2",
            "-N2 --exclusive --gpus-per-node=2",
        ] {
            let commands = if without_plugin {
                [
                    format!("hqt run t --slurm='{options}'"),
                    format!("salloc {options} hqt run t"),
                ]
            } else {
                [
                    format!("srun {options} --hq-tasks=t"),
                    format!("sbatch -W {options} --hq-tasks=t"),
                ]
            };
            for command in commands {
                lab.ok(&format!("rm -rf t.hq started; {command}"));
                let gpus = lab.column("t", "gpus");
                let nodes = lab.column("t", "node");
                let used: std::collections::BTreeSet<_> =
                    gpus.split(' ').zip(nodes.split(' ')).collect();
                assert_eq!(used.len(), 4, "{command}: {used:?}");
                assert_eq!(
                    distinct(&lab.list("t"), "gpus"),
                    ["[0]", "[1]"],
                    "{command}"
                );
            }
        }
    }
}

#[test]
fn a_task_without_gpus_sees_none_and_an_unknown_place_is_said_once() {
    let lab = Lab::with(&Cluster {
        gpus: 2,
        ..Cluster::default()
    });
    let show = "echo \"[${CUDA_VISIBLE_DEVICES-unset}]\"";
    lab.write(
        "t",
        format!("{show}\n#HQ --gpus=2\n{show}\n#HQ --gpus=3\n{show}\n"),
    );
    let run = lab
        .run("srun -N3 --gres=gpu:2 --hq-tasks=t --hq-print")
        .exits(1)
        .prints("[]\n[0,1]\n");
    run.says("needs 3 GPUs; the largest node has 2")
        .says_times("cannot learn which CPUs", 1);
    lab.run("CUDA_VISIBLE_DEVICES=0,1 srun --hq-tasks=t --hq-fresh")
        .exits(1)
        .says("the largest node has 0");
}

#[test]
fn nodes_of_a_run_may_differ() {
    let lab = Lab::slurm();
    lab.write("t", "#HQ --for i=1..10 --cpus=2\ntrue\n");
    lab.ok("srun -N2 -n3 --hq-tasks=t").says("2 nodes (3 CPUs");
    assert_eq!(distinct(&lab.list("t"), "node").len(), 1);
}

#[test]
fn a_task_that_fits_no_node_or_no_time_fails_at_once_with_both_numbers() {
    let lab = Lab::slurm();
    lab.write("t", "#HQ --mem=4000\ntrue\n#HQ --time-request=2h\ntrue\n#HQ --time-request=1m --mem=3851\ntrue\n");
    let run = lab.run("srun -N2 --mem=3851 -t 30 --hq-tasks=t").exits(1);
    run.says("needs 4000M of memory; the largest node has 3851M")
        .says("needs 2h of time; the allocation has ");
    assert_eq!(lab.column("t", "state"), "failed failed succeeded");
}
