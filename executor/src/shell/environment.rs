//! A task's environment: the user's own, without the variables that would mislead a task, and with
//! those that describe its place.

use std::ffi::{CStr, CString};
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use hqt_core::ids::{JobId, RunId, TaskId};
use hqt_core::task::{Command, Place, Profile, Task};

use crate::topology::share::{CUDA, HIP, LEVEL_ZERO, ROCR};

/// Slurm's description of one rank of the executors' step, which no task is, and of the step's
/// memory, which an srun inside a task would ask for again. A name that ends in `*` stands for all
/// that start so.
const PER_RANK: &str = "SLURM_PROCID SLURM_LOCALID SLURM_GTIDS SLURM_TASK_PID SLURM_NTASKS* \
    SLURM_NPROCS SLURM_TASKS_PER_NODE SLURM_STEP_NUM_TASKS SLURM_STEP_TASKS_PER_NODE \
    SLURM_DISTRIBUTION SLURM_CPU_BIND* SLURM_MEM_BIND* SLURM_GPU_BIND SLURM_TRES_BIND \
    SLURM_TRES_PER_TASK SLURM_GPUS_PER_TASK SLURMD_TRES_BIND SLURM_MPI_TYPE SLURM_PMI* \
    SLURM_STEP_RESV_PORTS SLURM_MEM_PER_* SLURM_OOM_KILL_STEP SLURM_HQT_* PMI_* PMIX_*";

/// With this, a program of Open MPI 4 would take itself for such a rank. So only a line that names it
/// has it.
const STEP_ID: &str = "SLURM_STEP_ID";

/// These two lists are set afresh, so that an enclosing run's variables never show through.
const PER_TASK: &str = "HQ_TASK_ID HQT_TASK_ID HQ_INSTANCE_ID HQ_CPUS HQ_ENTRY HQ_ENTRY_* HQ_TASK_DIR HQT_NUMA HQT_RANKS HQT_HOSTFILE HQT_STARTED_IN HQT_JOB_ID HQT_FIRST_ELEMENT SLURM_CPUS_PER_TASK";
const PER_NODE: &str = "HQ_SUBMIT_DIR HQT_RESUMED HQT_RUN HQT_NODE HQT_NODE_DIR HQT_ALLOCATION PWD";
/// With these, MPICH's and Intel's launchers would make a step on all of the job's CPUs.
const HYDRAS_STEPS: &str = "HYDRA_BOOTSTRAP HYDRA_LAUNCHER_EXTRA_ARGS I_MPI_HYDRA_BOOTSTRAP I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS";
/// These keep Open MPI 4 and 5 from taking the job's nodes for theirs, and from binding ranks to CPUs
/// of their own choice, and let them start more ranks than the task has CPUs. The user's own values win.
const OPEN_MPI: [(&str, &str); 8] = [
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("OMPI_MCA_ras", "^slurm"),
    ("OMPI_MCA_plm", "^slurm"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("PRTE_MCA_ras", "^slurm"),
    ("PRTE_MCA_plm", "^slurm"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
];
/// How many ranks `mpirun` starts without `-n`.
pub const OPEN_MPIS_SLOTS: [&str; 2] = [
    "OMPI_MCA_orte_set_default_slots",
    "PRTE_MCA_prte_set_default_slots",
];

/// From this file, MPICH's `mpirun` takes the same.
const HYDRAS_HOSTS: &str = "HYDRA_HOST_FILE";
/// Where a shell looks if it has no `PATH`.
pub const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";

/// Lists of GPUs. Drivers apply one on top of another, so a task gets only those that it needs.
const GPU_LISTS: [&str; 5] = [CUDA, ROCR, LEVEL_ZERO, HIP, "GPU_DEVICE_ORDINAL"];

/// The `$SLURM_JOB_ID` that a task has at its start. A process that has another is in a job that the task
/// has submitted, or is about to make one.
pub const STARTED_IN: &str = "HQT_STARTED_IN";

/// With this before its name, a variable gets past srun unread and under any `--export`.
pub const SET_ASIDE: &str = "SLURM_HQT_ASIDE_";
/// To Intel's driver an empty list means every GPU, and an index that does not exist none.
const NO_LEVEL_ZERO_GPU: &str = "9999";

/// The facts that go into the environment of every task on a node.
#[derive(Clone, Debug, Default)]
pub struct NodeFacts {
    pub run: Vec<u8>,
    pub run_id: RunId,
    /// The allocation's.
    pub job: Option<JobId>,
    pub slurm_conf: Option<Vec<u8>>,
    pub name: String,
    pub submit_dir: Vec<u8>,
    /// `$HQT_NODE_DIR`, if it could be made.
    pub folder: Option<Vec<u8>>,
    /// `$HQT_ALLOCATION`, by which the executors of one allocation are found.
    pub allocation: String,
    /// The folder with the task's own `srun`, if it could be made.
    pub programs: Option<Vec<u8>>,
    /// In a step, every task has that `srun`. Elsewhere only those with ranks do.
    pub is_in_step: bool,
    /// Tells whether a folder on `PATH` has an `srun`.
    pub has_srun: Option<fn(&[u8]) -> bool>,
    pub gpu_variables: Vec<&'static str>,
    /// The GPUs' indices are the management library's, which CUDA uses only if told to.
    pub gpus_in_bus_order: bool,
}

#[derive(Clone)]
pub struct Environment {
    inherited: Vec<Entry>,
    sets_threads: bool,
    node: Arc<NodeFacts>,
}

/// `NAME=value`.
#[derive(Clone)]
pub struct Entry {
    text: CString,
    name_length: usize,
}

/// The entries that one process has in place of the environment's.
#[derive(Clone, Default)]
pub struct Overrides {
    entries: Vec<Entry>,
    /// The names that it does not have at all.
    pub hidden: &'static [&'static str],
}

impl NodeFacts {
    /// `$HQT_HOSTFILE`.
    pub fn host_file(&self, task: TaskId) -> Option<Vec<u8>> {
        Some(
            [
                self.programs.as_deref()?,
                format!("/hosts.{task}").as_bytes(),
            ]
            .concat(),
        )
    }

    /// A `PATH` on which the task's own `srun` is found first, unless `search_path` is one.
    fn path_with_srun(&self, search_path: &[u8]) -> Option<Vec<u8>> {
        let programs = self.programs.as_deref()?;
        let mut folders = search_path.split_str(":");
        let first =
            folders.find(|&it| it == programs || self.has_srun.is_some_and(|test| test(it)));
        (first != Some(programs)).then(|| [programs, b":", search_path].concat())
    }
}

impl Entry {
    /// A value cannot hold a NUL: the task file was checked for it.
    fn new(name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        let name = name.as_ref();
        let mut text = Vec::with_capacity(name.len() + value.as_ref().len() + 2);
        text.extend_from_slice(name);
        text.push(b'=');
        text.extend_from_slice(value.as_ref());
        Self {
            text: CString::new(text).unwrap_or_default(),
            name_length: name.len(),
        }
    }

    fn parse(text: &[u8]) -> Option<Self> {
        Some(Self {
            name_length: text.find_byte(b'=')?,
            text: CString::new(text).ok()?,
        })
    }

    fn name(&self) -> &[u8] {
        let name = self.text.as_bytes().get(..self.name_length);
        name.unwrap_or_default()
    }

    fn value(&self) -> &[u8] {
        let value = self.text.as_bytes().get(self.name_length + 1..);
        value.unwrap_or_default()
    }
}

fn value_among<'a>(entries: &'a [Entry], name: &[u8]) -> Option<&'a [u8]> {
    let entry = entries.iter().find(|entry| entry.name() == name)?;
    Some(entry.value())
}

impl Overrides {
    pub fn set(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.entries.retain(|entry| entry.name() != name.as_ref());
        self.entries.push(Entry::new(name, value));
    }

    pub fn get(&self, name: &[u8]) -> Option<&[u8]> {
        value_among(&self.entries, name)
    }

    fn replace(&self, name: &[u8]) -> bool {
        self.get(name).is_some() || self.hidden.iter().any(|it| it.as_bytes() == name)
    }
}

/// The file beside a task's `host_file` that puts all its ranks on this node.
pub fn local_host_file(host_file: &[u8]) -> Vec<u8> {
    [host_file, b".local"].concat()
}

fn commas(items: &[impl ToString]) -> String {
    items
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(",")
}

fn is_withheld(name: &[u8]) -> bool {
    let lists = [PER_RANK, STEP_ID, PER_TASK, PER_NODE, HYDRAS_STEPS];
    let patterns = lists.into_iter().flat_map(|list| list.split(' '));
    patterns
        .chain(GPU_LISTS)
        .any(|pattern| match pattern.strip_suffix('*') {
            Some(start) => name.starts_with(start.as_bytes()),
            None => name == pattern.as_bytes(),
        })
}

/// What Slurm has set since then wins, as it would in a batch script.
fn give_back_what_was_set_aside(entries: &mut Vec<Entry>) {
    let mut given_back: Vec<Entry> = entries
        .iter()
        .filter_map(|entry| entry.text.as_bytes().strip_prefix(SET_ASIDE.as_bytes()))
        .filter_map(Entry::parse)
        .collect();
    given_back.retain(|entry| value_among(entries, entry.name()).is_none());
    entries.append(&mut given_back);
}

/// Whether the executor gives each task a value of its own for this variable.
pub fn is_per_task(name: &str) -> bool {
    PER_TASK.split(' ').chain(GPU_LISTS).any(|it| it == name)
}

impl Environment {
    /// `users` holds entries of the form `NAME=value`.
    pub fn new(users: impl IntoIterator<Item = impl AsRef<[u8]>>, node: &NodeFacts) -> Self {
        let entries = users.into_iter();
        let mut inherited: Vec<Entry> =
            entries.filter_map(|it| Entry::parse(it.as_ref())).collect();
        give_back_what_was_set_aside(&mut inherited);
        // That of a task which has submitted this one, and not the user's own.
        let stale = value_among(&inherited, b"HQT_HOSTFILE").map(local_host_file);
        inherited.retain(|it| {
            it.name() != HYDRAS_HOSTS.as_bytes() || Some(it.value()) != stale.as_deref()
        });
        inherited.retain(|entry| !is_withheld(entry.name()));
        for (name, value) in OPEN_MPI {
            if value_among(&inherited, name.as_bytes()).is_none() {
                inherited.push(Entry::new(name, value));
            }
        }
        Self::on_node(inherited, Arc::new(node.clone()))
    }

    /// With exactly these entries.
    pub fn verbatim(entries: &[BString]) -> Self {
        Self::of(
            entries.iter().filter_map(|it| Entry::parse(it)).collect(),
            Arc::default(),
        )
    }

    /// For a rank, whose proxy has these `entries`. What its launcher has set stays.
    pub fn of_rank(&self, entries: &[BString]) -> Self {
        let mut inherited: Vec<Entry> = entries.iter().filter_map(|it| Entry::parse(it)).collect();
        give_back_what_was_set_aside(&mut inherited);
        let unwanted: Vec<&str> = PER_NODE.split(' ').chain(GPU_LISTS).collect();
        inherited.retain(|entry| {
            !unwanted.iter().any(|name| entry.name() == name.as_bytes())
                && !entry.name().starts_with(SET_ASIDE.as_bytes())
        });
        Self::on_node(inherited, Arc::clone(&self.node))
    }

    fn on_node(mut inherited: Vec<Entry>, node: Arc<NodeFacts>) -> Self {
        // Slurm sets it for a batch script, but srun hands on that of the host where it runs.
        if node.is_in_step
            && let Some(entry) = inherited.iter_mut().find(|it| it.name() == b"HOSTNAME")
        {
            *entry = Entry::new("HOSTNAME", &node.name);
        }
        inherited.push(Entry::new("HQT_ALLOCATION", &node.allocation));
        if node.gpus_in_bus_order && value_among(&inherited, b"CUDA_DEVICE_ORDER").is_none() {
            inherited.push(Entry::new("CUDA_DEVICE_ORDER", "PCI_BUS_ID"));
        }
        inherited.push(Entry::new("HQT_RUN", &node.run));
        inherited.push(Entry::new("HQT_NODE", &node.name));
        inherited.push(Entry::new("HQ_SUBMIT_DIR", &node.submit_dir));
        if let Some(folder) = &node.folder {
            inherited.push(Entry::new("HQT_NODE_DIR", folder));
        }
        Self::of(inherited, node)
    }

    fn of(mut inherited: Vec<Entry>, node: Arc<NodeFacts>) -> Self {
        // A module may have put the real srun ahead of ours again.
        if node.is_in_step
            && let Some(entry) = inherited.iter_mut().find(|entry| entry.name() == b"PATH")
            && let Some(path) = node.path_with_srun(entry.value())
        {
            *entry = Entry::new("PATH", path);
        }
        Self {
            sets_threads: value_among(&inherited, b"OMP_NUM_THREADS").is_none(),
            inherited,
            node,
        }
    }

    /// For the same node, with exactly these entries.
    pub fn with_entries(&self, entries: &[BString]) -> Self {
        let inherited = entries.iter().filter_map(|it| Entry::parse(it)).collect();
        Self::of(inherited, Arc::clone(&self.node))
    }

    pub fn with(&self, name: &str, value: &[u8]) -> Self {
        let mut environment = self.without(name);
        environment.inherited.push(Entry::new(name, value));
        environment
    }

    pub fn without(&self, name: &str) -> Self {
        let mut environment = self.clone();
        environment
            .inherited
            .retain(|it| it.name() != name.as_bytes());
        environment
    }

    pub(super) fn node(&self) -> &NodeFacts {
        &self.node
    }

    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.inherited.iter().map(Entry::name)
    }

    pub fn get(&self, name: &[u8]) -> Option<&[u8]> {
        value_among(&self.inherited, name)
    }

    pub fn search_path(&self) -> &[u8] {
        self.get(b"PATH").unwrap_or(DEFAULT_PATH)
    }

    /// The entries of a process in `directory` that may use these `gpus`.
    pub fn overrides(&self, directory: &[u8], gpus: &[String]) -> Overrides {
        let mut overrides = Overrides::default();
        overrides.set("PWD", directory);
        for name in &self.node.gpu_variables {
            if gpus.is_empty() && *name == LEVEL_ZERO {
                overrides.set(name, NO_LEVEL_ZERO_GPU);
            } else {
                overrides.set(name, gpus.join(","));
            }
        }
        overrides
    }

    /// The entries of a process in `directory` that is given `place`, and may run `threads`.
    pub fn place_overrides(&self, place: &Place, threads: u32, directory: &[u8]) -> Overrides {
        let threads = threads.max(1).to_string();
        let mut overrides = self.overrides(directory, &place.gpus);
        overrides.set("HQ_CPUS", commas(&place.cpus));
        overrides.set("HQT_NUMA", commas(&place.numa));
        overrides.set("SLURM_CPUS_PER_TASK", &threads);
        if self.sets_threads {
            overrides.set("OMP_NUM_THREADS", &threads);
        }
        overrides
    }

    /// The entries that differ from task to task. The task's own variables replace any of the others.
    pub fn task_overrides(
        &self,
        task: &Task,
        profile: &Profile,
        place: &Place,
        directory: &[u8],
    ) -> Overrides {
        // A batch script with `-n8` may well run one program with eight threads.
        let threads = if profile.job.is_some() {
            profile.local_need()
        } else {
            profile.need
        };
        let mut overrides = self.place_overrides(place, threads.cpus, directory);
        overrides.set("SLURM_CPUS_PER_TASK", profile.need.cpus.max(1).to_string());
        overrides.set("HQ_TASK_ID", task.attempt.task.to_string());
        overrides.set("HQ_INSTANCE_ID", task.attempt.number.to_string());
        let slots = profile
            .shape
            .ranks
            .unwrap_or(profile.need.cpus.max(1))
            .to_string();
        for name in OPEN_MPIS_SLOTS {
            overrides.set(name, &slots);
        }
        if let Command::Shell(line) = &task.command
            && line.contains_str(STEP_ID)
            && let Some(number) = self.get(b"SLURM_STEPID")
        {
            overrides.set(STEP_ID, number);
        }
        if let Some(ranks) = profile.shape.ranks {
            overrides.set("HQT_RANKS", ranks.to_string());
            overrides.set("SLURM_NTASKS", ranks.to_string());
            self.name_nodes(profile, &mut overrides);
            if let Some(file) = self.node.host_file(task.attempt.task) {
                if self.get(HYDRAS_HOSTS.as_bytes()).is_none() {
                    overrides.set(HYDRAS_HOSTS, local_host_file(&file));
                }
                overrides.set("HQT_HOSTFILE", file);
            }
        }
        if (profile.shape.ranks.is_some() || profile.job.is_some())
            && let Some(path) = self.node.path_with_srun(self.search_path())
        {
            overrides.set("PATH", path);
        }
        for (name, value) in &task.variables {
            // A task of a HyperQueue job file has that file's id, and must still be recognised.
            if name == "HQ_TASK_ID" {
                overrides.set("HQT_TASK_ID", task.attempt.task.to_string());
            }
            overrides.set(name, value);
        }
        let job = overrides.get(b"SLURM_JOB_ID").or(self.get(b"SLURM_JOB_ID"));
        overrides.set(STARTED_IN, Vec::from(job.unwrap_or_default()));
        overrides
    }

    /// Leaves `$SLURM_NODELIST` alone, since MPICH's launcher hangs on one that is not the job's.
    pub(super) fn name_nodes(&self, profile: &Profile, overrides: &mut Overrides) {
        let nodes = match &profile.part {
            Some(part) => part.nodes.iter().map(|it| &it.node).collect(),
            None => vec![&self.node.name],
        };
        overrides.set("SLURM_NNODES", nodes.len().to_string());
        overrides.set("SLURM_JOB_NUM_NODES", nodes.len().to_string());
        overrides.set("SLURM_JOB_NODELIST", commas(&nodes));
    }

    /// The whole environment of a process.
    pub fn whole<'a>(&'a self, overrides: &'a Overrides) -> Vec<&'a CStr> {
        let mut whole = Vec::with_capacity(self.inherited.len() + overrides.entries.len());
        let kept = self
            .inherited
            .iter()
            .filter(|it| !overrides.replace(it.name()));
        whole.extend(kept.chain(&overrides.entries).map(|it| it.text.as_c_str()));
        whole
    }
}
