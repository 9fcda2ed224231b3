//! What keeps a folder from being written.

use std::path::Path;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::headroom::Unit;
use crate::paths::path_bytes;

/// A place that takes no more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blockage {
    pub folder: BString,
    pub unit: Unit,
    pub cause: String,
}

impl Blockage {
    pub fn new(folder: &Path, unit: Unit, cause: impl ToString) -> Self {
        Self {
            folder: path_bytes(folder),
            unit,
            cause: cause.to_string(),
        }
    }
}
