//! Reads the pipes of one task, and passes its output on.

use std::io::{PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use hqt_core::task::Stream;
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::worker::{Answer, Head};
use crate::clock;

const READ_SIZE: usize = 32 << 10;

/// Records what a task does. Each method returns how long it had to wait for room in the backlog.
pub trait Observer {
    /// The task has run long enough to be worth showing as running.
    fn record_start(&mut self) -> Duration;

    fn record_output(&mut self, stream: Stream, bytes: &[u8]) -> Duration;
}

pub struct Pipes<'a, O> {
    /// By stream. A pipe is dropped at its end.
    pub open: [Option<PipeReader>; 2],
    pub setup: Setup,
    /// For a call.
    pub answer: Option<Answer<'a>>,
    pub buffer: &'a mut Vec<u8>,
    pub observer: &'a mut O,
    /// Time for which the task could not write. It does not count against its time limit.
    pub held_up: Duration,
}

/// How far the setup in the task's own shell has come.
pub enum Setup {
    None,
    /// Its success will be a byte in this pipe.
    Running(PipeReader),
    /// In awake time.
    SucceededAt(Duration),
    Failed,
}

/// What one call of [`Pipes::pump`] found.
pub struct Pumped {
    bytes: usize,
    pub has_exited: bool,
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

/// Whether `pidfd` shows the exit in time. No pipe is read meanwhile.
pub fn exits_within(pidfd: BorrowedFd<'_>, timeout: Duration) -> bool {
    poll_present([Some(pidfd)], Some(timeout)) != [PollFlags::empty()]
}

impl<O: Observer> Pipes<'_, O> {
    /// Waits for output, or for `pidfd` to show the exit, and passes the output on.
    pub fn pump(&mut self, pidfd: Option<BorrowedFd<'_>>, timeout: Option<Duration>) -> Pumped {
        let [stdout, stderr] = self
            .open
            .each_ref()
            .map(|pipe| pipe.as_ref().map(AsFd::as_fd));
        let setup = match &self.setup {
            Setup::Running(pipe) => Some(pipe.as_fd()),
            _ => None,
        };
        let answer = self.answer.as_ref().and_then(Answer::source);
        let [stdout, stderr, setup, answer, exit] =
            poll_present([stdout, stderr, setup, answer, pidfd], timeout);
        if !answer.is_empty() {
            self.read_answer();
        }
        if setup.contains(PollFlags::POLLIN) {
            self.setup = Setup::SucceededAt(clock::now());
        } else if !setup.is_empty() {
            self.setup = Setup::Failed;
        }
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

    fn read_answer(&mut self) {
        if let Some(answer) = &mut self.answer {
            self.buffer.resize(READ_SIZE, 0);
            self.held_up += self
                .observer
                .record_output(Stream::Value, answer.read(self.buffer));
        }
    }

    /// Takes the rest of the answer of a worker that has exited since it wrote it.
    pub fn drain_answer(&mut self) {
        while let Some(answer) = &self.answer
            && answer.whole().is_none()
            && poll_present([answer.source()], Some(Duration::ZERO)) != [PollFlags::empty()]
        {
            self.read_answer();
        }
    }

    pub fn whole_answer(&self) -> Option<Head> {
        self.answer.as_ref()?.whole()
    }

    pub fn are_open(&self) -> bool {
        self.open.iter().any(Option::is_some)
    }

    /// Takes what the pipes hold now, and no more: a daemon may keep writing to them for ever.
    pub fn drain(&mut self) {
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
