//! The memory limit that control groups put on this process.

use std::fs;
use std::path::Path;

/// The tightest limit on this process's group and those above it, in version 1 or 2.
pub fn memory_limit() -> Option<u64> {
    let groups = procfs::process::Process::myself().ok()?.cgroups().ok()?;
    let limit_of = |group: procfs::ProcessCGroup| {
        let (mount, file) = match group.controllers.as_slice() {
            [] => ("/sys/fs/cgroup", "memory.max"),
            names if names.iter().any(|name| name == "memory") => {
                ("/sys/fs/cgroup/memory", "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let read = |folder: &Path| {
            fs::read_to_string(Path::new(mount).join(folder).join(file))
                .ok()?
                .trim()
                .parse::<u64>()
                .ok()
        };
        Path::new(group.pathname.trim_start_matches('/'))
            .ancestors()
            .filter_map(read)
            .min()
    };
    groups.into_iter().filter_map(limit_of).min()
}
