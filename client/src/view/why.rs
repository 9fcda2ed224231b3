//! `hqt why`: what a task or a run is waiting for, or how it came to its end.
//!
//! A task that waits for another, or was skipped for another, leads on to that one, and so back to
//! the first cause. The coordinator is not asked: what it lacks for a task that is ready is worked
//! out from the nodes and pools in its summary.

use std::collections::HashSet;
use std::fmt::Write;
use std::time::Duration;

use hqt_core::ids::{GroupId, IdRange, IdSet, TaskId, only, size};
use hqt_core::ledger::decision::Reason;
use hqt_core::ledger::{Counts, Ledger, Phase};
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::details::Details;
use hqt_core::rundir::layout::{RunDir, RunDirError};
use hqt_core::rundir::summary::{NodeSummary, State, Summary};
use hqt_core::size::Size;
use hqt_core::task::Resources;
use hqt_core::workload::Origin;
use hqt_core::workload::group::{Spec, Wait};
use hqt_core::workload::pairing::Pairing;
use hqt_core::workload::row_index::RowIndexes;

use super::loss::named_tasks;
use super::summary::{Destination, causes, headline};
use super::task::{TaskRow, has_lost_result, phase_of};
use super::words::{self, counted};
use crate::scheduler::{too_large, too_wide};
use crate::taskfile::diagnostic::printable;

/// How far a chain of waiting is followed, and how many waiting groups are explained.
const MAX_STEPS: usize = 8;
const MAX_TASKS: usize = 20;
const STDERR_LINES_OF_CAUSE: usize = 4;
const STDERR_LINES_OF_TASK: usize = 8;

pub struct Inquiry {
    run: RunDir,
    summary: Summary,
    catalog: Catalog,
    ledger: Ledger,
}

struct Explanation {
    text: String,
    /// The task that this one waits for, or was skipped for.
    leads_to: Option<TaskId>,
}

impl From<String> for Explanation {
    fn from(text: String) -> Self {
        Self {
            text,
            leads_to: None,
        }
    }
}

impl Inquiry {
    pub fn open(run: RunDir, summary: Summary, ledger: Ledger) -> Result<Self, RunDirError> {
        let catalog = Catalog::load(&run)?;
        Ok(Self {
            run,
            summary,
            catalog,
            ledger,
        })
    }

    pub fn about_run(&self) -> String {
        let mut text = headline(&self.summary, Destination::Stdout);
        text += &causes(&self.summary, STDERR_LINES_OF_CAUSE);
        if self.summary.state == State::Finished {
            return text;
        }

        let groups = self.catalog.workload.group_ids().iter();
        for line in groups
            .filter_map(|group| self.about_waiting(group))
            .take(MAX_STEPS)
        {
            let _ = write!(text, "\n  {line}");
        }
        text
    }

    /// A paragraph on each task, and on each that it leads to. Of many tasks, those that have failed
    /// come first, and those that have succeeded last. `None` if the run has none of them.
    pub fn about_tasks(&mut self, tasks: &IdSet) -> Result<Option<String>, RunDirError> {
        let mut parts: Vec<_> = tasks
            .iter()
            .flat_map(|range| self.ledger.statuses(range.clone()))
            .collect();
        if size(tasks) as usize > MAX_TASKS {
            parts.sort_by_key(|(_, status)| {
                (
                    status.phase == Phase::Succeeded,
                    status.phase != Phase::Failed,
                )
            });
        }
        let mut paragraphs = Vec::new();
        let mut explained = HashSet::new();
        for first in parts
            .iter()
            .flat_map(|(tasks, _)| tasks.iter())
            .take(MAX_TASKS)
        {
            let mut next = Some(first);
            let most = paragraphs.len() + MAX_STEPS;
            while paragraphs.len() < most
                && let Some(task) = next.filter(|task| explained.insert(*task))
                && let Some(paragraph) = self.paragraph(task)?
            {
                paragraphs.push(paragraph.text);
                next = paragraph.leads_to;
            }
        }
        let shown = explained.iter().filter(|task| tasks.contains(task)).count() as u32;
        if !paragraphs.is_empty() && shown < size(tasks) {
            paragraphs.push(format!(
                "and {}, which `hqt list` shows",
                counted(size(tasks) - shown, "more task")
            ));
        }
        Ok((!paragraphs.is_empty()).then(|| paragraphs.join("\n")))
    }

    /// `None` if no task of the group waits.
    fn about_waiting(&self, group: GroupId) -> Option<String> {
        let workload = &self.catalog.workload;
        let tasks: IdSet = workload.ids_of(group).collect();
        let is_waiting = |phase| matches!(phase, Phase::Waiting | Phase::Interrupted);
        let first = workload.origin_of(self.first_in(&tasks, is_waiting)?)?;
        let subject = if workload.groups[group].name.is_some() {
            format!(
                "{} of {}",
                counted(self.counts(&tasks).waiting, "task"),
                self.label(group)
            )
        } else {
            let statuses = tasks
                .iter()
                .flat_map(|range| self.ledger.statuses(range.clone()));
            let waiting = statuses.filter(|(_, status)| {
                is_waiting(status.phase)
                    || (status.phase == Phase::Running && self.summary.state.has_ended())
            });
            named_tasks(&waiting.map(|(tasks, _)| tasks).collect())
        };
        Some(format!("{subject} waiting: {}", self.obstacle(first).text))
    }

    fn paragraph(&mut self, task: TaskId) -> Result<Option<Explanation>, RunDirError> {
        let details = Details::load(&self.run, only(task))?;
        let row = TaskRow::of(task, &mut self.catalog, &details, &self.summary)?;
        let (Some(row), Some(origin)) = (row, self.catalog.workload.origin_of(task)) else {
            return Ok(None);
        };

        let source = if self.catalog.workload.groups[origin.group].added {
            "added".to_owned()
        } else {
            format!("line {}", row.line)
        };
        let story = self.story(&row, origin, &details);
        Ok(Some(Explanation {
            text: format!(
                "Task {task} ({source}): {}\n  It {}",
                row.brief(usize::MAX),
                story.text
            ),
            leads_to: story.leads_to,
        }))
    }

    /// What has become of a task, as the rest of a sentence that begins with "It".
    fn story(&self, row: &TaskRow, origin: Origin, details: &Details) -> Explanation {
        let place = match &row.node {
            Some(_) => format!(" on {}", words::nodes(&row.nodes)),
            None => String::new(),
        };
        let duration = row
            .seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let time = duration.map(words::duration).unwrap_or_default();
        let cause = printable(row.cause.as_deref().unwrap_or_default().as_bytes());
        let attempts = row.attempts;

        match phase_of(details, &self.summary, row.id) {
            _ if has_lost_result(details, &self.summary, row.id) => {
                format!("has ended, but {cause}").into()
            }
            Phase::Succeeded if attempts > 1 => {
                format!("succeeded{place} in {time}, on attempt {attempts}").into()
            }
            Phase::Succeeded => format!("succeeded{place} in {time}").into(),
            Phase::Running if duration.is_none() => "is running".to_owned().into(),
            Phase::Running => format!("has been running{place} for {time}").into(),
            Phase::Cancelled => format!("was {cause}").into(),
            Phase::Failed if row.node.is_none() => format!("failed: {cause}").into(),
            Phase::Failed => {
                let quote = quoted_stderr(details, row.id);
                format!("failed{place} after {time}, on attempt {attempts}: {cause}{quote}").into()
            }
            Phase::Skipped => Explanation {
                text: format!("was skipped: {cause}"),
                leads_to: match details.reason(row.id) {
                    Some(&Reason::Because(first)) => Some(first),
                    _ => None,
                },
            },
            Phase::Waiting | Phase::Interrupted => {
                let mut obstacle = self.obstacle(origin);
                obstacle.text.insert_str(0, "is waiting: ");
                let mut wide = self.summary.wide_tasks.iter();
                if let Some(task) = wide.find(|it| it.task == row.id && it.is_waiting) {
                    let _ = write!(
                        obstacle.text,
                        "\n  Room is being made for it on {}",
                        words::nodes(&task.nodes)
                    );
                }
                if !cause.is_empty() {
                    let _ = write!(obstacle.text, "\n  Last time: {cause}");
                }
                obstacle
            }
        }
    }

    /// What keeps a waiting task from running.
    fn obstacle(&self, origin: Origin) -> Explanation {
        let group = &self.catalog.workload.groups[origin.group];
        for &(wait, input) in &group.after {
            let inputs = self.inputs(origin, wait, input);
            if let Some(first) = self.first_in(&inputs, |phase| !phase.has_ended()) {
                let counts = self.counts(&inputs);
                let text = format!(
                    "it needs {} of {}: {}",
                    counted(counts.total, "task"),
                    self.label(input),
                    words::counts(&counts)
                );
                return Explanation {
                    text,
                    leads_to: Some(first),
                };
            }
        }
        shortage(
            &group.spec,
            group.spec.size_of(origin.combination),
            &self.summary,
        )
        .into()
    }

    /// The tasks of the group `input` that the task at `origin` waits for.
    fn inputs(&self, origin: Origin, wait: Wait, input: GroupId) -> IdSet {
        let workload = &self.catalog.workload;
        if wait != Wait::Each {
            return workload.ids_of(input).collect();
        }

        let producers = &workload.groups[input].spec.sweep;
        let consumers = &workload.groups[origin.group].spec.sweep;
        let pairing = Pairing::new(producers, consumers, &mut RowIndexes::default());
        let key = pairing.consumers.key(origin.combination);
        workload.ids_with(input, &pairing.producers.combinations_with(&key))
    }

    fn first_in(&self, tasks: &IdSet, is_wanted: impl Fn(Phase) -> bool) -> Option<TaskId> {
        for range in tasks.iter() {
            for (part, status) in self.ledger.statuses(range.clone()) {
                if is_wanted(status.phase) {
                    return Some(part.start);
                }
            }
        }
        None
    }

    fn counts(&self, tasks: &IdSet) -> Counts {
        let counts = self.ledger.counts_of(tasks.iter().cloned());
        if self.summary.state.has_ended() {
            counts.with_running(0)
        } else {
            counts
        }
    }

    fn label(&self, group: GroupId) -> String {
        let workload = &self.catalog.workload;
        let group = &workload.groups[group];
        match &group.name {
            Some(name) => format!("`{name}`"),
            None => "a group without a name".to_owned(),
        }
    }
}

fn quoted_stderr(details: &Details, task: TaskId) -> String {
    let attempt = details.current_attempt(task);
    match attempt.and_then(|attempt| attempt.end.as_ref()) {
        Some(end) => words::quoted(&end.stderr_tail.to_string(), STDERR_LINES_OF_TASK, "    "),
        None => String::new(),
    }
}

/// What the run lacks to start a task that depends on nothing more.
fn shortage(spec: &Spec, size: Size, summary: &Summary) -> String {
    // A suspect node still runs the tasks that it has, and may take more.
    let is_in_service = |node: &&NodeSummary| matches!(node.state.as_str(), "up" | "suspect");
    let nodes: Vec<&NodeSummary> = summary.nodes.iter().filter(is_in_service).collect();
    if summary.state != State::Running || summary.is_winding_down || nodes.is_empty() {
        let state = summary.state.name();
        return match &summary.reason {
            Some(reason) => format!("the run is {state}: {reason}"),
            None => format!("the run is {state}"),
        };
    }
    if let Some(text) = pool_shortage(spec, summary) {
        return text;
    }

    let capacities = nodes.iter().map(|node| node.capacity);
    if !capacities.clone().any(|node| node.covers(&size.each)) {
        return format!("it {}", too_large(&size.each, capacities));
    }
    if size.split_over(capacities.clone()).is_none() {
        return format!("it {}", too_wide(&size, &[capacities.collect()]));
    }
    let mut in_use = Resources::default();
    let mut capacity = Resources::default();
    for node in &nodes {
        in_use = in_use.plus(&node.in_use);
        capacity = capacity.plus(&node.capacity);
    }
    let time = match spec.time_needed() {
        Some(time) => format!(" for {}", words::duration(time)),
        None => String::new(),
    };
    let doubt = match nodes.iter().filter(|node| node.state == "suspect").count() {
        0 => String::new(),
        1 => "; 1 node is suspect".to_owned(),
        count => format!("; {count} nodes are suspect"),
    };
    let hold = if summary.tasks.running == 1 {
        "holds"
    } else {
        "hold"
    };
    format!(
        "it needs {}{time}; {} {hold} {} of the run's {}, and {} are waiting in all{doubt}",
        words::size(&size),
        counted(summary.tasks.running, "running task"),
        words::resources(&in_use),
        words::resources(&capacity),
        summary.tasks.waiting,
    )
}

/// `--jobs` is a pool of which every task needs one.
fn pool_shortage(spec: &Spec, summary: &Summary) -> Option<String> {
    for pool in &summary.pools {
        let amount = match spec.pools.iter().find(|(name, _)| *name == pool.name) {
            Some(&(_, amount)) => amount,
            None if pool.name == "--jobs" => 1,
            None => continue,
        };
        if amount > pool.size.saturating_sub(pool.in_use) {
            return Some(format!(
                "it needs {amount} of `{}`, of which {} of {} are in use",
                pool.name, pool.in_use, pool.size
            ));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use hqt_core::task::Profile;

    use super::*;

    fn cpus(cpus: u32) -> Resources {
        Resources {
            cpus,
            ..Resources::default()
        }
    }

    fn busy_node(state: &str, size: u32) -> NodeSummary {
        NodeSummary {
            state: state.to_owned(),
            capacity: cpus(size),
            in_use: cpus(size),
            ..NodeSummary::default()
        }
    }

    #[test]
    fn a_suspect_node_counts_among_the_cpus_and_a_lost_one_does_not() {
        let summary = Summary {
            state: State::Running,
            nodes: vec![
                busy_node("up", 2),
                busy_node("suspect", 8),
                busy_node("lost", 16),
            ],
            ..Summary::default()
        };
        let profile = Profile {
            need: cpus(4),
            ..Profile::default()
        };
        let spec = Spec {
            profile: profile.into(),
            ..Spec::default()
        };

        let text = shortage(&spec, spec.smallest_size(), &summary);
        assert!(text.contains("10 CPUs of the run's 10 CPUs"), "{text}");
        assert!(text.ends_with("; 1 node is suspect"), "{text}");
    }
}
