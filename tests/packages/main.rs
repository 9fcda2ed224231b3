//! The packages, built from the test build and installed into a clean Debian or an old system. Use `tests/run`.

use std::process::Command;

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

/// The old system is glibc 2.28 and nothing else, but for a static busybox to be the tasks.
#[test]
fn the_tarballs_program_runs_tasks_on_glibc_2_28_without_hwloc() {
    let lab = Lab::local();
    lab.root(&format!(
        "(cd '{}'; packaging/build tar target/portable $LAB/work; \
           install -Dt $LAB/work/old/lib64 target/rigs/glibc-2.28/*/sysroot/lib64/*.so.?)
         cd old; mkdir bin dev proc sys; mkdir -m 1777 tmp
         for folder in dev proc sys; do mount --rbind /$folder $folder; done
         cp $(command -v busybox) bin; for name in seq grep; do ln -s busybox bin/$name; done
         tar -xf ../hqt-*.tar.gz -C tmp --strip-components=1",
        checkout().display()
    ));
    lab.ok("old/lib64/ld-linux-x86-64.so.2 --library-path old/lib64 old/lib64/libc.so.6")
        .shows("version 2.28");
    lab.write(
        "old/tmp/t",
        "seq 2\n#HQ --cpus=2\ngrep -c Cpus_allowed_list /proc/self/status\n",
    );
    lab.root("PATH=/bin:/tmp/bin:$PATH chroot --userspec=65534:65534 old hqt run /tmp/t --print")
        .says("(2 CPUs")
        .prints("1\n2\n1\n");
    lab.ok("cd old/tmp/share; ls man/man1/hqt.1.gz doc/hqt/LICENSE-hwloc");
}

#[test]
fn the_wheel_brings_the_tarballs_program_and_works_outside_the_checkout() {
    let lab = Lab::local();
    // Only a process outside the lab reaches the package index.
    let script = "cd \"$0\"; \"$1\"/packaging/build wheel \"$1\"/target/portable .; /usr/bin/python3 -m venv venv; \
                  venv/bin/pip --quiet install hq_tasks-*-py3-none-manylinux_2_28_*.whl";
    let mut install = Command::new("bash");
    install
        .args(["-ec", script])
        .arg(lab.path(""))
        .arg(checkout());
    assert!(install.status().unwrap().success());
    lab.run("readelf --dynamic venv/bin/hqt | grep hwloc")
        .exits(1);
    lab.root("rm $LAB/bin/hqt");
    lab.ok("venv/bin/python -c 'import hq_tasks; print(hq_tasks.Executor().submit(lambda: 6 * 7).result())'").prints("42\n");
}
