//! Probes the kernel for what an executor needs. Its version tells little, since RHEL's are old
//! kernels with many newer parts.

use nix::errno::Errno;
use nix::sys::prctl;
use procfs::process::Process;

use crate::sys::spawn::{ExitWatch, find_exit_watch};

#[derive(Debug, thiserror::Error)]
pub enum KernelError {
    #[error("cannot read /proc, through which tasks' processes are found: {0}")]
    NoProc(procfs::ProcError),
    #[error(
        "the kernel does not let a process adopt orphans, so tasks could outlive their run: {0}"
    )]
    NoSubreaper(Errno),
}

/// Returns how the exits of tasks are to be noticed here.
pub fn probe() -> Result<ExitWatch, KernelError> {
    let own_stat = Process::myself().and_then(|process| process.stat());
    own_stat.map_err(KernelError::NoProc)?;
    prctl::get_child_subreaper().map_err(KernelError::NoSubreaper)?;

    // The thread works everywhere, so it is also the choice if there is no room for the probe.
    let exit_watch = find_exit_watch();
    tracing::debug!(?exit_watch, "probed the kernel");
    Ok(exit_watch.unwrap_or(ExitWatch::Thread))
}
