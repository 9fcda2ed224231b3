//! Recognises the tasks of an edited file, so that each keeps its id.
//!
//! A task is known by its fingerprint, and tasks with the same fingerprint pair off in file order.
//! Computing every fingerprint would take time in proportion to the sweeps, so lines go first:
//!
//! 1. The lines of both versions are sorted by their hash, which brings equal lines together.
//! 2. Among the lines with one hash, an old and a new line with the same sweep pair off whole.
//! 3. From the first pair whose sweeps differ, the remaining lines with that hash are matched task
//!    by task. A task that the old version lacks is looked for among the retired ones.
//! 4. Every task that is left gets an id that no task has ever had.

use std::collections::{HashMap, VecDeque};
use std::hash::BuildHasher;
use std::iter::Peekable;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3DefaultBuilder;

use super::Workload;
use super::id_map::{IdMap, IdRun};
use super::sweep::Sweep;
use crate::format::fingerprint;
use crate::ids::{IdRange, Position, TaskId};

/// A workload, with the [hash](super::group::Spec::line_hash) of each of its lines.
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
) -> Vec<IdRun> {
    let mut matcher = Matcher {
        old_ids: &old.workload.ids,
        retired: RetiredTasks::new(retired),
        known: Vec::new(),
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
    with_new_ids(matcher.known, new.workload.positions().end, next_id)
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
    /// Each task's position and fingerprint.
    fn tasks(&self) -> impl Iterator<Item = (Position, u64)> {
        (0..self.sweep.count()).map(|combination| {
            let swept = self.sweep.variables(combination);
            (
                self.first + combination,
                fingerprint::of_task(self.line_hash, &swept),
            )
        })
    }
}

struct Matcher<'a> {
    old_ids: &'a IdMap,
    retired: RetiredTasks,
    /// The new tasks that have been recognised so far, in no order.
    known: Vec<IdRun>,
}

impl Matcher<'_> {
    fn pair_whole_lines(&mut self, before: &LineTasks<'_>, now: &LineTasks<'_>) {
        let mut position = now.first;
        for ids in self
            .old_ids
            .ids_in(before.first..before.first + before.sweep.count())
        {
            self.known.push(IdRun {
                position,
                id: ids.start,
                length: ids.size(),
            });
            position += ids.size();
        }
    }

    fn pair_task_by_task(&mut self, before: &[LineTasks<'_>], now: &[LineTasks<'_>]) {
        if now.is_empty() || (before.is_empty() && self.retired.0.is_empty()) {
            return;
        }
        let mut candidates: HashMap<u64, VecDeque<TaskId>> = HashMap::new();
        for (position, fingerprint) in before.iter().flat_map(LineTasks::tasks) {
            candidates
                .entry(fingerprint)
                .or_default()
                .push_back(self.old_ids.id(position));
        }

        for (position, fingerprint) in now.iter().flat_map(LineTasks::tasks) {
            let kept = candidates
                .get_mut(&fingerprint)
                .and_then(VecDeque::pop_front);
            if let Some(id) = kept.or_else(|| self.retired.take(fingerprint)) {
                IdRun {
                    position,
                    id,
                    length: 1,
                }
                .push_onto(&mut self.known);
            }
        }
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

/// Fills the gaps that `known` leaves below the position `end` with ids from `next_id` on.
fn with_new_ids(mut known: Vec<IdRun>, end: Position, mut next_id: TaskId) -> Vec<IdRun> {
    known.sort_unstable_by_key(|run| run.position);

    let mut runs = Vec::new();
    let mut position = Position(0);
    for run in known {
        let gap = run.position - position;
        IdRun {
            position,
            id: next_id,
            length: gap,
        }
        .push_onto(&mut runs);
        next_id += gap;
        run.push_onto(&mut runs);
        position = run.position + run.length;
    }
    IdRun {
        position,
        id: next_id,
        length: end - position,
    }
    .push_onto(&mut runs);
    runs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::group::{Group, Spec, Submission};
    use crate::workload::sweep::Dimension;

    /// A line with this hash, swept over `count` numbers from `first`.
    #[derive(Clone, Copy)]
    struct SweptLine {
        hash: u64,
        first: i64,
        count: u32,
    }

    fn line(hash: u64, count: u32) -> SweptLine {
        SweptLine {
            hash,
            first: 0,
            count,
        }
    }

    fn workload(lines: &[SweptLine]) -> Workload {
        let mut submission = Submission::default();
        for (spec, line) in (0..).zip(lines) {
            let numbers = Dimension::Numbers {
                name: "n".into(),
                first: line.first,
                step: 1,
                count: line.count,
                width: 0,
            };
            submission.specs.push(Spec {
                sweep: Sweep(vec![numbers]),
                ..Spec::default()
            });
            submission.groups.push(Group {
                name: None,
                line_number: 0,
                spec,
                lines: 1,
                after: Vec::new(),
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
        recognise(&old, &new, retired, TaskId(1000))
    }

    fn random_lines(random: &mut fastrand::Rng) -> Vec<SweptLine> {
        let count = random.usize(..7);
        let line = |_| SweptLine {
            hash: random.u64(..3),
            first: random.i64(0..2),
            count: random.u32(1..4),
        };
        (0..count).map(line).collect()
    }

    /// Each task's line hash and number.
    fn tasks(lines: &[SweptLine]) -> Vec<(u64, i64)> {
        let mut tasks = Vec::new();
        for line in lines {
            tasks.extend((0..line.count).map(|row| (line.hash, line.first + i64::from(row))));
        }
        tasks
    }

    #[test]
    fn every_task_keeps_its_id_by_content_and_place_among_twins() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let old = random_lines(&mut random);
            let new = random_lines(&mut random);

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
        let runs = ids_after_edit(&[large], &[line(2, 1), large], Vec::new());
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
