//! Who may write a run. `flock` does not reach across nodes on many parallel filesystems, but
//! exclusive creation does: the owner is whoever created the highest `epoch.<number>`.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use crate::ids::JobId;
use serde::{Deserialize, Serialize};

use super::layout::{Doing, EPOCH, RunDir, RunDirError, numbered};
use super::summary::{self, ProcessMark, Summary, now_millis};

/// An owner that can be neither seen nor asked after is dead once its summary is this old. That is
/// well beyond the time after which its executors give up on it.
const LEASE: Duration = Duration::from_secs(180);
/// Between creating its file and filling it, an owner is given this long.
const BIRTH: Duration = Duration::from_secs(2);
/// How long to wait for an owner that is on its way out.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Owner {
    host: String,
    /// The same for exactly those processes that can see each other's numbers.
    #[serde(rename = "realm")]
    pid_namespace: String,
    process: ProcessMark,
    /// The Slurm job that it runs in, and how often that had been requeued.
    job: Option<(JobId, u32)>,
}

/// Whether Slurm still has a job, if it can be asked.
pub type JobCheck = fn(JobId) -> Option<bool>;

/// What is known of a run's last owner.
#[derive(Clone, Debug, PartialEq)]
pub enum OwnerState {
    Free,
    Held(String),
    /// The coordinator is dead, and its executor is still storing the last results.
    Leaving,
    /// It waits for this batch job.
    Parked(JobId),
}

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
    path: PathBuf,

    /// The last owner was this very Slurm job, before it was requeued.
    pub is_requeue: bool,
}

pub fn mark_of(pid: u32) -> Option<ProcessMark> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z")?;
    Some(ProcessMark {
        pid,
        start_ticks: fields.nth(18)?.parse().ok()?,
    })
}

fn is_running(process: ProcessMark) -> bool {
    // Where /proc hides other users' processes, a signal still tells that one exists.
    let is_anothers = || {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(process.pid.cast_signed()), None)
            == Err(nix::Error::EPERM)
    };
    mark_of(process.pid).map_or_else(
        || !Path::new(&format!("/proc/{}", process.pid)).exists() && is_anothers(),
        |mark| mark == process,
    )
}

impl Owner {
    fn this_process() -> Self {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let namespace = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        let number = |name| std::env::var(name).ok()?.parse().ok();
        Self {
            host: nix::unistd::gethostname()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            pid_namespace: format!("{} {}", boot.trim(), namespace.display()),
            process: mark_of(std::process::id()).unwrap_or_default(),
            job: number("SLURM_JOB_ID")
                .map(|job| (JobId(job), number("SLURM_RESTART_COUNT").unwrap_or(0))),
        }
    }

    fn was_requeued_as(&self, other: &Self) -> bool {
        self.job
            .zip(other.job)
            .is_some_and(|(before, now)| before.0 == now.0 && before.1 < now.1)
    }
}

fn epoch_file(folder: &Path, epoch: u32) -> PathBuf {
    folder.join(format!("{EPOCH}{epoch}"))
}

/// The highest epoch, or 0.
pub fn current(folder: &Path) -> Result<u32, RunDirError> {
    Ok(numbered(folder, EPOCH)
        .doing("read", folder)?
        .last()
        .copied()
        .unwrap_or(0))
}

fn owner_of(file: &Path) -> Option<Owner> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

/// What has become of the owner of `epoch`, whose last word was `summary`.
pub fn owner_state(
    folder: &Path,
    epoch: u32,
    summary: Option<&Summary>,
    has_job: JobCheck,
    trusted_for: Duration,
) -> OwnerState {
    let summary = summary.filter(|summary| summary.epoch == epoch);
    let job = summary.and_then(|summary| summary.job);
    match (summary, job) {
        (Some(summary), _) if summary.state.has_ended() && !summary.is_provisional => {
            return OwnerState::Free;
        }
        (Some(Summary { parked: true, .. }), Some(job)) if has_job(job) == Some(false) => {
            return OwnerState::Free;
        }
        (Some(Summary { parked: true, .. }), Some(job)) => return OwnerState::Parked(job),
        _ => {}
    }
    let file = epoch_file(folder, epoch);
    let age = file
        .metadata()
        .and_then(|file| file.modified())
        .map_or(LEASE, |at| {
            SystemTime::now().duration_since(at).unwrap_or_default()
        });
    let Some(owner) = owner_of(&file) else {
        return if age < BIRTH {
            OwnerState::Leaving
        } else {
            OwnerState::Free
        };
    };
    let held = OwnerState::Held(format!("process {} on {}", owner.process.pid, owner.host));
    let us = Owner::this_process();
    if owner.pid_namespace == us.pid_namespace {
        return match summary.and_then(|summary| summary.supervisor) {
            _ if is_running(owner.process) => held,
            Some(supervisor) if is_running(supervisor) => OwnerState::Leaving,
            _ => OwnerState::Free,
        };
    }
    let silence = summary.map_or(age, |summary| {
        Duration::from_millis(now_millis().saturating_sub(summary.updated_millis))
    });
    let job_is_gone = || {
        owner
            .job
            .map(|(job, _)| job)
            .or(job)
            .is_some_and(|job| has_job(job) == Some(false))
    };
    // A fresh heartbeat spares Slurm the question, but for those who want the run itself.
    if owner.was_requeued_as(&us) || silence >= LEASE || (silence >= trusted_for && job_is_gone()) {
        OwnerState::Free
    } else {
        held
    }
}

/// Becomes the owner of the run in `folder`, or of the folder if there is no `run` in it yet.
pub fn claim(
    folder: &Path,
    run: Option<&RunDir>,
    claimant: Claimant,
    has_job: JobCheck,
) -> Result<Claim, RunDirError> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let last = current(folder)?;
        let in_use = |owner| {
            Err(RunDirError::InUse {
                path: folder.to_owned(),
                owner,
            })
        };
        let summary = run.and_then(summary::read);
        match owner_state(folder, last, summary.as_ref(), has_job, Duration::ZERO) {
            OwnerState::Free => {}
            OwnerState::Parked(job)
                if claimant == Claimant::Job(job) || claimant == Claimant::Visitor => {}
            OwnerState::Parked(job) => return in_use(format!("Slurm job {job}, which is queued")),
            // A job can start before the command that submitted it has parked the run.
            OwnerState::Held(owner)
                if !matches!(claimant, Claimant::Job(_)) || Instant::now() > deadline =>
            {
                return in_use(owner);
            }
            OwnerState::Leaving if Instant::now() > deadline => {
                return in_use("an executor that is still ending its tasks".to_owned());
            }
            OwnerState::Held(_) | OwnerState::Leaving => {
                std::thread::sleep(Duration::from_millis(20));
                continue;
            }
        }
        let us = Owner::this_process();
        let is_requeue =
            owner_of(&epoch_file(folder, last)).is_some_and(|owner| owner.was_requeued_as(&us));
        // Someone may have removed the file, taking it for a stale lock. Epochs must still rise.
        let epoch = last
            .max(summary.map_or(0, |summary| summary.epoch))
            .saturating_add(1);
        let claim = Claim {
            epoch,
            path: epoch_file(folder, epoch),
            is_requeue,
        };
        match OpenOptions::new()
            .write(true)
            .create_new(true)
            .open(&claim.path)
        {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
            created => {
                let written =
                    created.and_then(|mut file| file.write_all(&serde_json::to_vec(&us)?));
                written
                    .inspect_err(|_| _ = fs::remove_file(&claim.path))
                    .doing("create", &claim.path)?;
            }
        }
        // A claimant that slept through a whole epoch can create a name that has been used and removed.
        let epochs = numbered(folder, EPOCH).doing("read", folder)?;
        let is_ours = epochs.last() == Some(&claim.epoch);
        let obsolete = epochs.into_iter().filter(|&epoch| {
            if is_ours {
                epoch < claim.epoch
            } else {
                epoch == claim.epoch
            }
        });
        obsolete.for_each(|epoch| _ = fs::remove_file(epoch_file(folder, epoch)));
        if is_ours {
            return Ok(claim);
        }
    }
}

impl Claim {
    /// False once another has taken the run over, or it has been deleted.
    pub fn still_holds(&self) -> bool {
        self.path.try_exists().unwrap_or(true)
    }
}
