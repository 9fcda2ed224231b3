//! `--dry-run`.

use std::io::Write;
use std::path::Path;

use hqt_core::rundir::catalog::DraftLines;
use hqt_core::rundir::layout::{RunDir, RunDirError};
use hqt_core::rundir::status::read_summary;
use hqt_core::rundir::takeover::{Preview, Rerun};
use hqt_core::workload::group::Submission;

use super::error::CliError;
use crate::slurm::liveness;
use crate::view::console::tell;
use crate::view::preview::text;

pub fn print(
    folder: &Path,
    tasks: Option<(Submission, DraftLines)>,
    rerun: &Rerun,
    is_fresh: bool,
) -> Result<(), CliError> {
    let run = match RunDir::find(folder) {
        Err(RunDirError::Missing(_)) => None,
        found => Some(found?),
    };
    if let Some(run) = &run
        && !read_summary(run, liveness::has_job)?.state.has_ended()
    {
        tell("the run has not ended, so it cannot be continued yet");
    }
    let mut preview = match run {
        Some(run) if !is_fresh => Preview::of(&run, tasks, rerun)?,
        Some(run) => {
            tell(format_args!(
                "--fresh would delete the results and the output in {}",
                run.path.display()
            ));
            Preview::of_new_run(tasks)
        }
        None => Preview::of_new_run(tasks),
    };
    Ok(writeln!(std::io::stdout(), "{}", text(&mut preview)?)?)
}
