//! Decides all that a takeover will write, before it writes any of it.

use std::collections::HashMap;

use super::past::Past;
use super::version::Tasks;
use crate::format::Format;
use crate::ids::{IdSet, TaskId, everything, size};
use crate::ledger::decision::Setbacks;
use crate::ledger::reopen::Reopening;
use crate::ledger::{Counts, Ledger};
use crate::rundir::carryover::Carryover;
use crate::rundir::entry::Entry;
use crate::workload::Workload;

/// Which succeeded tasks are to run again.
#[derive(Clone, Debug, Default)]
pub struct Rerun {
    pub ids: IdSet,
    pub groups: Vec<String>,
    /// Nor do the tasks that have failed run again, as they otherwise do.
    pub keeps_failures: bool,
}

impl Rerun {
    pub fn among(&self, workload: &Workload) -> IdSet {
        let mut ids = self.ids.clone();
        for group in self.groups.iter().filter_map(|name| workload.named(name)) {
            ids.extend(workload.ids_of(group));
        }
        ids
    }
}

/// Why the run is being taken over.
pub enum Occasion {
    /// A user starts or continues it, so what has failed gets another chance.
    Submission(Rerun),
    /// It goes on as it was: in a queued job, after a requeue, or for a cancel.
    Continuation,
}

/// How the tasks differ from those of the last time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Changes {
    /// Successes that still count.
    pub kept: u32,
    pub new: u32,
    pub removed: u32,
    /// Successes that run again since their result or output cannot be read.
    pub damaged: u32,
    /// A part of the catalog could not be read.
    pub has_lost_tasks: bool,
}

pub struct Plan {
    pub ledger: Ledger,
    /// For the journal.
    pub entries: Vec<Entry>,
    pub setbacks: HashMap<TaskId, Setbacks>,
    /// These two are `None` for a run that has never had a task.
    pub counts_before: Option<Counts>,
    pub changes: Option<Changes>,
}

impl Plan {
    /// Takes the ledger and the carryover out of `past`.
    pub fn new(past: &mut Past, tasks: &Tasks, occasion: &Occasion, epoch: u32) -> Self {
        let had_tasks = past.had_tasks();
        let counts_before = past.counts();
        let now = tasks.workload.all_ids();
        let mut ledger = std::mem::take(&mut past.ledger);
        ledger.admit(&now);

        let mut entries = Vec::new();
        let mut carryover = std::mem::take(&mut past.carryover);
        let is_submission = matches!(occasion, Occasion::Submission(_));
        // Format 1 does not record where a user continued the run.
        if (is_submission || past.format == Format::V1) && !carryover.is_empty() {
            entries.push(Entry::Resubmitted);
            carryover = Carryover::default();
        }

        let mut rerun = tasks.outdated.clone();
        if let Occasion::Submission(asked) = occasion {
            rerun.extend(asked.among(&tasks.workload));
            if asked.ids == everything() && !past.values.is_empty() {
                past.values.clear();
                entries.push(Entry::ValuesDropped);
            }
        }
        let damaged = past.damaged_output.union(&tasks.mismatched).collect();
        let reopening = Reopening {
            epoch,
            keeps_failures: match occasion {
                Occasion::Submission(asked) => asked.keeps_failures,
                Occasion::Continuation => true,
            },
            damaged: &damaged,
            rerun: &rerun,
        };
        let mut decisions = carryover.finish_cancelling(&mut ledger, epoch);
        decisions.extend(reopening.apply(&tasks.workload, &mut ledger));
        entries.extend(decisions.into_iter().map(Entry::Decided));

        let has_lost_tasks = !past.damaged_records.is_empty();
        // A result that is gone leaves no trace but in the count of the last summary.
        let missing = if has_lost_tasks {
            0
        } else {
            past.reported_successes
                .saturating_sub(counts_before.succeeded)
        };
        let common = size(&now.intersection(&past.tasks).collect());
        let changes = Changes {
            kept: ledger.counts().succeeded,
            new: size(&now) - common,
            removed: size(&past.tasks) - common,
            damaged: size(&damaged) + missing,
            has_lost_tasks,
        };
        Self {
            setbacks: carryover.setbacks(&ledger),
            ledger,
            entries,
            counts_before: had_tasks.then_some(counts_before),
            changes: had_tasks.then_some(changes),
        }
    }
}
