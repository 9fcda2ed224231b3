//! The processes below this one, as `/proc` shows them.
//!
//! Under `hidepid` it does not show a setuid program, such as a container's launcher. That is still
//! in its parent's list of children, and the programs below it are still in its session.

use std::collections::{HashMap, HashSet};
use std::fs::DirEntry;
use std::os::unix::fs::DirEntryExt;

use hqt_core::ids::TaskId;
use nix::unistd::{Pid, getpgid, getsid};
use procfs::process::{Process, Stat};

#[derive(Clone, Copy, Debug)]
pub struct Descendant {
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub resident_bytes: u64,
}

/// Finds this process's descendants again and again. It remembers the processes that are none, so
/// that other jobs on the node add next to nothing to the cost.
#[derive(Default)]
pub struct Census {
    /// Each with the inode of its folder, which a later process of the same number does not have.
    strangers: HashMap<i32, u64>,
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

/// Every living descendant of this process, the hidden children included.
pub fn descendants() -> Vec<Descendant> {
    let hidden = hidden_children();
    let sessions = hidden.iter().filter_map(|it| getsid(Some(it.pid)).ok());
    let mut found = Census::default().take_in(sessions.collect());
    found.extend(hidden);
    found
}

/// `head` and its descendants, each after its parent.
pub fn family_of(head: Pid) -> Vec<Pid> {
    let mut family = vec![head];
    let mut next = 0;
    while let Some(&pid) = family.get(next) {
        family.extend(children_of(pid));
        next += 1;
    }
    family
}

pub fn children_of(parent: Pid) -> Vec<Pid> {
    let threads = Process::new(parent.as_raw()).and_then(|process| process.tasks());
    let lists = threads
        .into_iter()
        .flatten()
        .filter_map(|thread| thread.ok()?.children().ok());
    lists
        .flatten()
        .map(|child| Pid::from_raw(child.cast_signed()))
        .collect()
}

fn hidden_children() -> Vec<Descendant> {
    let mut hidden = Vec::new();
    for pid in children_of(Pid::this()) {
        if stat_of(pid.as_raw()).is_none()
            && let Ok(group) = getpgid(Some(pid))
        {
            hidden.push(Descendant {
                pid,
                parent: Pid::this(),
                group,
                resident_bytes: 0,
            });
        }
    }
    hidden
}

fn stat_of(pid: i32) -> Option<Stat> {
    Process::new(pid).and_then(|process| process.stat()).ok()
}

/// The processes that `/proc` shows, each with the inode of its folder.
fn list_processes() -> HashMap<i32, u64> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let process = |entry: DirEntry| Some((entry.file_name().to_str()?.parse().ok()?, entry.ino()));
    entries.filter_map(process).collect()
}

impl Census {
    /// Every living descendant that is shown, each after its parent if that is shown too.
    pub fn take(&mut self) -> Vec<Descendant> {
        self.take_in(HashSet::new())
    }

    /// Below a hidden parent, a process counts if it is in one of `sessions`, or in one that this
    /// process leads.
    fn take_in(&mut self, mut sessions: HashSet<Pid>) -> Vec<Descendant> {
        sessions.insert(Pid::this());
        let listed = list_processes();
        self.strangers
            .retain(|pid, inode| listed.get(pid) == Some(inode));
        let mut others: Vec<i32> = listed.keys().copied().collect();
        others.retain(|pid| !self.strangers.contains_key(pid) && *pid != Pid::this().as_raw());
        // Parents mostly have the lower numbers.
        others.sort_unstable();

        let mut found = Vec::new();
        let mut children: HashMap<Pid, Vec<Descendant>> = HashMap::new();
        for stat in others.into_iter().filter_map(stat_of) {
            let has_shown_parent = listed.contains_key(&stat.ppid);
            if !has_shown_parent && sessions.contains(&Pid::from_raw(stat.session)) {
                found.extend(Descendant::of(&stat));
            } else if !has_shown_parent || self.strangers.contains_key(&stat.ppid) {
                self.strangers
                    .extend(listed.get(&stat.pid).map(|&inode| (stat.pid, inode)));
            } else if let Some(process) = Descendant::of(&stat) {
                children.entry(process.parent).or_default().push(process);
            }
        }

        found.extend(children.remove(&Pid::this()).unwrap_or_default());
        let mut next = 0;
        while let Some(process) = found.get(next) {
            found.extend(children.remove(&process.pid).unwrap_or_default());
            next += 1;
        }
        found
    }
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
    let value = |name| environment.get(std::ffi::OsStr::new(name));
    value("HQT_TASK_ID")
        .or(value("HQ_TASK_ID"))?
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strangers_are_remembered_and_a_new_child_is_still_found() {
        let mut census = Census::default();
        census.take();
        assert!(
            census
                .strangers
                .contains_key(&nix::unistd::getppid().as_raw())
                || census.strangers.contains_key(&1)
        );

        let mut child = std::process::Command::new("sleep")
            .arg("100")
            .spawn()
            .unwrap();
        let found = census.take();
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(
            found
                .iter()
                .any(|it| it.pid.as_raw() == child.id().cast_signed())
        );
    }
}
