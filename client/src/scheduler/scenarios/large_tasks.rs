//! Small tasks never starve a large one, and a large one keeps no more idle than it needs.

use hqt_core::ids::{NodeId, TaskId};

use crate::scheduler::simulation::{GIB, Plan, World, machine, tasks};

/// Task 7 needs a whole node, when each of three nodes has one long task and one CPU free.
fn one_wide_task_among_small_ones() -> Plan {
    Plan::new([
        tasks(6).taking_in_turn(&[100.0, 1.0]),
        tasks(1).cpus(2),
        tasks(400),
    ])
}

#[test]
fn a_wide_task_empties_only_one_node() {
    let timed = Plan::new([
        tasks(6).taking_in_turn(&[100.0, 1.0]),
        tasks(1).cpus(2).time_request(10.0),
        tasks(400),
    ]);
    for plan in [
        one_wide_task_among_small_ones(),
        one_wide_task_among_small_ones().jobs(100),
        timed,
    ] {
        let mut world = World::new(plan, [machine(2); 3]);
        world.run_until(50.5);
        assert_eq!(world.idle_cpus(), 1);
        world.finish();
        assert!(world.started_at(7) < 100.1);
    }
}

#[test]
fn a_stream_of_short_tasks_does_not_starve_a_wide_one() {
    let small = || tasks(300).taking_in_turn(&[0.011, 0.017]);
    for plan in [
        Plan::new([small(), tasks(1).cpus(2), small()]),
        Plan::new([small(), tasks(1).cpus(2), small()]).jobs(5),
    ] {
        let mut world = World::new(plan, [machine(2)]);
        world.finish();
        assert!(world.started_at(301) < world.started_at(302));
    }
}

#[test]
fn tasks_of_one_gpu_do_not_starve_a_task_of_two_and_no_cpu_waits_with_it() {
    let plan = Plan::new([
        tasks(2).gpus(1).taking_in_turn(&[5.0, 20.0]),
        tasks(1).gpus(2),
        tasks(10).gpus(1).taking(7.0),
        tasks(100).taking(3.0),
    ]);
    let mut world = World::new(plan, [machine(4).gpus(2)]);
    world.run_until(10.0);
    assert_eq!(world.idle_cpus(), 0);
    world.finish();
    assert!(world.started_at(3) < 20.1 && world.started_at(3) < world.started_at(4));
}

#[test]
fn a_task_that_waits_for_memory_keeps_only_its_own_cpu_idle() {
    let plan = Plan::new([tasks(2).memory(10 * GIB).taking(50.0), tasks(200)]);
    let mut world = World::new(plan, [machine(4)]);
    world.run_until(10.5);
    assert_eq!(world.idle_cpus(), 1);
    world.finish();
    assert!(world.started_at(2) < 50.1);
}

#[test]
fn tasks_of_one_licence_do_not_starve_a_task_of_three() {
    let small = |count| tasks(count).licences(1).taking_in_turn(&[1.0, 2.3, 3.7]);
    let plan = Plan::new([small(3), tasks(1).licences(3), small(30), tasks(1)]).licences(3);
    let mut world = World::new(plan, [machine(4)]);
    world.finish();
    assert_eq!(world.start_order()[..5], [1, 2, 3, 35, 4]);
}

#[test]
fn a_reserved_task_starts_on_any_node_that_has_room_first() {
    let mut world = World::new(one_wide_task_among_small_ones(), [machine(2); 3]);
    world.run_until(10.5);
    world.join(machine(2));
    world.run_until(10.6);
    assert!(world.started_at(7) < 10.6);
    assert_eq!(world.idle_cpus(), 0);
}

#[test]
fn a_reservation_moves_to_a_node_whose_tasks_end_sooner() {
    let plan = Plan::new([
        tasks(4).taking_in_turn(&[1000.0, 1.0, 2.0, 3.3]),
        tasks(1).cpus(2),
        tasks(100).taking(2.0),
    ]);
    let mut world = World::new(plan, [machine(2); 2]);
    world.run_until(1.5);
    assert_eq!(world.scheduler.reserved(NodeId(1)), [TaskId(5)]);
    world.run_until(10.5);
    assert!(world.started_at(5) < 4.1);
    assert_eq!(world.idle_cpus(), 0);
}

#[test]
fn a_higher_priority_takes_the_cpu_and_the_licence_that_a_reservation_holds() {
    let plan = Plan::new([
        tasks(1).taking(100.0),
        tasks(1).cpus(2).licences(1),
        tasks(5),
    ])
    .licences(1);
    let mut world = World::new(plan, [machine(2)]);
    world.run_until(5.0);
    world.add(tasks(1).priority(1).licences(1));
    world.finish();
    assert_eq!(world.start_order()[..3], [1, 8, 2]);
}

#[test]
fn a_node_is_no_longer_emptied_for_a_task_that_it_has_no_time_for() {
    let plan = Plan::new([
        tasks(1).taking(100.0),
        tasks(1).cpus(2).time_request(180.0),
        tasks(1),
    ]);
    let mut world = World::new(plan, [machine(2).until(200.0)]);
    world.run_until(50.0);
    assert!((20.0..20.1).contains(&world.started_at(3)));
}

#[test]
fn a_licence_is_no_longer_saved_for_a_task_that_the_node_has_no_time_for() {
    let one = tasks(1).licences(1);
    let plan = Plan::new([
        one.clone().taking(100.0),
        tasks(1).licences(2).time_request(180.0),
        one,
    ])
    .licences(2);
    let mut world = World::new(plan, [machine(2).until(200.0)]);
    world.run_until(50.0);
    assert!((20.0..20.1).contains(&world.started_at(3)));
}

#[test]
fn cancelling_a_reserved_task_frees_its_node() {
    let mut world = World::new(one_wide_task_among_small_ones(), [machine(2); 3]);
    world.run_until(10.5);
    assert_eq!(world.cancel(7..=7), 1);
    world.run_until(10.6);
    assert_eq!(world.idle_cpus(), 0);
}
