//! What must hold at every moment of every simulated run, judged from outside the scheduler.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hqt_core::ids::{IdRange, NodeId, TaskId};
use hqt_core::ledger::Phase;
use hqt_core::task::Gpus;

use super::plan::{LICENCE, Tasks};
use super::world::{Start, World};
use crate::scheduler::Service;

/// After this long, a task that could run does run, and priorities hold.
const MOMENT: Duration = Duration::from_millis(1500);
/// The checks that look at every task run once in so many steps, for every 10 tasks.
const STEPS_PER_10_TASKS: u32 = 2;

#[derive(Default)]
pub struct Rules {
    /// When to look for idle CPUs, if nothing happens until then.
    quiet_at: Option<Duration>,
    /// When the test last interfered with the run.
    disturbed_at: Duration,
    started: BTreeSet<TaskId>,
    /// For tasks that have never started, a moment at which they could have.
    startable_since: BTreeMap<TaskId, Duration>,
    steps_to_full_check: u32,
}

impl Rules {
    pub fn note_activity(&mut self, now: Duration) {
        self.quiet_at = Some(now + MOMENT);
    }

    pub fn note_disturbance(&mut self, now: Duration) {
        self.disturbed_at = now;
        self.startable_since.clear();
        self.note_activity(now);
    }

    /// A task may lose its turn for the moment that it spends in a node's queue.
    pub fn note_assignment(&mut self, task: TaskId, now: Duration) {
        self.startable_since
            .entry(task)
            .and_modify(|since| *since = now);
    }

    pub fn next_check(&self) -> Option<Duration> {
        self.quiet_at
    }

    pub fn check(&mut self, world: &World, new_starts: &[Start]) {
        for start in new_starts {
            self.started.insert(start.task);
            self.startable_since.remove(&start.task);
            self.note_activity(start.at);
        }
        for start in new_starts {
            self.check_priority(world, start);
        }
        if !new_starts.is_empty() {
            check_limits(world);
        }

        let is_quiet = self.quiet_at.is_some_and(|moment| moment <= world.now);
        if is_quiet || self.steps_to_full_check == 0 {
            world.scheduler.check_invariants();
            self.find_startable(world);
            self.steps_to_full_check = world.plan.all().size() / 10 * STEPS_PER_10_TASKS;
        } else {
            self.steps_to_full_check -= 1;
        }
        if is_quiet {
            self.quiet_at = None;
            self.check_no_cpu_idles(world);
        }
    }

    fn find_startable(&mut self, world: &World) {
        // The dependants of a failure wait while its node is under suspicion.
        let is_settled = world
            .scheduler
            .nodes()
            .all(|(_, node)| node.service() != Service::Suspect);
        let is_quiet = self.quiet_at.is_some_and(|moment| moment <= world.now);
        let phase = |task| match world.phase(task) {
            Phase::Failed if !(is_settled && is_quiet) => Phase::Running,
            phase => phase,
        };

        let mut startable = BTreeMap::new();
        for task in world.plan.all().iter() {
            let is_new = !self.started.contains(&task) && !world.phase(task).has_ended();
            if is_new && world.plan.may_start(task, phase) && !is_on_unresponsive_node(world, task)
            {
                startable.insert(
                    task,
                    self.startable_since
                        .get(&task)
                        .copied()
                        .unwrap_or(world.now),
                );
            }
        }
        self.startable_since = startable;
    }

    /// No node has room for a task that waits, unless it is being emptied for another.
    fn check_no_cpu_idles(&self, world: &World) {
        if may_have_stopped(world) {
            return;
        }
        for (id, node) in world.scheduler.nodes() {
            let real = &world.nodes[&id];
            let is_in_service = matches!(node.service(), Service::Working | Service::Suspect);
            let has_queue = node.attempts().count() > node.started() as usize;
            let is_held = has_queue || !world.scheduler.reserved(id).is_empty();
            if !is_in_service || real.is_frozen || real.has_hung_disk || is_held {
                continue;
            }

            for &task in self.startable_since.keys() {
                let group = world.plan.group_of(task);
                let has_time = has_time_for(world, id, group);
                let fits =
                    real.free().covers(&group.need) && has_time && self.has_licences(world, task);
                assert!(
                    !fits || is_split_gpu(world, group),
                    "at {:?}, node {id} idles while task {task} waits: {group:?}",
                    world.now
                );
            }
        }
    }

    /// Whether a task can have its licences, and no waiting task is short of the same.
    fn has_licences(&self, world: &World, task: TaskId) -> bool {
        let amount = world.plan.group_of(task).licences;
        world.scheduler.licences().iter().all(|licence| {
            let free = licence.size - licence.in_use;
            if licence.name != LICENCE {
                return free > 0;
            }
            let is_short = |other: TaskId| {
                !world.phase(other).has_ended() && world.plan.group_of(other).licences > free
            };
            amount == 0 || !world.plan.all().iter().any(is_short)
        })
    }

    /// No task starts while one like it, of a higher priority, has waited for more than a moment.
    fn check_priority(&self, world: &World, start: &Start) {
        let started = world.plan.group_of(start.task);
        let is_member = world.scheduler.node(start.node).is_some();
        if !is_member
            || may_have_stopped(world)
            || world.now < self.disturbed_at + MOMENT
            || has_split_gpus(world)
        {
            return;
        }
        for (&task, &since) in &self.startable_since {
            let waiting = world.plan.group_of(task);
            let is_alike = waiting.need == started.need
                && waiting.licences == started.licences
                && waiting.time_request == started.time_request;
            let is_overtaken =
                is_alike && waiting.priority > started.priority && world.now > since + MOMENT;
            assert!(
                !is_overtaken
                    || world.phase(task).has_ended()
                    || is_on_unresponsive_node(world, task),
                "at {:?}, task {} starts ahead of task {task}",
                world.now,
                start.task
            );
        }
    }
}

/// No more tasks run than `--jobs` and the licences allow.
fn check_limits(world: &World) {
    let members = world.scheduler.nodes().map(|(id, _)| &world.nodes[&id]);
    let running: Vec<TaskId> = members.flat_map(|node| node.running()).collect();
    let limits = &world.plan.limits;
    assert!(running.len() as u32 <= limits.jobs.unwrap_or(u32::MAX));

    let in_use: u32 = running
        .iter()
        .map(|&task| world.plan.group_of(task).licences)
        .sum();
    assert!(in_use <= limits.pools.first().map_or(0, |(_, size)| *size));
}

/// Whether the run is drained, or `--max-fails` may be keeping tasks back.
fn may_have_stopped(world: &World) -> bool {
    let has_hung_disk = world
        .nodes
        .values()
        .any(|node| node.has_hung_disk || node.is_frozen);
    let failures: u32 = world.scheduler.nodes().map(|(_, node)| node.failed()).sum();
    let failures = failures.max(world.scheduler.counts().failed);
    let is_near_limit = world
        .plan
        .limits
        .max_fails
        .is_some_and(|most| failures >= most || has_hung_disk);
    is_near_limit || world.scheduler.is_draining
}

fn has_time_for(world: &World, node: NodeId, group: &Tasks) -> bool {
    match (group.time_request, world.nodes[&node].machine.deadline) {
        (Some(time), Some(deadline)) => world.now + time <= deadline,
        _ => true,
    }
}

fn is_on_unresponsive_node(world: &World, task: TaskId) -> bool {
    let mut frozen = world
        .scheduler
        .nodes()
        .filter(|(id, _)| world.nodes[id].is_frozen);
    frozen.any(|(_, node)| node.attempts().any(|attempt| attempt.task == task))
}

/// Parts of several GPUs add up to room that no task can use.
fn has_split_gpus(world: &World) -> bool {
    world
        .plan
        .groups()
        .iter()
        .any(|group| group.need.gpus > Gpus::NONE && group.need.gpus < Gpus::ONE)
}

fn is_split_gpu(world: &World, group: &Tasks) -> bool {
    group.need.gpus > Gpus::NONE && has_split_gpus(world)
}
