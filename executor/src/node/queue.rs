//! Pure: no clock, file, variable, thread, socket or process.
//!
//! The tasks that wait on a node, and which of them goes next.
//!
//! Tasks that are alike to the placer wait in one line, so the work of choosing grows with the
//! number of kinds, not of tasks. Lines are tried in order, and each whose first task does not fit
//! reserves what it needs against those behind it.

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
    pub awaited: bool,
    arrival: u64,
}

#[derive(Clone, Copy, PartialEq)]
struct Kind {
    priority: i32,
    need: Resources,
    affinity: Affinity,
    released: bool,
}

struct Line {
    kind: Kind,
    tasks: VecDeque<Queued>,
    /// How many smaller tasks have gone ahead of its first.
    overtaken: u32,
}

#[derive(Default)]
pub struct Queue {
    lines: Vec<Line>,
    arrivals: u64,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.lines.iter().map(|line| line.tasks.len()).sum()
    }

    pub fn push(&mut self, batch: Batch) {
        let Batch {
            profile,
            awaited,
            released,
            tasks,
        } = batch;
        let kind = Kind {
            priority: profile.priority,
            need: profile.need,
            affinity: profile.affinity,
            released,
        };
        let position = self
            .lines
            .iter()
            .position(|line| line.kind == kind)
            .unwrap_or_else(|| {
                self.lines.push(Line {
                    kind,
                    tasks: VecDeque::new(),
                    overtaken: 0,
                });
                self.lines.len() - 1
            });
        for task in tasks {
            self.arrivals += 1;
            self.lines[position].tasks.push_back(Queued {
                task,
                profile: Arc::clone(&profile),
                awaited,
                arrival: self.arrivals,
            });
        }
    }

    /// Takes out the tasks that `unwanted` picks, and returns their ids.
    pub fn remove(&mut self, unwanted: impl Fn(TaskId) -> bool) -> Vec<TaskId> {
        let mut removed = Vec::new();
        for line in &mut self.lines {
            removed.extend(
                line.tasks
                    .iter()
                    .map(|queued| queued.task.attempt.task)
                    .filter(|&task| unwanted(task)),
            );
            line.tasks
                .retain(|queued| !unwanted(queued.task.attempt.task));
        }
        removed
    }

    /// The next task that may start, with its place.
    pub fn pop(&mut self, placer: &mut Placer) -> Option<(Queued, Placement)> {
        self.lines.retain(|line| !line.tasks.is_empty());
        let patience = placer.capacity().cpus * OVERTAKES_PER_CPU;
        self.lines.sort_by_key(
            |Line {
                 kind,
                 tasks,
                 overtaken,
             }| {
                let is_overdue = *overtaken > patience;
                let favoured = (
                    is_overdue,
                    !is_overdue && kind.need.gpus > Gpus::NONE,
                    !is_overdue && kind.released,
                );
                (
                    Reverse((kind.priority, favoured)),
                    tasks.front().map(|first| first.arrival),
                )
            },
        );

        let mut reserved = Reservation::default();
        for position in 0..self.lines.len() {
            let Kind {
                need,
                affinity,
                priority,
                ..
            } = self.lines[position].kind;
            if let Some(placement) = placer.place(&need, affinity, &reserved) {
                let is_larger = |other: &Resources| !need.covers(other);
                for line in &mut self.lines[position + 1..] {
                    line.overtaken +=
                        u32::from(line.kind.priority == priority && is_larger(&line.kind.need));
                }
                self.lines[position].overtaken = 0;
                return self.lines[position]
                    .tasks
                    .pop_front()
                    .map(|queued| (queued, placement));
            }
            if position + 1 < self.lines.len() {
                placer.reserve(&need, affinity, &mut reserved);
            }
        }
        None
    }
}
