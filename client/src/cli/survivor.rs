//! `hqt survivor`, which a node's supervisor becomes once its executor has ended. It sees to it that
//! the job does not stay allocated with nobody to end it. `slurm::orphan` says how, and decides.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use hqt_core::ids::JobId;
use hqt_core::rundir::epoch::judgement::HEARTBEAT_OVERDUE;
use hqt_core::rundir::epoch::{EpochFile, Observer, SlurmState};
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::summary::{Executors, Summary};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::batch_job::{HandOver, hand_over};
use super::error::{CliError, Exit};
use super::order::note;
use crate::slurm::commands as slurm;
use crate::slurm::job_state::{JobName, JobState, Phase};
use crate::slurm::orphan::{self, Decision, Facts, OwnJob, Run, Turns};
use crate::slurm::step::ExecutorArgs;

/// Long enough for a dropped SYN to be sent again.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// An observer can time a coordinator's silence only if it reads the run about this often.
const READ_INTERVAL: Duration = Duration::from_secs(5);
/// A job that Slurm has not requeued after this many tries counts as one that may not be.
const REQUEUE_TRIES: u32 = 3;
/// How long another survivor gets to queue the chain's next job, and to cancel this one.
const HAND_OVER_TIME: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    executor: ExecutorArgs,
    /// The executor's exit status, which is this command's too
    #[arg(long)]
    status: u8,
}

pub fn main(Arguments { executor, status }: &Arguments) -> Exit {
    if let Some(job) = slurm::current_job()
        && let Some(own_job) = executor.own_job
        && let Some(launcher) = launchers_address(executor)
        && !answers(launcher)
    {
        tracing::info!(%job, "the launcher does not answer, so this node stays to watch the job");
        let watched =
            Survivor::new(job, own_job, launcher, &executor.run).and_then(Survivor::watch);
        if let Err(error) = watched {
            tracing::error!("job {job} may be left allocated and idle: {error}. Check with squeue");
        }
    }
    Ok(*status)
}

fn launchers_address(executor: &ExecutorArgs) -> Option<SocketAddr> {
    let host: IpAddr = variable("SLURM_LAUNCH_NODE_IPADDR")?;
    let port = executor.launcher_port.or(executor.port)?;
    Some(SocketAddr::new(host, port))
}

fn answers(launcher: SocketAddr) -> bool {
    TcpStream::connect_timeout(&launcher, CONNECT_TIMEOUT).is_ok()
}

fn variable<T: FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}

struct Survivor<'a> {
    job: JobId,
    own_job: OwnJob,
    launcher: SocketAddr,
    folder: &'a Path,
    /// `None` until this node has found the run directory.
    observer: Option<Observer>,
    timer: Timer,
    failed_requeues: u32,
}

impl<'a> Survivor<'a> {
    fn new(
        job: JobId,
        own_job: OwnJob,
        launcher: SocketAddr,
        folder: &'a Path,
    ) -> io::Result<Self> {
        Ok(Self {
            job,
            own_job,
            launcher,
            folder,
            observer: None,
            timer: Timer::new()?,
            failed_requeues: 0,
        })
    }

    /// Returns once the job needs nothing more from this node.
    fn watch(mut self) -> io::Result<()> {
        let turns = Turns {
            node: variable("SLURM_NODEID").unwrap_or(0),
            nodes: variable("SLURM_STEP_NUM_NODES").unwrap_or(1),
        };
        // A sum of pauses, so that neither a suspension nor an outage of Slurm's counts towards it.
        let mut waited = Duration::ZERO;

        std::thread::sleep(turns.quick_pause());
        for look in 0.. {
            let state = job_state(self.job);
            let is_done = match state {
                Some(state) => self.decide_and_act(state, waited)?,
                None => false,
            };
            if is_done || self.timer.has_got_term {
                break;
            }

            let pause = turns.pause_after(look, waited);
            if self.pause(pause)? == Waking::ByTerm {
                // The job is ending, on all nodes at once. One more look tells why.
                std::thread::sleep(turns.quick_pause());
            } else if answers(self.launcher) {
                break;
            } else if state.is_some_and(|state| state.phase == Phase::Running) {
                waited += pause;
            }
        }
        Ok(())
    }

    /// Returns whether the job needs nothing more from this node.
    fn decide_and_act(&mut self, mut job: JobState, waited: Duration) -> io::Result<bool> {
        if self.failed_requeues >= REQUEUE_TRIES {
            job.may_requeue = false;
        }
        let facts = Facts {
            own_job: self.own_job,
            job,
            run: self.look_at_run(),
            waited,
        };
        let decision = orphan::decide(&facts);
        tracing::debug!(?facts, ?decision, "looked at the job");

        Ok(match decision {
            Decision::Leave => true,
            Decision::LookAgain => false,
            Decision::Cancel => cancel(job.name),
            Decision::HandOver => self.hand_over_and_cancel(job.name)?,
            Decision::Requeue => self.requeue(job.name),
        })
    }

    /// Returns whether Slurm has done it.
    fn requeue(&mut self, name: JobName) -> bool {
        if ask(&["scontrol", "requeue", &name.to_string()]).is_none() {
            self.failed_requeues += 1;
            return false;
        }
        // Nobody else writes to the run: the job starts again only when this process has ended.
        if let Ok(run) = RunDir::find(self.folder) {
            let job = self.job;
            note(
                &run,
                format!("the coordinator's node failed in job {job}, which is requeued"),
            );
        }
        true
    }

    /// Returns whether the job is ending.
    fn hand_over_and_cancel(&mut self, name: JobName) -> io::Result<bool> {
        let id = self.job;
        let outcome = RunDir::find(self.folder)
            .map_err(CliError::from)
            .and_then(|run| hand_over(&run, id));
        match outcome {
            Ok(HandOver::Done) => {}
            // Cancelling the job now could cut the other survivor's sbatch short.
            Ok(HandOver::ByAnother) => {
                if self.timer.has_got_term || self.timer.sleep(HAND_OVER_TIME)? == Waking::ByTerm {
                    return Ok(true);
                }
            }
            Err(error) => tracing::error!("the run cannot go on after job {id}: {error}"),
        }
        Ok(cancel(name))
    }

    /// Sleeps, and meanwhile keeps reading the run.
    fn pause(&mut self, mut time: Duration) -> io::Result<Waking> {
        while time > READ_INTERVAL {
            if self.timer.sleep(READ_INTERVAL)? == Waking::ByTerm {
                return Ok(Waking::ByTerm);
            }
            self.look_at_run();
            time -= READ_INTERVAL;
        }
        self.timer.sleep(time)
    }

    fn look_at_run(&mut self) -> Run {
        if self.observer.is_none()
            && let Ok(run) = RunDir::find(self.folder)
        {
            // Slurm is asked in turns, and not by the observers of all the nodes at once.
            self.observer = Some(Observer::for_reader(&run, |_| SlurmState::Unknown));
        }
        let seen = match self.observer.as_mut().map(Observer::look) {
            Some(Ok(seen)) => seen,
            Some(Err(error)) => {
                tracing::debug!(%error, "cannot read the run");
                return Run::Unknown;
            }
            None => return Run::Unknown,
        };
        let evidence = seen.evidence;
        match evidence.owners_summary() {
            // The run may have been deleted, but this node may as well have lost the filesystem.
            _ if evidence.epoch_file == EpochFile::Missing => Run::Unknown,
            _ if seen.state.is_gone() => Run::Over,
            _ if evidence.heartbeat.silent_for >= HEARTBEAT_OVERDUE => Run::Overdue,
            Some(summary) if uses_job(summary, self.job) => Run::UsesJob,
            _ => Run::IgnoresJob,
        }
    }
}

fn uses_job(summary: &Summary, our_job: JobId) -> bool {
    let is_ours =
        |executors: &Executors| matches!(executors, Executors::Step { job, .. } if *job == our_job);
    summary.job == Some(our_job) || summary.executors.iter().any(is_ours)
}

/// `None` if Slurm gives no answer.
fn job_state(job: JobId) -> Option<JobState> {
    let listing = ask(&["scontrol", "--details", "show", "job", &job.to_string()])?;
    JobState::parse(&listing, job, variable("SLURM_RESTART_COUNT").unwrap_or(0))
}

/// Returns whether Slurm has done it.
fn cancel(job: JobName) -> bool {
    ask(&["scancel", "--quiet", &job.to_string()]).is_some()
}

fn ask(words: &[&str]) -> Option<String> {
    slurm::ask(words)
        .inspect_err(|error| tracing::debug!(?words, %error, "a command of Slurm's failed"))
        .ok()
}

/// Sleeps, but wakes for the TERM with which Slurm ends the job.
struct Timer {
    term: SignalFd,
    has_got_term: bool,
}

#[derive(PartialEq)]
enum Waking {
    OnTime,
    ByTerm,
}

impl Timer {
    fn new() -> io::Result<Self> {
        let term = SigSet::from(Signal::SIGTERM);
        term.thread_block()?;
        Ok(Self {
            term: SignalFd::with_flags(&term, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?,
            has_got_term: false,
        })
    }

    fn sleep(&mut self, time: Duration) -> io::Result<Waking> {
        let timeout = PollTimeout::try_from(time).unwrap_or(PollTimeout::MAX);
        let mut sources = [PollFd::new(self.term.as_fd(), PollFlags::POLLIN)];
        while poll(&mut sources, timeout) == Err(nix::Error::EINTR) {}
        if self.term.read_signal()?.is_none() {
            return Ok(Waking::OnTime);
        }
        self.has_got_term = true;
        Ok(Waking::ByTerm)
    }
}
