//! `--for NAME=A..B[:STEP]`, `NAME=x,y,z` and `NAME=@FILE`, and `--glob`.

use std::path::Path;
use std::process::Command;

use bstr::{BString, ByteSlice};
use hqt_core::paths::path;
use hqt_core::workload::MAX_TASKS;
use hqt_core::workload::cells::{CellBuffer, Cells};
use hqt_core::workload::sweep::Dimension;

use super::diagnostic::Diagnostic;
use super::text::{MAX_COMMAND, TextLines};
use super::values::{ValueError, variable_name};

/// Lists and tables are held in memory.
pub const MAX_LIST_BYTES: usize = 256 << 20;
/// What a value takes in memory beyond its own bytes, with its share of the indexes on it.
pub const VALUE_OVERHEAD: usize = 24;
pub const TOO_LARGE: &str = "it takes more than the limit of 256 MiB of memory. Give a long list as the task file, with a COMMAND";

/// Why the value of a `--for` is refused. `name` is the variable's.
#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error("write NAME=1..10, NAME=x,y,z or NAME=@FILE")]
    NoName,
    #[error("write NAME=PATTERN, such as reads='fastq/*.gz'")]
    NoPattern,
    #[error(
        "no file matches `{0}`, seen from the folder where the run is started. Only *, **, ? and [...] are special in it"
    )]
    NoMatch(BString),
    #[error("bash could not list the files: {0}")]
    NoBash(String),
    #[error(transparent)]
    BadName(#[from] ValueError),
    #[error(transparent)]
    File(#[from] Diagnostic),
    #[error("the list for `{name}` has an empty value, or none; write it as x,y,z without spaces")]
    EmptyValue { name: String },
    #[error("leave out the braces: {name}={inside}")]
    Braces { name: String, inside: BString },
    #[error("write a range as {name}={}, or the one text as --env {name}={list}", .list.replace('-', ".."))]
    ArrayRange { name: String, list: String },
    #[error(
        "`{0}` is not a range of whole numbers such as 1..10 or 0..100:5; list other values as x,y,z"
    )]
    NotARange(String),
    #[error("a step of {step} never gets from {first} to {last}")]
    EndlessRange { first: i64, last: i64, step: i64 },
    #[error("`{0}` is more than the limit of 100 million tasks")]
    TooLongRange(String),
    #[error(
        "a list of several ranges can have 5 million values. Give each range a group of its own"
    )]
    TooManyListed,
}

pub fn dimension(
    option: &[u8],
    read_file: impl FnOnce(&Path) -> Result<Cells, Diagnostic>,
) -> Result<Dimension, ListError> {
    let (name, list) = option.split_once_str("=").ok_or(ListError::NoName)?;
    let name = variable_name(&name.to_str_lossy())?;
    if let Ok(list) = list.to_str()
        && looks_like_range(list)
    {
        return if list.contains(',') {
            ranges(name, list)
        } else {
            range(name, list)
        };
    }
    let cells = if let Some(file) = list.strip_prefix(b"@") {
        read_file(path(file))?
    } else {
        refuse_other_notations(&name, list)?;
        let values = list.split_str(",");
        values.map(|value| value.trim()).collect()
    };
    if cells.is_empty() || cells.iter().any(|value| value.is_empty()) {
        return Err(ListError::EmptyValue { name });
    }
    Ok(Dimension::Rows {
        names: vec![name],
        cells,
    })
}

/// What the user should know of a `--for` whose one value looks like a pattern of files.
pub fn note_on(option: &[u8]) -> Option<String> {
    let (_, list) = option.split_once_str("=")?;
    let is_pattern = list.contains(&b'*') && !list.contains(&b',') && !list.starts_with(b"@");
    is_pattern.then(|| {
        format!(
            "--for {0} is one task, with that text. For a task for each file, write --glob {0}",
            option.as_bstr()
        )
    })
}

/// Ranges and single numbers, such as `1..5,8`.
fn ranges(name: String, list: &str) -> Result<Dimension, ListError> {
    let mut values = CellBuffer::default();
    let mut count = 0;
    for item in list.split(',').map(str::trim) {
        let as_range = if item.contains("..") {
            item.to_owned()
        } else {
            format!("{item}..{item}")
        };
        let numbers =
            range(name.clone(), &as_range).map_err(|_| ListError::NotARange(list.to_owned()))?;
        count += numbers.count() as usize;
        if count > MAX_LIST_BYTES / (2 * VALUE_OVERHEAD) {
            return Err(ListError::TooManyListed);
        }
        for (_, value) in (0..numbers.count()).flat_map(|row| numbers.row(row)) {
            values.push(&value);
        }
    }
    Ok(Dimension::Rows {
        names: vec![name],
        cells: values.finish(),
    })
}

/// `--glob NAME=PATTERN`. Bash matches it, so that it means just what it does on a command line.
pub fn glob(option: &[u8]) -> Result<Dimension, ListError> {
    let (name, pattern) = option.split_once_str("=").ok_or(ListError::NoPattern)?;
    let name = variable_name(&name.to_str_lossy())?;
    let script =
        r#"IFS=; for file in $1; do [[ ! -e $file && ! -L $file ]] || printf '%s\0' "$file"; done"#;
    let output = Command::new("bash")
        .args(["--norc", "-O", "globstar", "-c", script, "bash"])
        .arg(path(pattern))
        .env_remove("BASH_ENV")
        .env_remove("BASHOPTS")
        .env_remove("SHELLOPTS")
        .output()
        .map_err(|cause| ListError::NoBash(cause.to_string()))?;
    if !output.status.success() {
        return Err(ListError::NoBash(
            output.stderr.trim().as_bstr().to_string(),
        ));
    }
    let mut files: Vec<&[u8]> = output
        .stdout
        .split_str("\0")
        .filter(|it| !it.is_empty())
        .collect();
    if files.is_empty() {
        return Err(ListError::NoMatch(pattern.into()));
    }
    files.sort_unstable();
    Ok(Dimension::list(name, files))
}

/// Bash's `{1..3}` and a job array's `1-3` would be taken as text, which is never what is meant.
fn refuse_other_notations(name: &str, list: &[u8]) -> Result<(), ListError> {
    if let [b'{', inside @ .., b'}'] = list
        && (inside.contains(&b',') || inside.contains_str(".."))
    {
        return Err(ListError::Braces {
            name: name.to_owned(),
            inside: inside.into(),
        });
    }
    if is_array_range(list) {
        return Err(ListError::ArrayRange {
            name: name.to_owned(),
            list: list.as_bstr().to_string(),
        });
    }
    Ok(())
}

/// `1-10`, as job arrays have it.
fn is_array_range(list: &[u8]) -> bool {
    let number = |text: &[u8]| text.to_str().ok()?.parse::<u64>().ok();
    list.split_once_str("-")
        .and_then(|(first, last)| number(first).zip(number(last)))
        .is_some_and(|(first, last)| first < last)
}

/// A path such as `../a` or `1/../b` has the two dots too, and is no range.
fn looks_like_range(list: &str) -> bool {
    let starts_with_number = list
        .trim_start_matches('-')
        .starts_with(|c: char| c.is_ascii_digit());
    starts_with_number && list.contains("..") && !list.contains('/')
}

/// `FIRST..LAST[:STEP]`. It counts down if LAST is the smaller, whatever the step's sign.
fn range(name: String, list: &str) -> Result<Dimension, ListError> {
    let not_a_range = || ListError::NotARange(list.to_owned());
    let whole_number = |text: &str| text.parse::<i64>().map_err(|_| not_a_range());
    let (first_text, rest) = list.split_once("..").ok_or_else(not_a_range)?;
    let (last_text, step_text) = rest.split_once(':').unwrap_or((rest, "1"));
    let first = whole_number(first_text)?;
    let last = whole_number(last_text)?;
    let step = whole_number(step_text)?;

    if step == 0 || (step < 0 && first < last) {
        return Err(ListError::EndlessRange { first, last, step });
    }
    let steps = first.abs_diff(last) / step.unsigned_abs();
    if steps >= MAX_TASKS.into() {
        return Err(ListError::TooLongRange(list.to_owned()));
    }
    let width = if has_leading_zero(first_text) || has_leading_zero(last_text) {
        u8::try_from(first_text.len().max(last_text.len())).unwrap_or(u8::MAX)
    } else {
        0
    };
    let stride = step.saturating_abs();
    Ok(Dimension::Numbers {
        name,
        first,
        step: if first <= last { stride } else { -stride },
        count: steps as u32 + 1,
        width,
    })
}

fn has_leading_zero(number: &str) -> bool {
    let digits = number.trim_start_matches('-');
    digits.len() > 1 && digits.starts_with('0')
}

/// The lines of a file that are not empty.
pub fn read(file: &Path) -> Result<Cells, Diagnostic> {
    let mut text = TextLines::open(file)?;
    let mut values = CellBuffer::default();
    let mut bytes = 0;
    while let Some(line) = text.next(MAX_COMMAND)? {
        bytes += line.len() + VALUE_OVERHEAD;
        if bytes > MAX_LIST_BYTES {
            return Err(text.mistake(TOO_LARGE));
        }
        let value = line.trim();
        if !value.is_empty() {
            values.push(value);
        }
    }
    Ok(values.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(option: &str) -> Result<String, String> {
        let dimension = dimension(option.as_bytes(), read).map_err(|error| error.to_string())?;
        Ok((0..dimension.count())
            .map(|row| dimension.row(row)[0].1.to_string())
            .collect::<Vec<_>>()
            .join(" "))
    }

    #[test]
    fn ranges_and_lists_give_their_values() {
        for (option, expected) in [
            ("n=008..11", "008 009 010 011"),
            ("n=3..-3:2", "3 1 -1 -3"),
            ("n=0..10:4", "0 4 8"),
            ("p=../a,b=c", "../a b=c"),
        ] {
            assert_eq!(values(option).as_deref(), Ok(expected));
        }
        for (option, hint) in [
            ("n={1..3}", "n=1..3"),
            ("n=0.1..0.5", "whole numbers"),
            ("n=1..5:0", "never gets"),
            ("n=a,", "empty value"),
            ("my-n=1", "my_n"),
        ] {
            assert!(values(option).unwrap_err().contains(hint), "{option}");
        }
    }

    #[test]
    fn a_range_is_what_stepping_through_it_gives() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let from = random.i64(-20..20);
            let to = random.i64(-20..20);
            let step = random.usize(1..7);
            let all: Vec<i64> = if from <= to {
                (from..=to).collect()
            } else {
                (to..=from).rev().collect()
            };
            let expected: Vec<String> = all.iter().step_by(step).map(ToString::to_string).collect();
            assert_eq!(
                values(&format!("n={from}..{to}:{step}")),
                Ok(expected.join(" "))
            );
        }
    }
}
