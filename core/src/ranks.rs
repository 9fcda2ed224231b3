//! Pure: no clock, file, variable, thread, socket or process.
//!
//! How a task is divided into ranks, and its ranks among nodes.

use serde::{Deserialize, Serialize};

/// No job of Slurm's can have more.
pub const MAX_RANKS: u32 = 1 << 20;

/// What `--ranks`, `--nodes` and `--cpus=all` say. The default is a plain task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub ranks: Option<u32>,
    /// Without this, the ranks take as few nodes as they can.
    pub nodes: Option<u32>,
    pub takes_all: Option<AllOf>,
}

/// What a task with `--cpus=all`, or each of its ranks, takes of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AllOf {
    Cpus,
    CpusAndGpus,
}

/// The ranks that one node has of a task on several nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Part {
    pub ranks: u32,
    /// Only the *lead*, the node that runs the task's line, is told of all. It is the first.
    pub nodes: Vec<NodeRanks>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeRanks {
    pub node: String,
    pub ranks: u32,
}

impl Shape {
    pub fn count(&self) -> u32 {
        self.ranks.unwrap_or(1)
    }

    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// Whether no fixed amount of one node would do, however large the node.
    pub fn needs_chosen_nodes(&self) -> bool {
        self.takes_all.is_some() || self.nodes.is_some_and(|nodes| nodes > 1)
    }

    /// How many ranks each of the nodes in use gets, most first, if the ranks fit at all. `room` has
    /// how many each node can hold. They are spread as evenly as that allows.
    pub fn split(&self, mut room: Vec<u32>) -> Option<Vec<u32>> {
        room.sort_unstable_by(|one, other| other.cmp(one));
        let nodes = match self.nodes {
            Some(nodes) => nodes,
            None => fewest_that_hold(self.count(), &room)?,
        };
        let mut left = self.count();
        let mut split = Vec::new();
        for (index, &most) in room.get(..nodes as usize)?.iter().enumerate().rev() {
            let even = left / (index as u32 + 1);
            if most < even && self.nodes.is_some() {
                return None;
            }
            split.push(even.min(most));
            left -= even.min(most);
        }
        split.reverse();
        (left == 0 && !split.contains(&0)).then_some(split)
    }
}

fn fewest_that_hold(ranks: u32, room: &[u32]) -> Option<u32> {
    let mut held = 0u32;
    for (count, &most) in (1..).zip(room) {
        held = held.saturating_add(most);
        if held >= ranks {
            return Some(count);
        }
    }
    None
}

impl Part {
    pub fn is_lead(&self) -> bool {
        !self.nodes.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_take_the_fewest_nodes_or_exactly_so_many_evenly() {
        for (ranks, nodes, room, expected) in [
            (4, None, vec![4, 4, 4], Some(vec![4])),
            (6, None, vec![4, 4, 4], Some(vec![3, 3])),
            (9, None, vec![2, 8, 2], Some(vec![7, 2])),
            (13, None, vec![4, 4, 4], None),
            (4, Some(3), vec![4, 4, 4], Some(vec![2, 1, 1])),
            (6, Some(2), vec![8, 2], None),
            (7, Some(2), vec![3, 3], None),
            (4, Some(4), vec![4, 4, 4], None),
            (2, Some(2), vec![4, 0], None),
        ] {
            let shape = Shape {
                ranks: Some(ranks),
                nodes,
                takes_all: None,
            };
            assert_eq!(shape.split(room.clone()), expected, "{shape:?} {room:?}");
        }
    }
}
