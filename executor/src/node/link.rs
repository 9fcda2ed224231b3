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

use super::shared::{STOPPED, SendRequest, Shared};
use super::state::Hold;

/// News that is not urgent waits at most this long.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Sender(pub MessageSender);
pub(super) struct LinkReceiver(pub MessageReceiver);

impl Sender {
    fn send(&mut self, message: &ToCoordinator) -> io::Result<()> {
        self.0.send(message)
    }

    /// Sends what it is cued to, the progress, and heartbeats, until it is told to hang up.
    pub fn run(mut self, shared: &Shared, requests: Receiver<SendRequest>) -> io::Result<()> {
        self.0.set_timeout(shared.settings.lease)?;
        let (mut last_sent, mut known_blockage) = (Instant::now(), None);
        loop {
            let request = requests
                .recv_timeout(PROGRESS_INTERVAL)
                .unwrap_or(SendRequest::Progress);
            shared.progress_is_requested.store(false, Ordering::Relaxed);
            let mut table = shared.table.lock();
            let (progress, blockage) = (
                table.state.take_progress(),
                table.blockages.values().next().cloned(),
            );
            drop(table);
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
            if !progress.started.is_empty()
                || !progress.exited.is_empty()
                || last_sent.elapsed() >= HEARTBEAT_INTERVAL
            {
                self.send(&ToCoordinator::Progress(progress))?;
                last_sent = Instant::now();
            }
            match request {
                SendRequest::Progress => {}
                SendRequest::Say(message) => self.send(&message)?,
                SendRequest::HangUp => return self.0.shut_down(),
            }
        }
    }
}

impl LinkReceiver {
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
        let mut table = shared.table.lock();
        let returned = table.state.give_up(|task| tasks.contains(&task));
        // What a returned task had reserved is free for those behind it.
        shared.place_waiting(&mut table, 0);
        drop(table);
        shared.say(ToCoordinator::Returned(returned));
    };
    match message {
        ToExecutor::Run(batches) => {
            let mut table = shared.table.lock();
            batches
                .into_iter()
                .for_each(|batch| table.state.accept(batch));
            shared.place_waiting(&mut table, 0);
            if shared.is_stopping() {
                let returned = table.state.give_up(|_| true);
                drop(table);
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
                    .terminate(control, Outcome::Cancelled, shared.settings.grace);
            }
        }
        ToExecutor::Pause(paused) => {
            let mut table = shared.table.lock();
            table.state.set_hold(Hold::Coordinator, paused);
            shared.place_waiting(&mut table, 0);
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
