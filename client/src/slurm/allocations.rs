//! Decides when a pool of allocations should grow. It is told what Slurm has said, and asks nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use hqt_core::ids::JobId;
use hqt_core::task::Resources;

use super::sbatch::Refusal;

/// This many allocations in a row that are refused or achieve nothing stop the run.
const MAX_FAILURES: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_secs(2);
const LONGEST_DELAY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct PoolLimits {
    pub allocations: u32,
    pub max_queued: u32,
    pub min_utilization: f64,
}

#[derive(Clone, Debug, PartialEq)]
enum Stage {
    /// With Slurm's reason, once known.
    Queued(Option<String>),
    /// Slurm has started it, and no executor of it is up yet.
    Starting,
    Working,
    /// Its executors are gone, but it still counts for Slurm.
    Ending,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Submit,
    /// Submit nothing now, for this reason.
    Wait(String),
    /// Submit nothing ever again, for this reason.
    GiveUp(String),
}

#[derive(Debug)]
pub struct Planner {
    limits: PoolLimits,
    /// What one allocation has in all: a guess, until one has been seen.
    size: Resources,
    size_is_known: bool,
    jobs: BTreeMap<JobId, Stage>,
    failures: u32,
    last_error: String,
    delay: Duration,
    not_before: Duration,
}

impl Planner {
    pub fn new(limits: PoolLimits, guess: Resources) -> Self {
        let (jobs, last_error, delay, not_before) = Default::default();
        Self {
            limits,
            size: guess,
            size_is_known: false,
            jobs,
            failures: 0,
            last_error,
            delay,
            not_before,
        }
    }

    /// The jobs whose executors have not come up.
    pub fn pending(&self) -> Vec<JobId> {
        self.jobs
            .iter()
            .filter(|(_, stage)| matches!(stage, Stage::Queued(_) | Stage::Starting))
            .map(|(&job, _)| job)
            .collect()
    }

    /// Whether only Slurm can tell how some job is doing.
    pub fn needs_news(&self) -> bool {
        self.jobs.values().any(|stage| *stage != Stage::Working)
    }

    pub fn submitted(&mut self, outcome: Result<JobId, Refusal>, now: Duration) {
        match outcome {
            Ok(job) => {
                self.jobs.entry(job).or_insert(Stage::Queued(None));
                self.delay = if self.failures == 0 {
                    Duration::ZERO
                } else {
                    self.delay
                };
            }
            Err(refusal) => self.back_off(refusal.message, !refusal.is_limit, now),
        }
    }

    fn back_off(&mut self, error: String, is_failure: bool, now: Duration) {
        self.failures += u32::from(is_failure);
        self.delay = (self.delay * 2).clamp(FIRST_DELAY, LONGEST_DELAY);
        (self.last_error, self.not_before) = (error, now + self.delay);
    }

    /// `state` tells whether Slurm still has a job, and why it is pending if it is. Returns the
    /// jobs that have gone without ever coming up.
    pub fn listed(&mut self, state: impl Fn(JobId) -> Option<Option<String>>) -> Vec<JobId> {
        let mut vanished = Vec::new();
        self.jobs.retain(|&job, stage| {
            match (&stage, state(job)) {
                (Stage::Working, _) | (Stage::Ending, Some(_)) => {}
                (Stage::Ending, None) => return false,
                (_, None) => {
                    vanished.push(job);
                    return false;
                }
                (_, Some(reason)) => {
                    *stage = reason.map_or(Stage::Starting, |reason| Stage::Queued(Some(reason)))
                }
            }
            true
        });
        vanished
    }

    pub fn came_up(&mut self, job: JobId, size: Resources) {
        self.jobs.insert(job, Stage::Working);
        (self.size, self.size_is_known) = (size, true);
    }

    /// A job is over, with a `error` if it achieved nothing.
    pub fn ended(&mut self, job: JobId, error: Option<String>, now: Duration) {
        self.jobs
            .entry(job)
            .and_modify(|stage| *stage = Stage::Ending);
        match error {
            Some(error) => self.back_off(error, true, now),
            None => (self.failures, self.delay, self.not_before) = (0, Duration::ZERO, now),
        }
    }

    /// `backlog` is what the tasks that could start now would take in all.
    pub fn verdict(&self, backlog: Resources, more_may_come: bool, now: Duration) -> Verdict {
        let ratio = |need: u64, size: u64| {
            if size == 0 {
                0.0
            } else {
                need as f64 / size as f64
            }
        };
        let gpus = match ratio(backlog.gpus.0.into(), self.size.gpus.0.into()) {
            _ if !self.size_is_known && backlog.gpus.0 > 0 => 1.0,
            ratio => ratio,
        };
        let wanted = ratio(backlog.cpus.into(), self.size.cpus.into())
            .max(gpus)
            .max(ratio(backlog.memory, self.size.memory));
        let unserved = wanted - self.pending().len() as f64;
        let queued: Vec<&Stage> = self
            .jobs
            .values()
            .filter(|stage| matches!(stage, Stage::Queued(_)))
            .collect();
        let why_queued = queued.iter().find_map(|stage| {
            if let Stage::Queued(Some(reason)) = stage
                && reason != "None"
            {
                Some(format!("; Slurm's reason is {reason}"))
            } else {
                None
            }
        });
        let is_all_over = self.jobs.values().all(|stage| *stage == Stage::Ending);

        Verdict::Wait(if self.failures >= MAX_FAILURES {
            let reason = format!(
                "{MAX_FAILURES} allocations in a row have failed. The last: {}",
                self.last_error
            );
            if is_all_over {
                return Verdict::GiveUp(reason);
            }
            reason
        } else if wanted <= 0.0 {
            "no task is ready for another allocation".to_owned()
        } else if unserved <= 0.0 {
            format!(
                "the allocations that are queued are enough for the tasks that are ready{}",
                why_queued.unwrap_or_default()
            )
        } else if self.jobs.len() as u32 >= self.limits.allocations {
            format!(
                "all {} allocations of --allocations are submitted{}",
                self.limits.allocations,
                why_queued.unwrap_or_default()
            )
        } else if queued.len() as u32 >= self.limits.max_queued {
            format!(
                "--max-queued allows no more than {} in the queue{}",
                self.limits.max_queued,
                why_queued.unwrap_or_default()
            )
        } else if unserved < self.limits.min_utilization {
            let reason = format!(
                "the tasks that are ready would fill {:.0}% of an allocation, and --min-utilization is {}",
                unserved * 100.0,
                self.limits.min_utilization
            );
            if is_all_over && !more_may_come {
                return Verdict::GiveUp(reason);
            }
            reason
        } else if now < self.not_before {
            format!("waiting to try again after: {}", self.last_error)
        } else {
            return Verdict::Submit;
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus(cpus: u32) -> Resources {
        Resources {
            cpus,
            ..Resources::default()
        }
    }

    fn planner(allocations: u32, max_queued: u32, min_utilization: f64) -> Planner {
        Planner::new(
            PoolLimits {
                allocations,
                max_queued,
                min_utilization,
            },
            cpus(10),
        )
    }

    fn submit_all(planner: &mut Planner, backlog: u32, first_job: u32) -> (u32, String) {
        for job in first_job.. {
            match planner.verdict(cpus(backlog), true, Duration::ZERO) {
                Verdict::Submit => planner.submitted(Ok(JobId(job)), Duration::ZERO),
                Verdict::Wait(reason) | Verdict::GiveUp(reason) => {
                    return (job - first_job, reason);
                }
            }
        }
        unreachable!()
    }

    #[test]
    fn it_submits_what_the_work_can_use_within_both_limits() {
        assert_eq!(submit_all(&mut planner(200, 100, 0.0), 21, 0).0, 3);
        assert_eq!(submit_all(&mut planner(200, 100, 0.5), 24, 0), (2, "the tasks that are ready would fill 40% of an allocation, and --min-utilization is 0.5".into()));
        let mut planner = planner(101, 100, 0.0);
        assert_eq!(submit_all(&mut planner, 9999, 0).0, 100);
        (0..5).for_each(|job| planner.came_up(JobId(job), cpus(10)));
        assert_eq!(submit_all(&mut planner, 9999, 100).0, 1);
    }

    #[test]
    fn a_limit_means_wait_and_repeated_failure_means_stop() {
        let (mut planner, later) = (planner(2, 2, 0.0), Duration::from_secs(3600));
        let refuse = |planner: &mut Planner, is_limit| {
            planner.submitted(
                Err(Refusal {
                    message: "no".into(),
                    is_limit,
                }),
                Duration::ZERO,
            )
        };
        (0..50).for_each(|_| refuse(&mut planner, true));
        assert_eq!(
            planner.verdict(cpus(1), false, Duration::ZERO),
            Verdict::Wait("waiting to try again after: no".into())
        );
        assert_eq!(planner.verdict(cpus(1), false, later), Verdict::Submit);
        (0..3).for_each(|_| refuse(&mut planner, false));
        assert_eq!(
            planner.verdict(cpus(1), false, later),
            Verdict::GiveUp("3 allocations in a row have failed. The last: no".into())
        );
    }
}
