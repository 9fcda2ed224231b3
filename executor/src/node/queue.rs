//! Pure: no clock, file, variable, thread, socket or process.
//!
//! The tasks that wait on a node, and which of them goes next.
//!
//! Tasks that are alike to the placer form a *class*, and wait in that class's lane, so the work of
//! choosing grows with the number of classes, not of tasks. The lanes are tried in the order of their
//! [`Rank`]. A lane whose first task does not fit reserves what that task needs, and the lanes behind
//! it may use only the rest.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use hqt_core::ids::TaskId;
use hqt_core::task::{Affinity, Batch, Gpus, Profile, Resources, Task};

use crate::placement::{Placement, Placer, Reservation};

/// GPU tasks and released tasks go first, but a larger task lets only this many past it per CPU.
const OVERTAKES_PER_CPU: u32 = 2;

#[derive(Debug)]
pub struct Queued {
    pub task: Task,
    pub profile: Arc<Profile>,
    /// Other tasks wait for this one.
    pub awaited: bool,
    arrival: u64,
}

#[derive(Clone, Copy, PartialEq)]
struct Class {
    priority: i32,
    need: Resources,
    ranks: Option<u32>,
    affinity: Affinity,
    /// The tasks were waiting for a task that has just ended.
    released: bool,
}

struct Lane {
    class: Class,
    tasks: VecDeque<Queued>,
    /// How many smaller tasks have gone ahead of the lane's first task.
    overtaken: u32,
}

/// The greater goes first. The fields count in their order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    priority: i32,
    is_overdue: bool,
    needs_gpus: bool,
    is_released: bool,
    arrival: Reverse<Option<u64>>,
}

impl Class {
    fn total(&self) -> Resources {
        self.need.times(self.ranks.unwrap_or(1))
    }
}

impl Lane {
    /// Among overdue lanes, only the arrival counts.
    fn rank(&self, max_overtakes: u32) -> Rank {
        let is_overdue = self.overtaken > max_overtakes;
        Rank {
            priority: self.class.priority,
            is_overdue,
            needs_gpus: !is_overdue && self.class.need.gpus > Gpus::NONE,
            is_released: !is_overdue && self.class.released,
            arrival: Reverse(self.tasks.front().map(|first| first.arrival)),
        }
    }
}

#[derive(Default)]
pub struct Queue {
    lanes: Vec<Lane>,
    arrivals: u64,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.lanes.iter().map(|lane| lane.tasks.len()).sum()
    }

    pub fn push(&mut self, batch: Batch) {
        let index = self.lane_for(Class {
            priority: batch.profile.priority,
            need: batch.profile.need,
            ranks: batch.profile.local_ranks(),
            affinity: batch.profile.affinity,
            released: batch.released,
        });
        for task in batch.tasks {
            self.arrivals += 1;
            self.lanes[index].tasks.push_back(Queued {
                task,
                profile: Arc::clone(&batch.profile),
                awaited: batch.awaited,
                arrival: self.arrivals,
            });
        }
    }

    /// The index of the class's lane, which is added if there is none.
    fn lane_for(&mut self, class: Class) -> usize {
        if let Some(index) = self.lanes.iter().position(|lane| lane.class == class) {
            return index;
        }
        self.lanes.push(Lane {
            class,
            tasks: VecDeque::new(),
            overtaken: 0,
        });
        self.lanes.len() - 1
    }

    /// Takes out the tasks that `is_unwanted` picks, and returns their ids.
    pub fn remove(&mut self, is_unwanted: impl Fn(TaskId) -> bool) -> Vec<TaskId> {
        let mut removed = Vec::new();
        for lane in &mut self.lanes {
            let ids = lane.tasks.iter().map(|queued| queued.task.attempt.task);
            removed.extend(ids.filter(|&task| is_unwanted(task)));
            lane.tasks
                .retain(|queued| !is_unwanted(queued.task.attempt.task));
        }
        removed
    }

    /// The next task that may start, with its place.
    pub fn pop(&mut self, placer: &mut Placer) -> Option<(Queued, Placement)> {
        self.lanes.retain(|lane| !lane.tasks.is_empty());
        let max_overtakes = placer.capacity().cpus * OVERTAKES_PER_CPU;
        self.lanes
            .sort_by_key(|lane| Reverse(lane.rank(max_overtakes)));

        let mut reserved = Reservation::default();
        for index in 0..self.lanes.len() {
            let Class {
                need,
                ranks,
                affinity,
                ..
            } = self.lanes[index].class;
            let placement = match ranks {
                Some(count) => placer.place_ranks(&need, count, affinity, &reserved),
                None => placer.place(&need, affinity, &reserved),
            };
            if let Some(placement) = placement {
                self.count_overtakes(index);
                let queued = self.lanes[index].tasks.pop_front()?;
                return Some((queued, placement));
            }
            let is_last = index + 1 == self.lanes.len();
            match ranks {
                _ if is_last => {}
                Some(count) => placer.reserve_ranks(&need, count, affinity, &mut reserved),
                None => placer.reserve(&need, affinity, &mut reserved),
            }
        }
        None
    }

    /// A task of the lane at `index` starts, ahead of the lanes behind it.
    fn count_overtakes(&mut self, index: usize) {
        let starting = self.lanes[index].class;
        self.lanes[index].overtaken = 0;
        for lane in &mut self.lanes[index + 1..] {
            let is_larger = !starting.total().covers(&lane.class.total());
            if is_larger && lane.class.priority == starting.priority {
                lane.overtaken += 1;
            }
        }
    }
}
