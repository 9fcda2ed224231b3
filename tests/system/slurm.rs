//! Everything that needs a real Slurm cluster.

mod batch;
mod executor;
mod orphans;
mod ownership;
mod scheduling;

mod logging;
mod nodes;
mod plugin;
mod pool;
mod share;
mod silence;
mod srun;
mod time;

const QUEUE_IS_EMPTY: &str = "[ -z \"$(squeue -h)\" ]";
