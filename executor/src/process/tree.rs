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
    let stats = all_processes()
        .into_iter()
        .flatten()
        .filter_map(|process| process.ok()?.stat().ok());
    // A process whose first thread has left looks like a zombie while its other threads run on.
    for stat in stats.filter(|stat| stat.state != 'Z' || stat.num_threads > 1) {
        let (pid, parent, group) = (
            Pid::from_raw(stat.pid),
            Pid::from_raw(stat.ppid),
            Pid::from_raw(stat.pgrp),
        );
        let resident_bytes = stat.rss * procfs::page_size();
        children.entry(parent).or_default().push(Descendant {
            pid,
            parent,
            group,
            resident_bytes,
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

/// The task that a process says it came from. Nothing else ties a daemon to it.
pub fn claimed_task(pid: Pid) -> Option<TaskId> {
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
    Some(
        sizes
            .get("Pss")?
            .saturating_sub(sizes.get("Pss_File").copied().unwrap_or(0)),
    )
}

/// How many processes the kernel has killed for lack of memory, on the node or in any cgroup.
pub fn oom_kills() -> i64 {
    procfs::vmstat()
        .ok()
        .and_then(|counters| counters.get("oom_kill").copied())
        .unwrap_or(0)
}
