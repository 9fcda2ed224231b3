//! Pure: no clock, file, variable, thread, socket or process.
//!
//! The `--format` and `--Format` of squeue and sinfo.

/// What `--Format` gives a field that names no width.
const DEFAULT_WIDTH: usize = 20;
const MAX_WIDTH: usize = 10_000;

#[derive(Debug, PartialEq)]
pub struct Column<T> {
    pub field: T,
    /// Without this, a value takes the room that it needs.
    width: Option<usize>,
    is_right_justified: bool,
    is_cut: bool,
    suffix: String,
}

#[derive(Debug, PartialEq)]
pub struct Layout<T> {
    prefix: String,
    pub columns: Vec<Column<T>>,
}

/// Reads `[.][WIDTH]`, and returns what follows too.
fn size(text: &str) -> (bool, Option<usize>, &str) {
    let digits = text.strip_prefix('.').unwrap_or(text);
    let rest = digits.trim_start_matches(|it: char| it.is_ascii_digit());
    let width = digits[..digits.len() - rest.len()]
        .parse()
        .ok()
        .filter(|&width: &usize| width > 0);
    (
        text.starts_with('.'),
        width.map(|width| width.min(MAX_WIDTH)),
        rest,
    )
}

impl<T> Layout<T> {
    /// For `%.9i %j`. The error is the field that `find` does not know.
    pub fn of_letters(format: &str, find: impl Fn(char) -> Option<T>) -> Result<Self, String> {
        let mut parts = format.split('%');
        let prefix = parts.next().unwrap_or_default().to_owned();
        let mut columns = Vec::new();
        for part in parts {
            let (is_right_justified, width, rest) = size(part);
            let mut rest = rest.chars();
            let letter = rest.next().unwrap_or('%');
            let field = find(letter).ok_or(format!("%{letter}"))?;
            columns.push(Column {
                field,
                width,
                is_right_justified,
                is_cut: true,
                suffix: rest.collect(),
            });
        }
        Ok(Self { prefix, columns })
    }

    /// For `JobID:.9,Name`.
    pub fn of_names(format: &str, find: impl Fn(&str) -> Option<T>) -> Result<Self, String> {
        let mut columns = Vec::new();
        for part in format.split(',') {
            let (name, (is_right_justified, width, suffix)) = match part.split_once(':') {
                Some((name, rest)) => (name, size(rest)),
                None => (part, (false, Some(DEFAULT_WIDTH), "")),
            };
            let field = find(name).ok_or(name)?;
            columns.push(Column {
                field,
                width,
                is_right_justified,
                is_cut: true,
                suffix: suffix.to_owned(),
            });
        }
        Ok(Self {
            prefix: String::new(),
            columns,
        })
    }

    /// Lets the values of some fields run over their width. Our ids are longer than a format may expect.
    #[must_use]
    pub fn without_cutting(mut self, is_spared: impl Fn(&T) -> bool) -> Self {
        for column in &mut self.columns {
            column.is_cut = !is_spared(&column.field);
        }
        self
    }

    pub fn line(&self, value: impl Fn(&T) -> String) -> String {
        let mut line = self.prefix.clone();
        for column in &self.columns {
            let value = value(&column.field);
            let most = match column.width {
                Some(width) if column.is_cut => width,
                _ => MAX_WIDTH,
            };
            line += &match column.width {
                Some(width) if column.is_right_justified => format!("{value:>width$.most$}"),
                Some(width) => format!("{value:<width$.most$}"),
                None => value,
            };
            line += &column.suffix;
        }
        line
    }
}
