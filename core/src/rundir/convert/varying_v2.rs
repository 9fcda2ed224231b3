//! The options that differ from task to task, to and from format 2.

use super::each;
use crate::format::v2::varying as v2;
use crate::workload::varying::{Choice, PathPattern, Pattern, Piece, Varying};

impl From<Varying> for v2::Varying {
    fn from(varying: Varying) -> Self {
        let [stdout, stderr] = varying.files;
        Self {
            cpus: varying.cpus.map(Into::into),
            ranks: varying.ranks.map(Into::into),
            memory: varying.memory.map(Into::into),
            time_limit: varying.time_limit.map(Into::into),
            cwd: varying.cwd.map(Into::into),
            stdout: stdout.map(Into::into),
            stderr: stderr.map(Into::into),
        }
    }
}

impl From<v2::Varying> for Varying {
    fn from(varying: v2::Varying) -> Self {
        Self {
            cpus: varying.cpus.map(Into::into),
            ranks: varying.ranks.map(Into::into),
            memory: varying.memory.map(Into::into),
            time_limit: varying.time_limit.map(Into::into),
            cwd: varying.cwd.map(Into::into),
            files: [varying.stdout, varying.stderr].map(|file| file.map(Into::into)),
        }
    }
}

impl<T> From<Choice<T>> for v2::Choice<T> {
    fn from(choice: Choice<T>) -> Self {
        Self {
            pattern: each(choice.pattern.0),
            values: choice.values.into_iter().collect(),
        }
    }
}

impl<T> From<v2::Choice<T>> for Choice<T> {
    fn from(choice: v2::Choice<T>) -> Self {
        Self {
            pattern: Pattern(each(choice.pattern)),
            values: choice.values.into_iter().collect(),
        }
    }
}

impl From<PathPattern> for v2::Path {
    fn from(PathPattern { base, pattern }: PathPattern) -> Self {
        let pattern = each(pattern.0);
        Self { base, pattern }
    }
}

impl From<v2::Path> for PathPattern {
    fn from(v2::Path { base, pattern }: v2::Path) -> Self {
        let pattern = Pattern(each(pattern));
        Self { base, pattern }
    }
}

impl From<Piece> for v2::Piece {
    fn from(piece: Piece) -> Self {
        match piece {
            Piece::Text(text) => Self::Text(text),
            Piece::Variable(name) => Self::Variable(name),
            Piece::TaskId => Self::TaskId {},
        }
    }
}

impl From<v2::Piece> for Piece {
    fn from(piece: v2::Piece) -> Self {
        match piece {
            v2::Piece::Text(text) => Self::Text(text),
            v2::Piece::Variable(name) => Self::Variable(name),
            v2::Piece::TaskId {} => Self::TaskId,
        }
    }
}
