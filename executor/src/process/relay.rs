//! Copies a rank's output to its launcher, which can be killed at any time, for two reasons.
//!
//! - A rank that prints during its grace period must not die of a broken pipe.
//! - For `MPI_Abort`, MPICH and its relatives print a line, and have the launcher kill the step. The rank
//!   never exits by itself, and Slurm often drops the line.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;

use bstr::ByteSlice;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

/// The communicator and the code follow.
const MARK: &str = "application called MPI_Abort(";
const TAIL_BYTES: usize = 1024;
/// All that a pipe holds, so that one read empties it.
const READ_BYTES: usize = 64 << 10;

pub struct Relay {
    source: PipeReader,
    launcher: File,
    tail: Vec<u8>,
    is_open: bool,
}

impl Relay {
    /// Puts a pipe in place of `stream`. A file or a terminal stays, so that the rank sees its errors.
    pub fn between(stream: &mut OwnedFd) -> io::Result<Option<Self>> {
        let kind = File::from(stream.try_clone()?).metadata()?.file_type();
        if !kind.is_fifo() && !kind.is_socket() {
            return Ok(None);
        }
        let (source, ranks_end) = io::pipe()?;
        fcntl(&source, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        // It is larger where pages are. A user who has too many pipes gets a smaller one.
        let _ = fcntl(&source, FcntlArg::F_SETPIPE_SZ(READ_BYTES as i32));
        Ok(Some(Self {
            source,
            launcher: std::mem::replace(stream, ranks_end.into()).into(),
            tail: Vec::new(),
            is_open: true,
        }))
    }

    /// Copies what the rank has written.
    pub fn pass_on(&mut self) {
        let mut bytes = vec![0; READ_BYTES];
        let Ok(length) = self.source.read(&mut bytes) else {
            return;
        };
        // A launcher that is gone ends the rank anyway.
        let _ = self.launcher.write_all(&bytes[..length]);
        self.tail.extend_from_slice(&bytes[..length]);
        self.tail
            .drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        self.is_open = length > 0;
    }

    /// The exit status that the rank has asked for, if it has aborted.
    pub fn abort_status(&self) -> Option<i32> {
        let (_, arguments) = self.tail.rsplit_once_str(MARK)?;
        let (_, code) = arguments.split_once_str(")")?.0.rsplit_once_str(", ")?;
        let status = code.to_str().ok()?.parse::<i32>().ok()? & 0xff;
        Some(status.max(1))
    }

    /// `None` once the rank has closed its end.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.is_open.then(|| self.source.as_fd())
    }
}
