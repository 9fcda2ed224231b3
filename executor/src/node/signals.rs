//! The signals that the executor has received. They are blocked, and any thread may collect them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getppid};
use parking_lot::Mutex;
use procfs::process::Process;

use crate::clock;
use crate::process::supervisor;

/// One signal of Slurm's may come by several routes, this far apart.
const ECHO_WINDOW: Duration = Duration::from_secs(1);

/// How a signal for the tasks has come.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    Coordinator,
    Supervisor,
    /// slurmstepd signals its own child, which is the supervisor, or else every process of the step.
    /// So a signal that comes from it has reached the tasks too.
    StepDaemon,
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub signal: Signal,
    /// In awake time.
    pub at: Duration,
}

pub struct Signals {
    source: SignalFd,
    supervisor: Pid,
    received: Mutex<Received>,
}

#[derive(Default)]
struct Received {
    first_stop: Option<Arrival>,
    last_for_tasks: Option<(i32, Duration, Route)>,
    /// Taken by the main thread at every turn.
    for_tasks: Vec<Signal>,
}

impl Signals {
    /// Call it before starting any thread that does not block all signals.
    pub fn block() -> io::Result<Self> {
        let of_suspension = [Signal::SIGTSTP, Signal::SIGCONT];
        let awaited: SigSet = supervisor::SIGNALS
            .into_iter()
            .chain(of_suspension)
            .collect();
        awaited.thread_block()?;
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        Ok(Self {
            source: SignalFd::with_flags(&awaited, flags)?,
            supervisor: getppid(),
            received: Mutex::default(),
        })
    }

    /// The first signal that tells the executor to stop, if one has been sent by now.
    pub fn first_stop(&self) -> Option<Arrival> {
        let mut received = self.received.lock();
        while let Ok(Some(info)) = self.source.read_signal() {
            if let Ok(signal) = Signal::try_from(info.ssi_signo.cast_signed()) {
                received.note(signal, Pid::from_raw(info.ssi_pid.cast_signed()));
            }
        }
        received.first_stop
    }

    pub fn is_orphaned(&self) -> bool {
        getppid() != self.supervisor
    }

    /// The signals to pass on to the tasks, of those that [`first_stop`](Self::first_stop) has read.
    pub fn take_for_tasks(&self) -> Vec<Signal> {
        std::mem::take(&mut self.received.lock().for_tasks)
    }

    /// Notes a signal that the coordinator passes on, and tells whether the tasks have just had it.
    pub fn is_echo_from_coordinator(&self, signal: i32) -> bool {
        self.received.lock().is_echo(signal, Route::Coordinator)
    }
}

impl Route {
    fn from(sender: Pid) -> Self {
        if sender == getppid() {
            return Self::Supervisor;
        }
        match Process::new(sender.as_raw()).and_then(|it| it.stat()) {
            Ok(stat) if stat.comm.starts_with("slurmstepd") => Self::StepDaemon,
            _ => Self::Other,
        }
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.source.as_fd()
    }
}

impl Received {
    fn is_echo(&mut self, signal: i32, route: Route) -> bool {
        let is_echo = self.last_for_tasks.is_some_and(|(last, at, last_route)| {
            last == signal && last_route != route && clock::since(at) < ECHO_WINDOW
        });
        if !is_echo {
            self.last_for_tasks = Some((signal, clock::now(), route));
        }
        is_echo
    }

    fn note(&mut self, signal: Signal, sender: Pid) {
        tracing::debug!(%signal, "got a signal");
        let at = clock::now();
        match signal {
            Signal::SIGTSTP => clock::note_suspension(),
            Signal::SIGCONT => clock::note_resumption(),
            Signal::SIGUSR1 | Signal::SIGUSR2 => {
                let route = Route::from(sender);
                if !self.is_echo(signal as i32, route) && route != Route::StepDaemon {
                    self.for_tasks.push(signal);
                }
            }
            _ => {
                self.first_stop.get_or_insert(Arrival { signal, at });
            }
        }
    }
}
