//! Rules 1 and 2: silence is only a suspicion, and there is one attempt and one owner at a time.

use super::super::owner::Occasion;
use super::super::time::{FOR_EVER, minutes};
use super::super::trouble::Trouble;
use super::*;

#[test]
fn a_job_that_is_suspended_for_an_hour_loses_nothing() {
    let mut world = under_way(Setup::srun(3).with_tasks(30, seconds(8)));

    world.cause(Trouble::Suspend(JOB, minutes(60)));
    world.run_for(minutes(30));
    assert_reason(&world, "job 1 is suspended");

    assert_ends_with(&mut world, 0);
    assert_says(&world, "job 1 is no longer suspended");
    assert_never_says(&world, "lost");
    assert_eq!(tasks_run_again(&world), []);
}

#[test]
fn a_suspended_batch_job_keeps_its_run_from_a_second_coordinator() {
    let mut world = under_way(Setup::sbatch(2).with_tasks(12, seconds(8)));

    world.cause(Trouble::Suspend(JOB, minutes(45)));
    world.cause(Trouble::Rival { is_nearby: false });

    assert_ends_with(&mut world, 0);
    assert_says(&world, "the coordinator was stopped for 45m");
    assert_eq!(tasks_run_again(&world), []);
}

#[test]
fn under_ctrl_z_the_running_tasks_finish_and_count() {
    let mut world = under_way(Setup::srun(2).with_tasks(12, seconds(100)));

    world.cause(Trouble::CtrlZ(minutes(10)));
    world.run_for(minutes(9));
    assert!(world.counts().succeeded >= 4);

    assert_ends_with(&mut world, 0);
    assert_eq!(tasks_run_again(&world), []);
}

#[test]
fn while_slurm_cannot_say_why_a_job_is_silent_the_run_waits() {
    let mut world = under_way(Setup::srun(2).with_tasks(12, seconds(8)));

    world.cause(Trouble::Suspend(JOB, minutes(15)));
    world.cause(Trouble::SlurmOutage(minutes(14)));

    assert_ends_with(&mut world, 0);
    assert_says(
        &world,
        "the run waits until Slurm can tell why: Unable to contact",
    );
    assert_eq!(tasks_run_again(&world), []);
}

#[test]
fn a_link_that_heals_within_the_lease_costs_nothing() {
    let mut world = under_way(Setup::srun(2).with_tasks(4, seconds(100)));

    world.cause(Trouble::CutOff(2, seconds(50)));
    world.run_for(seconds(10));
    assert_eq!(state_of(&world, "n2"), "suspect");

    assert_ends_with(&mut world, 0);
    assert_says(&world, "node n2 is heard again");
    assert_eq!(tasks_run_again(&world), []);
}

#[test]
fn the_tasks_of_a_cut_off_node_wait_for_its_lease_its_grace_and_a_margin() {
    let mut setup = Setup::srun(3).with_tasks(4, minutes(5));
    setup.nodes[2].cpus = 1;
    let mut world = under_way(setup);
    let stranded = world.node(2).processes().len();
    assert!(stranded > 0);

    world.cause(Trouble::CutOff(2, FOR_EVER));
    world.run_for(seconds(68));
    assert_says(&world, "node n2 was lost: it has been silent for 60 s");
    assert_eq!(starts(&world), 4);
    world.run_for(seconds(6));
    assert_eq!(starts(&world), 5);

    assert_ends_with(&mut world, 0);
    assert_eq!(tasks_run_again(&world).len(), stranded);
    assert_eq!(state_of(&world, "n2"), "lost");
}

#[test]
fn what_a_frozen_node_stores_when_it_thaws_does_not_count() {
    let mut world = under_way(Setup::srun(2).with_tasks(4, minutes(2)));
    world.run_for(seconds(118));

    world.cause(Trouble::Hang(2, minutes(2)));
    world.cause(Trouble::CutOff(2, FOR_EVER));
    world.run_for(seconds(130));

    let late = world.site.disk.results.iter().filter(|it| it.file == 1);
    assert_eq!(late.count(), 2);
    assert_eq!(world.counts().succeeded, 2);
    assert_ends_with(&mut world, 0);
}

#[test]
fn results_that_a_lost_node_stored_and_never_reported_are_kept() {
    let mut world = under_way(Setup::srun(2).with_tasks(4, seconds(10)));

    world.cause(Trouble::CutOff(2, FOR_EVER));

    assert_ends_with(&mut world, 0);
    assert_eq!(tasks_run_again(&world), []);
}

#[test]
fn a_node_that_is_slow_to_look_at_its_gpus_is_waited_for() {
    let mut world = start(Setup::sbatch(2).with_tasks(8, seconds(1)));

    world.cause(Trouble::SlowToProbe(2, seconds(100)));

    assert_ends_with(&mut world, 0);
    assert_says(&world, "8 tasks on 2 nodes");
}

#[test]
fn after_a_kill_the_next_coordinator_waits_for_a_node_that_cannot_know() {
    let mut world = under_way(Setup::pool(1, 2).with_tasks(4, minutes(5)));
    world.continuation = Some(Occasion::User);

    world.cause(Trouble::CutOff(2, FOR_EVER));
    world.cause(Trouble::CoordinatorKilled);
    world.run_for(seconds(65));
    assert_eq!(world.coordinators(), 1);

    assert_ends_with(&mut world, 0);
    assert_eq!(world.coordinators(), 2);
}

#[test]
fn a_filesystem_that_is_away_for_a_quarter_of_an_hour_ends_nothing() {
    let mut world = under_way(Setup::srun(3).with_tasks(60, seconds(2)));

    world.cause(Trouble::DiskStalls(minutes(15)));
    world.cause(Trouble::Rival { is_nearby: false });

    assert_ends_with(&mut world, 0);
    assert_never_says(&world, "set aside");
    assert_eq!(tasks_run_again(&world), []);
}

#[test]
fn a_wall_clock_that_jumps_decides_nothing() {
    let mut world = under_way(Setup::srun(2).with_tasks(8, seconds(8)));

    world.cause(Trouble::ClockJumps(minutes(600)));

    assert_ends_with(&mut world, 0);
    assert_never_says(&world, "silent");
}

#[test]
fn a_coordinator_whose_run_is_taken_stops_and_writes_no_more() {
    let mut world = under_way(Setup::srun(2).with_tasks(8, minutes(1)));
    let writes = world.site.disk.summary_writes;

    world.usurp();

    assert_ends_within(&mut world, seconds(15), 3);
    assert_eq!(world.site.disk.summary_writes, writes);
    let reason = world.last_exit().summary.reason.clone().unwrap();
    assert_eq!(
        reason,
        "/run.hq was deleted, or taken over by another command"
    );
}
