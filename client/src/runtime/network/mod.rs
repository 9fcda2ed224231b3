//! The thread that keeps the connections and takes the signals.
//!
//! It never touches a disk and decides nothing, so heartbeats go on whatever else happens.

mod handshakes;

mod peer;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net as unix;
use std::sync::Arc;
use std::time::Duration;

use hqt_core::protocol::channel::Key;
use hqt_core::rundir::summary::STOPPED;
use hqt_executor::sys::exit::exit_now;
use hqt_executor::sys::inheritance::is_ignored;
use nix::sys::signal::Signal;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixStream};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};

use self::handshakes::PendingHandshakes;
use self::peer::Reception;
use super::events::{Event, Events};
use crate::coordinator::input::Input;

const SIGNALS: [Signal; 5] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];
const LISTEN_BACKLOG: u32 = 4096;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);
const MAX_ADDRESSES: usize = 16;

#[derive(Clone)]
pub struct Network {
    runtime: Handle,
    reception: Arc<Reception>,
}

impl Network {
    pub fn start(events: Events, key: Key) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        for kind in SIGNALS {
            // Under nohup, a hang-up is not meant for us.
            if kind == Signal::SIGHUP && is_ignored(kind) {
                continue;
            }
            let _context = runtime.enter();
            let mut arrivals = signal(SignalKind::from_raw(kind as i32))?;
            let events = events.clone();
            runtime.spawn(async move {
                while arrivals.recv().await.is_some() {
                    // What is left to do, such as printing to a pipe that nobody reads, can block.
                    if kind == Signal::SIGINT && events.is_run_over() {
                        exit_now(STOPPED);
                    }
                    events.send_async(Event::Input(Input::Signal(kind))).await;
                }
            });
        }
        let network = Self {
            runtime: runtime.handle().clone(),
            reception: Arc::new(Reception::new(events, key)),
        };
        std::thread::Builder::new()
            .name("network".into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(network)
    }

    /// Listens for commands on this machine, and returns the abstract socket's name.
    pub fn listen_nearby(&self) -> io::Result<String> {
        let random = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let name = format!("hqt-{random:016x}");
        let listener =
            unix::UnixListener::bind_addr(&unix::SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        let _context = self.runtime.enter();
        let listener = Arc::new(UnixListener::from_std(listener)?);
        self.accept_from(move || {
            let listener = Arc::clone(&listener);
            async move { Ok(listener.accept().await?.0) }
        });
        Ok(name)
    }

    /// Listens on every address, at a free port of `range` or of the system's choice.
    pub fn listen(&self, range: Option<RangeInclusive<u16>>) -> io::Result<u16> {
        let _context = self.runtime.enter();
        let listener = Arc::new(bind_in(range.unwrap_or(0..=0))?);
        let port = listener.local_addr()?.port();
        self.accept_from(move || {
            let listener = Arc::clone(&listener);
            async move {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true)?;
                Ok(stream)
            }
        });
        Ok(port)
    }

    fn accept_from<Stream, Accepting>(&self, accept: impl Fn() -> Accepting + Send + 'static)
    where
        Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        Accepting: Future<Output = io::Result<Stream>> + Send,
    {
        let reception = Arc::clone(&self.reception);
        self.runtime.spawn(async move {
            let mut handshakes = PendingHandshakes::default();
            loop {
                match accept().await {
                    Ok(stream) => {
                        let eviction = handshakes.admit();
                        tokio::spawn(Arc::clone(&reception).serve(stream, Some(eviction)));
                    }
                    Err(error) => {
                        tracing::debug!(%error, "cannot accept a connection");
                        // Most likely the descriptors have run out.
                        handshakes.evict_older_half();
                        tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                    }
                }
                tokio::task::yield_now().await;
            }
        });
    }

    /// Serves the executor on this machine, which has the other end of `socket`.
    pub fn adopt(&self, socket: unix::UnixStream) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        let _context = self.runtime.enter();
        let stream = UnixStream::from_std(socket)?;
        self.runtime
            .spawn(Arc::clone(&self.reception).serve(stream, None));
        Ok(())
    }
}

fn bind_in(range: RangeInclusive<u16>) -> io::Result<TcpListener> {
    let mut ports: Vec<u16> = range.collect();
    // Runs that start together try different ports first.
    let first = std::process::id() as usize % ports.len().max(1);
    ports.rotate_left(first);
    for port in ports {
        match bind(port) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            result => return result,
        }
    }
    Err(io::Error::other("every port of SrunPortRange is taken"))
}

fn bind(port: u16) -> io::Result<TcpListener> {
    let (socket, address) = match TcpSocket::new_v6() {
        Ok(socket) => (socket, IpAddr::from(Ipv6Addr::UNSPECIFIED)),
        Err(_) => (TcpSocket::new_v4()?, IpAddr::from(Ipv4Addr::UNSPECIFIED)),
    };
    socket.bind((address, port).into())?;
    socket.listen(LISTEN_BACKLOG)
}

/// This host's addresses, for those who cannot resolve its name.
pub fn addresses() -> Vec<IpAddr> {
    let mut addresses = Vec::new();
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    for address in interfaces.filter_map(|interface| interface.address) {
        if let Some(v4) = address.as_sockaddr_in() {
            addresses.push(v4.ip().into());
        } else if let Some(v6) = address.as_sockaddr_in6()
            && !v6.ip().is_unicast_link_local()
        {
            addresses.push(v6.ip().into());
        }
    }
    addresses.truncate(MAX_ADDRESSES);
    addresses
}
