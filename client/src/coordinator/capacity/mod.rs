//! Keeps the run's nodes in step with its work: asks Slurm for more, and gives idle ones back.

mod broken;
mod planner;

mod pool;

mod idleness;

use std::time::Duration;

use hqt_core::ids::{JobId, NodeId};

use self::idleness::Idleness;
pub use self::pool::{Demand, Pool};
use super::ending::Halt;
use super::members::{Member, Members};
use super::notice::Notice;
use super::settings::{JobOwner, RunSettings, Supply};
use super::turn::Turn;
use crate::scheduler::{Node, Scheduler, Service};

const DEFAULT_POOL_IDLE: Duration = Duration::from_secs(60);

pub struct Capacity {
    pool: Option<Pool>,
    /// How long a job of the pool may be idle.
    pool_idle: Duration,
    /// The run's own job exists for it alone, and the user has not asked to keep its nodes.
    may_shrink: bool,
    idleness: Idleness,
}

impl Capacity {
    pub fn new(settings: &RunSettings, supply: &Supply) -> Self {
        let pool = match supply {
            Supply::Pool { limits, estimate } => Some(Pool::new(*limits, *estimate)),
            Supply::ThisMachine | Supply::Step { .. } => None,
        };
        let owns_job = matches!(supply, Supply::Step { job, .. } if *job != JobOwner::User);
        Self {
            pool,
            pool_idle: settings.idle.unwrap_or(DEFAULT_POOL_IDLE),
            may_shrink: owns_job && !settings.keeps_nodes,
            idleness: Idleness::default(),
        }
    }

    pub fn pool(&self) -> Option<&Pool> {
        self.pool.as_ref()
    }

    pub fn pool_mut(&mut self) -> Option<&mut Pool> {
        self.pool.as_mut()
    }

    pub fn note_work(&mut self, node: NodeId) {
        self.idleness.note_work(node);
    }

    /// Returns the run's end if it can get no more nodes.
    pub fn review(
        &mut self,
        demand: Demand,
        members: &mut Members,
        scheduler: &mut Scheduler,
        turn: &mut Turn,
    ) -> Option<Halt> {
        if self.pool.is_none() && !self.may_shrink {
            return None;
        }
        self.idleness.look(scheduler, turn.now());
        let needs_spares = scheduler.nodes().any(|(_, node)| may_hand_tasks_back(node));
        if let Some(pool) = &mut self.pool {
            pool.note_broken_nodes(scheduler);
            if !demand.is_held_up && !needs_spares {
                self.idleness
                    .release_pool_jobs(self.pool_idle, pool, members, scheduler, turn);
            }
            return pool.review(demand, scheduler, turn);
        }
        self.idleness.shrink_job(members, turn);
        if !demand.is_open && !needs_spares && scheduler.has_started_all() {
            self.idleness.release_tail(members, scheduler, turn);
        }
        None
    }
}

/// Gives back a job that has only broken nodes, before they get a task.
pub fn turn_away(job: JobId, members: &mut Members, scheduler: &mut Scheduler, turn: &mut Turn) {
    turn.notify(Notice::BrokenJobReleased(job));
    let of_job = members
        .allocations()
        .filter(|it| it.id().job() == Some(job));
    let nodes: Vec<NodeId> = of_job
        .flat_map(|it| it.members())
        .map(Member::node)
        .collect();
    for node in nodes {
        // The pool has not failed for this: its next job keeps off the node.
        members.note_achievement(node);
        if let Some(member) = members.get_mut(node) {
            member.dismiss(0, scheduler, turn);
        }
    }
}

/// Whether tasks that the node holds, or has failed, may soon need another node.
fn may_hand_tasks_back(node: &Node) -> bool {
    match node.service() {
        Service::Working => false,
        Service::Suspect => true,
        Service::Unavailable | Service::SetAside | Service::Leaving => !node.is_idle(),
    }
}
