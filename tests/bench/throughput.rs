//! Tasks a second on one node, against the floor and against the peers.

use hqt_tests::checkout;

use crate::bench::{Bench, compare, median, row};
use crate::chart::{self, Bar};
use crate::hyperqueue;

const ROUNDS: usize = 9;

fn lines(bench: &Bench, count: u32, line: &str) {
    bench.write("t", format!("{line}\n").repeat(count as usize));
}

/// `ours` returns the seconds that hqt takes to run `program` `count` times.
fn share_of_floor(bench: &Bench, count: u32, program: &str, ours: impl FnMut() -> f64) -> String {
    let floor = || bench.seconds(&format!("bench floor {count} {program}"));
    let seconds = compare(ROUNDS, floor, ours);
    format!(
        "{:.2} ({:.0} of {:.0} a second)",
        seconds.ratio,
        f64::from(count) / seconds.second,
        f64::from(count) / seconds.first
    )
}

pub fn plain(bench: &Bench) {
    lines(bench, 10_000, "/bin/true");
    let local = share_of_floor(bench, 10_000, "/bin/true", || bench.seconds("hqt run t"));
    row(
        "10,000 plain tasks, share of the spawn floor",
        local,
        "0.90",
    );
    let through_srun =
        || bench.seconds("srun -N1 -n2 --hq-tasks=t") - bench.seconds("srun -N1 -n2 true");
    row(
        "The same through `srun`, step start aside",
        share_of_floor(bench, 10_000, "/bin/true", through_srun),
        "0.90",
    );
    bench.seconds("hqt run <(seq -f '/bin/true %.0f' 10000) --dir=t.hq");
    let bytes = bench.ok("cat t.hq/results.* | wc -c").number();
    let files = bench.ok("ls t.hq").lines().len();
    row(
        "Run directory, per silent task",
        format!("{} bytes; {files} files in all", bytes / 10_000),
        "64 bytes, no file",
    );
}

/// The floor's threads keep their CPUs busy by definition, so the ratio is ours.
pub fn busy(bench: &Bench) {
    for (millis, target) in [(10, "93%"), (100, "99%")] {
        let count = 20_000 / millis;
        let program = format!("/bin/sleep {}", f64::from(millis) / 1e3);
        lines(bench, count, &program);
        let floor = || bench.seconds(&format!("bench floor {count} {program}"));
        let share = compare(3, floor, || bench.seconds("hqt run t")).ratio;
        row(
            format!("CPUs busy with {millis} ms tasks"),
            format!("{:.1}%", share * 100.0),
            target,
        );
    }
}

/// Tasks a second, under this name.
fn rate(name: impl ToString, tasks: u32, seconds: f64) -> Bar {
    Bar {
        name: name.to_string(),
        value: f64::from(tasks) / seconds,
    }
}

// Places in what `measure_all` returns. The peers are those after ours.
const OURS: usize = 1;
const HYPERQUEUE: usize = 3;

fn measure_all(bench: &Bench) -> [Bar; 6] {
    let measure = |name: &str, count: u32, script: &str| rate(name, count, bench.seconds(script));
    let (name, seconds) = hyperqueue::run(bench, "true", 10_000, None);
    let hyperqueue = rate(name, 10_000, seconds);
    [
        measure(
            "The floor: posix_spawn and waitpid",
            10_000,
            "bench floor 10000 /bin/true",
        ),
        measure("hqt run (pinned, output kept, synced)", 10_000, "hqt run t"),
        measure(
            "xargs -P2 -n1",
            10_000,
            "seq 10000 | xargs -P2 -n1 /bin/true",
        ),
        hyperqueue,
        measure(
            "GNU parallel -u",
            2000,
            "seq 2000 | PARALLEL_SHELL=/bin/sh parallel -j2 -u /bin/true",
        ),
        measure(
            "One srun step per task",
            200,
            "salloc -Q -N1 -n2 sh -c 'seq 200 | xargs -P2 -n1 srun -n1 --exact /bin/true'",
        ),
    ]
}

pub fn peers(bench: &Bench) {
    lines(bench, 10_000, "/bin/true");
    let rounds: Vec<[Bar; 6]> = (0..3).map(|_| measure_all(bench)).collect();

    let mut medians = Vec::new();
    for (index, Bar { name, .. }) in rounds[0].iter().enumerate() {
        medians.push(Bar {
            name: name.clone(),
            value: median(rounds.iter().map(|round| round[index].value)),
        });
        if index > OURS {
            let times = median(
                rounds
                    .iter()
                    .map(|round| round[OURS].value / round[index].value),
            );
            let target = if index == HYPERQUEUE { "3 times" } else { "" };
            row(
                format!("Against {name}"),
                format!("{times:.1} times"),
                target,
            );
        }
    }
    let chart = chart::bars("Runs of /bin/true a second, on 2 CPUs", "hqt", &medians);
    std::fs::write(checkout().join("target/performance.svg"), chart).unwrap();
}
