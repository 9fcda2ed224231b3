//! The arguments that describe tasks, and those that pick some tasks of a run.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches, value_parser};
use hqt_core::ids::{IdSet, TaskId, all_in, everything};
use hqt_core::ledger::overlap;
use hqt_core::rundir::catalog::DraftLines;
use hqt_core::rundir::history::History;
use hqt_core::rundir::layout::RunDir;
use hqt_core::workload::Workload;
use hqt_core::workload::check::check;
use hqt_core::workload::group::Submission;
use hqt_core::workload::template::Template;

use super::error::{CliError, trying, usage};
use super::slurm_args::bytes;
use crate::scheduler::{Limits, check_pools};
use crate::slurm::shape::JobShape;
use crate::taskfile::builder::Builder;
use crate::taskfile::diagnostic::Diagnostic;
use crate::taskfile::options::{OptionInfo, TASK_OPTIONS, TaskOptions};
use crate::taskfile::spec::Defaults;
use crate::taskfile::value_files::ValueFiles;
use crate::taskfile::{self, Format, values};
use crate::view::console::tell;

/// The task options that were given, in the order in which they were typed.
pub struct GivenOptions(Vec<GivenOption>);

struct GivenOption {
    info: &'static OptionInfo,
    value: OsString,
    /// Its place on the command line.
    index: usize,
}

fn argument_for(option: &OptionInfo) -> Arg {
    let argument = Arg::new(option.name)
        .long(option.name)
        .help(option.help)
        .help_heading("Task options")
        .action(ArgAction::Append)
        .value_parser(value_parser!(OsString));
    match option.value {
        Some(name) => argument.value_name(name).allow_negative_numbers(true),
        None => argument.num_args(0).default_missing_value("true"),
    }
}

impl Args for GivenOptions {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(TASK_OPTIONS.iter().map(argument_for))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for GivenOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for info in &TASK_OPTIONS {
            let indices = matches.indices_of(info.name).unwrap_or_default();
            let values = matches.get_many::<OsString>(info.name).unwrap_or_default();
            for (index, value) in indices.zip(values.cloned()) {
                given.push(GivenOption { info, value, index });
            }
        }
        given.sort_by_key(|option| option.index);
        Ok(Self(given))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

#[derive(Args)]
pub struct TaskArgs {
    #[command(flatten)]
    options: GivenOptions,
    /// The file's format, if its name does not tell
    #[arg(long, help_heading = "Task options")]
    format: Option<Format>,
    /// Run this for each line of the file, with {}, {.}, {/}, {//}, {/.} and {#} as in GNU parallel
    #[arg(last = true, help_heading = None)]
    pub command: Vec<OsString>,
}

pub fn current_dir() -> Result<PathBuf, CliError> {
    std::env::current_dir().map_err(trying("find the current directory"))
}

/// What tasks get from Slurm's options.
pub fn defaults_of(shape: JobShape) -> Defaults {
    Defaults {
        cpus: shape.cpus_per_task,
        cpus_per_gpu: shape.cpus_per_gpu,
        gpus: shape.gpus_per_task,
        has_gpus: shape.has_gpus,
        ..Defaults::default()
    }
}

impl TaskArgs {
    pub fn options(&self) -> Result<TaskOptions, CliError> {
        let mut options = TaskOptions::default();
        let mut files = ValueFiles::default();
        for GivenOption { info, value, .. } in &self.options.0 {
            if let Err(cause) = options.set(info, value.as_bytes(), &mut files) {
                return usage(format!("--{}: {cause}", info.name));
            }
        }
        Ok(options)
    }

    /// Reads the whole of `file`.
    pub fn read(&self, file: &Path) -> Result<Builder, CliError> {
        let template = if self.command.is_empty() {
            None
        } else {
            Some(Template::new(bytes(&self.command))?)
        };
        let mut builder = Builder::new(file, self.options()?, template)?;
        taskfile::read(file, self.format, &mut builder)?;
        for note in builder.notes.drain(..) {
            tell(note);
        }
        Ok(builder)
    }
}

/// Completes a task file, and checks that all its tasks could run under `limits`.
pub fn finish(
    builder: Builder,
    defaults: &Defaults,
    limits: &Limits,
) -> Result<(Submission, DraftLines), CliError> {
    let (submission, draft) = builder.finish(defaults, tell)?;
    let source = submission.source.to_string();
    for group in &submission.groups {
        check_pools(&submission.specs[group.spec as usize], limits)
            .map_err(|cause| Diagnostic::new(&source, cause).on_line(group.line_number))?;
    }
    check(&submission, &Workload::default())
        .map_err(|flaw| Diagnostic::new(&source, flaw.to_string()).on_line(flaw.line_number))?;
    Ok((submission, draft))
}

#[derive(Args)]
pub struct RunArg {
    /// A run directory, or its task file
    #[arg(id = "run", value_name = "RUN")]
    pub name: PathBuf,
}

impl RunArg {
    pub fn find(&self) -> Result<RunDir, CliError> {
        Ok(RunDir::find(&self.name)?)
    }
}

#[derive(Args)]
pub struct IdsArg {
    /// Task ids, such as 7,10-20
    #[arg(value_parser = values::ids)]
    ids: Vec<IdSet>,
}

impl IdsArg {
    fn ranges(&self) -> impl Iterator<Item = &Range<TaskId>> {
        self.ids.iter().flat_map(IdSet::iter)
    }

    pub fn given(&self) -> Option<IdSet> {
        if self.ids.is_empty() {
            return None;
        }
        Some(self.ranges().cloned().collect())
    }

    pub fn or_all(&self) -> IdSet {
        self.given().unwrap_or_else(everything)
    }

    /// The tasks that the ids stand for. Without ids, those are all the tasks in the file.
    pub fn among(&self, workload: &Workload, run: &RunDir) -> Result<IdSet, CliError> {
        let in_file = workload.all_ids();
        let Some(ids) = self.given() else {
            return Ok(in_file);
        };
        let next_id = next_unused_id(workload, run, &ids)?;
        // A range may reach past the last task, as long as it has a task in it.
        for range in ids.iter() {
            if range.start >= next_id || range.end <= TaskId::FIRST {
                return usage(format!(
                    "there is no task {}; the run's ids go from 1 to {}",
                    range.start,
                    next_id.0 - 1
                ));
            }
        }

        // A range stands for its tasks that are in the file now. Only if it has none of those does
        // it stand for tasks that have been taken out.
        let ever_in_file = all_in(TaskId::FIRST..next_id);
        let mut meant = IdSet::new();
        for range in self.ranges() {
            let candidates = if in_file.overlaps(range) {
                &in_file
            } else {
                &ever_in_file
            };
            for tasks in candidates.overlapping(range) {
                meant.insert(overlap(tasks, range));
            }
        }
        Ok(meant)
    }
}

/// The history is read only if `wanted` goes beyond the file's ids, as it may for removed tasks.
fn next_unused_id(workload: &Workload, run: &RunDir, wanted: &IdSet) -> Result<TaskId, CliError> {
    let next_in_file = workload.ids.next_id();
    if wanted.last().is_none_or(|last| last.end <= next_in_file) {
        return Ok(next_in_file);
    }
    let mut history = History::new(run, wanted.clone());
    history.catch_up(|_| {})?;
    Ok(next_in_file.max(history.ledger.next_id()))
}
