//! Decides what happens next. It is told of events and of the time, and leaves [`Effect`]s.

mod dependencies;
mod pools;

mod ready;

mod health;

pub mod nodes;

mod assignment;
mod results;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::time::Duration;

use hqt_core::ids::{GroupId, IdRange, IdSet, NodeId, Position, TaskId, only};
use hqt_core::ledger::causes::{Causes, Example};
use hqt_core::ledger::decision::{Decision, Reason, Setbacks};
use hqt_core::ledger::{Counts, Ledger, Phase};
use hqt_core::protocol::messages::{Description, Progress};
use hqt_core::task::{Mebibytes, Outcome, Resources};
use hqt_core::workload::Workload;
use hqt_core::workload::group::Submission;

use self::dependencies::Graph;
use self::nodes::Stage;
use self::pools::Pools;
use self::ready::{Ready, Ticket};

pub use self::nodes::Node;
pub use self::pools::check as check_pools;

/// Whether a node is given tasks, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Working,
    /// Its last tasks have all failed, and it is not yet known whether the node is to blame.
    Suspect,
    /// It is silent, or cannot write.
    Unavailable,
    /// Tasks that failed there have succeeded on other nodes.
    SetAside,
    Leaving,
}

/// How a node left the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// It was told to leave, or said that it would.
    Expected,
    /// It was lost, which counts against the tasks that were running there.
    Unexpected,
}

/// The nodes that an on-demand run can still ask Slurm for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prospect {
    pub node: Resources,
    /// The time limit of a new allocation, if it is known.
    pub length: Option<Duration>,
}

/// The run-wide options that bear on scheduling.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Limits {
    pub jobs: Option<u32>,
    pub pools: Vec<(String, u32)>,
    pub max_fails: Option<u32>,
}

/// A task that is to be sent to a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pick {
    pub position: Position,
    pub group: GroupId,
    pub attempt: u32,
    pub awaited: bool,
    pub released: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Assign(NodeId, Vec<Pick>),
    Recall(NodeId, Vec<TaskId>),
    Cancel(NodeId, Vec<TaskId>),
    /// To be written to the journal.
    Record(Decision),
    /// A cause of failure that has not been seen before, by its index.
    NewCause(usize),
    /// An added task has ended for good.
    AddedTaskEnded(TaskId, Outcome),
    /// This many tasks in a row have failed on the node, while they succeed on others.
    SetAside(NodeId, usize),
    Reinstated(NodeId),
    /// The task has filled this folder again and again.
    KeepsFilling(TaskId, String),
    TooManyFailures,
}

/// What has befallen a task that has not ended. Most have no entry.
#[derive(Clone, Copy, Debug, Default)]
struct AttemptCounts {
    failures: u32,
    lost_nodes: u32,
    full_folders: u32,
    /// It failed on this node, which was set aside for it.
    blamed_on: Option<NodeId>,
}

pub struct Scheduler {
    pub workload: Workload,
    pub ledger: Ledger,
    pub causes: Causes,
    pub nodes: BTreeMap<NodeId, Node>,
    /// The first task for whose sake others were skipped.
    pub first_obstacle: Option<TaskId>,
    epoch: u32,
    limits: Limits,
    /// Those of this epoch, and those that are seen but not yet stored.
    failures: u32,
    unstored_failures: u32,
    graph: Graph,
    ready: Ready,
    pools: Pools,
    attempt_counts: HashMap<TaskId, AttemptCounts>,
    /// Nodes that have changed since they were last offered tasks.
    changed: BTreeSet<NodeId>,
    /// Nodes that would have taken more.
    wanting: BTreeSet<NodeId>,
    /// Nodes with tasks that wait for room there.
    crowded: BTreeSet<NodeId>,
    /// Nodes that have not answered a recall.
    recalling: BTreeSet<NodeId>,
    /// Nodes whose last task failed.
    failing: BTreeSet<NodeId>,
    /// Groups below this have been checked against the nodes.
    checked: GroupId,
    is_draining: bool,
    effects: Vec<Effect>,
}

impl Scheduler {
    pub fn new(
        workload: Workload,
        ledger: Ledger,
        causes: Causes,
        epoch: u32,
        limits: &Limits,
    ) -> Self {
        let (
            nodes,
            graph,
            ready,
            attempt_counts,
            changed,
            wanting,
            crowded,
            recalling,
            failing,
            effects,
        ) = Default::default();
        let pools = Pools::new(limits);
        let groups = workload.group_ids();
        let mut scheduler = Self {
            workload,
            ledger,
            causes,
            nodes,
            epoch,
            limits: limits.clone(),
            failures: 0,
            unstored_failures: 0,
            graph,
            ready,
            pools,
            attempt_counts,
            changed,
            wanting,
            crowded,
            recalling,
            failing,
            checked: GroupId(0),
            first_obstacle: None,
            is_draining: false,
            effects,
        };
        scheduler.adopt(groups);
        scheduler
    }

    /// Takes in added tasks.
    pub fn append(&mut self, submission: Submission) {
        let groups = self.workload.append_added(submission);
        self.ledger.admit(
            &groups
                .iter()
                .flat_map(|group| self.workload.ids_of(group))
                .collect(),
        );
        self.adopt(groups);
    }

    fn adopt(&mut self, groups: Range<GroupId>) {
        self.ready
            .classify(&self.workload, groups.clone(), &self.pools);
        let consequences = self.graph.extend(&self.workload, &self.ledger, groups);
        self.follow(consequences, false);
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn counts(&self) -> Counts {
        self.ledger
            .counts()
            .with_running(self.nodes.values().map(|node| node.running).sum())
    }

    /// Whether any node holds a task.
    pub fn is_busy(&self) -> bool {
        self.nodes
            .values()
            .any(|node| !node.held.is_empty() || node.health.is_unsettled())
    }

    /// Each pool's name, size and use.
    pub fn pools(&self) -> impl Iterator<Item = (&str, u32, u32)> {
        self.pools.usage()
    }

    /// `deadline` is when its allocation ends, if that is known.
    pub fn add_node(
        &mut self,
        id: NodeId,
        name: String,
        description: &Description,
        deadline: Option<Duration>,
    ) {
        self.nodes
            .insert(id, Node::new(name, description, deadline));
        self.changed.insert(id);
    }

    pub fn progress(&mut self, id: NodeId, progress: &Progress) {
        let Some(node) = self.nodes.get_mut(&id) else {
            return;
        };
        node.depth = progress.depth;
        for (attempts, stage) in [
            (&progress.started, Stage::Running),
            (&progress.exited, Stage::Exited),
        ] {
            for attempt in attempts {
                if node.holds(attempt) {
                    node.advance(attempt.task, stage, &self.ready, &mut self.pools);
                }
            }
        }
        for attempt in &progress.failed {
            if let Some(held) = node
                .held
                .get_mut(&attempt.task)
                .filter(|held| held.attempt == attempt.number && !held.seems_failed)
            {
                held.seems_failed = true;
                self.unstored_failures += 1;
            }
        }
        self.changed.insert(id);
    }

    /// The node gives back tasks that it has not started.
    pub fn returned(&mut self, id: NodeId, tasks: &[TaskId]) {
        self.recalling.remove(&id);
        self.changed.insert(id);
        for &task in tasks {
            if let Some(held) = self.take_from(id, task) {
                self.put_back(task, &held);
            }
        }
    }

    /// The node is on its way out, and is given nothing more.
    pub fn leaving(&mut self, id: NodeId) {
        self.nodes
            .get_mut(&id)
            .into_iter()
            .filter(|node| node.service != nodes::Service::SetAside)
            .for_each(|node| node.service = nodes::Service::Leaving);
    }

    /// The node is silent or cannot write. It gets nothing new, and its queued tasks are recalled.
    pub fn suspend(&mut self, id: NodeId) {
        if let Some(node) = self.nodes.get_mut(&id)
            && !node.is_suspended
        {
            node.is_suspended = true;
            self.effects.push(Effect::Recall(id, node.queued_tasks()));
        }
    }

    /// Undoes [`Self::suspend`].
    pub fn resume(&mut self, id: NodeId) {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.is_suspended = false;
            self.changed.insert(id);
        }
    }

    /// Changes when the node's allocation ends.
    pub fn set_deadline(&mut self, id: NodeId, deadline: Option<Duration>) {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.deadline = deadline;
            self.changed.insert(id);
        }
    }

    /// Takes over the retries and lost nodes of earlier jobs of a chain.
    pub fn restore(&mut self, setbacks: HashMap<TaskId, Setbacks>) {
        for (task, setbacks) in setbacks {
            let counts = self.attempt_counts.entry(task).or_default();
            counts.failures = setbacks.retries;
            counts.lost_nodes = setbacks.lost_nodes;
        }
    }

    /// When [`Self::dispatch`] has something to do although no event has come.
    pub fn next_deadline(&self) -> Option<Duration> {
        let failing = self.failing.iter().filter_map(|id| self.nodes.get(id));
        let ends = failing.filter_map(|node| match node.service {
            nodes::Service::Quarantined(until) => Some(until),
            _ => None,
        });
        ends.min()
    }

    pub fn workload(&self) -> &Workload {
        &self.workload
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn causes(&self) -> &Causes {
        &self.causes
    }

    /// The first task for whose sake others were skipped.
    pub fn first_obstacle(&self) -> Option<TaskId> {
        self.first_obstacle
    }

    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter().map(|(&id, node)| (id, node))
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(&id)
    }

    /// Fails the tasks that could run neither on the present nodes nor on the `prospect`.
    pub fn fail_unfit(&mut self, now: Duration, prospect: Option<Prospect>) {
        self.refuse_unfit(now, prospect.map(|it| (it.node, it.length)));
    }

    /// Panics if the scheduler's sets, counts and pools disagree.
    #[cfg(test)]
    pub fn check_invariants(&self) {
        for set in [&self.wanting, &self.crowded, &self.failing] {
            assert!(set.iter().all(|id| self.nodes.contains_key(id)));
        }
        for node in self.nodes.values() {
            let is_running = |held: &&nodes::Held| held.stage == Stage::Running;
            let running = node.held.values().filter(is_running).count();
            assert_eq!(node.running as usize, running);
        }
        assert!(self.pools().all(|(_, size, in_use)| in_use <= size));
    }

    /// Starts nothing more, and takes back what has not started.
    pub fn drain(&mut self) {
        self.is_draining = true;
        for (&id, node) in &self.nodes {
            self.effects.push(Effect::Recall(id, node.queued_tasks()));
        }
    }

    /// Cancels those of `tasks` that have not ended, and returns how many they are.
    pub fn cancel(&mut self, tasks: &IdSet, reason: &Reason) -> u32 {
        let mut unheld: IdSet = tasks.intersection(self.ledger.live()).collect();
        let statuses = unheld
            .iter()
            .flat_map(|tasks| self.ledger.statuses(tasks.clone()));
        let count = statuses
            .filter(|(_, status)| !status.phase.has_ended())
            .map(|(tasks, _)| tasks.size())
            .sum();
        for (&id, node) in &mut self.nodes {
            let mut doomed = Vec::new();
            for (&task, held) in node
                .held
                .iter_mut()
                .filter(|(task, _)| tasks.contains(task))
            {
                held.is_cancelled = true;
                unheld.remove(task.alone());
                doomed.push(task);
            }
            self.effects
                .extend((!doomed.is_empty()).then_some(Effect::Cancel(id, doomed)));
        }
        self.end_unrun(unheld, Phase::Cancelled, reason);
        count
    }

    /// Fails the tasks that could never run: not on the present nodes, nor on a `prospect`, which is
    /// the size and the length of what a pool can still ask for.
    pub fn refuse_unfit(&mut self, now: Duration, prospect: Option<(Resources, Option<Duration>)>) {
        let mut shapes: Vec<(Resources, Option<Duration>)> = self
            .nodes
            .values()
            .map(|node| (node.capacity, node.deadline))
            .collect();
        shapes.extend(prospect.map(|(shape, length)| (shape, length.map(|length| now + length))));
        shapes.dedup();
        if shapes.is_empty() {
            return;
        }
        let unchecked = self.checked..self.workload.group_ids().end;
        self.checked = unchecked.end;
        for group in unchecked.iter() {
            let spec = &self.workload.groups[group].spec;
            // The pools may have shrunk since a task was added.
            let lacks_pool = check_pools(spec, &self.limits).err();
            if let Some(cause) =
                lacks_pool.or_else(|| misfit(&spec.profile.need, spec.time_request, &shapes, now))
            {
                self.fail_unrun(self.workload.ids_of(group).collect(), cause);
            }
        }
    }

    fn fail_unrun(&mut self, tasks: IdSet, cause: String) {
        let failed = self.end_unrun(tasks, Phase::Failed, &Reason::Impossible(cause.clone()));
        if let Some(first) = failed.first() {
            let example = Example {
                task: first.start,
                ..Example::default()
            };
            let (index, is_new) = self
                .causes
                .add(&cause, hqt_core::ids::size(&failed), example);
            self.effects
                .extend(is_new.then_some(Effect::NewCause(index)));
        }
    }

    /// What the tasks that could start now on a node of this `shape` would take in all, and how many they are.
    pub fn backlog(&self, shape: Option<&Resources>) -> (Resources, u32) {
        let (mut pools, mut total, mut count) = (self.pools.clone(), Resources::default(), 0u32);
        for (class, waiting) in self
            .ready
            .sizes(&self.graph)
            .filter(|(class, _)| shape.is_none_or(|shape| shape.covers(&class.need)))
        {
            let possible = waiting.min(pools.how_many_fit(&class.pools));
            pools.take(&class.pools, possible);
            (total, count) = (
                total.plus(&class.need.times(possible)),
                count.saturating_add(possible),
            );
        }
        (total, count)
    }

    fn take_from(&mut self, id: NodeId, task: TaskId) -> Option<nodes::Held> {
        let held = self
            .nodes
            .get_mut(&id)?
            .release(task, &self.ready, &mut self.pools)?;
        self.unstored_failures -= u32::from(held.seems_failed);
        self.changed.insert(id);
        Some(held)
    }

    /// Makes a task that a node had wait again, unless it was cancelled in the meantime.
    fn put_back(&mut self, task: TaskId, held: &nodes::Held) {
        if held.is_cancelled {
            self.end_unrun(only(task), Phase::Cancelled, &Reason::Cancelled);
        } else {
            self.ready.put_back(held.ticket);
        }
    }

    fn decide(
        &mut self,
        tasks: Range<TaskId>,
        eligible: fn(Phase) -> bool,
        phase: Phase,
        reason: &Reason,
    ) -> Vec<Range<TaskId>> {
        let decisions = self
            .ledger
            .decide(tasks, eligible, (self.epoch, phase), reason);
        let decided = decisions
            .iter()
            .map(|decision| decision.tasks.clone())
            .collect();
        self.effects
            .extend(decisions.into_iter().map(Effect::Record));
        decided
    }

    /// Has an ended task run again.
    fn again(&mut self, task: TaskId, ticket: Ticket, reason: &Reason) {
        self.decide(task.alone(), |_| true, Phase::Waiting, reason);
        self.ready.put_back(ticket);
    }
}

/// Why no node of these shapes and deadlines can run a task, with both numbers.
fn misfit(
    need: &Resources,
    time: Option<Duration>,
    shapes: &[(Resources, Option<Duration>)],
    now: Duration,
) -> Option<String> {
    let large_enough: Vec<Option<Duration>> = shapes
        .iter()
        .filter(|(shape, _)| shape.covers(need))
        .map(|(_, deadline)| *deadline)
        .collect();
    if large_enough.is_empty() {
        return Some(too_large(need, shapes.iter().map(|(shape, _)| *shape)));
    }
    let left = large_enough
        .into_iter()
        .map(|deadline| deadline.map_or(Duration::MAX, |deadline| deadline.saturating_sub(now)))
        .max()?;
    let show = |time: Duration| humantime::format_duration(Duration::from_secs(time.as_secs()));
    time.filter(|&time| time > left).map(|time| {
        format!(
            "needs {} of time; the allocation has {} left",
            show(time),
            show(left)
        )
    })
}

/// Says what `need` has too much of for each of `shapes`.
pub fn too_large(need: &Resources, shapes: impl Iterator<Item = Resources>) -> String {
    let largest = shapes.fold(Resources::default(), |most, shape| {
        most.plus(&shape.minus(&most))
    });
    if need.cpus > largest.cpus {
        format!(
            "needs {} CPUs; the largest node has {}",
            need.cpus, largest.cpus
        )
    } else if need.gpus > largest.gpus {
        format!(
            "needs {} GPU{}; the largest node has {}",
            need.gpus,
            if need.gpus.devices() == 1 { "" } else { "s" },
            largest.gpus
        )
    } else if need.memory > largest.memory {
        format!(
            "needs {} of memory; the largest node has {}",
            Mebibytes(need.memory),
            Mebibytes(largest.memory)
        )
    } else {
        format!(
            "needs {} CPUs, {} GPUs and {} of memory; no one node has all of that",
            need.cpus,
            need.gpus,
            Mebibytes(need.memory)
        )
    }
}

#[cfg(test)]
mod simulation;
