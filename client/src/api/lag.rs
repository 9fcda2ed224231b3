//! What a node has synced may take a while to show on another client of a filesystem.

use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(90);
const INTERVAL: Duration = Duration::from_millis(50);

/// Repeats `look` until it finds what the coordinator has told of. Returns false if that takes too long.
pub fn until_files_show<E>(mut look: impl FnMut() -> Result<bool, E>) -> Result<bool, E> {
    let began = Instant::now();
    while !look()? {
        if began.elapsed() > TIMEOUT {
            return Ok(false);
        }
        std::thread::sleep(INTERVAL);
    }
    Ok(true)
}
