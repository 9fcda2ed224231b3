//! Everything that needs a real Slurm cluster.

mod batch;
mod plugin;
mod share;
mod srun;
