//! Why a batch script, or an option of sbatch's, cannot become tasks.

use std::io;

use bstr::BString;

use crate::taskfile::diagnostic::{Diagnostic, TaskFileError};
use crate::taskfile::values::ValueError;

#[derive(Debug, thiserror::Error)]
pub enum BatchError {
    #[error(
        "{0} does not look like a batch script. Its first line must start with #! and the path of an interpreter, such as #!/bin/bash"
    )]
    NotAScript(String),
    #[error(
        "{0} is larger than the limit of 1 MiB for a batch script. Put its data in another file"
    )]
    TooLong(String),
    #[error("{0}:{1}: a quote is not closed")]
    OpenQuote(String, usize),
    #[error("{0}:{1}: `{2}` is not an option of sbatch's")]
    Stray(String, usize, BString),
    #[error("{0} is not supported for a job that runs as a task of hq-tasks")]
    Unsupported(String),
    #[error(
        "--dependency={0}: a job that runs as a task of hq-tasks may have afterok, afterany, afternotok, aftercorr and singleton, with commas between"
    )]
    Dependency(String),
    #[error("--{0}={1} is not {2}")]
    BadValue(&'static str, BString, &'static str),
    #[error("--{0}: {1}")]
    Value(&'static str, ValueError),
    #[error("{gpus} GPUs cannot be divided evenly among {ranks} ranks. Give --gpus-per-task")]
    UnevenGpus { gpus: u32, ranks: u32 },
    #[error("--export needs the environment of a login shell, which cannot be started: {0}")]
    LoginShell(io::Error),
    #[error(transparent)]
    Mistake(#[from] Diagnostic),
    #[error(transparent)]
    TaskFile(#[from] TaskFileError),
}
