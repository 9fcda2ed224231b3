//! Pure: no clock, file, variable, thread, socket or process.
//!
//! What one job of a run hands on to the next, when no user has continued the run in between.

use std::collections::HashMap;

use super::entry::Entry;
use crate::ids::{IdRange, IdSet, TaskId};
use crate::ledger::decision::{Decision, Reason, Setbacks};
use crate::ledger::{Ledger, Phase};

/// The setbacks and the cancels in the journal since its last [`Entry::Resubmitted`].
#[derive(Clone, Debug, Default)]
pub struct Carryover {
    setbacks: HashMap<TaskId, Setbacks>,
    cancelled: IdSet,
}

impl Carryover {
    /// What a whole journal hands on.
    pub fn of<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let mut carryover = Self::default();
        for entry in entries {
            carryover.note(entry);
        }
        carryover
    }

    /// Takes the journal's next entry into account.
    pub fn note(&mut self, entry: &Entry) {
        match entry {
            Entry::Resubmitted => *self = Self::default(),
            Entry::Cancelling { tasks, .. } if !tasks.is_empty() => {
                self.cancelled.insert(tasks.clone());
            }
            Entry::Decided(decision) => self.note_decision(decision),
            _ => {}
        }
    }

    fn note_decision(&mut self, decision: &Decision) {
        let count: fn(&mut Setbacks) = match decision.reason {
            Reason::Retry => |setbacks| setbacks.retries += 1,
            Reason::LostWhileRunning(_) => |setbacks| setbacks.lost_nodes += 1,
            Reason::MoreMemory => |setbacks| setbacks.shortages += 1,
            _ => return,
        };
        for task in decision.tasks.iter() {
            count(self.setbacks.entry(task).or_default());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.setbacks.is_empty() && self.cancelled.is_empty()
    }

    /// Ends the cancelled tasks whose end no node reported, and returns the facts for the journal.
    /// Call it before the run is reopened, which would let those tasks wait again.
    pub fn finish_cancelling(&self, ledger: &mut Ledger, epoch: u32) -> Vec<Decision> {
        let mut decisions = Vec::new();
        for tasks in self.cancelled.intersection(&ledger.live().clone()) {
            let is_left = |phase: Phase| !phase.has_ended();
            decisions.extend(ledger.decide(
                tasks,
                is_left,
                epoch,
                Phase::Cancelled,
                &Reason::Cancelled,
            ));
        }
        decisions
    }

    /// The setbacks of the tasks that have not ended.
    pub fn setbacks(&self, ledger: &Ledger) -> HashMap<TaskId, Setbacks> {
        let mut setbacks = self.setbacks.clone();
        setbacks.retain(|task, _| !ledger.status(*task).phase.has_ended());
        setbacks
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::only;
    use crate::ledger::TaskStatus;

    fn decided(task: u32, reason: Reason) -> Entry {
        Entry::Decided(Decision {
            tasks: TaskId(task).alone(),
            status: TaskStatus::default(),
            reason,
        })
    }

    fn cancelling(task: u32) -> Entry {
        Entry::Cancelling {
            epoch: 1,
            tasks: TaskId(task).alone(),
        }
    }

    #[test]
    fn only_what_came_after_the_last_submission_is_handed_on() {
        let journal = [
            decided(1, Reason::Retry),
            cancelling(4),
            Entry::Resubmitted,
            decided(1, Reason::Retry),
            decided(1, Reason::Continued),
            decided(1, Reason::MoreMemory),
            decided(1, Reason::Saved),
            decided(1, Reason::Retry),
            decided(1, Reason::LostWhileRunning("n1".into())),
            decided(2, Reason::NodeLost("n1".into())),
            decided(3, Reason::Retry),
            cancelling(5),
        ];
        let carryover = Carryover::of(&journal);
        let mut ledger = Ledger::default();
        ledger.apply(
            TaskId(3).alone(),
            TaskStatus::of_attempt(1, 1, Phase::Succeeded),
        );

        let expected = Setbacks {
            retries: 2,
            lost_nodes: 1,
            shortages: 1,
        };
        assert_eq!(
            carryover.setbacks(&ledger),
            HashMap::from([(TaskId(1), expected)])
        );
        assert_eq!(carryover.cancelled, only(TaskId(5)));
    }
}
