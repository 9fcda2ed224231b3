//! The lines of a run, stored in blocks and read a block at a time.

use std::collections::VecDeque;
use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use nix::errno::Errno;

use crate::format::frames::Payload;
use crate::format::too_new::TooNew;
use crate::format::{v1, v2};
use crate::ids::Position;
use crate::rundir::frame_file::{Appender, FrameFile};
use crate::rundir::layout::{CATALOG, Doing, RunDir, RunDirError};
use crate::task::{Attempt, Task};
use crate::workload::Workload;
use crate::workload::group::{Line, LineBlock};

const BLOCK_LINES: usize = 1024;
const BLOCK_BYTES: usize = 128 << 10;
const CACHED_BLOCKS: usize = 48;
const READ_BYTES: usize = 1 << 20;

/// Where a block of lines is stored, and how many it has.
#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub offset: u64,
    pub lines: u32,
}

/// Where the lines of one or more submissions are stored.
#[derive(Clone, Debug, Default)]
pub struct StoredLines(pub(super) Vec<Block>);

/// Gathers lines until there are enough for a block.
#[derive(Default)]
pub(super) struct OpenBlock {
    /// The encoded lines, end to end. A list is stored as its length, followed by just this.
    encoded: Vec<u8>,
    lines: usize,
    text_size: usize,
}

impl OpenBlock {
    pub fn push(&mut self, line: Line) -> io::Result<()> {
        self.lines += 1;
        self.text_size += line.command.text_size();
        postcard::to_io(&v1::catalog::Line::from(line), &mut self.encoded)
            .map_err(io::Error::other)?;
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.lines >= BLOCK_LINES || self.text_size >= BLOCK_BYTES
    }

    /// Writes the lines that have gathered, if any have, and starts the next block.
    pub fn close(&mut self, file: &mut Appender) -> io::Result<Option<Block>> {
        if self.lines == 0 {
            return Ok(None);
        }
        let block = Block {
            offset: file.end(),
            lines: self.lines as u32,
        };
        let mut list = postcard::to_stdvec(&self.lines).map_err(io::Error::other)?;
        list.append(&mut self.encoded);
        file.append([&Payload::of_bytes(v1::catalog::LINES, &list)?])?;
        self.lines = 0;
        self.text_size = 0;
        Ok(Some(block))
    }
}

/// Lines by their index among all of the run's.
pub struct Lines {
    file: FrameFile,
    path: PathBuf,
    /// Each block, with the index that follows its last line.
    blocks: Vec<(Block, u32)>,
    /// The block that was used last comes first.
    cache: VecDeque<LineBlock>,
}

impl Lines {
    pub(super) fn new(file: FrameFile, path: PathBuf) -> Self {
        Self {
            file,
            path,
            blocks: Vec::new(),
            cache: VecDeque::new(),
        }
    }

    /// A reader of the run's catalog, to which no lines have been appended yet.
    pub(in crate::rundir) fn open(run: &RunDir) -> Result<Self, RunDirError> {
        let path = run.file(CATALOG);
        let file = FrameFile::open(&path, run.id).doing("open", &path)?;
        Ok(Self::new(file, path))
    }

    /// Makes more lines readable, after those that are.
    pub fn append(&mut self, stored: StoredLines) {
        self.file.forget_what_was_read();
        let mut end = self.blocks.last().map_or(0, |&(_, end)| end);
        for block in stored.0 {
            end = end.saturating_add(block.lines);
            self.blocks.push((block, end));
        }
    }

    /// Where all of these lines are.
    pub(in crate::rundir) fn stored(&self) -> StoredLines {
        StoredLines(self.blocks.iter().map(|&(block, _)| block).collect())
    }

    pub(super) fn payload(&mut self, offset: u64) -> Result<Payload, RunDirError> {
        let mut read = self.file.payload_at(offset);
        // A new owner may have replaced the file by a copy, and NFS then gives up on the old one.
        let is_stale = |error: &io::Error| error.raw_os_error() == Some(Errno::ESTALE as i32);
        if read.as_ref().is_err_and(is_stale) {
            self.file.reopen(&self.path).doing("open", &self.path)?;
            read = self.file.payload_at(offset);
        }
        read.doing("read", &self.path)?
            .ok_or_else(|| self.damaged())
    }

    fn damaged(&self) -> RunDirError {
        RunDirError::Damaged(self.path.clone())
    }

    /// The blocks that hold these lines, from the first, until they take [`READ_BYTES`] of memory.
    pub fn blocks_with(
        &mut self,
        lines: RangeInclusive<u32>,
    ) -> Result<Vec<LineBlock>, RunDirError> {
        let mut blocks = Vec::new();
        let mut bytes = 0;
        let mut next = *lines.start();
        while lines.contains(&next) && bytes < READ_BYTES {
            let block = self.block_with(next)?;
            next = block.first + block.lines.len() as u32;
            bytes += block.memory_size();
            blocks.push(block);
        }
        Ok(blocks)
    }

    /// The stored block that holds the line with this index. It is read anew each time.
    pub fn block_with(&mut self, line: u32) -> Result<LineBlock, RunDirError> {
        let place = self.blocks.partition_point(|&(_, end)| end <= line);
        let &(block, end) = self.blocks.get(place).ok_or_else(|| self.damaged())?;
        let payload = self.payload(block.offset)?;
        let lines = decode(&payload).doing("read", &self.path)?;
        if lines.len() != block.lines as usize {
            return Err(self.damaged());
        }
        Ok(LineBlock {
            first: end - block.lines,
            lines,
        })
    }

    pub fn get(&mut self, index: u32) -> Result<&Line, RunDirError> {
        let place = self
            .cache
            .iter()
            .position(|block| block.get(index).is_some());
        let block = match place.and_then(|place| self.cache.remove(place)) {
            Some(block) => block,
            None => self.block_with(index)?,
        };
        self.cache.truncate(CACHED_BLOCKS);
        self.cache.push_front(block);
        self.cache[0].get(index).ok_or_else(|| self.damaged())
    }

    /// The hash of each line of `workload`, whose lines must be the first of these.
    pub fn line_hashes(&mut self, workload: &Workload) -> Result<Vec<u64>, RunDirError> {
        let mut hashes = Vec::with_capacity(workload.line_count() as usize);
        for group in &workload.groups {
            for index in group.lines.clone() {
                hashes.push(group.line_hash(self.get(index)?));
            }
        }
        self.cache.clear();
        Ok(hashes)
    }

    /// Attempt number `attempt` at the task at `position`, and the number of its line in the file.
    pub fn task(
        &mut self,
        workload: &Workload,
        position: Position,
        attempt: u32,
    ) -> Result<(Task, u32), RunDirError> {
        let origin = workload.origin(position);
        let line = self.get(origin.line)?;
        let attempt = Attempt {
            task: workload.ids.id(position),
            number: attempt,
        };
        let group = &workload.groups[origin.group];
        Ok((group.task(line, origin, attempt), line.number))
    }
}

/// The lines in a frame. There are none in one that has taken the place of a rolled-back block.
fn decode(payload: &Payload) -> io::Result<Vec<Line>> {
    match payload.kind {
        v1::catalog::LINES => {
            let lines: Vec<v1::catalog::Line> = v1::decode(&payload.contents()?)?;
            Ok(lines.into_iter().map(Line::from).collect())
        }
        v1::catalog::STRETCH
        | v1::catalog::RECORD
        | v2::catalog::RECORD
        | v2::catalog::ENVIRONMENT => Ok(Vec::new()),
        unknown => Err(TooNew::FrameKind(unknown.0).into()),
    }
}
