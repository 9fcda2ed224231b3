//! Why tasks failed, and why they wait.

use hqt_tests::Lab;

use crate::UNTIL_GO;

#[test]
fn thousands_of_missing_files_are_one_cause_that_is_said_once_and_first() {
    let lab = Lab::local();
    let file = "#HQ --name=a --for i=1..2000\ncat in/$i.dat\n#HQ --after-any=a\necho late >&2; exit 9\n#HQ --after=a\ntrue\n";
    lab.write("t", file);
    let run = lab.run("hqt run t").exits(1).says_times("new failure", 2);
    let run = run
        .says("2000 failed: exit status 1: cat: *: No such file or directory")
        .says("1 skipped");
    assert!(run.errors.lines().count() < 25, "{}", run.errors);
    let causes = &lab.status("t")["causes"];
    assert_eq!(
        [
            &causes[0]["count"],
            &causes[1]["count"],
            &causes[1]["example"]
        ],
        [2000, 1, 2001]
    );
    assert_eq!(causes[1]["cause"], "exit status 9: late");
}

#[test]
fn why_says_in_numbers_what_each_task_waits_for() {
    let lab = Lab::local();
    let file = format!(
        "#HQ --name=a --resource db=1\n{UNTIL_GO}\ntrue\n#HQ --after=a\ntrue\n#HQ --cpus=2\ntrue\n#HQ --cpus=3\ntrue\n"
    );
    lab.write("t", file);
    let run = lab.start("hqt run t --pool db=1");
    lab.until_tasks("t", "running", 1);
    lab.until("hqt status t | grep -q '1 running'");
    for (id, answer) in [
        ("1", "It has been running on "),
        ("2", "it needs 1 of `db`, of which 1 of 1 are in use"),
        (
            "3",
            "it needs 2 tasks of `a`: 0 succeeded, 1 running, 1 waiting",
        ),
        ("4", "it needs 2 CPUs; 1 running task hold"),
        ("5", "failed: needs 3 CPUs; the largest node has 2"),
        ("", "1 task of `a` waiting: it needs 1 of `db`"),
    ] {
        lab.ok(&format!("hqt why t {id}")).shows(answer);
    }
    lab.run("hqt why t 6").exits(2).says("there is no task 6");
    lab.write("go", "");
    run.finish().exits(1);
    lab.ok("hqt why t 3").shows("It succeeded on ");
}

#[test]
fn the_summary_suggests_better_requests() {
    let lab = Lab::local();
    lab.write("t", "sleep 0.6\n");
    let run = lab
        .ok("hqt run t --cpus=2 --mem=1G")
        .says("of the allocation's CPU time");
    run.says("1 task with 2 CPUs kept at most")
        .says("try --cpus=1")
        .says("try --mem=");
}
