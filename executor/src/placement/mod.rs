//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Decides which CPUs, GPUs and memory each task gets.
//!
//! The node's CPUs are a row of *units*, under a tree of *domains*: cores, caches, NUMA nodes and
//! sockets (`cpu_units`). A task gets its units from the smallest domain that has enough free ones,
//! and a GPU task from the smallest such domain around its GPUs (`choice`). The [`Placer`] keeps
//! account of what is taken, and applies the task's affinity:
//!
//! - `near` and `none` take the best choice there is now.
//! - `strict` waits for a choice as good as an idle node would offer, with its memory beside it.
//!
//! A task that has to wait adds its need to a [`Reservation`], which the tasks behind it must leave
//! alone. So smaller tasks fill in, and cannot starve it.

mod cpu_units;

mod gpus;
mod memory;

mod choice;

use std::collections::HashMap;

use fixedbitset::FixedBitSet;
use hqt_core::task::{Affinity, Gpus, Place, Resources};

use self::choice::{Choice, Quality, choose};
use self::cpu_units::{CpuUnits, DomainId};
use self::gpus::GpuLoads;
use self::memory::{Charge, NumaMemory};
use crate::topology::layout::Layout;
use crate::topology::share::Share;

/// What a running task holds. Give it back with [`Placer::release`].
#[derive(Debug, Default)]
pub struct Placement {
    pub place: Place,
    /// Those of its ranks, if it has any. Then `place` is all of theirs together.
    ranks: Vec<Placement>,
    need: Resources,
    units: Vec<usize>,
    gpus: Vec<usize>,
    charges: Vec<Charge>,
}

impl Placement {
    pub fn rank_places(&self) -> impl Iterator<Item = &Place> {
        self.ranks.iter().map(|rank| &rank.place)
    }
}

/// What is kept back for the tasks that wait further ahead in the queue.
#[derive(Clone, Debug, Default)]
pub struct Reservation {
    amount: Resources,
    /// The domains that strict tasks are waiting for.
    domains: Vec<DomainId>,
}

pub struct Placer {
    units: CpuUnits,
    free_units: FixedBitSet,
    gpus: GpuLoads,
    memory: NumaMemory,
    capacity: Resources,
    available: Resources,
    /// The best quality that a task of so many CPUs and GPUs could get on the idle node.
    ideals: HashMap<(u32, Gpus), Option<Quality>>,
}

impl Placer {
    pub fn new(layout: &Layout, share: &Share) -> Self {
        let units = CpuUnits::new(layout, share);
        let mut capacity = share.capacity();
        capacity.cpus = capacity.cpus.min(units.count() as u32);
        Self {
            free_units: units.all(),
            gpus: GpuLoads::new(&share.gpus, &units),
            memory: NumaMemory::new(layout, &units),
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
        let mut open = self.free_units.clone();
        for &domain in &reserved.domains {
            open.remove_range(self.units.range(domain));
        }

        if affinity == Affinity::Strict {
            return self.place_strictly(need, open);
        }
        let choice = choose(&self.units, &self.gpus, need, &open)?;
        Some(self.take(need, choice, Vec::new()))
    }

    /// As [`Self::place`], for all of `count` ranks that each have this `need`, or for none.
    pub fn place_ranks(
        &mut self,
        need: &Resources,
        count: u32,
        affinity: Affinity,
        reserved: &Reservation,
    ) -> Option<Placement> {
        if !self
            .available
            .minus(&reserved.amount)
            .covers(&need.times(count))
        {
            return None;
        }
        // Not every rank can have the best place, and an idle node will get no better.
        let is_idle = self.available == self.capacity;
        let mut whole = Placement::default();
        for _ in 0..count {
            let mut rank = self.place(need, affinity, reserved);
            if is_idle && rank.is_none() {
                rank = self.place(need, Affinity::Near, reserved);
            }
            let Some(rank) = rank else {
                self.release(whole);
                return None;
            };
            whole.place.add(&rank.place);
            whole.ranks.push(rank);
        }
        Some(whole)
    }

    /// As [`Self::reserve`], for ranks.
    pub fn reserve_ranks(
        &mut self,
        need: &Resources,
        count: u32,
        affinity: Affinity,
        reserved: &mut Reservation,
    ) {
        if affinity == Affinity::Strict {
            reserved.amount = self.capacity;
            return;
        }
        for _ in 0..count {
            self.reserve(need, affinity, reserved);
        }
    }

    fn place_strictly(&mut self, need: &Resources, mut open: FixedBitSet) -> Option<Placement> {
        let ideal = self.ideal(need)?;
        loop {
            let choice = choose(&self.units, &self.gpus, need, &open)?;
            if choice.quality > ideal {
                return None;
            }
            if let Some(charges) = self.memory.charge(&choice.units, need.memory) {
                return Some(self.take(need, choice, charges));
            }

            // The memory beside these units is promised to other tasks, so look elsewhere.
            if choice.units.is_empty() {
                return None;
            }
            for &unit in &choice.units {
                open.remove(unit);
            }
        }
    }

    fn take(&mut self, need: &Resources, choice: Choice, charges: Vec<Charge>) -> Placement {
        for &unit in &choice.units {
            self.free_units.remove(unit);
        }
        self.gpus.take(&choice.gpus, need.gpus);
        self.memory.take(&charges);
        self.available = self.available.minus(need);

        let place = Place {
            cpus: self.units.cpus(&choice.units),
            gpus: self.gpus.ids(&choice.gpus),
            numa: self.memory.ids(&choice.units, &charges),
        };
        Placement {
            place,
            ranks: Vec::new(),
            need: *need,
            units: choice.units,
            gpus: choice.gpus,
            charges,
        }
    }

    pub fn release(&mut self, placement: Placement) {
        for rank in placement.ranks {
            self.release(rank);
        }
        for &unit in &placement.units {
            self.free_units.insert(unit);
        }
        self.gpus.give_back(&placement.gpus, placement.need.gpus);
        self.memory.give_back(&placement.charges);
        self.available = self.available.plus(&placement.need);
    }

    /// Adds to `reserved` what a task that could not be placed is waiting for.
    pub fn reserve(&mut self, need: &Resources, affinity: Affinity, reserved: &mut Reservation) {
        if need.gpus > Gpus::NONE {
            let gpus_were_reserved = reserved.amount.gpus > Gpus::NONE;
            reserved.amount.gpus = self.capacity.gpus;
            // A GPU may be busy for hours, and frees CPUs when it is done. No CPU idles until then.
            if gpus_were_reserved || self.gpus.candidates(need.gpus, &self.units).is_empty() {
                return;
            }
        }

        reserved.amount = reserved.amount.plus(&Resources {
            gpus: Gpus::NONE,
            ..*need
        });
        if affinity == Affinity::Strict
            && let Some(domain) = self.domain_to_wait_for(need)
        {
            reserved.domains.push(domain);
        }
    }

    /// Of the domains that would be ideal for a task, the one with the most free units.
    fn domain_to_wait_for(&mut self, need: &Resources) -> Option<DomainId> {
        let ideal_level = self.ideal(need)?.level;
        let candidates: Vec<DomainId> = if need.gpus == Gpus::NONE {
            self.units.domains().collect()
        } else {
            let sets = self.gpus.candidates(need.gpus, &self.units);
            sets.iter()
                .flat_map(|set| self.units.outwards(set.domain))
                .collect()
        };
        let is_ideal = |&domain: &DomainId| {
            self.units.level(domain) <= ideal_level
                && self.units.range(domain).len() >= need.cpus as usize
        };
        candidates
            .into_iter()
            .filter(is_ideal)
            .max_by_key(|&domain| self.units.count_in(domain, &self.free_units))
    }

    fn ideal(&mut self, need: &Resources) -> Option<Quality> {
        let on_idle_node = || {
            let choice = choose(&self.units, &self.gpus.all_idle(), need, &self.units.all())?;
            Some(choice.quality)
        };
        let size = (need.cpus, need.gpus);
        *self.ideals.entry(size).or_insert_with(on_idle_node)
    }
}

#[cfg(test)]
mod tests;
