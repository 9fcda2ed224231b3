//! Which results files a run has, and how large they are together.
//!
//! The last summary of a run holds an inventory. While the files still match it, `hqt status` can
//! trust that summary without reading any of them.

use std::io;
use std::path::{Path, PathBuf};

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::journal;
use super::layout::{Doing, RunDir, RunDirError, results_file, results_numbers};
use super::reading::open_for_reading;
use crate::paths::{path, path_bytes};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inventory {
    /// The run's folder in each fallback spool.
    spools: Vec<BString>,
    /// The highest of the files' numbers, which are given out from 0.
    pub highest: Option<u32>,
    bytes: u64,
}

/// A results file that exists.
pub struct Listed {
    pub path: PathBuf,
    pub number: u32,
}

impl Inventory {
    pub fn take(run: &RunDir) -> Result<Self, RunDirError> {
        Self::with_spools(run, &journal::spools(run)?)
    }

    /// Looks into the same folders again, which spares reading the journal.
    pub fn retake(&self, run: &RunDir) -> Result<Self, RunDirError> {
        let mut spools = Vec::new();
        for spool in &self.spools {
            spools.push(path(spool).to_owned());
        }
        Self::with_spools(run, &spools)
    }

    fn with_spools(run: &RunDir, spools: &[PathBuf]) -> Result<Self, RunDirError> {
        let mut highest = None;
        let mut bytes: u64 = 0;
        for file in list_results(run, spools)? {
            highest = highest.max(Some(file.number));
            bytes = bytes.saturating_add(size_of(&file.path).doing("open", &file.path)?);
        }
        Ok(Self {
            spools: spools.iter().map(|spool| path_bytes(spool)).collect(),
            highest,
            bytes,
        })
    }
}

/// Opens the file, since only that makes NFS ask its server.
fn size_of(file: &Path) -> io::Result<u64> {
    Ok(open_for_reading(file)?.metadata()?.len())
}

/// The results files in the run directory and in `spools`. A spool that has been purged has none.
pub fn list_results(run: &RunDir, spools: &[PathBuf]) -> Result<Vec<Listed>, RunDirError> {
    let mut files = Vec::new();
    for folder in std::iter::once(&run.path).chain(spools) {
        let numbers = match results_numbers(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            numbers => numbers.doing("read", folder)?,
        };
        for number in numbers {
            let path = results_file(folder, number);
            files.push(Listed { path, number });
        }
    }
    Ok(files)
}
