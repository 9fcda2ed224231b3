//! What a process inherits from whoever started it, and passes on to its helpers.

use std::ffi::c_int;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{getpid, getppid, setsid};
use serde::{Deserialize, Serialize};

/// The size of the kernel's signal set, which is smaller than libc's.
const KERNEL_SIGSET_BYTES: usize = size_of::<u64>();
const LAST_SIGNAL: c_int = 64;

static USERS_OPEN_FILES: OnceLock<OpenFilesLimit> = OnceLock::new();

#[derive(Clone, Copy, Debug)]
pub struct OpenFilesLimit {
    pub soft: u64,
    pub hard: u64,
}

/// What one process has of its parent's settings, for another's child to get in its place.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bequest {
    umask: u32,
    /// Each resource's number, soft limit and hard limit.
    limits: Vec<(u32, u64, u64)>,
}

impl Bequest {
    /// Must not be called while another thread creates a file.
    pub fn of_this_process() -> Self {
        let mask = umask(Mode::empty());
        umask(mask);
        let mut limits = Vec::new();
        for resource in [
            Resource::RLIMIT_AS,
            Resource::RLIMIT_CORE,
            Resource::RLIMIT_CPU,
            Resource::RLIMIT_DATA,
            Resource::RLIMIT_FSIZE,
            Resource::RLIMIT_MEMLOCK,
            Resource::RLIMIT_NOFILE,
            Resource::RLIMIT_NPROC,
            Resource::RLIMIT_STACK,
        ] {
            if let Ok((soft, hard)) = getrlimit(resource) {
                limits.push((resource as u32, soft, hard));
            }
        }
        Self {
            umask: mask.bits(),
            limits,
        }
    }

    /// Leaves the limits as they are.
    pub fn of_umask(umask: u32) -> Self {
        Self {
            umask,
            limits: Vec::new(),
        }
    }

    pub fn umask(&self) -> u32 {
        self.umask
    }

    /// It is async-signal-safe. A limit that cannot be had stays as it is.
    pub(super) fn take_up(&self) {
        umask(Mode::from_bits_truncate(self.umask));
        for &(resource, soft, hard) in &self.limits {
            let limit = libc::rlimit {
                rlim_cur: soft,
                rlim_max: hard,
            };
            // SAFETY: the kernel reads one `rlimit`, and refuses a resource that it does not know.
            unsafe { libc::setrlimit(resource, &raw const limit) };
        }
    }
}

/// Raises this process's limit on open files as far as it goes, and returns the user's own.
pub fn raise_open_files() -> io::Result<OpenFilesLimit> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    Ok(*USERS_OPEN_FILES.get_or_init(|| OpenFilesLimit { soft, hard }))
}

/// Keeps the descriptors that this process inherited, other than the first three, from its children.
pub fn hide_inherited_descriptors() -> io::Result<()> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        if let Ok(descriptor @ 3..) = entry?.file_name().to_string_lossy().parse::<c_int>() {
            // SAFETY: setting this flag affects no use of the descriptor within this process.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

/// Gives every signal its default action. It is async-signal-safe.
///
/// This and [`swap_signal_mask`] call the kernel directly, because libc's wrappers pass over the
/// two signals that libc keeps for itself.
pub fn restore_default_actions() {
    let default_action = [0u64; 4];
    for signal in 1..=LAST_SIGNAL {
        // SAFETY: all zeros is the kernel's `sigaction` for the default action, which runs no code
        // of ours. For KILL and STOP the call just fails.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                &raw const default_action,
                std::ptr::null_mut::<u64>(),
                KERNEL_SIGSET_BYTES,
            )
        };
    }
}

/// Sets the calling thread's signal mask, one bit for each signal, and returns the previous mask.
/// It is async-signal-safe.
pub(super) fn swap_signal_mask(mask: u64) -> u64 {
    let mut previous = 0u64;
    // SAFETY: the kernel reads one signal set and writes one. With these arguments it cannot fail.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            libc::SIG_SETMASK,
            &raw const mask,
            &raw mut previous,
            KERNEL_SIGSET_BYTES,
        )
    };
    previous
}

pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Makes `command` start in a session of its own, out of the terminal's reach and with the user's
/// own limits, and get TERM when the *thread* that starts it ends.
pub fn detach_until_parent_dies(command: &mut Command) {
    // SAFETY: `setsid` is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
    end_with_parent(command);
}

/// Makes `command` start with the user's own limits, and get TERM when the *thread* that starts it ends.
pub fn end_with_parent(command: &mut Command) {
    let parent = getpid();
    let prepare = move || {
        SigSet::empty().thread_set_mask()?;
        prctl::set_pdeathsig(Signal::SIGTERM)?;
        if let Some(limit) = USERS_OPEN_FILES.get() {
            setrlimit(Resource::RLIMIT_NOFILE, limit.soft, limit.hard)?;
        }
        // A parent that died before the request was made sends no signal.
        if getppid() == parent {
            Ok(())
        } else {
            Err(io::Error::from_raw_os_error(libc::ESRCH))
        }
    };
    // SAFETY: `prepare` makes only async-signal-safe system calls, and allocates nothing.
    unsafe { command.pre_exec(prepare) };
}
