//! The memory limit that control groups put on this process.

use std::fs;
use std::path::Path;

use procfs::ProcessCGroup;
use procfs::process::Process;

/// The tightest limit on this process's group and those above it, in version 1 or 2.
pub fn memory_limit() -> Option<u64> {
    let groups = Process::myself().ok()?.cgroups().ok()?;
    groups.0.iter().filter_map(tightest_limit).min()
}

fn tightest_limit(group: &ProcessCGroup) -> Option<u64> {
    let is_version_2 = group.controllers.is_empty();
    let (mount, file) = if is_version_2 {
        ("/sys/fs/cgroup", "memory.max")
    } else if group.controllers.iter().any(|name| name == "memory") {
        ("/sys/fs/cgroup/memory", "memory.limit_in_bytes")
    } else {
        return None;
    };
    // A group without a limit has no such file, or the word `max` in it.
    let limit_of = |folder: &Path| {
        let text = fs::read_to_string(Path::new(mount).join(folder).join(file)).ok()?;
        text.trim().parse::<u64>().ok()
    };
    let own_folder = Path::new(group.pathname.trim_start_matches('/'));
    own_folder.ancestors().filter_map(limit_of).min()
}
