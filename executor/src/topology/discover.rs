//! Gathers the evidence about a node, and puts it together.

use std::path::Path;

use hqt_core::protocol::messages::{Allotment, NodeGpus, StepShape};
use hqt_core::task::Resources;

use super::hwloc::{Devices, HwlocError, Machine, PciAddress};
use super::layout::{CpuSet, Gpu, Layout};
use super::note::{LocationGap, Note};
use super::share::{CUDA, Evidence, GpuClaim, HIP, LEVEL_ZERO, ROCR, Share};
use super::{cgroup, kfd, nvml, slurm_node};
use crate::sys::binding;

#[derive(Clone, Debug)]
pub struct Node {
    pub layout: Layout,
    pub share: Share,
    /// The variables through which a task is told its GPUs.
    pub gpu_variables: Vec<&'static str>,
    /// What could not be learnt.
    pub notes: Vec<Note>,
}

enum Driver {
    Nvidia(Box<nvml::Driver>),
    Amd(kfd::Driver),
    /// With the error from loading NVIDIA's library.
    Missing(String),
}

impl Driver {
    fn load() -> Self {
        let error = match nvml::Driver::load() {
            Ok(driver) => return Self::Nvidia(Box::new(driver)),
            Err(error) => error,
        };
        tracing::debug!(%error, "NVIDIA's library does not load");
        match kfd::Driver::load(Path::new("/")) {
            Some(driver) => Self::Amd(driver),
            None => Self::Missing(error.to_string()),
        }
    }

    fn ids(&self) -> Vec<String> {
        match self {
            Self::Nvidia(driver) => driver.ids(),
            Self::Amd(driver) => driver.ids(),
            Self::Missing(_) => Vec::new(),
        }
    }

    fn address(&self, id: &str) -> Option<PciAddress> {
        match self {
            Self::Nvidia(driver) => driver.address(id),
            Self::Amd(driver) => driver.address(id),
            Self::Missing(_) => None,
        }
    }

    /// The variables that may list our GPUs. The first is the driver's own.
    fn list_variables(&self) -> &'static [&'static str] {
        match self {
            Self::Nvidia(_) => &[CUDA],
            Self::Amd(_) => &[ROCR, HIP, CUDA],
            Self::Missing(_) => &[CUDA, ROCR, LEVEL_ZERO],
        }
    }

    /// The variables through which a task is told its GPUs. Without a driver to show the vendor,
    /// those are the ones that this process was told through.
    fn task_variables(&self, evidence: &Evidence) -> Vec<&'static str> {
        let mut inherited = self.list_variables().to_vec();
        inherited.retain(|name| evidence.variables.contains_key(*name));
        if matches!(self, Self::Missing(_)) && !inherited.is_empty() {
            return inherited;
        }
        vec![self.list_variables()[0]]
    }

    fn location_gap(&self) -> LocationGap {
        match self {
            Self::Missing(cause) => LocationGap::NoDriver(cause.clone()),
            Self::Nvidia(_) | Self::Amd(_) => LocationGap::NotOnBus,
        }
    }
}

/// This machine, and the part of it that belongs to this process or to its Slurm `step`.
pub fn discover(
    step: Option<StepShape>,
    allotment: Allotment,
    node_gpus: Option<&NodeGpus>,
) -> Result<Node, HwlocError> {
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let mut evidence = Evidence {
        variables: std::env::vars_os()
            .map(|(name, value)| (lossy(name), lossy(value)))
            .collect(),
        cgroup_memory: cgroup::memory_limit(),
        step,
        allotment,
        ..Evidence::default()
    };
    let mut notes = Vec::new();

    let driver = Driver::load();
    let visible = driver.ids();
    let claim = gpu_claim(&evidence, &driver, &visible, node_gpus);
    tracing::debug!(?claim, ?visible, "looked for GPUs");
    let mut gpu_ids = our_gpus(claim, &visible, &evidence.allotment.gpus, &mut notes);
    if let Some(NodeGpus::Listed(ids)) = node_gpus {
        gpu_ids.retain(|id| ids.contains(id));
        if gpu_ids.len() < ids.len() {
            notes.push(Note::GpusNotGranted);
        }
    }

    let has_gpu_to_locate = gpu_ids.iter().any(|id| driver.address(id).is_some());
    let machine = Machine::this(if has_gpu_to_locate {
        Devices::Include
    } else {
        Devices::Skip
    })?;
    let layout = machine.layout();
    evidence.allowed = machine.allowed();
    evidence.affinity = binding::cpus().map_or_else(|_| machine.allowed(), CpuSet::from_iter);

    let mut share = evidence.share(&layout, &mut notes);
    for id in gpu_ids {
        let address = driver.address(&id);
        let location = address.and_then(|address| machine.locate(address));
        share.gpus.push(Gpu { id, location });
    }
    if share.gpus.iter().any(|gpu| gpu.location.is_none()) {
        notes.push(Note::UnknownGpuLocation(driver.location_gap()));
    }
    Ok(Node {
        layout,
        share,
        gpu_variables: driver.task_variables(&evidence),
        notes,
    })
}

fn gpu_claim(
    evidence: &Evidence,
    driver: &Driver,
    visible: &[String],
    node_gpus: Option<&NodeGpus>,
) -> GpuClaim {
    let lists = driver.list_variables();
    let has_none_in_sight = visible.is_empty() && node_gpus.is_none();
    if evidence.has_gpus_from_slurm() || has_none_in_sight {
        return evidence.gpu_claim(lists);
    }

    let (name, our_cpus) = evidence.slurm_node().unzip();
    match (name.and_then(slurm_node::describe), node_gpus) {
        // They are for Slurm to give, and it has given them to others.
        (Some(node), _) if node.has_gpu_gres => evidence.gpu_claim(lists),
        (_, Some(NodeGpus::Listed(ids))) => GpuClaim::Listed(ids.clone()),
        (_, Some(NodeGpus::All)) => GpuClaim::All,
        (Some(node), None) if our_cpus >= Some(node.cpus) => evidence.gpu_claim_on_own_node(lists),
        (_, None) => evidence.gpu_claim(lists),
    }
}

/// `visible` are the GPUs that the driver shows, and `allotted` those that Slurm's controller names.
fn our_gpus(
    claim: GpuClaim,
    visible: &[String],
    allotted: &[u32],
    notes: &mut Vec<Note>,
) -> Vec<String> {
    let allotted: Vec<String> = allotted.iter().map(ToString::to_string).collect();
    let allotted_exist = visible.is_empty() || allotted.iter().all(|id| visible.contains(id));
    match claim {
        GpuClaim::All => visible.to_vec(),
        GpuClaim::Listed(ids) => ids,
        GpuClaim::Counted(0) => Vec::new(),
        // If exactly as many are visible as were given, none of them can be another job's.
        GpuClaim::Counted(counted) if visible.len() == counted => visible.to_vec(),
        GpuClaim::Counted(counted) if allotted.len() == counted && allotted_exist => allotted,
        GpuClaim::Counted(counted) => {
            notes.push(Note::UnknownGpus { counted });
            Vec::new()
        }
    }
}

/// A node of this size, with one socket and no more structure.
pub fn made_up(size: Resources) -> Result<Node, HwlocError> {
    let machine = Machine::synthetic(&format!("pack:1 core:{} pu:1", size.cpus))?;
    let layout = machine.layout();
    let gpu = |index: u32| Gpu {
        id: index.to_string(),
        location: None,
    };
    let share = Share {
        gpus: (0..size.gpus.devices()).map(gpu).collect(),
        memory: size.memory,
        ..Share::of_cpus(&layout, &layout.cpus())
    };
    Ok(Node {
        layout,
        share,
        gpu_variables: vec![CUDA],
        notes: Vec::new(),
    })
}

/// The machine recorded in an hwloc XML file, with all that its cpuset allowed.
pub fn recorded(path: &Path) -> Result<Node, HwlocError> {
    let machine = Machine::from_xml(path)?;
    let layout = machine.layout();
    let share = Share {
        gpus: machine.recorded_gpus(),
        ..Share::of_cpus(&layout, &machine.allowed())
    };
    Ok(Node {
        layout,
        share,
        gpu_variables: vec![CUDA],
        notes: Vec::new(),
    })
}
