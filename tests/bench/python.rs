//! Python's calls, beside other executors. `calls.py` makes them.

use crate::bench::{Bench, compare, row};

const MEASURE: &str = "/var/tmp/hqt-test-engines/calls/bin/python calls.py";

fn figure(bench: &Bench, kind: &str) -> f64 {
    bench
        .ok(&format!("{MEASURE} {kind}"))
        .text()
        .trim()
        .parse()
        .unwrap()
}

pub fn calls(bench: &Bench) {
    bench.bring("client/python/hq_tasks");
    bench.bring("tests/bench/calls.py");
    for (measure, ours, theirs, target) in [
        (
            "No-op calls, against `ProcessPoolExecutor`",
            "ours",
            "pool",
            "0.5 times",
        ),
        ("... against dask.distributed", "ours", "dask", "10 times"),
        (
            "Calls that import numpy, against an interpreter for each",
            "numpy",
            "interpreters",
            "50 times",
        ),
    ] {
        let rates = compare(3, || figure(bench, ours), || figure(bench, theirs));
        row(
            measure,
            format!(
                "{:.2} times ({:.0} and {:.0} a second)",
                rates.ratio, rates.first, rates.second
            ),
            target,
        );
    }
}

pub fn million(bench: &Bench) {
    bench.bring("client/python/hq_tasks");
    bench.bring("tests/bench/calls.py");
    row(
        "The coordinator's memory after a million calls through `map`",
        format!("{:.0} MiB", figure(bench, "million")),
        "150 MiB",
    );
}
