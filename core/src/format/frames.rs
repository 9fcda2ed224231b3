//! The frame, of which every file of a run is a sequence.
//!
//! ```text
//! magic (4) | kind (1) | length (4) | payload's hash (8) | header's hash (4) | payload (zstd)
//! ```
//!
//! The header's hash also covers the run's id and the frame's offset. So a frame is valid in one
//! place only, and neither stale blocks nor a task that prints a run's files can forge one.
//!
//! The hashes also tell damage from novelty: a frame whose hashes are right is just what some hqt
//! wrote, so if it cannot be decoded, a newer hqt wrote it.

use std::cell::RefCell;
use std::io;

use serde::Serialize;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::get_frame_content_size;

use super::too_new::TooNew;
use crate::ids::RunId;

pub const MAGIC: [u8; 4] = *b"\xffHQT";
pub const HEADER_SIZE: usize = 21;
/// The most that a payload holds, before or after compression.
pub const MAX_PAYLOAD: usize = 64 << 20;

/// What a payload holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u8);

impl Kind {
    /// This kind and those above it are for extras, without which a reader is still right.
    pub const FIRST_SKIPPABLE: Self = Self(128);

    /// Whether a reader that does not know this kind may go on.
    pub fn check_skippable(self) -> Result<(), TooNew> {
        if self.0 >= Self::FIRST_SKIPPABLE.0 {
            Ok(())
        } else {
            Err(TooNew::FrameKind(self.0))
        }
    }
}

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
        let compressed = COMPRESSOR.with_borrow_mut(|compressor| {
            compressor.set_compression_level(1)?;
            compressor.compress(bytes)
        })?;
        Ok(Self { kind, compressed })
    }

    /// Encodes a value of [`v1`](super::v1), by position.
    pub fn of(kind: Kind, value: &impl Serialize) -> io::Result<Self> {
        Self::of_bytes(kind, &postcard::to_stdvec(value).map_err(io::Error::other)?)
    }

    pub fn framed_size(&self) -> u64 {
        (HEADER_SIZE + self.compressed.len()) as u64
    }

    /// What goes before this payload in a frame at `offset`.
    pub fn header(&self, run: RunId, offset: u64) -> Vec<u8> {
        let header = Header {
            offset,
            kind: self.kind,
            length: self.compressed.len() as u32,
            payload_hash: xxh3_64(&self.compressed),
        };
        header.bytes(run)
    }

    /// Appends the frame that holds this payload at `offset`.
    pub fn frame(&self, run: RunId, offset: u64, into: &mut Vec<u8>) {
        into.extend(self.header(run, offset));
        into.extend_from_slice(&self.compressed);
    }

    /// Decompresses the payload. Its hash has been checked, so a failure is not damage.
    pub fn contents(&self) -> Result<Vec<u8>, TooNew> {
        let stated = get_frame_content_size(&self.compressed).map_err(TooNew::contents)?;
        let room = stated.unwrap_or(u64::MAX).min(MAX_PAYLOAD as u64) as usize;
        thread_local!(static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default());
        DECOMPRESSOR
            .with_borrow_mut(|decompressor| decompressor.decompress(&self.compressed, room))
            .map_err(TooNew::contents)
    }

    /// Two versions of zstd can compress the same contents differently.
    pub fn has_contents_of(&self, other: &Self) -> bool {
        if self.compressed == other.compressed {
            return true;
        }
        matches!((self.contents(), other.contents()), (Ok(ours), Ok(theirs)) if ours == theirs)
    }
}

impl Header {
    fn bytes(&self, run: RunId) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HEADER_SIZE + size_of::<u64>());
        bytes.extend(MAGIC);
        bytes.push(self.kind.0);
        bytes.extend(self.length.to_le_bytes());
        bytes.extend(self.payload_hash.to_le_bytes());

        // The offset is hashed, and not stored.
        let stored = bytes.len();
        bytes.extend(self.offset.to_le_bytes());
        let hash = xxh3_64_with_seed(&bytes, run.0) as u32;
        bytes.truncate(stored);
        bytes.extend(hash.to_le_bytes());
        bytes
    }

    /// The header that `bytes` starts with, if it is one that was written at `offset` of this run.
    pub fn parse(run: RunId, offset: u64, bytes: &[u8]) -> Option<Self> {
        let (&[kind], rest) = bytes.strip_prefix(&MAGIC)?.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let header = Self {
            offset,
            kind: Kind(kind),
            length: u32::from_le_bytes(*length),
            payload_hash: u64::from_le_bytes(*rest.first_chunk()?),
        };
        let is_valid =
            header.length as usize <= MAX_PAYLOAD && bytes.starts_with(&header.bytes(run));
        is_valid.then_some(header)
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
        let written = Payload::of_bytes(Kind(7), b"text").unwrap();
        written.frame(RunId(1), 40, &mut bytes);

        let header = Header::parse(RunId(1), 40, &bytes).unwrap();
        let read = header.payload(bytes[HEADER_SIZE..].to_vec()).unwrap();
        assert_eq!(read.contents().unwrap(), b"text");
        assert_eq!(Header::parse(RunId(2), 40, &bytes), None);
        assert_eq!(Header::parse(RunId(1), 41, &bytes), None);
    }

    #[test]
    fn contents_are_compared_whatever_their_compression() {
        let text = "the same few words, ".repeat(50);
        let ours = Payload::of_bytes(Kind(7), text.as_bytes()).unwrap();
        let streamed = Payload {
            kind: Kind(7),
            compressed: zstd::encode_all(text.as_bytes(), 9).unwrap(),
        };
        assert_ne!(ours.compressed, streamed.compressed);
        assert!(ours.has_contents_of(&streamed));
        assert!(!ours.has_contents_of(&Payload::of_bytes(Kind(7), b"others").unwrap()));
    }
}
