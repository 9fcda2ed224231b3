//! NVIDIA's GPUs, as its management library lists them. The library is loaded at run time.

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::hwloc::PciAddress;

pub struct Driver(Nvml);

impl Driver {
    pub fn load() -> Result<Self, NvmlError> {
        Nvml::init().map(Self)
    }

    /// The ids of all GPUs that this process can see. A partitioned GPU counts as its partitions.
    pub fn ids(&self) -> Vec<String> {
        let mut ids = Vec::new();
        for index in 0..self.0.device_count().unwrap_or(0) {
            let Ok(gpu) = self.0.device_by_index(index) else {
                continue;
            };
            let slots = 0..gpu.mig_device_count().unwrap_or(0);
            let partitions: Vec<String> = slots
                .filter_map(|slot| gpu.mig_device_by_index(slot).ok()?.uuid().ok())
                .collect();
            if partitions.is_empty() {
                ids.push(index.to_string());
            } else {
                ids.extend(partitions);
            }
        }
        ids
    }

    /// Where the GPU behind an entry of `CUDA_VISIBLE_DEVICES` is plugged in.
    pub fn address(&self, id: &str) -> Option<PciAddress> {
        let pci = self.physical(id)?.pci_info().ok()?;
        Some(PciAddress {
            domain: pci.domain,
            bus: pci.bus,
            device: pci.device,
        })
    }

    fn physical(&self, id: &str) -> Option<Device<'_>> {
        // A device cgroup renumbers NVML's indices just as Slurm renumbers the variable.
        if let Ok(index) = id.parse() {
            return self.0.device_by_index(index).ok();
        }
        let Some(partition) = id.strip_prefix("MIG-") else {
            return self.with_uuid(id);
        };
        match partition.split_once('/') {
            // Older drivers call a partition MIG-<the GPU's UUID>/<instance>/<instance>.
            Some((uuid, _instances)) => self.with_uuid(uuid),
            None => self.0.device_by_uuid(id).ok()?.mig_parent_device().ok(),
        }
    }

    /// CUDA accepts the start of a UUID, which NVML's own lookup does not.
    fn with_uuid(&self, start: &str) -> Option<Device<'_>> {
        (0..self.0.device_count().ok()?)
            .filter_map(|index| self.0.device_by_index(index).ok())
            .find(|gpu| gpu.uuid().is_ok_and(|uuid| uuid.starts_with(start)))
    }
}
