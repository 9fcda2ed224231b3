//! The parts of the scheduler that change when a task is handed out or taken back.

use hqt_core::ids::NodeId;

use crate::scheduler::class::ClassId;
use crate::scheduler::effect::Effect;
use crate::scheduler::gatherings::{Gathering, Gatherings};
use crate::scheduler::licences::Licences;
use crate::scheduler::nodes::Nodes;
use crate::scheduler::ready::{Place, Ticket};
use crate::scheduler::reservations::{Reservation, Reservations};
use crate::scheduler::tasks::Tasks;
use crate::scheduler::teams::Teams;

pub struct Parts<'a> {
    pub tasks: &'a mut Tasks,
    pub nodes: &'a mut Nodes,
    pub reservations: &'a mut Reservations,
    pub gatherings: &'a mut Gatherings,
    pub teams: &'a mut Teams,
    pub licences: &'a mut Licences,
    pub effects: &'a mut Vec<Effect>,
}

impl Parts<'_> {
    /// Takes up to `most` tasks of a class from the ready queue, and their licences.
    pub fn take_with_licences(&mut self, class: ClassId, most: u32) -> Vec<Ticket> {
        let tickets = self.tasks.take(class, most);
        self.licences
            .take(&self.tasks.classes()[class].licences, tickets.len() as u32);
        tickets
    }

    /// Whether the node is being emptied for some task.
    pub fn is_claimed(&self, node: NodeId) -> bool {
        !self.reservations.on(node).is_empty() || self.gatherings.on(node).is_some()
    }

    /// Takes a gathering off its nodes. The task keeps its licences.
    pub fn lift_gathering(&mut self, place: Place) -> Option<Gathering> {
        let gathering = self.gatherings.remove(place)?;
        for &node in gathering.nodes.keys() {
            self.nodes.mark_changed(node);
        }
        Some(gathering)
    }

    /// Has a task that was taken with its licences wait with the others again.
    pub fn give_back(&mut self, ticket: Ticket) {
        self.licences
            .give_back(&self.tasks.classes()[ticket.class].licences);
        self.tasks.put_back(ticket);
    }

    pub fn cancel_gatherings(&mut self, is_unwanted: impl Fn(&Gathering, &Tasks) -> bool) {
        let unwanted = self
            .gatherings
            .iter()
            .filter(|it| is_unwanted(it, self.tasks));
        for place in Vec::from_iter(unwanted.map(|it| it.place)) {
            if let Some(gathering) = self.lift_gathering(place) {
                self.give_back(gathering.ticket);
            }
        }
    }

    /// Ends a reservation. Its task waits with the others again.
    pub fn cancel_reservation(&mut self, reservation: &Reservation) {
        self.reservations.remove(reservation);
        self.give_back(reservation.ticket);
        self.nodes.mark_changed(reservation.node);
    }

    pub fn cancel_reservations(&mut self, is_unwanted: impl Fn(&Reservation) -> bool) {
        let unwanted: Vec<Reservation> = self
            .reservations
            .iter()
            .copied()
            .filter(is_unwanted)
            .collect();
        for reservation in &unwanted {
            self.cancel_reservation(reservation);
        }
    }
}
