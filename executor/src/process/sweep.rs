//! Reaps the orphans that this process has adopted, and kills all of its descendants.

use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::{Pid, getpgid};

use super::tree;
use crate::clock;

/// A process that is stuck in a dead filesystem cannot be killed, and is waited for only this long.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// One reading of `/proc` can miss a process that forks and exits during it.
const EMPTY_READINGS: u32 = 3;

/// Processes that are still there after KILL.
#[derive(Debug, thiserror::Error)]
#[error("processes of its tasks cannot be killed: {}", .0.iter().map(Pid::to_string).collect::<Vec<_>>().join(", "))]
pub struct Survivors(Vec<Pid>);

/// Adopted orphans fall to the main thread, which must be the caller. The other threads' children
/// are left to them. `note` is given an orphan's process group and exit status before it is reaped.
pub fn reap_orphans(note: impl Fn(Pid, i32)) {
    let flags = WaitPidFlag::WNOHANG | WaitPidFlag::__WNOTHREAD;
    loop {
        let orphan = match waitid(Id::All, flags | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT) {
            Ok(WaitStatus::StillAlive) | Err(Errno::ECHILD) => return,
            Ok(WaitStatus::Exited(pid, status @ 1..)) => {
                if let Ok(group) = getpgid(Some(pid)) {
                    note(group, status);
                }
                Some(pid)
            }
            Ok(ended) => ended.pid(),
            // It has died of a signal that has no name.
            Err(_) => None,
        };
        // Only its end was wanted.
        let _ = waitpid(orphan, Some(flags));
    }
}

/// Of any thread, living or unreaped. A process that adopts orphans and has no child has no
/// descendant either.
fn has_children() -> bool {
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    waitid(Id::All, flags) != Err(Errno::ECHILD)
}

pub fn has_living_descendants() -> bool {
    has_children() && !tree::descendants().is_empty()
}

/// Kills every descendant, and waits until all but the `ignored` one are gone.
pub fn kill_descendants(ignored: Option<Pid>) -> Result<(), Survivors> {
    let began = clock::now();
    let mut empty_readings = 0;
    loop {
        reap_orphans(|_, _| {});
        if !has_children() || empty_readings == EMPTY_READINGS {
            return Ok(());
        }

        let living: Vec<Pid> = tree::descendants()
            .iter()
            .map(|process| process.pid)
            .filter(|&pid| Some(pid) != ignored)
            .collect();
        for &pid in &living {
            if let Err(error) = kill(pid, Signal::SIGKILL) {
                tracing::trace!(%pid, %error, "cannot kill a process");
            }
        }

        let elapsed = clock::since(began);
        if living.is_empty() {
            empty_readings += 1;
        } else if elapsed >= KILL_TIMEOUT {
            return Err(Survivors(living));
        } else {
            empty_readings = 0;
        }
        std::thread::sleep((elapsed / 10).clamp(Duration::from_millis(2), clock::TICK));
    }
}
