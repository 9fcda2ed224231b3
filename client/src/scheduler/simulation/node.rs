//! An executor without processes, files or a network, around the real [`NodeState`].

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use hqt_core::ids::TaskId;
use hqt_core::protocol::messages::{Description, Report, ToCoordinator, ToExecutor};
use hqt_core::task::{Failure, Outcome};
use hqt_executor::node::state::{Launch, NodeState};
use hqt_executor::placement::Placer;
use hqt_executor::topology::layout::Layout;
use hqt_executor::topology::share::Share;

use super::workload::Scenario;

const MAX_RUNNING: u32 = 100;

pub struct VirtualNode {
    pub epoch: u32,
    /// Every task fails here.
    pub is_broken: bool,
    /// Messages on their way, in each direction.
    pub inbox: VecDeque<ToExecutor>,
    pub outbox: VecDeque<ToCoordinator>,
    pub disk: Vec<Report>,
    unsynced: Vec<Report>,
    state: NodeState,
    /// Each with whether it has been cancelled.
    running: Vec<(Launch, bool)>,
}

impl VirtualNode {
    pub fn random(random: &mut Rng, epoch: u32) -> Self {
        let layout = Layout {
            cores: (0..random.u32(1..=4)).map(|cpu| vec![cpu]).collect(),
            ..Layout::default()
        };
        let state = NodeState::new(
            Placer::new(&layout, &Share::of_cpus(&layout, &layout.cpus())),
            MAX_RUNNING,
        );
        let (inbox, outbox, disk, unsynced, running) = Default::default();
        Self {
            epoch,
            is_broken: random.u8(..12) == 0,
            inbox,
            outbox,
            disk,
            unsynced,
            state,
            running,
        }
    }

    pub fn description(&self) -> Description {
        Description {
            capacity: self.state.capacity(),
            max_running: MAX_RUNNING,
            notes: Vec::new(),
        }
    }

    pub fn running(&self) -> impl Iterator<Item = TaskId> {
        self.running
            .iter()
            .map(|(launch, _)| launch.queued.task.attempt.task)
    }

    pub fn is_busy(&self) -> bool {
        !(self.inbox.is_empty() && self.running.is_empty() && self.unsynced.is_empty())
    }

    /// Does one of the things that its threads might do next.
    pub fn step(&mut self, random: &mut Rng, scenario: &Scenario, now: Duration) {
        match random.u8(..6) {
            0 | 1 => self
                .inbox
                .pop_front()
                .into_iter()
                .for_each(|message| self.obey(message)),
            2 | 3 if !self.running.is_empty() => {
                self.finish(random.usize(..self.running.len()), scenario, now)
            }
            4 if !self.unsynced.is_empty() => {
                let stored = std::mem::take(&mut self.unsynced);
                self.disk.extend(stored.clone());
                self.say(Some(ToCoordinator::Stored(stored)));
            }
            5 => self.say(None),
            _ => {}
        }
        self.running
            .extend(std::iter::from_fn(|| self.state.launch()).map(|launch| (launch, false)));
    }

    /// Ends it, with or without the time to store its last results.
    pub fn halt(&mut self, stores: bool) {
        self.disk.extend(self.unsynced.drain(..).filter(|_| stores));
        self.inbox.clear();
        self.running.clear();
    }

    /// The news goes first.
    fn say(&mut self, message: Option<ToCoordinator>) {
        let news = self.state.take_progress();
        let is_worth_sending =
            self.outbox.is_empty() || !news.started.is_empty() || !news.exited.is_empty();
        self.outbox.extend(
            is_worth_sending
                .then_some(ToCoordinator::Progress(news))
                .into_iter()
                .chain(message),
        );
    }

    fn obey(&mut self, message: ToExecutor) {
        let (tasks, cancels) = match message {
            ToExecutor::Run(batches) => {
                return batches
                    .into_iter()
                    .for_each(|batch| self.state.accept(batch));
            }
            ToExecutor::Recall(tasks) => (tasks, false),
            ToExecutor::Cancel(tasks) => (tasks, true),
            other => panic!("{other:?}"),
        };
        for (launch, is_cancelled) in &mut self.running {
            *is_cancelled |= cancels && tasks.contains(&launch.queued.task.attempt.task);
        }
        let returned = self.state.give_up(|task| tasks.contains(&task));
        self.say(Some(ToCoordinator::Returned(returned)));
    }

    fn finish(&mut self, index: usize, scenario: &Scenario, now: Duration) {
        let (launch, is_cancelled) = self.running.swap_remove(index);
        let attempt = launch.queued.task.attempt;
        let fails = !is_cancelled && (self.is_broken || scenario.doomed.contains(&attempt.task));
        let outcome = match (is_cancelled, fails) {
            (true, _) => Outcome::Cancelled,
            (_, true) => Outcome::Failed(Failure::Exit(1)),
            _ => Outcome::Succeeded,
        };
        self.state.finish(launch, &outcome, now);
        let (unix_millis, usage, output_bytes, stderr_tail) = Default::default();
        self.unsynced.push(Report {
            attempt,
            outcome,
            unix_millis,
            usage,
            output_bytes,
            stderr_tail,
        });
    }
}
