//! What this machine's `/proc` tells of a run's processes.

use std::path::Path;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use procfs::ProcError;
use procfs::process::{FDPermissions, FDTarget, ProcState, Process};

use crate::rundir::summary::ProcessMark;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ProcessState {
    /// It is on another machine, or hidden.
    #[default]
    Unknown,
    Running,
    /// By Ctrl-Z, or because its job is suspended.
    Stopped,
    Gone,
}

pub fn host_name() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

/// The mark of the process that has this id now, unless it has exited.
pub fn mark_of(pid: u32) -> Option<ProcessMark> {
    let stat = Process::new(pid.cast_signed()).ok()?.stat().ok()?;
    if matches!(stat.state(), Ok(ProcState::Zombie)) {
        return None;
    }
    Some(ProcessMark {
        pid,
        start_ticks: stat.starttime,
    })
}

/// The state of a process of this machine.
pub fn state_of(mark: ProcessMark) -> ProcessState {
    let pid = mark.pid.cast_signed();
    if pid <= 0 {
        return ProcessState::Unknown;
    }
    match Process::new(pid).and_then(|process| process.stat()) {
        Ok(stat) if stat.starttime != mark.start_ticks => ProcessState::Gone,
        Ok(stat) => match stat.state() {
            Ok(ProcState::Zombie | ProcState::Dead) => ProcessState::Gone,
            Ok(ProcState::Stopped) => ProcessState::Stopped,
            _ => ProcessState::Running,
        },
        // Where /proc hides other users' processes, a signal still tells whether one exists.
        Err(error) => match (kill(Pid::from_raw(pid), None), error) {
            (Err(nix::Error::ESRCH), _) => ProcessState::Gone,
            (Err(nix::Error::EPERM), ProcError::NotFound(_) | ProcError::PermissionDenied(_)) => {
                ProcessState::Running
            }
            (_, error) => {
                tracing::debug!(pid, %error, "cannot look at a process");
                ProcessState::Unknown
            }
        },
    }
}

/// Another `hqt` of this machine that still writes to a deleted file of `folder`: the coordinator or
/// an executor of a run that was there until it was removed.
pub fn writer_of_deleted_run(folder: &Path) -> Option<u32> {
    let our_program = std::env::current_exe().ok()?;
    let our_name = our_program.file_name()?.as_encoded_bytes();
    for process in procfs::process::all_processes().ok()?.flatten() {
        let pid = process.pid.cast_unsigned();
        // The name has a suffix if the program has been replaced since the process began.
        let is_hqt = process.exe().is_ok_and(|program| {
            let name = program.file_name().unwrap_or_default();
            name.as_encoded_bytes().starts_with(our_name)
        });
        if is_hqt && pid != std::process::id() && writes_deleted_file(&process, folder) {
            return Some(pid);
        }
    }
    None
}

fn writes_deleted_file(process: &Process, folder: &Path) -> bool {
    let Ok(descriptors) = process.fd() else {
        return false;
    };
    for descriptor in descriptors.flatten() {
        if let FDTarget::Path(path) = &descriptor.target
            && descriptor.fd > nix::libc::STDERR_FILENO
            && descriptor.mode().contains(FDPermissions::WRITE)
            && path.parent() == Some(folder)
            && path.as_os_str().as_encoded_bytes().ends_with(b" (deleted)")
        {
            return true;
        }
    }
    false
}
