//! What follows when a node cannot write: a pause for the whole run, or the end of that node.
//!
//! A full quota blocks every node, and only waiting helps. A sick client of the filesystem blocks
//! one, and must cost no more than itself. The error alone does not tell them apart, so while another
//! node could take over, the coordinator tries the blocked folder itself, again and again. If its
//! own writes keep succeeding while the node's keep failing, the fault is the node's.

use std::collections::BTreeMap;
use std::time::Duration;

use bstr::BString;
use hqt_core::ids::{NodeId, TaskId};
use hqt_core::paths::path;
use hqt_core::protocol::messages::ToExecutor;
use hqt_core::storage::blockage::{Blockage, BlockageKind};

use super::action::Action;
use super::disk_space::DiskSpace;
use super::ending::{Halt, NodeFaultKind, Shortage};
use super::input::TrialResult;
use super::members::{Member, Members};
use super::notice::{Notice, Pause};
use super::settings::{RunSettings, Supply};
use super::turn::Turn;
use crate::scheduler::Scheduler;

/// As much as an executor writes at once, so that a quota that refuses its write refuses this too.
const TRIAL_BYTES: usize = 8 << 20;
const SMALL_TRIAL_BYTES: usize = 4 << 10;
const INTERVAL_AFTER_SUCCESS: Duration = Duration::from_secs(1);
const INTERVAL_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// A trial that takes longer shows that the filesystem stalls for the coordinator too.
const SLOW_TRIAL: Duration = Duration::from_secs(3);
/// A node whose writes fail tries again several times within this.
const TIME_TO_RECOVER: Duration = Duration::from_secs(3);
const MISSED_HEARTBEAT: Duration = Duration::from_millis(1500);

/// A pause is explained after this long, by when there are usually fresh figures.
const FIGURES_TIMEOUT: Duration = Duration::from_millis(300);
/// A pause that comes within `ECHO` of an explained one is explained only if it lasts.
const ECHO: Duration = Duration::from_secs(60);
const ECHO_TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_OUTPUTS_NAMED: usize = 3;

/// How the coordinator's own writes to a blocked node's folder have gone.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Trials {
    NoneYet,
    Failing,
    Succeeding {
        since: Duration,
        last: Duration,
    },
    /// The coordinator's host does not have the folder, which may well be the node's own. The node
    /// waits for room, and the others work on.
    Impossible {
        since: Duration,
    },
}

struct BlockedNode {
    blockage: Blockage,
    since: Duration,
    trials: Trials,
    next_trial: Duration,
}

struct Trial {
    folder: BString,
    began: Duration,
    /// It shows that the filesystem answers, but not that it has room.
    is_small: bool,
}

#[derive(Clone, Copy)]
struct PauseState {
    since: Duration,
    is_explained: bool,
}

pub struct Storage {
    quota_wait: Duration,
    lease: Duration,
    /// New nodes can be had in place of blocked ones.
    has_pool: bool,
    blocked: BTreeMap<NodeId, BlockedNode>,
    trial: Option<Trial>,
    pause: Option<PauseState>,
    explained_at: Option<Duration>,
    last_review: Duration,
    /// Bytes of output, largest first.
    largest_outputs: Vec<(u64, TaskId)>,
}

impl BlockedNode {
    /// Whether the other nodes are likely to be blocked too, as soon as they write.
    fn concerns_everyone(&self) -> bool {
        match self.blockage.kind {
            BlockageKind::AtMargin => true,
            BlockageKind::Full => matches!(self.trials, Trials::NoneYet | Trials::Failing),
            BlockageKind::Failing => self.trials == Trials::Failing,
            BlockageKind::Stalled => false,
        }
    }

    fn is_stalled(&self) -> bool {
        self.blockage.kind == BlockageKind::Stalled
    }

    /// Whether the node has gone on saying that it is blocked, for long enough to be given up.
    fn is_to_blame(&self, last_heard: Duration, lease: Duration, quota_wait: Duration) -> bool {
        let (since, until, timeout) = match self.trials {
            Trials::NoneYet | Trials::Failing => return false,
            Trials::Succeeding { since, last } => (since, last.min(last_heard), TIME_TO_RECOVER),
            Trials::Impossible { since } => (since, last_heard, quota_wait),
        };
        // The clients of a filesystem that has been away come back one by one.
        let timeout = if self.is_stalled() { lease } else { timeout };
        until >= since.saturating_add(timeout)
    }
}

impl Storage {
    pub fn new(settings: &RunSettings, supply: &Supply) -> Self {
        Self {
            quota_wait: settings.quota_wait,
            lease: settings.lease,
            has_pool: matches!(supply, Supply::Pool { .. }),
            blocked: BTreeMap::new(),
            trial: None,
            pause: None,
            explained_at: None,
            last_review: Duration::ZERO,
            largest_outputs: Vec::new(),
        }
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    pub fn is_any_node_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// Why the run is paused, if it is.
    pub fn shortage(&self, disk_space: &DiskSpace) -> Option<Shortage> {
        self.pause?;
        let unstalled = self.blocked.values().filter(|node| !node.is_stalled());
        let worst = unstalled.min_by_key(|node| !node.concerns_everyone())?;
        Some(disk_space.shortage(&worst.blockage))
    }

    pub fn stall(&self) -> Option<&Blockage> {
        let stalled = self.blocked.values().find(|node| node.is_stalled())?;
        Some(&stalled.blockage)
    }

    pub fn note_output(&mut self, bytes: u64, task: TaskId) {
        let least = self.largest_outputs.get(LARGEST_OUTPUTS_NAMED - 1);
        if bytes > least.map_or(0, |&(bytes, _)| bytes) {
            self.largest_outputs.retain(|&(_, other)| other != task);
            self.largest_outputs.push((bytes, task));
            self.largest_outputs
                .sort_unstable_by(|one, other| other.cmp(one));
            self.largest_outputs.truncate(LARGEST_OUTPUTS_NAMED);
        }
    }

    pub fn block(&mut self, member: &mut Member, blockage: Blockage, turn: &mut Turn) {
        member.note_blocked();
        if let Some(known) = self.blocked.get_mut(&member.node())
            && known.blockage.kind == blockage.kind
            && known.blockage.folder == blockage.folder
        {
            known.blockage = blockage;
            return;
        }
        turn.notify(Notice::Blocked(member.name().to_owned(), blockage.clone()));
        let blocked = BlockedNode {
            blockage,
            since: turn.now(),
            trials: Trials::NoneYet,
            next_trial: turn.now(),
        };
        self.blocked.insert(member.node(), blocked);
    }

    pub fn unblock(&mut self, member: &mut Member) {
        member.note_unblocked();
        self.blocked.remove(&member.node());
    }

    pub fn trial_ended(&mut self, result: TrialResult, now: Duration) {
        let Some(trial) = self.trial.take() else {
            return;
        };
        let is_quick = now <= trial.began + SLOW_TRIAL;
        for node in self
            .blocked
            .values_mut()
            .filter(|node| trial.speaks_for(node))
        {
            node.trials = match (result, node.trials) {
                (TrialResult::Succeeded, Trials::Succeeding { since, .. }) if is_quick => {
                    Trials::Succeeding { since, last: now }
                }
                (TrialResult::Succeeded, _) => Trials::Succeeding {
                    since: now,
                    last: now,
                },
                (TrialResult::Failed, _) => Trials::Failing,
                (TrialResult::OutOfReach, trials @ Trials::Impossible { .. }) => trials,
                (TrialResult::OutOfReach, _) => Trials::Impossible { since: now },
            };
            node.next_trial = match result {
                TrialResult::Succeeded => now + INTERVAL_AFTER_SUCCESS,
                TrialResult::Failed | TrialResult::OutOfReach => now + INTERVAL_AFTER_FAILURE,
            };
        }
    }

    /// Rejects the nodes that alone cannot write, and begins or ends the pause.
    pub fn review(&mut self, members: &mut Members, scheduler: &mut Scheduler, turn: &mut Turn) {
        // The nodes of a suspended job cannot notice that there is room again.
        if let Some(pause) = &mut self.pause
            && members.suspended_job().is_some()
        {
            pause.since += turn.now() - self.last_review;
        }
        self.last_review = turn.now();

        let has_alternative = self.has_pool || members.iter().any(Member::is_sound);
        self.blocked.retain(|&node, blocked| {
            let Some(member) = members.get_mut(node) else {
                return false;
            };
            // A node that is suspended or frozen does not try again.
            if turn.now() > member.last_heard() + MISSED_HEARTBEAT
                && let Trials::Succeeding { since, .. } | Trials::Impossible { since } =
                    &mut blocked.trials
            {
                *since = turn.now();
            }
            if has_alternative
                && blocked.is_to_blame(member.last_heard(), self.lease, self.quota_wait)
            {
                let fault = NodeFaultKind::CannotWrite(blocked.blockage.clone());
                member.reject(fault, scheduler, turn);
            }
            member.is_staying()
        });
        if has_alternative {
            self.begin_trial(turn);
        } else {
            // No trial follows, so what the last ones showed goes stale.
            for node in self.blocked.values_mut() {
                node.trials = Trials::NoneYet;
            }
        }

        let mut unstalled = self.blocked.values().filter(|node| !node.is_stalled());
        let must_pause = unstalled.any(|node| !has_alternative || node.concerns_everyone());
        if must_pause == self.is_paused() {
            return;
        }
        members.broadcast(&ToExecutor::Pause(must_pause), turn);
        turn.act(Action::ProbeQuotas);
        if must_pause {
            self.pause = Some(PauseState {
                since: turn.now(),
                is_explained: false,
            });
        } else if self.pause.take().is_some_and(|pause| pause.is_explained)
            && (self.has_pool || members.is_anyone_staying())
        {
            turn.notify(Notice::Unpaused);
        }
    }

    fn begin_trial(&mut self, turn: &mut Turn) {
        if self.trial.is_some() {
            return;
        }
        // The margin is the coordinator's own doing, and needs no proof.
        let needs_trial = |node: &&BlockedNode| node.blockage.kind != BlockageKind::AtMargin;
        let candidates = self.blocked.values().filter(needs_trial);
        let Some(node) = candidates.min_by_key(|node| node.next_trial) else {
            return;
        };
        if turn.now() < node.next_trial {
            return;
        }
        let folder = node.blockage.folder.clone();
        let bytes = if node.is_stalled() {
            SMALL_TRIAL_BYTES
        } else {
            TRIAL_BYTES
        };
        turn.act(Action::TryWrite(path(&folder).to_owned(), bytes));
        self.trial = Some(Trial {
            folder,
            began: turn.now(),
            is_small: node.is_stalled(),
        });
    }

    /// Explains the pause in good time, and returns the end of a run that has waited long enough.
    pub fn watch_pause(&mut self, disk_space: &DiskSpace, turn: &mut Turn) -> Option<Halt> {
        let shortage = self.shortage(disk_space)?;
        let pause = self.pause.as_mut()?;
        let is_over = turn.has_waited(pause.since, self.quota_wait);
        let is_echo = self
            .explained_at
            .is_some_and(|time| turn.now() < time + ECHO);
        let delay = if is_echo {
            ECHO_TIMEOUT
        } else {
            FIGURES_TIMEOUT
        };
        if !pause.is_explained && (is_over || turn.has_waited(pause.since, delay)) {
            pause.is_explained = true;
            self.explained_at = Some(turn.now());
            turn.notify(Notice::Paused(Pause {
                is_spool: disk_space.is_spool(path(&shortage.blockage.folder)),
                shortage: shortage.clone(),
                largest_outputs: self.largest_outputs.clone(),
                quota_wait: self.quota_wait,
            }));
        }
        is_over.then_some(Halt::NoRoom(shortage, self.quota_wait))
    }
}

impl Trial {
    fn speaks_for(&self, node: &BlockedNode) -> bool {
        node.blockage.folder == self.folder
            && node.since <= self.began
            && node.blockage.kind != BlockageKind::AtMargin
            && (node.is_stalled() || !self.is_small)
    }
}
