//! The lines that `hqt api` writes, other than events. Their fields are an interface that programs rely on.

use std::io::{self, Write};

use hqt_core::api::error::ApiError;
use hqt_core::api::request::Reply;
use hqt_core::ids::IdRange;
use hqt_core::protocol::messages::VERSION;
use serde::Serialize;
use serde_json::{Value, json};

const API_VERSION: u32 = 1;
const WORTH_WRITING: usize = 32 << 10;

/// A refused request has changed nothing.
#[derive(Debug, Serialize)]
pub struct Refusal {
    #[serde(rename = "type")]
    pub kind: Kind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Malformed,
    InvalidTask,
    Limit,
    Dependency,
    IdTaken,
    Busy,
    NotStored,
    NotRead,
    RunEnded,
    Unanswered,
}

impl Refusal {
    pub fn new(kind: Kind, message: impl ToString) -> Self {
        Self {
            kind,
            message: message.to_string(),
        }
    }
}

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        let kind = match error {
            ApiError::Malformed(_) | ApiError::NotRunning => Kind::Malformed,
            ApiError::RunIsEnding | ApiError::RunHasEnded => Kind::RunEnded,
            ApiError::TooManyTasks => Kind::Limit,
            ApiError::Busy => Kind::Busy,
            ApiError::Pool(_) | ApiError::TooLarge(_) => Kind::InvalidTask,
            ApiError::Dependency(_) => Kind::Dependency,
            ApiError::IdTaken(_) => Kind::IdTaken,
            ApiError::NotStored(_) => Kind::NotStored,
        };
        Self::new(kind, error)
    }
}

/// Writes many lines at once, and only whole ones, so that those of two threads never mix.
#[derive(Default)]
pub struct Lines(Vec<u8>);

impl Lines {
    pub fn add(&mut self, line: impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.0, &line)?;
        self.0.push(b'\n');
        if self.0.len() >= WORTH_WRITING {
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        io::stdout().lock().write_all(&std::mem::take(&mut self.0))
    }
}

pub fn print(line: impl Serialize) -> io::Result<()> {
    let mut lines = Lines::default();
    lines.add(line)?;
    lines.flush()
}

pub fn greet() -> io::Result<()> {
    print(json!({"api": API_VERSION, "version": VERSION}))
}

pub fn answer(id: &Value, outcome: Result<Reply, Refusal>) -> io::Result<()> {
    print(match outcome {
        Ok(Reply::Added(tasks)) => {
            json!({"id": id, "ok": true, "first": tasks.start, "count": tasks.size()})
        }
        Ok(Reply::Cancelled { count, .. }) => json!({"id": id, "ok": true, "count": count}),
        Ok(_) => json!({"id": id, "ok": true}),
        Err(refusal) => json!({"id": id, "ok": false, "error": refusal}),
    })
}
