//! Finds the tasks that no node of the run could ever run.

use std::collections::BTreeMap;

use hqt_core::ids::{GroupId, IdSet};
use rangemap::RangeSet;

use super::fit::{self, Supply};
use super::licences::{self, Limits};
use super::tasks::Tasks;

/// The tasks of `group` that none of `nodes` can run, by their cause of failure.
pub fn of_group(
    group: GroupId,
    tasks: &Tasks,
    limits: &Limits,
    nodes: &[Supply],
) -> BTreeMap<String, IdSet> {
    let workload = tasks.workload();
    let spec = &workload.groups[group].spec;
    let all = |cause: String| BTreeMap::from([(cause, workload.ids_of(group).collect())]);
    // The run may have been continued with smaller limits since the group was added.
    if let Err(error) = licences::check(spec, limits) {
        return all(error.to_string());
    }
    let mut demand = tasks.ready().class_of(group).demand;
    demand.resources = spec.largest_need();
    match fit::check(&demand, nodes) {
        Ok(()) => return BTreeMap::new(),
        Err(misfit) if demand.resources == spec.profile.need => return all(misfit.to_string()),
        Err(_) => {}
    }

    let mut misfits: BTreeMap<String, RangeSet<u32>> = BTreeMap::new();
    for combination in 0..spec.sweep.count() {
        demand.resources = spec.need_of(combination);
        if let Err(misfit) = fit::check(&demand, nodes) {
            misfits
                .entry(misfit.to_string())
                .or_default()
                .insert(combination..combination + 1);
        }
    }
    let with_ids = |(cause, combinations)| (cause, workload.ids_with(group, &combinations));
    misfits.into_iter().map(with_ids).collect()
}
