//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Decides which task runs where and when, and what follows from each result.
//!
//! The caller reports events, such as [`Scheduler::progress`] and [`Scheduler::stored`]. After each
//! batch of them, and at [`Scheduler::next_deadline`], it calls [`Scheduler::dispatch`] and carries
//! out [`Scheduler::take_effects`].
//!
//! A task that has not ended is in exactly one of these places:
//!
//! | Where | It is |
//! |---|---|
//! | `dependencies` | waiting for other tasks |
//! | `ready` | waiting for a node |
//! | `reservations` | waiting while one node is emptied for it |
//! | `gatherings` | waiting while several nodes are emptied for it |
//! | `teams` | given to nodes that were chosen together, each of which holds a part |
//! | `node` | queued or running on a node, or its result is being stored |
//! | `health` | failed, but the node may be to blame |
//!
//! `tasks` keeps the ledger and the first two of these. `dispatch` moves tasks on to nodes, and
//! `aftermath` off them.

mod effect;
mod failure_limit;
mod fit;
mod licences;
mod links;
mod size_index;

mod class;
mod dependencies;
mod ready;
mod tasks;

mod misfits;

mod outlook;
mod pace;

mod gatherings;
mod node;
mod nodes;
mod reservations;
mod teams;

mod health;

mod aftermath;
mod dispatch;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use hqt_core::ids::{self, GroupId, IdRange, IdSet, NodeId, TaskId};
use hqt_core::ledger::causes::Causes;
use hqt_core::ledger::decision::{Reason, Setbacks};
use hqt_core::ledger::{Counts, Ledger, Phase, overlap};
use hqt_core::protocol::messages::{Description, Progress, Report};
use hqt_core::protocol::parts::PartNews;
use hqt_core::rundir::summary::WideTask;
use hqt_core::size::Size;
use hqt_core::task::{Attempt, Resources};
use hqt_core::workload::Workload;
use hqt_core::workload::group::{Group, Spec, Submission};
use rangemap::RangeMap;

use self::aftermath::Aftermath;
use self::dispatch::{Admission, Parts, recall};
use self::failure_limit::{FailureCounts, FailureLimit};
use self::gatherings::Gatherings;
use self::health::{Finding, Health, LimitAtStake};
use self::licences::Licences;
use self::misfits::Offer;
use self::node::{Held, NodeHealth};
use self::nodes::Nodes;
use self::reservations::{Reservation, Reservations};
use self::tasks::{Failures, Tasks};
use self::teams::{LeadEnd, Loss, Teams};

pub use self::effect::{Effect, Pick};
pub use self::fit::{Backlog, Prospect, too_large, too_wide};
pub use self::licences::{Licence, Limits, check as check_pools};
pub use self::node::{AllocationKey, Departure, Node, Service};

const DEFAULT_SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// A node's disk has stalled if its results are this much later than the sync interval allows.
const SYNC_MARGIN: Duration = Duration::from_secs(2);

pub struct Scheduler {
    tasks: Tasks,
    nodes: Nodes,
    reservations: Reservations,
    gatherings: Gatherings,
    teams: Teams,
    licences: Licences,
    health: Health,
    /// The provisional failures that a node's setup has caused, each with that node.
    setup_failures: RangeMap<TaskId, NodeId>,
    /// The attempts that are being ended for `scontrol requeue`.
    requeued: HashSet<Attempt>,
    failure_limit: FailureLimit,

    limits: Limits,
    sync_interval: Duration,
    /// The first group that [`Self::fail_unfit`] has not checked.
    unchecked: GroupId,
    /// It is to check the earlier groups that have ranks again too.
    rechecks_ranks: bool,
    is_draining: bool,
    /// When results were last reported.
    now: Duration,
    effects: Vec<Effect>,
}

/// Setting up, and reading the state.
impl Scheduler {
    pub fn new(
        workload: Workload,
        ledger: Ledger,
        causes: Causes,
        epoch: u32,
        limits: &Limits,
    ) -> Self {
        let mut licences = Licences::new(limits);
        let mut effects = Vec::new();
        Self {
            tasks: Tasks::new(workload, ledger, causes, epoch, &mut licences, &mut effects),
            nodes: Nodes::default(),
            reservations: Reservations::default(),
            gatherings: Gatherings::default(),
            teams: Teams::default(),
            licences,
            health: Health::default(),
            setup_failures: RangeMap::new(),
            requeued: HashSet::new(),
            failure_limit: FailureLimit::new(limits.max_fails),
            limits: limits.clone(),
            sync_interval: DEFAULT_SYNC_INTERVAL,
            unchecked: GroupId(0),
            rechecks_ranks: false,
            is_draining: false,
            now: Duration::ZERO,
            effects,
        }
    }

    /// Takes over the retries and lost nodes of earlier jobs of a chain.
    pub fn restore(&mut self, setbacks: HashMap<TaskId, Setbacks>) {
        self.tasks.restore(setbacks);
    }

    /// Says how long executors may keep a result before they store it.
    pub fn set_sync_interval(&mut self, interval: Duration) {
        self.sync_interval = interval;
    }

    pub fn workload(&self) -> &Workload {
        self.tasks.workload()
    }

    pub fn ledger(&self) -> &Ledger {
        self.tasks.ledger()
    }

    pub fn causes(&self) -> &Causes {
        self.tasks.causes()
    }

    /// How often a task has saved its state for `--again-on-exit`.
    pub fn saves(&self) -> u32 {
        self.tasks.saves()
    }

    /// The first task for whose sake others were skipped.
    pub fn first_obstacle(&self) -> Option<TaskId> {
        self.tasks.first_obstacle()
    }

    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter()
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(id)
    }

    /// As a user sees them.
    pub fn counts(&self) -> Counts {
        let running = self.nodes().map(|(_, it)| it.running() - it.followers());
        self.ledger().counts().with_running(running.sum())
    }

    /// Whether every task that has not ended has started.
    pub fn has_started_all(&self) -> bool {
        let started = self.nodes().map(|(_, it)| it.started() - it.followers());
        started.sum::<u32>() >= self.ledger().counts().left()
    }

    /// Whether a node holds a task, or a failed task may yet run again.
    pub fn is_busy(&self) -> bool {
        !self.nodes.are_all_idle() || self.tasks.provisional_failures() > 0
    }

    /// Whether some of a group's tasks may be waiting for others.
    pub fn is_blocked(&self, group: GroupId) -> bool {
        self.tasks.graph().is_blocked(group)
    }

    /// Whether its tasks wait for a licence, such as the `%N` of an array.
    pub fn is_throttled(&self, group: GroupId) -> bool {
        self.licences
            .how_many_fit(&self.tasks.ready().class_of(group).licences)
            == 0
    }

    /// Whether an added task has failed, but may yet run again since its node may be to blame.
    pub fn is_in_doubt(&self, task: TaskId) -> bool {
        self.tasks.is_unannounced(task)
    }

    /// Each `--pool`, then `--jobs`, and then those of arrays.
    pub fn licences(&self) -> &[Licence] {
        self.licences.all()
    }

    /// The tasks for which several nodes are being emptied, and then those that have several.
    pub fn wide_tasks(&self) -> impl Iterator<Item = WideTask> {
        let waiting = self.gatherings.iter().map(|gathering| {
            let nodes = gathering.nodes.keys().filter_map(|&id| self.node(id));
            WideTask {
                task: self.tasks.id_of(&gathering.ticket),
                ranks: self.tasks.classes()[gathering.ticket.class]
                    .size
                    .shape
                    .count(),
                nodes: nodes.map(|node| node.name().to_owned()).collect(),
                is_waiting: true,
            }
        });
        let running = self.teams.holdings().map(|(task, holdings)| WideTask {
            task,
            ranks: holdings.iter().map(|holding| holding.ranks).sum(),
            nodes: holdings
                .iter()
                .map(|holding| holding.node.clone())
                .collect(),
            is_waiting: false,
        });
        waiting.chain(running).filter(|task| task.nodes.len() > 1)
    }

    /// What the nodes that were chosen for a task hold of it, if any were.
    pub fn held_by_team(&self, task: TaskId) -> Option<Resources> {
        self.teams.get(task).map(|team| team.resources())
    }

    /// The tasks that could start now, if there were enough allocations. `fitted` says what a task
    /// would take in one, and of how many nodes, if it fits.
    pub fn backlog(&self, fitted: impl Fn(&Size) -> Option<(Resources, u32)>) -> Backlog {
        let mut backlog = Backlog::default();
        let reserved = self.reservations.iter().map(|it| it.ticket);
        for ticket in reserved.chain(self.gatherings.iter().map(|it| it.ticket)) {
            if let Some((need, nodes)) = fitted(&self.tasks.classes()[ticket.class].size) {
                backlog.add(&need, nodes, 1);
            }
        }

        let mut licences = self.licences.clone();
        for (class, waiting) in self.tasks.ready().sizes(self.tasks.graph()) {
            if let Some((need, nodes)) = fitted(&class.size) {
                let possible = waiting.min(licences.how_many_fit(&class.licences));
                licences.take(&class.licences, possible);
                backlog.add(&need, nodes, possible);
            }
        }
        backlog
    }
}

/// Deciding.
impl Scheduler {
    /// Assigns all that can be assigned now, and settles the failures that can be settled.
    pub fn dispatch(&mut self, now: Duration) {
        if self.is_draining {
            return;
        }
        // A node's failures are reviewed once it is known whether the node has more to do. The
        // findings may make tasks ready in turn.
        loop {
            self.update_gate();
            let admission = Admission {
                health: &self.health,
                gate: self.failure_limit.gate(),
                store_timeout: self.sync_interval.saturating_add(SYNC_MARGIN),
                now,
            };
            let mut parts = Parts {
                tasks: &mut self.tasks,
                nodes: &mut self.nodes,
                reservations: &mut self.reservations,
                gatherings: &mut self.gatherings,
                teams: &mut self.teams,
                licences: &mut self.licences,
                effects: &mut self.effects,
            };
            dispatch::dispatch(&mut parts, &admission);

            self.health
                .review(&self.nodes, &self.tasks, self.limit_at_stake(), now);
            if !self.health.has_findings() {
                return;
            }
            self.tasks.begin_release();
            self.act_on_findings();
        }
    }

    /// When [`Self::dispatch`] has something to do although no event has come.
    pub fn next_deadline(&self) -> Option<Duration> {
        if self.is_draining {
            return None;
        }
        let deadlines = [self.nodes.next_timer(), self.health.next_review()];
        deadlines.into_iter().flatten().min()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    fn parts(&mut self) -> Parts<'_> {
        Parts {
            tasks: &mut self.tasks,
            nodes: &mut self.nodes,
            reservations: &mut self.reservations,
            gatherings: &mut self.gatherings,
            teams: &mut self.teams,
            licences: &mut self.licences,
            effects: &mut self.effects,
        }
    }

    fn aftermath(&mut self) -> Aftermath<'_> {
        Aftermath {
            tasks: &mut self.tasks,
            nodes: &mut self.nodes,
            teams: &mut self.teams,
            health: &mut self.health,
            setup_failures: &mut self.setup_failures,
            requeued: &mut self.requeued,
            effects: &mut self.effects,
            trusts_nodes: self.limits.trusts_nodes,
            is_draining: self.is_draining,
            now: self.now,
        }
    }

    fn limit_at_stake(&self) -> LimitAtStake {
        let stored = self.tasks.final_failures() + self.tasks.provisional_failures();
        if self.failure_limit.would_reach(stored) {
            LimitAtStake::Yes
        } else {
            LimitAtStake::No
        }
    }

    fn update_gate(&mut self) {
        if !self.failure_limit.is_set() {
            return;
        }
        let on_trial = self.health.failures_on_trial();
        let mut failures = FailureCounts {
            confirmed: self.tasks.final_failures(),
            likely: self.tasks.provisional_failures() - on_trial,
            doubtful: on_trial,
        };
        for node in self.nodes.with_unstored_failures() {
            match node.service() {
                Service::Working | Service::Leaving => failures.likely += node.unstored_failures(),
                Service::Suspect => failures.doubtful += node.unstored_failures(),
                Service::Unavailable | Service::SetAside => {}
            }
        }

        let gate = self.failure_limit.gate();
        self.failure_limit.update_gate(failures);
        if self.failure_limit.gate() != gate {
            self.nodes.mark_all_changed();
        }
    }

    fn act_on_findings(&mut self) {
        for finding in self.health.take_findings() {
            self.act_on(finding);
        }
        if self
            .failure_limit
            .is_newly_reached(self.tasks.final_failures())
        {
            self.effects.push(Effect::TooManyFailures);
            self.cancel(&ids::everything(), &Reason::TooManyFailures);
        }
    }

    /// Makes failures final, unless they are of a node's setup and another node may do better.
    fn confirm_or_try_elsewhere(&mut self, failures: &Failures) {
        for task in failures.tasks.iter() {
            let failure = Failures {
                tasks: task.alone(),
                ..*failures
            };
            let suspect = self.setup_failures.get(&task).copied();
            let is_sound =
                |(id, _): (NodeId, &Node)| Some(id) != suspect && !self.health.is_failing(id);
            match suspect {
                Some(suspect) if !self.is_draining && self.nodes().any(is_sound) => {
                    let name = self.nodes.get(suspect).map_or("", Node::name);
                    let reason = Reason::NodeSuspected(name.to_owned());
                    self.tasks
                        .run_as_trial(&failure, suspect, &reason, &mut self.effects);
                }
                _ => self.tasks.confirm(&failure, &mut self.effects),
            }
        }
    }

    fn act_on(&mut self, finding: Finding) {
        let settled = finding.failed_tasks();
        match finding {
            Finding::Confirm(failures) if self.setup_failures.overlaps(&failures.tasks) => {
                self.confirm_or_try_elsewhere(&failures);
            }
            Finding::Confirm(failures) => self.tasks.confirm(&failures, &mut self.effects),
            Finding::Try {
                failures,
                suspect,
                reason,
            } => {
                self.tasks
                    .run_as_trial(&failures, suspect, &reason, &mut self.effects);
            }
            Finding::NoSoundNode(class) => {
                let tasks = self.tasks.open_trials_to_all(class);
                if let Some(suspect) = self.tasks.classes()[class].trial_of {
                    self.health.forget_trials(suspect, &tasks);
                }
            }
            Finding::RunAgain { failures, reason } => {
                for failures in &failures {
                    self.tasks.run_again(failures, &reason, &mut self.effects);
                }
            }
            Finding::Suspicion(id, health) => self.set_health(id, health),
            Finding::SetAside { node, run_again } => {
                self.set_health(node, NodeHealth::SetAside);
                recall::everything(node, &mut self.parts());
                self.effects
                    .push(Effect::SetAside(node, run_again as usize));
            }
            Finding::Reinstated(id) => {
                self.set_health(id, NodeHealth::Sound);
                self.effects.push(Effect::Reinstated(id));
            }
        }
        for tasks in settled {
            self.setup_failures.remove(tasks);
        }
    }

    fn set_health(&mut self, id: NodeId, health: NodeHealth) {
        if let Some(node) = self.nodes.change(id) {
            node.set_health(health);
        }
    }
}

/// Changes to the tasks of the run.
impl Scheduler {
    /// Takes in added tasks.
    pub fn append(&mut self, submission: Submission) {
        let mut provisional = IdSet::new();
        if submission.groups.iter().any(Group::waits) {
            self.health.note_new_dependants();
            provisional.extend(
                self.health
                    .provisional_failures()
                    .map(|failures| failures.tasks.clone()),
            );
        }

        let had_class_without_cpus = self.tasks.ready().has_class_without_cpus();
        self.tasks.append(
            submission,
            &provisional,
            &mut self.licences,
            &mut self.effects,
        );
        if self.tasks.ready().has_class_without_cpus() != had_class_without_cpus {
            self.nodes.mark_all_changed();
        }
    }

    /// Starts nothing more, and takes back what has not started.
    pub fn drain(&mut self) {
        self.is_draining = true;
        self.parts().cancel_reservations(|_| true);
        self.parts().cancel_gatherings(|_, _| true);
        for id in self.nodes.ids() {
            recall::everything(id, &mut self.parts());
        }
        self.health.conclude_all();
        self.act_on_findings();
    }

    /// Cancels those of `tasks` that have not ended, and returns how many they are.
    pub fn cancel(&mut self, tasks: &IdSet, reason: &Reason) -> u32 {
        let tasks: IdSet = tasks.intersection(self.ledger().live()).collect();
        let mut on_nodes = BTreeSet::new();
        for id in self.nodes.ids() {
            let Some(node) = self.nodes.change(id) else {
                continue;
            };
            let held = node.cancel(|task| tasks.contains(&task));
            if !held.is_empty() {
                on_nodes.extend(held.iter().copied());
                self.effects.push(Effect::Cancel(id, held));
            }
        }

        for &task in &on_nodes {
            self.teams.note_cancelled(task);
        }
        let waiting = self.withdraw(tasks.clone());
        let cancelled =
            self.tasks
                .end_waiting(&waiting, Phase::Cancelled, reason, &mut self.effects);

        // A task that has failed stays so. It must not run again if its node is blamed later.
        for range in tasks.iter() {
            self.setup_failures.remove(range.clone());
        }
        self.health.confirm_among(&tasks);
        self.act_on_findings();
        on_nodes.len() as u32 + ids::size(&cancelled)
    }

    /// Cancels the reservations of `tasks`, and returns those of `tasks` that can be ended at once:
    /// no node holds them, and they have not failed.
    fn withdraw(&mut self, mut tasks: IdSet) -> IdSet {
        let is_among_tasks =
            |reservation: &&Reservation| tasks.contains(&self.tasks.id_of(&reservation.ticket));
        let reserved: Vec<Reservation> = self
            .reservations
            .iter()
            .filter(is_among_tasks)
            .copied()
            .collect();
        for reservation in &reserved {
            self.parts().cancel_reservation(reservation);
        }
        self.parts()
            .cancel_gatherings(|it, all| tasks.contains(&all.id_of(&it.ticket)));

        let held = self
            .nodes()
            .flat_map(|(_, node)| node.attempts())
            .map(|attempt| attempt.task);
        for task in held.chain(self.tasks.unannounced_failures()) {
            if tasks.contains(&task) {
                tasks.remove(task.alone());
            }
        }
        tasks
    }

    /// Ends a task's attempt, and has it wait again. Returns false if it is not running.
    pub fn requeue(&mut self, attempt: Attempt) -> bool {
        for (id, node) in self.nodes.iter() {
            if node.holds(&attempt) {
                self.requeued.insert(attempt);
                self.effects.push(Effect::Interrupt(id, attempt.task));
            }
        }
        self.requeued.contains(&attempt)
    }

    fn offer<'a>(&self, now: Duration, prospect: Option<&'a Prospect>) -> Option<Offer<'a>> {
        let present = self
            .nodes()
            .map(|(_, node)| (node.allocation(), node.supply(now)));
        Offer::of(node::by_allocation(present), prospect)
    }

    /// Why [`Self::fail_unfit`] would fail some task of `spec`, if it would.
    pub fn misfit(
        &self,
        spec: &Spec,
        now: Duration,
        prospect: Option<&Prospect>,
    ) -> Option<String> {
        self.offer(now, prospect)?
            .check(spec, spec.largest_size())
            .err()
    }

    /// Has the next [`Self::fail_unfit`] check every task with ranks again.
    pub fn forget_fits(&mut self) {
        self.rechecks_ranks = true;
    }

    /// Fails the tasks that could run neither on the present nodes nor on the `prospect`. Each task
    /// is checked once, by the first call after it came at which there is a node or a prospect.
    pub fn fail_unfit(&mut self, now: Duration, prospect: Option<&Prospect>) {
        let all = self.workload().group_ids();
        if self.unchecked == all.end && !self.rechecks_ranks {
            return;
        }
        let Some(offer) = self.offer(now, prospect) else {
            return;
        };
        let earlier = if self.rechecks_ranks {
            all.start
        } else {
            self.unchecked
        }..self.unchecked;
        let has_ranks = |&group: &GroupId| {
            self.workload().groups[group]
                .spec
                .profile
                .shape
                .ranks
                .is_some()
        };
        let groups: Vec<GroupId> = earlier
            .iter()
            .filter(has_ranks)
            .chain((self.unchecked..all.end).iter())
            .collect();
        self.unchecked = all.end;
        self.rechecks_ranks = false;

        let mut unfit = Vec::new();
        for group in groups {
            unfit.extend(misfits::of_group(
                group,
                self.workload(),
                &self.limits,
                &offer,
            ));
        }
        if unfit.is_empty() {
            return;
        }
        let ids = unfit.iter().flat_map(|(_, tasks)| tasks.iter().cloned());
        let waiting = self.withdraw(ids.collect());

        for (cause, unfit) in unfit {
            let mut tasks = IdSet::new();
            for range in unfit.iter() {
                tasks.extend(waiting.overlapping(range).map(|part| overlap(part, range)));
            }
            self.tasks.fail_waiting(&tasks, &cause, &mut self.effects);
        }
        self.nodes.mark_all_changed();
    }
}

/// Changes to the nodes of the run.
impl Scheduler {
    /// `deadline` is when its allocation ends, if that is known.
    pub fn add_node(
        &mut self,
        id: NodeId,
        name: String,
        allocation: AllocationKey,
        description: &Description,
        deadline: Option<Duration>,
    ) {
        self.health.add_node(id, name.clone());
        self.nodes
            .insert(id, Node::new(name, allocation, description, deadline));
    }

    /// Changes when the node's allocation ends.
    pub fn set_deadline(&mut self, id: NodeId, deadline: Option<Duration>) {
        if let Some(node) = self.nodes.change(id) {
            node.set_deadline(deadline);
        }
    }

    /// The node is silent or cannot write. It gets nothing new, and its queued tasks are recalled.
    /// The caller has to follow this up with a resume, a leave or a removal.
    pub fn suspend(&mut self, id: NodeId) {
        if let Some(node) = self.nodes.change(id) {
            node.suspend();
            recall::everything(id, &mut self.parts());
        }
    }

    /// Undoes [`Self::suspend`].
    pub fn resume(&mut self, id: NodeId) {
        if let Some(node) = self.nodes.change(id) {
            node.resume();
        }
    }

    /// The node is on its way out, and is given nothing more.
    pub fn leaving(&mut self, id: NodeId) {
        if let Some(node) = self.nodes.change(id) {
            node.leave();
        }
    }

    /// The node is gone. What it held runs elsewhere, and no result of its own counts any more.
    pub fn remove_node(&mut self, id: NodeId, departure: Departure) {
        let Some(node) = self.nodes.get(id) else {
            return;
        };
        let name = node.name().to_owned();
        let attempts: Vec<Attempt> = node.attempts().collect();

        for attempt in attempts {
            let Some(held) = self.release(id, attempt.task) else {
                continue;
            };
            let loss = Loss {
                node: name.clone(),
                departure,
            };
            self.aftermath()
                .left_node(id, attempt.task, held, LeadEnd::Lost(loss));
        }
        self.parts()
            .cancel_gatherings(|gathering, _| gathering.nodes.contains_key(&id));
        self.parts()
            .cancel_reservations(|reservation| reservation.node == id);
        self.nodes.remove(id);
        self.health.remove_node(id);
        self.act_on_findings();
    }
}

/// Reports from nodes. One about an attempt that the node does not hold is ignored.
impl Scheduler {
    pub fn progress(&mut self, id: NodeId, progress: &Progress) {
        let Some(node) = self.nodes.change(id) else {
            return;
        };
        let classes = self.tasks.classes();
        node.set_depth(progress.depth);

        for &attempt in &progress.started {
            if let Some(class) = node.start(attempt, classes)
                && let Some(suspect) = classes[class].trial_of
            {
                self.health.note_trial_start(attempt.task, suspect, id);
            }
        }
        for &attempt in &progress.exited {
            if let Some(class) = node.exit(attempt, classes) {
                self.licences.give_back(&classes[class].licences);
            }
        }
        for attempt in &progress.failed {
            if node.holds(attempt) {
                node.mark_failed(attempt.task);
            }
        }
        if !progress.failed.is_empty() {
            self.nodes.note_held(id);
        }
    }

    /// The node gives back tasks that it has not started.
    pub fn returned(&mut self, id: NodeId, tasks: &[TaskId]) {
        for &task in tasks {
            if let Some(held) = self.release(id, task) {
                self.aftermath()
                    .left_node(id, task, held, LeadEnd::Returned);
            }
        }
        self.act_on_findings();
    }

    pub fn part_news(&mut self, id: NodeId, attempt: Attempt, news: PartNews) {
        let task = attempt.task;
        let Some(node) = self.nodes.change(id).filter(|node| node.holds(&attempt)) else {
            return;
        };
        match news {
            PartNews::Ready => self.teams.note_ready(task, id, &mut self.effects),
            PartNews::Signal(signal) => self.teams.relay(task, signal, &mut self.effects),
            PartNews::Ended(report) => {
                // The lead keeps its part until the task's result is stored.
                let classes = self.tasks.classes();
                if node
                    .held(task)
                    .is_some_and(|held| classes[held.ticket.class].is_follower())
                {
                    node.exit(attempt, classes);
                    if let Some(lifetime) = self
                        .release(id, task)
                        .and_then(|held| held.state.lifetime())
                    {
                        self.teams.note_lifetime(task, id, lifetime);
                    }
                }
                self.teams.note_end(task, id, report, &mut self.effects);
                self.aftermath().follow_if_over(task);
                self.act_on_findings();
            }
        }
    }

    /// These results are on disk.
    pub fn stored(&mut self, id: NodeId, reports: &[Report], now: Duration) {
        self.now = now;
        self.tasks.begin_release();
        for report in reports {
            let task = report.attempt.task;
            match self.take_result(id, report) {
                Some(held) if self.teams.get(task).is_some() => {
                    self.aftermath().left_node(
                        id,
                        task,
                        held,
                        LeadEnd::Stored(Box::new(report.clone())),
                    );
                }
                Some(held) => self.aftermath().follow_result(id, &held, report),
                None => {}
            }
            self.act_on_findings();
        }
    }

    /// Takes an attempt that has a stored result off its node.
    fn take_result(&mut self, id: NodeId, report: &Report) -> Option<Held> {
        let node = self
            .nodes
            .change(id)
            .filter(|node| node.holds(&report.attempt))?;
        let task = report.attempt.task;
        let classes = self.tasks.classes();

        // The exit has not been reported if the result was read from the file of a lost node.
        if let Some(class) = node.exit(report.attempt, classes) {
            self.licences.give_back(&classes[class].licences);
        }
        node.count_stored(&report.outcome);
        let held = node.release(task, classes)?;
        self.nodes.note_held(id);
        Some(held)
    }

    /// Takes a task that has no stored result off its node.
    fn release(&mut self, id: NodeId, task: TaskId) -> Option<Held> {
        let classes = self.tasks.classes();
        let held = self.nodes.change(id)?.release(task, classes)?;
        self.nodes.note_held(id);
        if held.state.lifetime().is_none() {
            self.licences
                .give_back(&classes[held.ticket.class].licences);
        }
        Some(held)
    }
}

#[cfg(test)]
mod invariants;
#[cfg(test)]
mod scenarios;
#[cfg(test)]
mod simulation;
