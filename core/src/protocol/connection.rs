//! A blocking connection to a coordinator, for executors and for the commands that steer a run.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{self, MsgFlags, Shutdown, sockopt};
use nix::sys::time::{TimeVal, TimeValLike};
use serde::de::DeserializeOwned;

use super::channel::{self, GREETING_SIZE, Key, Opener, Sealer};
use super::messages::ToCoordinator;

/// How long a new connection waits for the coordinator to say anything. The kernel starts the wait
/// anew when a suspended process continues.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

/// An authenticated connection to a coordinator.
pub struct Connection {
    sender: MessageSender,
    receiver: MessageReceiver,
}

impl Connection {
    pub fn over_tcp(stream: TcpStream, key: &Key) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Self::over(stream.into(), key)
    }

    /// Exchanges greetings over a connected stream socket, TCP or Unix.
    pub fn over(socket: OwnedFd, key: &Key) -> io::Result<Self> {
        let mut socket = Socket(Arc::new(socket));
        socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let (sealer, opener) = channel::call(key, |greeting| {
            socket.write_all(greeting)?;
            let mut answer = [0; GREETING_SIZE];
            socket.read_exact(&mut answer)?;
            Ok(answer)
        })?;
        Ok(Self {
            sender: MessageSender {
                socket: socket.clone(),
                sealer,
            },
            receiver: MessageReceiver { socket, opener },
        })
    }

    pub fn send(&mut self, message: &ToCoordinator) -> io::Result<()> {
        self.sender.send(message)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.receiver.receive()
    }

    /// From now on, waits for an answer however long it takes.
    pub fn wait_without_limit(&self) -> io::Result<()> {
        self.receiver.set_timeout(None)
    }

    /// The two directions, for a thread each.
    pub fn split(self) -> (MessageSender, MessageReceiver) {
        (self.sender, self.receiver)
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sender.socket.0.as_fd()
    }
}

/// The direction of a [`Connection`] that leads to the coordinator.
pub struct MessageSender {
    socket: Socket,
    sealer: Sealer,
}

impl MessageSender {
    pub fn send(&mut self, message: &ToCoordinator) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.sealer.seal(message, &mut bytes)?;
        self.socket.write_all(&bytes)
    }

    pub fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        Ok(socket::setsockopt(
            &self.socket.0,
            sockopt::SendTimeout,
            &time_value(timeout),
        )?)
    }

    /// Ends the stream, after all that has been sent.
    pub fn shut_down(&self) -> io::Result<()> {
        Ok(socket::shutdown(
            self.socket.0.as_raw_fd(),
            Shutdown::Write,
        )?)
    }
}

/// The direction of a [`Connection`] that comes from the coordinator.
pub struct MessageReceiver {
    socket: Socket,
    opener: Opener,
}

impl MessageReceiver {
    /// Fails with `UnexpectedEof` at the end of the stream, and with `WouldBlock` at a timeout.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.opener.receive(&mut self.socket)
    }

    pub fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.socket.set_read_timeout(timeout)
    }
}

/// A connected stream socket of any family.
#[derive(Clone)]
struct Socket(Arc<OwnedFd>);

impl Socket {
    fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        Ok(socket::setsockopt(
            &self.0,
            sockopt::ReceiveTimeout,
            &time_value(timeout),
        )?)
    }
}

/// To the kernel, a timeout of zero is no timeout.
fn time_value(timeout: Option<Duration>) -> TimeVal {
    let millis = timeout.map_or(0, |timeout| timeout.as_millis().clamp(1, u32::MAX.into()));
    TimeVal::milliseconds(millis as i64)
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(socket::recv(self.0.as_raw_fd(), buffer, MsgFlags::empty())?)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(socket::send(
            self.0.as_raw_fd(),
            bytes,
            MsgFlags::MSG_NOSIGNAL,
        )?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
