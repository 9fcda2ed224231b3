//! The executor's parent, which does nothing but outlive it.
//!
//! Both adopt orphans, so whichever of the two is killed, the other finds every process that a task
//! left behind, even one in a session of its own, and ends it.

use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::tree;
use crate::sys::inheritance;

/// The signals that an executor acts on.
pub const SIGNALS: [Signal; 6] = [
    Signal::SIGTERM,
    Signal::SIGINT,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

/// A process stuck in a dead filesystem cannot be killed, and must not keep us for ever.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// Makes this process adopt its descendants' orphans, and take [`SIGNALS`] only when it asks for
/// them. Call it before starting any thread.
pub fn take_charge() -> io::Result<()> {
    // Blocked, these two turn into errors from `write`.
    let as_errors = [Signal::SIGPIPE, Signal::SIGXFSZ];
    SIGNALS
        .into_iter()
        .chain(as_errors)
        .collect::<SigSet>()
        .thread_set_mask()?;
    inheritance::restore_default_actions();
    Ok(prctl::set_child_subreaper(true)?)
}

/// Runs `executor`, passes signals on to it, and cleans up after it. Returns its exit status.
pub fn guard(mut executor: Command) -> io::Result<u8> {
    take_charge()?;
    // Under another name, it survives `pkill -9 hqt` long enough to clean up.
    prctl::set_name(c"hq-guardian")?;
    let awaited: SigSet = SIGNALS.into_iter().chain([Signal::SIGCHLD]).collect();
    awaited.thread_block()?;
    inheritance::detach_until_parent_dies(&mut executor);
    let pid = Pid::from_raw(executor.spawn()?.id().cast_signed());

    let status = loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(child, status) if child == pid => break status as u8,
            WaitStatus::Signaled(child, signal, _) if child == pid => break 128 + signal as u8,
            WaitStatus::StillAlive => match awaited.wait()? {
                Signal::SIGCHLD => {}
                signal => kill(pid, signal)?,
            },
            _orphan => {}
        }
    };
    kill_descendants();
    if status > 128 {
        super::scratch::remove_all_of(pid);
    }
    Ok(status)
}

/// Reaps the orphans that have been adopted, which fall to the first thread, and not the other
/// threads' children. Returns whether the calling thread has children left.
pub fn reap_orphans() -> bool {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WNOTHREAD)) {
            Ok(WaitStatus::StillAlive) => return true,
            Err(Errno::ECHILD) => return false,
            _ => {}
        }
    }
}

pub fn kill_descendants() {
    let deadline = Instant::now() + KILL_TIMEOUT;
    while reap_orphans() && Instant::now() < deadline {
        tree::descendants()
            .iter()
            .for_each(|process| _ = kill(process.pid, Signal::SIGKILL));
        std::thread::sleep(Duration::from_millis(2));
    }
}
