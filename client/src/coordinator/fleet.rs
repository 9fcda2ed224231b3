//! The one process that a coordinator starts itself: srun, or an executor on this machine.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use bstr::{BString, ByteSlice};
use hqt_core::protocol::messages::Step;
use hqt_executor::sys::inheritance::detach_until_parent_dies;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use super::event::{Event, Events};
use super::network::Network;
use crate::slurm::allocations::PoolLimits;
use crate::slurm::options::{JobShape, SlurmOptions};
use crate::slurm::step::{ExecutorArgs, ourselves};

const MAX_LINE: u64 = 4096;

/// Where a run's nodes come from.
#[derive(Clone, Debug)]
pub enum Plan {
    ThisMachine,
    Step {
        options: SlurmOptions,
        shape: JobShape,

        /// The job exists for this run alone, so nodes that it is done with can go back to Slurm.
        owns_job: bool,
    },
    Pool {
        options: SlurmOptions,
        limits: PoolLimits,
    },
}

pub struct Launcher {
    /// Never reaped before it is dropped, so that its number stays its own.
    child: Child,
    pub has_ended: bool,
}

impl Launcher {
    pub fn on_this_machine(
        run: &Path,
        launch: u32,
        network: &Network,
        events: &Events,
    ) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        network.adopt(ours)?;
        let mut command = ourselves("guardian", &ExecutorArgs::to(run, Some(launch)));
        detach_until_parent_dies(command.stdin(OwnedFd::from(theirs)));
        Self::start(command, events)
    }

    /// Must be called on the first thread, with whose end the process is told to stop.
    pub fn start(mut command: Command, events: &Events) -> io::Result<Self> {
        let (output, end) = io::pipe()?;
        let child = command.stdout(end.try_clone()?).stderr(end).spawn()?;
        let (pid, events) = (Pid::from_raw(child.id().cast_signed()), events.clone());
        std::thread::Builder::new()
            .name("launcher".into())
            .spawn(move || {
                let (mut output, mut line) = (BufReader::new(output), Vec::new());
                while output
                    .by_ref()
                    .take(MAX_LINE)
                    .read_until(b'\n', &mut line)
                    .is_ok_and(|length| length > 0)
                {
                    let _ = events.blocking_send(Event::LauncherSaid(
                        std::mem::take(&mut line)
                            .trim_end()
                            .to_str_lossy()
                            .into_owned(),
                    ));
                }
                let _ = waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT);
                let _ = events.blocking_send(Event::LauncherEnded);
            })?;
        Ok(Self {
            child,
            has_ended: false,
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// TERM makes srun kill its step, or give up its place in the queue.
    pub fn signal(&self, signal: Signal) {
        // One that has exited needs no signal.
        let _ = kill(Pid::from_raw(self.pid().cast_signed()), signal);
    }
}

/// srun's `-o` and `-e`, which get the run's own output. Their names can hold the job's id.
#[derive(Debug, Default)]
pub struct Logs {
    pub output: Option<BString>,
    pub errors: Option<BString>,
    pub job_name: Option<BString>,
}

impl Logs {
    pub fn redirect(&self, step: &Step, node: &str) -> Result<(), String> {
        let open = |pattern: &BString| {
            let path = if pattern == "none" {
                "/dev/null".into()
            } else {
                self.expand(pattern, step, node)
            };
            File::create(&path).map_err(|error| {
                format!(
                    "cannot write {}, which -o or -e names: {error}",
                    path.display()
                )
            })
        };
        let named = |pattern: &&BString| *pattern != "all";
        let output = self.output.as_ref().filter(named).map(open).transpose()?;
        let errors = self
            .errors
            .as_ref()
            .filter(named)
            .filter(|_| self.errors != self.output)
            .map(open)
            .transpose()?;
        let redirected = [
            output.as_ref().map(nix::unistd::dup2_stdout),
            errors
                .as_ref()
                .or(output.as_ref())
                .map(nix::unistd::dup2_stderr),
        ];
        redirected
            .into_iter()
            .flatten()
            .collect::<Result<(), _>>()
            .map_err(|error| format!("cannot redirect the output: {error}"))
    }

    /// As srun does for the first rank.
    fn expand(&self, mut pattern: &[u8], step: &Step, node: &str) -> PathBuf {
        let mut name = Vec::new();
        while let Some((text, rest)) = pattern.split_once_str("%") {
            let (digits, rest) =
                rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
            let padded = |number: u32| {
                format!(
                    "{number:00$}",
                    digits.to_str_lossy().parse().unwrap_or(0).min(10)
                )
            };
            let value = match rest.first() {
                Some(b'j' | b'A') => padded(step.job.0),
                Some(b'J') => format!("{}.{}", padded(step.job.0), step.number),
                Some(b's') => padded(step.number),
                Some(b'n' | b't') => padded(0),
                Some(b'N') => node.to_owned(),
                Some(b'u') => std::env::var("USER").unwrap_or_default(),
                Some(b'x') => self
                    .job_name
                    .as_ref()
                    .map_or("hq-tasks".to_owned(), ToString::to_string),
                Some(b'%') | None => "%".to_owned(),
                Some(other) => format!("%{}", char::from(*other)),
            };
            name.extend([text, value.as_bytes()].concat());
            pattern = rest.get(1..).unwrap_or_default();
        }
        hqt_core::paths::path(&[&name, pattern].concat()).to_owned()
    }
}
