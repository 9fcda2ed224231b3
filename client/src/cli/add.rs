//! `hqt add`.

use std::io::{BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hqt_core::ids::IdRange;
use hqt_core::workload::template::command_of;

use super::error::{Exit, STOPPED, usage};
use super::slurm_args::bytes;
use super::steer::ask;
use super::task_args::{RunArg, TaskArgs, current_dir};
use crate::coordinator::request::{Reply, Request};
use crate::taskfile::builder::{Builder, Defaults};
use crate::view::console::tell;

/// One request has to fit in one message.
const MAX_REQUEST: usize = 24 << 20;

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

pub fn main(
    Arguments {
        run,
        file,
        wait,
        tasks,
    }: Arguments,
) -> Exit {
    let run = run.find()?;
    let builder = match &file {
        Some(file) => tasks.read(file)?,
        None => {
            let mut builder = Builder::new(Path::new("hqt add"), tasks.options()?, None)?;
            builder.push(0, command_of(bytes(&tasks.command)))?;
            builder
        }
    };
    let environment = std::env::vars_os()
        .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat().into())
        .collect();
    let (submission, mut draft) = builder.finish(&Defaults {
        cwd: current_dir()?,
        environment: Some(environment),
        ..Defaults::default()
    })?;
    let (mut lines, mut size) = (
        Vec::new(),
        postcard::to_stdvec(&submission).map_or(0, |bytes| bytes.len()),
    );
    for index in 0..submission.groups.iter().map(|group| group.lines).sum() {
        lines.push(draft.lines.get(index)?.clone());
        size += postcard::to_stdvec(&lines.last()).map_or(0, |bytes| bytes.len());
        if size > MAX_REQUEST {
            return usage(
                "one `hqt add` takes at most 24 MiB of tasks. Split the file, or use --for",
            );
        }
    }

    let (reply, mut call) = ask(
        &run,
        &Request::Add {
            submission,
            lines,
            wait,
        },
    )?;
    let Reply::Added(ids) = reply else {
        return usage(format!("the run gave an unexpected answer: {reply:?}"));
    };
    let mut output = BufWriter::new(std::io::stdout().lock());
    let printed = ids
        .iter()
        .try_for_each(|id| writeln!(output, "{id}"))
        .and_then(|()| output.flush());
    if !wait {
        return Ok(printed.map(|()| 0)?);
    }
    match call
        .connection
        .wait_without_limit()
        .and_then(|()| call.connection.receive())
    {
        Ok(Reply::Ended(0)) => Ok(0),
        Ok(Reply::Ended(status)) => {
            let (run, last) = (run.path.display(), ids.end.0 - 1);
            match ids.size() {
                1 => tell(format_args!(
                    "task {last} did not succeed; see why with: hqt why {run} {last}"
                )),
                _ => tell(format_args!(
                    "not all succeeded; see: hqt list {run} {}-{last}",
                    ids.start
                )),
            }
            Ok(status)
        }
        _ => {
            tell(
                "the run stopped before the task ended. It is kept, and runs when the run is continued",
            );
            Ok(STOPPED)
        }
    }
}
