//! What `hqt run` and `hqt submit` have in common: from their arguments to a run that is ours.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::BString;
use hqt_core::ids::{IdSet, everything};
use hqt_core::paths::{path, path_bytes};
use hqt_core::rundir::catalog::{Catalog, DraftLines};
use hqt_core::rundir::entry::Invocation;
use hqt_core::rundir::epoch::Claimant;
use hqt_core::rundir::journal;
use hqt_core::rundir::layout::{RunDir, beside};
use hqt_core::rundir::takeover::{Owned, Rerun, Takeover};
use hqt_core::workload::group::Submission;
use hqt_slurm_syntax::Command;

use super::by_value::hint;
use super::continuation::{compare_with_last_time, unless_finished};
use super::error::{CliError, usage};
use super::one_liner::named_after;
use super::run_log::note;
use super::selection::Selector;
use super::slurm_args::{SlurmArgs, bytes};
use super::task_args::{TaskArgs, current_dir, defaults_of, finish};
use super::{dry_run, oversize, run_index};
use crate::batch::array_file::only_for_elements;
use crate::batch::options::has_size;
use crate::coordinator::settings::{Pack, RunSettings};
use crate::scheduler::Limits;
use crate::slurm::commands as slurm;
use crate::slurm::liveness;
use crate::slurm::options::SlurmOptions;
use crate::slurm::shape::{Ceiling, JobShape};
use crate::srun::NAME_A_PLUGIN;
use crate::taskfile::builder::Builder;
use crate::taskfile::diagnostic::Diagnostic;
use crate::taskfile::spec::Defaults;
use crate::taskfile::text::is_stream;
use crate::taskfile::values;
use crate::view::words;
use hqt_core::protocol::messages::NodeGpus;

const MOST_GPUS: u32 = 1024;
/// Names the run for which `hqt resume` has started this command. A stream that once gave its tasks
/// is not read again.
pub const RESUMED_VARIABLE: &str = "HQT_RESUMED";

#[derive(clap::Args)]
#[command(next_help_heading = "Run options", args_override_self = true)]
pub struct RunArgs {
    /// A bash command on each line, JSON Lines, or data for COMMAND; - is the standard input
    #[arg(required_unless_present_any = ["open", "command"], help_heading = None)]
    file: Option<PathBuf>,
    /// Where the run keeps its tasks, results and output [default: FILE.hq, or a name made from COMMAND]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Delete the old run, and start over
    #[arg(long)]
    fresh: bool,
    /// Run these succeeded tasks again, and those that depend on them
    #[arg(long, value_name = "IDS|NAME|VARIABLE=VALUE|all")]
    rerun: Vec<OsString>,
    /// Say what would run and why, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Run at most this many tasks at once
    #[arg(short, long, value_name = "N", value_parser = jobs)]
    jobs: Option<u32>,
    /// Declare a run-wide pool, for --resource
    #[arg(long, value_name = "NAME=N", value_parser = values::amount_of)]
    pool: Vec<(String, u32)>,
    /// Cancel the other tasks once this many have failed
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_fails: Option<u32>,
    /// Never blame a node for failures: a failed task runs again only as --retries says
    #[arg(long)]
    trust_nodes: bool,
    /// The time between TERM and KILL when a task is ended
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = values::time)]
    grace: Duration,
    /// Also print the tasks' output, in the order of their ids
    #[arg(long)]
    print: bool,
    /// As --print, with each line behind its task's values and a tab
    #[arg(long)]
    tag: bool,
    /// Say nothing unless something is wrong
    #[arg(long)]
    quiet: bool,
    /// Where output goes on to when the run directory is full; on a shared filesystem
    #[arg(long, value_name = "DIR")]
    spool: Vec<PathBuf>,
    /// Another folder that tasks write to: one that fails while it is full is put back
    #[arg(long, value_name = "DIR")]
    quota_path: Vec<PathBuf>,
    /// How long to wait for room before stopping
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = values::time)]
    quota_wait: Duration,
    /// Wait for tasks from `hqt add` until `hqt close`
    #[arg(long)]
    open: bool,
    /// For a program that adds all the tasks: print a line once it can, and stop when its process PID has gone
    #[arg(
        long,
        value_name = "PID",
        requires = "open",
        conflicts_with = "file",
        hide = true
    )]
    tied_to: Option<i32>,
    /// COMMAND is a workflow engine, whose jobs become tasks, as with `hqt pack`
    #[arg(long, requires = "command", conflicts_with = "rerun")]
    pub pack: bool,
    /// Give the jobs of an array or an engine the allocation's $SLURM_JOB_ID, in place of one of their own
    #[arg(long)]
    real_job_id: bool,
    /// How long an open run [default: 10m], or an allocation of --allocations [default: 1m], may be idle
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    idle: Option<Duration>,
    /// Give up on a node that has been silent for this long
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = node_timeout)]
    node_timeout: Duration,
    /// Do not give idle nodes back to Slurm while the last tasks run
    #[arg(long)]
    keep_nodes: bool,
    /// The GPUs of each node that are the run's, where Slurm does not say
    #[arg(long, value_name = "LIST|all", value_parser = node_gpus)]
    node_gpus: Option<NodeGpus>,
    #[command(flatten)]
    pub slurm: SlurmArgs,
    #[command(flatten)]
    tasks: TaskArgs,
}

/// It has to outlast a few heartbeats. A lost node's tasks, and the run's next owner, wait it out.
fn node_timeout(text: &str) -> Result<Duration, String> {
    let time = values::time(text).map_err(|error| error.to_string())?;
    if !(3..=120).contains(&time.as_secs()) {
        return Err("it must be from 3s to 2m".to_owned());
    }
    Ok(time)
}

fn jobs(text: &str) -> Result<u32, &'static str> {
    match text.parse() {
        Ok(count @ 1..) => Ok(count),
        _ => Err("it must be a number from 1. Without it, as many tasks run as there are CPUs for"),
    }
}

fn node_gpus(text: &str) -> Result<NodeGpus, &'static str> {
    if text == "all" {
        return Ok(NodeGpus::All);
    }
    let mut ids: Vec<String> = Vec::new();
    for entry in text.split(',') {
        match values::numbers(entry) {
            Ok(indices) if indices.iter().all(|range| range.end <= MOST_GPUS) => {
                ids.extend(indices.into_iter().flatten().map(|index| index.to_string()));
            }
            _ if entry.starts_with("GPU-") || entry.starts_with("MIG-") => ids.push(entry.into()),
            _ => return Err("it must be `all`, or indices or UUIDs, such as 0-3,6"),
        }
    }
    let distinct: HashSet<&String> = ids.iter().collect();
    if distinct.len() < ids.len() {
        return Err("it names a GPU twice");
    }
    Ok(NodeGpus::Listed(ids))
}

/// The tasks' directory under these options, which lose their `--chdir`.
pub fn take_directory(options: &mut SlurmOptions) -> Result<PathBuf, CliError> {
    let directory = current_dir()?.join(path(&options.take("chdir").unwrap_or_default()));
    match directory.canonicalize() {
        Ok(directory) if directory.is_dir() => Ok(directory),
        _ => usage(format!(
            "--chdir: {} is not a directory",
            directory.display()
        )),
    }
}

/// An array's script describes one element, so its allocation's size has to be `asked` for.
pub fn require_size(builder: Option<&Builder>, asked: &SlurmOptions) -> Result<(), CliError> {
    match builder.and_then(|it| Some((&it.source, it.suggested_size.as_ref()?))) {
        Some((script, size)) if !has_size(asked) => usage(format!(
            "the #SBATCH lines of {script} describe one element. Give Slurm the size of the whole allocation on the command line, such as: {size}"
        )),
        _ => Ok(()),
    }
}

impl RunArgs {
    fn folder(&self) -> Result<PathBuf, CliError> {
        match (&self.dir, &self.file) {
            (Some(folder), _) => Ok(folder.clone()),
            (None, Some(file)) if !is_stream(file) => Ok(beside(file)),
            (None, _) if !self.tasks.command.is_empty() => {
                Ok(named_after(&bytes(&self.tasks.command)))
            }
            (None, _) => usage(
                "the run has no task file on disk to be named after; say where it goes with --dir",
            ),
        }
    }

    pub fn settings(&self) -> Result<RunSettings, CliError> {
        let site = self.slurm.site()?;
        let name = words::typed([path_bytes(&self.folder()?).as_slice()]);
        let here = current_dir()?;
        if let Some(folder) = self.quota_path.iter().find(|folder| !folder.is_dir()) {
            return usage(format!(
                "--quota-path: {} is not a directory",
                folder.display()
            ));
        }
        let absolute = |folder: &PathBuf| path_bytes(&here.join(folder));
        Ok(RunSettings {
            limits: Limits {
                jobs: self.jobs,
                pools: self.pool.clone(),
                max_fails: self.max_fails,
                trusts_nodes: self.trust_nodes,
            },
            grace: self.grace,
            sync_interval: site.sync_interval.unwrap_or(Duration::from_secs(1)),
            lease: self.node_timeout,
            quota_wait: self
                .quota_wait
                .min(site.max_quota_wait.unwrap_or(Duration::MAX)),
            spools: self.spool.iter().chain(&site.spool).map(absolute).collect(),
            quota_paths: self.quota_path.iter().map(absolute).collect(),
            max_output: site.max_output,
            is_open: self.open || self.pack,
            tied_to: self.tied_to,
            idle: self.idle,
            keeps_nodes: self.keep_nodes,
            node_gpus: self.node_gpus.clone(),
            mpi: self.slurm.mpi().or(site.mpi),
            may_be_continued: false,
            prints: self.print || self.tag,
            tags: self.tag,
            is_quiet: self.quiet,
            submit_dir: path_bytes(&here),
            again: if self.file.as_deref().is_some_and(is_stream) {
                format!("hqt resume {name}")
            } else {
                self.slurm.again()
            },
            name,
            pack: self.engine(&here)?,
        })
    }

    fn engine(&self, here: &Path) -> Result<Option<Pack>, CliError> {
        if !self.pack {
            return Ok(None);
        }
        if self.file.is_some() || self.tasks.command.is_empty() {
            return usage(
                "pack needs a COMMAND after `--`, and no task file: hqt pack -- snakemake --executor slurm",
            );
        }
        if self.tasks.has_options() || !self.rerun.is_empty() {
            return usage(
                "task options and --rerun do not go with pack: the engine says what each job needs, and which run again",
            );
        }
        let chdir = self
            .slurm
            .options(Command::Sbatch)?
            .take("chdir")
            .unwrap_or_default();
        Ok(Some(Pack {
            command: bytes(&self.tasks.command),
            folder: path_bytes(&here.join(path(&chdir))),
            gives_real_job_id: self.real_job_id,
        }))
    }

    /// Those that the user has typed, less those that are for an array's elements.
    pub fn slurm_options(&self, command: Command) -> Result<SlurmOptions, CliError> {
        let mut options = self.slurm.options(command)?;
        if self
            .file
            .as_ref()
            .is_some_and(|file| self.tasks.is_array(file, &options))
        {
            options = options
                .clone()
                .without_those_of(&only_for_elements(&options));
        }
        Ok(options)
    }

    fn is_resumed(&self) -> bool {
        let run = self.folder().ok().and_then(|it| it.canonicalize().ok());
        run.is_some() && run == std::env::var_os(RESUMED_VARIABLE).map(PathBuf::from)
    }

    pub fn read(&self, command: Command) -> Result<Option<Builder>, CliError> {
        match &self.file {
            None if self.pack => Ok(None),
            Some(file) if is_stream(file) && self.is_resumed() => {
                let run = RunDir::find(&self.folder()?)?;
                if journal::last_invocation(&run)?.is_some_and(|last| path(&last.run) != run.path) {
                    return usage(
                        "the run has been moved, and its tasks came from a pipe. Type the whole command again",
                    );
                }
                Ok(None)
            }
            Some(file) => {
                let mut builder = self.tasks.read_for(file, &self.slurm.options(command)?)?;
                if self.real_job_id && !builder.give_real_job_id() {
                    return usage(
                        "--real-job-id is for a job array, or for pack. The tasks of a task file have that id anyway",
                    );
                }
                Ok(Some(builder))
            }
            None if self.tasks.command.is_empty() => Ok(None),
            None if self.tasks.has_sweep() => self.tasks.read_command().map(Some),
            None => usage(
                "a COMMAND needs a FILE of inputs (- for a pipe), or --for NAME=a,b in place of `:::`. Add commands to an open run with `hqt add`",
            ),
        }
    }

    /// Ids and groups add up here, whatever their kind.
    fn rerun(&self, submission: Option<&Submission>) -> Result<Rerun, CliError> {
        let groups = submission.iter().flat_map(|submission| &submission.groups);
        let names: HashSet<&str> = groups.filter_map(|group| group.name.as_deref()).collect();
        let selector = Selector::of(&self.rerun, |name| names.contains(name));
        let mut rerun = Rerun {
            keeps_failures: self.pack || self.tied_to.is_some(),
            ..Rerun::default()
        };
        rerun
            .ids
            .extend(selector.ids.iter().flat_map(IdSet::iter).cloned());
        for word in &selector.groups {
            if word == "all" {
                rerun.ids = everything();
            } else if submission.is_none() || names.contains(word.as_str()) {
                rerun.groups.push(word.clone());
            } else {
                let hint = hint(word, names.iter().copied(), "groups");
                return usage(format!(
                    "--rerun: `{word}` is neither ids, a group's name nor `all`, nor VARIABLE=VALUE{hint}"
                ));
            }
        }
        if selector.values.is_empty() {
            return Ok(rerun);
        }

        // Only a task that the run has had can have succeeded.
        let Ok(run) = RunDir::find(&self.folder()?) else {
            return Ok(Rerun::default());
        };
        let mut catalog = Catalog::load(&run)?;
        let is_narrowed = !selector.ids.is_empty() || !selector.groups.is_empty();
        let candidates = if is_narrowed {
            rerun.among(&catalog.workload)
        } else {
            everything()
        };
        Ok(Rerun {
            ids: selector.narrow(candidates, &mut catalog)?,
            groups: Vec::new(),
            keeps_failures: false,
        })
    }

    /// Completes the tasks with what Slurm's options say, and checks that they can run.
    pub fn check(
        &self,
        builder: Option<Builder>,
        mut shape: JobShape,
        ceiling: &Ceiling,
        cwd: PathBuf,
        settings: &mut RunSettings,
    ) -> Result<Option<(Submission, DraftLines)>, CliError> {
        let Some(builder) = builder else {
            return Ok(None);
        };
        shape.has_gpus |= self.node_gpus.is_some();
        let defaults = Defaults {
            cwd,
            ..defaults_of(shape)
        };
        if !self.open {
            builder.require_tasks()?;
        }
        if let Some(line) = builder.srun_without_plugin
            && ceiling.is_slurms
            && settings.mpi.is_none()
            && matches!(slurm::default_mpi(), Ok(None))
        {
            return Err(Diagnostic::new(&builder.source, NAME_A_PLUGIN)
                .on_line(line)
                .into());
        }
        settings.limits.max_fails = self.max_fails.or(builder.max_fails);
        let (submission, draft) = finish(builder, &defaults, &settings.limits)?;
        if !self.open {
            oversize::check(&submission, ceiling)?;
        }
        Ok(Some((submission, draft)))
    }

    /// Takes the run over and brings it up to date. `None` if it is finished, or after `--dry-run`.
    pub fn take_over(
        &self,
        tasks: Option<(Submission, DraftLines)>,
        is_in_job: bool,
        settings: &RunSettings,
    ) -> Result<Option<Owned>, CliError> {
        let folder = self.folder()?;
        let rerun = self.rerun(tasks.as_ref().map(|(submission, _)| submission))?;
        if !self.fresh
            && let Some((submission, _)) = &tasks
        {
            compare_with_last_time(&folder, submission, &rerun)?;
        }
        if self.dry_run {
            dry_run::print(&folder, tasks, &rerun, self.fresh)?;
            return Ok(None);
        }
        let takeover = Takeover {
            folder: &folder,
            claimant: Claimant::Anyone,
            has_job: liveness::has_job,
            tasks,
            fresh: self.fresh,
            rerun,
            spools: &settings.spools,
            invocation: Some(Invocation {
                words: self.slurm.words_to_continue(),
                folder: settings.submit_dir.clone(),
                run: BString::default(),
                is_in_job,
            }),
        };
        let owned = takeover.perform()?;
        if owned.replaced.is_some() {
            note(&owned.run, "starting over, for --fresh".to_owned());
        }
        run_index::add(&owned.run);
        unless_finished(owned, settings)
    }
}
