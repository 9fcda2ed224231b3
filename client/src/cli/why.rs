//! `hqt why`.

use std::io::Write;

use hqt_core::ids::TaskId;
use hqt_core::rundir::status::StatusReader;

use super::error::{Exit, usage};
use super::task_args::RunArg;
use crate::slurm::liveness;
use crate::view::loss;
use crate::view::status::with_findings;
use crate::view::why::Inquiry;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
    /// A task; without it, the run as a whole
    id: Option<TaskId>,
}

pub fn main(Arguments { run, id }: &Arguments) -> Exit {
    let run = run.find()?;
    let (status, ledger) = StatusReader::new(&run, liveness::has_job).status_and_ledger()?;
    let mut inquiry = Inquiry::open(run, with_findings(&status), ledger)?;
    let answer = match *id {
        None => inquiry.about_run(),
        Some(id) => match inquiry.about_task(id)? {
            Some(answer) => answer,
            None => {
                return usage(format!(
                    "there is no task {id} in the run; `hqt list` shows its tasks"
                ));
            }
        },
    };
    writeln!(std::io::stdout(), "{answer}")?;
    Ok(loss::announce(status.loss.as_ref()).exit_status())
}
