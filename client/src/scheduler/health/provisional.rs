//! The failures on one node that can still be taken back.

use std::collections::VecDeque;

use hqt_core::ids::{IdRange, IdSet, TaskId};
use hqt_core::ledger::overlap;

use crate::scheduler::node::Tick;
use crate::scheduler::tasks::Failures;

/// [`Provisional::take_latest`] looks no further back than this many entries, and tasks in each.
const ENTRIES_SEARCHED: usize = 16;

#[derive(Debug)]
struct Entry {
    failures: Failures,
    /// When the last of them exited.
    exited: Tick,
}

/// Oldest first. Neighbours share an entry, so this grows no faster than the ledger does.
#[derive(Debug, Default)]
pub struct Provisional {
    entries: VecDeque<Entry>,
    count: u32,
}

impl Provisional {
    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn push(&mut self, failures: Failures, exited: Tick) {
        self.count += failures.tasks.size();

        match self.entries.back_mut() {
            Some(last)
                if last.failures.cause == failures.cause
                    && last.failures.tasks.end == failures.tasks.start =>
            {
                last.failures.tasks.end = failures.tasks.end;
                last.exited = last.exited.max(exited);
            }
            _ => self.entries.push_back(Entry { failures, exited }),
        }
    }

    /// Keeps the failure of a trial. It goes first, where [`Self::take_latest`] looks last.
    pub fn push_tried(&mut self, failures: Failures) {
        self.count += failures.tasks.size();
        self.entries.push_front(Entry {
            failures,
            exited: Tick::default(),
        });
    }

    pub fn take_all(&mut self) -> Vec<Failures> {
        self.count = 0;
        std::mem::take(&mut self.entries)
            .into_iter()
            .map(|entry| entry.failures)
            .collect()
    }

    /// Takes the oldest failures, as far as they had exited before `moment`.
    pub fn take_exited_before(&mut self, moment: Tick) -> Vec<Failures> {
        let entries = self
            .entries
            .iter()
            .take_while(|entry| entry.exited < moment)
            .count();
        let taken: Vec<Failures> = self
            .entries
            .drain(..entries)
            .map(|entry| entry.failures)
            .collect();
        self.count -= count(&taken);
        taken
    }

    /// Takes the failure of one recent task that `is_wanted` picks.
    pub fn take_latest(&mut self, is_wanted: impl Fn(TaskId) -> bool) -> Option<Failures> {
        let mut latest = self.entries.iter().enumerate().rev().take(ENTRIES_SEARCHED);
        let (index, task) = latest.find_map(|(index, entry)| {
            let mut tasks = entry.failures.tasks.iter().rev().take(ENTRIES_SEARCHED);
            Some((index, tasks.find(|&task| is_wanted(task))?))
        })?;

        let Entry { failures, exited } = self.entries.remove(index)?;
        let cause = failures.cause;
        for tasks in [task + 1..failures.tasks.end, failures.tasks.start..task] {
            if !tasks.is_empty() {
                let failures = Failures { tasks, cause };
                self.entries.insert(index, Entry { failures, exited });
            }
        }
        self.count -= 1;
        Some(Failures {
            tasks: task.alone(),
            cause,
        })
    }

    /// Takes the failures of these `tasks`.
    pub fn take_among(&mut self, tasks: &IdSet) -> Vec<Failures> {
        let mut taken = Vec::new();
        for Entry { failures, exited } in std::mem::take(&mut self.entries) {
            let cause = failures.cause;
            for range in tasks.overlapping(&failures.tasks) {
                taken.push(Failures {
                    tasks: overlap(range, &failures.tasks),
                    cause,
                });
            }
            for rest in tasks.gaps(&failures.tasks) {
                self.entries.push_back(Entry {
                    failures: Failures { tasks: rest, cause },
                    exited,
                });
            }
        }
        self.count -= count(&taken);
        taken
    }

    pub fn failures(&self) -> impl Iterator<Item = &Failures> {
        self.entries.iter().map(|entry| &entry.failures)
    }
}

pub fn count(failures: &[Failures]) -> u32 {
    failures.iter().map(|failures| failures.tasks.size()).sum()
}
