//! Holds both formats to their golden bytes, in reading and in writing.

mod samples;

use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::samples::Samples;
use crate::format::frames::{Kind, Payload};
use crate::format::{v1, v2};
use crate::ids::{RunId, TaskId};
use crate::rundir::entry::Entry;
use crate::task::Attempt;
use crate::workload::Workload;
use crate::workload::group::{Line, Submission};

/// Each line has a sample's name, and its bytes in hexadecimal.
const FORMAT_1: &str = include_str!("format-1.golden");
const FORMAT_2: &str = include_str!("format-2.golden");

fn golden(file: &str, name: &str) -> Vec<u8> {
    let mut lines = file.lines();
    let hex = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    let hex = hex.unwrap_or_default();
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    (0..hex.len()).step_by(2).map(byte).collect()
}

/// A failure shows the line that a new sample needs.
#[track_caller]
fn assert_is_golden(file: &str, name: &str, bytes: &[u8]) {
    let hex: Vec<String> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    assert!(
        bytes == golden(file, name),
        "not golden: {name} {}",
        hex.concat()
    );
}

/// Decodes a golden value of format 1, and checks that it encodes to the same bytes.
fn stored_in_format_1<S: Serialize + DeserializeOwned>(name: &str) -> S {
    let stored: S = v1::decode(&golden(FORMAT_1, name)).unwrap();
    assert_is_golden(FORMAT_1, name, &postcard::to_stdvec(&stored).unwrap());
    stored
}

fn check_format_1<T, S>(samples: Samples<T>)
where
    T: From<S> + Clone + PartialEq + Debug,
    S: From<T> + Serialize + DeserializeOwned + PartialEq + Debug,
{
    for (name, sample) in samples {
        let stored: S = stored_in_format_1(name);
        assert_eq!(S::from(sample.clone()), stored, "{name}");
        assert_eq!(T::from(stored), sample, "{name}");
    }
}

fn check_format_2<T, S>(samples: Samples<T>)
where
    T: From<S> + Clone + PartialEq + Debug,
    S: From<T> + Serialize + DeserializeOwned,
{
    for (name, sample) in samples {
        let bytes = v2::encode(&S::from(sample.clone())).unwrap();
        assert_is_golden(FORMAT_2, name, &bytes);
        assert_eq!(T::from(v2::decode::<S>(&bytes).unwrap()), sample, "{name}");
    }
}

#[test]
fn a_frame_has_its_golden_bytes() {
    let payload = Payload {
        kind: Kind(7),
        compressed: b"text".to_vec(),
    };
    let mut bytes = Vec::new();
    payload.frame(RunId(0x0123_4567_89ab_cdef), 70_000, &mut bytes);
    assert_is_golden(FORMAT_1, "frame", &bytes);
}

#[test]
fn results_have_their_golden_bytes() {
    check_format_1::<_, v1::results::Page>(samples::pages());
    check_format_1::<_, v1::results::Span>(samples::spans());
    assert_eq!(stored_in_format_1::<u64>("trailer"), 70_000);
    for (name, sample) in samples::pages_of_a_call() {
        let bytes = postcard::to_stdvec(&v1::results::Page::from(sample.clone())).unwrap();
        assert_is_golden(FORMAT_2, name, &bytes);
        let stored: v1::results::Page = v1::decode(&bytes).unwrap();
        assert_eq!(sample, stored.into(), "{name}");
    }
}

#[test]
fn the_catalog_of_format_1_has_its_golden_bytes() {
    for (name, lines) in samples::lines() {
        let stored: Vec<v1::catalog::Line> = stored_in_format_1(name);
        assert_eq!(
            super::each::<Line, v1::catalog::Line>(lines.clone()),
            stored,
            "{name}"
        );
        assert_eq!(super::each::<_, Line>(stored), lines, "{name}");
    }
    for (name, submission) in samples::submissions() {
        let stored: v1::catalog::Submission = stored_in_format_1(name);
        assert_eq!(Submission::from(stored), submission, "{name}");
    }
    let record = v1::catalog::Record {
        added: true,
        stretches: vec![700, 900],
        blocks: vec![v1::catalog::Block {
            offset: 300,
            lines: 1024,
        }],
        digest: 0x0123_4567_89ab_cdef,
    };
    assert_eq!(stored_in_format_1::<v1::catalog::Record>("record"), record);
}

#[test]
fn the_journal_of_format_1_has_its_golden_bytes() {
    for (name, entry) in samples::entries_of_format_1() {
        let stored: v1::journal::Entry = stored_in_format_1(name);
        if let Entry::Decided(decision) = entry.clone() {
            assert_eq!(
                v1::journal::Entry::Decided(decision.into()),
                stored,
                "{name}"
            );
        }
        assert_eq!(Entry::from(stored), entry, "{name}");
    }
}

#[test]
fn tasks_have_their_golden_fingerprints() {
    let (_, lines) = samples::lines().remove(0);
    let attempt = Attempt {
        task: TaskId(300),
        number: 2,
    };
    for (name, submission) in samples::submissions() {
        let mut workload = Workload::default();
        workload.append_file(submission);
        let group = &workload.groups[0];
        let origin = workload.origin(group.positions.start + (group.spec.sweep.count() - 1));
        let task = group.task(&lines[0], origin, attempt);
        assert_is_golden(
            FORMAT_1,
            &format!("fingerprint.{name}"),
            &task.fingerprint.to_be_bytes(),
        );
    }
}

#[test]
fn the_catalog_of_format_2_has_its_golden_bytes() {
    for (mut name, sample) in samples::submissions() {
        // A table within its spec is read, and not written.
        if name == "submission.every_option" {
            let stored: v2::catalog::Submission = v2::decode(&golden(FORMAT_2, name)).unwrap();
            assert_eq!(Submission::from(stored), sample);
            name = "submission.every_option.tables";
        }
        check_format_2::<_, v2::catalog::Submission>(vec![(name, sample)]);
    }
    check_format_2::<_, v2::catalog::Submission>(samples::woven_submission());
    check_format_2::<_, v2::catalog::Submission>(samples::scripted_submission());
    check_format_2::<_, v2::catalog::Submission>(samples::submission_of_calls());
    let record = v2::catalog::Record {
        features: v2::Features(vec!["ranks".into()]),
        added: true,
        stretches: vec![700, 900],
        blocks: vec![v2::catalog::Block {
            offset: 300,
            lines: 1024,
        }],
        environment: None,
    };
    let with_environment = v2::catalog::Record {
        environment: Some(v2::catalog::EnvironmentUse {
            offset: 100,
            changes: vec![v2::catalog::Change {
                place: 1,
                entry: "JOB=2".into(),
            }],
        }),
        ..record.clone()
    };
    check_format_2::<_, v2::catalog::Record>(vec![
        ("record", record),
        ("record.environment", with_environment),
    ]);
    let environment = v2::catalog::Environment {
        entries: vec!["HOME=/home/u".into(), "JOB=1".into()],
    };
    check_format_2::<_, v2::catalog::Environment>(vec![("environment", environment)]);
}

#[test]
fn the_journal_of_format_2_has_its_golden_bytes() {
    check_format_2::<_, v2::journal::Entry>(samples::entries_of_format_1());
    check_format_2::<_, v2::journal::Entry>(samples::entries_since_format_2());
    let frame = v2::journal::Entries {
        features: v2::Features::default(),
        entries: vec![Entry::Resubmitted.into()],
    };
    check_format_2::<_, v2::journal::Entries>(vec![("entries", frame)]);
}
