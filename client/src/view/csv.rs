//! `hqt list --csv`. The columns are an interface that scripts rely on.

use std::io::{self, Write};

use super::task::TaskRow;

const BEFORE_VARIABLES: [&str; 2] = ["id", "name"];
const AFTER_VARIABLES: [&str; 11] = [
    "state",
    "attempts",
    "exit_code",
    "signal",
    "seconds",
    "cpu_seconds",
    "max_rss",
    "node",
    "started",
    "cause",
    "command",
];
const LAST_LINE: &str = "last_line";

pub struct CsvTable<W: Write> {
    writer: csv::Writer<W>,
    variables: Vec<String>,
}

/// A spreadsheet would take the text for a formula, unless an apostrophe comes first.
fn as_text(cell: String) -> String {
    let is_formula = cell
        .trim_start_matches(' ')
        .starts_with(['=', '+', '-', '@', '\t', '\r']);
    if is_formula && cell.parse::<f64>().is_err() {
        format!("'{cell}")
    } else {
        cell
    }
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|it| it.to_string()).unwrap_or_default()
}

/// Keeps the kind of error, by which a closed pipe is known.
fn as_io(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

impl<W: Write> CsvTable<W> {
    /// Writes the header. A variable with the name of another column gets `var_` before it.
    pub fn new(to: W, variables: Vec<String>, has_last_line: bool) -> io::Result<Self> {
        let title = |name: &String| {
            let is_ours = |it: &str| {
                it == LAST_LINE || BEFORE_VARIABLES.contains(&it) || AFTER_VARIABLES.contains(&it)
            };
            let mut title = name.clone();
            while is_ours(&title) || (title != *name && variables.contains(&title)) {
                title.insert_str(0, "var_");
            }
            title
        };
        let mut header = Vec::from(BEFORE_VARIABLES.map(String::from));
        header.extend(variables.iter().map(title));
        if has_last_line {
            header.push(LAST_LINE.to_owned());
        }
        header.extend(AFTER_VARIABLES.map(String::from));
        let mut writer = csv::Writer::from_writer(to);
        writer.write_record(header).map_err(as_io)?;
        Ok(Self { writer, variables })
    }

    pub fn add(&mut self, row: TaskRow) -> io::Result<()> {
        let mut cells = vec![row.id.to_string(), or_empty(row.name)];
        cells.extend(
            self.variables
                .iter()
                .map(|name| or_empty(row.vars.get(name))),
        );
        cells.extend(row.last_line.map(or_empty));
        cells.extend([
            row.state.to_owned(),
            row.attempts.to_string(),
            or_empty(row.exit_code),
            or_empty(row.signal),
            or_empty(row.seconds),
            or_empty(row.cpu_seconds),
            or_empty(row.max_rss),
            or_empty(row.node),
            or_empty(row.started),
            or_empty(row.cause),
            row.command,
        ]);
        self.writer
            .write_record(cells.into_iter().map(as_text))
            .map_err(as_io)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
