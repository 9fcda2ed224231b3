//! `hqt cat`.

use std::fs::File;
use std::io::BufWriter;
use std::os::fd::AsFd;

use hqt_core::ids::{IdRange, IdSet};
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::details::{Details, Output, windows};
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::loss::LossCheck;
use hqt_core::rundir::status::StatusReader;
use hqt_core::task::Stream;
use hqt_core::workload::Workload;

use super::error::{CliError, Exit, usage};
use super::selection::IdsArg;
use super::task_args::RunArg;
use crate::slurm::liveness;
use crate::view::loss::Completeness;
use crate::view::output::{Omissions, Sink, common_variables, follow, own_file, tag_of};
use crate::view::words::counted;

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
    /// Put each task's values, or its id, and a tab before each of its lines
    #[arg(long)]
    tag: bool,
    /// Print this attempt, counted from 1, in place of the last
    #[arg(long, value_name = "N", requires = "ids", conflicts_with = "follow", value_parser = clap::value_parser!(u32).range(1..))]
    attempt: Option<u32>,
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
        follow(
            &run,
            arguments.ids.now_or_later(&run)?,
            vec![sink],
            arguments.tag,
            &mut is_over,
        )?
    } else {
        print_stored(&run, arguments, sink)?
    };
    Ok(completeness.exit_status())
}

fn print_stored(
    run: &RunDir,
    arguments: &Arguments,
    mut sink: Sink<'_>,
) -> Result<Completeness, CliError> {
    let mut loss_check = LossCheck::begin(run)?;
    let mut catalog = Catalog::load(run)?;
    let all_tasks = catalog.workload.all_ids();
    let common = common_variables(&catalog.workload);
    let mut omissions = Omissions::default();
    let mut details = Details::load(run, IdSet::new())?;
    if let Some(attempt) = arguments.attempt {
        details.choose_attempt(attempt - 1);
    }
    for window in windows(&arguments.ids.among(&mut catalog, run)?) {
        details.turn_to(window.clone())?;
        loss_check.note(details.ledger(), &window, &all_tasks);
        if let Some(attempt) = arguments.attempt {
            require_attempt(attempt, &window, &details, &catalog.workload, sink.stream())?;
        }
        for task in details.attempted_tasks() {
            sink.start_over();
            if arguments.tag {
                sink.set_tag(
                    catalog
                        .task(task)?
                        .map_or(task.to_string(), |it| tag_of(&it, &common)),
                )?;
            }
            if let Output::Of(_) = details.output(task) {
                sink.copy(&mut details, &catalog.workload, task)?;
            }
            omissions.check(&details, task, &mut sink)?;
        }
    }
    sink.flush()?;
    Ok(omissions.conclude(loss_check.finish(&all_tasks)?.as_ref()))
}

fn require_attempt(
    attempt: u32,
    tasks: &IdSet,
    details: &Details,
    workload: &Workload,
    stream: Stream,
) -> Result<(), CliError> {
    for task in tasks.iter().flat_map(IdRange::iter) {
        let attempts = details.status(task).attempts();
        if attempt > attempts {
            return usage(format!(
                "task {task} has had {}, counted from 1",
                counted(attempts, "attempt")
            ));
        }
        if !matches!(details.output(task), Output::Of(_)) {
            return usage(format!(
                "nothing of attempt {attempt} at task {task} was stored: its node was lost, or it never began"
            ));
        }
        if attempt < attempts
            && let Some(file) = own_file(details, workload, task, stream)
        {
            return usage(format!(
                "the output of task {task} went to {file}, which a later attempt has emptied"
            ));
        }
    }
    Ok(())
}
