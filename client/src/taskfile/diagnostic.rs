//! An error in a user's file, shown with its line and a mark under the mistake.

use std::fmt;

use bstr::ByteSlice;
use hqt_core::rundir::layout::RunDirError;

/// How much of a long line is shown on each side of the mark.
const CONTEXT: usize = 60;

#[derive(Debug, thiserror::Error)]
pub enum TaskFileError {
    #[error(transparent)]
    Mistake(#[from] Diagnostic),
    #[error(transparent)]
    Storage(#[from] RunDirError),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    file: String,
    line_number: Option<u32>,
    message: String,
    /// The line before, at and after the mark.
    excerpt: Option<Box<[String; 3]>>,
}

/// Text that cannot disturb a terminal.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for c in bytes.chars() {
        match c {
            '\t' => text.push(' '),
            c if c.is_control() => text.extend(c.escape_default()),
            c => text.push(c),
        }
    }
    text
}

/// At most `most` characters of `text`, with a mark where it was cut.
pub fn shortened(text: &str, most: usize) -> String {
    text.char_indices()
        .nth(most)
        .map_or(text.to_owned(), |(cut, _)| format!("{}...", &text[..cut]))
}

impl Diagnostic {
    pub fn new(file: &str, message: impl ToString) -> Self {
        Self {
            file: file.to_owned(),
            line_number: None,
            message: shortened(&message.to_string(), 2000),
            excerpt: None,
        }
    }

    #[must_use]
    pub fn on_line(self, line_number: u32) -> Self {
        Self {
            line_number: (line_number > 0).then_some(line_number),
            ..self
        }
    }

    /// Shows `line`, with a mark under `culprit`, or under all of it if that is not in it.
    #[must_use]
    pub fn showing(self, line: &[u8], culprit: &[u8]) -> Self {
        let start = line.find(culprit).filter(|_| !culprit.is_empty());
        self.marking(
            line,
            start.map_or(0..line.len(), |start| start..start + culprit.len()),
        )
    }

    #[must_use]
    pub fn marking(self, line: &[u8], mark: std::ops::Range<usize>) -> Self {
        let (start, end) = (mark.start.min(line.len()), mark.end.min(line.len()));
        let before = if start > CONTEXT {
            format!("...{}", printable(&line[start - CONTEXT..start]))
        } else {
            printable(&line[..start])
        };
        let short =
            |bytes: &[u8]| shortened(&printable(&bytes[..bytes.len().min(8 * CONTEXT)]), CONTEXT);
        Self {
            excerpt: Some(Box::new([
                before,
                short(&line[start..end]),
                short(&line[end..]),
            ])),
            ..self
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line_number {
            Some(number) => write!(f, "{}:{number}: {}", self.file, self.message)?,
            None => write!(f, "{}: {}", self.file, self.message)?,
        }
        let Some([before, mark, after]) = self.excerpt.as_deref() else {
            return Ok(());
        };
        let width = console::measure_text_width;
        write!(
            f,
            "\n    {before}{mark}{after}\n    {}{}",
            " ".repeat(width(before)),
            "^".repeat(width(mark).max(1))
        )
    }
}

impl std::error::Error for Diagnostic {}
