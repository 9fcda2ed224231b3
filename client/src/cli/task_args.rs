//! The arguments that describe tasks, and those that pick some tasks of a run.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches, value_parser};
use hqt_core::ids::{IdSet, TaskId, all_in, everything};
use hqt_core::rundir::catalog::DraftLines;
use hqt_core::rundir::layout::RunDir;
use hqt_core::workload::Workload;
use hqt_core::workload::check::check;
use hqt_core::workload::group::Submission;
use hqt_core::workload::template::Template;

use super::error::{CliError, trying, usage};
use super::slurm_args::bytes;
use crate::scheduler::{Limits, check_pools};
use crate::slurm::options::JobShape;
use crate::taskfile::builder::{Builder, Defaults};
use crate::taskfile::diagnostic::Diagnostic;
use crate::taskfile::options::{OptionInfo, TASK_OPTIONS, TaskOptions};
use crate::taskfile::{self, Format, values};
use crate::view::console::tell;

/// The task options that were given, in order.
pub struct GivenOptions(Vec<(&'static OptionInfo, OsString)>);

impl Args for GivenOptions {
    fn augment_args(command: clap::Command) -> clap::Command {
        let argument = |option: &OptionInfo| {
            let argument = Arg::new(option.name)
                .long(option.name)
                .help(option.help)
                .help_heading("Task options");
            let argument = argument
                .action(ArgAction::Append)
                .value_parser(value_parser!(OsString));
            match option.value {
                Some(name) => argument.value_name(name).allow_negative_numbers(true),
                None => argument.num_args(0).default_missing_value("true"),
            }
        };
        command.args(TASK_OPTIONS.iter().map(argument))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for GivenOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for option in &TASK_OPTIONS {
            let places = matches.indices_of(option.name).into_iter().flatten();
            given.extend(
                places
                    .zip(
                        matches
                            .get_many::<OsString>(option.name)
                            .into_iter()
                            .flatten(),
                    )
                    .map(|(place, value)| (place, option, value.clone())),
            );
        }
        given.sort_by_key(|(place, ..)| *place);
        Ok(Self(
            given
                .into_iter()
                .map(|(_, option, value)| (option, value))
                .collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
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
        gpus: shape.gpus_per_task,
        has_gpus: shape.has_gpus,
        ..Defaults::default()
    }
}

impl TaskArgs {
    pub fn options(&self) -> Result<TaskOptions, CliError> {
        let mut options = TaskOptions::default();
        for (option, value) in &self.options.0 {
            options
                .set(option, value.as_bytes())
                .or_else(|cause| usage(format!("--{}: {cause}", option.name)))?;
        }
        Ok(options)
    }

    /// Reads the whole of `file`.
    pub fn read(&self, file: &Path) -> Result<Builder, CliError> {
        let template = (!self.command.is_empty())
            .then(|| Template::new(bytes(&self.command)))
            .transpose()?;
        let mut builder = Builder::new(file, self.options()?, template)?;
        taskfile::read(file, self.format, &mut builder)?;
        builder.notes.drain(..).for_each(tell);
        Ok(builder)
    }
}

/// Completes a task file, and checks that all its tasks could run under `limits`.
pub fn finish(
    builder: Builder,
    defaults: &Defaults,
    limits: &Limits,
    may_be_empty: bool,
) -> Result<(Submission, DraftLines), CliError> {
    let (submission, draft) = builder.finish(defaults)?;
    let mistake = |line_number, message| {
        Diagnostic::new(&submission.source.to_string(), message).on_line(line_number)
    };
    if submission.groups.is_empty() && !may_be_empty {
        return Err(mistake(
            0,
            "it has no tasks. Write a command on each line".to_owned(),
        )
        .into());
    }
    for group in &submission.groups {
        check_pools(&submission.specs[group.spec as usize], limits)
            .map_err(|cause| mistake(group.line_number, cause))?;
    }
    check(&submission, &Workload::default())
        .map_err(|flaw| mistake(flaw.line_number, flaw.message))?;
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
    pub fn given(&self) -> Option<IdSet> {
        (!self.ids.is_empty()).then(|| {
            self.ids
                .iter()
                .flat_map(|ids| ids.iter().cloned())
                .collect()
        })
    }

    pub fn or_all(&self) -> IdSet {
        self.given().unwrap_or_else(everything)
    }

    /// The tasks that were named, even if they have been taken out of the file, or else all that are in it.
    pub fn among(&self, workload: &Workload, run: &RunDir) -> Result<IdSet, CliError> {
        let Some(ids) = self.given() else {
            return Ok(workload.all_ids());
        };
        let mut next_id = workload.ids.next_id();
        if ids.last().is_some_and(|last| last.end > next_id) {
            let mut history = hqt_core::rundir::history::History::new(run, ids.clone());
            history.catch_up(|_| {})?;
            next_id = next_id.max(history.ledger.next_id());
        }
        // A range may reach past the end, as long as it starts at a task.
        match ids
            .iter()
            .find(|range| range.start >= next_id || range.end <= TaskId::FIRST)
        {
            Some(range) => usage(format!(
                "there is no task {}; the run's ids go from 1 to {}",
                range.start,
                next_id.0 - 1
            )),
            None => {
                // A range stands for the tasks that are in the file now, if it has any.
                let (present, ever) = (workload.all_ids(), all_in(TaskId::FIRST..next_id));
                let meant = |range: &std::ops::Range<TaskId>| {
                    let among = if present.overlaps(range) {
                        &present
                    } else {
                        &ever
                    };
                    among
                        .overlapping(range)
                        .map(|ids| hqt_core::ledger::overlap(ids, range))
                        .collect::<Vec<_>>()
                };
                Ok(self
                    .ids
                    .iter()
                    .flat_map(IdSet::iter)
                    .flat_map(meant)
                    .collect())
            }
        }
    }
}
