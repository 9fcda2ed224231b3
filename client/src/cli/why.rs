//! `hqt why`.

use std::io::Write;

use hqt_core::ids::TaskId;
use hqt_core::rundir::status;

use super::error::{Exit, usage};
use super::task_args::RunArg;
use crate::slurm::liveness;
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
    let summary = status::status(&run, liveness::has_job)?;
    let mut inquiry = Inquiry::open(run, summary)?;
    let answer = match *id {
        Some(id) => inquiry.about_task(id)?.map_or_else(
            || {
                usage(format!(
                    "there is no task {id} in the run; `hqt list` shows its tasks"
                ))
            },
            Ok,
        )?,
        None => inquiry.about_run(),
    };
    writeln!(std::io::stdout(), "{answer}")?;
    Ok(0)
}
