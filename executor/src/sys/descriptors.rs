//! Descriptors that come from another process.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

/// In one message.
const MAX_DESCRIPTORS: usize = 4;

/// Reads one byte from a Unix socket, and takes the descriptors that came with it.
pub fn receive_descriptors(socket: BorrowedFd<'_>, flags: MsgFlags) -> io::Result<Vec<OwnedFd>> {
    let mut byte = [0];
    let mut buffers = [IoSliceMut::new(&mut byte)];
    let mut control = nix::cmsg_space!([RawFd; MAX_DESCRIPTORS]);
    let flags = flags | MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut control), flags)?;
    let Some(ControlMessageOwned::ScmRights(descriptors)) = message.cmsgs()?.next() else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    // SAFETY: the kernel has just made these descriptors, and nothing else owns them.
    let own = |descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) };
    Ok(descriptors.into_iter().map(own).collect())
}

/// A copy of the descriptor that this process has inherited under this number.
pub fn copy_of_inherited(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call fails if there is no such descriptor, and else makes one that nothing owns.
    unsafe {
        let copy = Errno::result(libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 0))?;
        Ok(OwnedFd::from_raw_fd(copy))
    }
}
