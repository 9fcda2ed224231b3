//! What grows with the number of slots, tasks and nodes.

use crate::bench::{Bench, Cost, median, row};

/// The command for a run whose `srun` starts executors that only pretend to run tasks.
pub fn pretended(bench: &Bench, nodes: u32, depth: u32) -> &'static str {
    bench.ok("mkdir -p fake");
    bench.write(
        "fake/srun",
        format!("#!/bin/sh\nbench pretend {nodes} {depth} \"$@\"\n"),
    );
    "env PATH=$PWD/fake:$PATH hqt run t --slurm=-N1 --keep-nodes"
}

fn distinct_lines(bench: &Bench, count: u32) {
    bench.ok(&format!(
        "rm -rf t.hq; seq {count} | sed 's|.*|./align data/sample-&.fastq|' >t"
    ));
}

/// The executor's own CPU time for each task, by the kernel's count.
pub fn slots(bench: &Bench) {
    let measure = |slots: u32| {
        let sleep = f64::from(slots) / 1000.0;
        let snapshot = "cat /proc/$PPID/stat /proc/$PPID/status >stat; :";
        let file = format!(
            "#HQ --name=a --for i=1..5120\n/bin/sleep {sleep}\n#HQ --after=a\n{snapshot}\n"
        );
        bench.write("t", file);
        bench.seconds(&format!("hqt run t --cpus=0 --jobs={slots}"));
        let ticks = bench.ok("awk 'NR == 1 { print $14 + $15 }' stat").number() as f64;
        let kibibytes = bench.ok("awk '/VmHWM/ { print $2 }' stat").number();
        format!("{:.0} µs, {} MiB", ticks * 1e4 / 5120.0, kibibytes >> 10)
    };
    row(
        "Executor's CPU time a task, and memory: 8 sleeping slots; 256",
        format!("{}; {}", measure(8), measure(256)),
        "flat",
    );
}

/// Each running task has a thread of its own. All other work is done by single threads, and the
/// busiest of those bounds a node's rate.
pub fn single_threads(bench: &Bench) {
    let nanos = "for thread in /proc/$PPID/task/*; do echo $(cat $thread/comm $thread/schedstat); done >threads";
    bench.write(
        "t",
        format!("#HQ --for i=1..20000 --priority=1\n/bin/true\n#HQ --cpus=2\n{nanos}\n"),
    );
    bench.seconds("hqt run t");
    let busiest = bench.ok(
        "grep -v ^slot threads | sort -k2n | awk 'END { printf \"%.1f µs (%s)\", $2 / 2e7, $1 }'",
    );
    row(
        "CPU time a task in the executor's busiest single thread",
        busiest.text(),
        "",
    );
}

pub fn growth(bench: &Bench) {
    let run = pretended(bench, 4, 4096);
    let commands = [
        ("run", run),
        ("resume", run),
        ("`list`", "hqt list t"),
        ("`cat`", "hqt cat t"),
    ];
    let costs_with = |count: u32| {
        distinct_lines(bench, count);
        commands.map(|(_, command)| bench.cost(command))
    };
    let mut with_few = Vec::new();
    let mut with_many = Vec::new();
    for _ in 0..3 {
        with_few.push(costs_with(100_000));
        with_many.push(costs_with(1_000_000));
    }

    for (index, (name, _)) in commands.iter().enumerate() {
        let many = || with_many.iter().map(|costs| &costs[index]);
        let pairs = || with_few.iter().map(|costs| &costs[index]).zip(many());
        let result = format!(
            "{:.1} times the time, {:.1} times the memory ({:.1} s, {:.0} MiB)",
            median(pairs().map(|(few, many)| many.seconds / few.seconds)),
            median(pairs().map(|(few, many)| many.mebibytes / few.mebibytes)),
            median(many().map(|cost| cost.seconds)),
            median(many().map(|cost| cost.mebibytes)),
        );
        row(
            format!("1,000,000 tasks against 100,000: {name} (simulated)"),
            result,
            "11 times",
        );
    }

    let one = bench.seconds_again("hqt cat t 500000") * 1e3;
    let status = bench.seconds_again("hqt status t") * 1e3;
    row(
        "Among 1,000,000 tasks: `cat` of one; `status`",
        format!("{one:.0} ms; {status:.0} ms"),
        "",
    );
    row(
        "The report on 1,000,000 tasks",
        format!(
            "{} kB",
            bench.ok("hqt report t -o - | wc -c").number() / 1000
        ),
        "2 MB",
    );
}

pub fn coordinator(bench: &Bench) {
    bench.write("t", "#HQ --for i=1..2000000\n./simulate $i\n");
    let rate = median((0..3).map(|_| 2e6 / bench.seconds(pretended(bench, 4, 4096))));
    row(
        "The coordinator (simulated executors)",
        format!("{rate:.0} tasks a second"),
        "300,000",
    );
    distinct_lines(bench, 480_000);
    let Cost { seconds, mebibytes } = bench.cost(&format!(
        "prlimit --nofile=1024: {}",
        pretended(bench, 1600, 32)
    ));
    let lost = 480_000 - bench.ok("hqt list t --state=succeeded | wc -l").number();
    let result = format!("{lost} lost, {mebibytes:.0} MiB, {seconds:.1} s");
    row(
        "1,600 simulated executors, 480,000 tasks, `ulimit -Sn 1024`",
        result,
        "none lost, 150 MiB",
    );
}
