//! `--scratch`: a private folder under `$TMPDIR` that lasts as long as its task.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

/// Removed when dropped.
pub struct Scratch(pub PathBuf);

/// Folders are named after their executor, so that its guardian can remove them after a crash.
fn prefix(executor: Pid) -> String {
    format!("hqt-scratch-{executor}-")
}

fn private() -> Permissions {
    Permissions::from_mode(0o700)
}

impl Scratch {
    pub fn create() -> io::Result<Self> {
        let prefix = prefix(Pid::this());
        Ok(Self(
            tempfile::Builder::new()
                .prefix(&prefix)
                .permissions(private())
                .tempdir()?
                .keep(),
        ))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.0);
    }
}

/// Removes the folders of an executor that has died.
pub fn remove_all_of(executor: Pid) {
    let entries = fs::read_dir(std::env::temp_dir())
        .into_iter()
        .flatten()
        .flatten();
    entries
        .filter(|entry| {
            entry
                .file_name()
                .to_string_lossy()
                .starts_with(&prefix(executor))
        })
        .filter(is_folder)
        .for_each(|entry| remove(&entry.path()));
}

/// A link to a folder is not one.
fn is_folder(entry: &fs::DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_dir())
}

/// Package caches and unpacked archives hold folders that even their owner may not write.
fn remove(root: &Path) {
    if fs::remove_dir_all(root).is_ok() {
        return;
    }
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        let entries = fs::set_permissions(&folder, private()).and_then(|()| fs::read_dir(&folder));
        folders.extend(
            entries
                .into_iter()
                .flatten()
                .flatten()
                .filter(is_folder)
                .map(|entry| entry.path()),
        );
    }
    // What is still there is not ours to remove, and is no reason to fail the task.
    let _ = fs::remove_dir_all(root);
}
