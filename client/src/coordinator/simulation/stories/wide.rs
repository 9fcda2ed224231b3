//! Tasks on several nodes.

use std::time::Duration;

use fastrand::Rng;
use hqt_core::ids::TaskId;

use super::{assert_ends_with, assert_says, start, starts, tasks_run_again, under_way};
use crate::coordinator::settings::Supply;
use crate::coordinator::simulation::script::GroupScript;
use crate::coordinator::simulation::setup::{Setup, node};
use crate::coordinator::simulation::time::{TICK, millis, minutes, seconds};
use crate::coordinator::simulation::trouble::Trouble;
use crate::coordinator::simulation::world::World;

fn limited(count: usize, length: Duration) -> GroupScript {
    GroupScript {
        time_limit: Some(length + seconds(1)),
        ..GroupScript::of(count, length)
    }
}

fn time_until_start(world: &mut World, task: u32) -> Duration {
    let began = world.site.now;
    while !world.referee.starts.contains_key(&TaskId(task)) {
        assert!(!world.is_over(), "{}", world.log());
        world.tick();
    }
    world.site.now - began
}

#[test]
fn a_node_may_be_lost_at_any_point_and_all_is_returned() {
    for lost in 1..=2 {
        for ticks in 0..60 {
            let mut world =
                start(Setup::srun(3).with(GroupScript::of(2, seconds(1)).with_ranks(4)));
            while !world
                .site
                .nodes
                .iter()
                .any(|node| !node.processes().is_empty())
            {
                world.tick();
            }
            world.run_for(TICK * ticks);
            world.cause(Trouble::Killed(lost));
            assert_ends_with(&mut world, 0);
        }
    }
}

#[test]
fn small_tasks_do_not_starve_a_wide_one() {
    let mut setup = Setup::srun(3)
        .with_tasks(1, seconds(20))
        .with(GroupScript::of(1, seconds(1)).with_ranks(6));
    setup = setup.with_tasks(100, seconds(7));
    let mut world = under_way(setup);
    assert!(time_until_start(&mut world, 2) < seconds(21));
    assert_eq!(starts(&world), 2);
}

#[test]
fn tasks_whose_limits_end_in_time_fill_in_and_delay_nothing() {
    for ranks in [2, 6] {
        let mut setup = Setup::srun(ranks as usize / 2).with(limited(1, seconds(30)));
        setup = setup.with(GroupScript::of(1, seconds(1)).with_ranks(ranks));
        setup = setup
            .with(limited(10, minutes(1)))
            .with(limited(100, seconds(4)));
        let mut world = under_way(setup);
        assert!(time_until_start(&mut world, 2) < seconds(31));
        assert!(
            starts(&world) >= 2 + 6 * (ranks - 1),
            "{} started",
            starts(&world)
        );
        assert!(!world.referee.starts.contains_key(&TaskId(3)));
    }
}

#[test]
fn a_broken_node_does_not_fail_every_task_that_it_joins() {
    let mut world = under_way(Setup::srun(5).with(GroupScript::of(40, seconds(2)).with_ranks(4)));
    world.cause(Trouble::Broken(2));
    assert_ends_with(&mut world, 0);
    assert_says(&world, "n2");
    assert!(!tasks_run_again(&world).is_empty());
}

#[test]
fn a_task_that_can_never_fit_fails_alone_with_both_numbers() {
    let mut world = start(
        Setup::srun(2)
            .with(GroupScript::of(1, seconds(1)).with_ranks(5))
            .with_tasks(3, seconds(1)),
    );
    assert_ends_with(&mut world, 1);
    let cause = &world.summary().causes[0].cause;
    assert_eq!(
        cause,
        "needs room for 5 ranks in one allocation; the largest has room for 4"
    );
    assert_eq!(starts(&world), 3);
}

#[test]
fn a_pool_asks_for_a_job_that_is_wide_enough() {
    let mut setup = Setup::pool(1, 1).with(GroupScript::of(2, seconds(1)).with_ranks(6));
    if let Supply::Pool { limits, .. } = &mut setup.supply {
        limits.widths.most = 8;
    }
    let mut world = start(setup);
    assert_ends_with(&mut world, 0);
    let widths = Vec::from_iter(world.site.slurm.jobs.iter().map(|job| job.nodes.len()));
    assert_eq!(widths, [1, 3]);
}

#[test]
fn widths_from_1_to_16_hold_nine_tenths_of_64_nodes_while_work_waits() {
    const TASKS: u32 = 160;
    let mut random = Rng::with_seed(1);
    let mut setup = Setup::srun(64);
    setup.nodes.fill(node(4, 0));
    for _ in 0..TASKS {
        let length = millis(random.u64(5_000..40_000));
        let mut group = GroupScript::of(1, length).with_ranks(4 * random.u32(1..=16));
        // Users allow up to half as much again.
        group.time_limit = Some(length.mul_f64(1.0 + random.f64() / 2.0));
        setup = setup.with(group);
    }

    let mut world = under_way(setup);
    let mut held = 0;
    let mut offered = 0;
    while starts(&world) < TASKS {
        world.run_for(TICK * 5);
        for node in &world.site.nodes {
            offered += node.capacity().cpus;
            held += node.capacity().cpus - node.free().cpus;
        }
    }
    let share = f64::from(held) / f64::from(offered);
    println!("{share:.3} of the CPUs were held");
    assert!(share >= 0.9, "{share}");
}
