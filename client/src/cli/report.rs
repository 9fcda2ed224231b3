//! `hqt report`.

use std::io::Write;
use std::path::PathBuf;

use hqt_core::rundir::status;

use super::error::{Exit, trying};
use super::task_args::RunArg;
use crate::slurm::liveness;
use crate::view::console::tell;
use crate::view::report::page;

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
    let page = page(&run, &status::status(&run, liveness::has_job)?)?;
    let file = match output {
        Some(file) => file.clone(),
        None => {
            let run_name = run.path.file_name().unwrap_or_default();
            PathBuf::from(format!("{}.html", run_name.display()))
        }
    };
    if file == *"-" {
        std::io::stdout().write_all(page.as_bytes())?;
    } else {
        std::fs::write(&file, page).map_err(trying(format!("write {}", file.display())))?;
        tell(format_args!("wrote {}", file.display()));
    }
    Ok(0)
}
