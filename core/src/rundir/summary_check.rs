//! Tells a summary that a newer hqt wrote from one that is missing or damaged.

use std::io;

use super::error::{Doing, RunDirError};
use super::frame_file::FrameFile;
use super::layout::{RunDir, SUMMARY};
use super::summary::Summary;
use crate::format::too_new::TooNew;

/// Fails if either slot is intact and not understood, and for no other reason.
pub fn check_not_too_new(run: &RunDir) -> Result<(), RunDirError> {
    let path = run.file(SUMMARY);
    match FrameFile::open(&path, run.id).and_then(decode_slots) {
        Err(error) if TooNew::within(&error).is_some() => Err(error).doing("read", &path),
        _ => Ok(()),
    }
}

fn decode_slots(mut file: FrameFile) -> io::Result<()> {
    let size = file.size()?;
    file.walk(0..size, |file, header| {
        if let Some(payload) = file.payload(&header)? {
            serde_json::from_slice::<Summary>(&payload.contents()?).map_err(TooNew::contents)?;
        }
        Ok(())
    })?;
    Ok(())
}
