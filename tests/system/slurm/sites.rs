//! Settings and habits that sites have, and the administrator's own settings.

use hqt_tests::{Cluster, Lab};

const SHOW_GPUS: &str = "echo \"[$CUDA_VISIBLE_DEVICES]\"";

/// Returns the variable under which the stand-in for NVIDIA's library shows two GPUs.
fn with_nvml(lab: &Lab) -> &'static str {
    lab.bring_library("nvml", "libnvidia-ml.so.1");
    "LD_LIBRARY_PATH=$PWD"
}

#[test]
fn where_slurm_knows_no_gpus_a_whole_node_has_all_of_its_own() {
    let lab = Lab::slurm();
    let nvml = with_nvml(&lab);
    lab.write("t", format!("#HQ --gpus=2\n{SHOW_GPUS}\n"));
    let run = |options: &str| {
        lab.run(&format!(
            "{nvml} srun {options} --hq-tasks=t --hq-fresh --hq-print"
        ))
    };
    run("--exclusive").exits(0).prints("[0,1]\n");
    run("--exclusive -n1")
        .exits(0)
        .prints("[0,1]\n")
        .says("(1 CPU");
    run("-n1").exits(1).says("the largest node has 0");
    run("-n1 --hq-node-gpus=all").exits(0).prints("[0,1]\n");

    lab.write("t", SHOW_GPUS);
    run("-n1 --hq-node-gpus=1").exits(0).prints("[1]\n");
    run("--exclusive")
        .exits(0)
        .prints("[]\n")
        .says("the run has GPUs, but no task takes one");
    run("--hq-node-gpus=0,0")
        .exits(2)
        .says("it names a GPU twice");
}

#[test]
fn gpus_that_slurm_knows_are_not_taken_by_a_job_that_has_only_the_cpus() {
    let lab = Lab::with(&Cluster {
        gpus: 2,
        ..Cluster::default()
    });
    let nvml = with_nvml(&lab);
    lab.write("t", format!("#HQ --gpus=1\n{SHOW_GPUS}\n"));
    lab.run(&format!("{nvml} srun -N1 -n$(sinfo -h -o %c) --hq-tasks=t"))
        .exits(1)
        .says("the largest node has 0");
    let run = |options: &str| lab.run(&format!("{nvml} srun {options} --hq-tasks=t --hq-fresh"));
    run("--hq-node-gpus=all")
        .exits(1)
        .says("the largest node has 0");
    run("--gres=gpu:1 --hq-node-gpus=0,1")
        .exits(0)
        .says("--node-gpus is not met in full")
        .says("1 GPU");
}

#[test]
fn a_batch_job_has_the_gpus_that_come_with_its_whole_nodes() {
    let lab = Lab::with(&Cluster {
        gpus: 2,
        ..Cluster::default()
    });
    lab.write("t", format!("#HQ --gpus=2\n{SHOW_GPUS}\n"));
    for job in ["--hq-tasks=t", "--wrap='hqt run t'"] {
        lab.ok(&format!(
            "rm -rf t.hq; sbatch -N2 --exclusive {job} >&2; hqt wait t; hqt cat t"
        ))
        .prints("[0,1]\n");
    }
}

#[test]
fn a_step_is_not_killed_for_one_tasks_memory_unless_the_user_asks() {
    let lab = Lab::slurm();
    let of_executor = "grep -z ^SLURM_OOM_KILL_STEP /proc/$PPID/environ | tr -d '\\0'";
    lab.write(
        "t",
        format!("echo $({of_executor}) ${{SLURM_OOM_KILL_STEP-unset}}\n"),
    );
    lab.ok("srun --hq-tasks=t --hq-print")
        .prints("SLURM_OOM_KILL_STEP=0 unset\n");
    lab.ok("SLURM_OOM_KILL_STEP=1 srun --hq-tasks=t --hq-print --hq-fresh")
        .prints("SLURM_OOM_KILL_STEP=1 unset\n");
    // The site's setting needs cgroups. Under it, Slurm sets the variable as the second job does.
    for in_job in [
        "sbatch --hq-tasks=t",
        "sbatch --wrap='SLURM_OOM_KILL_STEP=1 hqt run t'",
    ] {
        lab.ok(&format!("rm -r t.hq; {in_job} >&2; hqt wait t; hqt cat t"))
            .prints("SLURM_OOM_KILL_STEP=0 unset\n");
    }
}

#[test]
fn sruns_less_usual_options_mean_what_they_do_to_srun() {
    let lab = Lab::slurm();
    lab.write("t", "echo new\n");
    lab.ok("echo old >out; srun -Q -o out --open-mode=append --hq-tasks=t --hq-print --hq-quiet; cat out")
        .prints("old\nnew\n");
    lab.ok(
        "SLURM_STDOUTMODE=other srun --hq-tasks=t --hq-print --hq-quiet --hq-fresh >&2; cat other",
    )
    .prints("new\n");
    lab.ok("SLURM_CPUS_PER_TASK=2 srun -n1 --hq-tasks=t --hq-fresh")
        .says("(2 CPUs");
    lab.ok("srun -n1 -c2 srun --exclusive -n1 -c1 --hq-tasks=t --hq-fresh --hq-print")
        .says("(1 CPU")
        .prints("new\n");
}

#[test]
fn the_element_that_has_its_arrays_id_knows_its_own_time_limit() {
    let lab = Lab::slurm();
    lab.write("t", "#HQ --time-request=2h\ntrue\n");
    lab.write(
        "job",
        "#!/bin/sh\nhqt run t --dir=run.$SLURM_ARRAY_TASK_ID\n",
    );
    lab.ok("sbatch --array=1-2 -t 30 job");
    for element in [1, 2] {
        lab.run(&format!("hqt wait run.{element}")).exits(1);
        lab.ok(&format!("hqt why run.{element} 1"))
            .shows("needs 2h of time");
    }
}

#[test]
fn a_tmpdir_that_does_not_exist_is_passed_over() {
    let lab = Lab::slurm();
    lab.write("t", "#HQ --scratch\ndirname $HQ_TASK_DIR\n");
    for command in ["hqt run t", "srun --hq-tasks=t", "sbatch --hq-tasks=t"] {
        lab.ok(&format!(
            "rm -rf t.hq; TMPDIR=/gone/job {command} >&2; hqt wait t; hqt cat t"
        ))
        .prints("/tmp\n");
    }
}

#[test]
fn the_settings_file_counts_with_and_without_the_plugin_whose_line_wins() {
    let lab = Lab::with(&Cluster {
        site: "max-output=2K",
        ..Cluster::default()
    });
    lab.write(
        "conf",
        "\u{feff}# Ours\r\nmax-output = 1K  # small\r\n\r\nsync-interval=2s\r\n",
    );
    lab.root(
        "mkdir $LAB/{etc,changes}; cp conf $LAB/etc/hq-tasks.conf; \
         mount -t overlay -o lowerdir=$LAB/etc:/etc none /etc",
    );
    lab.write("t", "seq 10000\n");
    for (command, bytes) in [
        ("hqt run t", 1024),
        ("srun --hq-tasks=t", 2048),
        ("HQT_CONF=/dev/null hqt run t", 48_894),
    ] {
        let kept = lab.ok(&format!("rm -rf t.hq; {command}; hqt cat t | wc -c"));
        assert_eq!(kept.number(), bytes, "{command}");
    }
    lab.ok("srun --hq-settings")
        .shows("sync-interval=2s, from /etc/hq-tasks.conf\nmax-output=2K, from plugstack.conf");

    lab.write("wrong", "\nmax-output=1x\n");
    lab.run("HQT_CONF=wrong hqt run t")
        .exits(2)
        .says("wrong")
        .says("`max-output=1x` is wrong");
    lab.run("HQT_CONF=missing hqt run t")
        .exits(2)
        .says("missing: cannot be read");
    lab.run("HQT_CONF=wrong hqt doctor")
        .exits(1)
        .shows("`max-output=1x` is wrong");
}

#[test]
fn doctor_fails_where_a_users_job_would() {
    for (site, message) in [
        ("hqt=/nonexistent", "cannot run /nonexistent"),
        (
            "max-output=1x",
            "`max-output=1x` in plugstack.conf is wrong",
        ),
        ("mpi=nosuch", "Slurm has no MPI plugin called nosuch"),
        ("spool=/proc/%u", "a run through srun --hq-tasks has failed"),
    ] {
        let lab = Lab::with(&Cluster {
            site,
            ..Cluster::default()
        });
        lab.run("hqt doctor --slurm=-N2").exits(1).shows(message);
    }
}

#[test]
fn doctor_shows_the_settings_minds_no_task_prolog_and_leaves_nothing() {
    let lab = Lab::with(&Cluster {
        site: "spool=$LAB/tmp/spool",
        settings: "TaskProlog=$LAB/work/prolog",
        ..Cluster::default()
    });
    lab.write("prolog", "#!/bin/sh\necho print Welcome\n");
    lab.ok("hqt doctor --slurm=-N2")
        .shows("/tmp/spool, from plugstack.conf")
        .shows("a task has run through srun --hq-tasks");
    lab.ok("ls -A . $LAB/tmp/spool | grep -v : | xargs")
        .prints("prolog\n");
}
