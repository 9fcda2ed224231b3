//! Adds, cancels and drains, and that an answer never promises more than is so.

use hqt_core::api::request::{Event, Reply, Response};
use hqt_core::workload::group::Wait;

use super::super::owner::Occasion;
use super::super::script::GroupScript;
use super::super::time::{millis, minutes};
use super::super::trouble::Trouble;
use super::*;

#[test]
fn an_add_that_waits_for_the_disk_holds_up_no_other_task() {
    let mut world = under_way(Setup::srun(2).with_tasks(16, seconds(1)));

    world.cause(Trouble::DiskStalls(seconds(6)));
    world.cause(Trouble::Add(GroupScript::of(1, seconds(1))));
    world.run_for(seconds(5));
    assert_eq!(starts(&world), 16);
    assert_eq!(world.responses(), []);

    assert_ends_with(&mut world, 0);
    assert_eq!(world.counts().succeeded, 17);
}

#[test]
fn adds_that_come_together_get_their_ids_in_order_and_are_told_of_their_ends() {
    let mut world = under_way(Setup::local().with_tasks(1, seconds(1)).open());

    world.cause(Trouble::Add(GroupScript::of(2, seconds(1))));
    world.cause(Trouble::Add(GroupScript::of(1, seconds(5)).doomed()));
    world.cause(Trouble::Close);

    assert_ends_with(&mut world, 1);
    let mut ids = Vec::new();
    let mut statuses = Vec::new();
    for response in world.responses() {
        match response {
            Response::Answer(_, Ok(Reply::Added(added))) => ids.push(added.clone()),
            Response::Event(_, Event::TasksEnded { exit_status }) => statuses.push(*exit_status),
            _ => {}
        }
    }
    assert_eq!(ids, [TaskId(2)..TaskId(4), TaskId(4)..TaskId(5)]);
    assert_eq!(statuses, [0, 1]);
}

#[test]
fn a_cancel_holds_although_the_coordinator_dies_as_it_answers() {
    let mut world = under_way(Setup::sbatch(2).with_tasks(4, minutes(1)));
    world.continuation = Some(Occasion::NextJob);

    world.cause(Trouble::CutOff(1, seconds(3)));
    world.cause(Trouble::CutOff(2, seconds(3)));
    world.cause(Trouble::Cancel(TaskId(1)..TaskId(3)));
    while world.responses().is_empty() {
        world.tick();
    }
    world.cause(Trouble::CoordinatorKilled);

    assert_ends_with(&mut world, 1);
    assert_eq!(world.counts().cancelled, 2);
    assert_eq!(tasks_run_again(&world), [TaskId(3), TaskId(4)]);
}

#[test]
fn retries_are_counted_over_the_jobs_of_a_chain() {
    let mut group = GroupScript::of(1, seconds(10)).doomed();
    group.retries = 3;
    let mut setup = Setup::sbatch(1).with(group);
    setup.time_limit = Some(seconds(25));
    let mut world = start(setup);
    world.continuation = Some(Occasion::NextJob);

    assert_ends_with(&mut world, 1);
    let failures = world.site.disk.results.iter();
    let failures =
        failures.filter(|it| matches!(it.report.outcome, hqt_core::task::Outcome::Failed(_)));
    assert_eq!(failures.count(), 4);
    assert_eq!(world.coordinators(), 2);
}

#[test]
fn a_next_job_does_not_repeat_a_success_that_came_after_a_skip() {
    let after = |wait, group| GroupScript {
        after: vec![(wait, group)],
        ..GroupScript::of(1, seconds(1))
    };
    let setup = Setup::sbatch(1)
        .with(GroupScript::of(1, seconds(1)).doomed())
        .with(after(Wait::Success, 0))
        .with(after(Wait::End, 1))
        .with_tasks(1, minutes(1));
    let mut world = under_way(setup);
    world.continuation = Some(Occasion::NextJob);
    world.run_for(seconds(20));

    world.cause(Trouble::Scancel(JOB));

    assert_ends_with(&mut world, 1);
    assert_eq!(tasks_run_again(&world), [TaskId(4)]);
}

#[test]
fn a_drain_lets_the_running_tasks_finish_and_starts_no_other() {
    let mut world = under_way(Setup::srun(2).with_tasks(20, seconds(10)));

    world.cause(Trouble::Drain);

    assert_ends_within(&mut world, seconds(12), 3);
    assert_reason(&world, "it was drained");
    assert_eq!(world.counts().succeeded, 4);
    assert_eq!(starts(&world), 4);
}

#[test]
fn a_terminal_that_nobody_reads_holds_up_nothing() {
    let mut world = under_way(Setup::srun(2).with(GroupScript::of(400, millis(100)).doomed()));

    world.cause(Trouble::TerminalStalls(minutes(60)));

    assert_ends_within(&mut world, minutes(1), 1);
}
