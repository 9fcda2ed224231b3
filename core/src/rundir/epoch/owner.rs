//! The epoch file, in which a run's owner says who and where it is.

use std::fmt;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::processes::{self, ProcessState, host_name, mark_of};
use crate::ids::JobId;
use crate::rundir::layout::{Doing, EPOCH, RunDirError, numbered};
use crate::rundir::summary::ProcessMark;

/// The magic numbers of FUSE, SMB, CIFS, SMB2, 9P and overlayfs, where two mounts may give one
/// folder different inode numbers.
const WITHOUT_STABLE_INODES: [u32; 6] = [
    0x6573_5546,
    0x517b,
    0xff53_4d42,
    0xfe53_4d42,
    0x0102_1997,
    0x794c_7630,
];

/// Stored as JSON. Version 0.1 wrote only the first four fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub host: String,
    /// The boot's id and the PID namespace: the same for exactly those processes that can see each
    /// other's ids.
    #[serde(rename = "realm")]
    pub pid_namespace: String,
    pub process: ProcessMark,
    /// The Slurm job that it runs in, and how often that had been requeued.
    pub job: Option<(JobId, u32)>,
    pub cluster: Option<String>,
    /// It runs on the host where `salloc` was typed, so Slurm does not end it with the job.
    pub outlives_job: bool,
    /// The job was submitted for this run, and does nothing else.
    pub is_whole_job: bool,
    /// The run directory, as the owner found it.
    pub folder: Option<FolderMark>,
    /// Random. Tells this claim from another with the same number, after the run was deleted.
    pub token: u64,
}

/// As much as is known of who an owner is.
#[derive(Clone, Debug, PartialEq)]
pub enum OwnerName {
    Process { pid: u32, host: String },
    SomeProcessOn(String),
    Unknown,
}

impl fmt::Display for OwnerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process { pid, host } => write!(f, "process {pid} on {host}"),
            Self::SomeProcessOn(host) => write!(f, "a process on {host}"),
            Self::Unknown => write!(f, "an unknown process"),
        }
    }
}

/// Tells a folder from its copies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FolderMark {
    path: String,
    inode: u64,
}

/// What was found in place of an epoch file.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum EpochFile {
    #[default]
    Missing,
    /// It has been created, and has yet to be filled.
    Empty,
    /// It is damaged, or reading it failed.
    Unreadable,
    Names(Owner),
}

pub fn epoch_path(folder: &Path, epoch: u32) -> PathBuf {
    folder.join(format!("{EPOCH}{epoch}"))
}

/// The highest epoch, or 0.
pub fn current(folder: &Path) -> Result<u32, RunDirError> {
    let epochs = numbered(folder, EPOCH).doing("read", folder)?;
    Ok(epochs.last().copied().unwrap_or(0))
}

impl EpochFile {
    pub fn read(path: &Path) -> Self {
        match fs::read(path) {
            Ok(bytes) if bytes.is_empty() => Self::Empty,
            Ok(bytes) => serde_json::from_slice(&bytes).map_or(Self::Unreadable, Self::Names),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::Missing,
            Err(error) => {
                tracing::debug!(path = %path.display(), %error, "cannot read the epoch file");
                Self::Unreadable
            }
        }
    }

    pub fn owner(&self) -> Option<&Owner> {
        match self {
            Self::Names(owner) => Some(owner),
            _ => None,
        }
    }
}

impl FolderMark {
    pub fn of(folder: &Path) -> Option<Self> {
        Some(Self {
            path: folder.to_string_lossy().into_owned(),
            inode: folder.metadata().ok()?.ino(),
        })
    }
}

fn has_stable_inodes(folder: &Path) -> bool {
    let filesystem = nix::sys::statfs::statfs(folder);
    filesystem
        .is_ok_and(|found| !WITHOUT_STABLE_INODES.contains(&(found.filesystem_type().0 as u32)))
}

impl Owner {
    /// This process, as far as that does not depend on the run.
    pub fn this_process() -> Self {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let namespace = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
        let restarts = number("SLURM_RESTART_COUNT").unwrap_or(0);
        let job = number("SLURM_JOB_ID").map(|job| (JobId(job), restarts));
        Self {
            host: host_name(),
            pid_namespace: format!("{} {}", boot.trim(), namespace.display()),
            process: mark_of(std::process::id()).unwrap_or_default(),
            job,
            cluster: std::env::var("SLURM_CLUSTER_NAME").ok(),
            outlives_job: job.is_some() && std::env::var_os("SLURMD_NODENAME").is_none(),
            ..Self::default()
        }
    }

    /// Whether `other` runs in this owner's job, after Slurm has requeued it.
    pub fn was_requeued_as(&self, other: &Self) -> bool {
        match (self.job, other.job) {
            (Some((job, restarts)), Some((others_job, others_restarts))) => {
                job == others_job && restarts < others_restarts
            }
            _ => false,
        }
    }

    /// Whether `folder` is only a copy of the one that this owner claimed. The same folder has the
    /// same inode by any path, on any host. Where the path is the same, no more is asked.
    pub fn claimed_another_folder(&self, folder: &Path, viewer: &Self) -> bool {
        if self.pid_namespace != viewer.pid_namespace && !has_stable_inodes(folder) {
            return false;
        }
        match (&self.folder, FolderMark::of(folder)) {
            (Some(claimed), Some(ours)) => claimed.inode != ours.inode && claimed.path != ours.path,
            _ => false,
        }
    }

    /// The state of a process on this owner's machine, as `viewer` can see it.
    pub fn state_of(&self, process: ProcessMark, viewer: &Self) -> ProcessState {
        if self.pid_namespace == viewer.pid_namespace {
            return processes::state_of(process);
        }
        let is_same_host = self.host == viewer.host && !self.host.starts_with("localhost");
        match (self.boot_id(), viewer.boot_id()) {
            (Some(then), Some(now)) if is_same_host && then != now => ProcessState::Gone,
            _ => ProcessState::Unknown,
        }
    }

    fn boot_id(&self) -> Option<&str> {
        let (boot, _) = self.pid_namespace.split_once(' ')?;
        (!boot.is_empty()).then_some(boot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(host: &str, pid_namespace: &str) -> Owner {
        Owner {
            host: host.to_owned(),
            pid_namespace: pid_namespace.to_owned(),
            ..Owner::default()
        }
    }

    #[test]
    fn the_epoch_file_of_version_0_1_is_understood() {
        let text = r#"{"host":"n1","realm":"boot pid:[1]","process":{"pid":7,"start_ticks":9},"job":[12,1]}"#;
        let owner: Owner = serde_json::from_str(text).unwrap();
        assert_eq!(owner.pid_namespace, "boot pid:[1]");
        assert_eq!(owner.job, Some((JobId(12), 1)));
        assert!(!owner.outlives_job);
        assert!(!owner.claimed_another_folder(Path::new("/"), &owner));
    }

    #[test]
    fn a_reboot_ends_a_process_and_another_container_or_host_tells_nothing() {
        let owner = on("n1", "boot1 pid:[1]");
        let seen_from = |viewer| owner.state_of(owner.process, &viewer);
        assert_eq!(seen_from(on("n1", "boot2 pid:[1]")), ProcessState::Gone);
        assert_eq!(seen_from(on("n1", "boot1 pid:[2]")), ProcessState::Unknown);
        assert_eq!(seen_from(on("n2", "boot2 pid:[1]")), ProcessState::Unknown);
        assert_eq!(seen_from(on("n1", " pid:[2]")), ProcessState::Unknown);
    }
}
