//! All that a command can be refused for.

use std::io;

use hqt_core::api::client::CallError;
use hqt_core::rundir::layout::RunDirError;
use hqt_core::workload::template::DataAsCode;

use crate::batch::error::BatchError;
use crate::runtime::StartError;
use crate::runtime::reach::ReachError;
use crate::slurm::options::OptionError;
use crate::slurm::sbatch::Refusal;
use crate::taskfile::diagnostic::{Diagnostic, TaskFileError};
use crate::view::output::OutputError;

pub use hqt_core::rundir::summary::{REFUSED, STOPPED};

/// A command's exit status, or why it was refused.
pub type Exit = Result<u8, CliError>;

#[derive(Debug, thiserror::Error)]
pub enum CliError {
    /// The arguments do not make sense, as this says.
    #[error("{0}")]
    Usage(String),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
    #[error("cannot {0}: {1}")]
    System(String, io::Error),
    #[error("Slurm did not take the job:\n{0}")]
    Slurm(#[from] Refusal),
    #[error(transparent)]
    SlurmOption(#[from] OptionError),
    #[error(transparent)]
    TaskFile(#[from] TaskFileError),
    #[error(transparent)]
    Mistake(#[from] Diagnostic),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Template(#[from] DataAsCode),
    #[error(transparent)]
    Run(#[from] RunDirError),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Reach(#[from] ReachError),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Layout(#[from] hqt_executor::topology::hwloc::HwlocError),
    #[error("node {node}: {cause}", node = hqt_executor::node::name(), cause = .0)]
    OnNode(Box<dyn std::error::Error>),
}

impl From<OutputError> for CliError {
    fn from(error: OutputError) -> Self {
        match error {
            OutputError::Run(error) => error.into(),
            OutputError::Write(error) => error.into(),
            OutputError::Incomplete => Self::Usage(error.to_string()),
        }
    }
}

pub fn usage<T>(message: impl ToString) -> Result<T, CliError> {
    Err(CliError::Usage(message.to_string()))
}

/// Says what was being tried when a system call failed.
pub fn trying(action: impl ToString) -> impl FnOnce(io::Error) -> CliError {
    move |error| CliError::System(action.to_string(), error)
}
