//! Details of run directories that are filled by hand.

use super::*;
use crate::ids::{everything, size};
use crate::rundir::overflow::Overflow;
use crate::rundir::sample::{FAILED, Sample, attempt, end, ids, piece};
use crate::task::Outcome::Succeeded;

const TASK: TaskId = TaskId(1);

fn load(sample: &Sample) -> Details {
    Details::load(&sample.run, everything()).unwrap()
}

/// What can be read of a task's stdout, or why there is nothing.
fn stdout(details: &mut Details, task: TaskId) -> String {
    match details.output(task) {
        Output::Absent => return "(absent)".to_owned(),
        Output::Stale => return "(stale)".to_owned(),
        Output::Of(_) => {}
    }
    let mut bytes = Vec::new();
    while let Some(piece) = details
        .piece_at(task, Stream::Stdout, bytes.len() as u64)
        .unwrap()
    {
        bytes.extend_from_slice(piece);
    }
    String::from_utf8(bytes).unwrap()
}

#[test]
fn windows_are_full_and_cover_the_tasks_exactly() {
    let tasks: IdSet = ids(1, 10).union(&ids(20, 2 * WINDOW + 20)).collect();
    let sizes = Vec::from_iter(windows(&tasks).map(|window| size(&window)));
    assert_eq!(sizes, [WINDOW - 1, WINDOW, 12]);
    assert_eq!(windows(&tasks).flatten().collect::<IdSet>(), tasks);
}

#[test]
fn a_window_of_scattered_tasks_has_fewer() {
    let every_other: IdSet = (1..=WINDOW).map(|n| TaskId(2 * n).alone()).collect();
    let sizes = Vec::from_iter(windows(&every_other).map(|window| size(&window)));
    assert_eq!(sizes, [WINDOW / 2, WINDOW / 2]);
}

#[test]
fn pieces_are_put_in_order_from_shared_frames_in_several_files() {
    let sample = Sample::new();
    let ours = attempt(1, 0);
    let other = attempt(2, 0);
    sample.store(1, "abXYZ", vec![piece(ours, 0, 2), piece(other, 0, 3)]);
    sample.store(0, "!cd", vec![piece(other, 3, 1), piece(ours, 2, 2)]);
    let mut details = Details::load(&sample.run, ids(1, 1)).unwrap();
    assert_eq!(stdout(&mut details, TASK), "abcd");
    assert_eq!(details.attempted_tasks(), [TASK]);
}

#[test]
fn output_ends_at_a_damaged_piece_unless_that_was_stored_twice() {
    let sample = Sample::new();
    let ours = attempt(1, 0);
    sample.store(0, "a", vec![piece(ours, 0, 1)]);
    sample.damage(0, sample.store(0, "b", vec![piece(ours, 1, 1)]));
    sample.store(0, "c", vec![piece(ours, 2, 1), end(ours, Succeeded, 3)]);
    assert_eq!(stdout(&mut load(&sample), TASK), "a");

    sample.store(1, "b", vec![piece(ours, 1, 1)]);
    assert_eq!(stdout(&mut load(&sample), TASK), "abc");
}

#[test]
fn a_success_is_stale_once_any_decision_has_followed_it() {
    for phase in [
        Phase::Waiting,
        Phase::Skipped,
        Phase::Cancelled,
        Phase::Failed,
    ] {
        let mut sample = Sample::new();
        sample.finish(0, attempt(1, 0), Succeeded, "old");
        sample.finish(0, attempt(2, 0), Succeeded, "");
        sample.epoch = 2;
        sample.decide(attempt(1, 1), phase, Reason::Rerun);
        sample.decide(attempt(2, 1), phase, Reason::Rerun);
        let mut details = load(&sample);
        assert_eq!(stdout(&mut details, TASK), "(stale)", "{phase:?}");
        assert_eq!(stdout(&mut details, TaskId(2)), "(absent)", "{phase:?}");

        sample.finish(0, attempt(1, 2), Succeeded, "new");
        details.catch_up().unwrap();
        assert_eq!(stdout(&mut details, TASK), "new");
    }
}

#[test]
fn a_failures_output_is_shown_while_its_task_waits_and_not_once_it_is_skipped() {
    let mut sample = Sample::new();
    sample.finish(0, attempt(1, 0), FAILED, "why");
    sample.epoch = 2;
    sample.decide(attempt(1, 1), Phase::Waiting, Reason::Continued);
    let mut details = load(&sample);
    assert_eq!(stdout(&mut details, TASK), "why");
    assert!(details.current_attempt(TASK).is_none());

    let because = Reason::Because(TaskId(9));
    sample.decide(attempt(1, 1), Phase::Skipped, because.clone());
    details.catch_up().unwrap();
    assert_eq!(stdout(&mut details, TASK), "(stale)");
    assert_eq!(details.reason(TASK), Some(&because));
}

#[test]
fn what_was_taken_back_is_forgotten_with_its_cached_frames() {
    let sample = Sample::new();
    sample.finish(0, attempt(1, 0), Succeeded, "one");
    let mut details = load(&sample);
    assert_eq!(stdout(&mut details, TASK), "one");

    sample.take_back(0, 0);
    sample.finish(0, attempt(2, 0), Succeeded, "two");
    details.catch_up().unwrap();
    assert_eq!(details.status(TASK).phase, Phase::Waiting);
    assert_eq!(stdout(&mut details, TASK), "(absent)");
    assert_eq!(stdout(&mut details, TaskId(2)), "two");
}

#[test]
fn retries_are_counted_over_epochs_until_a_user_continues_the_run() {
    let mut sample = Sample::new();
    sample.decide(attempt(1, 1), Phase::Waiting, Reason::Retry);
    sample.epoch = 2;
    sample.decide(attempt(1, 2), Phase::Waiting, Reason::Retry);
    assert_eq!(load(&sample).retries_used(TASK), 2);
    sample.journal(Entry::Resubmitted);
    assert_eq!(load(&sample).retries_used(TASK), 0);
}

/// Two sets of four tasks, one after the other. Each task has a piece in every frame of its set,
/// and those are more than fit in memory. Returns how many frames were decompressed to read all.
fn decompressions_with(overflow: Overflow) -> usize {
    const FRAMES_PER_SET: usize = 20;
    const PIECE: usize = 256 << 10;
    let text = |task: u32, frame: usize| format!("{task}:{frame:<5} ").repeat(PIECE / 8);

    let sample = Sample::new();
    for tasks in [1..=4, 5..=8] {
        for frame in 0..FRAMES_PER_SET {
            let output: String = tasks.clone().map(|task| text(task, frame)).collect();
            let record = |task| piece(attempt(task, 0), (frame * PIECE) as u64, PIECE);
            sample.store(0, &output, tasks.clone().map(record).collect());
        }
    }

    let mut details = load(&sample);
    details.frames = FrameCache::with_overflow(overflow);
    for task in 1..=8 {
        let expected: String = (0..FRAMES_PER_SET).map(|frame| text(task, frame)).collect();
        assert!(
            stdout(&mut details, TaskId(task)) == expected,
            "task {task}"
        );
    }
    details.frames.decompressions
}

#[test]
fn a_frame_that_many_tasks_share_is_decompressed_once() {
    assert_eq!(decompressions_with(Overflow::default()), 40);
}

#[test]
fn output_is_whole_however_little_room_the_overflow_has() {
    let without = decompressions_with(Overflow::with_room(0));
    let with_little = decompressions_with(Overflow::with_room(6 << 20));
    assert!(with_little < without, "{with_little} and {without}");
}

#[test]
fn other_tasks_are_found_in_what_was_read_in_what_is_new_and_in_what_was_replaced() {
    let sample = Sample::new();
    for task in 1..=2 {
        sample.finish(0, attempt(task, 0), Succeeded, "early");
    }
    sample.decide(attempt(5, 0), Phase::Cancelled, Reason::Cancelled);
    let mut details = Details::load(&sample.run, ids(1, 1)).unwrap();

    let late = sample.finish(0, attempt(3, 0), Succeeded, "late");
    details.turn_to(ids(2, 5)).unwrap();
    assert_eq!(details.attempted_tasks(), [TaskId(2), TaskId(3)]);
    assert_eq!(stdout(&mut details, TaskId(2)), "early");
    assert_eq!(details.reason(TaskId(5)), Some(&Reason::Cancelled));

    sample.take_back(0, late);
    sample.finish(0, attempt(9, 0), Succeeded, "other");
    details.turn_to(ids(9, 9)).unwrap();
    assert_eq!(stdout(&mut details, TaskId(9)), "other");
}
