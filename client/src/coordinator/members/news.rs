//! What the other parts of the coordinator need to hear about its executors.

use std::time::Duration;

use hqt_core::ids::{JobId, NodeId};
use hqt_core::protocol::messages::Hello;
use hqt_core::task::Resources;

use crate::coordinator::action::Action;
use crate::coordinator::ending::NodeFault;
use crate::coordinator::notice::Notice;
use crate::coordinator::turn::Turn;

/// The launch number of the executors that the coordinator's own launcher starts.
pub const OWN_LAUNCH: u32 = 0;

/// Who started an allocation's executors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provider {
    /// The coordinator's own srun, or the coordinator itself.
    Launcher,
    Pool,
    /// Someone's `hqt join`.
    User,
}

impl Provider {
    pub fn of(hello: &Hello) -> Self {
        match hello.launch {
            Some(OWN_LAUNCH) => Self::Launcher,
            Some(_) => Self::Pool,
            None => Self::User,
        }
    }
}

#[derive(Debug)]
pub enum News {
    /// The node has become one of the scheduler's.
    Admitted(NodeId),
    /// An allocation has all the nodes that it will get.
    Complete(Arrival),
    /// A node has failed before it could work, and others go on.
    LeftOut(NodeFault),
    /// Most of the launcher's nodes have failed at the start. This was the last.
    MostNodesFailed(NodeFault),
    /// A node that worked is out of the run. Its tasks may run elsewhere after `delay`.
    Lost {
        fault: NodeFault,
        running: u32,
        delay: Duration,
    },
    /// The scheduler has let go of the node, which had offered `capacity` for `time`.
    Gone {
        node: NodeId,
        capacity: Resources,
        time: Duration,
        /// What its tasks without a result have held, and for how long.
        unreported: (Resources, Duration),
    },
    PoolJobGone {
        job: JobId,
        /// A task has ended on it, or it had no task to run.
        has_achieved: bool,
        /// An executor of it has not exited, and may keep the job from ending.
        may_linger: bool,
    },
}

/// Nodes that have come to work.
#[derive(Debug)]
pub struct Arrival {
    pub provider: Provider,
    pub job: Option<JobId>,
    pub nodes: Vec<String>,
    /// Of all the nodes together.
    pub capacity: Resources,
    /// Of each node, the largest first: by GPUs, then by CPUs, then by memory.
    pub sizes: Vec<Resources>,
    pub time_left: Option<Duration>,
}

impl Arrival {
    /// Tells of nodes that have joined a run that is under way.
    pub fn announce(self, turn: &mut Turn) {
        turn.notify(Notice::Joined {
            nodes: self.nodes.len(),
            job: self.job,
            capacity: self.capacity,
        });
        turn.act(Action::ProbeQuotas);
        self.list(turn);
    }

    pub fn list(self, turn: &mut Turn) {
        turn.notify(Notice::Roster {
            nodes: self.nodes,
            job: self.job,
        });
    }
}
