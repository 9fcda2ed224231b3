//! Readers name output that is missing, stale or damaged.

use hqt_core::format::frames::{Kind, Payload};
use hqt_core::rundir::layout::RunDir;
use hqt_tests::Lab;

use crate::{UNTIL_GO, seq};

/// Every command that reads a whole run.
const READERS: [&str; 8] = [
    "cat t",
    "cat t --follow",
    "export t out",
    "list t",
    "list t --state=succeeded --json",
    "status t",
    "why t",
    "report t",
];

fn all_readers_say(lab: &Lab, message: &str) {
    for reader in READERS {
        lab.run(&format!("hqt {reader}")).exits(1).says(message);
    }
}

fn all_readers_are_content(lab: &Lab) {
    for reader in READERS {
        lab.ok(&format!("hqt {reader}")).says_times("missing", 0);
    }
}

/// A task that prints its id once `count` tasks are running, or later attempts at once.
fn together(count: u32) -> String {
    format!("echo >>started; until [ $(wc -l <started) -ge {count} ]; do sleep 0.05; done; echo $i")
}

#[test]
fn every_reader_names_a_results_file_that_is_deleted_or_cut() {
    let lab = Lab::slurm();
    lab.write("t", format!("#HQ --for i=1..6\n{}\n", together(6)));
    lab.ok("srun -N3 -n6 --hq-tasks=t; cp -a t.hq whole");
    all_readers_are_content(&lab);

    for (damage, clue) in [
        ("rm t.hq/results.0", "results.0 is gone"),
        ("rm t.hq/results.2", "results.2 is gone"),
        ("truncate -s 60 t.hq/results.1", "results.1 is cut short"),
    ] {
        lab.ok(&format!("rm -r t.hq; cp -a whole t.hq; {damage}"));
        all_readers_say(&lab, "2 results are missing or damaged (tasks ");
        assert_eq!(lab.run("hqt cat t").says(clue).lines().len(), 4);
        let status = lab.run("hqt status t --json").json().remove(0);
        assert_eq!(status["tasks"]["succeeded"], 4);
        assert_eq!(status["reason"], "2 results are missing or damaged");
        lab.ok("grep '2 results are missing' t.hq.html");
    }

    let one = |state| {
        lab.run(&format!("hqt list t --state={state} --json"))
            .json()[0]["id"]
            .clone()
    };
    let lost = one("waiting");
    let kept = one("succeeded");
    lab.ok(&format!("hqt cat t {kept}"))
        .prints(format!("{kept}\n"));
    lab.run(&format!("hqt cat t {lost}"))
        .exits(1)
        .says(&format!("1 result is missing or damaged (task {lost})"));
    lab.run(&format!("hqt why t {lost}"))
        .shows("It has ended, but its result is missing");

    lab.ok("hqt run t; hqt cat t").prints(seq(6));
    all_readers_are_content(&lab);
}

#[test]
fn a_loss_is_named_in_a_run_that_is_live_stopped_or_killed() {
    for end in ["TERM", "KILL"] {
        let lab = Lab::local();
        lab.write("t", format!("echo 1\necho 2\n{UNTIL_GO}\n"));
        let run = lab.start("hqt run t");
        lab.until("hqt status t | grep '2 succeeded'");
        lab.ok("rm t.hq/results.0");
        for reader in ["cat t", "cat t 1", "list t", "status t", "why t"] {
            lab.run(&format!("hqt {reader}"))
                .exits(1)
                .says("2 results are missing");
        }

        lab.ok(&format!("kill -{end} $(pgrep -f '^hqt run ')"));
        run.finish();
        lab.until_no_process_is_left();
        all_readers_say(&lab, "2 results are missing");
    }
}

/// Each reader that takes IDS, asked for task 1 alone.
fn readers_of_task_1_say(lab: &Lab, message: &str) {
    for reader in ["cat t 1", "export t out 1", "list t 1"] {
        lab.run(&format!("hqt {reader}")).exits(1).says(message);
    }
}

#[test]
fn a_reader_of_some_tasks_notices_a_file_that_is_cut_after_a_crash() {
    let lab = Lab::local();
    lab.write("t", format!("echo 1\n{UNTIL_GO}\n"));
    let run = lab.start("hqt run t");
    lab.until("hqt status t | grep '1 succeeded'");
    lab.ok("kill -KILL $(pgrep -f '^hqt run ')");
    run.finish();
    lab.until_no_process_is_left();
    lab.ok("hqt cat t 2").says_times("missing", 0);

    lab.ok("truncate -s 10 t.hq/results.0");
    readers_of_task_1_say(&lab, "1 result is missing");
}

#[test]
fn a_reader_of_some_tasks_notices_a_purged_spool_of_a_live_or_killed_run() {
    let lab = Lab::local();
    lab.write("t", format!("echo 1\n{UNTIL_GO}\n"));
    let run = lab.start("hqt run t --spool=spool");
    lab.until("hqt status t | grep '1 succeeded'");
    // As if the run directory had been full from the start.
    lab.ok("mv t.hq/results.0 spool/hqt-*/; touch t.hq/results.0; hqt cat t 1")
        .prints("1\n");
    lab.ok("rm -r spool");
    readers_of_task_1_say(&lab, "the spool ");
    lab.run("hqt status t").exits(1).says("1 result is missing");

    lab.ok("kill -KILL $(pgrep -f '^hqt run ')");
    run.finish();
    lab.until_no_process_is_left();
    readers_of_task_1_say(&lab, "the spool ");
}

/// Runs the task file `t`, and kills the coordinator when it first opens the catalog.
fn kill_during_takeover(lab: &Lab) {
    lab.run("strace -f -o trace -P $PWD/t.hq/catalog -e inject=openat:signal=KILL hqt run t");
    lab.ok("grep -q 'killed by SIGKILL' trace");
}

#[test]
fn an_interrupted_takeover_hides_no_loss() {
    let lab = Lab::local();
    lab.write("t", "echo 1\n");
    lab.ok("hqt run t");
    kill_during_takeover(&lab);
    all_readers_are_content(&lab);
    lab.ok("rm t.hq/results.0");
    all_readers_say(&lab, "1 result is missing");
}

#[test]
fn a_run_that_is_killed_before_it_has_a_list_of_tasks_is_stopped() {
    let lab = Lab::local();
    lab.write("t", "echo 1\n");
    kill_during_takeover(&lab);
    lab.ok("test ! -e t.hq/catalog");
    lab.run("hqt wait t").exits(3);
    lab.ok("hqt status t").shows("its coordinator died");
}

#[test]
fn print_exits_with_1_if_results_vanish_before_it_has_read_them() {
    let lab = Lab::local();
    lab.write("t", format!("{UNTIL_GO}\necho 2\n"));
    let run = lab.start("hqt run t --print");
    lab.until_tasks("t", "succeeded", 1);
    lab.ok("rm t.hq/results.0; touch go");
    run.finish()
        .exits(1)
        .says("2 results are missing or damaged (tasks 1-2)")
        .says_times("It is all stored", 0);
}

#[test]
fn a_lost_journal_or_list_of_tasks_is_named() {
    let lab = Lab::local();
    lab.write("t", "#HQ --name=a\nfalse\n#HQ --after=a\ntrue\n");
    lab.run("hqt run t").exits(1);
    let says = |message| {
        for reader in ["cat t", "list t", "why t", "report t"] {
            lab.run(&format!("hqt {reader}")).exits(1).says(message);
        }
    };
    lab.ok("mv t.hq/journal .");
    says("1 result is missing or damaged (task 2)");
    lab.ok("mv journal t.hq; truncate -s 30 t.hq/catalog");
    says("the run's list of tasks is damaged, and lacks 2 tasks");
}

#[test]
fn damaged_output_is_named_with_its_task() {
    let lab = Lab::local();
    lab.write("t", "head -c 20K /dev/urandom\n");
    lab.ok("hqt run t; printf XXXX | dd of=t.hq/results.0 bs=1 seek=10000 conv=notrunc");
    for reader in ["cat t", "cat t --follow", "export t out"] {
        lab.run(&format!("hqt {reader}"))
            .exits(1)
            .says("the output of task 1 is damaged after byte 0");
    }
}

#[test]
fn a_task_that_is_skipped_after_a_rerun_does_not_serve_its_old_output() {
    let lab = Lab::local();
    lab.write(
        "t",
        "#HQ --name=a\necho first; test ! -e broken\n#HQ --after=a\necho second\ntrue\n",
    );
    lab.ok("hqt run t; hqt export t out; touch broken");
    let stale = "the output of task 2 is stale";
    lab.run("hqt run t --rerun=a --print")
        .exits(1)
        .prints("first\n")
        .says(stale);
    for reader in ["cat t", "cat t --follow"] {
        lab.run(&format!("hqt {reader}"))
            .exits(1)
            .prints("first\n")
            .says(stale);
    }
    lab.run("hqt export t out").exits(1).says(stale);
    lab.ok("ls out; hqt cat t 1 3").prints("1.stdout\nfirst\n");

    lab.ok("rm broken; hqt run t; hqt cat t")
        .prints("first\nsecond\n");
}

#[test]
fn a_success_that_waits_to_run_again_or_is_cancelled_is_stale_too() {
    let lab = Lab::local();
    lab.write(
        "t",
        format!("#HQ --name=a\n{UNTIL_GO}\n#HQ --after=a\necho old\n"),
    );
    lab.ok("touch go; hqt run t; rm go");
    let run = lab.start("hqt run t --rerun=a");
    lab.until_tasks("t", "running", 1);
    lab.run("hqt cat t").exits(1).prints("").says("is stale");
    lab.ok("hqt cancel t 2; touch go");
    run.finish().exits(1);
    lab.run("hqt cat t").exits(1).prints("").says("is stale");
}

#[test]
fn print_has_all_the_output_that_was_taken_back_and_written_again() {
    let lab = Lab::local();
    lab.ok("head -c 4M /dev/urandom >expected");
    lab.write("t", "#HQ --name=a\ntrue\n#HQ --after=a\ncat expected\n");
    // After the first task's sync, the second comes before the page of results, and the third after
    // it. The error comes late, so the reader has seen what is then taken back.
    for sync in [2, 3] {
        let inject = format!("inject=fdatasync:error=EDQUOT:delay_exit=1500ms:when={sync}");
        lab.ok(&format!(
            "strace -f -o trace -P $PWD/t.hq/results.0 -e trace=fdatasync -e {inject} \
                 hqt run t --fresh --print >printed; \
             grep -q INJECTED trace; cmp printed expected"
        ))
        .says_times("damaged", 0);
    }
}

#[test]
fn a_follower_shows_the_new_output_of_a_failure_that_it_had_passed() {
    let lab = Lab::local();
    lab.write(
        "t",
        format!("echo attempt $HQ_INSTANCE_ID; test -e go\n{UNTIL_GO}; echo last\n"),
    );
    let run = lab.start("hqt run t");
    lab.until_tasks("t", "failed", 1);
    let mut follower = lab.start("hqt cat t --follow & echo $! >follower; wait $!");
    follower.until_it_says("attempt 0");

    // It sleeps through the end of this run, and wakes when the next has finished.
    lab.ok("kill -STOP $(cat follower)");
    lab.ok("kill $(pgrep -f '^hqt run ')");
    run.finish().exits(3);
    lab.ok("touch go; hqt run t");
    lab.ok("kill -CONT $(cat follower)");
    follower
        .finish()
        .exits(0)
        .prints("attempt 0\nlast\nattempt 1\n")
        .says("task 1 has run again");
}

#[test]
fn a_summary_of_a_newer_hqt_is_not_taken_for_a_dead_coordinator() {
    let lab = Lab::local();
    lab.write("t", "true\n");
    lab.ok("hqt run t");
    let run = RunDir::find(&lab.path("t")).unwrap();
    let mut summary = Vec::new();
    let payload = Payload::of_bytes(Kind(48), br#"{"state": "hibernating"}"#).unwrap();
    payload.frame(run.id, 0, &mut summary);
    lab.write("t.hq/summary", summary);

    for reader in READERS.into_iter().chain(["wait t"]) {
        lab.run(&format!("hqt {reader}"))
            .exits(2)
            .says("t.hq/summary was written by a newer hqt");
    }
}

#[test]
fn without_the_summary_a_task_that_has_no_result_is_in_doubt() {
    let lab = Lab::slurm();
    lab.write("t", format!("#HQ --for i=1..6\n{}\n", together(6)));
    lab.ok("srun -N3 -n6 --hq-tasks=t; rm t.hq/summary");
    lab.ok("hqt cat t").prints(seq(6));
    lab.ok("hqt status t").shows("its summary is lost");
    lab.ok("rm t.hq/results.1");
    all_readers_say(
        &lab,
        "summary is missing or damaged, and so may be 2 results",
    );
}
