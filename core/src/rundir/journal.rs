//! The journal's file: appended to by the run's owner, and read by anyone.

use std::fs::Permissions;
use std::io;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

pub use super::entry::{Entry, Invocation};
use super::error::{Doing, RunDirError};
use super::frame_file::{Appender, FrameFile};
use super::layout::{JOURNAL, RunDir};
use super::owned_file::{OwnedFile, Ownership};
use crate::format::frames::{Header, Payload};
use crate::format::{Format, v1, v2};

const ENTRIES_PER_FRAME: usize = 4096;

pub struct Journal {
    file: OwnedFile,
    format: Format,
}

impl Journal {
    pub(super) fn open(ownership: &Ownership, format: Format) -> Result<Self, RunDirError> {
        let file = OwnedFile::open(JOURNAL, ownership)?;
        Ok(Self { file, format })
    }

    pub(super) fn file(&self) -> &OwnedFile {
        &self.file
    }

    /// Stores all of `entries` durably, or none.
    pub fn append(&mut self, entries: &[Entry]) -> Result<(), RunDirError> {
        if entries.is_empty() {
            return Ok(());
        }
        let write = |file: &mut Appender| {
            if entries.iter().any(Entry::is_private) {
                file.file().set_permissions(Permissions::from_mode(0o600))?;
            }
            for entries in entries.chunks(ENTRIES_PER_FRAME) {
                let payload = match self.format {
                    Format::V1 => encode_v1(entries)?,
                    Format::V2 => encode_v2(entries)?,
                };
                file.append([&payload])?;
            }
            Ok(())
        };
        self.file.commit(write)
    }
}

/// Format 1 is written only by a cancel of a queued run, which needs nothing but decisions.
fn encode_v1(entries: &[Entry]) -> io::Result<Payload> {
    let mut decisions = Vec::new();
    for entry in entries {
        if let Entry::Decided(decision) = entry {
            decisions.push(v1::journal::Entry::Decided(decision.clone().into()));
        }
    }
    Payload::of(v1::journal::ENTRIES, &decisions)
}

fn encode_v2(entries: &[Entry]) -> io::Result<Payload> {
    let frame = v2::journal::Entries {
        features: v2::Features::default(),
        entries: entries.iter().cloned().map(Into::into).collect(),
    };
    Payload::of_bytes(v2::journal::ENTRIES, &v2::encode(&frame)?)
}

/// The entries of one frame. A damaged frame has none.
fn entries_in(file: &mut FrameFile, header: &Header) -> io::Result<Vec<Entry>> {
    let Some(payload) = file.payload(header)? else {
        tracing::debug!(offset = header.offset, "a frame of the journal is damaged");
        return Ok(Vec::new());
    };
    match payload.kind {
        v1::journal::ENTRIES => {
            let entries: Vec<v1::journal::Entry> = v1::decode(&payload.contents()?)?;
            Ok(entries.into_iter().map(Entry::from).collect())
        }
        v2::journal::ENTRIES => {
            let frame: v2::journal::Entries = v2::decode_checked(&payload.contents()?)?;
            Ok(frame.entries.into_iter().map(Entry::from).collect())
        }
        unknown => {
            unknown.check_skippable()?;
            Ok(Vec::new())
        }
    }
}

/// Shows each entry from `offset` on to `visit`, and returns where to go on from next time.
pub fn read(run: &RunDir, offset: u64, mut visit: impl FnMut(Entry)) -> Result<u64, RunDirError> {
    read_frames(run, offset..u64::MAX, |entries, _| {
        for entry in entries {
            visit(entry);
        }
    })
}

/// Shows the entries of each frame within `bytes` to `visit`, and returns where the last one ends.
pub(super) fn read_frames(
    run: &RunDir,
    bytes: Range<u64>,
    mut visit: impl FnMut(Vec<Entry>, &Header),
) -> Result<u64, RunDirError> {
    let path = run.file(JOURNAL);
    let mut file = match FrameFile::open(&path, run.id) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(bytes.start),
        opened => opened.doing("read", &path)?,
    };
    let size = file.size().doing("read", &path)?;
    let walked = file.walk(bytes.start..bytes.end.min(size), |file, header| {
        visit(entries_in(file, &header)?, &header);
        Ok(())
    });
    walked.doing("read", &path)
}

/// The fallback spools that the run has ever had.
pub fn spools(run: &RunDir) -> Result<Vec<PathBuf>, RunDirError> {
    let mut spools = Vec::new();
    read(run, 0, |entry| {
        if let Entry::Spool(folder) = entry {
            spools.push(crate::paths::path(&folder).to_owned());
        }
    })?;
    Ok(spools)
}

/// How a user last started or continued the run. Version 0.1 did not record that.
pub fn last_invocation(run: &RunDir) -> Result<Option<Invocation>, RunDirError> {
    let mut last = None;
    read(run, 0, |entry| {
        if let Entry::Invoked(invocation) = entry {
            last = Some(invocation);
        }
    })?;
    Ok(last)
}
