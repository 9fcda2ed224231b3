//! What a process inherits from whoever started it, and passes on to its helpers.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{getpid, getppid, setsid};

static USERS_OPEN_FILES: OnceLock<(u64, u64)> = OnceLock::new();

/// Raises this process's limit on open files as far as it goes, and returns the user's soft and hard limit.
pub fn raise_open_files() -> io::Result<(u64, u64)> {
    let limits = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, limits.1, limits.1)?;
    Ok(*USERS_OPEN_FILES.get_or_init(|| limits))
}

/// Gives every signal its default action, which is what tasks then inherit.
pub fn restore_default_actions() {
    for signal in 1..=libc::SIGRTMAX() {
        // libc's own call refuses the two signals that it keeps for itself, which `posix_spawn`
        // leaves ignored.
        let (default, set_size) = ([0u64; 4], size_of::<u64>());
        // SAFETY: all zeros is the kernel's `sigaction` for the default action, which runs no code
        // of ours. Signals that cannot be changed just fail.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                &raw const default,
                0usize,
                set_size,
            )
        };
    }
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
    let parent = getpid();
    let prepare = move || {
        setsid()?;
        SigSet::empty().thread_set_mask()?;
        prctl::set_pdeathsig(Signal::SIGTERM)?;
        if let Some(&(soft, hard)) = USERS_OPEN_FILES.get() {
            setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
        }
        if getppid() == parent {
            Ok(())
        } else {
            Err(io::Error::from_raw_os_error(libc::ESRCH))
        }
    };
    // SAFETY: `prepare` makes only async-signal-safe system calls, and allocates nothing.
    unsafe { command.pre_exec(prepare) };
}
