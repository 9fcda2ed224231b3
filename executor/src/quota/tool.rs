//! Runs a filesystem's own quota tool, and reads the table that several of them share.

use std::process::{Command, Stdio};

use hqt_core::storage::headroom::{Limit, Quota, Scope, Unit};

/// What the tool printed within ten seconds. The exit status means little: `quota` fails when a
/// limit is exceeded.
pub fn ask(program: &str, arguments: &[&str]) -> String {
    let mut command = Command::new("timeout");
    command
        .args(["--signal=KILL", "10", program])
        .args(arguments)
        .env("LC_ALL", "C");
    let output = command.stdin(Stdio::null()).stderr(Stdio::null()).output();
    output
        .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
        .unwrap_or_default()
}

/// Reads the first row of usage, soft limit, hard limit and grace: for KiB, and again for files.
/// The row may be wrapped, and a figure starred (over its limit) or bracketed (incomplete).
pub fn classic_table(text: &str, scope: Scope, grace_is_over: impl Fn(&str) -> bool) -> Vec<Limit> {
    let quota = |columns: &[&str], scale: u64| {
        let number = |column: usize| {
            columns[column]
                .trim_matches(['*', '[', ']'])
                .parse::<u64>()
                .ok()?
                .checked_mul(scale)
        };
        Some(Quota {
            used: number(0)?,
            soft: number(1)?,
            hard: number(2)?,
            grace_is_over: grace_is_over(columns[3]),
        })
    };
    let words: Vec<&str> = text.split_whitespace().collect();
    let row = words
        .windows(8)
        .find_map(|row| quota(&row[..4], 1024).zip(quota(&row[4..], 1)));
    row.into_iter()
        .flat_map(|(bytes, files)| {
            [
                bytes.limit(scope, Unit::Bytes),
                files.limit(scope, Unit::Files),
            ]
        })
        .flatten()
        .collect()
}
