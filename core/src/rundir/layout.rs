//! The names in a run directory, and how one is found, made and removed.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::ids::RunId;
use crate::protocol::channel::Key;
use crate::rundir::frame_file::make_durable;

const FORMAT: u32 = 1;
/// An empty file `format.<version>.<run id>`. A name cannot be torn or damaged as contents can.
const MARKER: &str = "format.";
pub const EPOCH: &str = "epoch.";
const RESULTS: &str = "results.";
pub const CATALOG: &str = "catalog";
pub const JOURNAL: &str = "journal";
pub const SUMMARY: &str = "summary";
/// Room that is given up to say why a run stopped when the disk is full.
pub const RESERVE: &str = "reserve";
/// Asks a local run to listen on the network.
pub const LISTEN_REQUEST: &str = "knock";
/// What the jobs of `--allocations` print.
pub const ALLOCATIONS_LOG: &str = "allocations.log";
/// What has happened to the run, for `hqt log`.
pub const LOG: &str = "log";
const KEY: &str = "key";

#[derive(Debug, thiserror::Error)]
pub enum RunDirError {
    #[error("cannot {action} {}: {cause}{}", .path.display(), advice(.cause))]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("there is no run at {}. Name a run directory, or the task file that was run", .0.display())]
    Missing(PathBuf),
    #[error("{} is not a run directory, and is left as it is. Choose a new or empty folder with --dir", .0.display())]
    Foreign(PathBuf),
    #[error("{} has format {found}, and this hqt reads format {FORMAT}. It is left as it is; open it with a newer hqt", .path.display())]
    UnknownFormat { path: PathBuf, found: String },
    #[error("{} is in use by {owner}. Add nodes to it with `hqt join` or --hq-join, stop it with `hqt drain`, or choose another --dir", .path.display())]
    InUse { path: PathBuf, owner: String },
    #[error("{} is damaged. Running the task file again rebuilds it", .0.display())]
    Damaged(PathBuf),
    #[error("the spool {} belongs to another user. Choose a folder of your own with --spool", .0.display())]
    NotOurs(PathBuf),
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            ". Free some room, or put the run elsewhere with --dir"
        }
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            ". A run must be in a folder that you can write; choose one with --dir"
        }
        _ => "",
    }
}

/// Names the file and the action in an I/O error.
pub trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, RunDirError>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, RunDirError> {
        self.map_err(|cause| RunDirError::Io {
            action,
            path: path.to_owned(),
            cause,
        })
    }
}

#[derive(Clone, Debug)]
pub struct RunDir {
    /// Absolute.
    pub path: PathBuf,
    pub id: RunId,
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

/// The id in the folder's marker, if it has one.
fn marked_id(folder: &Path) -> Result<Option<RunId>, RunDirError> {
    let names = names_in(folder).doing("read", folder)?;
    let marker = |name: &String| {
        let (format, id) = name.strip_prefix(MARKER)?.split_once('.')?;
        Some((
            format.parse::<u32>().ok()?,
            RunId(u64::from_str_radix(id, 16).ok()?),
        ))
    };
    match names.iter().find_map(marker) {
        Some((FORMAT, id)) => Ok(Some(id)),
        Some((found, _)) => Err(RunDirError::UnknownFormat {
            path: folder.to_owned(),
            found: found.to_string(),
        }),
        None => Ok(None),
    }
}

fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map(|()| bytes)
        .map_err(|error| io::Error::other(error.to_string()))
}

/// Makes the folder for a run unless it is there, and returns its absolute path with the run in it.
pub fn create_dir(folder: &Path) -> Result<(PathBuf, Option<RunDir>), RunDirError> {
    fs::create_dir_all(folder).doing("create", folder)?;
    let path = folder.canonicalize().doing("open", folder)?;
    let id = marked_id(&path)?;
    if id.is_none()
        && !names_in(&path)
            .doing("read", &path)?
            .iter()
            .all(|name| name.starts_with(EPOCH))
    {
        return Err(RunDirError::Foreign(folder.to_owned()));
    }
    Ok((path.clone(), id.map(|id| RunDir { path, id })))
}

impl RunDir {
    /// The run that `name` stands for: its directory, or its task file.
    pub fn find(name: &Path) -> Result<Self, RunDirError> {
        let folder = if name.is_dir() {
            name.to_owned()
        } else {
            beside(name)
        };
        let missing = || RunDirError::Missing(name.to_owned());
        let path = folder.canonicalize().map_err(|_| missing())?;
        Ok(Self {
            id: marked_id(&path)?.ok_or_else(missing)?,
            path,
        })
    }

    /// Starts a new run in a folder that has been claimed.
    pub fn create(path: PathBuf) -> Result<Self, RunDirError> {
        let run = Self {
            id: RunId(u64::from_le_bytes(random().doing("name", &path)?)),
            path,
        };
        fs::write(run.marker(), "").doing("create", &run.marker())?;
        Ok(run)
    }

    fn marker(&self) -> PathBuf {
        self.file(&format!("{MARKER}{FORMAT}.{:016x}", self.id.0))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn key(&self) -> Result<Key, RunDirError> {
        let path = self.file(KEY);
        fs::read(&path)
            .doing("read", &path)?
            .try_into()
            .map_err(|_| RunDirError::Damaged(path))
    }

    /// The run's key, which is made if it is missing, damaged or has been open to others.
    pub fn ensure_key(&self) -> Result<Key, RunDirError> {
        let path = self.file(KEY);
        let is_private = path.metadata().is_ok_and(|file| file.mode() & 0o077 == 0);
        let make = || {
            let _ = fs::remove_file(&path);
            let (key, mut file) = (
                random()?,
                OpenOptions::new()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(&path)?,
            );
            file.write_all(&key)
                .and_then(|()| make_durable(&file))
                .map(|()| key)
        };
        self.key()
            .ok()
            .filter(|_| is_private)
            .map_or_else(|| make().doing("write", &path), Ok)
    }

    /// This run's private folder in a fallback spool, which is made if need be.
    pub fn make_spool(&self, spool: &Path) -> Result<PathBuf, RunDirError> {
        let create = |folder: &Path| {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(folder)
                .doing("create the spool", folder)
        };
        // A folder like /tmp, which root owns and in which nobody can touch another's files, will do.
        let is_safe = |folder: &Path, may_be_roots: bool| {
            let owner = folder.metadata().doing("open", folder)?.uid();
            let is_ours = owner == nix::unistd::geteuid().as_raw() || (may_be_roots && owner == 0);
            if is_ours {
                Ok(())
            } else {
                Err(RunDirError::NotOurs(folder.to_owned()))
            }
        };
        create(spool)?;
        is_safe(spool, true)?;
        let ours = spool
            .canonicalize()
            .doing("open", spool)?
            .join(format!("hqt-{:016x}", self.id.0));
        create(&ours)?;
        is_safe(&ours, false).map(|()| ours)
    }

    /// Deletes the run's own files, here and in `spools`. The epoch stays, as the claim on the folder.
    pub fn delete(self, spools: &[PathBuf]) -> Result<(), RunDirError> {
        let mut doomed = [
            CATALOG,
            JOURNAL,
            SUMMARY,
            RESERVE,
            LISTEN_REQUEST,
            ALLOCATIONS_LOG,
            LOG,
            KEY,
        ]
        .map(|name| self.file(name))
        .to_vec();
        for spool in spools.iter().chain([&self.path]) {
            doomed.extend(
                results_numbers(spool)
                    .unwrap_or_default()
                    .into_iter()
                    .map(|number| results_file(spool, number)),
            );
        }
        for file in doomed.into_iter().chain([self.marker()]) {
            match fs::remove_file(&file) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                removed => removed.doing("remove", &file)?,
            }
        }
        // One that is not empty holds something of the user's.
        spools.iter().for_each(|spool| _ = fs::remove_dir(spool));
        Ok(())
    }
}
