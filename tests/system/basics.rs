//! A run on one machine: what it prints, stores and exits with.

use hqt_tests::{Lab, until};
use serde_json::json;

use crate::{UNTIL_GO, seq};

#[test]
fn a_run_says_what_it_has_and_keeps_each_tasks_output() {
    let lab = Lab::local();
    lab.write(
        "t",
        "echo one\n\n# nothing\necho two; echo warning >&2\n/bin/echo three\n",
    );
    let run = lab
        .ok("hqt run t")
        .prints("")
        .says("3 tasks on 1 node (2 CPUs");
    run.says("2 at a time; output in t.hq")
        .says("3 tasks: 3 succeeded")
        .says("hqt cat t.hq");
    lab.ok("hqt cat t").prints("one\ntwo\nthree\n");
    lab.ok("hqt cat t.hq 3 1").prints("one\nthree\n");
    lab.ok("hqt cat t 2-3 --stderr").prints("warning\n");
    lab.run("hqt cat t 9").exits(2).says("there is no task 9");
    let status = lab.status("t");
    assert_eq!(status["state"], "finished");
    let counts = json!({"total": 3, "waiting": 0, "running": 0, "succeeded": 3, "failed": 0, "skipped": 0, "cancelled": 0});
    assert_eq!((&status["tasks"], &status["causes"]), (&counts, &json!([])));
    assert_eq!(lab.column("t", "line"), "1 4 5");
}

#[test]
fn no_more_tasks_show_as_running_than_can_run_at_once() {
    let lab = Lab::local();
    lab.write("t", "#HQ --for i=1..100000\nsleep 0.01\n");
    let run = lab.start("hqt run t --jobs=2");
    lab.ok("hqt wait t --ready");
    until("200 tasks have succeeded", || {
        let status = lab.status("t");
        let node = &status["nodes"][0];
        if node["state"] == "up" {
            assert!(
                status["tasks"]["running"].as_u64().unwrap() <= 2,
                "{status}"
            );
            assert!(node["running"].as_u64().unwrap() <= 2, "{status}");
        }
        node["state"] == "up" && node["succeeded"].as_u64() >= Some(200)
    });
    lab.ok("hqt drain t");
    run.finish().exits(3);
}

#[test]
fn a_listed_task_has_every_documented_field() {
    let lab = Lab::local();
    lab.write("t", "#HQ --name=a --for x=7\necho lost >&2; exit $x\n");
    lab.run("hqt run t").exits(1);
    let task = lab.list("t").remove(0);
    let known = json!({
        "id": 1, "name": "a", "line": 2, "command": "echo lost >&2; exit $x", "vars": {"x": "7"},
        "state": "failed", "attempts": 1, "exit_code": 7, "signal": null, "gpus": [], "dropped": 0,
        "cause": "exit status 7: lost",
    });
    for (name, value) in known.as_object().unwrap() {
        assert_eq!(task[name], *value);
    }
    assert!(task["node"].is_string() && task["started"].as_str().unwrap().ends_with('Z'));
    assert!(task["cpus"][0].is_u64() && task["numa"][0].is_u64() && task["max_rss"].is_u64());
    assert!(task["seconds"].is_f64() && task["cpu_seconds"].is_f64());
}

#[test]
fn each_task_runs_once_even_without_a_last_newline_or_with_slots_to_spare() {
    let lab = Lab::local();
    lab.write("one", "echo ran >>log");
    lab.ok("hqt run one --cpus=0 --jobs=5");
    assert_eq!(lab.lines("log"), ["ran"]);
    lab.ok("seq 3000 | sed 's/.*/echo & | tee -a all/' >many; hqt run many");
    lab.ok("sort -n all").prints(seq(3000));
    lab.ok("hqt cat many").prints(seq(3000));
    assert!(lab.ok("ls many.hq").lines().len() <= 9);
}

#[test]
fn output_is_bytes_whatever_its_lines_and_shows_before_the_task_ends() {
    let lab = Lab::local();
    lab.ok("head -c 3000000 /dev/urandom >noise; head -c 5000000 /dev/zero | tr '\\0' x >line");
    lab.write(
        "t",
        format!("cat noise\ncat line\nprintf 'no newline'; {UNTIL_GO}\n"),
    );
    let run = lab.start("hqt run t");
    lab.until("[ \"$(hqt cat t 3)\" = 'no newline' ]");
    lab.write("go", "");
    run.finish().exits(0);
    lab.ok("hqt cat t 1 | cmp - noise; hqt cat t 2 | cmp - line");
}

#[test]
fn print_gives_both_streams_in_the_order_of_the_ids() {
    let lab = Lab::local();
    lab.write(
        "t",
        format!("{UNTIL_GO}; echo first\necho second; echo aside >&2; touch go\n"),
    );
    let run = lab
        .ok("hqt run t --print --quiet")
        .prints("first\nsecond\n");
    assert_eq!(run.errors, "aside\n");
    lab.ok("hqt run t --print").prints("first\nsecond\n");
    lab.run("hqt run t --fresh --print >/dev/full")
        .exits(1)
        .says("--print: cannot write the output");
}

#[test]
fn a_task_that_cannot_start_fails_alone_with_the_cause() {
    let lab = Lab::local();
    lab.write("data", "not a program");
    lab.write(
        "t",
        "no-such-program x\n./data\necho fine\n#HQ --cwd=gone\necho never\n",
    );
    let run = lab
        .run("hqt run t")
        .exits(1)
        .says("1 succeeded, 3 failed")
        .says("exit status 126: bash: *: Permission denied");
    let run = run
        .says("no-such-program: command not found")
        .says("./data: Permission denied");
    run.says("work/gone: No such file or directory");
    assert_eq!(lab.column("t", "exit_code"), "127 126 0 null");
}

#[test]
fn bad_input_is_refused_before_any_task_runs() {
    let lab = Lab::local();
    lab.write("t", "touch ran\n");
    lab.write("late", "touch ran\n#HQ --cpu=2\ntrue\n");
    lab.ok(
        "cp t secret; chmod 0 secret; mkdir locked mine; chmod 500 locked; touch mine/thesis empty",
    );
    for (arguments, message) in [
        ("missing", "missing: cannot be read: No such file"),
        ("secret", "secret: cannot be read: Permission denied"),
        ("mine", "mine: cannot be read: Is a directory"),
        ("empty", "it has no tasks"),
        (
            "late",
            "late:2: there is no option --cpu; did you mean --cpus?",
        ),
        ("t --retires=1", "--retries"),
        ("t echo {}", "a COMMAND comes last, after `--`"),
        ("t --time-limit=5", "`5` needs a unit"),
        ("t --dir=locked/run", "choose one with --dir"),
        (
            "t --dir=mine --fresh",
            "mine is not a run directory, and is left as it is",
        ),
        ("t --resource db=1", "there is no pool `db`"),
        ("- <t", "say where it goes with --dir"),
    ] {
        lab.run(&format!("hqt run {arguments}"))
            .exits(2)
            .says(message);
    }
    lab.ok("test ! -e ran; test -e mine/thesis; test ! -e late.hq");
}

#[test]
fn tasks_may_come_through_a_pipe() {
    let lab = Lab::local();
    lab.ok("echo 'echo piped' | hqt run - --dir=a; hqt run <(echo 'echo named') --dir=b");
    lab.ok("hqt cat a; hqt cat b").prints("piped\nnamed\n");
}

#[test]
fn a_run_that_is_in_use_is_refused_and_goes_on() {
    let lab = Lab::local();
    lab.write("t", UNTIL_GO);
    let first = lab.start("hqt run t");
    lab.ok("hqt wait t --ready");
    lab.run("hqt run t")
        .exits(2)
        .says("is in use by process")
        .says("hqt join");
    lab.run("hqt run t --fresh").exits(2).says("is in use");
    lab.ok("ss -Hltn").prints("");
    lab.write("go", "");
    first.finish().exits(0);
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    let lab = Lab::local();
    lab.write("t", format!("true\n{UNTIL_GO}\n"));
    let mut run = lab.start("TERM=xterm script -qefc 'stty cols 100; hqt run t' /dev/null");
    run.until_it_says("1/2  1 succeeded, 1 running");
    lab.write("go", "");
    run.finish().exits(0).shows("\x1b[32m");
}
