//! Copies one stream of one task after another to where it is wanted.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};

use bstr::BString;
use hqt_core::ids::TaskId;
use hqt_core::paths::path;
use hqt_core::rundir::details::{Details, LastAttempt, Output};
use hqt_core::rundir::layout::RunDirError;
use hqt_core::task::Stream;
use hqt_core::workload::Workload;

use super::tagged::Tagged;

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
    to: Tagged<'a>,
    /// How much of the present attempt's stream has been written.
    written: u64,
    unreadable: Option<(BString, io::Error)>,
}

/// The file of `--stdout` or `--stderr` that the task's last attempt has written to, if it has.
pub fn own_file(
    details: &Details,
    workload: &Workload,
    task: TaskId,
    stream: Stream,
) -> Option<BString> {
    let Output::Of(attempt) = details.output(task) else {
        return None;
    };
    let end = attempt.end.as_ref();
    let has_not_run = end.is_some_and(|end| end.usage.wall_micros == 0);
    if has_not_run {
        return None;
    }
    workload.file_of(task, stream, details.run_id(), &attempt.node)
}

impl<'a> Sink<'a> {
    pub fn new(stream: Stream, to: &'a mut dyn Write) -> Self {
        Self {
            stream,
            to: Tagged::new(to),
            written: 0,
            unreadable: None,
        }
    }

    pub fn stream(&self) -> Stream {
        self.stream
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// What is copied from now on has this tag.
    pub fn set_tag(&mut self, tag: String) -> io::Result<()> {
        self.to.tag = Some(tag);
        self.end_line()
    }

    pub fn end_line(&mut self) -> io::Result<()> {
        self.to.end_line()
    }

    /// Leaves out all but about the last `bytes` of what [`copy`](Self::copy) would write.
    pub fn skip_to_end(
        &mut self,
        details: &Details,
        workload: &Workload,
        task: TaskId,
        bytes: u64,
    ) {
        if let Some(file) = own_file(details, workload, task, self.stream) {
            self.written = path(&file)
                .metadata()
                .map_or(0, |it| it.len().saturating_sub(bytes));
        } else if let Output::Of(attempt) = details.output(task) {
            self.written = attempt.start_of_end(self.stream, bytes);
        }
    }

    /// Gets ready for another task, or another attempt.
    pub fn start_over(&mut self) {
        self.written = 0;
        self.unreadable = None;
    }

    /// Writes what is new of the task's last attempt, up to the first byte that is missing.
    pub fn copy(
        &mut self,
        details: &mut Details,
        workload: &Workload,
        task: TaskId,
    ) -> Result<(), OutputError> {
        if let Some(file) = own_file(details, workload, task, self.stream) {
            return Ok(self.copy_file(file)?);
        }
        while let Some(bytes) = details.piece_at(task, self.stream, self.written)? {
            self.to.write_all(bytes)?;
            self.written += bytes.len() as u64;
        }
        Ok(())
    }

    /// The file is the user's, so it is shown as it is now.
    fn copy_file(&mut self, file: BString) -> io::Result<()> {
        let offset = self.written;
        let open = || {
            if !path(&file).metadata()?.is_file() {
                return Ok(None);
            }
            let mut opened = File::open(path(&file))?;
            opened.seek(SeekFrom::Start(offset))?;
            Ok(Some(opened))
        };
        self.unreadable = None;
        match open() {
            Ok(Some(mut opened)) => self.written += io::copy(&mut opened, &mut self.to)?,
            Ok(None) => {}
            Err(error) => self.unreadable = Some((file, error)),
        }
        Ok(())
    }

    /// The task's own file for this stream, if that could not be read.
    pub fn unreadable(&self) -> Option<&(BString, io::Error)> {
        self.unreadable.as_ref()
    }

    pub fn has_all_of(&self, attempt: &LastAttempt) -> bool {
        self.written >= attempt.size(self.stream)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}
