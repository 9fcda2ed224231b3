//! What the review of one node's failures needs to know about the rest of the run.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::time::Duration;

use hqt_core::ids::{NodeId, TaskId};

use crate::scheduler::class::Class;
use crate::scheduler::fit::{self, Supply};
use crate::scheduler::node::{AllocationKey, Service, by_allocation};
use crate::scheduler::nodes::Nodes;
use crate::scheduler::tasks::{AwaitedBy, Tasks};

pub struct Situation<'a> {
    pub nodes: &'a Nodes,
    pub tasks: &'a Tasks,
    /// When a task last succeeded, on any node.
    pub last_success: Option<Duration>,
    pub now: Duration,
    failing: &'a BTreeSet<NodeId>,
    /// The least that a failure has to be awaited by to have to be settled now.
    urgent_from: AwaitedBy,
    sound_nodes: OnceCell<Vec<SoundNode>>,
}

/// A node that can show how another node's failed tasks fare elsewhere.
struct SoundNode {
    id: NodeId,
    allocation: AllocationKey,
    capacity: Supply,
}

/// Whether the provisional failures would reach `--max-fails`.
#[derive(Clone, Copy, PartialEq)]
pub enum LimitAtStake {
    Yes,
    No,
}

impl<'a> Situation<'a> {
    pub fn new(
        nodes: &'a Nodes,
        tasks: &'a Tasks,
        failing: &'a BTreeSet<NodeId>,
        limit: LimitAtStake,
        last_success: Option<Duration>,
        now: Duration,
    ) -> Self {
        let could_run_dependant = tasks.graph().has_after_any() && !nodes.with_room().is_empty();
        let urgent_from = if limit == LimitAtStake::Yes || nodes.are_all_idle() {
            AwaitedBy::Nobody
        } else if tasks.ready().is_empty() || could_run_dependant {
            AwaitedBy::Dependants
        } else {
            AwaitedBy::Caller
        };
        Self {
            nodes,
            tasks,
            last_success,
            now,
            failing,
            urgent_from,
            sound_nodes: OnceCell::new(),
        }
    }

    /// Whether something is held up until such a failure is confirmed or taken back.
    pub fn needs_answer(&self, awaited_by: AwaitedBy) -> bool {
        awaited_by >= self.urgent_from
    }

    fn is_failing(&self, node: NodeId) -> bool {
        self.failing.contains(&node)
    }

    pub fn is_running(&self, task: TaskId, node: NodeId) -> bool {
        let held = self
            .nodes
            .get(node)
            .filter(|node| node.is_in_service())
            .and_then(|node| node.held(task));
        held.is_some_and(|held| held.state.is_running())
    }

    /// Whether sound nodes other than `suspect` could run a task of this class.
    pub fn has_sound_node(&self, class: &Class, suspect: NodeId) -> bool {
        let sound_nodes = self.sound_nodes.get_or_init(|| self.find_sound_nodes());
        let mut others = sound_nodes.iter().filter(|node| node.id != suspect);
        if class.size.shape.is_plain() {
            return others.any(|node| node.capacity.meets(&class.demand));
        }
        let allocations = by_allocation(others.map(|node| (node.allocation, node.capacity)));
        fit::check_ranks(&class.size, class.demand.time, &allocations).is_ok()
    }

    /// A node that is unavailable is waited for. It is soon either back or gone.
    fn find_sound_nodes(&self) -> Vec<SoundNode> {
        self.nodes
            .iter()
            .filter(|(_, node)| !matches!(node.service(), Service::SetAside | Service::Leaving))
            .filter(|(id, _)| !self.is_failing(*id))
            .map(|(id, node)| SoundNode {
                id,
                allocation: node.allocation(),
                capacity: node.supply(self.now),
            })
            .collect()
    }

    /// When the last sound node for a class will have too little time left for it, if ever.
    pub fn sound_nodes_last_until(&self, class: &Class, suspect: NodeId) -> Option<Duration> {
        if class.demand.time == Duration::ZERO {
            return None;
        }
        let sound_nodes = self.sound_nodes.get_or_init(|| self.find_sound_nodes());
        let able = sound_nodes.iter().filter(|node| {
            node.id != suspect
                && node.capacity.resources.covers(&class.size.each)
                && node.capacity.time_left >= class.demand.time
        });
        let longest = able.max_by_key(|node| node.capacity.time_left)?;
        self.nodes.get(longest.id)?.too_late_for(class.demand.time)
    }
}
