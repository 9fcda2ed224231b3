//! `hqt plan`, on made-up machines and on recorded ones.

use hqt_tests::Lab;
use serde_json::Value;

fn numbers(list: &Value) -> Vec<u64> {
    let number = |entry: &Value| {
        entry
            .as_u64()
            .or_else(|| entry.as_str()?.parse().ok())
            .unwrap()
    };
    list.as_array().unwrap().iter().map(number).collect()
}

#[test]
fn the_plan_draws_the_machine_and_starts_nothing() {
    let lab = Lab::local();
    lab.write(
        "t",
        "#HQ --for i=1..9 --cpus=4\ntouch ran\n#HQ --cpus=17\ntrue\n",
    );
    lab.ok("lstopo-no-graphics --input 'pack:2 numa:1 core:4 pu:2' machine.xml");
    let plan = lab
        .ok("hqt plan t --topology=machine.xml")
        .says("needs 17 CPUs; the largest node has 16");
    plan.shows("10 tasks, of which 4 would start at once on 16 CPUs")
        .shows("  1       1     8-15  cc cc dd dd\n");
    let json = "{\"cpus\":[8,9,10,11],\"gpus\":[],\"id\":1,\"numa\":[1]}\n";
    lab.ok("hqt plan t --topology=machine.xml --cpuset=8-13 --json")
        .prints(json);
    lab.ok("echo touch ran | hqt plan -; test ! -e ran")
        .shows("1 would start at once on 2 CPUs");
    lab.run("hqt plan t --topology=t")
        .exits(2)
        .says("lstopo --of xml");
}

struct Recording {
    name: &'static str,
    /// For each GPU, the first of the CPUs that are closest to it.
    first_cpus: &'static [u64],
    /// How many CPUs in a row are closest to a GPU.
    width: u64,
}

const RECORDINGS: [Recording; 6] = [
    Recording {
        name: "eas-tioga",
        first_cpus: &[48, 56, 16, 24, 0, 8, 32, 40],
        width: 8,
    },
    Recording {
        name: "epyc-corona",
        first_cpus: &[6, 12, 30, 42],
        width: 6,
    },
    Recording {
        name: "coral-lassen",
        first_cpus: &[8, 8, 96, 96],
        width: 80,
    },
    Recording {
        name: "g4dnmetal",
        first_cpus: &[0, 0, 0, 0, 24, 24, 24, 24],
        width: 24,
    },
    Recording {
        name: "cts1-pascal",
        first_cpus: &[0, 0],
        width: 18,
    },
    Recording {
        name: "nvidiaDGX2",
        first_cpus: &[0, 0, 0, 0, 0, 0, 0, 0, 24, 24, 24, 24, 24, 24, 24, 24],
        width: 2,
    },
];

/// The recordings are those of mpibind's and hwloc's own tests, in the folder `HQT_TEST_MACHINES`.
#[test]
fn on_recorded_machines_every_gpu_task_is_beside_its_gpu() {
    let Some(folder) = std::env::var_os("HQT_TEST_MACHINES") else {
        return eprintln!("HQT_TEST_MACHINES is not set, so no recorded machine was tried");
    };
    let lab = Lab::local();
    lab.root(&format!("cp '{}'/*.xml .", folder.display()));
    lab.write("t", "#HQ --for i=1..500\ntrue\n");
    let plan = |machine: &str, options: &str| {
        lab.ok(&format!("hqt plan t --json --topology={machine} {options}"))
            .json()
    };
    for Recording {
        name: machine,
        first_cpus,
        width,
    } in RECORDINGS
    {
        let tasks = plan(&format!("{machine}.xml"), "--gpus=1");
        assert_eq!(
            tasks.len(),
            if width == 2 { 4 } else { first_cpus.len() },
            "{machine}"
        );
        for task in tasks {
            let first = first_cpus[numbers(&task["gpus"])[0] as usize];
            assert!(
                (first..first + width).contains(&numbers(&task["cpus"])[0]),
                "{machine}: {task}"
            );
        }
    }
    for machine in lab.ok("ls *.xml").lines() {
        let mut cpus: Vec<u64> = plan(&machine, "")
            .iter()
            .flat_map(|task| numbers(&task["cpus"]))
            .collect();
        cpus.sort_unstable();
        let allowed = lab.ok(&format!(
            "hwloc-calc -i {machine} --physical-output -I pu all | tr , '\\n' | sort -n"
        ));
        assert_eq!(
            cpus.iter().map(u64::to_string).collect::<Vec<_>>(),
            allowed.lines(),
            "{machine}"
        );
    }
}

#[test]
fn a_job_that_is_larger_than_this_machine_is_planned_on_a_node_of_its_size() {
    let lab = Lab::local();
    lab.write(
        "t",
        "#SBATCH -n4 -c16 --gpus-per-task=1 --mem=900G\n#HQ --for i=1..9 --mem=200G\ntrue\n",
    );
    lab.ok("hqt plan t")
        .shows("4 would start at once on 64 CPUs, 4 GPUs")
        .says("is made up")
        .says_times("would fail", 0);
    lab.ok("SBATCH_MEM_PER_NODE=500G hqt plan t")
        .shows("2 would start at once");
}
