//! How a run is to be conducted. A batch job gets this from its submission, as JSON.

use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::scheduler::Limits;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunSettings {
    pub limits: Limits,
    pub grace: Duration,
    pub sync_interval: Duration,
    /// How long a node and the coordinator may be silent before each gives the other up.
    pub lease: Duration,
    pub quota_wait: Duration,
    pub spools: Vec<BString>,
    pub quota_paths: Vec<BString>,
    /// The site's bound on every task's `--max-output`.
    pub max_output: Option<u64>,
    pub is_open: bool,
    pub idle: Option<Duration>,
    pub keeps_nodes: bool,
    /// If it loses its nodes or its time, another job may be queued for it.
    pub may_be_continued: bool,
    pub prints: bool,
    pub is_quiet: bool,
    pub submit_dir: BString,
    /// The run, and the command that continues it, as the user would type them.
    pub name: String,
    pub again: String,
}
