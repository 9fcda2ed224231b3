//! Why a look-alike exits with status 1. Where Slurm has words for that, they are the same.

use std::io;

use hqt_core::api::client::CallError;
use hqt_core::rundir::error::RunDirError;

use crate::batch::error::BatchError;
use crate::runtime::reach::ReachError;
use crate::taskfile::diagnostic::TaskFileError;

#[derive(Debug, thiserror::Error)]
pub enum LookalikeError {
    #[error(
        "this command stands for a run of `hqt pack`, and $HQT_PACK, which names that run, is not set"
    )]
    NoRun,
    #[error("{}. Under hqt pack, `--help` lists the options that there are", first_line(.0))]
    Usage(#[from] clap::Error),
    #[error("{0} is not supported under hqt pack")]
    Unsupported(String),
    #[error("slurm_load_jobs error: Invalid job id specified")]
    UnknownJob,
    #[error("Invalid {0}: {1}")]
    Invalid(&'static str, String),
    #[error("No job identification provided")]
    NoJobs,
    #[error("Batch job submission failed: Job dependency problem: `{0}` is no job of this run")]
    UnknownDependency(String),
    #[error(
        "Batch job submission failed: Requested node configuration is not available: the job {0}"
    )]
    TooLarge(String),
    #[error("the run stopped before the job ended")]
    RunStopped,
    #[error("the run gave an unexpected answer")]
    UnexpectedAnswer,
    #[error(transparent)]
    Output(#[from] io::Error),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    TaskFile(#[from] TaskFileError),
    #[error(transparent)]
    Run(#[from] RunDirError),
    #[error(transparent)]
    Reach(#[from] ReachError),
    #[error(transparent)]
    Call(#[from] CallError),
}

fn first_line(error: &clap::Error) -> String {
    let text = error.to_string();
    text.lines()
        .next()
        .unwrap_or_default()
        .trim_start_matches("error: ")
        .to_owned()
}

pub type Exit = Result<u8, LookalikeError>;
