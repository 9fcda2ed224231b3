//! Why a process did not start.

use std::io;

use nix::errno::Errno;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The task cannot run.
    #[error(transparent)]
    Failed(StartFailure),
    /// The node is short of processes, descriptors or memory. The task can wait.
    #[error("the node cannot create a process: {}", .0.desc())]
    Shortage(Errno),
    /// The node is stopping, or the task is being ended.
    #[error("its task is being ended")]
    Closed,
}

#[derive(Debug, thiserror::Error)]
#[error("{subject}: {}", .cause.desc())]
pub struct StartFailure {
    subject: String,
    cause: Errno,
}

impl StartError {
    pub(super) fn failed(subject: impl ToString, cause: Errno) -> Self {
        let subject = subject.to_string();
        Self::Failed(StartFailure { subject, cause })
    }

    /// For `map_err`, as [`shortage_or_failed`](Self::shortage_or_failed).
    pub fn of(subject: &str) -> impl Fn(io::Error) -> Self {
        move |error| Self::shortage_or_failed(subject, errno_of(&error))
    }

    /// For the steps that need nothing of the task's, but only resources of the node.
    pub(super) fn shortage_or_failed(subject: &str, cause: Errno) -> Self {
        match cause {
            Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE | Errno::ENFILE => Self::Shortage(cause),
            _ => Self::failed(subject, cause),
        }
    }
}

pub fn errno_of(error: &io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EINVAL, Errno::from_raw)
}
