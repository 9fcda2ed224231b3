//! The names in a run directory, and how one is found, made and removed.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub use super::error::{Doing, RunDirError};
use super::frame_file::{make_durable, sync_folder};
use crate::format::Format;
use crate::format::too_new::TooNew;
use crate::ids::RunId;
use crate::protocol::channel::Key;

/// An empty file `format.<number>.<run id>`. A name cannot be torn or damaged as contents can.
const MARKER: &str = "format.";
pub const EPOCH: &str = "epoch.";
const RESULTS: &str = "results.";
/// `copy.<epoch>.<name>` is about to replace the file `<name>`.
const COPY: &str = "copy.";
pub const CATALOG: &str = "catalog";
pub const JOURNAL: &str = "journal";
pub const SUMMARY: &str = "summary";
/// Disk space that is given up to say why a run stopped when the disk is full.
pub const RESERVE: &str = "reserve";
/// Asks a local run to listen on the network.
pub const LISTEN_REQUEST: &str = "knock";
/// A folder for the large arguments of calls.
const OBJECTS: &str = "hqt-objects";
/// What the jobs of `--allocations` print.
pub const ALLOCATIONS_LOG: &str = "allocations.log";
/// What has happened to the run, for `hqt log`.
pub const LOG: &str = "log";
/// The file that takes the log's place when its older half is dropped. A crash can leave it behind.
pub const TRIMMED_LOG: &str = "log.new";
const KEY: &str = "key";
/// A folder for the run that `--fresh` is replacing.
pub(super) const REPLACED: &str = "hqt-replaced";
/// Beside these, a run has its marker, its epoch and its results files.
const OWN_NAMES: [&str; 10] = [
    CATALOG,
    JOURNAL,
    SUMMARY,
    RESERVE,
    LISTEN_REQUEST,
    ALLOCATIONS_LOG,
    LOG,
    TRIMMED_LOG,
    KEY,
    OBJECTS,
];

#[derive(Clone, Debug)]
pub struct RunDir {
    /// Absolute.
    pub path: PathBuf,
    pub id: RunId,
}

struct Marker {
    format: Format,
    id: RunId,
}

/// The run directory that belongs to a task file.
pub fn beside(task_file: &Path) -> PathBuf {
    let mut path = task_file.as_os_str().to_owned();
    path.push(".hq");
    path.into()
}

pub fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
        .collect()
}

/// The numbers of the files in `folder` that are called `prefix` and a number, in order.
pub fn numbered(folder: &Path, prefix: &str) -> io::Result<Vec<u32>> {
    let mut numbers: Vec<u32> = names_in(folder)?
        .iter()
        .filter_map(|name| name.strip_prefix(prefix)?.parse().ok())
        .collect();
    numbers.sort_unstable();
    Ok(numbers)
}

pub fn results_file(spool: &Path, number: u32) -> PathBuf {
    spool.join(format!("{RESULTS}{number}"))
}

pub fn results_numbers(spool: &Path) -> io::Result<Vec<u32>> {
    numbered(spool, RESULTS)
}

/// Whether `path` exists, even if another host has only just made it.
pub fn exists_now(path: &Path) -> bool {
    if let Some(folder) = path.parent() {
        look_afresh(folder);
    }
    path.exists()
}

/// An NFS client remembers for up to a minute that a name is missing, unless its folder is opened.
fn look_afresh(folder: &Path) {
    if let Err(error) = fs::read_dir(Path::new(".").join(folder)) {
        tracing::trace!(folder = %folder.display(), %error, "cannot open a folder");
    }
}

/// Looks afresh into each folder on the way to `path`.
fn forget_missing_names(path: &Path) {
    let folders: Vec<&Path> = path.ancestors().skip(1).collect();
    for folder in folders.into_iter().rev() {
        look_afresh(folder);
    }
}

/// Removes a file, if it is there.
pub(super) fn remove(file: &Path) -> Result<(), RunDirError> {
    match fs::remove_file(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.doing("remove", file),
    }
}

/// Removes a folder, unless it holds something.
pub(super) fn remove_if_empty(folder: &Path) {
    if let Err(error) = fs::remove_dir(folder) {
        tracing::debug!(folder = %folder.display(), %error, "a folder is not removed");
    }
}

/// The marker among the `names` in `folder`. Of several, that of the newest format counts.
fn marker_among(names: &[String], folder: &Path) -> Result<Option<Marker>, RunDirError> {
    let markers = names.iter().filter_map(|name| {
        let (number, id) = name.strip_prefix(MARKER)?.split_once('.')?;
        let id = u64::from_str_radix(id, 16).ok()?;
        Some((number.parse::<u32>().ok()?, id))
    });
    let Some((number, id)) = markers.max() else {
        return Ok(None);
    };
    match Format::with_number(number) {
        Some(format) => Ok(Some(Marker {
            format,
            id: RunId(id),
        })),
        None => Err(RunDirError::TooNew {
            path: folder.to_owned(),
            cause: TooNew::Format(number),
        }),
    }
}

fn marker_in(folder: &Path) -> Result<Option<Marker>, RunDirError> {
    marker_among(&names_in(folder).doing("read", folder)?, folder)
}

fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

/// Makes the folder for a run unless it is there, and returns its absolute path.
pub fn create_dir(folder: &Path) -> Result<PathBuf, RunDirError> {
    fs::create_dir_all(folder).doing("create", folder)?;
    folder.canonicalize().doing("open", folder)
}

impl RunDir {
    /// The run that `name` stands for: its directory, or its task file.
    pub fn find(name: &Path) -> Result<Self, RunDirError> {
        if !name.is_dir() && !beside(name).is_dir() {
            forget_missing_names(name);
        }
        let folder = if name.is_dir() {
            name.to_owned()
        } else {
            beside(name)
        };
        let missing = || RunDirError::Missing(name.to_owned());
        let path = folder.canonicalize().map_err(|_| missing())?;
        let marker = marker_in(&path)?.ok_or_else(missing)?;
        Ok(Self {
            path,
            id: marker.id,
        })
    }

    /// The run in `folder`, or `None` if the folder is free for one.
    pub(super) fn within(folder: &Path) -> Result<Option<Self>, RunDirError> {
        let path = folder.canonicalize().doing("open", folder)?;
        let names = names_in(&path).doing("read", &path)?;
        let is_left_by_us = |name: &String| name.starts_with(EPOCH) || name == REPLACED;
        match marker_among(&names, &path)? {
            Some(marker) => Ok(Some(Self {
                path,
                id: marker.id,
            })),
            None if names.iter().all(is_left_by_us) => Ok(None),
            None => Err(RunDirError::Foreign(folder.to_owned())),
        }
    }

    /// Starts a new run in a folder that has been claimed.
    pub fn create(path: PathBuf) -> Result<Self, RunDirError> {
        let run = Self::with_new_id(path)?;
        run.write_marker()?;
        Ok(run)
    }

    /// A run that does not exist until [`write_marker`](Self::write_marker) is called.
    pub(super) fn with_new_id(path: PathBuf) -> Result<Self, RunDirError> {
        let id = RunId(u64::from_le_bytes(random().doing("name", &path)?));
        Ok(Self { path, id })
    }

    pub(super) fn write_marker(&self) -> Result<(), RunDirError> {
        self.write_marker_of(Format::CURRENT)
    }

    fn write_marker_of(&self, format: Format) -> Result<(), RunDirError> {
        let marker = self.marker(format);
        fs::write(&marker, "").doing("create", &marker)
    }

    fn marker(&self, format: Format) -> PathBuf {
        self.file(&format!("{MARKER}{}.{:016x}", format.number(), self.id.0))
    }

    /// The format that the marker names now.
    pub fn format(&self) -> Result<Format, RunDirError> {
        match marker_in(&self.path)? {
            Some(marker) => Ok(marker.format),
            None => Err(RunDirError::Missing(self.path.clone())),
        }
    }

    /// Renames the marker, in one step that is durable when this returns.
    pub(super) fn change_format(&self, from: Format, to: Format) -> Result<(), RunDirError> {
        let marker = self.marker(from);
        fs::rename(&marker, self.marker(to)).doing("rename", &marker)?;
        sync_folder(&self.path).doing("write", &self.path)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Where the owner of `epoch` prepares the replacement of the file `name`.
    pub(super) fn copy_of(&self, name: &str, epoch: u32) -> PathBuf {
        self.file(&format!("{COPY}{epoch}.{name}"))
    }

    /// Removes the copies that the owners up to `epoch` have prepared.
    pub(super) fn remove_copies(&self, epoch: u32) -> Result<(), RunDirError> {
        let maker = |name: &str| {
            name.strip_prefix(COPY)?
                .split_once('.')?
                .0
                .parse::<u32>()
                .ok()
        };
        for name in names_in(&self.path).doing("read", &self.path)? {
            if maker(&name).is_some_and(|maker| maker <= epoch) {
                remove(&self.file(&name))?;
            }
        }
        Ok(())
    }

    pub fn key(&self) -> Result<Key, RunDirError> {
        let path = self.file(KEY);
        let bytes = fs::read(&path).doing("read", &path)?;
        bytes.try_into().map_err(|_| RunDirError::Damaged(path))
    }

    /// The run's key, which is made if it is missing, damaged or has been open to others.
    pub fn ensure_key(&self) -> Result<Key, RunDirError> {
        let path = self.file(KEY);
        let is_private = path.metadata().is_ok_and(|file| file.mode() & 0o077 == 0);
        if is_private && let Ok(key) = self.key() {
            return Ok(key);
        }
        remove(&path)?;
        write_new_key(&path).doing("write", &path)
    }

    /// How the names of this directory's folders in fallback spools begin. A copy of the directory
    /// has the same id, but another inode.
    fn spool_prefix(&self) -> Result<String, RunDirError> {
        let inode = self.path.metadata().doing("open", &self.path)?.ino();
        Ok(format!("hqt-{:016x}-{inode}-", self.id.0))
    }

    /// This directory's private folder in a fallback spool, which is made if need be. `known` are
    /// the folders that the journal names.
    pub fn make_spool(&self, spool: &Path, known: &[PathBuf]) -> Result<PathBuf, RunDirError> {
        let us = nix::unistd::geteuid().as_raw();
        // A folder like /tmp, which root owns and in which nobody can touch another's files, will
        // do.
        make_private_folder(spool, &[us, 0])?;

        let spool = spool.canonicalize().doing("open", spool)?;
        let prefix = self.spool_prefix()?;
        let mut number: u32 = 0;
        loop {
            let folder = spool.join(format!("{prefix}{number}"));
            make_private_folder(&folder, &[us])?;
            // Results that the journal does not know of are a deleted copy's, which had this inode.
            if known.contains(&folder)
                || results_numbers(&folder).doing("read", &folder)?.is_empty()
            {
                return Ok(folder);
            }
            number += 1;
        }
    }

    /// Those of `spools` that this directory has made. Warns of the others.
    fn own_among(&self, spools: &[PathBuf]) -> Result<Vec<PathBuf>, RunDirError> {
        let prefix = self.spool_prefix()?;
        let mut own = Vec::new();
        for spool in spools {
            let name = spool.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with(&prefix) {
                own.push(spool.clone());
            } else if spool.exists() {
                tracing::warn!(
                    "{} is kept, since another copy of the run may need it. If there is none, \
                     remove it",
                    spool.display()
                );
            }
        }
        Ok(own)
    }

    /// The names of the run's own files and folders here, but for its marker and its epoch.
    fn own_names(&self) -> Result<Vec<String>, RunDirError> {
        let mut names: Vec<String> = OWN_NAMES.map(str::to_owned).into();
        for number in results_numbers(&self.path).doing("read", &self.path)? {
            names.push(format!("{RESULTS}{number}"));
        }
        Ok(names)
    }

    /// Deletes the run's own files, here and in `spools`. The epoch stays, as the claim on the
    /// folder.
    pub fn delete(self, spools: &[PathBuf]) -> Result<(), RunDirError> {
        let format = self.format()?;
        self.delete_spools(spools)?;
        self.delete_own_files()?;
        // The marker goes last: without it, what is left would be taken for the user's own files.
        remove(&self.marker(format))
    }

    pub(super) fn delete_spools(&self, spools: &[PathBuf]) -> Result<(), RunDirError> {
        for spool in self.own_among(spools)? {
            // A spool may have been purged, or be on another machine.
            for number in results_numbers(&spool).unwrap_or_default() {
                remove(&results_file(&spool, number))?;
            }
            remove_if_empty(&spool);
        }
        Ok(())
    }

    fn delete_own_files(&self) -> Result<(), RunDirError> {
        self.remove_copies(u32::MAX)?;
        for name in self.own_names()? {
            if name != OBJECTS {
                remove(&self.file(&name))?;
            }
        }
        let objects = self.file(OBJECTS);
        for object in names_in(&objects).unwrap_or_default() {
            remove(&objects.join(object))?;
        }
        remove_if_empty(&objects);
        Ok(())
    }

    /// Moves the run's own files to `folder`, on the same filesystem. The epoch stays. Each folder
    /// has a marker for as long as it has any of them.
    pub(super) fn move_to(self, folder: &Path) -> Result<(), RunDirError> {
        let format = self.format()?;
        let moved = Self {
            path: folder.to_owned(),
            id: self.id,
        };
        self.remove_copies(u32::MAX)?;
        moved.write_marker_of(format)?;
        for name in self.own_names()? {
            match fs::rename(self.file(&name), moved.file(&name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                renamed => renamed.doing("move", &self.file(&name))?,
            }
        }
        remove(&self.marker(format))
    }
}

fn write_new_key(path: &Path) -> io::Result<Key> {
    let key = random()?;
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    file.write_all(&key)?;
    make_durable(&file)?;
    Ok(key)
}

/// Makes `folder` unless it is there, in which case one of `allowed_owners` must own it.
fn make_private_folder(folder: &Path, allowed_owners: &[u32]) -> Result<(), RunDirError> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.map_err(|cause| RunDirError::NoSpool {
        path: folder.to_owned(),
        cause,
    })?;

    let owner = folder.metadata().doing("open", folder)?.uid();
    if allowed_owners.contains(&owner) {
        Ok(())
    } else {
        Err(RunDirError::NotOurs(folder.to_owned()))
    }
}
