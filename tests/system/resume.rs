//! Giving the same command again, with or without edits to the file.

use hqt_tests::Lab;

#[test]
fn the_same_command_runs_only_what_has_not_succeeded() {
    let lab = Lab::local();
    lab.write("t", "echo a >>log\necho b >>log; test -e mended\n");
    lab.run("hqt run t --jobs=1")
        .exits(1)
        .says("Run the rest again: hqt run t --jobs=1");
    lab.ok("touch mended; hqt run t")
        .says("1 kept, 0 new, 0 removed; 1 to run");
    lab.ok("hqt run t")
        .says("t.hq finished at 20")
        .says("--rerun");
    assert_eq!(lab.lines("log"), ["a", "b", "b"]);
    assert_eq!(lab.column("t", "attempts"), "1 2");
}

#[test]
fn tasks_are_recognised_by_content_and_keep_their_ids() {
    let lab = Lab::local();
    let file = |names: &str| {
        names
            .chars()
            .map(|name| format!("echo {name} | tee -a log\n"))
            .collect::<String>()
    };
    lab.write("t", file("abbc"));
    lab.ok("hqt run t; rm log");
    lab.write("t", format!("#HQ --cpus=2\n{}", file("xcbbb")));
    lab.ok("hqt run t").says("3 kept, 2 new, 1 removed");
    assert_eq!(lab.lines("log"), ["x", "b"]);
    assert_eq!(lab.column("t", "id"), "2 3 4 5 6");
    lab.ok("hqt cat t").prints("b\nb\nc\nx\nb\n");
    lab.ok("hqt cat t 1").prints("a\n");
    assert_eq!(lab.status("t")["tasks"]["total"], 5);
}

#[test]
fn a_longer_sweep_runs_only_its_new_values() {
    let lab = Lab::local();
    lab.write("t", "echo $i | tee -a log\n");
    lab.ok("hqt run t --for i=2..3; rm log; hqt run t --for i=1..4 --jobs=1");
    assert_eq!(lab.lines("log"), ["1", "4"]);
    lab.ok("hqt cat t").prints("2\n3\n1\n4\n");
}

#[test]
fn rerun_takes_the_dependants_along_and_fresh_starts_over() {
    let lab = Lab::local();
    lab.write("t", "#HQ --name=a\necho a >>log\n#HQ --name=b --after=a\necho b >>log\n#HQ --name=c\necho c >>log\n");
    let ran = |options: &str| {
        lab.ok(&format!(
            ": >log; hqt run t {options}; sort log | tr -d '\\n'"
        ))
        .text()
    };
    assert_eq!(
        [
            ran(""),
            ran("--rerun=a"),
            ran("--rerun=2-3"),
            ran("--rerun=all")
        ],
        ["abc", "ab", "bc", "abc"]
    );
    assert_eq!(lab.column("t", "attempts"), "3 4 3");
    assert_eq!(ran("--fresh"), "abc");
    assert_eq!(lab.column("t", "attempts"), "1 1 1");
    lab.run("hqt run t --rerun=aa")
        .exits(2)
        .says("did you mean `a`?");
}

#[test]
fn resumes_add_no_files() {
    let lab = Lab::local();
    lab.write("t", "echo $HQ_INSTANCE_ID\n");
    let entries = lab.ok("hqt run t; ls t.hq | wc -l").number();
    lab.ok("for i in $(seq 12); do hqt run t --rerun=all; done; hqt cat t")
        .prints("12\n");
    assert_eq!(lab.ok("ls t.hq | wc -l").number(), entries);
}

#[test]
fn a_task_that_comes_back_runs_again_only_if_its_result_is_in_doubt() {
    let lab = Lab::local();
    let ran = |file: &str| {
        lab.write("t", file.replace('|', "\n").replace('+', " >>log"));
        lab.ok(": >log; hqt run t --jobs=1; sort log | xargs")
            .text()
    };
    assert_eq!(
        ran("#HQ --name=a|echo 1+|#HQ --after=a|echo b+|#HQ --name=c|echo c+"),
        "1 b c"
    );
    assert_eq!(ran("#HQ --name=a|echo 1+|#HQ --after=a|echo b+"), "");
    assert_eq!(
        ran("#HQ --name=a|echo 1+|#HQ --after=a|echo b+|#HQ --name=c|echo c+"),
        ""
    );
    assert_eq!(ran("#HQ --name=a|echo 2+|#HQ --after=a|echo b+"), "2 b");
    assert_eq!(ran("#HQ --name=a|echo 1+|#HQ --after=a|echo b+"), "1 b");
    assert_eq!(ran("#HQ --name=a|echo 1+|echo 3+"), "3");
    assert_eq!(
        ran("#HQ --name=a|echo 1+|echo 3+|#HQ --after=a|echo b+"),
        "b"
    );
    assert_eq!(ran("#HQ --name=a|echo 1+|#HQ --after=a|echo b+"), "b");
    lab.ok("hqt list t 1-9 | wc -l").prints("2\n");
}

#[test]
fn readers_say_that_a_task_was_removed() {
    let lab = Lab::local();
    lab.ok("echo 'echo a' >t; echo 'echo b' >>t; hqt run t; sed -i 1d t; hqt run t");
    let notice = "the run no longer has task 1.";
    lab.ok("hqt list t 1").prints("").says(notice);
    lab.run("hqt why t 1").exits(2).says(notice);
    lab.ok("hqt cat t 1").prints("a\n");
    lab.ok("hqt list t; hqt list t 1-2").says_times(notice, 0);
}

#[test]
fn slips_in_continuing_a_run_are_caught() {
    let lab = Lab::local();
    lab.write("in", "touch ran\n");
    lab.ok("hqt run in -- echo");
    lab.run("hqt run in")
        .exits(2)
        .says("last time this file was data for a COMMAND");
    lab.run("hqt run in --rerun=9 -- echo")
        .exits(2)
        .says("there is no task 9");
    lab.ok("test ! -e ran; mkdir sub; cd sub; hqt run ../in -- echo")
        .says("/sub, so they count as new");
    lab.ok("hqt cat in 1-2").prints("touch ran\n");
    lab.ok("rm in.hq/epoch.*; cd sub; hqt run ../in --rerun=all -- echo")
        .says("1 to run");
}

#[test]
fn retries_and_cancels_hold_in_the_next_job_until_a_user_continues_the_run() {
    let lab = Lab::slurm();
    // The first task hangs in its one retry, and the second is slow to obey its cancel.
    lab.write(
        "t",
        "#HQ --retries=1\n\
         echo >>flaky; [ $HQ_INSTANCE_ID != 1 ] || sleep 1000; false\n\
         trap '' TERM; echo >>deaf; [ $HQ_INSTANCE_ID != 0 ] || sleep 1000\n",
    );
    lab.ok("sbatch --requeue -n2 --hq-tasks=t --hq-grace=10m");
    lab.until_lines("flaky", 2);
    lab.until_lines("deaf", 1);
    lab.ok("hqt cancel t 2").says("cancelled 1 task");
    lab.ok("scontrol requeue 1; kill -9 $(pgrep -x hqt) $(pgrep -fx 'sleep 1000') || true");

    // Slurm would wait two minutes.
    hqt_tests::until("it starts again", || {
        lab.root("sleep 1; scontrol update job 1 StartTime=now || true");
        lab.lines("flaky").len() > 2
    });
    lab.run("hqt wait t").exits(1);
    assert_eq!(lab.column("t", "state"), "failed cancelled");
    assert_eq!([lab.lines("flaky").len(), lab.lines("deaf").len()], [3, 1]);

    lab.run("hqt run t").exits(1);
    assert_eq!(lab.column("t", "state"), "failed succeeded");
    assert_eq!([lab.lines("flaky").len(), lab.lines("deaf").len()], [5, 2]);
}
