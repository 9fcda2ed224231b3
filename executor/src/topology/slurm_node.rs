//! Asks Slurm's controller about this node, where GPUs are in sight and the job was given none.

use std::ffi::OsString;
use std::process::{Command, Stdio};

/// The `PATH` under which the run was started. Its name survives any `--export`.
pub const USERS_PATH: &str = "SLURM_HQT_PATH";
const DEFAULT_PATH: &str = "/usr/bin:/bin";

/// Where Slurm's commands are looked for. `--export` may have taken them off `PATH` itself.
pub fn search_path() -> OsString {
    let paths = [std::env::var_os("PATH"), std::env::var_os(USERS_PATH)];
    let paths: Vec<OsString> = paths.into_iter().flatten().collect();
    if paths.is_empty() {
        DEFAULT_PATH.into()
    } else {
        paths.join(":".as_ref())
    }
}

/// Whether `cpus` are all of the node's, and Slurm knows of no GPU on it. Its GPUs can then be no
/// other job's. Without an answer, they may be.
pub fn has_gpus_for_whole_node(node: &str, cpus: u64) -> bool {
    let answer = Command::new("timeout")
        .args(["20", "scontrol", "--oneliner", "show", "node", node])
        .env("PATH", search_path())
        .env_remove("SLURM_CLUSTERS")
        .stdin(Stdio::null())
        .output();
    let description = answer.map(|it| String::from_utf8_lossy(&it.stdout).into_owned());
    tracing::debug!(?description, "asked Slurm about this node");
    description.is_ok_and(|description| is_whole_without_gres(&description, cpus))
}

fn is_whole_without_gres(description: &str, cpus: u64) -> bool {
    let field = |name: &str| {
        let mut fields = description.split(' ');
        fields.find_map(|field| field.strip_prefix(name))
    };
    // The first leaves out the cores that a site keeps for the system.
    let all_cpus = field("CPUEfctv=").or_else(|| field("CPUTot="));
    let is_whole = all_cpus.is_some_and(|all| all.parse().is_ok_and(|all: u64| cpus >= all));
    is_whole && field("Gres=").is_some_and(|gres| !gres.contains("gpu"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_node_without_gpu_gres_gives_its_gpus_away() {
        let node = |gres| format!("NodeName=c1 CPUEfctv=62 CPUTot=64 Gres={gres} State=MIXED");
        assert!(is_whole_without_gres(&node("(null)"), 62));
        assert!(!is_whole_without_gres(&node("(null)"), 32));
        assert!(!is_whole_without_gres(&node("gpu:a100:4"), 62));
        assert!(!is_whole_without_gres("Node c1 not found", 62));
    }
}
