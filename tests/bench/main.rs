//! Measures hq-tasks beside its peers, all in one run. Use `tests/run --bench [NAME...]`.
//!
//! The same program is also the two helpers that the measurements start: `floor` and `pretend`.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a benchmark fails so"
)]

mod floor;
mod pretend;

mod bench;
mod chart;
mod hyperqueue;

mod jobs;
mod latency;
mod output;
mod placement;
mod python;
mod scale;
mod scripts;
mod throughput;

mod proportion;

use bench::Bench;

type Benchmark = (&'static str, fn(&Bench));

const BENCHMARKS: [Benchmark; 30] = [
    ("lmod", scripts::under_lmod),
    ("bash", scripts::with_bash),
    ("checked", scripts::checked_lines),
    ("links", scripts::slow_links),
    ("plain", throughput::plain),
    ("busy", throughput::busy),
    ("peers", throughput::peers),
    ("start", latency::start),
    ("chain", latency::chain),
    ("ranks", latency::ranks),
    ("array", jobs::array),
    ("lookalikes", jobs::lookalikes),
    ("api", jobs::api),
    ("calls", python::calls),
    ("map", python::million),
    ("placement", placement::serial_work),
    ("threads", scale::single_threads),
    ("slots", scale::slots),
    ("growth", scale::growth),
    ("coordinator", scale::coordinator),
    ("capture", output::capture),
    ("flood", output::flood),
    ("edits", proportion::edits),
    ("gaps", proportion::gaps),
    ("pairs", proportion::pairs),
    ("tables", proportion::tables),
    ("writers", proportion::writers),
    ("unclosed", proportion::unclosed),
    ("additions", proportion::additions),
    ("selection", proportion::selection),
];

fn main() {
    let words: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| word != "--bench")
        .collect();
    match words.split_first() {
        Some((role, rest)) if role == "floor" => return floor::main(rest),
        Some((role, rest)) if role == "pretend" => return pretend::main(rest),
        _ => {}
    }
    let names = BENCHMARKS.map(|(name, _)| name);
    assert!(
        words.iter().all(|word| names.contains(&word.as_str())),
        "the benchmarks are {names:?}"
    );
    println!("| Measure | Result | Target |\n|---|---|---|");
    for (name, measure) in BENCHMARKS {
        if words.is_empty() || words.iter().any(|word| word == name) {
            measure(&Bench::new());
        }
    }
}
