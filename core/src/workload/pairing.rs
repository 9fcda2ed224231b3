//! `--after-each`: which tasks of two groups agree on the variables that both have.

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
    /// For each dimension that is a list with shared columns, its rows by their values there.
    rows: Vec<HashMap<Vec<BString>, Vec<u32>>>,
}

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

    /// The variables of a consumer that has no producer, if there is one.
    pub fn orphan(&self, producers: &Sweep, consumers: &Sweep) -> Option<Key> {
        let unlike = producers.0.iter().enumerate().filter(|(_, dimension)| {
            self.producers.is_shared(dimension) && !consumers.0.contains(dimension)
        });
        unlike.into_iter().find_map(|(index, dimension)| {
            let overlaps = |other: &&Dimension| {
                other
                    .names()
                    .iter()
                    .any(|name| dimension.names().contains(name))
            };
            let involved = Sweep(consumers.0.iter().filter(overlaps).cloned().collect());
            let mut keys =
                (0..involved.count()).map(|combination| self.consumers.key(&involved, combination));
            keys.find(|key| self.producers.rows_with(dimension, index, key).is_empty())
        })
    }
}

impl Side {
    fn new(sweep: &Sweep, shared: &[String]) -> Self {
        let index = |dimension: &Dimension| {
            let mut rows: HashMap<Vec<BString>, Vec<u32>> = HashMap::new();
            if matches!(dimension, Dimension::Rows { names, .. } if names.iter().any(|name| shared.contains(name)))
            {
                for row in 0..dimension.count() {
                    let values = dimension
                        .row(row)
                        .into_iter()
                        .filter(|(name, _)| shared.contains(name))
                        .map(|(_, value)| value);
                    rows.entry(values.collect()).or_default().push(row);
                }
            }
            rows
        };
        Self {
            shared: shared.to_vec(),
            rows: sweep.0.iter().map(index).collect(),
        }
    }

    fn is_shared(&self, dimension: &Dimension) -> bool {
        dimension
            .names()
            .iter()
            .any(|name| self.shared.contains(name))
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
        let Dimension::Numbers {
            first, step, count, ..
        } = *dimension
        else {
            return self.rows[index].get(&values).cloned().unwrap_or_default();
        };
        let row = || {
            let distance = values
                .first()?
                .to_str()
                .ok()?
                .parse::<i64>()
                .ok()?
                .checked_sub(first)?;
            let row = u32::try_from(distance.checked_div(step)?)
                .ok()
                .filter(|&row| row < count)?;
            (dimension.row(row).first()?.1 == values[0]).then_some(row)
        };
        row().into_iter().collect()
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

    pub fn combinations_with(&self, sweep: &Sweep, key: &Key) -> Vec<u32> {
        sweep
            .0
            .iter()
            .enumerate()
            .fold(vec![0], |partial, (index, dimension)| {
                let rows = if self.is_shared(dimension) {
                    self.rows_with(dimension, index, key)
                } else {
                    (0..dimension.count()).collect()
                };
                partial
                    .iter()
                    .flat_map(|outer| rows.iter().map(move |row| outer * dimension.count() + row))
                    .collect()
            })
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
            let (producers, consumers) = (random_sweep(&mut random), random_sweep(&mut random));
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
