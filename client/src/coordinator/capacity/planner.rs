//! Decides whether a pool should submit another job.
//!
//! The tasks that are ready would fill some number of allocations. Those that are on their way are
//! taken off that, and another is submitted if enough is left over and the user's limits allow it.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use hqt_core::ids::JobId;
use hqt_core::task::Resources;

use crate::coordinator::ending::{PoolFailure, Setback, Utilization};
use crate::coordinator::input::{QueueEntry, SubmitError};
use crate::coordinator::settings::PoolLimits;
use crate::coordinator::status::PoolWait;

/// This many allocations in a row that are rejected or achieve nothing stop the run.
const MAX_FAILURES: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_secs(2);
const LONGEST_DELAY: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
enum Stage {
    /// With Slurm's reason, once known.
    Queued(Option<String>),
    /// Slurm has started it, and its executors are not all up yet.
    Starting,
    Working,
    /// Its executors are gone, but it still counts for Slurm.
    Ending,
}

#[derive(Debug)]
pub struct Planner {
    limits: PoolLimits,
    /// What one allocation has in all: an estimate, until one has been seen.
    size: Resources,
    is_size_known: bool,
    jobs: BTreeMap<JobId, Stage>,
    failures: u32,
    last_setback: Option<Setback>,
    delay: Duration,
    not_before: Duration,
}

impl Planner {
    pub fn new(limits: PoolLimits, estimate: Resources) -> Self {
        Self {
            limits,
            size: estimate,
            is_size_known: false,
            jobs: BTreeMap::new(),
            failures: 0,
            last_setback: None,
            delay: Duration::ZERO,
            not_before: Duration::ZERO,
        }
    }

    /// The jobs whose executors have not come up.
    pub fn pending(&self) -> Vec<JobId> {
        let mut pending = Vec::new();
        for (&job, stage) in &self.jobs {
            if matches!(stage, Stage::Queued(_) | Stage::Starting) {
                pending.push(job);
            }
        }
        pending
    }

    /// Whether only Slurm can tell how some job is doing.
    pub fn needs_news(&self) -> bool {
        self.jobs.values().any(|stage| *stage != Stage::Working)
    }

    /// Whether no job works, or ever will.
    pub fn is_all_over(&self) -> bool {
        self.jobs.values().all(|stage| *stage == Stage::Ending)
    }

    pub fn submitted(&mut self, outcome: Result<JobId, SubmitError>, now: Duration) {
        match outcome {
            Ok(job) => {
                self.jobs.entry(job).or_insert(Stage::Queued(None));
                if self.failures == 0 {
                    self.delay = Duration::ZERO;
                }
            }
            Err(SubmitError::NotNow(cause)) => self.back_off(Setback::NotSubmitted(cause), now),
            Err(SubmitError::Rejected(cause)) => self.failed(Setback::NotSubmitted(cause), now),
        }
    }

    pub fn failed(&mut self, setback: Setback, now: Duration) {
        self.failures += 1;
        self.back_off(setback, now);
    }

    fn back_off(&mut self, setback: Setback, now: Duration) {
        self.delay = (self.delay * 2).clamp(FIRST_DELAY, LONGEST_DELAY);
        self.not_before = now + self.delay;
        self.last_setback = Some(setback);
    }

    /// A job has done some work, so the earlier failures were passing ones.
    pub fn succeeded(&mut self) {
        self.failures = 0;
        self.delay = Duration::ZERO;
        self.not_before = Duration::ZERO;
    }

    /// Takes Slurm's list of the user's jobs. Returns those that have gone without ever coming up.
    pub fn listed(&mut self, queue: &HashMap<JobId, QueueEntry>) -> Vec<JobId> {
        let mut vanished = Vec::new();
        self.jobs.retain(|&job, stage| {
            match (&stage, queue.get(&job)) {
                (Stage::Working, _) | (Stage::Ending, Some(_)) => {}
                (Stage::Ending, None) => return false,
                (_, None) => {
                    vanished.push(job);
                    return false;
                }
                (_, Some(QueueEntry::Pending(reason))) => *stage = Stage::Queued(reason.clone()),
                (_, Some(QueueEntry::Started)) => *stage = Stage::Starting,
            }
            true
        });
        vanished
    }

    pub fn came_up(&mut self, job: JobId, size: Resources) {
        self.jobs.insert(job, Stage::Working);
        self.size = size;
        self.is_size_known = true;
    }

    /// The job's executors have gone. Returns false if its end had been noted already.
    pub fn ended(&mut self, job: JobId) -> bool {
        match self.jobs.get_mut(&job) {
            Some(stage) => std::mem::replace(stage, Stage::Ending) != Stage::Ending,
            None => false,
        }
    }

    /// Why no job should be submitted now, if so. `backlog` is what the tasks that could start now
    /// would take in all.
    pub fn reason_to_wait(&self, backlog: &Resources, now: Duration) -> Option<PoolWait> {
        let wanted = self.allocations_filled_by(backlog);
        let unserved = wanted - self.pending().len() as f64;
        let mut queued = 0;
        let mut slurms_reason = None;
        for stage in self.jobs.values() {
            if let Stage::Queued(reason) = stage {
                queued += 1;
                slurms_reason = slurms_reason.or_else(|| reason.clone());
            }
        }

        if self.failures >= MAX_FAILURES {
            Some(PoolWait::Failed(PoolFailure {
                count: MAX_FAILURES,
                last: self.last_setback.clone()?,
            }))
        } else if wanted <= 0.0 {
            Some(PoolWait::NoTaskIsReady)
        } else if unserved <= 0.0 {
            Some(PoolWait::EnoughAreQueued(slurms_reason))
        } else if self.jobs.len() as u32 >= self.limits.allocations {
            Some(PoolWait::AllAreSubmitted(
                self.limits.allocations,
                slurms_reason,
            ))
        } else if queued >= self.limits.max_queued {
            Some(PoolWait::QueueIsFull(self.limits.max_queued, slurms_reason))
        } else if unserved < self.limits.min_utilization {
            Some(PoolWait::Underused(Utilization {
                expected: unserved,
                minimum: self.limits.min_utilization,
            }))
        } else if now < self.not_before {
            self.last_setback.clone().map(PoolWait::BackingOff)
        } else {
            None
        }
    }

    /// By whichever of CPUs, GPUs and memory runs out first.
    fn allocations_filled_by(&self, backlog: &Resources) -> f64 {
        let ratio = |need: u64, size: u64| {
            if size == 0 {
                0.0
            } else {
                need as f64 / size as f64
            }
        };
        let by_cpus = ratio(backlog.cpus.into(), self.size.cpus.into());
        let by_memory = ratio(backlog.memory, self.size.memory);
        let by_gpus = if self.is_size_known || backlog.gpus.0 == 0 {
            ratio(backlog.gpus.0.into(), self.size.gpus.0.into())
        } else {
            // The estimate has no GPUs, so one allocation is asked for to see.
            1.0
        };
        by_cpus.max(by_memory).max(by_gpus)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::coordinator::input::ErrorText;

    fn cpus(cpus: u32) -> Resources {
        Resources {
            cpus,
            ..Resources::default()
        }
    }

    /// For allocations of 10 CPUs.
    fn planner(allocations: u32, max_queued: u32, min_utilization: f64) -> Planner {
        let limits = PoolLimits {
            widths: crate::slurm::shape::Widths { fewest: 1, most: 1 },
            allocations,
            max_queued,
            min_utilization,
        };
        Planner::new(limits, cpus(10))
    }

    /// How many jobs it submits, and why no more.
    fn submit_all(planner: &mut Planner, backlog: u32, first_job: u32) -> (u32, PoolWait) {
        let mut count = 0;
        loop {
            if let Some(reason) = planner.reason_to_wait(&cpus(backlog), Duration::ZERO) {
                return (count, reason);
            }
            planner.submitted(Ok(JobId(first_job + count)), Duration::ZERO);
            count += 1;
        }
    }

    #[test]
    fn it_submits_what_the_work_can_use_within_both_limits() {
        assert_eq!(submit_all(&mut planner(200, 100, 0.0), 21, 0).0, 3);

        let (count, reason) = submit_all(&mut planner(200, 100, 0.5), 24, 0);
        assert_eq!(count, 2);
        let PoolWait::Underused(utilization) = reason else {
            panic!("{reason:?}");
        };
        assert_eq!((utilization.expected * 100.0).round(), 40.0);
        assert_eq!(utilization.minimum, 0.5);

        let mut planner = planner(101, 100, 0.0);
        assert_eq!(submit_all(&mut planner, 9999, 0).0, 100);
        for job in 0..5 {
            planner.came_up(JobId(job), cpus(10));
        }
        assert_eq!(submit_all(&mut planner, 9999, 100).0, 1);
    }

    #[test]
    fn a_limit_means_wait_and_repeated_failure_means_stop() {
        let mut planner = planner(2, 2, 0.0);
        let later = Duration::from_secs(3600);
        let setback = Setback::NotSubmitted(ErrorText::of("no"));

        for _ in 0..50 {
            planner.submitted(
                Err(SubmitError::NotNow(ErrorText::of("no"))),
                Duration::ZERO,
            );
        }
        assert_eq!(
            planner.reason_to_wait(&cpus(1), Duration::ZERO),
            Some(PoolWait::BackingOff(setback.clone()))
        );
        assert_eq!(planner.reason_to_wait(&cpus(1), later), None);

        for _ in 0..3 {
            planner.submitted(
                Err(SubmitError::Rejected(ErrorText::of("no"))),
                Duration::ZERO,
            );
        }
        let failure = PoolFailure {
            count: 3,
            last: setback,
        };
        assert_eq!(
            planner.reason_to_wait(&cpus(1), later),
            Some(PoolWait::Failed(failure))
        );
        assert!(planner.is_all_over());
    }
}
