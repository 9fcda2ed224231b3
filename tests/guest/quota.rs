//! ext4's own quotas.

use hqt_tests::Lab;

#[test]
fn ext4_quotas_are_read_and_pause_the_run_without_failing_a_task() {
    let lab = Lab::local();
    lab.root(
        "mkfs.ext4 -q -O quota,project -I 256 /dev/vda; mkdir disk; mount -o usrquota,prjquota /dev/vda disk; \
         mkdir disk/{user,project}; chown nobody disk/*; chattr +P -p 7 disk/project",
    );
    lab.ok("head -c 4M /dev/urandom >expected");
    lab.write(
        "t",
        "#HQ --for i=0..15\ndd if=expected bs=256K skip=$i count=1 status=none\n",
    );
    for (folder, holder, scope) in [
        ("user", "-u nobody", "user quota"),
        ("project", "-P 7", "filesystem or project quota"),
    ] {
        lab.root(&format!("setquota {holder} 0 2048 0 0 disk"));
        let mut run = lab.start(&format!("hqt run t --dir=disk/{folder}/run"));
        run.until_it_says("paused: no room for more bytes");
        lab.root(&format!("setquota {holder} 0 0 0 0 disk"));
        run.finish()
            .exits(0)
            .says("little room")
            .says(&format!("of 2.0 MiB left ({scope})"));
        lab.ok(&format!(
            "hqt cat disk/{folder}/run | cmp - expected; rm -r disk/{folder}/run"
        ));
    }
    lab.root("setquota -u nobody 0 0 0 6 disk");
    lab.write("u", "#HQ --for i=1..8 --cwd=disk/user\ntouch $i\n");
    // A task that is checked only after the quota is lifted prolongs the pause by a third of this wait.
    let mut run = lab.start("hqt run u --quota-wait=90s");
    run.until_it_says("paused: no room for more files");
    lab.root("setquota -u nobody 0 0 0 0 disk");
    run.finish().exits(0).says("of 6 files left (user quota)");
    assert_eq!(lab.ok("ls disk/user").lines().len(), 8);
}
