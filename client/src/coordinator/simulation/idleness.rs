//! Rule 4: no CPU idles while a task that could use it waits, and priority holds across nodes.
//!
//! Once a second the tasks are listed that nothing keeps from starting. A task that has stayed on
//! that list for a [`MOMENT`] must not fit a sound node that has been unchanged for as long, unless
//! that node is being emptied for a larger task, of which each excuses one node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hqt_core::ids::{IdRange, NodeId, TaskId};
use hqt_core::ledger::Phase;

use super::node::VirtualNode;
use super::site::Site;
use super::time::seconds;
use crate::scheduler::{Scheduler, Service};

const MOMENT: Duration = seconds(5);
const ON_ITS_WAY: Duration = seconds(2);

#[derive(Default)]
pub struct IdlenessCheck {
    startable_since: BTreeMap<TaskId, Duration>,
    /// Tasks that have been started or cancelled. What becomes of them is for the other rules.
    touched: BTreeSet<TaskId>,
    overtaken: BTreeMap<TaskId, Overtaking>,
    admitted_at: BTreeMap<NodeId, Duration>,
}

/// A task of the same size and of a lower priority has started.
struct Overtaking {
    at: Duration,
    /// The task had been sent to a node, and so has a moment to start there or to be recalled.
    was_sent: bool,
}

fn is_sent(task: TaskId, scheduler: &Scheduler) -> bool {
    let mut attempts = scheduler.nodes().flat_map(|(_, node)| node.attempts());
    attempts.any(|attempt| attempt.task == task)
}

impl IdlenessCheck {
    /// The run may not start tasks just now, so no task has been waiting without a reason.
    pub fn excuse(&mut self) {
        self.startable_since.clear();
        self.overtaken.clear();
    }

    pub fn note_touched(&mut self, task: TaskId) {
        self.touched.insert(task);
        self.startable_since.remove(&task);
    }

    fn long_startable(&self, now: Duration) -> impl Iterator<Item = TaskId> {
        let entries = self.startable_since.iter();
        entries.filter_map(move |(&task, &since)| (now >= since + MOMENT).then_some(task))
    }

    pub fn note_overtaking(
        &mut self,
        started: TaskId,
        node: &VirtualNode,
        scheduler: &Scheduler,
        site: &Site,
    ) {
        if self.touched.contains(&started) || !node.has_been_sound_for(MOMENT, site.now) {
            return;
        }
        let low = site.script.group_of(started);
        for task in Vec::from_iter(self.long_startable(site.now)) {
            let high = site.script.group_of(task);
            // One that ends sooner may fill in where room is held for a third.
            let may_fill_in = low
                .time_limit
                .is_some_and(|limit| high.time_limit.is_none_or(|it| it > limit));
            if high.size() == low.size()
                && high.shape.is_plain()
                && high.priority > low.priority
                && !may_fill_in
            {
                let overtaking = Overtaking {
                    at: site.now,
                    was_sent: is_sent(task, scheduler),
                };
                self.overtaken.entry(task).or_insert(overtaking);
            }
        }
    }

    pub fn check(&mut self, scheduler: &Scheduler, site: &Site) {
        let is_sound = |id: NodeId| site.nodes[id.0 as usize].has_been_sound_for(MOMENT, site.now);
        let mut out_of_reach = BTreeSet::new();
        // A trial that waits for a sound node keeps its part of --jobs from the suspect one.
        let has_suspect = scheduler
            .nodes()
            .any(|(_, node)| node.service() == Service::Suspect);
        let mut held = if has_suspect {
            scheduler.reservation_count()
        } else {
            scheduler.wide_tasks_waiting()
        };
        for (id, node) in scheduler.nodes() {
            held += node.attempts().count() as u32;
            if !is_sound(id) {
                out_of_reach.extend(node.attempts().map(|attempt| attempt.task));
            }
        }
        // Near --max-fails, tasks wait for the results that could reach it.
        let limits = &site.setup.settings.limits;
        // A task that gathers has taken its share of --jobs already.
        held += scheduler
            .nodes()
            .filter(|&(id, _)| scheduler.is_gathering_on(id))
            .count() as u32;
        if limits.jobs.is_some_and(|jobs| held >= jobs) || limits.max_fails.is_some() {
            return self.excuse();
        }

        let ledger = scheduler.ledger();
        let mut ready = Vec::new();
        for task in site.script.all_ids().iter() {
            let group = site.script.group_of(task);
            let is_ready = ledger.live().contains(&task)
                && !ledger.status(task).phase.has_ended()
                && site
                    .script
                    .inputs(task, ledger)
                    .all(|(_, phase)| phase.has_ended());
            if is_ready {
                ready.push(task);
            }
            let is_startable = is_ready
                && site
                    .script
                    .inputs(task, ledger)
                    .all(|(_, phase)| phase == Phase::Succeeded)
                && !self.touched.contains(&task)
                && !out_of_reach.contains(&task)
                && !group.takes_licence
// A task with ranks does not take the share of --jobs that an earlier task is keeping.
&& (limits.jobs.is_none() || group.shape.is_plain())
                && group.time_request.is_none();
            if is_startable {
                self.startable_since.entry(task).or_insert(site.now);
            } else {
                self.startable_since.remove(&task);
            }
        }

        self.overtaken.retain(|&task, overtaking| {
            let is_recalled = overtaking.was_sent && !is_sent(task, scheduler);
            self.startable_since.contains_key(&task) && !is_recalled
        });
        for (task, overtaking) in &self.overtaken {
            assert!(
                site.now < overtaking.at + ON_ITS_WAY,
                "rule 4: task {task} was overtaken by one of a lower priority"
            );
        }

        let mut idle_nodes = Vec::new();
        for (id, known) in scheduler.nodes() {
            let node = &site.nodes[id.0 as usize];
            let is_usable = is_sound(id)
                && known.service() != Service::SetAside
                && !scheduler.is_gathering_on(id);
            let fits = |task: &TaskId| {
                let size = site.script.group_of(*task).size();
                let ranks = size.ranks_within(&node.free(), &node.capacity());
                ranks == size.shape.count() && size.shape.nodes.unwrap_or(1) == 1
            };
            if known.service() == Service::SetAside || scheduler.is_gathering_on(id) {
                self.admitted_at.remove(&id);
            }
            let admitted_at = *self.admitted_at.entry(id).or_insert(site.now);
            if is_usable
                && site.now >= node.last_change.max(admitted_at) + MOMENT
                && let Some(task) = self.long_startable(site.now).find(fits)
            {
                idle_nodes.push((node, task));
            }
        }
        let is_held_for = |node: &VirtualNode, task: TaskId| {
            let need = site.script.group_of(task).size().total();
            node.capacity().covers(&need) && !node.free().covers(&need)
        };
        ready.retain(|&task| idle_nodes.iter().any(|(node, _)| is_held_for(node, task)));
        if let Some((node, task)) = idle_nodes.get(ready.len()) {
            panic!(
                "rule 4: {} idles, while task {task} waits and would fit",
                node.name()
            );
        }
    }
}
