//! `--table`: a CSV or TSV file whose header names the variables, as spreadsheets save it.

use std::io::Read;
use std::path::Path;

use bstr::ByteSlice;
use csv::ByteRecord;
use hqt_core::workload::cells::CellBuffer;
use hqt_core::workload::sweep::Dimension;

use super::diagnostic::Diagnostic;
use super::lists::{MAX_LIST_BYTES, TOO_LARGE, VALUE_OVERHEAD};
use super::text::{NOT_TEXT, decoded, unreadable};
use super::values::variable_name;

const DELIMITERS: &[u8] = b",;\t|";
/// How much is read before it is checked for being text, and for its size.
const CHUNK_BYTES: u64 = 1 << 20;

pub fn read(file: &Path) -> Result<Dimension, Diagnostic> {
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
            return parse(&name, &text);
        }
        if text[start..].contains(&0) {
            return Err(Diagnostic::new(&name, format!("{NOT_TEXT}, as CSV")));
        }
        if text.len() > MAX_LIST_BYTES {
            return Err(Diagnostic::new(&name, TOO_LARGE));
        }
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| b"\r\n".contains(byte))
}

/// A variable's name holds none of the delimiters, so the first of them in the header is the one.
/// That also holds for the line `sep=;` which Excel may put first.
fn delimiter(text: &[u8]) -> u8 {
    let header = lines(text).find(|line| line.iter().any(u8::is_ascii_alphanumeric));
    let mut bytes = header.unwrap_or_default().iter().copied();
    bytes
        .find(|byte| DELIMITERS.contains(byte))
        .unwrap_or(b'\t')
}

fn parse(name: &str, text: &[u8]) -> Result<Dimension, Diagnostic> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .delimiter(delimiter(text))
        .from_reader(text);
    let mut table = Table::default();
    for row in reader.byte_records() {
        let row = row.map_err(|error| Diagnostic::new(name, error))?;
        if let Err(mistake) = table.add(&row) {
            return Err(mistake.shown(name, text, &row));
        }
        if table.bytes > MAX_LIST_BYTES {
            return Err(Diagnostic::new(name, TOO_LARGE));
        }
    }
    if table.cells.is_empty() {
        return Err(Diagnostic::new(
            name,
            "it has no rows. The first row names the variables, and each further row is a task",
        ));
    }
    Ok(Dimension::Rows {
        names: table.columns.into_iter().flatten().collect(),
        cells: table.cells.finish(),
    })
}

/// The rows that have been read so far.
#[derive(Default)]
struct Table {
    /// The variable for each column. One without a name must stay empty.
    columns: Vec<Option<String>>,
    /// The values of the named columns, row after row.
    cells: CellBuffer,
    /// The memory that `cells` takes.
    bytes: usize,
}

impl Table {
    fn add<'a>(&mut self, row: &'a ByteRecord) -> Result<(), RowMistake<'a>> {
        if row.iter().all(<[u8]>::is_empty) {
            Ok(())
        } else if !self.columns.is_empty() {
            self.add_values(row)
        } else if row.get(0) == Some(b"sep=") {
            Ok(())
        } else {
            self.add_header(row)
        }
    }

    fn add_header<'a>(&mut self, row: &'a ByteRecord) -> Result<(), RowMistake<'a>> {
        for title in row {
            if title.is_empty() {
                self.columns.push(None);
                continue;
            }
            let name = variable_name(&title.to_str_lossy()).map_err(|cause| RowMistake {
                message: format!(
                    "{cause}. The first row must name the columns, with no title above it"
                ),
                culprit: title,
            })?;
            self.columns.push(Some(name));
        }
        Ok(())
    }

    fn add_values<'a>(&mut self, row: &'a ByteRecord) -> Result<(), RowMistake<'a>> {
        let titles = self
            .columns
            .iter()
            .map(|name| name.as_deref().unwrap_or_default());
        if row.iter().eq(titles.map(str::as_bytes)) {
            return Err(RowMistake {
                message: "the header is repeated here; remove it".to_owned(),
                culprit: b"",
            });
        }
        for (column, cell) in row.iter().enumerate() {
            let is_named = self.columns.get(column).is_some_and(Option::is_some);
            if !is_named && !cell.is_empty() {
                let message = "this value is in a column that the first row does not name; name \
                               it, or quote a value that holds the delimiter";
                return Err(RowMistake {
                    message: message.to_owned(),
                    culprit: cell,
                });
            }
        }
        for (column, name) in self.columns.iter().enumerate() {
            let Some(name) = name else {
                continue;
            };
            let Some(cell) = row.get(column) else {
                return Err(RowMistake {
                    message: format!(
                        "this row ends before the column `{name}`; is a delimiter or a closing \
                         quote missing?"
                    ),
                    culprit: b"",
                });
            };
            self.bytes += cell.len() + VALUE_OVERHEAD;
            self.cells.push(&cell.replace("\r\n", "\n"));
        }
        Ok(())
    }
}

struct RowMistake<'a> {
    message: String,
    /// The cell to put the mark under, or nothing for the whole row.
    culprit: &'a [u8],
}

impl RowMistake<'_> {
    /// The mistake with the first line of its row, which is part of `text`.
    fn shown(self, file: &str, text: &[u8], row: &ByteRecord) -> Diagnostic {
        // The reader's position is before any empty lines that it has skipped.
        let position = row
            .position()
            .map_or(0, |position| position.byte() as usize);
        let start = position + text[position..].find_not_byteset("\r\n").unwrap_or(0);
        let line_number = text[..start].find_iter("\n").count() as u32 + 1;
        let line = lines(&text[start..]).next().unwrap_or_default();
        Diagnostic::new(file, self.message)
            .on_line(line_number)
            .showing(line, self.culprit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_table_reads_back_whatever_its_delimiter_quoting_and_empty_rows() {
        let pieces = ["a", "1,5", "x;y", "\"", "two words", "é", "l\nl", "|"];
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let names: Vec<String> = (0..random.usize(1..4))
                .map(|column| format!("c{column}"))
                .collect();
            let cells: Vec<&str> = (0..names.len() * random.usize(1..5))
                .map(|_| pieces[random.usize(..8)])
                .collect();
            let mut writer = csv::WriterBuilder::new();
            writer.delimiter(DELIMITERS[random.usize(..4)]).terminator(
                [csv::Terminator::CRLF, csv::Terminator::Any(b'\n')][random.usize(..2)],
            );
            let mut writer = writer
                .quote_style(
                    [csv::QuoteStyle::Always, csv::QuoteStyle::Necessary][random.usize(..2)],
                )
                .from_writer(Vec::new());
            writer.write_record(&names).unwrap();
            for row in cells.chunks(names.len()) {
                writer.write_record(row).unwrap();
                if random.bool() {
                    writer.write_record(vec![""; names.len()]).unwrap();
                }
            }
            assert_eq!(
                parse("t", &writer.into_inner().unwrap()),
                Ok(Dimension::Rows {
                    names,
                    cells: cells.into_iter().collect()
                }),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn a_doubtful_table_is_refused_with_its_line() {
        for (text, expected) in [
            (
                "My samples\nid,n\n1,2\n",
                "t:1: `My samples` cannot be a variable's name",
            ),
            (
                "id,n\n\n1,2,5\n",
                "t:3: this value is in a column that the first row does not name",
            ),
            (
                "id;n\r\n1;2\r\n3\r\n",
                "t:3: this row ends before the column `n`",
            ),
            ("id,n\n", "t: it has no rows"),
        ] {
            let message = parse("t", text.as_bytes()).unwrap_err().to_string();
            assert!(message.starts_with(expected), "{message}");
        }
    }
}
