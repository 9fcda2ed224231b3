//! The parts of the scheduler that change when a task is handed out or taken back.

use crate::scheduler::effect::Effect;
use crate::scheduler::licences::Licences;
use crate::scheduler::nodes::Nodes;
use crate::scheduler::reservations::{Reservation, Reservations};
use crate::scheduler::tasks::Tasks;

pub struct Parts<'a> {
    pub tasks: &'a mut Tasks,
    pub nodes: &'a mut Nodes,
    pub reservations: &'a mut Reservations,
    pub licences: &'a mut Licences,
    pub effects: &'a mut Vec<Effect>,
}

impl Parts<'_> {
    /// Ends a reservation. Its task waits with the others again.
    pub fn cancel_reservation(&mut self, reservation: &Reservation) {
        self.reservations.remove(reservation);
        self.licences
            .give_back(&self.tasks.classes()[reservation.ticket.class].licences);
        self.tasks.put_back(reservation.ticket);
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
