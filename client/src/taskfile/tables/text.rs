//! A table's text as rows, and the places in it that messages point to.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bstr::ByteSlice;
use csv::ByteRecord;

use crate::taskfile::diagnostic::Diagnostic;
use crate::taskfile::values::variable_name;

/// Where two fit equally well, the later is taken.
pub const DELIMITERS: &[u8] = b"|,;\t";
/// The delimiter and the width are judged by this many rows.
pub const ROWS_SAMPLED: usize = 50;

const OPEN_QUOTE: &str = "a quote that opens here is not closed at the end of a value, so the rows below would be \
    swallowed. Close it, or write the value in quotes with each of its own doubled";

pub struct TableText<'a> {
    name: &'a str,
    bytes: &'a [u8],
    delimiter: u8,
}

/// The value that most of `numbers` have, and how many have it. The greater wins a tie.
pub fn most_common(numbers: impl Iterator<Item = usize>) -> (usize, usize) {
    let mut counts: BTreeMap<Reverse<usize>, usize> = BTreeMap::new();
    for number in numbers {
        *counts.entry(Reverse(number)).or_default() += 1;
    }
    let best = counts.into_iter().min_by_key(|&(_, count)| Reverse(count));
    best.map_or((0, 0), |(Reverse(number), count)| (number, count))
}

pub fn is_comment(row: &ByteRecord) -> bool {
    row.get(0).is_some_and(|it| it.starts_with(b"#"))
}

/// No variable's name holds a delimiter, so such a row has been split at the right one.
pub fn has_only_names(row: &ByteRecord) -> bool {
    row.iter()
        .all(|cell| cell.is_empty() || variable_name(&cell.to_str_lossy()).is_ok())
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| b"\r\n".contains(byte))
}

impl<'a> TableText<'a> {
    pub fn new(name: &'a str, bytes: &'a [u8]) -> Self {
        let with = |delimiter| Self {
            name,
            bytes,
            delimiter,
        };
        let first_line = lines(bytes)
            .find(|line| line.iter().any(u8::is_ascii_alphanumeric))
            .unwrap_or_default();
        let first_delimiter = first_line
            .iter()
            .copied()
            .find(|byte| DELIMITERS.contains(byte));
        let plain = with(first_delimiter.unwrap_or(b'\t'));
        // Excel may put a line `sep=;` first.
        let is_named = first_line
            .trim_start_with(|c| c == '"')
            .starts_with(b"sep=");
        if is_named
            || plain
                .rows()
                .flatten()
                .next()
                .is_some_and(|row| has_only_names(&row))
        {
            return plain;
        }
        let candidates = DELIMITERS.iter().map(|&delimiter| with(delimiter));
        let scored = candidates.filter_map(|text| Some((text.regularity()?, text)));
        scored
            .max_by_key(|(score, _)| *score)
            .map_or(with(b'\t'), |(_, text)| text)
    }

    /// How many of the first rows have one width. `None` if most of them are not split at all.
    fn regularity(&self) -> Option<usize> {
        let rows = self.rows().flatten().filter(|row| !is_comment(row));
        let (width, count) = most_common(rows.take(ROWS_SAMPLED).map(|row| row.len()));
        (width > 1).then_some(count)
    }

    /// Those that are not empty, with the spaces around their cells dropped.
    pub fn rows(&self) -> impl Iterator<Item = Result<ByteRecord, Diagnostic>> + use<'a> {
        let reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All)
            .delimiter(self.delimiter)
            .from_reader(self.bytes);
        let name = self.name;
        let rows = reader
            .into_byte_records()
            .map(move |row| row.map_err(|error| Diagnostic::new(name, error)));
        rows.filter(|row| !row.as_ref().is_ok_and(|it| it.as_slice().is_empty()))
    }

    fn start_of(&self, row: &ByteRecord) -> usize {
        // The reader's position is before any empty lines that it has skipped.
        let position = row.position().map_or(0, |it| it.byte() as usize);
        position + self.bytes[position..].find_not_byteset("\r\n").unwrap_or(0)
    }

    pub fn starts_with_quote(&self, row: &ByteRecord) -> bool {
        self.bytes[self.start_of(row)..].starts_with(b"\"")
    }

    /// Refuses a quote in `row` that takes in the end of its line, and is not closed as CSV has it.
    pub fn require_closed_quotes(
        &self,
        row: &ByteRecord,
        next: Option<&Result<ByteRecord, Diagnostic>>,
    ) -> Result<(), Diagnostic> {
        if self.has_open_quote(row, next.and_then(|it| it.as_ref().ok())) {
            return Err(self.mistake(row, OPEN_QUOTE, b"\""));
        }
        Ok(())
    }

    fn has_open_quote(&self, row: &ByteRecord, next: Option<&ByteRecord>) -> bool {
        let end = next.map_or(self.bytes.len(), |next| self.start_of(next));
        let written = &self.bytes[self.start_of(row)..end];
        let is_closed = |cell: &[u8]| {
            let doubled = cell.replace("\"", "\"\"");
            written
                .split_str(&doubled)
                .skip(1)
                .any(|after| after.trim_start().starts_with(b"\""))
        };
        let last_cell = row.iter().next_back().unwrap_or_default();
        let before_last_cell = written.trim_end().strip_suffix(last_cell);
        let ends_open =
            before_last_cell.is_some_and(|it| it == b"\"" || it.ends_with(&[self.delimiter, b'"']));
        (ends_open && !last_cell.is_empty() && !last_cell.contains(&b'"'))
            || row
                .iter()
                .any(|cell| cell.find_byteset("\r\n").is_some() && !is_closed(cell))
    }

    fn at(&self, row: &ByteRecord, message: impl ToString) -> Diagnostic {
        let above = &self.bytes[..self.start_of(row)];
        Diagnostic::new(self.name, message).on_line(above.find_iter("\n").count() as u32 + 1)
    }

    pub fn note(&self, row: &ByteRecord, message: impl ToString) -> String {
        self.at(row, message).to_string()
    }

    /// `culprit` is the cell to put the mark under, or nothing for the whole row.
    pub fn mistake(&self, row: &ByteRecord, message: impl ToString, culprit: &[u8]) -> Diagnostic {
        let line = lines(&self.bytes[self.start_of(row)..])
            .next()
            .unwrap_or_default();
        self.at(row, message).showing(line, culprit)
    }
}
