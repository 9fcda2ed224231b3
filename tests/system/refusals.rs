//! A start that is refused changes nothing.

use hqt_tests::Lab;

const BAD_SPOOL: &str = "--spool=/nonexistent/x";

/// A finished run in the folder `project`: a group of three tasks, and one that waits for them.
fn finished_project(lab: &Lab) {
    lab.ok("mkdir project");
    lab.write(
        "project/t",
        "#HQ --name=a --for i=1..3\necho $i >>~/log\n#HQ --after=a\necho sum >>~/log\n",
    );
    lab.ok("cd project; hqt run t; rm ~/log");
}

/// From the parent folder all tasks count as new. After `script` is refused there, the run must
/// read as before, and have nothing to run from its own folder.
#[track_caller]
fn assert_refusal_changes_nothing(lab: &Lab, script: &str, cause: &str) {
    let look = "cksum project/t.hq/{catalog,journal}; hqt list project/t --json";
    let before = lab.ok(look).bytes;
    let status = lab.status("project/t");

    lab.run(script).exits(2).says(cause);
    lab.ok(look).prints(before);
    let status_after = lab.status("project/t");
    for field in ["state", "reason", "tasks"] {
        assert_eq!(status_after[field], status[field], "{field}");
    }
    lab.ok("cd project; hqt run t; test ! -e ~/log")
        .says("4 tasks succeeded");
}

#[test]
fn an_edit_is_noticed_even_after_a_refused_start() {
    let lab = Lab::local();
    finished_project(&lab);
    lab.ok("sed -i s/1..3/1..2/ project/t");
    let before = lab.ok("cksum project/t.hq/*").bytes;
    lab.run(&format!("cd project; hqt run t {BAD_SPOOL}"))
        .exits(2)
        .says("cannot create the spool /nonexistent/x");
    lab.ok("cksum project/t.hq/*").prints(before);

    lab.ok("cd project; hqt run t")
        .says("2 kept, 0 new, 1 removed; 1 to run");
    assert_eq!(lab.lines("log"), ["sum"]);
}

#[test]
fn an_error_of_the_disk_while_fresh_sets_the_old_run_aside_leaves_it_whole() {
    let lab = Lab::local();
    lab.write("t", "echo $$\n");
    lab.ok("hqt run t");
    let state = "cd t.hq; ls; cksum $(ls -I log); hqt cat .";
    let before = lab.ok(state).bytes;
    for fault in [
        "-P $PWD/t.hq/hqt-replaced/reserve -e inject=write:error=EIO",
        "-P $PWD/t.hq/summary -e inject=/rename:error=EIO:when=1",
        "-P $PWD/t.hq/catalog -e inject=/write:error=EIO",
    ] {
        lab.run(&format!("strace -f -o trace {fault} hqt run t --fresh"))
            .exits(2)
            .says("Input/output error");
        lab.ok(state).prints(&before);
    }
}

#[test]
fn fresh_may_be_killed_at_any_move_or_removal() {
    let lab = Lab::local();
    lab.ok("echo 'echo old' >t; hqt run t; echo 'echo new' >t; mv t.hq old");
    for calls in ["/rename", "/unlink"] {
        for number in 1.. {
            let kill = format!("-e trace={calls} -e inject={calls}:signal=KILL:when={number}");
            // This start is refused, so the files move there and back.
            let start = "hqt run t --fresh --slurm=--no-such-option";
            lab.run(&format!(
                "rm -rf t.hq; cp -a old t.hq; strace -o trace {kill} {start}"
            ));
            lab.ok("hqt run t --quiet --print; [ ! -e t.hq/hqt-replaced ]")
                .prints("new\n");
            if lab.run("grep -q 'killed by SIGKILL' trace").status != 0 {
                assert!(number > 5, "only {number} calls of {calls} were seen");
                break;
            }
        }
    }
}

#[test]
fn a_start_that_a_spool_refuses_changes_nothing_even_with_fresh() {
    let lab = Lab::local();
    finished_project(&lab);
    for options in ["", "--rerun=all", "--fresh"] {
        let script = format!("hqt run project/t {BAD_SPOOL} {options}");
        assert_refusal_changes_nothing(&lab, &script, "cannot create the spool");
    }
    lab.run(&format!("hqt run project/t --dir=new {BAD_SPOOL}"))
        .exits(2);
    lab.ok("ls").prints("project\n");
}

#[test]
fn a_start_that_a_full_disk_refuses_changes_nothing() {
    let lab = Lab::local();
    finished_project(&lab);
    for call in ["writev", "fdatasync"] {
        let full = format!(
            "strace -o trace -P $PWD/project/t.hq/catalog -e inject={call}:error=EDQUOT:when=1"
        );
        assert_refusal_changes_nothing(
            &lab,
            &format!("{full} hqt run project/t"),
            "Disk quota exceeded",
        );
    }
}

#[test]
fn a_start_whose_executor_dies_changes_nothing() {
    let lab = Lab::local();
    finished_project(&lab);
    let killer = "strace -f -o trace -P $PWD/project/t.hq/results.0 -e inject=writev:signal=KILL";
    assert_refusal_changes_nothing(&lab, &format!("{killer} hqt run project/t"), "no task ran");
}

#[test]
fn a_start_that_cannot_make_a_thread_changes_nothing() {
    let lab = Lab::local();
    finished_project(&lab);
    let script = "ulimit -u 1; exec hqt run project/t";
    assert_refusal_changes_nothing(&lab, script, "Raise ulimit -u");
}

#[test]
fn a_start_that_slurm_refuses_changes_nothing() {
    let lab = Lab::slurm();
    finished_project(&lab);
    for command in [
        "sbatch -p nosuch --hq-tasks=project/t",
        "srun -p nosuch --hq-tasks=project/t",
        "hqt run project/t --allocations=1 --slurm='-p nosuch'",
    ] {
        assert_refusal_changes_nothing(&lab, command, "nvalid partition");
    }
}
