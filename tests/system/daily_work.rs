//! The examples of daily work, through Slurm, with the commands of their own pages.

use hqt_tests::{Lab, checkout};

/// The commands in an example's table of steps.
fn steps_of(example: &str) -> Vec<String> {
    let page = checkout().join("examples").join(example).join("README.md");
    let page = std::fs::read_to_string(page).unwrap();
    let commands = page
        .lines()
        .filter_map(|line| line.split_once("| `")?.1.strip_suffix("` |"));
    commands.map(|it| format!("cd {example}; {it}")).collect()
}

#[test]
fn a_corrupt_sample_is_found_by_name_mended_and_continued_the_next_day() {
    let lab = Lab::slurm();
    lab.bring("examples/sheet");
    let [run, list, why, mend, dry_run, runs, resume, cat, export] = &steps_of("sheet")[..] else {
        panic!("the page has other steps");
    };
    lab.run(run)
        .exits(1)
        .says_times("`Sample Name` is $Sample_Name", 1)
        .says("4 succeeded, 1 failed, 2 skipped");
    lab.ok(list).shows("Sample_Name=liver-2");
    lab.ok(why)
        .shows("RUN02.fastq ends within a read")
        .shows("was skipped");
    lab.ok(mend);
    let fingerprint = "cat sheet/pipeline.txt.hq/* | cksum; ls sheet/pipeline.txt.hq";
    let before = lab.ok(fingerprint).text();
    lab.ok(dry_run)
        .shows("4 kept, 0 new, 0 removed; 3 would run\n1 failed last time:\n      2  ")
        .shows("2 skipped last time:");
    assert_eq!(lab.ok(fingerprint).text(), before);

    let elsewhere = |step: &str| step.replace("cd sheet", "cd /");
    lab.ok(&elsewhere(runs))
        .shows("finished  4/7")
        .shows("sheet/pipeline.txt.hq  (1 failed: exit status 1: ");
    let cost = |run: &serde_json::Value| run["cost"]["core_hours"].as_f64().unwrap();
    let first = lab.ok("hqt runs --json").json().remove(0);
    lab.ok(&elsewhere(resume))
        .says("srun -N3 --hq-tasks=pipeline.txt")
        .says("3 to run")
        .says("in 2 starts");
    let second = lab.ok("hqt runs --json").json().remove(0);
    assert!(0.0 < cost(&first) && cost(&first) < cost(&second));
    assert_eq!(
        (&second["job"], &second["tasks"]["succeeded"]),
        (&2.into(), &7.into())
    );

    lab.ok(cat)
        .prints("liver-1.gc:10\nliver-2.gc:2\nskin-1.gc:2\n");
    lab.ok(export);
    lab.ok("cd sheet/logs; cat check/liver-2.stdout count/skin-1.stdout; find . -type f | wc -l")
        .prints("1 reads of liver, right lobe\n2\n6\n");
}

#[test]
fn scores_come_as_a_table_for_pandas_and_the_report_names_what_failures_share() {
    let lab = Lab::slurm();
    lab.bring("examples/scores");
    let [run, csv, pandas, report] = &steps_of("scores")[..] else {
        panic!("the page has other steps");
    };
    lab.run(run).exits(1).says("6 succeeded, 3 failed");
    lab.ok(csv);
    lab.ok("head -1 scores/scores.csv").shows(
        "id,name,lr,seed,last_line,state,attempts,exit_code,signal,seconds,cpu_seconds,max_rss,",
    );
    lab.ok(pandas).prints("0.1\n");
    lab.ok(report);
    lab.ok("cat scores/sweep.txt.hq.html")
        .shows("all 3 have lr=1<")
        .shows("The slowest");
}

#[test]
fn each_one_liner_prints_what_gnu_parallel_does() {
    let lab = Lab::slurm();
    lab.bring("examples/one-liners");
    let page = lab.lines("one-liners/README.md");
    let commands: Vec<&str> = page
        .iter()
        .filter_map(|it| it.strip_prefix("    "))
        .collect();
    assert_eq!(commands.len(), 12);
    for pair in commands.chunks(2) {
        let theirs = lab.ok(&format!("cd one-liners; {}", pair[0])).text();
        assert!(!theirs.is_empty());
        let ours = pair[1].replace("hqt run", "hqt run --slurm=-N3");
        let outcome = lab.ok(&format!("cd one-liners; {ours}")).says("output in ");
        assert_eq!(outcome.text(), theirs, "{ours}");
    }
    lab.ok("srun --hq-for=p=a,b --hq-tag echo {p}{p}")
        .prints("a\taa\nb\tbb\n");
}

#[test]
fn the_files_of_disbatch_and_hyperqueue_run_as_they_are() {
    let lab = Lab::slurm();
    lab.bring("examples/other-tools");
    lab.ok("cd other-tools; srun -N1 -n2 --hq-tasks=disbatch.txt; cat task_000005.log engine.0")
        .prints("1+10+15+20\nline 8 of disbatch.txt\nstarted\nstopped\n");
    lab.ok(
        "cd other-tools; srun -N2 --exclusive --hq-tasks=job.toml; hqt cat job.toml HQ_TASK_ID=30",
    )
    .prints("task 30\n9 on 2 CPUs\nFROM THE INPUT\n");
}

#[test]
fn a_queued_run_has_slurms_reason_and_a_stopped_one_its_cause() {
    let lab = Lab::slurm();
    lab.write("t", "echo >>started; sleep 1000\n");
    lab.ok("sbatch --hq-tasks=t -t 10 --begin=now+1hour");
    lab.ok("hqt status t")
        .shows("Slurm's reason is BeginTime, and it expects the job to start at 2");
    lab.ok("hqt why t")
        .shows("task 1 waiting")
        .shows("BeginTime");
    lab.ok("scontrol update job 1 StartTime=now");
    lab.until_lines("started", 1);
    lab.ok("hqt status t").shows("Slurm job 1");
    lab.ok("scancel 1");
    lab.until("hqt status t | grep 'Slurm job 1 was cancelled'");

    lab.until("hqt resume t");
    lab.ok("scontrol update job 2 StartTime=now");
    lab.until_lines("started", 2);
    lab.root("scontrol update job 2 EndTime=now+2");
    lab.until("hqt runs | grep 'Slurm job 2 reached its time limit'");
}

#[test]
fn a_run_from_within_a_job_is_not_resumed_on_the_login_node() {
    let lab = Lab::slurm();
    lab.write("t", "test -e mended\n");
    lab.run("salloc -N1 hqt run t").exits(1);
    lab.run("touch mended; hqt resume t")
        .exits(2)
        .says("in a new allocation");
    lab.ok("salloc -N1 hqt resume t");
}
