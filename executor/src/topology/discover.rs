//! Gathers the evidence about a node, and puts it together.

use std::path::Path;

use hqt_core::protocol::messages::{Allotment, StepShape};

use super::hwloc::{HwlocError, Machine, PciAddress};
use super::layout::{CpuSet, Gpu, Layout};
use super::share::{CUDA, Evidence, GpuClaim, LEVEL_ZERO, ROCR, Share};
use super::{cgroup, kfd, nvml};
use crate::sys::binding;

#[derive(Clone, Debug)]
pub struct Node {
    pub layout: Layout,
    pub share: Share,
    /// The variables through which a task is told its GPUs.
    pub gpu_variables: Vec<&'static str>,
    /// What could not be learnt.
    pub notes: Vec<String>,
}

enum Driver {
    Nvidia(Box<nvml::Driver>),
    Amd(kfd::Driver),
    Missing(String),
}

impl Driver {
    fn load() -> Self {
        match nvml::Driver::load() {
            Ok(driver) => Self::Nvidia(Box::new(driver)),
            Err(error) => kfd::Driver::load(Path::new("/"))
                .map_or_else(|| Self::Missing(error.to_string()), Self::Amd),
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
}

/// This machine, and the part of it that belongs to this process or to its Slurm `step`.
pub fn discover(step: Option<StepShape>, allotment: Allotment) -> Result<Node, HwlocError> {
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
    let lists: &[&'static str] = match driver {
        Driver::Nvidia(_) => &[CUDA],
        Driver::Amd(_) => &[ROCR, "HIP_VISIBLE_DEVICES", CUDA],
        Driver::Missing(_) => &[CUDA, ROCR, LEVEL_ZERO],
    };
    let ids = our_gpus(
        evidence.gpu_claim(lists),
        &driver.ids(),
        &evidence.allotment.gpus,
        &mut notes,
    );
    let inherited = lists
        .iter()
        .copied()
        .filter(|name| evidence.variables.contains_key(*name));
    let mut gpu_variables: Vec<_> = if matches!(driver, Driver::Missing(_)) {
        inherited.collect()
    } else {
        Vec::new()
    };
    if gpu_variables.is_empty() {
        gpu_variables.push(lists[0]);
    }

    let machine = Machine::this(ids.iter().any(|id| driver.address(id).is_some()))?;
    let layout = machine.layout();
    evidence.allowed = machine.allowed();
    evidence.affinity = binding::cpus().map_or_else(|_| machine.allowed(), CpuSet::from_iter);
    let mut share = evidence.share(&layout, &mut notes);
    let locate = |id: String| Gpu {
        location: driver
            .address(&id)
            .and_then(|address| machine.locate(address)),
        id,
    };
    share.gpus = ids.into_iter().map(locate).collect();

    if share.gpus.iter().any(|gpu| gpu.location.is_none()) {
        let cause = match driver {
            Driver::Missing(cause) => format!("no GPU driver answers: {cause}"),
            _ => "the driver or hwloc does not know its place on the PCI bus".to_owned(),
        };
        notes.push(format!(
            "cannot learn which CPUs are next to each GPU ({cause}); GPU tasks take any CPUs"
        ));
    }
    Ok(Node {
        layout,
        share,
        gpu_variables,
        notes,
    })
}

/// `visible` are those that the driver shows, and `allotted` the job's.
fn our_gpus(
    claim: GpuClaim,
    visible: &[String],
    allotted: &[u32],
    notes: &mut Vec<String>,
) -> Vec<String> {
    let allotted: Vec<String> = allotted.iter().map(ToString::to_string).collect();
    let are_real = visible.is_empty() || allotted.iter().all(|id| visible.contains(id));
    match claim {
        GpuClaim::All => visible.to_vec(),
        GpuClaim::Listed(ids) => ids,
        GpuClaim::Counted(0) => Vec::new(),
        // Seeing exactly as many as were given, none of them can be another job's.
        GpuClaim::Counted(count) if visible.len() == count => visible.to_vec(),
        GpuClaim::Counted(count) if allotted.len() == count && are_real => allotted,
        GpuClaim::Counted(count) => {
            notes.push(format!(
                "Slurm does not say which {count} GPUs are this job's, so none is used; ask for them with --gpus-per-node"
            ));
            Vec::new()
        }
    }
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
