//! Pure: no clock, file, variable, thread, socket or process.
//!
//! What is true of each task, whichever file says so and in whatever order the files are read.
//!
//! Every fact is a [`TaskStatus`], statuses are ordered, and a task has the greatest one that any
//! fact gives it. That one rule serves the live run and every replay, and it keeps a node that comes
//! back from recording a stale result over a newer one.

pub mod causes;
pub mod decision;
pub mod groups;
pub mod reopen;

use std::ops::Range;

use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

use crate::ids::{IdRange, IdSet, TaskId};
use crate::task::Outcome;

/// Within one attempt, a later phase overrules an earlier one. The order is part of the format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Waiting,
    Running,
    Interrupted,
    Skipped,
    Cancelled,
    Failed,
    Succeeded,
}

/// Statuses are ordered by their fields, from the first to the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskStatus {
    pub epoch: u32,
    pub attempt: u32,
    pub phase: Phase,
    /// Whether the attempt was handed to a node, which uses up its number.
    pub began: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub total: u32,
    pub waiting: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub skipped: u32,
    pub cancelled: u32,
}

impl Phase {
    pub fn of(outcome: &Outcome) -> Self {
        match outcome {
            Outcome::Succeeded => Self::Succeeded,
            Outcome::Failed(_) => Self::Failed,
            Outcome::Interrupted(_) => Self::Interrupted,
            Outcome::Cancelled => Self::Cancelled,
        }
    }

    pub fn has_ended(self) -> bool {
        self > Self::Interrupted
    }

    /// The state that users see.
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting | Self::Interrupted => "waiting",
            Self::Running => "running",
            Self::Skipped => "skipped",
            Self::Cancelled => "cancelled",
            Self::Failed => "failed",
            Self::Succeeded => "succeeded",
        }
    }
}

impl TaskStatus {
    pub fn of_attempt(epoch: u32, attempt: u32, phase: Phase) -> Self {
        Self {
            epoch,
            attempt,
            phase,
            began: true,
        }
    }

    /// How many attempts there have been, which is also the number of the next.
    pub fn attempts(self) -> u32 {
        self.attempt.saturating_add(self.began.into())
    }

    /// What follows this status when the coordinator of `epoch` decides on `phase`.
    pub fn then(self, epoch: u32, phase: Phase) -> Self {
        Self {
            epoch,
            attempt: self.attempts(),
            phase,
            began: false,
        }
    }
}

impl Counts {
    fn of(&mut self, phase: Phase) -> &mut u32 {
        match phase {
            Phase::Waiting | Phase::Interrupted => &mut self.waiting,
            Phase::Running => &mut self.running,
            Phase::Skipped => &mut self.skipped,
            Phase::Cancelled => &mut self.cancelled,
            Phase::Failed => &mut self.failed,
            Phase::Succeeded => &mut self.succeeded,
        }
    }

    /// How many tasks have not ended.
    pub fn left(&self) -> u32 {
        self.waiting + self.running
    }

    /// The same, with `running` of the tasks that are left counted as running.
    #[must_use]
    pub fn with_running(self, running: u32) -> Self {
        let running = running.min(self.left());
        Self {
            running,
            waiting: self.left() - running,
            ..self
        }
    }
}

/// Neighbours with the same status share an entry, so a regular run takes next to no memory.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    statuses: RangeMap<TaskId, TaskStatus>,
    /// The tasks that count: those that are in the workload now.
    live: IdSet,
    counts: Counts,
}

/// The tasks that two overlapping ranges share.
pub fn overlap(one: &Range<TaskId>, other: &Range<TaskId>) -> Range<TaskId> {
    one.start.max(other.start)..one.end.min(other.end)
}

impl Ledger {
    pub fn status(&self, task: TaskId) -> TaskStatus {
        self.statuses.get(&task).copied().unwrap_or_default()
    }

    /// The statuses of all of `tasks`, in order.
    pub fn statuses(&self, tasks: Range<TaskId>) -> Vec<(Range<TaskId>, TaskStatus)> {
        let mut all = Vec::new();
        let mut next = tasks.start;
        for (range, status) in self.statuses.overlapping(&tasks) {
            let range = overlap(range, &tasks);
            if next < range.start {
                all.push((next..range.start, TaskStatus::default()));
            }
            next = range.end;
            all.push((range, *status));
        }
        if next < tasks.end {
            all.push((next..tasks.end, TaskStatus::default()));
        }
        all
    }

    /// Applies a fact to those of `tasks` of which nothing newer is known.
    pub fn apply(&mut self, tasks: Range<TaskId>, fact: TaskStatus) {
        for (range, before) in self
            .statuses(tasks)
            .into_iter()
            .filter(|(_, before)| *before < fact)
        {
            let counted: u32 = self
                .live
                .overlapping(&range)
                .map(|live| overlap(live, &range).size())
                .sum();
            *self.counts.of(before.phase) -= counted;
            *self.counts.of(fact.phase) += counted;
            self.statuses.insert(range, fact);
        }
    }

    /// Makes `tasks` count.
    pub fn admit(&mut self, tasks: &IdSet) {
        let new: Vec<Range<TaskId>> = tasks
            .iter()
            .flat_map(|range| self.live.gaps(range).collect::<Vec<_>>())
            .collect();
        for range in new {
            for (part, status) in self.statuses(range.clone()) {
                *self.counts.of(status.phase) += part.size();
            }
            self.counts.total += range.size();
            self.live.insert(range);
        }
    }

    pub fn live(&self) -> &IdSet {
        &self.live
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// How these tasks stand. No two of the ranges may overlap.
    pub fn counts_of(&self, tasks: impl IntoIterator<Item = Range<TaskId>>) -> Counts {
        let mut counts = Counts::default();
        for (part, status) in tasks.into_iter().flat_map(|range| self.statuses(range)) {
            counts.total += part.size();
            *counts.of(status.phase) += part.size();
        }
        counts
    }

    /// The lowest id above all that any fact has mentioned.
    pub fn next_id(&self) -> TaskId {
        self.statuses
            .last_range_value()
            .map_or(TaskId::FIRST, |(range, _)| range.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_of_facts_does_not_matter() {
        let phases = [
            Phase::Waiting,
            Phase::Running,
            Phase::Interrupted,
            Phase::Skipped,
            Phase::Failed,
            Phase::Succeeded,
        ];
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut fact = |_| {
                let first = TaskId(random.u32(1..30));
                (
                    first..first + random.u32(1..8),
                    TaskStatus::of_attempt(
                        random.u32(1..3),
                        random.u32(..3),
                        phases[random.usize(..6)],
                    ),
                )
            };
            let mut facts: Vec<_> = (0..25).map(&mut fact).collect();
            let live: IdSet = [TaskId(1)..TaskId(10), TaskId(14)..TaskId(28)]
                .into_iter()
                .collect();

            let mut live_run = Ledger::default();
            live_run.admit(&live);
            for (tasks, fact) in &facts {
                live_run.apply(tasks.clone(), *fact);
            }

            let mut replay = Ledger::default();
            random.shuffle(&mut facts);
            for (tasks, fact) in &facts {
                replay.apply(tasks.clone(), *fact);
            }
            replay.admit(&live);
            assert_eq!(
                (live_run.statuses(TaskId(1)..TaskId(40)), live_run.counts()),
                (replay.statuses(TaskId(1)..TaskId(40)), replay.counts())
            );
        }
    }
}
