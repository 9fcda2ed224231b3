//! What the plugin refuses, what it leaves alone, and the site's settings.

use hqt_tests::{Cluster, Lab};

#[test]
fn every_option_of_hqt_shows_in_slurms_help() {
    let lab = Lab::slurm();
    let only_without_plugin = "slurm|local|allocations|max-queued|min-utilization|help";
    let options = lab.ok(&format!("(hqt run -h; hqt submit -h) | grep -oP '^ +(-., )?--\\K[a-z-]+' | grep -Evx '{only_without_plugin}'"));
    assert!(options.lines().len() > 30);
    for help in ["srun --help", "sbatch --help"] {
        let mut shown = lab.ok(help).shows("--hq-tasks=FILE").shows("--hq-join=RUN");
        for option in options.lines() {
            shown = shown.shows(&format!("--hq-{option}"));
        }
    }
}

#[test]
fn jobs_without_our_options_and_programs_own_arguments_are_untouched() {
    let lab = Lab::slurm();
    lab.write(
        "show",
        "#!/bin/sh\necho \"$#: $*\"; ls /proc/self/fd | wc -l\n",
    );
    let descriptors = lab.ok("srun ./show").lines().remove(1);
    for options in ["", "-n 1", "-u", "--quiet", "--exact", "-J name --"] {
        let shown = lab.ok(&format!("srun {options} ./show --hq-tasks=x y"));
        shown.prints(format!("2: --hq-tasks=x y\n{descriptors}\n"));
    }
    lab.ok("srun -J --hq-tasks=x printenv SLURM_JOB_NAME")
        .prints("--hq-tasks=x\n");
    lab.ok("sbatch -o out show --hq-tasks=x; sbatch -o other --exclusive show --hq-tasks=y");
    lab.until("grep -qx '1: --hq-tasks=x' out && grep -qx '1: --hq-tasks=y' other");
    lab.ok("salloc ./show --hq-tasks=x")
        .shows("1: --hq-tasks=x\n");
    lab.run("srun -N1").exits(1).says("No command given");
}

#[test]
fn what_cannot_work_is_refused_with_what_to_type_instead() {
    let lab = Lab::slurm();
    lab.write("t", "touch ran\n");
    lab.write("plain", "#!/bin/sh\ntouch ran\n");
    lab.write("marked", "#!/bin/sh\n#SBATCH --hq-tasks=t\ntouch ran\n");
    for (command, message) in [
        ("srun --pty --hq-tasks=t", "--pty cannot be used"),
        (
            "srun --multi-prog --hq-tasks=t",
            "--multi-prog cannot be used",
        ),
        ("srun -n1 --hq-tasks=t : -n1", "heterogeneous"),
        ("srun -n1 : -n1 --hq-tasks=t", "heterogeneous"),
        ("sbatch -n1 --hq-tasks=t : -n1", "heterogeneous"),
        ("salloc --hq-tasks=t true", "type: srun --hq-tasks=FILE"),
        ("sbatch --hq-tasks=t plain", "type: sbatch --hq-tasks=FILE"),
        ("sbatch marked", "type: sbatch --hq-tasks=FILE"),
        ("sbatch --wrap=true --hq-tasks=t", "--wrap cannot be used"),
        (
            "sbatch --test-only --hq-tasks=t",
            "check the file with `hqt plan`",
        ),
        ("sbatch --array=1-3 --hq-tasks=t", "--hq-join"),
        ("srun --hq-retries=1 true", "need --hq-tasks=FILE"),
        ("srun --hq-tasks=t --hq-chain=1", "use it with sbatch"),
        ("srun --hq-tasks=missing", "missing: cannot be read"),
        ("srun --hq-tasks=t --hq-mem=lots", "`lots` is not a size"),
    ] {
        lab.run(command).exits(2).says(message);
    }
    assert_ne!(
        lab.run("srun --hq-tasks=t --hq-retires=1")
            .says("--hq-retires")
            .status,
        0
    );
    assert_ne!(
        lab.run("srun --hq-tasks")
            .says("requires an argument")
            .status,
        0
    );
    lab.ok("test ! -e ran; squeue -h -t all").prints("");
}

#[test]
fn site_settings_apply_and_a_user_cannot_raise_them() {
    let site =
        "hqt=$LAB/bin/hqt max-output=2K max-quota-wait=1s spool=$LAB/tmp/%u sync-interval=100ms";
    let lab = Lab::with(&Cluster {
        site,
        ..Cluster::default()
    });
    lab.write(
        "t",
        "seq 10000\n#HQ --max-output=1G\nseq 10000\n#HQ --max-output=1K\nseq 10000\n",
    );
    lab.ok("PATH=/usr/bin:/bin srun --hq-tasks=t --hq-max-output=1M");
    lab.ok("for id in 1 2 3; do hqt cat t $id | wc -c; done")
        .prints("2048\n2048\n1024\n");
    lab.ok("stat -c %a $LAB/tmp/nobody").prints("700\n");
    lab.root("mkdir small; mount -t tmpfs -o size=400k,uid=65534 none small; mount -t tmpfs -o size=4k,uid=65534 none $LAB/tmp/nobody");
    lab.write("u", "#HQ --for i=1..400\nhead -c 2000 /dev/urandom\n");
    lab.run("srun --hq-tasks=u --hq-dir=small/run --hq-quota-wait=10h")
        .exits(3)
        .says("It waited 1.0 s");
}

#[test]
fn a_bad_site_setting_or_a_missing_program_harms_no_other_job() {
    for (site, message) in [
        (
            "max-output=much",
            "the site setting `max-output=much` in plugstack.conf is wrong",
        ),
        ("colour=red", "the settings are hqt="),
        ("hqt=/nowhere/hqt", "cannot run /nowhere/hqt"),
    ] {
        let lab = Lab::with(&Cluster {
            site,
            ..Cluster::default()
        });
        lab.write("t", "true\n");
        lab.run("srun --hq-tasks=t").exits(2).says(message);
        lab.run("sbatch --hq-tasks=t").exits(2).says(message);
        assert_other_jobs_run(&lab);
    }
}

fn assert_other_jobs_run(lab: &Lab) {
    lab.ok("srun -N3 echo fine").prints("fine\nfine\nfine\n");
    lab.ok("sbatch -N3 -o out --wrap='srun echo fine'");
    lab.until("[ $(grep -cx fine out) = 3 ]");
    lab.until("[ \"$(sinfo -h -o '%t %D')\" = 'idle 3' ]");
}

#[test]
fn a_panic_in_every_hook_harms_no_job_even_if_the_plugin_is_required() {
    let lab = Lab::with(&Cluster {
        site: "panic",
        ..Cluster::default()
    });
    lab.root("sed -i s/^optional/required/ $LAB/slurm/plugstack.conf");
    lab.ok("srun true")
        .says("the plugin failed, and is left out of this job");
    assert_other_jobs_run(&lab);
}

#[test]
fn the_plugin_has_no_prolog_or_epilog_that_could_drain_a_node() {
    let hooks = Lab::local().ok("grep -aoE 'slurm_spank_[a-z_]+' $LAB/bin/*.so | sort -u");
    assert!(
        !hooks
            .shows("slurm_spank_user_init")
            .text()
            .contains("_job_")
    );
}
