//! An executor without processes, files or a network, around the real [`NodeState`].

use std::collections::VecDeque;
use std::time::Duration;

use hqt_core::ids::TaskId;
use hqt_core::protocol::messages::{Description, Report, ToCoordinator, ToExecutor};
use hqt_core::task::{Failure, Outcome, Resources, Usage};
use hqt_executor::node::state::{Action, Launch, NodeState};
use hqt_executor::placement::Placer;
use hqt_executor::topology::layout::{Gpu, Layout};
use hqt_executor::topology::share::Share;

use super::plan::{Behaviour, GIB, Plan, seconds};

const MAX_RUNNING: u32 = 1000;
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
const SYNC_TIME: Duration = Duration::from_millis(4);

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub cpus: u32,
    pub gpus: u32,
    pub memory: u64,
    /// When its allocation ends, as far as the scheduler is told.
    pub deadline: Option<Duration>,
    /// How long a message takes, in each direction.
    pub latency: Duration,
}

pub fn machine(cpus: u32) -> Machine {
    Machine {
        cpus,
        gpus: 0,
        memory: 16 * GIB,
        deadline: None,
        latency: Duration::from_millis(1),
    }
}

impl Machine {
    pub fn gpus(self, gpus: u32) -> Self {
        Self { gpus, ..self }
    }

    pub fn until(self, deadline: f64) -> Self {
        Self {
            deadline: Some(seconds(deadline)),
            ..self
        }
    }

    fn placer(&self) -> Placer {
        let layout = Layout {
            cores: (0..self.cpus).map(|cpu| vec![cpu]).collect(),
            ..Layout::default()
        };
        let gpu = |index: u32| Gpu {
            id: index.to_string(),
            location: None,
        };
        let share = Share {
            memory: self.memory,
            gpus: (0..self.gpus).map(gpu).collect(),
            ..Share::of_cpus(&layout, &layout.cpus())
        };
        Placer::new(&layout, &share)
    }
}

/// Messages on their way, in order.
struct Wire<T> {
    messages: VecDeque<(Duration, T)>,
}

impl<T> Wire<T> {
    fn new() -> Self {
        Self {
            messages: VecDeque::new(),
        }
    }

    fn next_arrival(&self) -> Option<Duration> {
        self.messages.front().map(|(arrival, _)| *arrival)
    }

    fn receive(&mut self, now: Duration) -> Option<T> {
        if self.next_arrival()? > now {
            return None;
        }
        self.messages.pop_front().map(|(_, message)| message)
    }
}

struct Process {
    launch: Launch,
    started: Duration,
    ends: Duration,
    outcome: Outcome,
}

pub struct VirtualNode {
    pub machine: Machine,
    pub epoch: u32,
    /// Every task that starts here fails.
    pub is_broken: bool,
    /// It does nothing at all.
    pub is_frozen: bool,
    /// It runs tasks, but stores no result.
    pub has_hung_disk: bool,
    pub disk: Vec<Report>,

    state: NodeState,
    inbox: Wire<ToExecutor>,
    outbox: Wire<ToCoordinator>,
    processes: Vec<Process>,
    unsynced: Vec<Report>,
    sync_at: Option<Duration>,
}

impl VirtualNode {
    pub fn new(machine: Machine, epoch: u32) -> Self {
        Self {
            machine,
            epoch,
            is_broken: false,
            is_frozen: false,
            has_hung_disk: false,
            disk: Vec::new(),
            state: NodeState::new(machine.placer(), MAX_RUNNING),
            inbox: Wire::new(),
            outbox: Wire::new(),
            processes: Vec::new(),
            unsynced: Vec::new(),
            sync_at: None,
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
        self.processes
            .iter()
            .map(|process| process.launch.queued.task.attempt.task)
    }

    pub fn free(&self) -> Resources {
        let needs = self
            .processes
            .iter()
            .map(|process| &process.launch.queued.profile.need);
        needs.fold(self.state.capacity(), Resources::minus)
    }

    pub fn send(&mut self, message: ToExecutor, now: Duration) {
        self.inbox
            .messages
            .push_back((now + self.machine.latency, message));
    }

    pub fn receive(&mut self, now: Duration) -> Option<ToCoordinator> {
        self.outbox.receive(now)
    }

    pub fn next_event(&self) -> Option<Duration> {
        if self.is_frozen {
            return self.outbox.next_arrival();
        }
        let mut events = vec![self.inbox.next_arrival(), self.outbox.next_arrival()];
        events.push(self.processes.iter().map(|process| process.ends).min());
        if !self.has_hung_disk {
            events.push(self.sync_at);
        }
        events.into_iter().flatten().min()
    }

    /// Does all that is due, and returns the tasks that it has started.
    pub fn step(&mut self, plan: &Plan, now: Duration) -> Vec<TaskId> {
        if self.is_frozen {
            return Vec::new();
        }
        while let Some(message) = self.inbox.receive(now) {
            self.obey(message, now);
        }
        self.reap(now);
        let started = self.launch(plan, now);
        self.sync(now);

        for message in self.state.take_messages() {
            self.outbox
                .messages
                .push_back((now + self.machine.latency, message));
        }
        started
    }

    /// Stores its last results, as an executor does in its grace period.
    pub fn flush(&mut self) {
        self.disk.append(&mut self.unsynced);
    }

    fn obey(&mut self, message: ToExecutor, now: Duration) {
        for action in self.state.receive(message) {
            let Action::Terminate(attempt, outcome) = action else {
                continue;
            };
            for process in &mut self.processes {
                if process.launch.queued.task.attempt == attempt {
                    process.ends = now;
                    process.outcome = outcome.clone();
                }
            }
        }
    }

    fn launch(&mut self, plan: &Plan, now: Duration) -> Vec<TaskId> {
        let mut started = Vec::new();
        while let Some(launch) = self.state.launch() {
            let task = launch.queued.task.attempt.task;
            let behaviour = if self.is_broken {
                Behaviour::ON_A_BROKEN_NODE
            } else {
                plan.behaviour(task)
            };
            let outcome = if behaviour.fails {
                Outcome::Failed(Failure::Exit(1))
            } else {
                Outcome::Succeeded
            };
            self.processes.push(Process {
                launch,
                started: now,
                ends: now + behaviour.duration,
                outcome,
            });
            started.push(task);
        }
        started
    }

    fn reap(&mut self, now: Duration) {
        let ended: Vec<Process> = self
            .processes
            .extract_if(.., |process| process.ends <= now)
            .collect();
        for Process {
            launch,
            started,
            outcome,
            ..
        } in ended
        {
            let is_urgent = launch.queued.awaited || outcome != Outcome::Succeeded;
            self.sync_by(now + if is_urgent { SYNC_TIME } else { SYNC_INTERVAL });

            self.unsynced.push(Report {
                attempt: launch.queued.task.attempt,
                outcome: outcome.clone(),
                unix_millis: started.as_millis() as u64,
                usage: Usage {
                    wall_micros: (now - started).as_micros() as u64,
                    ..Usage::default()
                },
                output_bytes: 0,
                stderr_tail: "".into(),
                has_value: false,
            });
            self.state.finish(launch, &outcome, now);
        }
    }

    fn sync_by(&mut self, moment: Duration) {
        self.sync_at = Some(self.sync_at.map_or(moment, |earlier| earlier.min(moment)));
    }

    fn sync(&mut self, now: Duration) {
        if !self.unsynced.is_empty() && self.state.should_store_now() {
            self.sync_by(now + SYNC_TIME);
        }
        if !self.has_hung_disk && self.sync_at.is_some_and(|moment| moment <= now) {
            self.sync_at = None;
            self.state.stored(self.unsynced.clone());
            self.flush();
        }
    }
}
