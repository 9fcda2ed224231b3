//! The node's name, as messages, results and tasks know it.

/// This node's name: Slurm's, if Slurm started this process.
pub fn name() -> String {
    if let Ok(name) = std::env::var("SLURMD_NODENAME") {
        return name;
    }
    let host = nix::unistd::gethostname().unwrap_or_default();
    host.to_string_lossy().into_owned()
}
