//! An ordered set that quickly finds its first entry that fits a node.
//!
//! A run may have a size of its own for each of 100,000 tasks, and most may be too large for what a
//! node has free. So the entries are kept in order in blocks, each block knows the least that any of
//! its entries demands, and a search passes over a block that cannot hold a fit in one step.

use super::fit::{Demand, Supply};

/// A block is split in two when it outgrows this.
const MAX_BLOCK: usize = 128;

#[derive(Debug)]
pub struct SizeIndex<K> {
    /// In order. None is empty.
    blocks: Vec<Block<K>>,
}

#[derive(Debug)]
struct Block<K> {
    entries: Vec<Entry<K>>,
    least: Demand,
}

#[derive(Debug)]
struct Entry<K> {
    key: K,
    demand: Demand,
}

impl<K> Block<K> {
    fn recompute_least(&mut self) {
        let demands = self.entries.iter().map(|entry| entry.demand);
        if let Some(least) = demands.reduce(Demand::least) {
            self.least = least;
        }
    }
}

impl<K> Default for SizeIndex<K> {
    fn default() -> Self {
        Self { blocks: Vec::new() }
    }
}

impl<K: Copy + Ord> SizeIndex<K> {
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = K> {
        self.blocks
            .iter()
            .flat_map(|block| &block.entries)
            .map(|entry| entry.key)
    }

    pub fn last(&self) -> Option<K> {
        Some(self.blocks.last()?.entries.last()?.key)
    }

    /// The keys whose demands `supply` meets, in order.
    pub fn fitting(&self, supply: Supply) -> impl Iterator<Item = K> {
        self.blocks
            .iter()
            .filter(move |block| supply.meets(&block.least))
            .flat_map(|block| &block.entries)
            .filter(move |entry| supply.meets(&entry.demand))
            .map(|entry| entry.key)
    }

    /// `key` must not be in the set.
    pub fn insert(&mut self, key: K, demand: Demand) {
        let entry = Entry { key, demand };
        let index = self.block_for(key);
        let Some(block) = self.blocks.get_mut(index) else {
            self.blocks.push(Block {
                entries: vec![entry],
                least: demand,
            });
            return;
        };

        let place = block.entries.partition_point(|other| other.key < key);
        block.entries.insert(place, entry);
        block.least = block.least.least(demand);

        if block.entries.len() > MAX_BLOCK {
            let mut upper = Block {
                entries: block.entries.split_off(MAX_BLOCK / 2),
                least: demand,
            };
            block.recompute_least();
            upper.recompute_least();
            self.blocks.insert(index + 1, upper);
        }
    }

    pub fn remove(&mut self, key: K) {
        let index = self.block_for(key);
        let Some(block) = self.blocks.get_mut(index) else {
            return;
        };
        let Ok(place) = block.entries.binary_search_by_key(&key, |entry| entry.key) else {
            return;
        };

        block.entries.remove(place);
        block.recompute_least();
        if block.entries.is_empty() {
            self.blocks.remove(index);
        }
    }

    /// The last block that starts at or before `key`, or else the first.
    fn block_for(&self, key: K) -> usize {
        let starts_in_time = |block: &Block<K>| block.entries[0].key <= key;
        self.blocks
            .partition_point(starts_in_time)
            .saturating_sub(1)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::time::Duration;

    use hqt_core::task::{Gpus, Resources};

    use super::*;

    fn random_resources(random: &mut fastrand::Rng) -> Resources {
        Resources {
            cpus: random.u32(..8),
            gpus: Gpus(random.u32(..3)),
            memory: random.u64(..1000),
        }
    }

    #[test]
    fn it_finds_what_a_full_search_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut index = SizeIndex::default();
        let mut model = BTreeMap::new();

        for step in 0..6000 {
            let key = random.u32(..1000);
            let is_growing = step < 3000;
            if model.remove(&key).is_some() {
                index.remove(key);
            } else if is_growing {
                let demand = Demand {
                    resources: random_resources(&mut random),
                    time: Duration::from_secs(random.u64(..4)),
                    limit: Duration::from_secs(random.u64(..4)),
                };
                model.insert(key, demand);
                index.insert(key, demand);
            }

            let supply = Supply {
                resources: random_resources(&mut random),
                time_left: Duration::from_secs(random.u64(..4)),
                window: Duration::from_secs(random.u64(..6)),
            };
            let expected = model.iter().filter(|(_, demand)| supply.meets(demand));
            assert!(
                index.fitting(supply).eq(expected.map(|(key, _)| *key)),
                "step {step}"
            );
        }
    }
}
