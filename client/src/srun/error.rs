//! Why a task's `srun` has not run its program.

use std::io;
use std::path::PathBuf;

use bstr::BString;
use hqt_executor::srun::messages::Refusal;

use crate::slurm::commands::SlurmError;

pub const NAME_A_PLUGIN: &str = "this cluster has MpiDefault=none, under which each rank of an MPI \
program would run as a job of its own. Give the task --mpi=pmix (Open MPI), --mpi=pmi2 (MPICH, Intel \
MPI), or --mpi=none for other programs";

#[derive(Debug, thiserror::Error)]
pub enum SrunError {
    #[error("there is no program to run")]
    NoProgram,
    #[error(
        "{0} cannot be used in a task, whose nodes and CPUs are given. `srun --overlap` is Slurm's own"
    )]
    Unsupported(String),
    #[error("--{0} needs a step of Slurm's, and this task is in no job")]
    NeedsStep(String),
    #[error("--{0}={1} is not a number above 0")]
    NotANumber(&'static str, BString),
    #[error("it asks for {asked} {what}, and the task has {has}. Give the task {advice}")]
    TooMany {
        what: &'static str,
        asked: u64,
        has: u32,
        advice: &'static str,
    },
    #[error("{NAME_A_PLUGIN}")]
    NoPlugin,
    #[error("cannot learn the cluster's MpiDefault: {0}. Name a plugin with --mpi")]
    Slurm(#[from] SlurmError),
    #[error(
        "without Slurm, ranks are started by mpiexec, which is not on PATH. For a program that uses no MPI, give --mpi=none"
    )]
    NoMpiexec,
    #[error("the launcher has not said which rank this is")]
    NoRank,
    #[error("{}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    #[error("{}: {}", .0.display(), .1)]
    Execute(PathBuf, io::Error),
    #[error("cannot reach the node's executor: {0}")]
    Executor(#[from] io::Error),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl SrunError {
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Execute(..) | Self::Refused(Refusal::CannotStart(_)) => 127,
            _ => 1,
        }
    }
}
