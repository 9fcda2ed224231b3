//! `hqt why`: what a task or a run is waiting for, or how it came to its end.

use std::fmt::Write;

use hqt_core::ids::{GroupId, IdRange, IdSet, TaskId, everything, only};
use hqt_core::ledger::decision::Reason;
use hqt_core::ledger::{Counts, Ledger, Phase};
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::details::Details;
use hqt_core::rundir::history::History;
use hqt_core::rundir::layout::{RunDir, RunDirError};
use hqt_core::rundir::summary::{NodeSummary, State, Summary};
use hqt_core::task::Resources;
use hqt_core::workload::Origin;
use hqt_core::workload::group::Wait;
use hqt_core::workload::pairing::Pairing;

use super::summary::{Destination, causes, headline};
use super::task::{TaskRow, phase_of};
use super::words::{self, counted};
use crate::scheduler::too_large;
use crate::taskfile::diagnostic::printable;

/// How far a chain of waiting is followed, and how many waiting groups are explained.
const MOST_STEPS: usize = 8;

pub struct Inquiry {
    run: RunDir,
    summary: Summary,
    catalog: Catalog,
    ledger: Ledger,
}

impl Inquiry {
    pub fn open(run: RunDir, summary: Summary) -> Result<Self, RunDirError> {
        let (catalog, mut history) = (Catalog::load(&run)?, History::new(&run, everything()));
        history.catch_up(|_| {})?;
        Ok(Self {
            run,
            summary,
            catalog,
            ledger: history.ledger,
        })
    }

    fn first_in(&self, tasks: &IdSet, is_wanted: impl Fn(Phase) -> bool) -> Option<TaskId> {
        let mut statuses = tasks
            .iter()
            .flat_map(|tasks| self.ledger.statuses(tasks.clone()));
        statuses
            .find(|(_, status)| is_wanted(status.phase))
            .map(|(tasks, _)| tasks.start)
    }

    fn counts(&self, tasks: &IdSet) -> Counts {
        let mut ledger = Ledger::default();
        ledger.admit(tasks);
        tasks
            .iter()
            .flat_map(|tasks| self.ledger.statuses(tasks.clone()))
            .for_each(|(tasks, status)| ledger.apply(tasks, status));
        if self.summary.state.has_ended() {
            ledger.counts().with_running(0)
        } else {
            ledger.counts()
        }
    }

    fn label(&self, group: GroupId) -> String {
        let name = self.catalog.workload.groups[group].name.as_ref();
        name.map_or_else(
            || {
                format!(
                    "the group of task {}",
                    self.catalog
                        .workload
                        .ids
                        .id(self.catalog.workload.groups[group].positions.start)
                )
            },
            |name| format!("`{name}`"),
        )
    }

    pub fn about_run(&mut self) -> String {
        let mut text = headline(&self.summary, Destination::Stdout) + &causes(&self.summary, 4);
        let is_waiting = |phase| matches!(phase, Phase::Waiting | Phase::Interrupted);
        let workload = &self.catalog.workload;
        let groups = workload
            .group_ids()
            .iter()
            .map(|group| (group, workload.ids_of(group).collect::<IdSet>()));
        let waiting = groups.filter_map(|(group, tasks)| {
            Some((
                group,
                workload.origin_of(self.first_in(&tasks, is_waiting)?)?,
                tasks,
            ))
        });
        for (group, origin, tasks) in waiting.take(MOST_STEPS) {
            let _ = write!(
                text,
                "\n  {} of {} waiting: {}",
                counted(self.counts(&tasks).waiting, "task"),
                self.label(group),
                self.obstacle(origin).0
            );
        }
        text
    }

    /// `None` if there is no such task.
    pub fn about_task(&mut self, id: TaskId) -> Result<Option<String>, RunDirError> {
        let (mut paragraphs, mut next) = (Vec::new(), Some(id));
        while let Some(task) = next.take().filter(|_| paragraphs.len() < MOST_STEPS) {
            let details = Details::load(&self.run, only(task))?;
            let Some((row, origin)) =
                TaskRow::of(task, &mut self.catalog, &details, &self.summary)?
                    .zip(self.catalog.workload.origin_of(task))
            else {
                break;
            };
            let place = row
                .node
                .as_ref()
                .map(|node| format!(" on {node}"))
                .unwrap_or_default();
            let time = row
                .seconds
                .map(|seconds| words::duration(std::time::Duration::from_secs_f64(seconds)))
                .unwrap_or_default();
            let cause = printable(row.cause.as_deref().unwrap_or_default().as_bytes());
            let story = match phase_of(&details, &self.summary, task) {
                Phase::Succeeded if row.attempts > 1 => {
                    format!("succeeded{place} in {time}, on attempt {}", row.attempts)
                }
                Phase::Succeeded => format!("succeeded{place} in {time}"),
                Phase::Running => format!("has been running{place} for {time}"),
                Phase::Cancelled => format!("was {cause}"),
                Phase::Failed if row.node.is_none() => format!("failed: {cause}"),
                Phase::Failed => {
                    let stderr_tail = details
                        .attempts
                        .get(&task)
                        .and_then(|last| last.end.as_ref())
                        .map(|end| end.stderr_tail.to_string())
                        .unwrap_or_default();
                    format!(
                        "failed{place} after {time}, on attempt {}: {cause}{}",
                        row.attempts,
                        words::quoted(&stderr_tail, 8, "    ")
                    )
                }
                Phase::Skipped => {
                    next = if let Some(Reason::Because(first)) = details.reason(task) {
                        Some(*first)
                    } else {
                        None
                    };
                    format!("was skipped: {cause}")
                }
                Phase::Waiting | Phase::Interrupted => {
                    let obstacle;
                    (obstacle, next) = self.obstacle(origin);
                    format!(
                        "is waiting: {obstacle}{}",
                        if cause.is_empty() {
                            cause
                        } else {
                            format!("\n  Last time: {cause}")
                        }
                    )
                }
            };
            let source = if self.catalog.workload.groups[origin.group].added {
                "added".to_owned()
            } else {
                format!("line {}", row.line)
            };
            paragraphs.push(format!(
                "Task {task} ({source}): {}\n  It {story}",
                row.brief
            ));
        }
        Ok((!paragraphs.is_empty()).then(|| paragraphs.join("\n")))
    }

    /// What keeps a task from running, and the task that it is waiting for if it is one.
    fn obstacle(&self, origin: Origin) -> (String, Option<TaskId>) {
        let workload = &self.catalog.workload;
        let group = &workload.groups[origin.group];
        for &(wait, input) in &group.after {
            let mut inputs: IdSet = workload.ids_of(input).collect();
            if wait == Wait::Each {
                let producers = &workload.groups[input].spec.sweep;
                let pairing = Pairing::new(producers, &group.spec.sweep);
                let combinations = pairing.producers.combinations_with(
                    producers,
                    &pairing.consumers.key(&group.spec.sweep, origin.combination),
                );
                let positions = combinations
                    .into_iter()
                    .flat_map(|combination| workload.with_combination(input, combination));
                inputs = positions
                    .map(|position| workload.ids.id(position))
                    .map(|id| id.alone())
                    .collect();
            }
            if let Some(first) = self.first_in(&inputs, |phase| !phase.has_ended()) {
                let counts = self.counts(&inputs);
                return (
                    format!(
                        "it needs {} of {}: {}",
                        counted(counts.total, "task"),
                        self.label(input),
                        words::counts(&counts)
                    ),
                    Some(first),
                );
            }
        }
        (self.shortage(origin.group), None)
    }

    fn shortage(&self, group: GroupId) -> String {
        let (spec, summary) = (&self.catalog.workload.groups[group].spec, &self.summary);
        let nodes: Vec<&NodeSummary> = summary
            .nodes
            .iter()
            .filter(|node| node.state == "up")
            .collect();
        if summary.state != State::Running
            || nodes.is_empty()
            || summary
                .reason
                .as_ref()
                .is_some_and(|reason| reason.starts_with("it is"))
        {
            return format!(
                "the run is {}{}",
                summary.state.name(),
                summary
                    .reason
                    .as_ref()
                    .map(|reason| format!(": {reason}"))
                    .unwrap_or_default()
            );
        }
        for pool in &summary.pools {
            let amount = spec
                .pools
                .iter()
                .find(|(name, _)| *name == pool.name)
                .map_or(u32::from(pool.name == "--jobs"), |(_, amount)| *amount);
            if amount > 0 && pool.in_use + amount > pool.size {
                return format!(
                    "it needs {amount} of `{}`, of which {} of {} are in use",
                    pool.name, pool.in_use, pool.size
                );
            }
        }
        let need = spec.profile.need;
        if !nodes.iter().any(|node| node.capacity.covers(&need)) {
            return format!(
                "it {}",
                too_large(&need, nodes.iter().map(|node| node.capacity))
            );
        }
        let total = |part: fn(&NodeSummary) -> Resources| {
            nodes
                .iter()
                .fold(Resources::default(), |sum, node| sum.plus(&part(node)))
        };
        let time = spec
            .time_request
            .map(|time| format!(" for {}", words::duration(time)))
            .unwrap_or_default();
        format!(
            "it needs {}{time}; {} hold {} of the run's {}, and {} are waiting in all",
            words::resources(&need),
            counted(summary.tasks.running, "running task"),
            words::resources(&total(|node| node.in_use)),
            words::resources(&total(|node| node.capacity)),
            summary.tasks.waiting,
        )
    }
}
