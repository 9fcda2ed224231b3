//! A file of data for a COMMAND: each line that is not blank is an entry, exactly as it stands.

use hqt_core::task::Command;

use super::builder::Builder;
use super::diagnostic::TaskFileError;
use super::text::{MAX_COMMAND, TextLines};

pub fn read(text: &mut TextLines, builder: &mut Builder) -> Result<(), TaskFileError> {
    let mut first_padded = None;
    while let Some(entry) = text.next(MAX_COMMAND)? {
        let trimmed = entry.trim_ascii();
        if trimmed.is_empty() {
            continue;
        }
        if trimmed != entry {
            first_padded.get_or_insert(text.number);
        }
        builder.push(text.number, Command::Shell(entry.into()))?;
    }
    if let Some(number) = first_padded {
        builder.notes.push(format!(
            "{}:{number}: this entry starts or ends with spaces, which are kept as part of it",
            text.name
        ));
    }
    Ok(())
}
