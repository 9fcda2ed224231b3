//! Becoming a run's owner, and knowing whether one still is.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use humantime::format_duration;

use super::judgement::{Evidence, OwnerState, Remnant};
use super::observer::{JobCheck, Observer};
use super::owner::{EpochFile, FolderMark, Owner, OwnerName, current, epoch_path};
use super::processes::writer_of_deleted_run;
use crate::ids::JobId;
use crate::rundir::frame_file::make_durable;
use crate::rundir::layout::{Doing, EPOCH, RunDirError, numbered};
use crate::rundir::summary::{Executors, State, Summary};

/// How long to wait for a process that is seen alive and should be on its way out.
const TIMEOUT: Duration = Duration::from_secs(60);
/// A wait is explained to the user once it has lasted this long.
const QUIET_WAIT: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Who is asking for a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Claimant {
    Anyone,
    /// The batch job that it may be parked for.
    Job(JobId),
    /// A command that changes a parked run, and parks it again.
    Visitor,
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub epoch: u32,
    /// The last owner was this very Slurm job, before it was requeued.
    pub is_requeue: bool,
    path: PathBuf,
    token: u64,
    /// The job that was submitted for the run, if that was queued when the run was claimed.
    awaited_job: Option<JobId>,
    /// That job's cluster.
    cluster: Option<String>,
    /// The last owner's epoch file, and what was in it.
    replaced: Option<(PathBuf, Vec<u8>)>,
}

/// What keeps a claimant from the run.
#[derive(Clone, Debug, PartialEq)]
enum Obstacle {
    /// The run is this one's, and the claimant is refused.
    Holder(Holder),
    /// These are over by themselves within `limit`.
    Silence {
        owner: OwnerName,
        limit: Duration,
    },
    Executors {
        remnant: Remnant,
        limit: Duration,
    },
    /// A process of this machine that is ending the tasks of an earlier coordinator.
    Process(u32),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
enum Holder {
    #[error("{0}")]
    Owner(OwnerName),
    #[error("{0}, which is stopped")]
    StoppedOwner(OwnerName),
    #[error("{0}, whose Slurm job {1} is suspended")]
    SuspendedOwner(OwnerName, JobId),
    #[error("Slurm job {0}, which is queued")]
    QueuedJob(JobId),
    #[error("process {0}, which is still ending its tasks")]
    Process(u32),
}

/// Becomes the owner of the run in `folder`, or of the folder if there is no run in it yet. Waits
/// until no task of the last owner can be running, and warns the user if that takes a while.
pub fn claim(folder: &Path, claimant: Claimant, has_job: JobCheck) -> Result<Claim, RunDirError> {
    let us = Owner {
        is_whole_job: matches!(claimant, Claimant::Job(_)),
        ..Owner::this_process()
    };
    let mut observer = Observer::for_claimant(folder, has_job);
    let began = Instant::now();
    let mut explained = None;
    loop {
        let seen = observer.look()?;
        let Some(obstacle) = obstacle(folder, seen.state, seen.evidence, claimant, &us) else {
            match take_place(folder, seen.state, seen.evidence, claimant, &us)? {
                Some(claim) => return Ok(claim),
                None => continue,
            }
        };
        let waited = began.elapsed();
        if let Some(holder) = refusal(&obstacle, seen.evidence, claimant, &us, waited) {
            return Err(RunDirError::InUse {
                path: folder.to_owned(),
                owner: holder.to_string(),
            });
        }
        if waited >= QUIET_WAIT && explained.as_ref() != Some(&obstacle) {
            explain(&obstacle, &epoch_path(folder, seen.evidence.epoch));
            explained = Some(obstacle);
        }
        std::thread::sleep((waited / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}

/// Becomes the owner right after `epoch`, whose owner the caller knows to be dead. `None` if anyone
/// else has claimed the run since.
pub fn claim_after(folder: &Path, epoch: u32) -> Result<Option<Claim>, RunDirError> {
    if current(folder)? != epoch {
        return Ok(None);
    }
    let last = EpochFile::read(&epoch_path(folder, epoch));
    create(
        folder,
        epoch,
        &last,
        epoch.saturating_add(1),
        &Owner::this_process(),
    )
}

fn obstacle(
    folder: &Path,
    state: OwnerState,
    evidence: &Evidence,
    claimant: Claimant,
    us: &Owner,
) -> Option<Obstacle> {
    let owner = evidence.owner_name();
    let obstacle = match state {
        // The folder may be new because a live run has just been removed from its place.
        OwnerState::Free if evidence.epoch == 0 => {
            Obstacle::Process(writer_of_deleted_run(folder)?)
        }
        OwnerState::Free => return None,
        OwnerState::Parked(job) | OwnerState::Requeued(job) => {
            if may_claim_for(job, claimant, us) {
                return None;
            }
            Obstacle::Holder(Holder::QueuedJob(job))
        }
        OwnerState::Alive => Obstacle::Holder(Holder::Owner(owner)),
        OwnerState::Suspended(None) => Obstacle::Holder(Holder::StoppedOwner(owner)),
        OwnerState::Suspended(Some(job)) => Obstacle::Holder(Holder::SuspendedOwner(owner, job)),
        OwnerState::Silent { limit } => Obstacle::Silence { owner, limit },
        OwnerState::Leaving(Remnant::Supervisor(pid)) => Obstacle::Process(pid),
        OwnerState::Leaving(remnant) => Obstacle::Executors {
            remnant,
            limit: stop_within(evidence),
        },
    };
    Some(obstacle)
}

/// Whether the claimant may have a run that waits for `job`.
fn may_claim_for(job: JobId, claimant: Claimant, us: &Owner) -> bool {
    let is_that_job_requeued = us
        .job
        .is_some_and(|(ours, restarts)| ours == job && restarts > 0);
    claimant == Claimant::Job(job) || claimant == Claimant::Visitor || is_that_job_requeued
}

/// How long the last owner's executors may take to stop, in whole seconds.
fn stop_within(evidence: &Evidence) -> Duration {
    let summary = evidence.owners_summary();
    Duration::from_secs(summary.map_or(0, |summary| summary.stop_within_millis.div_ceil(1000)))
}

/// Who has the run, if the claimant is to wait no longer.
fn refusal(
    obstacle: &Obstacle,
    evidence: &Evidence,
    claimant: Claimant,
    us: &Owner,
    waited: Duration,
) -> Option<Holder> {
    match obstacle {
        Obstacle::Holder(holder) => {
            // A job can start before the command that submitted it has parked the run.
            let summary = evidence.owners_summary();
            let is_parked = summary.is_some_and(|summary| summary.parked);
            // And a requeued job can start again while a command visits the run.
            let owner = evidence.epoch_file.owner();
            let is_kept_for_us = owner.is_some_and(|owner| owner.was_requeued_as(us));
            let may_be_early =
                is_kept_for_us || (matches!(claimant, Claimant::Job(_)) && !is_parked);
            (!may_be_early || waited > TIMEOUT).then(|| holder.clone())
        }
        Obstacle::Process(pid) if waited > TIMEOUT.max(stop_within(evidence)) => {
            Some(Holder::Process(*pid))
        }
        Obstacle::Process(_) | Obstacle::Silence { .. } | Obstacle::Executors { .. } => None,
    }
}

fn explain(obstacle: &Obstacle, epoch_file: &Path) {
    const TO_END: &str = "to end the tasks of the run's last coordinator";
    match obstacle {
        Obstacle::Holder(holder) => tracing::warn!("waiting for {holder} to hand the run over"),
        Obstacle::Silence { owner, limit } => tracing::warn!(
            "waiting up to {} for a sign of life from {owner}, which had the run last. If you \
             know that it is dead, remove {}",
            format_duration(*limit),
            epoch_file.display()
        ),
        Obstacle::Process(pid) => tracing::warn!("waiting for process {pid} {TO_END}"),
        Obstacle::Executors { remnant, limit } => {
            let executors = match remnant {
                Remnant::Executors(Executors::Step { job, step }) => {
                    format!("Slurm step {job}.{step}")
                }
                Remnant::Executors(Executors::Machine { file }) => {
                    format!("the joined machine that writes results.{file}")
                }
                Remnant::Supervisor(_) | Remnant::UnseenSupervisor => {
                    "an executor on another host".to_owned()
                }
            };
            tracing::warn!(
                "waiting up to {} for {executors} {TO_END}",
                format_duration(*limit)
            );
        }
    }
}

/// Takes the place of an owner that is gone. `None` if another claimant was quicker.
fn take_place(
    folder: &Path,
    state: OwnerState,
    evidence: &Evidence,
    claimant: Claimant,
    us: &Owner,
) -> Result<Option<Claim>, RunDirError> {
    // Someone may have removed the epoch file. Epochs must still rise.
    let summarys_epoch = evidence.summary.as_ref().map_or(0, |summary| summary.epoch);
    let epoch = evidence.epoch.max(summarys_epoch).saturating_add(1);
    let last = evidence.epoch_file.owner();

    // A user's own job that Slurm has requeued holds the run by being named in the epoch file.
    let mut owner = us.clone();
    if let (Claimant::Visitor, OwnerState::Requeued(_), Some(last)) = (claimant, state, last)
        && !last.is_whole_job
    {
        owner.job = last.job;
        owner.cluster.clone_from(&last.cluster);
        owner.outlives_job = true;
    }

    let Some(mut claim) = create(folder, evidence.epoch, &evidence.epoch_file, epoch, &owner)?
    else {
        return Ok(None);
    };
    claim.cluster = evidence.cluster();
    claim.is_requeue = last.is_some_and(|last| last.was_requeued_as(us));
    claim.awaited_job = match state {
        OwnerState::Parked(job) => Some(job),
        OwnerState::Requeued(job) if last.is_some_and(|last| last.is_whole_job) => Some(job),
        _ => None,
    };
    tracing::debug!(epoch, last_owner = ?state, claim.is_requeue, "claimed the run");
    Ok(Some(claim))
}

/// Creates the file of `epoch` and removes those below it, provided that the file of `last_epoch` is
/// still as it was `judged`. `None` if it is not, or another claimant was quicker.
fn create(
    folder: &Path,
    last_epoch: u32,
    judged: &EpochFile,
    epoch: u32,
    us: &Owner,
) -> Result<Option<Claim>, RunDirError> {
    let path = epoch_path(folder, epoch);
    let token = getrandom::u64().map_err(|error| io::Error::other(error.to_string()));
    let owner = Owner {
        folder: FolderMark::of(folder),
        token: token.doing("create", &path)?,
        ..us.clone()
    };
    let bytes = serde_json::to_vec(&owner).map_err(io::Error::from);
    match bytes.and_then(|bytes| write_new(&path, &bytes)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && epoch < u32::MAX => {
            return Ok(None);
        }
        written => written.doing("create", &path)?,
    }

    // A claimant that slept through a whole epoch can create a name that has been used and removed.
    // And one that was slow to fill its file may have done so by now.
    let last_path = epoch_path(folder, last_epoch);
    let epochs = numbered(folder, EPOCH).doing("read", folder)?;
    if epochs.last() != Some(&epoch) || EpochFile::read(&last_path) != *judged {
        remove(&path);
        return Ok(None);
    }
    let replaced = fs::read(&last_path).ok().map(|bytes| (last_path, bytes));
    for older in epochs {
        if older < epoch {
            remove(&epoch_path(folder, older));
        }
    }
    Ok(Some(Claim {
        epoch,
        is_requeue: false,
        path,
        token: owner.token,
        awaited_job: None,
        cluster: None,
        replaced,
    }))
}

/// Creates a file that others can read whole, or none. NFS reports a full quota only at the close.
fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).open(path)?;
    let written = file.write_all(bytes).and_then(|()| make_durable(&file));
    drop(file);
    if written.is_err() {
        remove(path);
    }
    written
}

fn remove(path: &Path) {
    if let Err(error) = fs::remove_file(path) {
        tracing::debug!(path = %path.display(), %error, "cannot remove an epoch file");
    }
}

impl Claim {
    /// False once another has taken the run over, or it has been deleted. A file that cannot be read
    /// proves neither.
    pub fn still_holds(&self) -> bool {
        match EpochFile::read(&self.path) {
            EpochFile::Names(owner) => owner.token == self.token,
            EpochFile::Missing | EpochFile::Empty => false,
            EpochFile::Unreadable => true,
        }
    }

    /// The last summary, without what ended with its owner: its contact, its executors, and a job
    /// that the run no longer waits for. In a copy of a run, all of those are the original's. A job
    /// that Slurm has requeued becomes the one that the run is parked for.
    pub fn inherit(&self, last: Summary) -> Summary {
        let mut summary = Summary {
            contact: None,
            supervisor: None,
            executors: Vec::new(),
            ..last
        };
        match self.awaited_job {
            Some(job) if !summary.parked => {
                summary.state = State::Starting;
                summary.reason = None;
                summary.exit_status = None;
                summary.job = Some(job);
                summary.cluster.clone_from(&self.cluster);
                summary.parked = true;
            }
            None if summary.parked => {
                summary.reason = None;
                summary.job = None;
                summary.parked = false;
            }
            _ => {}
        }
        summary
    }

    /// Gives the run back as if it had never been claimed, as far as the filesystem allows.
    pub fn withdraw(self) {
        if !self.still_holds() {
            return;
        }
        if let Some((path, bytes)) = &self.replaced
            && let Err(error) = write_new(path, bytes)
        {
            // Without any epoch file, a run that waits for a job would read as stopped.
            tracing::debug!(path = %path.display(), %error, "cannot restore the last epoch file");
            return;
        }
        remove(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rundir::epoch::judgement::SlurmState;

    fn claim_folder(folder: &Path) -> Result<Claim, RunDirError> {
        claim(folder, Claimant::Anyone, |_| SlurmState::Unknown)
    }

    #[test]
    fn a_claim_of_the_same_number_in_a_new_folder_is_not_ours() {
        let folder = tempfile::tempdir().unwrap();
        let old = claim_folder(folder.path()).unwrap();
        assert!(matches!(
            claim_folder(folder.path()),
            Err(RunDirError::InUse { .. })
        ));
        fs::remove_file(&old.path).unwrap();
        let new = claim_folder(folder.path()).unwrap();
        assert_eq!(new.epoch, old.epoch);
        assert!(new.still_holds());
        assert!(!old.still_holds());
    }

    #[test]
    fn only_one_claimant_follows_an_epoch_and_withdrawing_puts_that_back() {
        let folder = tempfile::tempdir().unwrap();
        let first = claim_folder(folder.path()).unwrap();
        let second = claim_after(folder.path(), 1).unwrap().unwrap();
        assert!(claim_after(folder.path(), 1).unwrap().is_none());
        assert!(!first.still_holds());
        second.withdraw();
        assert!(first.still_holds());
        assert_eq!(current(folder.path()).unwrap(), 1);
    }
}
