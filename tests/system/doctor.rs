//! `hqt doctor`, at sites that each have something wrong.

use hqt_tests::{Cluster, Lab};

#[test]
fn a_sound_site_has_no_problem() {
    let lab = Lab::slurm();
    let report = lab
        .ok("hqt doctor --slurm='-N2 -n4'")
        .shows("srun has the plugin")
        .shows("\nn2\n");
    assert_eq!(report.text().matches("reaches a coordinator").count(), 2);
    lab.ok("ls -A; hqt doctor | tail -n1").shows("not examined");
    lab.ok("PATH=$LAB/bin hqt doctor")
        .shows("there is no srun on PATH");
}

#[test]
fn a_missing_plugin_and_gpus_without_a_place_are_named() {
    let lab = Lab::with(&Cluster {
        without_plugin: true,
        gpus: 1,
        ..Cluster::default()
    });
    let report = lab
        .run("hqt doctor --slurm=--gres=gpu:1")
        .exits(1)
        .shows("srun does not have the plugin");
    report
        .shows("add it to plugstack.conf")
        .shows("cannot learn which CPUs are next to each GPU");
}

#[test]
fn what_the_nodes_cannot_see_or_reach_is_named() {
    let lab = Lab::slurm();
    let user = "setpriv --reuid=65534 --regid=65534 --clear-groups";
    let unshared = |script: &str| {
        let local = "mkdir -p local; unshare --mount sh -c 'mount -t tmpfs none local; cp $LAB/bin/hqt local";
        lab.root(&format!("{local}; {user} {script}; echo status $?'"))
            .shows("status 1")
    };
    unshared("local/hqt doctor --slurm=-N1")
        .shows("work/local/hqt\n           Install it at the same path");
    unshared("hqt doctor --slurm=-N1 --dir=local")
        .shows("work/local\n           Put runs on a shared filesystem");
    lab.write(
        "elsewhere",
        "#!/bin/sh\necho export SLURM_LAUNCH_NODE_IPADDR=198.51.100.1\n",
    );
    let report = lab
        .run("hqt doctor --slurm=--task-prolog=$PWD/elsewhere")
        .exits(1);
    report
        .shows("cannot reach a coordinator at 198.51.100.1")
        .shows("SrunPortRange");
}

#[test]
fn a_folder_that_is_full_or_tells_nothing_is_named() {
    let lab = Lab::local();
    lab.root("mkdir full mute; mount -t tmpfs -o size=4k none full; mount -t ramfs -o mode=777 none mute");
    let doctor = |folder: &str| {
        lab.run(&format!("PATH=$LAB/bin hqt doctor --dir={folder}"))
            .exits(1)
    };
    doctor("full").shows("Free some room");
    doctor("mute").shows("does not tell how much room it has");
    doctor("/").shows("cannot write in /");
}
