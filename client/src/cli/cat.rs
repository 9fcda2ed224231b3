//! `hqt cat`.

use std::fs::File;
use std::io::BufWriter;
use std::os::fd::AsFd;

use hqt_core::ids::IdSet;
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::details::{Details, Output, windows};
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::loss::LossCheck;
use hqt_core::rundir::status::StatusReader;
use hqt_core::task::Stream;

use super::error::{CliError, Exit};
use super::task_args::{IdsArg, RunArg};
use crate::slurm::liveness;
use crate::view::loss::Completeness;
use crate::view::output::{Omissions, Sink, follow};

const BUFFER_SIZE: usize = 64 << 10;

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
    let stream = if arguments.stderr {
        Stream::Stderr
    } else {
        Stream::Stdout
    };
    // The standard handle would search all of the output for line ends.
    let stdout = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    let mut stdout = BufWriter::with_capacity(BUFFER_SIZE, stdout);
    let sink = Sink::new(stream, &mut stdout);

    let completeness = if arguments.follow {
        let mut reader = StatusReader::new(&run, liveness::has_job);
        let mut is_over = || Ok(reader.summary()?.state.has_ended());
        follow(&run, arguments.ids.or_all(), vec![sink], &mut is_over)?
    } else {
        print_stored(&run, &arguments.ids, sink)?
    };
    Ok(completeness.exit_status())
}

fn print_stored(run: &RunDir, ids: &IdsArg, mut sink: Sink<'_>) -> Result<Completeness, CliError> {
    let mut loss_check = LossCheck::begin(run)?;
    let workload = Catalog::load(run)?.workload;
    let all_tasks = workload.all_ids();
    let mut omissions = Omissions::default();
    let mut details = Details::load(run, IdSet::new())?;
    for window in windows(&ids.among(&workload, run)?) {
        details.turn_to(window.clone())?;
        loss_check.note(details.ledger(), &window, &all_tasks);
        for task in details.attempted_tasks() {
            sink.start_over();
            if let Output::Of(_) = details.output(task) {
                sink.copy(&mut details, &workload, task)?;
            }
            omissions.check(&details, task, &mut sink)?;
        }
    }
    sink.flush()?;
    Ok(omissions.conclude(loss_check.finish(&all_tasks)?.as_ref()))
}
