//! The share's CPUs as a row of units, and the tree of domains over it.
//!
//! A unit is what Slurm counts as one CPU: a thread, or at some sites a core. Units are numbered
//! so that each domain's are a range, which makes "how many are free here" a count of bits.

use std::cmp::Reverse;
use std::ops::Range;

use fixedbitset::FixedBitSet;

use crate::topology::layout::Layout;
use crate::topology::share::Share;

pub type DomainId = usize;

struct Domain {
    units: Range<usize>,
    cores: Range<usize>,
    level: u32,
    parent: Option<DomainId>,
    children: Vec<DomainId>,
}

struct Unit {
    cpus: Vec<u32>,
    core: usize,
}

pub struct CpuUnits {
    units: Vec<Unit>,
    /// The units of each core that has several.
    shared_cores: Vec<Range<usize>>,
    /// Each after the domains that enclose it.
    domains: Vec<Domain>,
}

/// A child of some domain, and how many usable units it has. Fuller children sort first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Child {
    usable: usize,
    domain: DomainId,
}

pub fn encloses(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// The layout's domains that have a unit in them. `first_unit` has each core's first unit, and then
/// the number of units.
fn domain_tree(layout: &Layout, first_unit: &[usize]) -> Vec<Domain> {
    let all_cores = 0..layout.cores.len();
    let units_of = |cores: &Range<usize>| first_unit[cores.start]..first_unit[cores.end];
    let mut domains = vec![Domain {
        units: units_of(&all_cores),
        cores: all_cores,
        level: layout.domains.first().map_or(0, |machine| machine.level),
        parent: None,
        children: Vec::new(),
    }];

    for domain in layout.domains.iter().skip(1) {
        let units = units_of(&domain.cores);
        if units.is_empty() {
            continue;
        }
        let id = domains.len();
        let parent = smallest_around(&domains, &domain.cores);
        domains[parent].children.push(id);
        domains.push(Domain {
            units,
            cores: domain.cores.clone(),
            level: domain.level,
            parent: Some(parent),
            children: Vec::new(),
        });
    }
    domains
}

fn smallest_around(domains: &[Domain], cores: &Range<usize>) -> DomainId {
    domains
        .iter()
        .rposition(|domain| encloses(&domain.cores, cores))
        .unwrap_or(CpuUnits::ROOT)
}

impl CpuUnits {
    pub const ROOT: DomainId = 0;

    pub fn new(layout: &Layout, share: &Share) -> Self {
        let mut units = Vec::new();
        let mut first_unit = vec![0];
        let mut shared_cores = Vec::new();
        for (core, threads) in layout.cores.iter().enumerate() {
            let mut ours = threads.clone();
            ours.retain(|cpu| share.cpus.contains(cpu));
            let threads_per_unit = if share.by_core { ours.len().max(1) } else { 1 };

            let first = units.len();
            for cpus in ours.chunks(threads_per_unit) {
                let cpus = cpus.to_vec();
                units.push(Unit { cpus, core });
            }
            if units.len() - first > 1 {
                shared_cores.push(first..units.len());
            }
            first_unit.push(units.len());
        }
        Self {
            units,
            shared_cores,
            domains: domain_tree(layout, &first_unit),
        }
    }

    pub fn count(&self) -> usize {
        self.units.len()
    }

    pub fn none(&self) -> FixedBitSet {
        FixedBitSet::with_capacity(self.count())
    }

    pub fn all(&self) -> FixedBitSet {
        self.members(Self::ROOT)
    }

    pub fn members(&self, domain: DomainId) -> FixedBitSet {
        let mut members = self.none();
        members.insert_range(self.range(domain));
        members
    }

    pub fn domains(&self) -> Range<DomainId> {
        0..self.domains.len()
    }

    pub fn range(&self, domain: DomainId) -> Range<usize> {
        self.domains[domain].units.clone()
    }

    /// How many of `set` are in `domain`.
    pub fn count_in(&self, domain: DomainId, set: &FixedBitSet) -> usize {
        set.count_ones(self.range(domain))
    }

    pub fn level(&self, domain: DomainId) -> u32 {
        self.domains[domain].level
    }

    pub fn core(&self, unit: usize) -> usize {
        self.units[unit].core
    }

    pub fn cpus(&self, units: &[usize]) -> Vec<u32> {
        let mut cpus: Vec<u32> = units
            .iter()
            .flat_map(|&unit| &self.units[unit].cpus)
            .copied()
            .collect();
        cpus.sort_unstable();
        cpus
    }

    /// `domain`, and then each one around it.
    pub fn outwards(&self, domain: DomainId) -> impl Iterator<Item = DomainId> {
        std::iter::successors(Some(domain), |&inner| self.domains[inner].parent)
    }

    /// The smallest domain with a unit in it that holds all of `cores`.
    pub fn around(&self, cores: &Range<usize>) -> DomainId {
        smallest_around(&self.domains, cores)
    }

    /// The smallest domain that holds both.
    pub fn common(&self, one: DomainId, other: DomainId) -> DomainId {
        let holds_other =
            |&domain: &DomainId| encloses(&self.domains[domain].cores, &self.domains[other].cores);
        self.outwards(one).find(holds_other).unwrap_or(Self::ROOT)
    }

    /// The units of `open` whose sibling threads are open too.
    pub fn on_idle_cores(&self, open: &FixedBitSet) -> FixedBitSet {
        let mut on_idle_cores = open.clone();
        for core in &self.shared_cores {
            if !core.clone().all(|unit| open.contains(unit)) {
                for unit in core.clone() {
                    on_idle_cores.remove(unit);
                }
            }
        }
        on_idle_cores
    }

    fn children(&self, parent: DomainId, usable: &FixedBitSet) -> impl Iterator<Item = Child> {
        let children = self.domains[parent].children.iter();
        children.map(|&domain| Child {
            usable: self.count_in(domain, usable),
            domain,
        })
    }

    /// The smallest domain in `within` that has `count` of `usable`. Among equals it is the one in
    /// the fullest surroundings, which leaves the emptier ones to larger tasks.
    pub fn tightest(
        &self,
        within: DomainId,
        count: usize,
        usable: &FixedBitSet,
    ) -> Option<DomainId> {
        if self.count_in(within, usable) < count {
            return None;
        }
        Some(self.narrow(within, count, usable))
    }

    /// As [`tightest`](Self::tightest), for a `domain` that is known to have enough.
    fn narrow(&self, domain: DomainId, count: usize, usable: &FixedBitSet) -> DomainId {
        let with_enough = self
            .children(domain, usable)
            .filter(|child| child.usable >= count);
        if count <= 1 {
            // Any child leads down to a single core, so only the fullest needs a look.
            return match with_enough.min() {
                Some(fullest) => self.narrow(fullest.domain, count, usable),
                None => domain,
            };
        }
        let best = with_enough
            .map(|child| (child, self.narrow(child.domain, count, usable)))
            .min_by_key(|&(child, narrowed)| (self.level(narrowed), child.usable));
        best.map_or(domain, |(_, narrowed)| narrowed)
    }

    /// Adds `count` of the `usable` units in `domain` to `chosen`, from as few of its children as
    /// can be. The emptiest children are taken whole, until one child has enough for the rest. The
    /// rest then comes from the fullest such child.
    pub fn gather(
        &self,
        domain: DomainId,
        mut count: usize,
        usable: &FixedBitSet,
        chosen: &mut Vec<usize>,
    ) {
        let usable_in = |domain: DomainId| self.range(domain).filter(|&unit| usable.contains(unit));
        let mut children: Vec<Child> = self.children(domain, usable).collect();
        if children.is_empty() {
            chosen.extend(usable_in(domain).take(count));
            return;
        }

        children.sort_by_key(|child| Reverse(child.usable));
        for (index, child) in children.iter().enumerate() {
            let with_enough = children[index..]
                .iter()
                .take_while(|child| child.usable >= count);
            if let Some(fullest) = with_enough.min() {
                let narrowed = self.narrow(fullest.domain, count, usable);
                self.gather(narrowed, count, usable, chosen);
                return;
            }
            chosen.extend(usable_in(child.domain));
            count -= child.usable;
        }
    }
}
