//! Reads a [`Layout`] and the places of PCI devices from hwloc.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;

use hwlocality::Topology;
use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::ObjectAttributes;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{BuildFlags, TopologyBuilder, TypeFilter};

use super::layout::{CpuSet, Domain, Gpu, Layout, Location, MemoryNode};

#[derive(Debug, thiserror::Error)]
#[error("hwloc cannot read {subject}: {cause}")]
pub struct HwlocError {
    subject: String,
    cause: String,
}

/// A PCI function's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
}

pub struct Machine {
    topology: Topology,
    cores: Vec<Vec<u32>>,
    core_of_cpu: HashMap<u32, usize>,
}

fn cpus_of(object: &TopologyObject) -> Vec<u32> {
    object
        .cpuset()
        .map(|set| set.iter_set().map(|cpu| usize::from(cpu) as u32).collect())
        .unwrap_or_default()
}

impl Machine {
    /// This machine, whole: a GPU keeps its true place even if its CPUs are outside our cpuset.
    /// Walking the PCI bus is slow, so it is done only `with_devices`.
    pub fn this(with_devices: bool) -> Result<Self, HwlocError> {
        Self::load("this machine's layout", with_devices, Ok)
    }

    pub fn from_xml(path: &Path) -> Result<Self, HwlocError> {
        let subject = format!("{} (it should come from `lstopo --of xml`)", path.display());
        Self::load(&subject, true, |builder| {
            builder
                .from_xml_file(path)
                .map_err(|error| error.to_string())
        })
    }

    /// A machine described as for `lstopo --input`, such as `pack:2 numa:4 core:16 pu:2`.
    pub fn synthetic(description: &str) -> Result<Self, HwlocError> {
        Self::load(description, false, |builder| {
            builder
                .from_synthetic(description)
                .map_err(|error| error.to_string())
        })
    }

    fn load(
        subject: &str,
        with_devices: bool,
        source: impl FnOnce(TopologyBuilder) -> Result<TopologyBuilder, String>,
    ) -> Result<Self, HwlocError> {
        let devices = if with_devices {
            TypeFilter::KeepAll
        } else {
            TypeFilter::KeepNone
        };
        let build = || -> Result<Topology, Box<dyn std::error::Error>> {
            let builder =
                source(Topology::builder())?.with_flags(BuildFlags::INCLUDE_DISALLOWED)?;
            Ok(builder.with_io_type_filter(devices)?.build()?)
        };
        let topology = build().map_err(|cause| HwlocError {
            subject: subject.to_owned(),
            cause: cause.to_string(),
        })?;

        let mut cores: Vec<Vec<u32>> = Vec::new();
        for thread in topology.objects_with_type(ObjectType::PU) {
            let core = thread
                .ancestors()
                .find(|object| object.object_type() == ObjectType::Core);
            let threads = cpus_of(core.unwrap_or(thread));
            if cores.last() != Some(&threads) {
                cores.push(threads);
            }
        }
        let numbered = cores.iter().enumerate();
        let core_of_cpu = numbered
            .flat_map(|(core, threads)| threads.iter().map(move |&cpu| (cpu, core)))
            .collect();
        Ok(Self {
            topology,
            cores,
            core_of_cpu,
        })
    }

    /// The CPUs that the cpuset allows.
    pub fn allowed(&self) -> CpuSet {
        self.topology
            .allowed_cpuset()
            .iter_set()
            .map(|cpu| usize::from(cpu) as u32)
            .collect()
    }

    fn cores_of(&self, object: &TopologyObject) -> Range<usize> {
        let cores: Vec<usize> = cpus_of(object)
            .iter()
            .filter_map(|cpu| self.core_of_cpu.get(cpu).copied())
            .collect();
        cores
            .iter()
            .min()
            .zip(cores.iter().max())
            .map_or(0..0, |(&first, &last)| first..last + 1)
    }

    pub fn layout(&self) -> Layout {
        let mut domains: Vec<Domain> = Vec::new();
        // Innermost first, so that each set of cores is known by the closest tie between them.
        let objects: Vec<&TopologyObject> = self.topology.normal_objects().collect();
        let mut depths: Vec<_> = objects.iter().map(|object| object.depth()).collect();
        depths.dedup();
        for object in objects.into_iter().rev() {
            let cores = self.cores_of(object);
            let level = depths
                .iter()
                .rev()
                .position(|depth| *depth == object.depth())
                .unwrap_or(0) as u32;
            let name = format!("{} {}", object.object_type(), object.logical_index());
            match domains.iter_mut().find(|domain| domain.cores == cores) {
                Some(same) if object.object_type() == ObjectType::Package => same.name = name,
                None if !cores.is_empty() => domains.push(Domain { name, level, cores }),
                _ => {}
            }
        }
        domains.reverse();
        Layout {
            cores: self.cores.clone(),
            domains,
            memory: self.memory(),
        }
    }

    fn memory(&self) -> Vec<MemoryNode> {
        let allowed: Vec<usize> = self
            .topology
            .allowed_nodeset()
            .iter_set()
            .map(usize::from)
            .collect();
        let mut nodes: Vec<&TopologyObject> = self
            .topology
            .objects_with_type(ObjectType::NUMANode)
            .collect();
        nodes.retain(|node| node.total_memory() > 0 && node.subtype() != Some(c"GPUMemory"));
        nodes.sort_by_key(|node| node.subtype().is_some_and(|kind| kind != c"DRAM"));
        let describe = |node: &TopologyObject| {
            let id = node.os_index().filter(|id| allowed.contains(id))? as u32;
            Some(MemoryNode {
                id,
                bytes: node.total_memory(),
                cores: self.cores_of(node),
            })
        };
        nodes.into_iter().filter_map(describe).collect()
    }

    fn location_of(&self, device: &TopologyObject) -> Option<Location> {
        let cores = device
            .ancestors()
            .map(|object| self.cores_of(object))
            .find(|cores| !cores.is_empty())?;
        let bridges = device
            .ancestors()
            .take_while(|object| object.cpuset().is_none());
        let mut path: Vec<u64> = [device]
            .into_iter()
            .chain(bridges)
            .map(TopologyObject::global_persistent_index)
            .collect();
        path.reverse();
        Some(Location { cores, path })
    }

    pub fn locate(&self, address: PciAddress) -> Option<Location> {
        let is_it = |device: &&TopologyObject| match device.attributes() {
            Some(ObjectAttributes::PCIDevice(pci)) => {
                let (domain, bus, device) = (
                    pci.domain().into(),
                    pci.bus_id().into(),
                    pci.bus_device().into(),
                );
                PciAddress {
                    domain,
                    bus,
                    device,
                } == address
            }
            _ => false,
        };
        self.location_of(self.topology.pci_devices().find(is_it)?)
    }

    /// The GPUs of a recorded machine, numbered as their driver numbered them.
    pub fn recorded_gpus(&self) -> Vec<Gpu> {
        let numbered_by = |driver: &str| -> BTreeMap<u32, &TopologyObject> {
            let number = |device: &TopologyObject| {
                device
                    .name()?
                    .to_str()
                    .ok()?
                    .strip_prefix(driver)?
                    .parse()
                    .ok()
            };
            self.topology
                .os_devices()
                .filter_map(|device| Some((number(device)?, device)))
                .collect()
        };
        let drivers = ["nvml", "rsmi", "cuda", "opencl0d"];
        let devices = drivers
            .into_iter()
            .map(numbered_by)
            .find(|devices| !devices.is_empty());
        let devices = devices.unwrap_or_else(|| {
            (0..)
                .zip(self.topology.pci_devices().filter(|device| is_gpu(device)))
                .collect()
        });
        let describe = |(number, device): (u32, _)| Gpu {
            id: number.to_string(),
            location: self.location_of(device),
        };
        devices.into_iter().map(describe).collect()
    }
}

/// A display controller or accelerator from NVIDIA or AMD; a server's management adapter is neither.
fn is_gpu(device: &TopologyObject) -> bool {
    matches!(device.attributes(), Some(ObjectAttributes::PCIDevice(pci))
        if matches!(pci.vendor_id(), 0x10de | 0x1002) && matches!(pci.class_id() >> 8, 0x03 | 0x12))
}
