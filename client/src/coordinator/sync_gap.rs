//! Tells the nodes of a large run to sync less often, so that the run's own rate stays bounded.

use std::time::Duration;

use hqt_core::ids::NodeId;
use hqt_core::protocol::messages::ToExecutor;
use hqt_core::storage::pace;

use super::settings::RunSettings;
use super::turn::Turn;
use crate::scheduler::Scheduler;

pub struct SyncGap {
    sync_interval: Duration,
    last_sent: Duration,
}

impl SyncGap {
    pub fn new(settings: &RunSettings) -> Self {
        Self {
            sync_interval: settings.sync_interval,
            last_sent: pace::SHORTEST_GAP,
        }
    }

    pub fn adjust(&mut self, nodes: &[NodeId], scheduler: &mut Scheduler, turn: &mut Turn) {
        let gap = pace::gap(nodes.len());
        // That is what a node starts with.
        if gap == pace::SHORTEST_GAP && self.last_sent == gap {
            return;
        }
        self.last_sent = gap;
        scheduler.set_sync_interval(self.sync_interval.max(gap));
        for &node in nodes {
            turn.send(node, ToExecutor::SyncGap(gap));
        }
    }
}
