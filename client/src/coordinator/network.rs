//! The thread that keeps the connections, and turns them, signals and time into events.
//!
//! It never touches a disk, so heartbeats go on whatever a filesystem does.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net as unix;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use hqt_core::protocol::channel::{self, GREETING_SIZE, Key, Opener, Sealer};
use hqt_core::protocol::messages::{ToCoordinator, ToExecutor};
use hqt_executor::sys::inheritance::is_ignored;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::Signal;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, UnixListener, UnixStream};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::event::{Event, Events, Link, Outgoing, PeerId};

const TICK: Duration = Duration::from_millis(100);
const HEARTBEAT: Duration = Duration::from_secs(1);
const GREETING_TIMEOUT: Duration = Duration::from_secs(20);
/// Beyond this many connections that have not greeted, the oldest is dropped. Idle ones thus cannot
/// lock anyone out, and those who have the key greet at once.
const MAX_STRANGERS: u64 = 512;
const OUTGOING_BOUND: usize = 1024;

#[derive(Clone)]
pub struct Network {
    runtime: Handle,
    events: Events,
    key: Key,
    lease: Duration,
    peers: Arc<AtomicU32>,
}

/// Tickets of connections that have not greeted. Dropping one ends its wait.
#[derive(Default)]
struct Strangers(VecDeque<oneshot::Sender<()>>);

impl Strangers {
    fn admit(&mut self) -> oneshot::Receiver<()> {
        self.0.retain(|ticket| !ticket.is_closed());
        // They must leave the run most of its descriptors.
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        self.0
            .truncate((descriptors / 4).min(MAX_STRANGERS) as usize);
        let (ticket, eviction) = oneshot::channel();
        self.0.push_front(ticket);
        eviction
    }
}

impl Network {
    pub fn start(events: Events, key: Key, lease: Duration) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let network = Self {
            runtime: runtime.handle().clone(),
            events,
            key,
            lease,
            peers: Arc::default(),
        };
        // Under nohup, a hang-up is not meant for us.
        let signals = [
            Signal::SIGINT,
            Signal::SIGTERM,
            Signal::SIGHUP,
            Signal::SIGUSR1,
            Signal::SIGUSR2,
        ];
        for kind in signals
            .into_iter()
            .filter(|&kind| kind != Signal::SIGHUP || !is_ignored(kind))
        {
            let _context = runtime.enter();
            let (mut arrivals, events) = (
                signal(SignalKind::from_raw(kind as i32))?,
                network.events.clone(),
            );
            runtime.spawn(async move {
                while arrivals.recv().await.is_some()
                    && events.send(Event::Signal(kind)).await.is_ok()
                {}
            });
        }
        let events = network.events.clone();
        let tick = async move {
            loop {
                sleep(TICK).await;
                // A full queue is as good as a tick.
                let _ = events.try_send(Event::Tick);
            }
        };
        std::thread::Builder::new()
            .name("network".into())
            .spawn(move || runtime.block_on(tick))?;
        Ok(network)
    }

    /// Listens for commands on this machine, and returns the abstract socket's name.
    pub fn listen_nearby(&self) -> io::Result<String> {
        let name = format!(
            "hqt-{:016x}",
            getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?
        );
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
        let bind = |port: u16| {
            let (socket, address) = match TcpSocket::new_v6() {
                Ok(socket) => (socket, IpAddr::from(Ipv6Addr::UNSPECIFIED)),
                Err(_) => (TcpSocket::new_v4()?, Ipv4Addr::UNSPECIFIED.into()),
            };
            socket
                .bind((address, port).into())
                .and_then(|()| socket.listen(4096))
        };
        let mut ports: Vec<u16> = range.unwrap_or(0..=0).collect();
        let start = std::process::id() as usize % ports.len().max(1);
        ports.rotate_left(start);
        let listener = ports.into_iter().map(bind).find(|bound| {
            !bound
                .as_ref()
                .is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
        });
        let listener =
            Arc::new(listener.unwrap_or_else(|| {
                Err(io::Error::other("every port of SrunPortRange is taken"))
            })?);
        let port = listener.local_addr()?.port();
        self.accept_from(move || {
            let listener = Arc::clone(&listener);
            async move {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true).map(|()| stream)
            }
        });
        Ok(port)
    }

    fn accept_from<S, F>(&self, accept: impl Fn() -> F + Send + 'static)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        F: Future<Output = io::Result<S>> + Send,
    {
        let network = self.clone();
        self.runtime.spawn(async move {
            let mut strangers = Strangers::default();
            loop {
                match accept().await {
                    Ok(stream) => {
                        _ = tokio::spawn(network.clone().serve(stream, Some(strangers.admit())))
                    }
                    Err(_) => {
                        // Most likely the descriptors have run out, so the strangers make room.
                        strangers.0.truncate(strangers.0.len() / 2);
                        sleep(TICK).await;
                    }
                }
                tokio::task::yield_now().await;
            }
        });
    }

    /// Serves the executor on this machine, whose end cannot go unnoticed and so needs no lease.
    pub fn adopt(&self, socket: unix::UnixStream) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        let _context = self.runtime.enter();
        self.runtime.spawn(
            Self {
                lease: Duration::MAX,
                ..self.clone()
            }
            .serve(UnixStream::from_std(socket)?, None),
        );
        Ok(())
    }

    /// Gives the last messages on `links` a moment to go out before the process exits.
    pub fn flush<'a>(&self, links: impl Iterator<Item = &'a Link> + Clone) {
        let deadline = std::time::Instant::now() + HEARTBEAT;
        while links
            .clone()
            .any(|Link(link)| !link.is_closed() && link.capacity() < OUTGOING_BOUND)
            && std::time::Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        // The thread takes tasks in turn, so one more round sees the writes that were begun to their end.
        let (done, wait) = std::sync::mpsc::sync_channel(1);
        self.runtime.spawn(async move { done.send(()) });
        let _ = wait.recv_timeout(HEARTBEAT);
    }

    async fn serve(
        self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        eviction: Option<oneshot::Receiver<()>>,
    ) {
        let mut greeting = [0; GREETING_SIZE];
        let greeted = match eviction {
            None => stream.read_exact(&mut greeting).await.is_ok(),
            Some(eviction) => tokio::select! {
                biased;
                read = timeout(GREETING_TIMEOUT, stream.read_exact(&mut greeting)) => matches!(read, Ok(Ok(_))),
                _ = eviction => false,
            },
        };
        let Some((answer, sealer, mut opener)) = greeted
            .then(|| channel::answer(&self.key, &greeting).ok())
            .flatten()
        else {
            return;
        };
        let (reader, mut writer) = tokio::io::split(stream);
        let mut reader = BufReader::with_capacity(2048, reader);
        // A greeting can be replayed. Only a first message proves the key.
        let first = async {
            writer
                .write_all(&answer)
                .await
                .and(receive(&mut reader, &mut opener).await)
        };
        let Ok(Ok(first)) = timeout(GREETING_TIMEOUT, first).await else {
            return;
        };

        let peer: PeerId = hqt_core::ids::NodeId(self.peers.fetch_add(1, Ordering::Relaxed));
        let (link, outgoing) = mpsc::channel(OUTGOING_BOUND);
        let is_executor = matches!(first, ToCoordinator::Hello(_));
        let listen = async {
            let mut event = Event::Message(peer, first);
            self.events
                .send(Event::Connected(peer, Link(link)))
                .await
                .ok()?;
            loop {
                self.events.send(event).await.ok()?;
                event = match self
                    .within_lease(is_executor, receive(&mut reader, &mut opener))
                    .await
                {
                    Ok(message) => Event::Message(peer, message),
                    Err(error) => {
                        return (error.kind() != io::ErrorKind::UnexpectedEof)
                            .then(|| error.to_string());
                    }
                };
            }
        };
        let cause = tokio::select! {
            cause = listen => cause,
            () = speak(writer, sealer, outgoing, is_executor) => None,
        };
        let _ = self.events.send(Event::Closed(peer, cause)).await;
    }

    /// The lease is counted in seconds that this process was awake for, so that being suspended
    /// itself does not make it give up on everyone.
    async fn within_lease<T>(
        &self,
        applies: bool,
        work: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        let mut work = std::pin::pin!(work);
        for _ in 0..if applies {
            self.lease.as_secs().max(2)
        } else {
            u64::MAX
        } {
            if let Ok(result) = timeout(HEARTBEAT, &mut work).await {
                return result;
            }
        }
        Err(io::Error::other(format!(
            "it has been silent for {} s",
            self.lease.as_secs()
        )))
    }
}

async fn receive(
    reader: &mut (impl AsyncRead + Unpin),
    opener: &mut Opener,
) -> io::Result<ToCoordinator> {
    loop {
        let mut packet = vec![0; reader.read_u16().await?.into()];
        reader.read_exact(&mut packet).await?;
        if let Some(message) = opener.open(&packet)? {
            return Ok(message);
        }
    }
}

/// Returns when the link is dropped. After a failed write, what the peer has sent is still read.
async fn speak(
    mut writer: impl AsyncWrite + Unpin,
    mut sealer: Sealer,
    mut outgoing: mpsc::Receiver<Outgoing>,
    has_heartbeat: bool,
) {
    let mut has_spoken = false;
    loop {
        let message = match timeout(HEARTBEAT, outgoing.recv()).await {
            Ok(Some(message)) => message,
            Ok(None) => return,
            Err(_) if has_heartbeat && has_spoken => Outgoing::Executor(ToExecutor::Heartbeat),
            Err(_) => continue,
        };
        let mut bytes = Vec::new();
        let sealed = match &message {
            Outgoing::Executor(message) => sealer.seal(message, &mut bytes),
            Outgoing::Reply(reply) => sealer.seal(reply, &mut bytes),
        };
        has_spoken = sealed.is_ok() && writer.write_all(&bytes).await.is_ok();
    }
}

/// This host's addresses, for those who cannot resolve its name.
pub fn addresses() -> Vec<IpAddr> {
    let address = |interface: nix::ifaddrs::InterfaceAddress| {
        let address = interface.address?;
        let v6 = || {
            address
                .as_sockaddr_in6()
                .map(|address| address.ip())
                .filter(|address| !address.is_unicast_link_local())
                .map(IpAddr::from)
        };
        address
            .as_sockaddr_in()
            .map(|address| address.ip().into())
            .or_else(v6)
    };
    nix::ifaddrs::getifaddrs()
        .into_iter()
        .flatten()
        .filter_map(address)
        .take(16)
        .collect()
}
