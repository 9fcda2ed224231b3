//! The real scheduler and the real node states on a virtual clock, under seeded histories of delay,
//! loss, cancellation and restart.

mod node;
mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use hqt_core::ids::{IdRange, IdSet, NodeId, TaskId};
use hqt_core::ledger::causes::Causes;
use hqt_core::ledger::decision::{Decision, Reason};
use hqt_core::ledger::reopen::Reopening;
use hqt_core::ledger::{Ledger, Phase, TaskStatus};
use hqt_core::protocol::messages::{Report, ToCoordinator, ToExecutor};
use hqt_core::task::{Attempt, Batch, Command, Task};

use self::node::VirtualNode;
use self::workload::{POOL_SIZE, Scenario};
use super::{Effect, Pick, Scheduler};

const HISTORIES: u64 = 3000;
/// Faults happen only in a history's first steps, so that it has to end.
const TROUBLED_STEPS: u32 = 400;
const MOST_STEPS: u32 = 50_000;

struct World {
    random: Rng,
    now: Duration,
    scenario: Scenario,
    epoch: u32,
    scheduler: Scheduler,
    /// Also those that the coordinator has given up, which may go on storing results.
    nodes: BTreeMap<NodeId, VirtualNode>,
    journal: Vec<Decision>,
    /// Tasks whose success a coordinator has known of.
    settled: BTreeSet<TaskId>,
    /// Whether anything but their own commands has decided how tasks end.
    is_meddled_with: bool,
    seen: BTreeSet<&'static str>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let scenario = Scenario::random(&mut random);
        let mut ledger = Ledger::default();
        ledger.admit(&scenario.workload().all_ids());
        let scheduler = Scheduler::new(
            scenario.workload(),
            ledger,
            Causes::default(),
            1,
            &scenario.limits,
        );
        let (now, nodes, journal, settled, seen) = Default::default();
        Self {
            random,
            now,
            scenario,
            epoch: 1,
            scheduler,
            nodes,
            journal,
            settled,
            is_meddled_with: false,
            seen,
        }
    }

    /// What a reader of the run directory would conclude.
    fn replay(&self) -> Ledger {
        let mut ledger = Ledger::default();
        ledger.admit(&self.scheduler.workload.all_ids());
        self.journal
            .iter()
            .for_each(|fact| ledger.apply(fact.tasks.clone(), fact.status));
        self.results()
            .for_each(|(task, status)| ledger.apply(task.alone(), status));
        ledger
    }

    fn results(&self) -> impl Iterator<Item = (TaskId, TaskStatus)> {
        self.nodes.values().flat_map(|node| {
            node.disk.iter().map(
                |Report {
                     attempt, outcome, ..
                 }| {
                    (
                        attempt.task,
                        TaskStatus::of_attempt(node.epoch, attempt.number, Phase::of(outcome)),
                    )
                },
            )
        })
    }

    fn join(&mut self) {
        let (id, node) = (
            NodeId(self.nodes.len() as u32),
            VirtualNode::random(&mut self.random, self.epoch),
        );
        self.scheduler
            .add_node(id, format!("n{id}"), &node.description(), None);
        self.nodes.insert(id, node);
    }

    /// The coordinator reads what the node has stored so far, and gives it up.
    fn lose(&mut self, id: NodeId) {
        self.scheduler.leaving(id);
        self.scheduler.stored(id, &self.nodes[&id].disk, self.now);
        self.scheduler.lost(id, false);
        self.seen.insert("loss");
    }

    /// The coordinator dies with the end of its journal unwritten, and Slurm starts another, which
    /// claims the run only once the old executors are gone.
    fn restart(&mut self) {
        self.nodes
            .values_mut()
            .for_each(|node| node.halt(self.random.bool()));
        self.journal
            .truncate(self.journal.len().saturating_sub(self.random.usize(..3)));
        self.epoch += 1;
        let (workload, mut ledger, none) = (self.scenario.workload(), self.replay(), IdSet::new());
        let succeeded = |ledger: &Ledger, task| ledger.status(task).phase == Phase::Succeeded;
        assert!(
            self.settled.iter().all(|&task| succeeded(&ledger, task)),
            "a result was lost"
        );
        let reopening = Reopening {
            epoch: self.epoch,
            keeps_failures: true,
            damaged: &none,
            rerun: &none,
        };
        self.journal.extend(reopening.apply(&workload, &mut ledger));
        // A task runs again if one that it merely waited for does.
        self.settled.retain(|&task| succeeded(&ledger, task));
        self.scheduler = Scheduler::new(
            workload,
            ledger,
            Causes::default(),
            self.epoch,
            &self.scenario.limits,
        );
        self.seen.insert("restart");
    }

    fn trouble(&mut self) {
        let members: Vec<NodeId> = self.scheduler.nodes.keys().copied().collect();
        match self.random.u32(..400) {
            0..=5 if members.len() < 4 => self.join(),
            6..=8 => self
                .random
                .choice(members)
                .into_iter()
                .for_each(|id| self.lose(id)),
            9 => self.restart(),
            10 if self.scenario.allows_cancelling => {
                let first = TaskId(self.random.u32(1..=self.scheduler.workload.count()));
                let tasks = std::iter::once(first..first + self.random.u32(1..4)).collect();
                self.is_meddled_with |= self.scheduler.cancel(&tasks, &Reason::Cancelled) > 0;
            }
            _ => {}
        }
    }

    fn hear(&mut self, id: NodeId, message: ToCoordinator) {
        match message {
            ToCoordinator::Progress(progress) => self.scheduler.progress(id, &progress),
            ToCoordinator::Returned(tasks) => self.scheduler.returned(id, &tasks),
            ToCoordinator::Stored(reports) => self.scheduler.stored(id, &reports, self.now),
            other => panic!("{other:?}"),
        }
    }

    fn batch(&self, pick: &Pick) -> Batch {
        let (workload, ledger) = (&self.scheduler.workload, &self.scheduler.ledger);
        let task = workload.ids.id(pick.position);
        assert!(
            !self.settled.contains(&task),
            "task {task} runs again after its success"
        );
        assert!(
            self.scenario
                .may_start(task, |input| ledger.status(input).phase),
            "task {task} is early"
        );
        let (attempt, command) = (
            Attempt {
                task,
                number: pick.attempt,
            },
            Command::Words(Vec::new()),
        );
        Batch {
            profile: workload.groups[pick.group].spec.profile.clone(),
            awaited: pick.awaited,
            released: pick.released,
            tasks: vec![Task {
                attempt,
                fingerprint: 0,
                command,
                variables: Vec::new(),
            }],
        }
    }

    fn decide(&mut self) {
        self.scheduler.dispatch(self.now);
        for effect in self.scheduler.take_effects() {
            let (id, message) = match effect {
                Effect::Assign(id, picks) => (
                    id,
                    ToExecutor::Run(picks.iter().map(|pick| self.batch(pick)).collect()),
                ),
                Effect::Recall(id, tasks) => (id, ToExecutor::Recall(tasks)),
                Effect::Cancel(id, tasks) => (id, ToExecutor::Cancel(tasks)),
                Effect::Record(decision) => {
                    self.is_meddled_with |= matches!(decision.reason, Reason::Impossible(_));
                    self.journal.push(decision);
                    continue;
                }
                Effect::SetAside(..) => {
                    self.seen.insert("set aside");
                    continue;
                }
                _ => continue,
            };
            self.seen
                .extend(matches!(message, ToExecutor::Recall(_)).then_some("recall"));
            self.nodes.get_mut(&id).unwrap().inbox.push_back(message);
        }
    }

    fn step(&mut self) {
        self.now += Duration::from_millis(self.random.choice([0, 1, 1, 10, 10, 2000]).unwrap());
        let has_a_use = |(id, node): &(&NodeId, &VirtualNode)| {
            self.scheduler.nodes.contains_key(id) || node.is_busy()
        };
        let active: Vec<NodeId> = self
            .nodes
            .iter()
            .filter(has_a_use)
            .map(|(&id, _)| id)
            .collect();
        let Some(id) = self.random.choice(active) else {
            return;
        };
        let (node, is_member) = (
            self.nodes.get_mut(&id).unwrap(),
            self.scheduler.nodes.contains_key(&id),
        );
        self.is_meddled_with |= node.is_broken;
        node.step(&mut self.random, &self.scenario, self.now);
        if is_member
            && self.random.bool()
            && let Some(message) = node.outbox.pop_front()
        {
            self.hear(id, message);
        }
    }

    fn check(&mut self) {
        let (scheduler, mut held) = (&self.scheduler, BTreeSet::new());
        for &task in scheduler.nodes.values().flat_map(|node| node.held.keys()) {
            assert!(held.insert(task), "task {task} is on two nodes");
            assert!(
                !scheduler.ledger.status(task).phase.has_ended(),
                "task {task} is held after its end"
            );
        }
        let running: Vec<TaskId> = scheduler
            .nodes
            .keys()
            .flat_map(|id| self.nodes[id].running())
            .collect();
        assert!(running.len() as u32 <= self.scenario.limits.jobs.unwrap_or(u32::MAX));
        assert!(
            running
                .iter()
                .filter(|&&task| self.scenario.uses_pool(task))
                .count() as u32
                <= POOL_SIZE
        );
        for (tasks, status) in scheduler
            .ledger
            .statuses(TaskId::FIRST..TaskId::FIRST + scheduler.workload.count())
        {
            self.settled
                .extend(tasks.iter().filter(|_| status.phase == Phase::Succeeded));
        }
    }

    fn check_the_end(&self) {
        let (replayed, expected) = (self.replay(), self.scenario.undisturbed());
        for task in (1..=self.scheduler.workload.count()).map(TaskId) {
            let status = self.scheduler.ledger.status(task);
            assert_eq!(
                replayed.status(task),
                status,
                "task {task} reads differently from the files"
            );
            let counted = self
                .results()
                .filter(|result| *result == (task, status))
                .count();
            assert_eq!(counted, usize::from(status.began), "task {task}");
            assert!(
                self.is_meddled_with || status.phase == expected[&task],
                "task {task}: {status:?}"
            );
        }
    }

    fn live(&mut self) {
        for step in 0..MOST_STEPS {
            if step < TROUBLED_STEPS {
                self.trouble();
            }
            let is_sound = |(id, node): (&NodeId, &super::Node)| {
                !self.nodes[id].is_broken
                    && node.capacity.cpus >= 2
                    && node.service == super::nodes::Service::Working
            };
            if (step == 0 || step % 100 == 0) && !self.scheduler.nodes.iter().any(is_sound) {
                self.join();
            }
            self.step();
            // The coordinator decides once for each batch of events.
            if self.random.u8(..4) > 0 {
                self.decide();
                if self.scheduler.counts().left() == 0
                    && !self.scheduler.is_busy()
                    && !self.nodes.values().any(VirtualNode::is_busy)
                {
                    return self.check_the_end();
                }
            }
            self.check();
        }
        panic!("it never ends: {:?}", self.scheduler.counts());
    }
}

#[test]
fn in_any_history_every_task_ends_with_exactly_one_counted_result() {
    let mut seen = BTreeSet::new();
    for seed in 0..HISTORIES {
        let mut world = World::new(seed);
        let lived = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| world.live()));
        assert!(lived.is_ok(), "in history {seed}");
        seen.append(&mut world.seen);
        seen.extend(world.results().map(|(_, status)| status.phase.name()));
    }
    let wanted = [
        "cancelled",
        "failed",
        "loss",
        "recall",
        "restart",
        "set aside",
        "succeeded",
    ];
    assert_eq!(Vec::from_iter(seen), wanted);
}
