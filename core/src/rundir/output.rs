//! Copies an attempt's output out of the executors' files.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Write};

use super::details::{LastAttempt, Stored};
use super::history::{FileId, History};
use crate::rundir::results::reader::SpoolReader;
use crate::task::Stream;

/// Neighbouring tasks ran on different nodes, so a frame of each is kept at hand, up to this size.
const CACHE_BYTES: usize = 64 << 20;
const CACHED_PER_FILE: usize = 8;

#[derive(Default)]
pub struct OutputReader {
    frames: HashMap<(FileId, u64), Vec<u8>>,
    oldest_first: VecDeque<(FileId, u64)>,
    cached_bytes: usize,
}

impl OutputReader {
    /// Writes a stream from `offset` up to the first byte that is missing, and returns where that is.
    pub fn copy(
        &mut self,
        history: &History,
        attempt: &LastAttempt,
        stream: Stream,
        mut offset: u64,
        to: &mut dyn Write,
    ) -> io::Result<u64> {
        let is_ahead =
            |stored: &&Stored| stored.piece.stream == stream && stored.piece.offset >= offset;
        let mut pieces: Vec<&Stored> = attempt.pieces.iter().filter(is_ahead).collect();
        pieces.sort_by_key(|stored| stored.piece.offset);
        // A write that failed in one spool and was made again in the next can leave a piece twice.
        for stored in pieces {
            if stored.piece.offset == offset
                && let Some(bytes) = self.bytes(history, stored)
            {
                to.write_all(bytes)?;
                offset += bytes.len() as u64;
            }
        }
        Ok(offset)
    }

    fn bytes(&mut self, history: &History, stored: &Stored) -> Option<&[u8]> {
        let key = (stored.file, stored.frame);
        if !self.frames.contains_key(&key) {
            let mut reader =
                SpoolReader::open(&history.files.get(stored.file)?.path, history.run.id).ok()?;
            let frame = reader.output(stored.frame).ok()??.bytes()?;
            while self.cached_bytes > CACHE_BYTES
                || self.frames.len() > CACHED_PER_FILE * history.files.len()
            {
                self.cached_bytes -= self.frames.remove(&self.oldest_first.pop_front()?)?.len();
            }
            self.cached_bytes += frame.len();
            self.oldest_first.push_back(key);
            self.frames.insert(key, frame);
        }
        self.frames
            .get(&key)?
            .get(stored.skip as usize..)?
            .get(..stored.piece.length as usize)
    }
}
