//! Which id the task at each position has, as runs of consecutive ids.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::ids::{Position, TaskId};

/// `length` tasks from `position` on have the ids from `id` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdRun {
    pub position: Position,
    pub id: TaskId,
    pub length: u32,
}

impl IdRun {
    /// Adds this to the end of `runs`, as part of the last one if it continues it.
    pub fn push_onto(self, runs: &mut Vec<Self>) {
        match runs.last_mut() {
            Some(last) if last.is_continued_by(self) => last.length += self.length,
            _ if self.length > 0 => runs.push(self),
            _ => {}
        }
    }

    fn is_continued_by(self, next: Self) -> bool {
        self.position + self.length == next.position && self.id + self.length == next.id
    }
}

/// The same runs in two orders, so that either direction is a binary search.
#[derive(Debug, Default)]
pub struct IdMap {
    by_position: Vec<IdRun>,
    by_id: Vec<IdRun>,
}

impl IdMap {
    /// Adds `runs`, whose positions count from `base`.
    pub fn append(&mut self, base: Position, runs: &[IdRun]) {
        for run in runs {
            let run = IdRun {
                position: base + run.position.0,
                ..*run
            };
            run.push_onto(&mut self.by_position);
            run.push_onto(&mut self.by_id);
        }
        self.by_id.sort_by_key(|run| run.id);
    }

    /// `position` must be that of a task.
    pub fn id(&self, position: Position) -> TaskId {
        let id = self.ids_in(position.alone()).next().map(|ids| ids.start);
        debug_assert!(id.is_some(), "no task is at position {position}");
        id.unwrap_or_else(|| {
            tracing::error!(%position, "no task is at this position");
            TaskId::MAX
        })
    }

    pub fn position(&self, id: TaskId) -> Option<Position> {
        let run = self
            .by_id
            .get(self.by_id.partition_point(|run| run.id + run.length <= id))?;
        (id >= run.id).then(|| run.position + (id - run.id))
    }

    pub fn ids_in(&self, positions: Range<Position>) -> impl Iterator<Item = Range<TaskId>> {
        let first = self
            .by_position
            .partition_point(|run| run.position + run.length <= positions.start);
        self.by_position[first..]
            .iter()
            .take_while(move |run| run.position < positions.end)
            .map(move |run| {
                let start = positions.start.max(run.position);
                let end = positions.end.min(run.position + run.length);
                run.id + (start - run.position)..run.id + (end - run.position)
            })
    }

    pub fn positions_of(&self, ids: Range<TaskId>) -> impl Iterator<Item = Range<Position>> {
        let first = self
            .by_id
            .partition_point(|run| run.id + run.length <= ids.start);
        self.by_id[first..]
            .iter()
            .take_while(move |run| run.id < ids.end)
            .map(move |run| {
                let start = ids.start.max(run.id);
                let end = ids.end.min(run.id + run.length);
                run.position + (start - run.id)..run.position + (end - run.id)
            })
    }

    /// The lowest id above all that are here.
    pub fn next_id(&self) -> TaskId {
        self.by_id
            .last()
            .map_or(TaskId::FIRST, |run| run.id + run.length)
    }
}
