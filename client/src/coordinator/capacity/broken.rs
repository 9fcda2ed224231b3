//! The nodes that have been set aside, which a pool's later jobs are to keep off.

use std::collections::{BTreeMap, BTreeSet};

use hqt_core::ids::NodeId;

use crate::scheduler::{Scheduler, Service};

#[derive(Default)]
pub struct BrokenNodes {
    /// A node stays here when its job has ended.
    names: BTreeMap<NodeId, String>,
    /// Slurm has refused a job that kept off them, so the pool takes what it gets.
    are_needed: bool,
}

impl BrokenNodes {
    pub fn look(&mut self, scheduler: &Scheduler) {
        for (id, node) in scheduler.nodes() {
            if node.service() == Service::SetAside {
                self.names.insert(id, node.name().to_owned());
            } else {
                self.names.remove(&id);
            }
        }
    }

    pub fn excluded(&self) -> Vec<String> {
        if self.are_needed {
            return Vec::new();
        }
        let names: BTreeSet<&String> = self.names.values().collect();
        names.into_iter().cloned().collect()
    }

    pub fn stop_excluding(&mut self) {
        self.are_needed = true;
    }
}
