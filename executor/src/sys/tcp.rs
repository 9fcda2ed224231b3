//! Asks the kernel about a TCP connection.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// The fields that the running kernel does not know are zero.
pub fn info(socket: BorrowedFd<'_>) -> io::Result<libc::tcp_info> {
    let mut size = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: all zeros is a valid `tcp_info`, and the kernel writes at most `size` bytes of it.
    unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let result = libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &raw mut size,
        );
        if result != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(info)
    }
}
