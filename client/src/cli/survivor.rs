//! `hqt survivor`, which a node's supervisor becomes once its executor has ended. It sees to it that
//! the job does not stay allocated with nobody to end it. `slurm::orphan` says how, and decides.

mod run_watch;

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use hqt_core::ids::JobId;
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::summary::{self, State, Summary, SummaryWriter};
use hqt_core::rundir::{epoch, log};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use self::run_watch::RunWatch;
use super::batch_job::{HandOver, hand_over};
use super::error::{CliError, Exit};
use super::run_log::note;
use crate::slurm::commands as slurm;
use crate::slurm::job_state::{JobName, JobState, Phase};
use crate::slurm::orphan::{self, Decision, Facts, MOST_REQUEUES, OwnJob, Run, Turns};
use crate::slurm::step::ExecutorArgs;

/// Long enough for a dropped SYN to be sent again.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// An observer can time a coordinator's silence only if it reads the run about this often.
const READ_INTERVAL: Duration = Duration::from_secs(5);
/// A job that Slurm has not requeued after this many tries counts as one that may not be.
const REQUEUE_TRIES: u32 = 3;
/// How long another survivor gets to queue the chain's next job, and to cancel this one.
const HAND_OVER_TIME: Duration = Duration::from_secs(60);
/// One error of Slurm's or of the disk's must not end a chain.
const HAND_OVER_TRIES: u32 = 5;
const HAND_OVER_PAUSE: Duration = Duration::from_secs(3);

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
    run: RunWatch,
    timer: Timer,
    earlier_requeues: u32,
    failed_requeues: u32,
}

impl<'a> Survivor<'a> {
    fn new(
        job: JobId,
        own_job: OwnJob,
        launcher: SocketAddr,
        folder: &'a Path,
    ) -> io::Result<Self> {
        // The timer comes first, so that the watch's thread inherits the blocked TERM.
        let timer = Timer::new()?;
        Ok(Self {
            job,
            own_job,
            launcher,
            folder,
            run: RunWatch::start(folder, job)?,
            timer,
            earlier_requeues: earlier_requeues(folder, job),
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
            // Slurm is asked last, since to act on an old answer could undo a user's scancel.
            let run = self.run.look();
            let state = self.current_state()?;
            let is_done = match state {
                Some(state) => self.decide_and_act(state, run, waited)?,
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

    /// A TERM that came while Slurm was being asked means that its answer is out of date.
    fn current_state(&mut self) -> io::Result<Option<JobState>> {
        let state = job_state(self.job);
        Ok(match self.timer.sleep(Duration::ZERO)? {
            Waking::OnTime => state,
            Waking::ByTerm => job_state(self.job),
        })
    }

    /// Returns whether the job needs nothing more from this node.
    fn decide_and_act(
        &mut self,
        mut job: JobState,
        run: Run,
        waited: Duration,
    ) -> io::Result<bool> {
        if self.failed_requeues >= REQUEUE_TRIES {
            job.may_requeue = false;
        }
        let facts = Facts {
            own_job: self.own_job,
            job,
            run,
            requeues: self.earlier_requeues,
            waited,
        };
        let decision = orphan::decide(&facts);
        tracing::debug!(?facts, ?decision, "looked at the job");

        Ok(match decision {
            Decision::Leave => true,
            Decision::LookAgain => false,
            Decision::Cancel => cancel(job.name),
            Decision::HandOver => self.settle_and_cancel(job.name, hand_over)?,
            Decision::GiveUp => self.settle_and_cancel(job.name, give_up)?,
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
            note(&run, requeue_note(self.job));
        }
        true
    }

    /// Has `settle` record what becomes of the run. Returns whether the job is ending.
    fn settle_and_cancel(
        &mut self,
        name: JobName,
        settle: fn(&RunDir, JobId) -> Result<HandOver, CliError>,
    ) -> io::Result<bool> {
        let id = self.job;
        let outcome = retry(HAND_OVER_PAUSE, || settle(&RunDir::find(self.folder)?, id));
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
            self.run.refresh();
            time -= READ_INTERVAL;
        }
        self.timer.sleep(time)
    }
}

fn retry<T>(
    pause: Duration,
    mut action: impl FnMut() -> Result<T, CliError>,
) -> Result<T, CliError> {
    for _ in 1..HAND_OVER_TRIES {
        match action() {
            Ok(outcome) => return Ok(outcome),
            Err(error) => tracing::warn!("trying again after: {error}"),
        }
        std::thread::sleep(pause);
    }
    action()
}

fn requeue_note(job: JobId) -> String {
    format!("the coordinator's node failed in job {job}, which is requeued")
}

/// Slurm's count includes preemptions, so where it matters the run's log is asked which were ours.
fn earlier_requeues(folder: &Path, job: JobId) -> u32 {
    let restarts = slurm::restarts();
    if restarts < MOST_REQUEUES {
        return restarts;
    }
    let Ok(Some(log)) = RunDir::find(folder).and_then(|run| log::read(&run)) else {
        return restarts;
    };
    let text = requeue_note(job);
    let ours = log.entries.iter().filter(|entry| entry.text == text);
    u32::try_from(ours.count()).map_or(restarts, |ours| ours.min(restarts))
}

/// Records that the run has stopped, whatever is left of its chain.
fn give_up(run: &RunDir, job: JobId) -> Result<HandOver, CliError> {
    let Some(last) = summary::try_read(run)?.filter(|summary| summary.job == Some(job)) else {
        return Ok(HandOver::Done);
    };
    if last.state.has_ended() && !last.is_provisional {
        return Ok(HandOver::Done);
    }
    let Some(claim) = epoch::claim_after(&run.path, last.epoch)? else {
        return Ok(HandOver::ByAnother);
    };

    let reason = format!(
        "the coordinator's node failed again in job {job}, after {MOST_REQUEUES} requeues for \
         that. Check whether a task brings its node down, and then submit the run again"
    );
    note(run, reason.clone());
    SummaryWriter::open(run)?.write_durably(Summary {
        epoch: claim.epoch,
        state: State::Stopped,
        reason: Some(reason),
        exit_status: None,
        tasks: last.tasks.with_running(0),
        nodes: Vec::new(),
        contact: None,
        parked: false,
        is_provisional: false,
        ..last
    })?;
    Ok(HandOver::Done)
}

/// `None` if Slurm gives no answer.
fn job_state(job: JobId) -> Option<JobState> {
    let listing = ask(&["scontrol", "--details", "show", "job", &job.to_string()])?;
    JobState::parse(&listing, job, slurm::restarts())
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::error::usage;

    #[test]
    fn a_hand_over_outlasts_a_passing_error_but_not_a_lasting_one() {
        for (failures, succeeds) in [(HAND_OVER_TRIES - 1, true), (HAND_OVER_TRIES, false)] {
            let mut tries = 0;
            let outcome = retry(Duration::ZERO, || {
                tries += 1;
                if tries > failures {
                    Ok(())
                } else {
                    usage("no answer")
                }
            });
            assert_eq!(outcome.is_ok(), succeeds);
        }
    }

    #[test]
    fn a_run_that_is_given_up_says_why() {
        let folder = tempfile::tempdir().unwrap();
        let run = RunDir::create(folder.path().to_owned()).unwrap();
        let running = Summary {
            state: State::Running,
            job: Some(JobId(7)),
            ..Summary::default()
        };
        let mut writer = SummaryWriter::open(&run).unwrap();
        writer.write_durably(running).unwrap();

        assert!(matches!(give_up(&run, JobId(7)), Ok(HandOver::Done)));
        let last = summary::read(&run).unwrap();
        assert_eq!(last.state, State::Stopped);
        let logged = log::read(&run).unwrap().unwrap().entries.remove(0).text;
        assert!(logged.contains("after 3 requeues"));
        assert_eq!(last.reason, Some(logged));
    }
}
