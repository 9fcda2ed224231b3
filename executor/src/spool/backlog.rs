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
    /// Its share of [`Backlog::weight`].
    pub fn weight(&self) -> usize {
        self.output.len() + self.records.iter().map(weight_of).sum::<usize>()
    }
}

fn weight_of(record: &Record) -> usize {
    RECORD_BYTES
        + if let Record::Ended(end) = record {
            end.stderr_tail.len()
        } else {
            0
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
            let (now, later) = bytes.split_at(bytes.len().min(CHUNK_BYTES - chunk.output.len()));
            chunk.output.reserve_exact(CHUNK_BYTES - chunk.output.len());
            chunk.output.extend_from_slice(now);
            match chunk.records.last_mut() {
                Some(Record::Piece(last)) if (last.attempt, last.stream) == (attempt, stream) => {
                    last.length += now.len() as u32
                }
                _ => {
                    chunk.records.push(Record::Piece(Piece {
                        attempt,
                        stream,
                        offset,
                        length: now.len() as u32,
                    }));
                    self.weight += RECORD_BYTES;
                }
            }
            self.weight += now.len();
            (offset, bytes) = (offset + now.len() as u64, later);
        }
    }

    pub fn take(&mut self) -> Vec<Chunk> {
        std::mem::take(self).chunks
    }

    fn open_chunk(&mut self) -> &mut Chunk {
        if self.chunks.last().is_none_or(|last| {
            last.output.len() >= CHUNK_BYTES || last.records.len() >= CHUNK_RECORDS
        }) {
            self.chunks.push(Chunk::default());
        }
        let last = self.chunks.len() - 1;
        &mut self.chunks[last]
    }
}
