//! `--after-each`: which tasks of two groups agree on the variables that both have.
//!
//! The group that is waited for has the *producers*, and the group that waits has the *consumers*.
//! A task's *key* is its values of the shared variables, and a consumer waits for every producer
//! with its key. No pair is ever stored. A sweep is a product of dimensions, so the combinations
//! with a key are a product too: of the matching rows of each dimension that has a shared variable,
//! and of all rows of the others.
//!
//! The producers' keys have numbers, so that a range can stand for many. A key's number is that of
//! its first combination, if the dimensions without a shared variable are left out.
//!
//! Mostly the two sweeps are *aligned*: they begin with the same dimensions, and share nothing else.
//! Each key then has one block of neighbouring combinations on either side, and a range of any size
//! is paired by arithmetic. Other sweeps are paired one combination at a time.

use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeSet;

use super::row_index::{RowIndex, RowIndexes};
use super::sweep::{Dimension, Sweep};
use crate::task::Variable;

/// The shared variables, in the order of their names.
pub type Key = Vec<Variable>;

/// Finds the combinations of one sweep that have a given key.
#[derive(Debug)]
pub struct Side {
    sweep: Sweep,
    shared: Vec<String>,
    /// For each dimension that has a shared variable.
    indexes: Vec<Option<Arc<RowIndex>>>,
}

#[derive(Debug)]
pub struct Pairing {
    pub producers: Side,
    pub consumers: Side,
    /// If the sweeps are aligned.
    blocks: Option<Blocks>,
}

/// How many combinations each key has.
#[derive(Clone, Copy, Debug)]
struct Blocks {
    producers: u32,
    consumers: u32,
}

/// Of the `total` combinations that the producers have for each of `keys`, this is `count`.
#[derive(Clone, Debug, PartialEq)]
pub struct Portion {
    pub keys: Range<u32>,
    pub count: u32,
    pub total: u32,
}

impl Pairing {
    pub fn new(producers: &Sweep, consumers: &Sweep, indexes: &mut RowIndexes) -> Self {
        let mut shared: Vec<String> = producers
            .names()
            .filter(|name| consumers.names().any(|other| other == *name))
            .cloned()
            .collect();
        shared.sort();
        let producers = Side::new(producers, &shared, indexes);
        let consumers = Side::new(consumers, &shared, indexes);
        Self {
            blocks: blocks(&producers, &consumers),
            producers,
            consumers,
        }
    }

    pub fn shares_nothing(&self) -> bool {
        self.producers.shared.is_empty()
    }

    /// The key of a consumer that has no producer, if there is one.
    pub fn orphan(&self) -> Option<Key> {
        let consumers = &self.consumers.sweep;
        // Each dimension of the producers can be checked by itself, since they form a product.
        for (dimension, index) in self.producers.shared_dimensions() {
            if consumers.0.contains(dimension) {
                continue;
            }
            let overlaps = |other: &&Dimension| {
                let mut names = other.names().iter();
                names.any(|name| dimension.names().contains(name))
            };
            let involved = Sweep(consumers.0.iter().filter(overlaps).cloned().collect());
            for combination in 0..involved.count() {
                let key = self.consumers.key_among(involved.variables(combination));
                if index.rows_with(&key).is_empty() {
                    return Some(key);
                }
            }
        }
        None
    }

    /// Shows `visit` which keys these combinations of the producers have. A key may come again.
    pub fn portions(&self, mut combinations: Range<u32>, mut visit: impl FnMut(Portion)) {
        let Some(Blocks {
            producers: total, ..
        }) = self.blocks
        else {
            for combination in combinations {
                visit(self.producers.portion_of(combination));
            }
            return;
        };
        while !combinations.is_empty() {
            let first = combinations.start / total;
            let count = (total - combinations.start % total).min(combinations.len() as u32);
            let key_count = if count == total {
                combinations.len() as u32 / total
            } else {
                1
            };
            combinations.start += count * key_count;
            visit(Portion {
                keys: first..first + key_count,
                count,
                total,
            });
        }
    }

    /// The combinations of the consumers that have one of the keys with these numbers.
    pub fn consumers_of(&self, keys: &RangeSet<u32>) -> RangeSet<u32> {
        let mut combinations = RangeSet::new();
        for keys in keys.iter().cloned() {
            if let Some(Blocks { consumers, .. }) = self.blocks {
                combinations.insert(keys.start * consumers..keys.end * consumers);
                continue;
            }
            for number in keys {
                let key = self.producers.key_numbered(number);
                self.consumers.gather(&key, 0, 0, &mut combinations);
            }
        }
        combinations
    }
}

fn blocks(producers: &Side, consumers: &Side) -> Option<Blocks> {
    let leading = producers.shared_dimensions().count();
    let has_twins = |(_, index): (_, &RowIndex)| index.has_twins();
    let (ours, rest_of_producers) = producers.sweep.0.split_at_checked(leading)?;
    let (theirs, rest_of_consumers) = consumers.sweep.0.split_at_checked(leading)?;
    let size = |rest: &[Dimension]| rest.iter().map(Dimension::count).product();
    let blocks = Blocks {
        producers: size(rest_of_producers),
        consumers: size(rest_of_consumers),
    };
    let is_aligned = ours == theirs && !producers.shared_dimensions().any(has_twins);
    (is_aligned && blocks.producers > 0 && blocks.consumers > 0).then_some(blocks)
}

impl Side {
    fn new(sweep: &Sweep, shared: &[String], indexes: &mut RowIndexes) -> Self {
        let index = |dimension| indexes.get(dimension, shared);
        Self {
            sweep: sweep.clone(),
            shared: shared.to_vec(),
            indexes: sweep.0.iter().map(index).collect(),
        }
    }

    fn shared_dimensions(&self) -> impl DoubleEndedIterator<Item = (&Dimension, &RowIndex)> {
        let dimensions = self.sweep.0.iter().zip(&self.indexes);
        dimensions.filter_map(|(dimension, index)| Some((dimension, index.as_deref()?)))
    }

    pub fn key(&self, combination: u32) -> Key {
        self.key_among(self.sweep.variables(combination))
    }

    fn key_among(&self, mut variables: Vec<Variable>) -> Key {
        variables.retain(|(name, _)| self.shared.contains(name));
        variables.sort();
        variables
    }

    fn key_numbered(&self, mut number: u32) -> Key {
        let mut variables = Vec::new();
        for (dimension, _) in self.shared_dimensions().rev() {
            variables.extend(dimension.row(number % dimension.count()));
            number /= dimension.count();
        }
        self.key_among(variables)
    }

    fn portion_of(&self, combination: u32) -> Portion {
        let mut number = 0;
        let mut total = 1;
        for (place, (dimension, index)) in self.sweep.0.iter().zip(&self.indexes).enumerate() {
            let mut row = self.sweep.row_in(place, combination);
            match index {
                None => {
                    total *= dimension.count();
                    continue;
                }
                Some(index) if index.has_twins() => {
                    let twins = index.rows_with(&dimension.row(row));
                    total *= twins.len() as u32;
                    row = twins.first().copied().unwrap_or(row);
                }
                Some(_) => {}
            }
            number = number * dimension.count() + row;
        }
        Portion {
            keys: number..number + 1,
            count: 1,
            total,
        }
    }

    /// The dimensions with the shared ones outermost, so that each key is finished before the next.
    pub fn nesting(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.indexes.len()).collect();
        order.sort_by_key(|&place| self.indexes[place].is_none());
        order
    }

    pub fn combinations_with(&self, key: &Key) -> RangeSet<u32> {
        let mut combinations = RangeSet::new();
        self.gather(key, 0, 0, &mut combinations);
        combinations
    }

    /// A combination is a number whose digits are rows. This adds those that have `key` and begin
    /// with `outer`, which has the digits of the dimensions before `place`.
    fn gather(&self, key: &Key, place: usize, outer: u32, found: &mut RangeSet<u32>) {
        let inner = &self.sweep.0[place..];
        if self.indexes[place..].iter().all(Option::is_none) {
            let size: u32 = inner.iter().map(Dimension::count).product();
            if size > 0 {
                found.insert(outer * size..(outer + 1) * size);
            }
            return;
        }

        let count = inner[0].count();
        if let Some(index) = &self.indexes[place] {
            for row in index.rows_with(key).iter() {
                self.gather(key, place + 1, outer * count + row, found);
            }
        } else {
            for row in 0..count {
                self.gather(key, place + 1, outer * count + row, found);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::workload::sweep::samples::{numbers, random_sweep};

    /// In every other pair, the consumers begin as the producers do.
    fn random_pairing(seed: u64) -> Pairing {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut producers = random_sweep(&mut random);
        let mut consumers = random_sweep(&mut random);
        if random.bool() {
            consumers = producers.clone();
            producers.0.push(numbers("p", 0, random.u32(1..4)));
            consumers.0.push(numbers("q", 0, random.u32(1..4)));
        }
        Pairing::new(&producers, &consumers, &mut RowIndexes::default())
    }

    fn search(side: &Side, is_wanted: impl Fn(&Key) -> bool) -> Vec<u32> {
        let all = 0..side.sweep.count();
        all.filter(|&other| is_wanted(&side.key(other))).collect()
    }

    fn listed(ranges: RangeSet<u32>) -> Vec<u32> {
        ranges.into_iter().flatten().collect()
    }

    #[test]
    fn pairs_are_those_that_a_full_search_finds() {
        for seed in 0..200 {
            let pairing = random_pairing(seed);
            let mut has_orphan = false;
            for combination in 0..pairing.consumers.sweep.count().min(40) {
                let key = pairing.consumers.key(combination);
                let expected = search(&pairing.producers, |other| *other == key);
                let found = pairing.producers.combinations_with(&key);
                assert_eq!(listed(found), expected, "seed {seed}");
            }
            for combination in 0..pairing.consumers.sweep.count() {
                let key = pairing.consumers.key(combination);
                has_orphan |= pairing.producers.combinations_with(&key).is_empty();
            }
            assert_eq!(pairing.orphan().is_some(), has_orphan, "seed {seed}");
        }
    }

    #[test]
    fn a_range_of_producers_has_the_keys_and_consumers_of_its_members() {
        for seed in 0..300 {
            let pairing = random_pairing(seed);
            let mut random = fastrand::Rng::with_seed(seed);
            let end = random.u32(1..=pairing.producers.sweep.count());
            let range = random.u32(..end)..end;

            let mut expected: BTreeMap<Key, u32> = BTreeMap::new();
            for combination in range.clone() {
                *expected
                    .entry(pairing.producers.key(combination))
                    .or_default() += 1;
            }
            let mut counts: BTreeMap<u32, u32> = BTreeMap::new();
            pairing.portions(range, |portion| {
                for number in portion.keys {
                    let key = pairing.producers.key_numbered(number);
                    let all = listed(pairing.producers.combinations_with(&key));
                    assert_eq!(portion.total as usize, all.len(), "seed {seed}");
                    *counts.entry(number).or_default() += portion.count;
                }
            });
            let by_key = |(&number, &count)| (pairing.producers.key_numbered(number), count);
            assert_eq!(BTreeMap::from_iter(counts.iter().map(by_key)), expected);

            let keys = counts.keys().map(|&number| number..number + 1).collect();
            assert_eq!(
                listed(pairing.consumers_of(&keys)),
                search(&pairing.consumers, |key| expected.contains_key(key)),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn aligned_sweeps_of_any_size_are_paired_in_a_few_steps() {
        let samples = numbers("sample", 1, 10_000_000);
        let producers = Sweep(vec![samples.clone(), numbers("lane", 1, 4)]);
        let pairing = Pairing::new(
            &producers,
            &Sweep(vec![samples]),
            &mut RowIndexes::default(),
        );
        let mut portions = Vec::new();
        pairing.portions(3..39_999_998, |it| portions.push((it.keys, it.count)));
        assert_eq!(
            portions,
            [(0..1, 1), (1..9_999_999, 4), (9_999_999..10_000_000, 2)]
        );
    }
}
