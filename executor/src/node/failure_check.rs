//! Checks a result that the task may not be responsible for, before the result counts.
//!
//! A task that failed while its folder was full is not to blame, so a failure is followed by a trial
//! write. And when Slurm stops a job, it may signal a task a moment before it signals the executor,
//! so that neither a failure nor a success just then is the task's own. In both cases the outcome
//! becomes an interruption, and the task runs again.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use bstr::BString;
use hqt_core::paths::{path, path_bytes};
use hqt_core::rundir::results::record::End;
use hqt_core::storage::blockage::Blockage;
use hqt_core::task::{Failure, Interruption, Outcome, Profile};

use super::full_claim::{self, FullClaim};
use super::outbox::Urgency;
use super::shared::{Shared, SlurmStep};
use super::stall::StallWatch;
use super::state::BlockageSource;
use crate::clock;
use crate::quota::trial;

/// How far apart Slurm's signals to a task and to the executor may be.
const SIGNAL_SKEW: Duration = Duration::from_millis(100);
const DAEMON_LOOK_INTERVAL: Duration = Duration::from_millis(1);
/// A success that took less than this is not checked, since the check would slow short tasks down.
const CHECK_SUCCESS_AFTER_MICROS: u64 = 1_000_000;
/// A flood of failures soon leads to only one trial write in this long. A full folder is tried as often.
const TRIAL_INTERVAL: Duration = Duration::from_millis(500);
/// The pause between trials grows by this with each trial, so that a few failures are not held up.
const PAUSE_STEP: Duration = Duration::from_millis(5);
const TRIAL_SIZE: usize = 64 << 10;

pub enum CheckRequest {
    Check(Box<UncheckedResult>),
    /// No result follows.
    Finish,
}

pub struct UncheckedResult {
    pub end: End,
    pub profile: Arc<Profile>,
    pub urgency: Urgency,
    /// In awake time.
    pub ended_at: Duration,
}

/// Whether the result of a task that has just ended must go through this thread.
pub fn is_needed(shared: &Shared, end: &End) -> bool {
    match end.outcome {
        Outcome::Failed(_) => true,
        Outcome::Succeeded => {
            end.usage.wall_micros >= CHECK_SUCCESS_AFTER_MICROS && slurm_may_be_stopping(shared)
        }
        Outcome::Interrupted(_) | Outcome::Cancelled => false,
    }
}

fn slurm_may_be_stopping(shared: &Shared) -> bool {
    let Some(step) = &shared.slurm else {
        return false;
    };
    // In this order: once the daemon sleeps, any signal that it was sending has arrived.
    !step.daemon_is_asleep() || shared.signals.first_stop().is_some()
}

/// The failure check's thread.
pub fn run(shared: &Shared, requests: &Receiver<CheckRequest>) {
    let mut trials = Trials::new(shared);
    loop {
        match requests.recv_timeout(TRIAL_INTERVAL) {
            Ok(CheckRequest::Check(result)) => check(shared, &mut trials, *result),
            Ok(CheckRequest::Finish) | Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                shared.set_blockage(BlockageSource::TaskFolder, trials.retry_full_folders());
            }
        }
    }
}

fn check(shared: &Shared, trials: &mut Trials<'_>, mut result: UncheckedResult) {
    if let Some(interruption) = find_excuse(shared, trials, &result) {
        let task = result.end.start.attempt.task;
        tracing::debug!(%task, outcome = ?result.end.outcome, ?interruption, "a result is excused");
        result.end.outcome = Outcome::Interrupted(interruption);
        result.urgency = Urgency::AtOnce;
    }
    shared.outbox.add_result(result.end, result.urgency);
    if shared.table.lock().state.should_store_now() {
        shared.outbox.hurry();
    }
}

fn find_excuse(
    shared: &Shared,
    trials: &mut Trials<'_>,
    result: &UncheckedResult,
) -> Option<Interruption> {
    let outcome = &result.end.outcome;
    if let Outcome::Failed(Failure::MemoryLimit(_) | Failure::OutOfMemory) = outcome {
        return None;
    }

    if let Some(step) = &shared.slurm {
        wait_for_slurms_signal(step, result);
    }
    let stop = shared.signals.first_stop();
    if stop.is_some_and(|stop| stop.at <= result.ended_at + SIGNAL_SKEW) {
        return Some(Interruption::Stopped);
    }
    if *outcome == Outcome::Succeeded {
        return None;
    }

    let complaint = full_claim::complaint(&result.end.stderr_tail);
    let size = if complaint.is_some() {
        full_claim::TRIAL_SIZE
    } else {
        TRIAL_SIZE
    };
    let files = result
        .profile
        .job
        .as_ref()
        .map_or(&result.profile.files, |job| &job.files);
    let files = files.iter().flatten();
    let nearest_folders =
        files.filter_map(|file| path(file).ancestors().skip(1).find(|it| it.is_dir()));
    let mut own: Vec<BString> = shared.trial_calls.during(path(&result.profile.cwd), || {
        nearest_folders.map(path_bytes).collect()
    });
    own.push(result.profile.cwd.clone());
    let folders = || own.iter().chain(&shared.settings.watched);
    let found = folders().find_map(|folder| trials.blockage(folder, size, result.ended_at));
    // A folder that is found full may be so only until another task removes its file.
    let believed = folders().find_map(|folder| trials.believe(folder, complaint?));
    let blockage = found.or(believed)?;
    let folder = blockage.folder.clone();
    shared.set_blockage(BlockageSource::TaskFolder, Some(blockage));
    Some(Interruption::Full(folder))
}

/// Waits until a signal that reached the task must have reached the executor too. Other tasks may
/// be waiting for a success, so that waits only until the daemon is seen asleep.
fn wait_for_slurms_signal(step: &SlurmStep, result: &UncheckedResult) {
    let time_left = || SIGNAL_SKEW.saturating_sub(clock::since(result.ended_at));
    if result.end.outcome != Outcome::Succeeded {
        std::thread::sleep(time_left());
        return;
    }
    while !step.daemon_is_asleep() {
        if time_left().is_zero() {
            tracing::trace!("held a success back in full, since slurmstepd was not seen asleep");
            return;
        }
        std::thread::sleep(DAEMON_LOOK_INTERVAL);
    }
}

/// The latest trial write to each folder. One trial serves all the failures that came before it.
struct Trials<'a> {
    shared: &'a Shared,
    latest: HashMap<BString, Trial>,
    claim: Option<FullClaim>,
    /// In awake time.
    last_began: Option<Duration>,
    /// The least time between two trials of one folder.
    pause: Duration,
}

struct Trial {
    /// In awake time.
    began: Duration,
    size: usize,
    device: Option<u64>,
    blockage: Option<Blockage>,
}

fn device_of(calls: &StallWatch, folder: &BString) -> Option<u64> {
    let metadata = calls.during(path(folder), || path(folder).metadata());
    metadata.ok().map(|it| it.dev())
}

impl Trial {
    fn make(calls: &StallWatch, folder: &BString, size: usize) -> Self {
        let began = clock::now();
        let blockage = calls.during(path(folder), || trial::blockage(path(folder), size));
        tracing::trace!(%folder, size, ?blockage, "made a trial write");
        Self {
            began,
            size,
            device: device_of(calls, folder),
            blockage,
        }
    }
}

impl<'a> Trials<'a> {
    fn new(shared: &'a Shared) -> Self {
        Self {
            shared,
            claim: None,
            last_began: None,
            latest: HashMap::new(),
            pause: Duration::ZERO,
        }
    }

    /// What blocks a write of `size` bytes to `folder`, by a trial no older than `failed_at`. A
    /// folder that was found full counts as full until a retry succeeds.
    fn blockage(&mut self, folder: &BString, size: usize, failed_at: Duration) -> Option<Blockage> {
        if let Some(latest) = self.latest.get(folder) {
            let is_large_enough = latest.size >= size;
            if latest.blockage.is_some() || (is_large_enough && latest.began >= failed_at) {
                return latest.blockage.clone();
            }
            if is_large_enough {
                self.pause = (self.pause + PAUSE_STEP).min(TRIAL_INTERVAL);
                std::thread::sleep(self.pause.saturating_sub(clock::since(latest.began)));
            }
        }

        // A watched folder may well have a project quota of its own.
        let may_be_skipped =
            !self.shared.sync_gap().is_zero() && !self.shared.settings.watched.contains(folder);
        if may_be_skipped && self.has_room_nearby(folder, size, failed_at) {
            return None;
        }

        // Tasks may each have a folder of their own, so old trials are forgotten.
        let now = clock::now();
        self.latest
            .retain(|_, trial| trial.blockage.is_some() || now < trial.began + TRIAL_INTERVAL * 4);

        self.try_folder(folder, size)
    }

    /// Whether a trial on the same filesystem has succeeded since `failed_at`. Where trials must be
    /// few, that has to do for tasks that each have a folder of their own.
    fn has_room_nearby(&self, folder: &BString, size: usize, failed_at: Duration) -> bool {
        let device = device_of(&self.shared.trial_calls, folder);
        self.latest.values().any(|trial| {
            let is_fit = trial.device == device && trial.size >= size && trial.began >= failed_at;
            is_fit && trial.blockage.is_none()
        })
    }

    fn try_folder(&mut self, folder: &BString, size: usize) -> Option<Blockage> {
        if let Some(last_began) = self.last_began {
            std::thread::sleep(
                self.shared
                    .sync_gap()
                    .saturating_sub(clock::since(last_began)),
            );
        }
        let trial = Trial::make(&self.shared.trial_calls, folder, size);
        let blockage = trial.blockage.clone();
        self.last_began = Some(trial.began);
        self.latest.insert(folder.clone(), trial);
        blockage
    }

    /// Takes a task's word for it that `folder` is full, if that can be so.
    fn believe(&mut self, folder: &BString, complaint: &[u8]) -> Option<Blockage> {
        let calls = &self.shared.trial_calls;
        let claim = calls.during(path(folder), || FullClaim::about(folder, complaint))?;
        Some(self.claim.insert(claim).blockage())
    }

    /// Tries the full folders again, and returns the blockage of one that is still full.
    fn retry_full_folders(&mut self) -> Option<Blockage> {
        let mut due = Vec::new();
        for (folder, trial) in &self.latest {
            if trial.blockage.is_some() && clock::since(trial.began) >= TRIAL_INTERVAL {
                due.push(folder.clone());
            }
        }
        for folder in due {
            // Twice the size, so that a folder at its very limit does not flap.
            self.try_folder(&folder, TRIAL_SIZE * 2);
        }

        // A task that is put back for the third time stops the run, and that is to be in time.
        let timeout = self.shared.settings.quota_wait / 3;
        let calls = &self.shared.trial_calls;
        self.claim.take_if(|claim| {
            let folder = claim.folder().clone();
            calls.during(path(&folder), || claim.is_over(timeout))
        });

        let found = self
            .latest
            .values()
            .find_map(|trial| trial.blockage.clone());
        found.or_else(|| self.claim.as_ref().map(FullClaim::blockage))
    }
}
