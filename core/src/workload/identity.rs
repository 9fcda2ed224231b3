//! Recognises the tasks of an edited file, so that each keeps its id.
//!
//! A task is known by its fingerprint, and tasks with the same fingerprint pair off in file order.
//! Computing every fingerprint would take time in proportion to the sweeps, so lines go first:
//!
//! 1. The lines of both versions are sorted by their hash, which brings equal lines together.
//! 2. Among the lines with one hash, an old and a new line with the same sweep pair off whole.
//! 3. From the first pair whose sweeps differ, the remaining lines with that hash are matched task
//!    by task. Where an [`Overlap`] tells which combination was which, that takes one bit for each
//!    task. Otherwise the old fingerprints are sorted. A task that the old version lacks is looked
//!    for among the retired ones.
//! 4. Every task that is left gets an id that no task has ever had.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::iter::Peekable;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3DefaultBuilder;

use super::Workload;
use super::id_map::{IdMap, IdRun};
use super::numbering::Numbering;
use super::overlap::{Overlap, Overlaps};
use super::sweep::Sweep;
use super::weave::Weave;
use crate::format::fingerprint;
use crate::ids::{IdRange, Position, TaskId};

/// Each task is looked for in every old line with its hash. With more lines, sorting is quicker.
const MAX_SEARCHED_LINES: usize = 64;

/// A workload, with the [hash](super::TaskGroup::line_hash) of each of its lines.
pub struct Version<'a> {
    pub workload: &'a Workload,
    pub line_hashes: &'a [u64],
}

/// A task that succeeded and was then taken out of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Retired {
    pub fingerprint: u64,
    pub id: TaskId,
}

/// The tasks of one line.
#[derive(Clone, Copy)]
struct LineTasks<'a> {
    line_hash: u64,
    first: Position,
    sweep: &'a Sweep,
    sweep_hash: u64,
}

/// The ids of the `new` tasks. Those of tasks that the run has never had start at `next_id`.
pub fn recognise(
    old: &Version<'_>,
    new: &Version<'_>,
    retired: Vec<Retired>,
    next_id: TaskId,
) -> (Vec<IdRun>, Vec<Weave>) {
    let mut matcher = Matcher {
        old_ids: &old.workload.ids,
        retired: RetiredTasks::new(retired),
        overlaps: Overlaps::default(),
        numbering: Numbering::default(),
    };
    let mut old_lines = old.lines_by_hash().peekable();
    let mut new_lines = new.lines_by_hash().peekable();

    while let Some(&LineTasks { line_hash, .. }) = new_lines.peek() {
        while old_lines
            .next_if(|line| line.line_hash < line_hash)
            .is_some()
        {}
        let before = take_with_hash(&mut old_lines, line_hash);
        let now = take_with_hash(&mut new_lines, line_hash);

        let mut paired = 0;
        for (before, now) in before.iter().zip(&now) {
            if before.sweep_hash != now.sweep_hash {
                break;
            }
            matcher.pair_whole_lines(before, now);
            paired += 1;
        }
        matcher.pair_task_by_task(&before[paired..], &now[paired..]);
    }
    matcher
        .numbering
        .finish(new.workload.positions().end, next_id)
}

fn take_with_hash<'a>(
    lines: &mut Peekable<impl Iterator<Item = LineTasks<'a>>>,
    line_hash: u64,
) -> Vec<LineTasks<'a>> {
    let mut taken = Vec::new();
    while let Some(line) = lines.next_if(|line| line.line_hash == line_hash) {
        taken.push(line);
    }
    taken
}

impl<'a> Version<'a> {
    /// Lines with the same hash are in file order.
    fn lines_by_hash(&self) -> impl Iterator<Item = LineTasks<'a>> {
        let groups = &self.workload.groups;
        let sweep_hashes = self.sweep_hashes();
        let mut lines: Vec<u32> = (0..self.line_hashes.len() as u32).collect();
        lines.sort_unstable_by_key(|&line| (self.line_hashes[line as usize], line));

        lines.into_iter().map(move |line| {
            let index = groups.partition_point(|group| group.lines.end <= line);
            let group = &groups[index];
            let sweep = &group.spec.sweep;
            LineTasks {
                line_hash: self.line_hashes[line as usize],
                first: group.positions.start + (line - group.lines.start) * sweep.count(),
                sweep,
                sweep_hash: sweep_hashes[index],
            }
        })
    }

    /// One for each group. Many groups can share one large table, which is hashed only once.
    fn sweep_hashes(&self) -> Vec<u64> {
        let mut by_spec = HashMap::new();
        let mut hashes = Vec::new();
        for group in &self.workload.groups {
            let entry = by_spec.entry(Arc::as_ptr(&group.spec));
            hashes.push(*entry.or_insert_with(|| Xxh3DefaultBuilder.hash_one(&group.spec.sweep)));
        }
        hashes
    }
}

impl LineTasks<'_> {
    fn fingerprint(&self, combination: u32) -> u64 {
        fingerprint::of_task(self.line_hash, &self.sweep.variables(combination))
    }
}

struct Matcher<'a> {
    old_ids: &'a IdMap,
    retired: RetiredTasks,
    overlaps: Overlaps,
    numbering: Numbering,
}

impl Matcher<'_> {
    fn pair_whole_lines(&mut self, before: &LineTasks<'_>, now: &LineTasks<'_>) {
        self.numbering.begin_line(now.first);
        let positions = before.first..before.first + before.sweep.count();
        for ids in self.old_ids.ids_in_order(positions) {
            self.numbering.push(Some(ids.start), ids.size());
        }
    }

    fn pair_task_by_task(&mut self, before: &[LineTasks<'_>], now: &[LineTasks<'_>]) {
        if now.is_empty() || (before.is_empty() && self.retired.0.is_empty()) {
            return;
        }
        match self.overlaps_of(before, now) {
            Some(overlaps) => self.pair_by_overlap(before, now, &overlaps),
            None => self.pair_by_fingerprint(before, now),
        }
    }

    /// For each line of `now`, its overlap with each line of `before`.
    fn overlaps_of(
        &mut self,
        before: &[LineTasks<'_>],
        now: &[LineTasks<'_>],
    ) -> Option<Vec<Vec<Overlap>>> {
        if before.len() > MAX_SEARCHED_LINES {
            return None;
        }
        let mut overlaps = Vec::new();
        for line in now {
            let with = |old: &LineTasks<'_>| self.overlaps.between(old.sweep, line.sweep);
            overlaps.push(before.iter().map(with).collect::<Option<_>>()?);
        }
        Some(overlaps)
    }

    fn pair_by_overlap(
        &mut self,
        before: &[LineTasks<'_>],
        now: &[LineTasks<'_>],
        overlaps: &[Vec<Overlap>],
    ) {
        let mut taken: Vec<Taken> = before.iter().map(Taken::none_of).collect();
        for (line, overlaps) in now.iter().zip(overlaps) {
            self.numbering.begin_line(line.first);
            for combination in 0..line.sweep.count() {
                let mut candidates = before.iter().zip(overlaps).zip(&mut taken);
                let kept = candidates.find_map(|((old_line, overlap), taken)| {
                    let old = overlap.old_combination(combination)?;
                    taken.take(old).then_some(old_line.first + old)
                });
                self.settle(line, combination, kept);
            }
        }
    }

    fn pair_by_fingerprint(&mut self, before: &[LineTasks<'_>], now: &[LineTasks<'_>]) {
        // A task that has been taken has no position, which keeps the list sorted.
        let mut candidates: Vec<(u64, Option<Position>)> = Vec::new();
        for line in before {
            let task = |at| (line.fingerprint(at), Some(line.first + at));
            candidates.extend((0..line.sweep.count()).map(task));
        }
        candidates.sort_unstable();

        for line in now {
            self.numbering.begin_line(line.first);
            for combination in 0..line.sweep.count() {
                let fingerprint = line.fingerprint(combination);
                let first = candidates.partition_point(|&task| task <= (fingerprint, None));
                let kept = match candidates.get_mut(first) {
                    Some((found, position)) if *found == fingerprint => position.take(),
                    _ => None,
                };
                self.settle(line, combination, kept);
            }
        }
    }

    /// Gives a task the id of the old one that was `kept` at this position, or of a retired one.
    fn settle(&mut self, line: &LineTasks<'_>, combination: u32, kept: Option<Position>) {
        let id = match kept {
            Some(position) => Some(self.old_ids.id(position)),
            None if self.retired.0.is_empty() => None,
            None => self.retired.take(line.fingerprint(combination)),
        };
        self.numbering.push(id, 1);
    }
}

/// A bit for each combination of an old line: whether a new task has its id.
struct Taken(Vec<u8>);

impl Taken {
    fn none_of(line: &LineTasks<'_>) -> Self {
        Self(vec![0; line.sweep.count().div_ceil(8) as usize])
    }

    /// False if it had been taken before.
    fn take(&mut self, combination: u32) -> bool {
        let byte = &mut self.0[combination as usize / 8];
        let bit = 1 << (combination % 8);
        let was_free = *byte & bit == 0;
        *byte |= bit;
        was_free
    }
}

/// Sorted. A task that has been taken gets the id [`TAKEN`](Self::TAKEN), which keeps it so.
struct RetiredTasks(Vec<Retired>);

impl RetiredTasks {
    const TAKEN: TaskId = TaskId(0);

    fn new(mut tasks: Vec<Retired>) -> Self {
        tasks.sort_unstable();
        tasks.dedup();
        Self(tasks)
    }

    /// Takes the lowest id that has this fingerprint.
    fn take(&mut self, fingerprint: u64) -> Option<TaskId> {
        let taken = Retired {
            fingerprint,
            id: Self::TAKEN,
        };
        let first = self.0.partition_point(|&task| task <= taken);
        let task = self.0.get_mut(first)?;
        if task.fingerprint != fingerprint {
            return None;
        }
        Some(std::mem::replace(&mut task.id, Self::TAKEN))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::Variable;
    use crate::workload::group::{Group, Spec, Submission};
    use crate::workload::sweep::Dimension;
    use crate::workload::sweep::samples::{numbers, random_dimension, random_sweep};

    #[derive(Clone)]
    struct SweptLine {
        hash: u64,
        sweep: Sweep,
    }

    fn line(hash: u64, count: u32) -> SweptLine {
        SweptLine {
            hash,
            sweep: Sweep(vec![numbers("n", 0, count)]),
        }
    }

    fn workload(lines: &[SweptLine]) -> Workload {
        let mut submission = Submission::default();
        for (spec, line) in (0..).zip(lines) {
            submission.specs.push(Spec {
                sweep: line.sweep.clone(),
                ..Spec::default()
            });
            submission.groups.push(Group {
                name: None,
                line_number: 0,
                spec,
                lines: 1,
                after: Vec::new(),
                after_tasks: Vec::new(),
            });
        }
        submission.number_from(TaskId::FIRST);
        let mut workload = Workload::default();
        workload.append_file(submission);
        workload
    }

    fn ids_after_edit(old: &[SweptLine], new: &[SweptLine], retired: Vec<Retired>) -> Vec<IdRun> {
        let hashes = |lines: &[SweptLine]| lines.iter().map(|line| line.hash).collect::<Vec<_>>();
        let old = Version {
            workload: &workload(old),
            line_hashes: &hashes(old),
        };
        let new = Version {
            workload: &workload(new),
            line_hashes: &hashes(new),
        };
        recognise(&old, &new, retired, TaskId(1000)).0
    }

    /// Most sweeps are `model` with some dimensions changed or moved.
    fn random_lines(model: &Sweep, random: &mut fastrand::Rng) -> Vec<SweptLine> {
        let mut lines = Vec::new();
        for _ in 0..random.usize(..5) {
            let mut sweep = model.clone();
            for dimension in &mut sweep.0 {
                if random.bool() {
                    *dimension = random_dimension(dimension.names(), random);
                }
            }
            match random.u8(..8) {
                0 => sweep = random_sweep(random),
                1 => random.shuffle(&mut sweep.0),
                _ => {}
            }
            let hash = random.u64(..3);
            lines.push(SweptLine { hash, sweep });
        }
        lines
    }

    /// Each task's line hash and variables.
    fn tasks(lines: &[SweptLine]) -> Vec<(u64, Vec<Variable>)> {
        let mut tasks = Vec::new();
        for line in lines {
            for combination in 0..line.sweep.count() {
                let mut variables = line.sweep.variables(combination);
                variables.sort();
                tasks.push((line.hash, variables));
            }
        }
        tasks
    }

    #[test]
    fn every_task_keeps_its_id_by_content_and_place_among_twins() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let model = random_sweep(&mut random);
            let old = random_lines(&model, &mut random);
            let new = random_lines(&model, &mut random);

            let mut unmatched: Vec<_> = tasks(&old).into_iter().zip(1..).collect();
            let mut unused = 1000..;
            let mut expected: Vec<u32> = Vec::new();
            for task in tasks(&new) {
                expected.push(
                    match unmatched.iter().position(|(other, _)| *other == task) {
                        Some(index) => unmatched.remove(index).1,
                        None => unused.next().unwrap(),
                    },
                );
            }

            let runs = ids_after_edit(&old, &new, Vec::new());
            let found: Vec<u32> = runs
                .iter()
                .flat_map(|run| run.id.0..run.id.0 + run.length)
                .collect();
            assert_eq!(found, expected, "seed {seed}");
        }
    }

    #[test]
    fn an_untouched_sweep_is_not_expanded() {
        let large = line(1, 99_000_000);
        let runs = ids_after_edit(
            std::slice::from_ref(&large),
            &[line(2, 1), large.clone()],
            Vec::new(),
        );
        assert_eq!(
            runs[1],
            IdRun {
                position: Position(1),
                id: TaskId(1),
                length: 99_000_000
            }
        );
    }

    #[test]
    fn a_new_value_in_the_inner_list_takes_no_entry_for_each_outer_one() {
        let swept = |values: &[&str]| {
            let sweep = Sweep(vec![
                numbers("n", 0, 20_000),
                Dimension::list("x".into(), values),
            ]);
            workload(&[SweptLine { hash: 1, sweep }])
        };
        let old = Version {
            workload: &swept(&["a", "b", "c"]),
            line_hashes: &[1],
        };
        let new = Version {
            workload: &swept(&["a", "new", "b", "newer", "c"]),
            line_hashes: &[1],
        };
        let (runs, weaves) = recognise(&old, &new, Vec::new(), TaskId(60_001));
        assert!(runs.len() < 100 && weaves.len() == 1, "{}", runs.len());

        let mut ids = IdMap::default();
        ids.append(Position(0), &runs, &weaves);
        let found = Vec::from_iter((50_000..50_005).map(|at| ids.id(Position(at)).0));
        assert_eq!(found, [30_001, 80_001, 30_002, 80_002, 30_003]);
    }

    #[test]
    fn a_task_that_is_put_back_gets_its_old_id() {
        let retired = Retired {
            fingerprint: fingerprint::of_task(5, &[("n".into(), "0".into())]),
            id: TaskId(42),
        };
        let runs = ids_after_edit(&[], &[line(5, 1), line(5, 1)], vec![retired]);
        assert_eq!(
            runs.iter().map(|run| run.id.0).collect::<Vec<_>>(),
            [42, 1000]
        );
    }
}
