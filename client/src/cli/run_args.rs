//! What `hqt run` and `hqt submit` have in common: from their arguments to a run that is ours.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hqt_core::ids::everything;
use hqt_core::paths::{path, path_bytes};
use hqt_core::rundir::epoch::Claimant;
use hqt_core::rundir::layout::beside;
use hqt_core::rundir::takeover::{Owned, Rerun, Takeover};
use hqt_core::workload::group::Submission;

use super::continuation::{compare_with_last_time, unless_finished};
use super::error::{CliError, usage};
use super::oversize;
use super::slurm_args::SlurmArgs;
use super::task_args::{TaskArgs, current_dir, defaults_of, finish};
use crate::coordinator::settings::RunSettings;
use crate::scheduler::Limits;
use crate::slurm::liveness;
use crate::slurm::options::SlurmOptions;
use crate::slurm::shape::{Ceiling, JobShape};
use crate::taskfile::builder::Builder;
use crate::taskfile::spec::Defaults;
use crate::taskfile::values;
use crate::view::words;
use hqt_core::protocol::messages::NodeGpus;

const MOST_GPUS: u32 = 1024;

#[derive(clap::Args)]
#[command(next_help_heading = "Run options", args_override_self = true)]
pub struct RunArgs {
    /// A bash command on each line, JSON Lines, or data for COMMAND; - is the standard input
    #[arg(required_unless_present = "open", help_heading = None)]
    file: Option<PathBuf>,
    /// Where the run keeps its tasks, results and output [default: FILE.hq]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Delete the old run, and start over
    #[arg(long)]
    fresh: bool,
    /// Run these succeeded tasks again, and those that depend on them
    #[arg(long, value_name = "IDS|NAME|all")]
    rerun: Vec<String>,
    /// Run at most this many tasks at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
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

/// Whether it is the standard input or another stream, which no run can be named after.
fn is_stream(file: &Path) -> bool {
    let is_device = file.starts_with("/dev") && !file.starts_with("/dev/shm");
    let is_special = file
        .metadata()
        .is_ok_and(|it| !it.is_file() && !it.is_dir());
    file.as_os_str() == "-" || is_device || is_special
}

impl RunArgs {
    fn folder(&self) -> Result<PathBuf, CliError> {
        match (&self.dir, &self.file) {
            (Some(folder), _) => Ok(folder.clone()),
            (None, Some(file)) if !is_stream(file) => Ok(beside(file)),
            (None, _) => usage(
                "the run has no task file on disk to be named after; say where it goes with --dir",
            ),
        }
    }

    pub fn settings(&self) -> Result<RunSettings, CliError> {
        let site = self.slurm.site()?;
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
            is_open: self.open,
            idle: self.idle,
            keeps_nodes: self.keep_nodes,
            node_gpus: self.node_gpus.clone(),
            may_be_continued: false,
            prints: self.print,
            is_quiet: self.quiet,
            submit_dir: path_bytes(&here),
            name: words::typed([path_bytes(&self.folder()?).as_slice()]),
            again: self.slurm.again(),
        })
    }

    pub fn read(&self) -> Result<Option<Builder>, CliError> {
        match &self.file {
            None if !self.tasks.command.is_empty() => usage(
                "a COMMAND needs a FILE of inputs. Add commands to an open run with `hqt add`",
            ),
            file => file
                .as_deref()
                .map(|file| self.tasks.read(file))
                .transpose(),
        }
    }

    fn rerun(&self, submission: Option<&Submission>) -> Result<Rerun, CliError> {
        let mut rerun = Rerun::default();
        let names = || {
            submission
                .iter()
                .flat_map(|submission| &submission.groups)
                .filter_map(|group| group.name.as_deref())
        };
        for word in self.rerun.iter().flat_map(|list| list.split(',')) {
            match values::ids(word) {
                Ok(ids) => rerun.ids.extend(ids),
                Err(_) if word == "all" => rerun.ids = everything(),
                Err(_) if submission.is_none() || names().any(|name| name == word) => {
                    rerun.groups.push(word.to_owned())
                }
                Err(_) => {
                    let hint = hqt_core::workload::check::nearest(word, names())
                        .map(|name| format!("; did you mean `{name}`?"))
                        .unwrap_or_default();
                    return usage(format!(
                        "--rerun: `{word}` is neither ids, a group's name nor `all`{hint}"
                    ));
                }
            }
        }
        Ok(rerun)
    }

    /// Checks the tasks, takes the run over and brings it up to date. `None` if it is finished.
    pub fn take_over(
        &self,
        builder: Option<Builder>,
        mut shape: JobShape,
        ceiling: &Ceiling,
        cwd: PathBuf,
        settings: &RunSettings,
    ) -> Result<Option<Owned>, CliError> {
        shape.has_gpus |= self.node_gpus.is_some();
        let defaults = Defaults {
            cwd,
            ..defaults_of(shape)
        };
        if !self.open
            && let Some(builder) = &builder
        {
            builder.require_tasks()?;
        }
        let tasks = builder
            .map(|builder| finish(builder, &defaults, &settings.limits))
            .transpose()?;
        if !self.open
            && let Some((submission, _)) = &tasks
        {
            oversize::check(submission, ceiling)?;
        }
        let rerun = self.rerun(tasks.as_ref().map(|(submission, _)| submission))?;
        if !self.fresh
            && let Some((submission, _)) = &tasks
        {
            compare_with_last_time(&self.folder()?, submission, &rerun)?;
        }
        let takeover = Takeover {
            folder: &self.folder()?,
            claimant: Claimant::Anyone,
            has_job: liveness::has_job,
            tasks,
            fresh: self.fresh,
            rerun,
            spools: &settings.spools,
        };
        unless_finished(takeover.perform()?, settings)
    }
}
