//! `hqt status`.

use std::io::Write;
use std::time::Duration;

use console::Term;
use hqt_core::rundir::status;

use super::error::Exit;
use super::task_args::RunArg;
use crate::slurm::liveness;
use crate::view::status::{json, text};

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

pub fn main(arguments: &Arguments) -> Exit {
    let (run, mut terminal) = (arguments.run.find()?, Term::buffered_stdout());
    let redraws = arguments.watch && !arguments.json && terminal.is_term();
    let (mut last, mut lines_drawn) = (None, 0);
    loop {
        let summary = status::status(&run, liveness::has_job_rarely)?;
        let is_last = !arguments.watch || summary.state.has_ended();
        let (rows, columns) = terminal.size();
        let mut shown = if arguments.json {
            json(&summary).to_string()
        } else {
            text(
                &summary,
                if redraws {
                    usize::from(rows / 3)
                } else {
                    NODES_LISTED
                },
            )
        };
        if redraws && !is_last {
            let lines = shown
                .lines()
                .take(usize::from(rows).saturating_sub(1))
                .map(|line| console::truncate_str(line, columns.into(), ""));
            shown = lines.collect::<Vec<_>>().join("\n");
        }
        if last.replace(json(&summary)) != last || redraws {
            terminal.clear_last_lines(lines_drawn)?;
            writeln!(terminal, "{shown}")?;
            terminal.flush()?;
            lines_drawn = if redraws { shown.lines().count() } else { 0 };
        }
        if is_last {
            return Ok(0);
        }
        std::thread::sleep(REFRESH);
    }
}
