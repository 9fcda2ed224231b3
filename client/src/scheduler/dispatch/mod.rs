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
//! A task for several nodes has its turn between two such rounds: see `wide`.
//!
//! A task that does not start in a moment is recalled from such a queue. So every long wait is
//! spent here, where any node can take the task and priorities hold across nodes.

mod admission;
mod parts;

mod claims;

mod offer;
pub mod recall;
mod survey;

mod wide;

use std::collections::BTreeSet;
use std::ops::Bound;
use std::time::Duration;

use hqt_core::ids::NodeId;

use self::offer::{Offer, Pass};
use super::node::Node;
use super::nodes::Load;
use super::pace::MAX_QUEUE_WAIT;
use super::ready::{Place, Seeker};

pub use self::admission::Admission;
pub use self::parts::Parts;

/// Assigns all that can be assigned now, and recalls what waits in the wrong place.
pub fn dispatch(parts: &mut Parts<'_>, admission: &Admission<'_>) {
    let due = parts.nodes.take_due(admission.now);

    wide::review_forming(parts, admission.now);
    wide::review_gatherings(parts, admission);
    let mut has_offered = false;
    let mut had_their_turn = BTreeSet::new();
    loop {
        let horizon = wide::next(&had_their_turn, parts, admission);
        // A node that loses a reservation to another node has changed, so this can take a few rounds.
        let mut held_back = BTreeSet::new();
        while let Some(round) = Round::begin(horizon, parts, admission) {
            if horizon.is_some() {
                held_back.extend(&round.changed);
            }
            round.run(parts, admission);
            has_offered = true;
        }
        let Some(place) = horizon else {
            break;
        };
        if !wide::serve(place, parts, admission) {
            had_their_turn.insert(place);
        }
        parts.nodes.mark_those_with_room_changed();
        for id in held_back {
            parts.nodes.mark_changed(id);
        }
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
    /// Tasks or licences have become available, so the nodes with room take part too.
    includes_room: bool,
    has_trials: bool,
    /// No task that comes after this one is handed out.
    horizon: Option<Place>,
}

/// The order in which nodes choose. Within a turn they go by their ids.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    /// It has to run a task to show its state.
    OnNotice,
    Ordinary,
    /// It cannot run the trials that wait, and would take every licence from them.
    Failing,
    /// It may not start what it is given.
    Stuck,
}

impl Round {
    /// `None` if nothing has happened since the last round.
    fn begin(
        horizon: Option<Place>,
        parts: &mut Parts<'_>,
        admission: &Admission<'_>,
    ) -> Option<Self> {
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
        let includes_room =
            (arrivals.is_some() || has_licences) && !parts.nodes.with_room().is_empty();
        if changed.is_empty() && !includes_room {
            return None;
        }
        Some(Self {
            changed,
            includes_room,
            has_trials: parts.tasks.ready().has_trials(),
            horizon,
        })
    }

    fn turn_of(&self, id: NodeId, parts: &Parts<'_>, admission: &Admission<'_>) -> Turn {
        if parts.nodes.get(id).is_some_and(Node::is_stuck) {
            Turn::Stuck
        } else if !admission.health.is_failing(id) {
            Turn::Ordinary
        } else if self.has_trials {
            Turn::Failing
        } else if admission.health.is_on_notice(id) {
            Turn::OnNotice
        } else {
            Turn::Ordinary
        }
    }

    /// Whether a node that has room, but has not changed, could still get a task in this round.
    fn has_tasks_for_room(&self, parts: &Parts<'_>) -> bool {
        let ready = parts.tasks.ready();
        self.includes_room
            && (!parts.reservations.is_empty() || ready.has_licensed_task(parts.licences))
    }

    /// The next node by id that takes part. Once the tasks or the licences are gone, it looks only
    /// at the nodes that have changed.
    fn next_node(&self, after: Bound<NodeId>, parts: &Parts<'_>) -> Option<NodeId> {
        let rest = (after, Bound::Unbounded);
        let changed = self.changed.range(rest).next();
        if !self.has_tasks_for_room(parts) {
            return changed.copied();
        }
        let with_room = parts.nodes.with_room().range(rest).next();
        changed.into_iter().chain(with_room).min().copied()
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

    /// The first pass, for one node. `None` if the node gets nothing in this round.
    fn start_in_order(
        &self,
        id: NodeId,
        parts: &mut Parts<'_>,
        admission: &Admission<'_>,
    ) -> Option<Offer> {
        let has_changed = self.changed.contains(&id);
        let takes_part = has_changed
            || (parts.nodes.with_room().contains(&id) && self.has_tasks_for_room(parts));
        if !takes_part {
            return None;
        }
        let Some(mut offer) = Offer::new(id, self.horizon, parts, admission) else {
            let load = Load {
                has_room: false,
                has_queue: false,
            };
            parts.nodes.set_load(id, &load);
            return None;
        };

        if has_changed {
            offer.take_over_reservation(parts);
        }
        offer.start_tasks(Pass::InOrder, parts);
        Some(offer)
    }

    fn run(self, parts: &mut Parts<'_>, admission: &Admission<'_>) {
        let mut offers = Vec::new();
        for &id in admission.health.failing() {
            if self.turn_of(id, parts, admission) == Turn::OnNotice {
                offers.extend(self.start_in_order(id, parts, admission));
            }
        }

        let mut later = BTreeSet::new();
        let mut after = Bound::Unbounded;
        while let Some(id) = self.next_node(after, parts) {
            after = Bound::Excluded(id);
            match self.turn_of(id, parts, admission) {
                Turn::OnNotice => {}
                Turn::Ordinary => offers.extend(self.start_in_order(id, parts, admission)),
                turn @ (Turn::Failing | Turn::Stuck) => {
                    later.insert((turn, id));
                }
            }
        }
        for (_, id) in later {
            offers.extend(self.start_in_order(id, parts, admission));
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
