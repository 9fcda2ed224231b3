//! Chooses the tasks for one node.

use std::time::Duration;

use hqt_core::ids::NodeId;
use hqt_core::task::Resources;

use super::admission::Admission;
use super::claims::{self, Claim, Claimant};
use super::parts::Parts;
use crate::scheduler::class::{Class, ClassId, Lane};
use crate::scheduler::effect::{Effect, Pick};
use crate::scheduler::fit::Supply;
use crate::scheduler::nodes::Load;
use crate::scheduler::outlook::Outlook;
use crate::scheduler::ready::{Place, Seeker, Ticket};
use crate::scheduler::reservations::Reservation;

/// A reservation stays on its node for at least this long.
const MIN_RESERVATION: Duration = Duration::from_secs(1);
/// A move wastes what the first node had freed, so endless moves could starve the task.
const MAX_MOVES: u32 = 2;
/// A node considers taking over only this many of the first reservations.
const MOVES_CONSIDERED: usize = 8;
/// The work of choosing grows with the classes in a node's queue, both here and on the node.
const MAX_CLASSES_IN_QUEUE: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// Stop at a task that would overtake an earlier one.
    InOrder,
    /// Reserve the earlier task, and go on.
    Reserving,
}

/// A task that can start on the node now.
#[derive(Clone, Copy)]
enum Choice {
    /// The first of its class in the ready queue. Its class may use all of `available`.
    Ready { place: Place, available: Resources },
    /// Reserved on this node or on another.
    Reserved(Reservation),
}

impl Choice {
    fn place(&self) -> Place {
        match self {
            Self::Ready { place, .. } => *place,
            Self::Reserved(reservation) => reservation.place,
        }
    }
}

/// One node's turn in a round of dispatch.
pub struct Offer {
    seeker: Seeker,
    outlook: Outlook,
    picks: Vec<Pick>,
    is_blocked: bool,
    /// The place of a task for several nodes that has its turn before any later task.
    horizon: Option<Place>,
    now: Duration,
}

impl Offer {
    /// `None` if the node is to get nothing.
    pub fn new(
        id: NodeId,
        horizon: Option<Place>,
        parts: &Parts<'_>,
        admission: &Admission<'_>,
    ) -> Option<Self> {
        let node = parts.nodes.get(id)?;
        Some(Self {
            seeker: admission.admit(id, node)?,
            outlook: node.outlook(parts.tasks.classes()),
            picks: Vec::new(),
            is_blocked: false,
            horizon,
            now: admission.now,
        })
    }

    pub fn seeker(&self) -> &Seeker {
        &self.seeker
    }

    pub fn free(&self) -> Resources {
        self.outlook.free()
    }

    /// Whether [`Pass::InOrder`] has stopped short of a task that fits.
    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// Assigns tasks that the node can start at once.
    pub fn start_tasks(&mut self, pass: Pass, parts: &mut Parts<'_>) {
        while self.has_room(parts) {
            let choice = self.choose(parts);
            let overtaken = match choice {
                Some(Choice::Reserved(reservation)) if reservation.node == self.seeker.id => None,
                Some(choice) => self.overtaken_by(choice.place(), parts),
                None => self.overtaken_by_wide_task(parts),
            };
            match (choice, overtaken, pass) {
                (None, None, _) => return,
                (Some(choice), None, _) => self.start(choice, parts),
                (_, Some(earlier), Pass::Reserving) => self.reserve(earlier.class(), parts),
                (_, Some(_), Pass::InOrder) => {
                    self.is_blocked = true;
                    return;
                }
            }
        }
    }

    /// The task to start next, going by the claims on the node from the highest priority down.
    ///
    /// Before each claim, a task of a higher priority than the claim's may take what is available.
    /// Then a reserved task starts if it fits. Otherwise the claim takes its part, and what the last
    /// claim leaves goes to the first task that fits it. The rest may be lent until it is needed.
    fn choose(&self, parts: &Parts<'_>) -> Option<Choice> {
        let mut available = self.free();
        let claims = self.claims(parts);
        for claim in &claims {
            let class = &parts.tasks.classes()[claim.class];
            if let Some(choice) = self.first_that_fits(available, parts)
                && choice.place().priority() > class.priority
            {
                return Some(choice);
            }
            if let Claimant::Reserved(reservation) = claim.claimant
                && available.covers(class.need())
            {
                return Some(Choice::Reserved(reservation));
            }
            available = class.leaves(available);
        }
        self.first_that_fits(available, parts)
            .or_else(|| self.first_that_ends_in_time(&claims, parts))
    }

    /// Whether any task of the run could be small enough to start.
    fn has_room(&self, parts: &Parts<'_>) -> bool {
        let has_cpus = self.free().cpus > 0 || parts.tasks.ready().has_class_without_cpus();
        self.outlook.has_slot() && has_cpus
    }

    fn claims(&self, parts: &Parts<'_>) -> Vec<Claim> {
        claims::on(self.seeker.id, &self.outlook, parts)
    }

    /// A task whose time limit ends before any of the `claims` needs its room.
    fn first_that_ends_in_time(&self, claims: &[Claim], parts: &Parts<'_>) -> Option<Choice> {
        if !parts.tasks.ready().has_time_limits() {
            return None;
        }
        let windows = claims
            .iter()
            .map(|claim| claim.window(self.seeker.id, parts, self.now));
        let supply = Supply {
            window: windows.min()?,
            ..self.seeker.capacity.with(self.free())
        };
        Some(Choice::Ready {
            place: self.first_ready(supply, parts)?,
            available: self.free(),
        })
    }

    fn first_ready(&self, supply: Supply, parts: &Parts<'_>) -> Option<Place> {
        let ready = parts.tasks.ready();
        let first = ready.first(&self.seeker, supply, &Lane::BOTH, parts.licences)?;
        self.horizon
            .is_none_or(|horizon| first < horizon)
            .then_some(first)
    }

    fn first_that_fits(&self, available: Resources, parts: &Parts<'_>) -> Option<Choice> {
        let supply = self.seeker.capacity.with(available);
        let ready = self.first_ready(supply, parts);
        let reserved = self.first_reserved_that_fits(available, parts);

        let choices = [
            ready.map(|place| Choice::Ready { place, available }),
            reserved.map(Choice::Reserved),
        ];
        choices.into_iter().flatten().min_by_key(Choice::place)
    }

    fn first_reserved_that_fits(
        &self,
        available: Resources,
        parts: &Parts<'_>,
    ) -> Option<Reservation> {
        let classes = parts.tasks.classes();
        let mut fitting = parts
            .reservations
            .fitting(self.seeker.capacity.with(available));
        fitting
            .find(|reservation| self.seeker.could_run(&classes[reservation.ticket.class]))
            .copied()
    }

    /// An earlier task that the node could run once it had emptied, and that the one at `place` would
    /// delay. A lane that has a claim is being emptied already, and is left out. So is a node that is
    /// claimed together with others, but for a higher priority.
    fn overtaken_by(&self, place: Place, parts: &Parts<'_>) -> Option<Place> {
        let classes = parts.tasks.classes();
        let mut claims = self.claims(parts);
        claims.retain(|claim| !matches!(claim.claimant, Claimant::Gathering(_)));
        let mut lanes = Lane::BOTH.to_vec();
        lanes.retain(|&lane| {
            claims
                .iter()
                .all(|claim| classes[claim.class].lane() != lane)
        });

        // A task that lacks GPUs is delayed only by a task that takes one.
        let supply = match classes[place.class()].lane() {
            Lane::Gpu => self.seeker.capacity,
            Lane::Cpu => self.seeker.capacity.with_gpus(self.free().gpus),
        };
        let first = parts
            .tasks
            .ready()
            .first(&self.seeker, supply, &lanes, parts.licences)?;
        let gathering = parts.gatherings.on(self.seeker.id);
        let may_reserve = gathering.is_none_or(|it| it.place.priority() < first.priority());
        (first < place && may_reserve).then_some(first)
    }

    /// One with licences is not reserved this early: it would keep them from the nodes that have
    /// room for a task beyond the horizon.
    fn overtaken_by_wide_task(&self, parts: &Parts<'_>) -> Option<Place> {
        let earlier = self.overtaken_by(self.horizon?, parts)?;
        let licences = &parts.tasks.classes()[earlier.class()].licences;
        licences.is_empty().then_some(earlier)
    }

    fn start(&mut self, choice: Choice, parts: &mut Parts<'_>) {
        let class = choice.place().class();
        let tickets = match choice {
            Choice::Ready { available, .. } => {
                let details = &parts.tasks.classes()[class];
                let fit_on_node = self.outlook.how_many_fit(details, available);
                let most = fit_on_node.min(parts.licences.how_many_fit(&details.licences));
                parts.take_with_licences(class, most)
            }
            Choice::Reserved(reservation) => {
                self.withdraw(&reservation, parts);
                vec![reservation.ticket]
            }
        };
        self.outlook
            .start(&parts.tasks.classes()[class], tickets.len() as u32);
        self.assign(&tickets, parts);
    }

    fn reserve(&mut self, class: ClassId, parts: &mut Parts<'_>) {
        for ticket in parts.take_with_licences(class, 1) {
            let classes = parts.tasks.classes();
            let reservation = Reservation {
                node: self.seeker.id,
                ticket,
                place: ticket.place(classes),
                since: self.now,
                moves: 0,
            };
            parts.reservations.insert(reservation, classes);
        }
    }

    /// Takes a reservation off its node. The task keeps its licences.
    fn withdraw(&self, reservation: &Reservation, parts: &mut Parts<'_>) {
        parts.reservations.remove(reservation);
        if reservation.node != self.seeker.id {
            parts.nodes.mark_changed(reservation.node);
        }
    }

    /// Moves a reservation here if this node has proved quicker: every task that it had when the
    /// reservation was made has ended, while the reserved node is still not empty enough.
    pub fn take_over_reservation(&self, parts: &mut Parts<'_>) {
        let id = self.seeker.id;
        if parts.reservations.is_empty() || parts.is_claimed(id) {
            return;
        }
        let Some(node) = parts.nodes.get(id) else {
            return;
        };
        let ready = parts.tasks.ready();
        let next = ready.first(
            &self.seeker,
            self.seeker.capacity.with_gpus(self.free().gpus),
            &Lane::BOTH,
            parts.licences,
        );

        let should_move = |reservation: &&Reservation| {
            reservation.moves < MAX_MOVES
                && self.now >= reservation.since + MIN_RESERVATION
                && next.is_none_or(|next| next.priority() <= reservation.place.priority())
                && self
                    .seeker
                    .could_run(&ready.classes()[reservation.ticket.class])
                && node.has_turned_over_since(reservation.since)
        };
        let considered = parts.reservations.fitting(self.seeker.capacity);
        let Some(&reservation) = considered.take(MOVES_CONSIDERED).find(should_move) else {
            return;
        };

        self.withdraw(&reservation, parts);
        let moved = Reservation {
            node: id,
            since: self.now,
            moves: reservation.moves + 1,
            ..reservation
        };
        parts.reservations.insert(moved, parts.tasks.classes());
    }

    /// Fills the node's queue, in order. It stops at the first task that cannot be queued, so that
    /// the queue runs dry and that task gets its turn. Only one that lacks GPUs is passed over.
    pub fn queue_ahead(&mut self, parts: &mut Parts<'_>) {
        let is_fast = |lane| {
            parts
                .nodes
                .get(self.seeker.id)
                .is_some_and(|node| node.is_fast(lane, self.now))
        };
        if !Lane::BOTH.into_iter().any(is_fast) {
            return;
        }

        let mut supply = self.seeker.capacity;
        while let Some(place) = self.first_ready(supply, parts) {
            let class = &parts.tasks.classes()[place.class()];
            let room = self.room_in_queue(class, parts);
            if room > 0 {
                let tickets = parts.tasks.take(place.class(), room);
                if !tickets.is_empty() {
                    self.outlook.wait(place.class(), tickets.len() as u32);
                }
                self.assign(&tickets, parts);
            } else if class.need().gpus > self.free().gpus {
                supply = supply.with_gpus(self.free().gpus);
            } else {
                return;
            }
        }
    }

    /// How many more tasks of a class may wait in the node's queue.
    fn room_in_queue(&self, class: &Class, parts: &Parts<'_>) -> u32 {
        let Some(node) = parts.nodes.get(self.seeker.id) else {
            return 0;
        };
        if !class.may_queue_ahead()
            || !node.is_fast(class.lane(), self.now)
            || self.would_delay_reserved_task(class, parts)
        {
            return 0;
        }

        if self.outlook.waiting().len() >= MAX_CLASSES_IN_QUEUE {
            return 0;
        }

        // The node starts higher priorities first, so lower ones take no place from this class.
        let mut room = node.depth();
        for batch in self.outlook.waiting() {
            let other = &parts.tasks.classes()[batch.class];
            // The node might start this class first, while other nodes wait with their parts.
            if other.role.is_some() {
                return 0;
            }
            if other.lane() == class.lane() && other.priority >= class.priority {
                room = room.saturating_sub(batch.count);
            }
        }
        room
    }

    /// Whether a queued task of this class would take the next place that the node frees from a task
    /// that is reserved here, or from one of a higher priority that is reserved elsewhere.
    fn would_delay_reserved_task(&self, class: &Class, parts: &Parts<'_>) -> bool {
        let competes = |claim: &Claim| {
            let reserved = &parts.tasks.classes()[claim.class];
            !matches!(claim.claimant, Claimant::Queued)
                && (class.lane() == Lane::Gpu || reserved.need().gpus <= self.free().gpus)
        };
        if parts.is_claimed(self.seeker.id) && self.claims(parts).iter().any(competes) {
            return true;
        }

        let next_free = self.free().plus(class.need());
        self.first_reserved_that_fits(next_free, parts)
            .is_some_and(|reservation| reservation.place.priority() > class.priority)
    }

    fn assign(&mut self, tickets: &[Ticket], parts: &mut Parts<'_>) {
        let Some(node) = parts.nodes.get_mut(self.seeker.id) else {
            return;
        };
        self.picks.reserve_exact(tickets.len());
        for ticket in tickets {
            let (attempt, pick) = parts.tasks.next_attempt(ticket);
            node.hold(attempt, *ticket, self.now);
            self.picks.push(pick);
        }
        parts.nodes.note_held(self.seeker.id);
    }

    /// Sends the node its tasks, and notes whether it could take more.
    pub fn close(self, parts: &mut Parts<'_>) {
        let load = Load {
            has_room: self.has_room(parts),
            has_queue: !self.outlook.waiting().is_empty(),
        };
        parts.nodes.set_load(self.seeker.id, &load);

        if !self.picks.is_empty() {
            parts
                .effects
                .push(Effect::Assign(self.seeker.id, self.picks));
        }
    }
}
