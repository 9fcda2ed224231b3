//! `hqt export`.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use bstr::BString;
use hqt_core::ids::{IdSet, TaskId};
use hqt_core::paths;
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::details::{Details, Output, windows};
use hqt_core::rundir::loss::LossCheck;
use hqt_core::task::Stream;

use super::error::{CliError, Exit, trying};
use super::export_names::{FileNames, stream_name};
use super::selection::IdsArg;
use super::task_args::RunArg;
use crate::view::console::tell;
use crate::view::output::{Omissions, OutputError, Sink, own_file};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
    /// The folder for ID.stdout and ID.stderr; a stream without output gets no file
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    ids: IdsArg,
    /// The files' names, such as '{name}/{sample}.{stream}': the group, any variable, {#} for the id
    #[arg(long = "as", value_name = "PATTERN")]
    names: Option<PathBuf>,
}

struct Export<'a> {
    folder: &'a Path,
    catalog: Catalog,
    names: Option<FileNames>,
    /// The folder was there before, so it may hold the output of earlier attempts.
    is_reused: bool,
    omissions: Omissions,
}

pub fn main(
    Arguments {
        run,
        folder,
        ids,
        names,
    }: &Arguments,
) -> Exit {
    let run = run.find()?;
    let mut loss_check = LossCheck::begin(&run)?;
    let mut catalog = Catalog::load(&run)?;
    let all_tasks = catalog.workload.all_ids();
    let tasks = ids.among(&mut catalog, &run)?;
    let names = names
        .as_ref()
        .map(|it| FileNames::new(it, &catalog))
        .transpose()?;
    if let Some(names) = &names {
        names.require_distinct(&tasks, &mut catalog)?;
    }
    let mut export = Export {
        folder,
        catalog,
        names,
        is_reused: folder.exists(),
        omissions: Omissions::default(),
    };
    fs::create_dir_all(folder).map_err(trying(format!("create {}", folder.display())))?;

    let streams = export
        .names
        .as_ref()
        .map_or(&Stream::BOTH[..], FileNames::streams);
    if !streams.contains(&Stream::Stderr) {
        tell("--as has no {stream}, so what the tasks wrote to stderr is left out");
    }
    let mut details = Details::load(&run, IdSet::new())?;
    for window in windows(&tasks) {
        details.turn_to(window.clone())?;
        loss_check.note(details.ledger(), &window, &all_tasks);
        for task in details.attempted_tasks() {
            for &stream in streams {
                export.update_file(&mut details, task, stream)?;
            }
        }
    }
    let loss = loss_check.finish(&all_tasks)?;
    Ok(export.omissions.conclude(loss.as_ref()).exit_status())
}

fn may_have_bytes(file: &BString) -> bool {
    !paths::path(file).metadata().is_ok_and(|it| it.len() == 0)
}

/// As after `--stdout='out/{#}.stdout'`, where an export to `out` would empty the file.
fn is_same_file(one: &Path, other: &Path) -> bool {
    let place = |file: &Path| file.canonicalize().ok();
    place(one).is_some() && place(one) == place(other)
}

impl Export<'_> {
    /// Writes the file of a stream that has output, and removes that of one that has none.
    fn update_file(
        &mut self,
        details: &mut Details,
        task: TaskId,
        stream: Stream,
    ) -> Result<(), CliError> {
        let path = self.folder.join(match &self.names {
            Some(names) => names.of(task, stream, &mut self.catalog)?,
            None => format!("{task}.{}", stream_name(stream)).into(),
        });
        let own_file = own_file(details, &self.catalog.workload, task, stream);
        if own_file
            .as_ref()
            .is_some_and(|it| is_same_file(paths::path(it), &path))
        {
            return Ok(());
        }
        let updated = match details.output(task) {
            Output::Of(attempt)
                if attempt.size(stream) > 0 || own_file.as_ref().is_some_and(may_have_bytes) =>
            {
                self.write(&path, details, task, stream)
            }
            Output::Of(_) | Output::Absent => self.remove(&path),
            Output::Stale => {
                self.omissions.note_stale(task);
                self.remove(&path)
            }
        };
        updated.map_err(|error| match error {
            OutputError::Write(cause) => trying(format!("write {}", path.display()))(cause),
            other => other.into(),
        })
    }

    fn write(
        &mut self,
        path: &Path,
        details: &mut Details,
        task: TaskId,
        stream: Stream,
    ) -> Result<(), OutputError> {
        if let Some(parent) = path.parent().filter(|it| *it != self.folder) {
            fs::create_dir_all(parent)?;
        }
        let mut file = BufWriter::new(File::create(path)?);
        let mut sink = Sink::new(stream, &mut file);
        sink.copy(details, &self.catalog.workload, task)?;
        self.omissions.check(details, task, &mut sink)?;
        if sink.written() == 0 {
            return Ok(fs::remove_file(path)?);
        }

        // NFS reports a full quota only at the close.
        let file = file.into_inner().map_err(io::Error::from)?;
        nix::unistd::close(file).map_err(io::Error::from)?;
        Ok(())
    }

    fn remove(&self, path: &Path) -> Result<(), OutputError> {
        if !self.is_reused || !path.exists() {
            return Ok(());
        }
        // With a name of the user's choice, it may be one of the user's own.
        if self.names.is_some() {
            tell(format_args!(
                "{} is left as it was, since its task has no such output",
                path.display()
            ));
        } else {
            fs::remove_file(path)?;
        }
        Ok(())
    }
}
