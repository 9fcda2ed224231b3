//! What a submission of format 2 stores of the lines that run before its commands, and of `--warn`.

use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SetupLine {
    pub line: u32,
    pub text: BString,
    pub guarded: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub setup: SetupLine,
    pub defines: bool,
    pub activates: bool,
    pub scope: Scope,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Run {},
    Node {},
    Task {
        after: Vec<u32>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        needs: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Warning {
    pub signal: i32,
    pub before: Duration,
}
