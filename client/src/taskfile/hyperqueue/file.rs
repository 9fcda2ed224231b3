//! What a HyperQueue job file may hold.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::{Spanned, Value};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Job {
    #[serde(rename = "name")]
    pub _name: Option<String>,
    pub max_fails: Option<u32>,
    pub stream: Option<String>,
    #[serde(default)]
    pub task: Vec<Spanned<Task>>,
    pub array: Option<Spanned<Task>>,
}

/// One task, or with `ids` or `entries` an array.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub command: Vec<String>,
    pub id: Option<u32>,
    #[serde(default)]
    pub deps: Vec<u32>,
    pub ids: Option<String>,
    #[serde(default)]
    pub entries: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub request: Vec<Request>,
    pub stdin: Option<String>,
    pub stdout: Option<Output>,
    pub stderr: Option<Output>,
    pub cwd: Option<String>,
    /// Every task is pinned here.
    #[serde(rename = "pin")]
    pub _pin: Option<String>,
    pub task_dir: Option<bool>,
    pub time_limit: Option<String>,
    pub priority: Option<i32>,
    pub crash_limit: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    #[serde(default)]
    pub n_nodes: u32,
    pub time_request: Option<String>,
    #[serde(default)]
    pub resources: BTreeMap<String, Value>,
    /// Only a hint to HyperQueue's scheduler.
    #[serde(rename = "weight")]
    pub _weight: Option<Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a path, or a table with `path` and `on_close`")]
pub enum Output {
    Path(String),
    Full {
        path: String,
        #[serde(alias = "mode")]
        on_close: String,
    },
}
