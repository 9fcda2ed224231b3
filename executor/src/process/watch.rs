//! Stays with one process until it ends, passing on what it writes.

use std::io::{PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hqt_core::task::{Failure, Outcome, Stream, Usage};
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{UsageWho, getrusage};

use super::control::Control;
use super::monitor::Monitor;
use super::spawn::Process;
use crate::sys::spawn::reap;

/// A task that ends sooner than this is not worth recording as started.
const NOTICEABLE: Duration = Duration::from_millis(100);
const READ_SIZE: usize = 32 << 10;

/// Each method returns how long it had to wait for room.
pub trait Observer {
    /// The task has run long enough to be worth showing as running.
    fn is_running(&mut self) -> Duration;

    fn output(&mut self, stream: Stream, bytes: &[u8]) -> Duration;
}

pub struct Watch<'a> {
    pub control: &'a Arc<Control>,
    pub monitor: &'a Monitor,
    pub time_limit: Option<Duration>,
    pub grace: Duration,
    pub began: Instant,
    pub oom_mark: i64,
}

struct Pipes<'a, O> {
    open: [Option<PipeReader>; 2],
    buffer: &'a mut Vec<u8>,
    observer: &'a mut O,
    /// Time for which the task could not write. It does not count against its time limit.
    held_up: Duration,
}

impl<O: Observer> Pipes<'_, O> {
    /// Waits for output or for `exit`, and passes the output on. Returns its size, and whether `exit` came.
    fn pump(&mut self, exit: Option<BorrowedFd<'_>>, patience: Option<Duration>) -> (usize, bool) {
        let [output, errors] = self
            .open
            .each_ref()
            .map(|pipe| pipe.as_ref().map(AsFd::as_fd));
        let watched = [output, errors, exit];
        let mut polled: Vec<PollFd<'_>> = watched
            .iter()
            .flatten()
            .map(|fd| PollFd::new(*fd, PollFlags::POLLIN))
            .collect();
        let millis = |patience: Duration| {
            PollTimeout::try_from(patience.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX)
        };
        // An interrupted wait reports no events, and the caller comes round again.
        let _ = poll(&mut polled, patience.map_or(PollTimeout::NONE, millis));
        let mut results = polled
            .iter()
            .map(|fd| fd.revents().unwrap_or(PollFlags::empty()));
        let events = watched.map(|fd| {
            fd.and_then(|_| results.next())
                .unwrap_or(PollFlags::empty())
        });

        let mut total = 0;
        for ((stream, slot), events) in Stream::BOTH.into_iter().zip(&mut self.open).zip(events) {
            let Some(pipe) = slot.as_mut().filter(|_| !events.is_empty()) else {
                continue;
            };
            self.buffer.resize(READ_SIZE, 0);
            match if events.contains(PollFlags::POLLIN) {
                pipe.read(self.buffer)
            } else {
                Ok(0)
            } {
                Ok(0) | Err(_) => *slot = None,
                Ok(length) => {
                    self.held_up += self.observer.output(stream, &self.buffer[..length]);
                    total += length;
                }
            }
        }
        (total, !events[2].is_empty())
    }

    fn are_open(&self) -> bool {
        self.open.iter().any(Option::is_some)
    }

    /// Takes what the pipes hold now, and no more: a daemon may keep writing to them for ever.
    fn drain(&mut self) {
        let capacity =
            |pipe: &PipeReader| fcntl(pipe, FcntlArg::F_GETPIPE_SZ).unwrap_or(0) as usize;
        let mut left: usize = self.open.iter().flatten().map(capacity).sum();
        while left > 0 && self.are_open() {
            match self.pump(None, Some(Duration::ZERO)) {
                (0, _) => break,
                (length, _) => left = left.saturating_sub(length),
            }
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

        let (mut notice, mut limit) = (Some(NOTICEABLE), self.time_limit);
        loop {
            let age = self.began.elapsed().saturating_sub(pipes.held_up);
            if notice.take_if(|due| *due <= age).is_some() {
                pipes.held_up += pipes.observer.is_running();
            }
            if let Some(limit) = limit.take_if(|due| *due <= age) {
                self.monitor.terminate(
                    self.control,
                    Outcome::Failed(Failure::TimeLimit(limit)),
                    self.grace,
                );
            }
            let patience = notice
                .into_iter()
                .chain(limit)
                .min()
                .map(|due| due.saturating_sub(age));
            if pipes.pump(Some(child.exited.as_fd()), patience).1 {
                break;
            }
        }
        let wall = self.began.elapsed();

        // A shell dies of TERM at once, but the program under it is owed the grace period too.
        let termination = self.control.termination();
        while let Some(left) = termination
            .as_ref()
            .and_then(|termination| termination.deadline.checked_duration_since(Instant::now()))
            && pipes.are_open()
        {
            pipes.pump(None, Some(left));
        }
        self.control.detach();
        pipes.drain();

        match reap(child.pid) {
            Ok((status, used)) => (
                termination.map_or_else(|| self.outcome(status), |termination| termination.outcome),
                self.usage(wall, &used),
            ),
            Err(error) => (
                Outcome::Failed(Failure::CannotStart(format!(
                    "its exit status is lost: {error}"
                ))),
                Usage::default(),
            ),
        }
    }

    fn outcome(&self, status: i32) -> Outcome {
        let failure = match libc::WEXITSTATUS(status) {
            _ if libc::WIFSIGNALED(status) => Failure::Signal(libc::WTERMSIG(status)),
            0 => return Outcome::Succeeded,
            code => Failure::Exit(code),
        };
        let was_killed = [
            Failure::Signal(libc::SIGKILL),
            Failure::Exit(128 + libc::SIGKILL),
        ]
        .contains(&failure);
        Outcome::Failed(
            if was_killed && self.monitor.has_killed_since(self.oom_mark) {
                Failure::OutOfMemory
            } else {
                failure
            },
        )
    }

    fn usage(&self, wall: Duration, used: &libc::rusage) -> Usage {
        let micros = |time: libc::timeval| {
            time.tv_sec.unsigned_abs() * 1_000_000 + time.tv_usec.unsigned_abs()
        };
        let (reported, seen) = (
            used.ru_maxrss.unsigned_abs(),
            self.control.peak_bytes() >> 10,
        );
        // The kernel's figure starts from the executor's own, whose memory the child began in.
        let is_ours = || {
            getrusage(UsageWho::RUSAGE_SELF)
                .is_ok_and(|own| reported <= own.max_rss().unsigned_abs())
        };
        Usage {
            wall_micros: wall.as_micros() as u64,
            cpu_micros: micros(used.ru_utime) + micros(used.ru_stime),
            max_rss_kib: if seen > 0 && is_ours() {
                seen
            } else {
                reported.max(seen)
            },
        }
    }
}
