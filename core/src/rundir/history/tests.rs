//! Histories of run directories that are filled by hand.

use super::*;
use crate::ids::only;
use crate::ledger::decision::Reason;
use crate::rundir::sample::{FAILED, Sample, attempt, end, ids, piece};
use crate::task::Outcome::Succeeded;

fn read(sample: &Sample) -> History {
    let mut history = History::new(&sample.run, everything());
    history.catch_up(|_| {}).unwrap();
    history
}

fn phase(history: &History, task: u32) -> Phase {
    history.ledger.status(TaskId(task)).phase
}

#[test]
fn a_later_attempt_counts_whichever_file_it_is_in() {
    let sample = Sample::new();
    sample.finish(1, attempt(1, 0), FAILED, "");
    sample.decide(attempt(1, 1), Phase::Waiting, Reason::Retry);
    assert_eq!(phase(&read(&sample), 1), Phase::Waiting);
    sample.finish(0, attempt(1, 1), Succeeded, "");
    assert_eq!(phase(&read(&sample), 1), Phase::Succeeded);
}

#[test]
fn following_shows_each_page_once_and_finds_new_files() {
    let sample = Sample::new();
    sample.finish(0, attempt(1, 0), Succeeded, "a");
    let mut history = read(&sample);
    sample.finish(0, attempt(2, 0), Succeeded, "b");
    sample.finish(1, attempt(3, 0), Succeeded, "c");

    for expected in [2, 0] {
        let mut pages = 0;
        let continuity = history.follow(|_| pages += 1).unwrap();
        assert_eq!(continuity, Continuity::Unbroken);
        assert_eq!(pages, expected);
    }
}

#[test]
fn output_that_is_taken_back_before_its_page_does_not_hide_what_takes_its_place() {
    let sample = Sample::new();
    let long: String = (0..1000).map(|number| format!("{number}\n")).collect();
    sample.finish(0, attempt(1, 0), Succeeded, &long);
    let size = sample.results(0).metadata().unwrap().len();
    sample.take_back(0, size - 1);
    let mut history = read(&sample);

    sample.take_back(0, 0);
    sample.finish(0, attempt(2, 0), Succeeded, "short");
    assert_eq!(history.follow(|_| {}).unwrap(), Continuity::Unbroken);
    assert_eq!(phase(&history, 2), Phase::Succeeded);
}

#[test]
fn a_page_that_is_taken_back_replaced_or_removed_breaks_the_history() {
    let changes: [fn(&Sample); 3] = [
        |sample| sample.take_back(0, 0),
        |sample| {
            sample.take_back(0, 0);
            sample.finish(0, attempt(2, 0), Succeeded, "b");
        },
        |sample| std::fs::remove_file(sample.results(0)).unwrap(),
    ];
    for change in changes {
        let sample = Sample::new();
        sample.finish(0, attempt(1, 0), Succeeded, "a");
        let mut history = read(&sample);
        change(&sample);
        assert_eq!(history.follow(|_| {}).unwrap(), Continuity::Broken);
    }
}

#[test]
fn the_audit_finds_exactly_the_standing_successes_with_a_gap_in_their_output() {
    let sample = Sample::new();
    // Task 1 has its two pieces in two files, and one of them twice.
    sample.store(1, "ab", vec![piece(attempt(1, 0), 0, 2)]);
    sample.store(2, "ab", vec![piece(attempt(1, 0), 0, 2)]);
    let rest = vec![piece(attempt(1, 0), 2, 1), end(attempt(1, 0), Succeeded, 3)];
    sample.store(0, "c", rest);
    sample.damage(0, sample.finish(0, attempt(2, 0), Succeeded, "lost"));
    sample.damage(0, sample.finish(0, attempt(3, 0), FAILED, "lost"));
    sample.damage(0, sample.finish(0, attempt(4, 0), Succeeded, "lost"));
    sample.finish(0, attempt(4, 1), Succeeded, "whole");

    let (_, damaged) = Audit::replay(&sample.run, |_, _| {}).unwrap();
    assert_eq!(damaged, only(TaskId(2)));
}

#[test]
fn only_failures_that_stand_have_a_cause() {
    let sample = Sample::new();
    sample.finish(0, attempt(1, 0), FAILED, "");
    sample.finish(0, attempt(1, 1), FAILED, "");
    sample.finish(0, attempt(2, 0), FAILED, "");
    sample.finish(0, attempt(2, 1), Succeeded, "");
    let too_large = Reason::Impossible("too large".to_owned());
    sample.decide(attempt(3, 0), Phase::Failed, too_large);
    let mut ledger = read(&sample).ledger;
    ledger.admit(&ids(1, 3));

    let causes = causes(&sample.run, &ledger).unwrap();
    let mut found = Vec::new();
    for cause in causes.earliest_first() {
        found.push(format!("{} {}", cause.count, cause.text));
    }
    assert_eq!(found, ["1 exit status 1", "1 too large"]);
}

#[test]
fn a_file_without_an_index_is_not_read_whole_again_for_other_tasks() {
    let sample = Sample::new();
    let mut random = fastrand::Rng::with_seed(1);
    // This keeps the pages so far apart that each is a span of its own.
    let output: String = (0..60_000).map(|_| random.alphanumeric()).collect();
    for task in 1..=10 {
        sample.finish(0, attempt(task, 0), Succeeded, &output);
    }

    let mut history = History::new(&sample.run, IdSet::new());
    let pages_read = [1, 7, 10].map(|task| {
        let mut pages = 0;
        history.turn_to(crate::ids::only(TaskId(task)));
        history.catch_up(|_| pages += 1).unwrap();
        assert_eq!(history.ledger.status(TaskId(task)).phase, Phase::Succeeded);
        pages
    });
    assert_eq!(pages_read, [10, 1, 1]);
}
