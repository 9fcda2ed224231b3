//! What the executor's threads share, and the few things that any of them may do.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use hqt_core::protocol::messages::{Settings, ToCoordinator};
use hqt_core::rundir::results::record::{End, Record};
use hqt_core::storage::blockage::Blockage;
use hqt_core::storage::budget::Allowance;
use hqt_core::task::{Attempt, Interruption, Outcome, Profile};
use parking_lot::{Condvar, Mutex};

use super::outbox::Outbox;
use super::state::{Hold, Launch, NodeState};
use crate::process::control::Control;
use crate::process::monitor::Monitor;
use crate::process::spawn::Launcher;

/// The exit status of an executor that leaves without being told to.
pub const STOPPED: u8 = 3;

pub struct Shared {
    pub settings: Settings,
    pub launcher: Launcher,
    pub monitor: Monitor,
    pub outbox: Outbox,
    pub table: Mutex<SlotTable>,
    /// Wakes an idle slot.
    pub has_launch: Condvar,
    /// Wakes the dispatcher, which alone creates slots.
    pub needs_slot: Condvar,
    pub allowances: Mutex<Vec<Allowance>>,
    pub has_allowances: Condvar,
    pub sender: SyncSender<SendRequest>,
    pub failure_check: SyncSender<UncheckedResult>,
    /// The status to exit with, once the executor is stopping.
    pub exit_status: OnceLock<u8>,
    /// Closed to wake the first thread when that is set.
    pub stop_alarm: Mutex<Option<std::io::PipeWriter>>,
    /// When a signal came that Slurm may have sent to the tasks as well.
    pub signalled: OnceLock<Instant>,
    pub under_slurm: bool,
    pub began: Instant,
    pub progress_is_requested: AtomicBool,
}

/// All that is decided under one lock, which is never held across a system call that can block.
pub struct SlotTable {
    pub state: NodeState,
    pub running: HashMap<Attempt, Arc<Control>>,
    /// Placed tasks that no slot has taken yet.
    pub unclaimed: VecDeque<(Launch, Arc<Control>)>,
    pub idle_slots: usize,
    pub blockages: HashMap<Hold, Blockage>,
}

/// What the sender is to do. Whatever it is, the progress goes first.
pub enum SendRequest {
    Progress,
    Say(ToCoordinator),
    HangUp,
}

/// A result that may not be what it seems.
pub enum UncheckedResult {
    Doubtful {
        end: Box<End>,
        profile: Arc<Profile>,
        awaited: bool,
        at: Instant,
    },
    NoMore,
}

impl Shared {
    pub fn say(&self, message: ToCoordinator) {
        // With the connection gone, the results are still stored.
        let _ = self.sender.send(SendRequest::Say(message));
    }

    pub fn request_progress(&self) {
        if !self.progress_is_requested.swap(true, Ordering::Relaxed) {
            // A sender with a full queue is about to send the progress anyway.
            let _ = self.sender.try_send(SendRequest::Progress);
        }
    }

    /// Places all that can start, and calls slots for them but for the `taken` that the caller takes.
    pub fn place_waiting(&self, table: &mut SlotTable, taken: usize) {
        let already = table.unclaimed.len();
        while let Some(launch) = table.state.launch() {
            let control = Arc::new(Control::new(
                launch.queued.task.attempt.task,
                launch.queued.profile.need.memory,
            ));
            table
                .running
                .insert(launch.queued.task.attempt, Arc::clone(&control));
            table.unclaimed.push_back((launch, control));
        }
        for _ in already + taken..table.unclaimed.len() {
            self.has_launch.notify_one();
        }
        if table.unclaimed.len() > table.idle_slots + taken {
            self.needs_slot.notify_one();
        }
    }

    pub fn running(&self) -> Vec<Arc<Control>> {
        self.table.lock().running.values().cloned().collect()
    }

    /// Notes that a place is full, or no longer is. The coordinator hears of it with the progress.
    pub fn set_blockage(&self, hold: Hold, blockage: Option<Blockage>) {
        let mut table = self.table.lock();
        if table.blockages.contains_key(&hold) == blockage.is_some() {
            return;
        }
        table.state.set_hold(hold, blockage.is_some());
        match blockage {
            Some(blockage) => table.blockages.insert(hold, blockage),
            None => table.blockages.remove(&hold),
        };
        self.place_waiting(&mut table, 0);
        self.request_progress();
    }

    pub fn record(&self, end: End, at_once: bool) {
        self.outbox.add(|backlog| backlog.push(Record::Ended(end)));
        if at_once {
            self.outbox.hurry();
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.exit_status.get().is_some()
    }

    /// Starts nothing more, and ends what runs. Only the first call counts.
    pub fn stop(&self, status: u8) {
        if self.exit_status.set(status).is_err() {
            return;
        }
        let mut table = self.table.lock();
        table.state.set_hold(Hold::Stopping, true);
        let returned = table.state.give_up(|_| true);
        drop(table);
        for control in self.running() {
            self.monitor.terminate(
                &control,
                Outcome::Interrupted(Interruption::Stopped),
                self.settings.grace,
            );
        }
        self.has_allowances.notify_all();
        // A dead connection must not hold up the stop.
        let _ = self
            .sender
            .try_send(SendRequest::Say(ToCoordinator::Returned(returned)));
        self.stop_alarm.lock().take();
    }
}
