//! How much room the spools have, who waits for some, and whether the run is paused for lack of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use hqt_core::ids::TaskId;
use hqt_core::paths::path;
use hqt_core::storage::blockage::Blockage;
use hqt_core::storage::budget::{Allowance, divide};
use hqt_core::storage::headroom::{Headroom, Unit};
use hqt_executor::quota::probe;

use super::event::{Event, Events, PeerId};
use crate::view::words;

const ROUTINE: Duration = Duration::from_secs(60);
/// However often executors ask, a filesystem is left alone for this long; a shared one for longer,
/// since one question may go to every storage server.
const LOCAL_REST: Duration = Duration::from_millis(100);
const SHARED_REST: Duration = Duration::from_secs(5);
const SHARED_FILESYSTEMS: [&str; 7] = [
    "lustre",
    "gpfs",
    "nfs",
    "nfs4",
    "ceph",
    "fuse.ceph-fuse",
    "beegfs",
];

pub struct Room {
    /// The spools, and then the other folders that tasks write to.
    folders: Vec<PathBuf>,
    spools: usize,
    headrooms: Option<Vec<Headroom>>,
    surveyor: SyncSender<()>,
    /// The write that each executor is waiting with, by spool.
    needs: BTreeMap<(usize, PeerId), u64>,
    blocked: BTreeMap<PeerId, Blockage>,
    /// The tasks with the most output, largest first.
    largest: Vec<(u64, TaskId)>,
    pub paused_since: Option<Instant>,
}

impl Room {
    pub fn start(
        spools: &[PathBuf],
        watched: Vec<PathBuf>,
        events: Events,
    ) -> std::io::Result<Self> {
        let folders = [spools.to_vec(), watched].concat();
        let (surveyor, requests) = sync_channel(1);
        let surveyed = folders.clone();
        std::thread::Builder::new()
            .name("surveyor".into())
            .spawn(move || {
                let is_shared = |folder: &PathBuf| {
                    probe::filesystem(folder)
                        .is_some_and(|kind| SHARED_FILESYSTEMS.contains(&kind.as_str()))
                };
                while events
                    .blocking_send(Event::Surveyed(
                        surveyed
                            .iter()
                            .map(|folder| probe::headroom(folder))
                            .collect(),
                    ))
                    .is_ok()
                {
                    std::thread::sleep(if surveyed.iter().any(is_shared) {
                        SHARED_REST
                    } else {
                        LOCAL_REST
                    });
                    if requests.recv_timeout(ROUTINE) == Err(RecvTimeoutError::Disconnected) {
                        return;
                    }
                }
            })?;
        let (needs, blocked, largest) = Default::default();
        Ok(Self {
            folders,
            spools: spools.len(),
            headrooms: None,
            surveyor,
            needs,
            blocked,
            largest,
            paused_since: None,
        })
    }

    pub fn survey_soon(&self) {
        // One that is asked for already will do.
        let _ = self.surveyor.try_send(());
    }

    /// Takes new figures. The first time, returns what the user should know of them.
    pub fn surveyed(&mut self, headrooms: Vec<Headroom>) -> Vec<String> {
        if self.headrooms.replace(headrooms).is_some() {
            return Vec::new();
        }
        let mut warnings = Vec::new();
        let mut seen = Vec::new();
        for (folder, headroom) in self.folders.iter().zip(self.headrooms.iter().flatten()) {
            for limit in [Unit::Bytes, Unit::Files]
                .into_iter()
                .filter_map(|unit| headroom.tightest(unit))
                .filter(|limit| limit.is_low())
            {
                if !seen.contains(&(limit.unit, limit.most)) {
                    seen.push((limit.unit, limit.most));
                    warnings.push(format!(
                        "little room in {}: {limit}. The run pauses when it runs out",
                        folder.display()
                    ));
                }
            }
        }
        warnings
    }

    pub fn needs(&mut self, peer: PeerId, spool: usize, bytes: u64) {
        self.needs.insert((spool.min(self.spools), peer), bytes);
        self.survey_soon();
    }

    /// New allowances for each of `peers`, if there are figures.
    pub fn allowances(&mut self, peers: &[PeerId]) -> Option<Vec<Vec<Allowance>>> {
        let needs = std::mem::take(&mut self.needs);
        let of_spool = |(spool, headroom): (usize, &Headroom)| {
            let waiting: Vec<u64> = peers
                .iter()
                .map(|&peer| needs.get(&(spool, peer)).copied().unwrap_or(0))
                .collect();
            divide(headroom.spendable(), &waiting)
        };
        let by_spool: Vec<Vec<Allowance>> = self
            .headrooms
            .as_ref()?
            .iter()
            .take(self.spools)
            .enumerate()
            .map(of_spool)
            .collect();
        Some(
            (0..peers.len())
                .map(|peer| by_spool.iter().map(|allowances| allowances[peer]).collect())
                .collect(),
        )
    }

    pub fn note_output(&mut self, bytes: u64, task: TaskId) {
        if bytes > self.largest.get(2).map_or(0, |third| third.0) {
            self.largest.retain(|&(_, other)| other != task);
            self.largest.push((bytes, task));
            self.largest.sort_unstable_by(|one, other| other.cmp(one));
            self.largest.truncate(3);
        }
    }

    /// Notes what blocks an executor, if anything. Returns whether the run is now paused, if that has changed.
    pub fn set_blocked(&mut self, peer: PeerId, blockage: Option<Blockage>) -> Option<bool> {
        match blockage {
            Some(blockage) => self.blocked.insert(peer, blockage),
            None => self.blocked.remove(&peer),
        };
        let is_paused = !self.blocked.is_empty();
        if is_paused == self.paused_since.is_some() {
            return None;
        }
        self.paused_since = is_paused.then(Instant::now);
        self.survey_soon();
        Some(is_paused)
    }

    fn headroom_of(&self, folder: &Path) -> Option<&Headroom> {
        self.headrooms
            .as_ref()?
            .get(self.folders.iter().position(|known| known == folder)?)
    }

    /// What is full, with the figures where they bear that out.
    pub fn shortage(&self) -> Option<String> {
        let Blockage {
            folder,
            unit,
            cause,
            ..
        } = self.blocked.values().next()?;
        let spent = |unit| {
            self.headroom_of(path(folder))?
                .tightest(unit)
                .filter(|limit| {
                    limit.left()
                        <= 2 * limit.margin() + if unit == Unit::Bytes { 1 << 20 } else { 1 }
                })
        };
        let limit = spent(*unit)
            .or_else(|| spent(Unit::Bytes))
            .or_else(|| spent(Unit::Files));
        let unit = if limit.map_or(*unit, |limit| limit.unit) == Unit::Bytes {
            "bytes"
        } else {
            "files"
        };
        Some(format!(
            "no room for more {unit} in {folder}: {cause}{}",
            limit.map(|limit| format!("; {limit}")).unwrap_or_default()
        ))
    }

    /// The one message of a pause.
    pub fn explain_pause(&self, patience: Duration) -> String {
        let largest: Vec<String> = self
            .largest
            .iter()
            .map(|(bytes, task)| format!("task {task} ({})", ByteSize(*bytes)))
            .collect();
        let is_ours = |blockage: &Blockage| {
            self.folders[..self.spools]
                .iter()
                .any(|spool| spool == path(&blockage.folder))
        };
        let is_a_spool = self.blocked.values().next().is_some_and(is_ours);
        let elsewhere = if is_a_spool {
            "with --spool=DIR on another filesystem"
        } else {
            "later"
        };
        let largest = if largest.is_empty() || !is_a_spool {
            String::new()
        } else {
            format!(
                "\n  Most output: {}. --max-output would cap it.",
                largest.join(", ")
            )
        };
        format!(
            "paused: {}{largest}\n  Free some room or raise the quota, and the run goes on by itself; nothing is lost.\n  \
             After {} (--quota-wait) it stops, and can be continued {elsewhere}.",
            self.shortage().unwrap_or_default(),
            words::duration(patience),
        )
    }

    /// A line for each spool whose room is known.
    pub fn figures(&self) -> Vec<String> {
        let line = |(folder, headroom): (&PathBuf, &Headroom)| {
            Some(format!(
                "{}: {}",
                folder.display(),
                headroom.tightest(Unit::Bytes)?
            ))
        };
        self.folders
            .iter()
            .take(self.spools)
            .zip(self.headrooms.iter().flatten())
            .filter_map(line)
            .collect()
    }
}
