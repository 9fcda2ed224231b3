//! When each added task starts and how it ends, for `hqt api` and the look-alikes.
//!
//! A follower asks for the events after a cursor, and asks again when it has passed those on. So one
//! that has stopped reading costs nothing here. One that is too far behind is sent to the run's files.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use hqt_core::api::events::{Cursor, EventPage, TaskEnd, TaskEvent, TaskRun};
use hqt_core::api::request::Reply;
use hqt_core::ids::{IdSet, NodeId, TaskId};
use hqt_core::ledger::causes::describe;
use hqt_core::ledger::decision::Decision;
use hqt_core::ledger::{Phase, overlap};
use hqt_core::protocol::messages::Report;
use hqt_core::size::Holding;
use hqt_core::task::{Attempt, Outcome, Usage};
use hqt_core::workload::Workload;
use rangemap::RangeMap;

use super::caller::Caller;
use super::input::PeerId;
use super::records::Records;
use super::turn::Turn;
use crate::scheduler::{Node, Scheduler};

const EVENTS_KEPT: usize = 100_000;
const EVENTS_IN_PAGE: usize = 4096;
/// Of older jobs than these, only the state is known.
const JOB_ENDS_KEPT: usize = 500_000;

pub struct Chronicle {
    epoch: u32,
    /// No earlier coordinator has had added tasks, so the events here start with the first of all.
    is_from_start: bool,
    added: IdSet,
    events: VecDeque<TaskEvent>,
    /// How many events there have been before the first of those.
    forgotten: u64,
    /// One for each peer at most.
    followers: Vec<(Caller, Cursor)>,
    /// The last attempt of each added task that has started, until the task ends.
    attempts: HashMap<TaskId, Started>,
    job_ends: RangeMap<TaskId, Arc<TaskEnd>>,
}

struct Started {
    node: Option<NodeId>,
    run: TaskRun,
    cause: Option<String>,
    has_value: bool,
}

impl Chronicle {
    pub fn new(epoch: u32, workload: &Workload) -> Self {
        Self {
            epoch,
            is_from_start: workload.added_ids().is_empty(),
            added: workload.added_ids(),
            events: VecDeque::new(),
            forgotten: 0,
            followers: Vec::new(),
            attempts: HashMap::new(),
            job_ends: RangeMap::new(),
        }
    }

    pub fn added(&self) -> &IdSet {
        &self.added
    }

    pub fn note_added(&mut self, tasks: Range<TaskId>) {
        if !tasks.is_empty() {
            self.added.insert(tasks);
        }
    }

    /// Returns the attempt's entry, unless its task is not an added one.
    fn begin(
        &mut self,
        attempt: Attempt,
        nodes: impl FnOnce() -> Arc<str>,
        unix_millis: u64,
    ) -> Option<&mut Started> {
        if !self.added.contains(&attempt.task) {
            return None;
        }
        if self
            .attempts
            .get(&attempt.task)
            .is_none_or(|it| it.run.attempt < attempt.number)
        {
            let run = TaskRun {
                attempt: attempt.number,
                nodes: nodes(),
                started_millis: unix_millis,
                usage: Usage::default(),
            };
            self.push(TaskEvent::Started(attempt.task, Arc::clone(&run.nodes)));
            self.attempts.insert(
                attempt.task,
                Started {
                    node: None,
                    run,
                    cause: None,
                    has_value: false,
                },
            );
        }
        self.attempts.get_mut(&attempt.task)
    }

    /// Comes before the scheduler hears of it.
    pub fn note_start(&mut self, id: NodeId, attempt: Attempt, scheduler: &Scheduler, turn: &Turn) {
        // The parts of a task on several nodes start before the task does.
        if let Some(node) = scheduler.node(id)
            && node.holds(&attempt)
            && scheduler.held_by_team(attempt.task).is_none()
            && let Some(started) = self.begin(attempt, || node.name().into(), turn.unix_millis())
        {
            started.node = Some(id);
        }
    }

    pub fn note_spread(&mut self, attempt: Attempt, holdings: &[Holding], turn: &Turn) {
        let names = Vec::from_iter(holdings.iter().map(|it| it.node.as_str()));
        self.begin(attempt, || names.join(",").into(), turn.unix_millis());
    }

    /// Comes before the scheduler hears of it.
    pub fn note_report(&mut self, id: NodeId, report: &Report, scheduler: &Scheduler) {
        if let Some(node) = scheduler.node(id)
            && node.holds(&report.attempt)
            && let Some(started) =
                self.begin(report.attempt, || node.name().into(), report.unix_millis)
        {
            started.run.started_millis = report.unix_millis;
            started.run.usage = report.usage;
            started.has_value = report.has_value;
            if let Outcome::Failed(failure) = &report.outcome {
                started.cause = Some(describe(failure, &report.stderr_tail));
            }
        }
    }

    pub fn note_end(&mut self, task: TaskId, outcome: &Outcome, workload: &Workload, turn: &Turn) {
        let mut end = TaskEnd {
            phase: Phase::of(outcome),
            unix_millis: turn.unix_millis(),
            ..TaskEnd::default()
        };
        if let Outcome::Failed(failure) = outcome {
            end.failure = Some(failure.clone());
        }
        if let Some(Started {
            run,
            cause,
            has_value,
            ..
        }) = self.attempts.remove(&task)
        {
            end.unix_millis = run
                .started_millis
                .saturating_add(run.usage.wall_micros / 1000);
            end.cause = cause;
            end.has_value = has_value && end.phase != Phase::Cancelled;
            end.run = Some(run);
        }
        self.end(task.alone(), Arc::new(end), workload);
    }

    pub fn note_decision(&mut self, decision: &Decision, workload: &Workload, turn: &Turn) {
        if !decision.status.phase.has_ended() || !self.added.overlaps(&decision.tasks) {
            return;
        }
        self.attempts
            .retain(|task, _| !decision.tasks.contains(task));
        let end = Arc::new(TaskEnd {
            phase: decision.status.phase,
            unix_millis: turn.unix_millis(),
            reason: Some(decision.reason.clone()),
            ..TaskEnd::default()
        });
        for added in Vec::from_iter(self.added.overlapping(&decision.tasks).cloned()) {
            self.end(overlap(&added, &decision.tasks), Arc::clone(&end), workload);
        }
    }

    fn end(&mut self, tasks: Range<TaskId>, end: Arc<TaskEnd>, workload: &Workload) {
        let is_job = |task| {
            workload
                .origin_of(task)
                .is_some_and(|it| workload.groups[it.group].spec.profile.job.is_some())
        };
        if tasks != tasks.start.alone() || is_job(tasks.start) {
            self.job_ends.insert(tasks.clone(), Arc::clone(&end));
            if self.job_ends.len() > JOB_ENDS_KEPT
                && let Some((oldest, _)) = self.job_ends.first_range_value()
            {
                self.job_ends.remove(oldest.clone());
            }
        }
        self.push(TaskEvent::Ended(tasks, end));
    }

    fn push(&mut self, event: TaskEvent) {
        if self.events.len() == EVENTS_KEPT {
            self.events.pop_front();
            self.forgotten += 1;
        }
        self.events.push_back(event);
    }

    /// The attempt that a task is running. One whose failure is not final yet counts as running.
    pub fn run_of(&self, task: TaskId, scheduler: &Scheduler) -> Option<&TaskRun> {
        let Started { run, .. } = self.attempts.get(&task)?;
        let is_held = self.holder_of(task, scheduler).is_some();
        (is_held || scheduler.is_in_doubt(task)).then_some(run)
    }

    /// Whether a node still holds a task that has been cancelled.
    pub fn is_being_cancelled(&self, task: TaskId, scheduler: &Scheduler) -> bool {
        self.holder_of(task, scheduler)
            .is_some_and(|node| node.holds_cancelled(task))
    }

    /// The node that holds the task's latest attempt.
    fn holder_of<'a>(&self, task: TaskId, scheduler: &'a Scheduler) -> Option<&'a Node> {
        let Started { node, run, .. } = self.attempts.get(&task)?;
        let attempt = Attempt {
            task,
            number: run.attempt,
        };
        let holds = |node: &&Node| node.holds(&attempt);
        match node {
            Some(id) => scheduler.node(*id).filter(holds),
            None => scheduler.nodes().map(|(_, node)| node).find(holds),
        }
    }

    pub fn end_of(&self, job: TaskId) -> Option<&Arc<TaskEnd>> {
        self.job_ends.get(&job)
    }

    pub fn follow(&mut self, caller: Caller, mut after: Cursor) {
        if after == Cursor::default() && self.is_from_start {
            after.epoch = self.epoch;
        }
        self.forget_peer(caller.peer);
        self.followers.push((caller, after));
    }

    pub fn forget_peer(&mut self, peer: PeerId) {
        self.followers.retain(|(caller, _)| caller.peer != peer);
    }

    fn now(&self) -> Cursor {
        Cursor {
            epoch: self.epoch,
            count: self.forgotten + self.events.len() as u64,
        }
    }

    /// `None` if some of them are not here.
    fn events_after(&self, cursor: Cursor) -> Option<impl Iterator<Item = &TaskEvent>> {
        let is_here = cursor.epoch == self.epoch
            && (self.forgotten..=self.now().count).contains(&cursor.count);
        is_here.then(|| {
            self.events
                .range((cursor.count - self.forgotten) as usize..)
        })
    }

    fn ended(&self, scheduler: &Scheduler) -> IdSet {
        let statuses = self
            .added
            .iter()
            .flat_map(|tasks| scheduler.ledger().statuses(tasks.clone()));
        statuses
            .filter(|(_, status)| status.phase.has_ended())
            .map(|(tasks, _)| tasks)
            .collect()
    }

    /// What a follower that has come as far as `cursor` need not be told again.
    pub fn known_at(&self, cursor: Cursor, scheduler: &Scheduler) -> EventPage {
        let cursor = if cursor == Cursor::NOW {
            self.now()
        } else {
            cursor
        };
        let Some(later) = self.events_after(cursor) else {
            return EventPage::Known(cursor, Vec::new());
        };
        let mut known = self.ended(scheduler);
        for event in later {
            if let TaskEvent::Ended(tasks, _) = event {
                known.remove(tasks.clone());
            }
        }
        EventPage::Known(cursor, known.into_iter().collect())
    }

    pub fn answer_followers(
        &mut self,
        scheduler: &Scheduler,
        records: &mut Records,
        turn: &mut Turn,
    ) {
        let now = self.now();
        for (caller, after) in
            Vec::from_iter(self.followers.extract_if(.., |(_, after)| *after != now))
        {
            if let Some(events) = self.events_after(after) {
                caller.reply(
                    Reply::Events(EventPage::After(
                        after,
                        events.take(EVENTS_IN_PAGE).cloned().collect(),
                    )),
                    turn,
                );
            } else {
                let page = EventPage::Gap(now, self.ended(scheduler).into_iter().collect());
                caller.reply_when_written(Reply::Events(page), records);
            }
        }
    }
}
