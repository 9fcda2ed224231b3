//! A file of data for a COMMAND: each line that is not blank is an entry, exactly as it stands.

use hqt_core::task::Command;

use super::builder::Builder;
use super::diagnostic::TaskFileError;
use super::text::{MAX_COMMAND, TextLines};

pub fn read(text: &mut TextLines, builder: &mut Builder) -> Result<(), TaskFileError> {
    let mut padded = None;
    while let Some(entry) = text.next(MAX_COMMAND)? {
        if !entry.trim_ascii().is_empty() {
            padded = padded.or((entry.trim_ascii() != entry).then_some(text.number));
            builder.push(text.number, Command::Shell(entry.into()))?;
        }
    }
    builder.notes.extend(padded.map(|number| {
        format!(
            "{}:{number}: this entry starts or ends with spaces, which are kept as part of it",
            text.name
        )
    }));
    Ok(())
}
