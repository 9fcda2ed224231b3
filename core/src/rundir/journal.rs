//! The journal: the facts that coordinators establish, as opposed to tasks' own results.

use std::io;
use std::path::PathBuf;

pub use super::entry::Entry;
use super::layout::{Doing, JOURNAL, RunDir, RunDirError};
use crate::format::frames::{Kind, Payload};
use crate::rundir::frame_file::{Appender, FrameFile};

/// A list of [`Entry`]s.
const ENTRIES: Kind = Kind(32);
const ENTRIES_PER_FRAME: usize = 4096;

pub struct Journal {
    appender: Appender,
    path: PathBuf,
}

impl Journal {
    pub fn open(run: &RunDir) -> Result<Self, RunDirError> {
        let path = run.file(JOURNAL);
        Ok(Self {
            appender: Appender::open(&path, run.id).doing("open", &path)?,
            path,
        })
    }

    /// Stores all of `entries` durably, or none.
    pub fn append(&mut self, entries: &[Entry]) -> Result<(), RunDirError> {
        if entries.is_empty() {
            return Ok(());
        }
        let write = |file: &mut Appender| {
            entries
                .chunks(ENTRIES_PER_FRAME)
                .try_for_each(|entries| file.append([&Payload::of(ENTRIES, &entries)?]).map(drop))
        };
        self.appender.commit(write).doing("write", &self.path)
    }
}

/// Shows each entry from `offset` on to `visit`, and returns where to go on from next time.
pub fn read(run: &RunDir, offset: u64, mut visit: impl FnMut(Entry)) -> Result<u64, RunDirError> {
    let path = run.file(JOURNAL);
    let mut read = || {
        let mut file = FrameFile::open(&path, run.id)?;
        let size = file.size()?;
        file.walk(offset..size, |file, header| {
            let entries = file
                .payload(&header)?
                .filter(|payload| payload.kind == ENTRIES)
                .and_then(|payload| payload.value::<Vec<Entry>>());
            entries.into_iter().flatten().for_each(&mut visit);
            Ok(())
        })
    };
    match read() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(offset),
        result => result.doing("read", &path),
    }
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
