//! Asks Slurm what has become of a job or a step that a run names.

use std::sync::OnceLock;

use hqt_core::ids::JobId;
use hqt_core::rundir::epoch::{SlurmId, SlurmState};
use hqt_core::rundir::summary::{State, Summary};

use super::commands::{SlurmError, ask};

/// Readers must answer soon, even while the controller is down.
const TIMEOUT_SECONDS: &str = "8";

/// The states in which a job has no process left, and will not run again.
const OVER: [&str; 9] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
];

/// A job of another cluster is asked about there, since its number means another job here.
pub fn has_job(id: &SlurmId) -> SlurmState {
    let jobs = format!("--jobs={}", id.job);
    let mut options = match id.step {
        Some(_) => vec![&*jobs, "--steps", "--format=%i"],
        None => vec![
            &*jobs,
            "--states=all",
            "--Format=JobID:20,State:30,RestartCnt:12",
        ],
    };
    let other_cluster = id.cluster.as_deref().filter(|name| is_other_cluster(name));
    let clusters = other_cluster.map(|name| format!("--clusters={name}"));
    options.extend(clusters.as_deref());
    match (squeue(&options), id.step) {
        (Ok(listing), Some(step)) => parse_step(&listing, step),
        (Ok(listing), None) => parse_job(&listing, id.job),
        (Err(error), _) if error.is_unknown_job() => SlurmState::Gone,
        (Err(error), _) => {
            tracing::debug!(?id, %error, "squeue failed");
            SlurmState::Unknown
        }
    }
}

/// What Slurm says of a job that waits in the queue.
#[derive(Clone, Debug)]
pub struct Pending {
    pub reason: String,
    /// In the local time.
    pub start: Option<String>,
}

/// `None` unless the run waits for a job that Slurm has as pending.
pub fn pending(summary: &Summary) -> Option<Pending> {
    if summary.state != State::Starting {
        return None;
    }
    let job = summary.job?;
    let jobs = format!("--jobs={job}");
    let mut options = vec![&*jobs, "--states=PENDING", "--format=%S|%r"];
    let other_cluster = summary
        .cluster
        .as_deref()
        .filter(|name| is_other_cluster(name));
    let clusters = other_cluster.map(|name| format!("--clusters={name}"));
    options.extend(clusters.as_deref());
    let listing = squeue(&options).ok()?;
    let (start, reason) = listing.lines().find_map(|line| line.split_once('|'))?;
    Some(Pending {
        reason: reason.to_owned(),
        start: start
            .contains(|c: char| c.is_ascii_digit())
            .then(|| start.to_owned()),
    })
}

pub(super) fn squeue(options: &[&str]) -> Result<String, SlurmError> {
    let command = ["timeout", TIMEOUT_SECONDS, "squeue", "--noheader", "--all"];
    ask(&[&command, options].concat())
}

pub fn is_other_cluster(cluster: &str) -> bool {
    our_cluster().is_some_and(|ours| ours != cluster)
}

/// The cluster that Slurm's commands talk to. One filesystem often serves several.
pub fn our_cluster() -> Option<&'static String> {
    static NAME: OnceLock<Option<String>> = OnceLock::new();
    let find = || {
        if let Ok(name) = std::env::var("SLURM_CLUSTER_NAME") {
            return Some(name);
        }
        let settings = ask(&["timeout", TIMEOUT_SECONDS, "scontrol", "show", "config"]).ok()?;
        let line = settings
            .lines()
            .find(|line| line.starts_with("ClusterName"))?;
        Some(line.split_once('=')?.1.trim().to_owned())
    };
    NAME.get_or_init(find).as_ref()
}

/// Reads lines such as `12 RUNNING 0`. An array's own id brings a line for each of its elements.
fn parse_job(listing: &str, job: JobId) -> SlurmState {
    if listing.is_empty() {
        return SlurmState::Gone;
    }
    for line in listing.lines() {
        let fields: Vec<&str> = line.split_whitespace().collect();
        if let [id, state, restarts] = fields[..]
            && id.parse() == Ok(job)
            && let Ok(restarts) = restarts.parse()
        {
            return match state {
                "SUSPENDED" | "STOPPED" => SlurmState::Suspended { restarts },
                state if OVER.contains(&state) => SlurmState::Gone,
                _ => SlurmState::Present { restarts },
            };
        }
    }
    SlurmState::Unknown
}

/// Reads lines such as `12.0`, `12.batch` and `12_3.0`.
fn parse_step(listing: &str, step: u32) -> SlurmState {
    let suffix = format!(".{step}");
    if listing.lines().any(|line| line.trim().ends_with(&suffix)) {
        SlurmState::Present { restarts: 0 }
    } else {
        SlurmState::Gone
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_told_from_the_other_elements_of_its_array() {
        let listing = "13 RUNNING 0\n12 TIMEOUT 0\n14 SUSPENDED 2\n15 COMPLETING 1";
        let state = |job| parse_job(listing, JobId(job));
        assert_eq!(state(12), SlurmState::Gone);
        assert_eq!(state(14), SlurmState::Suspended { restarts: 2 });
        assert_eq!(state(15), SlurmState::Present { restarts: 1 });
    }

    #[test]
    fn a_listing_that_is_not_understood_proves_nothing() {
        assert_eq!(
            parse_job("Maintenance on Monday", JobId(12)),
            SlurmState::Unknown
        );
    }

    #[test]
    fn a_step_is_found_by_its_whole_number() {
        let listing = "12_3.batch\n12_3.10";
        assert_eq!(parse_step(listing, 10), SlurmState::Present { restarts: 0 });
        assert_eq!(parse_step(listing, 0), SlurmState::Gone);
    }
}
