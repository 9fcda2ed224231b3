//! A `tracing` event for each input and each action, which together tell all that a coordinator did.
//!
//! Commands, environments and requests may hold secrets, so only their sizes are shown.

use hqt_core::protocol::messages::{ToCoordinator, ToExecutor};
use tracing::{debug, trace};

use crate::coordinator::action::Action;
use crate::coordinator::input::{Input, Written};

pub fn input(input: &Input) {
    match input {
        Input::Message(peer, ToCoordinator::Request { version, body }) => {
            debug!(peer = peer.0, version, bytes = body.len(), "request");
        }
        Input::Message(peer, ToCoordinator::Stored(reports)) => {
            for report in reports {
                trace!(peer = peer.0, ?report.attempt, ?report.outcome, "stored");
            }
        }
        Input::Salvaged(node, reports) => {
            debug!(peer = node.0, results = reports.len(), "salvaged");
        }
        Input::CommandsLoaded(Ok(blocks)) => trace!(blocks = blocks.len(), "commands loaded"),
        Input::Written(Written {
            journal: Ok(()),
            summary: Ok(()),
        }) => trace!("written"),
        Input::Written(Written { journal, summary }) => {
            let journal = journal.as_ref().map_err(|unwritten| &unwritten.cause);
            debug!(?journal, ?summary, "not written");
        }
        Input::Closed(..) => debug!(?input),
        input if input.is_routine() => trace!(?input),
        input => debug!(?input),
    }
}

pub fn action(action: &Action) {
    match action {
        Action::Send(node, ToExecutor::Run(batches)) => {
            for task in batches.iter().flat_map(|batch| &batch.tasks) {
                trace!(peer = node.0, ?task.attempt, "assign");
            }
        }
        Action::Commit(additions) => debug!(additions = additions.len(), "commit"),
        Action::Write(write) => {
            let entries = write.entries.len();
            trace!(entries, ?write.status.tasks, write.is_awaited, "write");
        }
        Action::Exit(status) => debug!(?status.tasks, "exit"),
        // The runtime shows a notice in words.
        Action::Notify(_) | Action::ShowProgress { .. } => {}
        Action::Send(_, ToExecutor::Recall(_)) | Action::LoadCommands(_) => trace!(?action),
        action => debug!(?action),
    }
}
