//! Puts the state of the run into words: the opening line, and the summary that readers see.

use std::time::{Duration, Instant};

use hqt_core::ledger::causes::Example;
use hqt_core::rundir::epoch::mark_of;
use hqt_core::rundir::summary::{CauseSummary, NodeSummary, PoolSummary, State, Summary};
use hqt_core::task::Resources;

use super::fleet::Plan;
use super::state::{Coordinator, Ending, Stage};
use crate::scheduler::nodes::{Node, Service};
use crate::view::words::{self, counted};

const SUMMARY_INTERVAL: Duration = Duration::from_millis(250);
/// Of the kinds of task, this many are looked at for the opening line.
const KINDS_SAMPLED: usize = 32;

fn node_summary(node: &Node) -> NodeSummary {
    let state = match node.service {
        Service::Working => "up",
        Service::Quarantined(_) => "suspect",
        Service::SetAside => "set aside",
        Service::Leaving => "leaving",
    };
    let (succeeded, failed) = node.tally();
    NodeSummary {
        name: node.name.clone(),
        state: state.to_owned(),
        capacity: node.capacity,
        in_use: node.in_use,
        running: node.running,
        succeeded,
        failed,
    }
}

impl Coordinator {
    /// The opening line.
    pub fn announce(&mut self) {
        let nodes = || self.scheduler.nodes.values();
        let mut needs: Vec<Resources> = self
            .scheduler
            .workload
            .groups
            .iter()
            .map(|group| group.spec.profile.need)
            .collect();
        needs.dedup();
        let jobs = self.settings.limits.jobs.map_or(u64::MAX, u64::from);
        let at_once = |need: &Resources, is_capped: bool| {
            let on_node = |node: &Node| {
                node.capacity.holds(need).min(
                    if is_capped {
                        node.max_running
                    } else {
                        u32::MAX
                    }
                    .into(),
                )
            };
            nodes().map(on_node).sum::<u64>().min(jobs)
        };
        let fits = || {
            needs
                .iter()
                .take(KINDS_SAMPLED)
                .map(|need| at_once(need, true))
                .filter(|&count| count > 0)
        };
        let pace = match fits().min().zip(fits().max()) {
            Some((fewest, most)) if fewest < most => format!(", {fewest} to {most} at a time"),
            Some((_, most)) => format!(", {most} at a time"),
            None => String::new(),
        };
        let total = nodes().fold(Resources::default(), |total, node| {
            total.plus(&node.capacity)
        });
        let (tasks, place) = (
            counted(self.scheduler.counts().left(), "task"),
            counted(nodes().count(), "node"),
        );
        let open = if self.settings.is_open {
            ", open for more"
        } else {
            ""
        };
        self.console.inform(format_args!(
            "{tasks}{open} on {place} ({}){pace}; output in {}",
            words::resources(&total),
            self.settings.name
        ));
        if needs
            .iter()
            .take(KINDS_SAMPLED)
            .any(|need| at_once(need, true) < at_once(need, false))
        {
            self.console.warn("fewer tasks run at once than would fit, because of the hard limit on open files (ulimit -Hn)");
        }
    }

    /// `task 7, line 3, on n1: ./run $seed  [seed=5]`.
    pub fn describe(&mut self, example: &Example) -> String {
        let workload = &self.scheduler.workload;
        let (task, node) = (
            example.task,
            example
                .node
                .as_ref()
                .map(|node| format!(", on {node}"))
                .unwrap_or_default(),
        );
        let mut describe = || {
            let position = workload.ids.position(task)?;
            let (found, line) = self.lines.task(workload, position, 0).ok()?;
            let origin = if workload.groups[workload.origin(position).group].added {
                "added".to_owned()
            } else {
                format!("{} line {line}", self.source)
            };
            Some(format!(
                "task {task} ({origin}{node}): {}",
                words::brief(&found)
            ))
        };
        self.examples
            .entry(task)
            .or_insert_with(|| describe().unwrap_or_else(|| format!("task {task}")))
            .clone()
    }

    pub fn summary(&mut self) -> Summary {
        let causes: Vec<_> = self
            .scheduler
            .causes
            .earliest_first()
            .into_iter()
            .cloned()
            .collect();
        let cause_summary = |cause: hqt_core::ledger::causes::Cause| CauseSummary {
            description: self.describe(&cause.example),
            cause: cause.text,
            count: cause.count,
            example: cause.example.task,
            stderr_tail: cause.example.stderr_tail,
        };
        let causes = causes.into_iter().map(cause_summary).collect();
        let (state, reason) = match &self.stage {
            Stage::Ending {
                ending: Ending::Finished,
                ..
            } => (State::Running, None),
            Stage::Ending { .. } => (State::Running, Some("it is stopping".to_owned())),
            _ if self.room.paused_since.is_some() => (State::Paused, self.room.shortage()),
            Stage::Draining(_) => (
                State::Running,
                Some("it is draining: the running tasks finish, and no others start".to_owned()),
            ),
            Stage::Gathering => (
                State::Starting,
                self.pool
                    .as_ref()
                    .map_or(Some("it is waiting for its nodes".to_owned()), |pool| {
                        pool.reason.clone()
                    }),
            ),
            Stage::Working => (
                State::Running,
                self.pool.as_ref().and_then(|pool| pool.reason.clone()),
            ),
        };
        let live = self.scheduler.nodes.values().map(node_summary);
        Summary {
            epoch: self.epoch,
            started_millis: self.started_millis,
            state: if self.started_millis == 0 {
                State::Starting
            } else {
                state
            },
            reason,
            tasks: self.scheduler.counts(),
            nodes: live.chain(self.departed.iter().cloned()).collect(),
            causes,
            pools: self
                .scheduler
                .pools()
                .map(|(name, size, in_use)| PoolSummary {
                    name: name.to_owned(),
                    size,
                    in_use,
                })
                .collect(),
            first_obstacle: self.scheduler.first_obstacle,
            room: self.room.figures(),
            contact: Some(self.contact.clone()),
            job: self.job,
            is_on_demand: self.pool.is_some() && self.settings.is_open,
            supervisor: self
                .launcher
                .as_ref()
                .filter(|_| matches!(self.plan, Plan::ThisMachine))
                .and_then(|launcher| mark_of(launcher.pid())),
            ..Summary::default()
        }
    }

    /// Keeps what a node has done, for the summaries after it has gone.
    pub fn remember(&mut self, node: super::event::PeerId, is_expected: bool) {
        if let Some(node) = self
            .scheduler
            .nodes
            .get(&node)
            .filter(|_| self.departed.len() < 2000)
        {
            let state = match node.service {
                Service::SetAside => "set aside",
                _ if is_expected => "done",
                _ => "lost",
            };
            self.departed.push(NodeSummary {
                state: state.to_owned(),
                running: 0,
                in_use: Resources::default(),
                ..node_summary(node)
            });
        }
    }

    /// Hands the journal's new entries to the scribe, and a summary if one is due or wanted `now`.
    pub fn publish(&mut self, now: bool) {
        if !self.entries.is_empty() {
            self.scribe.record(std::mem::take(&mut self.entries));
        }
        let outline = (
            std::mem::discriminant(&self.stage),
            self.room.paused_since.is_some(),
        );
        if !now
            && self
                .published
                .is_some_and(|(last, at)| last == outline && at.elapsed() < SUMMARY_INTERVAL)
        {
            return;
        }
        self.published = Some((outline, Instant::now()));
        let summary = self.summary();
        if self.started_millis > 0 {
            self.console
                .progress(&summary.tasks, summary.state == State::Paused);
        }
        if now {
            self.scribe.publish_now(summary)
        } else {
            self.scribe.publish(summary)
        }
    }
}
