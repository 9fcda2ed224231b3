//! A node on which everything fails costs only itself, and tasks that fail anywhere cost no node.

use hqt_core::ids::{NodeId, TaskId};
use hqt_core::ledger::Phase;
use hqt_core::task::Outcome;
use hqt_core::workload::group::Wait;

use crate::scheduler::simulation::{Plan, World, machine, seconds, tasks};
use crate::scheduler::{Departure, Effect, Service};

/// Three nodes of two CPUs, of which n2 breaks after `time`.
fn with_n2_breaking_at(time: f64, plan: Plan) -> World {
    let mut world = World::new(plan, [machine(2); 3]);
    world.run_until(time);
    world.node(2).is_broken = true;
    world
}

fn service(world: &World, node: u32) -> Service {
    world.scheduler.node(NodeId(node)).unwrap().service()
}

#[track_caller]
fn assert_only_n2_pays(world: &mut World) {
    let counts = world.finish();
    assert_eq!(counts.succeeded, counts.total, "{counts:?}");
    assert_eq!(world.set_aside(), [2]);
    assert!(world.scheduler.causes().earliest_first().is_empty());
}

#[test]
fn a_node_that_breaks_in_the_middle_is_named_and_its_failures_run_elsewhere() {
    let mut world = with_n2_breaking_at(5.05, Plan::new([tasks(1000).taking(0.1)]));
    assert_only_n2_pays(&mut world);

    let failed_there = world.scheduler.node(NodeId(2)).unwrap().failed() as usize;
    let is_about_right = |count: &usize| (failed_there / 2..=failed_there).contains(count);
    assert!(
        world
            .effects
            .iter()
            .any(|effect| matches!(effect, Effect::SetAside(_, count) if is_about_right(count)))
    );
}

#[test]
fn its_failures_skip_no_dependant() {
    for wait in [Wait::Success, Wait::Each] {
        let plan = Plan::new([
            tasks(500).taking(0.1),
            tasks(500).taking(0.01).after(wait, 0),
        ]);
        assert_only_n2_pays(&mut with_n2_breaking_at(2.05, plan));
    }
}

#[test]
fn a_node_that_is_broken_from_the_start_is_found_although_the_first_tasks_are_long() {
    let mut world = with_n2_breaking_at(0.0, Plan::new([tasks(60).taking(100.0)]));
    world.run_until(50.0);
    assert_eq!(service(&world, 2), Service::Suspect);

    // The trials need not end: they outlast the failures, and the spare CPU gets work.
    world.run_until(106.0);
    assert_eq!(world.set_aside(), [2]);
    assert_eq!(world.idle_cpus(), 2);
    assert_only_n2_pays(&mut world);
}

#[test]
fn a_node_that_breaks_near_the_end_is_found() {
    assert_only_n2_pays(&mut with_n2_breaking_at(
        2.05,
        Plan::new([tasks(210).taking(0.1)]),
    ));
}

#[test]
fn a_late_success_from_before_the_break_does_not_speak_for_the_node() {
    let plan = Plan::new([
        tasks(6).taking_in_turn(&[100.0, 100.0, 50.0, 2.0]),
        tasks(50).taking(10.0),
    ]);
    assert_only_n2_pays(&mut with_n2_breaking_at(1.0, plan));
}

#[test]
fn two_broken_nodes_do_not_speak_for_each_other() {
    let mut world = with_n2_breaking_at(0.0, Plan::new([tasks(100).taking(20.0)]));
    world.node(3).is_broken = true;
    assert_eq!(world.finish().succeeded, 100);
    assert_eq!(world.set_aside().len(), 2);
}

#[test]
fn failures_are_tried_elsewhere_even_after_their_node_has_gone() {
    let mut world = with_n2_breaking_at(0.0, Plan::new([tasks(60).taking(100.0)]));
    world.run_until(10.0);
    world.remove(NodeId(2), Departure::Expected);
    assert_eq!(world.finish().succeeded, 60);
}

/// A sound n1 is busy with one long task, while a broken n2 gets `count` others.
fn with_failures_on_n2(count: u32, earlier_successes: u32) -> World {
    let plan = Plan::new([tasks(1).taking(100.0), tasks(earlier_successes + count)]);
    let mut world = World::new(plan, [machine(1); 2]);
    world.run_until(f64::from(earlier_successes) - f64::from(earlier_successes.min(1)) / 2.0);
    world.node(2).is_broken = true;
    world
}

#[test]
fn three_failures_in_a_row_are_tried_elsewhere_and_two_are_not() {
    assert_eq!(with_failures_on_n2(2, 0).finish().failed, 2);
    assert_eq!(with_failures_on_n2(3, 0).finish().failed, 0);
}

#[test]
fn a_node_without_a_success_is_named_from_its_sixth_failure() {
    for (failures, named) in [(4, vec![]), (5, vec![2])] {
        let mut world = with_failures_on_n2(failures, 0);
        assert_eq!(world.finish().failed, 0);
        assert_eq!(world.set_aside(), named, "{failures}");
    }
}

#[test]
fn a_node_with_successes_is_named_only_from_its_twentieth_failure() {
    for (failures, named) in [(8, vec![]), (19, vec![2])] {
        let mut world = with_failures_on_n2(failures, 5);
        assert_eq!(world.finish().failed, 0);
        assert_eq!(world.set_aside(), named, "{failures}");
    }
}

#[test]
fn sound_nodes_go_on_through_a_block_of_bad_tasks() {
    let plan = Plan::new([tasks(2).taking(1000.0), tasks(1000).failing(), tasks(40)]);
    let mut world = World::new(plan, [machine(2); 3]);
    world.run_until(15.0);
    assert_eq!(world.scheduler.counts().succeeded, 40);

    assert_eq!(world.finish().failed, 1000);
    assert!(world.set_aside().is_empty());
    assert!(world.starts.len() <= 1042 + 6);
}

#[test]
fn tasks_that_fail_on_every_node_run_once() {
    let mut world = World::new(Plan::new([tasks(300).failing()]), [machine(2); 3]);
    assert_eq!(world.finish().failed, 300);
    assert_eq!(world.starts.len(), 300);
}

#[test]
fn a_node_is_not_blamed_for_tasks_that_no_other_could_try() {
    let plan = Plan::new([tasks(20), tasks(300).cpus(2).failing()]);
    let mut world = World::new(plan, [machine(2), machine(1)]);
    assert_eq!(world.finish().failed, 300);
    assert_eq!(world.starts.len(), 320);
}

#[test]
fn tasks_that_hit_their_time_limit_last_are_not_run_again() {
    let groups = (0..8).flat_map(|_| [tasks(1).failing_after(3600.0), tasks(3).taking(60.0)]);
    let mut world = World::new(Plan::new(groups), [machine(16); 2]);
    assert_eq!(world.finish().failed, 8);
    assert_eq!(world.starts.len(), 32);
}

#[test]
fn an_outage_that_is_over_sets_no_node_aside() {
    let plan = Plan::new([tasks(2).taking(100.0), tasks(200).taking(3.0)]);
    let mut world = with_n2_breaking_at(0.0, plan);
    world.node(3).is_broken = true;
    world.run_until(50.0);
    world.node(2).is_broken = false;
    world.node(3).is_broken = false;
    assert_eq!(world.finish().succeeded, 202);
    assert!(world.set_aside().is_empty());
}

#[test]
fn a_node_is_used_again_if_the_task_that_decided_against_it_fails_elsewhere_too() {
    let mut world = with_failures_on_n2(20, 0);
    world.plan.doomed.insert(TaskId(2));
    world.run_until(50.0);
    world.node(2).is_broken = false;
    assert_eq!(world.finish().failed, 1);
    assert_eq!(world.set_aside(), [2]);
    assert!(world.effects.contains(&Effect::Reinstated(NodeId(2))));
}

#[test]
fn a_node_is_used_again_if_a_late_task_succeeds_there() {
    let plan = Plan::new([tasks(1).taking(100.0), tasks(40).taking(2.0)]);
    let mut world = World::new(plan, [machine(1), machine(2)]);
    world.plan.doomed.insert(TaskId(2));
    world.node(2).is_broken = true;
    world.run_until(50.0);
    world.node(2).is_broken = false;
    assert_eq!(world.finish().failed, 1);
    assert_eq!(service(&world, 2), Service::Working);
    assert!(world.effects.contains(&Effect::Reinstated(NodeId(2))));
}

#[test]
fn a_single_failure_holds_up_its_dependants_for_a_second_at_most() {
    let plan = Plan::new([
        tasks(1).taking(100.0),
        tasks(1).failing(),
        tasks(1).after(Wait::End, 1),
    ]);
    let mut world = World::new(plan, [machine(2); 2]);
    world.finish();
    assert!(world.started_at(3) < 1.1);
}

#[test]
fn a_task_that_is_added_after_a_failure_does_not_wait_for_the_end_of_the_run() {
    let mut world = World::new(
        Plan::new([tasks(1).taking(100.0), tasks(1).failing()]),
        [machine(2); 2],
    );
    world.run_until(5.0);
    world.add(tasks(1).after(Wait::End, 1));
    world.finish();
    assert!(world.started_at(3) < 5.1);
}

#[test]
fn tasks_that_are_added_during_the_trials_are_not_skipped() {
    for wait in [Wait::Success, Wait::Each] {
        let mut world = with_n2_breaking_at(0.0, Plan::new([tasks(60).taking(100.0)]));
        world.run_until(10.0);
        world.add(tasks(60).after(wait, 0));
        assert_only_n2_pays(&mut world);
    }
}

#[test]
fn a_broken_node_does_not_reach_max_fails_but_bad_tasks_do() {
    assert_only_n2_pays(&mut with_n2_breaking_at(
        0.0,
        Plan::new([tasks(100)]).max_fails(5),
    ));

    let mut world = World::new(
        Plan::new([tasks(500).failing()]).max_fails(1).jobs(1),
        [machine(2); 3],
    );
    let counts = world.finish();
    assert_eq!((counts.failed, counts.cancelled), (1, 499));

    let mut world = World::new(
        Plan::new([tasks(500).failing()]).max_fails(20),
        [machine(2); 3],
    );
    assert!(world.finish().cancelled > 400);
}

#[test]
fn the_caller_of_an_added_task_never_hears_of_a_failure_that_is_taken_back() {
    let mut world = with_n2_breaking_at(0.0, Plan::new([]));
    world.add(tasks(40).taking(5.0));
    world.run_until(2.0);
    assert_eq!(world.scheduler.counts().failed, 0);
    assert_only_n2_pays(&mut world);

    let is_success =
        |effect: &&Effect| matches!(effect, Effect::AddedTaskEnded(_, Outcome::Succeeded));
    let is_end = |effect: &&Effect| matches!(effect, Effect::AddedTaskEnded(..));
    assert_eq!(world.effects.iter().filter(is_success).count(), 40);
    assert_eq!(world.effects.iter().filter(is_end).count(), 40);
}

#[test]
fn a_failed_task_that_is_cancelled_stays_failed() {
    let mut world = with_failures_on_n2(20, 0);
    world.run_until(50.0);
    assert_eq!(world.cancel(2..=3), 0);
    assert_eq!(world.finish().failed, 2);
    assert_eq!(world.phase(TaskId(2)), Phase::Failed);
}

#[test]
fn a_drain_during_the_trials_leaves_the_failures_to_the_next_job() {
    let mut world = with_n2_breaking_at(0.0, Plan::new([tasks(60).taking(100.0)]));
    world.run_to(seconds(102.0));
    world.scheduler.drain();
    world.run_until(300.0);
    let counts = world.scheduler.counts();
    assert_eq!(
        (counts.failed, counts.succeeded, counts.waiting),
        (0, 7, 53)
    );
    assert!(!world.scheduler.is_busy());
}

#[test]
fn a_task_is_a_trial_only_once_however_often_the_streak_doubles() {
    // With one task at a time, n2 gets nothing but trials, and so never counts as failing.
    let plan = Plan::new([tasks(200).failing_after(3.0).retries(1)]).jobs(1);
    let mut world = World::new(plan, [machine(1); 2]);
    assert_eq!(world.finish().failed, 200);
    assert_eq!(world.most_runs(), 3);
}

#[test]
fn with_trusted_nodes_every_failure_is_final_after_its_retries() {
    let mut plan = Plan::new([tasks(60).taking(100.0).retries(1)]);
    plan.limits.trusts_nodes = true;
    let mut world = with_n2_breaking_at(0.0, plan);
    world.run_until(50.0);
    assert_eq!(service(&world, 2), Service::Working);

    assert_eq!(world.finish().failed, 56);
    assert_eq!(world.starts.len(), 4 + 56 * 2);
    assert!(world.set_aside().is_empty());
}

#[test]
fn a_suspect_node_leaves_the_licences_to_its_trials() {
    let mut world = World::new(Plan::new([tasks(500).taking(0.1)]).jobs(1), [machine(2); 2]);
    world.node(1).is_broken = true;
    assert_eq!(world.finish().succeeded, 500);
    assert_eq!(world.set_aside(), [1]);
    assert!(world.starts_on(1) < 250, "{}", world.starts_on(1));
}

#[test]
fn the_last_node_is_not_set_aside_although_it_is_on_notice() {
    let mut world = with_failures_on_n2(20, 0);
    world.run_until(50.0);
    world.scheduler.suspend(NodeId(2));
    world.run_until(103.5);
    world.remove(NodeId(1), Departure::Expected);
    world.scheduler.resume(NodeId(2));
    assert!(world.finish().failed > 0);
    assert!(world.set_aside().is_empty());
}

#[test]
fn a_node_is_used_again_if_the_trials_that_outlasted_its_failures_fail() {
    let plan = Plan::new([tasks(4).taking(10.0), tasks(12).failing_after(100.0)]);
    let mut world = World::new(plan, [machine(4), machine(1).gpus(1)]);
    world.node(2).is_broken = true;
    world.run_until(50.0);
    assert_eq!(service(&world, 2), Service::SetAside);

    world.node(2).is_broken = false;
    world.add(tasks(1).gpus(1));
    world.run_until(111.0);
    assert_ne!(service(&world, 2), Service::SetAside);
    assert_eq!(world.finish().succeeded, 5);
}

#[test]
fn one_licence_is_passed_on_among_many_idle_nodes() {
    let mut world = World::new(Plan::new([tasks(50)]).jobs(1), [machine(1); 200]);
    assert_eq!(world.finish().succeeded, 50);
    assert!(world.now < seconds(55.0));
}
