//! What follows when an attempt ends or a node is lost: retries, releases, skips and verdicts on nodes.

use std::time::Duration;

use bstr::ByteSlice;
use hqt_core::ids::{IdSet, NodeId, Position, TaskId, everything, only};
use hqt_core::ledger::causes::{Example, describe};
use hqt_core::ledger::decision::{Decision, Reason};
use hqt_core::ledger::{Phase, TaskStatus};
use hqt_core::protocol::messages::Report;
use hqt_core::task::{Failure, Interruption, Outcome};

use super::dependencies::Consequence;
use super::health::{ProvisionalFailure, QUARANTINE};
use super::nodes::{Held, Service, Stage};
use super::{Departure, Effect, Scheduler};

/// A task that has been running on this many lost nodes is probably what takes them down.
const MAX_LOST_NODES: u32 = 3;
/// A task that has failed on a full folder this often is probably what fills it.
const MAX_FULL_FOLDERS: u32 = 3;

impl Scheduler {
    /// These results are on disk. One for an attempt that the node does not hold is ignored.
    pub fn stored(&mut self, id: NodeId, reports: &[Report], now: Duration) {
        self.ready.begin_release();
        for report in reports {
            let task = report.attempt.task;
            let is_expected = self
                .nodes
                .get(&id)
                .is_some_and(|node| node.holds(&report.attempt));
            let Some(held) = is_expected.then(|| self.take_from(id, task)).flatten() else {
                continue;
            };
            self.ledger.apply(
                task.alone(),
                TaskStatus::of_attempt(self.epoch, held.attempt, Phase::of(&report.outcome)),
            );
            match &report.outcome {
                Outcome::Succeeded => {
                    self.nodes
                        .get_mut(&id)
                        .into_iter()
                        .for_each(|node| node.health.note_success(now));
                    self.confirm_failures(id);
                    self.conclude(task, &held, &report.outcome);
                    self.pass_on(held.ticket.position, None);
                }
                Outcome::Failed(failure) => self.failed(id, &held, failure, report, now),
                Outcome::Cancelled => {
                    self.conclude(task, &held, &report.outcome);
                    self.pass_on(held.ticket.position, Some(task));
                }
                Outcome::Interrupted(interruption) => {
                    if let Interruption::Full(folder) = interruption {
                        let attempt_counts = self.attempt_counts.entry(task).or_default();
                        attempt_counts.full_folders += 1;
                        self.effects.extend(
                            (attempt_counts.full_folders >= MAX_FULL_FOLDERS)
                                .then(|| Effect::KeepsFilling(task, folder.to_string())),
                        );
                    }
                    self.put_back(task, &held);
                }
            }
        }
    }

    fn failed(
        &mut self,
        id: NodeId,
        held: &Held,
        failure: &Failure,
        report: &Report,
        now: Duration,
    ) {
        let (task, group) = (report.attempt.task, held.ticket.group);
        let has_company = self.nodes.len() > 1;
        let Some(node) = self.nodes.get_mut(&id) else {
            return;
        };
        if node.service == Service::SetAside && !held.is_cancelled {
            let reason = Reason::NodeSetAside(node.name.clone());
            self.attempt_counts.entry(task).or_default().blamed_on = Some(id);
            return self.again(task, held.ticket, &reason);
        }
        node.health
            .note_failure(&self.workload.groups[group].spec.profile.need, now);
        self.failing.insert(id);
        let attempt_counts = self.attempt_counts.entry(task).or_default();
        attempt_counts.failures += 1;
        if attempt_counts.failures <= self.workload.groups[group].spec.retries && !held.is_cancelled
        {
            return self.again(task, held.ticket, &Reason::Retry);
        }

        let example = Example {
            task,
            unix_millis: report.unix_millis,
            node: Some(node.name.clone()),
            stderr_tail: report.stderr_tail.to_str_lossy().into_owned(),
        };
        let (cause, is_new) = self
            .causes
            .add(&describe(failure, &report.stderr_tail), 1, example);
        let is_awaited = self.graph.is_awaited(group);
        let is_revocable = has_company
            && attempt_counts.blamed_on.is_none()
            && !held.is_cancelled
            && !self.workload.groups[group].added;
        let is_withheld = is_revocable && is_awaited && node.health.is_unproven();
        if is_withheld || (is_revocable && !is_awaited) {
            node.health.doubt(ProvisionalFailure {
                ticket: held.ticket,
                cause,
                is_withheld,
            });
        }
        self.effects
            .extend(is_new.then_some(Effect::NewCause(cause)));
        self.conclude(task, held, &report.outcome);
        if !is_withheld {
            self.pass_on(held.ticket.position, Some(task));
        }

        self.failures += 1;
        if self.limits.max_fails == Some(self.failures) {
            self.effects.push(Effect::TooManyFailures);
            self.cancel(&everything(), &Reason::TooManyFailures);
        }
    }

    /// Forgets a task that has run for the last time.
    fn conclude(&mut self, task: TaskId, held: &Held, outcome: &Outcome) {
        if self.workload.groups[held.ticket.group].added {
            self.effects
                .push(Effect::AddedTaskEnded(task, outcome.clone()));
        }
        let blamed_on = self
            .attempt_counts
            .remove(&task)
            .and_then(|attempt_counts| attempt_counts.blamed_on);
        if let Some((id, node)) = blamed_on.and_then(|id| Some((id, self.nodes.get_mut(&id)?)))
            && node.service == Service::SetAside
            && node.health.note_retrial(*outcome == Outcome::Succeeded)
        {
            node.service = Service::Working;
            self.changed.insert(id);
            self.effects.push(Effect::Reinstated(id));
        }
    }

    /// Tells a task's dependants of its end: good, or bad because of the task `cause`.
    fn pass_on(&mut self, position: Position, cause: Option<TaskId>) {
        let mut consequences = Vec::new();
        self.graph.ended(
            &self.workload,
            self.workload.origin(position).group,
            position.alone(),
            cause,
            &mut consequences,
        );
        self.follow(consequences, true);
    }

    pub(super) fn follow(&mut self, mut consequences: Vec<Consequence>, released: bool) {
        while let Some(consequence) = consequences.pop() {
            match consequence {
                Consequence::Open(group) => {
                    self.ready
                        .add(&self.workload, &self.graph, group, None, released)
                }
                Consequence::Release(group, position) => {
                    self.ready
                        .add(&self.workload, &self.graph, group, Some(position), released)
                }
                Consequence::Skip(positions, cause) => {
                    for tasks in self.workload.ids.ids_in(positions).collect::<Vec<_>>() {
                        let skipped = self.decide(
                            tasks,
                            |phase| !phase.has_ended(),
                            Phase::Skipped,
                            &Reason::Because(cause),
                        );
                        self.first_obstacle =
                            self.first_obstacle.or(skipped.first().map(|_| cause));
                        skipped.into_iter().for_each(|tasks| {
                            self.ended_badly(tasks, Some(cause), &mut consequences)
                        });
                    }
                }
            }
        }
    }

    /// Ends those of `tasks` that wait, none of which is on a node, and returns them.
    pub(super) fn end_unrun(&mut self, tasks: IdSet, phase: Phase, reason: &Reason) -> IdSet {
        let ended: IdSet = tasks
            .into_iter()
            .flat_map(|tasks| self.decide(tasks, |phase| !phase.has_ended(), phase, reason))
            .collect();
        let mut consequences = Vec::new();
        ended
            .iter()
            .for_each(|tasks| self.ended_badly(tasks.clone(), None, &mut consequences));
        self.follow(consequences, true);
        ended
    }

    /// Without a `cause`, the tasks are their own.
    fn ended_badly(
        &mut self,
        tasks: std::ops::Range<TaskId>,
        cause: Option<TaskId>,
        into: &mut Vec<Consequence>,
    ) {
        for mut positions in self.workload.ids.positions_of(tasks) {
            while !positions.is_empty() {
                let group = self.workload.origin(positions.start).group;
                let end = positions.end.min(self.workload.groups[group].positions.end);
                self.graph.ended(
                    &self.workload,
                    group,
                    positions.start..end,
                    cause.or(Some(self.workload.ids.id(positions.start))),
                    into,
                );
                positions.start = end;
            }
        }
    }

    pub fn lost(&mut self, id: NodeId, was_expected: bool) {
        if was_expected {
            self.remove_node(id, Departure::Expected);
        } else {
            self.remove_node(id, Departure::Unexpected);
        }
    }

    /// The node is gone. Whatever it held runs elsewhere, under a new attempt number even if it was
    /// not known to have started, so that nothing that the node still writes can count.
    pub fn remove_node(&mut self, id: NodeId, departure: Departure) {
        self.confirm_failures(id);
        let Some(node) = self.nodes.get(&id) else {
            return;
        };
        let name = node.name.clone();
        for task in node.held.keys().copied().collect::<Vec<_>>() {
            let Some(held) = self.take_from(id, task) else {
                continue;
            };
            let status = TaskStatus::of_attempt(self.epoch, held.attempt, Phase::Interrupted)
                .then(self.epoch, Phase::Waiting);
            let counts_against_task =
                held.stage == Stage::Running && departure == Departure::Unexpected;
            self.ledger.apply(task.alone(), status);
            self.effects.push(Effect::Record(Decision {
                tasks: task.alone(),
                status,
                reason: if counts_against_task {
                    Reason::LostWhileRunning(name.clone())
                } else {
                    Reason::NodeLost(name.clone())
                },
            }));
            if counts_against_task {
                self.attempt_counts.entry(task).or_default().lost_nodes += 1;
            }
            if self
                .attempt_counts
                .get(&task)
                .is_some_and(|attempt_counts| attempt_counts.lost_nodes >= MAX_LOST_NODES)
            {
                self.fail_unrun(
                    only(task),
                    format!("it was running on {MAX_LOST_NODES} nodes that were lost"),
                );
            } else {
                self.put_back(task, &held);
            }
        }
        self.nodes.remove(&id);
        for set in [
            &mut self.changed,
            &mut self.wanting,
            &mut self.crowded,
            &mut self.recalling,
        ] {
            set.remove(&id);
        }
    }

    /// The node's failures are the tasks' own.
    fn confirm_failures(&mut self, id: NodeId) {
        let Some(node) = self.nodes.get_mut(&id).filter(|_| self.failing.remove(&id)) else {
            return;
        };
        if matches!(node.service, Service::Quarantined(_)) {
            node.service = Service::Working;
            self.changed.insert(id);
        }
        for doubt in node
            .health
            .settle()
            .into_iter()
            .filter(|doubt| doubt.is_withheld)
        {
            self.pass_on(
                doubt.ticket.position,
                Some(self.workload.ids.id(doubt.ticket.position)),
            );
        }
    }

    /// Judges the nodes whose last tasks failed by how the others are doing.
    pub(super) fn review_nodes(&mut self, now: Duration) {
        for id in self.failing.clone() {
            let node = &self.nodes[&id];
            let is_quarantined = matches!(node.service, Service::Quarantined(_));
            if !is_quarantined && !node.health.is_suspect(node.depth) {
                if node.held.is_empty()
                    && (self.ready.is_empty() || self.is_draining || !self.changed.contains(&id))
                {
                    self.confirm_failures(id);
                }
                continue;
            }
            let sound = || {
                self.nodes.values().filter(|other| {
                    other.service() == super::Service::Working
                        && other.health.failing_since.is_none()
                        && other.capacity.covers(&node.health.largest_failed)
                })
            };
            let has_witness = sound().any(|other| {
                other.health.last_success.is_some()
                    && (node.health.succeeded == 0
                        || other.health.last_success >= node.health.failing_since)
            });
            let awaits_witness = sound().any(|other| !other.held.is_empty());
            let Some(node) = self.nodes.get_mut(&id) else {
                continue;
            };
            match node.service {
                Service::Leaving | Service::SetAside => self.confirm_failures(id),
                _ if self.is_draining
                    || self
                        .limits
                        .max_fails
                        .is_some_and(|most| self.failures >= most) =>
                {
                    self.confirm_failures(id)
                }
                _ if has_witness => self.set_aside(id),
                _ if !awaits_witness => self.confirm_failures(id),
                Service::Quarantined(until) if until <= now => {
                    node.service = Service::Working;
                    node.health.end_quarantine();
                    self.changed.insert(id);
                }
                Service::Quarantined(_) => {}
                Service::Working => {
                    node.service = Service::Quarantined(now + QUARANTINE);
                    self.effects.push(Effect::Recall(id, node.queued_tasks()));
                }
            }
        }
    }

    fn set_aside(&mut self, id: NodeId) {
        self.failing.remove(&id);
        let Some(node) = self.nodes.get_mut(&id) else {
            return;
        };
        node.service = Service::SetAside;
        let (doubts, reason) = (
            node.health.settle(),
            Reason::NodeSetAside(node.name.clone()),
        );
        self.effects.extend([
            Effect::Recall(id, node.queued_tasks()),
            Effect::SetAside(id, doubts.len()),
        ]);
        for ProvisionalFailure {
            ticket,
            cause,
            is_withheld,
        } in doubts
        {
            let task = self.workload.ids.id(ticket.position);
            if !is_withheld {
                self.graph.revive(ticket.group);
            }
            self.causes.retract(cause);
            self.failures -= 1;
            self.attempt_counts.entry(task).or_default().blamed_on = Some(id);
            self.again(task, ticket, &reason);
        }
    }
}
