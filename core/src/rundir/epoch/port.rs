//! Tries whether a coordinator still answers at its socket or port. Nothing is asked of it.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixStream};
use std::time::{Duration, Instant};

use super::judgement::PortState;
use super::processes::host_name;
use crate::protocol::channel::{self, GREETING_SIZE, Key};
use crate::rundir::summary::Contact;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const GREETING_TIMEOUT: Duration = Duration::from_secs(2);
/// No further address is tried after this long.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(3);

/// Without the `key`, which only the run's user can read, whatever listens is taken to answer.
pub fn probe(contact: &Contact, key: Option<&Key>) -> PortState {
    let is_this_host = contact.host == host_name();
    let mut state = PortState::Unknown;
    match try_socket(&contact.socket, key) {
        PortState::Closed if !is_this_host => {}
        found => state = found,
    }
    let Some(port) = contact.port else {
        return state;
    };
    let began = Instant::now();
    for &address in &contact.addresses {
        if state > PortState::Closed || began.elapsed() > TOTAL_TIMEOUT {
            break;
        }
        // Many hosts share addresses such as loopback, which would lead back to this one.
        if is_this_host || !is_ours(address) {
            state = state.max(try_port((address, port).into(), key));
        }
    }
    state
}

fn is_ours(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

fn try_socket(name: &str, key: Option<&Key>) -> PortState {
    let connect = || {
        let stream = UnixStream::connect_addr(&net::SocketAddr::from_abstract_name(name)?)?;
        stream.set_read_timeout(Some(GREETING_TIMEOUT))?;
        Ok(stream)
    };
    greet(connect(), key)
}

fn try_port(address: SocketAddr, key: Option<&Key>) -> PortState {
    let connect = || {
        let stream = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)?;
        stream.set_read_timeout(Some(GREETING_TIMEOUT))?;
        Ok(stream)
    };
    greet(connect(), key)
}

fn greet(connected: io::Result<impl Read + Write>, key: Option<&Key>) -> PortState {
    let mut stream = match connected {
        Ok(stream) => stream,
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => return PortState::Closed,
        Err(error) => {
            tracing::debug!(%error, "cannot reach the coordinator");
            return PortState::Unknown;
        }
    };
    let Some(key) = key else {
        return PortState::Answers;
    };
    let handshake = channel::call(key, |greeting| {
        stream.write_all(greeting)?;
        let mut answer = [0; GREETING_SIZE];
        stream.read_exact(&mut answer)?;
        Ok(answer)
    });
    match handshake.map_err(|error| error.kind()) {
        Ok(_) => PortState::Answers,
        Err(io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) => PortState::Mute,
        Err(_) => PortState::Closed,
    }
}
