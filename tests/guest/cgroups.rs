//! Slurm with `proctrack/cgroup` and `task/cgroup`.

use hqt_tests::parity::{self, ALL_WAYS, Case, Way};
use hqt_tests::{Cluster, Lab};

use crate::{SHOW, together, with_nvml};

/// One cluster serves for all of these, since it is slow to start here.
#[test]
fn under_cgroups() {
    let lab = Lab::with(&Cluster {
        gpus: 2,
        with_cgroups: true,
        with_host_names: true,
        ..Cluster::default()
    });
    the_share_is_the_steps(&lab);
    every_task_may_open_its_gpu(&lab);
    tasks_divide_what_a_plain_script_has_and_lie_beside_their_gpus(&lab);
    each_rank_has_its_own_gpu_and_what_lies_beside_it(&lab);
    the_kernel_kills_a_task_and_not_the_executor(&lab);
    a_cancelled_batch_job_keeps_its_grace_period(&lab);
    a_look_alike_job_runs_out_of_memory_as_a_real_one_does(&lab);
}

fn the_share_is_the_steps(lab: &Lab) {
    for (options, at_once, expected) in [
        (
            "-n2 -c2 -m block:block",
            2,
            "[] 0-1 prefer:0,[] 2-3 prefer:1",
        ),
        (
            "--exclusive -c4",
            2,
            "[] 0-3 prefer (many):0-1,[] 4-7 prefer (many):2-3",
        ),
        ("-n2 --hint=nomultithread", 2, "[] 0 prefer:0,[] 2 prefer:1"),
        (
            "--exclusive --hint=nomultithread",
            4,
            "[] 0 prefer:0,[] 2 prefer:1,[] 4 prefer:2,[] 6 prefer:3",
        ),
    ] {
        lab.write(
            "t",
            format!("#HQ --for i=1..{at_once}\n{SHOW}; {}\n", together(at_once)),
        );
        let run = lab.ok(&format!(
            "rm -rf started t.hq; srun -w n1 --mem=400 {options} --hq-tasks=t --hq-print | sort"
        ));
        assert_eq!(
            run.says(&format!("400.0 MiB), {at_once} at a time"))
                .lines()
                .join(","),
            expected
        );
    }
}

/// No driver is behind the devices, so one that may be opened answers that it does not exist.
fn every_task_may_open_its_gpu(lab: &Lab) {
    let open = "cat $LAB/slurm/gpu$CUDA_VISIBLE_DEVICES 2>&1 | grep -q 'No such device'";
    lab.write(
        "t",
        format!("#HQ --for i=1..2\n{SHOW}; {}; {open}\n", together(2)),
    );
    let options = "-w n1 --mem=400 --exclusive -n2 -c2 --gpus-per-task=1";
    for command in [
        format!("sbatch -W {options} --hq-tasks=t"),
        format!("salloc {options} hqt run t"),
    ] {
        let run = lab.ok(&format!(
            "{}; rm -rf started t.hq; {command} >&2; hqt cat t | sort",
            with_nvml()
        ));
        run.prints("[0] 6-7 prefer:3\n[1] 2-3 prefer:1\n");
    }
}

fn tasks_divide_what_a_plain_script_has_and_lie_beside_their_gpus(lab: &Lab) {
    let nvml = with_nvml();
    let case = |options, cpus| Case {
        options,
        variables: nvml.trim_start_matches("export "),
        tasks: 2,
        cpus,
    };
    let whole_node = case("-w n1 --mem=400 --exclusive -n2 -c2 --gpus-per-task=1", 2);
    for task in parity::check(lab, &whole_node, &ALL_WAYS).iter().flatten() {
        let beside_gpu = if task.gpus.contains("0") {
            [6, 7]
        } else {
            [2, 3]
        };
        assert_eq!(task.cpus, beside_gpu.into());
    }
    for part_of_node in [
        case("-w n1 --mem=400 -n2 --gres=gpu:2 --gpu-bind=single:1", 1),
        case("-w n1 --mem=400 --gpus=2 --cpus-per-gpu=2", 2),
    ] {
        parity::check(lab, &part_of_node, &[Way::Srun, Way::Sbatch]);
    }
}

fn each_rank_has_its_own_gpu_and_what_lies_beside_it(lab: &Lab) {
    lab.bring_mpi_programs();
    let open = "cat $LAB/slurm/gpu$CUDA_VISIBLE_DEVICES 2>&1 | grep -q 'No such device'";
    lab.write(
        "rank",
        format!("#!/bin/bash\n{open} && {SHOW} && exec \"$@\" >/dev/null\n"),
    );
    lab.write(
        "t",
        "#HQ --ranks=4 --cpus=2 --gpus=1 --mpi=pmi2\nsrun ./rank ./mpich 4\n\
         #HQ --ranks=2 --cpus=2 --gpus=1 --mpi=pmix\nsrun ./rank ./openmpi 2\n",
    );
    let run = "srun -N2 --mem=600 --exclusive --gpus-per-node=2 --hq-tasks=t --hq-fresh --hq-print";
    lab.ok(&format!(
        "{}; OMPI_MCA_pml=ob1 {run} | sort | uniq -c | xargs",
        with_nvml()
    ))
    .prints("3 [0] 6-7 prefer:3 3 [1] 2-3 prefer:1\n");
}

fn a_look_alike_job_runs_out_of_memory_as_a_real_one_does(lab: &Lab) {
    lab.bring("tests/rigs/differential");
    let real = lab
        .ok("./differential memory")
        .shows("OUT_OF_MEMORY")
        .text();
    lab.ok("srun -n2 --mem=600 --hq-pack ./differential memory")
        .prints(format!("{real}\n"));
}

fn the_kernel_kills_a_task_and_not_the_executor(lab: &Lab) {
    lab.write("t", "#HQ --name=a\ndd if=/dev/zero of=/dev/null bs=300M count=1\n#HQ --after-any=a\necho alive\n");
    let run = lab
        .run("srun -w n1 --mem=100 --hq-tasks=t --hq-fresh --hq-print")
        .exits(1);
    run.prints("alive\n")
        .says("1 failed: out of memory: killed by the kernel");
}

fn a_cancelled_batch_job_keeps_its_grace_period(lab: &Lab) {
    lab.write(
        "t",
        "trap 'sleep 1; echo tidy; exit 1' TERM; echo >waiting; setsid sleep 1000 & while :; do sleep 1; done\n",
    );
    let job = lab
        .ok("sbatch --parsable -o log --mem=400 --hq-tasks=t --hq-fresh --hq-grace=25s")
        .number();
    lab.until_lines("waiting", 1);
    lab.run(&format!("scancel {job}; hqt wait t")).exits(3);
    lab.ok("hqt cat t").prints("tidy\n");
    lab.until("grep -q '0 succeeded, 1 waiting' log");
    lab.until_no_process_is_left();
}
