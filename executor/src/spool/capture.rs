//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Applies `--max-output` to one stream: its start is passed on, and its end is held back.

use std::borrow::Cow;
use std::collections::VecDeque;

use hqt_core::rundir::results::record::Tally;

/// The end is held in memory for each stream of each running task, so it has a bound of its own.
const MAX_END: u64 = 64 << 10;
const STDERR_TAIL: usize = 1024;

#[derive(Debug)]
pub struct Capture {
    start_size: u64,
    end_size: usize,
    /// How many bytes the task has written.
    seen: u64,
    /// The latest bytes: enough for the stream's end, and for the tail of a failure's stderr.
    recent: VecDeque<u8>,
}

/// Bytes to store, and their offset in the stored stream.
pub struct Part<'a> {
    pub offset: u64,
    pub bytes: Cow<'a, [u8]>,
}

impl Capture {
    pub fn new(limit: Option<u64>) -> Self {
        let end_size = limit.map_or(0, |limit| (limit / 2).min(MAX_END));
        Self {
            start_size: limit.map_or(u64::MAX, |limit| limit - end_size),
            end_size: end_size as usize,
            seen: 0,
            recent: VecDeque::new(),
        }
    }

    /// Takes the next bytes of the stream, and returns those that belong to its start.
    pub fn admit<'a>(&mut self, bytes: &'a [u8]) -> Part<'a> {
        let offset = self.seen;
        self.seen += bytes.len() as u64;
        self.remember(bytes);

        let room = self.start_size.saturating_sub(offset);
        let length = room.min(bytes.len() as u64) as usize;
        let bytes = Cow::Borrowed(&bytes[..length]);
        Part { offset, bytes }
    }

    fn remember(&mut self, bytes: &[u8]) {
        let capacity = self.end_size.max(STDERR_TAIL);
        let newest = &bytes[bytes.len().saturating_sub(capacity)..];
        let excess = (self.recent.len() + newest.len()).saturating_sub(capacity);
        self.recent.drain(..excess);
        self.recent.extend(newest);
    }

    /// The bytes that are still to be stored once the stream has ended.
    pub fn held_back(&self) -> Part<'static> {
        let past_start = self.seen.saturating_sub(self.start_size);
        let length = past_start.min(self.end_size as u64) as usize;
        Part {
            offset: self.start_size,
            bytes: Cow::Owned(self.last(length)),
        }
    }

    pub fn tally(&self) -> Tally {
        let kept = self
            .seen
            .min(self.start_size.saturating_add(self.end_size as u64));
        Tally {
            kept,
            dropped: self.seen - kept,
        }
    }

    pub fn stderr_tail(&self) -> Vec<u8> {
        self.last(STDERR_TAIL)
    }

    fn last(&self, count: usize) -> Vec<u8> {
        self.recent
            .range(self.recent.len().saturating_sub(count)..)
            .copied()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_start_and_the_end_are_kept_however_the_stream_is_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let stream: Vec<u8> = (0..random.usize(..6000)).map(|_| random.u8(..)).collect();
            let limit = random.usize(..5000);
            let mut capture = Capture::new(Some(limit as u64));
            let mut kept = Vec::new();
            for part in stream.chunks(random.usize(1..3000)) {
                kept.extend_from_slice(&capture.admit(part).bytes);
            }
            kept.extend_from_slice(&capture.held_back().bytes);
            let expected = match stream.len().checked_sub(limit) {
                Some(_) => [
                    &stream[..limit - limit / 2],
                    &stream[stream.len() - limit / 2..],
                ]
                .concat(),
                None => stream.clone(),
            };
            assert_eq!(kept, expected);
            assert_eq!(
                capture.tally(),
                Tally {
                    kept: kept.len() as u64,
                    dropped: (stream.len() - kept.len()) as u64
                }
            );
        }
    }
}
