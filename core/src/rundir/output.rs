//! Reads pieces of tasks' output from the results files.
//!
//! The pieces of one page are compressed together, as one frame. Tasks with neighbouring ids ran on
//! different nodes, so reading them in order goes to and fro between the files, and a few frames of
//! each file are kept at hand.
//!
//! Tasks that ran at the same time on one node share their frames, and each would have all of those
//! decompressed again. So a frame that a later task needs stays in memory while there is room, and
//! then goes to an [`Overflow`].

use std::collections::{HashMap, VecDeque};
use std::io;
use std::ops::Range;

use super::history::{FileId, History, unless_removed};
use super::layout::{Doing, RunDirError};
use super::overflow::Overflow;
use super::results::reader::SpoolReader;
use crate::ids::TaskId;

const MAX_CACHED_BYTES: usize = 64 << 20;
const MAX_FRAMES_PER_FILE: usize = 8;
/// Up to this, a frame that is still needed stays in memory however many others there are.
const MAX_WAITING_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FrameId {
    pub file: FileId,
    pub offset: u64,
}

/// A piece of a stream, and where it is stored.
#[derive(Clone, Copy, Debug)]
pub(super) struct StoredPiece {
    pub offset_in_stream: u64,
    pub length: u32,
    pub frame: FrameId,
    pub offset_in_frame: u32,
    /// The last of the wanted tasks that has a piece in the frame.
    pub last_in_frame: TaskId,
}

/// Belongs with one [`History`], whose file ids it uses. It works best if tasks are read in order.
#[derive(Default)]
pub(super) struct FrameCache {
    frames: HashMap<FrameId, Frame>,
    oldest_first: VecDeque<FrameId>,
    bytes: usize,

    overflow: Overflow,
    /// Which bytes of the overflow each frame in it has.
    set_aside: HashMap<FrameId, Range<u64>>,
    /// The last task that needs the first frame in the overflow.
    overflow_needed_by: TaskId,
    /// The last piece that was read from the overflow.
    piece: Vec<u8>,
    #[cfg(test)]
    pub decompressions: usize,
}

struct Frame {
    bytes: Vec<u8>,
    last_task: TaskId,
}

impl FrameCache {
    /// The bytes of the first of `copies` that is intact. They are of the output of `task`.
    pub fn read(
        &mut self,
        history: &History,
        task: TaskId,
        copies: &[StoredPiece],
    ) -> Result<Option<&[u8]>, RunDirError> {
        for piece in copies {
            if !self.frames.contains_key(&piece.frame) {
                if self.read_from_overflow(piece) {
                    return Ok(Some(&self.piece));
                }
                self.load(history, task, piece)?;
            }
            if self.cached(piece).is_some() {
                return Ok(self.cached(piece));
            }
        }
        Ok(None)
    }

    fn cached(&self, piece: &StoredPiece) -> Option<&[u8]> {
        let frame = self.frames.get(&piece.frame)?;
        let rest = frame.bytes.get(piece.offset_in_frame as usize..)?;
        rest.get(..piece.length as usize)
    }

    fn read_from_overflow(&mut self, piece: &StoredPiece) -> bool {
        let Some(frame) = self.set_aside.get(&piece.frame) else {
            return false;
        };
        let offset = frame.start + u64::from(piece.offset_in_frame);
        if offset + u64::from(piece.length) > frame.end {
            return false;
        }
        self.piece.resize(piece.length as usize, 0);
        self.overflow.read(offset, &mut self.piece)
    }

    /// Puts the piece's frame into the cache, unless it is damaged or gone.
    fn load(
        &mut self,
        history: &History,
        task: TaskId,
        piece: &StoredPiece,
    ) -> Result<(), RunDirError> {
        let path = history.path_of(piece.frame.file);
        let read = || -> io::Result<Option<Vec<u8>>> {
            match SpoolReader::open(path, history.run.id)?.output(piece.frame.offset)? {
                Some(payload) => Ok(Some(payload.contents()?)),
                None => Ok(None),
            }
        };
        let Some(bytes) = unless_removed(read()).doing("read", path)?.flatten() else {
            return Ok(());
        };
        #[cfg(test)]
        {
            self.decompressions += 1;
        }

        self.evict(MAX_FRAMES_PER_FILE * history.file_count(), task);
        self.bytes += bytes.capacity();
        self.oldest_first.push_back(piece.frame);
        let last_task = piece.last_in_frame;
        self.frames.insert(piece.frame, Frame { bytes, last_task });
        Ok(())
    }

    /// Makes room while `task` is being read.
    fn evict(&mut self, max_frames: usize, task: TaskId) {
        while (self.bytes > MAX_CACHED_BYTES || self.frames.len() > max_frames)
            && let Some(&oldest) = self.oldest_first.front()
        {
            let is_needed = self
                .frames
                .get(&oldest)
                .is_some_and(|frame| frame.last_task > task);
            if is_needed && self.bytes <= MAX_WAITING_BYTES {
                return;
            }
            self.oldest_first.pop_front();
            if let Some(frame) = self.frames.remove(&oldest) {
                self.bytes -= frame.bytes.capacity();
                if is_needed {
                    self.put_aside(oldest, &frame, task);
                }
            }
        }
    }

    /// A full overflow is kept for as long as its first frame is needed. To replace what it has
    /// would only push out each frame just before its next use.
    fn put_aside(&mut self, id: FrameId, frame: &Frame, task: TaskId) {
        let mut offset = self.overflow.append(&frame.bytes);
        if offset.is_none() && self.overflow_needed_by < task {
            self.set_aside.clear();
            self.overflow.start_over();
            offset = self.overflow.append(&frame.bytes);
        }
        let Some(offset) = offset else {
            return;
        };
        if self.set_aside.is_empty() {
            self.overflow_needed_by = frame.last_task;
        }
        self.set_aside
            .insert(id, offset..offset + frame.bytes.len() as u64);
    }

    #[cfg(test)]
    pub fn with_overflow(overflow: Overflow) -> Self {
        Self {
            overflow,
            ..Self::default()
        }
    }
}
