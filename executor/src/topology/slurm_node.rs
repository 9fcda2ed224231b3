//! Asks Slurm's controller about this node, where GPUs are in sight and the job was given none.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// The `PATH` under which the run was started. Its name survives any `--export`.
pub const USERS_PATH: &str = "SLURM_HQT_PATH";
/// How the names of an executor's folders start. The `srun` in one of those is not Slurm's.
pub const OUR_FOLDERS: &str = "hqt-scratch-";
const DEFAULT_PATH: &str = "/usr/bin:/bin";

/// Where Slurm's commands are looked for. `--export` may have taken them off `PATH` itself.
pub fn search_path() -> OsString {
    let paths = [std::env::var_os("PATH"), std::env::var_os(USERS_PATH)];
    let paths: Vec<OsString> = paths.into_iter().flatten().collect();
    if paths.is_empty() {
        return DEFAULT_PATH.into();
    }
    let is_ours = |folder: &PathBuf| {
        folder
            .file_name()
            .is_some_and(|name| name.as_bytes().starts_with(OUR_FOLDERS.as_bytes()))
    };
    let folders = paths.iter().flat_map(std::env::split_paths);
    let others: Vec<OsString> = folders
        .filter(|folder| !is_ours(folder))
        .map(PathBuf::into_os_string)
        .collect();
    others.join(":".as_ref())
}

#[derive(Debug, PartialEq)]
pub struct SlurmNode {
    /// Those that jobs can have.
    pub cpus: u64,
    pub has_gpu_gres: bool,
}

/// `None` without an answer.
pub fn describe(node: &str) -> Option<SlurmNode> {
    let answer = Command::new("timeout")
        .args(["20", "scontrol", "--oneliner", "show", "node", node])
        .env("PATH", search_path())
        .env_remove("SLURM_CLUSTERS")
        .stdin(Stdio::null())
        .output();
    let description = answer.map(|it| String::from_utf8_lossy(&it.stdout).into_owned());
    tracing::debug!(?description, "asked Slurm about this node");
    parse(&description.ok()?)
}

fn parse(description: &str) -> Option<SlurmNode> {
    let field = |name: &str| {
        let mut fields = description.split(' ');
        fields.find_map(|field| field.strip_prefix(name))
    };
    // The first leaves out the cores that a site keeps for the system.
    let cpus = field("CPUEfctv=").or_else(|| field("CPUTot="))?;
    Some(SlurmNode {
        cpus: cpus.parse().ok()?,
        has_gpu_gres: field("Gres=")?.contains("gpu"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cores_of_the_system_are_left_out() {
        let node = parse("NodeName=c1 CPUEfctv=62 CPUTot=64 Gres=gpu:a100:4 State=MIXED").unwrap();
        assert_eq!((node.cpus, node.has_gpu_gres), (62, true));
        assert_eq!(parse("Node c1 not found"), None);
    }
}
