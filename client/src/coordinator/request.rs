//! What `hqt add`, `cancel`, `drain` and `close` ask of a coordinator, and how they reach it.

use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixStream};
use std::time::{Duration, Instant};

use hqt_core::ids::TaskId;
use hqt_core::protocol::channel::Key;
use hqt_core::protocol::messages::{ToCoordinator, VERSION};
use hqt_core::rundir::layout::{Doing, LISTEN_REQUEST, RunDir, RunDirError};
use hqt_core::rundir::status::read_summary;
use hqt_core::rundir::summary::{Contact, State};
use hqt_core::workload::group::{Line, Submission};
use hqt_executor::node::Connection;
use serde::{Deserialize, Serialize};

use crate::slurm::liveness;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A knock and its answer both cross a filesystem that may cache what it has seen for a minute.
const KNOCK_TIMEOUT: Duration = Duration::from_secs(150);

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Add {
        submission: Submission,
        lines: Vec<Line>,
        wait: bool,
    },
    Cancel(Vec<Range<TaskId>>),
    Drain,
    Close,
    /// Changes nothing.
    Ping,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// First, so that every version can read it.
    Refused(String),
    Done,
    Added(Range<TaskId>),
    /// The added tasks have ended, with this exit status.
    Ended(u8),
    Cancelled(u32),
}

#[derive(Debug, thiserror::Error)]
pub enum ReachError {
    #[error(transparent)]
    Run(#[from] RunDirError),
    #[error("the run is {}, so there is nothing to ask. Continue it with the command that started it", .0.name())]
    NotLive(State),
    #[error(
        "cannot reach the run's coordinator on {host}: {cause}. Try from that host, or ask whether a firewall is in the way"
    )]
    Unreachable { host: String, cause: io::Error },
}

/// A connection to a live run, and the address at which it answered if that was not a local socket.
pub struct Call {
    pub connection: Connection,
    pub address: Option<SocketAddr>,
}

fn over_network(contact: &Contact, port: u16, key: &Key) -> io::Result<Call> {
    let named = (contact.host.as_str(), port)
        .to_socket_addrs()
        .into_iter()
        .flatten();
    let mut addresses: Vec<SocketAddr> = named
        .chain(
            contact
                .addresses
                .iter()
                .map(|&address| (address, port).into()),
        )
        .collect();
    // Other nodes are given the address that answers, and loopback would not take them there.
    addresses.sort_by_key(|address| address.ip().is_loopback());
    let mut last_error = io::Error::other("it has no address");
    for address in addresses {
        match TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)
            .and_then(|stream| Connection::over_tcp(stream, key))
        {
            Ok(connection) => {
                return Ok(Call {
                    connection,
                    address: Some(address),
                });
            }
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

/// Connects to the run's coordinator, waiting for it if the run is queued. A local run is asked to
/// listen on the network only if it is on another host, or if the caller `needs_address`.
pub fn reach(run: &RunDir, needs_address: bool) -> Result<Call, ReachError> {
    let (mut knocked, mut has_told, mut pause) = (None, false, Duration::from_millis(10));
    loop {
        let summary = read_summary(run, liveness::has_job_rarely)?;
        if summary.state.has_ended() {
            return Err(ReachError::NotLive(summary.state));
        }
        if let Some(job) = summary
            .job
            .filter(|_| summary.parked && !std::mem::replace(&mut has_told, true))
        {
            crate::view::console::tell(format_args!("waiting for Slurm job {job} to start"));
        }
        if let Some(contact) = summary.contact {
            let key = run.key()?;
            let unreachable = |cause| ReachError::Unreachable {
                host: contact.host.clone(),
                cause,
            };
            let nearby = net::SocketAddr::from_abstract_name(&contact.socket)
                .and_then(|address| UnixStream::connect_addr(&address));
            match (nearby, contact.port) {
                (Ok(socket), _) if !needs_address => {
                    return Ok(Call {
                        connection: Connection::over(socket.into(), &key).map_err(unreachable)?,
                        address: None,
                    });
                }
                (_, Some(port)) => return over_network(&contact, port, &key).map_err(unreachable),
                _ if knocked.is_some_and(|at: Instant| at.elapsed() > KNOCK_TIMEOUT) => {
                    return Err(unreachable(io::ErrorKind::TimedOut.into()));
                }
                _ if knocked.is_none() => {
                    std::fs::write(run.file(LISTEN_REQUEST), "")
                        .doing("create", &run.file(LISTEN_REQUEST))?;
                    knocked = Some(Instant::now());
                }
                _ => {}
            }
        }
        std::thread::sleep(pause);
        pause = (pause * 3 / 2).min(Duration::from_millis(500));
    }
}

impl Call {
    pub fn ask(&mut self, request: &Request) -> io::Result<Reply> {
        let body = postcard::to_stdvec(request)
            .map_err(io::Error::other)?
            .into();
        self.connection.send(&ToCoordinator::Request {
            version: VERSION.to_owned(),
            body,
        })?;
        self.connection.receive()
    }
}
