//! The steps from the decision to end a run to its last record. Only the disk is waited for
//! without a limit, and a signal ends that wait.

use std::time::Duration;

use hqt_core::ids::JobId;

use super::action::SlurmCall;
use super::capacity::Pool;
use super::launcher::Launcher;
use super::members::Members;
use super::notice::Notice;
use super::turn::Turn;

/// How long srun gets to exit by itself once the executors have.
const SRUN_TIMEOUT: Duration = Duration::from_secs(10);
/// It never does while one of its ranks is lost, or has yet to start.
const SHORT_SRUN_TIMEOUT: Duration = Duration::from_secs(1);
const POOL_CALL_TIMEOUT: Duration = Duration::from_secs(25);
/// After this long the user is told that the run waits for its disk.
const DISK_NOTICE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
enum Step {
    /// The executors end their tasks, store the results and exit.
    Executors,
    /// The pool's last call may be a submission, whose job will have to be cancelled.
    PoolCall {
        deadline: Duration,
    },
    Launcher {
        deadline: Duration,
    },
    /// Slurm is cancelling the jobs that would be left behind.
    Cancelling(Vec<JobId>),
    /// The disk is to finish what it has begun, and then to take the last record.
    Disk {
        since: Duration,
        is_told: bool,
    },
}

pub struct Shutdown {
    step: Step,
    /// How long the launcher gets to exit by itself, unless a rank is lost.
    launcher_timeout: Duration,
    is_abandoned: bool,
}

impl Shutdown {
    pub fn after_work() -> Self {
        Self::new(SRUN_TIMEOUT)
    }

    pub fn before_work(members: &Members) -> Self {
        // Without executors to end it, srun's job may stay in the queue for days.
        if members.is_empty() {
            Self::new(Duration::ZERO)
        } else {
            Self::new(SHORT_SRUN_TIMEOUT)
        }
    }

    fn new(launcher_timeout: Duration) -> Self {
        Self {
            step: Step::Executors,
            launcher_timeout,
            is_abandoned: false,
        }
    }

    /// The user, having been told that the disk does not answer, will wait no longer.
    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned
    }

    pub fn signalled(&mut self) {
        self.is_abandoned |= matches!(self.step, Step::Disk { is_told: true, .. });
    }

    pub fn jobs_cancelled(&mut self, jobs: &[JobId], now: Duration) {
        if matches!(&self.step, Step::Cancelling(awaited) if awaited == jobs) {
            self.await_disk(now);
        }
    }

    fn await_disk(&mut self, now: Duration) {
        self.step = Step::Disk {
            since: now,
            is_told: false,
        };
    }

    /// Takes all the steps that can be taken now. Returns whether only the last record is left.
    pub fn advance(
        &mut self,
        members: &Members,
        pool: Option<&Pool>,
        launcher: &mut Launcher,
        turn: &mut Turn,
    ) -> bool {
        if self.step == Step::Executors && members.is_empty() {
            let deadline = turn.now() + POOL_CALL_TIMEOUT;
            self.step = Step::PoolCall { deadline };
        }
        if let Step::PoolCall { deadline } = self.step
            && (!pool.is_some_and(Pool::is_asking) || turn.has_reached(deadline))
        {
            if members.has_lost_a_rank() {
                self.launcher_timeout = self.launcher_timeout.min(SHORT_SRUN_TIMEOUT);
            }
            let deadline = turn.now() + self.launcher_timeout;
            self.step = Step::Launcher { deadline };
        }
        if let Step::Launcher { deadline } = self.step
            && launcher.stop(deadline, turn)
        {
            let mut jobs = pool.map(Pool::pending_jobs).unwrap_or_default();
            if launcher.has_abandoned_job() {
                jobs.extend(members.own_job());
            }
            if jobs.is_empty() {
                self.await_disk(turn.now());
            } else {
                turn.ask_slurm(SlurmCall::Cancel(jobs.clone()));
                self.step = Step::Cancelling(jobs);
            }
        }
        let Step::Disk { since, is_told } = &mut self.step else {
            return false;
        };
        if !*is_told && turn.has_waited(*since, DISK_NOTICE) {
            *is_told = true;
            turn.notify(Notice::WaitingToRecordEnd);
        }
        true
    }
}
