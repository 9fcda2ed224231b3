//! Dependencies between groups and between single tasks.

use std::collections::BTreeSet;

use hqt_tests::Lab;
use nix::sys::signal::Signal::SIGKILL;
use serde_json::json;

use crate::UNTIL_GO;

#[test]
fn a_failure_skips_exactly_what_depends_on_it() {
    let lab = Lab::local();
    let groups = [
        "#HQ --name=align --for s=a,b,c\n[ $s != b ] || [ -e mended ]",
        "#HQ --name=call --after-each=align --for s=a,b,c\necho $s >>log",
        "#HQ --name=merge --after=call\ntrue",
        "#HQ --after-any=merge\necho tidied >>log",
    ];
    lab.write("t", groups.join("\n"));
    lab.run("hqt run t")
        .exits(1)
        .says("2 skipped: what they depend on did not succeed, starting with task 2");
    assert_eq!(
        lab.column("t", "state"),
        "succeeded failed succeeded succeeded skipped succeeded skipped succeeded"
    );
    lab.ok("hqt why t 7")
        .shows("skipped: it depends on task 2")
        .shows("Task 2 (line 2)")
        .shows("exit status 1");
    lab.ok("touch mended; rm log; hqt run t");
    assert_eq!(lab.lines("log"), ["b", "tidied"]);
}

#[test]
fn skipped_tasks_point_to_their_own_cause_and_not_to_the_earliest() {
    let lab = Lab::local();
    lab.write(
        "t",
        "#HQ --cpus=3\ntrue\n#HQ --name=a\nfalse\n#HQ --after=a\ntrue\n",
    );
    lab.run("hqt run t")
        .exits(1)
        .says("did not succeed, starting with task 2")
        .says("hqt why t.hq 1");
}

#[test]
fn a_half_done_graph_resumes_whole_after_a_hard_kill() {
    let lab = Lab::local();
    let task = |name: &str, after: &[&str], wait: &str| {
        json!({"name": name, "after": after, "cmd": format!("echo {name}$HQ_INSTANCE_ID >>log; {wait}")}).to_string()
    };
    let tasks = [
        task("d", &["b", "c"], ":"),
        task("b", &["a"], ":"),
        task("c", &["a", "b"], UNTIL_GO),
        task("a", &[], ":"),
    ];
    lab.write("g.jsonl", tasks.join("\n"));
    let run = lab.start("hqt run g.jsonl");
    lab.until_tasks("g.jsonl 3", "running", 1);
    run.signal(SIGKILL);
    run.finish();
    lab.until_no_process_is_left();
    lab.ok("touch go; hqt run g.jsonl").says("2 kept");
    assert_eq!(lab.lines("log"), ["a0", "b0", "c0", "c1", "d0"]);
    assert_eq!(lab.column("g.jsonl", "attempts"), "1 1 2 1");
}

#[test]
fn cycles_and_unknown_names_are_refused_with_their_lines() {
    let lab = Lab::local();
    lab.write(
        "t",
        "#HQ --name=a --after=b\ntrue\n#HQ --name=b --after=a\ntrue\n",
    );
    lab.run("hqt run t")
        .exits(2)
        .says("`a` (line 1) waits for `b` (line 3) waits for `a` (line 1)");
    lab.write("t", "#HQ --name=train\ntrue\n#HQ --after=trian\ntrue\n");
    lab.run("hqt run t")
        .exits(2)
        .says("t:3: nothing is named `trian`; did you mean `train`?");
}

#[test]
fn on_a_grid_intermediate_results_are_used_up_early() {
    let lab = Lab::local();
    let cells = || (0..100i32).flat_map(|x| (0..100).map(move |y| (x, y)));
    let around = |(x, y): (i32, i32)| {
        let neighbours = [(x, y), (x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)];
        neighbours
            .into_iter()
            .filter(|(x, y)| (0..100).contains(x) && (0..100).contains(y))
    };
    let name = |(x, y): (i32, i32)| format!("p{x}.{y}");
    let producers = cells().map(|cell| json!({"name": name(cell), "cmd": ["/bin/true"]}));
    let consumers = cells().map(
        |cell| json!({"after": around(cell).map(name).collect::<Vec<_>>(), "cmd": ["/bin/true"]}),
    );
    lab.write(
        "g.jsonl",
        producers
            .chain(consumers)
            .map(|task| format!("{task}\n"))
            .collect::<String>(),
    );
    // While a disk syncs, CPUs go on with producers. This is about the order, so it takes no disk.
    lab.root("mkdir memory; mount -t tmpfs -o mode=1777 tmpfs memory");
    lab.ok("hqt run g.jsonl --dir=memory/run");
    // A result is alive from the start of its producer to that of its last consumer.
    let started: Vec<String> = lab
        .column("memory/run", "started")
        .split(' ')
        .map(str::to_owned)
        .collect();
    let at = |first: usize, (x, y): (i32, i32)| &started[first + (x * 100 + y) as usize];
    let changes: BTreeSet<_> = cells()
        .flat_map(|cell| {
            [
                (at(0, cell), -1, cell),
                (
                    around(cell).map(|user| at(10_000, user)).max().unwrap(),
                    1,
                    cell,
                ),
            ]
        })
        .collect();
    let alive = changes.iter().scan(0, |alive, (_, change, _)| {
        *alive -= change;
        Some(*alive)
    });
    let most = alive.max().unwrap();
    println!("at most {most} results were alive");
    assert!(most <= 600, "{most}");
}

#[test]
fn a_failure_that_skips_very_many_tasks_is_recorded_whole() {
    let lab = Lab::local();
    lab.write("g.jsonl", "{\"name\": \"root\", \"cmd\": \"false\"}\n");
    lab.ok(r#"seq -f '{"name": "t%.0f", "cmd": "true", "after": "root"}' 210000 >>g.jsonl"#);
    lab.run("hqt run g.jsonl").exits(1);
    lab.ok("hqt list g.jsonl --state=waiting").prints("");
    let groups = "#HQ --name=a --for s=1..2 --for i=1..20000\nfalse\n#HQ --after-each=a --for s=1..2 --for j=1..20000\ntrue\n";
    lab.write("t", groups);
    lab.run("ulimit -d 400000; hqt run t --max-fails=1 --jobs=1")
        .exits(1)
        .says("80000 tasks: 0 succeeded, 1 failed");
}

#[test]
fn a_new_value_in_the_inner_list_of_a_pipeline_runs_only_its_own_tasks() {
    let lab = Lab::local();
    let write_with = |values: &str| {
        let sweep = format!("--for n=1..150 --for x={values}");
        let first = format!("#HQ --name=first {sweep}\necho 1:$n$x >>log; echo $n$x\n");
        let second = format!("#HQ --after-each=first {sweep}\necho 2:$n$x >>log\n");
        lab.write("t", first + &second);
    };
    write_with("a,b");
    lab.ok("hqt run t; rm log");
    write_with("a,new,b");
    lab.ok("hqt run t");

    let mut log = lab.lines("log");
    log.sort();
    let mut expected =
        Vec::from_iter((1..=150).flat_map(|n| [1, 2].map(|at| format!("{at}:{n}new"))));
    expected.sort();
    assert_eq!(log, expected);
    lab.ok("hqt cat t 199 200 700")
        .prints("100a\n100b\n100new\n");
    lab.ok("rm log; hqt run t --rerun=700");
    assert_eq!(lab.lines("log"), ["1:100new", "2:100new"]);
}

#[test]
fn a_table_that_many_groups_name_is_read_and_stored_once() {
    let lab = Lab::local();
    lab.ok("(echo key; head -c 60000 /dev/urandom | base64 -w0) >table; mkfifo pipe");
    let group = |number| format!("#HQ --table=pipe --retries={number}\necho ${{#key}}\n");
    lab.write("t", String::from_iter((1..=40).map(group)));
    lab.ok("cat table >pipe & hqt run t");
    lab.ok("hqt cat t").prints("80000\n".repeat(40));
    let size = lab.ok("stat -c %s t.hq/catalog").number();
    assert!(size < 100_000, "{size}");
}
