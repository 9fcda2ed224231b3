//! One trouble at a time, with the product's own time-outs, and exactly what should come of it.
//!
//! The referee watches every story too, so none has to say that no task ran twice at once.

mod disks;
mod ends;
mod silence;
mod steering;
mod wide;

use std::time::Duration;

use fastrand::Rng;
use hqt_core::ids::{JobId, TaskId};

use super::setup::Setup;
use super::time::seconds;
use super::world::World;

/// The first job that Slurm gets.
const JOB: JobId = JobId(1);

fn start(setup: Setup) -> World {
    World::new(setup, Rng::with_seed(0))
}

/// A run whose first tasks have started.
fn under_way(setup: Setup) -> World {
    let mut world = start(setup);
    while world.referee.starts.is_empty() {
        world.tick();
    }
    world.run_for(seconds(1));
    world
}

#[track_caller]
fn assert_ends_with(world: &mut World, exit_status: u8) {
    world.run_to_end();
    let summary = &world.last_exit().summary;
    assert_eq!(
        summary.exit_status,
        Some(exit_status),
        "{:?}\n{}",
        summary.reason,
        world.log()
    );
}

#[track_caller]
fn assert_ends_within(world: &mut World, period: Duration, exit_status: u8) {
    world.run_for(period);
    assert!(world.is_over(), "it has not ended:\n{}", world.log());
    assert_ends_with(world, exit_status);
}

#[track_caller]
fn assert_reason(world: &World, words: &str) {
    let reason = world.summary().reason.clone().unwrap_or_default();
    assert!(reason.contains(words), "{reason:?} lacks {words:?}");
}

#[track_caller]
fn assert_says(world: &World, words: &str) {
    let log = world.log();
    assert!(log.contains(words), "{words:?} is not in:\n{log}");
}

#[track_caller]
fn assert_never_says(world: &World, words: &str) {
    let log = world.log();
    assert!(!log.contains(words), "{words:?} is in:\n{log}");
}

fn starts(world: &World) -> u32 {
    world.referee.starts.values().sum()
}

fn tasks_run_again(world: &World) -> Vec<TaskId> {
    let repeated = world
        .referee
        .starts
        .iter()
        .filter(|(_, starts)| **starts > 1);
    repeated.map(|(&task, _)| task).collect()
}

fn state_of(world: &World, node: &str) -> String {
    let mut nodes = world.summary().nodes.iter();
    nodes.find(|it| it.name == node).unwrap().state.clone()
}
