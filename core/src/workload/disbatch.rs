//! The variables that disBatch gives each task.

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use crate::task::{Command, Variable};

pub const REPEAT_INDEX: &str = "DISBATCH_REPEAT_INDEX";
/// The repeat index of a line that is not repeated.
const NO_REPEAT: &str = "-1";

/// A group of a disBatch file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DisBatch {
    /// disBatch's number for its first task. It counts from 0, and counts barriers too.
    pub first_id: u32,
}

impl DisBatch {
    /// Adds those of the group's task number `index`, whose line has the number `line`.
    pub fn add_variables(self, index: u32, line: u32, cpus: u32, variables: &mut Vec<Variable>) {
        let repeat = variables.iter().find(|(name, _)| name == REPEAT_INDEX);
        let repeat = repeat.and_then(|(_, value)| value.to_str().ok()?.parse().ok());
        if repeat.is_none() {
            variables.push((REPEAT_INDEX.to_owned(), NO_REPEAT.into()));
        }
        let id = i64::from(self.first_id) + i64::from(index);
        let repeat: i64 = repeat.unwrap_or(-1);
        for (name, value) in [
            ("TASKID", id.to_string()),
            ("TASKID_ZP", format!("{id:06}")),
            ("STREAM_INDEX", line.to_string()),
            ("STREAM_INDEX_ZP", format!("{line:06}")),
            ("REPEAT_INDEX_ZP", format!("{repeat:06}")),
            ("CORES_PER_TASK", cpus.max(1).to_string()),
        ] {
            variables.push((format!("DISBATCH_{name}"), value.into()));
        }
    }

    /// Where `command` stands in its file, if it reads a variable that depends on that.
    pub fn place_that_matters(self, command: &Command, line: u32) -> Option<(u32, u32)> {
        let Command::Shell(text) = command else {
            return None;
        };
        let matters =
            text.contains_str("DISBATCH_TASKID") || text.contains_str("DISBATCH_STREAM_INDEX");
        matters.then_some((self.first_id, line))
    }
}
