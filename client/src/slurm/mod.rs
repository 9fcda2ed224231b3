//! All dealings with Slurm: its options, its commands, and the steps and jobs that run executors.

pub mod options;
pub mod outage;
pub mod programs;

pub mod login;
pub mod shape;
pub mod variables;

pub mod commands;
pub mod sbatch;

pub mod chain;
pub mod liveness;

pub mod job_end;
pub mod job_state;
pub mod orphan;
pub mod step;
pub mod whole_nodes;
