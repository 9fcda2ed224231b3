//! Counts the results that a run's files hold by their nodes.

use std::collections::BTreeMap;

use super::{Event, History, fact};
use crate::ids::everything;
use crate::ledger::{Ledger, Phase};
use crate::rundir::journal::Entry;
use crate::rundir::layout::{RunDir, RunDirError};
use crate::rundir::summary::NodeSummary;

/// The nodes that have a success or a failure which stands in `ledger`.
pub fn nodes(run: &RunDir, ledger: &Ledger) -> Result<Vec<NodeSummary>, RunDirError> {
    if ledger.counts().succeeded + ledger.counts().failed == 0 {
        return Ok(Vec::new());
    }
    let mut nodes: BTreeMap<String, NodeSummary> = BTreeMap::new();
    History::new(run, everything()).catch_up(|event| match event {
        Event::Entry(Entry::Joined { node, capacity, .. }) => {
            nodes.entry(node.clone()).or_default().capacity = *capacity
        }
        Event::Entry(_) => {}
        Event::Page(_, page) => {
            let node = nodes.entry(page.node.clone()).or_default();
            for record in &page.records {
                let task = record.attempt().task;
                let status = fact(page.epoch, record);
                if ledger.live().contains(&task) && ledger.status(task) == status {
                    node.succeeded += u32::from(status.phase == Phase::Succeeded);
                    node.failed += u32::from(status.phase == Phase::Failed);
                }
            }
        }
    })?;
    nodes.retain(|_, node| node.succeeded + node.failed > 0);
    let named = |(name, node)| NodeSummary {
        name,
        state: "done".to_owned(),
        ..node
    };
    Ok(nodes.into_iter().map(named).collect())
}
