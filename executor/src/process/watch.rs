//! Follows one task's process until it ends: passes on its output, and holds it to its time limit.

use std::io::{PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use hqt_core::task::{Failure, Outcome, Stream, Usage};
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{UsageWho, getrusage};

use super::control::{Control, Termination};
use super::monitor::{Monitor, OomMark};
use super::start::Process;
use crate::clock;
use crate::sys::spawn::reap;

/// A task that ends sooner than this is not worth recording as started.
const RECORD_START_AFTER: Duration = Duration::from_millis(100);
const READ_SIZE: usize = 32 << 10;

/// Records what a task does. Each method returns how long it had to wait for room in the backlog.
pub trait Observer {
    /// The task has run long enough to be worth showing as running.
    fn record_start(&mut self) -> Duration;

    fn record_output(&mut self, stream: Stream, bytes: &[u8]) -> Duration;
}

pub struct Watch<'a> {
    pub control: &'a Arc<Control>,
    pub monitor: &'a Monitor,
    pub time_limit: Option<Duration>,
    pub grace: Duration,
    /// In awake time.
    pub began: Duration,
    pub oom_mark: OomMark,
}

struct Pipes<'a, O> {
    /// By stream. A pipe is dropped at its end.
    open: [Option<PipeReader>; 2],
    buffer: &'a mut Vec<u8>,
    observer: &'a mut O,
    /// Time for which the task could not write. It does not count against its time limit.
    held_up: Duration,
}

/// What one call of [`Pipes::pump`] found.
struct Pumped {
    bytes: usize,
    has_exited: bool,
}

/// Waits for any of the descriptors that are present, and returns the events of each.
fn poll_present<const N: usize>(
    descriptors: [Option<BorrowedFd<'_>>; N],
    timeout: Option<Duration>,
) -> [PollFlags; N] {
    let mut polled: Vec<PollFd<'_>> = descriptors
        .iter()
        .flatten()
        .map(|&descriptor| PollFd::new(descriptor, PollFlags::POLLIN))
        .collect();
    let timeout = timeout.map_or(PollTimeout::NONE, |timeout| {
        PollTimeout::try_from(timeout.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX)
    });
    // An interrupted wait reports no events, and the caller comes round again.
    let _ = poll(&mut polled, timeout);

    let mut events = polled.iter().map(PollFd::revents);
    descriptors.map(|descriptor| match descriptor {
        Some(_) => events.next().flatten().unwrap_or(PollFlags::empty()),
        None => PollFlags::empty(),
    })
}

impl<O: Observer> Pipes<'_, O> {
    /// Waits for output, or for `pidfd` to show the exit, and passes the output on.
    fn pump(&mut self, pidfd: Option<BorrowedFd<'_>>, timeout: Option<Duration>) -> Pumped {
        let [stdout, stderr] = self
            .open
            .each_ref()
            .map(|pipe| pipe.as_ref().map(AsFd::as_fd));
        let [stdout, stderr, exit] = poll_present([stdout, stderr, pidfd], timeout);
        Pumped {
            bytes: self.read(Stream::Stdout, stdout) + self.read(Stream::Stderr, stderr),
            has_exited: !exit.is_empty(),
        }
    }

    /// Acts on the events of one pipe, and returns how many bytes that passed on.
    fn read(&mut self, stream: Stream, events: PollFlags) -> usize {
        let pipe = &mut self.open[stream as usize];
        if events.is_empty() {
            return 0;
        }
        let length = match pipe {
            Some(pipe) if events.contains(PollFlags::POLLIN) => {
                self.buffer.resize(READ_SIZE, 0);
                pipe.read(self.buffer).unwrap_or(0)
            }
            _ => 0,
        };
        if length == 0 {
            *pipe = None;
        } else {
            self.held_up += self.observer.record_output(stream, &self.buffer[..length]);
        }
        length
    }

    fn are_open(&self) -> bool {
        self.open.iter().any(Option::is_some)
    }

    /// A shell dies of TERM at once, but the program under it is owed the grace period too. That
    /// program is taken to run for as long as the pipes are open.
    fn pump_through_grace(&mut self, termination: &Termination) {
        while self.are_open()
            && let Some(left) = termination.grace_left()
        {
            self.pump(None, Some(left));
        }
    }

    /// Takes what the pipes hold now, and no more: a daemon may keep writing to them for ever.
    fn drain(&mut self) {
        let capacity =
            |pipe: &PipeReader| fcntl(pipe, FcntlArg::F_GETPIPE_SZ).unwrap_or(0) as usize;
        let mut left: usize = self.open.iter().flatten().map(capacity).sum();
        while left > 0 && self.are_open() {
            let bytes = self.pump(None, Some(Duration::ZERO)).bytes;
            if bytes == 0 {
                break;
            }
            left = left.saturating_sub(bytes);
        }
    }
}

impl Watch<'_> {
    pub fn until_exit(
        &self,
        process: Process,
        buffer: &mut Vec<u8>,
        observer: &mut impl Observer,
    ) -> (Outcome, Usage) {
        let Process {
            child,
            pipes,
            scratch: _removed_at_the_end,
        } = process;
        let mut pipes = Pipes {
            open: pipes.map(Some),
            buffer,
            observer,
            held_up: Duration::ZERO,
        };
        self.control.attach(child.pid);
        self.pump_until_exit(&mut pipes, child.exited.as_fd());
        let wall = clock::since(self.began);

        let termination = self.control.termination();
        if let Some(termination) = &termination {
            pipes.pump_through_grace(termination);
        }
        self.control.detach();
        pipes.drain();

        let reaped = match reap(child.pid) {
            Ok(reaped) => reaped,
            Err(error) => {
                let failure = Failure::CannotStart(format!("its exit status is lost: {error}"));
                return (Outcome::Failed(failure), Usage::default());
            }
        };
        let outcome = match termination {
            Some(termination) => termination.outcome,
            None => self.outcome(reaped.wait_status),
        };
        (outcome, self.usage(wall, &reaped.usage))
    }

    /// A timeout of `poll` runs on through a suspension, so the task's age is read after each.
    fn pump_until_exit(&self, pipes: &mut Pipes<'_, impl Observer>, pidfd: BorrowedFd<'_>) {
        // Each is the age at which something is due, until it has been done.
        let mut record_start_at = Some(RECORD_START_AFTER);
        let mut terminate_at = self.time_limit;
        loop {
            let age = clock::since(self.began).saturating_sub(pipes.held_up);
            if record_start_at.is_some_and(|due| due <= age) {
                record_start_at = None;
                pipes.held_up += pipes.observer.record_start();
            }
            if let Some(limit) = terminate_at
                && limit <= age
            {
                terminate_at = None;
                let outcome = Outcome::Failed(Failure::TimeLimit(limit));
                self.monitor.terminate(self.control, outcome, self.grace);
            }

            let next_due = [record_start_at, terminate_at].into_iter().flatten().min();
            let timeout = next_due.map(|due| due.saturating_sub(age));
            if pipes.pump(Some(pidfd), timeout).has_exited {
                return;
            }
        }
    }

    fn outcome(&self, wait_status: i32) -> Outcome {
        let failure = if libc::WIFSIGNALED(wait_status) {
            Failure::Signal(libc::WTERMSIG(wait_status))
        } else {
            Failure::Exit(libc::WEXITSTATUS(wait_status))
        };
        if failure == Failure::Exit(0) {
            return Outcome::Succeeded;
        }

        // A shell reports a killed child as 128 and the signal's number.
        let was_killed = failure == Failure::Signal(libc::SIGKILL)
            || failure == Failure::Exit(128 + libc::SIGKILL);
        if was_killed && self.monitor.has_oom_kill_since(self.oom_mark) {
            return Outcome::Failed(Failure::OutOfMemory);
        }
        Outcome::Failed(failure)
    }

    fn usage(&self, wall: Duration, used: &libc::rusage) -> Usage {
        let micros = |time: libc::timeval| {
            time.tv_sec.unsigned_abs() * 1_000_000 + time.tv_usec.unsigned_abs()
        };
        Usage {
            wall_micros: wall.as_micros() as u64,
            cpu_micros: micros(used.ru_utime) + micros(used.ru_stime),
            max_rss_kib: self.max_rss_kib(used.ru_maxrss.unsigned_abs()),
        }
    }

    /// The child began in the executor's memory, so the kernel's figure starts from the executor's
    /// own. Where it is no higher than that, the monitor's figure is the better one.
    fn max_rss_kib(&self, from_kernel: u64) -> u64 {
        let from_monitor = self.control.peak_bytes() >> 10;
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
