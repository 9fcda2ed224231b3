//! Finds the tasks that no node of the run could ever run.

use std::collections::BTreeMap;
use std::time::Duration;

use hqt_core::ids::{GroupId, IdSet};
use hqt_core::size::Size;
use rangemap::RangeSet;

use super::fit::{self, Demand, Prospect, Supply};
use super::licences::{self, Limits};
use super::tasks::Tasks;

/// The tasks of `group` that none of `allocations` can run, by their cause of failure.
/// `nodes` has each kind of node in them.
pub fn of_group(
    group: GroupId,
    tasks: &Tasks,
    limits: &Limits,
    nodes: &[Supply],
    allocations: &[Vec<Supply>],
    prospect: Option<&Prospect>,
) -> BTreeMap<String, IdSet> {
    let workload = tasks.workload();
    let spec = &workload.groups[group].spec;
    let all = |cause: String| BTreeMap::from([(cause, workload.ids_of(group).collect())]);
    // The run may have been continued with smaller limits since the group was added.
    if let Err(error) = licences::check(spec, limits) {
        return all(error.to_string());
    }
    let time = tasks.ready().class_of(group).demand.time;
    let check = |size: Size| {
        if size.shape.is_plain() {
            fit::check(
                &Demand {
                    resources: size.each,
                    time,
                    limit: Duration::MAX,
                },
                nodes,
            )
        } else {
            fit::check_ranks(&size, time, allocations)
        }
    };
    let check = |size: Size| {
        check(size).map_err(|misfit| {
            let refusal = prospect.and_then(|it| it.refusal_of(&size));
            refusal.unwrap_or_else(|| misfit.to_string())
        })
    };
    match check(spec.largest_size()) {
        Ok(()) => return BTreeMap::new(),
        Err(misfit) if spec.largest_size() == spec.smallest_size() => {
            return all(misfit);
        }
        Err(_) => {}
    }

    let mut misfits: BTreeMap<String, RangeSet<u32>> = BTreeMap::new();
    for combination in 0..spec.sweep.count() {
        if let Err(misfit) = check(spec.size_of(combination)) {
            misfits
                .entry(misfit)
                .or_default()
                .insert(combination..combination + 1);
        }
    }
    let with_ids = |(cause, combinations)| (cause, workload.ids_with(group, &combinations));
    misfits.into_iter().map(with_ids).collect()
}
