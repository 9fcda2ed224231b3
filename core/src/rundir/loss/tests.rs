//! Losses in run directories that are filled by hand.

use super::*;
use crate::ledger::Counts;
use crate::ledger::decision::Reason;
use crate::rundir::sample::{FAILED, Sample, attempt, ids};
use crate::rundir::summary::SummaryWriter;
use crate::task::Outcome::Succeeded;

const TOTAL: u32 = 4;

/// A run of which the first `succeeded` tasks have a results file each.
fn run_with(succeeded: u32, state: State) -> Sample {
    let sample = Sample::new();
    for task in 1..=succeeded {
        sample.finish(task - 1, attempt(task, 0), Succeeded, "");
    }
    let tasks = Counts {
        total: TOTAL,
        succeeded,
        waiting: TOTAL - succeeded,
        ..Counts::default()
    };
    publish(&sample, state, tasks);
    sample
}

fn publish(sample: &Sample, state: State, tasks: Counts) {
    let summary = Summary {
        epoch: sample.epoch,
        state,
        tasks,
        exit_status: state.has_ended().then(|| summary::exit_status(&tasks)),
        ..Summary::default()
    };
    let mut writer = SummaryWriter::open(&sample.run).unwrap();
    writer.write(summary).unwrap();
}

fn check(sample: &Sample, tasks: &IdSet) -> Option<Loss> {
    let mut check = LossCheck::begin(&sample.run).unwrap();
    let mut history = History::new(&sample.run, tasks.clone());
    history.catch_up(|_| {}).unwrap();
    check.note(&history.ledger, tasks, &ids(1, TOTAL));
    check.finish(&ids(1, TOTAL)).unwrap()
}

fn check_all(sample: &Sample) -> Option<Loss> {
    check(sample, &ids(1, TOTAL))
}

#[test]
fn a_finished_run_tells_which_tasks_have_lost_their_results() {
    let sample = run_with(TOTAL, State::Finished);
    assert_eq!(check_all(&sample), None);
    std::fs::remove_file(sample.results(3)).unwrap();

    let loss = check_all(&sample).unwrap();
    assert_eq!(loss.results, 1);
    assert_eq!(loss.tasks, ids(4, 4));
    assert_eq!(loss.clues[0], Clue::FileGone(sample.results(3)));
    assert_eq!(check(&sample, &ids(1, 3)), None);
    assert_eq!(check(&sample, &ids(4, 4)), Some(loss));
}

#[test]
fn any_other_run_tells_how_many_and_its_waiting_tasks_are_no_loss() {
    for state in [State::Running, State::Stopped] {
        let sample = run_with(2, state);
        assert_eq!(check_all(&sample), None);
        sample.take_back(1, 0);
        let loss = check_all(&sample).unwrap();
        assert_eq!(loss.results, 1);
        assert!(loss.tasks.is_empty());
    }
}

#[test]
fn records_that_are_ahead_of_the_summary_are_no_loss() {
    let sample = Sample::new();
    sample.finish(0, attempt(1, 0), FAILED, "");
    let tasks = Counts {
        total: TOTAL,
        failed: 1,
        waiting: 3,
        ..Counts::default()
    };
    publish(&sample, State::Running, tasks);
    let set_aside = Reason::NodeSetAside("n0".to_owned());
    sample.decide(attempt(1, 1), Phase::Waiting, set_aside);
    sample.finish(1, attempt(2, 0), Succeeded, "");
    assert_eq!(check_all(&sample), None);
}

#[test]
fn tasks_that_a_later_owner_lets_run_again_are_no_loss() {
    let mut sample = run_with(TOTAL, State::Finished);
    std::fs::write(sample.run.file("epoch.2"), "").unwrap();
    sample.epoch = 2;
    sample.decide(attempt(1, 1), Phase::Waiting, Reason::Rerun);
    assert_eq!(check_all(&sample), None);
}

#[test]
fn a_later_owner_that_has_changed_nothing_hides_no_loss() {
    let sample = run_with(TOTAL, State::Finished);
    std::fs::write(sample.run.file("epoch.2"), "").unwrap();
    assert_eq!(check_all(&sample), None);
    std::fs::remove_file(sample.results(3)).unwrap();
    assert_eq!(check_all(&sample).unwrap().tasks, ids(4, 4));
}

#[test]
fn tasks_that_a_later_owner_has_added_are_no_loss() {
    let sample = run_with(TOTAL, State::Finished);
    std::fs::write(sample.run.file("epoch.2"), "").unwrap();
    let all_tasks = ids(1, TOTAL + 1);
    let mut check = LossCheck::begin(&sample.run).unwrap();
    let mut history = History::new(&sample.run, everything());
    history.catch_up(|_| {}).unwrap();
    check.note(&history.ledger, &all_tasks, &all_tasks);
    assert_eq!(check.finish(&all_tasks).unwrap(), None);
}

#[test]
fn a_file_that_is_cut_or_gone_raises_a_suspicion_without_being_read() {
    let is_suspect = |sample: &Sample| {
        let summary = summary::read(&sample.run).unwrap();
        is_suspected(&sample.run, &summary).unwrap()
    };
    let finished = run_with(TOTAL, State::Finished);
    assert!(!is_suspect(&finished));
    finished.take_back(2, 1);
    assert!(is_suspect(&finished));

    let live = run_with(2, State::Running);
    assert!(!is_suspect(&live));
    std::fs::remove_file(live.results(0)).unwrap();
    assert!(is_suspect(&live));
}
