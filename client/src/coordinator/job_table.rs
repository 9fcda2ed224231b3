//! Answers `squeue`, `sacct` and their kin, a page at a time.

use std::ops::Range;
use std::sync::Arc;

use hqt_core::api::events::TaskEnd;
use hqt_core::api::jobs::{Element, JobEntry, JobName, JobPage, JobQuery, Obstacle, Standing};
use hqt_core::ids::{self, GroupId, IdRange, IdSet, TaskId};
use hqt_core::job::{INDEX, Job};
use hqt_core::ledger::Phase;
use hqt_core::workload::sweep::Dimension;
use hqt_core::workload::{TaskGroup, Workload};

use super::chronicle::Chronicle;
use crate::scheduler::Scheduler;

/// So many tasks are looked at for one page, which keeps the turn and the message short.
const TASKS_IN_PAGE: u32 = 5000;

pub fn page(query: &JobQuery, scheduler: &Scheduler, chronicle: &Chronicle) -> JobPage {
    let workload = scheduler.workload();
    let mut wanted = chronicle.added().clone();
    if !query.jobs.is_empty() {
        let named: IdSet = query
            .jobs
            .iter()
            .flat_map(|job| tasks_named(job, workload))
            .collect();
        wanted = named.intersection(&wanted).collect();
    }
    if query.from > TaskId(0) {
        wanted.remove(TaskId(0)..query.from);
    }

    let mut page = JobPage::default();
    let mut room = TASKS_IN_PAGE;
    for (tasks, status) in wanted
        .into_iter()
        .flat_map(|tasks| scheduler.ledger().statuses(tasks))
    {
        if status.phase.has_ended() && !query.wants_ended {
            continue;
        }
        for task in tasks.iter() {
            if room == 0 {
                page.next = Some(task);
                return page;
            }
            room -= 1;
            let Some(origin) = workload.origin_of(task) else {
                continue;
            };
            let group = &workload.groups[origin.group];
            let Some(job) = &group.spec.profile.job else {
                continue;
            };
            if !query.names.is_empty() && !query.names.contains(&job.labels.name) {
                continue;
            }
            let first = TaskId(task.0 - origin.combination);
            if page.jobs.last().is_none_or(|entry| entry.first != first) {
                page.jobs.push(entry_of(first, group, job));
            }
            if let Some(entry) = page.jobs.last_mut() {
                entry.elements.push(Element {
                    task,
                    index: index_of(group, origin.combination),
                    standing: standing_of(task, status.phase, origin.group, scheduler, chronicle),
                });
            }
        }
    }
    page
}

fn entry_of(first: TaskId, group: &TaskGroup, job: &Job) -> JobEntry {
    let profile = &group.spec.profile;
    JobEntry {
        first,
        labels: job.labels.clone(),
        each: profile.need,
        shape: profile.shape,
        time_limit: profile.time_limit,
        throttle: job.throttle,
        cwd: profile.cwd.clone(),
        files: job.files.clone(),
        elements: Vec::new(),
    }
}

fn indices_of(group: &TaskGroup) -> Option<&Dimension> {
    group
        .spec
        .sweep
        .0
        .first()
        .filter(|it| it.names() == [INDEX])
}

fn index_of(group: &TaskGroup, row: u32) -> Option<u32> {
    match indices_of(group)? {
        Dimension::Rows { cells, .. } => str::from_utf8(cells.get(row as usize)).ok()?.parse().ok(),
        numbers @ Dimension::Numbers { .. } => numbers.number_in(row)?.try_into().ok(),
    }
}

/// An array's indices ascend.
fn first_row_from(group: &TaskGroup, index: u32) -> u32 {
    let mut rows = 0..group.positions.size();
    while !rows.is_empty() {
        let middle = rows.start.midpoint(rows.end);
        if index_of(group, middle) < Some(index) {
            rows.start = middle + 1;
        } else {
            rows.end = middle;
        }
    }
    rows.start
}

fn tasks_named(name: &JobName, workload: &Workload) -> IdSet {
    let Some(origin) = workload.origin_of(name.task) else {
        return IdSet::new();
    };
    let group = &workload.groups[origin.group];
    if origin.combination > 0 || group.spec.profile.job.is_none() {
        return ids::only(name.task);
    }
    if name.indices.is_empty() {
        return workload.ids_of(origin.group).collect();
    }
    let tasks = |indices: &Range<u32>| {
        name.task + first_row_from(group, indices.start)
            ..name.task + first_row_from(group, indices.end)
    };
    name.indices
        .iter()
        .map(tasks)
        .filter(|tasks| !tasks.is_empty())
        .collect()
}

fn standing_of(
    task: TaskId,
    phase: Phase,
    group: GroupId,
    scheduler: &Scheduler,
    chronicle: &Chronicle,
) -> Standing {
    if phase.has_ended() {
        let unrecorded = || {
            Arc::new(TaskEnd {
                phase,
                ..TaskEnd::default()
            })
        };
        Standing::Ended(chronicle.end_of(task).map_or_else(unrecorded, Arc::clone))
    } else if let Some(run) = chronicle.run_of(task, scheduler) {
        if chronicle.is_being_cancelled(task, scheduler) {
            Standing::Completing(run.clone())
        } else {
            Standing::Running(run.clone())
        }
    } else if scheduler.is_blocked(group) {
        Standing::Waiting(Obstacle::Dependency)
    } else if scheduler.is_throttled(group) {
        Standing::Waiting(Obstacle::Throttle)
    } else {
        Standing::Waiting(Obstacle::Resources)
    }
}
