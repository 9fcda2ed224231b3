//! The frame, of which every file of a run is a sequence.
//!
//! ```text
//! magic (4) | kind (1) | length (4) | payload's hash (8) | header's hash (4) | payload (zstd)
//! ```
//!
//! The header's hash also covers the run's id and the frame's offset. So a frame is valid in one
//! place only, and neither stale blocks nor a task that prints a run's files can forge one.

use std::cell::RefCell;
use std::io::{self, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
use zstd::bulk::Compressor;

use crate::ids::RunId;

pub const MAGIC: [u8; 4] = *b"\xffHQT";
pub const HEADER_SIZE: usize = 21;
/// The most that a payload holds, before or after compression.
pub const MAX_PAYLOAD: usize = 64 << 20;

/// What a payload holds. Readers skip kinds that they do not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub offset: u64,
    pub kind: Kind,
    pub length: u32,
    payload_hash: u64,
}

/// A compressed payload, ready to be framed at any offset.
#[derive(Clone, Debug)]
pub struct Payload {
    pub kind: Kind,
    pub compressed: Vec<u8>,
}

impl Payload {
    pub fn of_bytes(kind: Kind, bytes: &[u8]) -> io::Result<Self> {
        if bytes.len() > MAX_PAYLOAD / 2 {
            return Err(io::Error::other(format!(
                "a record of {} bytes is too large to store",
                bytes.len()
            )));
        }
        thread_local!(static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default());
        let compress = |compressor: &mut Compressor<'_>| {
            compressor
                .set_compression_level(1)
                .and_then(|()| compressor.compress(bytes))
        };
        Ok(Self {
            kind,
            compressed: COMPRESSOR.with_borrow_mut(compress)?,
        })
    }

    pub fn of(kind: Kind, value: &impl Serialize) -> io::Result<Self> {
        Self::of_bytes(kind, &postcard::to_stdvec(value).map_err(io::Error::other)?)
    }

    pub fn framed_size(&self) -> u64 {
        (HEADER_SIZE + self.compressed.len()) as u64
    }

    /// What goes before this payload in a frame at `offset`.
    pub fn header(&self, run: RunId, offset: u64) -> Vec<u8> {
        let (length, payload_hash) = (self.compressed.len() as u32, xxh3_64(&self.compressed));
        Header {
            offset,
            kind: self.kind,
            length,
            payload_hash,
        }
        .bytes(run)
    }

    /// Appends the frame that holds this payload at `offset`.
    pub fn frame(&self, run: RunId, offset: u64, into: &mut Vec<u8>) {
        into.extend(self.header(run, offset));
        into.extend_from_slice(&self.compressed);
    }

    pub fn bytes(&self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        let decoder = zstd::Decoder::with_buffer(self.compressed.as_slice()).ok()?;
        decoder
            .take(MAX_PAYLOAD as u64)
            .read_to_end(&mut bytes)
            .ok()?;
        Some(bytes)
    }

    pub fn value<T: DeserializeOwned>(&self) -> Option<T> {
        postcard::from_bytes(&self.bytes()?).ok()
    }
}

impl Header {
    fn bytes(&self, run: RunId) -> Vec<u8> {
        let fields = [
            &MAGIC[..],
            &[self.kind.0],
            &self.length.to_le_bytes(),
            &self.payload_hash.to_le_bytes(),
        ]
        .concat();
        let hash =
            xxh3_64_with_seed(&[&fields[..], &self.offset.to_le_bytes()].concat(), run.0) as u32;
        [&fields[..], &hash.to_le_bytes()].concat()
    }

    /// The header that `bytes` starts with, if it is one that was written at `offset` of this run.
    pub fn parse(run: RunId, offset: u64, bytes: &[u8]) -> Option<Self> {
        let (&[kind], rest) = bytes.strip_prefix(&MAGIC)?.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let payload_hash = u64::from_le_bytes(*rest.first_chunk()?);
        let header = Self {
            offset,
            kind: Kind(kind),
            length: u32::from_le_bytes(*length),
            payload_hash,
        };
        (header.length as usize <= MAX_PAYLOAD && bytes.starts_with(&header.bytes(run)))
            .then_some(header)
    }

    /// Where the next frame starts.
    pub fn end(&self) -> u64 {
        self.offset + HEADER_SIZE as u64 + u64::from(self.length)
    }

    /// The payload, if `compressed` is what was written after this header.
    pub fn payload(&self, compressed: Vec<u8>) -> Option<Payload> {
        (xxh3_64(&compressed) == self.payload_hash).then_some(Payload {
            kind: self.kind,
            compressed,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_valid_only_in_its_own_run_and_place() {
        let mut bytes = Vec::new();
        Payload::of_bytes(Kind(7), b"text")
            .unwrap()
            .frame(RunId(1), 40, &mut bytes);
        let header = Header::parse(RunId(1), 40, &bytes).unwrap();
        assert_eq!(
            header
                .payload(bytes[HEADER_SIZE..].to_vec())
                .unwrap()
                .bytes()
                .unwrap(),
            b"text"
        );
        assert_eq!(Header::parse(RunId(2), 40, &bytes), None);
        assert_eq!(Header::parse(RunId(1), 41, &bytes), None);
    }
}
