//! Chooses the best units and GPUs for one task among those that are open to it.
//!
//! A task without GPUs gets whole cores if there are enough, from the smallest domain that has them.
//! Among equally small domains, it keeps away from idle GPUs, whose tasks will want those CPUs.
//!
//! A GPU task gets the set of GPUs that has enough CPUs closest by. Its CPUs are then taken in
//! rings: first those next to its GPUs, then those of each enclosing domain.

use fixedbitset::FixedBitSet;
use hqt_core::task::{Gpus, Resources};

use super::cpu_units::{CpuUnits, DomainId};
use super::gpus::{GpuLoads, GpuSet};

/// Units and GPUs that would do for a task, and how good they are.
pub struct Choice {
    pub units: Vec<usize>,
    pub gpus: Vec<usize>,
    pub quality: Quality,
}

/// Less is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quality {
    /// The level of the smallest domain that holds the task's CPUs and GPUs.
    pub level: u32,
    /// The task has several CPUs, and other tasks run on sibling threads of some.
    shares_cores: bool,
}

pub fn choose(
    units: &CpuUnits,
    gpus: &GpuLoads,
    need: &Resources,
    open: &FixedBitSet,
) -> Option<Choice> {
    if need.gpus == Gpus::NONE {
        choose_without_gpus(units, gpus, need.cpus as usize, open)
    } else {
        choose_with_gpus(units, gpus, need, open)
    }
}

fn choose_without_gpus(
    units: &CpuUnits,
    gpus: &GpuLoads,
    count: usize,
    open: &FixedBitSet,
) -> Option<Choice> {
    let on_idle_cores = units.on_idle_cores(open);
    let lacks_idle_cores = on_idle_cores.count_ones(..) < count;
    let mut usable = if lacks_idle_cores {
        open
    } else {
        &on_idle_cores
    };
    let mut domain = units.tightest(CpuUnits::ROOT, count, usable)?;

    let mut away_from_gpus = usable.clone();
    away_from_gpus.difference_with(&gpus.units_beside_idle(&[], units));
    if away_from_gpus != *usable
        && let Some(other) = units.tightest(CpuUnits::ROOT, count, &away_from_gpus)
        && units.level(other) <= units.level(domain)
    {
        domain = other;
        usable = &away_from_gpus;
    }

    let mut chosen = Vec::with_capacity(count);
    units.gather(domain, count, usable, &mut chosen);
    Some(Choice {
        units: chosen,
        gpus: Vec::new(),
        quality: Quality {
            level: units.level(domain),
            shares_cores: lacks_idle_cores && count > 1,
        },
    })
}

/// A set of GPUs, with the smallest domain around it that has enough open units.
struct RatedSet {
    set: GpuSet,
    reach: DomainId,
    quality: Quality,
}

fn choose_with_gpus(
    units: &CpuUnits,
    gpus: &GpuLoads,
    need: &Resources,
    open: &FixedBitSet,
) -> Option<Choice> {
    let count = need.cpus as usize;
    let on_idle_cores = units.on_idle_cores(open);
    let rate = |set: GpuSet| {
        let reach = units
            .outwards(set.domain)
            .find(|&domain| units.count_in(domain, open) >= count)?;
        let quality = Quality {
            level: units.level(reach),
            shares_cores: count > 1 && units.count_in(reach, &on_idle_cores) < count,
        };
        Some(RatedSet {
            set,
            reach,
            quality,
        })
    };
    let best = gpus
        .candidates(need.gpus, units)
        .into_iter()
        .filter_map(rate)
        .min_by_key(|rated| (rated.quality, rated.set.looseness))?;

    // Within a ring, idle cores go before shared ones, and of each kind those go first that no
    // other GPU's task will want.
    let wanted_by_others = gpus.units_beside_idle(&best.set.gpus, units);
    let preferences = [
        without(&on_idle_cores, &wanted_by_others),
        on_idle_cores,
        without(open, &wanted_by_others),
        open.clone(),
    ];
    Some(Choice {
        units: gather_in_rings(units, gpus, &best, count, &preferences),
        gpus: best.set.gpus,
        quality: best.quality,
    })
}

fn without(units: &FixedBitSet, unwanted: &FixedBitSet) -> FixedBitSet {
    let mut rest = units.clone();
    rest.difference_with(unwanted);
    rest
}

/// Takes `count` units from the inside out, and within each ring in the order of `preferences`.
fn gather_in_rings(
    units: &CpuUnits,
    gpus: &GpuLoads,
    RatedSet { set, reach, .. }: &RatedSet,
    count: usize,
    preferences: &[FixedBitSet],
) -> Vec<usize> {
    let innermost = gpus.units_beside(&set.gpus, units);
    let enclosing = units
        .outwards(set.domain)
        .take_while(|&domain| units.level(domain) <= units.level(*reach))
        .map(|domain| units.members(domain));

    let mut chosen = Vec::with_capacity(count);
    for ring in std::iter::once(innermost).chain(enclosing) {
        for preferred in preferences {
            if chosen.len() == count {
                return chosen;
            }
            let mut usable = ring.clone();
            usable.intersect_with(preferred);
            for &unit in &chosen {
                usable.remove(unit);
            }
            let wanted = usable.count_ones(..).min(count - chosen.len());
            if let Some(domain) = units.tightest(*reach, wanted, &usable) {
                units.gather(domain, wanted, &usable, &mut chosen);
            }
        }
    }
    chosen
}
