//! Job arrays and the look-alikes, beside real Slurm.

use hqt_tests::{Cluster, Lab};

const SCRIPT: &str = r#"#!/bin/bash -l
#SBATCH --array=1-3,10%2
#SBATCH -c 2 --mem=200M -t 10 -p all
#SBATCH -J sum -o logs/%x_%2a.out -e logs/%a.err

module use "$HOME/modules"
module load tool
scratch=$TMPDIR/job.$SLURM_JOB_ID
mkdir "$scratch" || exit
echo "$TOOL $SLURM_JOB_NAME $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE"
echo "$SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT, $SLURM_ARRAY_TASK_MIN to $SLURM_ARRAY_TASK_MAX" >&2
srun seq "$SLURM_ARRAY_TASK_ID" >"$scratch/numbers"
srun -o 'logs/%a.step' sh -c 'test $SLURM_JOB_ID = '"$SLURM_JOB_ID"' && wc -l' <"$scratch/numbers"
mkdir "$HOME/running/$SLURM_JOB_ID"; sleep 0.2; ls "$HOME/running" | wc -l >>"$HOME/at-once"; rmdir "$HOME/running/$SLURM_JOB_ID"
"#;

#[test]
fn an_array_script_gives_the_same_files_as_under_sbatch() {
    let lab = Lab::slurm();
    lab.ok("mkdir -p running modules/tool {real,ours}/logs; echo 'setenv(\"TOOL\", \"1.0\")' >modules/tool/1.0.lua");
    for folder in ["real", "ours"] {
        lab.write(&format!("{folder}/job.sh"), SCRIPT);
    }
    lab.ok("cd real; sbatch --wait job.sh; rm ../at-once");
    lab.ok("cd ours; sbatch --wait -N3 --exclusive --hq-tasks=job.sh");
    // Slurm's srun says so if its step had to wait, such as for the CPUs of the step before.
    lab.ok("diff -r -I '^srun: .*[Ss]tep creat' real/logs ours/logs");
    lab.ok("cat ours/logs/{sum_10.out,10.*}; sort -n at-once | tail -n1 | grep -q '^[12]$'")
        .prints("1.0 sum 2 200\n10 of 4, 1 to 10\n10\n");
    lab.ok("hqt cat ours/job.sh SLURM_ARRAY_TASK_ID=3")
        .prints("1.0 sum 2 200\n");
    lab.ok("squeue -h -t all -n sum -o %K | grep -c N/A")
        .prints("1\n");
}

#[test]
fn fifty_thousand_elements_are_one_job_and_continue_after_a_stop() {
    let lab = Lab::slurm();
    lab.write("job.sh", "#!/bin/sh\n#SBATCH --array=1-50000%500\n[ $SLURM_ARRAY_TASK_ID != 2000 -o -e go ] || { : >reached; sleep 1000; }\n[ $((SLURM_ARRAY_TASK_ID % 15000)) != 0 ] || : >at-$SLURM_ARRAY_TASK_ID\necho $SLURM_ARRAY_TASK_ID $SLURM_JOB_ID $SLURM_ARRAY_JOB_ID\n");
    let job = lab
        .ok("sbatch --parsable -N2 --exclusive --hq-tasks=job.sh")
        .number();
    lab.until("[ -e reached ]");
    lab.run(&format!("scancel {job}; hqt wait job.sh")).exits(3);
    let done = lab.status("job.sh")["tasks"]["succeeded"].as_u64().unwrap();
    let rest = lab.start("touch go; sbatch --wait -N2 --exclusive --hq-tasks=job.sh");
    // Beside the other tests, all of them can take longer than one wait may.
    for element in [15_000, 30_000, 45_000] {
        lab.ok(&format!("until [ -e at-{element} ]; do sleep 1; done"));
    }
    rest.finish().exits(0).says(&format!("{done} kept, 0 new"));
    lab.ok("hqt cat job.sh | awk '$1 == NR && $2 - $1 + 1 == $3 && (NR == 1 || $3 == array) { right++; array = $3 } END { print right }'")
        .prints("50000\n");
    // Slurm may have forgotten the first job by now, but not how many it has had.
    lab.ok("sbatch --parsable --hold --wrap true").prints("3\n");
}

#[test]
fn the_script_sizes_an_element_and_the_command_line_the_allocation() {
    let lab = Lab::with(&Cluster {
        settings: "PartitionName=other Nodes=ALL",
        ..Cluster::default()
    });
    lab.write("job.sh", "#!/bin/sh\n#SBATCH -a 0-99%3 -p other -n2 --mem=100 -t 30\nsrun --overlap sh -c 'echo $SLURM_JOB_PARTITION $SLURM_PROCID $((SLURM_JOB_ID == HQT_SLURM_JOB_ID))' | sort | xargs\n");
    for command in ["sbatch --hq-tasks=job.sh", "srun --hq-tasks=job.sh"] {
        lab.run(command)
            .exits(2)
            .says("such as: -n6 -c1 --mem-per-cpu=50M -t 17:00:00");
    }
    lab.ok("srun -n2 --hq-tasks=job.sh --hq-array=7 --hq-print")
        .prints("other 0 0 other 1 0\n");
    lab.ok("sbatch --wait -n2 --array=7,8 --hq-tasks=job.sh --hq-real-job-id")
        .says("1 kept, 1 new");
    lab.ok("hqt cat job.sh 2; squeue -h -t all -o %P")
        .prints("other 0 1 other 1 1\nother\nother\n");
}

#[test]
fn elements_run_again_for_other_arguments_exports_and_bounds_that_they_read() {
    let lab = Lab::slurm();
    lab.write(
        "job.sh",
        "#!/bin/sh\n#SBATCH -a 1\necho $1 $x $SLURM_ARRAY_TASK_COUNT\n",
    );
    let submit = |options: &str, word: &str| {
        lab.ok(&format!(
            "sbatch -W -n1 -o 'out.%a' {options} --hq-tasks=job.sh {word} >&2; cat out.1"
        ))
    };
    submit("", "job.sh").prints("job.sh 1\n");
    submit("", "test").prints("test 1\n");
    submit("--export=ALL,x=y", "test").prints("test y 1\n");
    submit("--export=ALL,x=y -a 1-2", "test").prints("test y 2\n");
    submit("--export=NONE", "test").prints("test 1\n");
}

#[test]
fn the_example_runs_as_it_is() {
    let lab = Lab::slurm();
    lab.bring("examples/array/.");
    lab.ok("sbatch --wait -N2 --exclusive --hq-tasks=job.sh >&2; cat logs/squares_20.out")
        .prints("400\n");
}

#[test]
fn the_look_alikes_answer_as_slurms_own_commands_do() {
    // Each has a cluster of its own, and they wait side by side for a limit of one minute.
    let cluster = Cluster {
        settings: "FirstJobId=5000000",
        ..Cluster::default()
    };
    let labs = [Lab::with(&cluster), Lab::with(&cluster)];
    let commands = [
        "./differential",
        "srun -N3 --exclusive --hq-pack ./differential",
    ];
    let runs = [0, 1].map(|side| {
        labs[side].bring("tests/rigs/differential");
        labs[side].start(commands[side])
    });
    let [real, ours] = runs.map(|run| run.finish().exits(0).text());
    assert!(real.contains("late JobState=TIMEOUT"), "{real}");
    labs[0].write("real", real);
    labs[0].write("ours", ours);
    labs[0].ok("diff real ours");
}

#[test]
fn a_pool_serves_an_engine_and_hqt_in_a_job_never_gives_slurm_the_jobs_own_id() {
    let lab = Lab::slurm();
    lab.write("t", "echo $SLURM_JOB_ID\n");
    lab.write("engine", "#!/bin/bash\nsbatch -QW -o out --wrap 'hqt run t --quiet --print --slurm=--overlap'; cat out\n");
    lab.ok("hqt pack --allocations=1 --slurm=-n1 -- ./engine")
        .prints("1\n");
}

#[test]
fn the_sruns_of_a_job_spread_over_its_nodes_and_gpus_and_wait_for_room() {
    let lab = Lab::with(&Cluster {
        gpus: 2,
        with_host_names: true,
        ..Cluster::default()
    });
    lab.write(
        "hold",
        "#!/bin/sh
gpu=$HQT_NODE.$CUDA_VISIBLE_DEVICES; mkdir $gpu || exit; echo $gpu >>seen
until [ $(wc -l <seen) -ge $1 ]; do sleep 0.05; done; rmdir $gpu\n",
    );
    for (size, step, at_once, expected) in [
        ("-N2 -n4 --gpus-per-task=1", "", 4, "n.0 n.0 n.1 n.1\n"),
        ("-N1 -n2 --gres=gpu:2", "--gres=gpu:1", 2, "n.0 n.1\n"),
        ("-c2 --gres=gpu:2", "-c1 --gpus=1", 2, "n.0 n.1\n"),
    ] {
        lab.write(
            "job",
            format!(
                "#!/bin/bash\n#SBATCH --array=1 {size}
for i in {{1..6}}; do srun -N1 -n1 --exact {step} ./hold {at_once} & done; wait\n"
            ),
        );
        lab.ok("rm -f seen; srun -N2 -w n1,n2 --exclusive --gres=gpu:2 --hq-tasks=job --hq-fresh");
        assert_eq!(lab.lines("seen").len(), 6, "{size}");
        lab.ok("sort -u seen | sed s/n[12]/n/ | sort | xargs")
            .prints(expected);
    }
}

#[test]
fn scancel_stops_a_pack_whose_jobs_cannot_exclude_its_nodes() {
    let lab = Lab::slurm();
    lab.write("engine", "#!/bin/bash
sbatch -x 'n[1-2]' --wrap true 2>refusal; sbatch -x n3 --wrap 'touch started; sleep 1000'; sleep 1000 & wait\n");
    lab.ok("sbatch -w n1 -n2 --hq-dir=run --hq-pack ./engine");
    lab.until("[ -e started ]");
    lab.ok("cat refusal; scancel 1").shows("--exclude with n1");
    lab.run("hqt wait run").exits(3);
}
