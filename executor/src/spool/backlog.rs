//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Output and results that are waiting on the node to be stored, in chunks of one page each.

use std::collections::HashMap;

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
    /// Each piece has its bytes beside it.
    records: Vec<(Record, Vec<u8>)>,
    /// Where each stream's last piece is, which grows while others write too.
    last_pieces: HashMap<(Attempt, Stream), usize>,
    weight: usize,
}

impl Chunk {
    fn has_room_for(&self, output: &[u8]) -> bool {
        self.output.len() + output.len() <= CHUNK_BYTES && self.records.len() < CHUNK_RECORDS
    }

    /// Its share of [`Backlog::weight`].
    pub fn weight(&self) -> usize {
        self.output.len() + self.records.iter().map(weight_of).sum::<usize>()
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
        self.records.push((record, Vec::new()));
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
            if let Some(&place) = self.last_pieces.get(&(attempt, stream))
                && let (Record::Piece(piece), output) = &mut self.records[place]
                && piece.offset + u64::from(piece.length) == offset
                && output.len() < CHUNK_BYTES
            {
                let (part, rest) = bytes.split_at(bytes.len().min(CHUNK_BYTES - output.len()));
                output.extend_from_slice(part);
                piece.length += part.len() as u32;
                self.weight += part.len();
                offset += part.len() as u64;
                bytes = rest;
            } else {
                self.last_pieces
                    .insert((attempt, stream), self.records.len());
                self.push(Record::Piece(Piece {
                    attempt,
                    stream,
                    offset,
                    length: 0,
                }));
            }
        }
    }

    /// All of one attempt stands together, so that few tasks share a chunk, and a reader of one
    /// need not decompress the others' output.
    pub fn into_chunks(mut self) -> Vec<Chunk> {
        self.records.sort_by_key(|(record, _)| record.attempt());
        let mut chunks: Vec<Chunk> = Vec::new();
        for (record, output) in self.records {
            match chunks.last_mut() {
                Some(chunk) if chunk.has_room_for(&output) => {
                    chunk.output.extend(output);
                    chunk.records.push(record);
                }
                _ => chunks.push(Chunk {
                    output,
                    records: vec![record],
                }),
            }
        }
        chunks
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

        let chunk = backlog.into_chunks().remove(0);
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
