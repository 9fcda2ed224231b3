//! Everything that needs a real Slurm cluster.

mod arrays;
mod batch;
mod checkpoints;
mod executor;
mod orphans;
mod ownership;
mod scheduling;

mod logging;
mod mpi;
mod nodes;
mod parity;
mod plugin;
mod pool;
mod preemption;
mod share;
mod silence;
mod sites;
mod srun;
mod submission;
mod syntax;
mod time;

const QUEUE_IS_EMPTY: &str = "[ -z \"$(squeue -h)\" ]";
