//! What a submission of format 2 stores of the options that differ from task to task.

use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Varying {
    pub cpus: Option<Choice<u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<Choice<u32>>,
    pub memory: Option<Choice<Vec<u64>>>,
    pub time_limit: Option<Choice<Duration>>,
    pub cwd: Option<Path>,
    pub stdout: Option<Path>,
    pub stderr: Option<Path>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice<T> {
    pub pattern: Vec<Piece>,
    pub values: Vec<(BString, T)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Path {
    pub base: BString,
    pub pattern: Vec<Piece>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Piece {
    Text(BString),
    Variable(String),
    TaskId {},
}
