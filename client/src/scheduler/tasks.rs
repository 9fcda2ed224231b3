//! What has become of each task, and what follows for the tasks that wait for it.
//!
//! A failure takes two steps. [`Tasks::fail`] counts it, but it is *provisional*: its dependants are
//! not told. Then either [`Tasks::confirm`] makes it final, or [`Tasks::run_again`] takes it back,
//! since the node may be to blame.

use std::collections::HashMap;
use std::ops::Range;

use bstr::ByteSlice;
use hqt_core::ids::{self, GroupId, IdRange, IdSet, NodeId, Position, TaskId};
use hqt_core::ledger::causes::{Causes, Example, describe};
use hqt_core::ledger::decision::{Decision, Reason, Setbacks};
use hqt_core::ledger::{Ledger, Phase, TaskStatus};
use hqt_core::protocol::messages::Report;
use hqt_core::task::{Attempt, Failure, Outcome, Resources};
use hqt_core::workload::Workload;
use hqt_core::workload::group::Submission;

use super::class::{Class, ClassId, Classes};
use super::dependencies::{Consequence, End, Graph, Known};
use super::effect::{Effect, Pick};
use super::licences::Licences;
use super::ready::{Precedence, Ready, Ticket};

/// A task that has been running on this many lost nodes is probably what takes them down.
const MAX_LOST_NODES: u32 = 3;
/// A task that has failed on a full folder this often is probably what fills it.
const MAX_FULL_FOLDERS: u32 = 3;
/// A task that asks to go on this often in a row, each time this soon, is getting nowhere.
const MAX_QUICK_SAVES: u32 = 100;
const QUICK_MICROS: u64 = 1_000_000;

/// Tasks with consecutive ids that have failed provisionally, for one cause.
#[derive(Clone, Debug, PartialEq)]
pub struct Failures {
    pub tasks: Range<TaskId>,
    /// An index into the run's [`Causes`].
    pub cause: usize,
}

/// Who is kept waiting while a failure is provisional. A later variant minds more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum AwaitedBy {
    #[default]
    Nobody,
    Dependants,
    /// The caller of `hqt add`, such as a workflow engine.
    Caller,
}

/// What has befallen a task that has not ended. Most tasks have no entry.
#[derive(Clone, Copy, Debug, Default)]
struct AttemptCounts {
    retries: u32,
    lost_nodes: u32,
    full_folders: u32,
    quick_saves: u32,
}

pub struct Tasks {
    workload: Workload,
    ledger: Ledger,
    causes: Causes,
    epoch: u32,
    graph: Graph,
    ready: Ready,
    /// The precedence of the tasks that the current batch of results releases.
    release: Precedence,
    attempt_counts: HashMap<TaskId, AttemptCounts>,
    /// The tasks that have been made trials, until their end is final. None is a trial twice.
    tried: IdSet,
    /// The provisional failures of added tasks. The ledger shows those tasks as waiting, since
    /// their callers would act on a failure at once.
    unannounced: HashMap<TaskId, Failure>,
    /// Both count tasks of this epoch that have run.
    provisional_failures: u32,
    final_failures: u32,
    saves: u32,
    first_obstacle: Option<TaskId>,
}

impl Tasks {
    pub fn new(
        workload: Workload,
        ledger: Ledger,
        causes: Causes,
        epoch: u32,
        licences: &mut Licences,
        effects: &mut Vec<Effect>,
    ) -> Self {
        let groups = workload.group_ids();
        let mut ready = Ready::default();
        let mut tasks = Self {
            workload,
            ledger,
            causes,
            epoch,
            graph: Graph::default(),
            release: ready.next_release(),
            ready,
            attempt_counts: HashMap::new(),
            tried: IdSet::new(),
            unannounced: HashMap::new(),
            provisional_failures: 0,
            final_failures: 0,
            saves: 0,
            first_obstacle: None,
        };
        tasks.admit(groups, &IdSet::new(), licences, effects);
        tasks
    }

    /// Takes in added tasks. `provisional` has the provisional failures that they may wait for.
    pub fn append(
        &mut self,
        submission: Submission,
        provisional: &IdSet,
        licences: &mut Licences,
        effects: &mut Vec<Effect>,
    ) {
        let groups = self.workload.append_added(submission);
        let ids = groups.iter().flat_map(|group| self.workload.ids_of(group));
        self.ledger.admit(&ids.collect());
        self.admit(groups, provisional, licences, effects);
    }

    fn admit(
        &mut self,
        groups: Range<GroupId>,
        provisional: &IdSet,
        licences: &mut Licences,
        effects: &mut Vec<Effect>,
    ) {
        self.ready
            .classify(&self.workload, groups.clone(), licences);
        let known = Known {
            ledger: &self.ledger,
            provisional,
        };
        let consequences = self.graph.extend(&self.workload, known, groups);
        self.follow(consequences, Precedence::Ordinary, effects);
    }

    pub fn restore(&mut self, setbacks: HashMap<TaskId, Setbacks>) {
        for (task, setbacks) in setbacks {
            let counts = self.attempt_counts.entry(task).or_default();
            counts.retries = setbacks.retries;
            counts.lost_nodes = setbacks.lost_nodes;
            if let (Some(position), 1..) = (self.workload.ids.position(task), setbacks.shortages) {
                self.ready.add_shortages(position, setbacks.shortages);
            }
        }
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

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn ready(&self) -> &Ready {
        &self.ready
    }

    pub fn classes(&self) -> &Classes {
        self.ready.classes()
    }

    pub fn first_obstacle(&self) -> Option<TaskId> {
        self.first_obstacle
    }

    pub fn provisional_failures(&self) -> u32 {
        self.provisional_failures
    }

    pub fn final_failures(&self) -> u32 {
        self.final_failures
    }

    /// The added tasks that have failed provisionally, which the ledger shows as waiting.
    pub fn unannounced_failures(&self) -> impl Iterator<Item = TaskId> {
        self.unannounced.keys().copied()
    }

    pub fn is_unannounced(&self, task: TaskId) -> bool {
        self.unannounced.contains_key(&task)
    }

    pub fn id_of(&self, ticket: &Ticket) -> TaskId {
        self.workload.ids.id(ticket.position())
    }

    pub fn class_of(&self, task: TaskId) -> Option<Class> {
        let position = self.workload.ids.position(task)?;
        let class = self.ready.class_of(self.workload.origin(position).group);
        self.ready.resized(class, position, &self.workload)
    }

    pub fn intern(&mut self, class: Class) -> ClassId {
        self.ready.intern(class)
    }

    /// How often a task has saved its state in this epoch.
    pub fn saves(&self) -> u32 {
        self.saves
    }

    pub fn has_ended(&self, task: TaskId) -> bool {
        self.ledger.status(task).phase.has_ended()
    }

    pub fn has_been_tried(&self, task: TaskId) -> bool {
        self.tried.contains(&task)
    }

    pub fn awaited_by(&self, group: GroupId) -> AwaitedBy {
        if self.workload.groups[group].added {
            AwaitedBy::Caller
        } else if self.graph.is_awaited(group) {
            AwaitedBy::Dependants
        } else {
            AwaitedBy::Nobody
        }
    }

    /// See [`Ready::take`].
    pub fn take(&mut self, class: ClassId, most: u32) -> Vec<Ticket> {
        self.ready
            .take(class, most, &self.workload, &self.graph, &self.ledger)
    }

    /// See [`Ready::take_arrivals`].
    pub fn take_arrivals(&mut self) -> Option<i32> {
        self.ready.take_arrivals()
    }

    pub fn put_back(&mut self, ticket: Ticket) {
        self.ready.put_back(ticket);
    }

    /// The next attempt at a task, and what a node has to be told of it.
    pub fn next_attempt(&self, ticket: &Ticket) -> (Attempt, Pick) {
        let task = self.id_of(ticket);
        let number = self.ledger.status(task).attempts();
        let pick = Pick {
            position: ticket.position(),
            group: ticket.group,
            attempt: number,
            need: self.classes()[ticket.class].size.each,
            part: None,
            awaited: self.awaited_by(ticket.group) != AwaitedBy::Nobody,
            released: ticket.goes_ahead(),
        };
        (Attempt { task, number }, pick)
    }

    /// The tasks that are released from now on go ahead of those that were released before.
    pub fn begin_release(&mut self) {
        self.release = self.ready.next_release();
    }

    /// Enters a stored result in the ledger. What follows from it is up to the caller.
    pub fn record(&mut self, ticket: &Ticket, report: &Report) {
        let phase = match Phase::of(&report.outcome) {
            Phase::Failed if self.workload.groups[ticket.group].added => Phase::Interrupted,
            phase => phase,
        };
        let status = TaskStatus::of_attempt(self.epoch, report.attempt.number, phase);
        self.ledger.apply(report.attempt.task.alone(), status);
    }

    /// A task has succeeded, or was cancelled while it ran.
    pub fn finish(&mut self, ticket: &Ticket, report: &Report, effects: &mut Vec<Effect>) {
        let task = report.attempt.task;
        self.attempt_counts.remove(&task);
        self.tried.remove(task.alone());
        if self.workload.groups[ticket.group].added {
            effects.push(Effect::AddedTaskEnded(task, report.outcome.clone()));
        }

        let end = match report.outcome {
            Outcome::Succeeded => End::Succeeded,
            _ => End::Unsuccessful { cause: task },
        };
        let mut consequences = Vec::new();
        self.graph.ended(
            &self.workload,
            ticket.group,
            ticket.position().alone(),
            end,
            &mut consequences,
        );
        self.follow(consequences, self.release, effects);
    }

    /// A task has failed while `folder` was full.
    pub fn count_full_folder(&mut self, task: TaskId, folder: String, effects: &mut Vec<Effect>) {
        let counts = self.attempt_counts.entry(task).or_default();
        counts.full_folders += 1;
        if counts.full_folders >= MAX_FULL_FOLDERS {
            effects.push(Effect::KeepsFilling(task, folder));
        }
    }

    /// Has a task that has saved its state wait again, unless it keeps doing only that.
    pub fn go_on_later(&mut self, ticket: Ticket, report: &Report, effects: &mut Vec<Effect>) {
        let task = report.attempt.task;
        self.saves += 1;
        let counts = self.attempt_counts.entry(task).or_default();
        counts.quick_saves += 1;
        if report.usage.wall_micros >= QUICK_MICROS {
            counts.quick_saves = 0;
        }
        if counts.quick_saves < MAX_QUICK_SAVES {
            self.requeue(ticket, &Reason::Saved, effects);
        } else {
            self.attempt_counts.remove(&task);
            let cause = format!(
                "it gave the status of --again-on-exit {MAX_QUICK_SAVES} times in a row, each within a second"
            );
            self.fail_waiting(&ids::only(task), &cause, effects);
        }
    }

    /// What a task would need with the next size of its `--mem`, if there is one.
    pub fn larger_need(&self, ticket: &Ticket) -> Option<Resources> {
        self.ready.need_of(ticket.position(), 1, &self.workload)
    }

    /// Has a task that has just run out of memory run again, with its [`larger_need`](Self::larger_need).
    pub fn give_more_memory(&mut self, ticket: Ticket, effects: &mut Vec<Effect>) {
        self.ready.add_shortages(ticket.position(), 1);
        self.requeue(ticket, &Reason::MoreMemory, effects);
    }

    pub fn has_retry_left(&self, ticket: &Ticket) -> bool {
        let counts = self.attempt_counts.get(&self.id_of(ticket));
        let used = counts.map_or(0, |counts| counts.retries);
        used < self.workload.groups[ticket.group].spec.retries
    }

    /// Has a task that has just failed run again, for one of its retries.
    pub fn retry(&mut self, ticket: Ticket, effects: &mut Vec<Effect>) {
        let task = self.id_of(&ticket);
        self.attempt_counts.entry(task).or_default().retries += 1;
        self.requeue(ticket, &Reason::Retry, effects);
    }

    /// Has a task that has just failed run again, from its old place in the order.
    pub fn requeue(&mut self, ticket: Ticket, reason: &Reason, effects: &mut Vec<Effect>) {
        self.reopen(self.id_of(&ticket).alone(), reason, effects);
        self.ready.put_back(ticket);
    }

    /// Counts a task as failed on `node`, provisionally.
    pub fn fail(
        &mut self,
        ticket: &Ticket,
        report: &Report,
        failure: &Failure,
        node: &str,
        effects: &mut Vec<Effect>,
    ) -> Failures {
        let task = report.attempt.task;
        self.attempt_counts.remove(&task);
        self.provisional_failures += 1;
        if self.workload.groups[ticket.group].added {
            self.unannounced.insert(task, failure.clone());
        }

        let example = Example {
            task,
            unix_millis: report.unix_millis,
            node: Some(node.to_owned()),
            stderr_tail: report.stderr_tail.to_str_lossy().into_owned(),
        };
        let cause = self.add_cause(&describe(failure, &report.stderr_tail), 1, example, effects);
        Failures {
            tasks: task.alone(),
            cause,
        }
    }

    fn add_cause(
        &mut self,
        text: &str,
        count: u32,
        example: Example,
        effects: &mut Vec<Effect>,
    ) -> usize {
        let (index, is_new) = self.causes.add(text, count, example);
        if is_new {
            effects.push(Effect::NewCause(index));
        }
        index
    }

    /// Makes provisional failures final.
    pub fn confirm(&mut self, failures: &Failures, effects: &mut Vec<Effect>) {
        self.provisional_failures -= failures.tasks.size();
        self.final_failures += failures.tasks.size();
        self.tried.remove(failures.tasks.clone());

        let mut consequences = Vec::new();
        for task in failures.tasks.iter() {
            if let Some(failure) = self.unannounced.remove(&task) {
                let status = TaskStatus {
                    phase: Phase::Failed,
                    ..self.ledger.status(task)
                };
                self.ledger.apply(task.alone(), status);
                effects.push(Effect::AddedTaskEnded(task, Outcome::Failed(failure)));
            }
            self.tell_dependants(&ids::only(task), task, &mut consequences);
        }
        self.follow(consequences, self.release, effects);
    }

    /// Takes provisional failures back. The tasks wait again, with all their retries.
    pub fn run_again(&mut self, failures: &Failures, reason: &Reason, effects: &mut Vec<Effect>) {
        self.take_back(failures, reason, effects);
        for (group, positions) in self.by_group(&ids::all_in(failures.tasks.clone())) {
            self.ready
                .add(group, positions, Precedence::Ordinary, &self.graph);
        }
    }

    /// Takes provisional failures on the node `suspect` back, for one attempt on another node.
    pub fn run_as_trial(
        &mut self,
        failures: &Failures,
        suspect: NodeId,
        reason: &Reason,
        effects: &mut Vec<Effect>,
    ) {
        self.take_back(failures, reason, effects);
        self.tried.insert(failures.tasks.clone());
        for (group, positions) in self.by_group(&ids::all_in(failures.tasks.clone())) {
            for position in positions.iter() {
                let counts = self
                    .attempt_counts
                    .entry(self.workload.ids.id(position))
                    .or_default();
                counts.retries = self.workload.groups[group].spec.retries;
                self.ready.add_trial(group, position, suspect, &self.graph);
            }
        }
    }

    /// See [`Ready::open_trials_to_all`].
    pub fn open_trials_to_all(&mut self, class: ClassId) -> Vec<TaskId> {
        let positions = self.ready.open_trials_to_all(class);
        positions
            .into_iter()
            .map(|position| self.workload.ids.id(position))
            .collect()
    }

    fn take_back(&mut self, failures: &Failures, reason: &Reason, effects: &mut Vec<Effect>) {
        self.provisional_failures -= failures.tasks.size();
        self.causes.retract(failures.cause, &failures.tasks);
        for task in failures.tasks.iter() {
            self.unannounced.remove(&task);
        }
        self.reopen(failures.tasks.clone(), reason, effects);
    }

    fn reopen(&mut self, tasks: Range<TaskId>, reason: &Reason, effects: &mut Vec<Effect>) {
        let decisions = self
            .ledger
            .decide(tasks, |_| true, self.epoch, Phase::Waiting, reason);
        effects.extend(decisions.into_iter().map(Effect::Record));
    }

    /// Uses up the number of an attempt whose node is gone, even if the attempt was not known to
    /// have started. So nothing that the node still writes can count.
    pub fn give_up(&mut self, attempt: Attempt, reason: Reason, effects: &mut Vec<Effect>) {
        let interrupted = TaskStatus::of_attempt(self.epoch, attempt.number, Phase::Interrupted);
        let status = interrupted.then(self.epoch, Phase::Waiting);
        let tasks = attempt.task.alone();
        self.ledger.apply(tasks.clone(), status);
        effects.push(Effect::Record(Decision {
            tasks,
            status,
            reason,
        }));
    }

    /// Has a task that was running on a lost node wait again, unless that has happened too often.
    pub fn count_lost_node(&mut self, ticket: Ticket, effects: &mut Vec<Effect>) {
        let task = self.id_of(&ticket);
        let counts = self.attempt_counts.entry(task).or_default();
        counts.lost_nodes += 1;
        if counts.lost_nodes < MAX_LOST_NODES {
            self.ready.put_back(ticket);
        } else {
            self.attempt_counts.remove(&task);
            let cause = format!("it was running on {MAX_LOST_NODES} nodes that were lost");
            self.fail_waiting(&ids::only(task), &cause, effects);
        }
    }

    /// Fails those of `tasks` that wait. No node may hold one of them.
    pub fn fail_waiting(&mut self, tasks: &IdSet, cause: &str, effects: &mut Vec<Effect>) {
        let reason = Reason::Impossible(cause.to_owned());
        let failed = self.end_waiting(tasks, Phase::Failed, &reason, effects);
        if let Some(first) = failed.first() {
            let example = Example {
                task: first.start,
                ..Example::default()
            };
            self.add_cause(cause, ids::size(&failed), example, effects);
        }
    }

    /// Ends those of `tasks` that wait, and returns them. No node may hold one of them.
    pub fn end_waiting(
        &mut self,
        tasks: &IdSet,
        phase: Phase,
        reason: &Reason,
        effects: &mut Vec<Effect>,
    ) -> IdSet {
        let mut ended = IdSet::new();
        for tasks in tasks.iter() {
            ended.extend(self.decide_end(tasks.clone(), phase, reason, effects));
        }

        let mut consequences = Vec::new();
        for (group, positions) in self.by_group(&ended) {
            let cause = self.workload.ids.id(positions.start);
            self.graph.ended(
                &self.workload,
                group,
                positions,
                End::Unsuccessful { cause },
                &mut consequences,
            );
            self.ready.prune(group, &self.graph);
        }
        self.follow(consequences, self.release, effects);
        ended
    }

    /// Moves those of `tasks` that have not ended on to `phase`, and returns them.
    fn decide_end(
        &mut self,
        tasks: Range<TaskId>,
        phase: Phase,
        reason: &Reason,
        effects: &mut Vec<Effect>,
    ) -> Vec<Range<TaskId>> {
        let is_left = |phase: Phase| !phase.has_ended();
        let decisions = self
            .ledger
            .decide(tasks, is_left, self.epoch, phase, reason);
        for decision in &decisions {
            self.tried.remove(decision.tasks.clone());
        }
        let ended = decisions
            .iter()
            .map(|decision| decision.tasks.clone())
            .collect();
        effects.extend(decisions.into_iter().map(Effect::Record));
        ended
    }

    /// Carries out `consequences`, and those that they have in turn.
    fn follow(
        &mut self,
        mut consequences: Vec<Consequence>,
        precedence: Precedence,
        effects: &mut Vec<Effect>,
    ) {
        while let Some(consequence) = consequences.pop() {
            match consequence {
                Consequence::Open(group) => {
                    self.ready
                        .add_group(group, precedence, &self.workload, &self.graph);
                }
                Consequence::Release(group, positions) => {
                    self.ready.add(group, positions, precedence, &self.graph);
                }
                Consequence::Skip { positions, cause } => {
                    self.skip(positions, cause, &mut consequences, effects);
                }
            }
        }
    }

    fn skip(
        &mut self,
        positions: Range<Position>,
        cause: TaskId,
        consequences: &mut Vec<Consequence>,
        effects: &mut Vec<Effect>,
    ) {
        let tasks: Vec<Range<TaskId>> = self.workload.ids.ids_in(positions).collect();
        let reason = match self.ledger.status(cause).phase {
            Phase::Succeeded => Reason::Impossible(format!(
                "it was to run only if task {cause} did not succeed"
            )),
            _ => Reason::Because(cause),
        };
        let mut skipped = IdSet::new();
        for tasks in tasks {
            skipped.extend(self.decide_end(tasks, Phase::Skipped, &reason, effects));
        }
        if !skipped.is_empty() {
            self.first_obstacle.get_or_insert(cause);
            self.tell_dependants(&skipped, cause, consequences);
        }
    }

    /// Tells the graph that `tasks` have ended without success, because of the task `cause`.
    fn tell_dependants(
        &mut self,
        tasks: &IdSet,
        cause: TaskId,
        consequences: &mut Vec<Consequence>,
    ) {
        for (group, positions) in self.by_group(tasks) {
            self.graph.ended(
                &self.workload,
                group,
                positions,
                End::Unsuccessful { cause },
                consequences,
            );
        }
    }

    /// The positions of `tasks`, split where one group ends and the next begins.
    fn by_group(&self, tasks: &IdSet) -> Vec<(GroupId, Range<Position>)> {
        let mut parts = Vec::new();
        for mut positions in self.workload.ids.positions_of(tasks) {
            while !positions.is_empty() {
                let group = self.workload.origin(positions.start).group;
                let end = positions.end.min(self.workload.groups[group].positions.end);
                parts.push((group, positions.start..end));
                positions.start = end;
            }
        }
        parts
    }
}
