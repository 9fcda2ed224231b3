//! The latest figures for the run's folders, and each executor's share of the room in the spools.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hqt_core::ids::NodeId;
use hqt_core::paths::path;
use hqt_core::protocol::messages::ToExecutor;
use hqt_core::storage::blockage::Blockage;
use hqt_core::storage::budget::{Allowance, divide};
use hqt_core::storage::headroom::{Headroom, Limit, Unit};

use super::action::Action;
use super::ending::Shortage;
use super::notice::Notice;
use super::settings::RunFacts;
use super::turn::Turn;

pub struct DiskSpace {
    /// The spools, and then the other folders that tasks write to.
    folders: Vec<PathBuf>,
    spools: usize,
    /// For each folder. Empty until the first probe.
    headrooms: Vec<Headroom>,
    /// The size of the write with which a node waits, by spool.
    needs: BTreeMap<(usize, NodeId), u64>,
}

impl DiskSpace {
    pub fn new(run: &RunFacts) -> Self {
        Self {
            folders: [run.spools.as_slice(), run.watched.as_slice()].concat(),
            spools: run.spools.len(),
            headrooms: Vec::new(),
            needs: BTreeMap::new(),
        }
    }

    pub fn is_spool(&self, folder: &Path) -> bool {
        self.folders[..self.spools]
            .iter()
            .any(|spool| spool == folder)
    }

    pub fn probed(&mut self, headrooms: Vec<Headroom>, turn: &mut Turn) {
        let is_first = self.headrooms.is_empty();
        self.headrooms = headrooms;
        if is_first {
            self.warn_of_little_room(turn);
        }
    }

    /// Folders on one filesystem share a limit, which is named once.
    fn warn_of_little_room(&self, turn: &mut Turn) {
        let mut named = Vec::new();
        for (folder, headroom) in self.folders.iter().zip(&self.headrooms) {
            for unit in [Unit::Bytes, Unit::Files] {
                if let Some(limit) = headroom.tightest(unit)
                    && limit.is_low()
                    && !named.contains(&(unit, limit.most))
                {
                    named.push((unit, limit.most));
                    turn.notify(Notice::LittleRoom(folder.clone(), *limit));
                }
            }
        }
    }

    pub fn note_need(&mut self, node: NodeId, spool: usize, bytes: u64, turn: &mut Turn) {
        if spool < self.spools {
            self.needs.insert((spool, node), bytes);
        }
        turn.act(Action::ProbeQuotas);
    }

    /// Divides the room of each spool among `nodes`, if there are figures.
    pub fn grant_allowances(&mut self, nodes: &[NodeId], turn: &mut Turn) {
        if self.headrooms.is_empty() {
            return;
        }
        let needs = std::mem::take(&mut self.needs);
        let mut allowances: Vec<Vec<Allowance>> = vec![Vec::new(); nodes.len()];
        for (spool, headroom) in self.headrooms.iter().take(self.spools).enumerate() {
            let need_of = |&node: &NodeId| needs.get(&(spool, node)).copied().unwrap_or(0);
            let waiting: Vec<u64> = nodes.iter().map(need_of).collect();
            let shares = divide(headroom.spendable(), &waiting);
            for (of_node, share) in allowances.iter_mut().zip(shares) {
                of_node.push(share);
            }
        }
        for (&node, of_node) in nodes.iter().zip(allowances) {
            turn.send(node, ToExecutor::Allowances(of_node));
        }
    }

    /// The blockage, with the limit that it has reached if the figures bear that out.
    pub fn shortage(&self, blockage: &Blockage) -> Shortage {
        let mut figures = self.folders.iter().zip(&self.headrooms);
        let headroom = figures.find(|(folder, _)| *folder == path(&blockage.folder));
        let spent = |unit| {
            let limit = headroom?.1.tightest(unit)?;
            is_spent(limit).then_some(*limit)
        };
        let units = [blockage.unit, Unit::Bytes, Unit::Files];
        Shortage {
            blockage: blockage.clone(),
            limit: units.into_iter().find_map(spent),
        }
    }

    /// The tightest limit on bytes of each spool that has a known one.
    pub fn spool_limits(&self) -> Vec<(PathBuf, Limit)> {
        let mut limits = Vec::new();
        for (spool, headroom) in self.folders[..self.spools].iter().zip(&self.headrooms) {
            if let Some(limit) = headroom.tightest(Unit::Bytes) {
                limits.push((spool.clone(), *limit));
            }
        }
        limits
    }
}

/// Whether what is left is within twice the margin and one more write.
fn is_spent(limit: &Limit) -> bool {
    let one_write = match limit.unit {
        Unit::Bytes => 1 << 20,
        Unit::Files => 1,
    };
    limit.left() <= 2 * limit.margin() + one_write
}
