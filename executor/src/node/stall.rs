//! Lets the main thread notice that another thread's call to a filesystem does not return.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hqt_core::paths::path;
use hqt_core::storage::blockage::Blockage;
use parking_lot::Mutex;

use crate::clock;
use crate::process::control::Control;

/// A busy shared filesystem can take seconds to sync, and is not stalled.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a write may take before the node reports it as stalled. A user who wants silent nodes
/// noticed quickly wants the same for these.
pub fn timeout(lease: Option<Duration>) -> Duration {
    lease.map_or(LONGEST_TIMEOUT, |lease| {
        (lease / 2).clamp(SHORTEST_TIMEOUT, LONGEST_TIMEOUT)
    })
}

/// The blockage of the oldest start among `tasks`, if that has taken too long.
pub(super) fn hung_start(tasks: &[Arc<Control>], lease: Option<Duration>) -> Option<Blockage> {
    let (began, oldest) = tasks
        .iter()
        .filter_map(|control| Some((control.starting_since()?, control)))
        .min_by_key(|&(began, control)| (began, control.task))?;
    let timeout = timeout(lease);
    if clock::since(began) < timeout {
        return None;
    }

    let task = oldest.task;
    let seconds = timeout.as_secs();
    Some(Blockage {
        cause: format!("the start of task {task} has not returned for {seconds} s"),
        ..Blockage::stalled(path(&oldest.profile.cwd), timeout)
    })
}

/// Watches the filesystem calls of one thread.
pub(super) struct StallWatch {
    timeout: Duration,
    current: Mutex<Option<Call>>,
}

struct Call {
    folder: PathBuf,
    /// In awake time.
    began: Duration,
}

impl StallWatch {
    pub fn new(timeout: Duration) -> Self {
        let current = Mutex::new(None);
        Self { timeout, current }
    }

    /// Runs `call`, which uses `folder`.
    pub fn during<T>(&self, folder: &Path, call: impl FnOnce() -> T) -> T {
        let began = clock::now();
        let folder = folder.to_owned();
        *self.current.lock() = Some(Call { folder, began });
        let result = call();
        *self.current.lock() = None;
        result
    }

    /// The current call's blockage, if the call has taken too long.
    pub fn blockage(&self) -> Option<Blockage> {
        let current = self.current.lock();
        let call = current.as_ref()?;
        let is_stalled = clock::since(call.began) >= self.timeout;
        is_stalled.then(|| Blockage::stalled(&call.folder, self.timeout))
    }
}
