//! The user's runs: a folder with a link to each. It is a convenience, and no run fails for it.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use hqt_core::paths::path_bytes;
use hqt_core::rundir::layout::RunDir;
use xxhash_rust::xxh3::xxh3_64;

/// A home folder that hangs holds a run up for no longer than this.
const TIMEOUT: Duration = Duration::from_secs(1);
/// A run that is missing may be on a disk that this host lacks, so its link is kept for a while.
const KEPT_WHILE_MISSING: Duration = Duration::from_secs(90 * 86_400);

pub fn folder() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME")
        .map(PathBuf::from)
        .filter(|it| it.is_absolute());
    let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?;
    Some(state.join("hqt/runs"))
}

pub fn add(run: &RunDir) {
    let (done, is_done) = mpsc::channel::<()>();
    let run = run.path.clone();
    let work = move || {
        if let Err(error) = link(&run) {
            tracing::debug!(%error, "the run is not added to the user's index");
        }
        drop(done);
    };
    if std::thread::Builder::new()
        .name("index".into())
        .spawn(work)
        .is_ok()
    {
        let _nothing_is_sent = is_done.recv_timeout(TIMEOUT);
    }
}

fn link(run: &Path) -> io::Result<()> {
    let folder = folder().ok_or(io::ErrorKind::NotFound)?;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)?;
    match symlink(
        run,
        folder.join(format!("{:016x}", xxh3_64(&path_bytes(run)))),
    ) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}

/// The runs that are still there, each once.
pub fn list(folder: &Path) -> io::Result<Vec<RunDir>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut runs = Vec::new();
    for entry in entries {
        let link = entry?.path();
        if let Ok(run) = RunDir::find(&link) {
            runs.push(run);
        } else if is_long_gone(&link)
            && let Err(error) = fs::remove_file(&link)
        {
            tracing::debug!(%error, "an old link stays in the index");
        }
    }
    runs.sort_by(|one, other| one.path.cmp(&other.path));
    runs.dedup_by(|one, other| one.path == other.path);
    Ok(runs)
}

fn is_long_gone(link: &Path) -> bool {
    let made = link.symlink_metadata().and_then(|it| it.modified());
    let is_old = made.is_ok_and(|it| it.elapsed().is_ok_and(|age| age > KEPT_WHILE_MISSING));
    is_old && link.try_exists().is_ok_and(|exists| !exists)
}
