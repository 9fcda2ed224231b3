//! Believes a task that says that it ran out of room, though its folder takes a trial write.
//!
//! A program such as gzip removes its half-written file before it exits, and so leaves room for
//! the trial but not for its own work. The node then waits until the room has grown.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use bstr::{BString, ByteSlice};
use hqt_core::paths::path;
use hqt_core::storage::blockage::{Blockage, BlockageKind};
use hqt_core::storage::headroom::{Limit, Unit};

use crate::clock;
use crate::quota::{probe, trial};

const NO_SPACE: &str = "No space left on device";
const OVER_QUOTA: &str = "Disk quota exceeded";
/// A filesystem with more than this part of it free was not the one that had no space.
const AMPLE_PART: u64 = 50;
/// Within this time, the tasks that met the same limit have removed their files too.
const SETTLING: Duration = Duration::from_secs(2);
/// A task that says that it ran out of room gets a trial write of this size.
pub const TRIAL_SIZE: usize = 4 << 20;

pub struct FullClaim {
    folder: BString,
    /// With the most that was free while things settled.
    room: Limit,
    /// In awake time.
    made_at: Duration,
    has_settled: bool,
}

/// The line in which a task says that it ran out of room.
pub fn complaint(stderr: &[u8]) -> Option<&[u8]> {
    let mut lines = stderr.lines();
    lines.rfind(|line| line.contains_str(NO_SPACE) || line.contains_str(OVER_QUOTA))
}

impl FullClaim {
    /// `None` if the `complaint` cannot be about `folder`.
    pub fn about(folder: &BString, complaint: &[u8]) -> Option<Self> {
        let room = probe::free_bytes(path(folder))?;
        // A user's quota does not show in these figures.
        let may_be_full = complaint.contains_str(OVER_QUOTA)
            || room.is_low()
            || room.left() < room.most / AMPLE_PART;
        let is_believed = may_be_full && !names_another_filesystem(complaint, path(folder));
        is_believed.then(|| Self {
            folder: folder.clone(),
            room,
            made_at: clock::now(),
            has_settled: false,
        })
    }

    pub fn folder(&self) -> &BString {
        &self.folder
    }

    /// No trial can bear it out, so it is of the kind that the coordinator does not try.
    pub fn blockage(&self) -> Blockage {
        Blockage {
            kind: BlockageKind::AtMargin,
            folder: self.folder.clone(),
            unit: Unit::Bytes,
            cause: "a task has run out of room there".to_owned(),
        }
    }

    /// Since the figures may never show new room, tasks are tried again after `timeout` anyway.
    pub fn is_over(&mut self, timeout: Duration) -> bool {
        let age = clock::since(self.made_at);
        let Some(room) = probe::free_bytes(path(&self.folder)) else {
            return true;
        };
        if age >= timeout || room.most > self.room.most {
            return true;
        }
        if age < SETTLING {
            self.room.used = self.room.used.min(room.used);
            return false;
        }
        // If the folder is still full now, the trial writes can tell when that has passed.
        let was_settled = std::mem::replace(&mut self.has_settled, true);
        if !was_settled && trial::blockage(path(&self.folder), TRIAL_SIZE).is_some() {
            return true;
        }
        room.left() >= self.room.left().saturating_mul(2)
    }
}

/// Whether `complaint` names a `host:/path`, or its last absolute path is on another filesystem than `folder`.
fn names_another_filesystem(complaint: &[u8], folder: &Path) -> bool {
    let device = |path: &Path| path.metadata().ok().map(|it| it.dev());
    let complaint = complaint.to_str_lossy();
    if complaint.contains(":/") {
        return true;
    }
    let words = complaint.split([' ', ':', '\'', '"', '`', '‘', '’']);
    // The first word is the program's own name.
    let Some(file) = words.skip(1).filter(|word| word.starts_with('/')).last() else {
        return false;
    };
    Path::new(file).ancestors().find_map(device) != device(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_systems_own_words_are_a_complaint() {
        assert!(complaint(b"gzip: a.gz: Disk quota exceeded\nDone\n").is_some());
        assert!(complaint(b"HTTP 429: Quota exceeded for quota metric 'reads'\n").is_none());
    }

    #[test]
    fn a_complaint_about_another_filesystem_is_not_about_the_folder() {
        let is_elsewhere = |line: &str| names_another_filesystem(line.as_bytes(), Path::new("/"));
        assert!(is_elsewhere(
            "cp: error writing '/proc/gone/a': No space left on device"
        ));
        assert!(!is_elsewhere(
            "/proc/self/exe: a.gz: No space left on device"
        ));
        assert!(is_elsewhere(
            "mkdir: cannot create ‘/proc/a’: No space left on device"
        ));
        assert!(is_elsewhere("scp: host:/gone/a: Disk quota exceeded"));
        assert!(!is_elsewhere("gzip: /gone.gz: Disk quota exceeded"));
    }
}
