//! The executor's end of the connection: one thread that listens, and one that speaks.

use std::collections::HashSet;
use std::io;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use hqt_core::ids::TaskId;
use hqt_core::protocol::connection::{MessageReceiver, MessageSender};
use hqt_core::protocol::messages::{ToCoordinator, ToExecutor};
use hqt_core::task::Outcome;
use nix::sys::signal::Signal;
use serde::de::DeserializeOwned;

use super::shared::{Cue, STOPPED, Shared};
use super::state::Hold;

/// News that is not urgent waits at most this long.
const NEWS_INTERVAL: Duration = Duration::from_millis(100);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Speaker(pub MessageSender);
pub(super) struct Listener(pub MessageReceiver);

impl Speaker {
    fn send(&mut self, message: &ToCoordinator) -> io::Result<()> {
        self.0.send(message)
    }

    /// Sends what it is cued to, the news, and heartbeats, until it is told to hang up.
    pub fn run(mut self, shared: &Shared, cues: Receiver<Cue>) -> io::Result<()> {
        self.0.set_timeout(shared.settings.lease)?;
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
                Cue::HangUp => return self.0.shut_down(),
            }
        }
    }
}

impl Listener {
    fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.0.receive()
    }

    /// Does what the coordinator says. When it is gone, or silent for a lease, the executor stops.
    pub fn run(mut self, shared: &Shared) {
        let mut obey_all = || -> io::Result<()> {
            self.0.set_timeout(shared.settings.lease)?;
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
