//! Takeovers of real folders, in which the test plays the executors and the earlier owners.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};

use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::format::frames::{Header, Kind, Payload};
use crate::format::too_new::TooNew;
use crate::format::{v1, v2};
use crate::ids::{IdRange, JobId};
use crate::ledger::decision::{Decision, Reason};
use crate::ledger::{Phase, TaskStatus};
use crate::rundir::catalog::{Catalog, CatalogDraft};
use crate::rundir::epoch::SlurmState;
use crate::rundir::frame_file::{Appender, open_for_writing};
use crate::rundir::layout::{CATALOG, JOURNAL, SUMMARY};
use crate::rundir::results::encode;
use crate::rundir::results::record::{End, Page, Record, Start};
use crate::rundir::summary::State;
use crate::task::{Attempt, Command, Outcome, Profile};
use crate::workload::group::{Group, Line, Spec, Wait};

/// A group `a` with a task for each of `inputs`, and one task that waits for them all.
fn task_file(inputs: &[&str]) -> (Submission, DraftLines) {
    let mut draft = CatalogDraft::new().unwrap();
    for line in lines(&[inputs, &["sum"]].concat()) {
        draft.push(line).unwrap();
    }
    let submission = Submission {
        source: "tasks".into(),
        specs: vec![Spec::default()],
        groups: vec![
            Group {
                name: Some("a".into()),
                ..group(inputs.len() as u32)
            },
            Group {
                after: vec![(Wait::Success, "a".into())],
                ..group(1)
            },
        ],
        ..Submission::default()
    };
    (submission, draft.finish().unwrap())
}

fn group(lines: u32) -> Group {
    Group {
        name: None,
        line_number: 1,
        spec: 0,
        lines,
        after: Vec::new(),
        after_tasks: Vec::new(),
    }
}

fn lines(commands: &[&str]) -> Vec<Line> {
    let line = |&command: &&str| Line {
        number: 1,
        command: Command::Shell(command.into()),
    };
    commands.iter().map(line).collect()
}

fn addition(id: u32, command: &str) -> (Submission, Vec<Line>) {
    let mut submission = Submission {
        specs: vec![Spec::default()],
        groups: vec![group(1)],
        ..Submission::default()
    };
    submission.number_from(TaskId(id));
    (submission, lines(&[command]))
}

/// As a user's `hqt run`.
fn submission<'a>(folder: &'a TempDir, inputs: &[&str]) -> Takeover<'a> {
    Takeover {
        claimant: Claimant::Anyone,
        tasks: Some(task_file(inputs)),
        ..continuation(folder)
    }
}

/// As anything that lets the run go on as it was.
fn continuation(folder: &TempDir) -> Takeover<'_> {
    Takeover {
        folder: folder.path(),
        claimant: Claimant::Visitor,
        has_job: |_| SlurmState::Unknown,
        tasks: None,
        fresh: false,
        rerun: Rerun::default(),
        spools: &[],
        invocation: None,
    }
}

fn append(run: &RunDir, name: &str, payloads: &[Payload]) {
    let file = open_for_writing(&run.file(name)).unwrap();
    Appender::after_last_frame(file, run.id)
        .unwrap()
        .append(payloads)
        .unwrap();
}

fn succeed_all(owned: &mut Owned) {
    let mut records = Vec::new();
    for position in owned.workload.positions().iter() {
        let (task, _) = owned.lines.task(&owned.workload, position, 0).unwrap();
        let attempt = Attempt {
            number: owned.ledger.status(task.attempt.task).attempts(),
            ..task.attempt
        };
        records.push(Record::Ended(End {
            start: Start {
                attempt,
                unix_millis: 0,
                place: Default::default(),
            },
            fingerprint: task.fingerprint,
            outcome: Outcome::Succeeded,
            usage: Default::default(),
            streams: Default::default(),
            stderr_tail: "".into(),
            value_size: None,
        }));
    }
    let page = Page {
        epoch: owned.claim.epoch,
        node: "n1".into(),
        output_at: None,
        records,
    };
    append(&owned.run, "results.0", &[encode::page(page).unwrap()]);
}

/// Ends an ownership in good order.
fn let_go(owned: &mut Owned) {
    owned.accept();
    let summary = Summary {
        epoch: owned.claim.epoch,
        state: State::Stopped,
        ..Summary::default()
    };
    owned.summary.write_durably(summary).unwrap();
}

/// Makes an owner look dead, although it is this very process.
fn give_up_on(owned: &mut Owned) {
    let summary = Summary {
        epoch: owned.claim.epoch,
        ..Summary::default()
    };
    owned.summary.write_durably(summary).unwrap();
    fs::remove_file(owned.run.file(&format!("epoch.{}", owned.claim.epoch))).unwrap();
}

fn finished_run(inputs: &[&str]) -> (TempDir, RunDir) {
    let folder = tempfile::tempdir().unwrap();
    let mut owned = submission(&folder, inputs).perform().unwrap();
    succeed_all(&mut owned);
    let_go(&mut owned);
    (folder, owned.run)
}

fn waiting(owned: &Owned) -> Vec<u32> {
    let tasks = owned.ledger.live().iter().flat_map(IdRange::iter);
    let waiting = tasks.filter(|&task| owned.ledger.status(task).phase == Phase::Waiting);
    waiting.map(|task| task.0).collect()
}

fn contents(run: &RunDir) -> BTreeMap<String, Vec<u8>> {
    let names = layout::names_in(&run.path).unwrap().into_iter();
    names
        .map(|name| (name.clone(), fs::read(run.file(&name)).unwrap()))
        .collect()
}

fn commands(run: &RunDir) -> Vec<Line> {
    let mut catalog = Catalog::load(run).unwrap();
    let indexes = 0..catalog.workload.line_count();
    indexes
        .map(|index| catalog.lines.get(index).unwrap().clone())
        .collect()
}

fn retry(task: u32) -> Entry {
    Entry::Decided(Decision {
        tasks: TaskId(task).alone(),
        status: TaskStatus::default(),
        reason: Reason::Retry,
    })
}

fn entries(run: &RunDir) -> Vec<Entry> {
    let mut entries = Vec::new();
    journal::read(run, 0, |entry| entries.push(entry)).unwrap();
    entries
}

#[test]
fn an_unchanged_file_is_not_stored_again() {
    let (folder, run) = finished_run(&["1", "2"]);
    let before = contents(&run);
    let owned = submission(&folder, &["1", "2"]).perform().unwrap();
    assert_eq!(waiting(&owned), [0; 0]);
    assert_eq!(contents(&run)[CATALOG], before[CATALOG]);
}

#[test]
fn a_spool_that_cannot_be_made_changes_nothing_even_with_fresh() {
    let (folder, run) = finished_run(&["1", "2", "3"]);
    let before = contents(&run);
    let good = tempfile::tempdir().unwrap();
    let spools = [path_bytes(good.path()), "/dev/null/x".into()];
    for fresh in [false, true] {
        let takeover = Takeover {
            spools: &spools,
            fresh,
            ..submission(&folder, &["1", "2"])
        };
        assert!(matches!(
            takeover.perform(),
            Err(RunDirError::NoSpool { .. })
        ));
        assert_eq!(contents(&run), before);
        assert_eq!(layout::names_in(good.path()).unwrap(), [""; 0]);
    }
    assert_eq!(
        waiting(&submission(&folder, &["1", "2"]).perform().unwrap()),
        [4]
    );
}

#[test]
fn a_rollback_restores_the_catalog_the_journal_and_the_format() {
    let (folder, run) = finished_run(&["1", "2", "3"]);
    run.change_format(Format::V2, Format::V1).unwrap();
    // The damage makes the takeover strike the first version's record.
    open_for_writing(&run.file(CATALOG))
        .unwrap()
        .write_all_at(b"X", 30)
        .unwrap();
    let before = contents(&run);

    let owned = submission(&folder, &["1", "4"]).perform().unwrap();
    assert!(owned.changes.unwrap().has_lost_tasks);
    assert_eq!(run.format().unwrap(), Format::V2);
    drop(owned);

    let after = contents(&run);
    assert_eq!(after[CATALOG], before[CATALOG]);
    assert_eq!(after[JOURNAL], before[JOURNAL]);
    assert_eq!(run.format().unwrap(), Format::V1);
}

#[test]
fn wherever_a_crash_cuts_the_new_version_short_no_stale_result_is_kept() {
    let (folder, run) = finished_run(&["1", "2", "3"]);
    let old_length = contents(&run)[CATALOG].len();
    let_go(&mut submission(&folder, &["1", "2"]).perform().unwrap());
    let catalog = contents(&run).remove(CATALOG).unwrap();
    for cut in (old_length..=catalog.len()).rev().step_by(23) {
        fs::write(run.file(CATALOG), &catalog[..cut]).unwrap();
        let mut owned = submission(&folder, &["1", "2"]).perform().unwrap();
        assert_eq!(waiting(&owned), [4], "cut at {cut}");
        let_go(&mut owned);
    }
}

#[test]
fn added_tasks_follow_each_version_of_the_file() {
    let (folder, run) = finished_run(&["1"]);
    let mut owned = continuation(&folder).perform().unwrap();
    let stored = owned
        .catalog_writer
        .add(&[addition(3, "x"), addition(4, "y")])
        .unwrap();
    owned.lines.append(stored);
    assert_eq!(
        owned.lines.block_with(3).unwrap().get(3),
        lines(&["y"]).first()
    );
    let_go(&mut owned);

    let mut owned = submission(&folder, &["1", "2"]).perform().unwrap();
    assert_eq!(waiting(&owned), [2, 3, 4, 5]);
    assert_eq!(owned.lines.get(4).unwrap(), &lines(&["y"])[0]);
    assert_eq!(commands(&run), lines(&["1", "2", "sum", "x", "y"]));
}

#[test]
fn a_catalog_with_an_environment_is_private_and_stays_so_when_it_is_replaced() {
    let (folder, run) = finished_run(&["1"]);
    let mut owned = continuation(&folder).perform().unwrap();
    let mut added = addition(3, "x");
    added.0.specs[0].profile = Profile {
        environment: Some(Vec::new().into()),
        ..Profile::default()
    }
    .into();
    owned.catalog_writer.add(&[added]).unwrap();
    let mode = |name| run.file(name).metadata().unwrap().mode() & 0o777;
    let journals_mode = mode(JOURNAL);

    give_up_on(&mut owned);
    continuation(&folder).perform().unwrap();
    assert_eq!(mode(CATALOG), 0o600);
    assert_eq!(mode(JOURNAL), journals_mode);
}

#[test]
fn the_environment_of_many_additions_is_stored_once_and_each_reads_back_its_own() {
    let (folder, run) = finished_run(&["1"]);
    let mut owned = continuation(&folder).perform().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let large: String = (0..20_000).map(|_| random.alphanumeric()).collect();
    let environment =
        |id| Some(vec![format!("A={large}").into(), format!("JOB={id}").into()].into());
    for id in 3..23 {
        let mut added = addition(id, "x");
        added.0.specs[0].profile = Profile {
            environment: environment(id),
            ..Profile::default()
        }
        .into();
        owned.catalog_writer.add(&[added]).unwrap();
    }

    let size = run.file(CATALOG).metadata().unwrap().len();
    assert!(size < 30_000, "{size}");
    let workload = Catalog::load(&run).unwrap().workload;
    for id in 3..23 {
        let group = workload.origin_of(TaskId(id)).unwrap().group;
        assert!(
            workload.groups[group].spec.profile.environment == environment(id),
            "task {id}"
        );
    }
}

#[test]
fn an_owner_that_was_given_up_on_cannot_touch_its_successors_files() {
    let (folder, run) = finished_run(&["1"]);
    let mut stalled = continuation(&folder).perform().unwrap();
    give_up_on(&mut stalled);
    let abandoned_copy = run.copy_of(JOURNAL, stalled.claim.epoch);
    fs::write(&abandoned_copy, "").unwrap();

    let mut successor = continuation(&folder).perform().unwrap();
    successor.journal.append(&[retry(1)]).unwrap();
    successor
        .catalog_writer
        .add(&[addition(3, "kept")])
        .unwrap();
    let_go(&mut successor);
    let before = contents(&run);

    let_go(&mut stalled);
    let outcomes = [
        stalled.journal.append(&[retry(2)]),
        stalled.catalog_writer.add(&[addition(3, "lost")]).map(drop),
        stalled.rollback.restore_files(),
    ];
    for outcome in outcomes {
        assert!(matches!(outcome, Err(RunDirError::Superseded(_))));
    }
    assert_eq!(contents(&run), before);
    assert!(!abandoned_copy.exists());
    assert_eq!(entries(&run), [retry(1)]);
    assert_eq!(commands(&run), lines(&["1", "sum", "kept"]));
}

#[test]
fn setbacks_and_cancels_hold_until_a_user_continues_the_run() {
    let folder = tempfile::tempdir().unwrap();
    let mut owned = submission(&folder, &["1", "2"]).perform().unwrap();
    let cancelling = Entry::Cancelling {
        epoch: 1,
        tasks: TaskId(2).alone(),
    };
    owned.journal.append(&[retry(1), cancelling]).unwrap();
    let_go(&mut owned);

    for retries in [1, 2] {
        let mut owned = continuation(&folder).perform().unwrap();
        assert_eq!(owned.setbacks[&TaskId(1)].retries, retries);
        assert_eq!(owned.ledger.status(TaskId(2)).phase, Phase::Cancelled);
        owned.journal.append(&[retry(1)]).unwrap();
        let_go(&mut owned);
    }

    let_go(&mut submission(&folder, &["1", "2"]).perform().unwrap());
    let owned = continuation(&folder).perform().unwrap();
    assert!(owned.setbacks.is_empty());
    assert_eq!(waiting(&owned), [1, 2, 3]);
}

#[test]
fn a_run_of_format_1_keeps_it_while_it_waits_for_its_job() {
    let folder = tempfile::tempdir().unwrap();
    let mut owned = submission(&folder, &["1"]).perform().unwrap();
    let run = owned.run.clone();
    run.change_format(Format::V2, Format::V1).unwrap();
    let parked = Summary {
        epoch: 1,
        job: Some(JobId(7)),
        parked: true,
        ..Summary::default()
    };
    owned.summary.write_durably(parked.clone()).unwrap();

    let mut visitor = continuation(&folder).perform().unwrap();
    visitor.journal.append(&[retry(1)]).unwrap();
    visitor
        .summary
        .write_durably(Summary { epoch: 2, ..parked })
        .unwrap();
    assert_eq!(run.format().unwrap(), Format::V1);
    let first_frame = Header::parse(run.id, 0, &contents(&run)[JOURNAL]).unwrap();
    assert_eq!(first_frame.kind, v1::journal::ENTRIES);
    assert_eq!(entries(&run), [retry(1)]);

    let job = Takeover {
        claimant: Claimant::Job(JobId(7)),
        ..continuation(&folder)
    };
    let_go(&mut job.perform().unwrap());
    assert_eq!(run.format().unwrap(), Format::V2);
}

/// Frames that a later version might write, each with the name of its file.
fn frames_from_the_future() -> Vec<(&'static str, Payload)> {
    let named = |kind, value| Payload::of_bytes(kind, &v2::encode(&value).unwrap()).unwrap();
    let unknown_kind = Payload::of_bytes(Kind(100), b"").unwrap();
    let page_with_unknown_record = (1u32, "n1", None::<u64>, vec![9u32]);
    vec![
        (CATALOG, unknown_kind.clone()),
        (
            CATALOG,
            named(v2::catalog::RECORD, json!({"features": ["ranks"]})),
        ),
        (JOURNAL, unknown_kind.clone()),
        (
            JOURNAL,
            named(v2::journal::ENTRIES, json!({"features": ["ranks"]})),
        ),
        (
            JOURNAL,
            named(v2::journal::ENTRIES, json!({"entries": [{"reserved": {}}]})),
        ),
        (
            JOURNAL,
            Payload::of(v1::journal::ENTRIES, &vec![9u32]).unwrap(),
        ),
        ("results.0", unknown_kind),
        (
            "results.0",
            Payload::of(v1::results::PAGE, &page_with_unknown_record).unwrap(),
        ),
        (
            "results.0",
            Payload {
                kind: v1::results::PAGE,
                compressed: b"not zstd".to_vec(),
            },
        ),
    ]
}

#[track_caller]
fn assert_refused_as_too_new(folder: &TempDir, run: &RunDir, name: &str) {
    let before = contents(run);
    for fresh in [false, true] {
        let refusal = Takeover {
            fresh,
            ..submission(folder, &["2"])
        }
        .perform()
        .err();
        let is_too_new =
            matches!(&refusal, Some(RunDirError::TooNew { path, .. }) if *path == run.file(name));
        assert!(is_too_new, "{refusal:?}");
        assert_eq!(contents(run), before);
    }
}

#[test]
fn what_a_newer_hqt_wrote_is_refused_and_left_as_it_is() {
    for (name, payload) in frames_from_the_future() {
        let (folder, run) = finished_run(&["1"]);
        let mut last = continuation(&folder).perform().unwrap();
        let_go(&mut last);
        append(&run, name, &[payload]);
        assert_refused_as_too_new(&folder, &run, name);

        give_up_on(&mut last);
        let inode = || run.file(JOURNAL).metadata().unwrap().ino();
        let before = inode();
        assert_refused_as_too_new(&folder, &run, name);
        assert_eq!(inode(), before);
    }
}

#[test]
fn so_is_an_index_of_a_newer_hqt() {
    let (folder, run) = finished_run(&["1"]);
    let index_offset = contents(&run)["results.0"].len() as u64;
    let longer_index = Payload::of(v1::results::INDEX, &(Vec::<u8>::new(), "more")).unwrap();
    append(
        &run,
        "results.0",
        &[longer_index, encode::trailer(index_offset).unwrap()],
    );
    assert_refused_as_too_new(&folder, &run, "results.0");
}

#[test]
fn so_is_a_submission_of_a_newer_hqt() {
    let (folder, run) = finished_run(&["1"]);
    let submission = json!({"specs": [{"sweep": [{"glob": {}}]}]});
    let record = json!({"added": true, "stretches": [contents(&run)[CATALOG].len()]});
    let named = |kind, value| Payload::of_bytes(kind, &v2::encode(value).unwrap()).unwrap();
    append(
        &run,
        CATALOG,
        &[
            named(v1::catalog::STRETCH, &submission),
            named(v2::catalog::RECORD, &record),
        ],
    );
    assert_refused_as_too_new(&folder, &run, CATALOG);
    assert!(matches!(
        Catalog::load(&run),
        Err(RunDirError::TooNew {
            cause: TooNew::Contents(_),
            ..
        })
    ));
}

#[test]
fn so_is_a_summary_of_a_newer_hqt() {
    let (folder, run) = finished_run(&["1"]);
    let summary = Payload::of_bytes(Kind(48), br#"{"state": "migrating"}"#).unwrap();
    let mut frame = Vec::new();
    summary.frame(run.id, 0, &mut frame);
    open_for_writing(&run.file(SUMMARY))
        .unwrap()
        .write_all_at(&frame, 0)
        .unwrap();
    assert_refused_as_too_new(&folder, &run, SUMMARY);
}

#[test]
fn the_extras_of_a_newer_hqt_are_skipped() {
    let (folder, run) = finished_run(&["1"]);
    for name in [CATALOG, JOURNAL, "results.0"] {
        append(
            &run,
            name,
            &[Payload::of_bytes(Kind::FIRST_SKIPPABLE, b"extra").unwrap()],
        );
    }
    let owned = submission(&folder, &["1"]).perform().unwrap();
    assert_eq!(owned.ledger.counts().succeeded, 2);
}

#[test]
fn only_the_numbers_of_closed_files_are_given_out_again() {
    let (folder, run) = finished_run(&["1"]);
    append(
        &run,
        "results.2",
        &[
            encode::index(Vec::new()).unwrap(),
            encode::trailer(0).unwrap(),
        ],
    );
    let mut numbers = continuation(&folder).perform().unwrap().file_numbers;
    assert_eq!([numbers.take(), numbers.take(), numbers.take()], [2, 3, 4]);
}

#[test]
fn an_owner_that_has_not_let_go_for_good_is_shut_out() {
    for is_handed_over in [false, true] {
        let (folder, run) = finished_run(&["1"]);
        let mut stalled = continuation(&folder).perform().unwrap();
        let epoch = stalled.claim.epoch;
        let provisional = Summary {
            epoch,
            state: State::Stopped,
            is_provisional: true,
            ..Summary::default()
        };
        assert!(fence::is_needed(Some(&provisional), epoch, epoch + 1));

        if is_handed_over {
            take_from_lost_owner(&run, epoch).unwrap().unwrap();
        } else {
            give_up_on(&mut stalled);
            let_go(&mut continuation(&folder).perform().unwrap());
        }
        assert!(stalled.journal.append(&[retry(1)]).is_err());
        assert!(open_summary(&run, &stalled.claim).is_err());
        assert_eq!(entries(&run), []);
    }
}

#[test]
fn a_copy_has_a_spool_of_its_own_and_a_run_that_was_moved_keeps_its() {
    let spool = tempfile::tempdir().unwrap();
    let spools = [path_bytes(spool.path())];
    let spool_of = |folder: &TempDir, fresh| {
        let takeover = Takeover {
            spools: &spools,
            fresh,
            ..submission(folder, &["1"])
        };
        let mut owned = takeover.perform().unwrap();
        let_go(&mut owned);
        owned.spools[1].clone()
    };
    let original = tempfile::tempdir().unwrap();
    let results = spool_of(&original, false).join("results.0");
    fs::write(&results, "").unwrap();

    let copy = tempfile::tempdir().unwrap();
    for (name, bytes) in contents(&RunDir::find(original.path()).unwrap()) {
        fs::write(copy.path().join(name), bytes).unwrap();
    }
    let copys_spool = spool_of(&copy, false);
    assert!(!results.starts_with(&copys_spool));
    spool_of(&copy, true);
    assert!(results.exists());
    assert!(!copys_spool.exists());

    let moved = tempfile::tempdir().unwrap();
    fs::rename(original.path(), moved.path()).unwrap();
    assert!(results.starts_with(spool_of(&moved, false)));
    spool_of(&moved, true);
    assert!(!results.exists());
}

#[test]
fn a_claimant_that_waits_reads_the_summary_of_a_run_that_appears() {
    let folder = tempfile::tempdir().unwrap();
    let mut observer = epoch::Observer::for_claimant(folder.path(), |_| SlurmState::Unknown);
    assert!(observer.look().unwrap().evidence.summary.is_none());

    for epoch in [1, 2] {
        let takeover = Takeover {
            fresh: true,
            ..submission(&folder, &["1"])
        };
        let_go(&mut takeover.perform().unwrap());
        let seen = observer.look().unwrap();
        assert_eq!(seen.evidence.summary.as_ref().unwrap().epoch, epoch);
    }
}
