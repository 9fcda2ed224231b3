//! Puts a coordinator's questions and orders to Slurm's commands. Each may take 20 s or more.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use hqt_core::ids::JobId;
use hqt_core::paths::path_bytes;
use hqt_core::rundir::layout::{ALLOCATIONS_LOG, RunDir};
use hqt_slurm_syntax::Command;
use parking_lot::Mutex;

use crate::coordinator::action::SlurmCall;
use crate::coordinator::input::{
    ErrorText, JobAnswer, JobFate, JobState, PoolAnswer, QueueEntry, SlurmAnswer, SubmitError,
};
use crate::logging;
use crate::slurm::commands::{self as slurm, SlurmError};
use crate::slurm::options::SlurmOptions;
use crate::slurm::programs;
use crate::slurm::sbatch::{Job, Queued, Submission, WAIT_VARIABLE};
use crate::slurm::variables::InputVariables;

const LOG_TAIL_BYTES: u64 = 2000;
/// A run cannot end while it is submitting a job, so a site's wrapper must not hang for ever.
const SBATCH_TIMEOUT: Duration = Duration::from_secs(120);

pub struct SlurmCalls {
    pub run: RunDir,
    pub epoch: u32,
    /// This program's path, for other nodes.
    pub program: PathBuf,
    /// Those of each job of a pool.
    pub pool_options: SlurmOptions,
    /// Of the pool's next job.
    pub submission: Mutex<Submission>,
}

impl SlurmCalls {
    pub fn make(&self, call: SlurmCall) -> SlurmAnswer {
        match call {
            SlurmCall::State(job) => SlurmAnswer::Job(job, JobAnswer::State(job_state(job))),
            SlurmCall::TimeLeft(job) => {
                let time_left = slurm::time_left(job).map_err(ErrorText::of);
                SlurmAnswer::Job(job, JobAnswer::TimeLeft(time_left))
            }
            SlurmCall::Allotments(job) => {
                SlurmAnswer::Job(job, JobAnswer::Allotments(slurm::allotments(job)))
            }
            SlurmCall::Submit { nodes, excluded } => {
                SlurmAnswer::Pool(PoolAnswer::Submitted(self.submit(nodes, excluded)))
            }
            SlurmCall::Queue => {
                SlurmAnswer::Pool(PoolAnswer::Queue(queue().map_err(ErrorText::of)))
            }
            SlurmCall::Fate(job) => SlurmAnswer::Pool(PoolAnswer::Fate(JobFate {
                job,
                state: slurm::fate(job),
                log_tail: self.log_tail().unwrap_or_default(),
            })),
            SlurmCall::Shrink(job, mut kept) => {
                let own_node = hqt_executor::node::name();
                if slurm::current_job().is_some() && !kept.contains(&own_node) {
                    kept.push(own_node);
                }
                SlurmAnswer::Shrunk(slurm::shrink(job, &kept).map_err(ErrorText::of))
            }
            SlurmCall::Cancel(jobs) => {
                let result = slurm::cancel(&jobs).map_err(ErrorText::of);
                SlurmAnswer::Cancelled(jobs, result)
            }
        }
    }

    /// The job joins the run only while the coordinator of this epoch lives.
    fn submit(&self, nodes: Option<u32>, mut excluded: Vec<String>) -> Result<JobId, SubmitError> {
        let mut options = self.pool_options.clone();
        if let Some(nodes) = nodes {
            options.push("nodes", nodes.to_string());
        }
        // If the user's list cannot be read, it stays as it is, for sbatch to say so.
        if !excluded.is_empty()
            && let Ok(users) = users_exclusions(&options)
        {
            excluded.extend(users);
            options.push("exclude", excluded.join(","));
        }
        let log = path_bytes(&self.run.file(ALLOCATIONS_LOG));
        let job = Job {
            program: &self.program,
            arguments: vec![
                "join".into(),
                path_bytes(&self.run.path),
                format!("--epoch={}", self.epoch).into(),
            ],
            defaults: vec![
                [b"--output=", log.as_slice()].concat().into(),
                "--open-mode=append".into(),
                "--no-requeue".into(),
            ],
            options: &options,
            variables: &InputVariables::of_this_process(Command::Sbatch).without(WAIT_VARIABLE),
        };
        let mut submission = self.submission.lock();
        match job.submit_within(SBATCH_TIMEOUT, &mut submission) {
            Ok(queued) => {
                *submission = Submission::new();
                follow_to_cluster(queued)
            }
            Err(refusal) if refusal.is_temporary() => {
                Err(SubmitError::NotNow(ErrorText(refusal.message)))
            }
            Err(refusal) => Err(SubmitError::Rejected(ErrorText(refusal.message))),
        }
    }

    /// The end of what the pool's jobs have printed, without the events of `-v`.
    fn log_tail(&self) -> io::Result<String> {
        let mut log = File::open(self.run.file(ALLOCATIONS_LOG))?;
        let length = log.metadata()?.len();
        log.seek(SeekFrom::Start(length.saturating_sub(LOG_TAIL_BYTES)))?;
        let mut tail = Vec::new();
        log.take(LOG_TAIL_BYTES).read_to_end(&mut tail)?;
        let tail = String::from_utf8_lossy(&tail);
        let lines: Vec<&str> = tail
            .lines()
            .filter(|line| !logging::is_event(line))
            .collect();
        Ok(lines.join("\n"))
    }
}

/// With a slash, `--exclude` names a file of nodes.
fn users_exclusions(options: &SlurmOptions) -> std::io::Result<Vec<String>> {
    let mut list = options
        .value("exclude")
        .map(ToString::to_string)
        .unwrap_or_default();
    if list.contains('/') {
        list = std::fs::read_to_string(&list)?;
    }
    let lines = list.lines().filter_map(|line| line.split('#').next());
    let names = lines.flat_map(str::split_whitespace);
    Ok(names.map(str::to_owned).collect())
}

/// A site's wrapper or filter may send a job to another cluster, where its number means another job.
/// All of a pool's jobs must be on the cluster of its first.
fn follow_to_cluster(queued: Queued) -> Result<JobId, SubmitError> {
    let Queued { job, cluster, .. } = queued;
    let chosen = programs::turn_to_cluster(cluster.clone());
    // Where Slurm has named no cluster, it has obeyed the options.
    if cluster.is_none() || chosen == cluster.as_ref() {
        return Ok(job);
    }
    // It exits by itself if it starts after the run.
    let cluster = cluster.unwrap_or_default();
    Err(SubmitError::Rejected(ErrorText(format!(
        "job {job} went to another cluster than the first: {cluster}. Name one with --clusters"
    ))))
}

/// Where it is not certain that a job's processes are gone, its executors' leases must decide. That
/// is so after a node's failure, and for a job that this cluster does not know.
fn job_state(job: JobId) -> Result<JobState, ErrorText> {
    let state = match slurm::job_field(job, "%T") {
        Ok(state) => state,
        Err(error) if error.is_unknown_job() => return Ok(JobState::Running),
        Err(error) => return Err(ErrorText::of(error)),
    };
    Ok(match state.as_str() {
        "SUSPENDED" | "STOPPED" => JobState::Suspended,
        "COMPLETED" | "FAILED" | "CANCELLED" | "TIMEOUT" | "PREEMPTED" | "OUT_OF_MEMORY" => {
            JobState::Over
        }
        _ => JobState::Running,
    })
}

fn queue() -> Result<HashMap<JobId, QueueEntry>, SlurmError> {
    let mut entries = HashMap::new();
    for (job, reason_if_pending) in slurm::queue()? {
        let entry = match reason_if_pending {
            Some(reason) if reason == "None" => QueueEntry::Pending(None),
            Some(reason) => QueueEntry::Pending(Some(reason)),
            None => QueueEntry::Started,
        };
        entries.insert(job, entry);
    }
    Ok(entries)
}
