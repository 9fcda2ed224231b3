//! Which results an edit of the file puts in doubt, although their own tasks are unchanged.
//!
//! There are two cases.
//!
//! - A task *comes back*: it was taken out of the file, and is now put in again. It keeps its
//!   result, unless it depends on other tasks, which may have run again meanwhile, or the same edit
//!   removes a task, which may have stood in for it and written the same files.
//! - A group *loses a task*. A task that waits for the whole group has used that task's output, so
//!   it runs again.
//!
//! Tasks that depend on a task that is going to run are found later, by `ledger::reopen`.

use std::collections::HashMap;

use super::group::Wait;
use super::{TaskGroup, Workload};
use crate::ids::{GroupId, IdRange, IdSet, TaskId};

/// What has to be remembered of the workload before the edit.
pub struct Before {
    tasks: IdSet,
    /// The tasks of each named group that has several. A group that loses its only task has gained
    /// another, which is going to run.
    members: HashMap<String, IdSet>,
    /// No task with this id or a higher one has a result.
    first_unused: TaskId,
}

impl Before {
    pub fn new(workload: &Workload, first_unused: TaskId) -> Self {
        let mut members = HashMap::new();
        for id in workload.group_ids().iter() {
            let group = &workload.groups[id];
            if let Some(name) = &group.name
                && group.positions.size() > 1
            {
                members.insert(name.clone(), workload.ids_of(id).collect());
            }
        }
        Self {
            tasks: workload.all_ids(),
            members,
            first_unused,
        }
    }

    /// The tasks of the `edited` workload that must run again.
    pub fn outdated_in(&self, edited: &Workload) -> IdSet {
        let present = edited.all_ids();
        let removes_a_task = has_lost_some(&self.tasks, &present);

        let mut outdated = IdSet::new();
        for id in edited.group_ids().iter() {
            let group = &edited.groups[id];
            if self.has_lost_an_input(group, edited, &present) {
                outdated.extend(edited.ids_of(id));
            } else if removes_a_task || !group.after.is_empty() {
                outdated.extend(self.come_back_in(edited, id));
            }
        }
        outdated
    }

    /// The tasks of `group` whose ids are old, but which were not in the file before this edit.
    fn come_back_in(&self, edited: &Workload, group: GroupId) -> IdSet {
        let mut come_back = IdSet::new();
        for ids in edited.ids_of(group) {
            let used = ids.start..ids.end.min(self.first_unused);
            if !used.is_empty() {
                come_back.extend(self.tasks.gaps(&used));
            }
        }
        come_back
    }

    fn has_lost_an_input(&self, group: &TaskGroup, edited: &Workload, present: &IdSet) -> bool {
        let whole_inputs = group.after.iter().filter(|(wait, _)| *wait != Wait::Each);
        whole_inputs
            .filter_map(|&(_, input)| self.members.get(edited.groups[input].name.as_ref()?))
            .any(|members| has_lost_some(members, present))
    }
}

fn has_lost_some(tasks: &IdSet, present: &IdSet) -> bool {
    tasks.iter().any(|ids| present.gaps(ids).next().is_some())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::Position;
    use crate::workload::group::{Group, Spec, Submission};
    use crate::workload::id_map::IdRun;

    /// A group's name, its tasks' ids, and how it waits for the group `a`.
    type Sketch<'a> = (&'a str, &'a [u32], Option<Wait>);

    fn workload(groups: &[Sketch<'_>]) -> Workload {
        let mut submission = Submission {
            specs: vec![Spec::default()],
            ..Submission::default()
        };
        for &(name, ids, wait) in groups {
            let first = Position(submission.count());
            for (offset, &id) in (0..).zip(ids) {
                submission.ids.push(IdRun {
                    position: first + offset,
                    id: TaskId(id),
                    length: 1,
                });
            }
            submission.groups.push(Group {
                name: Some(name.to_owned()),
                line_number: 0,
                spec: 0,
                lines: ids.len() as u32,
                after: wait
                    .into_iter()
                    .map(|wait| (wait, "a".to_owned()))
                    .collect(),
                after_tasks: Vec::new(),
            });
        }
        let mut workload = Workload::default();
        workload.append_file(submission);
        workload
    }

    /// The ids below 10 have been used.
    fn outdated(before: &[Sketch<'_>], edited: &[Sketch<'_>]) -> Vec<u32> {
        let outdated = Before::new(&workload(before), TaskId(10)).outdated_in(&workload(edited));
        outdated
            .iter()
            .flat_map(|ids| ids.start.0..ids.end.0)
            .collect()
    }

    #[test]
    fn new_and_moved_tasks_put_nothing_in_doubt() {
        let waiter = ("b", &[3][..], Some(Wait::Success));
        assert_eq!(
            outdated(
                &[("a", &[1, 2], None), waiter],
                &[waiter, ("a", &[2, 10, 1], None)]
            ),
            [0; 0]
        );
    }

    #[test]
    fn a_task_that_waits_for_a_whole_group_runs_again_when_that_shrinks() {
        for (wait, expected) in [
            (Wait::Success, &[4][..]),
            (Wait::End, &[4]),
            (Wait::Each, &[]),
        ] {
            let waiter = ("b", &[4][..], Some(wait));
            assert_eq!(
                outdated(
                    &[("a", &[1, 2, 3], None), waiter],
                    &[("a", &[1, 2], None), waiter]
                ),
                expected
            );
        }
    }

    #[test]
    fn a_task_that_comes_back_keeps_its_result_unless_it_replaces_one_or_has_inputs() {
        let before = [("a", &[1][..], None)];
        assert_eq!(outdated(&before, &[("a", &[1, 2], None)]), [0; 0]);
        assert_eq!(outdated(&before, &[("a", &[2, 10], None)]), [2]);
        assert_eq!(
            outdated(&before, &[before[0], ("b", &[2], Some(Wait::End))]),
            [2]
        );
    }
}
