//! Pure: no clock, file, variable, thread, socket or process.
//!
//! What a task takes in all, and of one node.

use crate::ranks::{AllOf, Shape};
use crate::task::{Gpus, Resources};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Size {
    /// Of each rank, or of a task without ranks. With `--cpus=all` this is the least that will do.
    pub each: Resources,
    pub shape: Shape,
}

/// What a task has held on one of its nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub node: String,
    pub ranks: u32,
    pub resources: Resources,
}

impl Size {
    pub fn total(&self) -> Resources {
        self.each.for_ranks(self.shape.count())
    }

    /// What each rank takes on a node that has `capacity`.
    pub fn each_on(&self, capacity: &Resources) -> Resources {
        let mut each = self.each;
        if self.shape.takes_all.is_some() {
            each.cpus = each.cpus.max(capacity.cpus);
        }
        if self.shape.takes_all == Some(AllOf::CpusAndGpus) {
            each.gpus = each.gpus.max(Gpus::whole(capacity.gpus.0 / Gpus::ONE.0));
        }
        each
    }

    /// How many of the ranks fit into `available`, on a node that has `capacity`.
    pub fn ranks_within(&self, available: &Resources, capacity: &Resources) -> u32 {
        let fitting = available.holds(&self.each_on(capacity));
        fitting.min(self.shape.count().into()) as u32
    }

    /// See [`Shape::split`]. `nodes` are the capacities of the nodes of one allocation.
    pub fn split_over(&self, nodes: impl Iterator<Item = Resources>) -> Option<Vec<u32>> {
        let room = nodes.map(|capacity| self.ranks_within(&capacity, &capacity));
        self.shape.split(room.collect())
    }

    /// How many nodes that all have `capacity` it takes, if any number will do.
    pub fn nodes_like(&self, capacity: &Resources) -> Option<u32> {
        let ranks = self.shape.count();
        let room = self.ranks_within(capacity, capacity);
        let fewest = (room > 0).then(|| ranks.div_ceil(room))?;
        let nodes = self.shape.nodes.unwrap_or(fewest);
        (nodes >= fewest).then_some(nodes)
    }
}
