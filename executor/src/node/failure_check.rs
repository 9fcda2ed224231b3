//! Looks twice at a result before it counts.
//!
//! A task that failed while its folder was full is not to blame. Nor is a result what it seems
//! when Slurm is stopping the job: it may signal a task a moment before it signals the executor.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use bstr::{BString, ByteSlice};
use hqt_core::paths::path;
use hqt_core::rundir::results::record::End;
use hqt_core::storage::blockage::Blockage;
use hqt_core::task::{Failure, Interruption, Outcome};

use super::shared::{Shared, UncheckedResult};
use super::state::Hold;
use crate::quota::trial;

/// How far apart Slurm's signals to a task and to the executor may be.
const SIGNAL_SKEW: Duration = Duration::from_millis(100);
/// A flood of failures soon leads to only one trial write in this long. A full folder is tried as often.
const TRIAL_INTERVAL: Duration = Duration::from_millis(500);
const TRIAL_SIZE: usize = 64 << 10;
/// The pause between trials grows by this with each one, so that a few failures are not held up.
const PAUSE_STEP: Duration = Duration::from_millis(5);
/// A task that says that it ran out of room has often removed its half-written file.
const TRIAL_SIZE_ON_COMPLAINT: usize = 4 << 20;

#[derive(Default)]
struct Trials {
    /// When each folder was last tried, with how much, and what was found.
    last: HashMap<BString, (Instant, usize, Option<Blockage>)>,
    pause: Duration,
}

impl Trials {
    /// Whether `folder` has been found full, or has been tried since the moment `at`.
    fn blockage(&mut self, folder: &BString, size: usize, at: Instant) -> Option<Blockage> {
        match self.last.get(folder) {
            Some((_, _, Some(blockage))) => return Some(blockage.clone()),
            Some(&(tried, with, None)) if tried >= at && with >= size => return None,
            Some(&(tried, with, None)) if with >= size => {
                self.pause = (self.pause + PAUSE_STEP).min(TRIAL_INTERVAL);
                std::thread::sleep(self.pause.saturating_sub(tried.elapsed()));
            }
            _ => {}
        }
        self.last.retain(|_, (tried, _, blockage)| {
            blockage.is_some() || tried.elapsed() < TRIAL_INTERVAL * 4
        });
        let trial = (Instant::now(), size, trial::blockage(path(folder), size));
        self.last
            .entry(folder.clone())
            .insert_entry(trial)
            .get()
            .2
            .clone()
    }

    /// Forgets the full folders that have room again, and returns one that has not.
    fn retry(&mut self) -> Option<Blockage> {
        self.last.retain(|folder, (tried, _, blockage)| {
            if blockage.is_none() || tried.elapsed() < TRIAL_INTERVAL {
                return true;
            }
            *tried = Instant::now();
            trial::blockage(path(folder), TRIAL_SIZE * 2).is_some()
        });
        self.last
            .values()
            .find_map(|(_, _, blockage)| blockage.clone())
    }
}

fn complains_of_room(end: &End) -> bool {
    let said = &end.stderr_tail;
    said.contains_str("No space left on device") || said.contains_str("uota exceeded")
}

pub fn examine(shared: &Shared, results: &Receiver<UncheckedResult>) {
    let mut trials = Trials::default();
    loop {
        let (mut end, profile, awaited, at) = match results.recv_timeout(TRIAL_INTERVAL) {
            Ok(UncheckedResult::Doubtful {
                end,
                profile,
                awaited,
                at,
            }) => (*end, profile, awaited, at),
            Ok(UncheckedResult::NoMore) | Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                shared.set_blockage(Hold::FolderFull, trials.retry());
                continue;
            }
        };
        if shared.under_slurm {
            std::thread::sleep(SIGNAL_SKEW.saturating_sub(at.elapsed()));
        }
        let is_own_doing = matches!(
            end.outcome,
            Outcome::Failed(Failure::MemoryLimit(_) | Failure::OutOfMemory)
        );
        if shared
            .signalled
            .get()
            .is_some_and(|&signalled| signalled <= at + SIGNAL_SKEW)
            && !is_own_doing
        {
            end.outcome = Outcome::Interrupted(Interruption::Stopped);
        } else if end.outcome != Outcome::Succeeded && !is_own_doing {
            let size = if complains_of_room(&end) {
                TRIAL_SIZE_ON_COMPLAINT
            } else {
                TRIAL_SIZE
            };
            let mut folders = [&profile.cwd].into_iter().chain(&shared.settings.watched);
            if let Some(blockage) = folders.find_map(|folder| trials.blockage(folder, size, at)) {
                end.outcome = Outcome::Interrupted(Interruption::Full(blockage.folder.clone()));
                shared.set_blockage(Hold::FolderFull, Some(blockage));
            }
        }
        let at_once =
            awaited || end.outcome != Outcome::Succeeded || shared.table.lock().state.is_idle();
        shared.record(end, at_once);
    }
}
