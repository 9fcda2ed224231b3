//! A temporary file for output that has been decompressed, and is wanted again later.
//!
//! It only saves work. If it cannot be made, written or read, the output is decompressed again.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

const MAX_BYTES: u64 = 16 << 30;
/// A file in a tmpfs is memory, and counts against a job's limit.
const MAX_BYTES_IN_TMPFS: u64 = 256 << 20;
/// Others use the folder too, so the file takes at most one part in this many of the free space.
const PARTS_OF_FREE_SPACE: u64 = 4;

/// The file has no name, and is made at the first write.
#[derive(Default)]
pub(super) struct Overflow {
    state: State,
    end: u64,
}

#[derive(Default)]
enum State {
    #[default]
    Unused,
    Open {
        file: File,
        room: u64,
    },
    Unavailable,
}

impl Overflow {
    /// Returns where the bytes are, or `None` if there is no room for them.
    pub fn append(&mut self, bytes: &[u8]) -> Option<u64> {
        if let State::Unused = self.state {
            self.state = open().unwrap_or_else(|error| {
                tracing::debug!(%error, "cannot make a temporary file for output");
                State::Unavailable
            });
        }
        let State::Open { file, room } = &mut self.state else {
            return None;
        };
        let offset = self.end;
        if offset + bytes.len() as u64 > *room {
            return None;
        }
        if let Err(error) = file.write_all_at(bytes, offset) {
            tracing::debug!(%error, "cannot write to the temporary file for output");
            *room = offset;
            return None;
        }
        self.end += bytes.len() as u64;
        Some(offset)
    }

    /// Whether `into` could be filled with the bytes at `offset`.
    pub fn read(&self, offset: u64, into: &mut [u8]) -> bool {
        matches!(&self.state, State::Open { file, .. } if file.read_exact_at(into, offset).is_ok())
    }

    /// The next bytes go over those that are here.
    pub fn start_over(&mut self) {
        self.end = 0;
    }

    #[cfg(test)]
    pub fn with_room(room: u64) -> Self {
        let file = tempfile::tempfile().unwrap();
        Self {
            state: State::Open { file, room },
            end: 0,
        }
    }
}

fn open() -> io::Result<State> {
    let file = tempfile::tempfile()?;
    let filesystem = fstatfs(&file)?;
    let block_size = u64::try_from(filesystem.block_size()).unwrap_or(0);
    let free = filesystem.blocks_available().saturating_mul(block_size);
    let most = if filesystem.filesystem_type() == TMPFS_MAGIC {
        MAX_BYTES_IN_TMPFS
    } else {
        MAX_BYTES
    };
    // A write beyond `ulimit -f` would end the process with a signal.
    let (size_limit, _) = getrlimit(Resource::RLIMIT_FSIZE)?;
    let room = most.min(free / PARTS_OF_FREE_SPACE).min(size_limit);
    Ok(State::Open { file, room })
}
