//! A TCP connection between a node and its coordinator: in order, a little late, and not while cut.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use hqt_core::protocol::messages::{ToCoordinator, ToExecutor};

use super::time::{Spell, TICK};
use crate::coordinator::input::Closure;

#[derive(Debug)]
pub enum Packet<Message> {
    Message(Message),
    End(Closure),
}

/// One direction.
pub struct Stream<Message>(VecDeque<(Duration, Packet<Message>)>);

impl<Message> Default for Stream<Message> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<Message> Stream<Message> {
    pub fn send(&mut self, packet: Packet<Message>, now: Duration, random: &mut Rng) {
        self.0.push_back((now + TICK * random.u32(0..=1), packet));
    }

    fn receive(&mut self, now: Duration) -> Option<Packet<Message>> {
        if self.0.front()?.0 > now {
            return None;
        }
        Some(self.0.pop_front()?.1)
    }
}

#[derive(Default)]
pub struct Link {
    pub to_coordinator: Stream<ToCoordinator>,
    pub to_node: Stream<ToExecutor>,
    pub cut: Spell,
    /// The coordinator has closed its end, or has died.
    pub is_closed: bool,
}

impl Link {
    pub fn receive_at_node(&mut self, now: Duration) -> Option<Packet<ToExecutor>> {
        if self.cut.holds(now) {
            return None;
        }
        self.to_node.receive(now)
    }

    pub fn receive_at_coordinator(&mut self, now: Duration) -> Option<Packet<ToCoordinator>> {
        if self.cut.holds(now) || self.is_closed {
            return None;
        }
        self.to_coordinator.receive(now)
    }

    pub fn close(&mut self, now: Duration, random: &mut Rng) {
        if !self.is_closed {
            self.is_closed = true;
            self.to_node
                .send(Packet::End(Closure::Orderly), now, random);
        }
    }
}
