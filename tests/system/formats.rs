//! Run directories that released versions wrote, and those that later ones might write.
//!
//! `fixtures/record` made the fixtures, with version 0.1.0 for format 1 and 0.2.0 for format 2. The
//! exception is `format-1/mixed`, which is its `tasks.txt` after `hqt run tasks.txt --dir=run
//! --cwd=/ --open`, an added task and `hqt cancel run 9`, without its key.

use std::collections::BTreeSet;

use hqt_core::format::frames::{Kind, Payload};
use hqt_core::format::{v1, v2};
use hqt_core::rundir::frame_file::{Appender, FrameFile, open_for_writing};
use hqt_core::rundir::layout::RunDir;
use hqt_tests::Lab;
use serde_json::{Value, json};

use crate::crashes::kills_at_each_step;
use crate::rounds;

/// The first two take the most different paths through a takeover.
const FORMAT_1: [&str; 6] = ["killed", "spool", "graph", "added", "failed", "finished"];
const CONTINUE: &str = r#"eval "exec $under hqt run tasks --dir=run $(<options)""#;

/// A recorded run, put back in /mnt where it was recorded.
struct Fixture {
    lab: Lab,
    /// What the recording version listed.
    tasks: Vec<Value>,
}

impl Fixture {
    fn new(name: &str) -> Self {
        let lab = Lab::local();
        lab.bring(&format!("tests/fixtures/{name}/."));
        lab.root("mount --bind . /mnt");
        // Its last owner was on this machine, so that one can see that it is gone.
        lab.ok(
            r#"realm="$(</proc/sys/kernel/random/boot_id) $(readlink /proc/self/ns/pid)"
            sed -i "s/node1/$HOSTNAME/; s/\"realm\":\"[^\"]*/\"realm\":\"$realm/" run/epoch.*
            touch mended; cp -a . $TMPDIR/recorded"#,
        );
        let tasks = lab.ok("cat list.json").json();
        Self { lab, tasks }
    }

    fn restore(&self) {
        self.lab.ok("rm -rf ./*; cp -a $TMPDIR/recorded/. .");
    }

    fn format(&self) -> String {
        self.lab.ok("ls run | grep ^format | cut -d. -f2").text()
    }

    #[track_caller]
    fn assert_reads_as_recorded(&self) {
        let before = self.lab.ok("cksum run/*").bytes;
        assert_has_all_of(&json!(self.lab.list("run")), &json!(self.tasks));
        assert_has_all_of(
            &self.lab.status("run"),
            &self.lab.ok("cat status.json").json()[0],
        );
        self.lab
            .ok("cmp <(hqt cat run) stdout; cmp <(hqt cat run --stderr) stderr");
        self.lab.ok("cksum run/*").prints(before);
    }

    /// Each task that had not succeeded runs once, and no other.
    #[track_caller]
    fn assert_continues(&self) {
        let (kept, left): (Vec<&Value>, Vec<&Value>) = self
            .tasks
            .iter()
            .partition(|task| task["state"] == "succeeded");
        self.lab
            .ok(&format!("cd /mnt; under=; {CONTINUE}"))
            .says_times("damaged", 0);

        let mut started = self.lab.lines("log");
        started.sort();
        assert_eq!(
            started,
            left.iter()
                .map(|task| task["id"].to_string())
                .collect::<Vec<_>>()
        );
        let now = self.lab.list("run");
        assert_eq!(now.len(), self.tasks.len());
        for task in kept {
            assert_has_all_of(
                now.iter().find(|other| other["id"] == task["id"]).unwrap(),
                task,
            );
        }
        self.lab.ok("hqt cat run");
        assert_eq!(self.format(), "2");
    }
}

/// Later versions may add fields, but may change none.
#[track_caller]
fn assert_has_all_of(now: &Value, recorded: &Value) {
    match (now, recorded) {
        (Value::Object(now), Value::Object(recorded)) => {
            for (name, value) in recorded {
                assert_has_all_of(&now[name], value);
            }
        }
        (Value::Array(now), Value::Array(recorded)) if now.len() == recorded.len() => {
            for (now, recorded) in now.iter().zip(recorded) {
                assert_has_all_of(now, recorded);
            }
        }
        _ => assert_eq!(now, recorded),
    }
}

#[test]
fn format_1_opens_whole_and_can_be_continued() {
    let lab = Lab::local();
    lab.bring("tests/fixtures/format-1/mixed/.");
    let states = "succeeded succeeded succeeded succeeded failed skipped failed succeeded cancelled succeeded";
    assert_eq!(lab.column("run", "state"), states);
    assert_eq!(lab.column("run", "attempts"), "1 1 1 1 2 0 0 1 1 1");
    assert_eq!(
        lab.list("run 2")[0]["vars"],
        serde_json::json!({"n": "01", "word": "b"})
    );
    lab.ok("hqt cat run 1-4 8 10")
        .prints("01 a\n01 b\n02 a\n02 b\n1\n2\n100\nadded\n");
    lab.ok("hqt cat run 5 --stderr").prints("not mended\n");
    lab.ok("hqt status run")
        .shows("finished")
        .shows("1 failed: exit status 3: not mended");
    lab.ok("hqt why run 6").shows("it depends on task 5");
    lab.ok("hqt report run -o -").shows("node1");
    lab.run("MENDED=1 hqt run tasks.txt --dir=run --cwd=/")
        .exits(1)
        .says("6 kept, 0 new, 0 removed");
    assert_eq!(lab.column("run", "attempts"), "1 1 1 1 3 1 0 1 2 1");
}

#[test]
fn format_1_reads_as_it_did_and_continues_without_repeating_a_success() {
    for name in FORMAT_1 {
        let fixture = Fixture::new(&format!("format-1/{name}"));
        fixture.assert_reads_as_recorded();
        assert_eq!(fixture.format(), "1");
        fixture.assert_continues();
    }
}

#[test]
fn so_does_format_2() {
    let fixture = Fixture::new("format-2/added");
    assert_eq!(fixture.format(), "2");
    fixture.assert_reads_as_recorded();
    fixture.assert_continues();
}

/// The kinds of the frames in the catalog and the journal.
fn frame_kinds(lab: &Lab) -> BTreeSet<u8> {
    let run = RunDir::find(&lab.path("run")).unwrap();
    let mut kinds = BTreeSet::new();
    for name in ["catalog", "journal"] {
        let mut file = FrameFile::open(&run.file(name), run.id).unwrap();
        let size = file.size().unwrap();
        let walked = file.walk(0..size, |_, header| {
            kinds.insert(header.kind.0);
            Ok(())
        });
        walked.unwrap();
    }
    kinds
}

#[test]
fn a_migration_may_be_killed_at_any_step() {
    for name in &FORMAT_1[..rounds(2, FORMAT_1.len())] {
        let fixture = Fixture::new(&format!("format-1/{name}"));
        let lab = &fixture.lab;
        let recorded_kinds = frame_kinds(lab);
        let command = |under: &str| format!("cd /mnt; under='{under}'; {CONTINUE}");

        let mut formats = BTreeSet::new();
        for killer in kills_at_each_step(lab, "/mnt/run", command) {
            fixture.restore();
            lab.run(&command(&killer)).exits(137);
            // Version 0.1.0 goes by the marker alone, and would skip a new frame without a word.
            let format = fixture.format();
            assert!(
                format == "2" || frame_kinds(lab) == recorded_kinds,
                "{killer}"
            );
            formats.insert(format);

            lab.ok("cmp <(hqt cat run) stdout");
            fixture.assert_continues();
            lab.ok("! ls run | grep ^copy");
        }
        assert_eq!(Vec::from_iter(formats), ["1", "2"]);
    }
}

#[test]
fn a_refused_start_leaves_format_1_as_it_is() {
    let fixture = Fixture::new("format-1/failed");
    let lab = &fixture.lab;
    let before = lab.ok("cksum run/*").bytes;
    let full = "strace -o trace -P /mnt/run/journal -e inject=fdatasync:error=ENOSPC:when=1";
    lab.run(&format!("cd /mnt; under='{full}'; {CONTINUE}"))
        .exits(2)
        .says("cannot write /mnt/run/journal");
    lab.ok("cksum run/*").prints(before);
}

/// Version 0.1.0 takes the first name that looks like a marker, and refuses any number but 1 in it.
#[test]
fn a_run_of_format_2_has_one_marker_by_which_version_0_1_refuses_it() {
    let fixture = Fixture::new("format-1/finished");
    let lab = &fixture.lab;
    let id = lab.ok("ls run | grep ^format | cut -d. -f3").text();
    fixture.assert_continues();
    lab.ok("ls run | grep ^format")
        .prints(format!("format.2.{id}\n"));

    fixture.restore();
    lab.ok("hqt run tasks --dir=run --fresh -- true");
    let markers = lab.ok("ls run | grep ^format");
    let new_id = RunDir::find(&lab.path("run")).unwrap().id.0;
    markers.prints(format!("format.2.{new_id:016x}\n"));
}

#[test]
fn what_a_newer_hqt_wrote_is_neither_absent_nor_damaged_and_is_left_as_it_is() {
    let named = |kind, value| Payload::of_bytes(kind, &v2::encode(&value).unwrap()).unwrap();
    let needs_ranks = || json!({"features": ["ranks"]});
    let page_with_unknown_record = (1u32, "n1", None::<u64>, vec![9u32]);
    let frames = [
        (
            "catalog",
            named(v2::catalog::RECORD, needs_ranks()),
            "needs the feature `ranks`",
        ),
        (
            "journal",
            named(v2::journal::ENTRIES, needs_ranks()),
            "needs the feature `ranks`",
        ),
        (
            "results.0",
            Payload::of(v1::results::PAGE, &page_with_unknown_record).unwrap(),
            "a record that this hqt does not know",
        ),
        (
            "results.0",
            Payload::of_bytes(Kind(5), b"").unwrap(),
            "a frame of kind 5",
        ),
    ];

    let lab = Lab::local();
    lab.write("t", "#HQ --for i=1..50\necho $i\n");
    lab.ok("hqt run t; mv t.hq whole");
    for (name, payload, cause) in frames {
        lab.ok("rm -rf t.hq; cp -a whole t.hq");
        let run = RunDir::find(&lab.path("t")).unwrap();
        let file = open_for_writing(&run.file(name)).unwrap();
        Appender::after_last_frame(file, run.id)
            .unwrap()
            .append([&payload])
            .unwrap();

        let before = lab.ok("cksum t.hq/*").bytes;
        for command in [
            "list t",
            "cat t",
            "export t out",
            "why t 1",
            "report t -o -",
            "run t",
            "run t --fresh",
        ] {
            lab.run(&format!("hqt {command}"))
                .exits(2)
                .says(&format!("t.hq/{name} was written by a newer hqt"))
                .says(cause)
                .says_times("damaged", 0);
        }
        lab.ok("cksum t.hq/*").prints(before);
    }
}
