//! How much of each GPU is free, and which GPUs go well together.

use fixedbitset::FixedBitSet;
use hqt_core::task::Gpus;

use super::cpu_units::{CpuUnits, DomainId};
use crate::topology::layout::{Gpu, is_partition};

#[derive(Clone)]
struct Device {
    id: String,
    /// The smallest domain of the share that it is attached to.
    home: DomainId,
    /// The PCI bridges above it, and the device itself.
    pci_path: Vec<u64>,
    free_thousandths: u32,
}

/// The node's GPUs, which are known by their index here.
#[derive(Clone)]
pub struct GpuLoads {
    devices: Vec<Device>,
}

/// GPUs that one task could have now.
pub struct GpuSet {
    pub gpus: Vec<usize>,
    /// The smallest domain that they are all attached to.
    pub domain: DomainId,
    pub looseness: Looseness,
}

/// Less is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Looseness {
    /// The steps over the PCI tree between the set's GPUs.
    pci_hops: usize,
    /// How much is free where the set lies: the thousandths of a single GPU, or the GPUs in the
    /// domain of several. Taking the tightest fit leaves the emptier ones to larger tasks.
    spare: u32,
}

impl Device {
    fn new(gpu: &Gpu, units: &CpuUnits) -> Self {
        let location = gpu.location.as_ref();
        Self {
            id: gpu.id.clone(),
            home: location.map_or(CpuUnits::ROOT, |location| units.around(&location.cores)),
            pci_path: location.map_or(Vec::new(), |location| location.path.clone()),
            free_thousandths: Gpus::ONE.0,
        }
    }

    fn pci_hops_to(&self, other: &Self) -> usize {
        let pairs = self.pci_path.iter().zip(&other.pci_path);
        let shared = pairs.take_while(|(ours, theirs)| ours == theirs).count();
        self.pci_path.len() + other.pci_path.len() - 2 * shared
    }
}

impl GpuLoads {
    pub fn new(gpus: &[Gpu], units: &CpuUnits) -> Self {
        let devices = gpus.iter().map(|gpu| Device::new(gpu, units)).collect();
        Self { devices }
    }

    /// The same GPUs with nothing running on them.
    pub fn all_idle(&self) -> Self {
        let mut idle = self.clone();
        for device in &mut idle.devices {
            device.free_thousandths = Gpus::ONE.0;
        }
        idle
    }

    pub fn ids(&self, gpus: &[usize]) -> Vec<String> {
        gpus.iter()
            .map(|&gpu| self.devices[gpu].id.clone())
            .collect()
    }

    pub fn take(&mut self, gpus: &[usize], need: Gpus) {
        for &gpu in gpus {
            self.devices[gpu].free_thousandths -= need.per_device();
        }
    }

    pub fn give_back(&mut self, gpus: &[usize], need: Gpus) {
        for &gpu in gpus {
            self.devices[gpu].free_thousandths += need.per_device();
        }
    }

    /// The units closest to any of `gpus`.
    pub fn units_beside(&self, gpus: &[usize], units: &CpuUnits) -> FixedBitSet {
        let mut beside = units.none();
        for &gpu in gpus {
            beside.insert_range(units.range(self.devices[gpu].home));
        }
        beside
    }

    /// The units closest to a GPU that could take a task, without those closest to `except`.
    pub fn units_beside_idle(&self, except: &[usize], units: &CpuUnits) -> FixedBitSet {
        let mut beside = units.none();
        for device in &self.devices {
            if device.free_thousandths > 0 {
                beside.insert_range(units.range(device.home));
            }
        }
        for &gpu in except {
            beside.remove_range(units.range(self.devices[gpu].home));
        }
        beside
    }

    /// A set for each GPU that has enough free for the task: that GPU, and as many of its nearest neighbours
    /// as the task needs.
    pub fn candidates(&self, need: Gpus, units: &CpuUnits) -> Vec<GpuSet> {
        let count = need.devices() as usize;
        // Partitions cannot work together. Where there is nothing else, the task fails at its start.
        let is_whole = |device: &Device| !is_partition(&device.id);
        let takes_whole_only =
            count > 1 && self.devices.iter().filter(|it| is_whole(it)).count() >= count;
        let fits = |device: &Device| {
            device.free_thousandths >= need.per_device() && (is_whole(device) || !takes_whole_only)
        };
        let fitting: Vec<usize> = (0..self.devices.len())
            .filter(|&gpu| fits(&self.devices[gpu]))
            .collect();
        if fitting.len() < count {
            return Vec::new();
        }
        let set_around = |&gpu: &usize| match count {
            1 => self.single(gpu),
            _ => self.with_neighbours(gpu, count, &fitting, units),
        };
        fitting.iter().map(set_around).collect()
    }

    fn single(&self, gpu: usize) -> GpuSet {
        let device = &self.devices[gpu];
        GpuSet {
            gpus: vec![gpu],
            domain: device.home,
            looseness: Looseness {
                pci_hops: 0,
                spare: device.free_thousandths,
            },
        }
    }

    fn with_neighbours(
        &self,
        first: usize,
        count: usize,
        fitting: &[usize],
        units: &CpuUnits,
    ) -> GpuSet {
        let home_of = |gpu: usize| self.devices[gpu].home;
        let hops_to = |gpu: usize| self.devices[first].pci_hops_to(&self.devices[gpu]);

        let mut gpus = fitting.to_vec();
        gpus.sort_by_key(|&gpu| {
            let common_level = units.level(units.common(home_of(first), home_of(gpu)));
            (gpu != first, common_level, hops_to(gpu))
        });
        gpus.truncate(count);
        gpus.sort_unstable();

        let mut domain = home_of(first);
        for &gpu in &gpus {
            domain = units.common(domain, home_of(gpu));
        }
        let is_in_domain = |&&gpu: &&usize| units.common(domain, home_of(gpu)) == domain;
        let looseness = Looseness {
            pci_hops: gpus.iter().map(|&gpu| hops_to(gpu)).sum(),
            spare: fitting.iter().filter(is_in_domain).count() as u32,
        };
        GpuSet {
            gpus,
            domain,
            looseness,
        }
    }
}
