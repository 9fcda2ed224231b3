//! A reader's place in one file, and the index that it learns on its way.
//!
//! The journal has no index, and a results file has none until its writer closes it. With one that
//! is learned, a reader that turns from some tasks to others reads again only what mentions those.

use std::io;
use std::ops::{Range, RangeInclusive};
use std::path::Path;

use crate::format::frames::Header;
use crate::ids::{IdSet, RunId, TaskId};
use crate::rundir::frame_file::FrameFile;
use crate::rundir::results::index::Index;

#[derive(Default)]
pub(super) struct Bookmark {
    /// The last frame that has been read, or passed over, for the tasks that are wanted now.
    pub last_read: Option<Header>,
    /// Covers the file from its start up to `last_indexed`.
    index: Index,
    last_indexed: Option<Header>,
}

impl Bookmark {
    /// Where the frames begin that have not been read.
    pub fn offset(&self) -> u64 {
        self.last_read.map_or(0, |frame| frame.end())
    }

    /// Moves on to the next frame of the file, which mentions no tasks but these.
    pub fn pass(&mut self, frame: &Header, tasks: impl Iterator<Item = RangeInclusive<TaskId>>) {
        if self.last_read == self.last_indexed {
            let around = |all: RangeInclusive<TaskId>, next: RangeInclusive<TaskId>| {
                *all.start().min(next.start())..=*all.end().max(next.end())
            };
            if let Some(tasks) = tasks.reduce(around) {
                self.index.add_span(frame.offset..frame.end(), tasks);
            }
            self.last_indexed = Some(*frame);
        }
        self.last_read = Some(*frame);
    }

    /// From the start of the file, passes over all that is indexed, and returns the parts of that
    /// which have to be read for `wanted`.
    pub fn skip_ahead(
        &mut self,
        path: &Path,
        run: RunId,
        wanted: &IdSet,
    ) -> io::Result<Vec<Range<u64>>> {
        let (None, Some(last_indexed)) = (self.last_read, self.last_indexed) else {
            return Ok(Vec::new());
        };
        if !is_still_there(&last_indexed, path, run)? {
            *self = Self::default();
        }
        self.last_read = self.last_indexed;
        Ok(self.index.parts_for(wanted))
    }
}

/// False if the frame's writer has taken it back, or the file has been removed.
pub(super) fn is_still_there(frame: &Header, path: &Path, run: RunId) -> io::Result<bool> {
    let mut frames = match FrameFile::open(path, run) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        opened => opened?,
    };
    let end = frame.end().min(frames.size()?);
    Ok(frames.find(frame.offset..end)? == Some(*frame))
}
