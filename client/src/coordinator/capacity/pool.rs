//! The jobs of `--allocations`: submits them as the planner says, and follows them in the queue.
//!
//! One call to Slurm is under way at a time, so that no list of jobs can predate a submission.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use hqt_core::ids::JobId;
use hqt_core::task::Resources;

use super::broken::BrokenNodes;
use super::planner::Planner;
use crate::coordinator::action::SlurmCall;
use crate::coordinator::ending::{Halt, Setback};
use crate::coordinator::input::{ErrorText, PoolAnswer, QueueEntry, SubmitError};
use crate::coordinator::members::Arrival;
use crate::coordinator::notice::Notice;
use crate::coordinator::settings::PoolLimits;
use crate::coordinator::status::PoolWait;
use crate::coordinator::turn::Turn;
use crate::scheduler::{Backlog, Prospect, Scheduler};
use crate::slurm::shape::Widths;

/// Slurm is asked about the jobs soon after a change, and less and less often while there is none.
const FASTEST_POLL: Duration = Duration::from_secs(2);
const SLOWEST_POLL: Duration = Duration::from_secs(60);

/// What the rest of the run means for the pool.
#[derive(Clone, Copy)]
pub struct Demand {
    pub is_paused: bool,
    /// A disk keeps tasks from being handed out, so a node may idle though there is work for it.
    pub is_held_up: bool,
    /// Tasks may yet be added.
    pub is_open: bool,
}

pub struct Pool {
    planner: Planner,
    /// What a new allocation offers, once one has been seen.
    prospect: Option<Prospect>,
    widths: Widths,
    /// The nodes that the submission under way asks for, if those are more than the options give.
    widened_to: Option<u32>,
    /// The same for each job that has not ended.
    widened_jobs: BTreeMap<JobId, u32>,
    /// Why Slurm has refused a job wider than `widths` allows.
    refusal: Option<String>,
    broken: BrokenNodes,
    wait: Option<PoolWait>,
    is_asking: bool,
    /// Jobs that have achieved nothing, about which Slurm is yet to be asked.
    failed_jobs: VecDeque<JobId>,
    last_change: Duration,
    last_poll: Duration,
}

fn is_about_width(reason: &str) -> bool {
    matches!(reason, "PartitionNodeLimit" | "PartitionConfig")
        || reason.ends_with("MaxNodePerJobLimit")
}

impl Pool {
    pub fn new(limits: PoolLimits, estimate: Resources) -> Self {
        Self {
            planner: Planner::new(limits, estimate),
            prospect: None,
            widths: limits.widths,
            widened_to: None,
            widened_jobs: BTreeMap::new(),
            refusal: None,
            broken: BrokenNodes::default(),
            wait: None,
            is_asking: false,
            failed_jobs: VecDeque::new(),
            last_change: Duration::ZERO,
            last_poll: Duration::ZERO,
        }
    }

    pub fn prospect(&self) -> Option<&Prospect> {
        self.prospect.as_ref()
    }

    /// Why nothing is being submitted.
    pub fn wait(&self) -> Option<&PoolWait> {
        self.wait.as_ref()
    }

    /// Whether it has no job, and no task that is left could use one.
    pub fn is_spent(&self, scheduler: &Scheduler) -> bool {
        self.planner.is_all_over() && !self.is_asking && self.backlog(scheduler).tasks == 0
    }

    /// Whether a job for tasks of this `width` would have more nodes than `job` has asked for.
    pub fn widens(&self, job: JobId, width: u32) -> bool {
        let asked = self.widened_jobs.get(&job).unwrap_or(&self.widths.fewest);
        width.min(self.widths.most) > *asked
    }

    pub fn is_asking(&self) -> bool {
        self.is_asking
    }

    pub fn pending_jobs(&self) -> Vec<JobId> {
        self.planner.pending()
    }

    pub fn note_broken_nodes(&mut self, scheduler: &Scheduler) {
        self.broken.look(scheduler);
    }

    /// A job that was queued before they were set aside may get just those nodes.
    pub fn has_only_broken_nodes(&self, arrival: &Arrival) -> bool {
        let broken = self.broken.excluded();
        !broken.is_empty() && arrival.nodes.iter().all(|name| broken.contains(name))
    }

    pub fn came_up(&mut self, job: JobId, arrival: &Arrival, scheduler: &mut Scheduler) {
        // Its nodes may be of another mixture than was expected, and the next job's would be too.
        if self.widened_jobs.contains_key(&job) {
            scheduler.forget_fits();
        }
        self.planner.came_up(job, arrival.capacity);
        self.widths.most = self.widths.most.max(arrival.nodes.len() as u32);
        let longest_so_far = self.prospect().and_then(|prospect| prospect.length);
        self.prospect = Some(Prospect {
            nodes: arrival.sizes.clone(),
            width: self.widths.most,
            length: longest_so_far.max(arrival.time_left),
            refusal: self.refusal.clone(),
        });
    }

    pub fn job_served(&mut self, job: JobId, now: Duration) {
        self.planner.ended(job);
        self.planner.succeeded();
        self.widened_jobs.remove(&job);
        self.note_change(now);
    }

    pub fn job_failed(&mut self, job: JobId, now: Duration) {
        self.widened_jobs.remove(&job);
        if self.planner.ended(job) {
            self.failed_jobs.push_back(job);
        }
        self.note_change(now);
    }

    /// Slurm needs a moment to catch up with a change, and is asked after that.
    fn note_change(&mut self, now: Duration) {
        self.last_change = now;
        self.last_poll = self.last_poll.max(now.saturating_sub(FASTEST_POLL / 2));
    }

    pub fn answered(&mut self, answer: PoolAnswer, scheduler: &mut Scheduler, turn: &mut Turn) {
        self.is_asking = false;
        match answer {
            PoolAnswer::Submitted(outcome) => {
                if let Ok(job) = outcome {
                    turn.notify(Notice::Submitted(job));
                    if let Some(nodes) = self.widened_to {
                        self.widened_jobs.insert(job, nodes);
                    }
                }
                let outcome = match (outcome, self.widened_to) {
                    (Err(SubmitError::Rejected(cause)), _)
                        if !self.broken.excluded().is_empty() =>
                    {
                        self.broken.stop_excluding();
                        Err(SubmitError::NotNow(cause))
                    }
                    // The other tasks can still have narrower jobs.
                    (Err(SubmitError::Rejected(cause)), Some(nodes)) => {
                        self.give_up_width(nodes, &cause, scheduler, turn);
                        Err(SubmitError::NotNow(cause))
                    }
                    (outcome, _) => outcome,
                };
                self.planner.submitted(outcome, turn.now());
            }
            PoolAnswer::Queue(Ok(queue)) => {
                self.failed_jobs.extend(self.planner.listed(&queue));
                self.cancel_too_wide(&queue, scheduler, turn);
            }
            PoolAnswer::Queue(Err(cause)) => turn.notify(Notice::QueueUnknown(cause)),
            PoolAnswer::Fate(fate) => self.planner.failed(Setback::Ended(fate), turn.now()),
        }
    }

    fn give_up_width(
        &mut self,
        nodes: u32,
        cause: &ErrorText,
        scheduler: &mut Scheduler,
        turn: &mut Turn,
    ) {
        turn.notify(Notice::TooWideForSlurm(nodes, cause.clone()));
        self.widths.most = self.widths.most.min(nodes - 1);
        self.refusal = Some(cause.0.clone());
        if let Some(prospect) = &mut self.prospect {
            prospect.width = self.widths.most;
            prospect.refusal.clone_from(&self.refusal);
        }
        scheduler.forget_fits();
    }

    /// By default Slurm takes a job that is wider than its limits allow, and leaves it in the queue for ever.
    fn cancel_too_wide(
        &mut self,
        queue: &HashMap<JobId, QueueEntry>,
        scheduler: &mut Scheduler,
        turn: &mut Turn,
    ) {
        for (job, nodes) in std::mem::take(&mut self.widened_jobs) {
            match queue.get(&job) {
                Some(QueueEntry::Pending(Some(reason))) if is_about_width(reason) => {
                    self.give_up_width(nodes, &ErrorText::of(reason), scheduler, turn);
                    self.planner.ended(job);
                    turn.ask_slurm(SlurmCall::Cancel(vec![job]));
                }
                Some(_) => drop(self.widened_jobs.insert(job, nodes)),
                None => {}
            }
        }
    }

    /// Makes the next call to Slurm that is due. Returns the run's end if no job will ever come.
    pub fn review(
        &mut self,
        demand: Demand,
        scheduler: &Scheduler,
        turn: &mut Turn,
    ) -> Option<Halt> {
        if self.is_asking {
            return None;
        }
        if let Some(job) = self.failed_jobs.pop_front() {
            self.ask(SlurmCall::Fate(job), turn);
            return None;
        }

        let ready = self.backlog(scheduler);
        let mut backlog = ready.resources;
        // Even tasks that need no CPU of their own need a node.
        backlog.cpus = backlog.cpus.max(ready.tasks.min(1));
        let wait = match self.planner.reason_to_wait(&backlog, turn.now()) {
            Some(wait) => wait,
            None if demand.is_paused => PoolWait::RunIsPaused,
            None => {
                self.wait = None;
                self.note_change(turn.now());
                self.widened_to = (ready.width > self.widths.fewest).then_some(ready.width);
                let submit = SlurmCall::Submit {
                    nodes: self.widened_to,
                    excluded: self.broken.excluded(),
                };
                self.ask(submit, turn);
                return None;
            }
        };
        if self.planner.is_all_over() && !scheduler.is_busy() {
            match wait {
                PoolWait::Failed(failure) => return Some(Halt::PoolFailed(failure)),
                PoolWait::Underused(utilization) if !demand.is_open => {
                    return Some(Halt::Underused(utilization));
                }

                _ => {}
            }
        }
        if ready.tasks > 0 && !self.wait.as_ref().is_some_and(|last| last.is_like(&wait)) {
            turn.notify(Notice::PoolWaits(wait.clone()));
        }
        self.wait = Some(wait);
        self.poll_if_due(turn);
        None
    }

    /// What the tasks that could start now on a new allocation would take, and how many they are.
    pub fn backlog(&self, scheduler: &Scheduler) -> Backlog {
        if let Some(prospect) = &self.prospect {
            return scheduler.backlog(|size| prospect.fit(size));
        }
        // Only a first allocation shows what one has.
        scheduler.backlog(|size| {
            let nodes = size.shape.nodes.filter(|&nodes| nodes <= self.widths.most);
            Some((size.total(), nodes.unwrap_or(1)))
        })
    }

    fn poll_if_due(&mut self, turn: &mut Turn) {
        let interval = ((turn.now() - self.last_change) / 4).clamp(FASTEST_POLL, SLOWEST_POLL);
        if self.planner.needs_news() && turn.now() >= self.last_poll + interval {
            self.last_poll = turn.now();
            self.ask(SlurmCall::Queue, turn);
        }
    }

    fn ask(&mut self, call: SlurmCall, turn: &mut Turn) {
        self.is_asking = true;
        turn.ask_slurm(call);
    }
}
