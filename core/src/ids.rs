//! The numbers by which tasks, runs, nodes and jobs are known.

use std::ops::Range;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

/// A task's number. Ids count from 1, and stay with a task when its file is edited.
pub type TaskId = u32;

/// A task's place in file order, counted from 0. An edit of the file changes it.
pub type Position = u32;

/// Chosen at random when a run is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunId(pub u64);

pub type IdSet = RangeSet<TaskId>;

pub fn size(ids: &IdSet) -> u32 {
    ids.iter().map(|range| range.end - range.start).sum()
}

pub fn all_in(range: Range<TaskId>) -> IdSet {
    std::iter::once(range)
        .filter(|range| !range.is_empty())
        .collect()
}

pub fn only(task: TaskId) -> IdSet {
    all_in(task..task.saturating_add(1))
}

pub fn everything() -> IdSet {
    all_in(1..TaskId::MAX)
}
