//! A task sees what a plain batch script with the same options would, but for its share of the node.

use hqt_tests::parity::{ALL_WAYS, Case, check, give_user_a_login};
use hqt_tests::{Cluster, Lab};

/// Each row has the options, the user's variables, and the number of tasks and of CPUs for each.
fn check_rows(lab: &Lab, rows: &[(&str, &str, usize, usize)]) {
    for &(options, variables, tasks, cpus) in rows {
        let case = Case {
            options,
            variables,
            tasks,
            cpus,
        };
        check(lab, &case, &ALL_WAYS);
    }
}

fn with_gpus() -> Lab {
    Lab::with(&Cluster {
        gpus: 2,
        shards: 4,
        ..Cluster::default()
    })
}

#[test]
fn under_options_for_cpus() {
    check_rows(
        &Lab::slurm(),
        &[
            ("-N2 -n4", "", 4, 1),
            ("-N2 -c2 --mem=300", "", 2, 2),
            (
                "--ntasks-per-node=2 -N1",
                "SLURM_ACCOUNT=lab SLURM_TIME_FORMAT=%s",
                2,
                1,
            ),
        ],
    );
}

#[test]
fn under_each_kind_of_export() {
    let lab = Lab::slurm();
    give_user_a_login(&lab);
    check_rows(
        &lab,
        &[
            ("--export=NONE", "", 1, 1),
            ("-N2 --export=MINE,GIVEN=1", "", 2, 1),
            ("", "SBATCH_EXPORT=NONE SLURM_EXPORT_ENV=NONE", 1, 1),
            ("--export=ALL,GIVEN=1", "", 1, 1),
        ],
    );
}

#[test]
fn under_options_for_gpus() {
    check_rows(
        &with_gpus(),
        &[
            ("-N1 -n2 --gpus-per-task=1", "", 2, 1),
            ("-N1 -n2 --gres=gpu:2 --gpu-bind=single:1", "", 2, 1),
            ("--exclusive -n2 -c1 --gpus-per-task=1", "", 2, 1),
            ("-N1 --gpus=1 --cpus-per-gpu=2", "", 1, 2),
            ("-N1 --gpus=1 --ntasks-per-gpu=2", "", 2, 1),
        ],
    );
}

#[test]
fn under_shards_and_variables_for_gpus() {
    check_rows(
        &with_gpus(),
        &[
            ("--gres=shard:1", "", 1, 1),
            ("-N1 -n2", "SBATCH_GRES=gpu:2 SLURM_GRES=gpu:2", 2, 1),
            (
                "-N1 -n2",
                "SBATCH_GPUS_PER_NODE=2 SLURM_GPUS_PER_NODE=2",
                2,
                1,
            ),
        ],
    );
}

#[test]
fn where_the_site_packs_nodes_and_has_a_task_prolog() {
    let lab = Lab::with(&Cluster {
        settings: "SelectTypeParameters=CR_Core_Memory,CR_Pack_Nodes\nTaskProlog=$LAB/work/prolog",
        ..Cluster::default()
    });
    lab.write(
        "prolog",
        "#!/bin/sh\necho print Hello; echo export OF_PROLOG=yes\n",
    );
    let cpus = lab.ok("sinfo -h -o %c").number() as usize;
    check_rows(&lab, &[("-N3 --exclusive", "", 3 * cpus, 1)]);
}
