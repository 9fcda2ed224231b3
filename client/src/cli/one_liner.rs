//! A run that has a COMMAND and no file on disk.

use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use hqt_core::shell::{leading_name, mentions};
use hqt_core::task::Command;
use hqt_core::workload::check::nearest;
use hqt_core::workload::template::command_of;
use xxhash_rust::xxh3::xxh3_64;

use super::error::{CliError, usage};

/// The folder for a run that has a COMMAND and no file, such as `gzip-3fa2c1.hq`. The same COMMAND
/// finds it again.
pub fn named_after(command: &[BString]) -> PathBuf {
    let whole = bstr::join(" ", command);
    let program = whole
        .fields()
        .next()
        .and_then(|it| it.rsplit_str("/").next());
    let is_plain = |character: &char| character.is_ascii_alphanumeric() || *character == '_';
    let name: String = program
        .unwrap_or_default()
        .chars()
        .take_while(is_plain)
        .take(30)
        .collect();
    let name = if name.is_empty() { "run" } else { &name };
    format!("{name}-{:06x}.hq", xxh3_64(&whole) >> 40).into()
}

/// What stands in braces in `word`, other than after a `$`.
fn in_braces(word: &[u8]) -> impl Iterator<Item = &[u8]> {
    let starts = word
        .find_iter("{")
        .filter(|&start| !word[..start].ends_with(b"$"));
    starts.filter_map(|start| Some(word[start + 1..].split_once_str("}")?.0))
}

/// A note on the first of the variables `names` that is in braces, in a COMMAND that has none filled in.
pub fn unfilled_variable(words: &[BString], names: &[&str]) -> Option<String> {
    let mut insides = words.iter().flat_map(|word| in_braces(word));
    let name = insides.find_map(|inside| names.iter().find(|name| name.as_bytes() == inside))?;
    Some(format!(
        "{{{name}}} stays text in this COMMAND. Give it as one word of bash, with \"${name}\""
    ))
}

/// Refuses a part of a path, as in `{.}` or `{f/}`, for which every task would get the same text.
/// Returns a note on anything else that may have been meant for one of the variables `names`.
pub fn check_placeholders(words: &[BString], names: &[&str]) -> Result<Option<String>, CliError> {
    let listed = format!("{{{}}}", names.join("} or {"));
    let mut note = None;
    let mut names_a_variable = false;
    for inside in words.iter().flat_map(|word| in_braces(word)) {
        let (name, rest) = inside.split_at(leading_name(inside).len());
        let name = name.to_str_lossy();
        let is_known = names.contains(&&*name);
        names_a_variable |= is_known;
        if (is_known || name.is_empty()) && matches!(rest, b"." | b"/" | b"//" | b"/.") {
            return usage(format!(
                "{{{}}} needs a list of inputs, as in: printf '%s\\n' *.txt | hqt run - -- gzip {{}}. \
                 Or use bash's own forms, such as \"${{f%.*}}\", in a COMMAND of one word",
                inside.as_bstr()
            ));
        }
        let is_misspelt =
            !is_known && rest.is_empty() && nearest(&name, names.iter().copied()).is_some();
        if is_misspelt || inside.iter().all(u8::is_ascii_digit) {
            note.get_or_insert(format!(
                "{{{}}} in the COMMAND stays text. Name a variable: {listed}",
                inside.as_bstr()
            ));
        }
    }

    let is_given = |name: &&[u8]| names.iter().any(|it| it.as_bytes() == *name);
    let has_dollar = words
        .iter()
        .any(|word| mentions::variables(word).iter().any(is_given));
    let is_bash = matches!(command_of(words.to_vec()), Command::Shell(_));
    names_a_variable |= has_dollar && is_bash;
    if !names_a_variable {
        note.get_or_insert(format!("the COMMAND gets its variables only in its environment. For an argument, write {listed}"));
    }
    Ok(note)
}
