//! Opens a file that another host may be writing, in a way that does not hold that host up.
//!
//! An NFS 4 server likes to give a reader a *delegation*: a promise to tell it before the file
//! changes. The next write from an NFS 3 host is then turned away, and tried again only 5 s later.
//! Linux asks for no delegation if the file is opened for direct I/O, and the flag can be cleared
//! before the first read.

use std::cell::RefCell;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::statfs::{NFS_SUPER_MAGIC, statfs};

pub fn open_for_reading(path: &Path) -> io::Result<File> {
    if !path.parent().is_some_and(is_on_nfs) {
        return File::open(path);
    }
    let direct = OFlag::O_DIRECT.bits();
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(direct)
        .open(path)?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
    Ok(file)
}

/// The last answer is kept, since a parallel filesystem asks all its servers for it.
fn is_on_nfs(folder: &Path) -> bool {
    thread_local! {
        static LAST: RefCell<(PathBuf, bool)> = RefCell::default();
    }
    LAST.with_borrow_mut(|(last_folder, is_nfs)| {
        if last_folder != folder
            && let Ok(filesystem) = statfs(folder)
        {
            folder.clone_into(last_folder);
            *is_nfs = filesystem.filesystem_type() == NFS_SUPER_MAGIC;
        }
        last_folder == folder && *is_nfs
    })
}
