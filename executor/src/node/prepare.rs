//! What an executor finds out about itself and its node before it can take tasks.

use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::symlink;

use hqt_core::ids::JobId;
use hqt_core::job::LOOKALIKES;
use hqt_core::paths::{path, path_bytes};
use hqt_core::protocol::messages::{Description, ExecutorOrigin, Hello, Settings, Step, VERSION};

use super::error::ExecutorError;
use super::naming::name;
use super::shared::{Sharing, SlurmStep};
use super::shells::Shells;
use super::spool_writer::Spools;
use super::state::NodeState;
use crate::placement::Placer;
use crate::process::binding::BindingRules;
use crate::process::kernel;
use crate::process::limits;
use crate::process::mpi_session::SessionHold;
use crate::process::scratch::Scratch;
use crate::process::start::TaskStarter;
use crate::process::step_daemon::StepDaemon;
use crate::quota::probe;
use crate::shell::environment::NodeFacts;
use crate::shell::job_variables::LOOKALIKES_FOLDER;
use crate::spool::writer::Author;
use crate::srun::line::Listener;
use crate::sys::inheritance::hide_inherited_descriptors;
use crate::topology::share::{CUDA, STEP_MEMORY};
use crate::topology::{self, Node};

/// A limit on processes that allows fewer tasks than this, or than the node has CPUs, gets a note.
const FEW_TASKS: u32 = 64;

pub fn hello(origin: ExecutorOrigin) -> Hello {
    Hello {
        version: VERSION.to_owned(),
        node: name(),
        launch: origin.launch,
        step: origin.shape.and_then(|_| step_in_environment()),
    }
}

fn step_in_environment() -> Option<Step> {
    let number = |name| std::env::var(name).ok()?.parse().ok();
    Some(Step {
        job: JobId(number("SLURM_JOB_ID")?),
        number: number("SLURM_STEP_ID")?,
        nodes: number("SLURM_STEP_NUM_NODES")?,
        is_first: number("SLURM_NODEID")? == 0,
        has_plugin: std::env::var_os(STEP_MEMORY).is_some(),
    })
}

/// What the main thread keeps until the executor leaves.
pub struct Belongings {
    /// `$HQT_NODE_DIR`, and the folder with the tasks' own `srun`.
    pub folders: Vec<Scratch>,
    pub listener: Option<Listener>,
    pub mpi_session: SessionHold,
}

pub struct Prepared {
    pub state: NodeState,
    pub starter: TaskStarter,
    pub shells: Shells,
    pub belongings: Belongings,
    pub spools: Spools,
    pub spool_sharing: Sharing,
    pub slurm: Option<SlurmStep>,
    pub description: Description,
}

/// Opens the spool and loads the topology and the GPU drivers, any of which can take minutes.
pub fn prepare(settings: &Settings, origin: ExecutorOrigin) -> Result<Prepared, ExecutorError> {
    let spools = open_spools(settings)?;
    tracing::debug!("loading the topology");
    let node = topology::discover(
        origin.shape,
        settings.allotment.clone(),
        settings.node_gpus.as_ref(),
    )?;
    tracing::debug!(share = ?node.share, "loaded the topology");

    let gpus = node.share.gpus.iter().map(|gpu| gpu.id.clone()).collect();
    let starter = TaskStarter::new(binding_rules(&node), gpus, kernel::probe()?)?;
    // GPU drivers leave descriptors open too.
    hide_inherited_descriptors()?;

    let mut notes: Vec<String> = node.notes.iter().map(ToString::to_string).collect();
    let folder = Scratch::create().inspect_err(|error| {
        notes.push(format!(
            "there is no $HQT_NODE_DIR, since no folder can be made in $TMPDIR or /tmp: {error}"
        ));
    });
    let folder = folder.ok();
    let step = origin.shape.and_then(|_| step_in_environment());
    let mut facts = node_facts(settings, &node, folder.as_ref(), step.as_ref());
    let mut belongings = Belongings {
        folders: Vec::from_iter(folder),
        listener: None,
        mpi_session: SessionHold::take(),
    };
    match provide_srun(&facts) {
        Ok((programs, listener)) => {
            facts.programs = Some(path_bytes(programs.path()).into());
            belongings.folders.push(programs);
            belongings.listener = Some(listener);
        }
        Err(error) => notes.push(format!(
            "tasks can have no ranks, and no srun of their own: {error}"
        )),
    }
    let shells = Shells::new(facts);
    let max_running = max_running(&starter, &node, &mut notes);
    let state = NodeState::new(Placer::new(&node.layout, &node.share), max_running);
    let description = Description {
        capacity: state.capacity(),
        max_running,
        notes,
    };
    let slurm = origin.shape.map(|_| SlurmStep {
        job: step.map(|step| step.job),
        daemon: StepDaemon::find(),
    });
    Ok(Prepared {
        state,
        starter,
        shells,
        belongings,
        spools,
        spool_sharing: spool_sharing(settings),
        slurm,
        description,
    })
}

fn provide_srun(facts: &NodeFacts) -> io::Result<(Scratch, Listener)> {
    let programs = Scratch::create()?;
    let hqt = std::env::current_exe()?;
    symlink(&hqt, programs.path().join("srun"))?;
    let lookalikes = programs.path().join(LOOKALIKES_FOLDER);
    std::fs::create_dir(&lookalikes)?;
    for name in LOOKALIKES {
        symlink(&hqt, lookalikes.join(name))?;
    }
    Ok((programs, Listener::open(&facts.allocation, &facts.name)?))
}

fn open_spools(settings: &Settings) -> Result<Spools, ExecutorError> {
    let author = Author {
        run: settings.run,
        epoch: settings.epoch,
        node: name(),
    };
    let files = settings.files.iter().map(|file| path(file).to_owned());
    Spools::open(files.collect(), author).map_err(|cause| ExecutorError::Unwritable {
        file: settings.files.first().cloned().unwrap_or_default(),
        cause,
    })
}

fn spool_sharing(settings: &Settings) -> Sharing {
    let mut folders = settings.files.iter().filter_map(|file| path(file).parent());
    if folders.any(probe::is_shared) {
        Sharing::Shared
    } else {
        Sharing::Local
    }
}

fn node_facts(
    settings: &Settings,
    node: &Node,
    folder: Option<&Scratch>,
    step: Option<&Step>,
) -> NodeFacts {
    let allocation = match step {
        Some(step) => format!("{:x}-{}.{}", settings.run.0, step.job, step.number),
        None => format!("{:x}", fastrand::u64(..)),
    };
    let has_numbered_gpus = node
        .share
        .gpus
        .iter()
        .any(|gpu| gpu.location.is_some() && gpu.id.parse::<u32>().is_ok());
    NodeFacts {
        run: settings.run_dir.to_vec(),
        run_id: settings.run,
        job: step.map(|step| step.job),
        slurm_conf: std::env::var_os("SLURM_CONF").map(OsStringExt::into_vec),
        name: name(),
        allocation,
        programs: None,
        is_in_step: step.is_some(),
        has_srun: Some(|folder| path(folder).join("srun").exists()),
        submit_dir: settings.submit_dir.to_vec(),
        folder: folder.map(|it| path_bytes(it.path()).into()),
        gpus_in_bus_order: has_numbered_gpus && node.gpu_variables == [CUDA],
        gpu_variables: node.gpu_variables.clone(),
    }
}

fn binding_rules(node: &Node) -> BindingRules {
    BindingRules {
        all_cpus: node.share.cpus.iter().copied().collect(),
        pins_tasks: node.share.pinned,
        has_numa: node.layout.memory.len() > 1,
    }
}

/// How many tasks the user's limits let run at once. A tight limit on processes is noted.
fn max_running(starter: &TaskStarter, node: &Node, notes: &mut Vec<String>) -> u32 {
    let by_files =
        limits::tasks_within_open_files(starter.open_files_limit(), starter.exit_watch());
    let Some(limit) = limits::process_limit() else {
        return by_files;
    };
    let by_processes = limits::tasks_within_processes(limit, starter.exit_watch());
    if by_processes < by_files && by_processes < node.share.capacity().cpus.max(FEW_TASKS) {
        notes.push(format!(
            "ulimit -u is {limit}, which limits how many tasks a node runs at once"
        ));
    }
    by_files.min(by_processes)
}
