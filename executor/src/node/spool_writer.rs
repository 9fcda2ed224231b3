//! Stores the backlog in the first spool that has room, and waits when none has.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender};
use std::time::{Duration, Instant};

use hqt_core::protocol::messages::{Report, ToCoordinator};
use hqt_core::rundir::results::record::Record;
use hqt_core::storage::blockage::Blockage;
use hqt_core::storage::budget::Allowance;
use hqt_core::storage::headroom::Unit;

use super::shared::{STOPPED, Shared};
use super::state::Hold;
use crate::quota::trial::means_full;
use crate::spool::writer::{Author, Packed, SpoolWriter};

/// How often the spools are tried while all are full.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// How long a full spool is passed over while a later one has room.
const PASS_OVER: Duration = Duration::from_secs(30);
/// How long to wait for a new allowance before writing without one.
const ALLOWANCE_TIMEOUT: Duration = Duration::from_secs(15);

struct Spool {
    path: PathBuf,
    writer: Option<SpoolWriter>,
    blocked: Option<(Instant, Blockage)>,
}

pub struct Spools {
    author: Author,
    spools: Vec<Spool>,
}

/// Compresses the backlog for the spool_writer, so that the next batch is ready when the disk is.
pub fn pack(shared: &Shared, spool_writer: &SyncSender<Vec<Packed>>) {
    let mut given_up = false;
    while let Some(chunks) = shared.outbox.take(shared.settings.sync_interval) {
        let weight = chunks.iter().map(|chunk| chunk.weight()).sum();
        match chunks.into_iter().map(Packed::new).collect() {
            Ok(batch) if !given_up => given_up = spool_writer.send(batch).is_err(),
            Ok(_) => {}
            Err(error) => {
                tracing::error!("cannot compress output: {error}");
                shared.stop(STOPPED);
                given_up = true;
            }
        }
        if given_up {
            shared.outbox.release(weight);
        }
    }
}

impl Spools {
    /// Opens the first of `files` at once: a run directory that cannot be written is an error now,
    /// while one that is merely full is a matter for later.
    pub fn open(files: Vec<PathBuf>, author: Author) -> io::Result<Self> {
        let mut spools: Vec<Spool> = files
            .into_iter()
            .map(|path| Spool {
                path,
                writer: None,
                blocked: None,
            })
            .collect();
        if let Some(first) = spools.first_mut() {
            first.writer = SpoolWriter::open(&first.path, author.clone())
                .map(Some)
                .or_else(|error| {
                    if means_full(&error) {
                        Ok(None)
                    } else {
                        Err(error)
                    }
                })?;
        }
        Ok(Self { author, spools })
    }

    pub fn run(mut self, shared: &Shared, batches: &Receiver<Vec<Packed>>) {
        // Once anything is lost, nothing after it may be stored: a result would lack its output.
        let mut given_up = false;
        for batch in batches {
            let mut weight: usize = batch.iter().map(|chunk| chunk.weight).sum();
            let mut pending = VecDeque::from(batch);
            while !pending.is_empty() && !given_up {
                let was_stopping = shared.is_stopping();
                match self.store_some(shared, pending.make_contiguous()) {
                    Ok(count) => {
                        let stored: Vec<Packed> = pending.drain(..count).collect();
                        let freed = stored.iter().map(|chunk| chunk.weight).sum();
                        weight -= freed;
                        shared.outbox.release(freed);
                        shared.set_blockage(Hold::SpoolFull, None);
                        report(shared, stored);
                    }
                    Err(_) if was_stopping => given_up = true,
                    Err(blockage) => {
                        shared.set_blockage(Hold::SpoolFull, Some(blockage));
                        std::thread::sleep(RETRY_INTERVAL);
                    }
                }
            }
            shared.outbox.release(weight);
        }
        for writer in self.spools.into_iter().filter_map(|spool| spool.writer) {
            // Without its index a file is slower to search, and no less complete.
            let _ = writer.close();
        }
    }

    /// Stores the first few of `chunks` somewhere, and returns how many.
    fn store_some(&mut self, shared: &Shared, chunks: &[Packed]) -> Result<usize, Blockage> {
        let all_blocked = self.spools.iter().all(|spool| spool.blocked.is_some());
        for (number, spool) in self.spools.iter_mut().enumerate() {
            if all_blocked
                || spool
                    .blocked
                    .as_ref()
                    .is_none_or(|(since, _)| since.elapsed() >= PASS_OVER)
            {
                match spool.store_some(shared, number, &self.author, chunks) {
                    Ok(count) => {
                        spool.blocked = None;
                        return Ok(count);
                    }
                    Err(blockage) => spool.blocked = Some((Instant::now(), blockage)),
                }
            }
        }
        let first = self.spools.iter().find_map(|spool| spool.blocked.clone());
        Err(first.map_or_else(
            || Blockage::new(Path::new(""), Unit::Bytes, "there is no spool"),
            |(_, blockage)| blockage,
        ))
    }
}

impl Spool {
    fn store_some(
        &mut self,
        shared: &Shared,
        number: usize,
        author: &Author,
        chunks: &[Packed],
    ) -> Result<usize, Blockage> {
        let folder = self.path.parent().unwrap_or(&self.path);
        let allowed = allowed(shared, number, chunks)
            .ok_or_else(|| Blockage::new(folder, Unit::Bytes, "too close to its limit"))?;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => {
                let unit = || {
                    if self.path.exists() {
                        Unit::Bytes
                    } else {
                        Unit::Files
                    }
                };
                let opened = SpoolWriter::open(&self.path, author.clone())
                    .map_err(|error| Blockage::new(folder, unit(), error))?;
                self.writer.insert(opened)
            }
        };
        // What does not fit as a whole may fit in part.
        let mut count = if self.blocked.is_some() { 1 } else { allowed };
        while let Err(error) = writer.store(&chunks[..count]) {
            count /= 2;
            if count == 0 {
                return Err(Blockage::new(folder, Unit::Bytes, error));
            }
        }
        if let Some(Allowance::Bytes(left)) = shared.allowances.lock().get_mut(number) {
            *left = left.saturating_sub(chunks[..count].iter().map(Packed::size).sum());
        }
        Ok(count)
    }
}

/// How many of `chunks` the budget allows in this spool, after asking for more if it allows none.
fn allowed(shared: &Shared, spool: usize, chunks: &[Packed]) -> Option<usize> {
    let within = |allowances: &[Allowance]| match allowances.get(spool) {
        Some(&Allowance::Bytes(mut left)) => chunks
            .iter()
            .map_while(|chunk| left.checked_sub(chunk.size()).map(|rest| left = rest))
            .count(),
        Some(Allowance::Refused) => 0,
        Some(Allowance::Unknown) | None => chunks.len(),
    };
    let deadline = Instant::now() + ALLOWANCE_TIMEOUT;
    let mut allowances = shared.allowances.lock();
    let mut has_asked = false;
    loop {
        match within(&allowances) {
            // There may be nobody left to ask, so what was finished is tried regardless, unless the
            // spool is known to be at its margin.
            0 if shared.is_stopping() => {
                return (allowances.get(spool) != Some(&Allowance::Refused)).then_some(1);
            }
            0 if has_asked && allowances.get(spool) == Some(&Allowance::Refused) => return None,
            0 => {}
            count => return Some(count),
        }
        shared.say(ToCoordinator::NeedsRoom {
            spool,
            bytes: chunks.first()?.size(),
        });
        has_asked = true;
        if shared
            .has_allowances
            .wait_until(&mut allowances, deadline)
            .timed_out()
        {
            return Some(chunks.len());
        }
    }
}

fn report(shared: &Shared, stored: Vec<Packed>) {
    let report = |record| match record {
        Record::Ended(end) => Some(Report::from(end)),
        _ => None,
    };
    let reports: Vec<Report> = stored
        .into_iter()
        .flat_map(|chunk| chunk.records)
        .filter_map(report)
        .collect();
    if !reports.is_empty() {
        shared.say(ToCoordinator::Stored(reports));
    }
}
