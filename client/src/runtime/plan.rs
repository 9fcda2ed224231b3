//! Where a run's nodes are to come from, with the Slurm options that will get them.

use hqt_core::task::Resources;
use hqt_slurm_syntax::Command;

use crate::coordinator::settings::{JobOwner, PoolLimits, Supply};
use crate::slurm::commands as slurm;
use crate::slurm::options::SlurmOptions;
use crate::slurm::shape::JobShape;
use crate::slurm::variables::with_variables;

#[derive(Clone, Debug)]
pub enum Plan {
    ThisMachine,
    Step {
        options: SlurmOptions,
        shape: JobShape,
        job: JobOwner,
    },
    Pool {
        options: SlurmOptions,
        limits: PoolLimits,
    },
}

impl Plan {
    /// What the Slurm options say of the default task.
    pub fn shape(&self) -> JobShape {
        match self {
            Self::ThisMachine => JobShape::default(),
            Self::Step { shape, .. } => *shape,
            Self::Pool { options, .. } => JobShape::of(&with_variables(options, Command::Sbatch)),
        }
    }

    pub fn job_to_queue(&self) -> Option<&SlurmOptions> {
        match self {
            Self::Pool { options, .. }
            | Self::Step {
                job: JobOwner::Srun,
                options,
                ..
            } => Some(options),
            _ => None,
        }
    }

    /// What the coordinator needs to know of it.
    pub fn supply(&self) -> Supply {
        match self {
            Self::ThisMachine => Supply::ThisMachine,
            Self::Step { options, job, .. } => Supply::Step {
                job: *job,
                redirects_output: options.has("output") || options.has("error"),
            },
            Self::Pool { options, limits } => Supply::Pool {
                limits: *limits,
                estimate: Resources {
                    cpus: estimate_cpus(&with_variables(options, Command::Sbatch)).max(1),
                    ..Resources::default()
                },
            },
        }
    }
}

/// The CPUs of a job with these options. For whole nodes, Slurm is asked how large they are.
fn estimate_cpus(options: &SlurmOptions) -> u32 {
    let nodes = options.number("nodes").unwrap_or(1);
    let ranks_per_node = options.number("ntasks-per-node");
    let ranks = options
        .number("ntasks")
        .or(ranks_per_node.map(|each| each.saturating_mul(nodes)));
    if ranks.is_none()
        && options.has("exclusive")
        && let Some(cpus_per_node) = slurm::most_cpus_on_a_node()
    {
        return nodes.saturating_mul(cpus_per_node);
    }
    let cpus_per_rank = options.number("cpus-per-task").unwrap_or(1);
    ranks.unwrap_or(nodes).saturating_mul(cpus_per_rank)
}
