//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Output and results that are waiting on the node to be stored, in chunks of one page each.

use std::collections::HashMap;
use std::ops::Range;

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

    /// The same, with the pieces of each stream joined. Tasks that write at the same time, a line
    /// at a time, would otherwise cost their readers a record for each line.
    pub fn grouped(self) -> Self {
        // Each record that is kept, and the parts of `output` that it has.
        let mut kept: Vec<(Record, Vec<Range<usize>>)> = Vec::new();
        let mut last_pieces: HashMap<(Attempt, Stream), usize> = HashMap::new();
        let mut is_moved = false;
        let mut end = 0;
        for record in self.records {
            let Record::Piece(piece) = record else {
                kept.push((record, Vec::new()));
                continue;
            };
            let bytes = end..end + piece.length as usize;
            end = bytes.end;

            let stream = (piece.attempt, piece.stream);
            if let Some(&place) = last_pieces.get(&stream)
                && let (Record::Piece(last), parts) = &mut kept[place]
                && last.offset + u64::from(last.length) == piece.offset
            {
                last.length += piece.length;
                parts.push(bytes);
                is_moved = true;
            } else {
                last_pieces.insert(stream, kept.len());
                kept.push((record, Vec::from([bytes])));
            }
        }

        let mut output = self.output;
        if is_moved {
            let mut moved = Vec::with_capacity(output.len());
            for part in kept.iter().flat_map(|(_, parts)| parts) {
                moved.extend_from_slice(&output[part.clone()]);
            }
            output = moved;
        }
        Self {
            output,
            records: kept.into_iter().map(|(record, _)| record).collect(),
        }
    }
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
                Some(Record::Piece(last)) if last.attempt == attempt && last.stream == stream => {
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

        let chunk = backlog.take().remove(0).grouped();
        let mut pieces = Vec::new();
        for record in chunk.records {
            if let Record::Piece(piece) = record {
                pieces.push((piece.attempt.task.0, piece.offset, piece.length));
            }
        }
        assert_eq!(chunk.output, b"abcXY!Z");
        assert_eq!(pieces, [(1, 0, 3), (2, 0, 2), (1, 0, 1), (2, 9, 1)]);
    }
}
