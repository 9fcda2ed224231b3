//! A file of data for a COMMAND: each line that is not blank is an entry, exactly as it stands.

use bstr::{BString, ByteSlice};
use hqt_core::task::Command;
use regex::bytes::{Regex, RegexBuilder};

use super::builder::Builder;
use super::diagnostic::{Diagnostic, TaskFileError};
use super::text::{MAX_COMMAND, TextLines};

/// How the file is cut into entries, and those into columns.
#[derive(Default)]
pub struct Cutting<'a> {
    /// Entries end in a NUL, and not in a newline.
    pub at_nul: bool,
    pub column_separator: Option<&'a Regex>,
    /// The highest column that the COMMAND names.
    pub columns_needed: usize,
}

/// The value of `--colsep`, which is a regular expression as in GNU parallel.
pub fn column_separator(text: &str) -> Result<Regex, String> {
    let separator = RegexBuilder::new(text)
        .unicode(false)
        .build()
        .map_err(|error| error.to_string())?;
    if separator.is_match(b"") || text == "." {
        return Err(format!(
            "it is a regular expression, and would split anywhere. Write '{}'",
            regex::escape(text)
        ));
    }
    Ok(separator)
}

pub fn read(
    text: &mut TextLines,
    cutting: &Cutting<'_>,
    builder: &mut Builder,
) -> Result<(), TaskFileError> {
    let next = if cutting.at_nul {
        TextLines::next_before_nul
    } else {
        TextLines::next
    };
    let mut first_padded = None;
    let mut first_quoted = None;
    let mut last_entry = Vec::new();
    while let Some(entry) = next(text, MAX_COMMAND)? {
        let trimmed = if cutting.at_nul {
            &entry
        } else {
            entry.trim_ascii()
        };
        if trimmed.is_empty() {
            continue;
        }
        if trimmed != entry && cutting.column_separator.is_none() {
            first_padded.get_or_insert(text.number);
        }
        if cutting.column_separator.is_some() && entry.starts_with(b"\"") {
            first_quoted.get_or_insert(text.number);
        }
        builder.push(text.number, cutting.stored(&entry, text)?)?;
        last_entry = entry;
    }

    if cutting.at_nul && text.number == 1 && last_entry.ends_with(b"\n") {
        return Err(Diagnostic::new(&text.name, "it has lines, and no NUL. Leave out -0").into());
    }
    if let Some(number) = first_quoted {
        builder.notes.push(format!("{}:{number}: --colsep keeps quotes, and splits inside them. For a CSV file, use --table", text.name));
    }
    if let Some(number) = first_padded {
        builder.notes.push(format!(
            "{}:{number}: this entry starts or ends with spaces, which are kept as part of it",
            text.name
        ));
    }
    Ok(())
}

impl Cutting<'_> {
    /// An entry as a line of the catalog.
    fn stored(&self, entry: &[u8], text: &TextLines) -> Result<Command, Diagnostic> {
        let Some(separator) = self.column_separator else {
            return Ok(Command::Shell(entry.into()));
        };
        let columns: Vec<BString> = separator.split(entry).map(|it| it.trim().into()).collect();
        if columns.len() < self.columns_needed {
            let message = format!(
                "the COMMAND has {{{}}}, but --colsep finds only {} here",
                self.columns_needed,
                columns.len()
            );
            return Err(text.mistake(message).showing(entry, b""));
        }
        Ok(Command::Words([vec![entry.into()], columns].concat()))
    }
}
