//! Gives idle nodes back to Slurm: a pool's whole jobs, or the spare nodes of the run's own job.

use std::collections::BTreeMap;
use std::time::Duration;

use hqt_core::ids::NodeId;

use super::pool::Pool;
use crate::coordinator::action::SlurmCall;
use crate::coordinator::members::{Member, Members, Provider};
use crate::coordinator::notice::Notice;
use crate::coordinator::turn::Turn;
use crate::scheduler::{Scheduler, Service};

/// In a run's tail, a node goes back to Slurm after this long without work.
const TAIL_IDLE: Duration = Duration::from_secs(10);

/// A pool's job that has too few nodes for the tasks that wait makes way for a wider one this soon.
const NARROW_IDLE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Idleness {
    idle_since: BTreeMap<NodeId, Duration>,
    /// Nodes of the run's own job whose executors have been dismissed, and that Slurm is yet to get.
    dismissed: Vec<String>,
}

impl Idleness {
    /// The node has had a task since the last look.
    pub fn note_work(&mut self, node: NodeId) {
        self.idle_since.remove(&node);
    }

    pub fn look(&mut self, scheduler: &Scheduler, now: Duration) {
        let before = std::mem::take(&mut self.idle_since);
        for (id, node) in scheduler.nodes() {
            // An unavailable node may be suspended, and that time does not count.
            if node.is_idle() && node.service() != Service::Unavailable {
                self.idle_since
                    .insert(id, before.get(&id).copied().unwrap_or(now));
            }
        }
    }

    fn has_idled(&self, member: &Member, period: Duration, now: Duration) -> bool {
        let since = self.idle_since.get(&member.node());
        member.is_working() && since.is_some_and(|&since| now - since >= period)
    }

    /// Dismisses the executors of each job of the pool that has been idle for `period`.
    pub fn release_pool_jobs(
        &self,
        period: Duration,
        pool: &Pool,
        members: &mut Members,
        scheduler: &mut Scheduler,
        turn: &mut Turn,
    ) {
        if self.idle_since.is_empty() {
            return;
        }
        let backlog = pool.backlog(scheduler);
        let mut released = Vec::new();
        for allocation in members.allocations() {
            let is_too_narrow = allocation.members().count() < backlog.width as usize;
            let period = if is_too_narrow {
                period.min(NARROW_IDLE)
            } else {
                period
            };
            let mut nodes = allocation.members().peekable();
            if allocation.provider() == Provider::Pool
                && let Some(job) = allocation.id().job()
                && nodes.peek().is_some()
                && nodes.all(|member| self.has_idled(member, period, turn.now()))
            {
                turn.notify(Notice::IdleJobReleased(job, period));
                let makes_way = is_too_narrow && pool.widens(job, backlog.width);
                released.extend(
                    allocation
                        .members()
                        .map(|member| (member.node(), makes_way)),
                );
            }
        }
        // A job has not failed for having had nothing to do. But if it idles beside tasks that are
        // ready, as when it is too short for them, the next would do the same.
        for (node, makes_way) in released {
            if backlog.tasks == 0 || makes_way {
                members.note_achievement(node);
            }
            if let Some(member) = members.get_mut(node) {
                member.dismiss(0, scheduler, turn);
            }
        }
    }

    /// With no task left to start, dismisses the executors of the run's own job that idle.
    pub fn release_tail(
        &mut self,
        members: &mut Members,
        scheduler: &mut Scheduler,
        turn: &mut Turn,
    ) {
        // Slurm keeps the batch host, which is the first node even for srun, and the run needs one.
        let spare: Vec<NodeId> = own_members(members)
            .filter(|member| !member.is_first_of_step())
            .filter(|member| self.has_idled(member, TAIL_IDLE, turn.now()))
            .map(Member::node)
            .collect();
        // Where the first node has been lost, another must stay in its place.
        let staying = own_members(members).filter(|member| member.is_sound());
        if staying
            .filter(|member| !spare.contains(&member.node()))
            .count()
            == 0
        {
            return;
        }
        for node in spare {
            if let Some(member) = members.get_mut(node) {
                self.dismissed.push(member.name().to_owned());
                member.dismiss(0, scheduler, turn);
            }
        }
    }

    /// Has Slurm take the dismissed nodes out of the job, once their executors have gone.
    pub fn shrink_job(&mut self, members: &Members, turn: &mut Turn) {
        if self.dismissed.is_empty() || !own_members(members).all(Member::is_staying) {
            return;
        }
        let kept = own_members(members).map(|member| member.name().to_owned());
        let kept: Vec<String> = kept.collect();
        if let Some(job) = members.own_job()
            && !kept.is_empty()
        {
            turn.notify(Notice::Shrinking(std::mem::take(&mut self.dismissed)));
            turn.ask_slurm(SlurmCall::Shrink(job, kept));
        }
    }
}

fn own_members(members: &Members) -> impl Iterator<Item = &Member> {
    members
        .allocations()
        .filter(|allocation| allocation.provider() == Provider::Launcher)
        .flat_map(|allocation| allocation.members())
}
