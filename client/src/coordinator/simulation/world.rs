//! Moves the site and the coordinators on, tick by tick, and brings troubles upon them.

use std::time::Duration;

use fastrand::Rng;
use hqt_core::api::request::{Request, Response};
use hqt_core::ids::JobId;
use hqt_core::ledger::Counts;
use hqt_core::rundir::epoch::OwnerState;
use hqt_core::rundir::epoch::judgement::is_final;
use hqt_core::rundir::summary::Summary;

use super::claimant::Claimant;
use super::clients::Clients;
use super::node::{Deed, Surroundings, VirtualNode};
use super::owner::{Exit, Occasion, Owner, Utterance, title};
use super::referee::Referee;
use super::setup::Setup;
use super::site::Site;
use super::slurm::JobStage;
use super::time::{Spell, TICK, minutes, seconds};
use super::trouble::Trouble;
use crate::coordinator::ending::{Ending, Halt};
use crate::coordinator::input::Input;
use crate::coordinator::notice::Notice;
use crate::view::notice::Narrator;

/// No history may take longer.
const DEADLINE: Duration = minutes(120);
/// The runtime's queue for the terminal holds more, so that a stall loses no message.
const MAX_UNREAD_NOTICES: usize = 1000;

pub struct World {
    pub site: Site,
    pub referee: Referee,
    /// Each coordinator that the run has had. Only the last may be alive.
    owners: Vec<Owner>,
    claimant: Option<Claimant>,
    /// Who continues a run whose coordinator has left tasks, if anyone does.
    pub continuation: Option<Occasion>,
    clients: Clients,
    notices: Vec<Notice>,
    terminal_stall: Spell,
    unread_notices: usize,
    next_idleness_check: Duration,
}

impl World {
    pub fn new(setup: Setup, random: Rng) -> Self {
        let mut site = Site::new(setup, random);
        let first = Owner::start(Occasion::User, &mut site);
        Self {
            site,
            referee: Referee::default(),
            owners: vec![first],
            claimant: None,
            continuation: None,
            clients: Clients::default(),
            notices: Vec::new(),
            terminal_stall: Spell::default(),
            unread_notices: 0,
            next_idleness_check: Duration::ZERO,
        }
    }

    pub fn owner(&self) -> &Owner {
        self.owners.last().unwrap()
    }

    pub fn coordinators(&self) -> usize {
        self.owners.len()
    }

    pub fn last_exit(&self) -> &Exit {
        self.owner().exit.as_ref().expect("it has not exited")
    }

    /// The summary that readers find now.
    pub fn summary(&self) -> &Summary {
        self.site.disk.summary.as_ref().unwrap()
    }

    /// The tasks' states as readers find them now.
    pub fn counts(&self) -> Counts {
        self.site.disk.ledger().counts()
    }

    pub fn responses(&self) -> &[Response] {
        &self.clients.responses
    }

    /// The run's log.
    pub fn log(&self) -> String {
        let mut narrator = Narrator::new(&self.site.setup.settings, &title());
        let tellings = self
            .notices
            .iter()
            .filter_map(|notice| narrator.tell(notice));
        tellings.map(|telling| telling.text + "\n").collect()
    }

    pub fn run_for(&mut self, period: Duration) {
        let end = self.site.now + period;
        while self.site.now < end {
            self.tick();
        }
    }

    /// Goes on until the coordinator has ended, and no other is going to follow.
    pub fn run_to_end(&mut self) {
        while !self.is_over() {
            assert!(self.site.now < DEADLINE, "the run makes no progress");
            self.tick();
        }
    }

    pub fn is_over(&self) -> bool {
        let owner = self.owner();
        let is_finished = |exit: &Exit| exit.summary.tasks.left() == 0 && owner.is_journalled;
        !owner.is_alive()
            && (self.continuation.is_none() || owner.exit.as_ref().is_some_and(is_finished))
    }

    pub fn tick(&mut self) {
        let site = &mut self.site;
        site.now += TICK;
        let owner = self.owners.last().unwrap();
        site.start_jobs(owner.is_alive().then_some(owner.epoch));
        for job in &mut site.slurm.jobs {
            job.tick(&mut site.nodes, site.now, &mut site.random);
        }
        self.tick_nodes();
        self.tick_owner();
        self.tick_claimant();
        self.check_idleness();
    }

    fn tick_nodes(&mut self) {
        let site = &mut self.site;
        let mut deeds = Vec::new();
        for index in 0..site.nodes.len() {
            site.nodes[index].tick(&mut Surroundings {
                now: site.now,
                random: &mut site.random,
                disk: &mut site.disk,
                script: &site.script,
                deeds: &mut deeds,
            });
            let node = &site.nodes[index];
            for deed in deeds.drain(..) {
                match deed {
                    Deed::Started(task) => {
                        site.trace(format_args!("{} starts {:?}", node.name(), task.attempt));
                        let owner = self
                            .owners
                            .iter()
                            .find(|it| it.epoch == node.epoch)
                            .unwrap();
                        self.referee
                            .task_started(&task, index, owner.scheduler(), site);
                    }
                    Deed::Ended(task, outcome) => {
                        site.trace(format_args!(
                            "{} ends task {task}: {outcome:?}",
                            node.name()
                        ));
                        self.referee.task_ended(task, &outcome, node, site);
                    }
                }
            }
        }
    }

    fn tick_owner(&mut self) {
        let owner = self.owners.last_mut().unwrap();
        if !owner.is_alive() {
            return;
        }
        let mut said = Vec::new();
        owner.tick(&mut self.site, &mut said);
        if !self.terminal_stall.holds(self.site.now) {
            self.unread_notices = 0;
        }
        for utterance in said {
            match utterance {
                Utterance::Response(peer, response) => {
                    self.clients
                        .receive(peer, response, owner, &mut self.referee, &self.site);
                }
                Utterance::Notice(notice) => {
                    self.referee.notice(&notice, &self.site);
                    self.notices.push(notice);
                    self.unread_notices += 1;
                    assert!(
                        self.unread_notices < MAX_UNREAD_NOTICES,
                        "it floods the terminal"
                    );
                }
            }
        }
        if !owner.is_alive() {
            self.check_exit();
            self.clients.hang_up();
        }
    }

    fn check_exit(&self) {
        let owner = self.owner();
        let Some(exit) = &owner.exit else {
            return;
        };
        // One that was superseded, or gave its disk up, has promised nothing.
        let has_recorded_end = self
            .site
            .disk
            .summary
            .as_ref()
            .is_some_and(|it| it.epoch == owner.epoch && is_final(it));
        if !has_recorded_end || matches!(exit.ending, Ending::Halted(Halt::Superseded(_))) {
            return;
        }
        self.clients.check_all_answered();
        self.referee.coordinator_exited(
            owner.scheduler(),
            &exit.summary,
            owner.is_journalled,
            &self.site,
        );

        let could_not_cancel = self
            .notices
            .iter()
            .any(|it| matches!(it, Notice::NotCancelled(..)));
        for job in self
            .site
            .slurm
            .jobs
            .iter()
            .filter(|job| job.epoch == owner.epoch)
        {
            let is_queued = matches!(job.stage, JobStage::Pending { .. }) && job.launch.is_some();
            // A job is known only by its executors' word.
            let is_held = job.is_held && !job.is_ending() && exit.summary.job.is_some();
            let is_left_behind = (is_held || (is_queued && !job.is_held)) && !could_not_cancel;
            assert!(
                !is_left_behind,
                "rule 3: job {} stays allocated or queued",
                job.id
            );
        }
    }

    fn tick_claimant(&mut self) {
        if self.is_over() {
            return;
        }
        let owner = self.owners.last().unwrap();
        let site = &mut self.site;
        if self.claimant.is_none() && !owner.is_alive() {
            self.claimant = Some(Claimant::new(site.random.bool(), site));
        }
        let Some(claimant) = &mut self.claimant else {
            return;
        };
        let Some(verdict) = claimant.look(&owner.truth(site), site) else {
            return;
        };
        site.trace(format_args!("the claimant finds the owner {verdict:?}"));
        let has_ended = site
            .disk
            .summary
            .as_ref()
            .is_some_and(|it| it.epoch == owner.epoch && is_final(it));
        if owner.is_alive() {
            assert!(
                !verdict.is_gone() || has_ended,
                "rule 1: a coordinator that lives is found {verdict:?}"
            );
        } else if verdict == OwnerState::Free && !site.disk.full.holds(site.now) {
            let occasion = self.continuation.unwrap();
            self.referee.taking_over(occasion, site);
            self.claimant = None;
            self.owners.push(Owner::start(occasion, site));
        }
    }

    fn check_idleness(&mut self) {
        let site = &self.site;
        let owner = self.owners.last().unwrap();
        let disk = &site.disk;
        let mut disk_spells =
            [&disk.stall, &disk.host_stall, &disk.full, &disk.at_margin].into_iter();
        let has_disk_trouble = disk_spells.any(|spell| spell.held_within(seconds(2), site.now));
        if !owner.is_alive() || !owner.is_working || owner.stands_still(site) || has_disk_trouble {
            self.referee.idleness.excuse();
        } else if site.now >= self.next_idleness_check {
            self.next_idleness_check = site.now + seconds(1);
            self.referee.idleness.check(owner.scheduler(), site);
        }
    }

    /// The node with this number, as in `n2`.
    pub fn node(&mut self, number: usize) -> &mut VirtualNode {
        &mut self.site.nodes[number - 1]
    }

    /// Another command takes the run without asking, as after `rm -r`.
    pub fn usurp(&mut self) {
        self.site.disk.epoch += 1;
    }

    pub fn cause(&mut self, trouble: Trouble) {
        self.site.trace(format_args!("!! {trouble:?}"));
        let now = self.site.now;
        match trouble {
            Trouble::Broken(node) => self.node(node).ailments.is_broken = true,
            Trouble::Hang(node, length) => self.node(node).ailments.hang.extend(now + length),
            Trouble::CutOff(node, length) => self.node(node).link.cut.extend(now + length),
            Trouble::CannotWrite(node, kind, length) => {
                let ailments = &mut self.node(node).ailments;
                ailments.write_fault.extend(now + length);
                ailments.write_fault_kind = Some(kind);
            }
            Trouble::Killed(node) => self.site.nodes[node - 1].kill(now, &mut self.site.random),
            Trouble::Unusable(node) => self.node(node).ailments.is_unusable = true,
            Trouble::CannotStart(node) => {
                let node = self.node(node);
                node.ailments.cannot_start |= !node.has_greeted();
            }
            Trouble::SlowToProbe(node, length) => self.node(node).probe_time = length,
            Trouble::DiskStalls(length) => self.site.disk.stall.extend(now + length),
            Trouble::DiskFull(length) => self.site.disk.full.extend(now + length),
            Trouble::SummaryUnwritable(length) => self.site.disk.summary_fault.extend(now + length),
            Trouble::Suspend(job, length) => self.suspend(job, now + length),
            Trouble::Scancel(job) => self.site.slurm.job_mut(job).cancel(now),
            Trouble::SlurmOutage(length) => self.site.slurm.outage.extend(now + length),
            Trouble::TerminalStalls(length) => self.terminal_stall.extend(now + length),
            Trouble::Rival { is_nearby } => {
                self.claimant
                    .get_or_insert(Claimant::new(is_nearby, &self.site));
            }
            trouble if self.owner().is_alive() => self.trouble_owner(trouble),
            _ => {}
        }
    }

    fn suspend(&mut self, job: JobId, until: Duration) {
        let job = self.site.slurm.job_mut(job);
        if job.stage == JobStage::Running {
            job.suspension.extend(until);
            for node in &mut self.site.nodes[job.nodes.clone()] {
                node.ailments.suspension.extend(until);
            }
        }
    }

    fn trouble_owner(&mut self, trouble: Trouble) {
        let site = &mut self.site;
        let owner = self.owners.last_mut().unwrap();
        match trouble {
            Trouble::QuotaAtMargin(length) => {
                site.disk.at_margin.extend(site.now + length);
                owner.probe_quotas_now();
            }
            Trouble::SrunKilled => owner.launcher.kill_srun(),
            Trouble::CtrlZ(length) => owner.stop.extend(site.now + length),
            Trouble::ClockJumps(by) => owner.clock_error_millis = by.as_millis() as u64,
            Trouble::Signal(signal) => owner.push(Input::Signal(signal)),
            Trouble::CoordinatorKilled => owner.kill(site),
            Trouble::HostDies => owner.lose_host(site),
            Trouble::Add(group) => self.clients.add(group, owner, site),
            Trouble::Cancel(tasks) => {
                self.referee.cancel_requested(tasks.clone());
                self.clients.cancel(tasks, owner);
            }
            Trouble::Drain => self.clients.steer(Request::Drain, owner),
            Trouble::Close => self.clients.steer(Request::Close, owner),
            Trouble::JoinMachine => {
                _ = site.start_node(site.setup.nodes[0], owner.epoch, None, None)
            }
            Trouble::JoinJob => _ = site.slurm.submit(owner.epoch, None, site.now),
            trouble => panic!("{trouble:?} does not befall a coordinator"),
        }
        if !owner.is_alive() {
            self.clients.hang_up();
        }
    }
}
