//! Reads what users write: task files, lists of inputs, JSON Lines, tables and option values.

pub mod diagnostic;
pub mod text;
pub mod values;

mod lists;
mod patterns;
pub mod syntax;
mod tables;

pub mod value_files;

pub mod options;

mod kinds;

mod effects;
pub mod spec;

mod commands;
mod option_block;
mod pitfalls;
mod scopes;
mod script;

pub mod builder;

mod entries;
mod jsonl;
mod lines;

use std::path::Path;

use self::builder::Builder;
use self::diagnostic::TaskFileError;
use self::text::TextLines;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Lines,
    Jsonl,
}

impl Format {
    fn by_name(file: &Path) -> Self {
        let extension = file.extension().unwrap_or_default();
        if extension.eq_ignore_ascii_case("jsonl") || extension.eq_ignore_ascii_case("ndjson") {
            Self::Jsonl
        } else {
            Self::Lines
        }
    }
}

/// Reads all of `file`, or of the standard input for `-`, into `builder`.
pub fn read(
    file: &Path,
    format: Option<Format>,
    builder: &mut Builder,
) -> Result<(), TaskFileError> {
    let mut text = TextLines::open(file)?;
    if builder.takes_entries() {
        return entries::read(&mut text, builder);
    }
    match format.unwrap_or_else(|| Format::by_name(file)) {
        Format::Jsonl => jsonl::read(&mut text, builder),
        Format::Lines => lines::read(&mut text, builder),
    }
}

#[cfg(test)]
mod tests;
