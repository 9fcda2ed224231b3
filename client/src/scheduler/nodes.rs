//! The run's nodes, and which of them need attention, so that no decision has to look at them all.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hqt_core::ids::NodeId;

use super::node::Node;

#[derive(Default)]
pub struct Nodes {
    nodes: BTreeMap<NodeId, Node>,
    /// The nodes that have changed since they were last offered tasks.
    changed: BTreeSet<NodeId>,
    /// The nodes that would have started more tasks at their last offer.
    with_room: BTreeSet<NodeId>,
    /// The nodes that had tasks waiting in their queues at their last offer.
    with_queue: BTreeSet<NodeId>,
    /// The nodes that hold a task, and those that hold a failure that is not stored yet.
    busy: BTreeSet<NodeId>,
    with_unstored_failures: BTreeSet<NodeId>,
    /// When to look at a node again. The two hold the same pairs.
    timer_of: BTreeMap<NodeId, Duration>,
    timers: BTreeSet<(Duration, NodeId)>,
}

/// How an offer of tasks has left a node.
pub struct Load {
    pub has_room: bool,
    pub has_queue: bool,
}

impl Nodes {
    pub fn insert(&mut self, id: NodeId, node: Node) {
        self.nodes.insert(id, node);
        self.changed.insert(id);
    }

    pub fn remove(&mut self, id: NodeId) -> Option<Node> {
        self.changed.remove(&id);
        self.with_room.remove(&id);
        self.with_queue.remove(&id);
        self.busy.remove(&id);
        self.with_unstored_failures.remove(&id);
        self.clear_timer(id);
        self.nodes.remove(&id)
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn get(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(&id)
    }

    /// For a change that may let the node take other tasks. The next dispatch offers it some.
    pub fn change(&mut self, id: NodeId) -> Option<&mut Node> {
        let node = self.nodes.get_mut(&id)?;
        self.changed.insert(id);
        Some(node)
    }

    /// For a change that calls for no new offer.
    pub fn get_mut(&mut self, id: NodeId) -> Option<&mut Node> {
        self.nodes.get_mut(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter().map(|(&id, node)| (id, node))
    }

    pub fn ids(&self) -> Vec<NodeId> {
        self.nodes.keys().copied().collect()
    }

    pub fn are_all_idle(&self) -> bool {
        self.busy.is_empty()
    }

    pub fn with_unstored_failures(&self) -> impl Iterator<Item = &Node> {
        self.with_unstored_failures
            .iter()
            .filter_map(|id| self.nodes.get(id))
    }

    /// To be called when a node has been given a task, has let go of one, or has seen one fail.
    pub fn note_held(&mut self, id: NodeId) {
        let Some(node) = self.nodes.get(&id) else {
            return;
        };
        if node.is_idle() {
            self.busy.remove(&id);
        } else {
            self.busy.insert(id);
        }
        if node.unstored_failures() == 0 {
            self.with_unstored_failures.remove(&id);
        } else {
            self.with_unstored_failures.insert(id);
        }
    }

    pub fn mark_changed(&mut self, id: NodeId) {
        self.change(id);
    }

    pub fn mark_all_changed(&mut self) {
        self.changed.extend(self.nodes.keys());
    }

    pub fn mark_those_with_room_changed(&mut self) {
        self.changed.extend(&self.with_room);
    }

    /// Whether the node may have something free.
    pub fn may_have_room(&self, id: NodeId) -> bool {
        self.with_room.contains(&id) || self.changed.contains(&id)
    }

    pub fn take_changed(&mut self) -> BTreeSet<NodeId> {
        std::mem::take(&mut self.changed)
    }

    pub fn with_room(&self) -> &BTreeSet<NodeId> {
        &self.with_room
    }

    pub fn with_queue(&self) -> &BTreeSet<NodeId> {
        &self.with_queue
    }

    pub fn set_load(&mut self, id: NodeId, load: &Load) {
        if load.has_room {
            self.with_room.insert(id);
        } else {
            self.with_room.remove(&id);
        }
        if load.has_queue {
            self.with_queue.insert(id);
        } else {
            self.with_queue.remove(&id);
        }
    }

    /// Has the node looked at no later than `due`. A node has one timer: the earliest.
    pub fn set_timer(&mut self, id: NodeId, due: Duration) {
        if self.timer_of.get(&id).is_none_or(|&earlier| due < earlier) {
            self.clear_timer(id);
            self.timer_of.insert(id, due);
            self.timers.insert((due, id));
        }
    }

    fn clear_timer(&mut self, id: NodeId) {
        if let Some(due) = self.timer_of.remove(&id) {
            self.timers.remove(&(due, id));
        }
    }

    pub fn next_timer(&self) -> Option<Duration> {
        self.timers.first().map(|&(due, _)| due)
    }

    /// Clears the timers that are due, and returns their nodes, which count as changed.
    pub fn take_due(&mut self, now: Duration) -> Vec<NodeId> {
        let mut due_nodes = Vec::new();
        while let Some(&(due, id)) = self.timers.first()
            && due <= now
        {
            self.clear_timer(id);
            self.changed.insert(id);
            due_nodes.push(id);
        }
        due_nodes
    }

    #[cfg(test)]
    pub fn check_invariants(&self) {
        let sets = [
            &self.changed,
            &self.with_room,
            &self.with_queue,
            &self.busy,
            &self.with_unstored_failures,
        ];
        for id in sets.into_iter().flatten().chain(self.timer_of.keys()) {
            assert!(
                self.nodes.contains_key(id),
                "node {id} is gone, but is still listed"
            );
        }
        for (id, node) in &self.nodes {
            assert_eq!(self.busy.contains(id), !node.is_idle());
            assert_eq!(
                self.with_unstored_failures.contains(id),
                node.unstored_failures() > 0
            );
        }
        let timers = self.timer_of.iter().map(|(&id, &due)| (due, id));
        assert_eq!(BTreeSet::from_iter(timers), self.timers);
    }
}
