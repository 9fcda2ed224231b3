//! One round of trials: tasks that failed on a suspect node, and run again on others.

use std::time::Duration;

use hqt_core::ids::{NodeId, TaskId};

use crate::scheduler::tasks::Failures;

/// This many trials that pass put the blame on the node.
const PASSES_TO_BLAME: u32 = 2;
/// This many trials that fail put it on the tasks. As many run at once, so that one wait is enough.
const FAILURES_TO_CLEAR: usize = 3;
/// However many come to nothing, as when their nodes turn out to be failing too.
const MAX_TRIALS: u32 = 12;

/// A trial that has no result yet.
#[derive(Debug)]
struct Pending {
    task: TaskId,
    /// Where it was last started.
    node: Option<NodeId>,
    running_since: Option<Duration>,
}

/// A trial that has failed too. Its failure is still provisional.
#[derive(Debug)]
pub struct FailedTrial {
    pub failures: Failures,
    /// Where it failed this time.
    pub node: NodeId,
}

#[derive(Debug, Default)]
pub struct Trials {
    /// How long the streak was when the round began.
    streak_length: u32,
    started: u32,
    passed: u32,
    pending: Vec<Pending>,
    failed: Vec<FailedTrial>,
    is_over: bool,
}

impl Trials {
    pub fn new(streak_length: u32) -> Self {
        Self {
            streak_length,
            ..Self::default()
        }
    }

    /// Whether a streak of this length deserves a new round. Since it has to double first, tasks
    /// that fail anywhere are seldom run twice.
    pub fn is_outgrown_by(&self, streak_length: u32) -> bool {
        self.pending.is_empty() && streak_length / 2 >= self.streak_length
    }

    pub fn wants_another(&self) -> bool {
        !self.is_over
            && self.started < MAX_TRIALS
            && self.pending.len() + self.failed.len() < FAILURES_TO_CLEAR
    }

    pub fn are_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn failed(&self) -> &[FailedTrial] {
        &self.failed
    }

    pub fn blame_the_node(&self) -> bool {
        self.passed >= PASSES_TO_BLAME
    }

    /// Whether trials were started, and none has spoken for the node.
    pub fn are_inconclusive(&self) -> bool {
        self.started > 0 && self.failed.is_empty() && !self.is_over
    }

    pub fn add(&mut self, task: TaskId) {
        self.started += 1;
        self.pending.push(Pending {
            task,
            node: None,
            running_since: None,
        });
    }

    pub fn is_pending(&self, task: TaskId) -> bool {
        self.pending.iter().any(|trial| trial.task == task)
    }

    pub fn note_start(&mut self, task: TaskId, node: NodeId) {
        if let Some(trial) = self.pending.iter_mut().find(|trial| trial.task == task) {
            trial.node = Some(node);
            trial.running_since = None;
        }
    }

    /// Returns whether the task was a pending trial.
    pub fn note_pass(&mut self, task: TaskId) -> bool {
        let was_pending = self.is_pending(task);
        if was_pending {
            self.forget(|other| other == task);
            self.passed += 1;
        }
        was_pending
    }

    pub fn note_failure(&mut self, trial: FailedTrial) {
        self.forget(|task| trial.failures.tasks.contains(&task));
        self.failed.push(trial);
    }

    /// Stops waiting for the pending trials that `is_void` picks.
    pub fn forget(&mut self, is_void: impl Fn(TaskId) -> bool) {
        self.pending.retain(|trial| !is_void(trial.task));
    }

    /// Takes out the failed trials that `is_void` picks.
    pub fn take_failed(&mut self, is_void: impl Fn(&FailedTrial) -> bool) -> Vec<FailedTrial> {
        self.failed.extract_if(.., |trial| is_void(trial)).collect()
    }

    /// Ends a round in which a trial has failed, so that it starts no other.
    pub fn end(&mut self) {
        self.is_over |= !self.failed.is_empty();
    }

    /// The moment since which enough trials to blame the node have been running, or have passed.
    pub fn enough_running_since(
        &mut self,
        is_running: impl Fn(TaskId, NodeId) -> bool,
        now: Duration,
    ) -> Option<Duration> {
        let mut starts = Vec::new();
        for trial in &mut self.pending {
            if trial.node.is_some_and(|node| is_running(trial.task, node)) {
                starts.push(*trial.running_since.get_or_insert(now));
            } else {
                trial.running_since = None;
            }
        }

        starts.sort_unstable();
        let missing = PASSES_TO_BLAME.saturating_sub(self.passed) as usize;
        starts.get(missing.checked_sub(1)?).copied()
    }

    /// The trials that are running, unless one has passed.
    pub fn running_without_a_pass(&self) -> Vec<TaskId> {
        if self.passed > 0 {
            return Vec::new();
        }
        let running = self
            .pending
            .iter()
            .filter(|trial| trial.running_since.is_some());
        running.map(|trial| trial.task).collect()
    }

    pub fn pending_count(&self) -> u32 {
        self.pending.len() as u32
    }
}
