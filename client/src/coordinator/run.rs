//! Hands each input to the part that it concerns, and lets the parts decide in a fixed order.

use std::ops::Range;
use std::time::Duration;

use hqt_core::api::error::ApiError;
use hqt_core::api::request::{Reply, Request, RequestId, Response, other_version};
use hqt_core::api::validation;
use hqt_core::ids::{IdSet, NodeId, TaskId};
use hqt_core::ledger::decision::Reason;
use hqt_core::protocol::messages::{Report, ToCoordinator, ToExecutor, VERSION};
use hqt_core::rundir::journal::Entry;
use hqt_core::task::Outcome;
use nix::sys::signal::Signal;

use super::action::{Action, SlurmCall};
use super::beginning::Beginning;
use super::capacity::{Capacity, Demand};
use super::clock::{Clock, Now};
use super::commands::Commands;
use super::disk_space::DiskSpace;
use super::ending::{Ending, Eviction, Halt, NodeFaultKind, Refusal};
use super::input::{Cause, Input, LauncherEvent, PeerId, SlurmAnswer};
use super::launcher::Launcher;
use super::lifecycle::{Lifecycle, Situation, Stage};
use super::members::{Arrival, Member, Members, News, Provider};
use super::notice::Notice;
use super::progress::Progress;
use super::records::Records;
use super::settings::{RunFacts, RunSettings, Supply};
use super::shutdown::Shutdown;
use super::status::{self, Activity, NodeStatus, Status};
use super::storage::Storage;
use super::submissions::{Caller, Submissions};
use super::turn::{Decisions, Turn};
use super::usage::UsageAccounts;
use crate::scheduler::{Effect, Limits, Scheduler};

/// What takes time in proportion to the number of nodes is done this often, and after rare inputs.
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);
/// After tasks have been taken back that had never been sent.
const REDISPATCH_DELAY: Duration = Duration::from_millis(1);

pub struct Coordinator {
    epoch: u32,
    limits: Limits,
    clock: Clock,
    next_review: Duration,

    scheduler: Scheduler,
    lifecycle: Lifecycle,
    members: Members,
    capacity: Capacity,
    storage: Storage,
    disk_space: DiskSpace,
    submissions: Submissions,
    commands: Commands,
    records: Records,
    progress: Progress,
    usage: UsageAccounts,
    launcher: Launcher,
    shutdown: Option<Shutdown>,
}

impl Coordinator {
    pub fn new(
        scheduler: Scheduler,
        settings: &RunSettings,
        run: &RunFacts,
        supply: &Supply,
    ) -> Self {
        let mut members = Members::new(settings, run, supply);
        let mut groups = scheduler.workload().groups.iter();
        if settings.is_open || groups.any(|group| group.spec.time_request.is_some()) {
            members.want_deadlines();
        }
        let mut records = Records::default();
        // Executors and a later owner look in the summary for the way here.
        records.hurry();
        Self {
            epoch: run.epoch,
            limits: settings.limits.clone(),
            clock: Clock::default(),
            next_review: Duration::ZERO,
            scheduler,
            lifecycle: Lifecycle::new(settings),
            members,
            capacity: Capacity::new(settings, supply),
            storage: Storage::new(settings, supply),
            disk_space: DiskSpace::new(run),
            submissions: Submissions::default(),
            commands: Commands::new(settings.max_output),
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
            self.members.mistrust_deadlines();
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
                self.on_request(peer, &version, &body, turn);
            }
            Input::Message(peer, ToCoordinator::Hello(hello)) => {
                let scheduler = &mut self.scheduler;
                self.members
                    .greet(peer.node(), &hello, scheduler, &mut self.records, turn);
            }
            Input::Message(peer, message) => self.on_message(peer.node(), message, turn),
            Input::Closed(peer, closure) => {
                self.submissions.forget_peer(peer);
                self.members
                    .closed(peer.node(), closure, &mut self.scheduler, turn);
            }
            Input::Launcher(event) => self.on_launcher_event(event, turn),
            Input::Slurm(answer) => self.on_slurm_answer(answer, turn),
            Input::CommandsLoaded(Ok(block)) => {
                self.commands.loaded(block, self.scheduler.workload(), turn);
            }
            Input::CommandsLoaded(Err(cause)) => {
                self.commands.load_failed();
                self.lifecycle.halt(Halt::CatalogUnreadable(cause));
            }
            Input::Committed(Ok(())) => {
                self.submissions
                    .committed(&mut self.scheduler, &mut self.records);
                self.lifecycle.note_addition();
            }
            Input::Committed(Err(cause)) => self.submissions.commit_failed(&cause, turn),
            Input::Written(result) => self.records.written(result, turn),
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
            Input::WriteTried(Ok(())) => self.storage.trial_succeeded(turn.now()),
            Input::WriteTried(Err(_)) => self.storage.trial_failed(turn.now()),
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
            (Signal::SIGINT, Stage::Working) => {
                turn.notify(Notice::DrainingOnInterrupt);
                self.drain(Halt::Interrupted);
            }
            (Signal::SIGINT, _) => self.lifecycle.halt(Halt::Interrupted),
            _ => self
                .lifecycle
                .end(Ending::Evicted(Eviction::Signal(signal))),
        }
    }

    fn drain(&mut self, halt: Halt) {
        if self.lifecycle.takes_tasks() {
            self.lifecycle.drain(halt);
            self.scheduler.drain();
            self.records.hurry();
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
                let fault = NodeFaultKind::Unusable(Cause(cause));
                member.reject(fault, &mut self.scheduler, turn);
            }
            ToCoordinator::Progress(progress) => self.scheduler.progress(node, &progress),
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
            ToCoordinator::Leaving(signal) => member.note_signal(signal, &mut self.scheduler, turn),
            ToCoordinator::TasksEnded => member.note_tasks_ended(),
        }
    }

    fn on_stored(&mut self, node: NodeId, reports: &[Report], turn: &Turn) {
        let workload = self.scheduler.workload();
        for report in reports {
            self.storage
                .note_output(report.output_bytes, report.attempt.task);
            if let Some(origin) = workload.origin_of(report.attempt.task) {
                let need = &workload.groups[origin.group].spec.profile.need;
                self.usage.add_attempt(need, &report.usage, &report.outcome);
            }
        }
        let has_ended = |report: &Report| !matches!(report.outcome, Outcome::Interrupted(_));
        if reports.iter().any(has_ended) {
            self.members.note_achievement(node);
        }
        self.capacity.note_work(node);
        self.scheduler.stored(node, reports, turn.now());
    }

    fn on_request(&mut self, peer: PeerId, version: &str, body: &[u8], turn: &mut Turn) {
        if version != VERSION {
            let response = Response::OtherVersion(other_version("this is", version));
            return turn.act(Action::Respond(peer, response));
        }
        let mut caller = Caller {
            peer,
            request: RequestId::default(),
        };
        let served = validation::decode(body).and_then(|call| {
            caller.request = call.id;
            self.serve(caller, call.request, body.len(), turn)
        });
        if let Err(error) = served {
            caller.refuse(error, turn);
        }
    }

    fn serve(
        &mut self,
        caller: Caller,
        request: Request,
        bytes: usize,
        turn: &mut Turn,
    ) -> Result<(), ApiError> {
        let reply = match request {
            Request::Ping => {
                caller.reply(Reply::Done, turn);
                return Ok(());
            }
            Request::Add(_) if !self.lifecycle.takes_tasks() => return Err(ApiError::RunIsEnding),
            _ if self.records.is_closed() => return Err(ApiError::RunHasEnded),
            _ if self.records.is_swamped() => return Err(ApiError::Busy),
            Request::Add(addition) => {
                let mut specs = addition.submission.specs.iter();
                if specs.any(|spec| spec.time_request.is_some()) {
                    self.members.want_deadlines();
                }
                return self
                    .submissions
                    .receive(caller, addition, bytes, &self.limits);
            }
            Request::Cancel(tasks) => self.cancel(tasks, turn),
            Request::Drain => {
                turn.notify(Notice::DrainRequested);
                self.drain(Halt::Drained);
                Reply::Done
            }
            Request::Close => {
                turn.notify(Notice::Closed);
                self.lifecycle.close();
                Reply::Done
            }
        };
        caller.reply_when_written(reply, &mut self.records);
        Ok(())
    }

    fn cancel(&mut self, tasks: Vec<Range<TaskId>>, turn: &mut Turn) -> Reply {
        let tasks: IdSet = tasks
            .into_iter()
            .filter(|range| !range.is_empty())
            .collect();
        let tasks_left = self.scheduler.ledger().counts().left();
        let count = self.scheduler.cancel(&tasks, &Reason::Cancelled);
        self.lifecycle.note_cancellation();
        if count == tasks_left {
            self.lifecycle.note_all_cancelled();
        }
        turn.notify(Notice::Cancelled(count));
        Reply::Cancelled {
            count,
            is_recorded: true,
        }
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
                    pool.answered(answer, turn);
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
        self.progress
            .announce_causes(&mut self.commands, &self.scheduler, turn);
    }

    fn review_members(&mut self, turn: &mut Turn) {
        for news in self
            .members
            .review(self.records.done(), &mut self.scheduler, turn)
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
                } => {
                    self.commands.forget_node(node);
                    self.usage.add_node(&capacity, time);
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
            pool.came_up(job, &arrival);
        }
        let is_awaited = arrival.provider == Provider::Launcher || self.capacity.pool().is_some();
        if !(self.lifecycle.is_gathering() && is_awaited) {
            return arrival.announce(turn);
        }
        self.lifecycle.begin(turn);
        let beginning = Beginning::of(&self.scheduler, &self.limits, self.lifecycle.is_open());
        let is_held_by_ulimit = beginning.is_held_by_ulimit;
        turn.notify(Notice::Began(beginning));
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
    }

    fn dispatch(&mut self, turn: &mut Turn) {
        match self.lifecycle.stage() {
            Stage::Gathering | Stage::Ending(_) => return,
            Stage::Draining(_) => {}
            Stage::Working => {
                let prospect = self.capacity.pool().and_then(|pool| pool.prospect());
                // A node that is yet to come may be the one that a task fits.
                if self.members.are_complete() {
                    self.scheduler.fail_unfit(turn.now(), prospect);
                }
                if self.is_held_up() {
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

    fn carry_out_effects(&mut self, turn: &mut Turn) {
        loop {
            let effects = self.scheduler.take_effects();
            if effects.is_empty() {
                return;
            }
            for effect in effects {
                self.carry_out(effect, turn);
            }
        }
    }

    fn carry_out(&mut self, effect: Effect, turn: &mut Turn) {
        match effect {
            Effect::Assign(node, picks) => {
                self.commands
                    .assign(node, picks, self.scheduler.workload(), turn);
            }
            Effect::Recall(node, tasks) => {
                self.take_back_unsent(node, &tasks, turn);
                turn.send(node, ToExecutor::Recall(tasks));
            }
            Effect::Cancel(node, tasks) => {
                // The node's own record of the end may never come.
                for tasks in IdSet::from_iter(tasks.iter().map(|task| task.alone())) {
                    let epoch = self.epoch;
                    turn.record(Entry::Cancelling { epoch, tasks });
                }
                self.take_back_unsent(node, &tasks, turn);
                turn.send(node, ToExecutor::Cancel(tasks));
            }
            Effect::Record(decision) => turn.record(Entry::Decided(decision)),
            Effect::NewCause(index) => self.progress.note_cause(index, &self.scheduler),
            Effect::AddedTaskEnded(task, outcome) => self.submissions.note_outcome(task, &outcome),
            Effect::SetAside(node, failures) => {
                let node = self.members.name_of(node);
                turn.notify(Notice::SetAside { node, failures });
            }
            Effect::Reinstated(node) => turn.notify(Notice::Reinstated(self.members.name_of(node))),
            Effect::KeepsFilling(task, folder) => {
                self.lifecycle.halt(Halt::KeepsFilling(task, folder.into()));
            }
            Effect::TooManyFailures => {
                self.lifecycle.close();
                self.lifecycle.note_all_cancelled();
                turn.notify(Notice::TooManyFailures);
            }
        }
    }

    /// The node cannot give back what it has not been sent, so that is done in its name.
    fn take_back_unsent(&mut self, node: NodeId, tasks: &[TaskId], turn: &mut Turn) {
        let unsent = self
            .commands
            .withdraw(node, tasks, self.scheduler.workload());
        if !unsent.is_empty() {
            self.scheduler.returned(node, &unsent);
            turn.has_waited(turn.now(), REDISPATCH_DELAY);
        }
    }

    fn review_capacity(&mut self, turn: &mut Turn) {
        let demand = Demand {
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
        let situation = Situation {
            has_tasks_left: self.scheduler.ledger().counts().left() > 0,
            is_busy: self.scheduler.is_busy() || self.submissions.is_busy(),
            is_held_up: self.is_held_up(),
            is_any_node_blocked: self.storage.is_any_node_blocked(),
            has_pool: self.capacity.pool().is_some(),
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
            let is_abandoned = shutdown.is_abandoned();
            self.record_end(is_abandoned, turn);
        } else {
            self.write_if_due(turn);
        }
    }

    fn write_if_due(&mut self, turn: &mut Turn) {
        if self.records.is_due(turn) {
            let status = self.status(self.activity(), turn);
            self.records.write(status, turn);
        }
    }

    /// Writes the last record once the disk has done all else, and exits once that is written.
    fn record_end(&mut self, is_abandoned: bool, turn: &mut Turn) {
        let Some(ending) = self.lifecycle.ending().cloned() else {
            return;
        };
        let rolls_back = matches!(ending, Ending::Refused(_)) && !self.lifecycle.has_changed_run();
        let outcome = status::Outcome {
            exit_status: ending.exit_status(&self.scheduler.ledger().counts()),
            ending,
            usage: self.usage.report(),
            unix_millis: turn.unix_millis(),
        };
        let status = self.status(Activity::Ended(outcome), turn);
        let is_reading = self.commands.is_loading();
        let is_writing = self.records.is_writing() || self.submissions.is_busy();
        if is_abandoned || (self.records.is_closed() && !self.records.is_writing()) {
            return turn.act(Action::Exit(Box::new(status)));
        }
        if is_reading || is_writing {
            return;
        }
        self.submissions.tell_waiters_of_stop(&mut self.records);
        if rolls_back {
            self.records.write_last_and_roll_back(status, turn);
        } else {
            self.records.write_last(status, turn);
        }
    }

    fn activity(&self) -> Activity {
        let pool_wait = self.capacity.pool().and_then(|pool| pool.wait());
        if let Some(ending) = self.lifecycle.ending() {
            Activity::Stopping(ending.clone())
        } else if let Some(shortage) = self.storage.shortage(&self.disk_space) {
            Activity::Paused(shortage)
        } else if !self.lifecycle.takes_tasks() {
            Activity::Draining
        } else if let Some(job) = self.members.suspended_job() {
            Activity::Suspended(job)
        } else if let Some(blockage) = self.storage.stall() {
            Activity::WaitingForDisk(blockage.clone())
        } else if let Some(wait) = pool_wait {
            Activity::PoolWaits(wait.clone())
        } else if self.lifecycle.is_gathering() {
            Activity::WaitingForNodes
        } else {
            Activity::Working
        }
    }

    fn status(&mut self, activity: Activity, turn: &mut Turn) -> Status {
        let scheduler = &self.scheduler;
        let causes: Vec<_> = scheduler
            .causes()
            .earliest_first()
            .into_iter()
            .cloned()
            .collect();
        let mut named_tasks: Vec<TaskId> = causes.iter().map(|cause| cause.example.task).collect();
        if let Some(Ending::Halted(Halt::KeepsFilling(task, _))) = self.lifecycle.ending() {
            named_tasks.push(*task);
        }
        let present = scheduler.nodes().map(|(_, node)| NodeStatus::of(node));
        Status {
            epoch: self.epoch,
            started_millis: self.lifecycle.started_millis(),
            activity,
            tasks: scheduler.counts(),
            nodes: present
                .chain(self.members.departed().iter().cloned())
                .collect(),
            causes,
            labels: self
                .commands
                .keep_labels(&named_tasks, scheduler.workload(), turn),
            first_obstacle: scheduler.first_obstacle(),
            pools: status::pools_of(scheduler),
            disk_space: self.disk_space.spool_limits(),
            job: self.members.own_job(),
            is_on_demand: self.capacity.pool().is_some() && self.lifecycle.is_open(),
            executors: self.members.listing(),
            stop_within: self.members.stop_within(),
        }
    }
}
