//! What a task sees, and what becomes of its processes.

use hqt_tests::Lab;

use crate::UNTIL_GO;

#[test]
fn a_task_gets_the_users_environment_unchanged_and_its_own_variables() {
    let lab = Lab::local();
    lab.write("t", "/usr/bin/env -0\n");
    lab.ok(r#"ODD=$'a) $(b) "c"\n\xff' OMP_NUM_THREADS=7 PMI_RANK=3 hqt run t --cpus=2"#);
    let output = lab.ok("hqt cat t").bytes;
    let has = |entry: &[u8]| {
        output
            .split(|&byte| byte == 0)
            .any(|found| found.starts_with(entry))
    };
    assert!(has(b"ODD=a) $(b) \"c\"\n\xff") && !has(b"PMI_RANK="));
    let here = lab.ok("pwd").text();
    let entries = format!(
        "HQ_TASK_ID=1 HQ_INSTANCE_ID=0 HQ_CPUS= HQT_NODE= HQT_NUMA= SLURM_CPUS_PER_TASK=2 \
         OMP_NUM_THREADS=7 HQ_SUBMIT_DIR={here} HQT_RUN={here}/t.hq"
    );
    for entry in entries.split(' ') {
        assert!(has(entry.as_bytes()), "{entry}");
    }
}

#[test]
fn a_task_starts_clean_whatever_the_run_inherited() {
    let lab = Lab::local();
    let tasks = [
        "grep -E ^Sig[BI] /proc/self/status",
        "ls /proc/self/fd",
        "readlink /proc/self/fd/0",
        "ulimit -Sn; umask",
        "echo $(( $(ps -o pgid= $$) == $$ ))",
    ];
    lab.write("t", tasks.join("\n"));
    lab.ok("ulimit -Sn 300; umask 027; env --ignore-signal=HUP,PIPE --block-signal=USR1 hqt run t 7<t <t");
    let signals = "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n";
    lab.ok("hqt cat t")
        .prints(format!("{signals}0\n1\n2\n3\n/dev/null\n300\n0027\n1\n"));
}

#[test]
fn each_task_is_pinned_to_a_cpu_that_no_other_holds() {
    let lab = Lab::local();
    let task = "mkdir held$HQ_CPUS && grep -qx \"Cpus_allowed_list:.$HQ_CPUS\" /proc/self/status && rmdir held$HQ_CPUS";
    lab.write(
        "t",
        format!("#HQ --for i=1..200\n{task}\n#HQ --affinity=none\nnproc --ignore=0\n"),
    );
    lab.ok("OMP_NUM_THREADS= hqt run t");
    assert_eq!(crate::distinct(&lab.list("t"), "cpus").len(), 2);
    lab.ok("hqt cat t").prints("2\n");
}

#[test]
fn a_plain_line_is_started_without_a_shell_or_a_fork() {
    let lab = Lab::local();
    lab.write("t", "#HQ --for i=1..20\n/bin/true a b\n");
    lab.ok("strace -f -o trace -e trace=execve,clone,clone3,fork,vfork hqt run t");
    let trace = lab.lines("trace");
    let count = |text: &str| trace.iter().filter(|line| line.contains(text)).count();
    // hqt starts itself twice, as the supervisor and as the executor.
    assert_eq!((count("execve(\"/bin/true\""), count("execve(")), (20, 23));
    assert_eq!(count("CLONE_VM|CLONE_PIDFD|CLONE_VFORK"), 20);
}

#[test]
fn a_task_ends_with_its_process_and_takes_its_children_along() {
    let lab = Lab::local();
    lab.write(
        "t",
        "sleep 1000 & echo $! >child; echo done\nsetsid sleep 1000 & echo too\n",
    );
    lab.write(
        "u",
        format!("#HQ --name=a\nsleep 1000 & echo $! >child\n#HQ --after=a\n{UNTIL_GO}"),
    );
    lab.ok("hqt run t --print").prints("done\ntoo\n");
    lab.until_no_process_is_left();
    let run = lab.start("hqt run u");
    lab.until_tasks("u", "running", 1);
    lab.until("test ! -e /proc/$(cat child)");
    lab.write("go", "");
    run.finish().exits(0);
}

#[test]
fn a_long_task_lives_while_the_slots_beside_it_come_and_go() {
    let lab = Lab::local();
    // Thread pools commonly retire a thread after ten idle seconds, and its children with it.
    lab.write("t", format!("{UNTIL_GO}; echo alive\n#HQ --name=a --for i=1..50\ntrue\n#HQ --after=a\nsleep 11; touch go\n"));
    lab.ok("hqt run t --cpus=0 --jobs=20 --print")
        .prints("alive\n");
}

#[test]
fn a_low_limit_on_open_files_fails_no_task() {
    let lab = Lab::local();
    lab.write(
        "t",
        "#HQ --for i=1..400\necho >>started; ulimit -Sn; flock -s gate true\n",
    );
    let gate = lab.start(&format!("flock gate sh -c 'touch shut; {UNTIL_GO}'"));
    lab.until("test -e shut");
    let run = lab.start("ulimit -Sn 512; hqt run t --cpus=0 --jobs=400");
    lab.until_lines("started", 400);
    lab.write("go", "");
    run.finish().exits(0).says("400 at a time");
    gate.finish();
    lab.ok("hqt cat t | uniq").prints("512\n");
    let run = lab.ok("ulimit -n 128; hqt run t --fresh --cpus=0 --jobs=400");
    run.says("16 at a time")
        .says("ulimit -Hn")
        .says("400 succeeded");
}

#[test]
fn a_time_limit_gives_term_and_then_kill() {
    let lab = Lab::local();
    let tasks = "#HQ --time-limit=1s\ntrap 'echo tidy; exit' TERM; sleep 1000 & wait\ntrap '' TERM; sleep 1000\n";
    lab.write("t", tasks);
    lab.run("hqt run t --grace=1s --print")
        .exits(1)
        .prints("tidy\n")
        .says("2 failed: over its time limit of 1s");
    lab.until_no_process_is_left();
}

#[test]
fn a_task_over_its_memory_is_killed_with_all_its_processes_counted() {
    let lab = Lab::local();
    lab.write("hold", "#!/usr/bin/perl\nvec($held, $ARGV[0] << 20, 8) = 1; select(undef, undef, undef, 0.02) until -e 'go';\n");
    lab.write(
        "t",
        "#HQ --name=a --mem=100M\n./hold 60 & setsid ./hold 60 & wait\n./hold 60\n",
    );
    let mut run = lab.start("hqt run t");
    run.until_it_says("out of memory: over its --mem of 100M");
    lab.write("go", "");
    run.finish().exits(1);
    assert_eq!(lab.column("t", "state"), "failed succeeded");
    assert!(lab.list("t")[1]["max_rss"].as_u64().unwrap() > 60 << 20);
}

#[test]
fn a_scratch_folder_is_private_and_is_removed() {
    let lab = Lab::local();
    let task = "cd $HQ_TASK_DIR && stat -c %a . && mkdir -p a/b && touch a/b/c && chmod 500 a/b a";
    lab.write("t", format!("#HQ --scratch\n{task}\n{task} && false\n"));
    lab.run("hqt run t --print").exits(1).prints("700\n700\n");
    lab.ok("ls -A $TMPDIR").prints("");
}

#[test]
fn retries_count_attempts_and_max_fails_cancels_the_rest() {
    let lab = Lab::local();
    lab.write(
        "t",
        "#HQ --retries=2\necho $HQ_INSTANCE_ID; [ $HQ_INSTANCE_ID = 1 ]\nfalse\n",
    );
    lab.run("hqt run t --print")
        .exits(1)
        .says("1 succeeded, 1 failed");
    assert_eq!(lab.column("t", "attempts"), "2 3");
    lab.ok("hqt cat t").prints("1\n");
    lab.write("u", "#HQ --for i=1..5000\nfalse\n");
    lab.run("hqt run u --max-fails=3 --jobs=1")
        .exits(1)
        .says("3 failed, 4997 cancelled");
}

#[test]
fn the_kernel_prefers_a_task_to_the_executor_also_after_tiny_tasks() {
    let lab = Lab::local();
    let task = "(until grep -qx 800 /proc/$BASHPID/oom_score_adj; do sleep 0.05; done) & wait $!";
    lab.write(
        "t",
        format!("{}{task}\n", "/bin/true\n".repeat(20)).repeat(5),
    );
    lab.ok("hqt run t --jobs=1 --time-limit=1m");
}
