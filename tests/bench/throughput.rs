//! Tasks a second on one node, against the floor and against the peers.

use hqt_tests::checkout;

use crate::bench::{Bench, median, row};
use crate::chart;

const ROUNDS: usize = 9;

fn lines(bench: &Bench, count: u32, line: &str) {
    bench.write("t", format!("{line}\n").repeat(count as usize));
}

fn share_of_floor(
    bench: &Bench,
    rounds: usize,
    count: u32,
    program: &str,
    ours: impl FnMut() -> f64,
) -> String {
    let [share, floor, ours] = Bench::compare(
        rounds,
        || bench.seconds(&format!("bench floor {count} {program}")),
        ours,
    );
    format!(
        "{share:.2} ({:.0} of {:.0} a second)",
        f64::from(count) / ours,
        f64::from(count) / floor
    )
}

pub fn plain(bench: &Bench) {
    lines(bench, 10_000, "/bin/true");
    let local = share_of_floor(bench, ROUNDS, 10_000, "/bin/true", || {
        bench.seconds("hqt run t")
    });
    row(
        "10,000 plain tasks, share of the spawn floor",
        local,
        "0.90",
    );
    let through_srun =
        || bench.seconds("srun -N1 -n2 --hq-tasks=t") - bench.seconds("srun -N1 -n2 true");
    row(
        "The same through `srun`, step start aside",
        share_of_floor(bench, ROUNDS, 10_000, "/bin/true", through_srun),
        "0.90",
    );
    bench.seconds("hqt run <(seq -f '/bin/true %.0f' 10000) --dir=t.hq");
    let (bytes, files) = (
        bench.ok("cat t.hq/results.* | wc -c").number(),
        bench.ok("ls t.hq").lines().len(),
    );
    row(
        "Run directory, per silent task",
        format!("{} bytes; {files} files in all", bytes / 10_000),
        "64 bytes, no file",
    );
}

pub fn bash(bench: &Bench) {
    lines(bench, 5000, "/bin/true $x");
    let share = share_of_floor(bench, ROUNDS, 5000, "/bin/bash -c '/bin/true $x'", || {
        bench.seconds("hqt run t")
    });
    row(
        "Lines that need bash, share of the `bash -c` floor",
        share,
        "0.90",
    );
}

/// The floor's threads keep their CPUs busy by definition, so the ratio is ours.
pub fn busy(bench: &Bench) {
    for (millis, target) in [(10, "93%"), (100, "99%")] {
        let (count, program) = (
            20_000 / millis,
            format!("/bin/sleep {}", f64::from(millis) / 1e3),
        );
        lines(bench, count, &program);
        let [share, ..] = Bench::compare(
            3,
            || bench.seconds(&format!("bench floor {count} {program}")),
            || bench.seconds("hqt run t"),
        );
        row(
            format!("CPUs busy with {millis} ms tasks"),
            format!("{:.1}%", share * 100.0),
            target,
        );
    }
}

/// HyperQueue with output discarded and no pinning, which is its fastest. Its start is not counted.
fn hyperqueue(bench: &Bench, count: u32) -> (String, f64) {
    let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|folder| folder.join("hq"))
        .find(|hq| hq.exists());
    let Some(hq) = on_path else {
        let (python, script) = (
            checkout().join("target/rigs/python/bin/python"),
            checkout().join("tests/bench/hyperqueue_run.py"),
        );
        let said = bench
            .root(&format!(
                "'{}' '{}' {count}",
                python.display(),
                script.display()
            ))
            .lines()
            .pop()
            .unwrap();
        let (version, seconds) = said.split_once(' ').unwrap();
        return (
            format!("HyperQueue {version} (Python package)"),
            seconds.parse().unwrap(),
        );
    };
    bench.root(&format!("cp '{}' $LAB/bin", hq.display()));
    let server = bench.start("hq server start --host 127.0.0.1");
    bench.until("hq server info");
    let worker = bench.start("hq worker start --cpus 2");
    bench.ok("hq worker wait 1");
    let seconds = bench.seconds(&format!(
        "hq submit --array 1-{count} --stdout none --stderr none --wait /bin/true"
    ));
    let version = bench
        .ok("hq server stop; hq --version")
        .text()
        .replace("hyperqueue", "")
        .trim_start_matches([' ', 'v'])
        .to_owned();
    let _ = (server.finish(), worker.finish());
    (format!("HyperQueue {version} (hq program)"), seconds)
}

pub fn peers(bench: &Bench) {
    lines(bench, 10_000, "/bin/true");
    let steps = "salloc -Q -N1 -n2 sh -c 'seq 200 | xargs -P2 -n1 srun -n1 --exact /bin/true'";
    let contenders = [
        (
            "The floor: posix_spawn and waitpid",
            10_000,
            "bench floor 10000 /bin/true",
        ),
        ("hqt run (pinned, output kept, synced)", 10_000, "hqt run t"),
        (
            "xargs -P2 -n1",
            10_000,
            "seq 10000 | xargs -P2 -n1 /bin/true",
        ),
        (
            "GNU parallel -u",
            2000,
            "seq 2000 | PARALLEL_SHELL=/bin/sh parallel -j2 -u /bin/true",
        ),
        ("One srun step per task", 200, steps),
    ];
    let round = |_| {
        let (name, seconds) = hyperqueue(bench, 10_000);
        let rates = contenders.map(|(name, count, script)| {
            (name.to_owned(), f64::from(count) / bench.seconds(script))
        });
        [&rates[..3], &[(name, 10_000.0 / seconds)], &rates[3..]].concat()
    };
    let rounds: Vec<Vec<(String, f64)>> = (0..3).map(round).collect();
    let of = |index: usize| {
        (
            rounds[0][index].0.clone(),
            median(rounds.iter().map(|round| round[index].1)),
        )
    };
    let rates: Vec<(String, f64)> = (0..rounds[0].len()).map(of).collect();
    for (index, (name, _)) in rates.iter().enumerate().skip(2) {
        let times = median(rounds.iter().map(|round| round[1].1 / round[index].1));
        row(
            format!("Against {name}"),
            format!("{times:.1} times"),
            if index == 3 { "3 times" } else { "" },
        );
    }
    let chart = chart::bars("Runs of /bin/true a second, on 2 CPUs", "hqt", &rates);
    std::fs::write(checkout().join("target/performance.svg"), chart).unwrap();
}
