//! Questions to Slurm, through its own commands. None of them is asked per task.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use hqt_core::ids::JobId;
use hqt_core::protocol::messages::Allotment;

use super::options::JobShape;
use crate::taskfile::values::{numbers, slurm_time};

/// Slurm's commands keep trying for minutes when the controller is down.
const TIMEOUT_SECONDS: &str = "20";

/// What the command printed, or its error.
pub fn ask(words: &[&str]) -> Result<String, String> {
    let mut command = Command::new("timeout");
    command
        .arg(TIMEOUT_SECONDS)
        .args(words)
        .stdin(Stdio::null());
    // The user's own defaults could hide jobs, or change the output.
    std::env::vars_os()
        .filter(|(name, _)| {
            ["SQUEUE_", "SCANCEL_", "SINFO_"]
                .iter()
                .any(|start| name.to_string_lossy().starts_with(start))
        })
        .for_each(|(name, _)| _ = command.env_remove(name));
    let output = command
        .output()
        .map_err(|error| format!("cannot run `timeout {}`: {error}", words[0]))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    match output.status.code() {
        Some(0) => Ok(text(&output.stdout)),
        Some(124) => Err(format!(
            "{} did not answer in {TIMEOUT_SECONDS} s",
            words[0]
        )),
        _ => Err(text(&output.stderr)),
    }
}

pub fn current_job() -> Option<JobId> {
    std::env::var("SLURM_JOB_ID").ok()?.parse().ok()
}

pub fn job_field(job: JobId, format: &str) -> Result<String, String> {
    ask(&[
        "squeue",
        "--noheader",
        "--states=all",
        &format!("--jobs={job}"),
        &format!("--format={format}"),
    ])
}

/// `None` if it has no limit.
pub fn time_left(job: JobId) -> Option<Duration> {
    let left = job_field(job, "%L").ok()?;
    // That is what squeue calls a time that has run out.
    if left == "INVALID" {
        Some(Duration::ZERO)
    } else {
        slurm_time(&left)
    }
}

pub fn has_run_out_of_time(job: JobId) -> bool {
    job_field(job, "%T %r")
        .is_ok_and(|state| state.contains("TIMEOUT") || state.contains("TimeLimit"))
}

/// What Slurm has to say of a job, such as `FAILED (NonZeroExitCode)`.
pub fn fate(job: JobId) -> String {
    job_field(job, "%T (%r)").unwrap_or_else(|error| error)
}

/// All of this user's jobs that are not over, each with the reason if it is pending.
pub fn queue() -> Result<HashMap<JobId, Option<String>>, String> {
    let listing = ask(&["squeue", "--noheader", "--all", "--me", "--format=%A %T %r"])?;
    let entry = |line: &str| {
        let (job, state) = line.split_once(' ')?;
        Some((
            job.parse().ok()?,
            state.strip_prefix("PENDING ").map(str::to_owned),
        ))
    };
    Ok(listing.lines().filter_map(entry).collect())
}

pub fn cancel(jobs: &[JobId]) -> Result<(), String> {
    let jobs: Vec<String> = jobs.iter().map(ToString::to_string).collect();
    if jobs.is_empty() {
        Ok(())
    } else {
        ask(&[
            vec!["scancel", "--quiet"],
            jobs.iter().map(String::as_str).collect(),
        ]
        .concat())
        .map(drop)
    }
}

/// Gives back all of a job's nodes but those that are `kept`.
pub fn shrink(job: JobId, kept: &[String]) -> Result<(), String> {
    // It leaves scripts in its working directory.
    let litter = tempfile::tempdir().map_err(|error| error.to_string())?;
    let (folder, job, nodes) = (
        format!("--chdir={}", litter.path().display()),
        format!("JobId={job}"),
        format!("NodeList={}", kept.join(",")),
    );
    ask(&["env", &folder, "scontrol", "update", &job, &nodes]).map(drop)
}

/// The controller's settings by name.
pub fn configuration() -> Result<HashMap<String, String>, String> {
    let setting = |line: &str| {
        line.split_once('=')
            .map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()))
    };
    Ok(ask(&["scontrol", "show", "config"])?
        .lines()
        .filter_map(setting)
        .collect())
}

/// The ports that the site's firewall leaves open for srun, if it names any. Slurm is asked once.
pub fn port_range() -> Option<RangeInclusive<u16>> {
    static RANGE: OnceLock<Option<RangeInclusive<u16>>> = OnceLock::new();
    let ask = || {
        let configuration = configuration().ok()?;
        let (first, last) = configuration.get("SrunPortRange")?.split_once('-')?;
        Some(first.parse().ok().filter(|&first| first > 0)?..=last.parse().ok()?)
    };
    RANGE.get_or_init(ask).clone()
}

/// What a job has on each of its nodes, by name.
pub fn allotments(job: JobId) -> HashMap<String, Allotment> {
    parse_allotments(
        &ask(&["scontrol", "--details", "show", "job", &job.to_string()]).unwrap_or_default(),
    )
}

/// Reads lines such as `Nodes=n[1-2] CPU_IDs=0-7 Mem=4000 GRES=gpu:a100:2(IDX:0,3),nic:1(IDX:0)`.
fn parse_allotments(description: &str) -> HashMap<String, Allotment> {
    let allotments = |line: &str| {
        let field = |name: &str| {
            line.split_whitespace()
                .find_map(|field| field.strip_prefix(name))
        };
        let resources = field("GRES=").unwrap_or_default().split(')');
        let gpus = resources
            .filter_map(|resource| resource.split_once("(IDX:"))
            .filter(|(name, _)| {
                name.rsplit(',')
                    .next()
                    .is_some_and(|name| name.starts_with("gpu:"))
            })
            .flat_map(|(_, indices)| numbers(indices).unwrap_or_default())
            .flatten();
        let allotment = Allotment {
            mebibytes: field("Mem=")?.parse().ok()?,
            gpus: gpus.collect(),
        };
        let nodes = hostlist_parser::parse(field("Nodes=")?).ok()?;
        Some(nodes.into_iter().map(move |node| (node, allotment.clone())))
    };
    description
        .lines()
        .filter_map(allotments)
        .flatten()
        .collect()
}

pub fn most_cpus_on_a_node() -> Option<u32> {
    ask(&["sinfo", "--noheader", "--exact", "--format=%c"])
        .ok()?
        .lines()
        .filter_map(|cpus| cpus.trim().parse().ok())
        .max()
}

/// What the job that this process is in was asked to have.
pub fn shape_of_current_job(job: JobId) -> JobShape {
    // A variable does not tell GPUs that were asked for from those that came with a whole node.
    let description =
        ask(&["scontrol", "--oneliner", "show", "job", &job.to_string()]).unwrap_or_default();
    let asked = |field: &str| {
        description
            .split(' ')
            .find_map(|entry| entry.strip_prefix(field))
            .filter(|list| list.contains("gpu"))
            .map(str::to_owned)
    };
    let variable =
        |name: &str| std::env::var(format!("SLURM_{}", name.to_uppercase().replace('-', "_"))).ok();
    JobShape::from_options(|name| match name {
        "gres" => asked("TresPerNode=")
            .or_else(|| asked("TresPerJob="))
            .or_else(|| asked("TresPerSocket=")),
        "tres-per-task" => asked("TresPerTask="),
        // Slurm sets the first for every job, and the second for every step.
        "tasks-per-node" => None,
        "ntasks" if is_in_step() => None,
        name => variable(name),
    })
}

/// Whether this process runs under srun, as opposed to in a batch script or salloc's shell.
pub fn is_in_step() -> bool {
    std::env::var("SLURM_STEP_ID")
        .is_ok_and(|step| step.parse::<u32>().is_ok_and(|step| step < 0xffff_fff0))
}

#[cfg(test)]
mod tests {
    use super::*;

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
