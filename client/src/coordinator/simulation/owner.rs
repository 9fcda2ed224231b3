//! A coordinator's process: the real [`Coordinator`], and a stand-in for its runtime.

use std::collections::VecDeque;
use std::time::Duration;

use hqt_core::api::request::Response;
use hqt_core::ids::{IdRange, IdSet, JobId, RunId};
use hqt_core::ledger::Phase;
use hqt_core::ledger::causes::{Causes, Example};
use hqt_core::ledger::reopen::Reopening;
use hqt_core::rundir::carryover::Carryover;
use hqt_core::rundir::entry::Entry;
use hqt_core::rundir::epoch::judgement::ProcessState;
use hqt_core::rundir::file_numbers::FileNumbers;
use hqt_core::rundir::summary::{Contact, ProcessMark, Summary};
use nix::sys::signal::Signal;

use super::claimant::Truth;
use super::disk::run_dir;
use super::launcher::VirtualLauncher;
use super::link::Packet;
use super::site::Site;
use super::slurm::{JobStage, KILL_WAIT};
use super::time::{FOR_EVER, Spell, seconds};
use crate::coordinator::Coordinator;
use crate::coordinator::action::{Action, SlurmCall, Write};
use crate::coordinator::clock::Now;
use crate::coordinator::ending::Ending;
use crate::coordinator::input::{
    ErrorText, Input, JobAnswer, JobFate, PeerId, PoolAnswer, SlurmAnswer, SubmitError,
    TrialResult, Unwritten, Written,
};
use crate::coordinator::notice::Notice;
use crate::coordinator::settings::RunFacts;
use crate::coordinator::status::{Activity, Status};
use crate::scheduler::Scheduler;
use crate::view::record::{RunTitle, summary_of};

const POOL_LAUNCH: u32 = 1;
/// How long Slurm's commands are waited for.
const SLURM_TIMEOUT: Duration = seconds(20);
const ROUTINE_PROBE: Duration = seconds(60);

/// Who continues the run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occasion {
    /// What has failed or was cancelled gets another chance.
    User,
    NextJob,
}

/// What a coordinator has had to say in a tick.
pub enum Utterance {
    Notice(Notice),
    Response(PeerId, Response),
}

pub struct Exit {
    pub ending: Ending,
    pub summary: Summary,
}

pub struct Owner {
    pub epoch: u32,
    pub launcher: VirtualLauncher,
    /// By Ctrl-Z.
    pub stop: Spell,
    /// Added to the wall clock.
    pub clock_error_millis: u64,
    pub exit: Option<Exit>,
    /// The last write of the journal has succeeded.
    pub is_journalled: bool,
    /// The last status that was given to be written lets tasks start.
    pub is_working: bool,
    is_killed: bool,
    is_host_down: bool,
    has_got_term: bool,

    coordinator: Coordinator,
    started_at: Duration,
    wake_at: Duration,
    next_probe: Duration,
    journal_length_at_start: usize,
    inputs: Vec<Input>,
    /// Each with the time at which it is done, unless the disk or Slurm holds it up.
    disk_calls: VecDeque<(Duration, Action)>,
    slurm_calls: VecDeque<(Duration, SlurmCall)>,
}

pub fn title() -> RunTitle {
    RunTitle {
        earlier_cost: Default::default(),
        earlier_nodes: Vec::new(),
        source: "tasks".to_owned(),
        may_be_continued: false,
    }
}

/// Does to the records what a takeover does, and returns the scheduler that goes on from there.
fn take_over(occasion: Occasion, site: &mut Site) -> Scheduler {
    let disk = &mut site.disk;
    disk.epoch += 1;
    if occasion == Occasion::User {
        disk.journal.push(Entry::Resubmitted);
    }
    let workload = disk.workload();
    let mut ledger = disk.ledger();
    let carryover = Carryover::of(&disk.journal);
    let reopening = Reopening {
        epoch: disk.epoch,
        keeps_failures: occasion == Occasion::NextJob,
        damaged: &IdSet::new(),
        rerun: &IdSet::new(),
    };
    let mut decisions = carryover.finish_cancelling(&mut ledger, disk.epoch);
    decisions.extend(reopening.apply(&workload, &mut ledger));
    disk.journal
        .extend(decisions.into_iter().map(Entry::Decided));

    let mut causes = Causes::default();
    for task in site.script.all_ids().iter() {
        if ledger.status(task).phase == Phase::Failed {
            let example = Example {
                task,
                ..Example::default()
            };
            causes.add("in an earlier job", 1, example);
        }
    }
    let setbacks = carryover.setbacks(&ledger);
    let mut scheduler = Scheduler::new(
        workload,
        ledger,
        causes,
        disk.epoch,
        &site.setup.settings.limits,
    );
    scheduler.restore(setbacks);
    scheduler
}

impl Owner {
    pub fn start(occasion: Occasion, site: &mut Site) -> Self {
        let journal_length_at_start = site.disk.journal.len();
        let scheduler = take_over(occasion, site);
        let epoch = site.disk.epoch;
        let facts = RunFacts {
            id: RunId(1),
            epoch,
            path: run_dir().to_owned(),
            spools: vec![run_dir().to_owned()],
            watched: Vec::new(),
            file_numbers: FileNumbers::new(Vec::new(), site.nodes.len() as u32),
            values: Default::default(),
        };
        Self {
            epoch,
            coordinator: Coordinator::new(
                scheduler,
                &site.setup.settings,
                &facts,
                &site.setup.supply,
            ),
            launcher: VirtualLauncher::start(epoch, site),
            stop: Spell::default(),
            clock_error_millis: 0,
            exit: None,
            is_journalled: true,
            is_working: false,
            is_killed: false,
            is_host_down: false,
            has_got_term: false,
            started_at: site.now,
            wake_at: site.now,
            next_probe: site.now,
            journal_length_at_start,
            inputs: Vec::new(),
            disk_calls: VecDeque::new(),
            slurm_calls: VecDeque::new(),
        }
    }

    pub fn scheduler(&self) -> &Scheduler {
        self.coordinator.scheduler()
    }

    pub fn is_alive(&self) -> bool {
        self.exit.is_none() && !self.is_killed
    }

    pub fn stands_still(&self, site: &Site) -> bool {
        let is_suspended = |job: JobId| site.slurm.job(job).suspension.holds(site.now);
        self.stop.holds(site.now) || self.launcher.batch_job().is_some_and(is_suspended)
    }

    pub fn truth(&self, site: &Site) -> Truth {
        Truth {
            process: if !self.is_alive() {
                ProcessState::Gone
            } else if self.stands_still(site) {
                ProcessState::Stopped
            } else {
                ProcessState::Running
            },
            is_host_down: self.is_host_down,
            job: self.launcher.batch_job(),
            local_node: self.launcher.local_node(),
        }
    }

    pub fn push(&mut self, input: Input) {
        self.inputs.push(input);
    }

    pub fn probe_quotas_now(&mut self) {
        self.next_probe = Duration::ZERO;
    }

    /// As by `kill -9`.
    pub fn kill(&mut self, site: &mut Site) {
        self.is_killed = true;
        self.end(site);
    }

    /// Its host dies, and closes no connection.
    pub fn lose_host(&mut self, site: &mut Site) {
        self.is_host_down = true;
        for node in site
            .nodes
            .iter_mut()
            .filter(|node| node.epoch == self.epoch)
        {
            node.link.cut.extend(site.now + FOR_EVER);
        }
        if let Some(node) = self.launcher.local_node() {
            site.nodes[node].kill(site.now, &mut site.random);
        }
        self.kill(site);
    }

    fn end(&mut self, site: &mut Site) {
        for node in site
            .nodes
            .iter_mut()
            .filter(|node| node.epoch == self.epoch)
        {
            node.link.close(site.now, &mut site.random);
        }
        self.launcher.lose_parent(site);
    }

    pub fn tick(&mut self, site: &mut Site, said: &mut Vec<Utterance>) {
        if !self.is_alive() {
            return;
        }
        self.gather_inputs(site);
        if self.stands_still(site) || !self.is_alive() {
            return;
        }
        self.finish_calls(site);
        if self.inputs.is_empty() && site.now < self.wake_at {
            return;
        }

        let now = Now {
            monotonic: site.now - self.started_at,
            unix_millis: 1 + self.clock_error_millis + site.now.as_millis() as u64,
        };
        for input in self.inputs.iter().filter(|input| input.may_change_status()) {
            site.trace(format_args!("<- {input:?}"));
        }
        let decisions = self.coordinator.turn(now, self.inputs.drain(..));
        self.wake_at = site.now + decisions.wake_after;
        if !decisions.actions.is_empty() {
            self.scheduler().check_invariants();
        }
        for action in decisions.actions {
            self.carry_out(action, site, said);
        }
    }

    /// What the kernel holds for the process, even while that is stopped.
    fn gather_inputs(&mut self, site: &mut Site) {
        for (index, node) in site.nodes.iter_mut().enumerate() {
            let peer = PeerId(index as u32);
            while node.epoch == self.epoch
                && let Some(packet) = node.link.receive_at_coordinator(site.now)
            {
                self.inputs.push(match packet {
                    Packet::Message(message) => Input::Message(peer, message),
                    Packet::End(closure) => Input::Closed(peer, closure),
                });
            }
        }
        self.launcher.tick(site, &mut self.inputs);
        if let Some(job) = self.launcher.batch_job()
            && site.slurm.job(job).is_ending()
        {
            if !std::mem::replace(&mut self.has_got_term, true) {
                self.inputs.push(Input::Signal(Signal::SIGTERM));
            }
            let job = site.slurm.job(job);
            if matches!(job.stage, JobStage::Completing { since } if site.now >= since + KILL_WAIT)
            {
                self.kill(site);
            }
        }
    }

    fn carry_out(&mut self, action: Action, site: &mut Site, said: &mut Vec<Utterance>) {
        match &action {
            Action::Write(write) => site.trace(format_args!("-> write {:?}", write.entries)),
            Action::ShowProgress { .. } => {}
            action => site.trace(format_args!("-> {action:?}")),
        }
        match action {
            Action::Send(node, message) => {
                let link = &mut site.nodes[node.0 as usize].link;
                if !link.is_closed {
                    link.to_node
                        .send(Packet::Message(message), site.now, &mut site.random);
                }
            }
            Action::Disconnect(peer) => site.nodes[peer.0 as usize]
                .link
                .close(site.now, &mut site.random),
            Action::Respond(peer, response) => said.push(Utterance::Response(peer, response)),
            Action::Notify(notice) => said.push(Utterance::Notice(notice)),
            Action::ShowProgress { .. } => {}
            Action::SignalLauncher(signal) => self.launcher.signal(signal, site),
            Action::AskSlurm(call) => self.slurm_calls.push_back((site.soon(), call)),
            Action::ProbeQuotas => self.next_probe = self.next_probe.min(site.now + seconds(1)),
            Action::Exit(status) => self.exit(*status, site),
            Action::Write(ref write) => {
                self.is_working = write.status.started_millis.is_some()
                    && matches!(
                        write.status.activity,
                        Activity::Working
                            | Activity::PoolWaits(_)
                            | Activity::WaitingForDisk(_)
                            | Activity::Suspended(_)
                    );
                self.disk_calls.push_back((site.soon(), action));
            }
            action => self.disk_calls.push_back((site.soon(), action)),
        }
    }

    fn exit(&mut self, status: Status, site: &mut Site) {
        let summary = summary_of(&status, &title());
        let Activity::Ended(outcome) = status.activity else {
            panic!("it exits without an ending");
        };
        let is_unwritten = |(_, call): &(Duration, Action)| matches!(call, Action::Write(_));
        if self.disk_calls.iter().any(is_unwritten) {
            self.is_journalled = false;
        }
        self.exit = Some(Exit {
            ending: outcome.ending,
            summary,
        });
        self.end(site);
    }

    fn finish_calls(&mut self, site: &mut Site) {
        while let Some((due, _)) = self.slurm_calls.front() {
            let is_down = site.slurm.outage.holds(site.now);
            if site.now
                < *due
                    + if is_down {
                        SLURM_TIMEOUT
                    } else {
                        Duration::ZERO
                    }
            {
                break;
            }
            let (_, call) = self.slurm_calls.pop_front().unwrap();
            let answer = self.answer(call, site);
            self.inputs.push(Input::Slurm(answer));
        }
        if site.disk.stall.holds(site.now) || site.disk.host_stall.holds(site.now) {
            return;
        }
        if site.now >= self.next_probe {
            self.next_probe = site.now + ROUTINE_PROBE;
            self.inputs
                .push(Input::QuotasProbed(vec![site.disk.headroom(site.now)]));
        }
        while self
            .disk_calls
            .front()
            .is_some_and(|(due, _)| site.now >= *due)
        {
            let (_, call) = self.disk_calls.pop_front().unwrap();
            let input = self.use_disk(call, site);
            self.inputs.push(input);
        }
    }

    fn answer(&self, call: SlurmCall, site: &mut Site) -> SlurmAnswer {
        let now = site.now;
        let contact = if site.slurm.outage.holds(now) {
            Err(ErrorText::of("Unable to contact slurm controller"))
        } else {
            Ok(())
        };
        match call {
            SlurmCall::State(job) => SlurmAnswer::Job(
                job,
                JobAnswer::State(contact.map(|()| site.slurm.job(job).state(now))),
            ),
            SlurmCall::TimeLeft(job) => SlurmAnswer::Job(
                job,
                JobAnswer::TimeLeft(contact.map(|()| site.slurm.job(job).time_left)),
            ),
            SlurmCall::Allotments(job) => {
                SlurmAnswer::Job(job, JobAnswer::Allotments(Default::default()))
            }
            SlurmCall::Submit { nodes, .. } => {
                let starts_at = now + seconds(site.random.u64(0..=4));
                let job =
                    contact.map(|()| site.slurm.submit(self.epoch, Some(POOL_LAUNCH), starts_at));
                if let Ok(job) = job {
                    site.slurm.job_mut(job).width = nodes;
                }
                SlurmAnswer::Pool(PoolAnswer::Submitted(job.map_err(SubmitError::NotNow)))
            }
            SlurmCall::Queue => {
                SlurmAnswer::Pool(PoolAnswer::Queue(contact.map(|()| site.slurm.queue())))
            }
            SlurmCall::Fate(job) => SlurmAnswer::Pool(PoolAnswer::Fate(JobFate {
                job,
                state: "FAILED".to_owned(),
                log_tail: String::new(),
            })),
            SlurmCall::Shrink(job, kept) => {
                for node in &site.nodes[site.slurm.job(job).nodes.clone()] {
                    let is_kept = kept.iter().any(|name| name == node.name());
                    let is_in_use = !node.processes().is_empty() && !node.link.is_closed;
                    assert!(
                        is_kept || !is_in_use,
                        "{} is given back while it runs tasks",
                        node.name()
                    );
                }
                SlurmAnswer::Shrunk(contact)
            }
            SlurmCall::Cancel(jobs) => {
                if contact.is_ok() {
                    for &job in &jobs {
                        site.slurm.job_mut(job).cancel(now);
                    }
                }
                SlurmAnswer::Cancelled(jobs, contact)
            }
        }
    }

    fn use_disk(&mut self, call: Action, site: &mut Site) -> Input {
        let room = if site.disk.full.holds(site.now) {
            Err(ErrorText::of("No space left on device"))
        } else {
            Ok(())
        };
        let is_fenced = site.disk.epoch != self.epoch;
        match call {
            Action::Write(_) | Action::Commit(_) if is_fenced => {
                Input::Superseded(run_dir().to_owned())
            }
            Action::Write(write) => Input::Written(Written {
                summary: self.write_summary(&write.status, site),
                journal: self.write_journal(*write, room, site),
            }),
            Action::Commit(additions) => {
                if room.is_ok() {
                    for (submission, lines) in additions {
                        assert_eq!(submission.ids[0].id, site.script.all_ids().end);
                        site.script.note_stored(&lines);
                        site.disk.catalog.push(submission);
                        site.disk.lines.extend(lines);
                    }
                }
                Input::Committed(room)
            }
            Action::LoadCommands(lines) => Input::CommandsLoaded(Ok(site.disk.blocks_with(lines))),
            Action::Salvage {
                node,
                file,
                attempts,
            } => {
                let results = site.disk.results.iter().filter(|it| {
                    it.file == file
                        && it.epoch == self.epoch
                        && attempts.contains(&it.report.attempt)
                });
                Input::Salvaged(node, results.map(|it| it.report.clone()).collect())
            }
            Action::TryWrite(..) if site.disk.is_out_of_reach => {
                Input::WriteTried(TrialResult::OutOfReach)
            }
            Action::TryWrite(..) if room.is_ok() => Input::WriteTried(TrialResult::Succeeded),
            Action::TryWrite(..) => Input::WriteTried(TrialResult::Failed),
            Action::RedirectOutput(..) => Input::OutputRedirected(room),
            action => panic!("{action:?} is not for the disk"),
        }
    }

    /// The summary is overwritten in place, and so needs no room.
    fn write_summary(&self, status: &Status, site: &mut Site) -> Result<(), ErrorText> {
        if site.disk.summary_fault.holds(site.now) {
            return Err(ErrorText::of("cannot write the summary: Stale file handle"));
        }
        let mut summary = summary_of(status, &title());
        if !status.has_ended() {
            summary.contact = Some(Contact::default());
            summary.supervisor = self.launcher.local_node().map(|_| ProcessMark::default());
        }
        site.disk.summary = Some(summary);
        site.disk.summary_writes += 1;
        Ok(())
    }

    fn write_journal(
        &mut self,
        write: Write,
        room: Result<(), ErrorText>,
        site: &mut Site,
    ) -> Result<(), Unwritten> {
        if write.status.rolls_back() {
            let has_run_a_task = site.disk.results.iter().any(|it| it.epoch == self.epoch);
            assert!(
                !has_run_a_task,
                "rule 5: a start is undone after a task has run"
            );
            site.disk.journal.truncate(self.journal_length_at_start);
        }
        self.is_journalled =
            !write.status.rolls_back() && (room.is_ok() || write.entries.is_empty());
        match room {
            Err(cause) if !write.entries.is_empty() => Err(Unwritten {
                entries: write.entries,
                cause,
            }),
            _ => {
                site.disk.journal.extend(write.entries);
                Ok(())
            }
        }
    }
}
