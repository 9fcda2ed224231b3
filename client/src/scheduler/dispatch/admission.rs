//! Decides which nodes may be given tasks at this moment.

use std::time::Duration;

use hqt_core::ids::NodeId;

use crate::scheduler::failure_limit::Gate;
use crate::scheduler::health::Health;
use crate::scheduler::node::{Node, NodeHealth};
use crate::scheduler::ready::Seeker;

pub struct Admission<'a> {
    pub health: &'a Health,
    pub gate: Gate,
    /// A node that has unstored results and stores none for this long has a stalled disk.
    pub store_timeout: Duration,
    pub now: Duration,
}

impl Admission<'_> {
    /// `None` if the node is to get nothing.
    pub fn admit(&self, id: NodeId, node: &Node) -> Option<Seeker> {
        let is_failing = self.health.is_failing(id);
        let passes_gate = match self.gate {
            Gate::Open => true,
            Gate::ClosedToSuspects => !(is_failing && node.health() == NodeHealth::Suspect),
            Gate::Closed => false,
        };
        let is_admitted = passes_gate
            && node.is_in_service()
            && !node.has_too_many_unstored(self.store_timeout, self.now);
        is_admitted.then(|| Seeker {
            id,
            capacity: node.supply(self.now),
            is_failing,
        })
    }
}
