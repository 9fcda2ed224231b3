//! What the executor's threads share, and how a change to the state wakes those that it concerns.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use hqt_core::ids::JobId;
use hqt_core::protocol::messages::{Settings, ToCoordinator};
use hqt_core::storage::blockage::Blockage;
use nix::sys::signal::Signal;
use parking_lot::{Condvar, Mutex};

use super::error::ExecutorError;
use super::outbox::Outbox;
use super::shells::Shells;
use super::signals::Signals;
use super::slot_table::{SendRequest, SlotTable};
use super::stall::{self, StallWatch};
use super::state::{Action, BlockageSource, NodeState, StopCause};
use super::workers::Workers;
use crate::process::control::Control;
use crate::process::monitor::Monitor;
use crate::process::start::TaskStarter;
use crate::process::step_daemon::StepDaemon;

pub struct Shared {
    pub settings: Settings,
    pub slurm: Option<SlurmStep>,
    /// One of the spools is on a shared filesystem.
    has_shared_spool: bool,
    pub starter: TaskStarter,
    pub shells: Shells,
    pub workers: Workers,
    pub monitor: Monitor,
    /// In awake time, once a task with a `--warn` has come.
    pub allocation_end: Mutex<Option<Duration>>,
    pub signals: Arc<Signals>,
    pub outbox: Outbox,
    /// The spool writer's calls.
    pub spool_calls: StallWatch,
    /// The failure check's trial writes.
    pub trial_calls: StallWatch,
    /// Set by the main thread, which hears the coordinator, for the sender.
    pub needs_heartbeats: AtomicBool,
    /// The error for which the executor has stopped.
    pub fault: Mutex<Option<ExecutorError>>,

    pub table: Mutex<SlotTable>,
    // Each of these goes with the table's lock.
    pub wake_slot: Condvar,
    pub wake_dispatcher: Condvar,
    pub wake_sender: Condvar,
    pub wake_spool_writer: Condvar,
}

/// Whether other machines use a filesystem.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    Local,
    Shared,
}

/// The executor runs in a Slurm step, so Slurm may signal its tasks directly.
pub struct SlurmStep {
    pub job: Option<JobId>,
    pub daemon: Option<StepDaemon>,
}

impl SlurmStep {
    /// Also false if the daemon cannot be seen.
    pub fn daemon_is_asleep(&self) -> bool {
        self.daemon.as_ref().is_some_and(StepDaemon::is_asleep)
    }
}

impl Shared {
    pub fn new(
        settings: Settings,
        slurm: Option<SlurmStep>,
        starter: TaskStarter,
        shells: Shells,
        signals: Arc<Signals>,
        state: NodeState,
        spool_sharing: Sharing,
    ) -> Self {
        let stall_timeout = stall::timeout(settings.lease);
        Self {
            settings,
            slurm,
            has_shared_spool: spool_sharing == Sharing::Shared,
            starter,
            shells,
            workers: Workers::new(state.capacity().cpus),
            monitor: Monitor::default(),
            allocation_end: Mutex::new(None),
            signals,
            outbox: Outbox::default(),
            spool_calls: StallWatch::new(stall_timeout),
            trial_calls: StallWatch::new(stall_timeout),
            needs_heartbeats: AtomicBool::new(true),
            fault: Mutex::new(None),
            table: Mutex::new(SlotTable::new(state)),
            wake_slot: Condvar::new(),
            wake_dispatcher: Condvar::new(),
            wake_sender: Condvar::new(),
            wake_spool_writer: Condvar::new(),
        }
    }

    /// Changes the state, starts the tasks that this lets start, and has its messages sent.
    pub fn update<T>(&self, change: impl FnOnce(&mut NodeState) -> T) -> T {
        let mut table = self.table.lock();
        let result = change(&mut table.state);
        let launched = table.launch_all(self.settings.grace);
        self.call_slots(&table, launched);
        if table.state.has_urgent_messages() {
            self.request_send(&mut table, SendRequest::Now);
        }
        self.wake_spool_writer.notify_one();
        result
    }

    /// As [`update`](Self::update), for a change that returns actions. They are carried out.
    pub fn act(&self, change: impl FnOnce(&mut NodeState) -> Vec<Action>) {
        for action in self.update(change) {
            let (Action::Terminate(attempt, _)
            | Action::Signal(attempt, _)
            | Action::Order(attempt, _)) = &action;
            let table = self.table.lock();
            // The task may have finished in the meantime.
            let Some(control) = table.controls.get(attempt).cloned() else {
                continue;
            };
            let crew = table.crews.get(attempt).cloned();
            drop(table);
            match (action, crew) {
                (Action::Order(_, order), Some(crew)) => crew.obey(order, &self.monitor),
                (Action::Order(..), None) => {}
                (Action::Terminate(_, outcome), Some(crew)) => {
                    crew.terminate(outcome, &self.monitor)
                }
                (Action::Terminate(_, outcome), None) => {
                    self.monitor
                        .terminate(&control, outcome, self.settings.grace);
                }
                (Action::Signal(_, number), _) => match Signal::try_from(number) {
                    Ok(signal) => self.monitor.pass_on(&control, signal),
                    Err(_) => tracing::debug!(number, "there is no such signal"),
                },
            }
        }
    }

    pub fn send(&self, message: ToCoordinator) {
        self.update(|state| state.send(message));
    }

    /// Wakes `count` idle slots, and has more created if the unclaimed tasks outnumber them.
    pub fn call_slots(&self, table: &SlotTable, count: usize) {
        for _ in 0..count {
            self.wake_slot.notify_one();
        }
        if table.lacks_slots() {
            self.wake_dispatcher.notify_one();
        }
    }

    pub fn request_send(&self, table: &mut SlotTable, request: SendRequest) {
        if request > table.send_request {
            table.send_request = request;
            self.wake_sender.notify_one();
        }
    }

    /// The least time between two syncs of one kind.
    pub fn sync_gap(&self) -> Duration {
        if self.has_shared_spool {
            self.table.lock().state.sync_gap()
        } else {
            Duration::ZERO
        }
    }

    pub fn running_tasks(&self) -> Vec<Arc<Control>> {
        let table = self.table.lock();
        let members = table.crews.values().flat_map(|crew| crew.controls());
        table.controls.values().cloned().chain(members).collect()
    }

    pub fn set_blockage(&self, source: BlockageSource, blockage: Option<Blockage>) {
        self.update(|state| state.set_blockage(source, blockage));
    }

    /// A filesystem call of any thread that has not returned in time.
    pub fn stalled_call(&self) -> Option<Blockage> {
        self.spool_calls
            .blockage()
            .or_else(|| self.trial_calls.blockage())
            .or_else(|| stall::hung_start(&self.running_tasks(), self.settings.lease))
    }

    pub fn stop_cause(&self) -> Option<StopCause> {
        self.table.lock().state.stop_cause()
    }

    /// Stops the executor, which then exits with `error`.
    pub fn fail(&self, error: ExecutorError) {
        tracing::info!(%error, "the executor cannot go on");
        self.fault.lock().get_or_insert(error);
        self.act(|state| state.stop(StopCause::Fault));
    }
}
