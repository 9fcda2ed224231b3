//! A text file as lines of bytes, however it was saved.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::diagnostic::Diagnostic;

/// Linux refuses an argument of 128 KiB, and a command is one argument to bash.
pub const MAX_COMMAND: usize = 120 << 10;
/// A line of JSON holds a command, escaped, and may name very many others.
pub const MAX_JSON_LINE: usize = 16 << 20;

/// Drops a byte order mark, turns UTF-16 into UTF-8, and leaves all other bytes alone.
pub fn decoded(file: &Path) -> Result<impl Read + use<>, Diagnostic> {
    let source: Box<dyn Read> = if file.as_os_str() == "-" {
        Box::new(io::stdin())
    } else {
        let name = file.display().to_string();
        Box::new(File::open(file).map_err(|error| unreadable(&name, &error))?)
    };
    Ok(DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(source))
}

/// Whether it is the standard input or another stream, which can be read only once.
pub fn is_stream(file: &Path) -> bool {
    let is_device = file.starts_with("/dev") && !file.starts_with("/dev/shm");
    let is_special = file
        .metadata()
        .is_ok_and(|it| !it.is_file() && !it.is_dir());
    file.as_os_str() == "-" || is_device || is_special
}

pub fn unreadable(name: &str, error: &io::Error) -> Diagnostic {
    Diagnostic::new(name, format!("cannot be read: {error}"))
}

pub const NOT_TEXT: &str =
    "this is not a text file: it holds a NUL byte. Save it as plain text in UTF-8";

const CLASSIC_MAC_ENDINGS: &str = "its lines end in carriage returns alone, as on classic Mac OS. \
    Convert it with: tr '\\r' '\\n'";

pub struct TextLines {
    source: BufReader<Box<dyn Read>>,
    /// What was read last.
    line: Vec<u8>,
    pub name: String,
    /// The number of the line that was read last.
    pub number: u32,
    file: PathBuf,
}

impl TextLines {
    pub fn open(file: &Path) -> Result<Self, Diagnostic> {
        Ok(Self {
            source: BufReader::with_capacity(64 << 10, Box::new(decoded(file)?)),
            line: Vec::new(),
            name: file.display().to_string(),
            number: 0,
            file: file.to_owned(),
        })
    }

    pub fn mistake(&self, message: impl ToString) -> Diagnostic {
        Diagnostic::new(&self.name, message).on_line(self.number)
    }

    pub fn too_long(&self, limit: usize) -> Diagnostic {
        self.mistake(format!(
            "this is longer than the limit of {} KiB. Put a long command in a script, and long \
             data in a file",
            limit >> 10
        ))
    }

    /// Shows `visit` each line that is yet to be read, with its number. They will be read all the same.
    pub fn look_ahead(&mut self, mut visit: impl FnMut(u32, &[u8])) -> Result<(), Diagnostic> {
        if self.number == 0 && !is_stream(&self.file) {
            let mut again = Self::open(&self.file)?;
            loop {
                match again.advance(MAX_JSON_LINE) {
                    Ok(true) => visit(again.number, &again.line),
                    // The disk may not fail again. A line's mistake is reported when it is reached.
                    Err(error) if !error.is_on_line() => return Err(error),
                    Ok(false) | Err(_) => return Ok(()),
                }
            }
        }
        let name = self.name.clone();
        let cannot_copy = |error: io::Error| {
            Diagnostic::new(
                &name,
                format!(
                    "cannot be copied to a temporary file (set $TMPDIR to choose where): {error}"
                ),
            )
        };
        let number = self.number;
        let mut copy = BufWriter::new(tempfile::tempfile().map_err(cannot_copy)?);
        while let Some(mut line) = self.next(MAX_COMMAND)? {
            visit(self.number, &line);
            line.push(b'\n');
            copy.write_all(&line).map_err(cannot_copy)?;
        }
        let mut copy = copy
            .into_inner()
            .map_err(|error| cannot_copy(error.into()))?;
        copy.rewind().map_err(cannot_copy)?;
        self.source = BufReader::new(Box::new(copy));
        self.number = number;
        Ok(())
    }

    /// The bytes up to the next NUL, of which there may be no more than `limit`.
    pub fn next_before_nul(&mut self, limit: usize) -> Result<Option<Vec<u8>>, Diagnostic> {
        if !self.read_up_to(b"\0", limit)? {
            return Ok(None);
        }
        self.line.pop_if(|byte| *byte == 0);
        if self.line.len() > limit {
            return Err(self.too_long(limit));
        }
        Ok(Some(self.line.clone()))
    }

    /// The next line without its ending. Past `limit` bytes, at most one buffer of it is read.
    pub fn next(&mut self, limit: usize) -> Result<Option<Vec<u8>>, Diagnostic> {
        Ok(self.advance(limit)?.then(|| self.line.clone()))
    }

    /// Reads the next line into `self.line`. Returns false at the end of the text.
    fn advance(&mut self, limit: usize) -> Result<bool, Diagnostic> {
        // The line may have as much as "\r\r" before its newline, which does not count.
        if !self.read_up_to(b"\n\0", limit + 2)? {
            return Ok(false);
        }
        if self.line.ends_with(b"\0") {
            return Err(self.mistake(format!(
                "{NOT_TEXT}. For a list from `find -print0`, give -0 and a COMMAND"
            )));
        }
        let has_newline = self.line.ends_with(b"\n");
        while let Some(b'\r' | b'\n') = self.line.last() {
            self.line.pop();
        }
        if self.number == 1 && !has_newline && self.line.contains(&b'\r') {
            return Err(self.mistake(CLASSIC_MAC_ENDINGS));
        }
        if self.line.len() > limit {
            return Err(self.too_long(limit));
        }
        Ok(true)
    }

    /// Fills `self.line` up to and with the next of the bytes in `ends`, or until it is longer than
    /// `limit`. Returns false at the end of the text.
    fn read_up_to(&mut self, ends: &[u8], limit: usize) -> Result<bool, Diagnostic> {
        self.line.clear();
        while self.line.len() <= limit {
            let buffered = match self.source.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                buffered => buffered.map_err(|error| unreadable(&self.name, &error))?,
            };
            let end = buffered.find_byteset(ends);
            let length = end.map_or(buffered.len(), |end| end + 1);
            self.line.extend_from_slice(&buffered[..length]);
            self.source.consume(length);
            if end.is_some() || length == 0 {
                break;
            }
        }
        if self.line.is_empty() {
            return Ok(false);
        }
        self.number = self.number.saturating_add(1);
        Ok(true)
    }
}
