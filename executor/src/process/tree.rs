//! The processes below this one, as `/proc` shows them.
//!
//! Under `hidepid` it does not show a setuid program, such as a container's launcher. That is still
//! in its parent's list of children, and the programs below it are still in its session.

use std::collections::{HashMap, HashSet};

use hqt_core::ids::TaskId;
use nix::unistd::{Pid, getpgid, getsid};
use procfs::process::{Process, Stat, all_processes};

#[derive(Clone, Copy, Debug)]
pub struct Descendant {
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub resident_bytes: u64,
}

/// What following each process's list of children has found.
#[derive(Default)]
struct Walk {
    shown: Vec<Descendant>,
    hidden: Vec<Descendant>,
}

impl Descendant {
    /// `None` for a zombie. A process whose main thread has ended only looks like one.
    fn of(stat: &Stat) -> Option<Self> {
        let is_zombie = stat.state == 'Z' && stat.num_threads <= 1;
        (!is_zombie).then(|| Self {
            pid: Pid::from_raw(stat.pid),
            parent: Pid::from_raw(stat.ppid),
            group: Pid::from_raw(stat.pgrp),
            resident_bytes: stat.rss * procfs::page_size(),
        })
    }
}

/// Every living descendant of this process, each after its parent if that is shown.
pub fn descendants() -> Vec<Descendant> {
    search_all_processes(walk().unwrap_or_default().hidden)
}

/// The same at a cost that other jobs' processes do not add to. It can miss a process whose sibling
/// is just exiting.
pub fn descendants_at_a_glance() -> Vec<Descendant> {
    match walk() {
        Some(walk) if walk.hidden.is_empty() => walk.shown,
        walk => search_all_processes(walk.unwrap_or_default().hidden),
    }
}

/// `None` if the kernel keeps no lists of children.
fn walk() -> Option<Walk> {
    let mut walk = Walk::default();
    walk.add_children_of(Pid::this())?;
    let mut next = 0;
    while let Some(process) = walk.shown.get(next) {
        // It may have ended by now.
        let _ = walk.add_children_of(process.pid);
        next += 1;
    }
    Some(walk)
}

impl Walk {
    fn add_children_of(&mut self, parent: Pid) -> Option<()> {
        let threads = Process::new(parent.as_raw()).ok()?.tasks().ok()?;
        let lists: Vec<Vec<u32>> = threads
            .flatten()
            .filter_map(|thread| thread.children().ok())
            .collect();
        for child in lists.iter().flatten() {
            let pid = Pid::from_raw(child.cast_signed());
            if let Ok(stat) = Process::new(pid.as_raw()).and_then(|child| child.stat()) {
                self.shown.extend(Descendant::of(&stat));
            } else if let Ok(group) = getpgid(Some(pid)) {
                self.hidden.push(Descendant {
                    pid,
                    parent,
                    group,
                    resident_bytes: 0,
                });
            }
        }
        (!lists.is_empty()).then_some(())
    }
}

fn search_all_processes(hidden: Vec<Descendant>) -> Vec<Descendant> {
    let stats: Vec<Stat> = all_processes()
        .into_iter()
        .flatten()
        .filter_map(|process| process.ok()?.stat().ok())
        .collect();
    let shown: HashSet<i32> = stats.iter().map(|stat| stat.pid).collect();
    let sessions: HashSet<Pid> = hidden
        .iter()
        .filter_map(|it| getsid(Some(it.pid)).ok())
        .collect();

    let mut children: HashMap<Pid, Vec<Descendant>> = HashMap::new();
    let mut below_hidden = Vec::new();
    for stat in &stats {
        let Some(process) = Descendant::of(stat) else {
            continue;
        };
        let is_below_hidden =
            !shown.contains(&stat.ppid) && sessions.contains(&Pid::from_raw(stat.session));
        if is_below_hidden && process.pid != Pid::this() {
            below_hidden.push(process);
        } else {
            children.entry(process.parent).or_default().push(process);
        }
    }

    let mut found = children.remove(&Pid::this()).unwrap_or_default();
    found.extend(hidden);
    found.extend(below_hidden);
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(&process.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// A process's memory without the page cache, in bytes. Pages that it shares count in full.
#[derive(Clone, Copy, Default)]
pub struct OwnMemory {
    /// It can share this only with processes of its own task.
    pub anonymous: u64,
    pub shared: u64,
}

pub fn own_memory(pid: Pid) -> Option<OwnMemory> {
    let status = Process::new(pid.as_raw()).ok()?.status().ok()?;
    Some(OwnMemory {
        anonymous: status.rssanon? << 10,
        shared: status.rssshmem? << 10,
    })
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
