//! What the coordinator knows of a node: the tasks that it holds, and the room that they leave.

use std::collections::BTreeMap;
use std::time::Duration;

use hqt_core::ids::TaskId;
use hqt_core::protocol::messages::Description;
use hqt_core::task::{Attempt, Resources};

use super::health::Health;
use super::pools::Pools;
use super::ready::{Class, ClassId, Ready, Ticket};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Working,
    /// Suspect, and given nothing until then.
    Quarantined(Duration),
    SetAside,
    Leaving,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Stage {
    Queued,
    Running,
    /// Its result is not stored yet.
    Exited,
}

#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub(super) ticket: Ticket,
    pub attempt: u32,
    pub stage: Stage,
    pub(super) is_cancelled: bool,
    pub(super) seems_failed: bool,
}

#[derive(Debug)]
pub struct Node {
    pub name: String,
    pub capacity: Resources,
    pub max_running: u32,
    pub deadline: Option<Duration>,
    pub service: Service,
    pub held: BTreeMap<TaskId, Held>,
    pub in_use: Resources,
    pub running: u32,
    pub(super) health: Health,
    pub(super) is_suspended: bool,
    /// How many tasks it wants to have waiting.
    pub(super) depth: u32,
    queued: BTreeMap<ClassId, u32>,
}

/// A node once it has started all that it can of what it holds.
#[derive(Debug)]
pub(super) struct Outlook {
    pub free: Resources,
    pub slots: u32,
    /// How many tasks of each class still wait.
    pub waiting: Vec<(ClassId, u32)>,
}

impl Outlook {
    pub fn how_many_fit(&self, class: &Class) -> u32 {
        self.free.holds(&class.need).min(self.slots.into()) as u32
    }

    pub fn start(&mut self, class: &Class, count: u32) {
        (self.free, self.slots) = (
            self.free.minus(&class.need.times(count)),
            self.slots.saturating_sub(count),
        );
    }
}

impl Node {
    pub(super) fn new(name: String, description: &Description, deadline: Option<Duration>) -> Self {
        let (held, in_use, health, queued) = Default::default();
        let Description {
            capacity,
            max_running,
            ..
        } = *description;
        Self {
            name,
            capacity,
            max_running,
            deadline,
            service: Service::Working,
            held,
            in_use,
            running: 0,
            health,
            is_suspended: false,
            depth: 1,
            queued,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn capacity(&self) -> Resources {
        self.capacity
    }

    /// How many tasks it can run at once, however little they need.
    pub fn max_running(&self) -> u32 {
        self.max_running
    }

    pub fn in_use(&self) -> Resources {
        self.in_use
    }

    pub fn running(&self) -> u32 {
        self.running
    }

    pub fn service(&self) -> super::Service {
        match self.service {
            Service::SetAside => super::Service::SetAside,
            Service::Leaving => super::Service::Leaving,
            _ if self.is_suspended => super::Service::Unavailable,
            Service::Quarantined(_) => super::Service::Suspect,
            Service::Working => super::Service::Working,
        }
    }

    /// Whether it holds no task.
    pub fn is_idle(&self) -> bool {
        self.held.is_empty()
    }

    /// All the attempts that it holds: queued, running, or with a result that is not stored yet.
    pub fn attempts(&self) -> impl Iterator<Item = Attempt> {
        self.held.iter().map(|(&task, held)| Attempt {
            task,
            number: held.attempt,
        })
    }

    /// How many tasks have succeeded and failed here.
    pub fn tally(&self) -> (u32, u32) {
        (self.health.succeeded, self.health.failed)
    }

    pub fn holds(&self, attempt: &Attempt) -> bool {
        self.held
            .get(&attempt.task)
            .is_some_and(|held| held.attempt == attempt.number)
    }

    pub(super) fn queued_tasks(&self) -> Vec<TaskId> {
        self.held
            .iter()
            .filter(|(_, held)| held.stage == Stage::Queued)
            .map(|(&task, _)| task)
            .collect()
    }

    pub(super) fn could_run(&self, class: &Class, now: Duration) -> bool {
        let has_time = class
            .time_request
            .zip(self.deadline)
            .is_none_or(|(time, deadline)| now + time <= deadline);
        self.service() == super::Service::Working && has_time && self.capacity.covers(&class.need)
    }

    pub(super) fn hold(&mut self, task: TaskId, ticket: Ticket, attempt: u32) {
        *self.queued.entry(ticket.class).or_default() += 1;
        self.held.insert(
            task,
            Held {
                ticket,
                attempt,
                stage: Stage::Queued,
                is_cancelled: false,
                seems_failed: false,
            },
        );
    }

    /// Moves a task on to `stage`, unless it is unknown or is there already.
    pub(super) fn advance(&mut self, task: TaskId, stage: Stage, ready: &Ready, pools: &mut Pools) {
        let Some(held) = self.held.get_mut(&task).filter(|held| held.stage < stage) else {
            return;
        };
        let (id, class) = (held.ticket.class, ready.class(held.ticket.class));
        match std::mem::replace(&mut held.stage, stage) {
            Stage::Queued => match self.queued.get_mut(&id) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = self.queued.remove(&id),
            },
            _ => (self.in_use, self.running) = (self.in_use.minus(&class.need), self.running - 1),
        }
        match stage {
            Stage::Running => {
                (self.in_use, self.running) = (self.in_use.plus(&class.need), self.running + 1)
            }
            _ => pools.give_back(&class.pools),
        }
    }

    /// Lets go of a task, and returns it as it was.
    pub(super) fn release(
        &mut self,
        task: TaskId,
        ready: &Ready,
        pools: &mut Pools,
    ) -> Option<Held> {
        let held = *self.held.get(&task)?;
        self.advance(task, Stage::Exited, ready, pools);
        self.held.remove(&task).and(Some(held))
    }

    pub(super) fn outlook(&self, ready: &Ready) -> Outlook {
        let mut outlook = Outlook {
            free: self.capacity.minus(&self.in_use),
            slots: self.max_running.saturating_sub(self.running),
            waiting: Vec::new(),
        };
        let mut queued: Vec<(ClassId, u32)> = self
            .queued
            .iter()
            .map(|(&class, &count)| (class, count))
            .collect();
        queued.sort_by_key(|&(class, _)| {
            std::cmp::Reverse((ready.class(class).priority, ready.class(class).uses_gpus()))
        });
        for (id, count) in queued {
            let starting = count.min(outlook.how_many_fit(ready.class(id)));
            outlook.start(ready.class(id), starting);
            outlook
                .waiting
                .extend((count > starting).then_some((id, count - starting)));
        }
        outlook
    }
}
