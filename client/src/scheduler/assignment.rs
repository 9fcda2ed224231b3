//! Hands ready tasks to nodes: first what can start at once, everywhere, and then a short queue each.

use std::time::Duration;

use hqt_core::ids::NodeId;
use hqt_core::task::Resources;

use super::nodes::{Outlook, Stage};
use super::ready::{Class, ClassId};
use super::{Effect, Pick, Scheduler};

/// A node is offered only this many classes from the front, so that a workload in which every task
/// has a size of its own is no slower to schedule.
const CLASSES_OFFERED: usize = 128;
/// However much a node asks for.
const MAX_DEPTH: u32 = 16_384;

impl Scheduler {
    /// Assigns all that can be assigned now.
    pub fn dispatch(&mut self, now: Duration) {
        self.review_nodes(now);
        let may_be_over_limit = self
            .limits
            .max_fails
            .is_some_and(|most| self.failures + self.unstored_failures >= most);
        if self.is_draining || may_be_over_limit {
            return;
        }
        let mut nodes = std::mem::take(&mut self.changed);
        let news = self.ready.news.take();
        if std::mem::take(&mut self.pools.has_news) || news.is_some() {
            nodes.append(&mut self.wanting);
            // A full queue has room for a higher priority than its own.
            let is_outranked = |id: &&NodeId| {
                self.nodes[id]
                    .outlook(&self.ready)
                    .waiting
                    .iter()
                    .any(|&(class, _)| Some(self.ready.class(class).priority) < news)
            };
            nodes.extend(
                self.crowded
                    .iter()
                    .filter(|_| self.ready.has_priorities())
                    .filter(is_outranked),
            );
        }
        nodes.retain(|id| self.nodes.contains_key(id));
        for ahead in [false, true] {
            nodes.iter().for_each(|&id| self.fill(id, ahead, now));
        }
        if !nodes.is_empty() {
            self.recall(now);
        }
    }

    fn fill(&mut self, id: NodeId, ahead: bool, now: Duration) {
        let mut outlook = self.nodes[&id].outlook(&self.ready);
        let mut picks = Vec::new();
        while let Some((class, room)) = self.next_for(id, &outlook, ahead, now) {
            let tickets = self
                .ready
                .take(class, room, &self.workload, &self.graph, &self.ledger);
            let (count, kind) = (tickets.len() as u32, self.ready.class(class));
            let starting = count.min(outlook.how_many_fit(kind));
            outlook.start(kind, starting);
            outlook
                .waiting
                .extend((count > starting).then_some((class, count - starting)));
            self.pools.take(&kind.pools, count);
            for ticket in tickets {
                let task = self.workload.ids.id(ticket.position);
                let attempt = self.ledger.status(task).attempts();
                self.nodes
                    .get_mut(&id)
                    .into_iter()
                    .for_each(|node| node.hold(task, ticket, attempt));
                let awaited =
                    self.graph.is_awaited(ticket.group) || self.workload.groups[ticket.group].added;
                picks.push(Pick {
                    position: ticket.position,
                    group: ticket.group,
                    attempt,
                    awaited,
                    released: ticket.was_released(),
                });
            }
        }
        self.effects
            .extend((!picks.is_empty()).then_some(Effect::Assign(id, picks)));

        let waiting: u32 = outlook.waiting.iter().map(|&(_, count)| count).sum();
        let wants_more =
            waiting < self.nodes[&id].depth || outlook.free.cpus > 0 || outlook.free.gpus.0 > 0;
        for (set, belongs) in [
            (&mut self.wanting, wants_more),
            (&mut self.crowded, waiting > 0),
        ] {
            if belongs {
                set.insert(id)
            } else {
                set.remove(&id)
            };
        }
    }

    /// The class that a node should be given next, and how many of it.
    fn next_for(
        &self,
        id: NodeId,
        outlook: &Outlook,
        ahead: bool,
        now: Duration,
    ) -> Option<(ClassId, u32)> {
        let node = &self.nodes[&id];
        // A pool that an earlier class waits for is closed to later ones, which could starve it.
        let mut closed_pools = Vec::new();
        for candidate in self.ready.classes_in_order().take(CLASSES_OFFERED) {
            let class = self.ready.class(candidate);
            if !node.could_run(class, now)
                || !self.pools.could_hold(&class.pools)
                || class
                    .pools
                    .iter()
                    .any(|(pool, _)| closed_pools.contains(pool))
            {
                continue;
            }
            closed_pools.extend(
                class
                    .pools
                    .iter()
                    .filter(|&&share| self.pools.how_many_fit(&[share]) == 0)
                    .map(|&(pool, _)| pool),
            );
            let (in_pools, at_once) = (
                self.pools.how_many_fit(&class.pools),
                outlook.how_many_fit(class),
            );
            let lacks_gpus = class.need.gpus > outlook.free.gpus;
            if in_pools > 0 && at_once > 0 {
                return Some((candidate, in_pools.min(at_once)));
            } else if class.may_queue_ahead() {
                match self.room_ahead(node.depth, outlook, class) {
                    0 => {}
                    room if ahead => return Some((candidate, room)),
                    // It has to reach the node's queue before smaller tasks do, to reserve its place.
                    _ if !lacks_gpus => return None,
                    _ => {}
                }
            } else if in_pools > 0 && !lacks_gpus {
                // It cannot wait on the node, so the node is left to empty for it.
                return None;
            }
        }
        None
    }

    /// How many more of a class may wait on a node. GPU tasks and others queue apart, and lower
    /// priorities do not count.
    fn room_ahead(&self, depth: u32, outlook: &Outlook, class: &Class) -> u32 {
        let is_rival = |other: &Class| {
            other.uses_gpus() == class.uses_gpus() && other.priority >= class.priority
        };
        let rivals: u32 = outlook
            .waiting
            .iter()
            .filter(|&&(other, _)| is_rival(self.ready.class(other)))
            .map(|&(_, count)| count)
            .sum();
        let idle_gpus = outlook
            .free
            .gpus
            .0
            .checked_div(class.need.gpus.0)
            .unwrap_or(0);
        depth
            .clamp(1, MAX_DEPTH)
            .max(idle_gpus)
            .saturating_sub(rivals)
    }

    /// Takes back tasks that wait on one node while they could start on another.
    fn recall(&mut self, now: Duration) {
        if self.crowded.is_empty() || !self.recalling.is_empty() {
            return;
        }
        let has_room = |(_, outlook): &(NodeId, Outlook)| {
            outlook.waiting.is_empty()
                && outlook.free.covers(&Resources {
                    cpus: 1,
                    ..Resources::default()
                })
        };
        let is_idle_in_part = |id: &&NodeId| {
            self.nodes.get(id).is_some_and(|node| {
                node.service() == super::Service::Working && node.in_use.cpus < node.capacity.cpus
            })
        };
        let mut takers: Vec<(NodeId, Outlook)> = self
            .wanting
            .iter()
            .filter(is_idle_in_part)
            .take(CLASSES_OFFERED)
            .map(|&id| (id, self.nodes[&id].outlook(&self.ready)))
            .filter(has_room)
            .collect();
        for &donor in &self.crowded {
            if takers.is_empty() {
                break;
            }
            let mut recalled = Vec::new();
            for (id, waiting) in self.nodes[&donor].outlook(&self.ready).waiting {
                let (class, mut moved) = (self.ready.class(id), 0);
                for (_, outlook) in takers
                    .iter_mut()
                    .filter(|(taker, _)| self.nodes[taker].could_run(class, now))
                {
                    let count = outlook.how_many_fit(class).min(waiting - moved);
                    outlook.start(class, count);
                    moved += count;
                }
                let last_queued = self.nodes[&donor]
                    .held
                    .iter()
                    .rev()
                    .filter(|(_, held)| held.stage == Stage::Queued && held.ticket.class == id);
                recalled.extend(last_queued.take(moved as usize).map(|(&task, _)| task));
            }
            takers.retain(has_room);
            if !recalled.is_empty() {
                self.recalling.insert(donor);
                self.effects.push(Effect::Recall(donor, recalled));
            }
        }
    }
}
