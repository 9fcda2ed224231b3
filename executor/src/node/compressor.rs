//! Compresses the backlog for the spool writer, so that the next batch is ready when the disk is.

use std::sync::mpsc::SyncSender;

use super::error::ExecutorError;
use super::shared::Shared;
use crate::spool::writer::Packed;

/// The compressor's thread. It ends when the outbox is closed and empty.
pub fn run(shared: &Shared, spool_writer: &SyncSender<Vec<Packed>>) {
    // Once a batch is lost, no later one may be stored: a result would lack its output.
    let mut has_lost_a_batch = false;
    while let Some(backlog) = shared
        .outbox
        .take(shared.settings.sync_interval, shared.sync_gap())
    {
        let weight = backlog.weight();
        if !has_lost_a_batch {
            match backlog.into_chunks().into_iter().map(Packed::new).collect() {
                Ok(batch) => has_lost_a_batch = spool_writer.send(batch).is_err(),
                Err(error) => {
                    shared.fail(ExecutorError::Compression(error));
                    has_lost_a_batch = true;
                }
            }
        }
        if has_lost_a_batch {
            shared.outbox.release(weight);
        }
    }
}
