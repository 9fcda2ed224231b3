//! Carries out the planner's verdicts with sbatch, squeue and scancel, one call at a time.

use std::path::PathBuf;
use std::time::Duration;

use hqt_core::ids::JobId;
use hqt_core::paths::path_bytes;
use hqt_core::rundir::layout::{ALLOCATIONS_LOG, RunDir};
use hqt_core::task::Resources;

use super::event::{Event, Events};
use crate::slurm::allocations::{Planner, PoolLimits};
use crate::slurm::commands as slurm;
use crate::slurm::options::SlurmOptions;
use crate::slurm::sbatch::Job;

/// Slurm is asked about the jobs soon after a change, and less and less often while there is none.
const FIRST_POLL: Duration = Duration::from_secs(2);
const SLOWEST_POLL: Duration = Duration::from_secs(60);

pub struct Pool {
    pub planner: Planner,
    /// What one node of an allocation has, once that is known.
    pub node_shape: Option<Resources>,
    /// How long an allocation lasts, if it has been asked and has a limit.
    pub length: Option<Duration>,
    /// Why nothing is being submitted.
    pub reason: Option<String>,
    /// A call to Slurm is under way.
    pub is_busy: bool,
    options: SlurmOptions,
    program: PathBuf,
    run: RunDir,
    last_change: Duration,
    last_poll: Duration,
}

impl Pool {
    pub fn new(options: SlurmOptions, limits: PoolLimits, program: PathBuf, run: RunDir) -> Self {
        let nodes = options.number("nodes").unwrap_or(1);
        let ranks = options.number("ntasks").or(options
            .number("ntasks-per-node")
            .map(|each| each.saturating_mul(nodes)));
        let cpus = match (
            ranks,
            options
                .has("exclusive")
                .then(slurm::most_cpus_on_a_node)
                .flatten(),
        ) {
            (None, Some(each)) => nodes.saturating_mul(each),
            _ => ranks
                .unwrap_or(nodes)
                .saturating_mul(options.number("cpus-per-task").unwrap_or(1)),
        };
        let planner = Planner::new(
            limits,
            Resources {
                cpus: cpus.max(1),
                ..Resources::default()
            },
        );
        Self {
            planner,
            node_shape: None,
            length: None,
            reason: None,
            is_busy: false,
            options,
            program,
            run,
            last_change: Duration::ZERO,
            last_poll: Duration::ZERO,
        }
    }

    fn call(&mut self, events: &Events, work: impl FnOnce() -> Event + Send + 'static) {
        let events = events.clone();
        self.is_busy = std::thread::Builder::new()
            .name("slurm".into())
            .spawn(move || events.blocking_send(work()).is_ok())
            .is_ok();
    }

    /// The job joins the run only while the coordinator of `epoch` lives.
    pub fn submit(&mut self, epoch: u32, events: &Events, now: Duration) {
        let (program, options, run) =
            (self.program.clone(), self.options.clone(), self.run.clone());
        self.changed(now);
        self.call(events, move || {
            let log = [
                b"--output=",
                path_bytes(&run.file(ALLOCATIONS_LOG)).as_slice(),
            ]
            .concat()
            .into();
            let arguments = vec![
                "join".into(),
                path_bytes(&run.path),
                format!("--epoch={epoch}").into(),
            ];
            let defaults = vec![log, "--open-mode=append".into(), "--no-requeue".into()];
            Event::Submitted(
                Job {
                    program: &program,
                    arguments,
                    defaults,
                    options: &options,
                    is_successor: slurm::current_job().is_some(),
                }
                .submit(),
            )
        });
    }

    pub fn changed(&mut self, now: Duration) {
        (self.last_change, self.last_poll) =
            (now, self.last_poll.max(now.saturating_sub(FIRST_POLL / 2)));
    }

    pub fn poll_if_due(&mut self, events: &Events, now: Duration) {
        let interval = (now.saturating_sub(self.last_change) / 4).clamp(FIRST_POLL, SLOWEST_POLL);
        if !self.is_busy && self.planner.needs_news() && now >= self.last_poll + interval {
            self.last_poll = now;
            self.call(events, || Event::Listed(slurm::queue()));
        }
    }

    /// What Slurm and the job itself have to say about a job that achieved nothing.
    pub fn error(&self, job: JobId) -> String {
        let log = std::fs::read(self.run.file(ALLOCATIONS_LOG)).unwrap_or_default();
        let stderr_tail =
            String::from_utf8_lossy(&log[log.len().saturating_sub(2000)..]).into_owned();
        format!(
            "job {job} ended as {} before any task did{}",
            slurm::fate(job),
            crate::view::words::quoted(&stderr_tail, 3, "    ")
        )
    }
}
