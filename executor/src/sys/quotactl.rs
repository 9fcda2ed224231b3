//! Asks the kernel for a user's or a group's quota on a local filesystem.

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

/// The same number on every architecture; Linux 5.14 and later.
const SYS_QUOTACTL_FD: libc::c_long = 443;
const USRQUOTA: libc::c_int = 0;
const GRPQUOTA: libc::c_int = 1;

#[derive(Clone, Copy, Debug)]
pub enum Holder {
    User(u32),
    Group(u32),
}

/// The quota of `holder` on the filesystem that holds `folder` and lives on `device`.
pub fn get(folder: BorrowedFd<'_>, device: &CStr, holder: Holder) -> io::Result<libc::dqblk> {
    let (kind, id) = match holder {
        Holder::User(id) => (USRQUOTA, id),
        Holder::Group(id) => (GRPQUOTA, id),
    };
    let command = libc::QCMD(libc::Q_GETQUOTA, kind);
    let mut reply = MaybeUninit::<libc::dqblk>::zeroed();
    // SAFETY: for Q_GETQUOTA both calls write one `dqblk` through their last argument, and `device`
    // is a C string. All zeros is a valid `dqblk`.
    unsafe {
        let reply_at = reply.as_mut_ptr();
        if libc::syscall(SYS_QUOTACTL_FD, folder.as_raw_fd(), command, id, reply_at) == 0
            || libc::quotactl(command, device.as_ptr(), id.cast_signed(), reply_at.cast()) == 0
        {
            return Ok(reply.assume_init());
        }
    }
    Err(io::Error::last_os_error())
}
