//! Keeps the run's nodes in step with its work: waits for them, asks for more, and lets idle ones go.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use hqt_core::ids::JobId;
use hqt_core::protocol::messages::ToExecutor;
use hqt_core::rundir::summary::now_millis;
use hqt_core::task::Resources;

use super::event::{Event, PeerId};
use super::fleet::Plan;
use super::state::{Coordinator, Ending, Executor, OWN_LAUNCH, Stage};
use crate::slurm::allocations::Verdict;
use crate::slurm::commands as slurm;
use crate::slurm::sbatch::Refusal;
use crate::view::words::{self, counted};

/// How long the first node of an allocation waits for the last.
const STRAGGLERS: Duration = Duration::from_secs(120);
const POOL_IDLE: Duration = Duration::from_secs(60);
/// In a run's tail, a node goes back to Slurm after this long without work.
const TAIL_IDLE: Duration = Duration::from_secs(10);

fn job_of(executor: &Executor) -> Option<JobId> {
    executor.hello.step.as_ref().map(|step| step.job)
}

impl Coordinator {
    fn members(&self, job: Option<JobId>) -> impl Iterator<Item = (PeerId, &Executor)> {
        self.executors
            .iter()
            .filter(move |(_, executor)| job_of(executor) == job)
            .map(|(&peer, executor)| (peer, executor))
    }

    /// Puts an allocation to work once all its nodes are ready, or `regardless`.
    pub fn check_allocation(&mut self, job: Option<JobId>, regardless: bool) {
        let Some(allocation) = self
            .allocations
            .get(&job)
            .filter(|allocation| regardless || allocation.arrived >= allocation.expected)
        else {
            return;
        };
        let ready: Vec<Resources> = self
            .members(job)
            .filter_map(|(_, executor)| Some(executor.description.as_ref()?.capacity))
            .collect();
        let length = allocation
            .deadline
            .map(|deadline| deadline.saturating_sub(self.now()));
        let missing = allocation.expected.saturating_sub(ready.len() as u32);
        if ready.is_empty() || (missing > 0 && !regardless && !allocation.is_complete) {
            return;
        }
        let was_complete = self
            .allocations
            .get_mut(&job)
            .is_some_and(|allocation| std::mem::replace(&mut allocation.is_complete, true));
        if missing > 0 && !was_complete {
            self.console.warn(format_args!(
                "{} did not come up, and the run goes on without",
                counted(missing, "node")
            ));
        }
        let total = ready.iter().fold(Resources::default(), Resources::plus);
        let is_ours = self
            .members(job)
            .any(|(_, executor)| executor.hello.launch.is_some());
        if let Some((pool, job)) = self.pool.as_mut().zip(job).filter(|_| is_ours) {
            pool.planner.came_up(job, total);
            (pool.node_shape, pool.length) = (ready.first().copied(), pool.length.max(length));
        }
        if self.stage == Stage::Gathering && (is_ours || self.pool.is_some()) {
            (self.stage, self.started_millis) = (Stage::Working, now_millis());
            self.announce();
            self.grant_allowances();
        } else {
            self.welcome(ready.len(), job, &total);
        }
    }

    /// Says that nodes have joined a run that is under way.
    pub fn welcome(&mut self, nodes: usize, job: Option<JobId>, total: &Resources) {
        if !self.is_ending() {
            let job = job.map(|job| format!(" of job {job}")).unwrap_or_default();
            self.console.inform(format_args!(
                "{}{job} joined, with {}",
                counted(nodes, "node"),
                words::resources(total)
            ));
            self.room.survey_soon();
        }
    }

    pub fn after_departure(&mut self, executor: &Executor) {
        let (job, now) = (job_of(executor), self.now());
        if self.members(job).next().is_some() {
            return;
        }
        let has_achieved = self
            .allocations
            .remove(&job)
            .is_some_and(|allocation| allocation.has_achieved);
        if let Some((pool, job)) = self.pool.as_mut().zip(job).filter(|_| {
            executor.hello.launch.is_some() && !matches!(self.stage, Stage::Ending { .. })
        }) {
            let error = (!has_achieved).then(|| pool.error(job));
            pool.planner.ended(job, error, now);
            pool.changed(now);
        }
    }

    /// Called on every tick.
    pub fn provide(&mut self) {
        for (peer, executor) in &mut self.executors {
            let is_idle = self
                .scheduler
                .nodes
                .get(peer)
                .is_some_and(|node| node.held.is_empty());
            executor.idle_since = is_idle.then(|| executor.idle_since.unwrap_or_else(Instant::now));
        }
        let waiting: Vec<Option<JobId>> = self
            .allocations
            .iter()
            .filter(|(_, allocation)| !allocation.is_complete)
            .map(|(&job, _)| job)
            .collect();
        for job in waiting {
            if self
                .members(job)
                .any(|(_, executor)| executor.joined.elapsed() > STRAGGLERS)
            {
                self.check_allocation(job, true);
            }
        }
        if matches!(self.stage, Stage::Gathering | Stage::Working) {
            self.release_idle_allocations();
            self.release_tail();
            self.grow_pool();
        }
    }

    fn dismiss(&mut self, peer: PeerId) {
        self.executors
            .entry(peer)
            .and_modify(|executor| executor.is_leaving = true);
        self.scheduler.leaving(peer);
        self.send(peer, ToExecutor::Finish(0));
    }

    fn release_idle_allocations(&mut self) {
        let idle = self.settings.idle.unwrap_or(POOL_IDLE);
        let mut is_spent: HashMap<Option<JobId>, bool> = HashMap::new();
        for executor in self
            .executors
            .values()
            .filter(|executor| self.pool.is_some() && executor.hello.launch.is_some())
        {
            *is_spent.entry(job_of(executor)).or_insert(true) &= !executor.is_leaving
                && executor
                    .idle_since
                    .is_some_and(|since| since.elapsed() >= idle);
        }
        for (job, _) in is_spent
            .into_iter()
            .filter(|&(_, is_spent)| is_spent && self.room.paused_since.is_none())
            .collect::<Vec<_>>()
        {
            self.console.inform(format_args!(
                "job {} has been idle for {}, and is given back",
                job.unwrap_or_default(),
                words::duration(idle)
            ));
            self.allocations
                .entry(job)
                .and_modify(|allocation| allocation.has_achieved = true);
            self.members(job)
                .map(|(peer, _)| peer)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|peer| self.dismiss(peer));
        }
    }

    /// With no task left to start, the idle nodes of the run's own job go back to Slurm.
    fn release_tail(&mut self) {
        let (Plan::Step { owns_job: true, .. }, Some(job)) = (&self.plan, self.job) else {
            return;
        };
        let own = || {
            self.executors
                .iter()
                .filter(|(_, executor)| executor.hello.launch == Some(OWN_LAUNCH))
        };
        if !self.released.is_empty() && own().all(|(_, executor)| !executor.is_leaving) {
            let mut kept: Vec<String> = own()
                .map(|(_, executor)| executor.hello.node.clone())
                .collect();
            kept.extend(
                slurm::current_job()
                    .map(|_| hqt_executor::node::name())
                    .filter(|ours| !kept.contains(ours)),
            );
            let (released, events) = (
                std::mem::take(&mut self.released).join(", "),
                self.events.clone(),
            );
            self.console.inform(format_args!("giving {released} back to Slurm, since no task is left to start (--keep-nodes would keep them)"));
            let shrink = move || {
                slurm::shrink(job, &kept).map_err(|error| {
                    events
                        .blocking_send(Event::Warning(format!(
                            "Slurm did not take {released} back: {error}"
                        )))
                        .is_ok()
                })
            };
            // If there is no thread for it, the nodes go back with the job.
            let _ = std::thread::Builder::new()
                .name("slurm".into())
                .spawn(shrink);
            return;
        }
        let is_spare = |executor: &Executor| {
            !executor.is_leaving
                && executor
                    .idle_since
                    .is_some_and(|since| since.elapsed() >= TAIL_IDLE)
        };
        if self.settings.keeps_nodes
            || self.settings.is_open
            || !own().any(|(_, executor)| is_spare(executor))
            || self.scheduler.counts().waiting > 0
        {
            return;
        }
        // Slurm keeps the batch host, which is the first node even for srun, and the run needs one.
        let is_first = |executor: &Executor| {
            executor
                .hello
                .step
                .as_ref()
                .is_none_or(|step| step.is_first)
        };
        let spare: Vec<(PeerId, String)> = own()
            .filter(|(_, executor)| is_spare(executor) && !is_first(executor))
            .map(|(&peer, executor)| (peer, executor.hello.node.clone()))
            .collect();
        for (peer, node) in spare {
            self.released.push(node);
            self.dismiss(peer);
        }
    }

    fn grow_pool(&mut self) {
        let now = self.now();
        let Some(pool) = self.pool.as_mut().filter(|pool| !pool.is_busy) else {
            return;
        };
        let (mut backlog, tasks) = self.scheduler.backlog(pool.node_shape.as_ref());
        backlog.cpus = backlog.cpus.max(tasks.min(1));
        let more_may_come = self.settings.is_open || self.scheduler.is_busy();
        let reason = match pool.planner.verdict(backlog, more_may_come, now) {
            Verdict::Submit if self.room.paused_since.is_some() => "the run is paused".to_owned(),
            Verdict::Submit => return pool.submit(self.epoch, &self.events, now),
            Verdict::GiveUp(reason)
                if self.stage == Stage::Gathering && !reason.contains("--min-utilization") =>
            {
                return self.end(Ending::Refused(reason));
            }
            Verdict::GiveUp(reason) if !self.scheduler.is_busy() => {
                return self.end(Ending::Halted(reason));
            }
            Verdict::Wait(reason) | Verdict::GiveUp(reason) => reason,
        };
        pool.poll_if_due(&self.events, now);
        let reason = format!("submitting nothing more: {reason}");
        if pool.reason.replace(reason.clone()).as_ref() != Some(&reason)
            && tasks > 0
            && !self.settings.is_quiet
        {
            self.warn_once(reason);
        }
    }

    pub fn on_submitted(&mut self, outcome: Result<(JobId, String), Refusal>) {
        let now = self.now();
        let Some(pool) = &mut self.pool else { return };
        pool.is_busy = false;
        pool.planner
            .submitted(outcome.clone().map(|(job, _)| job), now);
        outcome
            .iter()
            .for_each(|(job, _)| self.console.inform(format_args!("submitted job {job}")));
    }

    pub fn on_listed(&mut self, listing: Result<HashMap<JobId, Option<String>>, String>) {
        let now = self.now();
        let Some(pool) = &mut self.pool else { return };
        pool.is_busy = false;
        match listing {
            Ok(jobs) => {
                for job in pool.planner.listed(|job| jobs.get(&job).cloned()) {
                    pool.planner.ended(job, Some(pool.error(job)), now);
                }
            }
            Err(error) => {
                self.warn_once(format!("cannot ask Slurm about the allocations: {error}"))
            }
        }
    }
}
