//! What a task that stands for a batch job has in its environment, beyond what every task has.

use hqt_core::job::{Job, JobIds, OWN_ID, PACKED_RUN, REAL_ID};
use hqt_core::task::{Profile, Task};

use super::environment::{Environment, Overrides, STARTED_IN};

/// Within the folder of the tasks' own `srun`. By its name, `hqt` knows not to look for Slurm there.
pub const LOOKALIKES_FOLDER: &str = "hqt-scratch-pack";

/// Slurm's own srun gives the ranks of a job the values of the allocation for these.
const OF_THE_JOB: [&str; 3] = ["SLURM_JOB_ID", "SLURM_JOBID", "SLURM_JOB_NAME"];

pub fn add(
    task: &Task,
    profile: &Profile,
    job: &Job,
    environment: &Environment,
    overrides: &mut Overrides,
) {
    let node = environment.node();
    let identity = JobIds::of(node.run_id).identity(task.attempt.task, &task.variables);
    let shown = match node.job {
        Some(real) if job.has_real_id => real.to_string(),
        _ => identity.job.to_string(),
    };
    for name in ["SLURM_JOB_ID", "SLURM_JOBID", STARTED_IN] {
        overrides.set(name, &shown);
    }
    overrides.set(OWN_ID, identity.job.to_string());
    overrides.set("SLURM_JOB_NAME", &job.labels.name);
    if let Some((array, _)) = identity.element {
        overrides.set("SLURM_ARRAY_JOB_ID", array.to_string());
    }
    if let Some(real) = node.job {
        overrides.set(REAL_ID, real.to_string());
    }
    if task.attempt.number > 0 {
        overrides.set("SLURM_RESTART_COUNT", task.attempt.number.to_string());
    }

    environment.name_nodes(profile, overrides);
    let nodes = Vec::from(overrides.get(b"SLURM_JOB_NODELIST").unwrap_or_default());
    overrides.set("SLURM_NODELIST", nodes);
    overrides.set("SLURMD_NODENAME", &node.name);
    overrides.set("SLURM_CPUS_ON_NODE", profile.local_need().cpus.to_string());
    overrides.set(
        "SLURM_GPUS_ON_NODE",
        profile
            .need
            .for_ranks(profile.local_ranks().unwrap_or(1))
            .gpus
            .devices()
            .to_string(),
    );
    overrides.set("SLURM_JOB_CPUS_PER_NODE", cpus_by_node(profile));
    for name in ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"] {
        overrides.set(name, "0");
    }
    if let Some(file) = &node.slurm_conf {
        overrides.set("SLURM_CONF", file);
    }
    for (name, value) in &job.variables {
        overrides.set(name, value);
    }

    if job.is_packed
        && let Some(programs) = &node.programs
    {
        let others = overrides.get(b"PATH").unwrap_or(environment.search_path());
        overrides.set(
            "PATH",
            [&programs_of(job, programs), b":".as_slice(), others].concat(),
        );
        overrides.set(PACKED_RUN, &node.run);
    }
}

/// The folder with the commands that stand for Slurm's, given that of the tasks' own `srun`.
pub fn programs_of(job: &Job, folder: &[u8]) -> Vec<u8> {
    if job.is_packed {
        [folder, b"/", LOOKALIKES_FOLDER.as_bytes()].concat()
    } else {
        folder.to_vec()
    }
}

fn cpus_by_node(profile: &Profile) -> String {
    let Some(part) = &profile.part else {
        return profile.local_need().cpus.to_string();
    };
    let cpus = part
        .nodes
        .iter()
        .map(|node| profile.need.times(node.ranks).cpus.to_string());
    Vec::from_iter(cpus).join(",")
}

/// Gives a rank of a job the job's own id and name back.
pub fn restore_in_rank(job: &Job, environment: &Environment, overrides: &mut Overrides) {
    let id = environment.get(STARTED_IN.as_bytes()).unwrap_or_default();
    for (name, value) in OF_THE_JOB
        .into_iter()
        .zip([id, id, job.labels.name.as_bytes()])
    {
        overrides.set(name, value);
    }
}
