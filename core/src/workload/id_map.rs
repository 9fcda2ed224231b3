//! Which id the task at each position has, as runs of consecutive ids and as weaves.

use std::ops::Range;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::weave::{Fabric, Weave};
use crate::ids::{IdRange, IdSet, Position, TaskId};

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

/// How many positions from 0 on have an id. `None` if one in between has none or two, or an id is
/// out of range.
pub fn count_numbered(runs: &[IdRun], weaves: &[Weave]) -> Option<u32> {
    let mut runs = runs.iter().peekable();
    let mut weaves = weaves.iter();
    let mut next = Position(0);
    loop {
        if let Some(run) = runs.next_if(|run| run.position == next) {
            if run.id < TaskId::FIRST || run.id + run.length == TaskId::MAX {
                return None;
            }
            next += run.length;
        } else if let Some(weave) = weaves.next() {
            if weave.position != next {
                return None;
            }
            next = Fabric::new(weave, Position(0))?.positions().end;
        } else {
            return runs.peek().is_none().then_some(next.0);
        }
    }
}

/// The same ids in two orders, so that either direction is a binary search.
#[derive(Debug, Default)]
pub struct IdMap {
    by_position: Vec<IdRun>,
    by_id: Vec<IdRun>,
    /// By position. They fill the gaps between the runs.
    fabrics: Vec<Fabric>,
    /// By id.
    lanes: Vec<LaneOfFabric>,
}

#[derive(Debug)]
struct LaneOfFabric {
    ids: Range<TaskId>,
    fabric: usize,
    lane: usize,
}

impl IdMap {
    /// Adds `runs` and `weaves`, whose positions count from `base`.
    pub fn append(&mut self, base: Position, runs: &[IdRun], weaves: &[Weave]) {
        for run in runs {
            let run = IdRun {
                position: base + run.position.0,
                ..*run
            };
            run.push_onto(&mut self.by_position);
            run.push_onto(&mut self.by_id);
        }
        self.by_id.sort_by_key(|run| run.id);

        for fabric in weaves.iter().filter_map(|weave| Fabric::new(weave, base)) {
            for (lane, ids) in fabric.lanes().enumerate() {
                let fabric = self.fabrics.len();
                self.lanes.push(LaneOfFabric { ids, fabric, lane });
            }
            self.fabrics.push(fabric);
        }
        self.lanes.sort_by_key(|lane| lane.ids.start);
    }

    /// `position` must be that of a task.
    pub fn id(&self, position: Position) -> TaskId {
        let id = self.ids_from(position).map(|ids| ids.start);
        debug_assert!(id.is_some(), "no task is at position {position}");
        id.unwrap_or_else(|| {
            tracing::error!(%position, "no task is at this position");
            TaskId::MAX
        })
    }

    /// The consecutive ids that begin at `position`.
    fn ids_from(&self, position: Position) -> Option<Range<TaskId>> {
        let runs = &self.by_position;
        match runs.get(runs.partition_point(|run| run.position + run.length <= position)) {
            Some(run) if run.position <= position => {
                Some(run.id + (position - run.position)..run.id + run.length)
            }
            _ => Some(self.fabric_at(position)?.ids_from(position)),
        }
    }

    fn fabric_at(&self, position: Position) -> Option<&Fabric> {
        let before = self
            .fabrics
            .partition_point(|fabric| fabric.positions().end <= position);
        let fabric = self.fabrics.get(before)?;
        fabric.positions().contains(&position).then_some(fabric)
    }

    pub fn position(&self, id: TaskId) -> Option<Position> {
        if let Some(run) = self.runs_with(id.alone()).next() {
            return Some(run.position + (id - run.id));
        }
        let found = self.lanes_with(id.alone()).next()?;
        Some(
            self.fabrics[found.fabric]
                .positions_from(found.lane, id)
                .start,
        )
    }

    /// The ids at `positions`, in the order of those.
    pub fn ids_in_order(
        &self,
        mut positions: Range<Position>,
    ) -> impl Iterator<Item = Range<TaskId>> {
        std::iter::from_fn(move || self.take_run(&mut positions))
    }

    /// The ids at `positions`, in few ranges and in no particular order.
    pub fn ids_in(&self, mut positions: Range<Position>) -> impl Iterator<Item = Range<TaskId>> {
        let mut lanes = Vec::new();
        std::iter::from_fn(move || {
            if lanes.is_empty()
                && let Some(fabric) = self.fabric_at(positions.start)
            {
                lanes = fabric.whole_repeats_in(&positions);
                positions.start += lanes.iter().map(IdRange::size).sum();
            }
            lanes.pop().or_else(|| self.take_run(&mut positions))
        })
    }

    /// Takes the first positions that have consecutive ids off `positions`, and returns the ids.
    fn take_run(&self, positions: &mut Range<Position>) -> Option<Range<TaskId>> {
        if positions.is_empty() {
            return None;
        }
        let ids = self.ids_from(positions.start)?;
        let length = ids.size().min(positions.size());
        positions.start += length;
        Some(ids.start..ids.start + length)
    }

    pub fn positions_of(&self, all: &IdSet) -> RangeSet<Position> {
        let mut positions = RangeSet::new();
        for ids in all.iter() {
            for run in self.runs_with(ids.clone()) {
                let start = ids.start.max(run.id);
                let end = ids.end.min(run.id + run.length);
                positions.insert(run.position + (start - run.id)..run.position + (end - run.id));
            }
            for found in self.lanes_with(ids.clone()) {
                let part = ids.start.max(found.ids.start)..ids.end.min(found.ids.end);
                self.fabrics[found.fabric].add_positions(found.lane, part, all, &mut positions);
            }
        }
        positions
    }

    fn runs_with(&self, ids: Range<TaskId>) -> impl Iterator<Item = &IdRun> {
        let first = self
            .by_id
            .partition_point(|run| run.id + run.length <= ids.start);
        let runs = self.by_id[first..].iter();
        runs.take_while(move |run| run.id < ids.end)
            .filter(move |run| run.id + run.length > ids.start)
    }

    fn lanes_with(&self, ids: Range<TaskId>) -> impl Iterator<Item = &LaneOfFabric> {
        let first = self.lanes.partition_point(|lane| lane.ids.end <= ids.start);
        let lanes = self.lanes[first..].iter();
        lanes
            .take_while(move |lane| lane.ids.start < ids.end)
            .filter(move |lane| lane.ids.end > ids.start)
    }

    /// The lowest id above all that are here.
    pub fn next_id(&self) -> TaskId {
        let after_runs = self.by_id.last().map(|run| run.id + run.length);
        let after_lanes = self.lanes.last().map(|lane| lane.ids.end);
        after_runs.max(after_lanes).unwrap_or(TaskId::FIRST)
    }
}
