//! Which NUMA node each unit draws on, and how much of each is promised to the tasks bound to it.

use std::ops::Range;

use super::cpu_units::{CpuUnits, encloses};
use crate::topology::layout::Layout;

struct NumaNode {
    id: u32,
    bytes: u64,
    unpromised: u64,
    cores: Range<usize>,
}

/// Memory that is promised to a task on one NUMA node.
#[derive(Debug)]
pub struct Charge {
    node: usize,
    bytes: u64,
}

pub struct NumaMemory {
    nodes: Vec<NumaNode>,
    /// For each unit, all NUMA nodes from the nearest to the farthest.
    by_distance: Vec<Vec<usize>>,
}

/// Less is nearer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    is_remote: bool,
    /// The level of the smallest domain that holds both the core and the NUMA node.
    level: u32,
}

impl NumaNode {
    /// Memory without cores of its own is the farthest.
    fn distance_from(&self, core: usize, layout: &Layout) -> Distance {
        let common = layout.domains.iter().rfind(|domain| {
            !self.cores.is_empty()
                && domain.cores.contains(&core)
                && encloses(&domain.cores, &self.cores)
        });
        Distance {
            is_remote: !self.cores.contains(&core),
            level: common.map_or(u32::MAX, |domain| domain.level),
        }
    }
}

impl NumaMemory {
    pub fn new(layout: &Layout, units: &CpuUnits) -> Self {
        let mut nodes = Vec::new();
        for node in &layout.memory {
            nodes.push(NumaNode {
                id: node.id,
                bytes: node.bytes,
                unpromised: node.bytes,
                cores: node.cores.clone(),
            });
        }

        let mut by_distance = Vec::new();
        for unit in 0..units.count() {
            let mut order: Vec<usize> = (0..nodes.len()).collect();
            order.sort_by_cached_key(|&node| nodes[node].distance_from(units.core(unit), layout));
            by_distance.push(order);
        }
        Self { nodes, by_distance }
    }

    /// The nearest NUMA node of each of `units`.
    fn local_to(&self, units: &[usize]) -> Vec<usize> {
        let mut nodes: Vec<usize> = units
            .iter()
            .filter_map(|&unit| self.by_distance[unit].first().copied())
            .collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    /// The system's numbers for the NUMA nodes that a task on `units` with these `charges` draws on.
    pub fn ids(&self, units: &[usize], charges: &[Charge]) -> Vec<u32> {
        let charged = charges.iter().map(|charge| charge.node);
        let nodes = self.local_to(units).into_iter().chain(charged);
        let mut ids: Vec<u32> = nodes.map(|node| self.nodes[node].id).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// Spreads `bytes` over the NUMA nodes beside `units`, and over others only if those could never
    /// hold that much. `None` means that too much is promised already.
    pub fn charge(&self, units: &[usize], bytes: u64) -> Option<Vec<Charge>> {
        let Some(&first_unit) = units.first() else {
            return Some(Vec::new());
        };
        let mut nodes = self.local_to(units);
        for &node in &self.by_distance[first_unit] {
            if self.size_of(&nodes) < bytes && !nodes.contains(&node) {
                nodes.push(node);
            }
        }

        let mut left = bytes.min(self.size_of(&nodes));
        let mut charges = Vec::new();
        for node in nodes {
            let bytes = left.min(self.nodes[node].unpromised);
            left -= bytes;
            charges.push(Charge { node, bytes });
        }
        (left == 0).then_some(charges)
    }

    fn size_of(&self, nodes: &[usize]) -> u64 {
        nodes.iter().map(|&node| self.nodes[node].bytes).sum()
    }

    pub fn take(&mut self, charges: &[Charge]) {
        for charge in charges {
            self.nodes[charge.node].unpromised -= charge.bytes;
        }
    }

    pub fn give_back(&mut self, charges: &[Charge]) {
        for charge in charges {
            self.nodes[charge.node].unpromised += charge.bytes;
        }
    }
}
