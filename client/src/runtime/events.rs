//! The one queue on which everything reaches the first thread.

use std::sync::Arc;

use hqt_core::protocol::channel::Encoded;
use tokio::sync::{Notify, mpsc};

use crate::coordinator::input::{Input, PeerId};

pub const EVENTS_BOUND: usize = 1024;

pub enum Event {
    Input(Input),
    /// A peer has proven to have the run's key.
    Connected(PeerId, Link),
    /// A line from srun or from the executors.
    LauncherLine(String),
    /// Another host asks a local run to listen on the network.
    ListenRequested,
}

pub enum Outgoing {
    Message(Encoded),
    /// Close the connection, now that all before this has been sent.
    End,
}

/// The way to a peer.
pub struct Link {
    pub messages: mpsc::Sender<Outgoing>,
    /// Closes the connection at once, whatever is unsent.
    pub cut: Arc<Notify>,
}

#[derive(Clone)]
pub struct Events(mpsc::Sender<Event>);

impl Events {
    pub fn channel() -> (Self, mpsc::Receiver<Event>) {
        let (sender, receiver) = mpsc::channel(EVENTS_BOUND);
        (Self(sender), receiver)
    }

    /// Waits for room in the queue. Once the run is over, nobody listens, and that is no error.
    pub fn send(&self, event: Event) {
        let _ = self.0.blocking_send(event);
    }

    pub fn is_run_over(&self) -> bool {
        self.0.is_closed()
    }

    pub fn send_input(&self, input: Input) {
        self.send(Event::Input(input));
    }

    /// As [`Self::send`], for the network thread.
    pub async fn send_async(&self, event: Event) {
        let _ = self.0.send(event).await;
    }

    /// Does `work`, which may block, on a thread of its own, and queues the input that it gives.
    /// If no thread can be had, the work is done here and now, and the input is returned.
    #[must_use]
    pub fn in_background<Work>(&self, name: &str, work: Work) -> Option<Input>
    where
        Work: FnOnce() -> Input + Send + 'static,
    {
        let events = self.clone();
        let (hand_over, take_over) = std::sync::mpsc::sync_channel::<Work>(1);
        let spawned = std::thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || {
                if let Ok(work) = take_over.recv() {
                    events.send_input(work());
                }
            });
        if let Err(error) = spawned {
            tracing::debug!(%error, name, "cannot start a thread");
        }
        let unsent = hand_over.send(work).err()?;
        Some(unsent.0())
    }
}
