//! Holds what really happens, and what the coordinators say of it, against the five rules.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use hqt_core::ids::{IdRange, TaskId};
use hqt_core::ledger::decision::Reason;
use hqt_core::ledger::{Ledger, Phase};
use hqt_core::rundir::entry::Entry;
use hqt_core::rundir::summary::{Executors, REFUSED, State, Summary, exit_status};
use hqt_core::storage::blockage::BlockageKind;
use hqt_core::task::{Attempt, Outcome, Task};
use hqt_core::workload::group::Wait;

use super::idleness::IdlenessCheck;
use super::node::VirtualNode;
use super::owner::Occasion;
use super::script::LICENCES;
use super::site::Site;
use super::time::seconds;
use crate::coordinator::ending::{NodeFault, NodeFaultKind};
use crate::coordinator::notice::Notice;
use crate::scheduler::Scheduler;

/// The coordinator may act this much later than a trouble has ended.
const SLACK: Duration = seconds(5);

#[derive(Default)]
pub struct Referee {
    pub idleness: IdlenessCheck,
    /// How often each task has been started.
    pub starts: BTreeMap<TaskId, u32>,
    /// Those that have run to a good end, whether or not that was recorded.
    completed: BTreeSet<TaskId>,
    failed_on_broken_node: BTreeSet<TaskId>,
    cancel_requested: BTreeSet<TaskId>,
    /// The epoch in which a cancel was acknowledged as recorded.
    cancelled_in: BTreeMap<TaskId, u32>,
    /// The successes that the present coordinator has taken over.
    kept: BTreeSet<TaskId>,
    lost_nodes: u32,
}

/// A node that has stood still while it was given up learns of that only when it goes on.
fn may_overlap(node: &VirtualNode) -> bool {
    let has_stood_still =
        node.ailments.hang.has_ever_held() || node.ailments.suspension.has_ever_held();
    has_stood_still && node.link.is_closed
}

fn node_named<'a>(site: &'a Site, name: &str) -> &'a VirtualNode {
    site.nodes.iter().find(|node| node.name() == name).unwrap()
}

impl Referee {
    /// `scheduler` is that of the node's coordinator.
    pub fn task_started(&mut self, task: &Task, index: usize, scheduler: &Scheduler, site: &Site) {
        let ledger = scheduler.ledger();
        let id = task.attempt.task;
        let node = &site.nodes[index];
        assert_eq!(
            task.command,
            site.script.command_of(id),
            "rule 5: task {id} runs another's command"
        );
        *self.starts.entry(id).or_default() += 1;
        if may_overlap(node) {
            return;
        }
        self.check_exclusion(task.attempt, node, site);
        if let Some(step) = &node.hello.step
            && !node.link.is_closed
        {
            let listed = &site.disk.summary.as_ref().unwrap().executors;
            let executors = Executors::Step {
                job: step.job,
                step: step.number,
            };
            assert!(
                listed.contains(&executors),
                "rule 2: a later owner would not know of {}",
                node.name()
            );
        }
        assert!(
            !self.kept.contains(&id),
            "rule 2: task {id} runs again after its success"
        );
        if !node.link.is_closed {
            assert!(
                !ledger.status(id).phase.has_ended(),
                "rule 2: task {id} starts after its end"
            );
            self.idleness.note_overtaking(id, node, scheduler, site);
        }
        self.idleness.note_touched(id);
        for (wait, phase) in site.script.inputs(id, ledger) {
            // The failures of a broken node are taken back.
            let is_met = phase == Phase::Succeeded || wait == Wait::End;
            assert!(
                is_met,
                "task {id} starts before what it waits for has succeeded"
            );
        }
        if let Some(&epoch) = self.cancelled_in.get(&id) {
            assert!(
                node.epoch <= epoch,
                "rule 5: a later job runs task {id}, which was cancelled"
            );
        }
    }

    fn check_exclusion(&self, attempt: Attempt, starter: &VirtualNode, site: &Site) {
        let task = attempt.task;
        let mut ranks = 0;
        let mut attempts = 0;
        let mut licences = 0;
        for node in site.nodes.iter().filter(|node| !may_overlap(node)) {
            for process in node.processes() {
                let running = process.task().attempt.task;
                let is_ours = process.task().attempt == attempt && node.epoch == starter.epoch;
                let is_follower = process.profile().is_follower();
                if is_ours {
                    ranks += process.profile().local_ranks().unwrap_or(1);
                }
                attempts += u32::from(running == task && !(is_ours && is_follower));
                licences += u32::from(site.script.group_of(running).takes_licence && !is_follower);
            }
        }
        assert!(
            attempts <= 1,
            "rule 2: task {task} starts on {} while it runs elsewhere",
            starter.name()
        );
        let wanted = site.script.group_of(task).shape.count();
        let is_any_node_gone = site
            .nodes
            .iter()
            .any(|node| !node.is_working() || node.ailments.is_broken || may_overlap(node));
        assert!(
            ranks == wanted
                || (ranks < wanted
                    && (is_any_node_gone
                        || self.cancel_requested.contains(&task)
                        || site.setup.settings.limits.max_fails.is_some())),
            "task {task} starts with places for {ranks} of its {wanted} ranks"
        );
        assert!(
            licences <= LICENCES,
            "rule 2: {licences} tasks hold a licence"
        );
    }

    pub fn task_ended(&mut self, task: TaskId, outcome: &Outcome, node: &VirtualNode, site: &Site) {
        match outcome {
            Outcome::Succeeded => _ = self.completed.insert(task),
            Outcome::Failed(_) if !site.script.task(task).is_doomed => {
                let has_others = !site.script.group_of(task).shape.is_plain();
                assert!(
                    node.ailments.is_broken
                        || (has_others && site.nodes.iter().any(|it| it.ailments.is_broken))
                );
                self.failed_on_broken_node.insert(task);
            }
            _ => {}
        }
    }

    pub fn cancel_requested(&mut self, tasks: Range<TaskId>) {
        for task in tasks.iter() {
            self.cancel_requested.insert(task);
            self.idleness.note_touched(task);
        }
    }

    /// `ledger` is the coordinator's.
    pub fn cancel_recorded(&mut self, tasks: Range<TaskId>, epoch: u32, ledger: &Ledger) {
        // One that was skipped is worked out anew by the next job.
        for task in tasks
            .iter()
            .filter(|&task| ledger.status(task).phase != Phase::Skipped)
        {
            self.cancelled_in.entry(task).or_insert(epoch);
        }
    }

    /// A new coordinator is about to take the run over.
    pub fn taking_over(&mut self, occasion: Occasion, site: &Site) {
        self.idleness.excuse();
        if occasion == Occasion::User {
            self.cancelled_in.clear();
        }
        // A success is outdated only by a task that it waits for, directly or not, and that runs again.
        let ledger = site.disk.ledger();
        let mut outdated = BTreeSet::new();
        self.kept.clear();
        for task in site.script.all_ids().iter() {
            let phase = ledger.status(task).phase;
            let runs_again =
                !phase.has_ended() || (phase != Phase::Succeeded && occasion == Occasion::User);
            if runs_again
                || site
                    .script
                    .input_ids(task)
                    .any(|(_, input)| outdated.contains(&input))
            {
                outdated.insert(task);
                self.cancelled_in
                    .retain(|&cancelled, _| cancelled != task || phase != Phase::Succeeded);
            } else if phase == Phase::Succeeded {
                self.kept.insert(task);
            }
        }
    }

    /// Rules 1 and 3: only a node that is to blame is given up or set aside.
    pub fn notice(&mut self, notice: &Notice, site: &Site) {
        match notice {
            Notice::Lost { fault, .. } | Notice::LeftOut(fault) => {
                self.lost_nodes += 1;
                self.check_fault(fault, matches!(notice, Notice::Lost { .. }), site);
            }
            Notice::SetAside { node, .. } => assert!(
                node_named(site, node).ailments.is_broken || site.script.has_doomed_tasks(),
                "rule 3: {node} is set aside, though it is sound"
            ),
            Notice::Paused(pause) => {
                let disk = &site.disk;
                let period = SLACK + seconds(10);
                let is_full = disk.full.held_within(period, site.now)
                    || disk.at_margin.held_within(period, site.now);
                // A node that was refused room, and then suspended, says so only when it is resumed.
                let was_at_margin = pause.shortage.blockage.kind == BlockageKind::AtMargin
                    && disk.at_margin.held_within(site.now, site.now);
                let mut nodes = site.nodes.iter().filter(|node| !node.link.is_closed);
                let is_anyone_sound = nodes.any(|node| node.has_been_sound_for(period, site.now));
                assert!(
                    is_full
                        || was_at_margin
                        || !is_anyone_sound
                        || disk.stall.held_within(period, site.now)
                        || self.is_trial_awaited(site),
                    "rule 3: the whole run pauses for one node's disk"
                );
            }
            _ => {}
        }
    }

    /// A node that says "full" is believed until the coordinator has tried the disk itself.
    fn is_trial_awaited(&self, site: &Site) -> bool {
        use hqt_core::storage::blockage::BlockageKind::Full;
        site.nodes
            .iter()
            .any(|node| node.ailments.write_fault_kind == Some(Full))
    }

    /// A fault of a node that never worked is told later than it happens, so it is not `is_fresh`.
    fn check_fault(&self, fault: &NodeFault, is_fresh: bool, site: &Site) {
        let node = node_named(site, &fault.node);
        let period = if is_fresh {
            site.setup.settings.lease + SLACK
        } else {
            site.now
        };
        match fault.kind {
            NodeFaultKind::Silent(_) => assert!(
                node.ailments.hang.held_within(period, site.now)
                    || node.link.cut.held_within(period, site.now),
                "rule 1: {} is given up, though it was never out of reach",
                fault.node
            ),
            NodeFaultKind::CannotWrite(_) => assert!(
                node.ailments.write_fault.has_ever_held(),
                "rule 3: {} is blamed for the disk of all",
                fault.node
            ),
            _ => {}
        }
    }

    /// Rule 5, for a coordinator that has written its last record.
    pub fn coordinator_exited(
        &self,
        scheduler: &Scheduler,
        summary: &Summary,
        is_journalled: bool,
        site: &Site,
    ) {
        let counts = scheduler.ledger().counts().with_running(0);
        assert_eq!(summary.tasks, counts, "rule 5: the summary's counts");
        if summary.exit_status != Some(REFUSED) {
            assert_eq!(
                summary.exit_status,
                Some(exit_status(&counts)),
                "rule 5: the exit status"
            );
        }
        assert_eq!(
            summary.reason.is_some(),
            summary.state == State::Stopped,
            "rule 5: the reason for the stop"
        );
        let explained: u32 = summary.causes.iter().map(|cause| cause.count).sum();
        assert_eq!(explained, counts.failed, "rule 5: the failures by cause");

        let stored = site.disk.ledger();
        for task in site.script.all_ids().iter() {
            let believed = scheduler.ledger().status(task).phase;
            if believed == Phase::Succeeded || (believed.has_ended() && is_journalled) {
                assert_eq!(
                    stored.status(task).phase,
                    believed,
                    "rule 5: what readers find of task {task}"
                );
            }
        }
    }

    /// Every task has ended, and each as it has for a reason. Returns how many a broken node has failed.
    pub fn run_finished(&self, site: &Site) -> usize {
        let ledger = site.disk.ledger();
        let mut victims = 0;
        for task in site.script.all_ids().iter() {
            let is_justified = match ledger.status(task).phase {
                Phase::Succeeded => self.completed.contains(&task),
                Phase::Cancelled => {
                    self.cancel_requested.contains(&task)
                        || site.setup.settings.limits.max_fails.is_some()
                }
                Phase::Skipped => site
                    .script
                    .inputs(task, &ledger)
                    .any(|(_, input)| input != Phase::Succeeded),
                Phase::Failed if site.script.task(task).is_doomed => true,
                Phase::Failed if self.may_be_impossible(task, &ledger, site) => true,
                Phase::Failed => {
                    victims += 1;
                    self.failed_on_broken_node.contains(&task)
                }
                Phase::Waiting | Phase::Running | Phase::Interrupted => false,
            };
            assert!(
                is_justified,
                "task {task} is left {:?} without a reason",
                ledger.status(task)
            );
        }
        victims
    }

    fn may_be_impossible(&self, task: TaskId, ledger: &Ledger, site: &Site) -> bool {
        let is_called_so = site.disk.journal.iter().any(|entry| {
            matches!(entry, Entry::Decided(decision) if decision.tasks.contains(&task)
                && decision.status == ledger.status(task)
                && matches!(decision.reason, Reason::Impossible(_)))
        });
        let group = site.script.group_of(task);
        let fits_everywhere = site
            .nodes
            .iter()
            .all(|node| node.capacity().covers(&group.size().total()))
            && group.shape.nodes.is_none()
            && group.shape.takes_all.is_none();
        is_called_so && (!fits_everywhere || group.time_request.is_some() || self.lost_nodes >= 3)
    }
}
