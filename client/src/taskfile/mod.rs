//! Reads what users write: task files, lists of inputs, JSON Lines, tables and option values.

pub mod diagnostic;
mod text;
pub mod values;

mod lists;
mod tables;

pub mod options;

mod pitfalls;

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

/// Reads all of `file`, or of the standard input for `-`, into `builder`.
pub fn read(
    file: &Path,
    format: Option<Format>,
    builder: &mut Builder,
) -> Result<(), TaskFileError> {
    let mut text = TextLines::open(file)?;
    let has_extension = |wanted: &str| {
        file.extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
    };
    match format.unwrap_or(if has_extension("jsonl") || has_extension("ndjson") {
        Format::Jsonl
    } else {
        Format::Lines
    }) {
        _ if builder.takes_entries() => entries::read(&mut text, builder),
        Format::Jsonl => jsonl::read(&mut text, builder),
        Format::Lines => lines::read(&mut text, builder),
    }
}

#[cfg(test)]
mod tests;
