//! `--table`: a CSV or TSV file whose header names the variables, as spreadsheets save it.

use std::io::Read;
use std::path::Path;

use bstr::{BString, ByteSlice};
use hqt_core::workload::sweep::Dimension;

use super::diagnostic::Diagnostic;
use super::lists::{MAX_LIST_BYTES, TOO_LARGE, VALUE_OVERHEAD};
use super::text::{NOT_TEXT, decoded, unreadable};
use super::values::variable_name;

const DELIMITERS: &[u8] = b",;\t|";

pub fn read(file: &Path) -> Result<Dimension, Diagnostic> {
    let (name, mut source, mut text) = (file.display().to_string(), decoded(file)?, Vec::new());
    loop {
        let start = text.len();
        match source
            .by_ref()
            .take(1 << 20)
            .read_to_end(&mut text)
            .map_err(|error| unreadable(&name, &error))?
        {
            0 => return parse(&name, &text),
            _ if text[start..].contains(&0) => {
                return Err(Diagnostic::new(&name, format!("{NOT_TEXT}, as CSV")));
            }
            _ if text.len() > MAX_LIST_BYTES => return Err(Diagnostic::new(&name, TOO_LARGE)),
            _ => {}
        }
    }
}

fn parse(name: &str, text: &[u8]) -> Result<Dimension, Diagnostic> {
    // A variable's name holds none of the delimiters, so the first of them in the header is the one.
    let header = text
        .split(|byte| b"\r\n".contains(byte))
        .find(|line| line.iter().any(u8::is_ascii_alphanumeric))
        .unwrap_or_default();
    let delimiter = header
        .iter()
        .copied()
        .find(|byte| DELIMITERS.contains(byte));
    let mut reader = csv::ReaderBuilder::new();
    reader
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .delimiter(delimiter.unwrap_or(b'\t'));

    let (mut names, mut cells, mut bytes) =
        (Vec::<Option<String>>::new(), Vec::<BString>::new(), 0);
    for row in reader.from_reader(text).byte_records() {
        let row = row.map_err(|error| Diagnostic::new(name, error))?;
        let start = row
            .position()
            .map_or(0, |position| position.byte() as usize);
        let mistake = |message: String, culprit: &[u8]| {
            let start = start + text[start..].find_not_byteset("\r\n").unwrap_or(0);
            let line = text[start..]
                .split(|byte| b"\r\n".contains(byte))
                .next()
                .unwrap_or_default();
            Diagnostic::new(name, message)
                .on_line(text[..start].find_iter("\n").count() as u32 + 1)
                .showing(line, culprit)
        };
        // Excel's "sep=;" has already named the delimiter.
        if row.iter().all(<[u8]>::is_empty) || (names.is_empty() && row.get(0) == Some(b"sep=")) {
            continue;
        }
        if names.is_empty() {
            let column = |title: &[u8]| {
                variable_name(&title.to_str_lossy()).map_err(|cause| {
                    mistake(
                        format!(
                            "{cause}. The first row must name the columns, with no title above it"
                        ),
                        title,
                    )
                })
            };
            names = row
                .iter()
                .map(|title| (!title.is_empty()).then(|| column(title)).transpose())
                .collect::<Result<_, _>>()?;
            continue;
        }
        if row.iter().eq(names
            .iter()
            .map(|name| name.as_deref().unwrap_or_default().as_bytes()))
        {
            return Err(mistake(
                "the header is repeated here; remove it".to_owned(),
                b"",
            ));
        }
        if let Some((_, stray)) = row.iter().enumerate().find(|&(column, cell)| {
            !cell.is_empty() && names.get(column).is_none_or(Option::is_none)
        }) {
            return Err(mistake("this value is in a column that the first row does not name; name it, or quote a value that holds the delimiter".to_owned(), stray));
        }
        for (column, title) in names
            .iter()
            .enumerate()
            .filter_map(|(column, title)| Some((column, title.as_ref()?)))
        {
            let cell = row.get(column).ok_or_else(|| mistake(format!("this row ends before the column `{title}`; is a delimiter or a closing quote missing?"), b""))?;
            bytes += cell.len() + VALUE_OVERHEAD;
            cells.push(cell.replace("\r\n", "\n").into());
        }
        if bytes > MAX_LIST_BYTES {
            return Err(Diagnostic::new(name, TOO_LARGE));
        }
    }
    if cells.is_empty() {
        return Err(Diagnostic::new(
            name,
            "it has no rows. The first row names the variables, and each further row is a task",
        ));
    }
    Ok(Dimension::Rows {
        names: names.into_iter().flatten().collect(),
        cells,
    })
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
            let cells: Vec<BString> = (0..names.len() * random.usize(1..5))
                .map(|_| pieces[random.usize(..8)].into())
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
                Ok(Dimension::Rows { names, cells }),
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
