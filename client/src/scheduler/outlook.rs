//! Foresees which of its unstarted tasks a node will start at once, and what that leaves free.

use std::cmp::Reverse;

use hqt_core::task::Resources;

use super::class::{Class, ClassId, Classes};

/// A number of tasks of one class.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Batch {
    pub class: ClassId,
    pub count: u32,
}

pub fn add_to_batches(batches: &mut Vec<Batch>, class: ClassId, count: u32) {
    match batches.iter_mut().rfind(|batch| batch.class == class) {
        Some(batch) => batch.count += count,
        None => batches.push(Batch { class, count }),
    }
}

/// Removes one task.
pub fn remove_from_batches(batches: &mut Vec<Batch>, class: ClassId) {
    if let Some(index) = batches.iter().position(|batch| batch.class == class) {
        batches[index].count -= 1;
        if batches[index].count == 0 {
            batches.remove(index);
        }
    }
}

/// A node as it will be once it has started all that it can of what it holds.
#[derive(Debug)]
pub struct Outlook {
    free: Resources,
    /// How many more tasks it may run at once.
    slots: u32,
    /// What is still in its queue then.
    waiting: Vec<Batch>,
}

impl Outlook {
    /// Goes through the `unstarted` tasks by the rules of the node's own queue: higher priorities and
    /// GPU tasks go first, and a task that waits is not starved by later ones.
    pub fn new(free: Resources, slots: u32, mut unstarted: Vec<Batch>, classes: &Classes) -> Self {
        unstarted.sort_by_key(|batch| {
            let class = &classes[batch.class];
            (Reverse(class.priority), class.lane())
        });

        let mut outlook = Self {
            free,
            slots,
            waiting: Vec::new(),
        };
        let mut unclaimed = free;
        for batch in unstarted {
            let class = &classes[batch.class];
            let starting = batch.count.min(outlook.how_many_fit(class, unclaimed));
            outlook.start(class, starting);
            unclaimed = unclaimed.minus(&class.need().times(starting));

            if starting < batch.count {
                outlook.waiting.push(Batch {
                    count: batch.count - starting,
                    ..batch
                });
                unclaimed = class.leaves(unclaimed);
            }
        }
        outlook
    }

    pub fn free(&self) -> Resources {
        self.free
    }

    pub fn has_slot(&self) -> bool {
        self.slots > 0
    }

    pub fn waiting(&self) -> &[Batch] {
        &self.waiting
    }

    /// How many tasks of a class could start in `available`, which is a part of what is free.
    pub fn how_many_fit(&self, class: &Class, available: Resources) -> u32 {
        available.holds(class.need()).min(self.slots.into()) as u32
    }

    pub fn start(&mut self, class: &Class, count: u32) {
        self.free = self.free.minus(&class.need().times(count));
        self.slots = self.slots.saturating_sub(count);
    }

    pub fn wait(&mut self, class: ClassId, count: u32) {
        add_to_batches(&mut self.waiting, class, count);
    }
}
