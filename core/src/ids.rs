//! The numbers by which runs, tasks, groups, nodes and Slurm jobs are known.
//!
//! Each has a type of its own, so that a task's id cannot stand where its position is meant: in an
//! unedited file the two differ by one.

use std::fmt;
use std::num::ParseIntError;
use std::ops::{Add, AddAssign, Index, IndexMut, Range, Sub};
use std::str::FromStr;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

/// Chosen at random when a run is created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunId(pub u64);

/// What the standard library gives only to ranges of plain numbers.
pub trait IdRange<T> {
    /// The ids in order.
    fn iter(&self) -> impl DoubleEndedIterator<Item = T> + Clone + use<Self, T>;
    /// How many ids there are.
    fn size(&self) -> u32;
}

/// Defines an id that is written and read as its bare number.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u32);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.0, f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.0, f)
            }
        }

        impl FromStr for $name {
            type Err = ParseIntError;

            fn from_str(text: &str) -> Result<Self, ParseIntError> {
                text.parse().map(Self)
            }
        }
    };
}

/// Defines an id that is given out in sequence, so that ranges of it and distances make sense.
macro_rules! sequential_id {
    ($(#[$doc:meta])* $name:ident) => {
        id!($(#[$doc])* $name);

        impl $name {
            pub const MAX: Self = Self(u32::MAX);

            /// The range that holds this alone.
            pub fn alone(self) -> Range<Self> {
                self..self + 1
            }
        }

        /// Stops at [`Self::MAX`], which nothing has: a number from a file cannot overflow.
        impl Add<u32> for $name {
            type Output = Self;

            fn add(self, count: u32) -> Self {
                Self(self.0.saturating_add(count))
            }
        }

        impl AddAssign<u32> for $name {
            fn add_assign(&mut self, count: u32) {
                *self = *self + count;
            }
        }

        /// How far `earlier` lies before this, or 0 if it does not.
        impl Sub for $name {
            type Output = u32;

            fn sub(self, earlier: Self) -> u32 {
                self.0.saturating_sub(earlier.0)
            }
        }

        impl IdRange<$name> for Range<$name> {
            fn iter(&self) -> impl DoubleEndedIterator<Item = $name> + Clone + use<> {
                (self.start.0..self.end.0).map($name)
            }

            fn size(&self) -> u32 {
                self.end - self.start
            }
        }
    };
}

sequential_id! {
    /// A task's number. Ids count from 1, and stay with a task when its file is edited.
    TaskId
}

sequential_id! {
    /// A task's place in file order, counted from 0. An edit of the file changes it.
    Position
}

sequential_id! {
    /// A group's place among the workload's groups, counted from 0.
    GroupId
}

id! {
    /// One executor, for as long as one coordinator knows it. A node that joins again gets another.
    NodeId
}

id! {
    /// A Slurm job.
    JobId
}

impl TaskId {
    pub const FIRST: Self = Self(1);
}

impl<T> Index<GroupId> for Vec<T> {
    type Output = T;

    fn index(&self, group: GroupId) -> &T {
        &self[group.0 as usize]
    }
}

impl<T> IndexMut<GroupId> for Vec<T> {
    fn index_mut(&mut self, group: GroupId) -> &mut T {
        &mut self[group.0 as usize]
    }
}

/// A set of tasks, kept as ranges of ids.
pub type IdSet = RangeSet<TaskId>;

/// How many tasks a set has.
pub fn size(ids: &IdSet) -> u32 {
    ids.iter().map(IdRange::size).sum()
}

pub fn all_in(range: Range<TaskId>) -> IdSet {
    let mut ids = IdSet::new();
    if !range.is_empty() {
        ids.insert(range);
    }
    ids
}

pub fn only(task: TaskId) -> IdSet {
    all_in(task.alone())
}

pub fn everything() -> IdSet {
    all_in(TaskId::FIRST..TaskId::MAX)
}
