//! Sends the state's messages to the coordinator, and a heartbeat when there has been none.

use std::io;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use hqt_core::protocol::connection::MessageSender;
use hqt_core::protocol::messages::ToCoordinator;

use super::shared::Shared;
use super::slot_table::{SendRequest, SlotTable};

/// Progress that is not urgent waits at most this long.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// The sending side of the connection.
pub struct Sender {
    messages: MessageSender,
    last_sent: Instant,
}

impl Sender {
    pub fn new(messages: MessageSender) -> Self {
        Self {
            messages,
            last_sent: Instant::now(),
        }
    }

    pub fn send(&mut self, message: &ToCoordinator) -> io::Result<()> {
        log_message(message);
        self.messages.send(message)?;
        self.last_sent = Instant::now();
        Ok(())
    }

    pub fn is_heartbeat_due(&self) -> bool {
        self.last_sent.elapsed() >= HEARTBEAT_INTERVAL
    }

    /// The sender's thread. It ends after [`SendRequest::Last`], or when the connection fails, which
    /// the main thread notices by itself.
    pub fn run(mut self, shared: &Shared) {
        loop {
            let mut table = shared.table.lock();
            if table.send_request == SendRequest::None {
                shared.wake_sender.wait_for(&mut table, PROGRESS_INTERVAL);
            }
            let request = std::mem::replace(&mut table.send_request, SendRequest::None);
            let mut messages = take_messages(&mut table);
            if messages.is_empty()
                && self.is_heartbeat_due()
                && shared.needs_heartbeats.load(Ordering::Relaxed)
            {
                messages.push(ToCoordinator::Progress(table.state.take_progress()));
            }
            drop(table);

            for message in &messages {
                if let Err(error) = self.send(message) {
                    tracing::debug!(%error, "cannot send to the coordinator");
                    return;
                }
            }
            if request == SendRequest::Last {
                return;
            }
        }
    }
}

fn take_messages(table: &mut SlotTable) -> Vec<ToCoordinator> {
    let mut messages = table.state.take_messages();
    for message in &mut messages {
        if let ToCoordinator::Blocked { largest, .. } = message {
            *largest = table.largest_outputs();
        }
    }
    messages
}

fn log_message(message: &ToCoordinator) {
    match message {
        ToCoordinator::Progress(_) | ToCoordinator::Request { .. } => {}
        ToCoordinator::Stored(reports) => tracing::trace!(results = reports.len(), "reporting"),
        ToCoordinator::Returned(tasks) => tracing::trace!(tasks = tasks.len(), "returning tasks"),
        ToCoordinator::Blocked { by, .. } => tracing::info!(?by, "what blocks writes has changed"),
        // A value may be a secret.
        ToCoordinator::WorkedOut(key, _) => tracing::debug!(?key, "worked a value out"),
        ToCoordinator::Hello(_)
        | ToCoordinator::NeedsValue(_)
        | ToCoordinator::Ready(_)
        | ToCoordinator::Unusable(_)
        | ToCoordinator::NeedsRoom { .. }
        | ToCoordinator::Leaving(_)
        | ToCoordinator::Part(..)
        | ToCoordinator::StepLimit
        | ToCoordinator::Orphaned
        | ToCoordinator::TasksEnded => tracing::debug!("sending {message:?}"),
    }
}
