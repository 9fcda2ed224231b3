//! The socket on which an executor serves the `srun`s and the proxies of its node.
//!
//! Its name is abstract, so that it fits whatever `$TMPDIR` is. Anyone on the node can reach such a
//! name, so each side checks that the other is the same user.

use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use nix::sys::socket::{ControlMessage, MsgFlags, getsockopt, sendmsg, sockopt};
use nix::unistd::getuid;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use crate::sys::descriptors::receive_descriptors;

/// Above what the kernel lets a program's arguments and environment be.
const MAX_MESSAGE_BYTES: u32 = 16 << 20;

pub struct Listener(UnixListener);

pub struct Line(UnixStream);

/// `allocation` is `$HQT_ALLOCATION`.
fn address(allocation: &str, node: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("hqt-{allocation}-{:x}", xxh3_64(node.as_bytes())))
}

impl Listener {
    pub fn open(allocation: &str, node: &str) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&address(allocation, node)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    /// Does not wait.
    pub fn accept(&self) -> io::Result<Line> {
        Line::to_same_user(self.0.accept()?.0)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Line {
    pub fn to_executor(allocation: &str, node: &str) -> io::Result<Self> {
        Self::to_same_user(UnixStream::connect_addr(&address(allocation, node)?)?)
    }

    fn to_same_user(stream: UnixStream) -> io::Result<Self> {
        if getsockopt(&stream, sockopt::PeerCredentials)?.uid() != getuid().as_raw() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(Self(stream))
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
        self.0
            .write_all(&[&length.to_le_bytes(), bytes.as_slice()].concat())
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        let length = u32::from_le_bytes(length);
        if length > MAX_MESSAGE_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut bytes = vec![0; length as usize];
        self.0.read_exact(&mut bytes)?;
        postcard::from_bytes(&bytes).map_err(io::Error::other)
    }

    pub fn send_descriptors(&mut self, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let numbers: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&numbers)];
        sendmsg::<()>(
            self.0.as_raw_fd(),
            &[IoSlice::new(b"d")],
            &rights,
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        Ok(())
    }

    pub fn receive_descriptors(&mut self) -> io::Result<Vec<OwnedFd>> {
        receive_descriptors(self.0.as_fd(), MsgFlags::empty())
    }
}

impl AsFd for Line {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
