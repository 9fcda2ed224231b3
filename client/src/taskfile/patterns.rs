//! `{NAME}` and `{#}` in the values of `--stdout`, `--stderr`, `--cwd`, `--cpus`, `--mem`,
//! `--ranks` and `--time-limit`.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use bstr::{BStr, BString, ByteSlice};
use hqt_core::ids::TaskId;
use hqt_core::paths::path;
use hqt_core::shell::leading_name;
use hqt_core::task::Variable;
use hqt_core::workload::check::nearest;
use hqt_core::workload::sweep::{Dimension, Sweep};
use hqt_core::workload::varying::{Choice, Pattern, Piece};

use super::diagnostic::printable;
use super::values::ValueError;

/// Of the texts that one size or time can be.
const MAX_CHOICES: usize = 100_000;

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("{{{name}}} is not a variable of --for, --glob, --table or --env{hint}")]
    Undeclared { name: String, hint: String },
    #[error("{{#}} can stand only in a path")]
    IdInSize,
    #[error("{cause}, for the tasks with {variables}")]
    Value {
        cause: ValueError,
        variables: String,
    },
    #[error("it has more than the limit of {MAX_CHOICES} different values. Round them")]
    TooManyValues,
    #[error(
        "{name}={value} would lead out of the folder. Mend the value, or write the `..` in the option itself"
    )]
    LeavesFolder { name: String, value: String },
}

/// A value that has been read, or that has yet to be, for each task.
#[derive(Clone, Debug, PartialEq)]
pub enum OrPattern<T> {
    Value(T),
    Pattern(BString),
}

/// The variables of a group's tasks.
pub struct Declared<'a> {
    pub sweep: &'a Sweep,
    pub fixed: &'a [Variable],
}

impl<T> OrPattern<T> {
    pub fn read(text: &[u8], read: fn(&str) -> Result<T, ValueError>) -> Result<Self, ValueError> {
        if parse(text, |_| true).is_constant() {
            read(&text.to_str_lossy()).map(Self::Value)
        } else {
            Ok(Self::Pattern(text.into()))
        }
    }
}

/// A name that is not `is_variable` stays text, with its braces.
pub fn parse(mut text: &[u8], is_variable: impl Fn(&str) -> bool) -> Pattern {
    let mut pieces = Vec::new();
    while let [first, rest @ ..] = text {
        let name = leading_name(rest).to_str_lossy();
        if let Some(after) = text.strip_prefix(b"{#}") {
            pieces.push(Piece::TaskId);
            text = after;
        } else if *first == b'{'
            && !name.is_empty()
            && rest.get(name.len()) == Some(&b'}')
            && is_variable(&name)
        {
            text = &rest[name.len() + 1..];
            pieces.push(Piece::Variable(name.into_owned()));
        } else {
            match pieces.last_mut() {
                Some(Piece::Text(piece)) => piece.push(*first),
                _ => pieces.push(Piece::Text([*first].into())),
            }
            text = rest;
        }
    }
    Pattern(pieces)
}

impl Declared<'_> {
    fn names(&self) -> impl Iterator<Item = &str> {
        let fixed = self.fixed.iter().map(|(name, _)| name);
        self.sweep.names().chain(fixed).map(String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.names().any(|it| it == name)
    }

    /// Every name in braces must be declared.
    pub fn pattern(&self, text: &[u8]) -> Result<Pattern, PatternError> {
        let pattern = parse(text, |_| true);
        if let Some(name) = pattern.names().find(|name| !self.has(name)) {
            let hint = nearest(name, self.names()).map(|it| format!("; did you mean {{{it}}}?"));
            return Err(PatternError::Undeclared {
                name: name.clone(),
                hint: hint.unwrap_or_default(),
            });
        }
        Ok(pattern)
    }

    /// As [`Self::pattern`], for a file that is written. No value may lead out of a folder, unless it
    /// begins the path as its folder, or with something in `base` that exists, as those of `--glob` do.
    pub fn file_pattern(&self, text: &[u8], base: &Path) -> Result<Pattern, PatternError> {
        let pattern = self.pattern(text)?;
        for (place, piece) in pattern.0.iter().enumerate() {
            let Piece::Variable(name) = piece else {
                continue;
            };
            let is_folder =
                matches!(pattern.0.get(1), Some(Piece::Text(text)) if text.starts_with(b"/"));
            let leaves = |value: &&BStr| {
                value.split_str("/").any(|part| part == b"..")
                    && !(place == 0 && (is_folder || base.join(path(value)).exists()))
            };
            if let Some(value) = self.listed_values(name).find(leaves) {
                return Err(PatternError::LeavesFolder {
                    name: name.clone(),
                    value: printable(value),
                });
            }
        }
        Ok(pattern)
    }

    /// The values that a list or a table gives a variable.
    fn listed_values(&self, name: &str) -> impl Iterator<Item = &BStr> {
        let columns = self.sweep.0.iter().filter_map(move |dimension| {
            let Dimension::Rows { names, cells } = dimension else {
                return None;
            };
            let column = names.iter().position(|it| it == name)?;
            Some(cells.iter().skip(column).step_by(names.len()))
        });
        columns.flatten()
    }

    /// Reads every text that the pattern can give.
    pub fn choice<T>(
        &self,
        text: &[u8],
        read: fn(&str) -> Result<T, ValueError>,
    ) -> Result<Choice<T>, PatternError> {
        let pattern = self.pattern(text)?;
        if pattern.has_task_id() {
            return Err(PatternError::IdInSize);
        }
        let is_used = |name: &String| pattern.names().any(|it| it == name);
        let dimensions = self
            .sweep
            .0
            .iter()
            .filter(|it| it.names().iter().any(is_used));
        let involved = Sweep(dimensions.cloned().collect());
        let mut values = BTreeMap::new();
        for combination in 0..involved.count() {
            let variables = [self.fixed.to_vec(), involved.variables(combination)].concat();
            let text = pattern.fill(TaskId(0), &variables);
            if values.contains_key(&text) {
                continue;
            }
            let value = read(&text.to_str_lossy()).map_err(|cause| {
                let used = variables.iter().filter(|(name, _)| is_used(name));
                let pairs: Vec<String> = used
                    .map(|(name, value)| format!("{name}={value}"))
                    .collect();
                PatternError::Value {
                    cause,
                    variables: pairs.join(" "),
                }
            })?;
            values.insert(text, value);
            if values.len() > MAX_CHOICES {
                return Err(PatternError::TooManyValues);
            }
        }
        Ok(Choice { pattern, values })
    }
}

/// Whether no two combinations of `sweep` agree on all the variables of `pattern`.
pub fn tells_apart(pattern: &Pattern, sweep: &Sweep) -> bool {
    let is_used = |name: &String| pattern.names().any(|it| it == name);
    sweep.0.iter().all(|dimension| {
        if let Dimension::Numbers { name, count, .. } = dimension {
            return *count == 1 || is_used(name);
        }
        let mut seen = HashSet::new();
        (0..dimension.count()).all(|row| {
            let text = pattern.fill(TaskId(0), &dimension.row(row));
            seen.insert(xxhash_rust::xxh3::xxh3_64(&text))
        })
    })
}
