//! The handle through which other threads signal or end a running task, or see its start hang.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use hqt_core::ids::TaskId;
use hqt_core::task::{Outcome, Place, Profile};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;

use super::recipients;
use crate::clock;
use crate::sys::spawn::Reaped;

pub struct Control {
    pub task: TaskId,
    /// 0 for the task's line. What its `srun` has had started for it counts from 1.
    pub number: u32,
    pub profile: Arc<Profile>,
    pub place: Place,
    pub memory_limit: Option<u64>,
    pub output_bytes: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Set only while the task is being started. In awake time.
    start_began: Option<Duration>,
    /// Set only while the group's leader is unreaped, so that the number cannot be another's.
    group: Option<Pid>,
    termination: Option<Termination>,
    /// The group's number, which stays here when `group` is forgotten.
    last_group: Option<Pid>,
    /// It is being ended, and the monitor has found none of its processes.
    is_gone: bool,
    /// A program that has outlived its shell has exited with the status of `--again-on-exit`.
    has_saved: bool,
    peak_bytes: u64,
}

/// Why a task is being ended.
#[derive(Clone)]
pub struct Termination {
    pub outcome: Outcome,
    /// The awake time at which the grace period ends.
    kill_at: Duration,
    /// Its processes have had their signal from someone else, and get no TERM.
    pub is_signalled: bool,
}

impl Termination {
    pub(super) fn new(outcome: Outcome, grace: Duration) -> Self {
        Self {
            outcome,
            kill_at: clock::now().saturating_add(grace),
            is_signalled: false,
        }
    }

    /// `None` once the grace period is over.
    pub fn grace_left(&self) -> Option<Duration> {
        let now = clock::now();
        (now < self.kill_at).then(|| self.kill_at - now)
    }
}

impl State {
    fn signal(&self, signal: Signal) {
        if let Some(group) = self.group {
            // A group that has emptied needs no signal.
            let _ = killpg(group, signal);
        }
    }

    fn signal_termination(&self) {
        let Some(termination) = &self.termination else {
            return;
        };
        if termination.grace_left().is_none() {
            self.signal(Signal::SIGKILL);
        } else if !termination.is_signalled {
            match self.group.and_then(recipients::of_termination) {
                Some(processes) => recipients::signal_each(&processes, Signal::SIGTERM),
                None => self.signal(Signal::SIGTERM),
            }
            // A stopped process cannot run its handler.
            self.signal(Signal::SIGCONT);
        }
    }
}

impl Control {
    /// For a task's line. Its memory limit covers the task's ranks on this node too.
    pub fn new(task: TaskId, profile: Arc<Profile>, place: Place) -> Self {
        let memory = profile.local_need().memory;
        Self {
            task,
            number: 0,
            profile,
            place,
            memory_limit: (memory > 0).then_some(memory),
            output_bytes: 0.into(),
            state: Mutex::default(),
        }
    }

    /// For a rank or a launcher of this task. A `memory` of 0 is no limit.
    pub fn for_member(&self, number: u32, place: Place, memory: u64) -> Self {
        Self {
            number,
            memory_limit: (memory > 0).then_some(memory),
            ..Self::new(self.task, Arc::clone(&self.profile), place)
        }
    }

    /// Whether its process has come and gone.
    pub fn has_ended(&self) -> bool {
        let state = self.state.lock();
        state.last_group.is_some() && state.group.is_none()
    }

    /// Runs `start`, which may hang in any filesystem that holds the task's directory or program.
    pub fn during_start<T>(&self, began: Duration, start: impl FnOnce() -> T) -> T {
        self.state.lock().start_began = Some(began);
        let result = start();
        self.state.lock().start_began = None;
        result
    }

    /// When the task's start began, if it has not returned.
    pub fn starting_since(&self) -> Option<Duration> {
        self.state.lock().start_began
    }

    /// Notes the task's process group. A task that was terminated while it started is signalled now.
    pub fn attach(&self, group: Pid) {
        let mut state = self.state.lock();
        state.group = Some(group);
        state.last_group = Some(group);
        state.signal_termination();
    }

    /// Kills what is left of the process group, and forgets the group.
    pub fn detach(&self) {
        let mut state = self.state.lock();
        state.signal(Signal::SIGKILL);
        state.group = None;
    }

    /// Forgets the group and lets it live, unless the task is being ended. Returns whether it has.
    pub fn release(&self) -> bool {
        let mut state = self.state.lock();
        if state.termination.is_none() {
            state.group = None;
        }
        state.group.is_none()
    }

    pub fn group(&self) -> Option<Pid> {
        self.state.lock().group
    }

    pub(super) fn signal(&self, signal: Signal) {
        self.state.lock().signal(signal);
    }

    /// Sends TERM now, or KILL if there is no `grace`. Only the first call counts, and returns true.
    pub(super) fn terminate(&self, termination: Termination) -> bool {
        let mut state = self.state.lock();
        if state.termination.is_some() {
            return false;
        }
        tracing::debug!(task = %self.task, outcome = ?termination.outcome, "ending a task");
        state.termination = Some(termination);
        state.signal_termination();
        true
    }

    pub fn termination(&self) -> Option<Termination> {
        self.state.lock().termination.clone()
    }

    pub(super) fn note_gone(&self) {
        self.state.lock().is_gone = true;
    }

    pub(super) fn is_gone(&self) -> bool {
        self.state.lock().is_gone
    }

    /// An orphan of the process group `group` has exited with `status`.
    pub fn note_orphan(&self, group: Pid, status: i32) {
        let mut state = self.state.lock();
        state.has_saved |=
            state.last_group == Some(group) && self.profile.again_on_exit == Some(status);
    }

    pub(super) fn has_saved(&self) -> bool {
        self.state.lock().has_saved
    }

    pub(super) fn note_memory(&self, bytes: u64) {
        let mut state = self.state.lock();
        state.peak_bytes = state.peak_bytes.max(bytes);
    }

    /// The child began in the executor's memory, so the kernel's figure starts from the executor's
    /// own. Where it is no higher than that, the most that the monitor has seen is the better one.
    pub(super) fn max_rss_kib(&self, reaped: &Reaped) -> u64 {
        let from_kernel = reaped.usage.ru_maxrss.unsigned_abs();
        let from_monitor = self.state.lock().peak_bytes >> 10;
        if from_monitor == 0 {
            return from_kernel;
        }
        let is_executors = getrusage(UsageWho::RUSAGE_SELF)
            .is_ok_and(|own| from_kernel <= own.max_rss().unsigned_abs());
        if is_executors {
            from_monitor
        } else {
            from_kernel.max(from_monitor)
        }
    }
}
