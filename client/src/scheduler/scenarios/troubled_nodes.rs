//! Nodes that are silent, cannot store their results, or are lost.

use std::collections::HashMap;

use hqt_core::ids::{NodeId, TaskId};
use hqt_core::ledger::decision::Setbacks;

use crate::scheduler::simulation::{Plan, World, machine, tasks};
use crate::scheduler::{Departure, Effect, Service};

fn recalls_from(world: &World, node: u32) -> usize {
    let is_recall = |effect: &&Effect| matches!(effect, Effect::Recall(id, _) if id.0 == node);
    world.effects.iter().filter(is_recall).count()
}

#[test]
fn an_unanswered_recall_stops_no_other() {
    let plan = Plan::new([tasks(100).taking(0.01), tasks(20).taking(60.0)]);
    let mut world = World::new(plan, [machine(1); 2]);
    world.run_until(0.2);
    world.node(1).is_frozen = true;
    world.run_until(5.0);
    assert_eq!((recalls_from(&world, 1), recalls_from(&world, 2)), (1, 1));

    world.join(machine(32));
    world.run_until(5.1);
    assert!((101..=120).all(|task| world.started_at(task) < 5.1));
}

#[test]
fn a_suspended_node_returns_its_queue_and_gets_nothing_until_it_is_resumed() {
    let mut world = World::new(Plan::new([tasks(600).taking(0.01)]), [machine(1); 2]);
    world.run_until(0.5);
    world.scheduler.suspend(NodeId(1));
    world.run_until(0.6);
    let node = world.scheduler.node(NodeId(1)).unwrap();
    assert!(node.is_idle() && node.service() == Service::Unavailable);

    let starts = world.starts_on(1);
    world.run_until(2.0);
    assert_eq!(world.starts_on(1), starts);
    world.scheduler.resume(NodeId(1));
    world.finish();
    assert!(world.starts_on(1) > starts);
}

#[test]
fn a_suspended_node_is_not_kept_for_a_wide_task() {
    let plan = Plan::new([
        tasks(4).taking_in_turn(&[100.0, 1.0]),
        tasks(1).cpus(2),
        tasks(400),
    ]);
    let mut world = World::new(plan, [machine(2); 2]);
    world.run_until(5.0);
    world.scheduler.suspend(NodeId(1));
    world.run_until(7.0);
    assert_eq!(world.scheduler.reserved(NodeId(2)), [TaskId(5)]);
}

#[test]
fn a_node_that_stores_nothing_takes_few_tasks_which_count_as_running_once_it_is_withheld() {
    let mut world = World::new(Plan::new([tasks(200).taking(0.5)]), [machine(2); 2]);
    world.node(2).has_hung_disk = true;
    world.run_until(100.0);
    assert!(world.scheduler.has_started_all());
    assert_eq!(world.scheduler.counts().running, 0);

    world.scheduler.suspend(NodeId(2));
    let counts = world.scheduler.counts();
    assert_eq!(
        (counts.running, counts.waiting, counts.succeeded),
        (16, 0, 184)
    );

    world.node(2).has_hung_disk = false;
    assert_eq!(world.finish().succeeded, 200);
}

#[test]
fn what_a_removed_node_stores_never_counts() {
    let mut world = World::new(Plan::new([tasks(2).taking(10.0)]), [machine(1); 2]);
    world.run_until(1.0);
    world.remove(NodeId(1), Departure::Unexpected);
    world.run_until(15.0);
    assert_eq!(world.nodes[&NodeId(1)].disk.len(), 1);
    assert_eq!(world.scheduler.counts().succeeded, 1);
    assert_eq!(world.replay().counts().succeeded, 1);
    assert_eq!(world.finish().succeeded, 2);
}

#[test]
fn a_task_fails_with_the_third_node_that_is_lost_under_it() {
    let outcome_of = |departure| {
        let mut world = World::new(Plan::new([tasks(1).taking(10.0)]), [machine(1); 4]);
        for node in 1..=3 {
            world.run_until(f64::from(node));
            world.remove(NodeId(node), departure);
        }
        world.finish()
    };
    assert_eq!(outcome_of(Departure::Unexpected).failed, 1);
    assert_eq!(outcome_of(Departure::Expected).succeeded, 1);
}

#[test]
fn retries_and_lost_nodes_count_on_from_earlier_jobs() {
    let plan = Plan::new([tasks(1).taking(10.0), tasks(1).failing().retries(3)]);
    let mut world = World::new(plan, [machine(1); 2]);
    world.scheduler.restore(HashMap::from([
        (
            TaskId(1),
            Setbacks {
                retries: 0,
                lost_nodes: 2,
                shortages: 0,
            },
        ),
        (
            TaskId(2),
            Setbacks {
                retries: 2,
                lost_nodes: 0,
                shortages: 0,
            },
        ),
    ]));
    world.run_until(1.0);
    world.remove(NodeId(1), Departure::Unexpected);
    assert_eq!(world.finish().failed, 2);
    assert_eq!(world.start_order(), [1, 2, 2]);
}
