//! Whole-system tests: the built program and plugin, run by an ordinary user. Use `tests/run`.

#![allow(clippy::unwrap_used, reason = "a test fails so")]

mod network;

mod api;
mod basics;
mod checkpoints;
mod executor;
mod kernels;
mod logging;
mod other_tools;
mod ownership;
mod readers;
mod refusals;
mod scheduling;

mod causes;
mod crashes;
mod daily_work;
mod doctor;
mod engines;
mod exactness;
mod examples;
mod formats;
mod graphs;
mod observers;
mod pack;
mod panics;
mod plan;
mod processes;
mod python;
mod quota;
mod report;
mod results;
mod resume;
mod scripts;
mod signals;
mod slurm;
mod stalls;
mod steering;
mod task_options;
mod taskfiles;

/// A line of bash that waits until the file `go` exists.
const UNTIL_GO: &str = "until [ -e go ]; do sleep 0.02; done";

/// A script that runs `command` as a terminal's shell would, in a process group whose number is in
/// the file `group`. With job control off again, `wait` goes on while the command is stopped.
/// `wait -f` is meant for that, but bash 5.2 can lose the process and then loops for ever.
fn in_its_own_group(command: &str) -> String {
    format!("set -m; {command} & set +m; echo $! >group; wait $!")
}

/// The lines of `seq 1 last`.
fn seq(last: u32) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

/// The distinct values of one field of some tasks, in order.
fn distinct(tasks: &[serde_json::Value], field: &str) -> Vec<String> {
    let values = tasks
        .iter()
        .map(|task| task[field].to_string().replace('"', ""));
    values
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect()
}

/// `quick` rounds of a seeded test, or `thorough` with `tests/run --thorough`.
fn rounds(quick: usize, thorough: usize) -> usize {
    if std::env::var_os("HQT_TEST_THOROUGH").is_some() {
        thorough
    } else {
        quick
    }
}
