//! The executors that start together and are suspended together: a Slurm step's, or a machine's one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use hqt_core::ids::{JobId, NodeId};
use hqt_core::protocol::messages::{Allotment, Hello};
use hqt_core::rundir::summary::Executors;
use hqt_core::task::Resources;

use super::inquiry::Inquiry;
use super::member::Member;
use super::news::{Arrival, News, Provider};
use super::terms::{Terms, Timeouts};
use super::time_limit::TimeLimit;
use crate::coordinator::action::SlurmCall;
use crate::coordinator::ending::{NodeFault, NodeFaultKind};
use crate::coordinator::input::{ErrorText, JobState};
use crate::coordinator::notice::Notice;
use crate::coordinator::records::Serial;
use crate::coordinator::turn::Turn;
use crate::scheduler::AllocationKey;
use crate::scheduler::Scheduler;

/// How long the first node of an allocation waits for the last.
const STRAGGLERS: Duration = Duration::from_secs(120);
/// A suspension can end before all of the job's nodes count as silent. Then one of them may be
/// heard again while another has been silent for up to this long.
const UNNOTICED_SUSPENSION: Duration = Duration::from_secs(6);
/// A run that is ending reruns no task, so it waits no longer than this for a silent node.
const SILENCE_AT_END: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AllocationId {
    /// The coordinator's own child. Its end cannot go unnoticed, so it needs no lease.
    Local,
    Step {
        job: JobId,
        step: u32,
    },
    /// An `hqt join` without Slurm, which writes the results file with this number.
    Machine {
        file: u32,
    },
}

impl AllocationId {
    fn key(self) -> AllocationKey {
        // No job has the number 0.
        AllocationKey(match self {
            Self::Local => 0,
            Self::Step { job, step } => u64::from(job.0) << 32 | u64::from(step),
            Self::Machine { file } => u64::from(file) + 1,
        })
    }

    pub fn job(self) -> Option<JobId> {
        match self {
            Self::Step { job, .. } => Some(job),
            Self::Local | Self::Machine { .. } => None,
        }
    }

    /// How the summary lists it for a later owner. The local executor has an entry of its own there.
    pub fn listing(self) -> Option<Executors> {
        match self {
            Self::Local => None,
            Self::Step { job, step } => Some(Executors::Step { job, step }),
            Self::Machine { file } => Some(Executors::Machine { file }),
        }
    }
}

pub struct Allocation {
    id: AllocationId,
    provider: Provider,
    members: BTreeMap<NodeId, Member>,

    // Its start
    expected_nodes: usize,
    first_hello: Duration,
    /// The write of the summary that first lists it.
    listed_by: Serial,
    /// `None` while Slurm is being asked. It is asked only where there is no plugin.
    allotments: Option<HashMap<String, Allotment>>,
    failed_nodes: BTreeSet<String>,
    /// Faults of nodes that never worked. They are told once it is clear that the run goes on.
    untold_faults: Vec<NodeFault>,
    /// Every node that will come is there.
    is_complete: bool,

    // Its job
    time_limit: Option<TimeLimit>,
    inquiry: Option<Inquiry>,

    /// A task has ended on it.
    has_achieved: bool,
    /// An executor of it has gone without exiting, and may keep the job from ending.
    may_linger: bool,
}

impl Allocation {
    pub fn new(id: AllocationId, hello: &Hello, listed_by: Serial, turn: &mut Turn) -> Self {
        let mut allotments = Some(HashMap::new());
        if let Some(step) = &hello.step
            && !step.has_plugin
        {
            allotments = None;
            turn.ask_slurm(SlurmCall::Allotments(step.job));
        }
        Self {
            id,
            provider: Provider::of(hello),
            members: BTreeMap::new(),
            expected_nodes: hello.step.as_ref().map_or(1, |step| step.nodes as usize),
            first_hello: turn.now(),
            listed_by,
            allotments,
            failed_nodes: BTreeSet::new(),
            untold_faults: Vec::new(),
            is_complete: false,
            time_limit: None,
            inquiry: id.job().map(Inquiry::new),
            has_achieved: false,
            may_linger: false,
        }
    }

    pub fn id(&self) -> AllocationId {
        self.id
    }

    pub fn provider(&self) -> Provider {
        self.provider
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    pub(super) fn members_mut(&mut self) -> impl Iterator<Item = &mut Member> {
        self.members.values_mut()
    }

    pub(super) fn member_mut(&mut self, node: NodeId) -> Option<&mut Member> {
        self.members.get_mut(&node)
    }

    pub(super) fn add(&mut self, member: Member) {
        self.members.insert(member.node(), member);
    }

    /// Whether it is known which nodes it has, and for how long.
    pub(super) fn is_settled(&self) -> bool {
        self.is_complete && !self.time_limit.as_ref().is_some_and(TimeLimit::is_in_doubt)
    }

    pub(super) fn is_listed(&self, written: Serial) -> bool {
        written >= self.listed_by
    }

    pub(super) fn is_suspended(&self) -> bool {
        self.inquiry.as_ref().is_some_and(Inquiry::is_suspended)
    }

    pub(super) fn note_achievement(&mut self) {
        self.has_achieved = true;
    }

    /// Has Slurm asked how much time the job has left.
    pub(super) fn learn_deadline(&mut self) {
        self.time_limit = self.id.job().map(TimeLimit::new);
    }

    pub(super) fn bring_deadline_forward(&mut self, time: Duration, scheduler: &mut Scheduler) {
        if let Some(time_limit) = &mut self.time_limit {
            time_limit.bring_forward(time);
        }
        self.tell_deadline(scheduler);
    }

    fn tell_deadline(&self, scheduler: &mut Scheduler) {
        for &node in self.members.keys() {
            scheduler.set_deadline(node, self.deadline());
        }
    }

    fn deadline(&self) -> Option<Duration> {
        self.time_limit.as_ref()?.deadline()
    }

    pub(super) fn set_allotments(&mut self, allotments: &HashMap<String, Allotment>) {
        self.allotments.get_or_insert_with(|| allotments.clone());
    }

    pub(super) fn set_time_left(
        &mut self,
        answer: &Result<Option<Duration>, ErrorText>,
        scheduler: &mut Scheduler,
        now: Duration,
    ) {
        if let Some(time_limit) = &mut self.time_limit {
            time_limit.answered(answer, now);
        }
        self.tell_deadline(scheduler);
    }

    pub(super) fn set_job_state(
        &mut self,
        answer: &Result<JobState, ErrorText>,
        scheduler: &mut Scheduler,
        turn: &mut Turn,
    ) {
        if let Some(inquiry) = &mut self.inquiry {
            inquiry.answered(answer, turn);
        }
        if *answer == Ok(JobState::Over) {
            for member in self.members.values_mut() {
                member.note_tasks_ended();
                member.give_up(NodeFaultKind::JobEnded, Duration::ZERO, scheduler, turn);
            }
        }
    }

    /// srun says that the executor on this node has exited.
    pub(super) fn note_exit(&mut self, name: &str, news: &mut Vec<News>) {
        let mut members = self.members.values_mut();
        if let Some(member) = members.find(|member| member.name() == name) {
            member.note_tasks_ended();
        } else if !self.is_complete && !self.failed_nodes.contains(name) {
            let fault = NodeFault {
                node: name.to_owned(),
                kind: NodeFaultKind::DidNotStart,
            };
            self.count_failure(&fault, news);
            self.untold_faults.push(fault);
        }
    }

    /// Where most nodes fail at the start, the cause is the run's or the site's, and not a node's.
    fn count_failure(&mut self, fault: &NodeFault, news: &mut Vec<News>) {
        if self.is_complete {
            return;
        }
        self.failed_nodes.insert(fault.node.clone());
        if self.provider == Provider::Launcher && self.failed_nodes.len() * 2 > self.expected_nodes
        {
            self.untold_faults.clear();
            news.push(News::MostNodesFailed(fault.clone()));
        }
    }

    pub(super) fn welcome(&mut self, terms: &Terms, turn: &mut Turn) {
        if let Some(time_limit) = &mut self.time_limit {
            time_limit.review(turn);
        }
        let Some(allotments) = &mut self.allotments else {
            return;
        };
        for member in self.members.values_mut() {
            if member.awaits_welcome() {
                let mut settings = terms.settings(member.file());
                settings.allotment = allotments.remove(member.name()).unwrap_or_default();
                if self.id == AllocationId::Local {
                    settings.lease = None;
                }
                member.welcome(settings, turn);
            }
        }
    }

    /// Hands the members that are ready to the scheduler.
    pub(super) fn admit(
        &mut self,
        scheduler: &mut Scheduler,
        news: &mut Vec<News>,
        turn: &mut Turn,
    ) {
        if !self.time_limit.as_ref().is_none_or(TimeLimit::is_settled) {
            return;
        }
        let deadline = self.deadline();
        let mut admitted = Vec::new();
        for member in self.members.values_mut() {
            if member.admit(self.id.key(), deadline, scheduler, turn) {
                news.push(News::Admitted(member.node()));
                admitted.push(member.node());
            }
        }
        if self.is_complete && !admitted.is_empty() {
            self.arrival(&admitted, scheduler, turn.now())
                .announce(turn);
        }
    }

    /// Declares it complete when each node works or has failed, or the stragglers' time is up.
    pub(super) fn complete(
        &mut self,
        scheduler: &Scheduler,
        news: &mut Vec<News>,
        turn: &mut Turn,
    ) {
        if !self.is_complete {
            let working = self.members().filter(|member| member.is_working());
            let working: Vec<NodeId> = working.map(Member::node).collect();
            let missing = self
                .expected_nodes
                .saturating_sub(working.len() + self.failed_nodes.len());
            if working.is_empty() || (missing > 0 && !self.is_overdue(turn.now())) {
                return;
            }
            if missing > 0 {
                turn.notify(Notice::NodesMissing(missing));
            }
            self.is_complete = true;
            news.push(News::Complete(self.arrival(
                &working,
                scheduler,
                turn.now(),
            )));
        }
        news.extend(self.untold_faults.drain(..).map(News::LeftOut));
    }

    fn is_overdue(&self, now: Duration) -> bool {
        now >= self.first_hello + STRAGGLERS
    }

    fn arrival(&self, nodes: &[NodeId], scheduler: &Scheduler, now: Duration) -> Arrival {
        let mut arrival = Arrival {
            provider: self.provider,
            job: self.id.job(),
            nodes: Vec::new(),
            capacity: Resources::default(),
            sizes: Vec::new(),
            time_left: self.deadline().map(|end| end.saturating_sub(now)),
        };

        for node in nodes.iter().filter_map(|&node| scheduler.node(node)) {
            arrival.sizes.push(node.capacity());
            arrival.nodes.push(node.name().to_owned());
            arrival.capacity = arrival.capacity.plus(&node.capacity());
        }
        arrival
            .sizes
            .sort_by_key(|node| std::cmp::Reverse((node.gpus, node.cpus, node.memory)));
        arrival
    }

    /// Notes who is silent, and gives up those whose lease has lapsed without an explanation.
    pub(super) fn review_silence(
        &mut self,
        timeouts: &Timeouts,
        scheduler: &mut Scheduler,
        turn: &mut Turn,
    ) {
        if self.id == AllocationId::Local || self.members.is_empty() {
            return;
        }
        let mut job_heard_at = Duration::ZERO;
        let mut is_job_heard = false;
        for member in self.members.values_mut() {
            member.review_silence(timeouts, turn);
            if member.is_connected() && !member.is_silent() {
                is_job_heard = true;
                job_heard_at = job_heard_at.max(member.last_heard());
            }
        }
        let is_anyone_in_doubt = self.members().any(|member| !member.tasks_have_ended());
        if let Some(inquiry) = &mut self.inquiry {
            if is_job_heard {
                if inquiry.is_open()
                    && let Some(time_limit) = &mut self.time_limit
                {
                    time_limit.mistrust();
                }
                inquiry.note_job_heard(turn);
            } else if is_anyone_in_doubt {
                inquiry.note_job_silent(turn);
            }
        }

        for member in self.members.values_mut() {
            if !member.is_connected() || !member.is_silent() {
                continue;
            }
            let explained_until = self.inquiry.as_ref().map(Inquiry::explained_until);
            let since = member.last_heard().max(explained_until.unwrap_or_default());
            let lapse = since + timeouts.lease;
            let is_other_node_heard = job_heard_at >= lapse.max(since + UNNOTICED_SUSPENSION);
            let is_lost = match &mut self.inquiry {
                _ if turn.now() < lapse => false,
                _ if is_other_node_heard || member.tasks_have_ended() => true,
                Some(inquiry) => inquiry.shows_running_since(lapse, turn),
                None => true,
            };
            if is_lost {
                let fault = if member.tasks_have_ended() {
                    NodeFaultKind::ExecutorEnded
                } else {
                    NodeFaultKind::Silent(timeouts.lease)
                };
                member.give_up(fault, timeouts.stop_after_lapse(), scheduler, turn);
            }
        }
    }

    /// The run is ending, so no task waits for the end of an attempt on a silent node.
    pub(super) fn hurry_departures(
        &mut self,
        timeouts: &Timeouts,
        scheduler: &mut Scheduler,
        turn: &mut Turn,
    ) {
        let timeout = timeouts.lease.min(SILENCE_AT_END);
        for member in self.members.values_mut() {
            if member.is_silent() && turn.now() >= member.last_heard() + timeout {
                let fault = NodeFaultKind::Silent(timeout);
                member.give_up(fault, timeouts.stop_within(), scheduler, turn);
            }
            member.salvage(scheduler, turn);
        }
    }

    pub(super) fn report_faults(
        &mut self,
        scheduler: &Scheduler,
        news: &mut Vec<News>,
        now: Duration,
    ) {
        let mut faults = Vec::new();
        for member in self.members.values_mut() {
            if let Some(fault) = member.take_fault() {
                let running = scheduler.node(member.node()).map(|node| node.started());
                faults.push((fault, running, member.time_to_stop(now)));
            }
        }
        for (fault, running, delay) in faults {
            match running {
                Some(running) => news.push(News::Lost {
                    fault: fault.clone(),
                    running,
                    delay,
                }),
                None => self.untold_faults.push(fault.clone()),
            }
            self.count_failure(&fault, news);
        }
    }

    pub(super) fn take_gone(&mut self) -> Vec<Member> {
        let gone = self.members().filter(|member| member.is_gone());
        let gone: Vec<NodeId> = gone.map(Member::node).collect();
        let gone = gone.iter().filter_map(|node| self.members.remove(node));
        let gone: Vec<Member> = gone.collect();
        self.may_linger |= gone.iter().any(|member| !member.has_exited());
        gone
    }

    /// Whether its members have all gone, and no other is expected.
    pub(super) fn is_over(&self, now: Duration) -> bool {
        let have_all_failed = self.failed_nodes.len() >= self.expected_nodes;
        self.members.is_empty() && (self.is_complete || have_all_failed || self.is_overdue(now))
    }

    pub(super) fn dissolve(self, news: &mut Vec<News>) {
        news.extend(self.untold_faults.into_iter().map(News::LeftOut));
        if let Some(job) = self.id.job()
            && self.provider == Provider::Pool
        {
            news.push(News::PoolJobGone {
                job,
                has_achieved: self.has_achieved,
                may_linger: self.may_linger,
            });
        }
    }
}
