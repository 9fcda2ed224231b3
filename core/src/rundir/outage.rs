//! Lets a reader that follows a run outlast an outage of the filesystem.

use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::epoch::judgement::LONG_SILENCE;
use super::error::RunDirError;

const PAUSE: Duration = Duration::from_millis(500);

/// What NFS, Lustre and FUSE answer while a server is away, or after a file was replaced.
const PASSING_ERRORS: [Errno; 5] = [
    Errno::EIO,
    Errno::ESTALE,
    Errno::ETIMEDOUT,
    Errno::ENOTCONN,
    Errno::ESHUTDOWN,
];

/// Times a series of failed reads.
#[derive(Default)]
pub struct Outage {
    began: Option<Instant>,
}

impl Outage {
    /// `None` if the read is to be tried again. An error that lasts for [`LONG_SILENCE`] is final.
    pub fn tolerate<T>(&mut self, read: Result<T, RunDirError>) -> Result<Option<T>, RunDirError> {
        let error = match read {
            Err(error) if may_pass(&error) => error,
            read => {
                self.began = None;
                return read.map(Some);
            }
        };
        match self.began {
            Some(began) if began.elapsed() >= LONG_SILENCE => return Err(error),
            Some(_) => {}
            None => {
                let limit = humantime::format_duration(LONG_SILENCE);
                tracing::warn!("{error}. Trying again for up to {limit}");
                self.began = Some(Instant::now());
            }
        }
        Ok(None)
    }
}

/// Repeats `read` through an outage.
pub fn retry<T>(mut read: impl FnMut() -> Result<T, RunDirError>) -> Result<T, RunDirError> {
    let mut outage = Outage::default();
    loop {
        if let Some(value) = outage.tolerate(read())? {
            return Ok(value);
        }
        std::thread::sleep(PAUSE);
    }
}

fn may_pass(error: &RunDirError) -> bool {
    let RunDirError::Io { cause, .. } = error else {
        return false;
    };
    let errno = cause.raw_os_error().map(Errno::from_raw);
    errno.is_some_and(|errno| PASSING_ERRORS.contains(&errno))
}
