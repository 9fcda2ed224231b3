//! `--after-each`: which tasks of two groups agree on the variables that both have.
//!
//! The group that is waited for has the *producers*, and the group that waits has the *consumers*.
//! A task's *key* is its values of the shared variables, and a consumer waits for every producer
//! with its key. No pair is ever stored. A sweep is a product of dimensions, so the combinations
//! with a key are a product too: of the matching rows of each dimension that has a shared variable,
//! and of all rows of the others. A range of numbers finds its matching row by arithmetic, and a
//! list or a table by an index.

use std::collections::HashMap;

use bstr::{BString, ByteSlice};

use super::sweep::{Dimension, Sweep};
use crate::task::Variable;

/// The shared variables, in the order of their names.
pub type Key = Vec<Variable>;

/// Finds the combinations of one sweep that have a given key.
#[derive(Debug)]
pub struct Side {
    shared: Vec<String>,
    /// One for each dimension. It is empty unless that is a list or table with a shared variable.
    indexes: Vec<RowIndex>,
}

/// The rows of a dimension, by their values of the shared variables.
type RowIndex = HashMap<Vec<BString>, Vec<u32>>;

#[derive(Debug)]
pub struct Pairing {
    pub producers: Side,
    pub consumers: Side,
}

impl Pairing {
    pub fn new(producers: &Sweep, consumers: &Sweep) -> Self {
        let mut shared: Vec<String> = producers
            .names()
            .filter(|name| consumers.names().any(|other| other == *name))
            .cloned()
            .collect();
        shared.sort();
        Self {
            producers: Side::new(producers, &shared),
            consumers: Side::new(consumers, &shared),
        }
    }

    pub fn shares_nothing(&self) -> bool {
        self.producers.shared.is_empty()
    }

    /// The key of a consumer that has no producer, if there is one.
    pub fn orphan(&self, producers: &Sweep, consumers: &Sweep) -> Option<Key> {
        // Each dimension of the producers can be checked by itself, since they form a product.
        for (index, dimension) in producers.0.iter().enumerate() {
            if !self.producers.is_shared(dimension) || consumers.0.contains(dimension) {
                continue;
            }
            let overlapping = consumers
                .0
                .iter()
                .filter(|other| has_any(other, dimension.names()));
            let involved = Sweep(overlapping.cloned().collect());
            for combination in 0..involved.count() {
                let key = self.consumers.key(&involved, combination);
                if self.producers.rows_with(dimension, index, &key).is_empty() {
                    return Some(key);
                }
            }
        }
        None
    }
}

fn has_any(dimension: &Dimension, names: &[String]) -> bool {
    dimension.names().iter().any(|name| names.contains(name))
}

fn row_index(dimension: &Dimension, shared: &[String]) -> RowIndex {
    let mut index = RowIndex::new();
    if matches!(dimension, Dimension::Rows { .. }) && has_any(dimension, shared) {
        for row in 0..dimension.count() {
            let mut variables = dimension.row(row);
            variables.retain(|(name, _)| shared.contains(name));
            let values = variables.into_iter().map(|(_, value)| value).collect();
            index.entry(values).or_default().push(row);
        }
    }
    index
}

/// The row of a range of numbers that is written exactly as `value`, leading zeros included.
fn row_of_number(dimension: &Dimension, value: &BString) -> Option<u32> {
    let Dimension::Numbers {
        first, step, count, ..
    } = *dimension
    else {
        return None;
    };
    let number: i64 = value.to_str().ok()?.parse().ok()?;
    let row = u32::try_from(number.checked_sub(first)?.checked_div(step)?).ok()?;
    let is_exact = row < count && dimension.row(row).first()?.1 == *value;
    is_exact.then_some(row)
}

impl Side {
    fn new(sweep: &Sweep, shared: &[String]) -> Self {
        Self {
            shared: shared.to_vec(),
            indexes: sweep
                .0
                .iter()
                .map(|dimension| row_index(dimension, shared))
                .collect(),
        }
    }

    fn is_shared(&self, dimension: &Dimension) -> bool {
        has_any(dimension, &self.shared)
    }

    pub fn key(&self, sweep: &Sweep, combination: u32) -> Key {
        let mut key = sweep.variables(combination);
        key.retain(|(name, _)| self.shared.contains(name));
        key.sort();
        key
    }

    /// The dimensions with the shared ones outermost, so that each key is finished before the next.
    pub fn nesting(&self, sweep: &Sweep) -> Vec<usize> {
        let mut order: Vec<usize> = (0..sweep.0.len()).collect();
        order.sort_by_key(|&index| !self.is_shared(&sweep.0[index]));
        order
    }

    /// The rows of a shared dimension that agree with `key`.
    fn rows_with(&self, dimension: &Dimension, index: usize, key: &Key) -> Vec<u32> {
        let value_of = |name: &String| {
            key.iter()
                .find(|(other, _)| other == name)
                .map(|(_, value)| value.clone())
        };
        let values: Vec<BString> = dimension.names().iter().filter_map(value_of).collect();
        match dimension {
            Dimension::Rows { .. } => self.indexes[index]
                .get(&values)
                .cloned()
                .unwrap_or_default(),
            Dimension::Numbers { .. } => values
                .iter()
                .filter_map(|value| row_of_number(dimension, value))
                .collect(),
        }
    }

    /// How many combinations have `key`.
    pub fn count_with(&self, sweep: &Sweep, key: &Key) -> u32 {
        let count = |(index, dimension): (usize, &Dimension)| {
            if self.is_shared(dimension) {
                self.rows_with(dimension, index, key).len() as u32
            } else {
                dimension.count()
            }
        };
        sweep.0.iter().enumerate().map(count).product()
    }

    /// The combinations that have `key`, in order.
    pub fn combinations_with(&self, sweep: &Sweep, key: &Key) -> Vec<u32> {
        // A combination is a number whose digits are rows, and each dimension appends one digit.
        let mut combinations = vec![0];
        for (index, dimension) in sweep.0.iter().enumerate() {
            let rows = if self.is_shared(dimension) {
                self.rows_with(dimension, index, key)
            } else {
                (0..dimension.count()).collect()
            };
            for outer in std::mem::take(&mut combinations) {
                combinations.extend(rows.iter().map(|row| outer * dimension.count() + row));
            }
        }
        combinations
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_sweep(random: &mut fastrand::Rng) -> Sweep {
        let mut names = vec!["a", "b", "c"];
        random.shuffle(&mut names);
        names.truncate(random.usize(1..=3));
        let chunks = names.chunks(random.usize(1..=2));
        let dimension = |names: &[&str]| match names {
            [name] if random.bool() => Dimension::Numbers {
                name: name.to_string(),
                first: random.i64(0..2),
                step: random.i64(1..3),
                count: 3,
                width: 0,
            },
            _ => Dimension::Rows {
                names: names.iter().map(ToString::to_string).collect(),
                cells: (0..names.len() * 4)
                    .map(|_| random.u8(..3).to_string().into())
                    .collect(),
            },
        };
        Sweep(chunks.map(dimension).collect())
    }

    #[test]
    fn pairs_are_those_that_a_full_search_finds() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let producers = random_sweep(&mut random);
            let consumers = random_sweep(&mut random);
            let pairing = Pairing::new(&producers, &consumers);
            let mut has_orphan = false;
            for combination in 0..consumers.count() {
                let key = pairing.consumers.key(&consumers, combination);
                let expected: Vec<u32> = (0..producers.count())
                    .filter(|&other| pairing.producers.key(&producers, other) == key)
                    .collect();
                assert_eq!(
                    pairing.producers.combinations_with(&producers, &key),
                    expected,
                    "seed {seed}"
                );
                assert_eq!(
                    pairing.producers.count_with(&producers, &key) as usize,
                    expected.len()
                );
                has_orphan |= expected.is_empty();
            }
            assert_eq!(
                pairing.orphan(&producers, &consumers).is_some(),
                has_orphan,
                "seed {seed}"
            );
        }
    }
}
