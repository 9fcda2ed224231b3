//! The files of `--table` and `--for NAME=@FILE`, each read once however many groups name it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hqt_core::workload::cells::Cells;
use hqt_core::workload::sweep::Dimension;

use super::diagnostic::Diagnostic;
use super::lists::{self, ListError};
use super::tables;

/// What it hands out shares its values with what it keeps.
#[derive(Default)]
pub struct ValueFiles {
    tables: HashMap<PathBuf, Dimension>,
    lists: HashMap<PathBuf, Cells>,
    /// What the user should know of how they were read.
    pub notes: Vec<String>,
}

impl ValueFiles {
    pub fn table(&mut self, file: &Path) -> Result<Dimension, Diagnostic> {
        read_once(&mut self.tables, file, |file| {
            tables::read(file, &mut self.notes)
        })
    }

    /// The dimension that the value of a `--for` stands for.
    pub fn list(&mut self, option: &[u8]) -> Result<Dimension, ListError> {
        self.notes.extend(lists::note_on(option));
        lists::dimension(option, |file| read_once(&mut self.lists, file, lists::read))
    }
}

fn read_once<T: Clone>(
    known: &mut HashMap<PathBuf, T>,
    file: &Path,
    read: impl FnOnce(&Path) -> Result<T, Diagnostic>,
) -> Result<T, Diagnostic> {
    if let Some(values) = known.get(file) {
        return Ok(values.clone());
    }
    let values = read(file)?;
    known.insert(file.to_owned(), values.clone());
    Ok(values)
}
