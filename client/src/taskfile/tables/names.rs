//! Makes variables' names of a table's titles.

use std::collections::HashMap;

use bstr::ByteSlice;
use hqt_core::shell::is_bashs_own;

use super::layout::Layout;
use super::text::{TableText, has_only_names};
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
const NO_HEADER: &str = "this looks like data. The first row must name the columns; put a letter before a title that is a number";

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

/// `S1_R1.fq` is `a9_a9.a`.
fn shape_of(cell: &[u8]) -> Vec<u8> {
    let class = |&byte: &u8| match byte {
        b'0'..=b'9' => b'9',
        b'a'..=b'z' | b'A'..=b'Z' => b'a',
        other => other,
    };
    let mut shape: Vec<u8> = cell.iter().map(class).collect();
    shape.dedup();
    shape
}

/// Whether the header looks like the row below it. One that stands first and has only names never does.
fn looks_like_data(layout: &Layout) -> bool {
    // pandas numbers the columns that have no names.
    if layout.has_index || (layout.first_skipped.is_none() && has_only_names(&layout.header)) {
        return false;
    }
    let mut alike = 0;
    for (title, value) in layout.header.iter().zip(&layout.first_row) {
        let shape = shape_of(title);
        let is_number = |cell: &[u8]| cell.to_str().is_ok_and(|it| it.parse::<f64>().is_ok());
        if shape == shape_of(value) && shape.find_byteset("./").is_some() {
            return true;
        }
        alike += usize::from(
            shape.contains(&b'9')
                && (shape == shape_of(value) || (is_number(title) && is_number(value))),
        );
    }
    2 * alike > layout.header.len()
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
    let mut places = HashMap::new();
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
        if let Some(twin) = places.insert(name.clone(), index) {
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
