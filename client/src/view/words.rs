//! Numbers, times and commands, as they are put to users.

use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use hqt_core::ledger::Counts;
use hqt_core::task::{Command, Gpus, Resources, Task};

use crate::taskfile::diagnostic::{printable, shortened};

/// `1 task`, `2 tasks`.
pub fn counted(count: impl ToString, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..60 => format!("{:.1} s", time.as_secs_f64()),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}

pub fn moment(unix_millis: u64) -> String {
    // The formatter knows no year after 9999.
    let since_epoch = Duration::from_millis(unix_millis.min(253_402_300_799_000));
    humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + since_epoch).to_string()
}

pub fn resources(resources: &Resources) -> String {
    let gpus = (resources.gpus > Gpus::NONE).then(|| counted(resources.gpus, "GPU"));
    let memory = (resources.memory > 0).then(|| ByteSize(resources.memory).to_string());
    [Some(counted(resources.cpus, "CPU")), gpus, memory]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(", ")
}

/// `97 succeeded, 3 failed`.
pub fn counts(counts: &Counts) -> String {
    let Counts {
        succeeded,
        failed,
        skipped,
        cancelled,
        running,
        waiting,
        ..
    } = *counts;
    let others = [
        (failed, "failed"),
        (skipped, "skipped"),
        (cancelled, "cancelled"),
        (running, "running"),
        (waiting, "waiting"),
    ];
    let parts = [(succeeded, "succeeded")]
        .into_iter()
        .chain(others.into_iter().filter(|(count, _)| *count > 0));
    parts
        .map(|(count, state)| format!("{count} {state}"))
        .collect::<Vec<_>>()
        .join(", ")
}

/// Words as they would have to be typed into a shell.
pub fn typed<'a>(words: impl IntoIterator<Item = &'a [u8]>) -> String {
    let is_plain = |word: &[u8]| {
        !word.is_empty()
            && word
                .iter()
                .all(|byte| byte.is_ascii_alphanumeric() || b"_-+=.,/:@%".contains(byte))
    };
    let quote = |word: &[u8]| {
        if is_plain(word) {
            word.to_vec()
        } else {
            shlex::bytes::try_quote(word)
                .unwrap_or_default()
                .into_owned()
        }
    };
    String::from_utf8_lossy(&words.into_iter().map(quote).collect::<Vec<_>>().join(&b' '))
        .into_owned()
}

pub fn command(command: &Command) -> String {
    match command {
        Command::Shell(line) => line.to_string(),
        Command::Words(words) => typed(words.iter().map(|word| word.as_slice())),
    }
}

/// The command, with the variables that set it apart from its neighbours, on one short line.
pub fn brief(task: &Task) -> String {
    let is_shown = |name: &str| {
        !name.starts_with("HQT_")
            && (name != "HQ_ENTRY" || matches!(task.command, Command::Shell(_)))
    };
    let variables = task
        .variables
        .iter()
        .filter(|(name, _)| is_shown(name))
        .map(|(name, value)| format!("{name}={}", typed([value.as_slice()])));
    let variables = variables.collect::<Vec<_>>().join(" ");
    let short = |text: &str| shortened(&printable(shortened(text, 200).as_bytes()), 120);
    if variables.is_empty() {
        short(&command(&task.command))
    } else {
        format!(
            "{}  [{}]",
            short(&command(&task.command)),
            short(&variables)
        )
    }
}

/// The last few lines of a task's errors, each after `margin`.
pub fn quoted(stderr_tail: &str, lines: usize, margin: &str) -> String {
    let text = console::strip_ansi_codes(stderr_tail);
    let all: Vec<&str> = text
        .lines()
        .filter_map(|line| line.trim_end().rsplit('\r').next())
        .filter(|line| !line.is_empty())
        .collect();
    all[all.len().saturating_sub(lines)..]
        .iter()
        .map(|line| {
            format!(
                "\n{margin}| {}",
                shortened(&printable(line.as_bytes()), 200)
            )
        })
        .collect()
}
