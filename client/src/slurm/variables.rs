//! Slurm's variables: those that stand for options, and those that describe a job.
//!
//! sbatch passes on whatever it finds, and the srun inside the job then reads it as options. So
//! another job's variables are dropped, and the user's own are *set aside* under a name that srun
//! does not know. The executors give them back to the tasks.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;
use std::process;

use bstr::BString;
use hqt_core::job::{OWN_ID, REAL_ID};
use hqt_core::paths::path;
use hqt_executor::shell::environment::SET_ASIDE;
use hqt_slurm_syntax::Command;
use serde::{Deserialize, Serialize};

use super::options::SlurmOptions;

/// The starts of the names that Slurm, the plugin and an executor set within a job.
const OF_A_JOB: &str = "SLURM_ACCTG_FREQ SLURM_ARBITRARY_ SLURM_ARRAY_ SLURM_CLUSTER_NAME \
    SLURM_CONTAINER SLURM_CPU SLURM_DIST SLURM_EXPORT_ENV SLURM_GET_USER_ENV SLURM_GPU SLURM_GTIDS \
    SLURM_HET_ SLURM_HQT_STEP SLURM_JOB SLURM_LABELIO SLURM_LAUNCH_ SLURM_LOCALID SLURM_MEM_ \
    SLURM_MPI_TYPE SLURM_NETWORK SLURM_NNODES SLURM_NODE SLURM_NPROCS SLURM_NTASKS \
    SLURM_OOM_KILL_STEP SLURM_OVERCOMMIT SLURM_PACK_ SLURM_PMI SLURM_PROCID SLURM_PTY_ \
    SLURM_RESTART_COUNT SLURM_SCRIPT_CONTEXT SLURM_SHARDS_ SLURM_SPANK_ SLURM_SRUN_COMM_ \
    SLURM_SRUN_TLS_ SLURM_STEP SLURM_SUBMIT_ SLURM_TASK_PID SLURM_TASKS_PER_NODE \
    SLURM_THREADS_PER_CORE SLURM_TOPOLOGY_ SLURM_TRES_ SLURM_WORKING_CLUSTER SLURMD_ \
    _SLURM_SPANK_OPTION_ SBATCH_MEM_BIND_ SRUN_DEBUG PMI_ PMIX_ CUDA_VISIBLE_DEVICES \
    CUDA_MPS_ACTIVE_THREAD_PERCENTAGE ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ZE_AFFINITY_MASK \
    GPU_DEVICE_ORDINAL HQT_RUN HQT_JOB_ID HQT_SLURM_JOB_ID";

/// The variables that a command would read as options, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InputVariables(BTreeMap<String, BString>);

impl InputVariables {
    pub fn of_this_process(command: Command) -> Self {
        let mut variables = BTreeMap::new();
        for variable in command.input_variables() {
            if let Some(value) = std::env::var_os(variable.name) {
                variables.insert(variable.name.to_owned(), value.into_vec().into());
            }
        }
        Self(variables)
    }

    /// The options that they stand for. These are for reading, and never go to Slurm.
    pub fn as_options(&self, command: Command) -> SlurmOptions {
        let mut options = SlurmOptions::default();
        for variable in command.input_variables() {
            if let Some(value) = self.0.get(variable.name) {
                options.push(variable.option, value);
            }
        }
        options
    }

    #[must_use]
    pub fn without(mut self, name: &str) -> Self {
        self.0.remove(name);
        self
    }

    /// Gives sbatch these, and none of its other input variables.
    pub fn pass_on(&self, sbatch: &mut process::Command) {
        for variable in Command::Sbatch.input_variables() {
            sbatch.env_remove(variable.name);
        }
        for (name, value) in &self.0 {
            sbatch.env(name, path(value));
        }
    }
}

/// All that `command` would go by: this process's variables, and the `typed` options, which win.
pub fn with_variables(typed: &SlurmOptions, command: Command) -> SlurmOptions {
    let variables = InputVariables::of_this_process(command);
    variables.as_options(command).then(typed)
}

pub fn describes_a_job(name: &str) -> bool {
    let mut starts = OF_A_JOB.split_whitespace();
    starts.any(|start| name.starts_with(start))
}

/// Keeps the variables of the job that this process is in from a command that is for another job.
pub fn drop_this_jobs(command: &mut process::Command) {
    for (name, _) in std::env::vars_os() {
        if describes_a_job(&name.to_string_lossy()) {
            command.env_remove(name);
        }
    }
}

/// Whether `$SLURM_JOB_ID` is that of a job which is a task, and so unknown to Slurm.
pub fn has_own_job_id() -> bool {
    std::env::var_os(OWN_ID).is_some_and(|own| std::env::var_os("SLURM_JOB_ID") == Some(own))
}

/// Gives `command` the allocation's id in place of such a one.
pub fn hide_own_job_id(command: &mut process::Command) {
    if !has_own_job_id() {
        return;
    }
    for name in ["SLURM_JOB_ID", "SLURM_JOBID"] {
        match std::env::var_os(REAL_ID) {
            Some(real) => command.env(name, real),
            None => command.env_remove(name),
        };
    }
}

/// Hides a variable from `command`, and has the tasks get it all the same.
pub fn set_aside(name: &str, command: &mut process::Command) {
    let is_dropped = command
        .get_envs()
        .any(|(other, value)| other == name && value.is_none());
    if let Some(value) = std::env::var_os(name)
        && !is_dropped
    {
        command.env(format!("{SET_ASIDE}{name}"), value);
        command.env_remove(name);
    }
}

/// Sets aside all that would change the job's srun, but means nothing to sbatch or a plain script.
pub fn set_aside_sruns(sbatch: &mut process::Command) {
    for variable in Command::Srun.input_variables() {
        let mut sbatchs_own = Command::Sbatch.input_variables();
        if !sbatchs_own.any(|own| own.name == variable.name) {
            set_aside(variable.name, sbatch);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_own_variables_are_not_taken_for_a_jobs() {
        for name in [
            "SLURM_CLUSTERS",
            "SLURM_CONF",
            "SLURM_HINT",
            "SLURM_HQT_LOG",
        ] {
            assert!(!describes_a_job(name), "{name}");
        }
        for name in [
            "SLURM_NTASKS",
            "SLURM_MEM_PER_CPU",
            "SLURM_GPUS",
            "SLURM_JOBID",
        ] {
            assert!(describes_a_job(name), "{name}");
        }
    }
}
