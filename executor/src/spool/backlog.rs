//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Output and results that are waiting on the node to be stored, in chunks of one page each.

use std::collections::HashSet;

use hqt_core::rundir::results::record::{Piece, Record};
use hqt_core::task::{Attempt, Stream};

const CHUNK_BYTES: usize = 256 << 10;
/// Roughly what a record takes in memory, with what it points to.
const RECORD_BYTES: usize = 384;
const CHUNK_RECORDS: usize = 2048;

#[derive(Debug, Default)]
pub struct Chunk {
    pub output: Vec<u8>,
    pub records: Vec<Record>,
}

#[derive(Debug, Default)]
pub struct Backlog {
    chunks: Vec<Chunk>,
    weight: usize,
}

impl Chunk {
    fn is_full(&self) -> bool {
        self.output.len() >= CHUNK_BYTES || self.records.len() >= CHUNK_RECORDS
    }

    /// Its share of [`Backlog::weight`].
    pub fn weight(&self) -> usize {
        self.output.len() + self.records.iter().map(weight_of).sum::<usize>()
    }
}

/// The same records, with all of one attempt together. Tasks that write at the same time would
/// otherwise share every frame, and cost their readers a record for each line.
pub fn grouped(chunks: Vec<Chunk>) -> Vec<Chunk> {
    let mut records: Vec<(&Record, &[u8])> = Vec::new();
    for chunk in &chunks {
        let mut rest = chunk.output.as_slice();
        for record in &chunk.records {
            let length = match record {
                Record::Piece(piece) => piece.length as usize,
                Record::Started(_) | Record::Ended(_) => 0,
            };
            let (bytes, after) = rest.split_at(length);
            records.push((record, bytes));
            rest = after;
        }
    }
    if !is_interleaved(records.iter().map(|(record, _)| *record)) {
        return chunks;
    }

    records.sort_by_key(|(record, _)| match record {
        Record::Started(start) => (start.attempt, 0),
        Record::Piece(piece) => (piece.attempt, 1 + piece.stream as u8),
        Record::Ended(end) => (end.start.attempt, 3),
    });
    let mut backlog = Backlog::default();
    for (record, bytes) in records {
        match record {
            Record::Piece(piece) => {
                backlog.push_output(piece.attempt, piece.stream, piece.offset, bytes)
            }
            other => backlog.push(other.clone()),
        }
    }
    backlog.take()
}

/// Whether any stream goes on after a piece of another.
fn is_interleaved<'a>(records: impl Iterator<Item = &'a Record>) -> bool {
    let mut seen = HashSet::new();
    let mut last = None;
    for record in records {
        if let Record::Piece(Piece {
            attempt, stream, ..
        }) = record
            && last.replace((attempt, stream)) != Some((attempt, stream))
            && !seen.insert((attempt, stream))
        {
            return true;
        }
    }
    false
}

fn weight_of(record: &Record) -> usize {
    match record {
        Record::Ended(end) => RECORD_BYTES + end.stderr_tail.len(),
        _ => RECORD_BYTES,
    }
}

impl Backlog {
    /// About how much memory it takes.
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn push(&mut self, record: Record) {
        self.weight += weight_of(&record);
        self.open_chunk().records.push(record);
    }

    /// Adds `bytes`, which are at `offset` in the stream.
    pub fn push_output(
        &mut self,
        attempt: Attempt,
        stream: Stream,
        mut offset: u64,
        mut bytes: &[u8],
    ) {
        while !bytes.is_empty() {
            let chunk = self.open_chunk();
            let room = CHUNK_BYTES - chunk.output.len();
            let (part, rest) = bytes.split_at(bytes.len().min(room));
            chunk.output.reserve_exact(room);
            chunk.output.extend_from_slice(part);

            let length = part.len() as u32;
            match chunk.records.last_mut() {
                Some(Record::Piece(last))
                    if (last.attempt, last.stream) == (attempt, stream)
                        && last.offset + u64::from(last.length) == offset =>
                {
                    last.length += length;
                }
                _ => {
                    chunk.records.push(Record::Piece(Piece {
                        attempt,
                        stream,
                        offset,
                        length,
                    }));
                    self.weight += RECORD_BYTES;
                }
            }
            self.weight += part.len();
            offset += u64::from(length);
            bytes = rest;
        }
    }

    pub fn take(&mut self) -> Vec<Chunk> {
        std::mem::take(self).chunks
    }

    fn open_chunk(&mut self) -> &mut Chunk {
        if self.chunks.last().is_none_or(Chunk::is_full) {
            self.chunks.push(Chunk::default());
        }
        let last = self.chunks.len() - 1;
        &mut self.chunks[last]
    }
}

#[cfg(test)]
mod tests {
    use hqt_core::ids::TaskId;

    use super::*;

    #[test]
    fn the_pieces_of_a_stream_are_joined_where_one_continues_the_other() {
        let mut backlog = Backlog::default();
        for (task, stream, offset, text) in [
            (1, Stream::Stdout, 0, "a"),
            (2, Stream::Stdout, 0, "XY"),
            (1, Stream::Stderr, 0, "!"),
            (1, Stream::Stdout, 1, "bc"),
            (2, Stream::Stdout, 9, "Z"),
        ] {
            let task = TaskId(task);
            backlog.push_output(Attempt { task, number: 0 }, stream, offset, text.as_bytes());
        }

        let chunk = grouped(backlog.take()).remove(0);
        let mut pieces = Vec::new();
        for record in chunk.records {
            if let Record::Piece(piece) = record {
                pieces.push((piece.attempt.task.0, piece.offset, piece.length));
            }
        }
        assert_eq!(chunk.output, b"abc!XYZ");
        assert_eq!(pieces, [(1, 0, 3), (1, 0, 1), (2, 0, 2), (2, 9, 1)]);
    }
}
