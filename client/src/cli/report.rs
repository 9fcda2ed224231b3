//! `hqt report`.

use std::io::Write;
use std::path::PathBuf;

use hqt_core::rundir::status::{Scrutiny, StatusReader};

use super::error::{Exit, trying};
use super::task_args::RunArg;
use crate::slurm::liveness;
use crate::view::console::tell;
use crate::view::loss;
use crate::view::report::page;
use crate::view::status::with_findings;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
    /// Where to write it; - is the standard output [default: the run directory's name with .html, here]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn main(Arguments { run, output }: &Arguments) -> Exit {
    let run = run.find()?;
    let status = StatusReader::new(&run, liveness::has_job).status(Scrutiny::AllRecords)?;
    let page = page(&run, &with_findings(&status))?;
    let file = match output {
        Some(file) => file.clone(),
        None => {
            let run_name = run.path.file_name().unwrap_or_default();
            PathBuf::from(format!("{}.html", run_name.display()))
        }
    };
    if file.as_os_str() == "-" {
        std::io::stdout().write_all(page.as_bytes())?;
    } else {
        std::fs::write(&file, page).map_err(trying(format!("write {}", file.display())))?;
        tell(format_args!("wrote {}", file.display()));
    }
    Ok(loss::announce(status.loss.as_ref()).exit_status())
}
