//! Where Slurm's commands are, and which cluster they talk to.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use hqt_executor::topology::slurm_node::{USERS_PATH, search_path};

static CLUSTER: OnceLock<Option<String>> = OnceLock::new();

/// If it is found nowhere, the name is left for the start of the program to fail on.
pub fn find(name: &str) -> PathBuf {
    which::which_in(name, Some(search_path()), ".").unwrap_or_else(|_| name.into())
}

/// Lets the job that `command` starts find Slurm's commands under any `--export`.
pub fn pass_path_on(command: &mut Command) {
    let path: Option<OsString> = std::env::var_os(USERS_PATH).or_else(|| std::env::var_os("PATH"));
    if let Some(path) = path {
        command.env(USERS_PATH, path);
    }
}

/// From now on, every question and order goes to this cluster, which has the run's jobs. `None` is
/// the one that this host belongs to. Only the first call counts, and its choice is returned.
pub fn turn_to_cluster(name: Option<String>) -> Option<&'static String> {
    CLUSTER.get_or_init(|| name).as_ref()
}

pub fn chosen_cluster() -> Option<&'static String> {
    CLUSTER.get()?.as_ref()
}
