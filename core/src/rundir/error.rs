//! What can go wrong with a run directory.

use std::io;
use std::path::{Path, PathBuf};

use crate::format::too_new::TooNew;

#[derive(Debug, thiserror::Error)]
pub enum RunDirError {
    #[error("cannot {action} {}: {cause}{}", .path.display(), advice(.action, .cause))]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("there is no run at {}. Name a run directory, or the task file that was run; `hqt runs` lists yours", .0.display())]
    Missing(PathBuf),
    #[error("{} is not a run directory, and is left as it is. Choose a new or empty folder with --dir", .0.display())]
    Foreign(PathBuf),
    #[error("{} was written by a newer hqt: {cause}. It is left as it is; open it with a newer hqt", .path.display())]
    TooNew { path: PathBuf, cause: TooNew },
    #[error("another command has taken over {}, or it has been deleted. See `hqt status` for what has become of it", .0.display())]
    Superseded(PathBuf),
    #[error("{} is in use by {owner}. Add nodes to it with `hqt join` or --hq-join, stop it with `hqt drain`, or choose another --dir", .path.display())]
    InUse { path: PathBuf, owner: String },
    #[error("{} is damaged. Running the task file again rebuilds it", .0.display())]
    Damaged(PathBuf),
    #[error("the spool {} belongs to another user. Choose a folder of your own with --spool", .0.display())]
    NotOurs(PathBuf),
    #[error("cannot create the spool {}: {cause}. It comes from --spool or from the site, as `hqt settings` shows", .path.display())]
    NoSpool { path: PathBuf, cause: io::Error },
}

fn advice(action: &str, cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            ". Free some room, or put the run elsewhere with --dir"
        }
        io::ErrorKind::PermissionDenied if action == "read" => ". Ask its owner to let you",
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            ". A run must be in a folder that you can write; choose one with --dir"
        }
        _ => "",
    }
}

/// Names the file and the action in an I/O error, which may carry a [`TooNew`].
pub trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, RunDirError>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, RunDirError> {
        self.map_err(|cause| {
            let path = path.to_owned();
            match TooNew::within(&cause) {
                Some(cause) => RunDirError::TooNew {
                    path,
                    cause: cause.clone(),
                },
                None => RunDirError::Io {
                    action,
                    path,
                    cause,
                },
            }
        })
    }
}
