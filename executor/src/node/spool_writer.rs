//! Stores compressed batches in the first spool that takes them, and waits when none does.
//!
//! A spool that refuses a write is passed over for a while in favour of the later ones. When all
//! refuse, the node is blocked, and all are tried again and again. A stopping executor tries once
//! more, and then gives up the results that it still holds. Their tasks run again.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use hqt_core::protocol::messages::Report;
use hqt_core::rundir::results::record::Record;
use hqt_core::storage::blockage::Blockage;
use hqt_core::storage::headroom::Unit;

use super::shared::Shared;
use super::slot_table::SendRequest;
use super::state::{BlockageSource, Permit};
use crate::clock;
use crate::quota::trial::may_mean_full;
use crate::spool::writer::{Author, Packed, SpoolWriter};

/// How often the spools are tried while all are blocked.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// How long a blocked spool is passed over while a later one has room.
const PASS_OVER: Duration = Duration::from_secs(30);

pub struct Spools {
    author: Author,
    /// In the order in which they are used.
    spools: Vec<Spool>,
}

struct Spool {
    number: usize,
    file: PathBuf,
    /// Opened when it is first needed.
    writer: Option<SpoolWriter>,
    last_refusal: Option<Refusal>,
}

struct Refusal {
    at: Instant,
    blockage: Blockage,
}

/// The executor is stopping, and no spool takes its results.
struct GivenUp;

impl Spools {
    /// Opens the first of `files` at once: a run directory that cannot be written is an error now,
    /// while one that is merely full is a matter for later.
    pub fn open(files: Vec<PathBuf>, author: Author) -> io::Result<Self> {
        let mut spools = Vec::new();
        for (number, file) in files.into_iter().enumerate() {
            spools.push(Spool {
                number,
                file,
                writer: None,
                last_refusal: None,
            });
        }

        let first = spools.first_mut().ok_or(io::ErrorKind::InvalidInput)?;
        match SpoolWriter::open(&first.file, author.clone()) {
            Ok(writer) => first.writer = Some(writer),
            Err(error) if may_mean_full(&error) => {
                tracing::info!(file = %first.file.display(), %error, "cannot open the spool yet");
            }
            Err(error) => return Err(error),
        }
        Ok(Self { author, spools })
    }

    /// The spool writer's thread. It ends after the compressor.
    pub fn run(mut self, shared: &Shared, batches: &Receiver<Vec<Packed>>) {
        // Once a chunk is lost, no later one may be stored: a result would lack its output.
        let mut has_given_up = false;
        for batch in batches {
            let mut pending = VecDeque::from(batch);
            if !has_given_up && let Err(GivenUp) = self.store_all(shared, &mut pending) {
                tracing::info!("stopping without the results that could not be stored");
                has_given_up = true;
            }
            shared.outbox.release(weight_of(&pending));
        }
        for spool in self.spools {
            spool.close(shared);
        }
    }

    /// Stores and reports the chunks, and takes each out of `pending` once it is safe.
    fn store_all(
        &mut self,
        shared: &Shared,
        pending: &mut VecDeque<Packed>,
    ) -> Result<(), GivenUp> {
        while !pending.is_empty() {
            let was_stopping = shared.stop_cause().is_some();
            if let Some(count) = self.store_some(shared, pending.make_contiguous()) {
                let stored: Vec<Packed> = pending.drain(..count).collect();
                shared.outbox.release(weight_of(&stored));
                let reports = reports_in(stored);
                shared.update(|state| {
                    state.set_blockage(BlockageSource::Spools, None);
                    state.stored(reports);
                });
            } else if was_stopping {
                return Err(GivenUp);
            } else {
                shared.set_blockage(BlockageSource::Spools, self.first_blockage());
                std::thread::sleep(RETRY_INTERVAL);
            }
        }
        Ok(())
    }

    /// Stores the first few of `chunks` somewhere, and returns how many.
    fn store_some(&mut self, shared: &Shared, chunks: &[Packed]) -> Option<usize> {
        let are_all_blocked = self.spools.iter().all(Spool::is_blocked);
        for spool in &mut self.spools {
            if spool.is_passed_over() && !are_all_blocked {
                continue;
            }
            match spool.store_some(shared, &self.author, chunks) {
                Ok(count) => {
                    spool.last_refusal = None;
                    return Some(count);
                }
                Err(blockage) => {
                    if !spool.is_blocked() {
                        tracing::info!(?blockage, "a spool takes no more");
                    }
                    let at = Instant::now();
                    spool.last_refusal = Some(Refusal { at, blockage });
                }
            }
        }
        None
    }

    fn first_blockage(&self) -> Option<Blockage> {
        let refusal = self
            .spools
            .iter()
            .find_map(|spool| spool.last_refusal.as_ref())?;
        Some(refusal.blockage.clone())
    }
}

impl Spool {
    fn is_blocked(&self) -> bool {
        self.last_refusal.is_some()
    }

    fn is_passed_over(&self) -> bool {
        self.last_refusal
            .as_ref()
            .is_some_and(|refusal| refusal.at.elapsed() < PASS_OVER)
    }

    fn store_some(
        &mut self,
        shared: &Shared,
        author: &Author,
        chunks: &[Packed],
    ) -> Result<usize, Blockage> {
        let folder = folder_of(&self.file);
        let sizes: Vec<u64> = chunks.iter().map(Packed::size).collect();
        let permitted = wait_for_permit(shared, self.number, &sizes)
            .ok_or_else(|| Blockage::at_margin(folder))?;
        let mut count = if self.is_blocked() { 1 } else { permitted };

        let calls = &shared.spool_calls;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(calls.during(folder, || open(&self.file, author))?),
        };
        let began = clock::now();
        // What does not fit as a whole may fit in part.
        while let Err(error) = calls.during(folder, || writer.store(&chunks[..count])) {
            count /= 2;
            if count == 0 {
                return Err(Blockage::from_error(folder, Unit::Bytes, &error));
            }
        }

        let bytes = sizes[..count].iter().sum();
        tracing::trace!(spool = self.number, bytes, took = ?clock::since(began), "stored");
        shared.table.lock().state.spend(self.number, bytes);
        Ok(count)
    }

    fn close(self, shared: &Shared) {
        let Some(writer) = self.writer else {
            return;
        };
        let folder = folder_of(&self.file);
        // Without its index a file is slower to search, and no less complete.
        if let Err(error) = shared.spool_calls.during(folder, || writer.close()) {
            tracing::info!(file = %self.file.display(), %error, "cannot write the index");
        }
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

fn open(file: &Path, author: &Author) -> Result<SpoolWriter, Blockage> {
    SpoolWriter::open(file, author.clone()).map_err(|error| {
        let unit = if file.exists() {
            Unit::Bytes
        } else {
            Unit::Files
        };
        Blockage::from_error(folder_of(file), unit, &error)
    })
}

/// How many of the chunks with these `sizes` may go to a spool, or `None` if it is at its margin.
fn wait_for_permit(shared: &Shared, spool: usize, sizes: &[u64]) -> Option<usize> {
    let mut table = shared.table.lock();
    loop {
        match table.state.permit_write(spool, sizes, clock::now()) {
            Permit::Chunks(count) => return Some(count),
            Permit::Refused => return None,
            Permit::Wait => {
                shared.request_send(&mut table, SendRequest::Now);
                shared
                    .wake_spool_writer
                    .wait_for(&mut table, RETRY_INTERVAL);
            }
        }
    }
}

fn weight_of<'a>(chunks: impl IntoIterator<Item = &'a Packed>) -> usize {
    chunks.into_iter().map(|chunk| chunk.weight).sum()
}

fn reports_in(stored: Vec<Packed>) -> Vec<Report> {
    let mut reports = Vec::new();
    for record in stored.into_iter().flat_map(|chunk| chunk.records) {
        if let Record::Ended(end) = record {
            reports.push(Report::from(end));
        }
    }
    reports
}
