//! Large tasks for which a node is being emptied.
//!
//! A reserved task has left the ready queue and holds its licences, but has not been sent to its
//! node. Any other node on which it fits first may still take it. Since a task has one reservation at
//! most, no more nodes are emptied than there are tasks that need it.

use std::collections::BTreeMap;
use std::time::Duration;

use hqt_core::ids::NodeId;

use super::class::Classes;
use super::fit::Supply;
use super::ready::{Place, Ticket};
use super::size_index::SizeIndex;

#[derive(Clone, Copy, Debug)]
pub struct Reservation {
    pub node: NodeId,
    pub ticket: Ticket,
    pub place: Place,
    pub since: Duration,
    /// How often it has moved to another node.
    pub moves: u32,
}

#[derive(Default)]
pub struct Reservations {
    /// Oldest first. A node has at most one for each lane, and no entry if it has none.
    by_node: BTreeMap<NodeId, Vec<Reservation>>,
    in_order: SizeIndex<(Place, NodeId)>,
}

impl Reservations {
    pub fn is_empty(&self) -> bool {
        self.by_node.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Reservation> {
        self.by_node.values().flatten()
    }

    pub fn on(&self, node: NodeId) -> &[Reservation] {
        self.by_node.get(&node).map_or(&[], Vec::as_slice)
    }

    /// The reservations whose tasks fit `supply`, in the order of the tasks.
    pub fn fitting(&self, supply: Supply) -> impl Iterator<Item = &Reservation> {
        self.in_order.fitting(supply).filter_map(|(place, node)| {
            self.on(node)
                .iter()
                .find(|reservation| reservation.place == place)
        })
    }

    pub fn insert(&mut self, reservation: Reservation, classes: &Classes) {
        let demand = classes[reservation.ticket.class].demand;
        self.in_order
            .insert((reservation.place, reservation.node), demand);
        self.by_node
            .entry(reservation.node)
            .or_default()
            .push(reservation);
    }

    pub fn remove(&mut self, reservation: &Reservation) {
        self.in_order.remove((reservation.place, reservation.node));
        if let Some(on_node) = self.by_node.get_mut(&reservation.node) {
            on_node.retain(|other| other.place != reservation.place);
            if on_node.is_empty() {
                self.by_node.remove(&reservation.node);
            }
        }
    }

    #[cfg(test)]
    pub fn check_invariants(&self, classes: &Classes) {
        let mut keys: Vec<_> = self
            .iter()
            .map(|reservation| (reservation.place, reservation.node))
            .collect();
        keys.sort();
        assert!(self.in_order.keys().eq(keys));

        for on_node in self.by_node.values() {
            let lanes: std::collections::BTreeSet<_> = on_node
                .iter()
                .map(|reservation| classes[reservation.ticket.class].lane())
                .collect();
            assert!(!lanes.is_empty() && lanes.len() == on_node.len());
        }
    }
}
