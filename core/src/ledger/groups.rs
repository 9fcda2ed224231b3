//! How each group of a run stands.

use serde::{Deserialize, Serialize};

use super::{Counts, Ledger};
use crate::ids::{IdRange, TaskId};
use crate::workload::{TaskGroup, Workload};

const MAX_GROUPS: usize = 50;
/// In characters.
const MAX_NAME: usize = 60;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupSummary {
    pub name: Option<String>,
    pub first: TaskId,
    /// Those that are running count as waiting.
    pub tasks: Counts,
}

pub fn groups_of(workload: &Workload, ledger: &Ledger) -> Vec<GroupSummary> {
    if !(2..=MAX_GROUPS).contains(&workload.groups.len()) {
        return Vec::new();
    }
    // Such groups say only which tasks happened to be added together.
    if workload
        .groups
        .iter()
        .all(|it| it.added && it.name.is_none())
    {
        return Vec::new();
    }
    let summary = |id| {
        let group: &TaskGroup = &workload.groups[id];
        Some(GroupSummary {
            name: group
                .name
                .as_ref()
                .map(|name| name.chars().take(MAX_NAME).collect()),
            first: workload.ids_of(id).next()?.start,
            tasks: ledger.counts_of(workload.ids_of(id)).with_running(0),
        })
    };
    workload.group_ids().iter().filter_map(summary).collect()
}
