//! Learns that a rank has called `MPI_Abort`, from its errors on their way to the launcher.
//!
//! MPICH and its relatives print a line, and then have the launcher kill the step. The rank never exits
//! by itself, and Slurm often drops the line.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bstr::ByteSlice;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

/// The communicator and the code follow.
const MARK: &str = "application called MPI_Abort(";
const TAIL_BYTES: usize = 1024;
/// All that a pipe holds, so that one read empties it.
const READ_BYTES: usize = 64 << 10;

pub struct AbortWatch {
    source: PipeReader,
    launcher: File,
    tail: Vec<u8>,
}

impl AbortWatch {
    /// Puts a pipe in place of `errors`.
    pub fn between(errors: &mut OwnedFd) -> io::Result<Self> {
        let (source, ranks_end) = io::pipe()?;
        fcntl(&source, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self {
            source,
            launcher: std::mem::replace(errors, ranks_end.into()).into(),
            tail: Vec::new(),
        })
    }

    /// Copies what the rank has written. Returns false once it has closed its end.
    pub fn pass_on(&mut self) -> bool {
        let mut bytes = vec![0; READ_BYTES];
        let Ok(length) = self.source.read(&mut bytes) else {
            return true;
        };
        // A launcher that is gone ends the rank anyway.
        let _ = self.launcher.write_all(&bytes[..length]);
        self.tail.extend_from_slice(&bytes[..length]);
        self.tail
            .drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        length > 0
    }

    /// The exit status that the rank has asked for, if it has aborted.
    pub fn status(&self) -> Option<i32> {
        let (_, arguments) = self.tail.rsplit_once_str(MARK)?;
        let (_, code) = arguments.split_once_str(")")?.0.rsplit_once_str(", ")?;
        let status = code.to_str().ok()?.parse::<i32>().ok()? & 0xff;
        Some(status.max(1))
    }
}

impl AsFd for AbortWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.source.as_fd()
    }
}
