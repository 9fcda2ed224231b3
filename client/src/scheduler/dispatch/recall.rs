//! Takes tasks back from the queues of nodes.
//!
//! A task is recalled once, and nothing waits for the answer. A node that gives none keeps only the
//! tasks that it has.

use hqt_core::ids::{NodeId, TaskId};

use super::admission::Admission;
use super::parts::Parts;
use crate::scheduler::class::{Class, Lane};
use crate::scheduler::effect::Effect;
use crate::scheduler::outlook::{Batch, Outlook};
use crate::scheduler::pace::MAX_QUEUE_WAIT;
use crate::scheduler::ready::Seeker;

/// [`for_idle_nodes`] looks at only this many nodes of each kind, since it runs after every event.
/// What it misses is overdue a moment later.
const NODES_SAMPLED: usize = 32;

/// A node that could start a recalled task at once.
struct IdleNode {
    seeker: Seeker,
    outlook: Outlook,
}

impl IdleNode {
    fn new(id: NodeId, parts: &Parts<'_>, admission: &Admission<'_>) -> Option<Self> {
        let node = parts.nodes.get(id)?;
        if node.is_stuck() || parts.is_claimed(id) {
            return None;
        }
        let seeker = admission.admit(id, node)?;
        let outlook = node.outlook(parts.tasks.classes());
        outlook
            .waiting()
            .is_empty()
            .then_some(Self { seeker, outlook })
    }

    fn how_many_fit(&self, class: &Class) -> u32 {
        if class.role.is_none() && self.seeker.could_run(class) {
            self.outlook.how_many_fit(class, self.outlook.free())
        } else {
            0
        }
    }
}

/// Recalls tasks that wait on one node while they could start on another.
pub fn for_idle_nodes(parts: &mut Parts<'_>, admission: &Admission<'_>) {
    let with_queue: Vec<NodeId> = parts
        .nodes
        .with_queue()
        .iter()
        .take(NODES_SAMPLED)
        .copied()
        .collect();
    if with_queue.is_empty() {
        return;
    }
    let with_room = parts.nodes.with_room().iter().take(NODES_SAMPLED);
    let mut idle_nodes: Vec<IdleNode> = with_room
        .filter_map(|&id| IdleNode::new(id, parts, admission))
        .collect();
    if idle_nodes.is_empty() {
        return;
    }

    let classes = parts.tasks.classes();
    for id in with_queue {
        let Some(node) = parts.nodes.get_mut(id) else {
            continue;
        };
        let mut recalled = Vec::new();
        for waiting in node.outlook(classes).waiting() {
            let class = &classes[waiting.class];
            let mut placed = 0;
            for idle in &mut idle_nodes {
                let count = idle.how_many_fit(class).min(waiting.count - placed);
                idle.outlook.start(class, count);
                placed += count;
            }
            recalled.extend(node.recall(Batch {
                count: placed,
                ..*waiting
            }));
        }
        send(id, recalled, parts.effects);
    }
}

/// Recalls what has been in a node's queue for too long, and sets the node's timer for the rest.
pub fn overdue_tasks(id: NodeId, parts: &mut Parts<'_>, admission: &Admission<'_>) {
    for lane in Lane::BOTH {
        overdue_in_lane(id, lane, parts, admission);
    }
}

fn overdue_in_lane(id: NodeId, lane: Lane, parts: &mut Parts<'_>, admission: &Admission<'_>) {
    let classes = parts.tasks.classes();
    let Some(node) = parts.nodes.get(id) else {
        return;
    };
    let Some(oldest) = node.longest_queued(lane, classes) else {
        return;
    };
    let due = oldest.assigned_at + MAX_QUEUE_WAIT;
    if admission.now < due {
        parts.nodes.set_timer(id, due);
        return;
    }

    let mut waiting = node.outlook(classes).waiting().to_vec();
    waiting.retain(|batch| classes[batch.class].lane() == lane);

    // By our count the task has room, but the node knows more: of its NUMA nodes, say, or of parts
    // of GPUs. The task keeps its turn there, unless another node can start it.
    let is_stuck =
        waiting.is_empty() && fits_elsewhere(&classes[oldest.ticket.class], id, parts, admission);

    waiting.retain(|batch| classes[batch.class].role.is_none());
    let Some(node) = parts.nodes.get_mut(id) else {
        return;
    };
    node.mark_slow(lane);
    let recalled = if is_stuck {
        node.mark_stuck();
        node.recall_all()
    } else {
        waiting
            .into_iter()
            .flat_map(|batch| node.recall(batch))
            .collect()
    };
    send(id, recalled, parts.effects);
}

fn fits_elsewhere(
    class: &Class,
    here: NodeId,
    parts: &Parts<'_>,
    admission: &Admission<'_>,
) -> bool {
    let others = parts.nodes.with_room().iter().filter(|&&id| id != here);
    others
        .filter_map(|&id| IdleNode::new(id, parts, admission))
        .any(|idle| idle.how_many_fit(class) > 0)
}

/// Recalls all that a node has not started.
pub fn everything(id: NodeId, parts: &mut Parts<'_>) {
    if let Some(node) = parts.nodes.change(id) {
        send(id, node.recall_all(), parts.effects);
    }
}

fn send(id: NodeId, tasks: Vec<TaskId>, effects: &mut Vec<Effect>) {
    if !tasks.is_empty() {
        effects.push(Effect::Recall(id, tasks));
    }
}
