//! The share's CPUs as a row of units, and the tree of domains over it.
//!
//! A unit is what Slurm counts as one CPU: a thread, or at some sites a core. CpuUnits are numbered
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

pub struct CpuUnits {
    /// Each unit's CPUs, and the core that it is on.
    units: Vec<(Vec<u32>, usize)>,
    /// The units of each core that has several.
    shared_cores: Vec<Range<usize>>,
    domains: Vec<Domain>,
}

fn encloses(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl CpuUnits {
    pub const ROOT: DomainId = 0;

    pub fn new(layout: &Layout, share: &Share) -> Self {
        let mut units = Vec::new();
        let mut first_unit = vec![0];
        for (core, threads) in layout.cores.iter().enumerate() {
            let ours: Vec<u32> = threads
                .iter()
                .copied()
                .filter(|cpu| share.cpus.contains(cpu))
                .collect();
            let per_unit = if share.by_core { ours.len().max(1) } else { 1 };
            units.extend(ours.chunks(per_unit).map(|cpus| (cpus.to_vec(), core)));
            first_unit.push(units.len());
        }
        let shared_cores = first_unit
            .windows(2)
            .map(|ends| ends[0]..ends[1])
            .filter(|core| core.len() > 1)
            .collect();

        let level = layout.domains.first().map_or(0, |machine| machine.level);
        let root = Domain {
            units: 0..units.len(),
            cores: 0..layout.cores.len(),
            level,
            parent: None,
            children: Vec::new(),
        };
        let mut domains = vec![root];
        for domain in layout.domains.iter().skip(1) {
            let (units, cores) = (
                first_unit[domain.cores.start]..first_unit[domain.cores.end],
                domain.cores.clone(),
            );
            if !units.is_empty() {
                let parent = domains
                    .iter()
                    .rposition(|outer| encloses(&outer.cores, &cores))
                    .unwrap_or(Self::ROOT);
                let id = domains.len();
                domains[parent].children.push(id);
                domains.push(Domain {
                    units,
                    cores,
                    level: domain.level,
                    parent: Some(parent),
                    children: Vec::new(),
                });
            }
        }
        Self {
            units,
            shared_cores,
            domains,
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

    pub fn level(&self, domain: DomainId) -> u32 {
        self.domains[domain].level
    }

    pub fn core(&self, unit: usize) -> usize {
        self.units[unit].1
    }

    pub fn cpus(&self, units: &[usize]) -> Vec<u32> {
        let mut cpus: Vec<u32> = units
            .iter()
            .flat_map(|&unit| &self.units[unit].0)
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
        self.domains
            .iter()
            .rposition(|domain| encloses(&domain.cores, cores))
            .unwrap_or(Self::ROOT)
    }

    pub fn common(&self, one: DomainId, other: DomainId) -> DomainId {
        let holds_other =
            |&domain: &DomainId| encloses(&self.domains[domain].cores, &self.domains[other].cores);
        self.outwards(one).find(holds_other).unwrap_or(Self::ROOT)
    }

    /// Those of `open` whose sibling threads are open too.
    pub fn on_idle_cores(&self, open: &FixedBitSet) -> FixedBitSet {
        let mut whole = open.clone();
        for core in &self.shared_cores {
            if !core.clone().all(|unit| open.contains(unit)) {
                core.clone().for_each(|unit| whole.remove(unit));
            }
        }
        whole
    }

    /// The smallest domain in `within` that has `count` of `usable`. Among equals it is the one in
    /// the fullest surroundings, which leaves the emptier ones to larger tasks.
    pub fn tightest(
        &self,
        within: DomainId,
        count: usize,
        usable: &FixedBitSet,
    ) -> Option<DomainId> {
        (usable.count_ones(self.range(within)) >= count).then(|| self.narrow(within, count, usable))
    }

    fn narrow(&self, domain: DomainId, count: usize, usable: &FixedBitSet) -> DomainId {
        let children = self.domains[domain]
            .children
            .iter()
            .map(|&child| (usable.count_ones(self.range(child)), child));
        let roomy = children.filter(|&(room, _)| room >= count);
        if count <= 1 {
            // Any child leads down to a single core, so only the fullest needs a look.
            return roomy
                .min()
                .map_or(domain, |(_, child)| self.narrow(child, count, usable));
        }
        let inner = roomy.map(|(room, child)| (room, self.narrow(child, count, usable)));
        inner
            .min_by_key(|&(room, inner)| (self.level(inner), room))
            .map_or(domain, |(_, inner)| inner)
    }

    /// Adds `count` of the `usable` units in `domain` to `chosen`, from as few of its parts as can be.
    pub fn gather(
        &self,
        domain: DomainId,
        mut count: usize,
        usable: &FixedBitSet,
        chosen: &mut Vec<usize>,
    ) {
        let usable_in = |domain: DomainId| self.range(domain).filter(|&unit| usable.contains(unit));
        let children = self.domains[domain].children.iter();
        let mut parts: Vec<(usize, DomainId)> = children
            .map(|&child| (usable.count_ones(self.range(child)), child))
            .collect();
        if parts.is_empty() {
            chosen.extend(usable_in(domain).take(count));
        }
        parts.sort_by_key(|&(room, _)| Reverse(room));
        for (index, &(room, part)) in parts.iter().enumerate() {
            if let Some(&(_, last)) = parts[index..]
                .iter()
                .take_while(|&&(room, _)| room >= count)
                .min()
            {
                return self.gather(self.narrow(last, count, usable), count, usable, chosen);
            }
            chosen.extend(usable_in(part));
            count -= room;
        }
    }
}
