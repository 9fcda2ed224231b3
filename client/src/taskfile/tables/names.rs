//! Makes variables' names of a table's titles.

use bstr::ByteSlice;
use hqt_core::shell::is_bashs_own;

use super::layout::Layout;
use super::text::TableText;
use crate::taskfile::diagnostic::{Diagnostic, printable};
use crate::taskfile::values::variable_name;

const INDEX: &str = "index";
/// Beside bash's own, these bear on how programs are found and run.
const IN_USE: [&str; 11] = [
    "PATH",
    "HOME",
    "PWD",
    "UID",
    "EUID",
    "GROUPS",
    "USER",
    "SHELL",
    "LANG",
    "TMPDIR",
    "LD_LIBRARY_PATH",
];
const NO_HEADER: &str = "this looks like data. The first row must name the columns";

/// `Sample ID` becomes `Sample_ID`. `column` counts from 1.
fn mended(title: &str, column: usize) -> String {
    let is_separator = |character: char| !character.is_ascii_alphanumeric() && character != '_';
    let words: Vec<&str> = title
        .split(is_separator)
        .filter(|it| !it.is_empty())
        .collect();
    match words.first() {
        None => format!("column_{column}"),
        Some(first) if first.starts_with(|c: char| c.is_ascii_digit()) => {
            format!("_{}", words.join("_"))
        }
        Some(_) => words.join("_"),
    }
}

fn looks_like_data(layout: &Layout) -> bool {
    let titles = || {
        layout
            .header
            .iter()
            .filter(|it| !it.is_empty())
            .map(|it| it.to_str_lossy())
    };
    let is_number =
        |title: &str| title.contains(|c: char| c.is_ascii_digit()) && title.parse::<f64>().is_ok();
    let is_file = |title: &str| {
        !title.contains([' ', '('])
            && title
                .rsplit_once('/')
                .is_some_and(|(_, name)| name.contains('.'))
    };
    // pandas numbers the columns that have no names.
    let numbers = titles().filter(|it| is_number(it)).count();
    (2 * numbers >= titles().count() && !layout.has_index) || titles().any(|it| is_file(&it))
}

/// The variable for each column, or `None` for one that has no title.
pub fn of_columns(
    layout: &Layout,
    text: &TableText<'_>,
    notes: &mut Vec<String>,
) -> Result<Vec<Option<String>>, Diagnostic> {
    let header = &layout.header;
    if looks_like_data(layout) {
        return Err(text.mistake(header, NO_HEADER, b""));
    }
    let unwritten = layout.is_shifted.then_some(b"".as_slice());
    let titles: Vec<&[u8]> = unwritten.into_iter().chain(header).collect();

    let mut names: Vec<Option<String>> = Vec::new();
    let mut changes = Vec::new();
    for (index, &title) in titles.iter().enumerate() {
        let name = match title {
            b"" if index == 0 && (layout.has_index || layout.is_shifted) => INDEX.to_owned(),
            b"" => {
                names.push(None);
                continue;
            }
            _ => mended(&title.to_str_lossy(), index + 1),
        };
        variable_name(&name).map_err(|cause| text.mistake(header, cause, title))?;
        if let Some(twin) = names.iter().position(|it| it.as_ref() == Some(&name)) {
            let message = format!(
                "columns {} and {} would both be ${name}. Rename one",
                twin + 1,
                index + 1
            );
            return Err(text.mistake(header, message, title));
        }
        if title.is_empty() {
            changes.push(format!("the first is ${name}"));
        } else if name.as_bytes() != title {
            changes.push(format!("`{}` is ${name}", printable(title)));
        }
        if IN_USE.contains(&name.as_str()) || is_bashs_own(name.as_bytes()) {
            let message = format!(
                "the column {name} has the name of a variable that bash or programs use. Rename it, unless that is meant"
            );
            notes.push(text.note(header, message));
        }
        names.push(Some(name));
    }
    if !changes.is_empty() {
        notes.push(text.note(header, format!("among the columns, {}", changes.join(", "))));
    }
    Ok(names)
}
