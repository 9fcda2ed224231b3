//! One connection, from its greeting to its end.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hqt_core::api::request::Response;
use hqt_core::protocol::channel::{self, GREETING_SIZE, Key, Opener, Sealer};
use hqt_core::protocol::messages::{ToCoordinator, ToExecutor};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, mpsc};
use tokio::time::timeout;

use super::handshakes::Eviction;
use crate::coordinator::input::{Closure, ErrorText, Input, PeerId};
use crate::runtime::events::{Event, Events, Link, Outgoing};

const GREETING_TIMEOUT: Duration = Duration::from_secs(20);
const EXECUTOR_HEARTBEAT: Duration = Duration::from_secs(1);
const CLIENT_HEARTBEAT: Duration = Duration::from_secs(30);
/// If Slurm has killed an executor, srun is to say so before its broken connection is judged.
const TIME_FOR_SRUN: Duration = Duration::from_secs(1);
const OUTGOING_BOUND: usize = 1024;
/// Small, since each of a thousand nodes has such a buffer.
const READ_SIZE: usize = 2048;

/// What all connections share.
pub struct Reception {
    events: Events,
    key: Key,
    next_peer: AtomicU32,
}

#[derive(Clone, Copy)]
enum Role {
    Executor,
    Client,
}

impl Reception {
    pub fn new(events: Events, key: Key) -> Self {
        Self {
            events,
            key,
            next_peer: AtomicU32::new(0),
        }
    }

    /// Nobody hears of a connection that does not prove the key.
    pub async fn serve(
        self: Arc<Self>,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        eviction: Option<Eviction>,
    ) {
        let Some((sealer, opener)) = self.exchange_greetings(&mut stream, eviction).await else {
            return;
        };
        let (reader, writer) = tokio::io::split(stream);
        let mut incoming = Incoming {
            reader,
            opener,
            buffer: vec![0; READ_SIZE],
        };
        // A greeting can be replayed. Only a first message proves the key.
        let Ok(Ok(Some(first))) = timeout(GREETING_TIMEOUT, incoming.next()).await else {
            return;
        };
        let role = match first {
            ToCoordinator::Hello(_) => Role::Executor,
            _ => Role::Client,
        };

        let peer = PeerId(self.next_peer.fetch_add(1, Ordering::Relaxed));
        let (messages, outgoing) = mpsc::channel(OUTGOING_BOUND);
        let cut = Arc::new(Notify::new());
        let link = Link {
            messages,
            cut: Arc::clone(&cut),
        };
        self.events.send_async(Event::Connected(peer, link)).await;
        self.events
            .send_async(Event::Input(Input::Message(peer, first)))
            .await;

        let write_error = OnceLock::new();
        let end = tokio::select! {
            end = self.pass_messages_on(peer, incoming) => end,
            () = send_messages(writer, sealer, outgoing, role, &write_error) => return,
            () = cut.notified() => return,
        };
        // The kernel reports a reset or a time-out once. If a write got it, the read sees only an end.
        let closure = match end.as_ref().err().or(write_error.get()) {
            Some(error) => Closure::Broken(ErrorText::of(error)),
            None => Closure::Orderly,
        };
        if let (Role::Executor, Closure::Broken(_)) = (role, &closure) {
            tokio::time::sleep(TIME_FOR_SRUN).await;
        }
        self.events
            .send_async(Event::Input(Input::Closed(peer, closure)))
            .await;
    }

    async fn exchange_greetings(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        eviction: Option<Eviction>,
    ) -> Option<(Sealer, Opener)> {
        let mut greeting = [0; GREETING_SIZE];
        let reading = stream.read_exact(&mut greeting);
        match eviction {
            None => reading.await.ok()?,
            Some(eviction) => tokio::select! {
                biased;
                read = timeout(GREETING_TIMEOUT, reading) => read.ok()?.ok()?,
                _ = eviction => return None,
            },
        };
        let (answer, sealer, opener) = channel::answer(&self.key, &greeting)
            .inspect_err(|error| tracing::debug!(%error, "a connection is turned away"))
            .ok()?;
        stream.write_all(&answer).await.ok()?;
        Some((sealer, opener))
    }

    async fn pass_messages_on(
        &self,
        peer: PeerId,
        mut incoming: Incoming<impl AsyncRead + Unpin>,
    ) -> io::Result<()> {
        while let Some(message) = incoming.next().await? {
            self.events
                .send_async(Event::Input(Input::Message(peer, message)))
                .await;
        }
        Ok(())
    }
}

struct Incoming<Reader> {
    reader: Reader,
    opener: Opener,
    buffer: Vec<u8>,
}

impl<Reader: AsyncRead + Unpin> Incoming<Reader> {
    /// `None` at the end of the stream.
    async fn next(&mut self) -> io::Result<Option<ToCoordinator>> {
        loop {
            if let Some(message) = self.opener.next_message()? {
                return Ok(Some(message));
            }
            match self.reader.read(&mut self.buffer).await? {
                0 => return Ok(None),
                length => self.opener.feed(&self.buffer[..length]),
            }
        }
    }
}

/// Returns when the link is ended or dropped. After a failed write, the peer's messages are still read.
async fn send_messages(
    mut writer: impl AsyncWrite + Unpin,
    mut sealer: Sealer,
    mut outgoing: mpsc::Receiver<Outgoing>,
    role: Role,
    write_error: &OnceLock<io::Error>,
) {
    let interval = match role {
        Role::Executor => EXECUTOR_HEARTBEAT,
        Role::Client => CLIENT_HEARTBEAT,
    };
    loop {
        let mut bytes = Vec::new();
        let sealed = match (timeout(interval, outgoing.recv()).await, role) {
            (Ok(None | Some(Outgoing::End)), _) => return,
            (Ok(Some(Outgoing::Message(message))), _) => sealer.seal_encoded(&message, &mut bytes),
            (Err(_), Role::Executor) => sealer.seal(&ToExecutor::Heartbeat, &mut bytes),
            (Err(_), Role::Client) => sealer.seal(&Response::Heartbeat, &mut bytes),
        };
        let sent = match sealed {
            Ok(()) => writer.write_all(&bytes).await,
            Err(error) => Err(error),
        };
        // A broken pipe follows the peer's orderly close, or an error that the read has had.
        if let Err(error) = sent
            && error.kind() != io::ErrorKind::BrokenPipe
        {
            write_error.get_or_init(|| error);
        }
    }
}
