//! `hqt status`.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use console::Term;
use hqt_core::rundir::outage;
use hqt_core::rundir::status::{Scrutiny, StatusReader};
use hqt_core::rundir::summary::{State, Summary};
use serde_json::Value;

use super::error::Exit;
use super::task_args::RunArg;
use crate::slurm::liveness::{self, Pending};
use crate::view::loss;
use crate::view::status::{json, text, with_findings};

const REFRESH: Duration = Duration::from_millis(500);
const SLURM_REFRESH: Duration = Duration::from_secs(30);
/// Of nodes, and of groups.
const ROWS_LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
    /// Print one JSON object; with --watch, one for each change
    #[arg(long)]
    json: bool,
    /// Keep it up to date until the run ends
    #[arg(long)]
    watch: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Json,
    Text,
    /// Text on a terminal, each time in place of the last.
    Redrawn,
}

struct Screen {
    terminal: Term,
    form: Form,
    last_shown: Option<Value>,
    lines_to_clear: usize,
    pending: Option<Pending>,
    asked_slurm: Option<Instant>,
}

pub fn main(arguments: &Arguments) -> Exit {
    let run = arguments.run.find()?;
    let mut reader = StatusReader::new(&run, liveness::has_job);
    let mut screen = Screen::new(arguments);
    // A search for missing results can take longer than the time between two looks.
    while arguments.watch
        && let status = outage::retry(|| reader.status(Scrutiny::AfterCrash))?
        && !status.summary.state.has_ended()
    {
        screen.show(&with_findings(&status))?;
        std::thread::sleep(REFRESH);
    }

    let status = reader.status(Scrutiny::FileSizes)?;
    screen.show(&with_findings(&status))?;
    Ok(loss::announce(status.loss.as_ref()).exit_status())
}

impl Screen {
    fn new(arguments: &Arguments) -> Self {
        let terminal = Term::buffered_stdout();
        let form = if arguments.json {
            Form::Json
        } else if arguments.watch && terminal.is_term() {
            Form::Redrawn
        } else {
            Form::Text
        };
        Self {
            terminal,
            form,
            last_shown: None,
            lines_to_clear: 0,
            pending: None,
            asked_slurm: None,
        }
    }

    /// Slurm is asked only now and then.
    fn update_pending(&mut self, summary: &Summary) {
        let is_due = self
            .asked_slurm
            .is_none_or(|time| time.elapsed() >= SLURM_REFRESH);
        if is_due || summary.state != State::Starting {
            self.pending = liveness::pending(summary);
            self.asked_slurm = Some(Instant::now());
        }
    }

    /// Unless it redraws, it shows only a summary that differs from the last in more than its cost.
    fn show(&mut self, summary: &Summary) -> io::Result<()> {
        self.update_pending(summary);
        let pending = self.pending.as_ref();
        let fields = json(summary, pending);
        let mut compared = fields.clone();
        compared["cost"].take();
        let shown = match self.form {
            Form::Redrawn => self.fitted_text(summary),
            _ if self.last_shown.as_ref() == Some(&compared) => return Ok(()),
            Form::Json => fields.to_string(),
            Form::Text => text(summary, pending, ROWS_LISTED),
        };
        self.last_shown = Some(compared);
        self.terminal.clear_last_lines(self.lines_to_clear)?;
        if self.form == Form::Redrawn {
            self.lines_to_clear = shown.lines().count();
        }
        writeln!(self.terminal, "{shown}")?;
        self.terminal.flush()
    }

    /// Lines that the terminal wraps or scrolls could not be cleared again, so only the last text may
    /// have any.
    fn fitted_text(&self, summary: &Summary) -> String {
        let (rows, columns) = self.terminal.size();
        let whole = text(summary, self.pending.as_ref(), usize::from(rows / 6).max(1));
        if summary.state.has_ended() {
            return whole;
        }
        let mut lines = Vec::new();
        for line in whole.lines() {
            let options = textwrap::Options::new(columns.into())
                .subsequent_indent("        ")
                .word_splitter(textwrap::WordSplitter::NoHyphenation);
            lines.extend(textwrap::wrap(line, options));
        }
        lines.truncate(usize::from(rows).saturating_sub(1));
        lines.join("\n")
    }
}
