//! Copies one stream of one task after another to where it is wanted.

use std::io::{self, Write};

use hqt_core::ids::TaskId;
use hqt_core::rundir::details::{Details, LastAttempt};
use hqt_core::rundir::layout::RunDirError;
use hqt_core::task::Stream;

#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error(transparent)]
    Run(#[from] RunDirError),
    #[error("cannot write the output: {0}")]
    Write(#[from] io::Error),
    /// The details have been given on stderr.
    #[error("some output was left out")]
    Incomplete,
}

pub struct Sink<'a> {
    stream: Stream,
    to: &'a mut dyn Write,
    /// How much of the present attempt's stream has been written.
    written: u64,
}

impl<'a> Sink<'a> {
    pub fn new(stream: Stream, to: &'a mut dyn Write) -> Self {
        Self {
            stream,
            to,
            written: 0,
        }
    }

    pub fn stream(&self) -> Stream {
        self.stream
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// Gets ready for another task, or another attempt.
    pub fn start_over(&mut self) {
        self.written = 0;
    }

    /// Writes what is new of the task's last attempt, up to the first byte that is missing.
    pub fn copy(&mut self, details: &mut Details, task: TaskId) -> Result<(), OutputError> {
        while let Some(bytes) = details.piece_at(task, self.stream, self.written)? {
            self.to.write_all(bytes)?;
            self.written += bytes.len() as u64;
        }
        Ok(())
    }

    pub fn has_all_of(&self, attempt: &LastAttempt) -> bool {
        self.written >= attempt.size(self.stream)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}
