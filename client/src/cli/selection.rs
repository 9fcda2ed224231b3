//! The words that pick some tasks of a run: ids, groups' names and `VARIABLE=VALUE`.
//!
//! Words of one kind, and values of one variable, add up. Different kinds and variables narrow.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use bstr::{BString, ByteSlice};
use hqt_core::ids::{IdSet, TaskId, all_in, everything};
use hqt_core::ledger::overlap;
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::history::History;
use hqt_core::rundir::layout::RunDir;
use hqt_core::workload::Workload;
use hqt_core::workload::check::nearest;

use super::by_value::{self, hint};
use super::error::{CliError, usage};
use crate::taskfile::values;
use crate::view::loss::named_tasks;

pub const STATES: [&str; 6] = [
    "waiting",
    "running",
    "succeeded",
    "failed",
    "skipped",
    "cancelled",
];

#[derive(clap::Args)]
pub struct IdsArg {
    /// Task ids such as 7,10-20, a group's name, or VARIABLE=VALUE
    ids: Vec<OsString>,
}

#[derive(Default)]
pub struct Selector {
    pub ids: Vec<IdSet>,
    pub groups: Vec<String>,
    /// For each variable, its values as they were written. Each may be a list.
    pub values: BTreeMap<String, Vec<BString>>,
}

impl IdsArg {
    pub fn is_given(&self) -> bool {
        !self.ids.is_empty()
    }

    /// The tasks that the words stand for. Without any, those are all the tasks in the file.
    pub fn among(&self, catalog: &mut Catalog, run: &RunDir) -> Result<IdSet, CliError> {
        let selector = Selector::of(&self.ids, |name| catalog.workload.named(name).is_some());
        let workload = &catalog.workload;
        let mut tasks = if selector.ids.is_empty() {
            workload.all_ids()
        } else {
            with_ids(&selector.ids, workload, run)?
        };
        if !selector.groups.is_empty() {
            tasks = tasks
                .intersection(&in_groups(&selector.groups, workload)?)
                .collect();
        }
        selector.narrow(tasks, catalog)
    }

    /// As [`among`](Self::among), but ids may be those of tasks that are yet to be added.
    pub fn now_or_later(&self, run: &RunDir) -> Result<IdSet, CliError> {
        let selector = Selector::of(&self.ids, |_| false);
        if !self.is_given() {
            Ok(everything())
        } else if selector.groups.is_empty() && selector.values.is_empty() {
            Ok(selector.ids.into_iter().flatten().collect())
        } else {
            self.among(&mut Catalog::load(run)?, run)
        }
    }
}

impl Selector {
    /// A word is a list of ids and names, which may end in one `VARIABLE=VALUE,VALUE...`.
    pub fn of(words: &[OsString], is_group: impl Fn(&str) -> bool) -> Self {
        let mut selector = Self::default();
        for word in words {
            let mut list = word.as_bytes();
            if let Some((before, value)) = list.split_once_str("=")
                && !list.to_str_lossy().split(',').all(&is_group)
            {
                let (others, name) = before.rsplit_once_str(",").unwrap_or((b"", before));
                selector
                    .values
                    .entry(name.to_str_lossy().into_owned())
                    .or_default()
                    .push(value.into());
                if others.is_empty() {
                    continue;
                }
                list = others;
            }
            let list = list.to_str_lossy();
            if let Ok(ids) = values::ids(&list) {
                selector.ids.push(ids);
                continue;
            }
            for item in list.split(',') {
                match values::ids(item) {
                    Ok(ids) => selector.ids.push(ids),
                    Err(_) => selector.groups.push(item.to_owned()),
                }
            }
        }
        selector
    }

    /// Those of `tasks` that have the values.
    pub fn narrow(&self, mut tasks: IdSet, catalog: &mut Catalog) -> Result<IdSet, CliError> {
        for (name, values) in &self.values {
            let mut with_value = by_value::tasks_with(name, values, catalog)?;
            for others in tasks.gaps(&(TaskId::FIRST..TaskId::MAX)) {
                with_value.remove(others);
            }
            tasks = with_value;
        }
        if tasks.is_empty() && !(self.groups.is_empty() && self.values.is_empty()) {
            return usage("each part of the selection has tasks, but no task is in all of them");
        }
        Ok(tasks)
    }
}

/// For `tasks` that the run once had.
pub fn removal_notice(tasks: &IdSet) -> String {
    format!(
        "the run no longer has {}. `hqt cat` still prints what was stored",
        named_tasks(tasks)
    )
}

fn in_groups(names: &[String], workload: &Workload) -> Result<IdSet, CliError> {
    let mut tasks = IdSet::new();
    for name in names {
        let Some(group) = workload.named(name) else {
            let advice = match nearest(name, workload.names()) {
                _ if STATES.contains(&name.as_str()) => {
                    Some(format!("; `hqt list` has --state={name}"))
                }
                None => by_value::variable_with(name, workload)
                    .map(|it| format!("; did you mean `{it}={name}`?")),
                Some(_) => None,
            };
            let advice = advice.unwrap_or_else(|| hint(name, workload.names(), "groups"));
            return usage(format!(
                "`{name}` is not a list of numbers such as 7,10-20, a group's name or VARIABLE=VALUE{advice}"
            ));
        };
        tasks.extend(workload.ids_of(group));
    }
    Ok(tasks)
}

fn with_ids(lists: &[IdSet], workload: &Workload, run: &RunDir) -> Result<IdSet, CliError> {
    let in_file = workload.all_ids();
    let ids: IdSet = lists.iter().flat_map(IdSet::iter).cloned().collect();
    let next_id = next_unused_id(workload, run, &ids)?;
    // A range may reach past the last task, as long as it has a task in it.
    for range in ids.iter() {
        if range.start >= next_id || range.end <= TaskId::FIRST {
            return usage(format!(
                "there is no task {}; the run's ids go from 1 to {}",
                range.start,
                next_id.0 - 1
            ));
        }
    }

    // A range stands for its tasks that are in the file now. Only if it has none of those does
    // it stand for tasks that have been taken out.
    let ever_in_file = all_in(TaskId::FIRST..next_id);
    let mut meant = IdSet::new();
    for range in lists.iter().flat_map(IdSet::iter) {
        let candidates = if in_file.overlaps(range) {
            &in_file
        } else {
            &ever_in_file
        };
        for tasks in candidates.overlapping(range) {
            meant.insert(overlap(tasks, range));
        }
    }
    Ok(meant)
}

/// The history is read only if `wanted` goes beyond the file's ids, as it may for removed tasks.
fn next_unused_id(workload: &Workload, run: &RunDir, wanted: &IdSet) -> Result<TaskId, CliError> {
    let next_in_file = workload.ids.next_id();
    if wanted.last().is_none_or(|last| last.end <= next_in_file) {
        return Ok(next_in_file);
    }
    let mut history = History::new(run, wanted.clone());
    history.catch_up(|_| {})?;
    Ok(next_in_file.max(history.ledger.next_id()))
}
