//! `hqt list`.

use std::io::{BufWriter, Write};

use hqt_core::ids::{IdRange, TaskId};
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::details::{Details, windows};
use hqt_core::rundir::status::read_summary;

use super::error::Exit;
use super::task_args::{IdsArg, RunArg};
use crate::slurm::liveness;
use crate::view::task::{TaskRow, phase_of};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
    #[command(flatten)]
    ids: IdsArg,
    /// Only tasks in these states
    #[arg(long, value_delimiter = ',', value_parser = ["waiting", "running", "succeeded", "failed", "skipped", "cancelled"])]
    state: Vec<String>,
    /// Print a JSON object for each task, one on each line
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: &Arguments) -> Exit {
    let run = arguments.run.find()?;
    let (summary, mut catalog) = (read_summary(&run, liveness::has_job)?, Catalog::load(&run)?);
    let tasks = arguments.ids.among(&catalog.workload, &run)?;
    let mut output = BufWriter::new(std::io::stdout().lock());
    if !arguments.json && console::user_attended() {
        writeln!(output, "{}", TaskRow::HEADING)?;
    }
    for window in windows(&tasks) {
        let details = Details::load(&run, window.clone())?;
        let is_wanted = |&task: &TaskId| {
            arguments.state.is_empty()
                || arguments
                    .state
                    .iter()
                    .any(|state| state == phase_of(&details, &summary, task).name())
        };
        for task in window.iter().flat_map(IdRange::iter).filter(is_wanted) {
            match TaskRow::of(task, &mut catalog, &details, &summary)? {
                Some(row) if arguments.json => writeln!(
                    output,
                    "{}",
                    serde_json::to_string(&row).map_err(std::io::Error::from)?
                )?,
                Some(row) => writeln!(output, "{}", row.line())?,
                None => {}
            }
        }
    }
    output.flush()?;
    Ok(0)
}
