//! Turns what the scheduler has decided into messages, journal entries and notices.

use std::time::Duration;

use hqt_core::ids::{IdSet, NodeId, TaskId};
use hqt_core::protocol::messages::ToExecutor;
use hqt_core::protocol::parts::PartOrder;
use hqt_core::rundir::journal::Entry;

use super::chronicle::Chronicle;
use super::commands::Commands;
use super::ending::Halt;
use super::lifecycle::Lifecycle;
use super::members::Members;
use super::notice::Notice;
use super::progress::Progress;
use super::submissions::Submissions;
use super::turn::Turn;
use crate::scheduler::{Effect, Node, Pick, Scheduler};

/// After tasks have been taken back that had never been sent.
const REDISPATCH_DELAY: Duration = Duration::from_millis(1);

/// The parts that the scheduler's effects reach.
pub struct Effects<'a> {
    pub epoch: u32,
    pub members: &'a Members,
    pub scheduler: &'a mut Scheduler,
    pub commands: &'a mut Commands,
    pub lifecycle: &'a mut Lifecycle,
    pub progress: &'a mut Progress,
    pub submissions: &'a mut Submissions,
    pub chronicle: &'a mut Chronicle,
}

impl Effects<'_> {
    pub fn carry_out_all(&mut self, turn: &mut Turn) {
        loop {
            let effects = self.scheduler.take_effects();
            if effects.is_empty() {
                return;
            }
            for effect in effects {
                self.carry_out(effect, turn);
            }
        }
    }

    fn carry_out(&mut self, effect: Effect, turn: &mut Turn) {
        match effect {
            Effect::Assign(node, picks) => {
                self.tell_time_left(node, &picks, turn);
                self.commands
                    .assign(node, picks, self.scheduler.workload(), turn);
            }
            Effect::Recall(node, tasks) => {
                self.take_back_unsent(node, &tasks, turn);
                turn.send(node, ToExecutor::Recall(tasks));
            }
            Effect::Cancel(node, tasks) => {
                // The node's own record of the end may never come.
                for tasks in IdSet::from_iter(tasks.iter().map(|task| task.alone())) {
                    let epoch = self.epoch;
                    turn.record(Entry::Cancelling { epoch, tasks });
                }
                self.take_back_unsent(node, &tasks, turn);
                turn.send(node, ToExecutor::Cancel(tasks));
            }
            Effect::Interrupt(node, task) => turn.send(node, ToExecutor::Cancel(vec![task])),
            Effect::Order(node, attempt, order) => {
                if order == PartOrder::End {
                    self.take_back_unsent(node, &[attempt.task], turn);
                }
                turn.send(node, ToExecutor::Part(attempt, order));
            }
            Effect::Spread(attempt, holdings) => {
                self.chronicle.note_spread(attempt, &holdings, turn);
                turn.record(Entry::Spread {
                    epoch: self.epoch,
                    attempt,
                    holdings,
                });
            }
            Effect::Record(decision) => {
                self.chronicle
                    .note_decision(&decision, self.scheduler.workload(), turn);
                turn.record(Entry::Decided(decision));
            }
            Effect::NewCause(index) => self.progress.note_cause(index, self.scheduler),
            Effect::AddedTaskEnded(task, outcome) => {
                self.submissions.note_outcome(task, &outcome);
                self.chronicle
                    .note_end(task, &outcome, self.scheduler.workload(), turn);
            }
            Effect::SetAside(node, failures) => {
                let node = self.members.name_of(node);
                turn.notify(Notice::SetAside { node, failures });
            }
            Effect::Reinstated(node) => turn.notify(Notice::Reinstated(self.members.name_of(node))),
            Effect::KeepsFilling(task, folder) => {
                self.lifecycle.halt(Halt::KeepsFilling(task, folder.into()));
            }
            Effect::TooManyFailures => {
                self.lifecycle.close();
                self.lifecycle.note_all_cancelled();
                turn.notify(Notice::TooManyFailures);
            }
        }
    }

    /// A node sends the signal of `--warn` by its own clock, which stops whenever its job does.
    fn tell_time_left(&self, node: NodeId, picks: &[Pick], turn: &mut Turn) {
        let groups = &self.scheduler.workload().groups;
        let is_warned = |pick: &Pick| groups[pick.group].spec.profile.warning.is_some();
        if picks.iter().any(is_warned)
            && let Some(deadline) = self.scheduler.node(node).and_then(Node::deadline)
        {
            turn.send(
                node,
                ToExecutor::TimeLeft(deadline.saturating_sub(turn.now())),
            );
        }
    }

    /// The node cannot give back what it has not been sent, so that is done in its name.
    fn take_back_unsent(&mut self, node: NodeId, tasks: &[TaskId], turn: &mut Turn) {
        let unsent = self
            .commands
            .withdraw(node, tasks, self.scheduler.workload());
        if !unsent.is_empty() {
            self.scheduler.returned(node, &unsent);
            turn.has_waited(turn.now(), REDISPATCH_DELAY);
        }
    }
}
