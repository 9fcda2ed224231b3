//! Rule 3: a sick node costs only itself. A sick filesystem pauses the run, and loses nothing.

use hqt_core::rundir::summary::State;
use hqt_core::storage::blockage::BlockageKind;

use super::super::disk::{BLOCKS_PER_READ, LINES_PER_BLOCK};
use super::super::setup::node;
use super::super::time::{FOR_EVER, millis, minutes};
use super::super::trouble::Trouble;
use super::*;

#[test]
fn a_node_that_alone_cannot_write_is_named_and_the_others_go_on() {
    for kind in [BlockageKind::Failing, BlockageKind::Full] {
        let mut world = under_way(Setup::srun(3).with_tasks(60, seconds(1)));

        world.cause(Trouble::CannotWrite(2, kind, FOR_EVER));

        assert_ends_within(&mut world, seconds(30), 0);
        assert_says(&world, "node n2 is set aside: it cannot write to /run.hq");
        assert_eq!(state_of(&world, "n2"), "set aside");
    }
}

#[test]
fn a_node_whose_sync_hangs_takes_no_more_tasks_and_is_set_aside_after_a_lease() {
    let mut world = under_way(Setup::srun(3).with_tasks(200, seconds(1)));

    world.cause(Trouble::CannotWrite(2, BlockageKind::Stalled, FOR_EVER));
    world.run_for(seconds(15));
    assert_eq!(state_of(&world, "n2"), "suspect");

    assert_ends_within(&mut world, seconds(80), 0);
    assert_says(&world, "node n2 is set aside: its writes to /run.hq hang");
    assert_never_says(&world, "paused");
    assert!(tasks_run_again(&world).len() < 30);
}

#[test]
fn a_node_that_fails_every_task_is_named_and_costs_none() {
    let mut world = under_way(Setup::srun(3).with_tasks(100, seconds(1)));

    world.cause(Trouble::Broken(2));

    assert_ends_with(&mut world, 0);
    assert_says(&world, "node n2 is set aside: tasks keep failing there");
}

#[test]
fn a_full_filesystem_pauses_the_run_until_there_is_room() {
    for trouble in [
        Trouble::DiskFull(minutes(9)),
        Trouble::QuotaAtMargin(minutes(9)),
    ] {
        let mut world = under_way(Setup::srun(3).with_tasks(60, seconds(1)));

        world.cause(trouble);
        world.run_for(minutes(5));
        assert_eq!(world.summary().state, State::Paused);
        assert_reason(&world, "no room for more bytes in /run.hq");

        assert_ends_with(&mut world, 0);
        assert_says(&world, "there is room again");
        assert_never_says(&world, "set aside");
        assert_eq!(tasks_run_again(&world), []);
    }
}

#[test]
fn a_run_that_gets_no_room_stops_and_fails_no_task() {
    let mut world = under_way(Setup::srun(2).with_tasks(60, seconds(1)));

    world.cause(Trouble::DiskFull(FOR_EVER));

    assert_ends_within(&mut world, minutes(11), 3);
    assert_reason(&world, "It waited 10m for room");
    assert_eq!(world.counts().failed, 0);
}

#[test]
fn a_full_disk_that_only_one_node_has_pauses_no_other() {
    let mut world = under_way(Setup::srun(3).with_tasks(600, seconds(1)));
    world.site.disk.is_out_of_reach = true;

    world.cause(Trouble::CannotWrite(2, BlockageKind::Full, FOR_EVER));
    world.run_for(minutes(3));
    assert!(world.counts().succeeded > 590);

    assert_ends_with(&mut world, 0);
    assert_says(&world, "node n2 is set aside");
}

#[test]
fn no_node_gets_a_task_until_a_summary_lists_it() {
    let mut world = start(Setup::srun(2).with_tasks(4, seconds(1)));

    world.cause(Trouble::SummaryUnwritable(minutes(5)));
    world.run_for(minutes(4));
    assert_eq!(starts(&world), 0);
    assert_says(&world, "Stale file handle. Tasks wait until that passes");

    assert_ends_with(&mut world, 0);
}

#[test]
fn a_suspension_does_not_use_up_the_wait_for_room() {
    let mut world = under_way(Setup::srun(2).with_tasks(20, seconds(1)));
    world.cause(Trouble::DiskFull(minutes(5)));
    world.run_for(minutes(1));

    world.cause(Trouble::Suspend(JOB, minutes(30)));

    assert_ends_with(&mut world, 0);
}

#[test]
fn the_only_node_is_never_set_aside() {
    let mut world = under_way(Setup::local().with_tasks(20, seconds(1)));

    world.cause(Trouble::CannotWrite(1, BlockageKind::Failing, minutes(3)));
    world.run_for(minutes(1));
    assert_reason(&world, "cannot write to /run.hq");

    assert_ends_with(&mut world, 0);
    assert_eq!(tasks_run_again(&world), []);
}

#[test]
fn cancelling_everything_ends_a_paused_run_at_once() {
    let mut world = under_way(Setup::srun(2).with_tasks(60, seconds(1)));
    world.cause(Trouble::QuotaAtMargin(FOR_EVER));
    world.run_for(seconds(10));

    world.cause(Trouble::Cancel(world.site.script.all_ids()));

    assert_ends_within(&mut world, seconds(10), 1);
    assert_eq!(world.counts().left(), 0);
}

#[test]
fn nodes_that_come_back_for_more_commands_do_not_keep_the_others_from_their_first() {
    let mut setup = Setup::srun(20).with_tasks(2000, millis(10));
    // Each node's first tasks take a block of the catalog of their own.
    setup.nodes.fill(node(LINES_PER_BLOCK, 0));
    let mut world = start(setup);
    let first_wave = TaskId::FIRST..TaskId::FIRST + 20 * LINES_PER_BLOCK;
    while world.referee.starts.len() < 1000 && world.site.now < minutes(10) {
        world.tick();
    }
    let started = world.referee.starts.range(first_wave).count();
    assert_eq!(started as u32, 20 * LINES_PER_BLOCK);
    assert_ends_with(&mut world, 0);
}

#[test]
fn one_read_of_the_catalog_brings_the_commands_of_several_nodes() {
    let mut setup = Setup::srun(30).with_tasks(30 * LINES_PER_BLOCK as usize, seconds(10));
    setup.nodes.fill(node(LINES_PER_BLOCK, 0));
    let mut world = start(setup);
    assert_ends_with(&mut world, 0);
    // The first read is asked for as soon as one node has been given tasks.
    assert_eq!(
        world.site.disk.catalog_reads,
        1 + 29_u32.div_ceil(BLOCKS_PER_READ as u32)
    );
}

#[test]
fn no_more_tasks_are_handed_out_while_some_wait_for_their_commands() {
    let mut setup = Setup::srun(2).with_tasks(200, seconds(3));
    setup.nodes.fill(node(LINES_PER_BLOCK, 0));
    let mut world = under_way(setup);

    // The second node reports free CPUs after the first has been given tasks.
    world.cause(Trouble::DiskStalls(seconds(8)));
    world.cause(Trouble::Hang(2, seconds(3)));
    world.run_for(seconds(7));

    let nodes = world.owner().scheduler().nodes();
    let with_unsent = nodes.filter(|(_, node)| node.attempts().count() as u32 > node.started());
    assert_eq!(with_unsent.count(), 1);
    assert_ends_with(&mut world, 0);
}

#[test]
fn a_pool_keeps_the_jobs_that_idle_because_commands_cannot_be_read() {
    let mut world = under_way(Setup::pool(2, 1).with_tasks(100, seconds(5)));
    world.run_for(seconds(30));

    let until = world.site.now + minutes(5);
    world.site.disk.host_stall.extend(until);

    assert_ends_with(&mut world, 0);
    assert_never_says(&world, "submitted job 3");
}
