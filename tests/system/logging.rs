//! `hqt log`, `-v` and `HQT_LOG`, on one machine.

use std::collections::BTreeSet;

use hqt_tests::{Lab, Outcome};

use crate::UNTIL_GO;

/// A line such as `TIME n1 executor[7] DEBUG hqt::cli: started`.
pub struct Event<'a> {
    pub node: &'a str,
    pub role: &'a str,
    pub level: &'a str,
}

pub fn events(stderr: &str) -> Vec<Event<'_>> {
    let mut events = Vec::new();
    for line in stderr.lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        if let [time, node, process, level, ..] = words[..]
            && time.ends_with('Z')
            && let Some((role, _pid)) = process.split_once('[')
        {
            events.push(Event { node, role, level });
        }
    }
    events
}

/// The roles of the processes that have shown events, in alphabetical order.
pub fn roles(stderr: &str) -> Vec<&str> {
    let roles: BTreeSet<&str> = events(stderr).iter().map(|event| event.role).collect();
    roles.into_iter().collect()
}

/// Checks that the log has these texts, in this order.
#[track_caller]
pub fn assert_in_order(log: &Outcome, texts: &[&str]) {
    let whole = log.text();
    let mut rest = whole.as_str();
    for text in texts {
        let found = rest.split_once(text);
        assert!(found.is_some(), "no {text:?} in its place in:\n{whole}");
        rest = found.unwrap().1;
    }
}

#[test]
fn events_come_from_every_process_and_only_when_asked_for() {
    let lab = Lab::local();
    lab.write("t", "echo one\n");
    let plain = lab.ok("hqt run t");
    assert_eq!(roles(&plain.errors), [""; 0], "{}", plain.errors);

    for command in ["hqt run t -v", "hqt -v run t", "HQT_LOG=debug hqt run t"] {
        let run = lab
            .ok(&format!("{command} --fresh --print"))
            .prints("one\n")
            .says("1 task: 1 succeeded");
        let expected = ["coordinator", "executor", "supervisor"];
        assert_eq!(roles(&run.errors), expected, "{}", run.errors);
    }
    lab.ok("hqt cat t --stderr").prints("");
    let status = lab.ok("hqt status t --json -v").says("DEBUG");
    assert_eq!(status.json()[0]["state"], "finished");
}

#[test]
fn events_for_each_task_take_a_second_v() {
    let lab = Lab::local();
    lab.write("t", "#HQ --for i=1..200\n/bin/true\n");
    let once = lab.ok("hqt run t -v").says_times(" TRACE ", 0);
    assert!(events(&once.errors).len() < 200, "{}", once.errors);

    let twice = lab.ok("hqt run t -vv --fresh");
    let traces_from = |role: &str| {
        let mut traces = events(&twice.errors);
        traces.retain(|event| event.level == "TRACE" && event.role == role);
        traces.len()
    };
    assert!(traces_from("executor") >= 200, "{}", twice.errors);
    assert!(traces_from("coordinator") > 0, "{}", twice.errors);
}

#[test]
fn hqt_log_can_name_one_part_and_a_bad_value_is_named_once() {
    let lab = Lab::local();
    lab.write("t", "true\n");
    lab.ok("HQT_LOG=hqt_core=debug hqt run t")
        .says("DEBUG hqt_core::")
        .says_times("DEBUG hqt::", 0);
    lab.ok("HQT_LOG=degub hqt run t --fresh")
        .says_times("HQT_LOG=degub is ignored", 1)
        .says("Use error, warn, info, debug or trace")
        .says("1 succeeded");
}

#[test]
fn no_event_and_no_entry_of_the_log_holds_a_secret() {
    let lab = Lab::local();
    lab.write("t", "#HQ --env FILED=secret-1\ntrue\n");
    let run = lab
        .start("INHERITED=secret-2 hqt run t -vv --open --env GIVEN=secret-3 --setup ': secret-4'");
    let added = lab
        .ok("hqt wait t --ready; ADDED=secret-5 hqt add t -vv -- true secret-6; hqt close t -vv");
    let run = run.finish().exits(0).says("2 succeeded");
    let shown = [added.errors, run.errors, lab.ok("hqt log t").text()].concat();

    assert!(shown.contains("--env=[hidden]"), "{shown}");
    assert_holds_no_secret(&lab, &shown);
}

/// Looks for the word `secret` and for the key of the run `t`, in the forms that Rust prints bytes in.
#[track_caller]
pub fn assert_holds_no_secret(lab: &Lab, shown: &str) {
    let key = std::fs::read(lab.path("t.hq/key")).unwrap();
    for secret in [b"secret", &key[..6]] {
        let as_text = secret.escape_ascii().to_string();
        let as_list = format!("{secret:?}").replace(['[', ']'], "");
        let as_hex: String = secret.iter().map(|byte| format!("{byte:02x}")).collect();
        for form in [as_text, as_list, as_hex] {
            let line = shown.lines().find(|line| line.contains(&form));
            assert_eq!(line, None);
        }
    }
}

#[test]
fn a_stderr_that_nobody_reads_holds_up_no_task() {
    let lab = Lab::local();
    lab.write("t", "#HQ --for i=1..1000\necho >>done\n");
    let run = lab.start(&format!("hqt run t -vv 2>&1 | {{ {UNTIL_GO}; cat; }}"));
    lab.until_lines("done", 1000);
    lab.write("go", "");
    run.finish().exits(0).shows("1000 succeeded");
}

#[test]
fn events_are_shown_even_if_no_thread_can_be_started() {
    let lab = Lab::local();
    lab.write("t", "true\n");
    lab.ok("hqt run t; ulimit -u 1; exec hqt status t -v")
        .says("DEBUG hqt::cli: started")
        .says("DEBUG hqt::cli: exiting");

    // They do not wait for the end of the process, which here waits for its input.
    lab.ok("mkfifo pipe");
    let mut plan = lab.start("ulimit -u 1; exec hqt plan pipe -v");
    plan.until_it_says("DEBUG hqt::cli: started");
    assert!(!plan.has_ended());
}

#[test]
fn the_log_tells_of_every_continuation_and_why_it_stopped() {
    let lab = Lab::local();
    lab.write(
        "t",
        format!("#HQ --for i=1..3\necho >>started; {UNTIL_GO}\n"),
    );
    let run = lab.start("hqt run t --jobs=1");
    lab.until_lines("started", 1);
    run.signal(nix::sys::signal::SIGTERM);
    run.finish().exits(3);

    let run = lab.start("hqt run t --jobs=1");
    lab.until_lines("started", 2);
    lab.ok("hqt drain t; touch go");
    run.finish().exits(3);

    lab.ok("hqt run t --quiet");
    let log = lab.ok("hqt log t");
    let node = lab.ok("hostname").text();
    assert_in_order(
        &log,
        &[&node, "SIGTERM", &node, "drain", &node, "3 succeeded"],
    );

    let times = lab.ok("hqt log t | grep -v '^ ' | cut -d' ' -f1").lines();
    assert!(times.is_sorted(), "{times:?}");
    assert!(times.iter().all(|time| time.ends_with('Z')), "{times:?}");
}

#[test]
fn the_log_tells_of_a_pause() {
    let lab = Lab::local();
    lab.root("mkdir small; mount -t tmpfs -o uid=65534,size=300k none small");
    lab.write("t", "#HQ --for i=1..8\nhead -c 100K /dev/urandom\n");
    let mut run = lab.start("hqt run t --dir=small/run");
    run.until_it_says("paused: no room");
    lab.root("mount -o remount,size=10M small");
    run.finish().exits(0);
    assert_in_order(
        &lab.ok("hqt log small/run"),
        &["paused: no room", "there is room again", "8 succeeded"],
    );
}

#[test]
fn the_log_does_not_grow_with_the_tasks_or_beyond_its_bound() {
    let lab = Lab::local();
    lab.write("t", "#HQ --for i=1..300\nfalse\n");
    lab.run("hqt run t").exits(1);
    assert!(lab.ok("hqt log t").lines().len() < 30);

    // As if the run had been continued very often.
    lab.ok("seq -f '2020-01-01T00:00:00.000Z entry %07.0f' 26880 >t.hq/log");
    lab.run("hqt run t").exits(1);
    assert!(lab.ok("wc -c <t.hq/log").number() <= 1 << 20);
    assert_in_order(
        &lab.ok("hqt log t"),
        &["older entries were dropped", "entry 0026880", "300 failed"],
    );
}

#[test]
fn a_damaged_or_missing_log_is_named_and_stops_no_run() {
    let lab = Lab::local();
    lab.write("t", "true\n");
    lab.run("hqt log t").exits(2).says("there is no run at t");
    lab.ok("hqt run t; head -c 100 /dev/zero >>t.hq/log; hqt run t --rerun=all");
    let log = lab
        .run("hqt log t")
        .exits(1)
        .says("t.hq/log is damaged, and 1 line could not be shown");
    assert_in_order(&log, &["1 succeeded", "1 succeeded"]);

    lab.run("rm t.hq/log; hqt log t")
        .exits(1)
        .says("t has no log");
    lab.ok("mkdir t.hq/log; hqt run t --rerun=all")
        .says("1 succeeded");
}

#[test]
fn manual_pages_and_completions_have_the_log_and_verbose() {
    let lab = Lab::local();
    lab.ok("hqt manuals share; cat share/man/man1/hqt-log.1")
        .shows("Print what has happened to a run");
    lab.ok("cat share/man/man1/hqt-run.1").shows("verbose");
    let complete = |line: &str| {
        lab.ok(&format!(
            "set +eu; . share/bash-completion/completions/hqt.bash; COMP_WORDS=({line}); \
             COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _hqt hqt \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[*]}}\""
        ))
    };
    complete("hqt lo").prints("log\n");
    complete("hqt run --verb").prints("--verbose\n");
}
