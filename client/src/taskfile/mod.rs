//! Reads what users write: task files, lists of inputs, JSON Lines, other tools' files, tables and option values.

pub mod diagnostic;
pub mod text;
pub mod values;

mod lists;
pub mod patterns;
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

mod disbatch;
pub mod entries;
mod hyperqueue;
pub mod jsonl;
mod lines;

use std::path::Path;

use bstr::ByteSlice;

use self::builder::Builder;
use self::diagnostic::{Diagnostic, TaskFileError};
use self::text::TextLines;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Lines,
    Jsonl,
    Disbatch,
    Hyperqueue,
}

impl Format {
    /// JSON Lines is known by the file's name, and the others by what they hold.
    fn of(file: &Path, text: &mut TextLines, builder: &mut Builder) -> Result<Self, Diagnostic> {
        let extension = file.extension().unwrap_or_default();
        if extension.eq_ignore_ascii_case("jsonl") || extension.eq_ignore_ascii_case("ndjson") {
            return Ok(Self::Jsonl);
        }
        let mut starts_as_toml = None;
        let mut has_tasks_of_toml = false;
        let mut has_directive = false;
        let mut has_options = false;
        let mut of_disbatch = None;
        text.look_ahead(|_, line| {
            let line = line.trim_ascii();
            if line.starts_with(b"#") {
                has_directive |= line.starts_with(b"#DISBATCH");
                has_options |= line.starts_with(b"#HQ");
            } else if !line.is_empty() {
                has_tasks_of_toml |= opens_task_in_toml(line);
                starts_as_toml.get_or_insert_with(|| {
                    line.starts_with(b"```") || line.to_str_lossy().parse::<toml::Table>().is_ok()
                });
                of_disbatch = of_disbatch.or_else(|| pitfalls::unset_by_disbatch(line));
            }
        })?;
        if has_tasks_of_toml && starts_as_toml == Some(true) && !has_options {
            return Ok(Self::Hyperqueue);
        }
        if has_directive {
            return Ok(Self::Disbatch);
        }
        match of_disbatch {
            Some(name) if !has_options && !builder.is_set(name) => {
                builder.notes.push(format!("{}: it reads ${name}, so it is taken for a disBatch file. --format=lines says otherwise", text.name));
                Ok(Self::Disbatch)
            }
            _ => Ok(Self::Lines),
        }
    }
}

/// `[[task]]` or `[array]`, with any spaces and a comment.
fn opens_task_in_toml(line: &[u8]) -> bool {
    if !line.starts_with(b"[") {
        return false;
    }
    let table = line
        .split_str("#")
        .next()
        .unwrap_or_default()
        .replace(" ", "");
    matches!(&table[..], b"[[task]]" | b"[array]" | b"[[array]]")
}

/// Reads all the commands of `file`, or of the standard input for `-`, into `builder`.
pub fn read(
    file: &Path,
    format: Option<Format>,
    builder: &mut Builder,
) -> Result<(), TaskFileError> {
    let mut text = TextLines::open(file)?;
    let format = match format {
        Some(format) => format,
        None => Format::of(file, &mut text, builder)?,
    };
    match format {
        Format::Lines => lines::read(&mut text, builder),
        Format::Jsonl => jsonl::read(&mut text, builder),
        Format::Disbatch => disbatch::read(&mut text, builder),
        Format::Hyperqueue => hyperqueue::read(&mut text, builder),
    }
}

#[cfg(test)]
mod tests;
