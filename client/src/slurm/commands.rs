//! Questions to Slurm, through its own commands. None of them is asked per task.

use std::collections::HashMap;
use std::io;
use std::ops::RangeInclusive;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use hqt_core::ids::JobId;
use hqt_core::protocol::messages::Allotment;
use hqt_executor::topology::slurm_node::search_path;
use hqt_slurm_syntax as syntax;

use super::options::SlurmOptions;
use super::shape::JobShape;
use super::{outage, programs, variables};
use crate::taskfile::values::{numbers, slurm_time};

/// Slurm's commands keep trying for minutes when the controller is down.
const TIMEOUT_SECONDS: &str = "20";
/// The exit status of `timeout` when the time is up.
const TIMED_OUT: i32 = 124;
/// The user's own defaults for Slurm's commands could hide jobs, or change the output.
const USERS_DEFAULTS: [&str; 6] = [
    "SQUEUE_",
    "SCANCEL_",
    "SINFO_",
    "SCONTROL_",
    "SLURM_TIME_FORMAT",
    CLUSTERS,
];
const CLUSTERS: &str = "SLURM_CLUSTERS";
/// Step numbers from here on stand for the batch script, salloc's shell and the like.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

#[derive(Debug, thiserror::Error)]
pub enum SlurmError {
    #[error("cannot run `timeout {0}`: {1}")]
    CannotRun(String, io::Error),
    #[error("{0} did not answer in {TIMEOUT_SECONDS} s")]
    NoAnswer(String),
    /// The command's own words.
    #[error("{0}")]
    Failed(String),
    #[error("cannot make a temporary folder for scontrol: {0}")]
    NoTemporaryFolder(io::Error),
}

impl SlurmError {
    pub fn is_outage(&self) -> bool {
        match self {
            Self::NoAnswer(_) => true,
            Self::Failed(words) => outage::is_outage(words),
            Self::CannotRun(..) | Self::NoTemporaryFolder(_) => false,
        }
    }

    pub fn is_unknown_job(&self) -> bool {
        matches!(self, Self::Failed(words) if words.contains("Invalid job id"))
    }
}

/// Runs a command of Slurm's, and returns what it printed.
pub fn ask(words: &[&str]) -> Result<String, SlurmError> {
    let name = words.first().copied().unwrap_or_default().to_owned();
    let mut command = Command::new("timeout");
    command
        .arg(TIMEOUT_SECONDS)
        .args(words)
        .stdin(Stdio::null());
    for (variable, _) in std::env::vars_os() {
        let text = variable.to_string_lossy();
        if USERS_DEFAULTS.iter().any(|start| text.starts_with(start)) {
            command.env_remove(&variable);
        }
    }
    command.env("PATH", search_path());
    if let Some(cluster) = programs::chosen_cluster() {
        command.env(CLUSTERS, cluster);
    }
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => return Err(SlurmError::CannotRun(name, error)),
    };
    tracing::debug!(?words, status = output.status.code(), "asked Slurm");
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    match output.status.code() {
        Some(0) => Ok(without_heading(&text(&output.stdout)).to_owned()),
        Some(TIMED_OUT) => Err(SlurmError::NoAnswer(name)),
        _ => Err(SlurmError::Failed(text(&output.stderr))),
    }
}

/// squeue names the cluster above its answer if it was told which to ask.
fn without_heading(answer: &str) -> &str {
    match answer.strip_prefix("CLUSTER: ") {
        Some(rest) => rest.split_once('\n').map_or("", |(_, rest)| rest),
        None => answer,
    }
}

pub fn current_job() -> Option<JobId> {
    std::env::var("SLURM_JOB_ID").ok()?.parse().ok()
}

/// How often this job had been requeued when this process was started in it.
pub fn restarts() -> u32 {
    let count = std::env::var("SLURM_RESTART_COUNT").unwrap_or_default();
    count.parse().unwrap_or(0)
}

pub fn job_field(job: JobId, format: &str) -> Result<String, SlurmError> {
    let listing = ask(&[
        "squeue",
        "--noheader",
        "--states=all",
        &format!("--jobs={job}"),
        &format!("--format=%A {format}"),
    ])?;
    Ok(line_of_job(&listing, job).unwrap_or_default().to_owned())
}

/// What follows the job's id on its line. An array's own id brings a line for each of its elements.
fn line_of_job(listing: &str, job: JobId) -> Option<&str> {
    let start = format!("{job} ");
    listing.lines().find_map(|line| line.strip_prefix(&start))
}

/// `None` if it has no limit.
pub fn time_left(job: JobId) -> Result<Option<Duration>, SlurmError> {
    let left = job_field(job, "%L")?;
    // That is what squeue calls a time that has run out.
    if left == "INVALID" {
        return Ok(Some(Duration::ZERO));
    }
    Ok(slurm_time(&left))
}

/// The script of a batch job.
pub fn script_of(job: JobId) -> Result<String, SlurmError> {
    ask(&["scontrol", "write", "batch_script", &job.to_string(), "-"])
}

/// What Slurm has to say of a job, such as `FAILED (NonZeroExitCode)`.
pub fn fate(job: JobId) -> String {
    job_field(job, "%T (%r)").unwrap_or_else(|error| error.to_string())
}

/// All of this user's jobs that are not over, each with Slurm's reason if it is pending.
pub fn queue() -> Result<HashMap<JobId, Option<String>>, SlurmError> {
    let listing = ask(&["squeue", "--noheader", "--all", "--me", "--format=%A %T %r"])?;
    let mut jobs = HashMap::new();
    for line in listing.lines() {
        if let Some((job, state)) = line.split_once(' ')
            && let Ok(job) = job.parse()
        {
            jobs.insert(job, state.strip_prefix("PENDING ").map(str::to_owned));
        }
    }
    Ok(jobs)
}

pub fn cancel(jobs: &[JobId]) -> Result<(), SlurmError> {
    if jobs.is_empty() {
        return Ok(());
    }
    let ids: Vec<String> = jobs.iter().map(JobId::to_string).collect();
    let mut words = vec!["scancel", "--quiet"];
    words.extend(ids.iter().map(String::as_str));
    ask(&words).map(drop)
}

/// Gives back all of a job's nodes but those that are `kept`.
pub fn shrink(job: JobId, kept: &[String]) -> Result<(), SlurmError> {
    // scontrol leaves scripts in its working directory.
    let folder = tempfile::tempdir().map_err(SlurmError::NoTemporaryFolder)?;
    let in_folder = format!("--chdir={}", folder.path().display());
    let job = format!("JobId={job}");
    let nodes = format!("NodeList={}", kept.join(","));
    ask(&["env", &in_folder, "scontrol", "update", &job, &nodes]).map(drop)
}

/// The controller's settings by name.
pub fn configuration() -> Result<HashMap<String, String>, SlurmError> {
    let mut settings = HashMap::new();
    for line in ask(&["scontrol", "show", "config"])?.lines() {
        if let Some((name, value)) = line.split_once('=') {
            settings.insert(name.trim().to_owned(), value.trim().to_owned());
        }
    }
    Ok(settings)
}

/// The MPI plugin that srun takes if none is named, unless that is `none`.
pub fn default_mpi() -> Result<Option<String>, SlurmError> {
    let name = configuration()?.remove("MpiDefault");
    // Slurm 23.11 and later show `none` as "(null)".
    Ok(name.filter(|name| !["none", "(null)", ""].contains(&name.as_str())))
}

/// `None` if srun cannot tell.
pub fn knows_mpi_plugin(name: &str) -> Option<bool> {
    let mut srun = Command::new(programs::find("srun"));
    let output = srun.arg("--mpi=list").output().ok()?;
    // Some releases print the list as errors.
    let list = [output.stdout, output.stderr].concat();
    let list = String::from_utf8_lossy(&list);
    let mut names = list.split([' ', '\t', '\n', ',']);
    output.status.success().then(|| names.any(|it| it == name))
}

/// The ports that the site's firewall leaves open for srun, if it names any. Slurm is asked once.
pub fn port_range() -> Option<RangeInclusive<u16>> {
    static RANGE: OnceLock<Option<RangeInclusive<u16>>> = OnceLock::new();
    let find = || {
        let configuration = configuration().ok()?;
        let (first, last) = configuration.get("SrunPortRange")?.split_once('-')?;
        let first: u16 = first.parse().ok()?;
        (first > 0).then_some(first..=last.parse().ok()?)
    };
    RANGE.get_or_init(find).clone()
}

/// What a job has on each of its nodes, by name.
pub fn allotments(job: JobId) -> HashMap<String, Allotment> {
    let description = ask(&["scontrol", "--details", "show", "job", &job.to_string()]);
    parse_allotments(&description.unwrap_or_default())
}

/// Reads lines such as `Nodes=n[1-2] CPU_IDs=0-7 Mem=4000 GRES=gpu:a100:2(IDX:0,3),nic:1(IDX:0)`.
fn parse_allotments(description: &str) -> HashMap<String, Allotment> {
    let mut allotments = HashMap::new();
    for line in description.lines() {
        let field = |name: &str| {
            line.split_whitespace()
                .find_map(|field| field.strip_prefix(name))
        };
        let nodes = field("Nodes=").and_then(|list| hostlist_parser::parse(list).ok());
        let memory = field("Mem=").and_then(|mebibytes| mebibytes.parse().ok());
        let (Some(nodes), Some(mebibytes)) = (nodes, memory) else {
            continue;
        };
        let gpus = gpu_indices(field("GRES=").unwrap_or_default());
        for node in nodes {
            let gpus = gpus.clone();
            allotments.insert(node, Allotment { mebibytes, gpus });
        }
    }
    allotments
}

fn gpu_indices(gres: &str) -> Vec<u32> {
    let mut gpus = Vec::new();
    for entry in gres.split(')') {
        let Some((names, indices)) = entry.split_once("(IDX:") else {
            continue;
        };
        // Entries without indices end up before the name.
        let name = names.rsplit(',').next().unwrap_or_default();
        if name.starts_with("gpu:") {
            gpus.extend(numbers(indices).unwrap_or_default().into_iter().flatten());
        }
    }
    gpus
}

/// How many nodes an srun with these options would get. Nothing is queued.
pub fn nodes_for(options: &SlurmOptions) -> Option<u32> {
    let output = Command::new("timeout")
        .arg(TIMEOUT_SECONDS)
        .arg(programs::find("srun"))
        .arg("--test-only")
        .args(options.words())
        .stdin(Stdio::null())
        .output()
        .ok()?;
    let answer = String::from_utf8_lossy(&output.stderr);
    tracing::debug!(%answer, "asked where the job would run");
    let (_, rest) = answer.split_once(" on nodes ")?;
    let nodes = hostlist_parser::parse(rest.split(' ').next()?).ok()?;
    nodes.len().try_into().ok()
}

pub fn most_cpus_on_a_node() -> Option<u32> {
    ask(&["sinfo", "--noheader", "--exact", "--format=%c"])
        .ok()?
        .lines()
        .filter_map(|cpus| cpus.trim().parse().ok())
        .max()
}

/// What a running job was asked to have.
pub fn shape_of_job(job: JobId) -> JobShape {
    let mut options = SlurmOptions::default();
    if current_job() == Some(job) {
        options = variables::with_variables(&options, syntax::Command::Srun);
        // Slurm sets this for every step.
        if is_in_step() {
            options.take("ntasks");
        }
    }

    // A variable does not tell GPUs that were asked for from those that came with a whole node.
    let description =
        ask(&["scontrol", "--oneliner", "show", "job", &job.to_string()]).unwrap_or_default();
    let field = |name: &str| {
        let mut fields = description.split(' ');
        fields.find_map(|field| field.strip_prefix(name))
    };
    let lists = ["TresPerNode=", "TresPerJob=", "TresPerSocket="].map(field);
    options.push("gres", lists.map(Option::unwrap_or_default).join(","));
    if let Some(list) = field("TresPerTask=") {
        options.push("tres-per-task", list);
    }
    if let Some(cpus) = field("CPUs/Task=")
        && current_job() != Some(job)
    {
        options.push("cpus-per-task", cpus);
    }
    JobShape::of(&options)
}

/// Whether this process runs under srun, as opposed to in a batch script or salloc's shell.
pub fn is_in_step() -> bool {
    // A task has only the older name.
    let step = std::env::var("SLURM_STEP_ID").or_else(|_| std::env::var("SLURM_STEPID"));
    step.is_ok_and(|step| {
        step.parse::<u32>()
            .is_ok_and(|step| step < FIRST_SPECIAL_STEP)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_element_that_has_its_arrays_id_is_told_from_the_others() {
        let listing = "120 RUNNING\n12 SUSPENDED\n13 RUNNING";
        assert_eq!(line_of_job(listing, JobId(12)), Some("SUSPENDED"));
        assert_eq!(line_of_job(listing, JobId(1)), None);
    }

    #[test]
    fn each_nodes_memory_and_gpus_are_read_from_the_jobs_details() {
        let allotments = parse_allotments(
            "NumNodes=3 MinMemoryCPU=500M\n\
             Nodes=g[09-10] CPU_IDs=0-7 Mem=4000 GRES=nic:1(IDX:1),gpu:a100:3(IDX:0,2-3),fpga(CNT:2)\n\
             Nodes=c1 CPU_IDs=4 Mem=500 GRES=\n",
        );
        assert_eq!(
            allotments["g09"],
            Allotment {
                mebibytes: 4000,
                gpus: vec![0, 2, 3]
            }
        );
        assert_eq!(
            (&allotments["g10"], allotments.len()),
            (&allotments["g09"], 3)
        );
        assert_eq!(
            allotments["c1"],
            Allotment {
                mebibytes: 500,
                gpus: Vec::new()
            }
        );
    }
}
