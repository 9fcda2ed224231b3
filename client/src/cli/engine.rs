//! Runs the COMMAND of `hqt pack` beside the coordinator, and closes the run when it has ended.

use std::io;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hqt_core::api::request::Request;
use hqt_core::ids::everything;
use hqt_core::job::{LOOKALIKES, PACKED_RUN, WANTS_REAL_ID};
use hqt_core::paths::path;
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::summary;
use hqt_executor::process::scratch::Scratch;
use hqt_executor::process::tree::family_of;
use hqt_executor::sys::inheritance::end_with_parent;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::steer;
use super::wait::is_ready;
use crate::coordinator::settings::Pack;
use crate::slurm::commands as slurm;
use crate::slurm::variables::drop_this_jobs;
use crate::view::console::tell;

const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// Whatever has stopped the run may have signalled the COMMAND too. It gets this long to tidy up before TERM.
const TERM_DELAY: Duration = Duration::from_secs(3);
/// Slurm ends a job with TERM to one process after another, and the coordinator's may come this much later.
const SIGNALS_APART: Duration = Duration::from_millis(300);
const KILL_DELAY: Duration = Duration::from_secs(25);
/// As a shell has them.
const CANNOT_START: u8 = 127;
const SIGNALLED: u8 = 128;
/// A COMMAND, or the program under its wrapper script, that dies of one of these has been stopped or has crashed.
const ENDING_SIGNALS: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGABRT,
    Signal::SIGKILL,
    Signal::SIGSEGV,
    Signal::SIGTERM,
];
const NO_JOBS: &str = "the COMMAND has given this run no job. If it sets PATH anew, as a login shell may, its jobs went to Slurm itself";

pub struct Engine<'a> {
    pub pack: &'a Pack,
    pub run: &'a RunDir,
    pub epoch: u32,
    /// The coordinator has ended.
    pub is_over: &'a AtomicBool,
}

impl Engine<'_> {
    pub fn run(&self) {
        if !self.wait_for_nodes() {
            return;
        }
        // What the COMMAND leaves running must not fall back on Slurm's own commands while the run lasts.
        let lookalikes = Scratch::create();
        let folder = lookalikes
            .as_ref()
            .map_err(|error| io::Error::from(error.kind()));
        let status = folder
            .and_then(|it| self.run_command(it))
            .unwrap_or_else(|error| {
                tell(format_args!(
                    "cannot run {}: {error}",
                    self.pack.command.first().cloned().unwrap_or_default()
                ));
                CANNOT_START
            });
        if slurm::current_job().is_some() {
            std::thread::sleep(SIGNALS_APART);
        }
        let mut requests = vec![Request::CommandEnded(status)];
        if ENDING_SIGNALS
            .iter()
            .any(|&signal| status == SIGNALLED + signal as u8)
        {
            // It has had no chance to cancel its jobs, and nobody is left to want them.
            requests.insert(0, Request::Cancel(everything().into_iter().collect()));
        }
        for request in requests {
            if !self.is_over()
                && let Err(error) = steer::ask(self.run, &request)
                && !self.is_over()
            {
                tell(format_args!(
                    "the COMMAND has ended, but the run cannot be closed: {error}. Try: hqt close {}",
                    self.run.path.display()
                ));
            }
        }
        while !self.is_over() {
            std::thread::park_timeout(LOOK_INTERVAL);
        }
        if status == 0 && summary::read(self.run).is_some_and(|it| it.tasks.total == 0) {
            tell(NO_JOBS);
        }
    }

    fn is_over(&self) -> bool {
        self.is_over.load(Ordering::Acquire)
    }

    /// Only nodes that are up can tell which jobs to refuse. Returns false if none came.
    fn wait_for_nodes(&self) -> bool {
        while !self.is_over() {
            if summary::read(self.run).is_some_and(|it| it.epoch == self.epoch && is_ready(&it)) {
                return true;
            }
            std::thread::park_timeout(LOOK_INTERVAL);
        }
        false
    }

    fn run_command(&self, lookalikes: &Scratch) -> io::Result<u8> {
        for name in LOOKALIKES {
            symlink(std::env::current_exe()?, lookalikes.path().join(name))?;
        }
        let others = std::env::var_os("PATH").unwrap_or_default();
        let folders = [lookalikes.path().to_owned()]
            .into_iter()
            .chain(std::env::split_paths(&others));

        let (program, arguments) = self
            .pack
            .command
            .split_first()
            .ok_or(io::ErrorKind::NotFound)?;
        let mut command = Command::new(path(program));
        command
            .args(arguments.iter().map(|word| path(word)))
            .current_dir(path(&self.pack.folder));
        // To an engine this is a login node.
        drop_this_jobs(&mut command);
        command
            .env_remove("HQT_ALLOCATION")
            .env_remove(WANTS_REAL_ID);
        command.env(
            "PATH",
            std::env::join_paths(folders).map_err(io::Error::other)?,
        );
        command.env(PACKED_RUN, &self.run.path);
        if self.pack.gives_real_job_id {
            command.env(WANTS_REAL_ID, "1");
        }
        end_with_parent(&mut command);

        let status = self.wait_for(command.spawn()?)?;
        let signalled = status.signal().map(|signal| i32::from(SIGNALLED) + signal);
        Ok(status.code().or(signalled).unwrap_or(1) as u8)
    }

    fn wait_for(&self, mut child: Child) -> io::Result<ExitStatus> {
        let mut over_since = None;
        let mut signals = [(TERM_DELAY, Signal::SIGTERM), (KILL_DELAY, Signal::SIGKILL)]
            .into_iter()
            .peekable();
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            if self.is_over() {
                let waited = over_since.get_or_insert_with(Instant::now).elapsed();
                if let Some((_, signal)) = signals.next_if(|(delay, _)| waited >= *delay) {
                    for process in family_of(Pid::from_raw(child.id().cast_signed())) {
                        // One that has just exited needs no signal.
                        let _ = kill(process, signal);
                    }
                }
            }
            std::thread::park_timeout(LOOK_INTERVAL);
        }
    }
}
