//! The failures on one node, and the steps from them to a decision about the node.

use std::time::Duration;

use hqt_core::ids::{IdSet, NodeId, TaskId};
use hqt_core::ledger::decision::Reason;

use super::finding::Finding;
use super::provisional::{self, Provisional};
use super::situation::Situation;
use super::streak::Streak;
use super::trials::Trials;
use crate::scheduler::node::{Lifetime, Node, Tick};
use crate::scheduler::tasks::{AwaitedBy, Failures};

/// A streak that is too short for a trial is given this long to grow, if its results are awaited.
const TIME_TO_GROW: Duration = Duration::from_secs(1);
/// While CPUs have nothing to do, a trial is as good as passed once it has run this many times as
/// long as the slowest failure did, and this much more.
const OUTLAST_FACTOR: u32 = 10;
const OUTLAST_MARGIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Trusted,
    /// Its failed tasks have passed their trials. The trouble may have been everywhere and be over,
    /// so it is set aside only if it goes on failing.
    OnNotice,
    SetAside,
}

#[derive(Debug)]
pub struct Record {
    id: NodeId,
    name: String,
    state: State,
    streak: Streak,
    provisional: Provisional,
    trials: Trials,
    last_failure: Duration,
    /// The greatest among the failures since the record was last closed.
    awaited_by: AwaitedBy,
    /// How many of the streak's failed tasks have been, or will be, run again with good hope.
    run_again: u32,
    /// The former trials that still run, if the node is blamed only since they outlasted the failures.
    outlasting: Vec<TaskId>,
    /// Such trials have all failed in the end, so later ones have to pass to count.
    has_outlasting_misled: bool,
    /// The streak's failures have been taken back once already after trials that showed nothing.
    was_inconclusive: bool,
}

impl Record {
    pub fn new(id: NodeId, name: String) -> Self {
        Self {
            id,
            name,
            state: State::Trusted,
            streak: Streak::default(),
            provisional: Provisional::default(),
            trials: Trials::default(),
            last_failure: Duration::ZERO,
            awaited_by: AwaitedBy::Nobody,
            run_again: 0,
            outlasting: Vec::new(),
            has_outlasting_misled: false,
            was_inconclusive: false,
        }
    }

    pub fn is_failing(&self) -> bool {
        self.streak.is_failing()
    }

    /// Whether its next failure sets the node aside.
    pub fn is_on_notice(&self) -> bool {
        self.state == State::OnNotice && self.streak.is_long()
    }

    pub fn is_set_aside(&self) -> bool {
        self.state == State::SetAside
    }

    /// Whether there is a failure to confirm or a trial to wait for.
    pub fn is_open(&self) -> bool {
        self.provisional_failures() > 0 || self.trials.are_pending()
    }

    pub fn provisional_failures(&self) -> u32 {
        self.provisional.count() + self.trials.failed().len() as u32
    }

    pub fn trials(&self) -> &Trials {
        &self.trials
    }

    pub fn trials_mut(&mut self) -> &mut Trials {
        &mut self.trials
    }

    /// A task has succeeded here.
    pub fn note_success(&mut self, started: Tick, findings: &mut Vec<Finding>) {
        let was_suspicious = self.streak.is_suspicious();
        self.streak.note_success(started);

        // The node has run a whole task since these failed, so it was sound then.
        let mut confirmed = self.provisional.take_exited_before(started);
        if was_suspicious && !self.streak.is_suspicious() {
            let trials = std::mem::take(&mut self.trials).take_failed(|_| true);
            confirmed.extend(trials.into_iter().map(|trial| trial.failures));
            self.was_inconclusive = false;
            self.clear(findings);
        }
        findings.extend(confirmed.into_iter().map(Finding::Confirm));
    }

    /// A task that failed here has succeeded on another node.
    pub fn note_passed_trial(&mut self, task: TaskId) {
        self.outlasting.clear();
        if self.trials.note_pass(task) {
            self.run_again += 1;
        }
    }

    /// A task that failed here has failed on another node too, which may clear this one.
    pub fn note_failed_trial(&mut self, task: TaskId, findings: &mut Vec<Finding>) {
        if self.outlasting == [task] {
            self.has_outlasting_misled = true;
            self.clear(findings);
        }
        self.outlasting.retain(|&other| other != task);
    }

    /// An attempt has failed here. Afterwards the node may be set aside.
    pub fn note_failure(
        &mut self,
        started: Tick,
        duration: Duration,
        now: Duration,
        findings: &mut Vec<Finding>,
    ) {
        self.last_failure = now;
        self.streak.note_failure(started, duration, now);

        if self.is_on_notice() {
            self.state = State::SetAside;
            self.take_back_all(Reason::NodeSetAside(self.name.clone()), findings);
            findings.push(Finding::SetAside {
                node: self.id,
                run_again: self.run_again + 1,
            });
        }
    }

    /// Ends a notice, or uses a node again that was set aside.
    pub fn clear(&mut self, findings: &mut Vec<Finding>) {
        if self.is_set_aside() {
            findings.push(Finding::Reinstated(self.id));
        }
        self.state = State::Trusted;
        self.run_again = 0;
        self.outlasting.clear();
    }

    pub fn end_notice(&mut self) {
        if self.state == State::OnNotice {
            self.state = State::Trusted;
        }
    }

    pub fn awaited_by(&self) -> AwaitedBy {
        self.awaited_by
    }

    /// Takes over a trial that has failed here while this node is failing too. It is no trial again,
    /// but shares the fate of this node's other failures.
    pub fn adopt(
        &mut self,
        failures: Failures,
        awaited_by: AwaitedBy,
        findings: &mut Vec<Finding>,
    ) {
        if self.is_set_aside() {
            findings.push(Finding::RunAgain {
                failures: vec![failures],
                reason: Reason::NodeSetAside(self.name.clone()),
            });
        } else {
            self.note_awaited(awaited_by);
            self.provisional.push_tried(failures);
        }
    }

    pub fn hold(&mut self, failures: Failures, lifetime: Lifetime, awaited_by: AwaitedBy) {
        if !self.is_open() {
            self.awaited_by = AwaitedBy::Nobody;
        }
        self.note_awaited(awaited_by);
        self.provisional.push(failures, lifetime.exited);
    }

    pub fn note_awaited(&mut self, awaited_by: AwaitedBy) {
        self.awaited_by = self.awaited_by.max(awaited_by);
    }

    /// Takes out the provisional failures of these `tasks`.
    pub fn take_among(&mut self, tasks: &IdSet) -> Vec<Failures> {
        let mut taken = self.provisional.take_among(tasks);
        let trials = self
            .trials
            .take_failed(|trial| tasks.overlaps(&trial.failures.tasks));
        taken.extend(trials.into_iter().map(|trial| trial.failures));
        taken
    }

    /// Takes the next step that the situation allows, and returns when time alone calls for another.
    pub fn review(
        &mut self,
        situation: &Situation<'_>,
        findings: &mut Vec<Finding>,
    ) -> Option<Duration> {
        // A trial that was cancelled shows nothing.
        self.trials.forget(|task| situation.tasks.has_ended(task));

        let outlasted_at = self.outlasted_at(situation);
        if self.trials.blame_the_node()
            || outlasted_at.is_some_and(|moment| moment <= situation.now)
        {
            self.state = State::OnNotice;
            self.outlasting = self.trials.running_without_a_pass();
            self.take_back_all(Reason::NodeSuspected(self.name.clone()), findings);
            return None;
        }

        let node = situation.nodes.get(self.id);
        let is_idle = node.is_none_or(Node::is_idle);
        let is_answer_needed = situation.needs_answer(self.awaited_by);
        if self.streak.is_suspicious()
            && (is_answer_needed || is_idle || self.streak.is_long_and_unbroken())
        {
            self.start_trials(situation, findings);
        }
        if self.trials.are_pending() {
            return outlasted_at;
        }
        if !is_answer_needed {
            return None;
        }

        let may_grow = !self.streak.is_suspicious() && !is_idle;
        if may_grow && node.is_some_and(|node| node.is_in_service() && node.unstored_failures() > 0)
        {
            return None;
        }
        if may_grow && situation.now < self.last_failure + TIME_TO_GROW {
            return Some(self.last_failure + TIME_TO_GROW);
        }
        if self.was_inconclusive {
            self.confirm_all(findings);
        } else {
            self.conclude(situation.last_success, findings);
        }
        None
    }

    /// When the running trials will have outlasted the failures, if CPUs wait for the outcome.
    fn outlasted_at(&mut self, situation: &Situation<'_>) -> Option<Duration> {
        let is_running = |task, node| situation.is_running(task, node);
        let since = self
            .trials
            .enough_running_since(is_running, situation.now)?;
        if self.has_outlasting_misled || !situation.tasks.ready().is_empty() {
            return None;
        }
        let delay = self
            .streak
            .slowest()
            .saturating_mul(OUTLAST_FACTOR)
            .saturating_add(OUTLAST_MARGIN);
        since.checked_add(delay)
    }

    fn start_trials(&mut self, situation: &Situation<'_>, findings: &mut Vec<Finding>) {
        if self.trials.is_outgrown_by(self.streak.length()) {
            for trial in self.trials.take_failed(|_| true) {
                self.provisional.push_tried(trial.failures);
            }
            self.trials = Trials::new(self.streak.length());
        }

        let can_be_tried = |task| {
            !situation.tasks.has_been_tried(task)
                && situation
                    .tasks
                    .class_of(task)
                    .is_some_and(|class| situation.has_sound_node(&class, self.id))
        };
        while self.trials.wants_another()
            && let Some(failures) = self.provisional.take_latest(can_be_tried)
        {
            self.trials.add(failures.tasks.start);
            findings.push(Finding::Try {
                failures,
                suspect: self.id,
                reason: Reason::NodeSuspected(self.name.clone()),
            });
        }
    }

    /// Settles all failures with no further trial. They are final, unless a long streak's trials
    /// were cut short while tasks succeeded elsewhere: the last such success was at `last_success`.
    pub fn conclude(&mut self, last_success: Option<Duration>, findings: &mut Vec<Finding>) {
        let others_do_better = last_success > Some(self.streak.began());
        if self.streak.is_long_and_unbroken() && self.trials.are_inconclusive() && others_do_better
        {
            self.take_back_all(Reason::NodeSuspected(self.name.clone()), findings);
            self.was_inconclusive = true;
        } else {
            self.confirm_all(findings);
        }
    }

    fn confirm_all(&mut self, findings: &mut Vec<Finding>) {
        self.trials.end();
        self.trials.forget(|_| true);
        findings.extend(self.take_all().into_iter().map(Finding::Confirm));
    }

    /// Has every provisional failure run again, and ends the round of trials.
    fn take_back_all(&mut self, reason: Reason, findings: &mut Vec<Finding>) {
        let failures = self.take_all();
        self.run_again += provisional::count(&failures) + self.trials.pending_count();
        self.trials = Trials::default();
        findings.push(Finding::RunAgain { failures, reason });
    }

    fn take_all(&mut self) -> Vec<Failures> {
        let mut failures = self.provisional.take_all();
        let trials = self.trials.take_failed(|_| true);
        failures.extend(trials.into_iter().map(|trial| trial.failures));
        failures
    }

    pub fn failures(&self) -> impl Iterator<Item = &Failures> {
        let trials = self.trials.failed().iter().map(|trial| &trial.failures);
        self.provisional.failures().chain(trials)
    }
}
