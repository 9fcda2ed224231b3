//! A run's own output on stderr: messages, and progress as a bar or as an occasional line.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use hqt_core::ledger::Counts;
use indicatif::{ProgressBar, ProgressStyle};

use super::words;

/// A log gets its first line of progress after this long, and then ever fewer.
const FIRST_LINE: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(600);

/// Writes a line to stderr. If that is gone, as after a hang-up, the run still has work to store.
pub fn tell(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("hqt: {message}\n").as_bytes());
}

pub struct Console {
    is_quiet: bool,
    wants_bar: bool,
    bar: Option<ProgressBar>,
    /// When tasks began to run, and how many had ended by then.
    start: Option<(Instant, u32)>,
    next_line: Duration,
}

impl Console {
    /// `shares_terminal` if the tasks' output goes there too, which a bar would garble.
    pub fn new(is_quiet: bool, shares_terminal: bool) -> Self {
        Self {
            is_quiet,
            wants_bar: !is_quiet && !shares_terminal,
            bar: None,
            start: None,
            next_line: FIRST_LINE,
        }
    }

    /// Something that the user must know.
    pub fn warn(&self, message: impl Display) {
        self.aside(|| tell(message));
    }

    pub fn inform(&self, message: impl Display) {
        if !self.is_quiet {
            self.warn(message);
        }
    }

    /// Another program's line, as it is.
    pub fn relay(&self, line: &str) {
        self.aside(|| _ = writeln!(std::io::stderr(), "{line}"));
    }

    fn aside(&self, write: impl FnOnce()) {
        match &self.bar {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    pub fn progress(&mut self, counts: &Counts, is_paused: bool) {
        let ended = counts.total - counts.left();
        let (began, ended_before) = *self.start.get_or_insert((Instant::now(), ended));
        let rate = f64::from(ended.saturating_sub(ended_before))
            / began.elapsed().as_secs_f64().max(0.001);
        let pace = match Duration::try_from_secs_f64(f64::from(counts.left()) / rate) {
            _ if is_paused => ", paused".to_owned(),
            Ok(left) if rate >= 1.0 => format!(", {rate:.0}/s, {} left", words::duration(left)),
            Ok(left) => format!(", {:.1}/min, {} left", rate * 60.0, words::duration(left)),
            Err(_) => String::new(),
        };
        if self.wants_bar && std::io::stderr().is_terminal() {
            let style = || {
                ProgressStyle::with_template("{bar:24.green} {pos}/{len}  {wide_msg}")
                    .unwrap_or_else(|_| ProgressStyle::default_bar())
            };
            let bar = self
                .bar
                .get_or_insert_with(|| ProgressBar::new(0).with_style(style()));
            bar.set_length(counts.total.into());
            bar.set_position(ended.into());
            bar.set_message(format!("{}{pace}", words::counts(counts)));
        } else if began.elapsed() >= self.next_line {
            self.next_line = began.elapsed() + began.elapsed().min(LONGEST_SILENCE);
            self.inform(format_args!(
                "{ended}/{}: {}{pace}",
                counts.total,
                words::counts(counts)
            ));
        }
    }

    pub fn clear(&mut self) {
        self.wants_bar = false;
        self.bar
            .take()
            .into_iter()
            .for_each(|bar| bar.finish_and_clear());
    }
}
