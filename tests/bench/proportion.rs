//! Work that is small in itself, and must stay cheap however large the run around it is.

use hqt_tests::faults::Injection;

use crate::bench::{Bench, compare, row};
use crate::scale::pretended;

const LITTLE_MEMORY: &str = "64 MiB";

/// Runs the task file `t` for as long as it takes to decide what there is to do. Its first group
/// must be [`GATE`], for which all others wait. Returns the peak memory and the time.
fn cost_behind_gate(bench: &Bench) -> String {
    bench.write("gated", "#!/bin/sh\nhqt run t\n[ $? = 1 ]\n");
    let cost = bench.cost("./gated");
    format!("{:.0} MiB, {:.1} s", cost.mebibytes, cost.seconds)
}

const GATE: &str = "#HQ --name=gate\nfalse\n";

/// `count` groups with the same `options`, each of which waits for the last with `--after-each`.
fn stages(count: u32, options: &str) -> String {
    let mut file = format!("{GATE}#HQ --name=s1 --after=gate {options}\n./stage 1\n");
    for stage in 2..=count {
        let last = stage - 1;
        file += &format!("#HQ --name=s{stage} --after-each=s{last} {options}\n./stage {stage}\n");
    }
    file
}

pub fn edits(bench: &Bench) {
    for millions in [4, 40] {
        let count = millions * 1_000_000;
        let samples = format!("--for i=1..{}", count / 4);
        for (which, before, after) in [
            (
                "its only range",
                format!("--for i=1..{count}"),
                format!("--for i=0..{count}"),
            ),
            (
                "its outer list",
                format!("--for x=a,b,c,d {samples}"),
                format!("--for x=a,b,new,c,d {samples}"),
            ),
            (
                "its inner list",
                format!("{samples} --for x=a,b,c,d"),
                format!("{samples} --for x=a,b,new,c,d"),
            ),
        ] {
            bench.ok("rm -rf t.hq");
            bench.write("t", stages(1, &before));
            cost_behind_gate(bench);
            bench.write("t", stages(1, &after));
            row(
                format!("A sweep of {millions} million with one more value in {which}"),
                cost_behind_gate(bench),
                LITTLE_MEMORY,
            );
        }
    }
}

/// Edits that leave a million gaps among the tasks to be run, each of which takes memory.
pub fn gaps(bench: &Bench) {
    let sweep = |values: &str| format!("--for i=1..1000000 --for x={values}");
    bench.write("t", stages(1, &sweep("a,b,c,d")));
    cost_behind_gate(bench);
    bench.write("t", stages(1, &sweep("a,b,d")));
    row(
        "A sweep of 4 million with one value less in its inner list",
        cost_behind_gate(bench),
        "",
    );

    bench.ok("rm -rf t.hq");
    let pipeline = |values: &str| {
        let sweep = sweep(values);
        format!("#HQ --name=a {sweep}\n./produce\n#HQ --after-each=a {sweep}\n./consume\n")
    };
    bench.write("t", pipeline("a,b"));
    bench.seconds(pretended(bench, 4, 4096));
    bench.write("t", pipeline("a,new,b"));
    let cost = bench.cost("hqt run t --dry-run");
    row(
        "`--dry-run` of a finished pipeline of 4 million (simulated), with a new inner value",
        format!("{:.0} MiB, {:.1} s", cost.mebibytes, cost.seconds),
        "",
    );
}

pub fn pairs(bench: &Bench) {
    for millions in [4, 40] {
        bench.ok("rm -rf t.hq");
        bench.write("t", stages(2, &format!("--for i=1..{millions}000000")));
        row(
            format!("One failure ahead of {millions} million `--after-each` pairs; continued"),
            format!("{}; {}", cost_behind_gate(bench), cost_behind_gate(bench)),
            LITTLE_MEMORY,
        );
    }

    // The consumers are new, so the run learns of all the producers' successes at its start.
    let producers = "#HQ --name=a --for i=1..4000000\n./produce\n";
    let consumers = "#HQ --after-each=a --after=gate --for i=1..4000000\n./consume\n";
    bench.write("t", producers);
    bench.seconds(pretended(bench, 4, 4096));
    bench.write("t", [producers, GATE, consumers].concat());
    row(
        "A run continued after 4 million producers have succeeded (simulated)",
        cost_behind_gate(bench),
        LITTLE_MEMORY,
    );
}

pub fn tables(bench: &Bench) {
    let add_rows = |first: u32, last: u32| {
        let rows = "s|.*|sample-&,data/reads-&.fastq|";
        bench.ok(&format!(
            "seq -f %07.0f {first} {last} | sed '{rows}' >>table.csv"
        ));
    };
    let group = |number| {
        format!("#HQ --after=gate --table=table.csv --retries={number}\n./step {number}\n")
    };
    let groups = GATE.to_owned() + &String::from_iter((1..=100).map(group));

    for megabytes in [1, 10] {
        for (what, file) in [
            ("100 groups", &groups),
            ("20 `--after-each` stages", &stages(20, "--table=table.csv")),
        ] {
            bench.ok("rm -rf t.hq; echo id,reads >table.csv");
            add_rows(1, megabytes * 25_000);
            bench.write("t", file);
            let first = cost_behind_gate(bench);
            let continued = cost_behind_gate(bench);
            add_rows(0, 0);
            row(
                format!("A {megabytes} MB `--table` over {what}; continued; with one more row"),
                format!("{first}; {continued}; {}", cost_behind_gate(bench)),
                "64 MiB and the table",
            );
        }
    }
}

pub fn writers(bench: &Bench) {
    let line = "step %07.0f: loss 0.25, rate 1e-4, checkpoint /scratch/model.pt";
    let cat = |run: &str| bench.seconds_again(&format!("hqt cat {run}"));
    bench.ok(&format!("seq -f '{line}' 62500 >data"));
    for (how, write) in [
        ("at full speed", "cat data"),
        ("4 kB at a time", "dd if=data bs=4k status=none"),
        (
            "a line at a time",
            "while read -r line; do echo \"$line\"; done <data",
        ),
    ] {
        let all_begin = "echo >>started; until [ $(wc -l <started) = 40 ]; do sleep 0.05; done";
        bench.write("many", format!("#HQ --for i=1..40\n{all_begin}; {write}\n"));
        bench.write("one", format!("for i in {{1..40}}; do {write}; done\n"));
        bench.ok("rm -f started; hqt run many --fresh --cpus=0 --jobs=40");
        bench.ok("hqt run one --fresh");
        let times = compare(7, || cat("many"), || cat("one"));
        row(
            format!("`cat` of 160 MB from 40 tasks that write {how}, against one task"),
            format!(
                "{:.1} times ({:.2} s, {:.2} s)",
                times.ratio, times.first, times.second
            ),
            "2 times",
        );
    }
}

/// A results file has an index only if it ends with the frame that names it.
pub fn unclosed(bench: &Bench) {
    bench.write("t", "#HQ --for i=1..2000000\n./simulate $i\n");
    bench.seconds(pretended(bench, 4, 4096));
    bench.ok("cp -r t.hq killed.hq; truncate -s -1 killed.hq/results.*");
    for verb in ["list", "cat"] {
        let seconds = |run: &str| bench.seconds_again(&format!("hqt {verb} {run}"));
        let times = compare(3, || seconds("killed.hq"), || seconds("t.hq"));
        row(
            format!("`{verb}` of 2,000,000 tasks in files without an index, against closed files"),
            format!(
                "{:.1} times ({:.1} s, {:.1} s)",
                times.ratio, times.first, times.second
            ),
            "2 times",
        );
    }
}

/// Each addition has a name, and an environment of 6 kB that differs from the others in one value.
pub fn additions(bench: &Bench) {
    const CLIENTS: u32 = 8;
    const EACH: u32 = 2500;
    let run = bench.start("hqt run --open --dir=run");
    bench.ok("hqt wait run --ready");
    let memory_before = bench.peak_of("run");
    let coordinator = "$(pgrep -f '^hqt run ')";
    let slow_syncs = Injection::in_syncs(bench, coordinator, "delay_enter=20ms");

    // A script may take only so long, so the work comes in rounds.
    let mut seconds = 0.0;
    bench.ok("head -c 4500 /dev/urandom | base64 -w0 >large");
    for round in 0..10 {
        seconds += bench.seconds_again(&format!(
            "export LARGE=$(<large); for client in {{1..{CLIENTS}}}; do
                for job in {{1..{}}}; do JOB=$job hqt add run --name=j{round}-$client-$job -- true; done &
            done; wait",
            EACH / 10
        ));
    }
    let growth = bench.peak_of("run") - memory_before;
    let syncs = slow_syncs.end_and_count_syncs();
    bench.ok("hqt close run");
    run.finish().exits(0);

    let added = bench.ok("hqt list run --state=succeeded | wc -l").number() as f64;
    let stored = bench.ok("stat -c %s run/catalog").number() as f64;
    row(
        format!("{added} `hqt add`s from {CLIENTS} clients with a 20 ms sync"),
        format!(
            "{:.0} a second, {:.1} for each sync",
            added / seconds,
            added / syncs as f64
        ),
        "many for each sync",
    );
    row(
        "Their catalog; the coordinator's growth",
        format!("{:.1} MB; {growth:.0} MiB", stored / 1e6),
        "the environment once",
    );
}

pub fn selection(bench: &Bench) {
    bench.write("t", "#HQ --for a=1..500000 --for b=1,2\n./simulate $a $b\n");
    bench.seconds(pretended(bench, 4, 4096));
    let all = bench.cost("hqt list t");
    for (what, words) in [("one value", "a=77"), ("every other task", "b=1")] {
        let command = format!("hqt list t {words}");
        let times = compare(
            3,
            || bench.seconds_again(&command),
            || bench.seconds_again("hqt list t"),
        );
        row(
            format!("`list` of {what} by value among 1,000,000, against all"),
            format!(
                "{:.2} times the time; {:.0} MiB against {:.0}",
                times.ratio,
                bench.cost(&command).mebibytes,
                all.mebibytes
            ),
            "1",
        );
    }
}
