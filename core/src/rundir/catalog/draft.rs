//! Keeps the lines of a task file in a temporary file while it is checked, before the run is
//! touched.

use std::fs::File;
use std::io;

use super::lines::{Lines, OpenBlock, StoredLines};
use crate::ids::RunId;
use crate::rundir::frame_file::{Appender, FrameFile};
use crate::rundir::layout::RunDirError;
use crate::workload::group::Line;

/// A draft's frames belong to no run yet.
const NO_RUN: RunId = RunId(0);

pub struct CatalogDraft {
    file: File,
    appender: Appender,
    open_block: OpenBlock,
    stored: StoredLines,
}

/// Lines that are not in a catalog yet.
pub struct DraftLines {
    pub lines: Lines,
    /// The bytes that they will take there.
    pub size: u64,
}

impl CatalogDraft {
    pub fn new() -> Result<Self, RunDirError> {
        let file = tempfile::tempfile().map_err(cannot_write)?;
        let handle = file.try_clone().map_err(cannot_write)?;
        Ok(Self {
            file,
            appender: Appender::at(handle, NO_RUN, 0).map_err(cannot_write)?,
            open_block: OpenBlock::default(),
            stored: StoredLines::default(),
        })
    }

    pub fn push(&mut self, line: Line) -> Result<(), RunDirError> {
        self.open_block.push(line);
        if self.open_block.is_full() {
            self.close_block()?;
        }
        Ok(())
    }

    fn close_block(&mut self) -> Result<(), RunDirError> {
        let closed = self.open_block.close(&mut self.appender);
        if let Some(block) = closed.map_err(cannot_write)? {
            self.stored.0.push(block);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<DraftLines, RunDirError> {
        self.close_block()?;
        let size = self.appender.end();
        let mut lines = Lines::new(FrameFile::new(self.file, NO_RUN), tempfile::env::temp_dir());
        lines.append(self.stored);
        Ok(DraftLines { lines, size })
    }
}

fn cannot_write(cause: io::Error) -> RunDirError {
    RunDirError::Io {
        action: "write a temporary file (set $TMPDIR to choose where) in",
        path: tempfile::env::temp_dir(),
        cause,
    }
}
