//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Works out the part of a node that is ours from what Slurm and the kernel say about it.

use std::collections::BTreeMap;

use hqt_core::protocol::messages::{Allotment, StepShape};
use hqt_core::task::{Gpus, Resources};

use super::layout::{CpuSet, Gpu, Layout};
use super::note::Note;

/// Set by the plugin, for every step of ours.
pub const STEP_MEMORY: &str = "SLURM_HQT_STEP_MEMORY";
pub const CUDA: &str = "CUDA_VISIBLE_DEVICES";
pub const ROCR: &str = "ROCR_VISIBLE_DEVICES";
pub const HIP: &str = "HIP_VISIBLE_DEVICES";
pub const LEVEL_ZERO: &str = "ZE_AFFINITY_MASK";

/// The part of a node that tasks may use.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Share {
    pub cpus: CpuSet,
    /// Slurm counts a whole core as one CPU here.
    pub by_core: bool,
    /// At most this many CPUs, as Slurm counts them, are in use at once.
    pub cpu_limit: u32,
    /// False where it is known how many CPUs are ours, but not which.
    pub pinned: bool,
    pub memory: u64,
    pub gpus: Vec<Gpu>,
}

impl Share {
    /// All of `cpus`, with the memory beside them.
    pub fn of_cpus(layout: &Layout, cpus: &CpuSet) -> Self {
        let cpus: CpuSet = cpus.intersection(&layout.cpus()).copied().collect();
        let memory = layout.memory_near(&cpus);
        Self {
            cpu_limit: cpus.len() as u32,
            cpus,
            by_core: false,
            pinned: true,
            memory,
            gpus: Vec::new(),
        }
    }

    pub fn capacity(&self) -> Resources {
        Resources {
            cpus: self.cpu_limit,
            gpus: Gpus::whole(self.gpus.len() as u32),
            memory: self.memory,
        }
    }
}

/// What a process can see of its confinement.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub variables: BTreeMap<String, String>,
    /// Its CPU mask.
    pub affinity: CpuSet,
    /// What its cpuset would let it widen the mask to.
    pub allowed: CpuSet,
    pub cgroup_memory: Option<u64>,
    /// Present if it was started as a Slurm step.
    pub step: Option<StepShape>,
    pub allotment: Allotment,
}

/// Which GPUs are ours.
#[derive(Clone, Debug, PartialEq)]
pub enum GpuClaim {
    All,
    Listed(Vec<String>),
    /// Slurm gave the step this many, and did not say which.
    Counted(usize),
}

impl Evidence {
    fn text(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.text(name)?.parse().ok()
    }

    /// Our CPUs and memory. What could not be learnt is added to `notes`.
    pub fn share(&self, layout: &Layout, notes: &mut Vec<Note>) -> Share {
        let mut share = match self.step {
            Some(shape) => self.step_cpus(layout, shape, notes),
            None => Share::of_cpus(layout, &self.affinity),
        };
        if let Some(bytes) = self.step_memory() {
            share.memory = bytes;
        }
        if let Some(limit) = self.cgroup_memory {
            share.memory = share.memory.min(limit);
        }
        share
    }

    /// Slurm says how many CPUs the step has on the node, and its binding says which. Comparing the
    /// two shows whether Slurm counts threads or cores, and whether it binds at all.
    fn step_cpus(&self, layout: &Layout, shape: StepShape, notes: &mut Vec<Note>) -> Share {
        let count_cores = |cpus: &CpuSet| layout.cores_in(cpus).count();
        let mut cpus = self.rank_masks().unwrap_or_else(|| self.affinity.clone());
        let counted = self
            .number("SLURM_CPUS_ON_NODE")
            .map_or(cpus.len(), |count| count as usize);

        // The ranks' masks can cover less than the step. Only a cpuset of the step's size then
        // proves that the other CPUs are ours too.
        let threads_of_cores: usize = layout.cores_in(&cpus).map(Vec::len).sum();
        if threads_of_cores < counted {
            if self.allowed.len() <= counted || count_cores(&self.allowed) == counted {
                cpus.clone_from(&self.allowed);
            } else {
                let named = cpus.len();
                notes.push(Note::NarrowBinding { named, counted });
            }
        }
        if shape.one_thread_per_core || self.number("SLURM_THREADS_PER_CORE") == Some(1) {
            let first_thread =
                |core: &Vec<u32>| core.iter().find(|cpu| cpus.contains(cpu)).copied();
            cpus = layout.cores.iter().filter_map(first_thread).collect();
        }

        let mut share = Share::of_cpus(layout, &cpus);
        share.by_core = count_cores(&cpus) == counted && cpus.len() > counted;
        share.pinned = count_cores(&cpus) <= counted;
        if !share.pinned {
            notes.push(Note::UnknownCpus { counted });
        }
        share.cpu_limit = share.cpu_limit.min(counted as u32);
        if let Some(cpus_per_rank) = shape.cpus_per_rank {
            let asked = cpus_per_rank.saturating_mul(self.ranks_on_node());
            share.cpu_limit = share.cpu_limit.min(asked);
        }
        share
    }

    fn ranks_on_node(&self) -> u32 {
        self.text("SLURM_GTIDS")
            .map_or(1, |ids| ids.split(',').count() as u32)
    }

    /// The union of the masks of all ranks on this node.
    fn rank_masks(&self) -> Option<CpuSet> {
        if !self.text("SLURM_CPU_BIND_TYPE")?.starts_with("mask_cpu") {
            return None;
        }
        let mut cpus = CpuSet::new();
        for mask in self.text("SLURM_CPU_BIND_LIST")?.split(',') {
            cpus.append(&mut cpus_in_mask(mask)?);
        }
        cpus.retain(|cpu| self.allowed.contains(cpu));
        (!cpus.is_empty()).then_some(cpus)
    }

    /// In bytes. To Slurm, an amount of 0 is no limit.
    fn step_memory(&self) -> Option<u64> {
        self.step?;
        let known = |name| self.number(name).filter(|&amount| amount > 0);
        let product = |each, count| Some(known(each)?.saturating_mul(known(count)?));
        let mebibytes = known(STEP_MEMORY)
            .or_else(|| known("SLURM_MEM_PER_NODE"))
            .or_else(|| product("SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"))
            .or_else(|| product("SLURM_MEM_PER_GPU", "SLURM_GPUS_ON_NODE"))
            .unwrap_or(self.allotment.mebibytes);
        (mebibytes > 0).then(|| mebibytes.saturating_mul(1 << 20))
    }

    /// Whether Slurm has given the job GPUs on this node, or parts of them.
    pub fn has_gpus_from_slurm(&self) -> bool {
        let counts = ["SLURM_GPUS_ON_NODE", "SLURM_SHARDS_ON_NODE"];
        // MPS has no count, and its own variable may be the user's.
        let has_mps = self.text("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE").is_some()
            && self.text("SLURM_STEP_GPUS").is_some();
        has_mps || counts.iter().any(|name| self.number(name) > Some(0))
    }

    /// The node's name for Slurm, and how many of its CPUs are ours.
    pub fn slurm_node(&self) -> Option<(&str, u64)> {
        Some((
            self.text("SLURMD_NODENAME")?,
            self.number("SLURM_CPUS_ON_NODE")?,
        ))
    }

    /// Which GPUs are ours if no other job can have any.
    pub fn gpu_claim_on_own_node(&self, lists: &[&str]) -> GpuClaim {
        self.listed_gpus(lists)
            .map_or(GpuClaim::All, GpuClaim::Listed)
    }

    fn listed_gpus(&self, lists: &[&str]) -> Option<Vec<String>> {
        let name = *lists.iter().find(|name| self.text(name).is_some())?;
        let ids = device_list(self.text(name)?);
        let (ROCR, Some(of_hip)) = (name, self.text(HIP)) else {
            return Some(ids);
        };
        // HIP counts among those that ROCR has left.
        let id_at = |index: &String| ids.get(index.parse::<usize>().ok()?).cloned();
        let narrowed: Option<Vec<String>> = device_list(of_hip).iter().map(id_at).collect();
        Some(narrowed.unwrap_or(ids))
    }

    /// Which GPUs are ours, given the variables that can list them, most telling first.
    pub fn gpu_claim(&self, lists: &[&str]) -> GpuClaim {
        let from_plugin = self.step.and_then(|_| self.text("SLURM_HQT_STEP_GPUS"));
        let listed = from_plugin
            .map(device_list)
            .or_else(|| self.listed_gpus(lists));
        let in_job = self.step.is_some() || self.variables.contains_key("SLURM_JOB_ID");
        let counted = self.number("SLURM_GPUS_ON_NODE").unwrap_or(0) as usize;
        match listed {
            // In a step without GPUs, a list is a leftover from where the job was submitted.
            Some(_) if self.step.is_some() && !self.has_gpus_from_slurm() => {
                GpuClaim::Listed(Vec::new())
            }
            Some(ids) => GpuClaim::Listed(ids),
            None if in_job => GpuClaim::Counted(counted),
            None => GpuClaim::All,
        }
    }
}

/// Reads a hexadecimal mask of any length, such as `0x0F0`.
fn cpus_in_mask(mask: &str) -> Option<CpuSet> {
    let digits = mask.trim_start_matches("0x").chars().rev();
    let mut cpus = CpuSet::new();
    for (place, digit) in (0..).zip(digits) {
        let bits = digit.to_digit(16)?;
        for bit in 0..4 {
            if bits & (1 << bit) != 0 {
                cpus.insert(place * 4 + bit);
            }
        }
    }
    Some(cpus)
}

/// Like the drivers, stops at the first entry that names no device, such as `-1` or `NoDevFiles`.
fn device_list(text: &str) -> Vec<String> {
    let names_device = |id: &&str| {
        id.starts_with(|first: char| first.is_ascii_digit())
            || id.starts_with("GPU-")
            || id.starts_with("MIG-")
    };
    let mut ids: Vec<String> = Vec::new();
    for id in text.split(',').map(str::trim).take_while(names_device) {
        if !ids.iter().any(|seen| seen == id) {
            ids.push(id.to_owned());
        }
    }
    ids
}

#[cfg(test)]
mod tests;
