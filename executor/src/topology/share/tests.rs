//! Tests of which part of a node is taken for ours.

use super::*;
use crate::topology::hwloc::Machine;

/// Two sockets of 18 cores; a core's threads are `n` and `n + 36`.
fn layout() -> Layout {
    Machine::synthetic("pack:2 [numa(memory=64GiB)] core:18 pu:2(indexes=2*36:1*2)")
        .unwrap()
        .layout()
}

fn step(variables: &[(&str, &str)], affinity: impl IntoIterator<Item = u32>) -> Evidence {
    Evidence {
        allotment: <_>::default(),
        variables: variables
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect(),
        affinity: affinity.into_iter().collect(),
        allowed: (0..72).collect(),
        cgroup_memory: None,
        step: Some(StepShape::default()),
    }
}

fn share_of(evidence: &Evidence) -> (Share, Vec<String>) {
    let mut notes = Vec::new();
    let share = evidence.share(&layout(), &mut notes);
    (share, notes.iter().map(Note::to_string).collect())
}

#[test]
fn the_share_is_the_union_of_the_ranks_masks() {
    let masks = [
        ("SLURM_CPU_BIND_TYPE", "mask_cpu:"),
        ("SLURM_CPU_BIND_LIST", "0x001000000001,0x004000000004"),
        ("SLURM_CPUS_ON_NODE", "4"),
    ];
    let (share, notes) = share_of(&step(&masks, [0, 36]));
    assert_eq!(share.cpus, [0, 2, 36, 38].into());
    assert_eq!(
        (share.cpu_limit, share.by_core, share.pinned, notes.len()),
        (4, false, true, 0)
    );
}

#[test]
fn cores_are_cpus_where_slurm_counts_them_so() {
    let (share, _) = share_of(&step(&[("SLURM_CPUS_ON_NODE", "36")], 0..72));
    assert_eq!(
        (share.cpus.len(), share.cpu_limit, share.by_core),
        (72, 36, true)
    );
}

#[test]
fn thirty_six_ranks_on_seventy_two_threads_use_thirty_six() {
    let ranks = (0..36)
        .map(|rank| rank.to_string())
        .collect::<Vec<_>>()
        .join(",");
    let mut evidence = step(
        &[("SLURM_CPUS_ON_NODE", "72"), ("SLURM_GTIDS", &ranks)],
        0..72,
    );
    evidence.step = Some(StepShape {
        cpus_per_rank: Some(1),
        one_thread_per_core: false,
    });
    let (share, _) = share_of(&evidence);
    assert_eq!(
        (share.cpus.len(), share.cpu_limit, share.by_core),
        (72, 36, false)
    );
}

#[test]
fn nomultithread_on_a_whole_node_gives_one_thread_of_every_core() {
    let variables = [
        ("SLURM_CPU_BIND_TYPE", "mask_cpu:"),
        ("SLURM_CPU_BIND_LIST", "0x1"),
        ("SLURM_CPUS_ON_NODE", "72"),
        ("SLURM_THREADS_PER_CORE", "1"),
    ];
    let (share, _) = share_of(&step(&variables, [0]));
    assert_eq!((share.cpus, share.cpu_limit), ((0..36).collect(), 36));
}

#[test]
fn a_narrow_mask_on_a_shared_node_is_not_widened() {
    let (share, notes) = share_of(&step(&[("SLURM_CPUS_ON_NODE", "8")], [3, 39]));
    assert_eq!(share.cpus, [3, 39].into());
    assert!(notes[0].contains("2 of the step's 8 CPUs"), "{notes:?}");
}

#[test]
fn an_unconfined_step_is_counted_but_not_pinned() {
    let (share, notes) = share_of(&step(&[("SLURM_CPUS_ON_NODE", "4")], 0..72));
    assert_eq!((share.cpu_limit, share.pinned), (4, false));
    assert!(notes[0].contains("not pinned"), "{notes:?}");
}

#[test]
fn a_mask_on_one_socket_offers_only_that_sockets_memory() {
    let evidence = Evidence {
        step: None,
        ..step(&[], 0..4)
    };
    assert_eq!(share_of(&evidence).0.memory, 64 << 30);
}

#[test]
fn memory_is_the_steps_within_its_cgroup() {
    let mut evidence = step(
        &[("SLURM_MEM_PER_CPU", "500"), ("SLURM_CPUS_ON_NODE", "4")],
        [0, 1, 36, 37],
    );
    assert_eq!(share_of(&evidence).0.memory, 2000 << 20);
    evidence.cgroup_memory = Some(1 << 30);
    assert_eq!(share_of(&evidence).0.memory, 1 << 30);
}

#[test]
fn a_part_of_a_gpu_from_slurm_counts_and_hip_narrows_rocr() {
    let listed = |id: &str| GpuClaim::Listed(vec![id.to_owned()]);
    let claim = |variables: &[(&str, &str)]| step(variables, [0]).gpu_claim(&[CUDA]);
    let mps = ("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "5");
    assert_eq!(
        claim(&[(CUDA, "1"), ("SLURM_SHARDS_ON_NODE", "5")]),
        listed("1")
    );
    assert_eq!(
        claim(&[(CUDA, "1"), mps, ("SLURM_STEP_GPUS", "1")]),
        listed("1")
    );
    assert_eq!(claim(&[(CUDA, "1"), mps]), GpuClaim::Listed(Vec::new()));
    let stacked = step(&[(ROCR, "4,6"), (HIP, "1")], [0]);
    assert_eq!(stacked.gpu_claim_on_own_node(&[ROCR, HIP]), listed("6"));
}

#[test]
fn only_gpus_that_are_known_to_be_ours_are_claimed() {
    let listed = |ids: &[&str]| GpuClaim::Listed(ids.iter().map(ToString::to_string).collect());
    let claim = |variables: &[(&str, &str)]| step(variables, [0]).gpu_claim(&[CUDA]);
    assert_eq!(
        claim(&[(CUDA, "3,MIG-a/1/0"), ("SLURM_GPUS_ON_NODE", "2")]),
        listed(&["3", "MIG-a/1/0"])
    );
    assert_eq!(claim(&[(CUDA, "0,1")]), listed(&[]));
    assert_eq!(claim(&[("SLURM_GPUS_ON_NODE", "2")]), GpuClaim::Counted(2));
    assert_eq!(claim(&[]), GpuClaim::Counted(0));
    let outside = |variables: &[(&str, &str)]| {
        Evidence {
            step: None,
            ..step(variables, [0])
        }
        .gpu_claim(&[CUDA])
    };
    assert_eq!(outside(&[]), GpuClaim::All);
    assert_eq!(outside(&[(CUDA, "1,1,-1,2")]), listed(&["1"]));
    assert_eq!(outside(&[(CUDA, "")]), listed(&[]));
}
