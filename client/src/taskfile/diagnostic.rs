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
    excerpt: Option<Box<Excerpt>>,
}

/// The faulty line, cut at the mark.
#[derive(Clone, Debug, PartialEq)]
struct Excerpt {
    before: String,
    marked: String,
    after: String,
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
    match text.char_indices().nth(most) {
        Some((cut, _)) => format!("{}...", &text[..cut]),
        None => text.to_owned(),
    }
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

    /// Line 0 stands for the file as a whole.
    #[must_use]
    pub fn on_line(self, line_number: u32) -> Self {
        Self {
            line_number: (line_number > 0).then_some(line_number),
            ..self
        }
    }

    pub fn is_on_line(&self) -> bool {
        self.line_number.is_some()
    }

    /// Shows `line`, with a mark under `culprit`, or under all of it if that is not in it.
    #[must_use]
    pub fn showing(self, line: &[u8], culprit: &[u8]) -> Self {
        match line.find(culprit) {
            Some(start) if !culprit.is_empty() => self.marking(line, start..start + culprit.len()),
            _ => self.marking(line, 0..line.len()),
        }
    }

    /// Shows `line`, with a mark under these of its bytes.
    #[must_use]
    pub fn marking(self, line: &[u8], mark: std::ops::Range<usize>) -> Self {
        let start = mark.start.min(line.len());
        let end = mark.end.min(line.len());
        let before = if start > CONTEXT {
            format!("...{}", printable(&line[start - CONTEXT..start]))
        } else {
            printable(&line[..start])
        };
        let excerpt = Excerpt {
            before,
            marked: start_of(&line[start..end]),
            after: start_of(&line[end..]),
        };
        Self {
            excerpt: Some(Box::new(excerpt)),
            ..self
        }
    }
}

fn start_of(bytes: &[u8]) -> String {
    // A line may be megabytes long, and this is more than `CONTEXT` characters can take.
    let enough = &bytes[..bytes.len().min(8 * CONTEXT)];
    shortened(&printable(enough), CONTEXT)
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line_number {
            Some(number) => write!(f, "{}:{number}: {}", self.file, self.message)?,
            None => write!(f, "{}: {}", self.file, self.message)?,
        }
        let Some(Excerpt {
            before,
            marked,
            after,
        }) = self.excerpt.as_deref()
        else {
            return Ok(());
        };
        let width = console::measure_text_width;
        write!(
            f,
            "\n    {before}{marked}{after}\n    {}{}",
            " ".repeat(width(before)),
            "^".repeat(width(marked).max(1))
        )
    }
}

impl std::error::Error for Diagnostic {}
