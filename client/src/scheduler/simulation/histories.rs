//! Seeded histories: random workloads on random nodes, which break, freeze, join and are lost, in
//! runs that are added to, cancelled and restarted.
//!
//! `HQT_SCHEDULER_HISTORIES=FIRST..END` chooses the seeds.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use hqt_core::ids::{IdRange, NodeId};
use hqt_core::ledger::Phase;
use hqt_core::ledger::decision::Reason;
use hqt_core::task::Gpus;
use hqt_core::workload::group::Wait;

use super::node::{Machine, machine};
use super::plan::{GIB, Plan, Tasks, seconds, tasks};
use super::world::World;
use crate::scheduler::{Departure, Effect, Service};

const SEEDS: Range<u64> = 0..3000;
const LICENCES: u32 = 3;
const DURATIONS: [f64; 6] = [0.002, 0.01, 0.08, 0.4, 3.0, 60.0];

fn one_in(random: &mut Rng, count: u32) -> bool {
    random.u32(..count) == 0
}

/// Every random task fits this.
fn largest_machine() -> Machine {
    machine(4).gpus(2)
}

fn random_machine(random: &mut Rng) -> Machine {
    let mut machine = machine(random.u32(1..=4));
    machine.gpus = random.choice([0, 0, 1, 2]).unwrap();
    machine.memory = random.choice([4, 16]).unwrap() * GIB;
    machine.latency = Duration::from_micros(random.u64(..20_000));
    if one_in(random, 3) {
        machine = machine.until(random.f64() * 100.0);
    }
    machine
}

fn random_tasks(random: &mut Rng, count: u32) -> Tasks {
    let mut group = tasks(count)
        .cpus(random.choice([1, 1, 1, 2, 4]).unwrap())
        .priority(random.i32(0..=1))
        .retries(random.u32(0..=1));
    group.durations = (0..random.u32(1..=3))
        .map(|_| seconds(random.choice(DURATIONS).unwrap()))
        .collect();
    if one_in(random, 5) {
        group.need.gpus = Gpus(random.choice([500, 1000, 1000, 2000]).unwrap());
    }
    if one_in(random, 3) {
        group.need.memory = random.u64(1..=12 * GIB);
    }
    if one_in(random, 4) {
        group.licences = random.u32(1..=LICENCES);
    }
    if one_in(random, 5) {
        group = group.time_request(random.f64() * 60.0);
    }
    group
}

/// A few groups that depend on each other.
fn random_graph(random: &mut Rng) -> Vec<Tasks> {
    let width = random.u32(1..=12);
    let mut groups = Vec::new();
    for index in 0..random.usize(1..=5) {
        let mut group = random_tasks(random, width);
        for input in 0..index {
            if random.bool() {
                group = group.after(
                    random
                        .choice([Wait::Success, Wait::End, Wait::Each])
                        .unwrap(),
                    input,
                );
            }
        }
        groups.push(group);
    }
    groups
}

/// Hundreds of tasks, each of a size of its own.
fn random_sizes(random: &mut Rng) -> Vec<Tasks> {
    let count = random.u32(150..=400);
    (0..count)
        .map(|_| random_tasks(random, 1).memory(random.u64(1..=12 * GIB)))
        .collect()
}

fn random_plan(random: &mut Rng) -> Plan {
    let groups = if one_in(random, 100) {
        random_sizes(random)
    } else {
        random_graph(random)
    };
    let mut plan = Plan::new(groups).licences(LICENCES);

    let odds = random.choice([0.0, 0.0, 0.05, 0.7]).unwrap();
    for task in plan.all().iter() {
        if random.f64() < odds {
            plan.doomed.insert(task);
        }
    }
    if one_in(random, 5) {
        plan = plan.jobs(random.u32(1..=5));
    }
    if one_in(random, 8) {
        plan = plan.max_fails(random.u32(1..=10));
    }
    plan
}

struct History {
    random: Rng,
    world: World,
    /// The kinds of event that it has had.
    seen: BTreeSet<&'static str>,
    broken: BTreeSet<NodeId>,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let world = World::new(random_plan(&mut random), [largest_machine()]);
        let mut history = Self {
            random,
            world,
            seen: BTreeSet::new(),
            broken: BTreeSet::new(),
        };
        for _ in 0..history.random.u32(0..=3) {
            history.join();
        }
        history
    }

    fn join(&mut self) {
        let id = self.world.join(random_machine(&mut self.random));
        if one_in(&mut self.random, 6) {
            self.break_node(id);
        }
    }

    fn break_node(&mut self, id: NodeId) {
        self.world.node(id.0).is_broken = true;
        self.broken.insert(id);
    }

    fn members(&self) -> Vec<NodeId> {
        self.world.scheduler.nodes().map(|(id, _)| id).collect()
    }

    fn trouble(&mut self) {
        let member = self.random.choice(self.members());
        match (self.random.u32(..16), member) {
            (0..=2, _) | (_, None) => self.join(),
            (3 | 4, Some(id)) => {
                self.world.remove(id, Departure::Unexpected);
                self.seen.insert("loss");
            }
            (5, Some(id)) => self.break_node(id),
            (6 | 7, Some(id)) => {
                self.world.node(id.0).is_frozen = true;
                if self.random.bool() {
                    self.world.scheduler.suspend(id);
                }
                self.seen.insert("freeze");
            }
            (8, Some(id)) => self.world.node(id.0).has_hung_disk = true,
            (9 | 10, Some(id)) => self.heal(id),
            (11, _) => self.restart(),
            (12, _) => {
                let first = self.random.u32(1..self.world.plan.all().end.0);
                if self.world.cancel(first..=first + self.random.u32(..3)) > 0 {
                    self.seen.insert("cancel");
                }
            }
            _ => self.add(),
        }
    }

    fn heal(&mut self, id: NodeId) {
        self.world.node(id.0).is_frozen = false;
        self.world.node(id.0).has_hung_disk = false;
        self.world.scheduler.resume(id);
    }

    fn restart(&mut self) {
        for id in self.members() {
            if self.random.bool() {
                self.world.node(id.0).flush();
            }
        }
        self.world.restart(self.random.usize(..3));
        self.world.join(largest_machine());
        self.seen.insert("restart");
    }

    fn add(&mut self) {
        // The coordinator closes a run that has reached `--max-fails`.
        if self.world.plan.limits.max_fails.is_some() {
            return;
        }
        let input = self.random.usize(..self.world.plan.groups().len());
        let mut group = random_tasks(&mut self.random, self.world.plan.groups()[input].count);
        if self.random.bool() {
            group = group.after(
                self.random
                    .choice([Wait::Success, Wait::End, Wait::Each])
                    .unwrap(),
                input,
            );
        }
        if one_in(&mut self.random, 5) {
            group = group.failing();
        }
        self.world.add(group);
        self.seen.insert("add");
    }

    fn live(&mut self) {
        for _ in 0..self.random.choice([0, 2, 8]).unwrap() {
            let pause = self.random.choice([0.003, 0.05, 1.0, 20.0]).unwrap() * self.random.f64();
            self.world.run_to(self.world.now + seconds(pause));
            self.trouble();
        }

        // The troubles end, so that the run has to.
        for id in self.members() {
            self.heal(id);
        }
        let first = self.world.scheduler.node(NodeId(1));
        if self.broken.contains(&NodeId(1)) || first.is_none() {
            self.world.join(largest_machine());
        }
        self.world.finish();

        self.note_what_was_seen();
        self.check_the_files();
        self.check_the_outcome();
        self.check_the_runs();
    }

    fn describe(&self) -> String {
        let world = &self.world;
        let machines: Vec<Machine> = world.nodes.values().map(|node| node.machine).collect();
        format!(
            "{:?}\n{machines:?}\nbroken: {:?}\n{:?}\n{:?}\n{:?}\n{:?}",
            world.plan, self.broken, self.seen, world.starts, world.effects, world.journal
        )
    }

    fn note_what_was_seen(&mut self) {
        for effect in &self.world.effects {
            self.seen.extend(match effect {
                Effect::Recall(..) => Some("recall"),
                Effect::SetAside(..) => Some("set aside"),
                Effect::TooManyFailures => Some("too many failures"),
                _ => None,
            });
        }
        for decision in &self.world.journal {
            self.seen.extend(match decision.reason {
                Reason::NodeSuspected(_) => Some("trial"),
                Reason::Impossible(_) => Some("lost too often"),
                _ => None,
            });
        }
        self.seen
            .extend(self.world.results().map(|(_, status)| status.phase.name()));
    }

    /// Every task has exactly one counted result, and the files say what the scheduler says.
    fn check_the_files(&self) {
        let replayed = self.world.replay();
        let results: Vec<_> = self.world.results().collect();
        for task in self.world.plan.all().iter() {
            let status = self.world.scheduler.ledger().status(task);
            assert_eq!(
                replayed.status(task),
                status,
                "task {task} reads differently from the files"
            );
            let counted = results.iter().filter(|result| **result == (task, status));
            assert_eq!(counted.count(), usize::from(status.began), "task {task}");
        }
    }

    /// A task fails no more often than its retries, one trial and each taking back allow.
    fn check_the_runs(&self) {
        if self.seen.contains("restart") || self.seen.contains("loss") {
            return;
        }
        let results: Vec<_> = self.world.results().collect();
        for task in self.world.plan.all().iter() {
            let failures = results
                .iter()
                .filter(|(other, status)| *other == task && status.phase == Phase::Failed)
                .count();
            let reopened = self
                .world
                .journal
                .iter()
                .filter(|decision| decision.tasks.contains(&task))
                .filter(|decision| {
                    matches!(
                        decision.reason,
                        Reason::NodeSuspected(_) | Reason::NodeSetAside(_)
                    )
                })
                .count();
            let runs = self.world.plan.group_of(task).retries as usize + 1;
            assert!(failures <= runs * (reopened + 1), "task {task}");
            if self.broken.is_empty() {
                assert!(
                    failures <= 2 * runs + 1,
                    "task {task} has failed {failures} times on sound nodes"
                );
            }
        }
    }

    fn check_the_outcome(&self) {
        let has_seen = |events: &[&str]| events.iter().any(|event| self.seen.contains(event));
        if has_seen(&["cancel", "too many failures", "lost too often"]) {
            return;
        }
        let expected = self.world.plan.undisturbed();

        if self.broken.is_empty() {
            for (&task, &phase) in &expected {
                assert_eq!(self.world.phase(task), phase, "task {task}");
            }
            let mut nodes = self.world.scheduler.nodes();
            assert!(nodes.all(|(_, node)| node.service() == Service::Working));
        }

        // One broken node beside a sound one costs at most the two failures that come before suspicion.
        let has_sound_node = !self.broken.contains(&NodeId(1)) && !has_seen(&["loss", "restart"]);
        let has_only_good_tasks = expected.values().all(|&phase| phase == Phase::Succeeded);
        if self.broken.len() == 1 && has_sound_node && has_only_good_tasks {
            assert!(
                self.world.scheduler.counts().failed <= 2,
                "{:?}",
                self.world.scheduler.counts()
            );
            assert!(
                self.world
                    .set_aside()
                    .iter()
                    .all(|&id| self.broken.contains(&NodeId(id)))
            );
        }
    }
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("HQT_SCHEDULER_HISTORIES") else {
        return SEEDS;
    };
    let (first, end) = range
        .split_once("..")
        .expect("HQT_SCHEDULER_HISTORIES is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn in_any_history_every_task_ends_with_exactly_one_counted_result() {
    let mut seen = BTreeSet::new();
    for seed in seeds() {
        let mut history = History::new(seed);
        let lived = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| history.live()));
        assert!(lived.is_ok(), "in history {seed}:\n{}", history.describe());
        seen.append(&mut history.seen);
    }

    let wanted = [
        "add",
        "cancel",
        "cancelled",
        "failed",
        "freeze",
        "loss",
        "recall",
        "restart",
        "set aside",
        "succeeded",
        "too many failures",
        "trial",
    ];
    for event in wanted {
        assert!(seen.contains(event), "no history had {event:?}");
    }
}
