//! Writes events to stderr from a thread of its own, so that a stopped terminal or a full pipe
//! holds up no thread that has an event to show. What does not fit in the queue is dropped, and
//! a line in its place says how much.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::{Condvar, Mutex};

use super::thread::spawn_without_signals;

const MAX_QUEUED_BYTES: usize = 1 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static SHARED: Mutex<Shared> = Mutex::new(Shared {
    queue: LossyQueue::new(),
    writer: WriterState::NotStarted,
});
static HAS_LINES: Condvar = Condvar::new();
static IS_WRITTEN: Condvar = Condvar::new();

struct Shared {
    queue: LossyQueue,
    writer: WriterState,
}

#[derive(PartialEq)]
enum WriterState {
    NotStarted,
    Busy,
    /// Every line has been written.
    Idle,
}

struct LossyQueue {
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    /// How many events were dropped after the last of `lines`.
    dropped: u64,
}

impl LossyQueue {
    const fn new() -> Self {
        Self {
            lines: VecDeque::new(),
            bytes: 0,
            dropped: 0,
        }
    }

    fn push(&mut self, line: &[u8]) {
        // Waiting until half is free gives a few long gaps, and not a notice after every line.
        let limit = if self.dropped > 0 {
            MAX_QUEUED_BYTES / 2
        } else {
            MAX_QUEUED_BYTES
        };
        if self.bytes + line.len() > limit {
            self.dropped += 1;
            return;
        }
        self.note_dropped();
        self.append(line.to_vec());
    }

    fn pop(&mut self) -> Option<Vec<u8>> {
        if self.lines.is_empty() {
            self.note_dropped();
        }
        let line = self.lines.pop_front()?;
        self.bytes -= line.len();
        Some(line)
    }

    fn note_dropped(&mut self) {
        let dropped = std::mem::take(&mut self.dropped);
        if dropped > 0 {
            let notice =
                format!("hqt: stderr was read too slowly, so events were dropped: {dropped}\n");
            self.append(notice.into_bytes());
        }
    }

    fn append(&mut self, line: Vec<u8>) {
        self.bytes += line.len();
        self.lines.push_back(line);
    }
}

/// What `tracing_subscriber` writes to. It hands over each event in one call.
pub struct QueueWriter;

impl io::Write for QueueWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Queues a line, and never waits for stderr.
pub fn push(line: &[u8]) {
    let mut shared = SHARED.lock();
    shared.queue.push(line);
    if shared.writer == WriterState::NotStarted
        && spawn_without_signals("events", write_for_ever).is_err()
    {
        // The next event tries again to start the thread.
        write_without_waiting(&mut shared.queue);
        return;
    }
    shared.writer = WriterState::Busy;
    HAS_LINES.notify_one();
}

/// Writes as many lines as stderr takes at once. A pipe that is writable has room for `PIPE_BUF`.
fn write_without_waiting(queue: &mut LossyQueue) {
    let stderr = io::stderr();
    let is_writable = || {
        let mut writable = [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)];
        poll(&mut writable, PollTimeout::ZERO) == Ok(1)
    };
    let is_short = |line: &Vec<u8>| line.len() <= nix::libc::PIPE_BUF;
    while queue.lines.front().is_some_and(is_short)
        && is_writable()
        && let Some(line) = queue.pop()
    {
        write_now(&line);
    }
}

/// Waits a moment for the queued events to be written. Call it before the process ends.
pub fn flush() {
    let deadline = Instant::now() + FLUSH_TIMEOUT;
    // The caller may be the panic hook, on a thread that holds the lock.
    let Some(mut shared) = SHARED.try_lock_until(deadline) else {
        return;
    };
    if shared.writer == WriterState::NotStarted {
        // The limit on processes left no thread for the writer, so the caller must do its work.
        let mut queue = std::mem::replace(&mut shared.queue, LossyQueue::new());
        drop(shared);
        while let Some(line) = queue.pop() {
            write_now(&line);
        }
        return;
    }
    IS_WRITTEN.wait_while_until(
        &mut shared,
        |shared| shared.writer == WriterState::Busy,
        deadline,
    );
}

fn write_for_ever() {
    loop {
        write_now(&next_line());
    }
}

fn next_line() -> Vec<u8> {
    let mut shared = SHARED.lock();
    loop {
        if let Some(line) = shared.queue.pop() {
            return line;
        }
        shared.writer = WriterState::Idle;
        IS_WRITTEN.notify_all();
        HAS_LINES.wait(&mut shared);
    }
}

/// Writes to stderr without the standard library's lock on it, which a blocked thread may hold.
pub fn write_now(mut bytes: &[u8]) {
    let stderr = io::stderr();
    while !bytes.is_empty() {
        match nix::unistd::write(&stderr, bytes) {
            Ok(written) if written > 0 => bytes = &bytes[written..],
            Err(Errno::EINTR) => {}
            // Another process that shares stderr has made it non-blocking.
            Err(Errno::EAGAIN) => {
                let mut writable = [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)];
                if poll(&mut writable, PollTimeout::NONE).is_err() {
                    return;
                }
            }
            // There is nowhere left to report that stderr is gone.
            _ => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: [u8; 1024] = [b'x'; 1024];

    fn notice(dropped: u64) -> Vec<u8> {
        format!("hqt: stderr was read too slowly, so events were dropped: {dropped}\n").into_bytes()
    }

    fn overfull() -> LossyQueue {
        let mut queue = LossyQueue::new();
        for _ in 0..1024 + 5 {
            queue.push(&LINE);
        }
        queue
    }

    #[test]
    fn what_does_not_fit_is_counted_at_the_end() {
        let mut queue = overfull();
        let lines: Vec<_> = std::iter::from_fn(|| queue.pop()).collect();
        assert_eq!(lines.len(), 1024 + 1);
        assert_eq!(lines.last(), Some(&notice(5)));
        assert_eq!(queue.bytes, 0);
    }

    #[test]
    fn the_count_stands_where_the_gap_is() {
        let mut queue = overfull();
        queue.pop();
        queue.push(b"still dropped\n");
        for _ in 0..600 {
            queue.pop();
        }
        queue.push(b"kept\n");
        let lines: Vec<_> = std::iter::from_fn(|| queue.pop()).collect();
        assert!(lines.ends_with(&[LINE.to_vec(), notice(6), b"kept\n".to_vec()]));
    }
}
