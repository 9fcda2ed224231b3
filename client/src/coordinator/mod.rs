//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Every decision about a run. The runtime calls [`Coordinator::turn`] with the time and with the
//! [`Input`](input::Input)s that have come, and carries out the [`Action`](action::Action)s that it
//! returns. An action that can block is answered by an input in a later turn. So no disk, terminal
//! or Slurm command holds up a decision, and the simulation can drive the very same code.
//!
//! | Part | Decides |
//! |---|---|
//! | `lifecycle` | when the run begins, and when and why it ends |
//! | `members` | which executors may be given tasks, and when a silent one is lost |
//! | `capacity` | when to submit a job, and when to give nodes back |
//! | `storage` | whether a node that cannot write pauses the run or is set aside |
//! | `disk_space`, `sync_gap` | how much and how often each node may write |
//! | `submissions` | how added tasks reach the catalog and the scheduler |
//! | `chronicle`, `job_table` | what `hqt api` and the look-alikes are told of added tasks |
//! | `commands` | how the scheduler's picks become messages |
//! | `values` | which node runs a step that is run once for all |
//! | `records` | when the journal and the summary are written |
//! | `shutdown`, `launcher` | the steps from the end of the work to the last record |

// What goes in and what comes out
pub mod beginning;
pub mod clock;
pub mod input;
pub mod settings;
pub mod usage;

pub mod ending;

pub mod status;

pub mod notice;

pub mod action;

pub mod turn;

// The parts
mod commands;
mod disk_space;
mod launcher;
mod records;
mod sync_gap;
mod values;

mod caller;

mod chronicle;

mod job_table;
mod members;
mod progress;
mod submissions;

mod capacity;
mod lifecycle;
mod storage;

mod shutdown;

// What works on several parts at once
mod effects;
mod overview;
mod requests;

#[cfg(test)]
mod simulation;

use std::time::Duration;

use hqt_core::ids::{self, NodeId};
use hqt_core::ledger::Phase;
use hqt_core::ledger::decision::Reason;
use hqt_core::protocol::messages::{Report, ToCoordinator, ToExecutor};
use hqt_core::task::{self, Interruption};
use nix::sys::signal::Signal;

use self::action::{Action, SlurmCall};
use self::beginning::Beginning;
use self::capacity::{Capacity, Demand};
use self::chronicle::Chronicle;
use self::clock::{Clock, Now};
use self::commands::Commands;
use self::disk_space::DiskSpace;
use self::effects::Effects;
use self::ending::{Ending, Eviction, Halt, NodeFaultKind, Refusal};
use self::input::{ErrorText, Input, LauncherEvent, SlurmAnswer};
use self::launcher::Launcher;
use self::lifecycle::{Lifecycle, Situation, Stage};
pub use self::members::OWN_LAUNCH;
use self::members::{Arrival, Member, Members, News, Provider};
use self::notice::Notice;
use self::overview::Overview;
use self::progress::Progress;
use self::records::Records;
use self::requests::Requests;
use self::settings::{RunFacts, RunSettings, Supply};
use self::shutdown::Shutdown;
use self::status::{Activity, Outcome, Status};
use self::storage::Storage;
use self::submissions::Submissions;
use self::sync_gap::SyncGap;
use self::turn::{Decisions, Turn};
use self::usage::UsageAccounts;
use self::values::Values;
use crate::scheduler::{Limits, Scheduler};

/// What takes time in proportion to the number of nodes is done this often, and after rare inputs.
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

pub struct Coordinator {
    epoch: u32,
    limits: Limits,
    quota_wait: Duration,
    clock: Clock,
    next_review: Duration,

    scheduler: Scheduler,
    lifecycle: Lifecycle,
    members: Members,
    capacity: Capacity,
    storage: Storage,
    disk_space: DiskSpace,
    sync_gap: SyncGap,
    submissions: Submissions,
    chronicle: Chronicle,
    commands: Commands,
    values: Values,
    records: Records,
    progress: Progress,
    usage: UsageAccounts,
    launcher: Launcher,
    shutdown: Option<Shutdown>,
}

impl Coordinator {
    pub fn new(
        mut scheduler: Scheduler,
        settings: &RunSettings,
        run: &RunFacts,
        supply: &Supply,
    ) -> Self {
        scheduler.set_sync_interval(settings.sync_interval);
        let mut members = Members::new(settings, run, supply);
        let mut groups = scheduler.workload().groups.iter();
        if settings.is_open || groups.any(|group| group.spec.time_needed().is_some()) {
            members.want_deadlines();
        }
        let chronicle = Chronicle::new(run.epoch, scheduler.workload());
        if settings.is_driven() {
            scheduler.cancel(&ids::everything(), &Reason::Cancelled);
        }
        let mut records = Records::default();
        // Executors and a later owner look in the summary for the way here.
        records.hurry();
        Self {
            epoch: run.epoch,
            limits: settings.limits.clone(),
            quota_wait: settings.quota_wait,
            clock: Clock::default(),
            next_review: Duration::ZERO,
            scheduler,
            lifecycle: Lifecycle::new(settings),
            members,
            capacity: Capacity::new(settings, supply),
            storage: Storage::new(settings, supply),
            disk_space: DiskSpace::new(run),
            sync_gap: SyncGap::new(settings),
            submissions: Submissions::default(),
            chronicle,
            commands: Commands::new(settings.max_output),
            values: Values::new(run.values.clone()),
            records,
            progress: Progress::default(),
            usage: UsageAccounts::default(),
            launcher: Launcher::new(supply),
            shutdown: None,
        }
    }

    /// Takes the inputs that have come, in their order, and decides what is to be done.
    pub fn turn(&mut self, now: Now, inputs: impl IntoIterator<Item = Input>) -> Decisions {
        let suspension = self.clock.advance(now.monotonic);
        let mut turn = Turn::new(self.clock.awake(), now.unix_millis);
        if let Some(length) = suspension {
            turn.notify(Notice::WasSuspended(length));
            self.members
                .note_own_suspension(length, &mut self.scheduler);
            self.next_review = turn.now();
        }
        let mut has_changed = false;
        for input in inputs {
            has_changed |= input.may_change_status();
            if !input.is_routine() {
                self.next_review = turn.now();
            }
            self.receive(input, &mut turn);
        }
        self.decide(&mut turn);

        if has_changed || turn.has_actions() {
            self.records.note_change();
            self.progress.note_change();
        }
        self.publish(&mut turn);
        turn.into_decisions()
    }

    #[cfg(test)]
    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    // Inputs

    fn receive(&mut self, input: Input, turn: &mut Turn) {
        match input {
            Input::Signal(signal) => self.on_signal(signal, turn),
            Input::Message(peer, ToCoordinator::Request { version, body }) => {
                let mut requests = Requests {
                    limits: &self.limits,
                    scheduler: &mut self.scheduler,
                    lifecycle: &mut self.lifecycle,
                    members: &mut self.members,
                    submissions: &mut self.submissions,
                    records: &mut self.records,
                    chronicle: &mut self.chronicle,
                    prospect: self.capacity.pool().and_then(|pool| pool.prospect()),
                };
                requests.receive(peer, &version, &body, turn);
            }
            Input::Message(peer, ToCoordinator::Hello(hello)) => {
                let scheduler = &mut self.scheduler;
                self.members
                    .greet(peer.node(), &hello, scheduler, &mut self.records, turn);
            }
            Input::Message(peer, message) => self.on_message(peer.node(), message, turn),
            Input::Closed(peer, closure) => {
                self.chronicle.forget_peer(peer);
                let tied = self.submissions.forget_peer(peer);
                if !tied.is_empty() {
                    self.scheduler.cancel(&tied, &Reason::Cancelled);
                }
                if self.members.get_mut(peer.node()).is_some() {
                    self.members
                        .closed(peer.node(), closure, &mut self.scheduler, turn);
                    self.next_review = turn.now();
                }
            }
            Input::Launcher(event) => self.on_launcher_event(event, turn),
            Input::Slurm(answer) => self.on_slurm_answer(answer, turn),
            Input::CommandsLoaded(Ok(blocks)) => {
                self.commands
                    .loaded(blocks, self.scheduler.workload(), turn);
            }
            Input::CommandsLoaded(Err(cause)) => {
                self.commands.load_failed();
                self.lifecycle.halt(Halt::CatalogUnreadable(cause));
            }
            Input::Committed(Ok(())) => {
                self.submissions.committed(
                    &mut self.scheduler,
                    &mut self.chronicle,
                    &mut self.records,
                );
                self.lifecycle.note_addition();
            }
            Input::Committed(Err(cause)) => self.submissions.commit_failed(&cause, turn),
            Input::Written(written) => {
                if self.members.await_listing(self.records.visible()) {
                    self.next_review = turn.now();
                }
                self.records.written(written, turn);
                self.values.hand_out(self.records.journalled(), turn);
            }
            Input::Salvaged(node, reports) => {
                if let Some(member) = self.members.get_mut(node) {
                    member.note_salvaged();
                    self.on_stored(node, &reports, turn);
                }
            }
            Input::QuotasProbed(headrooms) => {
                self.disk_space.probed(headrooms, turn);
                self.grant_allowances(turn);
            }
            Input::WriteTried(result) => self.storage.trial_ended(result, turn.now()),
            Input::OutputRedirected(result) => {
                self.members.output_redirected();
                if let Err(cause) = result {
                    self.lifecycle.refuse(Refusal::Output(cause));
                }
            }
            Input::Superseded(path) => {
                self.records.stop_writing();
                self.lifecycle.halt(Halt::Superseded(path));
            }
        }
    }

    fn on_signal(&mut self, signal: Signal, turn: &mut Turn) {
        turn.notify(Notice::Signalled(signal));
        if matches!(signal, Signal::SIGUSR1 | Signal::SIGUSR2) {
            return self
                .members
                .broadcast(&ToExecutor::Signal(signal as i32), turn);
        }
        if let Some(shutdown) = &mut self.shutdown {
            return shutdown.signalled();
        }
        match (signal, self.lifecycle.stage()) {
            // The engine has had it too, and would wait for jobs that never start.
            (Signal::SIGINT, Stage::Working) if !self.lifecycle.is_pack() => {
                turn.notify(Notice::DrainingOnInterrupt);
                self.lifecycle.drain(Halt::Interrupted, &mut self.scheduler);
                self.records.hurry();
            }
            (Signal::SIGINT, _) => self.lifecycle.halt(Halt::Interrupted),
            // Whoever has drained the run wants no next job of a chain to go on with it.
            (_, Stage::Draining(halt)) => self.lifecycle.halt(halt.clone()),
            _ => self
                .lifecycle
                .end(Ending::Evicted(Eviction::Signal(signal))),
        }
    }

    fn on_message(&mut self, node: NodeId, message: ToCoordinator, turn: &mut Turn) {
        let Some(member) = self.members.get_mut(node) else {
            return;
        };
        // What was on its way when the node was given up must not count.
        if !member.is_connected() {
            return;
        }
        member.hear(turn.now());
        match message {
            ToCoordinator::Hello(_) | ToCoordinator::Request { .. } => {}
            ToCoordinator::Ready(description) => member.set_ready(description),
            ToCoordinator::Unusable(cause) => {
                let fault = NodeFaultKind::Unusable(ErrorText(cause));
                member.reject(fault, &mut self.scheduler, turn);
            }
            ToCoordinator::Progress(progress) => {
                if !self.chronicle.added().is_empty() {
                    for &attempt in &progress.started {
                        self.chronicle
                            .note_start(node, attempt, &self.scheduler, turn);
                    }
                }
                self.scheduler.progress(node, &progress);
            }
            ToCoordinator::Stored(reports) => self.on_stored(node, &reports, turn),
            ToCoordinator::Returned(tasks) => self.scheduler.returned(node, &tasks),
            ToCoordinator::NeedsRoom { spool, bytes } => {
                self.disk_space.note_need(node, spool, bytes, turn);
            }
            ToCoordinator::Blocked { by, largest } => {
                match by {
                    Some(blockage) => self.storage.block(member, blockage, turn),
                    None => self.storage.unblock(member),
                }
                for (bytes, task) in largest {
                    self.storage.note_output(bytes, task);
                }
            }
            ToCoordinator::Orphaned => member.note_orphaned(&mut self.scheduler, turn),
            ToCoordinator::Leaving(signal) => member.note_signal(signal, &mut self.scheduler, turn),
            ToCoordinator::TasksEnded => member.note_tasks_ended(),
            ToCoordinator::Part(attempt, news) => self.scheduler.part_news(node, attempt, news),
            ToCoordinator::StepLimit => {
                self.lifecycle.drain(Halt::StepLimit, &mut self.scheduler);
                self.records.hurry();
            }
            ToCoordinator::NeedsValue(key) => self.values.ask(node, key, turn),
            ToCoordinator::WorkedOut(key, script) => {
                self.values
                    .worked_out(node, key, script, &mut self.records, turn);
            }
        }
    }

    fn on_stored(&mut self, node: NodeId, reports: &[Report], turn: &Turn) {
        let workload = self.scheduler.workload();
        for report in reports {
            if !self.chronicle.added().is_empty() {
                self.chronicle.note_report(node, report, &self.scheduler);
            }
            self.storage
                .note_output(report.output_bytes, report.attempt.task);
            if let Some(origin) = workload.origin_of(report.attempt.task) {
                let size = workload.groups[origin.group]
                    .spec
                    .size_of(origin.combination);
                let held = self.scheduler.held_by_team(report.attempt.task);
                self.usage
                    .add_attempt(&held.unwrap_or(size.total()), &report.usage);
                if size.shape.is_plain() && report.outcome == task::Outcome::Succeeded {
                    self.usage.add_success(&size.each, &report.usage);
                }
            }
        }
        let is_achievement = |Report { outcome, .. }: &Report| {
            Phase::of(outcome).has_ended()
                || *outcome == task::Outcome::Interrupted(Interruption::Saved)
        };
        if reports.iter().any(is_achievement) {
            self.members.note_achievement(node);
        }
        self.capacity.note_work(node);
        self.scheduler.stored(node, reports, turn.now());
    }

    fn on_launcher_event(&mut self, event: LauncherEvent, turn: &mut Turn) {
        let refusal = match event {
            LauncherEvent::RanksFailed {
                nodes,
                withheld_line,
            } => {
                if let Some(line) = withheld_line
                    && self.lifecycle.is_gathering()
                {
                    turn.notify(Notice::FromLauncher(line));
                }
                return self.members.ranks_exited(nodes);
            }
            LauncherEvent::StepCancelled => return self.members.note_step_cancelled(),
            LauncherEvent::CannotStart(cause) => {
                self.launcher.exited();
                Refusal::CannotLaunch(cause)
            }
            LauncherEvent::Exited => {
                self.launcher.exited();
                Refusal::LauncherEnded
            }
            LauncherEvent::Killed => {
                self.launcher.killed();
                Refusal::LauncherEnded
            }
        };
        // What the nodes have said in this turn is the better cause.
        self.review_members(turn);
        self.lifecycle.refuse(refusal);
    }

    fn on_slurm_answer(&mut self, answer: SlurmAnswer, turn: &mut Turn) {
        match answer {
            SlurmAnswer::Job(job, answer) => {
                self.members
                    .answered(job, &answer, &mut self.scheduler, turn);
            }
            SlurmAnswer::Pool(answer) => {
                if let Some(pool) = self.capacity.pool_mut() {
                    pool.answered(answer, &mut self.scheduler, turn);
                }
            }
            SlurmAnswer::Shrunk(result) => {
                if let Err(cause) = result {
                    turn.notify(Notice::NotShrunk(cause));
                }
            }
            SlurmAnswer::Cancelled(jobs, result) => {
                if let Err(cause) = result {
                    turn.notify(Notice::NotCancelled(jobs.clone(), cause));
                }
                if let Some(shutdown) = &mut self.shutdown {
                    shutdown.jobs_cancelled(&jobs, turn.now());
                }
            }
        }
    }

    // Decisions

    fn decide(&mut self, turn: &mut Turn) {
        let is_review = turn.now() >= self.next_review;
        if is_review {
            self.next_review = turn.now() + REVIEW_INTERVAL;
            // Whether a blocked node pauses the run depends on which others have been heard.
            if self.storage.is_any_node_blocked() {
                self.review_members(turn);
            }
            self.storage
                .review(&mut self.members, &mut self.scheduler, turn);
            self.review_members(turn);
        }
        turn.has_reached(self.next_review);

        if self.lifecycle.takes_tasks() {
            self.submissions.commit(&self.scheduler, turn);
        } else {
            self.submissions.refuse_queued(turn);
        }
        self.dispatch(turn);
        self.carry_out_effects(turn);
        if is_review && self.lifecycle.takes_tasks() {
            self.review_capacity(turn);
        }
        self.review_end(turn);
        self.submissions
            .tell_waiters(self.scheduler.ledger(), &mut self.records);
        self.chronicle
            .answer_followers(&self.scheduler, &mut self.records, turn);
        self.progress
            .announce_causes(&mut self.commands, &self.scheduler, turn);
    }

    fn review_members(&mut self, turn: &mut Turn) {
        for news in self
            .members
            .review(self.records.visible(), &mut self.scheduler, turn)
        {
            match news {
                News::Admitted(node) if self.storage.is_paused() => {
                    turn.send(node, ToExecutor::Pause(true));
                }
                News::Admitted(_) => {}
                News::Complete(arrival) => self.on_arrival(arrival, turn),
                News::MostNodesFailed(fault) => self.lifecycle.refuse(Refusal::Nodes(fault)),
                News::LeftOut(fault) if self.lifecycle.ending().is_none() => {
                    turn.notify(Notice::LeftOut(fault));
                }
                News::LeftOut(_) => {}
                News::Lost {
                    fault,
                    running,
                    delay,
                } => {
                    let goes_on =
                        self.capacity.pool().is_some() || self.members.is_anyone_staying();
                    self.lifecycle.note_fault(fault.clone());
                    turn.notify(Notice::Lost {
                        fault,
                        running,
                        delay,
                        goes_on,
                    });
                }
                News::Gone {
                    node,
                    capacity,
                    time,
                    unreported: (held, held_for),
                } => {
                    self.commands.forget_node(node);
                    self.values.forget_node(node, turn);
                    self.usage.add_node(&capacity, time);
                    self.usage.add_lost_attempts(&held, held_for);
                }
                News::PoolJobGone {
                    job,
                    has_achieved,
                    may_linger,
                } => {
                    if may_linger {
                        turn.ask_slurm(SlurmCall::Cancel(vec![job]));
                    }
                    match self.capacity.pool_mut() {
                        Some(pool) if has_achieved => pool.job_served(job, turn.now()),
                        Some(pool) => pool.job_failed(job, turn.now()),
                        None => {}
                    }
                }
            }
        }
    }

    fn on_arrival(&mut self, arrival: Arrival, turn: &mut Turn) {
        if let (Provider::Pool, Some(job), Some(pool)) =
            (arrival.provider, arrival.job, self.capacity.pool_mut())
        {
            pool.came_up(job, &arrival, &mut self.scheduler);
            if pool.has_only_broken_nodes(&arrival) {
                return capacity::turn_away(job, &mut self.members, &mut self.scheduler, turn);
            }
        }
        let is_awaited = arrival.provider == Provider::Launcher || self.capacity.pool().is_some();
        if !(self.lifecycle.is_gathering() && is_awaited) {
            return arrival.announce(turn);
        }
        self.lifecycle.begin(turn);
        let beginning = Beginning::of(&self.scheduler, &self.limits, self.lifecycle.is_open());
        let is_held_by_ulimit = beginning.is_held_by_ulimit;
        let leaves_gpus_unused = beginning.leaves_gpus_unused;
        turn.notify(Notice::Began(beginning));
        if leaves_gpus_unused {
            turn.notify(Notice::GpusUnused);
        }
        if is_held_by_ulimit {
            turn.notify(Notice::HeldByUlimit);
        }
        arrival.list(turn);
        self.grant_allowances(turn);
        self.records.hurry();
    }

    fn grant_allowances(&mut self, turn: &mut Turn) {
        // Allowances would pile up on the way to a node that is suspended for days.
        let heard = self
            .members
            .iter()
            .filter(|it| it.is_working() && !it.is_silent());
        let nodes: Vec<NodeId> = heard.map(Member::node).collect();
        self.disk_space.grant_allowances(&nodes, turn);
        self.sync_gap.adjust(&nodes, &mut self.scheduler, turn);
    }

    fn dispatch(&mut self, turn: &mut Turn) {
        match self.lifecycle.stage() {
            Stage::Gathering | Stage::Ending(_) => return,
            Stage::Draining(_) => {}
            Stage::Working => {
                let prospect = self.capacity.pool().and_then(|pool| pool.prospect());
                // A node that is yet to come may be the one that a task fits.
                if self.members.are_settled() {
                    self.scheduler.fail_unfit(turn.now(), prospect);
                }
                if self.is_dispatch_held_up() {
                    return;
                }
            }
        }
        self.scheduler.dispatch(turn.now());
        if let Some(deadline) = self.scheduler.next_deadline() {
            turn.has_reached(deadline);
        }
    }

    /// Whether a disk keeps tasks from being handed out.
    fn is_held_up(&self) -> bool {
        self.storage.is_paused() || self.records.is_backlogged()
    }

    /// A read of the catalog holds it up too: while picks wait for their commands, more would only
    /// be recalled as overdue.
    fn is_dispatch_held_up(&self) -> bool {
        self.is_held_up() || self.commands.has_unsent()
    }

    fn carry_out_effects(&mut self, turn: &mut Turn) {
        let mut effects = Effects {
            epoch: self.epoch,
            members: &self.members,
            scheduler: &mut self.scheduler,
            commands: &mut self.commands,
            lifecycle: &mut self.lifecycle,
            progress: &mut self.progress,
            submissions: &mut self.submissions,
            chronicle: &mut self.chronicle,
        };
        effects.carry_out_all(turn);
    }

    fn review_capacity(&mut self, turn: &mut Turn) {
        let demand = Demand {
            is_held_up: self.is_dispatch_held_up(),
            is_paused: self.storage.is_paused(),
            is_open: self.lifecycle.is_open() || self.submissions.is_busy(),
        };
        let halt = self
            .capacity
            .review(demand, &mut self.members, &mut self.scheduler, turn);
        if let Some(halt) = halt {
            self.lifecycle.halt(halt);
        }
    }

    fn review_end(&mut self, turn: &mut Turn) {
        if self.shutdown.is_some() {
            return;
        }
        if let Some(halt) = self.storage.watch_pause(&self.disk_space, turn) {
            self.lifecycle.halt(halt);
        }
        if let Some(halt) = self
            .records
            .watch_failure(&self.scheduler, self.quota_wait, turn)
        {
            self.lifecycle.halt(halt);
        }
        let is_busy = self.scheduler.is_busy();
        let situation = Situation {
            has_tasks_left: self.scheduler.ledger().counts().left() > 0,
            is_busy,
            is_adding: self.submissions.is_busy(),
            is_held_up: self.is_held_up(),
            is_any_node_blocked: self.storage.is_any_node_blocked(),
            has_pool: self.capacity.pool().is_some(),
            expects_nodes: self
                .capacity
                .pool()
                .is_some_and(|pool| is_busy || !pool.is_spent(&self.scheduler)),
        };
        self.lifecycle.review(situation, &self.members, turn);
        let Some(ending) = self.lifecycle.ending() else {
            return;
        };

        let status = ending.exit_status(&self.scheduler.ledger().counts());
        self.shutdown = Some(match self.lifecycle.started_millis() {
            Some(_) => Shutdown::after_work(),
            None => Shutdown::before_work(&self.members),
        });
        self.submissions.refuse_queued(turn);
        self.scheduler.drain();
        self.carry_out_effects(turn);
        self.members.dismiss_all(status, &mut self.scheduler, turn);
        self.review_members(turn);
        self.carry_out_effects(turn);
    }

    // What is written and shown

    fn publish(&mut self, turn: &mut Turn) {
        self.records.add(turn.take_entries());
        if self.lifecycle.started_millis().is_some() && self.shutdown.is_none() {
            self.progress
                .show_if_due(&self.scheduler, self.storage.is_paused(), turn);
        }
        let Some(shutdown) = &mut self.shutdown else {
            return self.write_if_due(turn);
        };
        if shutdown.advance(
            &self.members,
            self.capacity.pool(),
            &mut self.launcher,
            turn,
        ) {
            self.record_end(turn);
        } else {
            self.write_if_due(turn);
        }
    }

    fn write_if_due(&mut self, turn: &mut Turn) {
        if self.records.is_due(turn) {
            let status = self.status(None, turn);
            self.records.write(status, turn);
        }
    }

    /// Writes the last record once the disk has done all else, and exits once that is written.
    fn record_end(&mut self, turn: &mut Turn) {
        let Some(ending) = self.lifecycle.ending().cloned() else {
            return;
        };
        let rolls_back = matches!(ending, Ending::Refused(_)) && !self.lifecycle.has_changed_run();
        let outcome = Outcome {
            exit_status: self
                .lifecycle
                .exit_status(&ending, &self.scheduler.ledger().counts()),
            command_status: self.lifecycle.command_status(),
            ending,
            rolls_back,
            usage: self.usage.report(),
            unix_millis: turn.unix_millis(),
        };
        let status = self.status(Some(outcome), turn);
        let is_abandoned = self.shutdown.as_ref().is_some_and(Shutdown::is_abandoned);
        let is_reading = self.commands.is_loading();
        let is_writing = self.records.is_writing() || self.submissions.is_busy();
        if is_abandoned || (self.records.is_closed() && !self.records.is_writing()) {
            return turn.act(Action::Exit(Box::new(status)));
        }
        if is_reading || is_writing {
            return;
        }
        self.submissions.tell_waiters_of_stop(&mut self.records);
        self.records.write_last(status, turn);
    }

    /// With an `outcome`, this is the last status.
    fn status(&mut self, outcome: Option<Outcome>, turn: &mut Turn) -> Status {
        let overview = Overview {
            epoch: self.epoch,
            scheduler: &self.scheduler,
            lifecycle: &self.lifecycle,
            members: &self.members,
            capacity: &self.capacity,
            storage: &self.storage,
            disk_space: &self.disk_space,
            records: &self.records,
            usage: &self.usage,
        };
        let activity = match outcome {
            Some(outcome) => Activity::Ended(outcome),
            None => overview.activity(),
        };
        overview.status(activity, &mut self.commands, turn)
    }
}
