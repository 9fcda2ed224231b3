//! `--table`: a CSV or TSV file whose header names the variables, as spreadsheets save it.

mod text;

mod layout;

mod names;

#[cfg(test)]
mod tests;

use std::io::Read;
use std::path::Path;

use bstr::ByteSlice;
use csv::ByteRecord;
use hqt_core::workload::cells::CellBuffer;
use hqt_core::workload::sweep::Dimension;

use self::layout::Layout;
use self::text::{TableText, is_comment};
use super::diagnostic::Diagnostic;
use super::lists::{MAX_LIST_BYTES, TOO_LARGE, VALUE_OVERHEAD};
use super::text::{NOT_TEXT, decoded, unreadable};

/// How much is read before it is checked for being text, and for its size.
const CHUNK_BYTES: u64 = 1 << 20;

/// `notes` gets what the user should know of how it was read.
pub fn read(file: &Path, notes: &mut Vec<String>) -> Result<Dimension, Diagnostic> {
    let name = file.display().to_string();
    let mut source = decoded(file)?;
    let mut text = Vec::new();
    loop {
        let start = text.len();
        let length = source
            .by_ref()
            .take(CHUNK_BYTES)
            .read_to_end(&mut text)
            .map_err(|error| unreadable(&name, &error))?;
        if length == 0 {
            return parse(&name, &text, notes);
        }
        if text[start..].contains(&0) {
            return Err(Diagnostic::new(&name, format!("{NOT_TEXT}, as CSV")));
        }
        if text.len() > MAX_LIST_BYTES {
            return Err(Diagnostic::new(&name, TOO_LARGE));
        }
    }
}

const NO_ROWS: &str =
    "it has no rows. The first row names the variables, and each further row is a task";
const UNNAMED_COLUMN: &str = "this value is in a column that the first row does not name; name it, or quote a value that holds the delimiter. R names every column with col.names=NA";
const COMMENTED_OUT: &str =
    "this row looks commented out, but is a task like any other. Delete it to leave it out";
const NOT_DATA: &str =
    "this row may hold totals or units, but is a task like any other. Delete it to leave it out";
const SEVERAL_LINES: &str = "a quoted value here runs over several lines, which are one row";
const ONE_COLUMN: &str = "this names the only column, though each row has delimiters. If it is a title, put a # before it";

fn parse(name: &str, bytes: &[u8], notes: &mut Vec<String>) -> Result<Dimension, Diagnostic> {
    let text = TableText::new(name, bytes);
    let layout = Layout::of(&text)?.ok_or_else(|| Diagnostic::new(name, NO_ROWS))?;
    let columns = names::of_columns(&layout, &text, notes)?;
    if let Some(title) = &layout.first_skipped {
        let names: Vec<&str> = columns.iter().flatten().map(String::as_str).collect();
        let message = format!(
            "what stands above the header is skipped, as a title or a comment. The columns are {}",
            names.join(", ")
        );
        notes.push(text.note(title, message));
    }
    if layout.header.as_slice().contains(&b'\n') {
        notes.push(text.note(&layout.header, SEVERAL_LINES));
    }
    if layout.hides_columns {
        notes.push(text.note(&layout.header, ONE_COLUMN));
    }

    let mut table = Table {
        text: &text,
        header: &layout.header,
        columns,
        cells: CellBuffer::default(),
        bytes: 0,
        notes: Vec::new(),
    };
    let mut rows = text.rows().skip(layout.rows_above + 1).peekable();
    while let Some(row) = rows.next().transpose()? {
        text.require_closed_quotes(&row, rows.peek())?;
        table.add(&row)?;
    }
    if table.cells.is_empty() {
        return Err(Diagnostic::new(name, NO_ROWS));
    }
    notes.extend(table.notes.into_iter().map(|(_, note)| note));
    Ok(Dimension::Rows {
        names: table.columns.into_iter().flatten().collect(),
        cells: table.cells.finish(),
    })
}

/// The rows that have been read so far.
struct Table<'a> {
    text: &'a TableText<'a>,
    header: &'a ByteRecord,
    /// The variable for each column. One without a name must stay empty.
    columns: Vec<Option<String>>,
    /// The values of the named columns, row after row.
    cells: CellBuffer,
    /// The memory that `cells` takes.
    bytes: usize,
    /// Each message, and the note on the first row that it is true of.
    notes: Vec<(&'static str, String)>,
}

impl Table<'_> {
    fn note(&mut self, row: &ByteRecord, message: &'static str) {
        if self.notes.iter().all(|(given, _)| *given != message) {
            self.notes.push((message, self.text.note(row, message)));
        }
    }

    fn add(&mut self, row: &ByteRecord) -> Result<(), Diagnostic> {
        let first = row.get(0).unwrap_or_default();
        let has_plain_header = self
            .header
            .get(0)
            .is_some_and(|it| it.find_byteset("-# ").is_none());
        let is_remark =
            first.starts_with(b"#q2:") || (is_comment(row) && row.len() < self.header.len());
        if is_remark && !has_plain_header {
            self.note(row, "this comment is skipped, as in QIIME's tables");
            return Ok(());
        }
        if row == self.header {
            return Err(self
                .text
                .mistake(row, "the header is repeated here; remove it", b""));
        }
        if first.starts_with(b"#") {
            self.note(row, COMMENTED_OUT);
        }
        let is_first_row = self.cells.is_empty();
        if first.eq_ignore_ascii_case(b"total")
            || (is_first_row && first.is_empty() && self.columns[0].is_some())
        {
            self.note(row, NOT_DATA);
        }
        if row.as_slice().contains(&b'\n') {
            self.note(row, SEVERAL_LINES);
        }

        for (column, cell) in row.iter().enumerate() {
            let is_named = self.columns.get(column).is_some_and(Option::is_some);
            if !is_named && !cell.is_empty() {
                return Err(self.text.mistake(row, UNNAMED_COLUMN, cell));
            }
        }
        for (column, name) in self.columns.iter().enumerate() {
            let Some(name) = name else {
                continue;
            };
            let Some(cell) = row.get(column) else {
                let advice = if first.starts_with(b"#") {
                    "a comment can stand only above the header"
                } else {
                    "is a delimiter or a closing quote missing?"
                };
                let message = format!("this row ends before the column `{name}`; {advice}");
                return Err(self.text.mistake(row, message, b""));
            };
            self.bytes += cell.len() + VALUE_OVERHEAD;
            self.cells.push(&cell.replace("\r\n", "\n"));
        }
        if self.bytes > MAX_LIST_BYTES {
            return Err(self.text.mistake(row, TOO_LARGE, b""));
        }
        Ok(())
    }
}
