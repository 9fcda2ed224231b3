//! Hands ready tasks to nodes.
//!
//! Only the nodes that have changed are offered tasks, and, when tasks or licences have become
//! available, the nodes that have room. They go through three passes, each over all of them:
//!
//! 1. **Start in order.** A node takes the first task that fits what it has free, again and again. It
//!    stops where that would overtake an earlier task that it could run once it had emptied.
//! 2. **Reserve.** If no other node has taken that earlier task, the node reserves it. Later tasks
//!    then get only what the reservation leaves, unless their priority is higher.
//! 3. **Queue ahead.** A node whose tasks end in quick succession gets a short queue, so that a freed
//!    CPU never waits for the network.
//!
//! A task that does not start in a moment is recalled from such a queue. So every long wait is
//! spent here, where any node can take the task and priorities hold across nodes.

mod admission;
mod parts;

mod offer;
pub mod recall;

use std::collections::BTreeSet;
use std::time::Duration;

use hqt_core::ids::NodeId;

use self::offer::{Offer, Pass};
use super::node::Node;
use super::nodes::Load;
use super::pace::MAX_QUEUE_WAIT;
use super::ready::Seeker;

pub use self::admission::Admission;
pub use self::parts::Parts;

/// Assigns all that can be assigned now, and recalls what waits in the wrong place.
pub fn dispatch(parts: &mut Parts<'_>, admission: &Admission<'_>) {
    let due = parts.nodes.take_due(admission.now);

    // A node that loses a reservation to another node has changed, so this can take a few rounds.
    let mut has_offered = false;
    while let Some(round) = Round::begin(parts, admission) {
        round.run(parts, admission);
        has_offered = true;
    }

    for id in due {
        recall::overdue_tasks(id, parts, admission);
    }
    if has_offered {
        recall::for_idle_nodes(parts, admission);
    }
}

/// The nodes that are offered tasks together.
struct Round {
    changed: BTreeSet<NodeId>,
    /// These and the nodes with room, in the order in which they choose.
    candidates: Vec<NodeId>,
}

impl Round {
    /// `None` if nothing has happened since the last round.
    fn begin(parts: &mut Parts<'_>, admission: &Admission<'_>) -> Option<Self> {
        let mut changed = parts.nodes.take_changed();
        for &id in &changed {
            Self::catch_up(id, parts, admission);
        }

        let arrivals = parts.tasks.take_arrivals();
        if let Some(priority) = arrivals {
            // Those that still come first are made again in this round.
            parts.cancel_reservations(|reservation| reservation.place.priority() < priority);
            parts.tasks.take_arrivals();
        }
        changed.append(&mut parts.nodes.take_changed());

        let has_licences = parts.licences.take_was_given_back();
        let mut candidates: Vec<NodeId> = if arrivals.is_some() || has_licences {
            changed.union(parts.nodes.with_room()).copied().collect()
        } else {
            changed.iter().copied().collect()
        };
        if candidates.is_empty() {
            return None;
        }

        // A node on notice has to run a task to show its state. A stuck one may not start it.
        candidates.sort_by_cached_key(|&id| {
            let is_stuck = parts.nodes.get(id).is_some_and(Node::is_stuck);
            (is_stuck, !admission.health.is_on_notice(id))
        });
        Some(Self {
            changed,
            candidates,
        })
    }

    /// Dates a node's reports, and cancels the reservations that it can no longer serve.
    fn catch_up(id: NodeId, parts: &mut Parts<'_>, admission: &Admission<'_>) {
        let Some(node) = parts.nodes.get_mut(id) else {
            return;
        };
        node.note_time(admission.now);

        let seeker = admission.admit(id, node);
        for reservation in parts.reservations.on(id).to_vec() {
            let class = &parts.tasks.classes()[reservation.ticket.class];
            if !seeker.is_some_and(|seeker| seeker.could_run(class)) {
                parts.cancel_reservation(&reservation);
            }
        }
    }

    fn run(self, parts: &mut Parts<'_>, admission: &Admission<'_>) {
        let mut offers = Vec::new();
        for id in self.candidates {
            let has_changed = self.changed.contains(&id);
            let has_tasks = !parts.tasks.ready().is_empty() || !parts.reservations.is_empty();
            if !has_changed && !has_tasks {
                continue;
            }
            let Some(mut offer) = Offer::new(id, parts, admission) else {
                parts.nodes.set_load(
                    id,
                    &Load {
                        has_room: false,
                        has_queue: false,
                    },
                );
                continue;
            };

            if has_changed {
                offer.take_over_reservation(parts);
            }
            offer.start_tasks(Pass::InOrder, parts);
            offers.push(offer);
        }

        // The node with the most free CPUs is the closest to having room for a large task.
        let mut blocked: Vec<&mut Offer> = offers
            .iter_mut()
            .filter(|offer| offer.is_blocked())
            .collect();
        blocked.sort_by_key(|offer| std::cmp::Reverse(offer.free().cpus));
        for offer in blocked {
            offer.start_tasks(Pass::Reserving, parts);
        }

        for mut offer in offers {
            offer.queue_ahead(parts);
            set_timers(offer.seeker(), parts, admission.now);
            offer.close(parts);
        }
    }
}

/// Has a node looked at again when time alone can change what it should run.
fn set_timers(seeker: &Seeker, parts: &mut Parts<'_>, now: Duration) {
    let Some(node) = parts.nodes.get(seeker.id) else {
        return;
    };
    let ready = parts.tasks.ready();

    // The node keeps room or a licence for these, but only while it has the time for them.
    let reserved = parts.reservations.on(seeker.id).iter();
    let time_requests = reserved
        .map(|reservation| ready.classes()[reservation.ticket.class].demand.time)
        .chain(ready.time_request_holding_licence(seeker, parts.licences));
    let too_late = time_requests.max().and_then(|time| node.too_late_for(time));
    let queue_is_overdue = node.has_unstarted().then_some(now + MAX_QUEUE_WAIT);

    for due in [too_late, queue_is_overdue].into_iter().flatten() {
        parts.nodes.set_timer(seeker.id, due);
    }
}
