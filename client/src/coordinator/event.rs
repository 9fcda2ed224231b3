//! All that can happen to a coordinator, as it arrives on its one queue.

use std::collections::HashMap;

use hqt_core::ids::JobId;
use hqt_core::protocol::messages::{Report, ToCoordinator, ToExecutor};
use hqt_core::storage::headroom::Headroom;
use nix::sys::signal::Signal;
use tokio::sync::mpsc;

use super::request::Reply;
use crate::slurm::sbatch::Refusal;

/// A connection. An executor's is also its node's id.
pub type PeerId = hqt_core::ids::NodeId;

pub type Events = mpsc::Sender<Event>;

pub enum Event {
    Tick,
    Signal(Signal),
    /// Someone has proven to have the run's key.
    Connected(PeerId, Link),
    Message(PeerId, ToCoordinator),
    /// The connection has ended, for this cause unless it was closed in good order.
    Closed(PeerId, Option<String>),
    /// What a lost node had stored without reporting it.
    Salvaged(PeerId, Vec<Report>),
    /// A line from srun or from the executors.
    LauncherSaid(String),
    LauncherEnded,
    /// For each spool.
    Surveyed(Vec<Headroom>),
    Submitted(Result<(JobId, String), Refusal>),
    Listed(Result<HashMap<JobId, Option<String>>, String>),
    /// Another host asks a local run to listen on the network.
    Knocked,
    /// Another coordinator has taken the run over, or it has been deleted.
    Superseded,
    Warning(String),
}

pub enum Outgoing {
    Executor(ToExecutor),
    Reply(Reply),
}

/// The way to a peer. Dropping it closes the connection, once what was sent has gone out.
pub struct Link(pub mpsc::Sender<Outgoing>);

impl Link {
    /// False if the peer is gone, or so far behind that it is as good as gone.
    pub fn send(&self, message: ToExecutor) -> bool {
        self.0.try_send(Outgoing::Executor(message)).is_ok()
    }

    pub fn reply(&self, reply: Reply) {
        // A command that has been interrupted needs no answer.
        let _ = self.0.try_send(Outgoing::Reply(reply));
    }
}
