//! The attempts that have been given chosen nodes, from then until the last of their parts has ended.
//!
//! [`hqt_core::protocol::parts`] has the steps. Whatever takes the lead's part away is acted on only
//! when the other parts have ended too, so a task never runs again beside its own ranks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hqt_core::ids::{NodeId, TaskId};
use hqt_core::protocol::messages::Report;
use hqt_core::protocol::parts::{PartOrder, RankReport, RankSignal};
use hqt_core::size::Holding;
use hqt_core::task::{Attempt, Resources};

use super::effect::Effect;
use super::node::{Departure, Held, Lifetime};
use super::ready::Ticket;

pub struct Team {
    attempt: Attempt,
    /// The task's own, and not that of a part.
    ticket: Ticket,
    lead: NodeId,
    holdings: Vec<Holding>,
    formed_at: Duration,
    /// The nodes whose part has not ended.
    active: BTreeSet<NodeId>,
    not_ready: BTreeSet<NodeId>,
    is_ending: bool,
    is_cancelled: bool,
    report: RankReport,
    /// The node whose report explains a failure.
    culprit: Option<NodeId>,
    /// When each follower's part ran.
    lifetimes: Vec<(NodeId, Lifetime)>,
    lost_follower: Option<Loss>,
    lead_end: Option<(Held, LeadEnd)>,
}

/// How a task has left the node that was to run its line.
pub enum LeadEnd {
    Stored(Box<Report>),
    Returned,
    Lost(Loss),
}

#[derive(Clone)]
pub struct Loss {
    pub node: String,
    pub departure: Departure,
}

/// An attempt of which no node holds anything any more.
pub struct Over {
    pub attempt: Attempt,
    pub lead: NodeId,
    pub held: Held,
    pub end: LeadEnd,
    pub lost_follower: Option<Loss>,
    pub followers: Vec<(NodeId, Lifetime)>,
    pub culprit: Option<NodeId>,
}

#[derive(Default)]
pub struct Teams {
    teams: BTreeMap<TaskId, Team>,
    /// Those that have neither begun nor are ending, oldest first.
    forming: BTreeSet<(Duration, TaskId)>,
}

impl Over {
    /// For a task that one node has had to itself.
    pub fn alone(task: TaskId, node: NodeId, held: Held, end: LeadEnd) -> Self {
        Self {
            attempt: Attempt {
                task,
                number: held.number,
            },
            lead: node,
            held,
            end,
            lost_follower: None,
            followers: Vec::new(),
            culprit: None,
        }
    }
}

impl Team {
    /// The lead is the first of `nodes`.
    pub fn new(
        attempt: Attempt,
        ticket: Ticket,
        nodes: &[NodeId],
        holdings: Vec<Holding>,
        now: Duration,
    ) -> Self {
        Self {
            attempt,
            ticket,
            lead: nodes.first().copied().unwrap_or_default(),
            holdings,
            formed_at: now,
            active: nodes.iter().copied().collect(),
            not_ready: nodes.iter().copied().collect(),
            is_ending: false,
            is_cancelled: false,
            report: RankReport::default(),
            culprit: None,
            lifetimes: Vec::new(),
            lost_follower: None,
            lead_end: None,
        }
    }

    pub fn active_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.active.iter().copied()
    }

    /// What it holds on all its nodes together.
    pub fn resources(&self) -> Resources {
        let held = self.holdings.iter().map(|holding| &holding.resources);
        held.fold(Resources::default(), Resources::plus)
    }

    fn tell(&self, node: NodeId, order: PartOrder, effects: &mut Vec<Effect>) {
        effects.push(Effect::Order(node, self.attempt, order));
    }

    /// Has all the parts end that have not.
    fn end(&mut self, effects: &mut Vec<Effect>) {
        if !std::mem::replace(&mut self.is_ending, true) {
            for &node in &self.active {
                self.tell(node, PartOrder::End, effects);
            }
        }
    }

    fn note_end(&mut self, node: NodeId, report: RankReport, effects: &mut Vec<Effect>) {
        if !self.active.remove(&node) {
            return;
        }
        if self.report.add(report) {
            self.culprit = Some(node);
        }
        self.end(effects);
        if self.active.is_empty() && self.lead_end.is_none() {
            self.tell(self.lead, PartOrder::Conclude(self.report.clone()), effects);
        }
    }
}

impl Teams {
    pub fn get(&self, task: TaskId) -> Option<&Team> {
        self.teams.get(&task)
    }

    pub fn holdings(&self) -> impl Iterator<Item = (TaskId, &[Holding])> {
        self.teams
            .iter()
            .map(|(&task, team)| (task, &team.holdings[..]))
    }

    pub fn insert(&mut self, team: Team) {
        if team.holdings.len() > 1 {
            self.forming.insert((team.formed_at, team.attempt.task));
        }
        self.teams.insert(team.attempt.task, team);
    }

    /// The tasks that were sent to their nodes at or before `moment` and have not begun, oldest first.
    pub fn forming_since(&self, moment: Duration) -> impl Iterator<Item = (TaskId, &Team)> {
        let early = self.forming.range(..=(moment, TaskId::MAX));
        early.filter_map(|(_, task)| Some((*task, self.teams.get(task)?)))
    }

    /// Changes a task's team, if it has one, and keeps `forming` true.
    fn change(&mut self, task: TaskId, change: impl FnOnce(&mut Team)) {
        if let Some(team) = self.teams.get_mut(&task) {
            change(team);
            if team.is_ending || team.not_ready.is_empty() {
                self.forming.remove(&(team.formed_at, task));
            }
        }
    }

    pub fn note_ready(&mut self, task: TaskId, node: NodeId, effects: &mut Vec<Effect>) {
        self.change(task, |team| {
            if team.not_ready.remove(&node) && team.not_ready.is_empty() && !team.is_ending {
                effects.push(Effect::Spread(team.attempt, team.holdings.clone()));
                team.tell(team.lead, PartOrder::Begin, effects);
            }
        });
    }

    pub fn relay(&self, task: TaskId, signal: RankSignal, effects: &mut Vec<Effect>) {
        if let Some(team) = self.teams.get(&task) {
            for node in team.active_nodes().filter(|&node| node != team.lead) {
                team.tell(node, PartOrder::Signal(signal), effects);
            }
        }
    }

    /// Ends an attempt that has not begun, so that the task waits again.
    pub fn call_off(&mut self, task: TaskId, effects: &mut Vec<Effect>) {
        self.change(task, |team| team.end(effects));
    }

    pub fn note_cancelled(&mut self, task: TaskId) {
        self.change(task, |team| team.is_cancelled = true);
    }

    /// A follower's part has run for `lifetime`.
    pub fn note_lifetime(&mut self, task: TaskId, node: NodeId, lifetime: Lifetime) {
        self.change(task, |team| team.lifetimes.push((node, lifetime)));
    }

    pub fn note_end(
        &mut self,
        task: TaskId,
        node: NodeId,
        report: RankReport,
        effects: &mut Vec<Effect>,
    ) {
        self.change(task, |team| team.note_end(node, report, effects));
    }

    pub fn note_lost_follower(
        &mut self,
        task: TaskId,
        node: NodeId,
        loss: Loss,
        effects: &mut Vec<Effect>,
    ) {
        self.change(task, |team| {
            team.lost_follower.get_or_insert(loss);
            team.note_end(node, RankReport::interrupted(), effects);
        });
    }

    /// The lead holds the task no more.
    pub fn note_lead_end(
        &mut self,
        task: TaskId,
        held: Held,
        end: LeadEnd,
        effects: &mut Vec<Effect>,
    ) {
        self.change(task, |team| {
            team.lead_end = Some((held, end));
            team.note_end(team.lead, RankReport::default(), effects);
        });
    }

    /// Forgets a task's team if no node holds a part any more.
    pub fn take_if_over(&mut self, task: TaskId) -> Option<Over> {
        let team = self.teams.get(&task)?;
        if !team.active.is_empty() || team.lead_end.is_none() {
            return None;
        }
        let team = self.teams.remove(&task)?;
        let (mut held, end) = team.lead_end?;
        held.ticket = team.ticket;
        held.is_cancelled |= team.is_cancelled;
        Some(Over {
            attempt: team.attempt,
            lead: team.lead,
            held,
            end,
            lost_follower: team.lost_follower,
            followers: team.lifetimes,
            culprit: team.culprit,
        })
    }

    /// Each task with its lead, after checking that all of its active nodes do hold it.
    #[cfg(test)]
    pub fn checked(&self, nodes: &super::nodes::Nodes) -> Vec<(TaskId, NodeId)> {
        for (task, team) in &self.teams {
            let holds = |id: &NodeId| nodes.get(*id).is_some_and(|node| node.holds(&team.attempt));
            assert!(
                team.active.iter().all(holds),
                "task {task} waits for a part that is gone"
            );
            assert_eq!(holds(&team.lead), team.lead_end.is_none());
            assert!(
                holds(&team.lead) || !team.active.is_empty(),
                "task {task} is over"
            );
        }
        self.teams
            .iter()
            .map(|(&task, team)| (task, team.lead))
            .collect()
    }
}
