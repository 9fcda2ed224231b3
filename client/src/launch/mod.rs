//! Gets executors started: on this machine, as a Slurm step, or in batch jobs.

pub mod options;

pub mod sbatch;
pub mod slurm;

pub mod allocations;
pub mod step;
