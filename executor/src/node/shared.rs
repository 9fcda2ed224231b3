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
    pub floor: Mutex<Floor>,
    /// Wakes an idle slot.
    pub has_launch: Condvar,
    /// Wakes the dispatcher, which alone creates slots.
    pub needs_slot: Condvar,
    pub allowances: Mutex<Vec<Allowance>>,
    pub has_allowances: Condvar,
    pub speaker: SyncSender<Cue>,
    pub examiner: SyncSender<Case>,
    /// The status to exit with, once the executor is stopping.
    pub exit_status: OnceLock<u8>,
    /// Closed to wake the first thread when that is set.
    pub stop_alarm: Mutex<Option<std::io::PipeWriter>>,
    /// When a signal came that Slurm may have sent to the tasks as well.
    pub signalled: OnceLock<Instant>,
    pub under_slurm: bool,
    pub began: Instant,
    pub news_is_cued: AtomicBool,
}

/// All that is decided under one lock, which is never held across a system call that can block.
pub struct Floor {
    pub state: NodeState,
    pub running: HashMap<Attempt, Arc<Control>>,
    /// Placed tasks that no slot has taken yet.
    pub unclaimed: VecDeque<(Launch, Arc<Control>)>,
    pub idle_slots: usize,
    pub blockages: HashMap<Hold, Blockage>,
}

/// What the speaker is to do. Whatever it is, the news goes first.
pub enum Cue {
    News,
    Say(ToCoordinator),
    HangUp,
}

/// A result that may not be what it seems.
pub enum Case {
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
        let _ = self.speaker.send(Cue::Say(message));
    }

    pub fn cue_news(&self) {
        if !self.news_is_cued.swap(true, Ordering::Relaxed) {
            // A speaker with a full queue is about to send the news anyway.
            let _ = self.speaker.try_send(Cue::News);
        }
    }

    /// Places all that can start, and calls slots for them but for the `taken` that the caller takes.
    pub fn place_waiting(&self, floor: &mut Floor, taken: usize) {
        let already = floor.unclaimed.len();
        while let Some(launch) = floor.state.launch() {
            let control = Arc::new(Control::new(
                launch.queued.task.attempt.task,
                launch.queued.profile.need.memory,
            ));
            floor
                .running
                .insert(launch.queued.task.attempt, Arc::clone(&control));
            floor.unclaimed.push_back((launch, control));
        }
        for _ in already + taken..floor.unclaimed.len() {
            self.has_launch.notify_one();
        }
        if floor.unclaimed.len() > floor.idle_slots + taken {
            self.needs_slot.notify_one();
        }
    }

    pub fn running(&self) -> Vec<Arc<Control>> {
        self.floor.lock().running.values().cloned().collect()
    }

    /// Notes that a place is full, or no longer is. The coordinator hears of it with the news.
    pub fn set_blockage(&self, hold: Hold, blockage: Option<Blockage>) {
        let mut floor = self.floor.lock();
        if floor.blockages.contains_key(&hold) == blockage.is_some() {
            return;
        }
        floor.state.set_hold(hold, blockage.is_some());
        match blockage {
            Some(blockage) => floor.blockages.insert(hold, blockage),
            None => floor.blockages.remove(&hold),
        };
        self.place_waiting(&mut floor, 0);
        self.cue_news();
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
        let mut floor = self.floor.lock();
        floor.state.set_hold(Hold::Stopping, true);
        let returned = floor.state.give_up(|_| true);
        drop(floor);
        for control in self.running() {
            self.monitor.condemn(
                &control,
                Outcome::Interrupted(Interruption::Stopped),
                self.settings.grace,
            );
        }
        self.has_allowances.notify_all();
        // A dead connection must not hold up the stop.
        let _ = self
            .speaker
            .try_send(Cue::Say(ToCoordinator::Returned(returned)));
        self.stop_alarm.lock().take();
    }
}
