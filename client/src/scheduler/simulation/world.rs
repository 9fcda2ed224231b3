//! The real scheduler and virtual nodes on a virtual clock, with just enough of a coordinator.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hqt_core::ids::{self, IdRange, IdSet, NodeId, TaskId};
use hqt_core::ledger::causes::Causes;
use hqt_core::ledger::decision::{Decision, Reason};
use hqt_core::ledger::reopen::Reopening;
use hqt_core::ledger::{Counts, Ledger, Phase, TaskStatus};
use hqt_core::protocol::messages::{Report, ToCoordinator, ToExecutor};
use hqt_core::task::{Attempt, Batch, Command, Task};
use hqt_core::workload::Workload;

use super::node::{Machine, VirtualNode};
use super::plan::{Plan, Tasks, seconds};
use super::rules::Rules;
use crate::scheduler::AllocationKey;
use crate::scheduler::{Departure, Effect, Pick, Scheduler, Service};

/// A run that takes more steps than this is taken to be endless.
const MAX_STEPS: u32 = 200_000;

#[derive(Clone, Copy, Debug)]
pub struct Start {
    pub task: TaskId,
    pub node: NodeId,
    pub at: Duration,
}

pub struct World {
    pub now: Duration,
    pub plan: Plan,
    pub scheduler: Scheduler,
    /// Named `n1`, `n2` and so on. Those that the scheduler has given up may go on storing results.
    pub nodes: BTreeMap<NodeId, VirtualNode>,
    pub starts: Vec<Start>,
    /// Every effect but assignments and decisions.
    pub effects: Vec<Effect>,
    pub journal: Vec<Decision>,
    epoch: u32,
    steps: u32,
    /// Tasks whose success a scheduler has known of.
    settled: BTreeSet<TaskId>,
    /// The tasks that have failed as trials in this epoch.
    failed_trials: BTreeSet<TaskId>,
    rules: Rules,
}

fn workload_of(plan: &Plan) -> Workload {
    let mut workload = Workload::default();
    workload.append_file(plan.submission(plan.file_groups()));
    for group in plan.added_groups() {
        workload.append_added(plan.submission(group..group + 1));
    }
    workload
}

impl World {
    pub fn new(plan: Plan, machines: impl IntoIterator<Item = Machine>) -> Self {
        let mut ledger = Ledger::default();
        ledger.admit(&ids::all_in(plan.all()));
        let mut world = Self {
            now: Duration::ZERO,
            scheduler: Scheduler::new(
                workload_of(&plan),
                ledger,
                Causes::default(),
                1,
                &plan.limits,
            ),
            plan,
            nodes: BTreeMap::new(),
            starts: Vec::new(),
            effects: Vec::new(),
            journal: Vec::new(),
            epoch: 1,
            steps: 0,
            settled: BTreeSet::new(),
            failed_trials: BTreeSet::new(),
            rules: Rules::default(),
        };
        for machine in machines {
            world.join(machine);
        }
        world
    }

    /// For changing how a node behaves.
    pub fn node(&mut self, number: u32) -> &mut VirtualNode {
        self.nodes.get_mut(&NodeId(number)).unwrap()
    }

    pub fn join(&mut self, machine: Machine) -> NodeId {
        let id = NodeId(self.nodes.len() as u32 + 1);
        let node = VirtualNode::new(machine, self.epoch);
        self.scheduler.add_node(
            id,
            format!("n{id}"),
            AllocationKey::default(),
            &node.description(),
            machine.deadline,
        );
        self.nodes.insert(id, node);
        id
    }

    pub fn add(&mut self, tasks: Tasks) {
        let group = self.plan.push(tasks);
        self.scheduler
            .append(self.plan.submission(group..group + 1));
    }

    /// Reads what the node has stored so far, and gives it up.
    pub fn remove(&mut self, id: NodeId, departure: Departure) {
        self.scheduler.leaving(id);
        self.scheduler.stored(id, &self.nodes[&id].disk, self.now);
        self.scheduler.remove_node(id, departure);
    }

    /// The coordinator dies with `unwritten` decisions missing from its journal. Slurm starts
    /// another, which claims the run only once the old executors are gone.
    pub fn restart(&mut self, unwritten: usize) {
        self.decide();
        self.note_successes();
        for node in self.nodes.values_mut() {
            node.is_frozen = true;
        }
        self.journal
            .truncate(self.journal.len().saturating_sub(unwritten));
        self.epoch += 1;
        self.failed_trials.clear();

        let workload = workload_of(&self.plan);
        let mut ledger = self.replay();
        let has_succeeded = |ledger: &Ledger, task| ledger.status(task).phase == Phase::Succeeded;
        assert!(
            self.settled
                .iter()
                .all(|&task| has_succeeded(&ledger, task)),
            "a result was lost"
        );

        let none = IdSet::new();
        let reopening = Reopening {
            epoch: self.epoch,
            keeps_failures: true,
            damaged: &none,
            rerun: &none,
        };
        self.journal.extend(reopening.apply(&workload, &mut ledger));
        // A task runs again if one that it merely waited for does.
        self.settled.retain(|&task| has_succeeded(&ledger, task));
        self.scheduler = Scheduler::new(
            workload,
            ledger,
            Causes::default(),
            self.epoch,
            &self.plan.limits,
        );
    }

    /// What a reader of the run directory would conclude.
    pub fn replay(&self) -> Ledger {
        let mut ledger = Ledger::default();
        ledger.admit(&ids::all_in(self.plan.all()));
        for decision in &self.journal {
            ledger.apply(decision.tasks.clone(), decision.status);
        }
        for (task, status) in self.results() {
            ledger.apply(task.alone(), status);
        }
        ledger
    }

    /// Every result on any node's disk.
    pub fn results(&self) -> impl Iterator<Item = (TaskId, TaskStatus)> {
        self.nodes.values().flat_map(|node| {
            node.disk.iter().map(|report| {
                let phase = Phase::of(&report.outcome);
                (
                    report.attempt.task,
                    TaskStatus::of_attempt(node.epoch, report.attempt.number, phase),
                )
            })
        })
    }

    pub fn is_over(&self) -> bool {
        self.scheduler.counts().left() == 0 && !self.scheduler.is_busy()
    }

    pub fn run_until(&mut self, time: f64) {
        self.run_to(seconds(time));
    }

    pub fn run_to(&mut self, end: Duration) {
        self.rules.note_disturbance(self.now);
        self.decide();
        while self.now < end {
            self.step(self.next_event().map_or(end, |event| event.min(end)));
        }
    }

    /// Runs until no task is left, and returns how they ended.
    pub fn finish(&mut self) -> Counts {
        self.rules.note_disturbance(self.now);
        self.decide();
        while !self.is_over() {
            let Some(event) = self.next_event() else {
                panic!(
                    "nothing more happens at {:?}: {:?}",
                    self.now,
                    self.scheduler.counts()
                );
            };
            self.step(event);
        }
        self.scheduler.check_invariants();
        self.scheduler.counts()
    }

    fn next_event(&self) -> Option<Duration> {
        let events = self.nodes.values().map(VirtualNode::next_event);
        let others = [self.scheduler.next_deadline(), self.rules.next_check()];
        events.chain(others).flatten().min()
    }

    fn step(&mut self, time: Duration) {
        self.steps += 1;
        assert!(
            self.steps < MAX_STEPS,
            "it never ends: {:?}",
            self.scheduler.counts()
        );
        self.now = self.now.max(time);

        let mut has_news = self
            .scheduler
            .next_deadline()
            .is_some_and(|deadline| deadline <= self.now);
        let first_start = self.starts.len();
        let processes = self.processes();
        for id in self.nodes.keys().copied().collect::<Vec<_>>() {
            for task in self.nodes.get_mut(&id).unwrap().step(&self.plan, self.now) {
                self.starts.push(Start {
                    task,
                    node: id,
                    at: self.now,
                });
            }
            while let Some(message) = self.nodes.get_mut(&id).unwrap().receive(self.now) {
                self.hear(id, message);
                has_news = true;
            }
        }
        // Like the coordinator, it dispatches only after an event or at the scheduler's deadline.
        if has_news {
            self.decide();
        }

        if self.processes() != processes {
            self.rules.note_activity(self.now);
        }
        let mut rules = std::mem::take(&mut self.rules);
        rules.check(self, &self.starts[first_start..]);
        self.rules = rules;
    }

    fn processes(&self) -> usize {
        self.nodes.values().map(|node| node.running().count()).sum()
    }

    fn hear(&mut self, id: NodeId, message: ToCoordinator) {
        match message {
            ToCoordinator::Progress(progress) => {
                self.rules.note_activity(self.now);
                self.scheduler.progress(id, &progress);
            }
            ToCoordinator::Stored(reports) => {
                self.rules.note_activity(self.now);
                self.store(id, &reports);
                self.note_successes();
            }
            ToCoordinator::Returned(tasks) => self.scheduler.returned(id, &tasks),
            other => panic!("{other:?}"),
        }
    }

    /// Passes results on, and checks that no task fails as a trial twice. A result from a node that
    /// is set aside does not count.
    fn store(&mut self, id: NodeId, reports: &[Report]) {
        let trials: Vec<TaskId> = reports
            .iter()
            .filter(|report| Phase::of(&report.outcome) == Phase::Failed)
            .filter(|report| self.scheduler.is_trial(id, &report.attempt))
            .map(|report| report.attempt.task)
            .collect();
        let is_set_aside = |scheduler: &Scheduler| {
            scheduler
                .node(id)
                .is_some_and(|node| node.service() == Service::SetAside)
        };

        let was_set_aside = is_set_aside(&self.scheduler);
        self.scheduler.stored(id, reports, self.now);
        if !was_set_aside && !is_set_aside(&self.scheduler) {
            for task in trials {
                assert!(
                    self.failed_trials.insert(task),
                    "task {task} was a trial twice"
                );
            }
        }
    }

    fn note_successes(&mut self) {
        for (tasks, status) in self.scheduler.ledger().statuses(self.plan.all()) {
            if status.phase == Phase::Succeeded {
                self.settled.extend(tasks.iter());
            }
        }
    }

    fn decide(&mut self) {
        self.scheduler.dispatch(self.now);
        let deadline = self.scheduler.next_deadline();
        assert!(
            deadline.is_none_or(|deadline| deadline > self.now),
            "a deadline was not served"
        );

        for effect in self.scheduler.take_effects() {
            match &effect {
                Effect::Assign(id, picks) => {
                    for pick in picks {
                        let task = self.scheduler.workload().ids.id(pick.position);
                        self.rules.note_assignment(task, self.now);
                    }
                    let batches = picks.iter().map(|pick| self.batch(pick)).collect();
                    self.send(*id, ToExecutor::Run(batches));
                    continue;
                }
                Effect::Record(decision) => {
                    self.journal.push(decision.clone());
                    continue;
                }
                Effect::Recall(id, tasks) => self.send(*id, ToExecutor::Recall(tasks.clone())),
                Effect::Cancel(id, tasks) => self.send(*id, ToExecutor::Cancel(tasks.clone())),
                _ => {}
            }
            self.effects.push(effect);
        }
    }

    fn send(&mut self, id: NodeId, message: ToExecutor) {
        self.nodes.get_mut(&id).unwrap().send(message, self.now);
    }

    fn batch(&self, pick: &Pick) -> Batch {
        let workload = self.scheduler.workload();
        let task = workload.ids.id(pick.position);
        assert!(
            !self.settled.contains(&task),
            "task {task} runs again after its success"
        );
        assert!(
            self.plan.may_start(task, |input| self.phase(input)),
            "task {task} is early"
        );

        Batch {
            profile: workload.groups[pick.group].spec.profile.clone(),
            awaited: pick.awaited,
            released: pick.released,
            tasks: vec![Task {
                attempt: Attempt {
                    task,
                    number: pick.attempt,
                },
                fingerprint: 0,
                command: Command::Words(Vec::new()),
                variables: Vec::new(),
                node_step: None,
                own_steps: Vec::new(),
                script: None,
            }],
        }
    }
}

/// What stories ask of a world. Tasks and nodes go by their bare numbers, and times by seconds.
impl World {
    pub fn phase(&self, task: TaskId) -> Phase {
        self.scheduler.ledger().status(task).phase
    }

    pub fn cancel(&mut self, tasks: std::ops::RangeInclusive<u32>) -> u32 {
        let tasks = ids::all_in(TaskId(*tasks.start())..TaskId(*tasks.end()) + 1);
        self.scheduler.cancel(&tasks, &Reason::Cancelled)
    }

    pub fn start_order(&self) -> Vec<u32> {
        self.starts.iter().map(|start| start.task.0).collect()
    }

    /// When a task first started.
    pub fn started_at(&self, task: u32) -> f64 {
        let start = self.starts.iter().find(|start| start.task == TaskId(task));
        start
            .unwrap_or_else(|| panic!("task {task} has not started"))
            .at
            .as_secs_f64()
    }

    /// How often the task that has started most often has.
    pub fn most_runs(&self) -> usize {
        let runs = |task| {
            self.starts
                .iter()
                .filter(|start| start.task == task)
                .count()
        };
        self.plan.all().iter().map(runs).max().unwrap_or(0)
    }

    pub fn starts_on(&self, node: u32) -> usize {
        self.starts
            .iter()
            .filter(|start| start.node == NodeId(node))
            .count()
    }

    pub fn idle_cpus(&self) -> u32 {
        self.scheduler
            .nodes()
            .map(|(id, _)| self.nodes[&id].free().cpus)
            .sum()
    }

    /// The nodes that have been named as broken, in order.
    pub fn set_aside(&self) -> Vec<u32> {
        let node = |effect: &Effect| match effect {
            Effect::SetAside(node, _) => Some(node.0),
            _ => None,
        };
        self.effects.iter().filter_map(node).collect()
    }
}
