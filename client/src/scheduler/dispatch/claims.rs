//! The tasks that wait for room on a node, and keep later tasks from taking that room.

use std::cmp::Reverse;
use std::time::Duration;

use hqt_core::ids::NodeId;

use super::parts::Parts;
use crate::scheduler::class::ClassId;
use crate::scheduler::outlook::Outlook;
use crate::scheduler::ready::Place;
use crate::scheduler::reservations::Reservation;

pub struct Claim {
    pub class: ClassId,
    pub claimant: Claimant,
}

#[derive(Clone, Copy)]
pub enum Claimant {
    /// A task in the node's own queue.
    Queued,
    Reserved(Reservation),
    Gathering(Place),
}

/// By priority, and then by age.
pub fn on(node: NodeId, outlook: &Outlook, parts: &Parts<'_>) -> Vec<Claim> {
    let mut claims = Vec::new();
    for batch in outlook.waiting() {
        claims.push(Claim {
            class: batch.class,
            claimant: Claimant::Queued,
        });
    }
    for &reservation in parts.reservations.on(node) {
        claims.push(Claim {
            class: reservation.ticket.class,
            claimant: Claimant::Reserved(reservation),
        });
    }
    if let Some(gathering) = parts.gatherings.on(node)
        && let Some(&class) = gathering.nodes.get(&node)
    {
        claims.push(Claim {
            class,
            claimant: Claimant::Gathering(gathering.place),
        });
    }
    claims.sort_by_key(|claim| Reverse(parts.tasks.classes()[claim.class].priority));
    claims
}

impl Claim {
    /// How long the claimant is known not to need its room, going by time limits.
    pub fn window(&self, node: NodeId, parts: &Parts<'_>, now: Duration) -> Duration {
        let classes = parts.tasks.classes();
        let start_by = match self.claimant {
            Claimant::Queued => None,
            Claimant::Reserved(_) => parts
                .nodes
                .get(node)
                .and_then(|node| node.has_free_by(classes[self.class].need(), classes)),
            Claimant::Gathering(place) => parts.gatherings.get(place).and_then(|it| it.start_by),
        };
        start_by.unwrap_or_default().saturating_sub(now)
    }
}
