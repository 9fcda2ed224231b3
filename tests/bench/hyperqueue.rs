//! HyperQueue doing the same work its own best way: no shell, no pinning, and no output but what is asked for.

use std::path::Path;

use hqt_tests::checkout;

use crate::bench::Bench;

/// Runs `/bin/true` `count` times, in the environment that `login` makes, and with an argument and a
/// file for each task if there is a `folder`. Returns its name and the seconds, in which its start is
/// not counted.
pub fn run(bench: &Bench, login: &str, count: u32, folder: Option<&str>) -> (String, f64) {
    let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|folder| folder.join("hq"))
        .find(|hq| hq.exists());
    match on_path {
        Some(hq) => with_program(bench, &hq, login, count, folder),
        None => with_python(bench, login, count, folder),
    }
}

fn with_python(bench: &Bench, login: &str, count: u32, folder: Option<&str>) -> (String, f64) {
    let python = checkout().join("target/rigs/python/bin/python");
    let script = checkout().join("tests/bench/hyperqueue_run.py");
    let command = format!(
        "{login}; '{}' '{}' {count} {}",
        python.display(),
        script.display(),
        folder.unwrap_or_default()
    );
    let last_line = bench.root(&command).lines().pop().unwrap();
    let (version, seconds) = last_line.split_once(' ').unwrap();
    (
        format!("HyperQueue {version} (Python package)"),
        seconds.parse().unwrap(),
    )
}

fn with_program(
    bench: &Bench,
    hq: &Path,
    login: &str,
    count: u32,
    folder: Option<&str>,
) -> (String, f64) {
    bench.root(&format!("cp '{}' $LAB/bin", hq.display()));
    let server = bench.start("hq server start --host 127.0.0.1");
    bench.until("hq server info");
    let worker = bench.start(&format!("{login}; hq worker start --cpus 2"));
    bench.ok("hq worker wait 1");

    let task = match folder {
        Some(folder) => format!("--stdout {folder}/%{{TASK_ID}} /bin/true 1"),
        None => "--stdout none /bin/true".to_owned(),
    };
    let seconds = bench.seconds(&format!(
        "hq submit --array 1-{count} --stderr none --wait {task}"
    ));

    let printed = bench.ok("hq server stop; hq --version").text();
    server.finish();
    worker.finish();
    let printed = printed.replace("hyperqueue", "");
    let version = printed.trim_start_matches([' ', 'v']);
    (format!("HyperQueue {version} (hq program)"), seconds)
}
