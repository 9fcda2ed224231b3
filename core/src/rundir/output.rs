//! Reads pieces of tasks' output from the results files.
//!
//! The pieces of one page are compressed together, as one frame. Tasks with neighbouring ids ran on
//! different nodes, so reading them in order goes to and fro between the files, and a few frames of
//! each file are kept at hand.

use std::collections::{HashMap, VecDeque};
use std::io;

use super::history::{FileId, History, unless_removed};
use super::layout::{Doing, RunDirError};
use super::results::reader::SpoolReader;

const MAX_CACHED_BYTES: usize = 64 << 20;
const MAX_FRAMES_PER_FILE: usize = 8;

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
}

/// Belongs with one [`History`], whose file ids it uses.
#[derive(Default)]
pub(super) struct FrameCache {
    frames: HashMap<FrameId, Vec<u8>>,
    oldest_first: VecDeque<FrameId>,
    bytes: usize,
}

impl FrameCache {
    /// The bytes of the first of `copies` that is intact.
    pub fn read(
        &mut self,
        history: &History,
        copies: &[StoredPiece],
    ) -> Result<Option<&[u8]>, RunDirError> {
        for piece in copies {
            self.load(history, piece.frame)?;
            if self.cached(piece).is_some() {
                return Ok(self.cached(piece));
            }
        }
        Ok(None)
    }

    fn cached(&self, piece: &StoredPiece) -> Option<&[u8]> {
        let frame = self.frames.get(&piece.frame)?;
        let rest = frame.get(piece.offset_in_frame as usize..)?;
        rest.get(..piece.length as usize)
    }

    /// Puts a frame into the cache, unless it is damaged or gone.
    fn load(&mut self, history: &History, frame: FrameId) -> Result<(), RunDirError> {
        if self.frames.contains_key(&frame) {
            return Ok(());
        }
        let path = history.path_of(frame.file);
        let read = || -> io::Result<Option<Vec<u8>>> {
            match SpoolReader::open(path, history.run.id)?.output(frame.offset)? {
                Some(payload) => Ok(Some(payload.contents()?)),
                None => Ok(None),
            }
        };
        let Some(bytes) = unless_removed(read()).doing("read", path)?.flatten() else {
            return Ok(());
        };

        self.evict(MAX_FRAMES_PER_FILE * history.file_count());
        self.bytes += bytes.len();
        self.oldest_first.push_back(frame);
        self.frames.insert(frame, bytes);
        Ok(())
    }

    fn evict(&mut self, max_frames: usize) {
        while (self.bytes > MAX_CACHED_BYTES || self.frames.len() > max_frames)
            && let Some(oldest) = self.oldest_first.pop_front()
            && let Some(frame) = self.frames.remove(&oldest)
        {
            self.bytes -= frame.len();
        }
    }
}
