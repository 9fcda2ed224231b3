//! The run's executors: who is there, who may be given tasks, and when a task may run elsewhere.
//!
//! Each executor is a [`Member`] of an [`Allocation`]. Inputs only note what has happened to one.
//! [`Members::review`] then moves them all on, and returns the [`News`] for the other parts.
//!
//! Two rules keep a task from running twice at once. A member gets tasks only when a summary that
//! lists its allocation is on disk, so that a later owner knows whom to wait for. And the scheduler
//! lets go of a member's tasks only when its executor or Slurm says that they have ended, or its
//! lease, its grace period and a margin have passed.

mod inquiry;
mod news;
mod terms;
mod time_limit;

mod member;

mod allocation;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hqt_core::api::request::other_version;
use hqt_core::ids::{JobId, NodeId};
use hqt_core::protocol::messages::{Hello, ToExecutor, VERSION};
use hqt_core::rundir::file_numbers::FileNumbers;
use hqt_core::rundir::journal::Entry;
use hqt_core::rundir::summary::Executors;

use self::allocation::{Allocation, AllocationId};
pub use self::member::Member;
pub use self::news::{Arrival, News, OWN_LAUNCH, Provider};
use self::terms::Terms;
use super::action::Action;
use super::ending::NodeFaultKind;
use super::input::{Closure, JobAnswer};
use super::notice::Notice;
use super::records::{Records, Serial};
use super::settings::{RunFacts, RunSettings, Supply};
use super::status::{NodeCondition, NodeStatus};
use super::turn::Turn;
use crate::scheduler::{Departure, Scheduler};

/// Of the nodes that have gone, the summary has only the latest to come.
const MAX_DEPARTED: usize = 2000;

/// The opening of the files that srun's `-o` and `-e` name. No task runs while it is under way.
#[derive(Clone, Copy, PartialEq)]
enum Redirection {
    AwaitsJob,
    UnderWay,
    Settled,
}

pub struct Members {
    terms: Terms,
    file_numbers: FileNumbers,
    allocations: BTreeMap<AllocationId, Allocation>,
    allocation_of: BTreeMap<NodeId, AllocationId>,
    /// The job in which the launcher's executors run.
    own_job: Option<JobId>,
    redirection: Redirection,
    wants_deadlines: bool,
    /// Nodes on which srun says that the executor has exited, until their allocation is known.
    exited_ranks: BTreeSet<String>,
    /// Slurm has said so of the launcher's step.
    is_step_cancelled: bool,
    /// Set once the run is ending.
    exit_status: Option<u8>,
    /// Allocations that were let go at the end while tasks might still be running on them.
    in_doubt: BTreeSet<AllocationId>,
    /// An executor of the launcher's has gone without exiting.
    has_lost_a_rank: bool,
    departed: BTreeMap<NodeId, NodeStatus>,
}

impl Members {
    pub fn new(settings: &RunSettings, run: &RunFacts, supply: &Supply) -> Self {
        let redirection = match supply {
            Supply::Step {
                redirects_output: true,
                ..
            } => Redirection::AwaitsJob,
            _ => Redirection::Settled,
        };
        Self {
            terms: Terms::new(settings, run),
            file_numbers: run.file_numbers.clone(),
            allocations: BTreeMap::new(),
            allocation_of: BTreeMap::new(),
            own_job: None,
            redirection,
            wants_deadlines: false,
            exited_ranks: BTreeSet::new(),
            is_step_cancelled: false,
            exit_status: None,
            in_doubt: BTreeSet::new(),
            has_lost_a_rank: false,
            departed: BTreeMap::new(),
        }
    }

    pub fn allocations(&self) -> impl Iterator<Item = &Allocation> {
        self.allocations.values()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.allocations().flat_map(Allocation::members)
    }

    pub fn get_mut(&mut self, node: NodeId) -> Option<&mut Member> {
        self.allocation_mut(node)?.member_mut(node)
    }

    fn allocation_mut(&mut self, node: NodeId) -> Option<&mut Allocation> {
        self.allocations.get_mut(self.allocation_of.get(&node)?)
    }

    pub fn is_empty(&self) -> bool {
        self.allocation_of.is_empty()
    }

    pub fn is_anyone_staying(&self) -> bool {
        self.iter().any(Member::is_staying)
    }

    pub fn name_of(&self, node: NodeId) -> String {
        if let Some(member) = self.iter().find(|member| member.node() == node) {
            return member.name().to_owned();
        }
        match self.departed.get(&node) {
            Some(status) => status.name.clone(),
            None => format!("number {node}"),
        }
    }

    pub fn own_job(&self) -> Option<JobId> {
        self.own_job
    }

    pub fn has_lost_a_rank(&self) -> bool {
        self.has_lost_a_rank
    }

    /// Whether no allocation waits for more of its nodes, or for word of its time limit.
    pub fn are_settled(&self) -> bool {
        self.allocations().all(Allocation::is_settled)
    }

    /// Whether an allocation is missing from the summary of the write `visible`.
    pub fn await_listing(&self, visible: Serial) -> bool {
        !self.allocations().all(|it| it.is_listed(visible))
    }

    pub fn suspended_job(&self) -> Option<JobId> {
        let mut allocations = self.allocations();
        allocations.find(|it| it.is_suspended())?.id().job()
    }

    /// The executors that may be running tasks.
    pub fn listing(&self) -> Vec<Executors> {
        let mut ids = self.in_doubt.clone();
        for (&id, allocation) in &self.allocations {
            if self.exit_status.is_none() || allocation.members().next().is_some() {
                ids.insert(id);
            }
        }
        ids.into_iter().filter_map(AllocationId::listing).collect()
    }

    /// The listed executors have ended their tasks this long after they last reached this host.
    pub fn stop_within(&self) -> Duration {
        self.terms.timeouts.stop_within()
    }

    pub fn departed(&self) -> impl Iterator<Item = &NodeStatus> {
        self.departed.values()
    }

    pub fn broadcast(&self, message: &ToExecutor, turn: &mut Turn) {
        for member in self.iter().filter(|member| member.is_working()) {
            turn.send(member.node(), message.clone());
        }
    }

    pub fn greet(
        &mut self,
        node: NodeId,
        hello: &Hello,
        scheduler: &mut Scheduler,
        records: &mut Records,
        turn: &mut Turn,
    ) {
        if self.allocation_of.contains_key(&node) {
            return;
        }
        if let Some(status) = self.exit_status {
            return turn.send(node, ToExecutor::Finish(status));
        }
        let file = self.file_numbers.take();
        let mut member = Member::new(node, hello, file, turn.now());
        if hello.version != VERSION {
            let refusal = other_version(&format!("node {} runs", hello.node), &hello.version);
            turn.send(node, ToExecutor::Refused(refusal));
            let fault = NodeFaultKind::OtherVersion(hello.version.clone());
            member.reject(fault, scheduler, turn);
        }

        let provider = Provider::of(hello);
        let id = match &hello.step {
            Some(step) => AllocationId::Step {
                job: step.job,
                step: step.number,
            },
            None if provider == Provider::Launcher => AllocationId::Local,
            None => AllocationId::Machine { file },
        };
        if let Some(step) = &hello.step
            && provider == Provider::Launcher
        {
            self.own_job = Some(step.job);
            if self.redirection == Redirection::AwaitsJob {
                self.redirection = Redirection::UnderWay;
                turn.act(Action::RedirectOutput(step.clone(), hello.node.clone()));
            }
        }
        let allocation = self.allocations.entry(id).or_insert_with(|| {
            let mut allocation = Allocation::new(id, hello, records.hurry(), turn);
            if self.wants_deadlines {
                allocation.learn_deadline();
            }
            allocation
        });
        allocation.add(member);
        self.allocation_of.insert(node, id);
    }

    pub fn output_redirected(&mut self) {
        self.redirection = Redirection::Settled;
    }

    /// From now on, Slurm is asked when each job ends.
    pub fn want_deadlines(&mut self) {
        if !self.wants_deadlines {
            self.wants_deadlines = true;
            for allocation in self.allocations.values_mut() {
                allocation.learn_deadline();
            }
        }
    }

    /// The coordinator's clock has stood still, and the jobs' may not have.
    pub fn note_own_suspension(&mut self, length: Duration, scheduler: &mut Scheduler) {
        for allocation in self.allocations.values_mut() {
            allocation.bring_deadline_forward(length, scheduler);
        }
    }

    /// The node's allocation has been of use.
    pub fn note_achievement(&mut self, node: NodeId) {
        if let Some(allocation) = self.allocation_mut(node) {
            allocation.note_achievement();
        }
    }

    pub fn ranks_exited(&mut self, nodes: Vec<String>) {
        self.exited_ranks.extend(nodes);
    }

    pub fn note_step_cancelled(&mut self) {
        self.is_step_cancelled = true;
    }

    pub fn closed(
        &mut self,
        node: NodeId,
        closure: Closure,
        scheduler: &mut Scheduler,
        turn: &mut Turn,
    ) {
        let timeouts = self.terms.timeouts;
        let is_local = self.allocation_of.get(&node) == Some(&AllocationId::Local);
        let provider = self.allocation_mut(node).map(|it| it.provider());
        let is_cancelled = self.is_step_cancelled && provider == Some(Provider::Launcher);
        if let Some(member) = self.get_mut(node) {
            // Nothing lies between a child and its parent that could break.
            let closure = if is_local { Closure::Orderly } else { closure };
            member.closed(closure, &timeouts, scheduler, turn);
            if is_cancelled {
                member.excuse_for_cancellation();
            }
        }
    }

    pub fn answered(
        &mut self,
        job: JobId,
        answer: &JobAnswer,
        scheduler: &mut Scheduler,
        turn: &mut Turn,
    ) {
        for allocation in self.allocations.values_mut() {
            if allocation.id().job() != Some(job) {
                continue;
            }
            match answer {
                JobAnswer::State(state) => allocation.set_job_state(state, scheduler, turn),
                JobAnswer::TimeLeft(left) => allocation.set_time_left(left, scheduler, turn.now()),
                JobAnswer::Allotments(allotments) => allocation.set_allotments(allotments),
            }
        }
    }

    /// Tells every executor, and any that is yet to come, to exit with `status`.
    pub fn dismiss_all(&mut self, status: u8, scheduler: &mut Scheduler, turn: &mut Turn) {
        self.exit_status = Some(status);
        for allocation in self.allocations.values_mut() {
            for member in allocation.members_mut() {
                member.dismiss(status, scheduler, turn);
            }
        }
    }

    /// Moves every member on as far as it can go. Readers can see the summary of `written`.
    pub fn review(
        &mut self,
        written: Serial,
        scheduler: &mut Scheduler,
        turn: &mut Turn,
    ) -> Vec<News> {
        let mut news = Vec::new();
        let timeouts = self.terms.timeouts;
        for mut allocation in std::mem::take(&mut self.allocations).into_values() {
            if allocation.provider() == Provider::Launcher {
                for name in std::mem::take(&mut self.exited_ranks) {
                    allocation.note_exit(&name, &mut news);
                }
            }
            allocation.welcome(&self.terms, turn);
            if allocation.is_listed(written) && self.redirection != Redirection::UnderWay {
                allocation.admit(scheduler, &mut news, turn);
            }
            allocation.review_silence(&timeouts, scheduler, turn);
            allocation.report_faults(scheduler, &mut news, turn.now());
            allocation.complete(scheduler, &mut news, turn);

            for member in allocation.members_mut() {
                member.review_readiness(scheduler, turn);
                member.review_service(scheduler);
                member.review_departure(&timeouts, scheduler, turn);
            }
            if self.exit_status.is_some() {
                allocation.hurry_departures(&timeouts, scheduler, turn);
            }
            for member in allocation.take_gone() {
                self.remove(&member, &allocation, scheduler, &mut news, turn);
            }

            if allocation.is_over(turn.now()) {
                allocation.dissolve(&mut news);
            } else {
                self.allocations.insert(allocation.id(), allocation);
            }
        }
        news
    }

    fn remove(
        &mut self,
        member: &Member,
        allocation: &Allocation,
        scheduler: &mut Scheduler,
        news: &mut Vec<News>,
        turn: &mut Turn,
    ) {
        self.allocation_of.remove(&member.node());
        if !member.tasks_have_ended() {
            self.in_doubt.insert(allocation.id());
        }
        if allocation.provider() == Provider::Launcher {
            self.has_lost_a_rank |=
                !member.has_exited() || member.last_condition() == NodeCondition::Lost;
        }
        let (Some(node), Some(admitted_at)) = (scheduler.node(member.node()), member.admitted_at())
        else {
            return;
        };
        if self.departed.len() >= MAX_DEPARTED {
            self.departed.pop_first();
        }
        let status = NodeStatus::after_departure(node, member.last_condition());
        self.departed.insert(member.node(), status);
        news.push(News::Gone {
            node: member.node(),
            capacity: node.capacity(),
            time: turn.now() - admitted_at,
            unreported: (node.in_use(), node.mean_running_time(turn.now())),
        });
        turn.record(Entry::Left {
            node: member.name().to_owned(),
            unix_millis: turn.unix_millis(),
        });
        turn.notify(Notice::Left(member.name().to_owned()));
        let departure = match member.last_condition() {
            NodeCondition::Lost => Departure::Unexpected,
            _ => Departure::Expected,
        };
        scheduler.remove_node(member.node(), departure);
    }
}
