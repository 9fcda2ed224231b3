//! How `hqt add`, `cancel`, `drain`, `close` and `join` find a run's coordinator.

use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixStream};
use std::time::{Duration, Instant};

use hqt_core::api::client::Client;
use hqt_core::protocol::channel::Key;
use hqt_core::protocol::connection::Connection;
use hqt_core::rundir::layout::{Doing, LISTEN_REQUEST, RunDir, RunDirError};
use hqt_core::rundir::outage;
use hqt_core::rundir::status::{Remark, RunStatus, StatusReader, Symptom};
use hqt_core::rundir::summary::{Contact, State};

use crate::slurm::liveness;
use crate::view::console::tell;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A request to listen and its answer both cross a filesystem that may cache for a minute.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(150);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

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

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// A local run is asked to listen on the network only if it is on another host.
    Any,
    /// The caller needs an address that other nodes can use.
    Network,
}

pub struct Reached {
    pub client: Client,
    /// Where the coordinator answered, unless that was a local socket.
    pub address: Option<SocketAddr>,
}

/// Connects to the run's coordinator, waiting for it if the run is queued.
pub fn reach(run: &RunDir, route: Route) -> Result<Reached, ReachError> {
    let mut reader = StatusReader::new(run, liveness::has_job);
    let mut listen_requested: Option<Instant> = None;
    let mut has_told_of_hold_up = false;
    let mut pause = FIRST_PAUSE;
    loop {
        let status = outage::retry(|| reader.quick_status())?;
        let hold_up = hold_up(&status);
        let summary = status.summary;
        if summary.state.has_ended() {
            return Err(ReachError::NotLive(summary.state));
        }
        if let Some(hold_up) = hold_up
            && !has_told_of_hold_up
        {
            has_told_of_hold_up = true;
            tell(format_args!("waiting for {hold_up}"));
        }
        if let Some(contact) = summary.contact {
            let unreachable = |cause| ReachError::Unreachable {
                host: contact.host.clone(),
                cause,
            };
            if let Some(reached) = connect(&contact, &run.key()?, route).map_err(unreachable)? {
                return Ok(reached);
            }
            match listen_requested {
                Some(time) if time.elapsed() > LISTEN_TIMEOUT => {
                    return Err(unreachable(io::ErrorKind::TimedOut.into()));
                }
                Some(_) => {}
                None => {
                    let request = run.file(LISTEN_REQUEST);
                    std::fs::write(&request, "").doing("create", &request)?;
                    listen_requested = Some(Instant::now());
                }
            }
        }
        std::thread::sleep(pause);
        pause = (pause * 3 / 2).min(LONGEST_PAUSE);
    }
}

/// What has to happen before the coordinator can answer.
fn hold_up(status: &RunStatus) -> Option<String> {
    match status.remark {
        Some(Remark::JobSuspended(job)) => Some(format!("Slurm job {job} to be resumed")),
        Some(Remark::Coordinator(_, Symptom::Stopped)) => {
            Some("the run's coordinator, which is stopped, to go on".to_owned())
        }
        _ => {
            let job = status.awaited_job()?;
            Some(format!("Slurm job {job} to start"))
        }
    }
}

/// `None` if the coordinator has to be asked to listen on the network first.
fn connect(contact: &Contact, key: &Key, route: Route) -> io::Result<Option<Reached>> {
    if route == Route::Any
        && let Ok(address) = net::SocketAddr::from_abstract_name(&contact.socket)
        && let Ok(socket) = UnixStream::connect_addr(&address)
    {
        return Ok(Some(Reached {
            client: Client::new(Connection::over(socket.into(), key)?),
            address: None,
        }));
    }
    match contact.port {
        Some(port) => connect_over_network(contact, port, key).map(Some),
        None => Ok(None),
    }
}

fn connect_over_network(contact: &Contact, port: u16, key: &Key) -> io::Result<Reached> {
    let by_name = (contact.host.as_str(), port).to_socket_addrs();
    let mut addresses: Vec<SocketAddr> = by_name.into_iter().flatten().collect();
    addresses.extend(
        contact
            .addresses
            .iter()
            .map(|&ip| SocketAddr::new(ip, port)),
    );
    // Other nodes are given the address that answers, and loopback would not take them there.
    addresses.sort_by_key(|address| address.ip().is_loopback());

    let mut last_error = io::Error::other("it has no address");
    for address in addresses {
        let stream = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT);
        match stream.and_then(|stream| Connection::over_tcp(stream, key)) {
            Ok(connection) => {
                return Ok(Reached {
                    client: Client::new(connection),
                    address: Some(address),
                });
            }
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}
