//! The system calls that no library wraps safely, and with them all of this crate's `unsafe`.
#![allow(unsafe_code)]

pub mod binding;
pub mod heap;
pub mod inheritance;
pub mod quotactl;
pub mod spawn;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Paths are stored and sent as bytes, since they need not be text.
pub fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn path_bytes(path: &Path) -> bstr::BString {
    path.as_os_str().as_bytes().into()
}
