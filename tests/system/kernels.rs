//! Old kernels, a /proc that hides processes, and GPUs that are not plain ones.

use hqt_tests::Lab;

#[test]
fn without_a_working_pidfd_tasks_still_run_with_their_limits_and_leave_nothing() {
    for habit in ["ignores", "refuses", "readable"] {
        let lab = Lab::local();
        lab.bring_library("old-kernel", "old-kernel.so");
        let old = format!("LD_PRELOAD=$PWD/old-kernel.so OLD_KERNEL={habit}");
        lab.write(
            "t",
            "sleep 0.3; echo slow\nexit 7\nno-such-program\nsetsid sleep 1000 & sleep 1000 & echo left\n\
             #HQ --time-limit=200ms\nsleep 1000\n#HQ --mem=20M\ntail /dev/zero\n\
             #HQ --for i=1..200\ntrue\n",
        );
        lab.run(&format!("{old} hqt run t --print"))
            .exits(1)
            .prints("slow\nleft\n")
            .says("202 succeeded, 4 failed")
            .says("exit status 7")
            .says("time limit")
            .says("20M");
        lab.until_no_process_is_left();
        lab.ok(&format!("{old} PATH=$LAB/bin hqt doctor"))
            .shows("no working pidfd");
    }
    assert!(
        !Lab::local()
            .ok("PATH=$LAB/bin hqt doctor")
            .text()
            .contains("pidfd")
    );
}

#[test]
fn a_program_below_a_hidden_launcher_is_held_to_its_memory_limit() {
    let lab = Lab::local();
    // `timeout` waits for its child as root, and that child is the user's again.
    lab.root(
        "mkdir suid; mount -t tmpfs none suid; install -m 4755 /usr/bin/timeout suid; \
         mount -o remount,hidepid=2 /proc",
    );
    let hog = "setpriv --reuid=65534 dd if=/dev/zero of=/dev/null bs=200M";
    lab.write(
        "t",
        format!("#HQ --mem=50M\nsuid/timeout --foreground 200 {hog}; true\n"),
    );
    lab.run("hqt run t").exits(1).says("50M");
    lab.until_no_process_is_left();
}

#[test]
fn a_task_without_gpus_sees_no_intel_gpu() {
    let lab = Lab::local();
    lab.write(
        "t",
        "echo $ZE_AFFINITY_MASK\n#HQ --gpus=1\necho $ZE_AFFINITY_MASK\n",
    );
    lab.ok("ZE_AFFINITY_MASK=1 hqt run t --print")
        .prints("9999\n1\n");
}

#[test]
fn mig_partitions_are_never_handed_out_together() {
    let lab = Lab::local();
    lab.write("t", "#HQ --gpus=2\necho $CUDA_VISIBLE_DEVICES\n");
    lab.ok("CUDA_VISIBLE_DEVICES=MIG-a,0,MIG-b,1 hqt run t --print")
        .prints("0,1\n");
    lab.run("CUDA_VISIBLE_DEVICES=MIG-a,MIG-b hqt run t --fresh")
        .exits(1)
        .says("several MIG partitions for one task");
}
