//! `hqt list`.

use std::io::{self, BufWriter, Write};

use hqt_core::ids::{IdRange, IdSet};
use hqt_core::ledger::Phase;
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::details::{Details, windows};
use hqt_core::rundir::loss::LossCheck;
use hqt_core::rundir::status::read_summary;
use hqt_core::task::Command;
use hqt_core::workload::placeholder::ENTRY_VARIABLE;

use super::error::{CliError, Exit};
use super::selection::{IdsArg, STATES, removal_notice};
use super::task_args::RunArg;
use crate::slurm::liveness;
use crate::view::console::tell;
use crate::view::csv::CsvTable;
use crate::view::output::{Omissions, last_line};
use crate::view::task::{TaskRow, phase_of};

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
    /// Print CSV, with a column for each variable
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Add the last line of each task's output
    #[arg(long)]
    last_line: bool,
}

impl Arguments {
    fn wants(&self, phase: Phase) -> bool {
        self.state.is_empty() || self.state.iter().any(|state| state == phase.name())
    }
}

type Stdout = BufWriter<io::StdoutLock<'static>>;

enum Listing {
    Text { to: Stdout, width: usize },
    Json(Stdout),
    Csv(Box<CsvTable<Stdout>>),
}

impl Listing {
    /// Writes what comes before the rows.
    fn begin(arguments: &Arguments, catalog: &mut Catalog) -> Result<Self, CliError> {
        let mut to = BufWriter::new(io::stdout().lock());
        if arguments.json {
            return Ok(Self::Json(to));
        }
        if arguments.csv {
            let table = CsvTable::new(to, variables_of(catalog)?, arguments.last_line)?;
            return Ok(Self::Csv(Box::new(table)));
        }
        let mut width = usize::MAX;
        if console::user_attended() {
            writeln!(to, "{}", TaskRow::HEADING)?;
            width = console::Term::stdout().size().1.into();
        }
        Ok(Self::Text { to, width })
    }

    fn add(&mut self, row: TaskRow) -> io::Result<()> {
        match self {
            Self::Text { to, width } => writeln!(to, "{}", row.line(*width)),
            Self::Json(to) => writeln!(to, "{}", serde_json::to_string(&row)?),
            Self::Csv(table) => table.add(row),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Text { to, .. } | Self::Json(to) => to.flush(),
            Self::Csv(table) => table.flush(),
        }
    }
}

/// Those of the options, and the columns that `--colsep` has found.
fn variables_of(catalog: &mut Catalog) -> Result<Vec<String>, CliError> {
    let mut columns = 0;
    for group in catalog
        .workload
        .groups
        .iter()
        .filter(|it| it.spec.template.is_some())
    {
        for line in group.lines.clone() {
            if let Command::Words(entry_and_columns) = &catalog.lines.get(line)?.command {
                columns = columns.max(entry_and_columns.len().saturating_sub(1));
            }
        }
    }
    let mut names = catalog.workload.variable_names();
    names.extend((1..=columns).map(|column| format!("{ENTRY_VARIABLE}_{column}")));
    Ok(names)
}

pub fn main(arguments: &Arguments) -> Exit {
    let run = arguments.run.find()?;
    let summary = read_summary(&run, liveness::has_job)?;
    let mut loss_check = LossCheck::begin(&run)?;
    let mut catalog = Catalog::load(&run)?;
    let all_tasks = catalog.workload.all_ids();
    let tasks = arguments.ids.among(&mut catalog, &run)?;

    let mut listing = Listing::begin(arguments, &mut catalog)?;
    let mut omissions = Omissions::default();
    let mut details = Details::load(&run, IdSet::new())?;
    for window in windows(&tasks) {
        details.turn_to(window.clone())?;
        loss_check.note(details.ledger(), &window, &all_tasks);
        for task in window.iter().flat_map(IdRange::iter) {
            if arguments.wants(phase_of(&details, &summary, task))
                && let Some(mut row) = TaskRow::of(task, &mut catalog, &details, &summary)?
            {
                if arguments.last_line {
                    row.last_line = Some(last_line(
                        &mut details,
                        &catalog.workload,
                        task,
                        &mut omissions,
                    )?);
                }
                listing.add(row)?;
            }
        }
    }
    listing.flush()?;
    let mut removed = tasks;
    for listed in all_tasks.iter() {
        removed.remove(listed.clone());
    }
    if !removed.is_empty() {
        tell(removal_notice(&removed));
    }
    Ok(omissions
        .conclude(loss_check.finish(&all_tasks)?.as_ref())
        .exit_status())
}
