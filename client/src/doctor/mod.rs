//! Looks for what goes wrong at real sites, and says what to do about it.

pub mod machine;
pub mod nodes;
pub mod plugin;
pub mod trial;

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub enum Finding {
    Fine(String),
    /// Something that a user may want to know, and that stops nothing.
    Note(String),
    Problem {
        what: String,
        remedy: String,
    },
}

pub fn problem(what: impl ToString, remedy: impl ToString) -> Finding {
    Finding::Problem {
        what: what.to_string(),
        remedy: remedy.to_string(),
    }
}
