//! Finds the tasks that no node of the run could ever run.

use std::collections::BTreeMap;
use std::time::Duration;

use hqt_core::ids::{GroupId, IdSet};
use hqt_core::size::Size;
use hqt_core::workload::Workload;
use hqt_core::workload::group::Spec;
use rangemap::RangeSet;

use super::fit::{self, Demand, Prospect, Supply};
use super::licences::{self, Limits};

/// All that the run has, or can get.
pub struct Offer<'a> {
    allocations: Vec<Vec<Supply>>,
    /// Each kind of node in them.
    nodes: Vec<Supply>,
    prospect: Option<&'a Prospect>,
}

impl<'a> Offer<'a> {
    /// `None` while nothing is known of any node.
    pub fn of(mut allocations: Vec<Vec<Supply>>, prospect: Option<&'a Prospect>) -> Option<Self> {
        allocations.extend(prospect.map(Prospect::supplies));
        let mut nodes = allocations.concat();
        nodes.dedup();
        (!nodes.is_empty()).then_some(Self {
            allocations,
            nodes,
            prospect,
        })
    }

    /// The error is the cause of failure of a task of `spec` that has this `size`.
    pub fn check(&self, spec: &Spec, size: Size) -> Result<(), String> {
        let time = spec.time_needed().unwrap_or_default();
        let fits = if size.shape.is_plain() {
            fit::check(
                &Demand {
                    resources: size.each,
                    time,
                    limit: Duration::MAX,
                },
                &self.nodes,
            )
        } else {
            fit::check_ranks(&size, time, &self.allocations)
        };
        fits.map_err(|misfit| {
            let refusal = self.prospect.and_then(|it| it.refusal_of(&size));
            refusal.unwrap_or_else(|| misfit.to_string())
        })
    }
}

/// The tasks of `group` that the `offer` cannot run, by their cause of failure.
pub fn of_group(
    group: GroupId,
    workload: &Workload,
    limits: &Limits,
    offer: &Offer<'_>,
) -> BTreeMap<String, IdSet> {
    let spec = &workload.groups[group].spec;
    let all = |cause: String| BTreeMap::from([(cause, workload.ids_of(group).collect())]);
    // The run may have been continued with smaller limits since the group was added.
    if let Err(error) = licences::check(spec, limits) {
        return all(error.to_string());
    }
    let check = |size| offer.check(spec, size);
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
