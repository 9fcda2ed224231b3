//! Runs a filesystem's own quota tool, and reads the table that several of them share.

use std::process::{Command, Stdio};
use std::time::SystemTime;

use hqt_core::storage::headroom::{Limit, Quota, Scope, Unit};

/// What the tool printed within ten seconds. The exit status means little: `quota` fails when a
/// limit is exceeded.
pub fn ask(program: &str, arguments: &[&str]) -> String {
    let output = Command::new("timeout")
        .args(["--signal=KILL", "10", program])
        .args(arguments)
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .output();
    match output {
        Ok(output) => {
            let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
            let stderr = String::from_utf8_lossy(&output.stderr);
            let status = output.status;
            tracing::debug!(program, ?arguments, %status, ?stdout, ?stderr, "asked for a quota");
            stdout
        }
        Err(error) => {
            tracing::debug!(program, %error, "cannot ask for a quota");
            String::new()
        }
    }
}

/// Seconds since 1970, in which the ends of grace periods are given.
pub fn unix_seconds() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_secs()
}

/// The limits of one holder's two quotas, as far as they are set.
pub fn limits_of(scope: Scope, bytes: Quota, files: Quota) -> Vec<Limit> {
    let limits = [
        bytes.limit(scope, Unit::Bytes),
        files.limit(scope, Unit::Files),
    ];
    limits.into_iter().flatten().collect()
}

/// Reads the first row of usage, soft limit, hard limit and grace: for KiB, and again for files.
/// The row may be wrapped, and a figure starred (over its limit) or bracketed (incomplete).
pub fn classic_table(text: &str, scope: Scope, grace_is_over: impl Fn(&str) -> bool) -> Vec<Limit> {
    let quota_in = |columns: &[&str], scale: u64| {
        let number = |column: &str| {
            let number: u64 = column.trim_matches(['*', '[', ']']).parse().ok()?;
            number.checked_mul(scale)
        };
        Some(Quota {
            used: number(columns[0])?,
            soft: number(columns[1])?,
            hard: number(columns[2])?,
            grace_is_over: grace_is_over(columns[3]),
        })
    };
    let words: Vec<&str> = text.split_whitespace().collect();
    for row in words.windows(8) {
        if let Some(bytes) = quota_in(&row[..4], 1024)
            && let Some(files) = quota_in(&row[4..], 1)
        {
            return limits_of(scope, bytes, files);
        }
    }
    Vec::new()
}
