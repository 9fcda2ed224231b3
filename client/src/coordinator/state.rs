//! All that a coordinator knows. The other modules each add what it does about one kind of event.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use hqt_core::ids::{JobId, TaskId};
use hqt_core::protocol::messages::{Description, Hello, ToExecutor};
use hqt_core::rundir::catalog::CatalogWriter;
use hqt_core::rundir::journal::Entry;
use hqt_core::rundir::layout::{RunDir, RunDirError};
use hqt_core::rundir::summary::{Contact, NodeSummary};

use super::event::{Events, Link, PeerId};
use super::fleet::{Launcher, Logs, Plan};
use super::network::Network;
use super::pool::Pool;
use super::room::Room;
use super::scribe::Scribe;
use super::settings::RunSettings;
use crate::scheduler::Scheduler;
use crate::view::console::Console;
use crate::view::usage::Accounts;

/// The launch number of the executors that the coordinator starts itself.
pub const OWN_LAUNCH: u32 = 0;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Run(#[from] RunDirError),
    #[error("cannot {0}: {1}")]
    System(&'static str, std::io::Error),
}

/// Why a run is coming to its end.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    /// No task is left.
    Finished,
    /// It never got to run a task.
    Refused(String),
    /// Someone wanted it stopped, or it needs someone.
    Halted(String),
    /// It has lost its nodes or its time, and more of either would let it go on.
    Evicted { reason: String, by_signal: bool },
}

#[derive(Debug, PartialEq)]
pub enum Stage {
    /// No task runs until every node has shown that it can.
    Gathering,
    Working,
    Draining(String),
    Ending {
        ending: Ending,
        since: Instant,
    },
}

pub struct Executor {
    pub hello: Hello,
    /// The number of its file in each spool.
    pub file: u32,
    /// Present once it is ready.
    pub description: Option<Description>,
    pub joined: Instant,
    pub idle_since: Option<Instant>,
    /// It has been told to exit, or has said that it will.
    pub is_leaving: bool,
}

/// The executors of one Slurm step, or the one on a machine.
#[derive(Default)]
pub struct Allocation {
    pub expected: u32,
    pub arrived: u32,
    pub deadline: Option<Duration>,
    /// For the nodes that have yet to arrive, where there is no plugin to tell them.
    pub allotments: HashMap<String, hqt_core::protocol::messages::Allotment>,
    pub has_achieved: bool,
    pub is_complete: bool,
}

/// An `hqt add --wait`.
pub struct Waiter {
    pub peer: PeerId,
    /// Those of its tasks that may not have ended.
    pub tasks: Range<TaskId>,
    pub status: u8,
}

pub struct Coordinator {
    pub settings: RunSettings,
    pub plan: Plan,
    pub run: RunDir,
    pub epoch: u32,
    pub source: String,
    pub scheduler: Scheduler,
    pub catalog_writer: CatalogWriter,
    pub stage: Stage,
    pub began: Instant,
    /// When tasks began to run.
    pub started_millis: u64,
    /// Since when an open run has had nothing to do.
    pub idle_since: Option<Instant>,

    pub events: Events,
    pub network: Network,
    pub contact: Contact,
    pub links: HashMap<PeerId, Link>,
    pub executors: BTreeMap<PeerId, Executor>,
    /// By Slurm job, if any.
    pub allocations: HashMap<Option<JobId>, Allocation>,
    pub waiters: Vec<Waiter>,
    pub launcher: Option<Launcher>,
    pub pool: Option<Pool>,
    pub job: Option<JobId>,
    pub logs: Option<Logs>,
    /// The nodes of the run's own job that have been let go, and are still to be given back.
    pub released: Vec<String>,
    pub departed: Vec<NodeSummary>,
    /// How the last node went.
    pub last_loss: Option<Ending>,
    pub has_lost_a_node: bool,

    pub spools: Vec<PathBuf>,
    pub file_numbers: hqt_core::rundir::file_numbers::FileNumbers,
    pub lines: hqt_core::rundir::catalog::Lines,
    pub room: Room,
    pub scribe: Scribe,
    pub entries: Vec<Entry>,
    pub console: Console,
    pub accounts: Accounts,
    /// What has been said, of things that are said only once.
    pub said: Vec<String>,
    /// Whether the current pause has been explained, and when the last one was.
    pub pause_told: (bool, Option<Instant>),
    /// The stage and pause of the last summary, and its time.
    pub published: Option<((std::mem::Discriminant<Stage>, bool), Instant)>,
    /// The descriptions of the causes' examples.
    pub examples: HashMap<TaskId, String>,
}

impl Coordinator {
    /// The scheduler's clock.
    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// A peer that cannot take the message is cut off, and the network then reports it as closed.
    pub fn send(&mut self, peer: PeerId, message: ToExecutor) {
        if self
            .links
            .get(&peer)
            .is_some_and(|link| !link.send(message))
        {
            self.links.remove(&peer);
        }
    }

    pub fn broadcast(&mut self, message: &ToExecutor) {
        self.executors
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|peer| self.send(peer, message.clone()));
    }

    pub fn warn_once(&mut self, message: String) {
        if !self.said.contains(&message) && self.said.len() < 100 {
            self.console.warn(&message);
            self.said.push(message);
        }
    }

    pub fn is_ending(&self) -> bool {
        matches!(self.stage, Stage::Ending { .. })
    }

    pub fn exit_status(&self, ending: &Ending) -> u8 {
        let counts = self.scheduler.ledger.counts();
        match ending {
            Ending::Refused(_) => 2,
            _ if counts.left() > 0 => 3,
            _ => u8::from(counts.succeeded < counts.total),
        }
    }

    /// Has the executors stop their tasks, store everything and exit. Only the first call counts.
    pub fn end(&mut self, ending: Ending) {
        if self.is_ending() {
            return;
        }
        self.scheduler.drain();
        self.broadcast(&ToExecutor::Finish(self.exit_status(&ending)));
        self.executors
            .values_mut()
            .for_each(|executor| executor.is_leaving = true);
        self.executors
            .keys()
            .for_each(|&peer| self.scheduler.leaving(peer));
        // Without executors to end it, the job might stay in the queue.
        if self.stage == Stage::Gathering && self.executors.is_empty() {
            self.launcher
                .iter()
                .for_each(|launcher| launcher.signal(nix::sys::signal::Signal::SIGTERM));
        }
        self.stage = Stage::Ending {
            ending,
            since: Instant::now(),
        };
    }

    /// Lets the running tasks end, and then stops.
    pub fn drain(&mut self, reason: &str) {
        match self.stage {
            Stage::Gathering => self.end(Ending::Halted(reason.to_owned())),
            Stage::Working => {
                self.scheduler.drain();
                self.stage = Stage::Draining(reason.to_owned());
            }
            Stage::Draining(_) | Stage::Ending { .. } => {}
        }
    }
}
