//! Pure: no clock, file, variable, thread, socket or process.
//!
//! A machine's shape: cores, the nested domains that hold them, memory and GPUs.

use std::collections::BTreeSet;
use std::ops::Range;

/// CPUs, by the operating system's numbers.
pub type CpuSet = BTreeSet<u32>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    /// Each core's threads, ordered so that every domain's cores are neighbours.
    pub cores: Vec<Vec<u32>>,
    /// Outermost first, starting with the whole machine. No two have the same cores.
    pub domains: Vec<Domain>,
    /// The NUMA nodes whose memory may be used, ordinary memory ahead of other kinds.
    pub memory: Vec<MemoryNode>,
}

/// Cores that share something: a cache, a NUMA node, a socket.
#[derive(Clone, Debug, PartialEq)]
pub struct Domain {
    pub name: String,
    /// How far apart its cores are: 0 within a core, and more with each level above.
    pub level: u32,
    pub cores: Range<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemoryNode {
    pub id: u32,
    pub bytes: u64,
    /// The cores that it is local to.
    pub cores: Range<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gpu {
    /// What a task is told: an index or a UUID, exactly as it was inherited.
    pub id: String,
    pub location: Option<Location>,
}

/// Where a device is plugged in.
#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    /// The cores closest to it.
    pub cores: Range<usize>,
    /// The PCI bridges above it and the device itself, outermost first.
    pub path: Vec<u64>,
}

impl Layout {
    pub fn cpus(&self) -> CpuSet {
        self.cpus_of(&(0..self.cores.len()))
    }

    pub fn cpus_of(&self, cores: &Range<usize>) -> CpuSet {
        let cores = self.cores.get(cores.clone()).unwrap_or_default();
        cores.iter().flatten().copied().collect()
    }

    /// The cores that have a thread in `cpus`.
    pub fn cores_in<'a>(&'a self, cpus: &'a CpuSet) -> impl Iterator<Item = &'a Vec<u32>> {
        self.cores
            .iter()
            .filter(|core| core.iter().any(|cpu| cpus.contains(cpu)))
    }

    /// The memory that is local to `cpus`, or all of it if they have none of their own.
    pub fn memory_near(&self, cpus: &CpuSet) -> u64 {
        let is_local = |node: &&MemoryNode| !self.cpus_of(&node.cores).is_disjoint(cpus);
        let local = self.memory.iter().filter(is_local);
        let local_bytes: u64 = local.map(|node| node.bytes).sum();
        if local_bytes > 0 {
            return local_bytes;
        }
        self.memory.iter().map(|node| node.bytes).sum()
    }
}

/// Whether a GPU's id is that of a MIG partition.
pub fn is_partition(id: &str) -> bool {
    id.starts_with("MIG-")
}
