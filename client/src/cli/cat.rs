//! `hqt cat`.

use std::fs::File;
use std::io::BufWriter;
use std::os::fd::AsFd;

use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::status::read_summary;
use hqt_core::task::Stream;

use super::error::Exit;
use super::task_args::{IdsArg, RunArg};
use crate::slurm::liveness;
use crate::view::output::Printer;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
    #[command(flatten)]
    ids: IdsArg,
    /// Print what the tasks wrote to stderr instead
    #[arg(long)]
    stderr: bool,
    /// Wait for each task in turn, and print its output as it comes
    #[arg(long, short)]
    follow: bool,
}

pub fn main(arguments: &Arguments) -> Exit {
    let run = arguments.run.find()?;
    // The standard handle would search all of the output for line ends.
    let mut output = BufWriter::with_capacity(
        64 << 10,
        File::from(std::io::stdout().as_fd().try_clone_to_owned()?),
    );
    let (mut printer, stream) = (
        Printer::default(),
        if arguments.stderr {
            Stream::Stderr
        } else {
            Stream::Stdout
        },
    );
    if arguments.follow {
        let is_over = || {
            !read_summary(&run, liveness::has_job_rarely)
                .is_ok_and(|summary| !summary.state.has_ended())
        };
        printer.follow(
            &run,
            &arguments.ids.or_all(),
            &mut [(stream, &mut output)],
            &is_over,
        )?;
    } else {
        printer.print_all(
            &run,
            &arguments.ids.among(&Catalog::load(&run)?.workload, &run)?,
            &mut [(stream, &mut output)],
        )?;
    }
    Ok(printer.met_damage.into())
}
