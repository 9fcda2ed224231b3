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
        self.open_block.push(line).map_err(cannot_write)?;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::v1;
    use crate::task::Command;

    fn line(number: u32) -> Line {
        let command = Command::Shell(format!("./align data/{number}.fastq").into());
        Line { number, command }
    }

    fn stored(count: u32) -> Lines {
        let mut draft = CatalogDraft::new().unwrap();
        for number in 0..count {
            draft.push(line(number)).unwrap();
        }
        draft.finish().unwrap().lines
    }

    #[test]
    fn a_block_is_stored_as_a_list_of_lines() {
        let list: Vec<v1::catalog::Line> = (0..300).map(|number| line(number).into()).collect();
        let block = stored(300).payload(0).unwrap().contents().unwrap();
        assert_eq!(block, postcard::to_stdvec(&list).unwrap());
    }

    #[test]
    fn one_read_brings_the_blocks_of_a_range_of_lines_but_no_more_than_a_megabyte_or_so() {
        let mut lines = stored(50_000);

        let blocks = lines.blocks_with(1000..=2048).unwrap();
        let firsts: Vec<u32> = blocks.iter().map(|block| block.first).collect();
        assert_eq!(firsts, [0, 1024, 2048]);
        assert_eq!(blocks[2].get(2048), Some(&line(2048)));

        let blocks = lines.blocks_with(0..=49_999).unwrap();
        let bytes: usize = blocks.iter().map(|block| block.memory_size()).sum();
        assert!((1 << 20..2 << 20).contains(&bytes), "{bytes}");
    }
}
