//! Which task goes first, and that none waits beside a CPU that it could use.

use hqt_core::ids::{NodeId, TaskId};
use hqt_core::task::Resources;
use hqt_core::workload::group::Wait;

use crate::scheduler::Effect;
use crate::scheduler::simulation::{GIB, Plan, World, machine, seconds, tasks};

#[test]
fn tasks_run_by_priority_and_then_in_file_order() {
    let plan = Plan::new([
        tasks(1).priority(-1),
        tasks(2),
        tasks(1).priority(5),
        tasks(1),
    ]);
    let mut world = World::new(plan, [machine(1)]);
    world.finish();
    assert_eq!(world.start_order(), [4, 2, 3, 5, 1]);
}

#[test]
fn a_consumer_runs_before_further_producers() {
    let plan = Plan::new([tasks(4), tasks(4).after(Wait::Each, 0)]);
    let mut world = World::new(plan, [machine(1)]);
    world.finish();
    // The next producer starts while the result of the last one is being stored.
    assert_eq!(world.start_order(), [1, 2, 5, 6, 3, 4, 7, 8]);
}

#[test]
fn a_gpu_task_goes_ahead_of_cpu_tasks_of_its_priority() {
    let plan = Plan::new([tasks(2), tasks(1).gpus(1)]);
    let mut world = World::new(plan, [machine(1).gpus(1)]);
    world.finish();
    assert_eq!(world.start_order(), [3, 1, 2]);
}

#[test]
fn only_a_node_with_short_tasks_is_given_a_queue() {
    let held_after_a_while = |duration: f64| {
        let mut world = World::new(Plan::new([tasks(400).taking(duration)]), [machine(2)]);
        world.run_until(duration * 20.5);
        let node = world.scheduler.node(NodeId(1)).unwrap();
        node.attempts().count() as u32 - node.started()
    };
    assert!(held_after_a_while(0.01) >= 2);
    assert_eq!(held_after_a_while(60.0), 0);
}

#[test]
fn long_tasks_that_end_together_earn_no_queue() {
    let mut world = World::new(Plan::new([tasks(40).taking(60.0)]), [machine(4)]);
    world.finish();
    assert!(world.effects.is_empty(), "{:?}", world.effects);
}

#[test]
fn the_backlog_has_the_tasks_that_more_nodes_would_start() {
    let plan = Plan::new([
        tasks(5).cpus(2),
        tasks(9).licences(1),
        tasks(7).cpus(8),
        tasks(3).after(Wait::Success, 0),
    ]);
    let world = World::new(plan.licences(4), []);
    let shape = Resources {
        cpus: 4,
        ..Resources::default()
    };
    let backlog = world
        .scheduler
        .backlog(|size| shape.covers(&size.each).then_some((size.each, 1)));
    assert_eq!((backlog.tasks, backlog.resources.cpus), (9, 14));
}

#[test]
fn short_tasks_never_wait_for_the_network() {
    let mut far = machine(2);
    far.latency = seconds(0.005);
    let mut world = World::new(Plan::new([tasks(400).taking(0.01)]), [far]);
    world.finish();
    assert!(world.now < seconds(2.1), "{:?}", world.now);
}

#[test]
fn tasks_that_fit_no_node_hide_none_that_do() {
    let oversized = (0..300).map(|extra| tasks(1).memory(100 * GIB + extra));
    let plan = Plan::new(oversized.chain([tasks(50)]));

    let mut world = World::new(plan.clone(), [machine(2)]);
    world.run_until(30.0);
    assert_eq!(world.scheduler.counts().succeeded, 50);

    let mut world = World::new(plan, [machine(2)]);
    world.scheduler.fail_unfit(world.now, None);
    let counts = world.finish();
    assert_eq!((counts.failed, counts.succeeded), (300, 50));
    assert_eq!(
        world.scheduler.causes().get(0).text,
        "needs 102400M of memory; the largest node has 16384M"
    );
}

#[test]
fn cpu_tasks_run_beside_hundreds_of_gpu_tasks_that_wait() {
    let on_gpu = (0..400).map(|extra| tasks(1).gpus(1).memory(GIB + extra));
    let plan = Plan::new(on_gpu.chain([tasks(5)]));
    let mut world = World::new(plan, [machine(2).gpus(1)]);
    world.run_until(6.0);
    assert!(world.started_at(405) < 4.1);
}

#[test]
fn a_small_task_is_found_behind_hundreds_that_lack_memory() {
    let large = (0..400).map(|extra| tasks(1).memory(10 * GIB + extra).taking(60.0));
    let plan = Plan::new(large.chain([tasks(1)]));
    let mut world = World::new(plan, [machine(4)]);
    world.run_until(2.0);
    assert_eq!(world.start_order(), [1, 401]);
}

#[test]
fn an_urgent_task_does_not_wait_behind_long_ones_while_others_run() {
    // Short tasks earn n1 a queue, and then two long ones fill it.
    let plan = Plan::new([
        tasks(22)
            .priority(6)
            .taking_in_turn(&[[0.01; 20].as_slice(), &[60.0, 60.0]].concat()),
        tasks(1).priority(5),
        tasks(200).taking(0.05),
    ]);
    let mut world = World::new(plan, [machine(2)]);
    world.run_until(0.15);
    assert_eq!(
        world
            .scheduler
            .node(NodeId(1))
            .unwrap()
            .attempts()
            .filter(|attempt| attempt.task == TaskId(23))
            .count(),
        1
    );

    world.join(machine(2));
    world.finish();
    assert!(world.started_at(23) < 0.5);
    assert!(world.effects.iter().any(
        |effect| matches!(effect, Effect::Recall(NodeId(1), tasks) if tasks.contains(&TaskId(23)))
    ));
}

#[test]
fn an_added_urgent_task_takes_the_next_cpu_that_any_node_frees() {
    let plan = Plan::new([tasks(30).taking_in_turn(&[60.0, 50.0, 10.0])]);
    let mut world = World::new(plan, [machine(1); 3]);
    world.run_until(5.0);
    world.add(tasks(1).priority(5));
    world.finish();
    assert_eq!(world.start_order()[3], 31);
}

#[test]
fn a_queued_task_moves_at_once_to_a_node_that_has_nothing_to_do() {
    let plan = Plan::new([tasks(10).taking(0.01), tasks(3).taking(60.0)]);
    let mut world = World::new(plan, [machine(1)]);
    world.run_until(0.12);
    world.join(machine(2));
    world.run_until(0.13);
    assert_eq!(world.idle_cpus(), 0);
}

#[test]
fn a_task_starts_only_where_the_allocation_has_time_for_it() {
    let plan = Plan::new([tasks(4).time_request(50.0).taking(30.0)]);
    let mut world = World::new(plan, [machine(1).until(60.0), machine(1)]);
    world.finish();
    assert_eq!((world.starts_on(1), world.starts_on(2)), (1, 3));
}

#[test]
fn a_longer_allocation_lets_waiting_tasks_start() {
    let mut world = World::new(
        Plan::new([tasks(1).time_request(50.0)]),
        [machine(1).until(10.0)],
    );
    world.run_until(5.0);
    assert!(world.starts.is_empty());
    world.node(1).machine.deadline = None;
    world.scheduler.set_deadline(NodeId(1), None);
    assert_eq!(world.finish().succeeded, 1);
}
