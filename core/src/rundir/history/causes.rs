//! Groups the failures that a run's files hold by their causes.

use super::{Event, History, fact};
use crate::ids::{IdRange, IdSet};
use crate::ledger::causes::{Causes, Example, describe};
use crate::ledger::decision::{Decision, Reason};
use crate::ledger::{Ledger, Phase, overlap};
use crate::rundir::journal::Entry;
use crate::rundir::layout::{RunDir, RunDirError};
use crate::rundir::results::record::{Page, Record};
use crate::task::Outcome;

/// The causes of the failures that stand in `ledger`. Attempts that were retried do not count.
pub fn causes(run: &RunDir, ledger: &Ledger) -> Result<Causes, RunDirError> {
    let mut failed = IdSet::new();
    for range in ledger.live().iter() {
        for (tasks, status) in ledger.statuses(range.clone()) {
            if status.phase == Phase::Failed {
                failed.insert(tasks);
            }
        }
    }

    let mut causes = Causes::default();
    if failed.is_empty() {
        return Ok(causes);
    }
    History::new(run, failed.clone()).catch_up(|event| match event {
        Event::Entry(Entry::Decided(decision)) => {
            add_decision(&mut causes, decision, &failed, ledger);
        }
        Event::Entry(_) => {}
        Event::Page(_, page) => add_page(&mut causes, page, &failed, ledger),
    })?;
    Ok(causes)
}

/// Counts the tasks that the coordinator has failed because they cannot be run.
fn add_decision(causes: &mut Causes, decision: &Decision, failed: &IdSet, ledger: &Ledger) {
    let Reason::Impossible(cause) = &decision.reason else {
        return;
    };
    for range in failed.overlapping(&decision.tasks) {
        for (tasks, status) in ledger.statuses(overlap(range, &decision.tasks)) {
            if status == decision.status {
                let example = Example {
                    task: tasks.start,
                    ..Example::default()
                };
                causes.add(cause, tasks.size(), example);
            }
        }
    }
}

fn add_page(causes: &mut Causes, page: &Page, failed: &IdSet, ledger: &Ledger) {
    for record in &page.records {
        let task = record.attempt().task;
        if let Record::Ended(end) = record
            && let Outcome::Failed(failure) = &end.outcome
            && failed.contains(&task)
            && ledger.status(task) == fact(page.epoch, record)
        {
            let example = Example {
                task,
                unix_millis: end.start.unix_millis,
                node: Some(page.node.clone()),
                stderr_tail: end.stderr_tail.to_string(),
            };
            causes.add(&describe(failure, &end.stderr_tail), 1, example);
        }
    }
}
