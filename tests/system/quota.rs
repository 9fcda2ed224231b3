//! Real filesystems that fill up.

use hqt_tests::Lab;

/// Tasks with 64 KiB of output each that does not compress, of which `expected` has the whole.
fn noisy_tasks(lab: &Lab, count: u32) {
    lab.ok(&format!("head -c {}K /dev/urandom >expected", count * 64));
    let task = "dd if=expected bs=64K skip=$i count=1 status=none";
    lab.write("t", format!("#HQ --for i=0..{}\n{task}\n", count - 1));
}

fn tmpfs(lab: &Lab, name: &str, options: &str) {
    lab.root(&format!(
        "mkdir {name}; mount -t tmpfs -o uid=65534,{options} none {name}"
    ));
}

/// `small/home` has a quota of 8 MiB that `df` does not show.
fn btrfs(lab: &Lab) {
    lab.root(
        "truncate -s 300M disk; mkfs.btrfs -q disk; mkdir small; mount -o loop disk small; \
         btrfs quota enable small; btrfs subvolume create small/home; chown nobody small/home; \
         btrfs qgroup limit 8M small/home",
    );
}

#[test]
fn a_quota_that_nothing_shows_pauses_the_run_and_fails_no_task() {
    let lab = Lab::local();
    btrfs(&lab);
    noisy_tasks(&lab, 500);
    let mut run = lab.start("hqt run t --dir=small/home/run");
    run.until_it_says("paused: no room for more bytes in");
    lab.root("btrfs qgroup limit 100M small/home");
    let run = run
        .finish()
        .exits(0)
        .says("Disk quota exceeded")
        .says("Most output: task");
    run.says_times("paused: ", 1)
        .says("there is room again")
        .says("500 succeeded");
    lab.ok("hqt cat small/home/run | cmp - expected");
}

#[test]
fn a_run_that_gets_no_room_stops_says_why_and_can_be_continued_elsewhere() {
    let lab = Lab::local();
    btrfs(&lab);
    noisy_tasks(&lab, 500);
    lab.run("hqt run t --dir=small/home/run --quota-wait=1s")
        .exits(3)
        .says("It waited 1.0 s for room")
        .says_times("there is room again", 0);
    let status = lab.status("small/home/run");
    assert_eq!(
        (status["state"].as_str(), status["tasks"]["failed"].as_u64()),
        (Some("stopped"), Some(0))
    );
    assert!(
        status["reason"]
            .as_str()
            .unwrap()
            .contains("Disk quota exceeded"),
        "{status}"
    );
    lab.ok("hqt run t --dir=small/home/run --spool=elsewhere")
        .says(" kept, 0 new");
    lab.ok("hqt cat small/home/run | cmp - expected");
}

#[test]
fn the_run_stops_short_of_a_limit_that_it_can_see() {
    let lab = Lab::local();
    tmpfs(&lab, "small", "size=8M");
    noisy_tasks(&lab, 500);
    let mut run = lab.start("hqt run t --dir=small/run");
    run.until_it_says("paused: no room for more bytes in");
    lab.until("hqt status small/run | grep -q paused");
    lab.ok("head -c 200K expected >small/the-user-can-still-work");
    lab.root("mount -o remount,size=64M small");
    run.finish()
        .exits(0)
        .says("little room in")
        .says("of 8.0 MiB left");
    lab.ok("hqt cat small/run | cmp - expected");
}

#[test]
fn output_moves_on_to_the_next_spool_without_a_pause() {
    let lab = Lab::local();
    tmpfs(&lab, "small", "size=2M");
    tmpfs(&lab, "second", "size=2M");
    noisy_tasks(&lab, 200);
    lab.ok("hqt run t --dir=small/run --spool=second --spool=third")
        .says_times("paused", 0);
    lab.ok("hqt cat small/run | cmp - expected; stat -c %a second/* third third/*")
        .prints("700\n700\n700\n");
    lab.run("mv third moved; hqt cat small/run >/dev/null")
        .exits(1)
        .says("/third/hqt-")
        .says("is gone");
    lab.ok("hqt run t --dir=small/run --spool=third; hqt cat small/run | cmp - expected")
        .says("damaged or missing");
    lab.ok("echo true >t; hqt run t --dir=small/run --fresh; find second third -mindepth 1")
        .prints("");
    lab.root("mkdir -m 777 theirs; chown daemon theirs");
    lab.run("hqt run t --spool=theirs")
        .exits(2)
        .says("belongs to another user");
}

#[test]
fn tasks_whose_own_files_meet_a_limit_are_put_back() {
    for (small, large, unit) in [
        ("size=2M", "size=64M", "bytes"),
        ("nr_inodes=20", "nr_inodes=999", "files"),
    ] {
        let lab = Lab::local();
        tmpfs(&lab, "small", small);
        lab.write(
            "t",
            "#HQ --for i=1..200\nhead -c 100K /dev/zero >small/$i\n",
        );
        let mut run = lab.start("hqt run t --quota-path=small");
        run.until_it_says(&format!("paused: no room for more {unit} in"));
        lab.root(&format!("mount -o remount,{large} small"));
        run.finish().exits(0).says_times("new failure", 0);
        lab.ok("cat small/* | wc -c")
            .prints(format!("{}\n", 200 * 102_400));
    }
}

#[test]
fn a_task_that_keeps_filling_its_folder_stops_the_run_by_name() {
    let lab = Lab::local();
    tmpfs(&lab, "small", "size=1M");
    lab.write(
        "t",
        "true\nhead -c 2M /dev/zero >big || { rm big; exit 1; }\n",
    );
    let run = lab.run("hqt run t --cwd=small").exits(3);
    run.says("small is full each time that this runs: task 2 (t line 2)")
        .says("1 succeeded, 1 waiting");
}

#[test]
fn a_run_directory_without_room_for_another_file_is_named() {
    let lab = Lab::local();
    tmpfs(&lab, "small", "nr_inodes=4");
    lab.write("t", "echo done\n");
    lab.run("hqt run t --dir=small/run")
        .exits(2)
        .says("small/run/")
        .says("No space left on device");
    lab.root("mount -o remount,nr_inodes=99 small");
    lab.ok("hqt run t --dir=small/run --print").prints("done\n");
}

/// A network filesystem takes the write, and reports the quota later.
#[test]
fn errors_that_show_only_at_sync_or_close_count() {
    for (call, error) in [
        ("fdatasync", "EDQUOT"),
        ("fdatasync", "EIO"),
        ("close", "EDQUOT"),
    ] {
        let lab = Lab::local();
        noisy_tasks(&lab, 4);
        let strace =
            format!("strace -f -o trace -P $PWD/t.hq/results.0 -e inject={call}:error={error}");
        lab.run(&format!("{strace}:when=1+ hqt run t --quota-wait=1s"))
            .exits(3)
            .says("paused");
        assert_eq!(lab.status("t")["tasks"]["succeeded"], 0, "{call}");
        lab.ok(&format!(
            "{strace}:when=1..3 hqt run t --fresh; grep -q INJECTED trace"
        ));
        lab.ok("hqt cat t | cmp - expected");
    }
}

#[test]
fn max_output_keeps_the_start_and_the_end() {
    let lab = Lab::local();
    lab.write("t", "seq 3000000; seq 5 >&2\n");
    lab.ok("hqt run t --max-output=1K; seq 3000000 >all");
    lab.ok("hqt cat t | cmp - <(head -c 512 all; tail -c 512 all)")
        .says("dropped 21.8 MiB from the middle");
    lab.ok("hqt cat t --stderr").prints(crate::seq(5));
    assert_eq!(
        lab.list("t")[0]["dropped"],
        lab.ok("wc -c <all").number() - 1024
    );
}

#[test]
fn a_task_that_removes_its_half_written_file_is_put_back_until_there_is_room() {
    let lab = Lab::local();
    tmpfs(&lab, "small", "size=150M");
    lab.ok("head -c 60M /dev/urandom >small/data");
    let task = "cp small/data small/$i || { rm small/$i; exit 1; }";
    lab.write("t", format!("#HQ --for i=1..4\n{task}\n"));
    let run = lab.start("hqt run t --jobs=1 --quota-path=small");
    lab.until("hqt status t | grep -q 'a task has run out of room there'");
    lab.root("mount -o remount,size=400M small");
    run.finish().exits(0).says_times("new failure", 0);
}

#[test]
fn a_task_that_finds_another_filesystem_full_just_fails() {
    let lab = Lab::local();
    tmpfs(&lab, "small", "size=100M");
    lab.write("t", "cp /bin/true /dev/full\n");
    lab.run("hqt run t --cwd=small")
        .exits(1)
        .says_times("paused", 0);
}

#[test]
fn fresh_makes_room_where_the_old_run_has_filled_the_disk() {
    let lab = Lab::local();
    tmpfs(&lab, "small", "size=4M");
    lab.write("t", "head -c 3M /dev/urandom\n");
    lab.ok("hqt run t --dir=small/run; head -c 800K /dev/zero >small/other");
    lab.write("t", "head -c 1M /dev/urandom\n");
    lab.ok("hqt run t --dir=small/run --fresh; ls small/run | grep -c replaced || true")
        .says("deletes the old run at once")
        .prints("0\n");
}
