//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Decides, from evidence, what has become of a run's owner.
//!
//! Silence is only a suspicion: a job may be suspended, a terminal stopped, a filesystem away. So the
//! sources are taken in the order of what they can prove:
//!
//! 1. The summary, if it says that the run has ended or waits for a queued job.
//! 2. The owner's process, if it is on this machine.
//! 3. Its port, if that answers with the run's key.
//! 4. Slurm, if the owner runs in a job.
//! 5. How long the summary has been unchanged. That is measured by the [`Heartbeat`] on the
//!    observer's own clock; no time that another host has written is used.
//!
//! An owner that is gone may have left executors that still run tasks. The run is free once each of
//! them has been seen gone, or has had the time to stop.

use std::time::Duration;

use super::owner::{EpochFile, OwnerName};
pub use super::processes::ProcessState;
use crate::ids::JobId;
use crate::rundir::summary::{Executors, State, Summary};

#[cfg(test)]
mod tests;

/// A coordinator rewrites its summary every few seconds. One that is older than this is overdue.
pub const HEARTBEAT_OVERDUE: Duration = Duration::from_secs(25);
/// An owner that shows another sign of death, such as a closed port, is dead after this silence.
pub const SHORT_SILENCE: Duration = Duration::from_secs(30);
/// An owner of which nothing else is known is dead after this silence. Its filesystem alone may be
/// away for a quarter of an hour.
pub const LONG_SILENCE: Duration = Duration::from_secs(20 * 60);
/// How long a claimant is given to fill the epoch file that it has created.
const TIME_TO_FILL: Duration = Duration::from_secs(10);
/// A longer gap between two reads of the summary means that the filesystem, or the observer, stood
/// still.
const LONGEST_GAP: Duration = Duration::from_secs(15);

/// A Slurm job, or one of its steps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlurmId {
    pub job: JobId,
    pub step: Option<u32>,
    /// If it is known. The same number means another job on another cluster.
    pub cluster: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SlurmState {
    /// Slurm was not asked, or did not answer.
    #[default]
    Unknown,
    /// It is queued or still has processes, and has been requeued this often.
    Present {
        restarts: u32,
    },
    Suspended {
        restarts: u32,
    },
    Gone,
}

/// What the coordinator's port or socket does with a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PortState {
    /// There is none, it was not tried, or it cannot be reached.
    #[default]
    Unknown,
    /// The connection is refused, or another program has the port. A firewall can look the same.
    Closed,
    /// The kernel accepts the connection and nothing answers, as when the process is stopped.
    Mute,
    Answers,
}

/// Times the summary's silence on the observer's monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Heartbeat {
    /// For how long the summary has been unchanged, while the filesystem answered.
    pub silent_for: Duration,
    /// The observer has seen the summary change.
    pub has_beaten: bool,
}

impl Heartbeat {
    pub fn note_change(&mut self) {
        self.silent_for = Duration::ZERO;
        self.has_beaten = true;
    }

    /// The summary was found unchanged, `gap` after it was last read. After an outage the count
    /// starts again, since the owner's host needs time to recover too.
    pub fn note_silence(&mut self, gap: Duration) {
        if gap > LONGEST_GAP {
            self.excuse();
        } else {
            self.silent_for += gap;
        }
    }

    /// The silence so far has an explanation, such as a suspension, and counts for nothing.
    pub fn excuse(&mut self) {
        self.silent_for = Duration::ZERO;
    }

    pub fn is_recent(&self) -> bool {
        self.has_beaten && self.silent_for < HEARTBEAT_OVERDUE
    }
}

/// All that is known of the owner. By default a source has nothing to say.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The highest epoch that has a file, or 0.
    pub epoch: u32,
    pub epoch_file: EpochFile,
    /// The newest summary, which may be an earlier owner's.
    pub summary: Option<Summary>,
    /// The folder is a copy of the one that the owner claimed.
    pub is_copy: bool,
    pub coordinator: ProcessState,
    /// The process that the summary names as the local executor's supervisor.
    pub supervisor: ProcessState,
    pub port: PortState,
    /// The job that the owner runs in.
    pub owners_job: SlurmState,
    /// The job that the summary names: the executors', or the one that the run is parked for.
    pub summarys_job: SlurmState,
    /// Those of the summary's executors that have been seen gone.
    pub executors_gone: Vec<Executors>,
    /// Slurm still has one of the summary's steps.
    pub has_live_step: bool,
    pub heartbeat: Heartbeat,
    /// For how long [`judge_coordinator`] has found the coordinator gone, on the observer's clock.
    pub gone_for: Duration,
}

/// What has become of a run's last owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnerState {
    /// It has ended or died, and none of its tasks can be running.
    Free,
    Alive,
    /// It lives but does not run: its process is stopped, or Slurm has suspended this job.
    Suspended(Option<JobId>),
    /// Nothing tells whether it lives. It is taken for dead once its silence has lasted `limit`.
    Silent {
        limit: Duration,
    },
    /// The coordinator is gone, and these executors may still be running tasks.
    Leaving(Remnant),
    /// The run waits for this batch job, which was submitted for it.
    Parked(JobId),
    /// Slurm has requeued the owner's job, which is going to continue the run.
    Requeued(JobId),
}

/// What a coordinator has left behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remnant {
    /// The local executor's supervisor, which is seen to live, with this process id.
    Supervisor(u32),
    /// The local executor of a coordinator on another machine.
    UnseenSupervisor,
    Executors(Executors),
}

impl OwnerState {
    /// Whether the coordinator itself has ended or died.
    pub fn is_gone(self) -> bool {
        !matches!(self, Self::Alive | Self::Suspended(_) | Self::Silent { .. })
    }
}

impl Evidence {
    /// The summary, unless a later owner has claimed the run since. Its epoch is above the highest
    /// file's if that file has been removed.
    pub fn owners_summary(&self) -> Option<&Summary> {
        let summary = self.summary.as_ref()?;
        (summary.epoch >= self.epoch).then_some(summary)
    }

    pub fn owner_name(&self) -> OwnerName {
        let contact = self
            .owners_summary()
            .and_then(|summary| summary.contact.as_ref());
        match (self.epoch_file.owner(), contact) {
            (Some(owner), _) => OwnerName::Process {
                pid: owner.process.pid,
                host: owner.host.clone(),
            },
            (None, Some(contact)) => OwnerName::SomeProcessOn(contact.host.clone()),
            (None, None) => OwnerName::Unknown,
        }
    }

    /// The cluster of the job that the run waits for, or else of the owner's.
    pub fn cluster(&self) -> Option<String> {
        match self.owners_summary() {
            Some(summary) if summary.parked && summary.cluster.is_some() => summary.cluster.clone(),
            _ => self.epoch_file.owner()?.cluster.clone(),
        }
    }

    /// The owner's job, and how often it had been requeued when the owner began.
    fn owners_job(&self) -> Option<(JobId, u32)> {
        self.epoch_file.owner()?.job
    }

    /// Whether Slurm has ended the owner's process, with its job.
    fn has_ended_with_job(&self) -> bool {
        let is_in_job = self
            .epoch_file
            .owner()
            .is_some_and(|owner| !owner.outlives_job);
        is_in_job && self.owners_job == SlurmState::Gone
    }

    fn requeued_job(&self) -> Option<JobId> {
        let (job, restarts_then) = self.owners_job()?;
        match self.owners_job {
            SlurmState::Present { restarts } | SlurmState::Suspended { restarts }
                if restarts > restarts_then =>
            {
                Some(job)
            }
            _ => None,
        }
    }

    fn suspended_job(&self) -> Option<JobId> {
        if let SlurmState::Suspended { .. } = self.owners_job {
            return self.owners_job().map(|(job, _)| job);
        }
        if let SlurmState::Suspended { .. } = self.summarys_job {
            return self.owners_summary()?.job;
        }
        None
    }

    /// Whether Slurm says that the coordinator has lost all the executors that it started.
    fn has_lost_its_executors(&self) -> bool {
        if self.has_live_step {
            return false;
        }
        let listed = self
            .owners_summary()
            .map_or(&[][..], |summary| &summary.executors);
        let are_all_gone = listed.iter().all(|one| self.executors_gone.contains(one));
        let is_job_gone = [self.owners_job, self.summarys_job].contains(&SlurmState::Gone);
        are_all_gone && (is_job_gone || !listed.is_empty())
    }
}

/// The owner's state. Another may take the run only if that is `Free`, or if it is the job that
/// the run waits for.
pub fn judge(evidence: &Evidence) -> OwnerState {
    let state = judge_coordinator(evidence);
    match remnant(evidence) {
        Some(remnant) if state.is_gone() => OwnerState::Leaving(remnant),
        _ => state,
    }
}

/// The state of the coordinator alone, whatever its executors are doing.
pub fn judge_coordinator(evidence: &Evidence) -> OwnerState {
    // A coordinator stops when it finds its epoch file removed.
    if evidence.is_copy || evidence.epoch_file == EpochFile::Missing {
        return OwnerState::Free;
    }
    let after_its_end = evidence
        .requeued_job()
        .map_or(OwnerState::Free, OwnerState::Requeued);
    if let Some(summary) = evidence.owners_summary() {
        if is_final(summary) {
            return match summary.state {
                State::Stopped => after_its_end,
                _ => OwnerState::Free,
            };
        }
        if let Some(job) = summary.job
            && summary.parked
        {
            return match evidence.summarys_job {
                SlurmState::Gone => OwnerState::Free,
                _ => OwnerState::Parked(job),
            };
        }
    }
    match evidence.coordinator {
        ProcessState::Running => OwnerState::Alive,
        ProcessState::Stopped => OwnerState::Suspended(evidence.suspended_job()),
        ProcessState::Gone => after_its_end,
        ProcessState::Unknown => judge_from_afar(evidence).unwrap_or(after_its_end),
    }
}

/// Whether the summary is the last that its owner writes.
pub fn is_final(summary: &Summary) -> bool {
    summary.state.has_ended() && !summary.is_provisional
}

/// The state of a coordinator whose process cannot be seen, or `None` if it is dead.
fn judge_from_afar(evidence: &Evidence) -> Option<OwnerState> {
    if evidence.port == PortState::Answers {
        return Some(OwnerState::Alive);
    }
    if evidence.has_ended_with_job() || evidence.requeued_job().is_some() {
        return None;
    }
    if let Some(job) = evidence.suspended_job() {
        return Some(OwnerState::Suspended(Some(job)));
    }
    if evidence.heartbeat.is_recent() {
        return Some(OwnerState::Alive);
    }
    if evidence.port == PortState::Mute {
        return Some(OwnerState::Suspended(None));
    }

    // Each of these signs can mislead, so it takes both, or one and a silence.
    let has_closed_port = evidence.port == PortState::Closed && !evidence.has_live_step;
    let has_lost_its_executors = evidence.has_lost_its_executors();
    if has_closed_port && has_lost_its_executors {
        return None;
    }
    let limit = if has_closed_port || has_lost_its_executors {
        SHORT_SILENCE
    } else if evidence.epoch_file == EpochFile::Empty && evidence.owners_summary().is_none() {
        TIME_TO_FILL
    } else {
        LONG_SILENCE
    };
    (evidence.heartbeat.silent_for < limit).then_some(OwnerState::Silent { limit })
}

/// The first of the owner's executors that may still be running tasks.
fn remnant(evidence: &Evidence) -> Option<Remnant> {
    // An owner waits for its predecessor's executors before it claims, so only its own matter.
    let summary = evidence.owners_summary()?;
    if evidence.is_copy {
        return None;
    }
    let has_had_time = evidence.gone_for >= Duration::from_millis(summary.stop_within_millis);
    if let Some(supervisor) = summary.supervisor
        && !summary.state.has_ended()
        && !summary.parked
    {
        let has_job_ended = evidence.has_ended_with_job() || evidence.requeued_job().is_some();
        match evidence.supervisor {
            ProcessState::Running | ProcessState::Stopped => {
                return Some(Remnant::Supervisor(supervisor.pid));
            }
            ProcessState::Unknown if !has_had_time && !has_job_ended => {
                return Some(Remnant::UnseenSupervisor);
            }
            ProcessState::Unknown | ProcessState::Gone => {}
        }
    }
    if has_had_time {
        return None;
    }
    let mut listed = summary.executors.iter().copied();
    let in_doubt = listed.find(|executors| !evidence.executors_gone.contains(executors))?;
    Some(Remnant::Executors(in_doubt))
}
