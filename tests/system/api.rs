//! `hqt api`.

use hqt_tests::{Job, Lab};
use serde_json::{Value, json};

use crate::UNTIL_GO;

fn open(lab: &Lab) -> Job {
    let run = lab.start("hqt run --open --dir=o");
    lab.ok("hqt wait o --ready");
    run
}

/// All that it writes after its greeting.
fn talk(lab: &Lab, requests: &[Value]) -> Vec<Value> {
    lab.write(
        "requests",
        String::from_iter(requests.iter().map(|it| format!("{it}\n"))),
    );
    let lines = lab.ok("hqt api o <requests").json();
    assert_eq!(lines[0]["api"], 1);
    lines[1..].to_vec()
}

fn add(id: &str, tasks: Value) -> Value {
    json!({"id": id, "op": "add", "tasks": tasks})
}

fn ends(lines: &[Value]) -> String {
    let ended = lines.iter().filter(|line| line["event"] == "ended");
    let mut ends = Vec::from_iter(ended.map(|it| {
        format!(
            "{} {} {}",
            it["task"],
            it["state"].as_str().unwrap(),
            it["exit_code"]
        )
    }));
    ends.sort();
    ends.join(", ")
}

#[test]
fn tasks_are_added_wait_for_each_other_by_id_and_are_followed_to_their_ends() {
    let lab = Lab::local();
    let run = open(&lab);
    let first =
        json!([{"cmd": UNTIL_GO}, {"cmd": "echo no >&2; exit 3"}, {"cmd": ["sleep", "1000"]}]);
    assert_eq!(
        talk(&lab, &[add("a", first)]),
        [json!({"id": "a", "ok": true, "first": 1, "count": 3})]
    );
    let second = json!([
        {"cmd": "test -e go", "after_ids": [1]},
        {"cmd": "true", "after_ids": [1, 2]},
        {"cmd": "echo $x", "after_any_ids": [2, 3], "for": {"x": [7, 8]}},
    ]);
    assert_eq!(talk(&lab, &[add("b", second)])[0]["count"], 4);
    lab.until_tasks("o", "failed", 1);
    assert_eq!(
        talk(&lab, &[json!({"id": 1, "op": "cancel", "tasks": [3]})])[0]["count"],
        1
    );
    lab.ok("touch go");

    let lines = talk(
        &lab,
        &[
            json!({"id": 2, "op": "follow"}),
            json!({"id": 3, "op": "close"}),
        ],
    );
    let expected = "1 succeeded 0, 2 failed 3, 3 cancelled null, 4 succeeded 0, 5 skipped null, 6 succeeded 0, 7 succeeded 0";
    assert_eq!(ends(&lines), expected);
    assert!(
        lines
            .iter()
            .any(|line| line["cause"] == "exit status 3: no")
    );
    assert_eq!(lines.last().unwrap()["event"], "run_ended");
    run.finish().exits(1);
    assert_eq!(lab.ok("hqt status o --json").json()[0]["groups"], json!([]));
    assert_eq!(
        ends(&talk(&lab, &[json!({"id": 2, "op": "follow"})])),
        expected
    );
}

#[test]
fn a_follower_goes_on_from_its_cursor() {
    let lab = Lab::local();
    let run = open(&lab);
    let follower = lab.start(r#"echo '{"id": 1, "op": "follow"}' | exec hqt api o >events"#);
    lab.until_lines("events", 2);
    talk(&lab, &[add("a", json!([{"cmd": "true"}]))]);
    lab.until("grep -q ended events");
    let seen = lab.ok("tail -n1 events").json().remove(0);
    talk(&lab, &[add("b", json!([{"cmd": UNTIL_GO}]))]);
    lab.write(
        "requests",
        format!(
            "{}\n",
            json!({"id": 1, "op": "follow", "from": seen["cursor"]})
        ),
    );
    let second = lab.start("hqt api o <requests >later");
    lab.until("grep -q started later");
    lab.ok("touch go; hqt close o");
    run.finish().exits(0);
    second.finish().exits(0);
    follower.finish().exits(0);
    assert_eq!(ends(&lab.ok("cat later").json()), "2 succeeded 0");
    assert_eq!(
        ends(&lab.ok("cat events").json()),
        "1 succeeded 0, 2 succeeded 0"
    );
}

#[test]
fn a_repeated_request_adds_nothing_even_in_a_later_job() {
    let lab = Lab::local();
    let request = add("a", json!([{"cmd": "echo >>ran"}]));
    for _ in 0..2 {
        let run = open(&lab);
        let answers = talk(
            &lab,
            &[
                request.clone(),
                request.clone(),
                add("a", json!([{"cmd": "false"}])),
            ],
        );
        assert_eq!(answers.iter().filter(|it| it["first"] == 1).count(), 2);
        assert_eq!(
            answers
                .iter()
                .filter(|it| it["error"]["type"] == "id_taken")
                .count(),
            1
        );
        lab.ok("hqt close o");
        run.finish().exits(0);
    }
    assert_eq!(lab.lines("ran").len(), 1);
    assert_eq!(talk(&lab, &[request])[0]["error"]["type"], "run_ended");
}

#[test]
fn a_malformed_request_gets_a_typed_error_and_changes_nothing() {
    let lab = Lab::local();
    let run = open(&lab);
    let good = json!({"cmd": "true"});
    for (request, kind) in [
        (json!([1]), "malformed"),
        (json!({"op": "close"}), "malformed"),
        (json!({"id": 1, "op": "shut"}), "malformed"),
        (json!({"id": 1, "op": "close", "now": true}), "malformed"),
        (json!({"id": 1, "op": "cancel", "tasks": [-1]}), "malformed"),
        (
            json!({"id": 1, "op": "follow", "from": "then"}),
            "malformed",
        ),
        (add("a", json!([])), "malformed"),
        (
            add("a", json!([good, {"cmd": "true", "cpu": 1}])),
            "invalid_task",
        ),
        (add("a", json!([good, {"cmd": "if"}])), "invalid_task"),
        (
            add("a", json!([good, {"cmd": "true", "resource": "none=1"}])),
            "invalid_task",
        ),
        (
            add("a", json!([good, {"cmd": "true", "after_ids": [9]}])),
            "dependency",
        ),
        (add("a", json!([{"cmd": "x".repeat(25 << 20)}])), "limit"),
    ] {
        let answers = talk(&lab, &[request]);
        assert_eq!(
            (answers.len(), &answers[0]["error"]["type"]),
            (1, &json!(kind)),
            "{answers:?}"
        );
    }
    assert_eq!(lab.status("o")["state"], "running");
    assert_eq!(talk(&lab, &[add("a", json!([good]))])[0]["first"], 1);
    lab.ok("hqt close o");
    run.finish().exits(0);
}

#[test]
fn a_follower_that_stops_reading_holds_nothing_up_and_misses_no_end() {
    let lab = Lab::local();
    let run = open(&lab);
    let follower = lab.start(&format!(r#"echo '{{"id": 1, "op": "follow"}}' | hqt api o | {{ head -n2 >first; {UNTIL_GO}; grep -c '"ended"'; }}"#));
    lab.until_lines("first", 2);
    talk(
        &lab,
        &[add("a", json!([{"cmd": ["true"], "for": "i=1..3000"}]))],
    );
    lab.ok("hqt close o");
    run.finish().exits(0);
    lab.ok("touch go");
    follower.finish().prints("3000\n");
}

/// Answers each call with its own text, and fails the one that says "no".
const WORKER: &str = r#"
import os, struct
for line in open(0, "rb"):
    text = line.split(b" ", 4)[4].strip()
    os.write(0, struct.pack("<4Q", text == b"no", 0, 0, len(text)) + text)
"#;

#[test]
fn a_worker_in_any_language_serves_calls_whose_keys_and_values_are_kept() {
    let lab = Lab::local();
    let run = open(&lab);
    lab.write("serve.py", WORKER);
    let tasks = json!([
        {"call": "6 7", "cmd": ["echo", "first"]},
        {"call": "no", "cmd": ["echo", "second"]},
        {"call": "abc", "cmd": ["echo"]},
    ]);
    let lines = talk(
        &lab,
        &[
            json!({"id": "c", "op": "add", "worker": ["python3", "serve.py"], "tasks": tasks}),
            json!({"id": 1, "op": "follow"}),
            json!({"id": 2, "op": "close"}),
        ],
    );
    assert_eq!(ends(&lines), "1 succeeded 0, 2 failed 1, 3 succeeded 0");
    run.finish().exits(1);

    let lines = talk(&lab, &[json!({"id": 3, "op": "keys"})]);
    assert_eq!(lines[0]["keys"], json!({"first": 1}));
    let lines = talk(&lab, &[json!({"id": 4, "op": "ends", "tasks": [1, 2]})]);
    assert_eq!(lines[0]["value"], "NiA3");
    assert_eq!(lines[1]["value"], "bm8=");
    assert_eq!(lines[2], json!({"id": 4, "ok": true}));
}
