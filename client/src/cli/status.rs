//! `hqt status`.

use std::io::{self, Write};
use std::time::Duration;

use console::Term;
use hqt_core::rundir::outage;
use hqt_core::rundir::status::{Scrutiny, StatusReader};
use hqt_core::rundir::summary::Summary;
use serde_json::Value;

use super::error::Exit;
use super::task_args::RunArg;
use crate::slurm::liveness;
use crate::view::loss;
use crate::view::status::{json, text, with_findings};

const REFRESH: Duration = Duration::from_millis(500);
const NODES_LISTED: usize = 20;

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
        }
    }

    /// Unless it redraws, it shows only a summary that differs from the last.
    fn show(&mut self, summary: &Summary) -> io::Result<()> {
        let fields = json(summary);
        let shown = match self.form {
            Form::Redrawn => self.fitted_text(summary),
            _ if self.last_shown.as_ref() == Some(&fields) => return Ok(()),
            Form::Json => fields.to_string(),
            Form::Text => text(summary, NODES_LISTED),
        };
        self.last_shown = Some(fields);

        self.terminal.clear_last_lines(self.lines_to_clear)?;
        if self.form == Form::Redrawn {
            self.lines_to_clear = shown.lines().count();
        }
        writeln!(self.terminal, "{shown}")?;
        self.terminal.flush()
    }

    /// Lines that wrap or scroll could not be cleared again, so only the last text may have any.
    fn fitted_text(&self, summary: &Summary) -> String {
        let (rows, columns) = self.terminal.size();
        let whole = text(summary, usize::from(rows / 3));
        if summary.state.has_ended() {
            return whole;
        }
        let mut lines = Vec::new();
        for line in whole.lines().take(usize::from(rows).saturating_sub(1)) {
            lines.push(console::truncate_str(line, columns.into(), "…"));
        }
        lines.join("\n")
    }
}
