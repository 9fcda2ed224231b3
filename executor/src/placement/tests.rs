//! Tests of where tasks are placed.

use super::*;
use crate::topology::hwloc::Machine;
use crate::topology::layout::{Gpu, Location};

/// A machine with a GPU beside each of the given ranges of cores.
fn placer(description: &str, gpus: &[std::ops::Range<usize>]) -> Placer {
    let layout = Machine::synthetic(description).unwrap().layout();
    let gpu = |(id, cores): (u64, &std::ops::Range<usize>)| Gpu {
        id: id.to_string(),
        location: Some(Location {
            cores: cores.clone(),
            path: vec![100 + id / 2, id],
        }),
    };
    let share = Share {
        gpus: (0..).zip(gpus).map(gpu).collect(),
        ..Share::of_cpus(&layout, &layout.cpus())
    };
    Placer::new(&layout, &share)
}

fn need(cpus: u32, gpu_thousandths: u32) -> Resources {
    Resources {
        cpus,
        gpus: Gpus(gpu_thousandths),
        memory: 0,
    }
}

fn near(placer: &mut Placer, need: Resources) -> Placement {
    placer
        .place(&need, Affinity::Near, &Reservation::default())
        .unwrap()
}

fn strict(placer: &mut Placer, need: Resources) -> Option<Placement> {
    placer.place(&need, Affinity::Strict, &Reservation::default())
}

#[test]
fn a_socket_sized_task_gets_a_gpu_of_that_socket_whatever_the_gpu_order() {
    let order = [7, 2, 5, 0, 3, 6, 1, 4];
    let mut placer = placer(
        "pack:2 numa:4 core:16 pu:1",
        &order.map(|node| node * 16..node * 16 + 16),
    );
    for _ in 0..2 {
        let place = near(&mut placer, need(64, 1000)).place;
        let socket = order[place.gpus[0].parse::<usize>().unwrap()] as u32 / 4;
        assert_eq!(
            place.cpus,
            (socket * 64..socket * 64 + 64).collect::<Vec<_>>()
        );
        assert_eq!(place.numa, (socket * 4..socket * 4 + 4).collect::<Vec<_>>());
    }
}

#[test]
fn a_task_that_outgrows_its_gpus_node_spares_the_other_gpus_cpus() {
    let mut placer = placer("pack:1 numa:4 core:4 pu:1", &[0..4, 4..8]);
    let first = near(&mut placer, need(8, 1000)).place;
    let second = near(&mut placer, need(8, 1000)).place;
    assert_eq!((first.numa, second.numa), (vec![0, 2], vec![1, 3]));
}

#[test]
fn single_cpus_fill_cores_first_and_larger_tasks_get_whole_cores() {
    let mut placer = placer("pack:1 core:4 pu:2", &[]);
    assert_eq!(near(&mut placer, need(2, 0)).place.cpus, [0, 1]);
    let singles: Vec<u32> = (0..6)
        .map(|_| near(&mut placer, need(1, 0)).place.cpus[0])
        .collect();
    assert_eq!(singles, [2, 4, 6, 3, 5, 7]);
}

#[test]
fn small_tasks_pack_together_and_leave_a_domain_for_a_large_one() {
    let mut placer = placer("pack:2 l3:2 core:4 pu:1", &[]);
    for cpus in [1, 2, 1, 3] {
        near(&mut placer, need(cpus, 0));
    }
    assert_eq!(
        near(&mut placer, need(8, 0)).place.cpus,
        (8..16).collect::<Vec<_>>()
    );
}

#[test]
fn cpu_tasks_keep_away_from_an_idle_gpu() {
    let mut placer = placer("pack:2 numa:1 core:4 pu:1", std::slice::from_ref(&(0..4)));
    assert!((0..4).all(|_| near(&mut placer, need(1, 0)).place.numa == [1]));
}

#[test]
fn quarters_share_one_gpu_and_pairs_share_a_bridge() {
    let mut placer = placer("pack:1 core:16 pu:1", &[0..16, 0..16, 0..16, 0..16]);
    assert!((0..4).all(|_| near(&mut placer, need(1, 250)).place.gpus == ["0"]));
    assert_eq!(near(&mut placer, need(1, 2000)).place.gpus, ["2", "3"]);
}

#[test]
fn strict_waits_where_near_takes_what_is_free() {
    let mut placer = placer("pack:2 numa:1 core:4 pu:1", &[]);
    let first = near(&mut placer, need(3, 0));
    let _second = near(&mut placer, need(3, 0));
    assert!(strict(&mut placer, need(2, 0)).is_none());
    let spread = near(&mut placer, need(2, 0));
    assert_eq!(spread.place.numa, [0, 1]);
    placer.release(first);
    assert_eq!(strict(&mut placer, need(2, 0)).unwrap().place.numa, [0]);
}

#[test]
fn strict_never_binds_a_task_to_less_memory_than_it_asked_for() {
    let mut placer = placer("pack:2 [numa(memory=8GiB)] core:4 pu:1", &[]);
    let sized = |gibibytes: u64| Resources {
        memory: gibibytes << 30,
        ..need(1, 0)
    };
    let large = strict(&mut placer, sized(12)).unwrap();
    assert_eq!(large.place.numa, [0, 1]);
    placer.release(large);
    assert_eq!(strict(&mut placer, sized(5)).unwrap().place.numa, [0]);
    assert_eq!(strict(&mut placer, sized(5)).unwrap().place.numa, [1]);
    assert!(strict(&mut placer, sized(5)).is_none());
}
