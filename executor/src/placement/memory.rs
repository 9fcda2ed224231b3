//! Which NUMA node each unit draws on, and how much of each is promised to tasks bound to it.

use std::ops::Range;

use super::cpu_units::CpuUnits;
use crate::topology::layout::Layout;

struct Node {
    id: u32,
    bytes: u64,
    unpromised: u64,
    cores: Range<usize>,
}

/// Memory promised on one node.
#[derive(Debug)]
pub struct Charge {
    node: usize,
    bytes: u64,
}

pub struct MemoryPool {
    nodes: Vec<Node>,
    /// For each unit, all nodes from the nearest to the farthest.
    nearest: Vec<Vec<usize>>,
}

impl MemoryPool {
    pub fn new(layout: &Layout, units: &CpuUnits) -> Self {
        let memory = layout.memory.iter();
        let nodes: Vec<Node> = memory
            .map(|node| Node {
                id: node.id,
                bytes: node.bytes,
                unpromised: node.bytes,
                cores: node.cores.clone(),
            })
            .collect();
        let by_distance = |unit: usize| {
            let core = units.core(unit);
            let distance = |node: &Node| {
                let holds_both = |cores: &Range<usize>| {
                    cores.contains(&core)
                        && cores.start <= node.cores.start
                        && node.cores.end <= cores.end
                };
                let shared = layout
                    .domains
                    .iter()
                    .rfind(|domain| !node.cores.is_empty() && holds_both(&domain.cores));
                (
                    !node.cores.contains(&core),
                    shared.map_or(u32::MAX, |domain| domain.level),
                )
            };
            let mut order: Vec<usize> = (0..nodes.len()).collect();
            order.sort_by_cached_key(|&node| distance(&nodes[node]));
            order
        };
        Self {
            nearest: (0..units.count()).map(by_distance).collect(),
            nodes,
        }
    }

    fn local(&self, units: &[usize]) -> Vec<usize> {
        let mut nodes: Vec<usize> = units
            .iter()
            .filter_map(|&unit| self.nearest[unit].first().copied())
            .collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    /// The numbers of the nodes that a task on `units` with these `charges` draws on.
    pub fn ids(&self, units: &[usize], charges: &[Charge]) -> Vec<u32> {
        let nodes = self
            .local(units)
            .into_iter()
            .chain(charges.iter().map(|charge| charge.node));
        let mut ids: Vec<u32> = nodes.map(|node| self.nodes[node].id).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// Spreads `bytes` over the nodes beside `units`, and beyond them only if they could never hold
    /// that much. `None` means that too much is promised already.
    pub fn charge(&self, units: &[usize], bytes: u64) -> Option<Vec<Charge>> {
        let Some(&first) = units.first() else {
            return Some(Vec::new());
        };
        let mut nodes = self.local(units);
        let size = |nodes: &[usize]| {
            nodes
                .iter()
                .map(|&node| self.nodes[node].bytes)
                .sum::<u64>()
        };
        for &node in &self.nearest[first] {
            if size(&nodes) < bytes && !nodes.contains(&node) {
                nodes.push(node);
            }
        }
        let mut left = bytes.min(size(&nodes));
        let mut charge = |node: usize| {
            let bytes = left.min(self.nodes[node].unpromised);
            left -= bytes;
            Charge { node, bytes }
        };
        let charges = nodes.into_iter().map(&mut charge).collect();
        (left == 0).then_some(charges)
    }

    pub fn take(&mut self, charges: &[Charge]) {
        charges
            .iter()
            .for_each(|charge| self.nodes[charge.node].unpromised -= charge.bytes);
    }

    pub fn give_back(&mut self, charges: &[Charge]) {
        charges
            .iter()
            .for_each(|charge| self.nodes[charge.node].unpromised += charge.bytes);
    }
}
