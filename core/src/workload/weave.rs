//! Ids that come from several ranges by turns.
//!
//! When the inner list of a sweep gains a value, old and new tasks alternate all through it:
//!
//! ```text
//! position   0  1  2    3  4  5    6  7  8
//! id         1  2  7    3  4  8    5  6  9
//! ```
//!
//! That is one weave of three *repeats*, with two *strands*. The strands that take their ids from
//! one range form a *lane*, and a lane leaves no id of its range out.

use std::ops::Range;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::MAX_TASKS;
use crate::ids::{IdSet, Position, TaskId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Weave {
    pub position: Position,
    pub repeats: u32,
    /// In the order of their positions.
    pub strands: Vec<Strand>,
}

/// `length` tasks of each repeat. Their ids start at `id`, and in each repeat `step` higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Strand {
    pub id: TaskId,
    pub length: u32,
    pub step: u32,
}

/// A sound weave, arranged for looking up either way.
#[derive(Debug)]
pub struct Fabric {
    start: Position,
    repeats: u32,
    /// How many tasks a repeat has.
    period: u32,
    /// Each strand with its offset within a repeat, in the order of those.
    strands: Vec<(u32, Strand)>,
    lanes: Vec<Lane>,
}

#[derive(Debug)]
struct Lane {
    first: TaskId,
    step: u32,
    /// As in [`Fabric`], but in the order of their ids.
    strands: Vec<(u32, Strand)>,
}

impl Lane {
    fn ids_in(&self, repeats: Range<u32>) -> Range<TaskId> {
        self.first + repeats.start * self.step..self.first + repeats.end * self.step
    }

    fn next_id(&self) -> TaskId {
        let last = self.strands.last();
        last.map_or(self.first, |(_, strand)| strand.id + strand.length)
    }

    fn is_full(&self) -> bool {
        self.next_id() - self.first == self.step
    }
}

impl Fabric {
    /// `None` if the weave is empty or too large, or its strands do not form lanes.
    pub fn new(weave: &Weave, base: Position) -> Option<Self> {
        let mut strands = Vec::new();
        let mut period: u32 = 0;
        for &strand in &weave.strands {
            strands.push((period, strand));
            period = period.checked_add(strand.length)?;
        }
        if !(1..=MAX_TASKS).contains(&period.checked_mul(weave.repeats)?) {
            return None;
        }

        let mut by_id = strands.clone();
        by_id.sort_by_key(|(_, strand)| strand.id);
        let mut lanes: Vec<Lane> = Vec::new();
        for (offset, strand) in by_id {
            match lanes.last_mut() {
                _ if strand.length == 0 => return None,
                Some(lane) if !lane.is_full() => {
                    if strand.id != lane.next_id() || strand.step != lane.step {
                        return None;
                    }
                    lane.strands.push((offset, strand));
                }
                _ => lanes.push(Lane {
                    first: strand.id,
                    step: strand.step,
                    strands: vec![(offset, strand)],
                }),
            }
        }

        let is_sound = |lane: &Lane| {
            lane.is_full()
                && lane.first >= TaskId::FIRST
                && lane.ids_in(0..weave.repeats).end < TaskId::MAX
        };
        lanes.iter().all(is_sound).then_some(Self {
            start: base + weave.position.0,
            repeats: weave.repeats,
            period,
            strands,
            lanes,
        })
    }

    pub fn positions(&self) -> Range<Position> {
        self.positions_in(0..self.repeats)
    }

    fn positions_in(&self, repeats: Range<u32>) -> Range<Position> {
        self.start + repeats.start * self.period..self.start + repeats.end * self.period
    }

    /// The ids of each lane.
    pub fn lanes(&self) -> impl Iterator<Item = Range<TaskId>> {
        self.lanes.iter().map(|lane| lane.ids_in(0..self.repeats))
    }

    /// The ids from one of its positions to the end of that position's strand.
    pub fn ids_from(&self, position: Position) -> Range<TaskId> {
        let repeat = (position - self.start) / self.period;
        let offset = (position - self.start) % self.period;
        let after = self.strands.partition_point(|&(start, _)| start <= offset);
        let (start, strand) = self.strands[after - 1];
        let first = strand.id + repeat * strand.step;
        first + (offset - start)..first + strand.length
    }

    /// If a repeat begins at `positions`: the ids of all whole repeats in them, lane by lane.
    pub fn whole_repeats_in(&self, positions: &Range<Position>) -> Vec<Range<TaskId>> {
        let offset = positions.start - self.start;
        let end = ((positions.end - self.start) / self.period).min(self.repeats);
        let repeats = offset / self.period..end;
        if repeats.is_empty() || !offset.is_multiple_of(self.period) {
            return Vec::new();
        }
        let lanes = self.lanes.iter();
        lanes.map(|lane| lane.ids_in(repeats.clone())).collect()
    }

    /// The positions from `id`, which is of this lane, to the end of its strand.
    pub fn positions_from(&self, lane: usize, id: TaskId) -> Range<Position> {
        let lane = &self.lanes[lane];
        let repeat = (id - lane.first) / lane.step;
        let in_first_repeat = lane.first + (id - lane.first) % lane.step;
        let after = lane
            .strands
            .partition_point(|(_, strand)| strand.id <= in_first_repeat);
        let (offset, strand) = lane.strands[after - 1];
        let first = self.start + repeat * self.period + offset;
        first + (in_first_repeat - strand.id)..first + strand.length
    }

    /// Adds the positions of `ids`, which are of this lane and a part of `all`. Repeats that are
    /// wholly in `all` are added in one piece.
    pub fn add_positions(
        &self,
        lane: usize,
        mut ids: Range<TaskId>,
        all: &IdSet,
        found: &mut RangeSet<Position>,
    ) {
        let Lane { first, step, .. } = self.lanes[lane];
        while !ids.is_empty() {
            let repeat = (ids.start - first) / step;
            let whole = repeat..self.end_of_whole_repeats(repeat, all);
            if whole.is_empty() {
                let positions = self.positions_from(lane, ids.start);
                let length = (positions.end - positions.start).min(ids.end - ids.start);
                found.insert(positions.start..positions.start + length);
                ids.start += length;
            } else {
                ids.start = first + whole.end * step;
                found.insert(self.positions_in(whole));
            }
        }
    }

    /// The first repeat from `repeat` on that has an id outside `ids`.
    fn end_of_whole_repeats(&self, repeat: u32, ids: &IdSet) -> u32 {
        let end_in = |lane: &Lane| match ids.get(&lane.ids_in(repeat..repeat).start) {
            Some(range) => (range.end - lane.first) / lane.step,
            None => repeat,
        };
        self.lanes.iter().map(end_in).fold(self.repeats, u32::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weave_is_sound_only_if_its_lanes_have_no_gap_and_no_overlap() {
        let is_sound = |repeats, strands: &[(u32, u32, u32)]| {
            let strand = |&(id, length, step)| Strand {
                id: TaskId(id),
                length,
                step,
            };
            let weave = Weave {
                position: Position(0),
                repeats,
                strands: strands.iter().map(strand).collect(),
            };
            Fabric::new(&weave, Position(0)).is_some()
        };
        assert!(is_sound(3, &[(1, 1, 2), (7, 1, 1), (2, 1, 2)]));
        for strands in [
            &[][..],
            &[(1, 1, 2)],
            &[(1, 2, 1)],
            &[(1, 0, 0), (2, 1, 1)],
            &[(1, 1, 2), (1, 1, 2)],
            &[(0, 1, 1)],
            &[(u32::MAX - 2, 1, 1)],
            &[(1, u32::MAX, u32::MAX)],
        ] {
            assert!(!is_sound(3, strands), "{strands:?}");
        }
        assert!(!is_sound(0, &[(1, 1, 1)]));
    }
}
