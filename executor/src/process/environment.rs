//! A task's environment: the user's own, without the variables that would mislead a task, and with
//! those that describe its place.

use std::ffi::{CStr, CString};

use bstr::ByteSlice;
use hqt_core::task::{Place, Profile, Task};

use crate::topology::share::{CUDA, HIP, LEVEL_ZERO, ROCR};

/// Slurm's description of one rank of the executors' step, which no task is, and of the step's
/// memory, which an srun inside a task would ask for again. A name that ends in `*` stands for all
/// that start so.
const PER_RANK: &str = "SLURM_PROCID SLURM_LOCALID SLURM_GTIDS SLURM_TASK_PID SLURM_NTASKS* \
    SLURM_NPROCS SLURM_TASKS_PER_NODE SLURM_STEP_NUM_TASKS SLURM_STEP_TASKS_PER_NODE \
    SLURM_DISTRIBUTION SLURM_CPU_BIND* SLURM_MEM_BIND* SLURM_GPU_BIND SLURM_TRES_BIND \
    SLURM_TRES_PER_TASK SLURM_GPUS_PER_TASK SLURMD_TRES_BIND SLURM_MPI_TYPE SLURM_PMI* \
    SLURM_STEP_RESV_PORTS SLURM_MEM_PER_* SLURM_OOM_KILL_STEP SLURM_HQT_* PMI_* PMIX_*";

/// The variables that are set afresh for each task, so that an enclosing run's never show through.
const SET_AFRESH: &str = "HQ_TASK_ID HQ_INSTANCE_ID HQ_CPUS HQ_ENTRY HQ_SUBMIT_DIR HQ_TASK_DIR HQT_RUN \
    HQT_NODE HQT_NUMA SLURM_CPUS_PER_TASK PWD";

/// Lists of GPUs. Drivers apply one on top of another, so a task gets only those that it needs.
const GPU_LISTS: [&str; 5] = [CUDA, ROCR, LEVEL_ZERO, HIP, "GPU_DEVICE_ORDINAL"];

/// With this before its name, a variable gets past srun unread and under any `--export`.
pub const SET_ASIDE: &str = "SLURM_HQT_ASIDE_";
/// To Intel's driver an empty list means every GPU, and an index that does not exist none.
const NO_LEVEL_ZERO_GPU: &str = "9999";

/// The facts that go into the environment of every task on a node.
#[derive(Clone, Debug)]
pub struct NodeFacts {
    pub run: Vec<u8>,
    pub name: String,
    pub submit_dir: Vec<u8>,
    pub gpu_variables: Vec<&'static str>,
    /// The GPUs' indices are the management library's, which CUDA uses only if told to.
    pub gpus_in_bus_order: bool,
}

pub struct Environment {
    inherited: Vec<CString>,
    sets_threads: bool,
    gpu_variables: Vec<&'static str>,
}

fn name_of(entry: &CStr) -> &[u8] {
    entry
        .to_bytes()
        .split_once_str("=")
        .map_or(entry.to_bytes(), |(name, _)| name)
}

/// A value cannot hold a NUL: the task file was checked for it.
fn entry(name: &str, value: impl AsRef<[u8]>) -> CString {
    CString::new([name.as_bytes(), b"=", value.as_ref()].concat()).unwrap_or_default()
}

fn commas(items: &[impl ToString]) -> String {
    items
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(",")
}

fn is_withheld(name: &[u8]) -> bool {
    let mut patterns = PER_RANK
        .split(' ')
        .chain(SET_AFRESH.split(' '))
        .chain(GPU_LISTS);
    patterns.any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start.as_bytes()),
        None => name == pattern.as_bytes(),
    })
}

/// What Slurm has set since then wins, as it would in a batch script.
fn give_back_what_was_set_aside(entries: &mut Vec<CString>) {
    let mut given_back: Vec<CString> = entries
        .iter()
        .filter_map(|entry| entry.to_bytes().strip_prefix(SET_ASIDE.as_bytes()))
        .filter_map(|entry| CString::new(entry).ok())
        .collect();
    given_back.retain(|entry| entries.iter().all(|it| name_of(it) != name_of(entry)));
    entries.append(&mut given_back);
}

impl Environment {
    /// `users` holds entries of the form `NAME=value`.
    pub fn new(users: impl IntoIterator<Item = Vec<u8>>, node: &NodeFacts) -> Self {
        let mut inherited: Vec<CString> = users
            .into_iter()
            .filter_map(|entry| CString::new(entry).ok())
            .collect();
        give_back_what_was_set_aside(&mut inherited);
        inherited.retain(|entry| !is_withheld(name_of(entry)));
        let lacks = |name: &str| {
            !inherited
                .iter()
                .any(|entry| name_of(entry) == name.as_bytes())
        };
        let sets_threads = lacks("OMP_NUM_THREADS");
        if node.gpus_in_bus_order && lacks("CUDA_DEVICE_ORDER") {
            inherited.push(entry("CUDA_DEVICE_ORDER", "PCI_BUS_ID"));
        }
        inherited.push(entry("HQT_RUN", &node.run));
        inherited.push(entry("HQT_NODE", &node.name));
        inherited.push(entry("HQ_SUBMIT_DIR", &node.submit_dir));
        Self {
            inherited,
            sets_threads,
            gpu_variables: node.gpu_variables.clone(),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.inherited.iter().map(|entry| name_of(entry))
    }

    /// The entries that differ from task to task. The task's own variables replace any of the others.
    pub fn task_entries(
        &self,
        task: &Task,
        profile: &Profile,
        place: &Place,
        scratch: Option<&[u8]>,
    ) -> Vec<CString> {
        let cpus = profile.need.cpus.max(1).to_string();
        let mut entries = vec![
            entry("HQ_TASK_ID", task.attempt.task.to_string()),
            entry("HQ_INSTANCE_ID", task.attempt.number.to_string()),
            entry("HQ_CPUS", commas(&place.cpus)),
            entry("HQT_NUMA", commas(&place.numa)),
            entry("SLURM_CPUS_PER_TASK", &cpus),
            entry("PWD", &profile.cwd),
        ];
        if self.sets_threads {
            entries.push(entry("OMP_NUM_THREADS", &cpus));
        }
        if let Some(folder) = scratch {
            entries.push(entry("HQ_TASK_DIR", folder));
        }
        for name in &self.gpu_variables {
            if place.gpus.is_empty() && *name == LEVEL_ZERO {
                entries.push(entry(name, NO_LEVEL_ZERO_GPU));
            } else {
                entries.push(entry(name, place.gpus.join(",")));
            }
        }
        for (name, value) in &task.variables {
            entries.retain(|entry| name_of(entry) != name.as_bytes());
            entries.push(entry(name, value));
        }
        entries
    }

    /// The whole environment of `task`, given its [`task_entries`](Self::task_entries).
    pub fn whole<'a>(&'a self, task: &Task, task_entries: &'a [CString]) -> Vec<&'a CStr> {
        let is_replaced = |entry: &CString| {
            task.variables
                .iter()
                .any(|(name, _)| name_of(entry) == name.as_bytes())
        };
        self.inherited
            .iter()
            .filter(|entry| !is_replaced(entry))
            .chain(task_entries)
            .map(CString::as_c_str)
            .collect()
    }
}

/// The value of `PATH` in a whole environment.
pub fn search_path<'a>(whole: &[&'a CStr]) -> Option<&'a [u8]> {
    whole
        .iter()
        .find_map(|entry| entry.to_bytes().strip_prefix(b"PATH="))
}
