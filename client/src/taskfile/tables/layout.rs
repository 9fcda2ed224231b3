//! Finds a table's header, below any titles and comments.

use bstr::ByteSlice;
use csv::ByteRecord;

use super::text::{DELIMITERS, ROWS_SAMPLED, TableText, has_only_names, is_comment, most_common};
use crate::taskfile::diagnostic::Diagnostic;

const MAX_ROWS_ABOVE: usize = 10_000;

pub struct Layout {
    pub header: ByteRecord,
    pub first_row: ByteRecord,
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
    /// The second row that is no comment looks like a header.
    has_header_second: bool,
}

/// What a row above the data may be.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Excel's `sep=;`.
    Separator,
    /// A comment or a title, which is narrower than the rows.
    Remark,
    /// It starts with `#`, and is as wide as the rows.
    WideComment,
    Plain,
}

impl Widths {
    fn kind_of(&self, row: &ByteRecord) -> Kind {
        let values = row.iter().filter(|cell| !cell.is_empty()).count();
        let is_sentence = self.filled == 1 && row.as_slice().contains(&b' ');
        let is_wide = row.len() == self.cells && filled(row) >= self.filled && !is_sentence;
        // `sample,` may as well be a header that lacks its second title.
        let is_half_a_header =
            self.cells == 2 && row.len() == 2 && has_only_names(row) && !self.has_header_second;
        let is_title = (values == 1 && !is_half_a_header)
            || (2 * filled(row) <= self.filled && !has_only_names(row));
        if row[0].starts_with(b"sep=") && row[0].len() <= b"sep=;".len() {
            Kind::Separator
        } else if is_comment(row) && is_wide {
            Kind::WideComment
        } else if is_comment(row) || (filled(row) < self.filled && is_title) {
            Kind::Remark
        } else {
            Kind::Plain
        }
    }
}

/// Whether a row of words, such as `Sample ID`, stands above one with numbers or files' names.
fn begins_with_titles(rows: &[ByteRecord]) -> bool {
    let is_data = |cell: &[u8]| {
        cell.first().is_some_and(u8::is_ascii_digit) || cell.find_byteset("./").is_some()
    };
    let has_data = |row: &ByteRecord| row.iter().any(is_data);
    matches!(rows, [first, second, ..] if !has_data(first) && has_data(second))
}

/// Whether each cell is a name, or would be but for its spaces.
fn has_only_words(row: &ByteRecord) -> bool {
    has_only_names(&row.iter().map(|cell| cell.replace(" ", "_")).collect())
}

/// The header among the first rows, the last of which is the only plain one. A wide comment is the
/// header, unless it is prose (`# made by me, today`) above a row of titles.
fn header_among(rows: &[(Kind, ByteRecord)], sample: &[ByteRecord]) -> Option<usize> {
    let plain = rows.iter().position(|(kind, _)| *kind == Kind::Plain);
    let has_titles_below =
        begins_with_titles(sample) || plain.is_some_and(|index| has_only_words(&rows[index].1));
    let is_header = |(kind, row): &(Kind, ByteRecord)| {
        let is_prose = row[0].starts_with(b"# ")
            && row
                .iter()
                .any(|cell| cell.trim_start_with(|c| c == '#').trim().contains(&b' '));
        *kind == Kind::WideComment && !(is_prose && has_titles_below)
    };
    rows.iter().position(is_header).or(plain)
}

impl Layout {
    /// `None` for a table without rows.
    pub fn of(text: &TableText<'_>) -> Result<Option<Self>, Diagnostic> {
        let plain_rows = text.rows().flatten().filter(|row| !is_comment(row));
        let sample: Vec<ByteRecord> = plain_rows.take(ROWS_SAMPLED).collect();
        let widths = Widths {
            cells: most_common(sample.iter().map(ByteRecord::len)).0,
            filled: most_common(sample.iter().map(filled)).0,
            has_header_second: sample.get(1..).is_some_and(begins_with_titles),
        };

        let mut first_rows = Vec::new();
        let mut rows = text.rows().peekable();
        while let Some(row) = rows.next().transpose()? {
            text.require_closed_quotes(&row, rows.peek())?;
            let kind = widths.kind_of(&row);
            first_rows.push((kind, row));
            if kind == Kind::Plain || first_rows.len() == MAX_ROWS_ABOVE {
                break;
            }
        }
        let Some(rows_above) = header_among(&first_rows, &sample) else {
            return Ok(None);
        };
        let header = first_rows[rows_above].1.clone();
        let mut skipped = first_rows
            .into_iter()
            .take(rows_above)
            .filter(|(kind, _)| *kind != Kind::Separator);

        let body = || text.rows().flatten().skip(rows_above + 1);
        let is_one_wider =
            |row: ByteRecord| row.len() == header.len() + 1 && !row[header.len()].is_empty();
        let has_delimiter = |&delimiter: &u8| {
            body()
                .take(ROWS_SAMPLED)
                .all(|row| row[0].contains(&delimiter))
        };
        Ok(Some(Self {
            is_shifted: text.starts_with_quote(&header) && body().all(is_one_wider),
            has_index: header[0].is_empty() && body().any(|row| !row[0].is_empty()),
            hides_columns: header.len() == 1 && DELIMITERS.iter().any(has_delimiter),
            first_row: body().find(|row| !is_comment(row)).unwrap_or_default(),
            first_skipped: skipped.next().map(|(_, row)| row),
            header,
            rows_above,
        }))
    }
}
