//! An executor without processes, files or sockets, around the real [`NodeState`] and [`Lease`].

use std::io;
use std::time::Duration;

use fastrand::Rng;
use hqt_core::ids::TaskId;
use hqt_core::protocol::messages::{
    Description, Hello, Progress, Report, Settings, ToCoordinator, ToExecutor,
};
use hqt_core::storage::blockage::{Blockage, BlockageKind};
use hqt_core::storage::headroom::Unit;
use hqt_core::task::{Attempt, Outcome, Resources, Task};
use hqt_executor::node::lease::{Delivery, Lease};
use hqt_executor::node::stall;
use hqt_executor::node::state::{Action, BlockageSource, NodeState, Permit, StopCause};
use hqt_executor::placement::Placer;
use hqt_executor::topology::layout::{Gpu, Layout, MemoryNode};
use hqt_executor::topology::share::Share;

use super::disk::{Disk, StoredResult, run_dir};
use super::link::{Link, Packet};
use super::process::Process;
use super::script::Script;
use super::time::{Spell, TICK, millis, seconds};
use crate::coordinator::input::{Closure, ErrorText};
use hqt_core::protocol::parts::PartOrder;

const MAX_RUNNING: u32 = 100;
const HEARTBEAT: Duration = seconds(1);
const RETRY_WRITE: Duration = millis(500);
/// How long an executor that is stopping waits for a disk that hangs.
const LAST_WRITE: Duration = seconds(20);
const PAGE_BYTES: u64 = 4096;

/// What is wrong with a node.
#[derive(Default)]
pub struct Ailments {
    /// Every task fails here.
    pub is_broken: bool,
    /// The executor says so instead of becoming ready.
    pub is_unusable: bool,
    /// The executor exits before it has said a word.
    pub cannot_start: bool,
    /// Nothing on the node runs.
    pub hang: Spell,
    /// The same, but by Slurm's doing.
    pub suspension: Spell,
    pub write_fault: Spell,
    pub write_fault_kind: Option<BlockageKind>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Booting,
    Greeted,
    Probing,
    Working,
    /// Its tasks have ended, and it stores its last results.
    Storing {
        since: Duration,
    },
    Exited,
}

/// What a node has done in a tick.
pub enum Deed {
    Started(Task),
    Ended(TaskId, Outcome),
}

/// What a node works with in a tick.
pub struct Surroundings<'a> {
    pub now: Duration,
    pub random: &'a mut Rng,
    pub disk: &'a mut Disk,
    pub script: &'a Script,
    pub deeds: &'a mut Vec<Deed>,
}

pub struct VirtualNode {
    pub hello: Hello,
    /// Of the coordinator that it was started for.
    pub epoch: u32,
    pub link: Link,
    pub ailments: Ailments,
    /// How long it takes to start, and then to look at its node.
    pub boot_time: Duration,
    pub probe_time: Duration,
    /// When it last started or ended a task, on the world's clock.
    pub last_change: Duration,
    /// When it became ready, on the world's clock.
    pub started_at: Duration,

    /// When Slurm last reached it.
    pub last_ping: Duration,

    is_down: bool,
    stage: Stage,
    /// Stands still while the node does.
    clock: Duration,
    welcomed_at: Duration,
    last_sent: Duration,
    settings: Option<Box<Settings>>,
    lease: Option<Lease>,
    state: NodeState,
    processes: Vec<Process>,
    unstored: Vec<Report>,
    next_write: Duration,
    hung_since: Option<Duration>,
}

impl VirtualNode {
    pub fn new(hello: Hello, capacity: Resources, epoch: u32) -> Self {
        let cores = 0..capacity.cpus as usize;
        let layout = Layout {
            cores: (0..capacity.cpus).map(|cpu| vec![cpu]).collect(),
            memory: vec![MemoryNode {
                id: 0,
                bytes: capacity.memory,
                cores,
            }],
            ..Layout::default()
        };
        let mut share = Share::of_cpus(&layout, &layout.cpus());
        for index in 0..capacity.gpus.devices() {
            share.gpus.push(Gpu {
                id: index.to_string(),
                location: None,
            });
        }
        Self {
            hello,
            epoch,
            link: Link::default(),
            ailments: Ailments::default(),
            boot_time: TICK,
            probe_time: TICK,
            last_change: Duration::ZERO,
            started_at: Duration::ZERO,
            last_ping: Duration::ZERO,
            is_down: false,
            stage: Stage::Booting,
            clock: Duration::ZERO,
            welcomed_at: Duration::ZERO,
            last_sent: Duration::ZERO,
            settings: None,
            lease: None,
            state: NodeState::new(Placer::new(&layout, &share), MAX_RUNNING),
            processes: Vec::new(),
            unstored: Vec::new(),
            next_write: Duration::ZERO,
            hung_since: None,
        }
    }

    pub fn name(&self) -> &str {
        &self.hello.node
    }

    pub fn capacity(&self) -> Resources {
        self.state.capacity()
    }

    pub fn free(&self) -> Resources {
        let mut free = self.capacity();
        for process in &self.processes {
            free = free.minus(&process.profile().local_need());
        }
        free
    }

    pub fn processes(&self) -> &[Process] {
        &self.processes
    }

    /// The number of its results file, once it has been told.
    pub fn file(&self) -> Option<u32> {
        let path = self.settings.as_ref()?.files[0].to_string();
        path.rsplit('.').next()?.parse().ok()
    }

    pub fn has_greeted(&self) -> bool {
        self.stage != Stage::Booting && !self.ailments.cannot_start
    }

    pub fn is_working(&self) -> bool {
        self.stage == Stage::Working && !self.state.is_stopping()
    }

    pub fn has_exited(&self) -> bool {
        self.stage == Stage::Exited
    }

    pub fn stands_still(&self, now: Duration) -> bool {
        self.ailments.hang.holds(now) || self.ailments.suspension.holds(now)
    }

    /// Whether Slurm can see it and signal it.
    pub fn is_reachable(&self, now: Duration) -> bool {
        !self.ailments.hang.holds(now) && !self.link.cut.holds(now)
    }

    /// Slurm has given it up, and whatever ran on it is gone.
    pub fn set_down(&mut self, now: Duration, random: &mut Rng) {
        self.is_down = true;
        self.kill(now, random);
    }

    /// Whether Slurm knows that its executor has ended.
    pub fn is_seen_gone(&self, now: Duration) -> bool {
        self.is_down || (self.has_exited() && self.is_reachable(now))
    }

    /// Whether it has been heard, and able to write, all through the last `period`.
    pub fn has_been_sound_for(&self, period: Duration, now: Duration) -> bool {
        let Ailments {
            hang,
            suspension,
            write_fault,
            ..
        } = &self.ailments;
        let spells = [hang, suspension, write_fault, &self.link.cut];
        self.is_working()
            && now >= self.started_at + period
            && !spells.iter().any(|spell| spell.held_within(period, now))
    }

    /// Slurm ends the job.
    pub fn terminate(&mut self, now: Duration, random: &mut Rng) {
        match self.stage {
            Stage::Working => {
                let actions = self.state.stop(StopCause::Signal(15));
                self.carry_out(actions, random);
            }
            Stage::Storing { .. } | Stage::Exited => {}
            _ => self.exit(Closure::Orderly, now, random),
        }
    }

    /// All its processes die at once, and its kernel resets the connection.
    pub fn kill(&mut self, now: Duration, random: &mut Rng) {
        if !self.has_exited() {
            self.processes.clear();
            self.exit(
                Closure::Broken(ErrorText::of("Connection reset by peer")),
                now,
                random,
            );
        }
    }

    fn exit(&mut self, closure: Closure, now: Duration, random: &mut Rng) {
        if self.has_greeted() {
            self.link
                .to_coordinator
                .send(Packet::End(closure), now, random);
        }
        self.stage = Stage::Exited;
    }

    pub fn tick(&mut self, around: &mut Surroundings) {
        if self.has_exited() || self.stands_still(around.now) {
            return;
        }
        self.clock += TICK;
        if self.stage == Stage::Booting {
            return self.boot(around);
        }
        while let Some(packet) = self.link.receive_at_node(around.now) {
            self.receive(packet, around);
        }
        self.watch_lease(around);
        if self.stage == Stage::Probing && self.clock >= self.welcomed_at + self.probe_time {
            self.describe(around);
        }
        if self.stage == Stage::Working {
            self.run_tasks(around);
        }
        if matches!(self.stage, Stage::Working | Stage::Storing { .. }) {
            self.store(around);
        }
        if !self.has_exited() {
            self.report(around);
        }
        if let Stage::Storing { since } = self.stage
            && (self.unstored.is_empty() || self.clock >= since + LAST_WRITE)
        {
            self.exit(Closure::Orderly, around.now, around.random);
        }
    }

    fn boot(&mut self, around: &mut Surroundings) {
        if self.clock < self.boot_time {
            return;
        }
        if self.ailments.cannot_start || self.link.is_closed {
            self.stage = Stage::Exited;
            return;
        }
        self.stage = Stage::Greeted;
        self.send(ToCoordinator::Hello(self.hello.clone()), around);
    }

    fn describe(&mut self, around: &mut Surroundings) {
        if self.ailments.is_unusable {
            self.stage = Stage::Greeted;
            return self.send(ToCoordinator::Unusable("it has no CPU".to_owned()), around);
        }
        self.stage = Stage::Working;
        self.started_at = around.now;
        self.last_change = around.now;
        let description = Description {
            capacity: self.capacity(),
            max_running: MAX_RUNNING,
            notes: Vec::new(),
        };
        self.send(ToCoordinator::Ready(description), around);
    }

    fn receive(&mut self, packet: Packet<ToExecutor>, around: &mut Surroundings) {
        match (packet, self.stage) {
            (_, Stage::Exited) => {}
            (Packet::End(_), _) => self.lose_coordinator(around),
            (Packet::Message(ToExecutor::Welcome(settings)), _) => {
                self.stage = Stage::Probing;
                self.welcomed_at = self.clock;
                self.lease = settings.lease.map(|length| Lease::new(length, self.clock));
                self.settings = Some(settings);
            }
            (Packet::Message(message), Stage::Working | Stage::Storing { .. }) => {
                let actions = self.state.receive(message);
                self.carry_out(actions, around.random);
            }
            (Packet::Message(ToExecutor::Finish(_) | ToExecutor::Refused(_)), _) => {
                self.exit(Closure::Orderly, around.now, around.random);
            }
            (Packet::Message(message), stage) => panic!("{message:?} came while {stage:?}"),
        }
    }

    fn watch_lease(&mut self, around: &mut Surroundings) {
        let Some(lease) = &mut self.lease else {
            return;
        };
        // Only a heartbeat that goes unanswered shows that the link is cut.
        let has_sent = self.last_sent + TICK >= self.clock;
        let is_cut = self.link.cut.holds(around.now);
        if has_sent || !is_cut {
            let delivery = Delivery {
                acknowledged_bytes: 0,
                awaits_answer: is_cut,
            };
            lease.observe(self.clock, delivery);
        }
        if lease.has_lapsed(self.clock) {
            self.lose_coordinator(around);
        }
    }

    fn lose_coordinator(&mut self, around: &mut Surroundings) {
        match self.stage {
            Stage::Working => {
                let actions = self.state.stop(StopCause::CoordinatorLost);
                self.carry_out(actions, around.random);
            }
            Stage::Storing { .. } | Stage::Exited => {}
            _ => self.exit(Closure::Orderly, around.now, around.random),
        }
    }

    fn carry_out(&mut self, actions: Vec<Action>, random: &mut Rng) {
        for action in actions {
            let (attempt, outcome) = match action {
                Action::Terminate(attempt, outcome) => (attempt, Some(outcome)),
                Action::Order(attempt, PartOrder::End) => (attempt, None),
                Action::Order(attempt, order) => {
                    self.process(attempt).obey(order);
                    continue;
                }
                Action::Signal(..) => continue,
            };
            // Some tasks ignore TERM, and take all of the grace period.
            let grace = self.settings.as_ref().unwrap().grace;
            let last_moment = self.clock + if random.bool() { grace } else { TICK };
            self.process(attempt).terminate(outcome, last_moment);
        }
    }

    fn process(&mut self, attempt: Attempt) -> &mut Process {
        let mut processes = self.processes.iter_mut();
        processes.find(|it| it.task().attempt == attempt).unwrap()
    }

    fn run_tasks(&mut self, around: &mut Surroundings) {
        for process in &mut self.processes {
            process.end_part_if_due(self.clock, &mut self.state);
        }
        while let Some(index) = self.processes.iter().position(|it| it.is_over(self.clock)) {
            let process = self.processes.swap_remove(index);
            self.last_change = around.now;
            if process.is_awaited() {
                self.next_write = self.clock;
            }
            if let Some(report) = process.finish(self.clock, &mut self.state) {
                around
                    .deeds
                    .push(Deed::Ended(report.attempt.task, report.outcome.clone()));
                self.unstored.push(report);
            }
        }
        while let Some(launch) = self.state.launch() {
            self.last_change = around.now;
            self.processes.push(Process::new(launch, &mut self.state));
        }
        for process in self.processes.iter_mut().filter(|it| it.may_begin()) {
            let script = around.script.task(process.task().attempt.task);
            process.begin(script, self.ailments.is_broken, self.clock);
            if !process.profile().is_follower() {
                around.deeds.push(Deed::Started(process.task().clone()));
            }
        }
        if self.state.is_stopping() && self.processes.is_empty() {
            self.state.tasks_ended();
            self.stage = Stage::Storing { since: self.clock };
            self.next_write = self.clock;
        }
    }

    /// What becomes of a write now, if it does not succeed.
    fn write_trouble(&self, around: &Surroundings) -> Option<BlockageKind> {
        if around.disk.stall.holds(around.now) {
            Some(BlockageKind::Stalled)
        } else if self.ailments.write_fault.holds(around.now) {
            self.ailments.write_fault_kind
        } else if around.disk.full.holds(around.now) {
            Some(BlockageKind::Full)
        } else {
            None
        }
    }

    fn store(&mut self, around: &mut Surroundings) {
        let is_early = self.state.should_store_now() && self.state.blockage().is_none();
        let is_due = self.clock >= self.next_write || is_early || self.hung_since.is_some();
        if self.unstored.is_empty() || !is_due {
            return;
        }
        let settings = self.settings.as_ref().unwrap();
        let trouble = self.write_trouble(around);
        if trouble == Some(BlockageKind::Stalled) {
            let timeout = stall::timeout(settings.lease);
            if self.clock >= *self.hung_since.get_or_insert(self.clock) + timeout {
                let blockage = Blockage::stalled(run_dir(), timeout);
                self.state
                    .set_blockage(BlockageSource::HungCall, Some(blockage));
            }
            return;
        }
        self.hung_since = None;
        self.state.set_blockage(BlockageSource::HungCall, None);

        let failed =
            |kind: io::ErrorKind| Blockage::from_error(run_dir(), Unit::Bytes, &kind.into());
        let blockage = match (
            self.state.permit_write(0, &[PAGE_BYTES], self.clock),
            trouble,
        ) {
            (Permit::Wait, _) => return,
            (Permit::Refused, _) => Some(Blockage::at_margin(run_dir())),
            (_, Some(BlockageKind::Full)) => Some(failed(io::ErrorKind::StorageFull)),
            (_, Some(_)) => Some(failed(io::ErrorKind::StaleNetworkFileHandle)),
            (_, None) => None,
        };
        if blockage.is_some() {
            self.state.set_blockage(BlockageSource::Spools, blockage);
            self.next_write = self.clock + RETRY_WRITE;
            if self.stage != Stage::Working {
                self.unstored.clear();
            }
            return;
        }

        self.next_write = self.clock + settings.sync_interval;
        let file = self.file().unwrap();
        for report in &self.unstored {
            around.disk.results.push(StoredResult {
                epoch: self.epoch,
                file,
                report: report.clone(),
            });
        }
        self.state.spend(0, PAGE_BYTES);
        self.state.set_blockage(BlockageSource::Spools, None);
        self.state.stored(std::mem::take(&mut self.unstored));
    }

    fn report(&mut self, around: &mut Surroundings) {
        for message in self.state.take_messages() {
            self.send(message, around);
        }
        if self.clock >= self.last_sent + HEARTBEAT {
            let progress = match self.stage {
                Stage::Working => self.state.take_progress(),
                _ => Progress::default(),
            };
            self.send(ToCoordinator::Progress(progress), around);
        }
    }

    fn send(&mut self, message: ToCoordinator, around: &mut Surroundings) {
        self.last_sent = self.clock;
        self.link
            .to_coordinator
            .send(Packet::Message(message), around.now, around.random);
    }
}
