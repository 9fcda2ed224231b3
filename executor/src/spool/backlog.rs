//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Output and results that are waiting on the node to be stored, in chunks of one page each.

use std::collections::HashMap;

use hqt_core::rundir::results::record::{Piece, Record};
use hqt_core::task::{Attempt, Stream};

const CHUNK_BYTES: usize = 256 << 10;
/// Several attempts share a chunk only up to this size, beyond which sharing hardly helps compression.
const SHARED_CHUNK_BYTES: usize = 64 << 10;
/// Roughly what a record takes in memory, with what it points to.
const RECORD_BYTES: usize = 384;
const CHUNK_RECORDS: usize = 2048;

#[derive(Debug, Default)]
pub struct Chunk {
    pub output: Vec<u8>,
    pub records: Vec<Record>,
    /// Whose output comes last.
    last_writer: Option<Attempt>,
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
    fn has_room_for(&self, attempt: Attempt, output: &[u8]) -> bool {
        let is_another_writer =
            !output.is_empty() && self.last_writer.is_some_and(|last| last != attempt);
        let room = if is_another_writer {
            SHARED_CHUNK_BYTES
        } else {
            CHUNK_BYTES
        };
        self.output.len() + output.len() <= room && self.records.len() < CHUNK_RECORDS
    }

    fn push(&mut self, record: Record, output: Vec<u8>) {
        if !output.is_empty() {
            self.last_writer = Some(record.attempt());
        }
        if self.output.is_empty() {
            self.output = output;
        } else {
            self.output.extend(output);
        }
        self.records.push(record);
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
        let mut chunks = Vec::new();
        let mut chunk = Chunk::default();
        for (record, output) in self.records {
            if !chunk.has_room_for(record.attempt(), &output) {
                chunks.push(std::mem::take(&mut chunk));
            }
            chunk.push(record, output);
        }
        if !chunk.records.is_empty() {
            chunks.push(chunk);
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

    #[test]
    fn only_tasks_that_wrote_little_share_a_chunk() {
        let mut backlog = Backlog::default();
        for (task, kibibytes) in (1..).map(TaskId).zip([1, 2, 100, 100, 3, 300]) {
            let output = vec![b'x'; kibibytes << 10];
            backlog.push_output(Attempt { task, number: 0 }, Stream::Stdout, 0, &output);
        }
        let chunks = backlog.into_chunks();
        let kibibytes = Vec::from_iter(chunks.iter().map(|chunk| chunk.output.len() >> 10));
        assert_eq!(kibibytes, [3, 100, 100, 3, 256, 44]);
    }
}
