//! The arguments that describe tasks, and the one that names a run.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches, value_parser};
use hqt_core::rundir::catalog::DraftLines;
use hqt_core::rundir::layout::RunDir;
use hqt_core::task::Command;
use hqt_core::workload::Workload;
use hqt_core::workload::check::check;
use hqt_core::workload::group::Submission;
use hqt_core::workload::placeholder::{Fields, last_column_in};
use hqt_core::workload::template::{Template, line_with_variables};

use regex::bytes::Regex;

use super::error::{CliError, trying, usage};
use super::one_liner;
use super::slurm_args::bytes;
use crate::batch::array_file::{self, Header};
use crate::scheduler::{Limits, check_pools};
use crate::slurm::options::SlurmOptions;
use crate::slurm::shape::JobShape;
use crate::taskfile::builder::Builder;
use crate::taskfile::diagnostic::Diagnostic;
use crate::taskfile::entries::{self, Cutting};
use crate::taskfile::options::{OptionInfo, TASK_OPTIONS, TaskOptions};
use crate::taskfile::spec::Defaults;
use crate::taskfile::text::TextLines;
use crate::taskfile::value_files::ValueFiles;
use crate::taskfile::{self, Format, syntax};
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
    /// The file is a batch script, to run for each index of 1-500, 0,6,16-32, 0-15:4 or 1-500%20
    #[arg(long, value_name = "INDICES", conflicts_with_all = ["format", "null", "colsep"], help_heading = "Task options")]
    array: Option<String>,
    /// The file's entries end in NUL, as from find -print0
    #[arg(short = '0', long, requires = "command", help_heading = "Task options")]
    null: bool,
    /// Split each entry at this regular expression, into {1}, {2} and so on
    #[arg(long, value_name = "SEP", requires = "command", value_parser = entries::column_separator, help_heading = "Task options")]
    colsep: Option<Regex>,
    /// Run this for each line of the file, with {}, {.}, {/}, {//}, {/.} and {#} as in GNU parallel. Without a file, for each value of --for, with {NAME}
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
        for note in files.notes {
            tell(note);
        }
        Ok(options)
    }

    pub fn has_options(&self) -> bool {
        !self.options.0.is_empty() || self.format.is_some() || self.null || self.colsep.is_some()
    }

    pub fn has_sweep(&self) -> bool {
        self.options
            .0
            .iter()
            .any(|it| matches!(it.info.name, "for" | "glob" | "table"))
    }

    /// Reads the whole of `file`.
    pub fn read(&self, file: &Path) -> Result<Builder, CliError> {
        self.read_for(file, &SlurmOptions::default())
    }

    /// Whether `file` is a batch script for an array, if Slurm has been given these options.
    pub fn is_array(&self, file: &Path, slurms: &SlurmOptions) -> bool {
        if self.format.is_some() {
            return false;
        }
        let header = Header::of(file);
        self.array.is_some() || header.is_array || (header.is_script && slurms.has("array"))
    }

    /// As [`Self::read`]. An array goes by some of Slurm's options too.
    pub fn read_for(&self, file: &Path, slurms: &SlurmOptions) -> Result<Builder, CliError> {
        let mut builder = if self.is_array(file, slurms) {
            let mut typed = slurms.clone();
            if let Some(indices) = &self.array {
                typed.push("array", indices);
            }
            array_file::read(
                file,
                &bytes(&self.command),
                &typed,
                self.options()?,
                &current_dir()?,
            )?
        } else if self.command.is_empty() {
            let mut builder = Builder::new(file, self.options()?, None)?;
            taskfile::read(file, self.format, &mut builder)?;
            builder
        } else {
            self.read_entries(file)?
        };
        for note in builder
            .value_files
            .notes
            .drain(..)
            .chain(builder.notes.drain(..))
        {
            tell(note);
        }
        Ok(builder)
    }

    fn read_entries(&self, file: &Path) -> Result<Builder, CliError> {
        let words = bytes(&self.command);
        let cutting = Cutting {
            at_nul: self.null,
            column_separator: self.colsep.as_ref(),
            columns_needed: last_column_in(&words),
        };
        if self.colsep.is_none() && cutting.columns_needed > 0 {
            tell(format_args!(
                "{{{}}} in the COMMAND stays text. With --colsep it is a column of the entry",
                cutting.columns_needed
            ));
        }
        let fields = if self.colsep.is_some() {
            Fields::Columns
        } else {
            Fields::Entry
        };
        let template = Template::with(words, fields)?;
        if let Command::Shell(line) = template.command() {
            check_syntax(line)?;
        }
        let options = self.options()?;
        self.note_unfilled_variable(&options);
        let mut builder = Builder::new(file, options, Some(template))?;
        entries::read(&mut TextLines::open(file)?, &cutting, &mut builder)?;
        Ok(builder)
    }

    /// Only [`Self::read_command`] puts a sweep's values in place of `{NAME}`.
    pub fn note_unfilled_variable(&self, options: &TaskOptions) {
        let swept = options.sweep.iter().flat_map(|it| it.names());
        let names: Vec<&str> = swept.map(String::as_str).collect();
        if let Some(note) = one_liner::unfilled_variable(&bytes(&self.command), &names) {
            tell(note);
        }
    }

    /// The COMMAND as the one line of a file.
    pub fn read_command(&self) -> Result<Builder, CliError> {
        if self.null || self.colsep.is_some() {
            return usage("-0 and --colsep need a FILE of inputs; - is the standard input");
        }
        let options = self.options()?;
        let swept = options.sweep.iter().flat_map(|it| it.names());
        let names: Vec<&str> = swept
            .chain(options.variables.iter().map(|(name, _)| name))
            .map(String::as_str)
            .collect();
        let words = bytes(&self.command);
        if let Some(note) = one_liner::check_placeholders(&words, &names)? {
            tell(note);
        }
        let line = line_with_variables(words, &names)?;
        check_syntax(&line)?;
        let mut builder = Builder::new(Path::new("the command"), options, None)?;
        builder.push(1, Command::Shell(line))?;
        for note in builder.notes.drain(..) {
            tell(note);
        }
        Ok(builder)
    }
}

fn check_syntax(line: &[u8]) -> Result<(), CliError> {
    syntax::check(line).or_else(|cause| usage(format!("the COMMAND: {cause}")))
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
