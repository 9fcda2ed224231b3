//! What the user hears of the tasks while they run: the counts, and each new cause of failure.

use std::collections::VecDeque;
use std::time::Duration;

use hqt_core::ledger::causes::Cause;

use super::action::Action;
use super::commands::Commands;
use super::notice::Notice;
use super::turn::Turn;
use crate::scheduler::Scheduler;

const INTERVAL: Duration = Duration::from_millis(250);
/// Further causes are left to the summary.
const CAUSES_ANNOUNCED: usize = 20;

#[derive(Default)]
pub struct Progress {
    has_changed: bool,
    shown_at: Option<Duration>,
    /// Each waits for the command of its example to be read.
    unannounced: VecDeque<Cause>,
}

impl Progress {
    pub fn note_change(&mut self) {
        self.has_changed = true;
    }

    pub fn note_cause(&mut self, index: usize, scheduler: &Scheduler) {
        if index < CAUSES_ANNOUNCED {
            self.unannounced
                .push_back(scheduler.causes().get(index).clone());
        }
    }

    pub fn announce_causes(
        &mut self,
        commands: &mut Commands,
        scheduler: &Scheduler,
        turn: &mut Turn,
    ) {
        while let Some(cause) = self.unannounced.front() {
            let label = commands.label(cause.example.task, scheduler.workload(), turn);
            if label.is_none() && commands.is_loading() {
                return;
            }
            turn.notify(Notice::NewFailure(cause.clone(), label));
            self.unannounced.pop_front();
        }
    }

    pub fn show_if_due(&mut self, scheduler: &Scheduler, is_paused: bool, turn: &mut Turn) {
        if self.has_changed
            && self
                .shown_at
                .is_none_or(|time| turn.has_waited(time, INTERVAL))
        {
            self.has_changed = false;
            self.shown_at = Some(turn.now());
            let tasks = scheduler.counts();
            turn.act(Action::ShowProgress { tasks, is_paused });
        }
    }
}
