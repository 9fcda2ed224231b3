//! Finds a table's header, below any titles and comments.

use bstr::ByteSlice;
use csv::ByteRecord;

use super::text::{DELIMITERS, ROWS_SAMPLED, TableText, is_comment, most_common};
use crate::taskfile::diagnostic::Diagnostic;

pub struct Layout {
    pub header: ByteRecord,
    /// How many rows that are not empty stand above the header.
    pub rows_above: usize,
    pub first_skipped: Option<ByteRecord>,
    /// The header has no cell at all for the first column, as R's `write.table` leaves it.
    pub is_shifted: bool,
    /// The first column has no name, and has values.
    pub has_index: bool,
    /// It has one column, whose values look like rows.
    pub hides_columns: bool,
}

/// How many cells a row has, up to its last that is not empty.
fn filled(row: &ByteRecord) -> usize {
    let empty_at_end = row.iter().rev().take_while(|cell| cell.is_empty());
    row.len() - empty_at_end.count()
}

/// The widths that most rows have.
struct Widths {
    cells: usize,
    filled: usize,
}

impl Widths {
    fn is_title(&self, row: &ByteRecord) -> bool {
        let values = row.iter().filter(|cell| !cell.is_empty()).count();
        filled(row) < self.filled && (values == 1 || 2 * filled(row) <= self.filled)
    }

    fn is_header(&self, comment: &ByteRecord) -> bool {
        let is_sentence = self.filled == 1 && comment.as_slice().contains(&b' ');
        comment.len() == self.cells && filled(comment) >= self.filled && !is_sentence
    }
}

impl Layout {
    /// `None` for a table without rows.
    pub fn of(text: &TableText<'_>) -> Result<Option<Self>, Diagnostic> {
        let plain_rows = text.rows().flatten().filter(|row| !is_comment(row));
        let sample: Vec<ByteRecord> = plain_rows.take(ROWS_SAMPLED).collect();
        let widths = Widths {
            cells: most_common(sample.iter().map(ByteRecord::len)).0,
            filled: most_common(sample.iter().map(filled)).0,
        };

        let mut header = None;
        let mut first_skipped = None;
        for (index, row) in text.rows().enumerate() {
            let row = row?;
            if row.get(0).is_some_and(|it| {
                it.trim_end_with(|c| c.is_ascii_punctuation() && c != '=') == b"sep="
            }) {
                continue;
            }
            if is_comment(&row) && widths.is_header(&row) && !row.as_slice().starts_with(b"#q2:") {
                if let Some((_, earlier)) = header.replace((index, row)) {
                    first_skipped.get_or_insert(earlier);
                }
            } else if header.is_some() && (!is_comment(&row) || row.as_slice().starts_with(b"#q2:"))
            {
                break;
            } else if is_comment(&row) || widths.is_title(&row) {
                if let Some((_, earlier)) = header.take() {
                    first_skipped.get_or_insert(earlier);
                }
                first_skipped.get_or_insert(row);
            } else {
                header = Some((index, row));
                break;
            }
        }
        let Some((rows_above, header)) = header else {
            return Ok(None);
        };

        let body = || text.rows().flatten().skip(rows_above + 1);
        let counts_rows = || {
            body()
                .zip(1..)
                .all(|(row, number): (_, u64)| row[0] == *number.to_string().as_bytes())
        };
        let is_shifted = body()
            .all(|row| row.len() == header.len() + 1 && !row[header.len()].is_empty())
            && (text.starts_with_quote(&header) || counts_rows());
        let has_delimiter = |&delimiter: &u8| {
            body()
                .take(ROWS_SAMPLED)
                .all(|row| row[0].contains(&delimiter))
        };
        Ok(Some(Self {
            is_shifted,
            has_index: header[0].is_empty() && body().any(|row| !row[0].is_empty()),
            hides_columns: header.len() == 1 && DELIMITERS.iter().any(has_delimiter),
            header,
            rows_above,
            first_skipped,
        }))
    }
}
