//! How runs begin and end, and that they leave nothing behind in Slurm.

use hqt_core::task::Gpus;
use nix::sys::signal::Signal;

use super::super::script::GroupScript;
use super::super::time::{FOR_EVER, minutes};
use super::super::trouble::Trouble;
use super::*;
use crate::coordinator::ending::{Ending, Halt};

#[test]
fn a_node_that_cannot_take_part_is_named_and_left_out() {
    for trouble in [Trouble::Unusable(3), Trouble::CannotStart(3)] {
        let mut world = start(Setup::sbatch(3).with_tasks(8, seconds(1)));

        world.cause(trouble);

        assert_ends_within(&mut world, seconds(10), 0);
        assert_says(&world, "8 tasks on 2 nodes");
        assert_says(&world, "node n3");
    }
}

#[test]
fn a_start_at_which_most_nodes_fail_is_refused_and_changes_nothing() {
    let mut world = start(Setup::sbatch(3).with_tasks(8, seconds(1)));

    world.cause(Trouble::Unusable(1));
    world.cause(Trouble::Unusable(2));

    assert_ends_within(&mut world, seconds(5), 2);
    assert_reason(&world, "it has no CPU");
    assert_eq!(starts(&world), 0);
    assert_eq!(world.site.disk.journal, []);
}

#[test]
fn a_node_that_never_comes_up_is_waited_for_two_minutes() {
    let mut world = start(Setup::sbatch(2).with_tasks(8, seconds(1)));

    world.cause(Trouble::Hang(2, FOR_EVER));
    world.run_for(seconds(115));
    assert_eq!(starts(&world), 0);

    assert_ends_with(&mut world, 0);
    assert_says(&world, "1 node did not come up");
}

#[test]
fn an_srun_that_cannot_exit_is_killed_and_its_job_cancelled() {
    let mut world = under_way(Setup::srun(2).with_tasks(4, seconds(5)));

    world.cause(Trouble::Hang(2, FOR_EVER));

    assert_ends_with(&mut world, 0);
    assert!(world.site.slurm.job(JOB).is_ending());
}

#[test]
fn a_run_outlives_its_srun_and_then_gives_the_job_back() {
    let mut world = under_way(Setup::srun(2).with_tasks(8, seconds(5)));

    world.cause(Trouble::SrunKilled);

    assert_ends_with(&mut world, 0);
    assert!(world.site.slurm.job(JOB).is_ending());
}

#[test]
fn the_first_ctrl_c_drains_and_the_second_stops() {
    let mut world = under_way(Setup::srun(2).with_tasks(8, minutes(5)));

    world.cause(Trouble::Signal(Signal::SIGINT));
    world.run_for(minutes(1));
    assert_reason(&world, "it is draining");
    world.cause(Trouble::Signal(Signal::SIGINT));

    assert_ends_within(&mut world, seconds(7), 3);
    assert_reason(&world, "it was interrupted");
    assert_eq!(world.counts().waiting, 8);
}

#[test]
fn no_task_starts_that_the_time_left_would_cut_short() {
    let mut group = GroupScript::of(20, seconds(40));
    group.time_request = Some(seconds(45));
    let mut setup = Setup::srun(1).with(group);
    setup.time_limit = Some(seconds(100));
    let mut world = under_way(setup);

    // A suspension uses none of the job's time.
    world.cause(Trouble::Suspend(JOB, minutes(10)));

    assert_ends_with(&mut world, 3);
    assert_reason(&world, "has the size or the time");
    assert_eq!(world.counts().succeeded, 4);
    assert_eq!(starts(&world), 4);
}

#[test]
fn after_ctrl_z_no_task_starts_by_the_time_that_was_left_before() {
    let mut group = GroupScript::of(8, minutes(10));
    group.time_request = Some(minutes(60));
    let mut setup = Setup::srun(1).with(group);
    setup.time_limit = Some(minutes(80));
    let mut world = under_way(setup);

    world.cause(Trouble::CtrlZ(minutes(30)));

    assert_ends_with(&mut world, 3);
    assert_eq!(starts(&world), 2);
}

#[test]
fn a_node_that_never_gets_ready_is_named_and_its_job_given_back() {
    let mut world = start(Setup::sbatch(1).with_tasks(8, seconds(1)));

    world.cause(Trouble::SlowToProbe(1, FOR_EVER));

    assert_ends_within(&mut world, minutes(11), 2);
    assert_reason(&world, "node n1 did not get ready in 10m");
}

#[test]
fn a_drain_is_not_undone_by_the_time_limit() {
    let mut setup = Setup::sbatch(1).with_tasks(8, minutes(5));
    setup.time_limit = Some(minutes(1));
    let mut world = under_way(setup);

    world.cause(Trouble::Drain);

    assert_ends_with(&mut world, 3);
    assert_eq!(world.last_exit().ending, Ending::Halted(Halt::Drained));
}

#[test]
fn a_pool_waits_out_a_slurm_outage() {
    let mut world = start(Setup::pool(2, 1).with_tasks(8, seconds(5)));

    world.cause(Trouble::SlurmOutage(minutes(15)));

    assert_ends_with(&mut world, 0);
    assert_says(&world, "waiting to try again after: Unable to contact");
}

#[test]
fn a_pool_cancels_a_job_whose_node_is_lost_and_asks_for_another() {
    let mut setup = Setup::pool(2, 1).with_tasks(2, minutes(5));
    setup.settings.idle = Some(minutes(10));
    let mut world = under_way(setup);

    world.cause(Trouble::Hang(1, FOR_EVER));

    assert_ends_with(&mut world, 0);
    assert!(world.site.slurm.job(JOB).is_ending());
    assert_says(&world, "submitted job 2");
}

#[test]
fn a_pool_of_unlike_nodes_asks_again_for_tasks_that_fit_only_the_larger() {
    let mut group = GroupScript::of(4, seconds(20));
    group.need.gpus = Gpus::ONE;
    let mut setup = Setup::pool(1, 2).with(group);
    setup.nodes[1].gpus = Gpus::ONE;
    setup.time_limit = Some(seconds(30));

    assert_ends_with(&mut start(setup), 0);
}

#[test]
fn an_open_run_whose_tasks_fit_none_of_its_nodes_stops_when_it_has_idled() {
    let mut group = GroupScript::of(4, seconds(20));
    group.need.gpus = Gpus::ONE;
    let mut setup = Setup::srun(2).with(group).open();
    setup.nodes[1].gpus = Gpus::ONE;
    let mut world = under_way(setup);

    world.cause(Trouble::Killed(2));

    assert_ends_within(&mut world, minutes(11), 3);
    assert_reason(&world, "has the size or the time");
}

#[test]
fn idle_nodes_go_back_to_slurm_while_the_last_task_runs() {
    let mut world = under_way(Setup::srun(3).with_tasks(1, minutes(5)));

    world.run_for(seconds(15));

    assert_says(&world, "back to Slurm, since no task is left to start");
    assert_ends_with(&mut world, 0);
}

#[test]
fn the_end_waits_for_the_disk_until_the_user_will_not() {
    let mut world = under_way(Setup::local().with_tasks(2, minutes(5)));
    world.cause(Trouble::DiskStalls(FOR_EVER));
    world.cause(Trouble::Signal(Signal::SIGTERM));

    world.run_for(minutes(10));
    assert!(!world.is_over());
    assert_says(&world, "waiting for the filesystem of run.hq");
    world.cause(Trouble::Signal(Signal::SIGINT));

    assert_ends_within(&mut world, seconds(1), 3);
}
