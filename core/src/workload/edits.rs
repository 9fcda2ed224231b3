//! Which results an edit of the file puts in doubt, although their own tasks are unchanged.

use std::collections::HashMap;

use super::Workload;
use super::group::Wait;
use crate::ids::{IdRange, IdSet, TaskId};

/// The ids of each named group of several tasks.
pub type Members = HashMap<String, IdSet>;

pub fn members(workload: &Workload) -> Members {
    let groups = workload
        .group_ids()
        .iter()
        .zip(&workload.groups)
        .filter(|(_, group)| group.positions.size() > 1);
    groups
        .filter_map(|(id, group)| Some((group.name.clone()?, workload.ids_of(id).collect())))
        .collect()
}

/// The tasks of `now` that must run again, given the ids and the groups that there were `before`,
/// and the first id that no task has ever had.
pub fn outdated(now: &Workload, before: &IdSet, members: &Members, unused: TaskId) -> IdSet {
    let (present, mut outdated) = (now.all_ids(), IdSet::new());
    let has_shrunk = |ids: &IdSet| ids.iter().any(|ids| present.gaps(ids).next().is_some());
    // What was taken out for a while has kept its result, unless another task stood in for it and
    // may have written the same files, or its inputs may have been made again.
    let is_a_swap = has_shrunk(before);
    for (id, group) in now.group_ids().iter().zip(&now.groups) {
        if is_a_swap || !group.after.is_empty() {
            let known = now
                .ids_of(id)
                .map(|ids| ids.start..ids.end.min(unused))
                .filter(|ids| !ids.is_empty());
            outdated.extend(known.flat_map(|ids| before.gaps(&ids).collect::<Vec<_>>()));
        }
        let has_lost_an_input = group.after.iter().any(|&(wait, input)| {
            wait != Wait::Each
                && now.groups[input]
                    .name
                    .as_ref()
                    .and_then(|name| members.get(name))
                    .is_some_and(has_shrunk)
        });
        if has_lost_an_input {
            outdated.extend(now.ids_of(id));
        }
    }
    outdated
}
