//! Numbers, times and commands, as they are put to users.

use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use hqt_core::ledger::Counts;
use hqt_core::ledger::causes::{OF_A_RANK, is_slurms_aftermath};
use hqt_core::size::Size;
use hqt_core::task::{Command, Gpus, Resources, Task, Variable};

use crate::taskfile::diagnostic::{printable, shortened};

/// In characters.
const COMMAND_WIDTH: usize = 123;
const MIN_COMMAND_WIDTH: usize = 15;
const VALUE_WIDTH: usize = 500;
/// The last second of the year 9999, after which RFC 3339 has no dates.
const MAX_UNIX_MILLIS: u64 = 253_402_300_799_000;

/// `1 task`, `2 tasks`.
pub fn counted(count: impl ToString, noun: &str) -> String {
    let count = count.to_string();
    let ending = if count == "1" { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// `20 ms`, `1.5 s`, `1h 30m`.
pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..60 => format!("{:.1} s", time.as_secs_f64()),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}

/// `2030-01-02T03:04:05.678Z`.
pub fn moment(unix_millis: u64) -> String {
    let since_epoch = Duration::from_millis(unix_millis.min(MAX_UNIX_MILLIS));
    humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + since_epoch).to_string()
}

/// `8 CPUs, 1 GPU, 30.0 GiB`.
pub fn resources(resources: &Resources) -> String {
    let mut parts = vec![counted(resources.cpus, "CPU")];
    if resources.gpus > Gpus::NONE {
        parts.push(counted(resources.gpus, "GPU"));
    }
    if resources.memory > 0 {
        parts.push(ByteSize(resources.memory).to_string());
    }
    parts.join(", ")
}

/// `97 succeeded, 3 failed`.
pub fn counts(counts: &Counts) -> String {
    let mut parts = vec![format!("{} succeeded", counts.succeeded)];
    for (count, state) in [
        (counts.failed, "failed"),
        (counts.skipped, "skipped"),
        (counts.cancelled, "cancelled"),
        (counts.running, "running"),
        (counts.waiting, "waiting"),
    ] {
        if count > 0 {
            parts.push(format!("{count} {state}"));
        }
    }
    parts.join(", ")
}

/// Words as they would have to be typed into a shell.
pub fn typed<'a>(words: impl IntoIterator<Item = &'a [u8]>) -> String {
    let words: Vec<String> = words.into_iter().map(shell_word).collect();
    words.join(" ")
}

fn shell_word(word: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+=.,/:@%".contains(byte);
    if !word.is_empty() && word.iter().all(is_plain) {
        return String::from_utf8_lossy(word).into_owned();
    }
    // Only a NUL cannot be quoted, and no argument or path holds one.
    let quoted = shlex::bytes::try_quote(word).unwrap_or_default();
    String::from_utf8_lossy(&quoted).into_owned()
}

pub fn command(command: &Command) -> String {
    match command {
        Command::Shell(line) => line.to_string(),
        Command::Words(words) => typed(words.iter().map(|word| word.as_slice())),
    }
}

/// The command, with the variables that set it apart from its neighbours, on one line.
pub fn brief(task: &Task) -> String {
    brief_within(task, usize::MAX)
}

/// As [`brief`], in `width` characters if shortening the command can do that. No variable is left out.
pub fn brief_within(task: &Task, width: usize) -> String {
    let whole = command(&task.command);
    let has_columns = task.variables.iter().any(|(name, _)| name == "HQ_ENTRY_1");
    let describe = |shows_entry: bool| {
        let mut variables = Vec::new();
        for variable @ (name, _) in task.listed_variables() {
            let is_entry = name.starts_with("HQ_ENTRY");
            if !is_entry || (shows_entry && has_columns != (name == "HQ_ENTRY")) {
                variables.push(assignment(variable));
            }
        }
        if variables.is_empty() {
            String::new()
        } else {
            format!("  [{}]", variables.join(" "))
        }
    };
    let room = |variables: &str| {
        width
            .saturating_sub(variables.chars().count())
            .clamp(MIN_COMMAND_WIDTH, COMMAND_WIDTH)
    };

    // Words have the entry in them, unless they are cut.
    let mut variables = describe(false);
    if !matches!(task.command, Command::Words(_)) || whole.chars().count() > room(&variables) {
        variables = describe(true);
    }
    let room = room(&variables);
    let room = if whole.chars().count() > room {
        room - "...".len()
    } else {
        room
    };
    short_line(&whole, room) + &variables
}

pub fn assignment((name, value): &Variable) -> String {
    format!("{name}={}", short_line(&shell_word(value), VALUE_WIDTH))
}

fn short_line(text: &str, width: usize) -> String {
    // The first cut saves escaping all of a long command.
    let start = shortened(text, 2 * width);
    shortened(&printable(start.as_bytes()), width)
}

/// The last `count` lines of a task's stderr that are not empty, made safe for a terminal.
pub fn last_lines(stderr_tail: &str, count: usize) -> Vec<String> {
    let has_rank = stderr_tail.contains(OF_A_RANK);
    let mut lines = Vec::new();
    for line in console::strip_ansi_codes(stderr_tail).lines() {
        // A progress bar redraws itself after a carriage return.
        let visible = line.trim_end().rsplit('\r').next().unwrap_or_default();
        let is_noise = has_rank && is_slurms_aftermath(visible);
        if !visible.is_empty() && !is_noise {
            lines.push(shortened(&printable(visible.as_bytes()), 200));
        }
    }
    lines.split_off(lines.len().saturating_sub(count))
}

/// The same lines as a quotation. Each starts with a newline, `margin` and a bar.
pub fn quoted(stderr_tail: &str, count: usize, margin: &str) -> String {
    let mut quotation = String::new();
    for line in last_lines(stderr_tail, count) {
        quotation += &format!("\n{margin}| {line}");
    }
    quotation
}

/// "4 ranks of 2 CPUs each on 2 nodes".
pub fn size(size: &Size) -> String {
    let mut text = match size.shape.takes_all {
        Some(_) => "a whole node".to_owned(),
        None => resources(&size.each),
    };
    if let Some(ranks) = size.shape.ranks {
        text = format!("{} of {text} each", counted(ranks, "rank"));
    }
    if let Some(nodes) = size.shape.nodes {
        text += &format!(" on {}", counted(nodes, "node"));
    }
    text
}

/// "n1, n2, n3 and 5 more".
pub fn nodes(names: &[String]) -> String {
    const NAMED: usize = 3;
    match names.split_at_checked(NAMED) {
        Some((first, others @ [_, _, ..])) => {
            format!("{} and {} more", first.join(", "), others.len())
        }
        _ => names.join(", "),
    }
}
