//! What follows when an attempt has left its nodes: the task ends, runs again, or waits for a verdict.

use std::collections::HashSet;
use std::time::Duration;

use hqt_core::ids::{self, NodeId, TaskId};
use hqt_core::ledger::Phase;
use hqt_core::ledger::decision::Reason;
use hqt_core::protocol::messages::Report;
use hqt_core::protocol::parts::RankReport;
use hqt_core::size::Size;
use hqt_core::task::{Attempt, Failure, Interruption, Outcome, Resources};
use rangemap::RangeMap;

use super::class::Role;
use super::effect::Effect;
use super::fit;
use super::health::{Ended, Health};
use super::node::{self, Departure, Held, HeldState, Node};
use super::nodes::Nodes;
use super::tasks::Tasks;
use super::teams::{LeadEnd, Loss, Over, Teams};

/// The parts of the scheduler that the end of an attempt changes. It may leave findings in `health`.
pub struct Aftermath<'a> {
    pub tasks: &'a mut Tasks,
    pub nodes: &'a mut Nodes,
    pub teams: &'a mut Teams,
    pub health: &'a mut Health,
    pub setup_failures: &'a mut RangeMap<TaskId, NodeId>,
    pub requeued: &'a mut HashSet<Attempt>,
    pub effects: &'a mut Vec<Effect>,
    pub trusts_nodes: bool,
    pub is_draining: bool,
    pub now: Duration,
}

impl Aftermath<'_> {
    /// A node holds a task, or its part of one, no more.
    pub fn left_node(&mut self, id: NodeId, task: TaskId, held: Held, end: LeadEnd) {
        match (self.tasks.classes()[held.ticket.class].role, end) {
            (None, end) => return self.follow_end(Over::alone(task, id, held, end)),
            (Some(Role::Lead), end) => self.teams.note_lead_end(task, held, end, self.effects),
            (Some(Role::Follower), LeadEnd::Lost(loss)) => {
                self.teams.note_lost_follower(task, id, loss, self.effects);
            }
            (Some(Role::Follower), _) => {
                self.teams
                    .note_end(task, id, RankReport::interrupted(), self.effects);
            }
        }
        self.follow_if_over(task);
    }

    pub fn follow_if_over(&mut self, task: TaskId) {
        if let Some(over) = self.teams.take_if_over(task) {
            self.follow_end(over);
        }
    }

    fn follow_end(&mut self, over: Over) {
        let Over {
            attempt, mut held, ..
        } = over;
        let report = match over.end {
            LeadEnd::Returned => return self.put_back(&held),
            LeadEnd::Lost(loss) => {
                return self.follow_loss(attempt, &held, loss, held.state.is_running());
            }
            LeadEnd::Stored(report) => report,
        };
        if let (Outcome::Interrupted(Interruption::Stopped), Some(loss)) =
            (&report.outcome, over.lost_follower)
        {
            return self.follow_loss(attempt, &held, loss, true);
        }
        // A success speaks for all of the task's nodes, and a failure only against one.
        let mut node = over.lead;
        for (follower, lifetime) in over.followers {
            if report.outcome == Outcome::Succeeded {
                let duration = Duration::from_micros(report.usage.wall_micros);
                let ended = Ended {
                    task: attempt.task,
                    node: follower,
                    lifetime,
                    duration,
                    trial_of: None,
                };
                self.health.note_success(&ended, self.now);
            } else if over.culprit == Some(follower) && self.nodes.get(follower).is_some() {
                node = follower;
                held.state = HeldState::Exited(lifetime);
            }
        }
        self.follow_result(node, &held, &report);
    }

    fn follow_loss(&mut self, attempt: Attempt, held: &Held, loss: Loss, was_running: bool) {
        self.requeued.remove(&attempt);
        let may_be_the_cause =
            loss.departure == Departure::Unexpected && was_running && !held.is_cancelled;
        if may_be_the_cause {
            self.tasks
                .give_up(attempt, Reason::LostWhileRunning(loss.node), self.effects);
            self.tasks.count_lost_node(held.ticket, self.effects);
        } else {
            self.tasks
                .give_up(attempt, Reason::NodeLost(loss.node), self.effects);
            self.put_back(held);
        }
    }

    pub fn follow_result(&mut self, node: NodeId, held: &Held, report: &Report) {
        let Some(lifetime) = held.state.lifetime() else {
            return;
        };
        let ended = &Ended {
            task: report.attempt.task,
            node,
            lifetime,
            duration: Duration::from_micros(report.usage.wall_micros),
            trial_of: self.tasks.classes()[held.ticket.class].trial_of,
        };
        let now = self.now;
        self.tasks.record(&held.ticket, report);
        let is_requeued = self.requeued.remove(&report.attempt) && !held.is_cancelled;
        match &report.outcome {
            _ if is_requeued => self
                .tasks
                .requeue(held.ticket, &Reason::Saved, self.effects),
            Outcome::Succeeded => {
                self.health.note_success(ended, now);
                self.tasks.finish(&held.ticket, report, self.effects);
            }
            Outcome::Cancelled => self.tasks.finish(&held.ticket, report, self.effects),
            Outcome::Failed(failure) => self.follow_failure(held, ended, report, failure, now),
            Outcome::Interrupted(Interruption::Saved) if !held.is_cancelled => {
                self.tasks.go_on_later(held.ticket, report, self.effects);
            }
            Outcome::Interrupted(Interruption::Stopped | Interruption::Saved) => {
                self.put_back(held)
            }
            Outcome::Interrupted(Interruption::Full(folder)) => {
                self.tasks
                    .count_full_folder(ended.task, folder.to_string(), self.effects);
                self.put_back(held);
            }
        }
    }

    fn count_failed_task(&mut self, id: NodeId) {
        if let Some(node) = self.nodes.change(id) {
            node.count_failed_task();
        }
    }

    fn follow_failure(
        &mut self,
        held: &Held,
        ended: &Ended,
        report: &Report,
        failure: &Failure,
        now: Duration,
    ) {
        let is_out_of_memory = matches!(failure, Failure::MemoryLimit(_) | Failure::OutOfMemory);
        let fits = |each: Resources| {
            let size = Size {
                each,
                ..self.tasks.classes()[held.ticket.class].size
            };
            let nodes = self
                .nodes
                .iter()
                .map(|(_, node)| (node.allocation(), node.supply(now)));
            fit::check_ranks(&size, Duration::ZERO, &node::by_allocation(nodes)).is_ok()
        };
        if is_out_of_memory
            && !held.is_cancelled
            && self.tasks.larger_need(&held.ticket).is_some_and(fits)
        {
            return self.tasks.give_more_memory(held.ticket, self.effects);
        }

        let name = self.nodes.get(ended.node).map_or("", Node::name);
        let may_be_the_nodes =
            !self.trusts_nodes && !held.is_cancelled && !matches!(failure, Failure::MemoryLimit(_));
        let has_other_node = self.nodes.len() > 1 || ended.trial_of.is_some();
        if !has_other_node {
            self.health.end_notice(ended.node);
        }
        if may_be_the_nodes {
            self.health.note_failure(ended, now);
        }

        if may_be_the_nodes && self.health.is_set_aside(ended.node) {
            let reason = Reason::NodeSetAside(name.to_owned());
            self.tasks.requeue(held.ticket, &reason, self.effects);
            self.count_failed_task(ended.node);
        } else if !held.is_cancelled && self.tasks.has_retry_left(&held.ticket) {
            self.tasks.retry(held.ticket, self.effects);
        } else {
            let failures = self
                .tasks
                .fail(&held.ticket, report, failure, name, self.effects);
            self.count_failed_task(ended.node);
            if may_be_the_nodes && has_other_node && !self.is_draining {
                if matches!(failure, Failure::NodeSetup(_))
                    && !self.tasks.has_been_tried(ended.task)
                {
                    self.setup_failures.insert(ended.task.alone(), ended.node);
                }
                self.health
                    .hold(ended, failures, self.tasks.awaited_by(held.ticket.group));
            } else {
                self.tasks.confirm(&failures, self.effects);
            }
        }
    }

    /// Has a task that a node held wait again, unless it was cancelled in the meantime.
    fn put_back(&mut self, held: &Held) {
        if held.is_cancelled {
            let task = ids::only(self.tasks.id_of(&held.ticket));
            self.tasks
                .end_waiting(&task, Phase::Cancelled, &Reason::Cancelled, self.effects);
        } else {
            self.tasks.put_back(held.ticket);
        }
    }
}
