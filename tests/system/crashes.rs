//! Hard kills and damaged files.

use std::collections::{BTreeMap, BTreeSet};

use hqt_tests::Lab;

use crate::{rounds, seq};

fn succeeded(lab: &Lab) -> BTreeSet<String> {
    let listed = lab.run("hqt list t --state=succeeded").lines();
    listed
        .iter()
        .filter_map(|line| line.split_whitespace().next().map(str::to_owned))
        .collect()
}

fn starts(lab: &Lab) -> BTreeMap<String, usize> {
    let mut starts = BTreeMap::new();
    for id in lab.lines("log") {
        *starts.entry(id).or_default() += 1;
    }
    starts
}

/// One `strace` command for each step by which a takeover changes the folder `run`. Each kills the
/// program that it runs at its step. `script` puts such a command before `hqt run`, and is run
/// once.
pub fn kills_at_each_step(lab: &Lab, run: &str, script: impl Fn(&str) -> String) -> Vec<String> {
    let changing =
        "/^(openat|rename.*|unlink.*|p?write.*|ftruncate|f.*sync|copy_file_range|fchmod)$";
    lab.ok(&script(&format!(
        "strace -y -o $TMPDIR/trace -e trace=\"{changing}\""
    )));

    let mut calls_so_far: BTreeMap<String, u32> = BTreeMap::new();
    let mut killers = Vec::new();
    for line in lab.ok("cat $TMPDIR/trace").lines() {
        // The takeover is over when the coordinator looks for the key.
        if line.contains(&format!("{run}/key")) {
            break;
        }
        let Some((call, arguments)) = line.split_once('(') else {
            continue;
        };
        let nth = calls_so_far.entry(call.to_owned()).or_default();
        *nth += 1;
        if arguments.contains(run) && !arguments.contains("O_RDONLY") {
            killers.push(format!(
                "strace -o /dev/null -e inject={call}:signal=KILL:when={nth}"
            ));
        }
    }
    assert!(killers.len() >= 8, "too few steps: {killers:?}");
    killers
}

#[test]
fn no_hard_kill_loses_a_result_repeats_a_success_or_leaves_a_process() {
    let lab = Lab::local();
    let mut random = fastrand::Rng::with_seed(9);
    let task =
        "echo $HQ_TASK_ID >>log; setsid sleep 1000 & sleep 0.0$((RANDOM % 3)); echo $HQ_TASK_ID";
    // Results that others wait for are stored at once, and the rest in batches.
    lab.write(
        "t",
        format!("#HQ --name=a --for i=1..200\n{task}\n#HQ --after=a --for j=1..300\n{task}\n"),
    );
    let mut settled = BTreeMap::new();
    let mut kills = 0;
    let mut runs = 0;
    while kills < rounds(12, 240) || !settled.is_empty() {
        let mut run = lab.start("hqt run t --grace=1s");
        let enough = lab.lines("log").len() + random.usize(1..250);
        hqt_tests::until("tasks start", || {
            lab.lines("log").len() >= enough || run.has_ended()
        });
        let recorded = succeeded(&lab);
        let victims = random
            .choice([
                "run",
                "executor",
                "guardian",
                "(run|executor)",
                "(run|guardian)",
            ])
            .unwrap();
        kills += usize::from(
            lab.run(&format!("kill -9 $(pgrep -f '^hqt {victims} ')"))
                .status
                == 0,
        );
        let status = run.finish().status;
        lab.until_no_process_is_left();
        let now = succeeded(&lab);
        let starts = starts(&lab);
        assert!(
            now.is_superset(&recorded) && settled.keys().all(|id| now.contains(id)),
            "a result was lost"
        );
        for id in now {
            assert_eq!(
                *settled.entry(id.clone()).or_insert(starts[&id]),
                starts[&id],
                "task {id} ran again"
            );
        }
        assert_eq!(
            lab.status("t")["tasks"]["failed"],
            0,
            "{}",
            lab.ok("hqt why t").text()
        );
        if status == 0 {
            lab.ok("hqt cat t; rm -r t.hq log").prints(seq(500));
            settled.clear();
            runs += 1;
        }
    }
    println!("{kills} kills in {runs} runs of 500 tasks");
}

#[test]
fn a_dead_run_shows_as_stopped_with_what_it_had_stored() {
    let lab = Lab::local();
    lab.write("t", "echo kept\nsleep 1000\n");
    let run = lab.start("hqt run t --scratch");
    lab.until_tasks("t", "succeeded", 1);
    lab.ok("kill -9 $(pgrep -f '^hqt (run|executor) ')");
    run.finish();
    lab.until_no_process_is_left();
    lab.run("hqt wait t").exits(3);
    lab.ok("hqt status t")
        .shows("stopped")
        .shows("its coordinator died")
        .shows("1 succeeded, 1 waiting");
    lab.ok("ls -A $TMPDIR; hqt cat t").prints("kept\n");
}

#[test]
fn after_any_damage_the_intact_results_stay_and_resuming_completes_the_run() {
    let lab = Lab::local();
    let mut random = fastrand::Rng::with_seed(13);
    let task = "echo $HQ_TASK_ID >>log; echo $HQ_TASK_ID";
    // Each of the first six is stored by itself before the next starts.
    let stored = "until [ $i = 1 ] || hqt list t $((i - 1)) --state=succeeded | grep -q . || [ -e again ]; do sleep 0.01; done";
    lab.write(
        "t",
        format!("#HQ --name=a --for i=1..6\n{stored}; {task}\n#HQ --after=a\n{task}\n"),
    );
    lab.ok("hqt run t --jobs=1; mv t.hq whole; touch again");
    let damaged_run = |name: &str, bytes: &[u8]| {
        lab.ok("rm -rf t.hq log; cp -a whole t.hq");
        lab.write(&format!("t.hq/{name}"), bytes);
        lab.ok("for look in status list cat why; do hqt $look t >/dev/null || [ $? -le 2 ]; done");
        lab.ok("hqt run t; hqt cat t").prints(seq(7));
        lab.lines("log").len()
    };
    for name in [
        "results.0",
        "catalog",
        "journal",
        "summary",
        "epoch.1",
        "key",
    ] {
        let whole = std::fs::read(lab.path("whole").join(name)).unwrap();
        let mut offsets: Vec<usize> =
            (0..whole.len().min(if name == "summary" { 100 } else { 9999 })).collect();
        random.shuffle(&mut offsets);
        offsets.truncate(rounds(if name == "results.0" { 16 } else { 2 }, usize::MAX));
        offsets.sort_unstable();
        let mut last_cut = 7;
        let holds_results = usize::from(name == "results.0");
        for offset in offsets {
            let cut = damaged_run(name, &whole[..offset]);
            assert!(
                cut <= last_cut * holds_results,
                "{name} cut at {offset}: {cut} ran again"
            );
            last_cut = cut;
            let mut flipped = whole.clone();
            let mut zeroed = whole.clone();
            flipped[offset] ^= 1 << random.u8(..8);
            zeroed[offset..whole.len().min(offset + 20)].fill(0);
            // What a frame held runs again, and so does the last task, which depends on it.
            assert!(
                damaged_run(name, &flipped) <= 2 * holds_results,
                "{name} flipped at {offset}"
            );
            assert!(
                damaged_run(name, &zeroed) <= 3 * holds_results,
                "{name} zeroed at {offset}"
            );
        }
    }
}

#[test]
fn an_unknown_format_is_refused_and_left_as_it_is() {
    let lab = Lab::local();
    lab.write("t", "true\n");
    lab.ok("hqt run t; cd t.hq; marker=$(ls format.*); mv $marker format.99.${marker##*.}");
    let before = lab.ok("cksum t.hq/*").bytes;
    for command in [
        "run t",
        "run t --fresh",
        "status t",
        "list t",
        "cat t",
        "cancel t --all",
    ] {
        lab.run(&format!("hqt {command}"))
            .exits(2)
            .says("has format 99, and this hqt reads format 1");
    }
    lab.ok("cksum t.hq/*").prints(before);
}

#[test]
fn damage_to_the_files_tasks_spares_those_that_were_added() {
    let lab = Lab::local();
    lab.write("t", "echo 1\n");
    lab.ok("hqt run t --open & hqt wait t --ready; hqt add t -- echo 2; hqt close t; wait");
    lab.ok("printf X | dd of=t.hq/catalog bs=1 seek=30 conv=notrunc; echo 'echo 3' >>t");
    lab.ok("hqt run t")
        .says("list of tasks was damaged")
        .says("2 kept");
    lab.ok("hqt cat t").prints(seq(3));
}

#[test]
fn the_file_of_an_executor_that_may_be_alive_is_not_written_again() {
    let lab = Lab::local();
    lab.write("t", "#HQ --for i=1..4\ntrap '' TERM; echo >>started; until [ -e go$HQ_INSTANCE_ID ]; do sleep 0.02; done\n");
    let run = lab.start("hqt run t --grace=1s --node-timeout=3s");
    let old = lab.start("hqt wait t --ready; hqt join t");
    lab.until_tasks("t", "running", 4);
    // Frozen, the joined executor outlives its lease with its file open.
    let frozen = lab
        .ok("pgrep -af '^hqt executor' | grep -v launch | cut -d' ' -f1")
        .number();
    lab.ok(&format!(
        "kill -STOP {frozen}; kill -9 $(pgrep -f '^hqt (run|executor .*launch)')"
    ));
    run.finish();
    let run = lab.start("hqt run t");
    let new = lab.start("until hqt wait t --ready; do :; done; hqt join t");
    lab.until_lines("started", 8);
    lab.write("go1", "");
    run.finish().exits(0);
    new.finish().exits(0);
    lab.write("go0", "");
    lab.ok(&format!("kill -CONT {frozen}"));
    old.finish();
    assert_eq!(
        lab.column("t", "state"),
        "succeeded succeeded succeeded succeeded"
    );
}

#[test]
fn no_kill_while_an_edit_is_stored_leaves_a_stale_result() {
    let lab = Lab::local();
    let file = |last| {
        format!("#HQ --name=a --for i=1..{last}\necho $i >>log\n#HQ --after=a\necho sum >>log\n")
    };
    lab.write("t", file(3));
    lab.ok("hqt run t; cp -a t.hq before");
    lab.write("t", file(2));

    let script =
        |under: &str| format!("rm -rf t.hq log; cp -a before t.hq; exec {under} hqt run t");
    for killer in kills_at_each_step(&lab, "/t.hq", script) {
        lab.run(&script(&killer)).exits(137);
        lab.ok("hqt run t");
        assert_eq!(lab.lines("log"), ["sum"], "{killer}");
    }
}

#[test]
fn a_write_of_an_owner_that_was_given_up_on_does_no_harm_when_it_lands() {
    for (file, command) in [
        ("journal", "cancel t --all"),
        ("catalog", "run t --for i=1..2"),
    ] {
        let lab = Lab::local();
        lab.write("t", "#HQ --name=a\nhqt drain t\n#HQ --after=a\necho kept\n");
        lab.run("hqt run t").exits(3);

        // It stops between choosing the place for its frames and writing them.
        let stalled = lab.start(&format!(
            "strace -o trace -P $PWD/t.hq/{file} -e inject=lseek:signal=STOP:when=1 hqt {command}"
        ));
        lab.until("grep 'stopped by SIGSTOP' trace");
        let pid = lab.ok("pgrep -x hqt").number();
        lab.ok("rm t.hq/epoch.*; echo 'echo new' >>t; hqt run t");

        let before = lab.ok("cksum t.hq/*").bytes;
        lab.ok(&format!("kill -CONT {pid}"));
        stalled
            .finish()
            .exits(2)
            .says("another command has taken over");
        lab.ok("grep ^writev trace >&2; cksum t.hq/*")
            .prints(before);
        lab.ok("hqt cat t").prints("kept\nnew\n");
    }
}
