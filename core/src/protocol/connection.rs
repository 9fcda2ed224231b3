//! A blocking connection to a coordinator, for executors and for the commands that steer a run.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{MsgFlags, recv, send};
use serde::de::DeserializeOwned;
use socket2::Socket;

use super::channel::{self, GREETING_SIZE, Key, Opener, Sealer};
use super::messages::ToCoordinator;

/// How long a command waits for the coordinator to say anything. The wait starts anew when a
/// suspended process continues.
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
        let socket = Socket::from(socket);
        socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        Self::over_configured(socket, key)
    }

    /// As [`over`](Self::over), but leaves the socket's timeouts as they are.
    pub fn over_configured(socket: Socket, key: &Key) -> io::Result<Self> {
        let (sealer, opener) = channel::call(key, |greeting| {
            Stream::blocking(&socket).write_all(greeting)?;
            let mut answer = [0; GREETING_SIZE];
            Stream::blocking(&socket).read_exact(&mut answer)?;
            Ok(answer)
        })?;

        let socket = Arc::new(socket);
        Ok(Self {
            sender: MessageSender {
                socket: Arc::clone(&socket),
                sealer,
            },
            receiver: MessageReceiver { socket, opener },
        })
    }

    pub fn send(&mut self, message: &ToCoordinator) -> io::Result<()> {
        self.sender.send(message)
    }

    /// Fails with `UnexpectedEof` at the end of the stream, and with `WouldBlock` at a timeout.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.receiver.receive()
    }

    /// From now on, waits for an answer however long it takes.
    pub fn wait_without_limit(&self) -> io::Result<()> {
        self.receiver.socket.set_read_timeout(None)
    }

    /// The two directions, for a thread each.
    pub fn split(self) -> (MessageSender, MessageReceiver) {
        (self.sender, self.receiver)
    }
}

/// The direction of a [`Connection`] that leads to the coordinator.
pub struct MessageSender {
    socket: Arc<Socket>,
    sealer: Sealer,
}

impl MessageSender {
    pub fn send(&mut self, message: &ToCoordinator) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.sealer.seal(message, &mut bytes)?;
        Stream::blocking(&self.socket).write_all(&bytes)
    }
}

/// The direction of a [`Connection`] that comes from the coordinator.
pub struct MessageReceiver {
    socket: Arc<Socket>,
    opener: Opener,
}

impl MessageReceiver {
    /// Waits for the next message.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.opener.receive(&mut Stream::blocking(&self.socket))
    }

    /// The next message, if all of it has arrived. Fails with `UnexpectedEof` at the end of the stream.
    pub fn try_receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        match self.opener.receive(&mut Stream::nonblocking(&self.socket)) {
            Ok(message) => Ok(Some(message)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }
}

/// Reads and writes a socket without SIGPIPE. Whether a call waits is its own matter, since the
/// socket's mode would hold for the threads of both directions.
struct Stream<'a> {
    socket: &'a Socket,
    flags: MsgFlags,
}

impl<'a> Stream<'a> {
    fn blocking(socket: &'a Socket) -> Self {
        let flags = MsgFlags::empty();
        Self { socket, flags }
    }

    fn nonblocking(socket: &'a Socket) -> Self {
        let flags = MsgFlags::MSG_DONTWAIT;
        Self { socket, flags }
    }
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(recv(self.socket.as_raw_fd(), buffer, self.flags)?)
    }
}

impl Write for Stream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let flags = self.flags | MsgFlags::MSG_NOSIGNAL;
        Ok(send(self.socket.as_raw_fd(), bytes, flags)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
