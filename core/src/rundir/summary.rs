//! The summary: the state of the run in a few kilobytes, which is also its coordinator's heartbeat.
//!
//! It is the one file that is overwritten, in place and in two slots by turns. So a reader always
//! finds a whole copy, and a full disk does not keep it from being updated.

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::inventory::Inventory;
use super::layout::{Doing, RESERVE, RunDir, RunDirError, SUMMARY};
use super::owned_file::Ownership;
use crate::format::frames::{Kind, Payload};
use crate::format::too_new::TooNew;
use crate::ids::{JobId, TaskId};
use crate::ledger::Counts;
pub use crate::ledger::groups::GroupSummary;
use crate::rundir::frame_file::{FrameFile, make_durable, open_for_writing};
use crate::task::Resources;

/// A [`Summary`] as JSON, so that it can gain fields.
const JSON: Kind = Kind(48);
const SLOT_SIZE: u64 = 32 << 10;
const RESERVE_SIZE: usize = 128 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Starting,
    Running,
    Paused,
    Finished,
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub epoch: u32,
    /// Counts the updates within the epoch.
    pub serial: u64,
    pub updated_millis: u64,
    pub started_millis: u64,
    pub finished_millis: Option<u64>,
    pub state: State,
    /// Why it is paused or stopped, what it is waiting for, or that a pack's COMMAND has failed.
    pub reason: Option<String>,
    pub exit_status: Option<u8>,
    pub tasks: Counts,
    /// How often a task has saved its state for `--again-on-exit`, in this epoch.
    pub saves: u32,
    /// Empty for a run of only one group, or of very many.
    pub groups: Vec<GroupSummary>,
    /// Over all continuations. [`SummaryWriter`] carries it over to a summary that has none.
    pub cost: Cost,
    pub nodes: Vec<NodeSummary>,
    pub causes: Vec<CauseSummary>,
    /// The first task for whose sake others were skipped.
    pub first_obstacle: Option<TaskId>,
    pub pools: Vec<PoolSummary>,
    /// The first few of the tasks that have several nodes, or wait for them.
    pub wide_tasks: Vec<WideTask>,
    /// The room that is left in each spool.
    pub room: Vec<String>,
    /// What the allocation was used for, and what might suit the tasks better.
    pub advice: Vec<String>,
    pub contact: Option<Contact>,
    /// The Slurm job that runs the executors or, with `parked`, is queued to take the run over.
    pub job: Option<JobId>,
    pub parked: bool,
    /// The cluster of the job that the run is parked for, or the one that `--clusters` has named.
    pub cluster: Option<String>,
    /// It asks for nodes only once tasks are added, so it is ready without any.
    pub is_on_demand: bool,
    /// It has stopped, but its owner has yet to decide whether to queue another job for it.
    pub is_provisional: bool,
    /// The executor's supervisor, if it is on the coordinator's machine.
    #[serde(rename = "guardian")]
    pub supervisor: Option<ProcessMark>,
    /// The other executors that may be running tasks. None gets a task before it is listed here.
    pub executors: Vec<Executors>,
    /// Those executors have ended their tasks this long after they last reached the coordinator.
    pub stop_within_millis: u64,
    /// It is draining or stopping, and starts no more tasks.
    pub is_winding_down: bool,
    /// The results files as they were when the run ended. [`SummaryWriter`] fills it in if need be.
    pub inventory: Option<Inventory>,
}

/// Each time is in seconds: of the run, of one CPU or of one GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cost {
    /// How often the run has had nodes.
    pub starts: u32,
    pub seconds: f64,
    /// What the run's nodes had, what its tasks held of that, and what they kept busy.
    pub cpus_allocated: f64,
    pub cpus_held: f64,
    pub cpus_busy: f64,
    pub gpus_allocated: f64,
    pub gpus_held: f64,
}

impl Cost {
    #[must_use]
    pub fn plus(&self, other: &Self) -> Self {
        Self {
            starts: self.starts.saturating_add(other.starts),
            seconds: self.seconds + other.seconds,
            cpus_allocated: self.cpus_allocated + other.cpus_allocated,
            cpus_held: self.cpus_held + other.cpus_held,
            cpus_busy: self.cpus_busy + other.cpus_busy,
            gpus_allocated: self.gpus_allocated + other.gpus_allocated,
            gpus_held: self.gpus_held + other.gpus_held,
        }
    }
}

/// Executors that a later owner must see gone before it starts their tasks again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Executors {
    /// Those of one Slurm step.
    Step { job: JobId, step: u32 },
    /// One that has joined without Slurm, and writes the results file with this number.
    Machine { file: u32 },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSummary {
    pub name: String,
    pub state: String,
    pub capacity: Resources,
    pub in_use: Resources,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WideTask {
    pub task: TaskId,
    pub ranks: u32,
    pub nodes: Vec<String>,
    /// Its nodes are being emptied for it.
    pub is_waiting: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CauseSummary {
    pub cause: String,
    pub count: u32,
    pub example: TaskId,
    /// The example's line, command, variables and node, in a line.
    pub description: String,
    #[serde(rename = "last_words")]
    pub stderr_tail: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolSummary {
    pub name: String,
    pub size: u32,
    pub in_use: u32,
}

/// How to reach the coordinator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Contact {
    /// An abstract Unix socket, for those on its own machine.
    pub socket: String,
    pub host: String,
    pub addresses: Vec<IpAddr>,
    pub port: Option<u16>,
}

/// Tells a process from any other that has had or will have its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessMark {
    pub pid: u32,
    pub start_ticks: u64,
}

pub fn now_millis() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis() as u64
}

/// The exit status of a run that was refused, and of one that has stopped with tasks left.
pub const REFUSED: u8 = 2;
pub const STOPPED: u8 = 3;

/// The exit status of a run that has ended with these counts, unless it was refused.
pub fn exit_status(tasks: &Counts) -> u8 {
    if tasks.left() > 0 {
        STOPPED
    } else {
        u8::from(tasks.succeeded < tasks.total)
    }
}

impl State {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Stopped)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Finished => "finished",
            Self::Stopped => "stopped",
        }
    }
}

/// The newest whole copy. `None` if the file is missing, or both copies are damaged. A copy that
/// a newer hqt wrote is an error.
pub fn try_read(run: &RunDir) -> Result<Option<Summary>, RunDirError> {
    let path = run.file(SUMMARY);
    let mut file = match FrameFile::open(&path, run.id) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened.doing("read", &path)?,
    };
    let mut copies: Vec<Summary> = Vec::new();
    for offset in [0, SLOT_SIZE] {
        if let Some(copy) = read_slot(&mut file, offset).doing("read", &path)? {
            copies.push(copy);
        }
    }
    Ok(copies
        .into_iter()
        .max_by_key(|summary| (summary.epoch, summary.serial)))
}

fn read_slot(file: &mut FrameFile, offset: u64) -> io::Result<Option<Summary>> {
    let Some(payload) = file.payload_at(offset)? else {
        return Ok(None);
    };
    let summary = serde_json::from_slice(&payload.contents()?).map_err(TooNew::contents)?;
    Ok(Some(summary))
}

/// As [`try_read`], for a caller that can do without a summary.
pub fn read(run: &RunDir) -> Option<Summary> {
    try_read(run).unwrap_or_else(|error| {
        tracing::debug!(%error, "going on without the summary");
        None
    })
}

pub struct SummaryWriter {
    run: RunDir,
    file: File,
    serial: u64,
    /// That of the last summary before this writer's.
    earlier_cost: Cost,
}

/// Bytes that take up their room on a filesystem that compresses.
pub(super) fn noise(size: usize) -> Vec<u8> {
    let mut noise = vec![0; size];
    if let Err(error) = getrandom::fill(&mut noise) {
        tracing::debug!(%error, "room is reserved with zeros");
    }
    noise
}

/// Opens the file, and makes it as large as both slots, so that overwriting it needs no more room.
fn open_with_slots(path: &Path) -> io::Result<File> {
    let file = open_for_writing(path)?;
    let size = file.metadata()?.len();
    let missing = (2 * SLOT_SIZE).saturating_sub(size);
    file.write_all_at(&noise(missing as usize), size)?;
    Ok(file)
}

impl SummaryWriter {
    /// Opens the summary, and makes sure that the file is not a successor's.
    pub(super) fn open_as_owner(ownership: &Ownership) -> Result<Self, RunDirError> {
        let writer = Self::open(&ownership.run)?;
        ownership.check()?;
        Ok(writer)
    }

    pub fn open(run: &RunDir) -> Result<Self, RunDirError> {
        let path = run.file(SUMMARY);
        let last = read(run).unwrap_or_default();
        Ok(Self {
            run: run.clone(),
            serial: last.serial,
            earlier_cost: last.cost,
            file: open_with_slots(&path).doing("write", &path)?,
        })
    }

    /// Sets room aside for filesystems that need some even to overwrite a file.
    pub fn make_reserve(&self) {
        if let Err(error) = std::fs::write(self.run.file(RESERVE), noise(RESERVE_SIZE)) {
            tracing::debug!(%error, "cannot make the reserve");
            self.release_reserve();
        }
    }

    pub fn release_reserve(&self) {
        if let Err(error) = std::fs::remove_file(self.run.file(RESERVE))
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::debug!(%error, "cannot remove the reserve");
        }
    }

    /// Stamps `summary` and shows it to readers, with no sync.
    pub fn write(&mut self, summary: Summary) -> Result<(), RunDirError> {
        let summary = self.stamped(summary);
        // Closing a descriptor is what shows the write to other NFS clients.
        let written = self
            .write_slot(&summary)
            .and_then(|()| self.file.try_clone().map(drop));
        written.doing("write", &self.run.file(SUMMARY))?;
        self.serial = summary.serial;
        Ok(())
    }

    /// For a summary that others are to act on. If need be, it gives up the reserve.
    pub fn write_durably(&mut self, summary: Summary) -> Result<(), RunDirError> {
        let summary = self.stamped(summary);
        let write = || {
            self.write_slot(&summary)
                .and_then(|()| make_durable(&self.file))
        };
        if let Err(error) = write() {
            tracing::debug!(%error, "giving up the reserve, to write the summary");
            self.release_reserve();
            // A copy-on-write filesystem gives the room back only when it commits.
            if let Err(error) = nix::unistd::syncfs(&self.file) {
                tracing::debug!(%error, "cannot sync the filesystem");
            }
            write().doing("write", &self.run.file(SUMMARY))?;
        }
        self.serial = summary.serial;
        Ok(())
    }

    fn stamped(&self, mut summary: Summary) -> Summary {
        summary.serial = self.serial + 1;
        summary.updated_millis = now_millis();
        if summary.cost.starts == 0 {
            summary.cost = self.earlier_cost;
        }
        if !summary.state.has_ended() {
            summary.inventory = None;
        } else if summary.inventory.is_none() {
            match Inventory::take(&self.run) {
                Ok(inventory) => summary.inventory = Some(inventory),
                Err(error) => tracing::debug!(%error, "the last summary gets no inventory"),
            }
        }
        summary
    }

    fn write_slot(&self, summary: &Summary) -> io::Result<()> {
        let offset = summary.serial % 2 * SLOT_SIZE;
        let mut bytes = Vec::new();
        fitting(summary.clone())?.frame(self.run.id, offset, &mut bytes);
        self.file.write_all_at(&bytes, offset)
    }
}

/// Leaves out the last nodes and causes until the summary fits its slot.
fn fitting(mut summary: Summary) -> io::Result<Payload> {
    loop {
        let payload = Payload::of_bytes(JSON, &serde_json::to_vec(&summary)?)?;
        if payload.framed_size() <= SLOT_SIZE {
            return Ok(payload);
        } else if summary.causes.len() > 8 {
            summary.causes.truncate(summary.causes.len() / 2);
        } else if summary.nodes.is_empty() {
            return Err(io::Error::other("the summary is too large"));
        } else {
            summary.nodes.truncate(summary.nodes.len() * 3 / 4);
        }
    }
}
