//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Output and results that are waiting on the node to be stored, in chunks of one page each.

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
