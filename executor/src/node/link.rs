//! The executor's end of the connection: one thread that listens, and one that speaks.

use std::collections::HashSet;
use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use hqt_core::ids::TaskId;
use hqt_core::protocol::channel::{self, GREETING_SIZE, Key, Opener, Sealer};
use hqt_core::protocol::messages::{ToCoordinator, ToExecutor};
use hqt_core::task::Outcome;
use nix::sys::signal::Signal;
use serde::de::DeserializeOwned;

use super::shared::{Cue, STOPPED, Shared};
use super::state::Hold;

/// News that is not urgent waits at most this long.
const NEWS_INTERVAL: Duration = Duration::from_millis(100);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How long the coordinator has to answer before any lease is agreed.
const FIRST_TIMEOUT: Duration = Duration::from_secs(120);

/// An authenticated connection to a coordinator.
pub struct Connection {
    pub(super) speaker: Speaker,
    pub(super) listener: Listener,
}

/// `UnixStream` makes no call that a TCP socket does not answer too, so it serves for both.
pub(super) struct Speaker(UnixStream, Sealer);
pub(super) struct Listener(BufReader<UnixStream>, Opener);

impl Connection {
    pub fn over_tcp(stream: TcpStream, key: &Key) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Self::over(stream.into(), key)
    }

    pub fn over(socket: OwnedFd, key: &Key) -> io::Result<Self> {
        let mut stream = UnixStream::from(socket);
        stream.set_read_timeout(Some(FIRST_TIMEOUT))?;
        let (sealer, opener) = channel::call(key, |greeting| {
            let mut answer = [0; GREETING_SIZE];
            stream
                .write_all(greeting)
                .and_then(|()| stream.read_exact(&mut answer))
                .map(|()| answer)
        })?;
        Ok(Self {
            speaker: Speaker(stream.try_clone()?, sealer),
            listener: Listener(BufReader::new(stream), opener),
        })
    }

    pub fn send(&mut self, message: &ToCoordinator) -> io::Result<()> {
        self.speaker.send(message)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.listener.receive()
    }

    /// From now on, waits for an answer however long it takes.
    pub fn wait_without_limit(&self) -> io::Result<()> {
        self.speaker.0.set_read_timeout(None)
    }
}

impl Speaker {
    fn send(&mut self, message: &ToCoordinator) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.1.seal(message, &mut bytes)?;
        self.0.write_all(&bytes)
    }

    /// Sends what it is cued to, the news, and heartbeats, until it is told to hang up.
    pub fn run(mut self, shared: &Shared, cues: Receiver<Cue>) -> io::Result<()> {
        self.0.set_write_timeout(shared.settings.lease)?;
        let (mut last_sent, mut known_blockage) = (Instant::now(), None);
        loop {
            let cue = cues.recv_timeout(NEWS_INTERVAL).unwrap_or(Cue::News);
            shared.news_is_cued.store(false, Ordering::Relaxed);
            let mut floor = shared.floor.lock();
            let (news, blockage) = (
                floor.state.take_news(),
                floor.blockages.values().next().cloned(),
            );
            drop(floor);
            if blockage.is_some() != known_blockage.is_some() {
                let mut largest: Vec<_> = shared
                    .running()
                    .iter()
                    .map(|control| (control.output_bytes.load(Ordering::Relaxed), control.task))
                    .collect();
                largest.sort_unstable_by(|one, other| other.cmp(one));
                largest.truncate(3);
                self.send(&ToCoordinator::Blocked {
                    by: blockage.clone(),
                    largest,
                })?;
                known_blockage = blockage;
            }
            if !news.started.is_empty()
                || !news.exited.is_empty()
                || last_sent.elapsed() >= HEARTBEAT_INTERVAL
            {
                self.send(&ToCoordinator::Progress(news))?;
                last_sent = Instant::now();
            }
            match cue {
                Cue::News => {}
                Cue::Say(message) => self.send(&message)?,
                Cue::HangUp => return self.0.shutdown(std::net::Shutdown::Write),
            }
        }
    }
}

impl Listener {
    fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.1.receive(&mut self.0)
    }

    /// Does what the coordinator says. When it is gone, or silent for a lease, the executor stops.
    pub fn run(mut self, shared: &Shared) {
        let mut obey_all = || -> io::Result<()> {
            self.0.get_ref().set_read_timeout(shared.settings.lease)?;
            loop {
                obey(shared, self.receive()?);
            }
        };
        if let Err(error) = obey_all()
            && !shared.is_stopping()
        {
            let cause = match error.kind() {
                io::ErrorKind::WouldBlock => "it has been silent for too long".to_owned(),
                io::ErrorKind::UnexpectedEof => "it has closed the connection".to_owned(),
                _ => error.to_string(),
            };
            tracing::warn!(
                "node {} stops its tasks, having lost the coordinator: {cause}",
                super::name()
            );
            shared.stop(STOPPED);
        }
    }
}

fn obey(shared: &Shared, message: ToExecutor) {
    let give_back = |tasks: &HashSet<TaskId>| {
        let mut floor = shared.floor.lock();
        let returned = floor.state.give_up(|task| tasks.contains(&task));
        // What a returned task had reserved is free for those behind it.
        shared.place_waiting(&mut floor, 0);
        drop(floor);
        shared.say(ToCoordinator::Returned(returned));
    };
    match message {
        ToExecutor::Run(batches) => {
            let mut floor = shared.floor.lock();
            batches
                .into_iter()
                .for_each(|batch| floor.state.accept(batch));
            shared.place_waiting(&mut floor, 0);
            if shared.is_stopping() {
                let returned = floor.state.give_up(|_| true);
                drop(floor);
                shared.say(ToCoordinator::Returned(returned));
            }
        }
        ToExecutor::Recall(tasks) => give_back(&tasks.into_iter().collect()),
        ToExecutor::Cancel(tasks) => {
            let tasks = tasks.into_iter().collect();
            give_back(&tasks);
            for control in shared
                .running()
                .iter()
                .filter(|control| tasks.contains(&control.task))
            {
                shared
                    .monitor
                    .condemn(control, Outcome::Cancelled, shared.settings.grace);
            }
        }
        ToExecutor::Pause(paused) => {
            let mut floor = shared.floor.lock();
            floor.state.set_hold(Hold::Coordinator, paused);
            shared.place_waiting(&mut floor, 0);
        }
        ToExecutor::Signal(number) => {
            if let Ok(signal) = Signal::try_from(number) {
                shared
                    .running()
                    .iter()
                    .for_each(|control| control.signal(signal));
            }
        }
        ToExecutor::Allowances(allowances) => {
            *shared.allowances.lock() = allowances;
            shared.has_allowances.notify_all();
        }
        ToExecutor::Finish(status) => shared.stop(status),
        ToExecutor::Heartbeat | ToExecutor::Welcome(_) | ToExecutor::Refused(_) => {}
    }
}
