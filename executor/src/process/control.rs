//! The handle through which other threads signal or end a running task.

use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use hqt_core::ids::TaskId;
use hqt_core::task::Outcome;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;

pub struct Control {
    pub task: TaskId,
    pub memory_limit: Option<u64>,
    pub output_bytes: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Set only while the group's leader is unreaped, so that the number cannot be another's.
    group: Option<Pid>,
    termination: Option<Termination>,
    peak_bytes: u64,
}

/// Why a task is being ended, and when its time to do so by itself is up.
#[derive(Clone)]
pub struct Termination {
    pub outcome: Outcome,
    pub deadline: Instant,
}

impl State {
    fn signal(&self, signal: Signal) {
        if let Some(group) = self.group {
            // A group that has emptied needs no signal.
            let _ = killpg(group, signal);
        }
    }

    fn carry_out(&self) {
        match &self.termination {
            Some(termination) if termination.deadline <= Instant::now() => {
                self.signal(Signal::SIGKILL)
            }
            Some(_) => [Signal::SIGTERM, Signal::SIGCONT]
                .into_iter()
                .for_each(|signal| self.signal(signal)),
            None => {}
        }
    }
}

impl Control {
    pub fn new(task: TaskId, memory: u64) -> Self {
        Self {
            task,
            memory_limit: (memory > 0).then_some(memory),
            output_bytes: 0.into(),
            state: Mutex::default(),
        }
    }

    /// Notes the task's process. A task that was terminated on its way here is ended now.
    pub fn attach(&self, group: Pid) {
        let mut state = self.state.lock();
        state.group = Some(group);
        state.carry_out();
    }

    /// Kills what is left of the group, and lets go of it.
    pub fn detach(&self) {
        let mut state = self.state.lock();
        state.signal(Signal::SIGKILL);
        state.group = None;
    }

    pub fn group(&self) -> Option<Pid> {
        self.state.lock().group
    }

    pub fn signal(&self, signal: Signal) {
        self.state.lock().signal(signal);
    }

    /// Sends TERM now, or KILL if there is no `grace`. Only the first call counts, and returns true.
    pub(super) fn terminate(&self, outcome: Outcome, grace: Duration) -> bool {
        let mut state = self.state.lock();
        let is_first = state.termination.is_none();
        if is_first {
            state.termination = Some(Termination {
                outcome,
                deadline: Instant::now() + grace,
            });
            state.carry_out();
        }
        is_first
    }

    pub fn termination(&self) -> Option<Termination> {
        self.state.lock().termination.clone()
    }

    pub(super) fn note_memory(&self, bytes: u64) {
        let mut state = self.state.lock();
        state.peak_bytes = state.peak_bytes.max(bytes);
    }

    /// The most that all its processes were seen to hold together.
    pub fn peak_bytes(&self) -> u64 {
        self.state.lock().peak_bytes
    }
}
