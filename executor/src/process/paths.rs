//! Looks at the files that a direct start needs: its program, and those of its redirections.

use std::ffi::CString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use hqt_core::paths::path;
use nix::fcntl::OFlag;
use nix::unistd::{AccessFlags, access};

use crate::shell::direct::Redirect;
use crate::sys::spawn::Redirection;

/// The file that bash would run for `name`, as a path that holds in `directory`.
pub fn find_program(name: &[u8], search_path: &[u8], directory: &Path) -> Option<PathBuf> {
    let program = path(name);
    if name.contains(&b'/') {
        return Some(program.to_owned());
    }
    for folder in search_path.split_str(":") {
        // Bash expands a tilde in PATH, which is best left to it.
        if folder.starts_with(b"~") {
            return None;
        }
        let folder = if folder.is_empty() { b"." } else { folder };
        let candidate = path(folder).join(program);
        let from_here = directory.join(&candidate);
        if access(&from_here, AccessFlags::X_OK).is_ok() && from_here.is_file() {
            return Some(candidate);
        }
    }
    None
}

/// `None` for a file that may keep `open` waiting, such as a named pipe. A task that waits in its
/// start can be neither signalled nor told from a filesystem that hangs.
pub fn redirection(redirect: &Redirect, directory: &Path) -> Option<Redirection> {
    let creating = OFlag::O_WRONLY | OFlag::O_CREAT;
    let (file, flags, descriptor) = match redirect {
        Redirect::Read(file, descriptor) => (file, OFlag::O_RDONLY, descriptor),
        Redirect::Write(file, descriptor) => (file, creating | OFlag::O_TRUNC, descriptor),
        Redirect::Append(file, descriptor) => (file, creating | OFlag::O_APPEND, descriptor),
        Redirect::Duplicate(source, target) => {
            return Some(Redirection::Duplicate(*source, *target));
        }
    };
    let is_special = || {
        directory
            .join(path(file))
            .metadata()
            .is_ok_and(|it| !it.is_file())
    };
    if file != "/dev/null" && is_special() {
        return None;
    }
    Some(Redirection::Open(
        CString::new(file.to_vec()).ok()?,
        flags,
        *descriptor,
    ))
}
