//! Classes: tasks that the scheduler need not tell apart when it looks for a node.

use std::collections::HashMap;
use std::ops::Index;
use std::time::Duration;

use hqt_core::ids::NodeId;
use hqt_core::size::Size;
use hqt_core::task::{Gpus, Resources};

use super::fit::Demand;
use super::licences::Request;

/// GPU tasks and CPU-only tasks queue apart, since a wait for a GPU need keep no CPU idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Gpu,
    Cpu,
}

impl Lane {
    pub const BOTH: [Self; 2] = [Self::Gpu, Self::Cpu];

    pub fn of(gpus: Gpus) -> Self {
        if gpus > Gpus::NONE {
            Self::Gpu
        } else {
            Self::Cpu
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Class {
    pub priority: i32,
    pub size: Size,
    /// That of all its ranks, if one node is to take them.
    pub demand: Demand,
    pub licences: Vec<Request>,
    /// Its tasks have failed on this node, and run again to show whether the node is to blame.
    pub trial_of: Option<NodeId>,
    /// It stands for what one node holds of a task for which nodes have been chosen.
    pub role: Option<Role>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The node runs the task's line, and stores its result.
    Lead,
    Follower,
}

impl Class {
    pub fn need(&self) -> &Resources {
        &self.demand.resources
    }

    /// The class of tasks that are like these in all but their size and their time limit.
    pub fn resized(&self, size: Size, limit: Option<Duration>) -> Self {
        let mut class = self.clone();
        class.size = size;
        class.demand.resources = size.total();
        class.demand.limit = limit.unwrap_or(Duration::MAX);
        class
    }

    /// The class of `ranks` of such a task on a node that has `capacity`. The lead has its licences.
    pub fn part(&self, role: Role, ranks: u32, capacity: &Resources) -> Self {
        let mut class = self.clone();
        class.role = Some(role);
        class.demand.resources = self.size.each_on(capacity).for_ranks(ranks);
        if role == Role::Follower {
            class.licences.clear();
            class.trial_of = None;
        }
        class
    }

    pub fn is_follower(&self) -> bool {
        self.role == Some(Role::Follower)
    }

    pub fn lane(&self) -> Lane {
        Lane::of(self.need().gpus)
    }

    /// A licence, or the time that a task was promised, would go to waste in a node's queue.
    pub fn may_queue_ahead(&self) -> bool {
        self.licences.is_empty() && self.demand.time == Duration::ZERO
    }

    /// What is left of `free` for later tasks while one of this class waits for its turn.
    ///
    /// A GPU may be hours away, and comes with CPUs of its own. So a task that lacks GPUs holds
    /// the free GPUs and nothing else. The executor's placer has the same rule.
    pub fn leaves(&self, free: Resources) -> Resources {
        if self.need().gpus > free.gpus {
            Resources {
                gpus: Gpus::NONE,
                ..free
            }
        } else {
            free.minus(self.need())
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClassId(u32);

impl ClassId {
    /// Ids count from 0, in the order in which the classes were first seen.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Every class that has been seen.
#[derive(Debug, Default)]
pub struct Classes {
    classes: Vec<Class>,
    ids: HashMap<Class, ClassId>,
}

impl Classes {
    pub fn intern(&mut self, class: Class) -> ClassId {
        *self.ids.entry(class).or_insert_with_key(|class| {
            let id = ClassId(self.classes.len() as u32);
            self.classes.push(class.clone());
            id
        })
    }
}

impl Index<ClassId> for Classes {
    type Output = Class;

    fn index(&self, id: ClassId) -> &Class {
        &self.classes[id.index()]
    }
}
