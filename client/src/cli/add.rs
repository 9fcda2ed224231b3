//! `hqt add`.

use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use hqt_core::api::request::{Addition, Event, Reply, Request};
use hqt_core::ids::{IdRange, TaskId};
use hqt_core::workload::template::command_of;

use super::error::{CliError, Exit, STOPPED, usage};
use super::slurm_args::bytes;
use super::task_args::{RunArg, TaskArgs, current_dir};
use crate::runtime::reach::{Route, reach};
use crate::taskfile::builder::Builder;
use crate::taskfile::spec::Defaults;
use crate::view::console::tell;

#[derive(clap::Args)]
#[command(mut_arg("command", |command| command.help("The task; with --file, what to run for each of its lines").required_unless_present("file")))]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
    /// Add the tasks of this file; - is the standard input
    #[arg(long)]
    file: Option<PathBuf>,
    /// Wait for the tasks, and exit as the first that failed did
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    tasks: TaskArgs,
}

pub fn main(arguments: Arguments) -> Exit {
    let run = arguments.run.find()?;
    let addition = arguments.addition()?;
    let mut client = reach(&run, Route::Any)?.client;
    let ids = match client.ask(Request::Add(addition))? {
        Reply::Added(ids) => ids,
        reply => return usage(format!("the run gave an unexpected answer: {reply:?}")),
    };
    let printed = print_ids(&ids);
    if !arguments.wait {
        printed?;
        return Ok(0);
    }

    let Ok(Event::TasksEnded { exit_status }) = client.next_event() else {
        tell(
            "the run stopped before the task ended. It is kept, and runs when the run is continued",
        );
        return Ok(STOPPED);
    };
    if exit_status != 0 {
        let run = run.path.display();
        let first = ids.start;
        let last = ids.end.0 - 1;
        match ids.size() {
            1 => tell(format_args!(
                "task {last} did not succeed; see why with: hqt why {run} {last}"
            )),
            _ => tell(format_args!(
                "not all succeeded; see: hqt list {run} {first}-{last}"
            )),
        }
    }
    Ok(exit_status)
}

impl Arguments {
    /// The tasks, with this process's folder and environment.
    fn addition(&self) -> Result<Addition, CliError> {
        let builder = match &self.file {
            Some(file) => self.tasks.read(file)?,
            None => {
                let options = self.tasks.options()?;
                self.tasks.note_unfilled_variable(&options);
                let mut builder = Builder::new(Path::new("hqt add"), options, None)?;
                builder.push(0, command_of(bytes(&self.tasks.command)))?;
                builder
            }
        };
        let defaults = Defaults::of_caller(current_dir()?, |_| true);
        Ok(Addition {
            wants_end: self.wait,
            ..builder.into_addition(&defaults, tell)?
        })
    }
}

fn print_ids(ids: &Range<TaskId>) -> io::Result<()> {
    let mut output = BufWriter::new(io::stdout().lock());
    for id in ids.iter() {
        writeln!(output, "{id}")?;
    }
    output.flush()
}
