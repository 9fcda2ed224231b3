//! Why an executor cannot take part, or cannot go on.

use std::io;
use std::time::Duration;

use bstr::BString;
use nix::errno::Errno;

use crate::process::kernel::KernelError;
use crate::topology::hwloc::HwlocError;

#[derive(Debug, thiserror::Error)]
pub enum ExecutorError {
    #[error(
        "cannot reach the coordinator at {host}, port {port}: {cause}. If a firewall is in the way, submit the run as a batch job, or have SrunPortRange set"
    )]
    Unreachable {
        host: String,
        port: u16,
        cause: io::Error,
    },
    /// With the coordinator's own words.
    #[error("{0}")]
    Refused(String),
    #[error("the connection to the coordinator failed: {0}")]
    Connection(#[from] LinkError),
    #[error(transparent)]
    Layout(#[from] HwlocError),
    #[error(transparent)]
    Kernel(#[from] KernelError),
    #[error("cannot write {file}: {cause}. Put the run where every node can write, with --dir")]
    Unwritable { file: BString, cause: io::Error },
    #[error("cannot start a thread: {0}. Raise ulimit -u, or end some of your other processes")]
    NoThread(io::Error),
    #[error(
        "could not create a process for {} s: {}. Raise ulimit -u, or end some of your other processes",
        .waited.as_secs(),
        io::Error::from(*.cause)
    )]
    NoProcess { waited: Duration, cause: Errno },
    #[error("cannot compress output: {0}")]
    Compression(io::Error),
    #[error("cannot prepare to start tasks: {0}")]
    System(#[from] io::Error),
}

/// How the coordinator was lost.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("it has closed the connection")]
    Closed,
    #[error("its host has not answered for {} s", .0.as_secs())]
    LeaseLapsed(Duration),
    #[error("{0}")]
    Broken(io::Error),
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof {
            Self::Closed
        } else {
            Self::Broken(error)
        }
    }
}
