//! Receives a descriptor from another process.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

/// Takes the descriptor that came with the next message on a Unix socket, without waiting.
pub fn receive_descriptor(socket: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let mut byte = [0];
    let mut buffers = [IoSliceMut::new(&mut byte)];
    let mut control = nix::cmsg_space!(RawFd);
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut control), flags)?;

    if let Some(ControlMessageOwned::ScmRights(descriptors)) = message.cmsgs()?.next()
        && let Some(&descriptor) = descriptors.first()
    {
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        return Ok(unsafe { OwnedFd::from_raw_fd(descriptor) });
    }
    Err(io::ErrorKind::InvalidData.into())
}
