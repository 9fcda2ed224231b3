//! MPI tasks, with Debian's Open MPI and MPICH.

use hqt_tests::{Cluster, Lab};

const RUN: &str = "srun -N3 --exclusive --hq-tasks=t";
/// The programs that `rigs/ranks.c` is built into, each with the plugin that it needs.
const MPIS: [(&str, &str); 2] = [("openmpi", "pmix"), ("mpich", "pmi2")];

fn lab_with(cluster: Cluster<'_>) -> Lab {
    let lab = Lab::with(&Cluster {
        with_host_names: true,
        ..cluster
    });
    lab.bring_mpi_programs();
    // The nodes are one machine, and have no fabric.
    lab.ok("mkdir .openmpi; printf 'pml=ob1\nbtl=self,tcp\nbtl_tcp_if_include=lo\nmpi_yield_when_idle=1\n' >.openmpi/mca-params.conf");
    lab
}

fn lab() -> Lab {
    lab_with(Cluster::default())
}

#[track_caller]
fn assert_nothing_is_left(lab: &Lab) {
    lab.until("[ -z \"$(squeue --steps --noheader)\" ]");
    lab.until_no_process_is_left();
}

/// A line of `rigs/ranks.c`.
#[derive(Debug)]
struct Rank {
    task: u32,
    node: String,
    cpus: String,
    time: std::ops::Range<f64>,
}

fn ranks(lab: &Lab) -> Vec<Rank> {
    let read = |line: &str| {
        let fields: Vec<&str> = line.split(' ').collect();
        Rank {
            task: fields[0].parse().unwrap(),
            node: fields[2].to_owned(),
            cpus: fields[3].to_owned(),
            time: fields[5].parse().unwrap()..fields[6].parse().unwrap(),
        }
    };
    lab.ok("hqt cat t")
        .lines()
        .iter()
        .map(|line| read(line))
        .collect()
}

#[test]
fn mpirun_and_a_program_without_a_launcher_stay_in_their_task() {
    let lab = lab();
    let mut file = String::new();
    for (mpi, _) in MPIS {
        file += &format!(
            "#HQ --cpus=1 --for i=1..2\n./{mpi} 1\nmpirun.{mpi} ./{mpi} 1\nsrun ./{mpi} 1\n"
        );
        file += &format!("#HQ --cpus=2\nmpirun.{mpi} -n 2 ./{mpi} 2\n");
    }
    lab.write("t", file);
    lab.ok(RUN);
    let tasks = lab.list("t");
    let ranks = ranks(&lab);
    assert_eq!(ranks.len(), 16);
    for rank in ranks {
        let task = &tasks[rank.task as usize - 1];
        assert_eq!(task["node"], rank.node);
        assert_eq!(task["cpus"].to_string(), format!("[{}]", rank.cpus));
    }
}

#[test]
fn an_mpirun_that_ends_leaves_the_session_folder_for_those_that_start() {
    let lab = lab();
    // Open MPI 5 has no such folder.
    lab.write("t", "folder=$(mpirun.openmpi -n 1 sh -c 'echo ${OMPI_MCA_orte_top_session_dir:-/}') && test -d \"$folder\"\n");
    lab.ok("srun --hq-tasks=t");
    lab.ok("find $TMPDIR -name 'ompi.*'").prints("");
}

#[test]
fn an_ensemble_of_mixed_width_runs_among_small_tasks_and_no_cpu_is_held_twice() {
    let lab = lab();
    let small = "t=$EPOCHREALTIME; while read -r key cpus; do [[ $key = Cpus_allowed_list: ]] && \
                 echo $HQ_TASK_ID 0 $HQT_NODE $cpus [] $t $EPOCHREALTIME; done </proc/self/status; true";
    let mut file = String::new();
    for (mpi, plugin) in MPIS.into_iter().cycle().take(10) {
        // Open MPI 5 now and then hangs in `MPI_Init`. See docs/mpi.md.
        let retries = if mpi == "openmpi" {
            "--retries=4 --time-limit=20s"
        } else {
            ""
        };
        file += &format!(
            "#HQ --for n=2..6 --ranks={{n}} --mpi={plugin} {retries} --env round={}\n",
            file.len()
        );
        file += &format!(
            "srun ./{mpi} $HQT_RANKS\n#HQ --for i=1..50\n: {}; {small}\n",
            file.len()
        );
    }
    lab.write("t", file);
    lab.ok(RUN).says("550 succeeded");

    let ranks = ranks(&lab);
    assert_eq!(ranks.len(), 10 * (2 + 3 + 4 + 5 + 6) + 500);
    for (index, one) in ranks.iter().enumerate() {
        assert!(one.cpus.parse::<u32>().is_ok(), "{one:?}");
        for other in &ranks[..index] {
            let overlap = one.time.start < other.time.end && other.time.start < one.time.end;
            assert!(
                !overlap || (&one.node, &one.cpus) != (&other.node, &other.cpus),
                "{one:?} {other:?}"
            );
        }
    }
    for task in lab.list("t") {
        let nodes = task["ranks"].as_u64().unwrap_or(1).div_ceil(2);
        assert_eq!(
            task["nodes"].as_array().unwrap().len() as u64,
            nodes,
            "{task}"
        );
    }
}

#[test]
fn a_rank_that_aborts_hangs_or_outgrows_its_memory_fails_its_task_alone() {
    let lab = lab();
    let mut file = String::new();
    for (mpi, plugin) in MPIS {
        let options = format!("#HQ --nodes=3 --mpi={plugin} --mem=200M");
        file += &format!("{options}\nsrun ./{mpi} 3 abort\nsrun ./{mpi} 3 grow\nsrun ./{mpi} 3\n");
        file += &format!("{options} --time-limit=3s\nsrun ./{mpi} 3 hang\n");
    }
    file += "#HQ --after-any=last\nsqueue --steps --noheader | wc -l >steps; pgrep -cx 'openmpi|mpich' >left; true\n";
    lab.write(
        "t",
        file.replacen(
            "--mpi=pmi2 --mem=200M --time",
            "--name=last --mpi=pmi2 --mem=200M --time",
            1,
        ),
    );
    lab.run(&format!("{RUN} --hq-trust-nodes --hq-jobs=1"))
        .exits(1)
        .says("3 succeeded, 6 failed");
    for tasks in lab.list("t").chunks_exact(4) {
        let cause = |index: usize| {
            tasks[index]["cause"]
                .as_str()
                .unwrap_or_default()
                .to_lowercase()
        };
        // Open MPI 5 aborts without a word.
        assert!(
            cause(0).contains("mpi_abort") || cause(0).contains("failed first"),
            "{}",
            cause(0)
        );
        assert_eq!(tasks[0]["exit_code"], 7);
        assert_eq!(cause(1), "out of memory: over its --mem of 200m");
        assert_eq!(cause(3), "over its time limit of 3s");
    }
    lab.ok("hqt why t 2")
        .shows("rank 2 on n")
        .shows("failed first: out of memory");
    // Only the executors' own step was there when the next task started.
    lab.ok("cat steps left").prints("1\n0\n");
    assert_nothing_is_left(&lab);
}

#[test]
fn when_a_line_and_its_rank_outgrow_their_memory_only_together_the_larger_is_named() {
    let lab = lab();
    lab.write(
        "hold",
        "#!/bin/sh\n[ \"$1\" = line ] || [ \"$SLURM_PROCID\" = 0 ] || exec sleep 600
dd if=/dev/zero bs=$2 count=1 | { head -c 1 >$1; sleep 600; }\n",
    );
    // Four processes share these pages, which count once.
    lab.write(
        "share.pl",
        "$held = 'x'; $held x= 70_000_000; fork; fork; mkdir 'shared'; sleep 600\n",
    );
    lab.write(
        "t",
        "#HQ --nodes=2 --mpi=none --mem=200M
./hold line 70M & until [ -s line ]; do sleep 0.1; done; srun ./hold rank 160M
perl share.pl & until [ -d shared ]; do sleep 0.1; done; srun ./hold rank 160M\n",
    );
    lab.run(RUN).exits(1);
    for task in [1, 2] {
        lab.ok(&format!("hqt why t {task}"))
            .shows("rank 0 on n")
            .shows("failed first: out of memory");
    }
}

#[test]
fn a_lost_node_reruns_the_task_whether_it_led_or_followed() {
    for rank in [0, 2] {
        let lab = lab();
        lab.write(
            "t",
            "#HQ --ranks=4 --mpi=pmi2\nsrun ./mpich 4 wait go >>ranks\n",
        );
        let run = lab.start(RUN);
        lab.until_lines("ranks", 4);
        let lost = &lab
            .ok(&format!("awk '$2 == {rank} {{ print $3 }}' ranks"))
            .lines()[0];
        lab.ok(&format!(
            "for pid in $(pgrep -f '^hqt executor'); do ! grep -qzx SLURMD_NODENAME={lost} /proc/$pid/environ || kill -9 $pid; done"
        ));
        lab.until_lines("ranks", 8);
        lab.ok("pgrep -cx mpich; touch go").prints("4\n");
        run.finish().exits(0).says("1 succeeded");
        assert!(!lab.column("t", "nodes").contains(lost));
        assert_eq!(lab.column("t", "attempts"), "2");
    }
}

#[test]
fn ranks_get_their_grace_period_and_the_run_continues() {
    let lab = lab();
    // Slurm signals each process by itself too, so a rank's `sleep` can die before the rank has its TERM.
    lab.write(
        "rank",
        "#!/bin/bash\n[ -e go ] && exec echo done\ntrap 'sleep $((SLURM_PROCID % 2)); echo saved; : >saved.$HQ_TASK_ID.$SLURM_PROCID; exit 1' TERM\n\
         echo >>started\nwhile :; do sleep 0.2; done\n",
    );
    lab.write("t", "#HQ --ranks=3 --mpi=none --for i=1..3\nsrun ./rank\n");
    let job = lab
        .ok("sbatch --parsable -N3 --exclusive -o log --hq-tasks=t --hq-jobs=1 --hq-grace=20s")
        .number();
    lab.until_lines("started", 3);
    lab.until("hqt status t | grep -q 'Task 1 (3 ranks) runs on n., n.'");
    lab.ok("hqt cancel t 1");
    lab.until_lines("started", 6);
    lab.run(&format!("scancel {job}; hqt wait t")).exits(3);
    lab.ok("hqt cat t 1 | xargs; ls saved.* | wc -l")
        .prints("saved saved saved\n6\n");
    assert_nothing_is_left(&lab);

    lab.ok(&format!("touch go; {RUN}")).says("3 succeeded");
    lab.ok("hqt cat t | uniq -c | xargs").prints("9 done\n");
}

#[test]
fn a_warning_reaches_every_rank_once_and_their_use_is_counted() {
    let lab = lab();
    lab.write(
        "rank",
        "#!/bin/bash\nif [ $HQ_INSTANCE_ID = 0 ]; then trap 'sleep $SLURM_PROCID; echo $SLURM_PROCID >>warned; exit 99' USR1; sleep 1000 & wait; fi\n\
         echo $OMP_NUM_THREADS $(ulimit -s) $(umask) $HQT_NODE $(cat $HQT_NODE_DIR/staged)\n\
         [ $SLURM_PROCID != 2 ] || { ulimit -St 1; bash -c 'while :; do :; done'; true; } 2>/dev/null\n",
    );
    lab.write(
        "t",
        "#HQ --nodes=3 --cpus=2 --mpi=none --warn=USR1@55s --time-limit=1m --again-on-exit=99\n\
         #HQ --node-setup='echo staged >$HQT_NODE_DIR/staged'\nulimit -s 4321; umask 027; srun ./rank\n",
    );
    lab.ok(RUN);
    lab.ok("sort warned | xargs; hqt cat t | sort | xargs")
        .prints("0 1 2\n2 4321 0027 n1 staged 2 4321 0027 n2 staged 2 4321 0027 n3 staged\n");
    // The kernel holds the limit against clock ticks, which overstate a process that shares its CPU.
    let seconds = lab.list("t")[0]["cpu_seconds"].as_f64().unwrap();
    assert!(seconds >= 0.5, "{seconds}");
}

#[test]
fn a_request_that_can_never_fit_fails_at_once_with_both_numbers() {
    let lab = lab();
    lab.write("t", "#HQ --nodes=4\ntrue\n");
    lab.run(RUN)
        .exits(2)
        .says("4 nodes, and Slurm's options give at most 3");
    lab.write("t", "#HQ --nodes=2 --cpus=all --mpi=none\nsrun -N $SLURM_NNODES -n4 printenv HQ_CPUS | sort | uniq -c | wc -l\n");
    lab.ok(&format!("{RUN} --hq-print")).prints("2\n");
    lab.write("t", "#HQ --ranks=7\ntrue\n#HQ --ranks=2 --mpi=none\nsrun -n3 true\n#HQ --cpus=all\necho $HQ_CPUS\n");
    lab.run(RUN)
        .exits(1)
        .says("needs room for 7 ranks in one allocation; the largest has room for 6")
        .says("it asks for 3 ranks, and the task has 2");
    assert_eq!(lab.list("t")[2]["cpus"].as_array().unwrap().len(), 2);
}

#[test]
fn a_plugin_must_be_named_by_the_task_the_user_or_the_site() {
    let lab = lab();
    lab.write("t", "#HQ --ranks=2\nsrun ./mpich 2\n");
    lab.run(RUN).exits(2).says("t:2").says("MpiDefault=none");
    lab.ok("echo mpi=pmi2 >site; HQT_CONF=site hqt run t --slurm=-n2");
    lab.ok("SLURM_MPI_TYPE=pmi2 sbatch -W -n2 --hq-tasks=t --hq-fresh");
    lab.write("t", "#HQ --cpus=2\nsrun -n2 ./mpich 2\n");
    lab.run(RUN).exits(1).says("MpiDefault=none");

    let lab = lab_with(Cluster {
        settings: "MpiDefault=pmi2",
        ..Cluster::default()
    });
    lab.write("t", "#HQ --ranks=3\nsrun ./mpich 3\n");
    lab.ok(RUN);
}

#[test]
fn a_plain_srun_stays_in_its_task_and_makes_no_step() {
    let lab = Lab::slurm();
    lab.write(
        "t",
        "srun -n1 -c1 --cpu-bind=q -o out.%t printenv HQT_NODE SLURM_STEPID HQ_CPUS && echo $HQT_NODE 0 $HQ_CPUS | diff - <(xargs <out.0)\n\
         srun --overlap -N3 -n3 printenv SLURMD_NODENAME | sort | xargs\n",
    );
    lab.ok(&format!("{RUN} --hq-print")).prints("n1 n2 n3\n");
}

#[test]
fn a_job_that_a_task_makes_has_slurms_own_srun() {
    let lab = Lab::slurm();
    lab.write("t", "salloc -Q -N2 -n2 -w n2,n3 env -u SLURM_CPUS_PER_TASK srun -N2 -n2 printenv SLURMD_NODENAME | sort | xargs\n");
    lab.ok("srun -w n1 --hq-tasks=t --hq-print")
        .prints("n2 n3\n");
}

#[test]
fn the_limit_on_steps_stops_the_run_and_fails_no_task() {
    let lab = Lab::with(&Cluster {
        settings: "MaxStepCount=4",
        ..Cluster::default()
    });
    lab.write("t", "#HQ --ranks=6 --mpi=none --for i=1..5\nsrun true\n");
    lab.run(RUN)
        .exits(3)
        .says("MaxStepCount")
        .says_times("failed", 0);
    lab.ok(RUN).says("5 succeeded");
}

#[test]
fn a_pool_asks_for_as_many_nodes_as_a_task_needs_or_says_why_it_cannot() {
    for settings in ["EnforcePartLimits=ALL", "EnforcePartLimits=NO"] {
        let lab = Lab::with(&Cluster {
            settings,
            ..Cluster::default()
        });
        lab.write(
            "t",
            "#HQ --mpi=none --ranks=6\nsrun printenv HQT_NODE\n#HQ --nodes=9\ntrue\n",
        );
        lab.run("hqt run t --allocations=1 --slurm=--exclusive")
            .exits(1)
            .says("tasks need 9 nodes in one job, which Slurm refuses")
            .says("1 succeeded, 1 failed");
        lab.ok("hqt cat t 1 | sort -u | xargs").prints("n1 n2 n3\n");
        lab.ok("hqt why t 2")
            .shows("needs 9 nodes in one job, which Slurm refuses");
    }
}

#[test]
fn without_slurm_srun_and_mpirun_both_start_the_ranks() {
    let lab = Lab::local();
    lab.bring_mpi_programs();
    for (mpi, _) in MPIS {
        lab.write(
            "t",
            format!("#HQ --ranks=2\nsrun ./{mpi} 2\nmpirun.{mpi} -n $HQT_RANKS ./{mpi} 2\n"),
        );
        lab.ok(&format!("mkdir -p bin; echo 'exec mpiexec.{mpi} \"$@\"' | sed '1i#!/bin/sh' >bin/mpiexec; chmod +x bin/mpiexec; PATH=$PWD/bin:$PATH hqt run t --fresh"));
        let ranks = ranks(&lab);
        assert!(
            ranks[0].cpus != ranks[1].cpus && !ranks[0].cpus.contains(','),
            "{ranks:?}"
        );
    }
    lab.write("t", "mpirun.openmpi -n 2 ./openmpi 2\n");
    lab.ok("hqt run t --fresh");
    lab.write("t", "#HQ --ranks=2 --mpi=none\nsrun sh -c 'test $SLURM_PROCID = 0 && exec sleep 1000; exit 5'\n");
    lab.run("hqt run t --fresh")
        .exits(1)
        .says("rank 1 on")
        .says("exit status 5");
    lab.until_no_process_is_left();
}

#[test]
fn the_example_runs_as_it_is() {
    let lab = lab();
    lab.bring("examples/mpi");
    // The clean Debian has no compiler.
    if lab.run("command -v mpicc").status == 0 && lab.run("command -v cc").status == 0 {
        lab.ok("cd mpi; srun -N3 --exclusive --hq-tasks=tasks.txt --hq-print")
            .shows("2 ranks, 1000 steps: 3.141593");
    }
    lab.ok("hqt plan mpi/tasks.txt").shows("4 tasks");
}

#[test]
fn a_line_that_names_the_steps_id_has_it() {
    let lab = Lab::slurm();
    lab.write("t", "echo $SLURM_STEP_ID\necho \"$SLURM_STEP_ID\" | cat\n");
    lab.ok("srun --hq-tasks=t --hq-print").prints("0\n0\n");
}

#[test]
fn mpirun_without_a_number_starts_all_of_a_tasks_ranks_and_hostname_is_each_nodes_own() {
    let lab = lab();
    let mut file = String::new();
    for (mpi, _) in MPIS {
        file += &format!(
            "#HQ --ranks=2\nmpirun.{mpi} ./{mpi} 2\n#HQ --nodes=3\nmpirun.{mpi} ./{mpi} 3\n"
        );
    }
    file += "#HQ --nodes=3 --mpi=none\nsrun bash -c '[ $HOSTNAME = $HQT_NODE ]'\n";
    lab.write("t", file);
    lab.ok(&format!("HOSTNAME=login {RUN}"));
    assert_eq!(ranks(&lab).len(), 10);
}
