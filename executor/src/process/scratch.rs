//! Private folders under `$TMPDIR`: a task's `--scratch`, and `$HQT_NODE_DIR`.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

use crate::topology::slurm_node::OUR_FOLDERS;

/// Removed when dropped.
pub struct Scratch {
    path: PathBuf,
}

/// Folders are named after their executor, so that its supervisor can remove them after a crash.
fn prefix(executor: Pid) -> String {
    format!("{OUR_FOLDERS}{executor}-")
}

fn private() -> Permissions {
    Permissions::from_mode(0o700)
}

impl Scratch {
    pub fn create() -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(&prefix(Pid::this()))
            .permissions(private())
            .tempdir()?;
        let path = folder.keep();
        Ok(Self { path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

/// Removes the folders of an executor that has died.
pub fn remove_all_of(executor: Pid) {
    let Ok(entries) = fs::read_dir(tempfile::env::temp_dir()) else {
        return;
    };
    let prefix = prefix(executor);
    for entry in entries.flatten() {
        if entry.file_name().to_string_lossy().starts_with(&prefix) {
            remove(&entry.path());
        }
    }
}

/// What cannot be removed is no reason to fail the task.
fn remove(root: &Path) {
    // On a full filesystem, the first pass may free the room that a rename needs.
    match remove_tree(root).or_else(|_| remove_tree(root)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::info!(folder = %root.display(), %error, "cannot remove a scratch folder");
        }
        Ok(()) | Err(_) => {}
    }
}

/// Removes a tree of any depth, or as much of it as can be removed.
///
/// `fs::remove_dir_all` takes a stack frame and a descriptor for each level, and paths have a limit
/// on their length. So each folder that is found below another is first moved up into the root. No
/// path is then more than two levels deep, and one folder is open at a time. A mount point cannot be
/// moved, which keeps the removal out of other filesystems.
fn remove_tree(root: &Path) -> io::Result<()> {
    // The task may have put a link in its folder's place.
    if !fs::symlink_metadata(root)?.is_dir() {
        return fs::remove_file(root);
    }
    fs::set_permissions(root, private())?;

    let mut folders = Vec::new();
    for subfolder in remove_files(root)? {
        note_failure(move_up(&subfolder, root, &mut folders));
    }
    while let Some(folder) = folders.pop() {
        note_failure(remove_folder(&folder, root, &mut folders));
    }
    fs::remove_dir(root)
}

fn remove_folder(folder: &Path, root: &Path, folders: &mut Vec<PathBuf>) -> io::Result<()> {
    for subfolder in remove_files(folder)? {
        note_failure(move_up(&subfolder, root, folders));
    }
    fs::remove_dir(folder)
}

/// Removes all but the subfolders, which it returns. A link to a folder is not one.
fn remove_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut subfolders = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            subfolders.push(entry.path());
        } else {
            note_failure(fs::remove_file(entry.path()));
        }
    }
    Ok(subfolders)
}

/// Moves `folder` into `root`, and adds its new path to `folders`.
fn move_up(folder: &Path, root: &Path, folders: &mut Vec<PathBuf>) -> io::Result<()> {
    // Package caches and unpacked archives hold folders that even their owner may not write.
    fs::set_permissions(folder, private())?;
    let new_path = root.join(format!("{:016x}", fastrand::u64(..)));
    fs::rename(folder, &new_path)?;
    folders.push(new_path);
    Ok(())
}

fn note_failure(result: io::Result<()>) {
    if let Err(error) = result {
        tracing::trace!(%error, "part of a scratch folder stays");
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_removed_and_not_followed() {
        let kept = tempfile::tempdir().unwrap();
        fs::write(kept.path().join("result"), "").unwrap();

        let with_link = Scratch::create().unwrap();
        fs::create_dir(with_link.path().join("a")).unwrap();
        symlink(&kept, with_link.path().join("a/link")).unwrap();
        let replaced = Scratch::create().unwrap();
        fs::remove_dir(replaced.path()).unwrap();
        symlink(&kept, replaced.path()).unwrap();

        for scratch in [with_link, replaced] {
            let path = scratch.path().to_owned();
            drop(scratch);
            assert!(fs::symlink_metadata(path).is_err());
        }
        assert!(kept.path().join("result").exists());
    }
}
