//! Gets executors started: on this machine, as a Slurm step, or in batch jobs.

pub mod options;

pub mod commands;
pub mod sbatch;

pub mod allocations;
pub mod liveness;
pub mod step;
