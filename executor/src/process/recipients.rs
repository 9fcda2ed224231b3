//! Chooses which of a task's processes get a signal that is meant for its program.
//!
//! A shell, a wrapper script or the `tee` of a pipe would die of it, and take the program's work with
//! them. So it goes only to the processes that expect it, if there are any.

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid};
use procfs::process::{FDTarget, Process};

use super::tree::{self, Descendant};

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

/// The processes of `group` that are to get TERM, unless those are all. While a program answers
/// TERM, what reads its output is spared: the program would die of the broken pipe.
pub fn of_termination(group: Pid) -> Option<Vec<Pid>> {
    let mut processes = tree::family_of(group);
    processes.retain(|&pid| getpgid(Some(pid)) == Ok(group));
    let expects = |pid: Pid| claim_of(pid, Signal::SIGTERM) == Some(Claim::Expects);
    let is_spared = |pid: &Pid| reads_a_pipe(*pid) && !expects(*pid);
    if !processes.iter().any(is_spared) || !processes.iter().copied().any(expects) {
        return None;
    }
    processes.retain(|pid| !is_spared(pid));
    Some(processes)
}

fn reads_a_pipe(pid: Pid) -> bool {
    let input = Process::new(pid.as_raw()).and_then(|process| process.fd_from_fd(0));
    input.is_ok_and(|it| matches!(it.target, FDTarget::Pipe(_)))
}

pub fn signal_each(processes: &[Pid], signal: Signal) {
    for &pid in processes {
        // A process that has just exited needs no signal.
        let _ = kill(pid, signal);
    }
}

fn is_line_without_trap_on_int(words: &[String]) -> bool {
    matches!(words, [bash, option, ..] if bash == "bash" && option == "--norc")
        && !words
            .iter()
            .any(|word| word.contains("trap ") && word.contains("INT"))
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
    // While bash waits for a command it catches INT, only to die of it later.
    if signal == Signal::SIGINT
        && process
            .cmdline()
            .is_ok_and(|words| is_line_without_trap_on_int(&words))
    {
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
