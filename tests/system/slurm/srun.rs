//! `srun --hq-tasks`, and `hqt run` through Slurm without the plugin.

use hqt_tests::{Cluster, Lab, Outcome};
use nix::sys::signal::Signal::{SIGINT, SIGKILL};

use super::QUEUE_IS_EMPTY;
use crate::signals::tidy_tasks;
use crate::{UNTIL_GO, distinct, seq};

#[test]
fn thousands_of_real_files_are_each_done_once_on_all_nodes() {
    let lab = Lab::slurm();
    lab.ok("find /usr/share /usr/include -type f -readable -size -200k >all 2>/dev/null || true");
    lab.ok("head -n 2500 all >files");
    assert_eq!(lab.lines("files").len(), 2500);
    lab.write(
        "one",
        "#!/bin/sh\necho \"$1\" >>log; sha256sum \"$1\"; gzip -nc \"$1\"\n",
    );
    lab.ok("srun -N3 -n6 --hq-tasks=files ./one")
        .says("2500 tasks on 3 nodes (6 CPUs");
    lab.ok("cmp <(sort log) <(sort files)");
    lab.ok("xargs -d '\\n' -n1 ./one <files >serial; hqt cat files | cmp - serial");
    assert_eq!(distinct(&lab.list("files"), "node"), ["n1", "n2", "n3"]);
    lab.ok("ls files.hq | grep -c results").prints("3\n");
}

#[test]
fn the_exit_status_is_the_runs_and_so_is_the_jobs_state() {
    let lab = Lab::slurm();
    lab.write(
        "t",
        "echo $SLURM_JOB_ID ${SLURM_PROCID-no} ${SLURM_NTASKS-rank}\ntest -e mended\n",
    );
    let run = lab
        .run("srun -N2 --hq-tasks=t --hq-print")
        .exits(1)
        .prints("1 no rank\n");
    run.says("Run the rest again: srun -N2 --hq-tasks=t --hq-print")
        .says_times("srun: error", 0);
    lab.ok("touch mended; srun -N2 --hq-tasks t").says("1 kept");
    lab.ok("srun -N2 --hq-tasks=t").says("--rerun");
    lab.until("[ \"$(squeue -h -t all -S i -o %T | xargs)\" = 'FAILED COMPLETED' ]");
    lab.run("srun -N9 --hq-tasks=t --hq-fresh -p none")
        .exits(2)
        .says("invalid partition");
}

#[test]
fn fresh_keeps_the_old_run_until_the_start_is_accepted() {
    let lab = Lab::slurm();
    lab.write("t", "echo $SLURM_JOB_ID\n");
    lab.ok("srun --hq-tasks=t --hq-spool=spool");
    let state = "find spool; cd t.hq; ls -I '*log'; cksum $(ls -I '*log'); hqt status . --json";
    let before = lab.ok(state).bytes;
    for start in [
        "srun -p none --hq-tasks=t --hq-fresh --hq-spool=spool",
        "srun --mem=900G --hq-tasks=t --hq-fresh --hq-print",
        "sbatch --gres=none:1 --hq-tasks=t --hq-fresh",
        "hqt submit t --fresh --slurm=--partiton=all",
        "hqt run t --fresh --allocations=1 --slurm='-N1 -C none'",
        "salloc -N1 srun -N2 --hq-tasks=t --hq-fresh",
        // The job starts, and its executor does not.
        "srun --task-prolog=/bin/false --hq-tasks=t --hq-fresh",
    ] {
        lab.run(start).exits(2).says("--fresh has deleted nothing");
        lab.ok(state).prints(&before);
        lab.ok("hqt cat t").prints("1\n");
    }
    lab.ok("hqt log t")
        .shows("invalid partition")
        .shows("the old run is as it was");

    for start in ["sbatch -W", "srun"] {
        lab.ok(&format!(
            "old=$(hqt cat t); {start} --hq-tasks=t --hq-fresh; [ $(hqt cat t) != $old ]"
        ));
        lab.ok("find spool t.hq -name 'hqt-*'").prints("");
    }
}

#[test]
fn the_old_run_goes_once_fresh_has_been_stopped_or_killed_in_the_queue() {
    let lab = Lab::slurm();
    lab.write("t", "echo >>ran\n");
    lab.ok("srun --hq-tasks=t --hq-spool=spool");
    for signal in ["INT", "KILL"] {
        let start = lab.start("echo $$ >pid; exec hqt run t --fresh --slurm=--begin=now+1hour");
        lab.until("squeue -h | grep -q PD");
        lab.ok(&format!(
            "[ -e t.hq/hqt-replaced/catalog ]; kill -{signal} $(<pid)"
        ));
        start.finish();
        lab.ok("scancel --me; rm ran; srun --hq-tasks=t; [ -e ran ]");
        lab.ok("find spool t.hq -name 'hqt-*'").prints("");
    }
}

#[test]
fn a_refusal_does_not_bring_the_old_run_back_over_a_task_that_was_added() {
    let lab = Lab::slurm();
    lab.write("t", "echo old\n");
    lab.ok("srun --hq-tasks=t");
    let start = lab.start("hqt run t --fresh --open --slurm=--begin=now+1hour");
    lab.until("squeue -h | grep -q PD");
    lab.ok("hqt add t -- echo added; scancel --me");
    start.finish().exits(2).says_times("deleted nothing", 0);
    lab.ok("[ ! -e t.hq/hqt-replaced ]; hqt run t --quiet --print")
        .prints("old\nadded\n");
}

/// Runs `command` and cancels its step. Now and then Slurm's line about that gets lost, and then
/// it is all done again.
fn run_and_cancel_step(lab: &Lab, command: &str) -> Outcome {
    let mut tries = 0;
    loop {
        lab.write("started", "");
        let run = lab.start(&format!("{command} --hq-tasks=t --hq-fresh"));
        lab.until_lines("started", 2);
        lab.ok("scancel $(head -n1 started).0");
        let outcome = run.finish();
        lab.run("hqt wait t").exits(3);
        if lab.ok("hqt log t").text().contains(" CANCELLED AT ") {
            return outcome;
        }
        tries += 1;
        assert!(tries < 5, "Slurm never said that the step was cancelled");
    }
}

#[test]
fn a_step_that_is_cancelled_is_not_taken_for_lost_nodes() {
    let lab = Lab::slurm();
    lab.write(
        "t",
        "#HQ --for i=1..2\necho $SLURM_JOB_ID >>started; sleep 1000\n",
    );
    run_and_cancel_step(&lab, "srun -N2")
        .exits(3)
        .says("Slurm step was cancelled")
        .says_times("was lost", 0);
    lab.ok("hqt status t >shown; hqt list t >>shown; ! grep -w lost shown");
    lab.ok("grep -q 'tasks held [1-9]' shown");

    run_and_cancel_step(&lab, "sbatch -N2 --hq-chain=1").exits(0);
    lab.ok("hqt log t")
        .shows("cancelled or signalled, so the chain stops");
}

#[test]
fn a_run_in_a_heterogeneous_job_says_which_part_it_has() {
    let lab = Lab::slurm();
    lab.write("t", "echo $HQT_NODE\n");
    lab.ok("salloc -w n1 : -w n2 hqt run t --print")
        .says("only its first component")
        .prints("n1\n");
}

#[test]
fn without_the_plugin_hqt_does_the_same() {
    let lab = Lab::with(&Cluster {
        without_plugin: true,
        ..Cluster::default()
    });
    lab.write("t", "#HQ --for i=1..40\necho $i\n");
    lab.ok("hqt run t --slurm='-N3 -n6' --print")
        .says("on 3 nodes (6 CPUs, 2.9 GiB)")
        .prints(seq(40));
    lab.ok("salloc -N2 -n4 hqt run t --fresh --print")
        .says("on 2 nodes (4 CPUs")
        .prints(seq(40));
    lab.ok("salloc -N2 hqt run t --fresh --local")
        .says("on 1 node");
    lab.ok("hqt submit t --fresh --slurm=-N2; hqt wait t; hqt cat t >out")
        .shows("Submitted batch job");
    lab.ok("cat out").prints(seq(40));
}

#[test]
fn srun_in_a_batch_script_uses_the_jobs_nodes() {
    let lab = Lab::slurm();
    lab.write(
        "t",
        "echo $SLURM_CPUS_PER_TASK\nsrun --overlap -N1 -n1 echo nested\n",
    );
    lab.write(
        "job",
        "#!/bin/sh\n#SBATCH -N2 -c2 -o out\nsrun --hq-tasks=t\nsrun -n1 -N1 echo after\n",
    );
    lab.ok("sbatch job; hqt wait t; hqt cat t >got");
    assert_eq!(lab.lines("got"), ["2", "nested"]);
    lab.until("grep -qx after out");
    lab.ok("cat out")
        .shows("on 2 nodes (4 CPUs")
        .shows("2 at a time");
}

#[test]
fn chdir_is_for_the_tasks_and_o_and_e_get_the_runs_own_output() {
    let lab = Lab::slurm();
    lab.write("t", "/bin/pwd\n");
    let run =
        lab.ok("mkdir there; srun -D there -o out.%j -e err --export=NONE --hq-tasks=t --hq-print");
    run.prints("").says_times("succeeded", 0);
    assert_eq!(lab.lines("out.1"), [lab.path("there").to_str().unwrap()]);
    lab.ok("cat err").shows("1 succeeded");
    lab.run("srun -D nowhere --hq-tasks=t")
        .exits(2)
        .says("is not a directory");
}

#[test]
fn a_run_directory_that_a_node_cannot_write_is_named_before_any_task_runs() {
    let lab = Lab::slurm();
    lab.write("t", "touch $TMPDIR/ran\n");
    // The user's side keeps the writable view in a mount namespace of its own.
    let script = "mkdir home; chown nobody home; mount --bind home home; \
        unshare --mount setpriv --reuid=65534 --regid=65534 --clear-groups sh -c \
            'touch parted; until [ -e go ]; do sleep 0.02; done; srun -N2 --hq-tasks=t --hq-dir=home/run; echo $?' & \
        until [ -e parted ]; do sleep 0.02; done; mount -o remount,bind,ro home; touch go; wait";
    lab.root(script)
        .prints("2\n")
        .says("no task ran: node n")
        .says("home/run/results")
        .says("Read-only file system");
    lab.ok("test ! -e $TMPDIR/ran");
}

#[test]
fn ctrl_c_drains_and_then_stops_with_the_grace_period() {
    let lab = Lab::slurm();
    lab.write("t", tidy_tasks(5));
    let mut run = lab.start("srun -N2 -n2 --hq-tasks=t --hq-grace=10m");
    lab.until_lines("started", 2);
    run.signal(SIGINT);
    run.until_it_says("draining");
    run.signal(SIGINT);
    lab.until_lines("termed", 2);
    lab.write("tidied", "");
    run.finish().exits(3).says("5 waiting");
    lab.ok("hqt cat t").prints("tidy\ntidy\n");
}

#[test]
fn scancel_stops_the_run_with_the_grace_period_and_fails_no_task() {
    let lab = Lab::slurm();
    lab.write("t", tidy_tasks(5));
    let run = lab.start("srun -N2 -n2 --hq-tasks=t --hq-grace=10m");
    lab.until_lines("started", 2);
    lab.ok("scancel 1");
    lab.until_lines("termed", 2);
    lab.write("tidied", "");
    run.finish()
        .exits(3)
        .says("Slurm job 1 was cancelled")
        .says("0 succeeded, 5 waiting");
    lab.ok("hqt cat t").prints("tidy\ntidy\n");
    lab.ok("touch go; srun --hq-tasks=t").says("5 succeeded");
}

#[test]
fn a_queued_run_is_starting_and_leaves_the_queue_with_its_command() {
    let lab = Lab::slurm();
    lab.write("t", UNTIL_GO);
    for signal in [SIGINT, SIGKILL] {
        let mut run = lab.start("srun --begin=now+1hour --hq-tasks=t");
        run.until_it_says("queued and waiting");
        assert_eq!(lab.status("t")["state"], "starting");
        run.signal(signal);
        run.finish().exits(if signal == SIGINT { 3 } else { 137 });
        lab.until(QUEUE_IS_EMPTY);
        assert_eq!(lab.status("t")["state"], "stopped");
    }
}

#[test]
fn the_port_is_within_the_sites_range() {
    let lab = Lab::with(&Cluster {
        settings: "SrunPortRange=40100-40120",
        ..Cluster::default()
    });
    lab.write(
        "t",
        "ss -Hltnp | grep '\"hqt\"' | grep -o ':401[0-2][0-9] '\n",
    );
    lab.ok("srun --hq-tasks=t");
}

#[test]
fn a_start_that_slurm_refuses_hides_no_loss_and_logs_no_counts() {
    let lab = Lab::slurm();
    lab.write("t", "echo a\necho b\n");
    lab.ok("hqt run t; rm t.hq/results.0");
    for command in ["srun", "sbatch"] {
        lab.run(&format!("{command} -p none --hq-tasks=t")).exits(2);
        for reader in ["cat", "status"] {
            lab.run(&format!("hqt {reader} t"))
                .exits(1)
                .says("2 results are missing");
        }
    }
    lab.ok("hqt log t")
        .shows("invalid partition")
        .shows("refused, with status 2: the executors did not start");
}
