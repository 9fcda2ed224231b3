//! A run's own output on stderr: messages, and progress as a bar or as an occasional line.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use hqt_core::ledger::Counts;
use indicatif::{ProgressBar, ProgressStyle};

use super::words;

/// A file gets its first line of progress after this long, and then ever fewer.
const FIRST_LINE: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(600);
const BAR_TEMPLATE: &str = "{bar:24.green} {pos}/{len}  {wide_msg}";

/// Writes a message to stderr.
pub fn tell(message: impl Display) {
    write_line(&format!("hqt: {message}"));
}

fn write_line(line: &str) {
    // If stderr is gone, as after a hang-up, the run still has work to store.
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// How progress is shown.
#[derive(Clone, Copy, PartialEq)]
pub enum ProgressDisplay {
    None,
    Lines,
    /// A bar on a terminal, and lines anywhere else.
    Bar,
}

pub struct Console {
    display: ProgressDisplay,
    bar: Option<ProgressBar>,
    start: Option<Start>,
    next_line: Duration,
}

/// When tasks began to run, and how many had ended by then.
#[derive(Clone, Copy)]
struct Start {
    time: Instant,
    ended: u32,
}

impl Console {
    pub fn new(display: ProgressDisplay) -> Self {
        Self {
            display,
            bar: None,
            start: None,
            next_line: FIRST_LINE,
        }
    }

    pub fn tell(&self, message: impl Display) {
        self.above_bar(|| tell(message));
    }

    /// Another program's line, as it is.
    pub fn relay(&self, line: &str) {
        self.above_bar(|| write_line(line));
    }

    fn above_bar(&self, write: impl FnOnce()) {
        match &self.bar {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    pub fn progress(&mut self, counts: &Counts, is_paused: bool) {
        let ended = counts.total - counts.left();
        let start = *self.start.get_or_insert(Start {
            time: Instant::now(),
            ended,
        });
        let elapsed = start.time.elapsed();
        let pace = if is_paused {
            ", paused".to_owned()
        } else {
            pace(ended.saturating_sub(start.ended), elapsed, counts.left())
        };
        let state = format!("{}{pace}", words::counts(counts));

        if self.display == ProgressDisplay::Bar && std::io::stderr().is_terminal() {
            let bar = self.bar.get_or_insert_with(new_bar);
            bar.set_length(counts.total.into());
            bar.set_position(ended.into());
            bar.set_message(state);
        } else if self.display != ProgressDisplay::None && elapsed >= self.next_line {
            self.next_line = elapsed + elapsed.min(LONGEST_SILENCE);
            self.tell(format_args!("{ended}/{}: {state}", counts.total));
        }
    }

    pub fn clear(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
    }
}

fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template(BAR_TEMPLATE);
    ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// `, 120/s, 3m left`, or nothing before the first task has ended.
fn pace(ended: u32, elapsed: Duration, left: u32) -> String {
    let per_second = f64::from(ended) / elapsed.as_secs_f64().max(0.001);
    let Ok(time_left) = Duration::try_from_secs_f64(f64::from(left) / per_second) else {
        return String::new();
    };
    let time_left = words::duration(time_left);
    if per_second >= 1.0 {
        format!(", {per_second:.0}/s, {time_left} left")
    } else {
        format!(", {:.1}/min, {time_left} left", per_second * 60.0)
    }
}
