//! The product of `--for` lists and `--table` rows, computed one combination at a time.

use serde::{Deserialize, Serialize};

use super::cells::Cells;
use crate::task::Variable;

/// One `--for` or `--table`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Dimension {
    /// Padded with zeros to `width`.
    Numbers {
        name: String,
        first: i64,
        step: i64,
        count: u32,
        width: u8,
    },
    /// `cells` holds row after row, a cell for each name.
    Rows { names: Vec<String>, cells: Cells },
}

impl Dimension {
    /// One variable, which takes each of `values` in turn.
    pub fn list(name: String, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self::Rows {
            names: vec![name],
            cells: values.into_iter().collect(),
        }
    }

    pub fn names(&self) -> &[String] {
        match self {
            Self::Numbers { name, .. } => std::slice::from_ref(name),
            Self::Rows { names, .. } => names,
        }
    }

    pub fn count(&self) -> u32 {
        match self {
            Self::Numbers { count, .. } => *count,
            Self::Rows { names, cells } => (cells.len() / names.len().max(1)) as u32,
        }
    }

    pub fn row(&self, row: u32) -> Vec<Variable> {
        let mut variables = Vec::with_capacity(self.names().len());
        self.push_row(row, &mut variables);
        variables
    }

    fn push_row(&self, row: u32, variables: &mut Vec<Variable>) {
        match self {
            Self::Numbers {
                name,
                first,
                step,
                width,
                ..
            } => {
                let number = i128::from(*first) + i128::from(*step) * i128::from(row);
                let value = format!("{number:00$}", usize::from(*width));
                variables.push((name.clone(), value.into()));
            }
            Self::Rows { names, cells } => {
                let first = row as usize * names.len();
                let values = (first..cells.len()).map(|cell| cells.get(cell).to_owned());
                variables.extend(names.iter().cloned().zip(values));
            }
        }
    }

    /// The number in this row of a range.
    pub fn number_in(&self, row: u32) -> Option<i64> {
        let Self::Numbers { first, step, .. } = *self else {
            return None;
        };
        i64::try_from(i128::from(first) + i128::from(step) * i128::from(row)).ok()
    }

    /// The row of a range that has this number.
    pub fn row_with_number(&self, number: i64) -> Option<u32> {
        let Self::Numbers { first, step, .. } = *self else {
            return None;
        };
        let row = number.abs_diff(first).checked_div(step.unsigned_abs())?;
        let row = u32::try_from(row).ok()?;
        (row < self.count() && self.number_in(row)? == number).then_some(row)
    }
}

/// The last dimension changes fastest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sweep(pub Vec<Dimension>);

impl Sweep {
    /// The number of combinations of a sweep that has been checked against the limit on tasks.
    pub fn count(&self) -> u32 {
        self.0.iter().map(Dimension::count).product()
    }

    /// The number of combinations, unless it overflows.
    pub fn checked_count(&self) -> Option<u32> {
        let mut counts = self.0.iter().map(Dimension::count);
        counts.try_fold(1, u32::checked_mul)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flat_map(Dimension::names)
    }

    /// How many combinations go by before dimension `index` moves on.
    pub fn stride(&self, index: usize) -> u32 {
        self.0[index + 1..].iter().map(Dimension::count).product()
    }

    /// Which row of dimension `index` a combination has.
    pub fn row_in(&self, index: usize, combination: u32) -> u32 {
        combination / self.stride(index) % self.0[index].count()
    }

    pub fn variables(&self, combination: u32) -> Vec<Variable> {
        let mut variables = Vec::with_capacity(self.names().count());
        for (index, dimension) in self.0.iter().enumerate() {
            dimension.push_row(self.row_in(index, combination), &mut variables);
        }
        variables
    }

    /// The `nth` combination if the dimensions were nested as in `order`, outermost first.
    pub fn reordered(&self, order: &[usize], mut nth: u32) -> u32 {
        let mut combination = 0;
        for &index in order.iter().rev() {
            combination += nth % self.0[index].count() * self.stride(index);
            nth /= self.0[index].count();
        }
        combination
    }
}

#[cfg(test)]
pub mod samples {
    use super::*;

    pub fn numbers(name: &str, first: i64, count: u32) -> Dimension {
        Dimension::Numbers {
            name: name.to_owned(),
            first,
            step: 1,
            count,
            width: 0,
        }
    }

    /// A range, a list or a table, with so few values that equal rows are common.
    pub fn random_dimension(names: &[String], random: &mut fastrand::Rng) -> Dimension {
        let count = random.u32(1..5);
        match names {
            [name] if random.bool() => Dimension::Numbers {
                name: name.clone(),
                first: random.i64(0..3),
                step: [1, 1, 2, -1][random.usize(..4)],
                count,
                width: [0, 0, 0, 1, 2][random.usize(..5)],
            },
            _ => Dimension::Rows {
                names: names.to_vec(),
                cells: (0..names.len() * count as usize)
                    .map(|_| random.u8(..3).to_string())
                    .collect(),
            },
        }
    }

    /// Of some of the variables `a`, `b` and `c`.
    pub fn random_sweep(random: &mut fastrand::Rng) -> Sweep {
        let mut names = ["a", "b", "c"].map(String::from).to_vec();
        random.shuffle(&mut names);
        names.truncate(random.usize(1..=3));
        let chunks = names.chunks(random.usize(1..=2));
        Sweep(
            chunks
                .map(|names| random_dimension(names, random))
                .collect(),
        )
    }
}
