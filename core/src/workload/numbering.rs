//! Collects the ids of an edited file's tasks, and keeps those that follow a pattern as weaves.

use std::collections::VecDeque;

use super::id_map::IdRun;
use super::weave::{Fabric, Strand, Weave};
use crate::ids::{Position, TaskId};

/// The most pieces that one repeat of a pattern can have.
const MAX_PERIOD: usize = 1024;
/// A pattern must hold for three repeats, and for this many pieces.
const MIN_PIECES: usize = 256;
/// Where no pattern begins, the next search is this many pieces further on.
const PIECES_BETWEEN_SEARCHES: usize = 64;

/// Neighbouring tasks that have consecutive ids, or are all new and have none yet.
#[derive(Clone, Copy, PartialEq)]
struct Piece {
    id: Option<TaskId>,
    length: u32,
}

impl Piece {
    fn moved_by(self, ids: u32) -> Self {
        Self {
            id: self.id.map(|id| id + ids),
            ..self
        }
    }

    /// How far the ids of `later` are ahead.
    fn step_to(self, later: Self) -> u32 {
        self.id
            .zip(later.id)
            .map_or(0, |(ours, theirs)| theirs - ours)
    }
}

/// A weave whose new tasks have no ids yet.
struct Pattern {
    position: Position,
    repeats: u32,
    /// How many tasks a repeat has.
    period: u32,
    /// The pieces of the first repeat, each with its step.
    pieces: Vec<(Piece, u32)>,
}

impl Pattern {
    /// The shortest pattern with which `pieces` begin. It has no repeats yet.
    fn find(pieces: &VecDeque<Piece>, position: Position) -> Option<Self> {
        let holds = |&count: &usize| {
            let needed = MIN_PIECES.max(3 * count);
            let goes_on = |at: usize| {
                let step = pieces[at % count].step_to(pieces[at % count + count]);
                pieces[at].moved_by(step) == pieces[at + count]
            };
            needed <= pieces.len() && (0..needed - count).all(goes_on)
        };
        let count = (2..=MAX_PERIOD.min(pieces.len() / 3)).find(holds)?;
        let with_step = |at: usize| (pieces[at], pieces[at].step_to(pieces[at + count]));
        let pattern = Self {
            position,
            repeats: 0,
            period: pieces.range(..count).map(|piece| piece.length).sum(),
            pieces: (0..count).map(with_step).collect(),
        };
        pattern.has_whole_lanes().then_some(pattern)
    }

    /// Those of the new tasks always are.
    fn has_whole_lanes(&self) -> bool {
        let strand = |&(Piece { id, length }, step): &(Piece, u32)| {
            Some(Strand {
                id: id?,
                length,
                step,
            })
        };
        let known = Weave {
            position: self.position,
            repeats: 1,
            strands: self.pieces.iter().filter_map(strand).collect(),
        };
        Fabric::new(&known, Position(0)).is_some()
    }

    fn end(&self) -> Position {
        self.position + self.repeats * self.period
    }

    fn is_continued_by(&self, pieces: &VecDeque<Piece>) -> bool {
        let next =
            |&(piece, step): &(Piece, u32)| piece.moved_by(step.saturating_mul(self.repeats));
        let expected = self.pieces.iter().map(next);
        expected.eq(pieces.iter().copied().take(self.pieces.len()))
    }

    /// Gives the new tasks their ids, from `next_id` on.
    fn into_weave(self, next_id: &mut TaskId) -> Weave {
        let new = self.pieces.iter().filter(|(piece, _)| piece.id.is_none());
        let new_in_repeat: u32 = new.map(|(piece, _)| piece.length).sum();
        let mut new_id = *next_id;
        *next_id += new_in_repeat * self.repeats;

        let mut strands = Vec::new();
        for (Piece { id, length }, step) in self.pieces {
            if let Some(id) = id {
                strands.push(Strand { id, length, step });
            } else {
                strands.push(Strand {
                    id: new_id,
                    length,
                    step: new_in_repeat,
                });
                new_id += length;
            }
        }
        Weave {
            position: self.position,
            repeats: self.repeats,
            strands,
        }
    }
}

/// Takes lines in any order, and the tasks of each in theirs. A task that it is not told of is new.
#[derive(Default)]
pub struct Numbering {
    /// Of tasks that are not new. Both are in no order.
    runs: Vec<IdRun>,
    patterns: Vec<Pattern>,
    /// The latest pieces of the present line, and the position of the first.
    pending: VecDeque<Piece>,
    position: Position,
}

impl Numbering {
    pub fn begin_line(&mut self, first: Position) {
        self.digest_all_but(0);
        self.position = first;
    }

    /// The line's next `length` tasks have the ids from `id` on, or are new.
    pub fn push(&mut self, id: Option<TaskId>, length: u32) {
        if let Some(last) = self.pending.back_mut()
            && last.moved_by(last.length).id == id
        {
            last.length += length;
            return;
        }
        self.digest_all_but(3 * MAX_PERIOD);
        self.pending.push_back(Piece { id, length });
    }

    fn digest_all_but(&mut self, kept: usize) {
        while self.pending.len() > kept {
            if let Some(pattern) = self.patterns.last_mut()
                && pattern.end() == self.position
                && pattern.is_continued_by(&self.pending)
            {
                pattern.repeats += 1;
                self.position = pattern.end();
                self.pending.drain(..pattern.pieces.len());
            } else if let Some(pattern) = Pattern::find(&self.pending, self.position) {
                self.patterns.push(pattern);
            } else {
                self.keep_as_runs(PIECES_BETWEEN_SEARCHES.min(self.pending.len()));
            }
        }
    }

    fn keep_as_runs(&mut self, count: usize) {
        for Piece { id, length } in self.pending.drain(..count) {
            let position = self.position;
            if let Some(id) = id {
                IdRun {
                    position,
                    id,
                    length,
                }
                .push_onto(&mut self.runs);
            }
            self.position += length;
        }
    }

    /// The ids of all positions below `end`. New tasks get theirs in order, from `next_id` on.
    pub fn finish(mut self, end: Position, mut next_id: TaskId) -> (Vec<IdRun>, Vec<Weave>) {
        self.digest_all_but(0);
        self.runs.sort_unstable_by_key(|run| run.position);
        self.patterns
            .sort_unstable_by_key(|pattern| pattern.position);
        let mut known_runs = self.runs.into_iter().peekable();
        let mut patterns = self.patterns.into_iter().peekable();

        let mut runs = Vec::new();
        let mut weaves = Vec::new();
        let mut position = Position(0);
        while position < end {
            if let Some(run) = known_runs.next_if(|run| run.position <= position) {
                position += run.length;
                run.push_onto(&mut runs);
            } else if let Some(pattern) = patterns.next_if(|it| it.position <= position) {
                position = pattern.end();
                weaves.push(pattern.into_weave(&mut next_id));
            } else {
                let next_run = known_runs.peek().map_or(end, |run| run.position);
                let next_pattern = patterns.peek().map_or(end, |pattern| pattern.position);
                let length = next_run.min(next_pattern) - position;
                IdRun {
                    position,
                    id: next_id,
                    length,
                }
                .push_onto(&mut runs);
                position += length;
                next_id += length;
            }
        }
        (runs, weaves)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{IdRange, IdSet, all_in};
    use crate::workload::id_map::{IdMap, count_numbered};

    /// The old id of each task of a sweep whose inner list was edited, with a flaw here and there.
    fn random_edit(random: &mut fastrand::Rng) -> Vec<Option<u32>> {
        let values = random.u32(1..6);
        let mut list: Vec<Option<u32>> = (1..=values).map(Some).collect();
        match random.u8(..6) {
            0 => random.shuffle(&mut list),
            1 => drop(list.pop()),
            _ => {}
        }
        for _ in 0..random.u32(1..4) {
            list.insert(random.usize(..=list.len()), None);
        }
        let repeat = |outer: u32| list.iter().map(move |id| id.map(|id| id + outer * values));
        let mut ids: Vec<_> = (0..random.u32(1..900)).flat_map(repeat).collect();
        for _ in 0..random.u32(..3) {
            ids.insert(random.usize(..=ids.len()), None);
        }
        ids
    }

    #[test]
    fn ids_and_positions_are_found_either_way_however_they_are_kept() {
        let mut woven = 0;
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let old_ids = random_edit(&mut random);
            let count = old_ids.len() as u32;
            let mut numbering = Numbering::default();
            for id in &old_ids {
                numbering.push(id.map(TaskId), 1);
            }
            let (runs, weaves) = numbering.finish(Position(count), TaskId(10_000));
            assert_eq!(count_numbered(&runs, &weaves), Some(count), "seed {seed}");
            woven += weaves.len();
            let mut map = IdMap::default();
            map.append(Position(0), &runs, &weaves);

            let mut unused = 10_000..;
            let id = |old: &Option<u32>| TaskId(old.or_else(|| unused.next()).unwrap());
            let expected: Vec<TaskId> = old_ids.iter().map(id).collect();
            for (position, &id) in (0..).map(Position).zip(&expected) {
                assert_eq!((map.id(position), map.position(id)), (id, Some(position)));
            }
            assert_eq!(map.next_id(), TaskId(unused.start), "seed {seed}");

            let end = random.u32(1..=count);
            let start = random.u32(..end);
            let positions = Position(start)..Position(end);
            let within = &expected[start as usize..end as usize];
            let in_order = map
                .ids_in_order(positions.clone())
                .flat_map(|ids| ids.iter());
            assert_eq!(Vec::from_iter(in_order), within, "seed {seed}");
            let ids: IdSet = map.ids_in(positions.clone()).collect();
            assert_eq!(
                ids,
                within.iter().map(|id| id.alone()).collect(),
                "seed {seed}"
            );
            assert_eq!(
                Vec::from_iter(map.positions_of(&ids)),
                [positions],
                "seed {seed}"
            );

            let old = map.positions_of(&all_in(TaskId(2)..TaskId(10_000)));
            for (position, id) in (0..).map(Position).zip(&expected) {
                assert_eq!(
                    old.contains(&position),
                    (2..10_000).contains(&id.0),
                    "seed {seed}"
                );
            }
        }
        assert!(woven > 20, "{woven}");
    }
}
