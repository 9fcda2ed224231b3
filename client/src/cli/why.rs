//! `hqt why`.

use std::io::Write;

use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::status::StatusReader;

use super::error::{Exit, usage};
use super::selection::{IdsArg, removal_notice};
use super::task_args::RunArg;
use crate::slurm::liveness;
use crate::view::loss;
use crate::view::status::{pending_text, with_findings};
use crate::view::why::Inquiry;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
    #[command(flatten)]
    ids: IdsArg,
}

pub fn main(Arguments { run, ids }: &Arguments) -> Exit {
    let run = run.find()?;
    let (status, ledger) = StatusReader::new(&run, liveness::has_job).status_and_ledger()?;
    let tasks = ids
        .is_given()
        .then(|| ids.among(&mut Catalog::load(&run)?, &run))
        .transpose()?;
    let summary = with_findings(&status);
    let pending = liveness::pending(&summary);
    let mut inquiry = Inquiry::open(run, summary, ledger)?;
    let mut answer = match &tasks {
        None => inquiry.about_run(),
        Some(tasks) => match inquiry.about_tasks(tasks)? {
            Some(answer) => answer,
            None => return usage(removal_notice(tasks)),
        },
    };
    answer.extend(pending.as_ref().map(pending_text));
    writeln!(std::io::stdout(), "{answer}")?;
    Ok(loss::announce(status.loss.as_ref()).exit_status())
}
