//! The options that differ among the tasks of one group: those with `{NAME}` or `{#}` in them.

use std::collections::BTreeMap;
use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::ids::TaskId;
use crate::paths::{path, path_bytes};
use crate::task::{Stream, Variable};

/// An option's text. What is filled in is not looked at again, so it stays data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pattern(pub Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Piece {
    Text(BString),
    Variable(String),
    TaskId,
}

/// A size or a time, which has been read for each text that the pattern can give.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice<T> {
    pub pattern: Pattern,
    pub values: BTreeMap<BString, T>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PathPattern {
    /// What a relative path starts from.
    pub base: BString,
    pub pattern: Pattern,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Varying {
    pub cpus: Option<Choice<u32>>,
    pub ranks: Option<Choice<u32>>,
    /// The sizes to try in turn. Several sizes are kept here even if all tasks have the same.
    pub memory: Option<Choice<Vec<u64>>>,
    pub time_limit: Option<Choice<Duration>>,
    pub cwd: Option<PathPattern>,
    /// By stream.
    pub files: [Option<PathPattern>; 2],
}

impl Pattern {
    pub fn fill(&self, task: TaskId, variables: &[Variable]) -> BString {
        let mut text = BString::default();
        for piece in &self.0 {
            match piece {
                Piece::Text(piece) => text.extend_from_slice(piece),
                Piece::TaskId => text.extend(task.to_string().bytes()),
                Piece::Variable(name) => {
                    // A variable of the sweep comes after one of `--env`, and wins.
                    if let Some((_, value)) = variables.iter().rfind(|(it, _)| it == name) {
                        text.extend_from_slice(value);
                    }
                }
            }
        }
        text
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Variable(name) => Some(name),
            Piece::Text(_) | Piece::TaskId => None,
        })
    }

    pub fn has_task_id(&self) -> bool {
        self.0.contains(&Piece::TaskId)
    }

    pub fn is_constant(&self) -> bool {
        !self.has_task_id() && self.names().next().is_none()
    }
}

impl<T> Choice<T> {
    pub fn get(&self, variables: &[Variable]) -> Option<&T> {
        self.values.get(&self.pattern.fill(TaskId(0), variables))
    }
}

impl PathPattern {
    pub fn fill(&self, task: TaskId, variables: &[Variable]) -> BString {
        let filled = self.pattern.fill(task, variables);
        path_bytes(&path(&self.base).join(path(&filled)))
    }

    /// The path with each name in its braces.
    pub fn text(&self) -> BString {
        let mut text = BString::default();
        for piece in &self.pattern.0 {
            match piece {
                Piece::Text(piece) => text.extend_from_slice(piece),
                Piece::Variable(name) => text.extend(format!("{{{name}}}").bytes()),
                Piece::TaskId => text.extend(b"{#}"),
            }
        }
        path_bytes(&path(&self.base).join(path(&text)))
    }
}

impl Varying {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn file(&self, stream: Stream) -> Option<&PathPattern> {
        self.files[stream as usize].as_ref()
    }
}
