//! A file of frames that only the run's owner appends to: the catalog, or the journal.

use std::fmt;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::error::{Doing, RunDirError};
use super::frame_file::{Appender, open_for_writing};
use super::layout::RunDir;

/// Tells whether this process still owns a run.
#[derive(Clone)]
pub(super) struct Ownership {
    pub run: RunDir,
    still_holds: Arc<dyn Fn() -> bool + Send + Sync>,
}

impl Ownership {
    pub fn new(run: &RunDir, still_holds: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self {
            run: run.clone(),
            still_holds: Arc::new(still_holds),
        }
    }

    pub fn check(&self) -> Result<(), RunDirError> {
        if (self.still_holds)() {
            Ok(())
        } else {
            Err(RunDirError::Superseded(self.run.path.clone()))
        }
    }
}

impl fmt::Debug for Ownership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ownership").field(&self.run).finish()
    }
}

/// It is opened once, and never again by name: after a takeover, the name is the successor's file.
pub(super) struct OwnedFile {
    appender: Appender,
    path: PathBuf,
    ownership: Ownership,
}

impl OwnedFile {
    /// Goes on after the last whole frame of the file `name`, which is created if need be.
    pub fn open(name: &str, ownership: &Ownership) -> Result<Self, RunDirError> {
        let path = ownership.run.file(name);
        let file = open_for_writing(&path).doing("create", &path)?;
        // If this is a successor's file, the claim is gone by now.
        ownership.check()?;

        let appender = Appender::after_last_frame(file, ownership.run.id).doing("open", &path)?;
        Ok(Self {
            appender,
            path,
            ownership: ownership.clone(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&self) -> &File {
        self.appender.file()
    }

    /// Runs `write` and syncs. After `Ok`, every later owner of the run reads what was written.
    pub fn commit<T>(
        &mut self,
        write: impl FnOnce(&mut Appender) -> io::Result<T>,
    ) -> Result<T, RunDirError> {
        let written = self.appender.commit(write);
        // A successor reads the file only after it has claimed the run.
        self.ownership.check()?;
        written.doing("write", &self.path)
    }
}
