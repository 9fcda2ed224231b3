//! The one process that the runtime starts for the whole run: srun, or an executor on this machine.

use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::process::{Child, Command};

use bstr::ByteSlice;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use super::events::{Event, Events};
use crate::coordinator::input::{Input, LauncherEvent};

const MAX_LINE: u64 = 4096;

pub struct Launcher {
    /// Never reaped before it is dropped, so that its number stays its own.
    child: Child,
}

impl Launcher {
    /// Must be called on the first thread, with whose end the process is told to stop.
    pub fn start(mut command: Command, events: &Events) -> io::Result<Self> {
        let (output, its_end) = io::pipe()?;
        let child = command
            .stdout(its_end.try_clone()?)
            .stderr(its_end)
            .spawn()?;
        let launcher = Self { child };
        let pid = launcher.pid();
        let events = events.clone();
        std::thread::Builder::new()
            .name("launcher".into())
            .spawn(move || {
                read_lines(output, &events);
                let end = match waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT) {
                    Ok(WaitStatus::Signaled(..)) => LauncherEvent::Killed,
                    _ => LauncherEvent::Exited,
                };
                events.send_input(Input::Launcher(end));
            })?;
        Ok(launcher)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.id().cast_signed())
    }

    /// TERM makes srun kill its step, or give up its place in the queue.
    pub fn signal(&self, signal: Signal) {
        if let Err(error) = kill(self.pid(), signal) {
            tracing::debug!(%error, %signal, "cannot signal the launcher");
        }
    }
}

fn read_lines(output: PipeReader, events: &Events) {
    let mut output = BufReader::new(output);
    loop {
        let mut line = Vec::new();
        match output.by_ref().take(MAX_LINE).read_until(b'\n', &mut line) {
            Ok(0) | Err(_) => return,
            Ok(_) => pass_on(line.trim_end().to_str_lossy().into_owned(), events),
        }
    }
}

fn pass_on(line: String, events: &Events) {
    if is_cancellation(&line) {
        events.send_input(Input::Launcher(LauncherEvent::StepCancelled));
    }
    let Some(nodes) = failed_nodes(&line) else {
        return events.send(Event::LauncherLine(line));
    };
    // Once a run works, these statuses are its own, passed on so that Slurm records them.
    let withheld_line = if line.contains("Exited with exit code") {
        Some(line)
    } else {
        events.send(Event::LauncherLine(line));
        None
    };
    events.send_input(Input::Launcher(LauncherEvent::RanksFailed {
        nodes,
        withheld_line,
    }));
}

/// Whether it is slurmstepd's `*** STEP 7.0 ON n1 CANCELLED AT <time> ***`. For a time limit, a
/// failed node and the like, Slurm adds `DUE TO` and the reason.
fn is_cancellation(line: &str) -> bool {
    line.contains("*** STEP ") && line.contains(" CANCELLED AT ") && !line.contains(" DUE TO ")
}

/// The nodes of a line such as `srun: error: n[1-2]: tasks 0-1: Exited with exit code 2`.
fn failed_nodes(line: &str) -> Option<Vec<String>> {
    let (nodes, _) = line.strip_prefix("srun: error: ")?.split_once(": task")?;
    hostlist_parser::parse(nodes).ok()
}

#[cfg(test)]
mod tests {
    use super::{failed_nodes, is_cancellation};

    #[test]
    fn a_step_that_slurm_ends_for_a_reason_of_its_own_is_not_cancelled() {
        let line = |end| format!("slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 12:00 {end}");
        assert!(is_cancellation(&line("***")));
        assert!(!is_cancellation(&line("DUE TO TIME LIMIT ***")));
        assert!(!is_cancellation(&line("DUE TO PREEMPTION ***")));
    }

    #[test]
    fn only_the_end_of_ranks_names_nodes() {
        let nodes = failed_nodes("srun: error: n[1-2]: tasks 0-1: Exited with exit code 2");
        assert_eq!(nodes.unwrap(), ["n1", "n2"]);
        assert_eq!(
            failed_nodes("srun: error: g7: task 3: Killed").unwrap(),
            ["g7"]
        );
        assert_eq!(failed_nodes("srun: error: Node failure on n2"), None);
        assert_eq!(failed_nodes("hqt: node n1: task 3 is odd"), None);
    }
}
