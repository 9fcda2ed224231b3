//! Real tasks ask the kernel where they are.

use hqt_tests::Lab;

use crate::{SHOW, together, with_nvml};

/// What `count` tasks that run side by side show, sorted.
fn placed(lab: &Lab, count: u32, settings: &str, options: &str) -> Vec<String> {
    lab.write(
        "t",
        format!("#HQ --for i=1..{count}\n{SHOW}; {}\n", together(count)),
    );
    let run = format!("env {settings} taskset -c 0-7 hqt run t --fresh --quiet --print {options}");
    let shown = lab.ok(&format!("{}; rm -f started; {run} | sort", with_nvml()));
    assert_eq!(shown.errors, "");
    shown.lines()
}

#[test]
fn a_task_gets_the_cpus_and_memory_beside_its_gpu() {
    let lab = Lab::local();
    assert_eq!(
        placed(&lab, 2, "", "--gpus=1 --cpus=2"),
        ["[0] 6-7 prefer:3", "[1] 2-3 prefer:1"]
    );
    assert_eq!(
        placed(&lab, 2, "", "--gpus=1 --affinity=strict"),
        ["[0] 6 bind:3", "[1] 2 bind:1"]
    );
    let halves = [
        "[0] 6 prefer:3",
        "[0] 7 prefer:3",
        "[1] 2 prefer:1",
        "[1] 3 prefer:1",
    ];
    assert_eq!(placed(&lab, 4, "", "--gpus=0.5"), halves);
    assert_eq!(
        placed(&lab, 1, "", "--gpus=2 --cpus=4"),
        ["[0,1] 2-3,6-7 prefer (many):1,3"]
    );
}

#[test]
fn inherited_ids_are_handed_out_as_they_are() {
    let lab = Lab::local();
    assert_eq!(
        placed(&lab, 1, "CUDA_VISIBLE_DEVICES=1", "--gpus=1"),
        ["[1] 2 prefer:1"]
    );
    assert_eq!(
        placed(&lab, 1, "CUDA_VISIBLE_DEVICES=GPU-aaaa", "--gpus=1"),
        ["[GPU-aaaa] 6 prefer:3"]
    );
    let partitioned = [
        "[0] 6 prefer:3",
        "[MIG-cccccccc-0000] 2 prefer:1",
        "[MIG-dddddddd-1111] 3 prefer:1",
    ];
    assert_eq!(placed(&lab, 3, "NVML_MIG=1", "--gpus=1"), partitioned);
}

#[test]
fn tasks_without_gpus_take_distinct_cores_and_see_no_gpu() {
    let lab = Lab::local();
    assert_eq!(
        placed(&lab, 4, "", ""),
        [
            "[] 0 prefer:0",
            "[] 2 prefer:1",
            "[] 4 prefer:2",
            "[] 6 prefer:3"
        ]
    );
    assert_eq!(placed(&lab, 1, "", "--affinity=none"), ["[] 0-7 default"]);
}

#[test]
fn a_cpu_mask_offers_only_the_memory_beside_it() {
    let lab = Lab::local();
    lab.write("t", "true\n");
    let run = lab.run("taskset -c 2-3 hqt run t --mem=900M").exits(1);
    run.says("(2 CPUs")
        .says("needs 900M of memory; the largest node has ");
}
