//! Gets executors started: on this machine, as a Slurm step, or in batch jobs.

pub mod options;
pub mod slurm;

pub mod allocations;
pub mod sbatch;
pub mod step;
