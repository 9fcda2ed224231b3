//! Chooses which of a task's processes get a signal that is meant for its program.
//!
//! A shell, a wrapper script or the `tee` of a pipe would die of it, and take the program's work with
//! them. So it goes only to the processes that expect it, if there are any.

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use procfs::process::Process;

use super::tree::Descendant;

/// A later variant has the better claim.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    None,
    /// A shell with a trap on EXIT catches every signal, only to run that trap and die.
    CatchesAll,
    Expects,
}

/// Empty if no process expects the signal.
pub fn of(signal: Signal, processes: &[Descendant]) -> Vec<Pid> {
    let claims: Vec<(Pid, Claim)> = processes
        .iter()
        .map(|it| (it.pid, claim_of(it.pid, signal).unwrap_or(Claim::None)))
        .collect();
    let best = claims.iter().map(|&(_, claim)| claim).max();
    claims
        .into_iter()
        .filter(|&(_, claim)| claim != Claim::None && Some(claim) == best)
        .map(|(pid, _)| pid)
        .collect()
}

fn claim_of(pid: Pid, signal: Signal) -> Option<Claim> {
    let has = |mask: u64, signal: Signal| mask & (1 << (signal as i32 - 1)) != 0;
    let process = Process::new(pid.as_raw()).ok()?;
    let status = process.status().ok()?;
    // A script has its own name, so it is the program behind it that tells.
    let is_bash = || process.exe().is_ok_and(|program| program.ends_with("bash"));
    if has(status.sigcgt, Signal::SIGVTALRM) && has(status.sigcgt, Signal::SIGXCPU) && is_bash() {
        return Some(Claim::CatchesAll);
    }
    // While a thread is in `sigwait`, the signals that it waits for show as not blocked.
    let is_waiting = || {
        process
            .wchan()
            .is_ok_and(|call| call.contains("sigtimedwait"))
    };
    let expects = has(status.sigcgt | status.sigign | status.sigblk, signal) || is_waiting();
    expects.then_some(Claim::Expects)
}
