//! Tells a broken node, on which everything fails, from tasks that would fail anywhere.
//!
//! It decides by experiment, so no node is kept idle on suspicion:
//!
//! 1. A failure is *provisional* at first. It is confirmed as soon as its node has run another task
//!    from start to success, which on a sound node is the usual way.
//! 2. When failures in a row form a *streak*, a few of the failed tasks run again as *trials*, on
//!    nodes that are not failing. The suspect node goes on taking tasks meanwhile. No task is a trial
//!    twice.
//! 3. If the trials pass, all the node's provisional failures are taken back and run again. The node
//!    is *on notice*, and is set aside if it goes on failing.
//! 4. If the trials fail too, or no node can run one, the failures are the tasks' own. They are
//!    confirmed once something waits for them: dependants, `hqt add`, `--max-fails`, the run's end.
//!
//! A node that is set aside is used again if a late task succeeds there, if the task that decided
//! against it fails on a sound node too, or if the trials that only outlasted its failures all fail.

mod finding;
mod provisional;
mod situation;
mod streak;
mod trials;

mod record;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hqt_core::ids::{IdSet, NodeId, TaskId};

use self::record::Record;
use self::situation::Situation;
use self::trials::FailedTrial;
use super::node::{Lifetime, NodeHealth};
use super::nodes::Nodes;
use super::tasks::{AwaitedBy, Failures, Tasks};

pub use self::finding::Finding;
pub use self::situation::LimitAtStake;

/// An attempt whose result has been stored.
#[derive(Clone, Copy, Debug)]
pub struct Ended {
    pub task: TaskId,
    pub node: NodeId,
    pub lifetime: Lifetime,
    pub duration: Duration,
    /// The node on which the task failed before, if this attempt was a trial.
    pub trial_of: Option<NodeId>,
}

#[derive(Default)]
pub struct Health {
    /// A node that has left keeps its record until its failures are settled.
    records: BTreeMap<NodeId, Record>,
    /// The records that have been open since their last review.
    open: BTreeSet<NodeId>,
    /// The nodes whose last results were all failures.
    failing: BTreeSet<NodeId>,
    /// For each node that is set aside, the task whose failure decided that, until it has run again.
    deciding_tasks: BTreeMap<TaskId, NodeId>,
    last_success: Option<Duration>,
    next_review: Option<Duration>,
    findings: Vec<Finding>,
}

impl Health {
    pub fn add_node(&mut self, id: NodeId, name: String) {
        self.records.insert(id, Record::new(id, name));
    }

    pub fn remove_node(&mut self, id: NodeId) {
        self.deciding_tasks.retain(|_, node| *node != id);
        self.failing.remove(&id);
        if !self.open.contains(&id) {
            self.records.remove(&id);
        }
    }

    pub fn has_findings(&self) -> bool {
        !self.findings.is_empty()
    }

    pub fn take_findings(&mut self) -> Vec<Finding> {
        std::mem::take(&mut self.findings)
    }

    pub fn is_failing(&self, id: NodeId) -> bool {
        self.failing.contains(&id)
    }

    pub fn failing(&self) -> &BTreeSet<NodeId> {
        &self.failing
    }

    /// Keeps the node's next failure from setting it aside.
    pub fn end_notice(&mut self, id: NodeId) {
        if let Some(record) = self.records.get_mut(&id) {
            record.end_notice();
        }
    }

    /// Whether the node's next failure sets it aside.
    pub fn is_on_notice(&self, id: NodeId) -> bool {
        self.records.get(&id).is_some_and(Record::is_on_notice)
    }

    pub fn is_set_aside(&self, id: NodeId) -> bool {
        self.records.get(&id).is_some_and(Record::is_set_aside)
    }

    fn open_records(&self) -> impl Iterator<Item = &Record> {
        self.open.iter().filter_map(|id| self.records.get(id))
    }

    pub fn provisional_failures(&self) -> impl Iterator<Item = &Failures> {
        self.open_records().flat_map(Record::failures)
    }

    /// How many provisional failures wait for trials.
    pub fn failures_on_trial(&self) -> u32 {
        let on_trial = self
            .open_records()
            .filter(|record| record.trials().are_pending());
        on_trial.map(Record::provisional_failures).sum()
    }

    /// When [`Self::review`] has something to do although nothing has happened.
    pub fn next_review(&self) -> Option<Duration> {
        self.next_review
    }

    pub fn note_trial_start(&mut self, task: TaskId, suspect: NodeId, node: NodeId) {
        if let Some(record) = self.records.get_mut(&suspect) {
            record.trials_mut().note_start(task, node);
        }
    }

    /// These tasks are trials no longer.
    pub fn forget_trials(&mut self, suspect: NodeId, tasks: &[TaskId]) {
        if let Some(record) = self.records.get_mut(&suspect) {
            record.trials_mut().forget(|task| tasks.contains(&task));
        }
    }

    pub fn note_success(&mut self, ended: &Ended, now: Duration) {
        self.last_success = Some(now);
        self.deciding_tasks.remove(&ended.task);
        self.failing.remove(&ended.node);
        if let Some(record) = self.records.get_mut(&ended.node) {
            record.note_success(ended.lifetime.started, &mut self.findings);
        }

        if let Some(suspect) = ended.trial_of.and_then(|id| self.records.get_mut(&id)) {
            suspect.note_passed_trial(ended.task);
        }
    }

    /// Counts a failed attempt against its node, which may set the node aside.
    pub fn note_failure(&mut self, ended: &Ended, now: Duration) {
        if !self.is_failing(ended.node)
            && let Some(blamed) = self.deciding_tasks.remove(&ended.task)
            && let Some(record) = self.records.get_mut(&blamed)
        {
            record.clear(&mut self.findings);
        }

        // A trial was chosen for having failed, so its failure says nothing against this node.
        if let Some(suspect) = ended.trial_of {
            if let Some(record) = self.records.get_mut(&suspect) {
                record.note_failed_trial(ended.task, &mut self.findings);
            }
            return;
        }
        let Some(record) = self.records.get_mut(&ended.node) else {
            return;
        };
        if record.is_set_aside() {
            return;
        }

        record.note_failure(
            ended.lifetime.started,
            ended.duration,
            now,
            &mut self.findings,
        );
        if record.is_failing() {
            self.failing.insert(ended.node);
        }
        if record.is_set_aside() {
            self.deciding_tasks.insert(ended.task, ended.node);
        }
    }

    /// Keeps the failure of an attempt provisional, until a finding settles it.
    pub fn hold(&mut self, ended: &Ended, failures: Failures, awaited_by: AwaitedBy) {
        if let Some(suspect) = ended.trial_of.and_then(|id| self.records.get_mut(&id))
            && suspect.trials().is_pending(ended.task)
        {
            suspect.trials_mut().note_failure(FailedTrial {
                failures,
                node: ended.node,
            });
        } else if let Some(record) = self.records.get_mut(&ended.node) {
            record.hold(failures, ended.lifetime, awaited_by);
            self.open.insert(ended.node);
        } else {
            debug_assert!(false, "node {} has no record", ended.node);
            tracing::error!(node = %ended.node, "a task failed on a node that has no record");
            self.findings.push(Finding::Confirm(failures));
        }
    }

    /// Tasks have been added that wait for others, and so perhaps for a provisional failure.
    pub fn note_new_dependants(&mut self) {
        for id in &self.open {
            if let Some(record) = self.records.get_mut(id) {
                record.note_awaited(AwaitedBy::Dependants);
            }
        }
    }

    /// Confirms the provisional failures of these `tasks`.
    pub fn confirm_among(&mut self, tasks: &IdSet) {
        for id in &self.open {
            if let Some(record) = self.records.get_mut(id) {
                self.findings
                    .extend(record.take_among(tasks).into_iter().map(Finding::Confirm));
            }
        }
    }

    /// Settles all provisional failures, since no more trials can run.
    pub fn conclude_all(&mut self) {
        for id in std::mem::take(&mut self.open) {
            if let Some(record) = self.records.get_mut(&id) {
                record.conclude(self.last_success, &mut self.findings);
                if !record.is_set_aside() {
                    self.findings
                        .push(Finding::Suspicion(id, NodeHealth::Sound));
                }
            }
        }
        self.next_review = None;
    }

    /// Moves every open record on as far as the state of the run allows.
    pub fn review(&mut self, nodes: &Nodes, tasks: &Tasks, limit: LimitAtStake, now: Duration) {
        self.next_review = None;
        let trial_classes = tasks.ready().trial_classes();
        if self.open.is_empty() && trial_classes.is_empty() {
            return;
        }
        self.hand_over_void_trials();
        let situation = Situation::new(nodes, tasks, &self.failing, limit, self.last_success, now);
        let mut deadlines = Vec::new();

        for id in trial_classes {
            let class = &tasks.classes()[id];
            match class.trial_of {
                Some(suspect) if situation.has_sound_node(class, suspect) => {
                    deadlines.push(situation.sound_nodes_last_until(class, suspect));
                }
                _ => self.findings.push(Finding::NoSoundNode(id)),
            }
        }

        for id in self.open.clone() {
            let Some(record) = self.records.get_mut(&id) else {
                continue;
            };
            deadlines.push(record.review(&situation, &mut self.findings));

            let health = if record.trials().are_pending() {
                NodeHealth::Suspect
            } else {
                NodeHealth::Sound
            };
            let node = nodes.get(id);
            if node.is_some_and(|node| ![health, NodeHealth::SetAside].contains(&node.health())) {
                self.findings.push(Finding::Suspicion(id, health));
            }
            if !record.is_open() {
                self.open.remove(&id);
                if node.is_none() {
                    self.records.remove(&id);
                }
            }
        }
        self.next_review = deadlines.into_iter().flatten().min();
    }

    /// A trial shows nothing about its suspect if it has failed on a node that is failing itself.
    fn hand_over_void_trials(&mut self) {
        for id in self.open.clone() {
            let Some(suspect) = self.records.get_mut(&id) else {
                continue;
            };
            let awaited_by = suspect.awaited_by();
            let is_void = |trial: &FailedTrial| self.failing.contains(&trial.node);
            for trial in suspect.trials_mut().take_failed(is_void) {
                // A failing node is still in the run, and so has a record.
                if let Some(record) = self.records.get_mut(&trial.node) {
                    record.adopt(trial.failures, awaited_by, &mut self.findings);
                    self.open.insert(trial.node);
                }
            }
        }
    }

    #[cfg(test)]
    pub fn check_invariants(&self, nodes: &Nodes) {
        use hqt_core::ids::IdRange;

        assert!(self.findings.is_empty(), "a finding was not acted on");
        for (id, node) in nodes.iter() {
            let record = &self.records[&id];
            assert_eq!(record.is_set_aside(), node.health() == NodeHealth::SetAside);
            assert_eq!(record.is_failing(), self.failing.contains(&id));
        }
        for (id, record) in &self.records {
            assert!(
                !record.is_open() || self.open.contains(id),
                "node {id} is never reviewed"
            );
            let listed: u32 = record
                .failures()
                .map(|failures| failures.tasks.size())
                .sum();
            assert_eq!(listed, record.provisional_failures());
        }
    }
}
