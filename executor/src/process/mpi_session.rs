//! Keeps Open MPI's session folder in place while tasks run.
//!
//! Up to version 4, all of a user's `mpirun`s on a node work below one folder, and the last to end
//! removes it. One that is starting just then fails, with "orte_session_dir failed". They leave the
//! folder alone while it has a subfolder, so the executor puts an empty one there.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use nix::unistd::{Pid, geteuid, gethostname};

/// Released when dropped.
pub struct SessionHold(());

impl SessionHold {
    /// Without the subfolder, tasks run all the same.
    pub fn take() -> Self {
        let subfolder = session_folder().join(subfolder_of(Pid::this()));
        if let Err(error) = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&subfolder)
        {
            tracing::debug!(?subfolder, %error, "cannot hold Open MPI's session folder");
        }
        Self(())
    }
}

impl Drop for SessionHold {
    fn drop(&mut self) {
        release(Pid::this());
    }
}

/// For an executor that ends, or has died.
pub fn release(executor: Pid) {
    let folder = session_folder();
    let removed = fs::remove_dir(folder.join(subfolder_of(executor)));
    if let Err(error) = removed.and_then(|()| fs::remove_dir(&folder)) {
        tracing::debug!(?folder, %error, "Open MPI's session folder stays");
    }
}

/// By Open MPI's defaults.
fn session_folder() -> PathBuf {
    let host = gethostname().unwrap_or_default();
    let host = host.to_string_lossy();
    let short_name = host.split('.').next().unwrap_or_default();
    tempfile::env::temp_dir().join(format!("ompi.{short_name}.{}", geteuid()))
}

fn subfolder_of(executor: Pid) -> String {
    format!("hqt.{executor}")
}
