//! The executor's end of the connection: how it is made, what arrives, and whether the lease holds.

use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use hqt_core::protocol::channel::Key;
use hqt_core::protocol::connection::{Connection, MessageReceiver};
use hqt_core::protocol::messages::ToExecutor;
use socket2::{Socket, TcpKeepalive};

use super::error::{ExecutorError, LinkError};
use super::lease::{Delivery, Lease};
use crate::clock;
use crate::sys::tcp;

/// Thousands of nodes connect at once, and the coordinator may drop some of them.
const CONNECT_TRIES: u32 = 4;
/// Until the coordinator has named the run's own.
const FIRST_LEASE: Duration = Duration::from_secs(120);
/// A coordinator that has said nothing for this long is stopped, or cut off.
const SILENT_AFTER: Duration = Duration::from_secs(30);
/// The most that Linux allows.
const KEEPALIVE_PROBES: u32 = 127;

/// Connects to a coordinator, and waits for its greeting for as long as its host answers.
pub fn connect(host: &str, port: u16, key: &Key) -> Result<Connection, ExecutorError> {
    let mut tries = 0;
    loop {
        tries += 1;
        let cause = match connect_once(host, port, key) {
            Ok(connection) => return Ok(connection),
            Err(cause) => cause,
        };
        tracing::debug!(host, port, tries, %cause, "cannot connect");
        let was_dropped = matches!(
            cause.kind(),
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset
        );
        if !was_dropped || tries == CONNECT_TRIES {
            let host = host.to_owned();
            return Err(ExecutorError::Unreachable { host, port, cause });
        }
        std::thread::sleep(Duration::from_millis(200 << tries));
    }
}

fn connect_once(host: &str, port: u16, key: &Key) -> io::Result<Connection> {
    let socket = Socket::from(TcpStream::connect((host, port))?);
    socket.set_tcp_nodelay(true)?;
    probe_when_idle(&socket, FIRST_LEASE)?;
    Connection::over_configured(socket, key)
}

/// Greets the coordinator that started this process, over a Unix socket.
pub fn connect_over(socket: OwnedFd, key: &Key) -> Result<Connection, ExecutorError> {
    Ok(Connection::over_configured(socket.into(), key).map_err(LinkError::from)?)
}

/// Has the kernel probe the coordinator's host after each idle second, for longer than `lease`.
fn probe_when_idle(socket: &Socket, lease: Duration) -> io::Result<()> {
    let interval = lease.as_secs() / u64::from(KEEPALIVE_PROBES) + 1;
    let keepalive = TcpKeepalive::new()
        .with_time(Duration::from_secs(1))
        .with_interval(Duration::from_secs(interval))
        .with_retries(KEEPALIVE_PROBES);
    socket.set_tcp_keepalive(&keepalive)
}

/// The receiving side of the connection. No call on it waits.
pub(super) struct Link {
    receiver: MessageReceiver,
    /// A Unix socket needs none, since its end cannot go unnoticed.
    lease: Option<Lease>,
    /// In awake time.
    last_heard: Duration,
}

impl Link {
    pub fn new(receiver: MessageReceiver) -> Self {
        let now = clock::now();
        let is_tcp = tcp::info(receiver.socket().as_fd()).is_ok();
        Self {
            receiver,
            lease: is_tcp.then(|| Lease::new(FIRST_LEASE, now)),
            last_heard: now,
        }
    }

    pub fn socket(&self) -> &Socket {
        self.receiver.socket()
    }

    pub fn set_lease(&mut self, length: Duration) {
        let Some(lease) = &mut self.lease else {
            return;
        };
        lease.set_length(length);
        if let Err(error) = probe_when_idle(self.socket(), length) {
            tracing::debug!(%error, "cannot adjust the keepalive probes");
        }
    }

    /// The next message, if there is one.
    pub fn receive(&mut self) -> Result<Option<ToExecutor>, LinkError> {
        let message = self.receiver.try_receive()?;
        if let Some(message) = &message {
            self.last_heard = clock::now();
            log_message(message);
        }
        Ok(message)
    }

    /// Call it at every tick of the clock.
    pub fn check_lease(&mut self) -> Result<(), LinkError> {
        let Some(lease) = &mut self.lease else {
            return Ok(());
        };
        let info = tcp::info(self.receiver.socket().as_fd())?;
        let delivery = Delivery {
            acknowledged_bytes: info.tcpi_bytes_acked,
            awaits_answer: info.tcpi_unacked > 0 || info.tcpi_probes > 0,
        };
        let now = clock::now();
        lease.observe(now, delivery);
        if lease.has_lapsed(now) {
            return Err(LinkError::LeaseLapsed(lease.length()));
        }
        Ok(())
    }

    /// Heartbeats would in the end fill a stopped coordinator's buffer, and the kernel probes a full
    /// buffer only every two minutes. Without them, it probes the idle connection every second.
    pub fn needs_heartbeats(&self) -> bool {
        self.lease.is_none() || clock::since(self.last_heard) < SILENT_AFTER
    }
}

/// Tasks may carry environments, which are never logged.
fn log_message(message: &ToExecutor) {
    match message {
        ToExecutor::Heartbeat => {}
        ToExecutor::Run(batches) => {
            let tasks = || batches.iter().map(|batch| batch.tasks.len()).sum::<usize>();
            tracing::trace!(tasks = tasks(), "received tasks");
        }
        ToExecutor::Recall(tasks) => tracing::trace!(tasks = tasks.len(), "received a recall"),
        ToExecutor::Cancel(tasks) => tracing::debug!(tasks = tasks.len(), "received a cancel"),
        ToExecutor::Allowances(allowances) => tracing::trace!(?allowances, "received allowances"),
        ToExecutor::Steps(steps) => tracing::trace!(steps = steps.len(), "received steps"),
        ToExecutor::TimeLeft(time) => tracing::trace!(?time, "received the time left"),
        ToExecutor::Value(key, _) => tracing::debug!(?key, "received a value"),
        ToExecutor::Welcome(_)
        | ToExecutor::WorkOut(_)
        | ToExecutor::Refused(_)
        | ToExecutor::Pause(_)
        | ToExecutor::Signal(_)
        | ToExecutor::SyncGap(_)
        | ToExecutor::Part(..)
        | ToExecutor::Finish(_) => tracing::debug!("received {message:?}"),
    }
}
