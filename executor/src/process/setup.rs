//! Runs lines of bash for a whole node: its setup, and its teardown.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use bstr::{BString, ByteSlice};
use hqt_core::ledger::causes::last_line;
use hqt_core::task::{Failure, SetupLine};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, killpg};

use super::start::{NodeScript, StartingThread, TaskStarter, failure_in, memory_file};
use super::start_error::StartError;
use crate::clock;
use crate::shell::script::{self, SETUP_DESCRIPTOR};
use crate::shell::snapshot::Snapshot;
use crate::shell::task_shell::TaskShell;
use crate::sys::spawn::{Child, reap};

/// How much is kept of the end of what the lines have printed.
const OUTPUT_BYTES: u64 = 4096;
const MAX_SNAPSHOT_BYTES: u64 = 16 << 20;
const TOO_LARGE: &str =
    "its variables and functions take more than the limit of 8 MiB. Keep large data in a file";
const LOOK_INTERVAL_MILLIS: u16 = 100;
/// In characters.
const MAX_QUOTED: usize = 200;

/// Lines to run, and the shell to run them in.
#[derive(Clone, Copy)]
pub struct SetupRun<'a> {
    pub shell: &'a TaskShell,
    pub directory: &'a [u8],
    pub lines: &'a [SetupLine],
    pub time_limit: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct SetupFailure {
    /// Names the line and the cause.
    pub cause: String,
    pub output: BString,
    /// A line has ended the shell with status 0, so that it could not be asked for its state.
    pub has_exited_well: bool,
}

impl SetupFailure {
    pub fn plain(cause: impl ToString) -> Self {
        Self {
            cause: cause.to_string(),
            output: BString::default(),
            has_exited_well: false,
        }
    }
}

impl From<SetupFailure> for SetupError {
    fn from(failure: SetupFailure) -> Self {
        Self::Failed(failure)
    }
}

#[derive(Debug)]
pub enum SetupError {
    Failed(SetupFailure),
    /// The lines have not run to their end, through no fault of theirs.
    NotRun(StartError),
}

impl From<StartError> for SetupError {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Failed(failure) => Self::Failed(SetupFailure::plain(failure)),
            other => Self::NotRun(other),
        }
    }
}

impl SetupRun<'_> {
    /// What the lines leave running goes on, until the node leaves the run.
    pub fn perform(
        &self,
        starter: &TaskStarter,
        thread: &mut StartingThread,
        is_called_off: &dyn Fn() -> bool,
    ) -> Result<Snapshot, SetupError> {
        // A pipe would end with the lines, and so kill a server that they have started.
        let output = tempfile::tempfile().map_err(StartError::of("a temporary file"))?;
        let snapshot = memory_file(b"")?;
        let node_script = NodeScript {
            shell: self.shell,
            directory: self.directory,
            script: &script::for_node(self.lines),
            output: output.as_fd(),
            snapshot: snapshot.as_fd(),
        };
        let child = starter.start_for_node(thread, &node_script)?;
        let failure = self.wait_for(&child, is_called_off)?;

        let output = end_of(&output, OUTPUT_BYTES).map_err(StartError::of("its output"))?;
        let output = without_own_places(&output);
        if snapshot
            .metadata()
            .is_ok_and(|it| it.len() > MAX_SNAPSHOT_BYTES)
        {
            return Err(SetupFailure::plain(TOO_LARGE).into());
        }
        let written = end_of(&snapshot, MAX_SNAPSHOT_BYTES).map_err(StartError::of("its state"))?;
        let (indices, snapshot) = written.split_once_str("\0").unwrap_or((&written, b""));
        if let Some(snapshot) = Snapshot::parse(snapshot)
            && failure.is_none()
        {
            tracing::debug!(lines = self.lines.len(), "ran a setup");
            return Ok(snapshot);
        }
        Err(SetupError::Failed(SetupFailure {
            has_exited_well: failure.is_none(),
            cause: self.cause(indices, failure, &output),
            output,
        }))
    }

    fn wait_for(
        &self,
        child: &Child,
        is_called_off: &dyn Fn() -> bool,
    ) -> Result<Option<Failure>, StartError> {
        let began = clock::now();
        let mut exit = [PollFd::new(child.exited.as_fd(), PollFlags::POLLIN)];
        let mut early_end = None;
        while early_end.is_none() && poll(&mut exit, LOOK_INTERVAL_MILLIS) != Ok(1) {
            if is_called_off() {
                early_end = Some(Err(StartError::Closed));
            } else if let Some(limit) = self.time_limit.filter(|&it| clock::since(began) >= it) {
                early_end = Some(Ok(Some(Failure::TimeLimit(limit))));
            }
        }
        if early_end.is_some() {
            // The group's leader is unreaped, so there is a group.
            let _ = killpg(child.pid, Signal::SIGKILL);
        }
        let reaped = reap(child.pid).map_err(StartError::of("its exit status"))?;
        early_end.unwrap_or(Ok(failure_in(reaped.wait_status)))
    }

    /// `indices` are those of the lines that were begun.
    fn cause(&self, indices: &[u8], failure: Option<Failure>, output: &[u8]) -> String {
        let mut cause = String::new();
        if let Some(line) = self.lines.get(indices.fields().count().wrapping_sub(1)) {
            cause = match line.line {
                0 => format!("`{}`: ", shortened(&line.text.to_str_lossy())),
                number if output.is_empty() => format!(
                    "line {number}, `{}`: ",
                    shortened(&line.text.to_str_lossy())
                ),
                number => format!("line {number}: "),
            };
        }
        match failure {
            Some(failure) => cause += &failure.to_string(),
            None => cause += "it ended its shell",
        }
        if let Some(line) = last_line(output) {
            cause += &format!(": {}", shortened(&line));
        }
        cause
    }
}

/// Bash starts a message with the name of our own script, and the number of a line in that.
fn without_own_places(output: &[u8]) -> BString {
    let script = script::path_of(SETUP_DESCRIPTOR);
    let lines = output.lines_with_terminator().map(|line| {
        let after_name = line.strip_prefix(script.as_bytes());
        after_name
            .and_then(|rest| rest.splitn_str(3, ": ").nth(2))
            .unwrap_or(line)
    });
    bstr::concat(lines).into()
}

fn shortened(text: &str) -> String {
    let first_line = text.lines().next().unwrap_or_default();
    first_line.chars().take(MAX_QUOTED).collect()
}

fn end_of(file: &File, most: u64) -> io::Result<BString> {
    let size = file.metadata()?.len();
    let mut bytes = vec![0; size.min(most) as usize];
    file.read_exact_at(&mut bytes, size.saturating_sub(most))?;
    Ok(bytes.into())
}
