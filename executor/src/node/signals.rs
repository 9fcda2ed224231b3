//! The signals that the executor has received. They are blocked, and any thread may collect them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use parking_lot::Mutex;

use crate::clock;
use crate::process::supervisor;

/// Slurm may send one signal both to the executor and to its supervisor, which passes it on.
const ECHO_WINDOW: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub signal: Signal,
    /// In awake time.
    pub at: Duration,
}

pub struct Signals {
    source: SignalFd,
    received: Mutex<Received>,
}

#[derive(Default)]
struct Received {
    first_stop: Option<Arrival>,
    last_for_tasks: Option<Arrival>,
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
            received: Mutex::default(),
        })
    }

    /// The first signal that tells the executor to stop, if one has been sent by now.
    pub fn first_stop(&self) -> Option<Arrival> {
        let mut received = self.received.lock();
        while let Ok(Some(info)) = self.source.read_signal() {
            if let Ok(signal) = Signal::try_from(info.ssi_signo.cast_signed()) {
                received.note(signal);
            }
        }
        received.first_stop
    }

    /// The signals to pass on to the tasks, of those that [`first_stop`](Self::first_stop) has read.
    pub fn take_for_tasks(&self) -> Vec<Signal> {
        std::mem::take(&mut self.received.lock().for_tasks)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.source.as_fd()
    }
}

impl Received {
    fn note(&mut self, signal: Signal) {
        tracing::debug!(%signal, "got a signal");
        let at = clock::now();
        match signal {
            Signal::SIGTSTP => clock::note_suspension(),
            Signal::SIGCONT => clock::note_resumption(),
            Signal::SIGUSR1 | Signal::SIGUSR2 => {
                let is_echo = self
                    .last_for_tasks
                    .is_some_and(|last| last.signal == signal && at < last.at + ECHO_WINDOW);
                if !is_echo {
                    self.last_for_tasks = Some(Arrival { signal, at });
                    self.for_tasks.push(signal);
                }
            }
            _ => {
                self.first_stop.get_or_insert(Arrival { signal, at });
            }
        }
    }
}
