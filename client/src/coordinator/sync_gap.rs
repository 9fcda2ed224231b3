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

#[cfg(test)]
mod tests {
    use hqt_core::ledger::Ledger;
    use hqt_core::ledger::causes::Causes;
    use hqt_core::workload::Workload;

    use super::*;
    use crate::coordinator::action::Action;

    #[test]
    fn nodes_are_slowed_while_they_are_many_and_only_then() {
        let settings = RunSettings::default();
        let mut scheduler = Scheduler::new(
            Workload::default(),
            Ledger::default(),
            Causes::default(),
            1,
            &settings.limits,
        );
        let mut sync_gap = SyncGap::new(&settings);
        for (count, millis) in [(3, None), (400, Some(2000)), (3, Some(200)), (3, None)] {
            let nodes: Vec<NodeId> = (0..count).map(NodeId).collect();
            let mut turn = Turn::new(Duration::ZERO, 0);
            sync_gap.adjust(&nodes, &mut scheduler, &mut turn);
            let mut sent = Vec::new();
            for action in turn.into_decisions().actions {
                if let Action::Send(_, ToExecutor::SyncGap(gap)) = action {
                    sent.push(gap.as_millis());
                }
            }
            assert_eq!(sent, millis.map_or(Vec::new(), |it| vec![it; nodes.len()]));
        }
    }
}
