//! Runs on real NFS, with the two clients of `rigs/nfs`.

use hqt_tests::{Job, Lab, Outcome, checkout, until};

struct Nfs(Lab);

impl Nfs {
    fn rig(&self, arguments: &str) -> Job {
        let rig = checkout().join("tests/rigs/nfs");
        self.0
            .start_as_root(&format!("'{}' {arguments}", rig.display()))
    }

    fn start(&self, host: &str, script: &str) -> Job {
        self.rig(&format!("on {host} '{}'", script.replace('\'', r"'\''")))
    }

    #[track_caller]
    fn ok(&self, host: &str, script: &str) -> Outcome {
        self.start(host, script).finish().exits(0)
    }

    /// Prints how long the command took, for `--nocapture`.
    #[track_caller]
    fn steer(&self, host: &str, command: &str) {
        let timed = format!("TIMEFORMAT=%R; {{ time {command} >/dev/null 2>&3; }} 3>&2 2>&1");
        println!("{command} on {host}: {} s", self.ok(host, &timed).text());
    }

    #[track_caller]
    fn until(&self, host: &str, script: &str) {
        until(script, || self.start(host, script).finish().status == 0);
    }

    fn write(&self, name: &str, text: &str) {
        self.ok("a", &format!("cat >{name} <<'END'\n{text}\nEND"));
    }
}

/// One server serves for all of these, since it is slow to start here.
#[test]
fn on_nfs() {
    let nfs = Nfs(Lab::local());
    nfs.rig("start /dev/vdb").finish().exits(0);
    the_other_host_steers_and_follows_without_waiting_for_a_cache(&nfs);
    readers_take_no_delegation_that_would_hold_a_writer_up(&nfs);
    a_soft_quota_stops_nothing_and_a_hard_one_pauses_the_run(&nfs);
    an_outage_costs_no_task_and_no_reader_gives_up(&nfs);
    failing_tasks_do_not_make_a_sync_each(&nfs);
}

fn the_other_host_steers_and_follows_without_waiting_for_a_cache(nfs: &Nfs) {
    for (owner, other) in [("a", "b"), ("b", "a")] {
        let name = format!("runs/of-{owner}");
        // The other host now remembers that there is no such run.
        nfs.start(other, &format!("hqt status {name}"))
            .finish()
            .exits(2);
        let run = nfs.start(owner, &format!("hqt run --open --dir={name}"));
        nfs.ok(other, &format!("hqt wait {name} --ready"));

        let mut follower = nfs.start(other, &format!("hqt cat {name} --follow"));
        nfs.steer(other, &format!("hqt add {name} --wait -- echo followed"));
        follower.until_it_says("followed");
        nfs.steer(other, &format!("hqt add {name} -- sleep 1000"));
        nfs.steer(other, &format!("hqt cancel {name} 2"));
        nfs.steer(other, &format!("hqt close {name}"));
        run.finish()
            .exits(1)
            .says("1 succeeded")
            .says("1 cancelled");
        follower.finish().exits(0).prints("followed\n");
    }
}

fn readers_take_no_delegation_that_would_hold_a_writer_up(nfs: &Nfs) {
    let is_delegated = |files: &str| {
        let script = format!(
            "cd /mnt/export; stat -c ':%i\"' {files} | \
             grep -f - <(grep 'type: deleg' /proc/fs/nfsd/clients/*/states)"
        );
        nfs.0.start_as_root(&script).finish().status == 0
    };
    nfs.ok("b", "hqt run --for i=1 --dir=read -- echo; echo >plain");
    // The server gives none while it still has a file open for its last writer.
    until("a plain reader gets a delegation", || {
        nfs.ok("a", "cat plain");
        is_delegated("plain")
    });
    nfs.ok(
        "a",
        "for reader in status list cat log; do hqt $reader read; done",
    );
    assert!(!is_delegated(
        "read/{catalog,journal,summary,log,results.0}"
    ));
}

fn a_soft_quota_stops_nothing_and_a_hard_one_pauses_the_run(nfs: &Nfs) {
    let lab = &nfs.0;
    lab.ok("head -c 4M /dev/urandom >$LAB/tmp/expected");
    nfs.write(
        "noisy",
        "#HQ --for i=0..15\ndd if=$LAB/tmp/expected bs=256K skip=$i count=1 status=none",
    );
    lab.root(
        "cd /mnt/export; mkdir user project; chown nobody user project; chattr +P -p 7 project",
    );
    for (folder, holder) in [("user", "-u nobody"), ("project", "-P 7")] {
        let set_quota =
            |soft, hard| lab.root(&format!("setquota {holder} {soft} {hard} 0 0 /mnt/export"));
        let command = format!("hqt run noisy --dir={folder}/run --fresh");
        let compare = format!("hqt cat {folder}/run | cmp - $LAB/tmp/expected");

        set_quota(1024, 0);
        nfs.ok("a", &command)
            .says("little room")
            .says_times("paused", 0);
        nfs.ok("b", &compare);

        set_quota(1024, 3072);
        let mut run = nfs.start("a", &format!("rm -r {folder}/run; {command}"));
        run.until_it_says("paused: no room for more bytes");
        set_quota(0, 0);
        run.finish().exits(0).says("there is room again");
        nfs.ok("b", &format!("{compare}; rm -r {folder}/run"));
    }
}

fn an_outage_costs_no_task_and_no_reader_gives_up(nfs: &Nfs) {
    let lab = &nfs.0;
    let wait = "until [ -e $LAB/tmp/away ]; do sleep 0.2; done";
    nfs.write(
        "held",
        &format!("#HQ --for i=1..6\necho $i >>$LAB/tmp/starts; {wait}; echo $i"),
    );
    let mut run = nfs.start("a", "hqt run held");
    nfs.until("b", "hqt list held --state=running | grep -q .");
    let waiter = nfs.start("b", "hqt wait held");

    nfs.rig("away").finish().exits(0);
    lab.ok("touch $LAB/tmp/away");
    run.until_it_says("has not returned");
    nfs.rig("back").finish().exits(0);

    run.finish().exits(0).says("6 succeeded");
    waiter.finish().exits(0);
    nfs.ok("b", "hqt cat held | xargs; wc -l <$LAB/tmp/starts")
        .prints("1 2 3 4 5 6\n6\n");
}

/// The bound is a least time between two syncs, so a slow machine cannot break it.
fn failing_tasks_do_not_make_a_sync_each(nfs: &Nfs) {
    nfs.write(
        "chain",
        "#HQ --for i=1..200 --name=a\ntrue\n#HQ --for i=1..200 --after-each=a\nfalse",
    );
    let trace = "strace -f --seccomp-bpf -ttt -e fdatasync";
    let traced = nfs.ok(
        "a",
        &format!("{trace} -o $LAB/tmp/trace hqt run chain || true; cat $LAB/tmp/trace"),
    );
    let mut times: Vec<f64> = Vec::new();
    for line in traced.says("200 succeeded, 200 failed").lines() {
        if line.contains("fdatasync(") {
            times.push(line.split_whitespace().nth(1).unwrap().parse().unwrap());
        }
    }
    // Results, trial writes and the journal have 5 a second each. The rest begin and end the run.
    let seconds = times[times.len() - 1] - times[0];
    assert!(times.len() as f64 <= 15.0 * seconds + 15.0, "{times:?}");
}
