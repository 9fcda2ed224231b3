//! A worker: a process that lasts, and serves one call after another over the socket that is its standard
//! input. `docs/api.md` has what the two ends say.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use hqt_core::task::{Attempt, Usage};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};

use super::start::Process;
use crate::sys::spawn::reap;

/// Four numbers of 8 bytes each.
const HEAD_BYTES: usize = 32;

pub struct Worker {
    pub process: Process,
    pub socket: UnixStream,
    /// What its finished calls have used.
    pub cpu_micros: u64,
}

/// A worker's answer to one call, as far as it has come.
pub struct Answer<'a> {
    /// `None` once the worker has closed its end.
    socket: Option<&'a UnixStream>,
    head: Vec<u8>,
    value_read: u64,
}

/// What comes before the value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Head {
    /// As a command's exit status.
    pub status: u8,
    pub usage: Usage,
    pub value_size: u64,
}

impl Worker {
    /// If it `is_pinned`, it is to bind itself to `cpus`.
    pub fn call(&self, attempt: Attempt, cpus: &[u32], is_pinned: bool, call: &[u8]) {
        let cpus = Vec::from_iter(cpus.iter().map(u32::to_string)).join(",");
        let Attempt { task, number } = attempt;
        let start = format!("{task} {number} {} {cpus} ", u8::from(is_pinned));
        // A worker that has died is found out when it is watched.
        let _ = (&self.socket).write_all(&[start.as_bytes(), call, b"\n"].concat());
    }

    pub fn has_exited(&self) -> bool {
        let mut sources = [PollFd::new(
            self.process.child.exited.as_fd(),
            PollFlags::POLLIN,
        )];
        poll(&mut sources, PollTimeout::ZERO) == Ok(1)
    }

    /// Ends one that has no call, with all that it has started.
    pub fn dismiss(self) {
        let pid = self.process.child.pid;
        if let Err(error) = killpg(pid, Signal::SIGKILL)
            .map_err(Into::into)
            .and_then(|()| reap(pid))
        {
            tracing::debug!(%pid, %error, "cannot end a worker");
        }
    }
}

impl<'a> Answer<'a> {
    pub fn new(socket: &'a UnixStream) -> Self {
        Self {
            socket: Some(socket),
            head: Vec::with_capacity(HEAD_BYTES),
            value_read: 0,
        }
    }

    pub fn source(&self) -> Option<BorrowedFd<'a>> {
        self.socket.map(AsFd::as_fd)
    }

    /// Reads once, and returns the bytes that are of the value.
    pub fn read<'b>(&mut self, buffer: &'b mut [u8]) -> &'b [u8] {
        let length = self
            .socket
            .and_then(|mut it| it.read(buffer).ok())
            .unwrap_or(0);
        if length == 0 {
            self.socket = None;
        }
        let (head, rest) = buffer[..length].split_at(length.min(HEAD_BYTES - self.head.len()));
        self.head.extend_from_slice(head);
        let missing = self.head().map_or(0, |it| it.value_size - self.value_read);
        let value = &rest[..missing.min(rest.len() as u64) as usize];
        self.value_read += value.len() as u64;
        value
    }

    fn head(&self) -> Option<Head> {
        let [status, cpu_micros, max_rss_kib, value_size] = self.head.as_chunks::<8>().0 else {
            return None;
        };
        Some(Head {
            status: u8::try_from(u64::from_le_bytes(*status)).unwrap_or(u8::MAX),
            usage: Usage {
                cpu_micros: u64::from_le_bytes(*cpu_micros),
                max_rss_kib: u64::from_le_bytes(*max_rss_kib),
                ..Usage::default()
            },
            value_size: u64::from_le_bytes(*value_size),
        })
    }

    /// The head, once all of the value has come too.
    pub fn whole(&self) -> Option<Head> {
        self.head()
            .filter(|head| head.value_size == self.value_read)
    }

    /// Tells the worker that no other call will come, upon which it exits.
    pub fn hang_up(self) {
        if let Some(socket) = self.socket {
            // It may have gone already.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_may_come_in_pieces_of_any_size_and_what_follows_it_is_dropped() {
        for size in [1, 7, 32, 33, 100] {
            let (ours, mut theirs) = UnixStream::pair().unwrap();
            theirs
                .write_all(&[1u64, 20, 30, 5].map(u64::to_le_bytes).concat())
                .unwrap();
            theirs.write_all(b"value, and more").unwrap();
            let mut answer = Answer::new(&ours);
            let mut value = Vec::new();
            while answer.whole().is_none() {
                value.extend_from_slice(answer.read(&mut vec![0; size]));
            }
            assert_eq!(value, b"value");
            let head = answer.whole().unwrap();
            assert_eq!(
                (head.status, head.usage.cpu_micros, head.usage.max_rss_kib),
                (1, 20, 30)
            );
        }
    }
}
