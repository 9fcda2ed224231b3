//! Decides which CPUs, GPUs and memory each task gets. Nothing here touches the machine.

mod cpu_units;

mod gpus;
mod memory;

use std::collections::HashMap;

use fixedbitset::FixedBitSet;
use hqt_core::task::{Affinity, Gpus, Place, Resources};

use self::cpu_units::{CpuUnits, DomainId};
use self::gpus::GpuPool;
use self::memory::{Charge, MemoryPool};
use crate::topology::layout::Layout;
use crate::topology::share::Share;

/// What a running task holds. Give it back with [`Placer::release`].
#[derive(Debug)]
pub struct Placement {
    pub place: Place,
    need: Resources,
    units: Vec<usize>,
    gpus: Vec<usize>,
    charges: Vec<Charge>,
}

/// What is kept back for tasks that are waiting ahead, so that those behind cannot starve them.
#[derive(Clone, Debug, Default)]
pub struct Reservation {
    amount: Resources,
    domains: Vec<DomainId>,
}

/// CpuUnits and GPUs that would do for a task, and how good they are.
struct Choice {
    units: Vec<usize>,
    gpus: Vec<usize>,
    quality: Quality,
}

/// Less is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Quality {
    /// The level of the smallest domain that holds the task's CPUs and GPUs.
    level: u32,
    shares_cores: bool,
}

pub struct Placer {
    units: CpuUnits,
    free: FixedBitSet,
    gpus: GpuPool,
    memory: MemoryPool,
    capacity: Resources,
    available: Resources,
    /// The best that each size of task could get with nothing else running.
    ideals: HashMap<(u32, Gpus), Option<Quality>>,
}

impl Placer {
    pub fn new(layout: &Layout, share: &Share) -> Self {
        let units = CpuUnits::new(layout, share);
        let mut capacity = share.capacity();
        capacity.cpus = capacity.cpus.min(units.count() as u32);
        Self {
            free: units.all(),
            gpus: GpuPool::new(&share.gpus, &units),
            memory: MemoryPool::new(layout, &units),
            units,
            capacity,
            available: capacity,
            ideals: HashMap::new(),
        }
    }

    pub fn capacity(&self) -> Resources {
        self.capacity
    }

    /// Places a task without touching what is `reserved`, or returns `None` if it has to wait.
    pub fn place(
        &mut self,
        need: &Resources,
        affinity: Affinity,
        reserved: &Reservation,
    ) -> Option<Placement> {
        if !self.available.minus(&reserved.amount).covers(need) {
            return None;
        }
        let mut open = self.free.clone();
        for &domain in &reserved.domains {
            open.remove_range(self.units.range(domain));
        }
        let (choice, charges) = match affinity {
            Affinity::Strict => self.choose_strictly(need, open)?,
            Affinity::Near | Affinity::None => {
                (choose(&self.units, &self.gpus, need, &open)?, Vec::new())
            }
        };

        choice.units.iter().for_each(|&unit| self.free.remove(unit));
        self.gpus.take(&choice.gpus, need.gpus);
        self.memory.take(&charges);
        self.available = self.available.minus(need);
        let place = Place {
            cpus: self.units.cpus(&choice.units),
            gpus: self.gpus.ids(&choice.gpus),
            numa: self.memory.ids(&choice.units, &charges),
        };
        Some(Placement {
            place,
            need: *need,
            units: choice.units,
            gpus: choice.gpus,
            charges,
        })
    }

    pub fn release(&mut self, placement: Placement) {
        placement
            .units
            .iter()
            .for_each(|&unit| self.free.insert(unit));
        self.gpus.give_back(&placement.gpus, placement.need.gpus);
        self.memory.give_back(&placement.charges);
        self.available = self.available.plus(&placement.need);
    }

    /// Adds to `reserved` what a task that could not be placed is waiting for.
    pub fn reserve(&mut self, need: &Resources, affinity: Affinity, reserved: &mut Reservation) {
        if need.gpus > Gpus::NONE {
            let gpus_were_reserved = reserved.amount.gpus > Gpus::NONE;
            reserved.amount.gpus = self.capacity.gpus;
            // A GPU may be hours away, and comes with CPUs of its own: keep none idle until then.
            if gpus_were_reserved || self.gpus.candidates(need.gpus, &self.units).is_empty() {
                return;
            }
        }
        reserved.amount = reserved.amount.plus(&Resources {
            gpus: Gpus::NONE,
            ..*need
        });
        if affinity == Affinity::Strict {
            reserved.domains.extend(self.domain_to_wait_for(need));
        }
    }

    /// Of the domains that would be ideal for a task, the one that is closest to being free.
    fn domain_to_wait_for(&mut self, need: &Resources) -> Option<DomainId> {
        let level = self.ideal(need)?.level;
        let candidates: Vec<DomainId> = if need.gpus == Gpus::NONE {
            self.units.domains().collect()
        } else {
            let sets = self.gpus.candidates(need.gpus, &self.units);
            sets.iter()
                .flat_map(|set| self.units.outwards(set.domain))
                .collect()
        };
        let is_ideal = |domain: &DomainId| {
            self.units.level(*domain) <= level
                && self.units.range(*domain).len() >= need.cpus as usize
        };
        candidates
            .into_iter()
            .filter(is_ideal)
            .max_by_key(|&domain| self.free.count_ones(self.units.range(domain)))
    }

    fn ideal(&mut self, need: &Resources) -> Option<Quality> {
        *self
            .ideals
            .entry((need.cpus, need.gpus))
            .or_insert_with(|| {
                choose(&self.units, &self.gpus.all_idle(), need, &self.units.all())
                    .map(|choice| choice.quality)
            })
    }

    fn choose_strictly(
        &mut self,
        need: &Resources,
        mut open: FixedBitSet,
    ) -> Option<(Choice, Vec<Charge>)> {
        let ideal = self.ideal(need)?;
        loop {
            let choice = choose(&self.units, &self.gpus, need, &open)
                .filter(|choice| choice.quality <= ideal)?;
            if let Some(charges) = self.memory.charge(&choice.units, need.memory) {
                return Some((choice, charges));
            }
            // The memory beside these units is spoken for, so look elsewhere.
            choice.units.first()?;
            choice.units.iter().for_each(|&unit| open.remove(unit));
        }
    }
}

fn choose(
    units: &CpuUnits,
    gpus: &GpuPool,
    need: &Resources,
    open: &FixedBitSet,
) -> Option<Choice> {
    if need.gpus == Gpus::NONE {
        choose_cpus(
            units,
            need.cpus as usize,
            open,
            &gpus.beside_idle(&[], units),
        )
    } else {
        choose_with_gpus(units, gpus, need, open)
    }
}

/// Whole cores before shared ones, then the smallest domain, then away from idle GPUs.
fn choose_cpus(
    units: &CpuUnits,
    count: usize,
    open: &FixedBitSet,
    beside_gpus: &FixedBitSet,
) -> Option<Choice> {
    let whole = units.on_idle_cores(open);
    let shares_cores = whole.count_ones(..) < count;
    let usable = if shares_cores { open } else { &whole };
    let mut best = (units.tightest(CpuUnits::ROOT, count, usable)?, usable);
    let mut aside = usable.clone();
    aside.difference_with(beside_gpus);
    if aside != *usable
        && let Some(domain) = units.tightest(CpuUnits::ROOT, count, &aside)
        && units.level(domain) <= units.level(best.0)
    {
        best = (domain, &aside);
    }
    let mut chosen = Vec::with_capacity(count);
    units.gather(best.0, count, best.1, &mut chosen);
    let quality = Quality {
        level: units.level(best.0),
        shares_cores: shares_cores && count > 1,
    };
    Some(Choice {
        units: chosen,
        gpus: Vec::new(),
        quality,
    })
}

/// The GPUs that have enough CPUs closest by, and those CPUs from the inside out.
fn choose_with_gpus(
    units: &CpuUnits,
    gpus: &GpuPool,
    need: &Resources,
    open: &FixedBitSet,
) -> Option<Choice> {
    let count = need.cpus as usize;
    let whole = units.on_idle_cores(open);
    let rated = gpus
        .candidates(need.gpus, units)
        .into_iter()
        .filter_map(|set| {
            let reach = units
                .outwards(set.domain)
                .find(|&domain| open.count_ones(units.range(domain)) >= count)?;
            let shares_cores = count > 1 && whole.count_ones(units.range(reach)) < count;
            Some((
                Quality {
                    level: units.level(reach),
                    shares_cores,
                },
                reach,
                set,
            ))
        });
    let (quality, reach, set) = rated.min_by_key(|(quality, _, set)| (*quality, set.looseness))?;

    let wanted_by_others = gpus.beside_idle(&set.gpus, units);
    let around = units
        .outwards(set.domain)
        .take_while(|&domain| units.level(domain) <= units.level(reach));
    let rings = [gpus.beside(&set.gpus, units)]
        .into_iter()
        .chain(around.map(|domain| units.members(domain)));
    let mut chosen = Vec::with_capacity(count);
    for ring in rings {
        for (pool, spare_others) in [(&whole, true), (&whole, false), (open, true), (open, false)] {
            if chosen.len() == count {
                break;
            }
            let mut usable = ring.clone();
            usable.intersect_with(pool);
            if spare_others {
                usable.difference_with(&wanted_by_others);
            }
            chosen.iter().for_each(|&unit| usable.remove(unit));
            let wanted = usable.count_ones(..).min(count - chosen.len());
            if let Some(domain) = units.tightest(reach, wanted, &usable) {
                units.gather(domain, wanted, &usable, &mut chosen);
            }
        }
        if chosen.len() == count {
            break;
        }
    }
    Some(Choice {
        units: chosen,
        gpus: set.gpus,
        quality,
    })
}

#[cfg(test)]
mod tests;
