//! The node's state, and the slots that run its tasks. All of it is under one lock.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hqt_core::ids::TaskId;
use hqt_core::task::Attempt;
use nix::errno::Errno;

use super::crew::Crew;
use super::naming::name;
use super::state::{Launch, NodeState};
use crate::clock;
use crate::process::control::Control;

/// How many tasks are named as those with the most output.
const LARGEST_OUTPUTS: usize = 3;

pub struct SlotTable {
    pub state: NodeState,
    /// For each task that the state has launched and that has not finished.
    pub controls: HashMap<Attempt, Arc<Control>>,
    /// For those of them that have ranks, or have called `srun`.
    pub crews: HashMap<Attempt, Arc<Crew>>,
    /// Launched tasks that no slot has taken yet.
    pub unclaimed: VecDeque<PlacedTask>,
    pub slots: usize,
    /// Slots that hold no task, those that are still being created included.
    pub idle_slots: usize,
    /// When the node last had no thread or process to give, in awake time.
    pub last_shortage: Option<Duration>,
    /// Since when no task has been running for that reason, in awake time.
    pub starved_since: Option<Duration>,
    pub send_request: SendRequest,
}

pub struct PlacedTask {
    pub launch: Launch,
    pub control: Arc<Control>,
    /// If it has ranks.
    pub crew: Option<Arc<Crew>>,
}

/// What the sender has been asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SendRequest {
    None,
    /// Send without waiting for more progress.
    Now,
    /// Send what is left, and end.
    Last,
}

impl SlotTable {
    pub fn new(state: NodeState) -> Self {
        Self {
            state,
            controls: HashMap::new(),
            crews: HashMap::new(),
            unclaimed: VecDeque::new(),
            slots: 0,
            idle_slots: 0,
            last_shortage: None,
            starved_since: None,
            send_request: SendRequest::None,
        }
    }

    /// Places every task that can start, and returns how many that was.
    pub fn launch_all(&mut self, grace: Duration) -> usize {
        let mut count = 0;
        while let Some(mut launch) = self.state.launch() {
            let attempt = launch.queued.task.attempt;
            let profile = Arc::clone(&launch.queued.profile);
            let place = std::mem::take(&mut launch.placement.place);
            let control = Arc::new(Control::new(attempt.task, profile, place));
            let mut crew = None;
            if control.profile.local_ranks().is_some() {
                let places = launch.placement.rank_places().cloned().collect();
                let new = Arc::new(Crew::new(attempt, Arc::clone(&control), places, grace));
                self.crews.insert(attempt, Arc::clone(&new));
                crew = Some(new);
            }
            self.controls.insert(attempt, Arc::clone(&control));
            self.unclaimed.push_back(PlacedTask {
                launch,
                control,
                crew,
            });
            count += 1;
        }
        count
    }

    /// The crew of a task whose line is running. A task without ranks gets one now.
    pub fn crew_of(&mut self, task: TaskId, grace: Duration) -> Option<Arc<Crew>> {
        let mut controls = self.controls.iter();
        let (&attempt, control) = controls
            .find(|(_, it)| it.task == task && !it.has_ended() && !it.profile.is_follower())?;
        let new = || Arc::new(Crew::new(attempt, Arc::clone(control), Vec::new(), grace));
        Some(Arc::clone(self.crews.entry(attempt).or_insert_with(new)))
    }

    pub fn lacks_slots(&self) -> bool {
        self.unclaimed.len() > self.idle_slots
    }

    /// A thread or a process could not be created. The user is told the first time.
    pub fn note_shortage(&mut self, cause: Errno) {
        if self.last_shortage.replace(clock::now()).is_none() {
            tracing::warn!(
                "node {} cannot create another process, so tasks wait: {}. ulimit -u may be too low",
                name(),
                std::io::Error::from(cause)
            );
        }
    }

    /// The running tasks that have written the most, each after its number of bytes.
    pub fn largest_outputs(&self) -> Vec<(u64, TaskId)> {
        let mut outputs: Vec<_> = self
            .controls
            .values()
            .map(|control| (control.output_bytes.load(Ordering::Relaxed), control.task))
            .collect();
        outputs.sort_unstable_by(|one, other| other.cmp(one));
        outputs.truncate(LARGEST_OUTPUTS);
        outputs
    }
}
