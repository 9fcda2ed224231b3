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

/// Whether to read the PCI devices too. Walking the bus is slow.
#[derive(Clone, Copy)]
pub enum Devices {
    Include,
    Skip,
}

type AnyError = Box<dyn std::error::Error>;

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
    pub fn this(devices: Devices) -> Result<Self, HwlocError> {
        Self::load("this machine's layout", devices, Ok)
    }

    pub fn from_xml(path: &Path) -> Result<Self, HwlocError> {
        let subject = format!("{} (it should come from `lstopo --of xml`)", path.display());
        Self::load(&subject, Devices::Include, |builder| {
            Ok(builder.from_xml_file(path)?)
        })
    }

    /// A machine described as for `lstopo --input`, such as `pack:2 numa:4 core:16 pu:2`.
    pub fn synthetic(description: &str) -> Result<Self, HwlocError> {
        Self::load(description, Devices::Skip, |builder| {
            Ok(builder.from_synthetic(description)?)
        })
    }

    fn load(
        subject: &str,
        devices: Devices,
        set_source: impl FnOnce(TopologyBuilder) -> Result<TopologyBuilder, AnyError>,
    ) -> Result<Self, HwlocError> {
        let device_filter = match devices {
            Devices::Include => TypeFilter::KeepAll,
            Devices::Skip => TypeFilter::KeepNone,
        };
        let build = || -> Result<Topology, AnyError> {
            Ok(set_source(Topology::builder())?
                .with_flags(BuildFlags::INCLUDE_DISALLOWED)?
                .with_io_type_filter(device_filter)?
                .build()?)
        };
        let topology = build().map_err(|cause| HwlocError {
            subject: subject.to_owned(),
            cause: cause.to_string(),
        })?;

        let mut cores: Vec<Vec<u32>> = Vec::new();
        let mut core_of_cpu = HashMap::new();
        for thread in topology.objects_with_type(ObjectType::PU) {
            // Where hwloc knows no cores, each thread is one.
            let core = thread
                .ancestors()
                .find(|object| object.object_type() == ObjectType::Core);
            let threads = cpus_of(core.unwrap_or(thread));
            if cores.last() != Some(&threads) {
                core_of_cpu.extend(threads.iter().map(|&cpu| (cpu, cores.len())));
                cores.push(threads);
            }
        }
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
        match (cores.iter().min(), cores.iter().max()) {
            (Some(&first), Some(&last)) => first..last + 1,
            _ => 0..0,
        }
    }

    pub fn layout(&self) -> Layout {
        Layout {
            cores: self.cores.clone(),
            domains: self.domains(),
            memory: self.memory(),
        }
    }

    /// Several of hwloc's objects often hold the same cores, as a socket and its L3 cache do. They
    /// make one domain, with the level of the innermost, and with the socket's name if one is a socket.
    fn domains(&self) -> Vec<Domain> {
        let mut innermost_first: Vec<&TopologyObject> = self.topology.normal_objects().collect();
        innermost_first.reverse();
        let levels = innermost_first.chunk_by(|one, other| one.depth() == other.depth());

        let mut domains: Vec<Domain> = Vec::new();
        for (level, objects) in (0..).zip(levels) {
            for object in objects {
                let cores = self.cores_of(object);
                let name = format!("{} {}", object.object_type(), object.logical_index());
                match domains.iter_mut().find(|domain| domain.cores == cores) {
                    Some(same) if object.object_type() == ObjectType::Package => same.name = name,
                    None if !cores.is_empty() => domains.push(Domain { name, level, cores }),
                    _ => {}
                }
            }
        }
        domains.reverse();
        domains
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
        let mut devices = self.topology.pci_devices();
        self.location_of(devices.find(|device| address_of(device) == Some(address))?)
    }

    /// The GPUs of a recorded machine, numbered as their driver numbered them.
    pub fn recorded_gpus(&self) -> Vec<Gpu> {
        let by_driver = ["nvml", "rsmi", "cuda", "opencl0d"]
            .into_iter()
            .map(|prefix| self.devices_named(prefix))
            .find(|devices| !devices.is_empty());
        let devices = by_driver.unwrap_or_else(|| {
            let on_bus = self.topology.pci_devices().filter(|device| is_gpu(device));
            (0..).zip(on_bus).collect()
        });
        let describe = |(number, device): (u32, _)| Gpu {
            id: number.to_string(),
            location: self.location_of(device),
        };
        devices.into_iter().map(describe).collect()
    }

    /// The devices whose name is `prefix` and a number, such as `nvml0`, by that number.
    fn devices_named(&self, prefix: &str) -> BTreeMap<u32, &TopologyObject> {
        let number_of = |device: &TopologyObject| {
            let name = device.name()?.to_str().ok()?;
            name.strip_prefix(prefix)?.parse().ok()
        };
        self.topology
            .os_devices()
            .filter_map(|device| Some((number_of(device)?, device)))
            .collect()
    }
}

fn address_of(device: &TopologyObject) -> Option<PciAddress> {
    let ObjectAttributes::PCIDevice(pci) = device.attributes()? else {
        return None;
    };
    Some(PciAddress {
        domain: pci.domain().into(),
        bus: pci.bus_id().into(),
        device: pci.bus_device().into(),
    })
}

/// A display controller or accelerator from NVIDIA or AMD; a server's management adapter is neither.
fn is_gpu(device: &TopologyObject) -> bool {
    const NVIDIA: u16 = 0x10de;
    const AMD: u16 = 0x1002;
    const DISPLAY_CONTROLLER: u16 = 0x03;
    const ACCELERATOR: u16 = 0x12;

    let Some(ObjectAttributes::PCIDevice(pci)) = device.attributes() else {
        return false;
    };
    matches!(pci.vendor_id(), NVIDIA | AMD)
        && matches!(pci.class_id() >> 8, DISPLAY_CONTROLLER | ACCELERATOR)
}
