//! Everything that needs a real Slurm cluster.

mod batch;
mod nodes;
mod plugin;
mod pool;
mod share;
mod srun;
mod time;
