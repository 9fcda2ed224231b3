//! One `--after-each`: which consumers are decided when some producers end.
//!
//! All of it works on ranges, so that the end of a million producers at once, by a skip, a cancel or
//! the replay of an earlier job, costs about as much memory as the end of one.

use std::ops::Range;

use hqt_core::ids::{GroupId, Position};
use hqt_core::workload::Workload;
use hqt_core::workload::pairing::{Pairing, Portion};
use hqt_core::workload::row_index::RowIndexes;
use rangemap::{RangeMap, RangeSet};

/// Counts towards a goal, for each of many things. Neighbours with the same count share an entry,
/// and neither a count of 0 nor one that has reached its goal has any.
pub struct Tally<T>(RangeMap<T, u32>);

impl<T: Ord + Clone> Default for Tally<T> {
    fn default() -> Self {
        Self(RangeMap::new())
    }
}

impl<T: Ord + Copy> Tally<T> {
    /// Adds `amount` to each count in `range`, and returns those that have thus reached `goal`.
    pub fn add(&mut self, range: Range<T>, amount: u32, goal: u32) -> Vec<Range<T>> {
        let mut counts: Vec<_> = self.0.gaps(&range).map(|part| (part, 0)).collect();
        for (part, &count) in self.0.overlapping(&range) {
            counts.push((part.start.max(range.start)..part.end.min(range.end), count));
        }
        self.forget(range);

        let mut reached = Vec::new();
        for (part, count) in counts {
            if count + amount < goal {
                self.0.insert(part, count + amount);
            } else {
                reached.push(part);
            }
        }
        reached
    }

    pub fn forget(&mut self, range: Range<T>) {
        self.0.remove(range);
    }
}

pub struct Link {
    producers: GroupId,
    pub consumers: GroupId,
    pairing: Pairing,
    /// How many producers have succeeded, for each key of which some have not.
    succeeded: Tally<u32>,
    /// The keys with several producers whose consumers have been skipped already.
    skipped: RangeSet<u32>,
}

impl Link {
    pub fn new(
        workload: &Workload,
        producers: GroupId,
        consumers: GroupId,
        indexes: &mut RowIndexes,
    ) -> Self {
        let sweep_of = |group: GroupId| &workload.groups[group].spec.sweep;
        Self {
            producers,
            consumers,
            pairing: Pairing::new(sweep_of(producers), sweep_of(consumers), indexes),
            succeeded: Tally::default(),
            skipped: RangeSet::new(),
        }
    }

    /// How to nest the producers' sweep so that the consumers can start soonest.
    pub fn nesting(&self) -> Vec<usize> {
        self.pairing.producers.nesting()
    }

    /// Counts these producers as succeeded, and returns the consumers that waited only for them.
    pub fn succeed(
        &mut self,
        workload: &Workload,
        producers: Range<Position>,
    ) -> RangeSet<Position> {
        if let Some(all) = self.all_consumers(workload, &producers) {
            return all;
        }
        let group = &workload.groups[self.producers];
        let lines = group.lines.len() as u32;
        let mut complete = RangeSet::new();
        for combinations in group.combinations_at(producers) {
            self.pairing
                .portions(combinations, |Portion { keys, count, total }| {
                    complete.extend(self.succeeded.add(keys, count, total * lines));
                });
        }
        self.consumers_of(workload, &complete)
    }

    /// These producers have ended without success. Returns the consumers that are newly hopeless.
    pub fn fail(&mut self, workload: &Workload, producers: Range<Position>) -> RangeSet<Position> {
        if let Some(all) = self.all_consumers(workload, &producers) {
            return all;
        }
        let group = &workload.groups[self.producers];
        let mut hopeless = RangeSet::new();
        for combinations in group.combinations_at(producers) {
            self.pairing
                .portions(combinations, |Portion { keys, total, .. }| {
                    hopeless.extend(self.skipped.gaps(&keys));
                    if total > 1 || group.lines.len() > 1 {
                        self.succeeded.forget(keys.clone());
                        self.skipped.insert(keys);
                    }
                });
        }
        self.consumers_of(workload, &hopeless)
    }

    /// All the consumers, if these are all the producers and every consumer has one.
    fn all_consumers(
        &self,
        workload: &Workload,
        producers: &Range<Position>,
    ) -> Option<RangeSet<Position>> {
        let consumers = &workload.groups[self.consumers].positions;
        let are_all = *producers == workload.groups[self.producers].positions;
        (are_all && !consumers.is_empty() && self.pairing.orphan().is_none())
            .then(|| RangeSet::from([consumers.clone()]))
    }

    fn consumers_of(&self, workload: &Workload, keys: &RangeSet<u32>) -> RangeSet<Position> {
        workload.groups[self.consumers].positions_with(&self.pairing.consumers_of(keys))
    }
}

#[cfg(test)]
mod tests {
    use hqt_core::ids::TaskId;
    use hqt_core::workload::group::{Group, Spec, Submission};
    use hqt_core::workload::sweep::{Dimension, Sweep};

    use super::*;

    const MANY: u32 = 10_000_000;

    /// Two lines of producers and one of consumers, each swept over [`MANY`] numbers.
    fn linked() -> (Workload, Link) {
        let numbers = Dimension::Numbers {
            name: "n".into(),
            first: 1,
            step: 1,
            count: MANY,
            width: 0,
        };
        let group = |lines| Group {
            name: None,
            line_number: 1,
            spec: 0,
            lines,
            after: Vec::new(),
            after_tasks: Vec::new(),
        };
        let mut submission = Submission {
            specs: vec![Spec {
                sweep: Sweep(vec![numbers]),
                ..Spec::default()
            }],
            groups: vec![group(2), group(1)],
            ..Submission::default()
        };
        submission.number_from(TaskId::FIRST);
        let mut workload = Workload::default();
        workload.append_file(submission);
        let link = Link::new(
            &workload,
            GroupId(0),
            GroupId(1),
            &mut RowIndexes::default(),
        );
        (workload, link)
    }

    fn consumers(numbers: Range<u32>) -> RangeSet<Position> {
        RangeSet::from([Position(2 * MANY + numbers.start)..Position(2 * MANY + numbers.end)])
    }

    #[test]
    fn consumers_are_released_as_a_range_once_every_line_has_succeeded_for_them() {
        let (workload, mut link) = linked();
        assert!(
            link.succeed(&workload, Position(5)..Position(MANY))
                .is_empty()
        );
        let second_line = Position(MANY)..Position(2 * MANY - 1);
        assert_eq!(link.succeed(&workload, second_line), consumers(5..MANY - 1));
    }

    #[test]
    fn consumers_are_skipped_as_a_range_and_only_once() {
        let (workload, mut link) = linked();
        assert_eq!(
            link.fail(&workload, Position(5)..Position(MANY)),
            consumers(5..MANY)
        );
        let second_line = Position(MANY)..Position(2 * MANY);
        assert_eq!(link.fail(&workload, second_line), consumers(0..5));
    }
}
