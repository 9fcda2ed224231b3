//! NVIDIA's GPUs, as its management library lists them. The library is loaded at run time.

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::hwloc::PciAddress;

pub struct Driver(Nvml);

impl Driver {
    pub fn load() -> Result<Self, NvmlError> {
        Nvml::init().map(Self)
    }

    /// The ids of all that this process can see. A partitioned GPU counts as its partitions.
    pub fn ids(&self) -> Vec<String> {
        let ids_of = |index: u32| {
            let Ok(gpu) = self.0.device_by_index(index) else {
                return Vec::new();
            };
            let slots = 0..gpu.mig_device_count().unwrap_or(0);
            let partitions: Vec<String> = slots
                .filter_map(|slot| gpu.mig_device_by_index(slot).ok()?.uuid().ok())
                .collect();
            if partitions.is_empty() {
                vec![index.to_string()]
            } else {
                partitions
            }
        };
        (0..self.0.device_count().unwrap_or(0))
            .flat_map(ids_of)
            .collect()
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
        // Older drivers call a partition MIG-<the GPU's UUID>/<instance>/<instance>.
        let uuid = match id.strip_prefix("MIG-").map(|rest| rest.split_once('/')) {
            Some(None) => return self.0.device_by_uuid(id).ok()?.mig_parent_device().ok(),
            Some(Some((uuid, _))) => uuid,
            None => id,
        };
        // CUDA accepts the start of a UUID, which NVML's own lookup does not.
        let mut gpus =
            (0..self.0.device_count().ok()?).filter_map(|index| self.0.device_by_index(index).ok());
        gpus.find(|gpu| gpu.uuid().is_ok_and(|full| full.starts_with(uuid)))
    }
}
