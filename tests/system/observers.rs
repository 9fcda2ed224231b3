//! The commands that only read a run.

use hqt_tests::Lab;

use crate::{UNTIL_GO, seq};

#[test]
fn five_hundred_and_twelve_observers_neither_fail_nor_hurt_the_run() {
    let lab = Lab::local();
    lab.write("t", format!("#HQ --for i=1..20\n{UNTIL_GO}; echo $i\n"));
    let run = lab.start("hqt run t");
    lab.ok("hqt wait t --ready; mkdir seen");
    let observers = lab.start(
        "for i in $(seq 512); do case $((i % 3)) in \
             0) hqt wait t;; 1) hqt cat t --follow | cmp - <(seq 20);; 2) hqt status t --watch --json | tail -n1 | grep -q finished;; \
         esac && touch seen/$i & done; wait",
    );
    lab.until("[ $(pgrep -cf '^hqt (wait|cat|status)') = 512 ]");
    lab.write("go", "");
    run.finish().exits(0);
    assert_eq!(observers.finish().errors, "");
    assert_eq!(lab.ok("ls seen").lines().len(), 512);
}

#[test]
fn observers_change_nothing_and_contact_nobody() {
    let lab = Lab::local();
    lab.write("t", format!("echo 1\n{UNTIL_GO}\n"));
    let run = lab.start("hqt run t");
    lab.until_tasks("t", "succeeded", 1);
    let looks =
        "for look in status list cat why 'report -o -' 'wait --ready'; do hqt $look t; done";
    lab.ok(&format!(
        "strace -f -o trace -e trace=connect,flock,openat bash -ec \"{}\"",
        looks.replace('$', "\\$")
    ));
    lab.ok("grep -E 'connect\\(.*hqt|flock|t\\.hq.*O_(RDWR|WRONLY)' trace || true")
        .prints("");
    lab.run_as_another(looks).exits(0).shows("1 succeeded");
    lab.write("go", "");
    run.finish().exits(0);
}

#[test]
fn status_reads_no_results_and_cat_only_those_that_it_needs() {
    let lab = Lab::local();
    lab.write("t", "#HQ --for i=1..300\nhead -c 100K /dev/urandom\n");
    let bytes_read = |command: &str| {
        let trace = format!(
            "strace -o trace -P t.hq/results.0 -e trace=pread64,read hqt {command} >/dev/null"
        );
        lab.ok(&format!(
            "{trace}; awk '/read/ {{ sum += $NF }} END {{ print sum + 0 }}' trace"
        ))
        .number()
    };
    lab.ok("hqt run t");
    assert_eq!(bytes_read("status t"), 0);
    assert!((100 << 10..2 << 20).contains(&bytes_read("cat t 150")));
}

#[test]
fn export_writes_a_file_for_each_stream_with_output() {
    let lab = Lab::local();
    lab.write("t", "seq 9\ntrue\necho both; echo two >&2\n");
    lab.ok("hqt run t; hqt export t all; hqt export t one 3; echo all/* one/*")
        .prints("all/1.stdout all/3.stderr all/3.stdout one/3.stderr one/3.stdout\n");
    lab.ok("cat all/*").prints(seq(9) + "two\nboth\n");
    lab.ok("touch all/2.stderr; hqt export t all; test ! -e all/2.stderr");
}

#[test]
fn a_closed_pipe_ends_a_reader_quietly_and_not_the_run() {
    let lab = Lab::local();
    lab.write("t", "#HQ --for i=1..900\nseq 2000\n");
    assert_eq!(
        lab.ok("hqt run t --print --quiet | head -n1")
            .prints("1\n")
            .errors,
        ""
    );
    for command in ["cat t", "cat t --follow", "list t --json", "report t -o -"] {
        assert_eq!(
            lab.ok(&format!("hqt {command} | head -c1")).errors,
            "",
            "{command}"
        );
    }
}

#[test]
fn watch_redraws_on_a_terminal_and_colour_follows_it() {
    let lab = Lab::local();
    lab.write(
        "t",
        format!(
            "#HQ --name=a\nprintf '\\033[31mno\\a' >&2; false\n#HQ --after-any=a\n{UNTIL_GO}\n"
        ),
    );
    let run = lab.start("hqt run t");
    let on_terminal = |command: &str| {
        format!("TERM=xterm script -qefc 'stty cols 100 rows 40; {command}' /dev/null")
    };
    lab.ok("hqt wait t --ready");
    let mut watch = lab.start(&on_terminal("hqt status t --watch"));
    watch.until_it_says("1 failed, 1 running");
    lab.write("go", "");
    watch
        .finish()
        .exits(0)
        .shows("\x1b[2K")
        .shows("finished")
        .shows("1 failed: exit status 1: no")
        .shows("Room in");
    run.finish().exits(1);
    let has_escapes = |script: &str| lab.ok(script).text().contains(['\x1b', '\x07']);
    assert!(has_escapes(&on_terminal("hqt status t")));
    assert!(
        !has_escapes(&on_terminal("NO_COLOR=1 hqt status t"))
            && !has_escapes("hqt status t; hqt list t; hqt why t 1")
    );
}
