//! `--for NAME=A..B[:STEP]`, `NAME=x,y,z` and `NAME=@FILE`.

use bstr::{BString, ByteSlice};
use hqt_core::paths::path;
use hqt_core::workload::MAX_TASKS;
use hqt_core::workload::sweep::Dimension;

use super::text::{MAX_COMMAND, TextLines};
use super::values::variable_name;

/// Lists and tables are held in memory.
pub const MAX_LIST_BYTES: usize = 256 << 20;
/// What a value takes in memory beyond its own bytes.
pub const VALUE_OVERHEAD: usize = 48;
pub const TOO_LARGE: &str = "it takes more than the limit of 256 MiB of memory. Give a long list as the task file, with a COMMAND";

pub fn dimension(option: &[u8]) -> Result<Dimension, String> {
    let (name, list) = option
        .split_once_str("=")
        .ok_or("write NAME=1..10, NAME=x,y,z or NAME=@FILE")?;
    let name = variable_name(&name.to_str_lossy())?;
    if let Some(numbers) = list.to_str().ok().and_then(|list| numbers(&name, list)) {
        return numbers;
    }
    let cells = match list.strip_prefix(b"@") {
        Some(file) => from_file(file)?,
        None if list.starts_with(b"{")
            && list.ends_with(b"}")
            && (list.contains(&b',') || list.contains_str("..")) =>
        {
            return Err(format!(
                "leave out the braces: {name}={}",
                list[1..list.len() - 1].as_bstr()
            ));
        }
        None if is_array_range(list) => {
            let (text, range) = (list.as_bstr(), list.replace("-", ".."));
            return Err(format!(
                "write a range as {name}={}, or the one text as --env {name}={text}",
                range.as_bstr()
            ));
        }
        None => list
            .split_str(",")
            .map(|value| value.trim().into())
            .collect(),
    };
    if cells.is_empty() || cells.iter().any(|value: &BString| value.is_empty()) {
        return Err(format!(
            "the list for `{name}` has an empty value, or none; write it as x,y,z without spaces"
        ));
    }
    Ok(Dimension::Rows {
        names: vec![name],
        cells,
    })
}

/// `1-10`, as job arrays have it.
fn is_array_range(list: &[u8]) -> bool {
    let number = |text: &[u8]| text.to_str().ok()?.parse::<u64>().ok();
    list.split_once_str("-")
        .and_then(|(first, last)| number(first).zip(number(last)))
        .is_some_and(|(first, last)| first < last)
}

/// `None` if `list` does not look like a range at all, as `../a` does not.
fn numbers(name: &str, list: &str) -> Option<Result<Dimension, String>> {
    let (first, rest) = list.split_once("..")?;
    if !first
        .trim_start_matches('-')
        .starts_with(|c: char| c.is_ascii_digit())
        || list.contains('/')
    {
        return None;
    }
    let (last, step) = rest.split_once(':').unwrap_or((rest, "1"));
    let (Ok(from), Ok(to), Ok(step)) = (
        first.parse::<i64>(),
        last.parse::<i64>(),
        step.parse::<i64>(),
    ) else {
        return Some(Err(format!(
            "`{list}` is not a range of whole numbers such as 1..10 or 0..100:5; list other values as x,y,z"
        )));
    };
    let count = from
        .abs_diff(to)
        .checked_div(step.unsigned_abs())
        .filter(|_| step > 0 || from >= to);
    let is_padded = |number: &&str| {
        number.trim_start_matches('-').len() > 1 && number.trim_start_matches('-').starts_with('0')
    };
    let width = if [first, last].iter().any(is_padded) {
        first.len().max(last.len()).min(255) as u8
    } else {
        0
    };
    Some(match count {
        None => Err(format!("a step of {step} never gets from {from} to {to}")),
        Some(count) if count >= MAX_TASKS.into() => Err(format!(
            "`{list}` is more than the limit of 100 million tasks"
        )),
        Some(count) => {
            let step = if from <= to {
                step.saturating_abs()
            } else {
                -step.saturating_abs()
            };
            Ok(Dimension::Numbers {
                name: name.to_owned(),
                first: from,
                step,
                count: count as u32 + 1,
                width,
            })
        }
    })
}

fn from_file(file: &[u8]) -> Result<Vec<BString>, String> {
    let mut text = TextLines::open(path(file)).map_err(|error| error.to_string())?;
    let (mut values, mut bytes) = (Vec::new(), 0);
    while let Some(line) = text.next(MAX_COMMAND).map_err(|error| error.to_string())? {
        bytes += line.len() + VALUE_OVERHEAD;
        if bytes > MAX_LIST_BYTES {
            return Err(text.mistake(TOO_LARGE).to_string());
        }
        values.extend(
            Some(line.trim())
                .filter(|value| !value.is_empty())
                .map(BString::from),
        );
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(option: &str) -> Result<String, String> {
        let dimension = dimension(option.as_bytes())?;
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
            let (from, to, step) = (random.i64(-20..20), random.i64(-20..20), random.usize(1..7));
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
