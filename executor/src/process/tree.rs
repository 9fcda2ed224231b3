//! The processes below this one, as `/proc` shows them.

use std::collections::HashMap;

use hqt_core::ids::TaskId;
use nix::unistd::Pid;
use procfs::process::{Process, all_processes};

#[derive(Clone, Copy, Debug)]
pub struct Descendant {
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub resident_bytes: u64,
}

/// Every living descendant of this process, each after its parent.
pub fn descendants() -> Vec<Descendant> {
    let mut children: HashMap<Pid, Vec<Descendant>> = HashMap::new();
    for process in all_processes().into_iter().flatten().flatten() {
        let Ok(stat) = process.stat() else {
            continue;
        };
        // A process whose main thread has ended looks like a zombie while its other threads run on.
        if stat.state == 'Z' && stat.num_threads <= 1 {
            continue;
        }
        let parent = Pid::from_raw(stat.ppid);
        children.entry(parent).or_default().push(Descendant {
            pid: Pid::from_raw(stat.pid),
            parent,
            group: Pid::from_raw(stat.pgrp),
            resident_bytes: stat.rss * procfs::page_size(),
        });
    }

    let mut found = children.remove(&Pid::this()).unwrap_or_default();
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(&process.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// The task that a process's environment names. Nothing else ties a daemon to its task.
pub fn task_in_environment(pid: Pid) -> Option<TaskId> {
    let environment = Process::new(pid.as_raw()).ok()?.environ().ok()?;
    environment
        .get(std::ffi::OsStr::new("HQ_TASK_ID"))?
        .to_str()?
        .parse()
        .ok()
}

/// A process's memory with shared pages divided among their users, and without the page cache,
/// which the kernel can take back. Far dearer to read than the resident size.
pub fn proportional_bytes(pid: Pid) -> Option<u64> {
    let rollup = Process::new(pid.as_raw()).ok()?.smaps_rollup().ok()?;
    let sizes = &rollup.memory_map_rollup.0.first()?.extension.map;
    let page_cache = sizes.get("Pss_File").copied().unwrap_or(0);
    Some(sizes.get("Pss")?.saturating_sub(page_cache))
}

/// How many processes the kernel has killed for lack of memory, on the node or in any cgroup.
pub fn oom_kills() -> i64 {
    procfs::vmstat()
        .ok()
        .and_then(|counters| counters.get("oom_kill").copied())
        .unwrap_or(0)
}
