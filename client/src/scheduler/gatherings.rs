//! Tasks for which several nodes are being emptied at once.
//!
//! Like a reserved task, a gathering task has left the ready queue and holds its licences. It holds
//! nothing on its nodes yet: it only keeps later tasks from what it needs there. A node is claimed by
//! one at most, so no two can wait for each other.

use std::collections::BTreeMap;
use std::time::Duration;

use hqt_core::ids::NodeId;

use super::class::ClassId;
use super::ready::{Place, Ticket};

#[derive(Clone, Debug)]
pub struct Gathering {
    pub ticket: Ticket,
    pub place: Place,
    /// Each with the class of the part that it is to take.
    pub nodes: BTreeMap<NodeId, ClassId>,
    /// When time limits will have made room on all of them, if they will.
    pub start_by: Option<Duration>,
    pub chosen_at: Duration,
}

#[derive(Default)]
pub struct Gatherings {
    by_place: BTreeMap<Place, Gathering>,
    by_node: BTreeMap<NodeId, Place>,
}

impl Gatherings {
    /// In the order of their tasks.
    pub fn iter(&self) -> impl Iterator<Item = &Gathering> {
        self.by_place.values()
    }

    pub fn get(&self, place: Place) -> Option<&Gathering> {
        self.by_place.get(&place)
    }

    pub fn on(&self, node: NodeId) -> Option<&Gathering> {
        self.by_place.get(self.by_node.get(&node)?)
    }

    pub fn insert(&mut self, gathering: Gathering) {
        for &node in gathering.nodes.keys() {
            let other = self.by_node.insert(node, gathering.place);
            debug_assert!(other.is_none(), "node {node} is claimed twice");
        }
        self.by_place.insert(gathering.place, gathering);
    }

    pub fn remove(&mut self, place: Place) -> Option<Gathering> {
        let gathering = self.by_place.remove(&place)?;
        for node in gathering.nodes.keys() {
            self.by_node.remove(node);
        }
        Some(gathering)
    }
}
