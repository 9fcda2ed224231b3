//! How much of each GPU is free, and which GPUs go well together.

use fixedbitset::FixedBitSet;
use hqt_core::task::Gpus;

use super::cpu_units::{CpuUnits, DomainId};
use crate::topology::layout::Gpu;

#[derive(Clone)]
struct Device {
    id: String,
    /// The smallest domain of the share that it is attached to.
    home: DomainId,
    path: Vec<u64>,
    /// In thousandths.
    free: u32,
}

#[derive(Clone)]
pub struct GpuPool(Vec<Device>);

/// GPUs that one task could have now.
pub struct GpuSet {
    pub gpus: Vec<usize>,
    /// The smallest domain that they are all attached to.
    pub domain: DomainId,
    /// Less is better: the bridges between them, and then what would be left unused around them.
    pub looseness: (usize, u32),
}

impl GpuPool {
    pub fn new(gpus: &[Gpu], units: &CpuUnits) -> Self {
        let device = |gpu: &Gpu| Device {
            id: gpu.id.clone(),
            home: gpu
                .location
                .as_ref()
                .map_or(CpuUnits::ROOT, |location| units.around(&location.cores)),
            path: gpu
                .location
                .as_ref()
                .map(|location| location.path.clone())
                .unwrap_or_default(),
            free: Gpus::ONE.0,
        };
        Self(gpus.iter().map(device).collect())
    }

    /// The same GPUs with nothing running on them.
    pub fn all_idle(&self) -> Self {
        Self(
            self.0
                .iter()
                .map(|device| Device {
                    free: Gpus::ONE.0,
                    ..device.clone()
                })
                .collect(),
        )
    }

    pub fn ids(&self, gpus: &[usize]) -> Vec<String> {
        gpus.iter().map(|&gpu| self.0[gpu].id.clone()).collect()
    }

    pub fn take(&mut self, gpus: &[usize], need: Gpus) {
        gpus.iter()
            .for_each(|&gpu| self.0[gpu].free -= need.per_device());
    }

    pub fn give_back(&mut self, gpus: &[usize], need: Gpus) {
        gpus.iter()
            .for_each(|&gpu| self.0[gpu].free += need.per_device());
    }

    /// The units closest to any of `gpus`.
    pub fn beside(&self, gpus: &[usize], units: &CpuUnits) -> FixedBitSet {
        let mut beside = units.none();
        gpus.iter()
            .for_each(|&gpu| beside.insert_range(units.range(self.0[gpu].home)));
        beside
    }

    /// The units closest to a GPU that could take a task, less those closest to `except`.
    pub fn beside_idle(&self, except: &[usize], units: &CpuUnits) -> FixedBitSet {
        let mut beside = units.none();
        self.0
            .iter()
            .filter(|device| device.free > 0)
            .for_each(|device| beside.insert_range(units.range(device.home)));
        except
            .iter()
            .for_each(|&gpu| beside.remove_range(units.range(self.0[gpu].home)));
        beside
    }

    /// For each GPU with room for the task, that one and as many of its nearest neighbours as it takes.
    pub fn candidates(&self, need: Gpus, units: &CpuUnits) -> Vec<GpuSet> {
        let count = need.devices() as usize;
        let roomy: Vec<usize> = (0..self.0.len())
            .filter(|&gpu| self.0[gpu].free >= need.per_device())
            .collect();
        if roomy.len() < count {
            return Vec::new();
        }
        let around = |&seed: &usize| {
            let Device { home, free, .. } = self.0[seed];
            if count == 1 {
                return GpuSet {
                    gpus: vec![seed],
                    domain: home,
                    looseness: (0, free),
                };
            }
            let mut gpus = roomy.clone();
            gpus.sort_by_key(|&gpu| {
                (
                    gpu != seed,
                    units.level(units.common(home, self.0[gpu].home)),
                    self.hops(seed, gpu),
                )
            });
            gpus.truncate(count);
            gpus.sort_unstable();
            let domain = gpus
                .iter()
                .fold(home, |domain, &gpu| units.common(domain, self.0[gpu].home));
            let hops = gpus.iter().map(|&gpu| self.hops(seed, gpu)).sum();
            let neighbours = roomy
                .iter()
                .filter(|&&gpu| units.common(domain, self.0[gpu].home) == domain)
                .count();
            GpuSet {
                gpus,
                domain,
                looseness: (hops, neighbours as u32),
            }
        };
        roomy.iter().map(around).collect()
    }

    /// The length of the way from one GPU to another over the PCI tree.
    fn hops(&self, one: usize, other: usize) -> usize {
        let (one, other) = (&self.0[one].path, &self.0[other].path);
        let shared = one
            .iter()
            .zip(other)
            .take_while(|(one, other)| one == other)
            .count();
        one.len() + other.len() - 2 * shared
    }
}
