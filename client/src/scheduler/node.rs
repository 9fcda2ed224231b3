//! What the scheduler knows of one node: the tasks that it holds, and what they leave free.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use hqt_core::ids::TaskId;
use hqt_core::protocol::messages::Description;
use hqt_core::task::{Attempt, Outcome, Resources};

use super::class::{ClassId, Classes, Lane};
use super::fit::Supply;
use super::outlook::{Batch, Outlook, add_to_batches, remove_from_batches};
use super::pace::Pace;
use super::ready::Ticket;

/// However deep a queue a node asks for.
const MAX_DEPTH: u32 = 16_384;
/// A node whose disk has stalled is given tasks until it has this many unstored results per CPU.
const UNSTORED_PER_CPU_WHEN_STALLED: u32 = 8;
/// However recently it has stored some.
const MAX_UNSTORED: u32 = 100_000;

/// Whether a node is given tasks, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Working,
    /// Its last tasks have all failed, and some are being tried on other nodes. It is still used.
    Suspect,
    /// It is silent, or cannot write.
    Unavailable,
    /// Tasks that fail there succeed on other nodes.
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

/// What the failures on a node are taken to say about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NodeHealth {
    Sound,
    Suspect,
    SetAside,
}

/// A count of the starts and exits on one node, which puts them in order without a clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(u64);

/// When an attempt ran.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Lifetime {
    pub started: Tick,
    pub exited: Tick,
}

/// Where an attempt is between its assignment and its stored result. It only moves down this list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum HeldState {
    /// On its way to the node, or in the node's queue.
    Queued,
    /// The node has been asked to return it, but may have started it already.
    Recalled,
    Running {
        started: Tick,
    },
    /// Its process has ended, and its result is not stored yet.
    Exited(Lifetime),
    /// As `Exited`, and the result seems to be a failure.
    SeemsFailed(Lifetime),
}

impl HeldState {
    pub fn is_unstarted(self) -> bool {
        matches!(self, Self::Queued | Self::Recalled)
    }

    pub fn is_running(self) -> bool {
        matches!(self, Self::Running { .. })
    }

    pub fn lifetime(self) -> Option<Lifetime> {
        match self {
            Self::Exited(lifetime) | Self::SeemsFailed(lifetime) => Some(lifetime),
            Self::Queued | Self::Recalled | Self::Running { .. } => None,
        }
    }
}

/// An attempt that a node holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Held {
    pub ticket: Ticket,
    pub number: u32,
    pub state: HeldState,
    pub assigned_at: Duration,
    /// Whatever becomes of this attempt, there is no other.
    pub is_cancelled: bool,
}

/// The same for the nodes of one allocation. Only those can run a task together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AllocationKey(pub u64);

pub(super) fn by_allocation(
    nodes: impl Iterator<Item = (AllocationKey, Supply)>,
) -> Vec<Vec<Supply>> {
    let mut allocations: BTreeMap<AllocationKey, Vec<Supply>> = BTreeMap::new();
    for (allocation, supply) in nodes {
        allocations.entry(allocation).or_default().push(supply);
    }
    allocations.into_values().collect()
}

#[derive(Debug)]
pub struct Node {
    name: String,
    allocation: AllocationKey,
    capacity: Resources,
    max_running: u32,
    /// When its allocation ends.
    deadline: Option<Duration>,

    health: NodeHealth,
    is_suspended: bool,
    is_leaving: bool,
    /// It has failed to start a task that seemed to fit, and has reported nothing since.
    is_stuck: bool,

    /// Boxed, since a map that is filled in order leaves half of its room empty.
    held: BTreeMap<TaskId, Box<Held>>,
    /// The held tasks that have not started, in the order in which their classes arrived.
    unstarted: Vec<Batch>,
    in_use: Resources,
    processes: u32,
    /// Those of `processes` that are parts of a task whose line runs elsewhere.
    followers: u32,
    unstored: u32,
    unstored_failures: u32,
    /// Since when it has had unstored results, and has stored none.
    unstored_since: Option<Duration>,

    last_tick: Tick,
    /// How many tasks it wants to have waiting.
    depth: u32,
    /// By lane.
    paces: [Pace; 2],
    succeeded: u32,
    failed: u32,
}

impl Node {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn allocation(&self) -> AllocationKey {
        self.allocation
    }

    pub fn capacity(&self) -> Resources {
        self.capacity
    }

    /// How many tasks it can run at once, however little they need.
    pub fn max_running(&self) -> u32 {
        self.max_running
    }

    /// When its allocation ends, if that is known.
    pub fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    pub fn in_use(&self) -> Resources {
        self.in_use
    }

    /// How many of its tasks have started and have no stored result.
    pub fn started(&self) -> u32 {
        self.processes + self.unstored
    }

    /// How many of its tasks a user sees as running. Those that have exited are among them only if
    /// the node is silent or cannot write.
    pub fn running(&self) -> u32 {
        if self.is_suspended {
            self.started()
        } else {
            self.processes
        }
    }

    /// How many of its running tasks another node leads.
    pub(super) fn followers(&self) -> u32 {
        self.followers
    }

    pub fn service(&self) -> Service {
        match self.health {
            NodeHealth::SetAside => Service::SetAside,
            _ if self.is_leaving => Service::Leaving,
            _ if self.is_suspended => Service::Unavailable,
            NodeHealth::Suspect => Service::Suspect,
            NodeHealth::Sound => Service::Working,
        }
    }

    /// Whether it holds no task.
    pub fn is_idle(&self) -> bool {
        self.held.is_empty()
    }

    /// All the attempts that it holds: queued, running, or with a result that is not stored yet.
    pub fn attempts(&self) -> impl Iterator<Item = Attempt> {
        self.held.iter().map(|(&task, held)| Attempt {
            task,
            number: held.number,
        })
    }

    /// How long ago its running tasks were sent to it, on average.
    pub fn mean_running_time(&self, now: Duration) -> Duration {
        let mut total = Duration::ZERO;
        let mut count = 0;
        for held in self.held.values().filter(|held| held.state.is_running()) {
            total += now.saturating_sub(held.assigned_at);
            count += 1;
        }
        total.checked_div(count).unwrap_or_default()
    }

    /// How many tasks have succeeded here.
    pub fn succeeded(&self) -> u32 {
        self.succeeded
    }

    /// How many tasks have failed here with no retry left, or through its fault.
    pub fn failed(&self) -> u32 {
        self.failed
    }

    pub fn holds(&self, attempt: &Attempt) -> bool {
        self.held
            .get(&attempt.task)
            .is_some_and(|held| held.number == attempt.number)
    }

    pub fn holds_cancelled(&self, task: TaskId) -> bool {
        self.held(task).is_some_and(|held| held.is_cancelled)
    }
}

/// The node's condition.
impl Node {
    pub(super) fn new(
        name: String,
        allocation: AllocationKey,
        description: &Description,
        deadline: Option<Duration>,
    ) -> Self {
        Self {
            name,
            allocation,
            followers: 0,
            capacity: description.capacity,
            max_running: description.max_running,
            deadline,
            health: NodeHealth::Sound,
            is_suspended: false,
            is_leaving: false,
            is_stuck: false,
            held: BTreeMap::new(),
            unstarted: Vec::new(),
            in_use: Resources::default(),
            processes: 0,
            unstored: 0,
            unstored_failures: 0,
            unstored_since: None,
            last_tick: Tick::default(),
            depth: 1,
            paces: Default::default(),
            succeeded: 0,
            failed: 0,
        }
    }

    pub(super) fn is_in_service(&self) -> bool {
        matches!(self.service(), Service::Working | Service::Suspect)
    }

    pub(super) fn health(&self) -> NodeHealth {
        self.health
    }

    pub(super) fn set_health(&mut self, health: NodeHealth) {
        self.health = health;
    }

    pub(super) fn suspend(&mut self) {
        self.is_suspended = true;
    }

    pub(super) fn resume(&mut self) {
        self.is_suspended = false;
    }

    pub(super) fn leave(&mut self) {
        self.is_leaving = true;
    }

    pub(super) fn is_stuck(&self) -> bool {
        self.is_stuck
    }

    pub(super) fn mark_stuck(&mut self) {
        self.is_stuck = true;
    }

    pub(super) fn set_deadline(&mut self, deadline: Option<Duration>) {
        self.deadline = deadline;
    }

    /// What it would have if it were empty.
    pub(super) fn supply(&self, now: Duration) -> Supply {
        let time_left = self
            .deadline
            .map_or(Duration::MAX, |deadline| deadline.saturating_sub(now));
        Supply {
            resources: self.capacity,
            time_left,
            window: Duration::MAX,
        }
    }

    /// The first moment at which less than `time` is left of its allocation, if there is one.
    pub(super) fn too_late_for(&self, time: Duration) -> Option<Duration> {
        if time == Duration::ZERO {
            return None;
        }
        Some(self.deadline?.saturating_sub(time) + Duration::from_nanos(1))
    }

    pub(super) fn depth(&self) -> u32 {
        self.depth
    }

    pub(super) fn set_depth(&mut self, depth: u32) {
        self.depth = depth.clamp(1, MAX_DEPTH);
    }

    /// Dates what the node has reported since the last call.
    pub(super) fn note_time(&mut self, now: Duration) {
        for pace in &mut self.paces {
            pace.note_time(self.depth, now);
        }
        if self.unstored > 0 {
            self.unstored_since.get_or_insert(now);
        }
    }

    /// Whether a task that is queued in this lane can be expected to start in a moment.
    pub(super) fn is_fast(&self, lane: Lane, now: Duration) -> bool {
        self.paces[lane as usize].is_fast(now)
    }

    pub(super) fn mark_slow(&mut self, lane: Lane) {
        self.paces[lane as usize].mark_slow();
    }

    /// Whether it has as many unstored results as it may. A sound disk stores some within `timeout`.
    pub(super) fn has_too_many_unstored(&self, timeout: Duration, now: Duration) -> bool {
        let is_stalled = self
            .unstored_since
            .is_some_and(|since| now >= since + timeout);
        if is_stalled {
            self.unstored
                >= self
                    .capacity
                    .cpus
                    .max(1)
                    .saturating_mul(UNSTORED_PER_CPU_WHEN_STALLED)
        } else {
            self.unstored >= MAX_UNSTORED
        }
    }

    pub(super) fn unstored_failures(&self) -> u32 {
        self.unstored_failures
    }
}

/// The life of a held task.
impl Node {
    pub(super) fn held(&self, task: TaskId) -> Option<&Held> {
        self.held.get(&task).map(Box::as_ref)
    }

    pub(super) fn hold(&mut self, attempt: Attempt, ticket: Ticket, now: Duration) {
        let held = Held {
            ticket,
            number: attempt.number,
            state: HeldState::Queued,
            assigned_at: now,
            is_cancelled: false,
        };
        self.held.insert(attempt.task, Box::new(held));
        add_to_batches(&mut self.unstarted, ticket.class, 1);
    }

    /// Marks an attempt as running, and returns its class, if it is held and had not started.
    pub(super) fn start(&mut self, attempt: Attempt, classes: &Classes) -> Option<ClassId> {
        let held = self.held.get_mut(&attempt.task)?;
        if held.number != attempt.number || !held.state.is_unstarted() {
            return None;
        }
        self.last_tick.0 += 1;
        held.state = HeldState::Running {
            started: self.last_tick,
        };

        let class = held.ticket.class;
        remove_from_batches(&mut self.unstarted, class);
        self.in_use = self.in_use.plus(classes[class].need());
        self.processes += 1;
        self.followers += u32::from(classes[class].is_follower());
        self.is_stuck = false;
        Some(class)
    }

    /// Marks an attempt as exited, and returns its class, if it is held and had not exited.
    pub(super) fn exit(&mut self, attempt: Attempt, classes: &Classes) -> Option<ClassId> {
        let held = self.held.get_mut(&attempt.task)?;
        if held.number != attempt.number {
            return None;
        }
        if held.state.is_unstarted() {
            self.start(attempt, classes);
            return self.exit(attempt, classes);
        }
        let HeldState::Running { started } = held.state else {
            return None;
        };
        self.last_tick.0 += 1;
        held.state = HeldState::Exited(Lifetime {
            started,
            exited: self.last_tick,
        });

        let class = &classes[held.ticket.class];
        self.in_use = self.in_use.minus(class.need());
        self.processes -= 1;
        self.followers -= u32::from(class.is_follower());
        self.unstored += 1;
        let side_by_side = self
            .capacity
            .holds(class.need())
            .min(self.max_running.into()) as u32;
        self.paces[class.lane() as usize].note_exit(held.assigned_at, side_by_side);
        self.is_stuck = false;
        Some(held.ticket.class)
    }

    pub(super) fn mark_failed(&mut self, task: TaskId) {
        if let Some(held) = self.held.get_mut(&task)
            && let HeldState::Exited(lifetime) = held.state
        {
            held.state = HeldState::SeemsFailed(lifetime);
            self.unstored_failures += 1;
        }
    }

    /// Lets go of a task in any state, and returns it.
    pub(super) fn release(&mut self, task: TaskId, classes: &Classes) -> Option<Held> {
        let held = *self.held.remove(&task)?;
        match held.state {
            HeldState::Queued | HeldState::Recalled => {
                remove_from_batches(&mut self.unstarted, held.ticket.class);
            }
            HeldState::Running { .. } => {
                self.in_use = self.in_use.minus(classes[held.ticket.class].need());
                self.processes -= 1;
                self.followers -= u32::from(classes[held.ticket.class].is_follower());
            }
            HeldState::Exited(_) => self.unstored -= 1,
            HeldState::SeemsFailed(_) => {
                self.unstored -= 1;
                self.unstored_failures -= 1;
            }
        }
        Some(held)
    }

    pub(super) fn count_stored(&mut self, outcome: &Outcome) {
        self.unstored_since = None;
        self.succeeded += u32::from(*outcome == Outcome::Succeeded);
    }

    pub(super) fn count_failed_task(&mut self) {
        self.failed += 1;
    }

    /// Marks the held tasks that `is_cancelled` picks, and returns them.
    pub(super) fn cancel(&mut self, is_cancelled: impl Fn(TaskId) -> bool) -> Vec<TaskId> {
        let mut cancelled = Vec::new();
        for (&task, held) in &mut self.held {
            if is_cancelled(task) {
                held.is_cancelled = true;
                cancelled.push(task);
            }
        }
        cancelled
    }

    /// Marks every queued task as recalled, and returns those that were not yet.
    pub(super) fn recall_all(&mut self) -> Vec<TaskId> {
        let batches = self.unstarted.clone();
        batches
            .into_iter()
            .flat_map(|batch| self.recall(batch))
            .collect()
    }

    /// Marks the last unstarted tasks of a class as recalled, and returns those that were not yet.
    pub(super) fn recall(&mut self, batch: Batch) -> Vec<TaskId> {
        let unstarted = self
            .held
            .iter_mut()
            .rev()
            .filter(|(_, held)| held.ticket.class == batch.class && held.state.is_unstarted());

        let mut recalled = Vec::new();
        for (&task, held) in unstarted.take(batch.count as usize) {
            if held.state == HeldState::Queued {
                held.state = HeldState::Recalled;
                recalled.push(task);
            }
        }
        recalled
    }

    pub(super) fn has_unstarted(&self) -> bool {
        !self.unstarted.is_empty()
    }

    /// The task that has been queued for longest in a lane, and has not been recalled. Parts
    /// of tasks are left out.
    pub(super) fn longest_queued(&self, lane: Lane, classes: &Classes) -> Option<Held> {
        if !self
            .unstarted
            .iter()
            .any(|batch| classes[batch.class].lane() == lane)
        {
            return None;
        }
        let queued = self.held.values().filter(|held| {
            let class = &classes[held.ticket.class];
            held.state == HeldState::Queued && class.lane() == lane && class.role.is_none()
        });
        queued
            .min_by_key(|held| held.assigned_at)
            .map(|held| **held)
    }

    /// Whether every task that it held at the moment `then` has exited.
    pub(super) fn has_turned_over_since(&self, then: Duration) -> bool {
        self.held
            .values()
            .all(|held| held.assigned_at > then || held.state.lifetime().is_some())
    }

    /// The moment by which time limits will have freed `need`, if they will.
    pub(super) fn has_free_by(&self, need: &Resources, classes: &Classes) -> Option<Duration> {
        let mut ends = Vec::new();
        for held in self
            .held
            .values()
            .filter(|held| held.state.lifetime().is_none())
        {
            let class = &classes[held.ticket.class];
            ends.push((
                held.assigned_at.checked_add(class.demand.limit),
                class.need(),
            ));
        }
        // From the far future, when the node is empty, back to the present.
        ends.sort_unstable_by_key(|(end, _)| Reverse(end.unwrap_or(Duration::MAX)));
        let mut free = self.capacity;
        for (end, taken) in ends {
            free = free.minus(taken);
            if !free.covers(need) {
                return end.filter(|&end| end < Duration::MAX);
            }
        }
        Some(Duration::ZERO)
    }

    pub(super) fn outlook(&self, classes: &Classes) -> Outlook {
        let free = self.capacity.minus(&self.in_use);
        let slots = self.max_running.saturating_sub(self.processes);
        Outlook::new(free, slots, self.unstarted.clone(), classes)
    }

    #[cfg(test)]
    pub(super) fn check_invariants(&self, classes: &Classes) {
        let count = |has: fn(HeldState) -> bool| {
            self.held.values().filter(|held| has(held.state)).count() as u32
        };
        assert_eq!(self.processes, count(HeldState::is_running));
        assert_eq!(self.unstored, count(|state| state.lifetime().is_some()));
        assert_eq!(
            self.unstored_failures,
            count(|state| matches!(state, HeldState::SeemsFailed(_)))
        );

        let mut in_use = Resources::default();
        let mut unstarted = BTreeMap::new();
        for held in self.held.values() {
            if held.state.is_running() {
                in_use = in_use.plus(classes[held.ticket.class].need());
            } else if held.state.is_unstarted() {
                *unstarted.entry(held.ticket.class).or_default() += 1;
            }
            assert!(self.capacity.covers(classes[held.ticket.class].need()));
        }
        assert_eq!(self.in_use, in_use);
        let batches = self
            .unstarted
            .iter()
            .map(|batch| (batch.class, batch.count));
        assert_eq!(BTreeMap::from_iter(batches), unstarted);
    }
}
