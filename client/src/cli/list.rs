//! `hqt list`.

use std::io::{self, BufWriter, Write};

use hqt_core::ids::{IdRange, IdSet};
use hqt_core::ledger::Phase;
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::details::{Details, windows};
use hqt_core::rundir::loss::LossCheck;
use hqt_core::rundir::status::read_summary;

use super::error::Exit;
use super::task_args::{IdsArg, RunArg};
use crate::slurm::liveness;
use crate::view::loss;
use crate::view::task::{TaskRow, phase_of};

const STATES: [&str; 6] = [
    "waiting",
    "running",
    "succeeded",
    "failed",
    "skipped",
    "cancelled",
];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
    #[command(flatten)]
    ids: IdsArg,
    /// Only tasks in these states
    #[arg(long, value_delimiter = ',', value_parser = STATES)]
    state: Vec<String>,
    /// Print a JSON object for each task, one on each line
    #[arg(long)]
    json: bool,
}

impl Arguments {
    fn wants(&self, phase: Phase) -> bool {
        self.state.is_empty() || self.state.iter().any(|state| state == phase.name())
    }

    fn write(&self, row: &TaskRow, to: &mut impl Write) -> io::Result<()> {
        if self.json {
            writeln!(to, "{}", serde_json::to_string(row)?)
        } else {
            writeln!(to, "{}", row.line())
        }
    }
}

pub fn main(arguments: &Arguments) -> Exit {
    let run = arguments.run.find()?;
    let summary = read_summary(&run, liveness::has_job)?;
    let mut loss_check = LossCheck::begin(&run)?;
    let mut catalog = Catalog::load(&run)?;
    let all_tasks = catalog.workload.all_ids();
    let tasks = arguments.ids.among(&catalog.workload, &run)?;

    let mut stdout = BufWriter::new(io::stdout().lock());
    if !arguments.json && console::user_attended() {
        writeln!(stdout, "{}", TaskRow::HEADING)?;
    }
    let mut details = Details::load(&run, IdSet::new())?;
    for window in windows(&tasks) {
        details.turn_to(window.clone())?;
        loss_check.note(details.ledger(), &window, &all_tasks);
        for task in window.iter().flat_map(IdRange::iter) {
            if arguments.wants(phase_of(&details, &summary, task))
                && let Some(row) = TaskRow::of(task, &mut catalog, &details, &summary)?
            {
                arguments.write(&row, &mut stdout)?;
            }
        }
    }
    stdout.flush()?;

    let loss = loss_check.finish(&all_tasks)?;
    Ok(loss::announce(loss.as_ref()).exit_status())
}
