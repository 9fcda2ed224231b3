//! The environments of added tasks, in frames that any number of records can name.

use std::collections::HashMap;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use super::lines::Lines;
use crate::environment::{Base, Bases, Environment};
use crate::format::frames::Payload;
use crate::format::v2::{self, catalog::ENVIRONMENT};
use crate::rundir::frame_file::Appender;
use crate::rundir::layout::RunDirError;

pub(super) use crate::format::v2::catalog::EnvironmentUse;

/// The environments that one owner has stored.
#[derive(Default)]
pub(super) struct EnvironmentWriter {
    bases: Bases,
    offsets: HashMap<Base, u64>,
}

impl EnvironmentWriter {
    /// Writes the environment's base, unless that is in the file already.
    pub fn store(
        &mut self,
        environment: &Environment,
        file: &mut Appender,
    ) -> io::Result<EnvironmentUse> {
        let shared = self.bases.share(environment);
        let offset = match self.offsets.get(shared.base()) {
            Some(&offset) => offset,
            None => {
                let offset = file.end();
                let entries = shared.base().to_vec();
                let bytes = v2::encode(&v2::catalog::Environment { entries })?;
                keep_private(file)?;
                file.append([&Payload::of_bytes(ENVIRONMENT, &bytes)?])?;
                self.offsets.insert(Arc::clone(shared.base()), offset);
                offset
            }
        };
        let changes = shared.changes().iter().cloned();
        let change = |(place, entry)| v2::catalog::Change { place, entry };
        Ok(EnvironmentUse {
            offset,
            changes: changes.map(change).collect(),
        })
    }
}

/// A whole environment often holds tokens and passwords.
pub(super) fn keep_private(file: &Appender) -> io::Result<()> {
    file.file().set_permissions(Permissions::from_mode(0o600))
}

/// Reads each frame once.
#[derive(Default)]
pub(super) struct EnvironmentReader {
    by_offset: HashMap<u64, Base>,
}

impl EnvironmentReader {
    /// `path` is that of the catalog, which `lines` reads.
    pub fn read(
        &mut self,
        used: &EnvironmentUse,
        lines: &mut Lines,
        path: &Path,
    ) -> Result<Environment, RunDirError> {
        let base = match self.by_offset.get(&used.offset) {
            Some(base) => Arc::clone(base),
            None => {
                let base = read_base(used.offset, lines, path)?;
                self.by_offset.insert(used.offset, Arc::clone(&base));
                base
            }
        };
        let changes = used.changes.iter().cloned();
        let changes = changes.map(|change| (change.place, change.entry));
        Environment::changed(base, changes.collect())
            .ok_or_else(|| RunDirError::Damaged(path.to_owned()))
    }
}

fn read_base(offset: u64, lines: &mut Lines, path: &Path) -> Result<Base, RunDirError> {
    let payload = lines.payload(offset)?;
    if payload.kind != ENVIRONMENT {
        return Err(RunDirError::Damaged(path.to_owned()));
    }
    let decoded = payload.contents().and_then(|bytes| v2::decode(&bytes));
    let stored: v2::catalog::Environment = decoded.map_err(|cause| RunDirError::TooNew {
        path: path.to_owned(),
        cause,
    })?;
    Ok(stored.entries.into())
}
