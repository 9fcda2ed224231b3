//! The summary of a run: how it stands, why tasks failed, and what to type next.

use std::fmt::Write;
use std::time::Duration;

use console::style;
use hqt_core::rundir::summary::{CauseSummary, State, Summary, now_millis};

use super::{usage, words};
use crate::taskfile::diagnostic::printable;

const CAUSES_SHOWN: usize = 10;

/// Where text is going, which decides whether it has colour.
#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    Stdout,
    Stderr,
}

/// `finished in 3.2 s: 97 succeeded, 3 failed`.
pub fn headline(summary: &Summary, destination: Destination) -> String {
    let state = match summary.state {
        State::Finished if summary.tasks.succeeded == summary.tasks.total => {
            style(summary.state.name()).green()
        }
        State::Finished => style(summary.state.name()).red(),
        State::Stopped | State::Paused => style(summary.state.name()).yellow(),
        State::Starting | State::Running => style(summary.state.name()).cyan(),
    };
    let state = if destination == Destination::Stderr {
        state.for_stderr()
    } else {
        state
    };
    // The summary is not written again while nothing changes.
    let end = match summary.finished_millis {
        Some(finished) => finished,
        None if summary.state.has_ended() => summary.updated_millis,
        None => summary.updated_millis.max(now_millis()),
    };
    let elapsed = words::duration(Duration::from_millis(
        end.saturating_sub(summary.started_millis),
    ));
    let time = match summary.state {
        _ if summary.started_millis == 0 => String::new(),
        State::Finished => format!(" in {elapsed}"),
        State::Running => format!(" for {elapsed}"),
        _ => format!(" after {elapsed}"),
    };
    let reason = summary
        .reason
        .as_ref()
        .map(|reason| format!("\n  {reason}"))
        .unwrap_or_default();
    format!(
        "{}{time}, {}: {}{reason}",
        state.bold(),
        words::counted(summary.tasks.total, "task"),
        words::counts(&summary.tasks)
    )
}

/// The failures by cause, earliest first, each line after a newline.
pub fn causes(summary: &Summary, lines_quoted: usize) -> String {
    let mut text = String::new();
    for CauseSummary {
        cause,
        count,
        description,
        stderr_tail,
        ..
    } in summary.causes.iter().take(CAUSES_SHOWN)
    {
        let quote = words::quoted(stderr_tail, lines_quoted, "      ");
        let _ = write!(
            text,
            "\n  {count} failed: {}\n      {description}{quote}",
            printable(cause.as_bytes())
        );
    }
    let unlisted = summary.tasks.failed.saturating_sub(
        summary
            .causes
            .iter()
            .take(CAUSES_SHOWN)
            .map(|cause| cause.count)
            .sum(),
    );
    if unlisted > 0 && !summary.causes.is_empty() {
        let _ = write!(text, "\n  {unlisted} failed for other causes");
    }
    if summary.tasks.skipped > 0 {
        let first = summary
            .first_obstacle
            .map(|task| format!(", starting with task {task}"))
            .unwrap_or_default();
        let _ = write!(
            text,
            "\n  {} skipped: what they depend on did not succeed{first}",
            summary.tasks.skipped
        );
    }
    text
}

/// All that is said when a run ends. `run` names it, and `again` is the command that continues it, if one does.
pub fn closing(summary: &Summary, run: &str, again: Option<&str>) -> String {
    let mut text = headline(summary, Destination::Stderr) + &causes(summary, 4);
    for advice in usage::remarks(summary) {
        text += &format!("\n  {advice}");
    }
    let mut next = Vec::new();
    if let Some(first) = summary.causes.first() {
        let task = first.example;
        if first.stderr_tail.is_empty() {
            next.push(("Look into one:", format!("hqt why {run} {task}")));
        } else {
            next.push((
                "See an error whole:",
                format!("hqt cat {run} {task} --stderr"),
            ));
        }
        next.push((
            "List the failures:",
            format!("hqt list {run} --state=failed"),
        ));
    } else if summary.tasks.succeeded > 0 {
        next.push(("See the output:", format!("hqt cat {run}")));
    }
    if let Some(again) = again
        && summary.tasks.succeeded < summary.tasks.total
    {
        next.push((
            if summary.state == State::Finished {
                "Run the rest again:"
            } else {
                "Continue:"
            },
            again.to_owned(),
        ));
    }
    for (purpose, command) in next {
        text += &format!("\n  {purpose:<20}{command}");
    }
    text
}
