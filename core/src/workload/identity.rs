//! Recognises the tasks of an edited file, so that each keeps its id.
//!
//! Lines are matched whole where their sweeps are unchanged, and task by task only where they are
//! not. So the work grows with the number of lines and the size of the edit, not with the sweeps.

use std::collections::{HashMap, VecDeque};

use super::Workload;
use super::group::{Spec, digest};
use crate::ids::{Position, TaskId};
use crate::workload::id_map::IdRun;

/// A workload, with the [line_hash](Spec::line_hash) of each of its lines.
pub struct Version<'a> {
    pub workload: &'a Workload,
    pub line_hashes: &'a [u64],
}

/// A line's tasks.
#[derive(Clone, Copy)]
struct Block<'a> {
    line_hash: u64,
    first: Position,
    spec: &'a Spec,
    sweep: u64,
}

impl<'a> Version<'a> {
    /// Lines with the same line_hash are neighbours here, in file order.
    fn blocks(&self) -> impl Iterator<Item = Block<'a>> {
        let groups = &self.workload.groups;
        let mut digests = HashMap::new();
        let digest_of = |group: &'a super::TaskGroup| {
            *digests
                .entry(std::sync::Arc::as_ptr(&group.spec))
                .or_insert_with(|| digest(&group.spec.sweep))
        };
        let sweeps: Vec<u64> = groups.iter().map(digest_of).collect();
        let mut lines: Vec<u32> = (0..self.line_hashes.len() as u32).collect();
        lines.sort_unstable_by_key(|&line| (self.line_hashes[line as usize], line));
        lines.into_iter().map(move |line| {
            let index = groups.partition_point(|group| group.lines.end <= line);
            let group = &groups[index];
            let first =
                group.positions.start + (line - group.lines.start) * group.spec.sweep.count();
            Block {
                line_hash: self.line_hashes[line as usize],
                first,
                spec: &group.spec,
                sweep: sweeps[index],
            }
        })
    }
}

impl Block<'_> {
    fn tasks(self) -> impl Iterator<Item = (u64, Position)> {
        let sweep = &self.spec.sweep;
        (0..sweep.count()).map(move |combination| {
            (
                Spec::fingerprint(self.line_hash, &sweep.variables(combination)),
                self.first + combination,
            )
        })
    }
}

/// The ids of the `new` tasks. `retired` holds the fingerprints and ids of tasks that succeeded and
/// were then taken out of the file; new ids start at `next_id`.
pub fn recognise(
    old: &Version<'_>,
    new: &Version<'_>,
    mut retired: Vec<(u64, TaskId)>,
    next_id: TaskId,
) -> Vec<IdRun> {
    let mut known = Vec::new();
    let (mut old_blocks, mut new_blocks) = (old.blocks().peekable(), new.blocks().peekable());
    let mut unmatched = Vec::new();
    let mut candidates: HashMap<u64, VecDeque<TaskId>> = HashMap::new();
    retired.sort_unstable();
    retired.dedup();

    while let Some(&Block { line_hash, .. }) = new_blocks.peek() {
        while old_blocks
            .next_if(|block| block.line_hash < line_hash)
            .is_some()
        {}
        // Identical twins pair off in order, until the first difference between the two versions.
        while let (Some(before), Some(now)) = (old_blocks.peek(), new_blocks.peek())
            && (before.line_hash, now.line_hash, before.sweep) == (line_hash, line_hash, now.sweep)
        {
            let mut position = now.first;
            for ids in old
                .workload
                .ids
                .ids_in(before.first..before.first + before.spec.sweep.count())
            {
                known.push(IdRun {
                    position,
                    id: ids.start,
                    length: ids.end - ids.start,
                });
                position += ids.end - ids.start;
            }
            old_blocks.next();
            new_blocks.next();
        }
        unmatched.extend(std::iter::from_fn(|| {
            new_blocks.next_if(|block| block.line_hash == line_hash)
        }));
        candidates.clear();
        while let Some(block) =
            old_blocks.next_if(|block| block.line_hash == line_hash && !unmatched.is_empty())
        {
            block.tasks().for_each(|(fingerprint, position)| {
                candidates
                    .entry(fingerprint)
                    .or_default()
                    .push_back(old.workload.ids.id(position))
            });
        }
        let is_hopeless = candidates.is_empty() && retired.is_empty();
        for (fingerprint, position) in unmatched
            .drain(..)
            .filter(|_| !is_hopeless)
            .flat_map(Block::tasks)
        {
            let id = candidates
                .get_mut(&fingerprint)
                .and_then(VecDeque::pop_front)
                .or_else(|| revive(&mut retired, fingerprint));
            id.into_iter().for_each(|id| {
                IdRun {
                    position,
                    id,
                    length: 1,
                }
                .push_onto(&mut known)
            });
        }
    }
    with_new_ids(known, new.workload.positions().end, next_id)
}

/// Takes the first retired task with this fingerprint. Those that are taken have the id 0, which
/// keeps the list sorted.
fn revive(retired: &mut [(u64, TaskId)], fingerprint: u64) -> Option<TaskId> {
    let first = retired.partition_point(|&entry| entry <= (fingerprint, TaskId(0)));
    retired
        .get_mut(first)
        .filter(|(other, _)| *other == fingerprint)
        .map(|(_, id)| std::mem::take(id))
}

fn with_new_ids(mut known: Vec<IdRun>, end: Position, mut next_id: TaskId) -> Vec<IdRun> {
    known.sort_unstable_by_key(|run| run.position);
    known.push(IdRun {
        position: end,
        id: TaskId(0),
        length: 0,
    });
    let (mut runs, mut position) = (Vec::new(), Position(0));
    for run in known {
        IdRun {
            position,
            id: next_id,
            length: run.position - position,
        }
        .push_onto(&mut runs);
        next_id += run.position - position;
        run.push_onto(&mut runs);
        position = run.position + run.length;
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::super::group::{Group, Submission};
    use super::super::sweep::{Dimension, Sweep};
    use super::*;

    /// Each line is a line_hash, swept over a range of numbers.
    fn submission(lines: &[(u64, i64, u32)]) -> Submission {
        let spec = |&(_, first, count): &(u64, i64, u32)| Spec {
            sweep: Sweep(vec![Dimension::Numbers {
                name: "n".into(),
                first,
                step: 1,
                count,
                width: 0,
            }]),
            ..Spec::default()
        };
        let groups = (0..lines.len() as u32).map(|spec| Group {
            name: None,
            line_number: 0,
            spec,
            lines: 1,
            after: Vec::new(),
        });
        let mut submission = Submission {
            specs: lines.iter().map(spec).collect(),
            groups: groups.collect(),
            ..Submission::default()
        };
        submission.number_from(TaskId::FIRST);
        submission
    }

    fn ids_after_edit(
        old: &[(u64, i64, u32)],
        new: &[(u64, i64, u32)],
        retired: Vec<(u64, TaskId)>,
    ) -> Vec<IdRun> {
        let load = |lines: &[(u64, i64, u32)]| {
            let mut workload = Workload::default();
            workload.append(submission(lines), false);
            (
                workload,
                lines.iter().map(|line| line.0).collect::<Vec<u64>>(),
            )
        };
        let (old, new) = (load(old), load(new));
        recognise(
            &Version {
                workload: &old.0,
                line_hashes: &old.1,
            },
            &Version {
                workload: &new.0,
                line_hashes: &new.1,
            },
            retired,
            TaskId(1000),
        )
    }

    #[test]
    fn every_task_keeps_its_id_by_content_and_place_among_twins() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut lines = || {
                (0..random.usize(..7))
                    .map(|_| {
                        (
                            random.u64(..3),
                            random.i64(..3).rem_euclid(2),
                            random.u32(1..4),
                        )
                    })
                    .collect::<Vec<_>>()
            };
            let (old, new) = (lines(), lines());
            let tasks = |lines: &[(u64, i64, u32)]| -> Vec<_> {
                lines
                    .iter()
                    .flat_map(|&(line_hash, first, count)| {
                        (first..first + i64::from(count)).map(move |n| (line_hash, n))
                    })
                    .collect()
            };
            let (mut left, mut fresh) =
                (tasks(&old).into_iter().zip(1..).collect::<Vec<_>>(), 1000..);
            let mut take = |task| {
                left.iter()
                    .position(|(other, _)| *other == task)
                    .map(|index| left.remove(index).1)
                    .or_else(|| fresh.next())
            };
            let expected: Vec<u32> = tasks(&new).into_iter().filter_map(&mut take).collect();
            let found: Vec<u32> = ids_after_edit(&old, &new, Vec::new())
                .iter()
                .flat_map(|run| run.id.0..run.id.0 + run.length)
                .collect();
            assert_eq!(found, expected, "seed {seed}");
        }
    }

    #[test]
    fn an_untouched_sweep_is_not_expanded() {
        let runs = ids_after_edit(
            &[(1, 0, 99_000_000)],
            &[(2, 0, 1), (1, 0, 99_000_000)],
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
    fn a_task_that_is_put_back_gets_its_old_id() {
        let fingerprint = Spec::fingerprint(5, &[("n".into(), "0".into())]);
        let runs = ids_after_edit(
            &[],
            &[(5, 0, 1), (5, 0, 1)],
            vec![(fingerprint, TaskId(42))],
        );
        assert_eq!(
            runs.iter().map(|run| run.id.0).collect::<Vec<_>>(),
            [42, 1000]
        );
    }
}
