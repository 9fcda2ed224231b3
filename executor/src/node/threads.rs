//! Starts the executor's threads, and connects them.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use super::compressor;
use super::dispatcher::Dispatcher;
use super::error::ExecutorError;
use super::failure_check::{self, CheckRequest};
use super::sender::Sender;
use super::shared::Shared;
use super::spool_writer::Spools;

/// Beyond this many unchecked results, slots wait.
const MAX_UNCHECKED: usize = 4096;

/// The threads that the main thread ends in order. The others end with the process.
pub struct Threads {
    pub check_requests: SyncSender<CheckRequest>,
    pub failure_check: JoinHandle<()>,
    pub spool_writer: JoinHandle<()>,
    pub sender: JoinHandle<()>,
    /// The sender's thread waits for its side of the connection, so that the main thread still has
    /// that side to report a thread that cannot be started.
    pub sender_handover: SyncSender<Sender>,
}

impl Threads {
    pub fn start(shared: &Arc<Shared>, spools: Spools) -> Result<Self, ExecutorError> {
        let (check_requests, unchecked) = sync_channel(MAX_UNCHECKED);
        let failure_check = spawn("failure_check", shared, move |shared| {
            failure_check::run(shared, &unchecked);
        })?;

        let (compressed, batches) = sync_channel(0);
        spawn("compressor", shared, move |shared| {
            compressor::run(shared, &compressed);
        })?;
        let spool_writer = spawn("spool_writer", shared, move |shared| {
            spools.run(shared, &batches);
        })?;

        let (sender_handover, handed_over) = sync_channel::<Sender>(1);
        let sender = spawn("sender", shared, move |shared| {
            if let Ok(sender) = handed_over.recv() {
                sender.run(shared);
            }
        })?;

        spawn("monitor", shared, |shared| {
            shared.monitor.run(|| shared.running_tasks());
        })?;
        let dispatcher = Dispatcher::new(Arc::clone(shared), check_requests.clone())
            .map_err(ExecutorError::NoThread)?;
        spawn("dispatcher", shared, move |_| dispatcher.run())?;

        Ok(Self {
            check_requests,
            failure_check,
            spool_writer,
            sender,
            sender_handover,
        })
    }
}

fn spawn(
    name: &str,
    shared: &Arc<Shared>,
    work: impl FnOnce(&Shared) + Send + 'static,
) -> Result<JoinHandle<()>, ExecutorError> {
    let shared = Arc::clone(shared);
    std::thread::Builder::new()
        .name(name.into())
        .spawn(move || work(&shared))
        .map_err(ExecutorError::NoThread)
}
