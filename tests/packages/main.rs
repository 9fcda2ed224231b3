//! The packages, built from the test build and installed into a clean Debian. Use `tests/run`.

use hqt_tests::{Lab, checkout};

/// Builds packages with the plugin for Slurm 24.11, in `target/rigs/packages`.
fn build(lab: &Lab, kind: &str) {
    let built = "target/debug/hqt target/rigs/trixie-build/debug/libspank_hq_tasks.so";
    let script = format!(
        "cd '{}'; cp {built} $LAB/work; rm -f target/rigs/packages/*.{kind}",
        checkout().display()
    );
    lab.root(&format!(
        "{script}; packaging/build {kind} $LAB/work target/rigs/packages"
    ))
    .shows("hq-tasks-slurm24.11");
}

#[test]
fn the_debs_install_switched_off_work_once_enabled_and_leave_nothing_behind() {
    let lab = Lab::local();
    build(&lab, "deb");
    let tried = lab.root(&format!(
        "cd '{}'; tests/rigs/trixie tests/packages/install-deb",
        checkout().display()
    ));
    let tried = tried
        .shows("before: srun does not have the plugin")
        .shows("after: 1 2 3\n");
    tried
        .shows("for 22.05: the plugin was built for another release")
        .shows("left behind: nothing");
}

#[test]
fn the_rpms_hold_the_same_files() {
    let lab = Lab::local();
    build(&lab, "rpm");
    let query = |options: &str| {
        lab.root(&format!(
            "cd '{}'/target/rigs/packages; rpm -qp {options}",
            checkout().display()
        ))
    };
    query("-l hqt-*.rpm")
        .shows("/usr/bin/hqt\n")
        .shows("man1/hqt-run.1.gz")
        .shows("hqt.fish")
        .shows("_hqt")
        .shows("hqt.bash");
    query("-l hq-tasks-*.rpm")
        .shows("/usr/lib/hq-tasks/libspank_hq_tasks.so")
        .shows("/usr/share/hq-tasks/plugstack.conf");
    query("--requires hqt-*.rpm").shows("libhwloc.so");
    query("--requires hq-tasks-*.rpm").shows("hqt = ");
}
