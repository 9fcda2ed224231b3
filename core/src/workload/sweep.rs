//! The product of `--for` lists and `--table` rows, computed one combination at a time.

use bstr::BString;
use serde::{Deserialize, Serialize};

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
    Rows {
        names: Vec<String>,
        cells: Vec<BString>,
    },
}

impl Dimension {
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
        match self {
            Self::Numbers {
                name,
                first,
                step,
                width,
                ..
            } => {
                let number = i128::from(*first) + i128::from(*step) * i128::from(row);
                vec![(
                    name.clone(),
                    format!("{number:00$}", usize::from(*width)).into(),
                )]
            }
            Self::Rows { names, cells } => names
                .iter()
                .cloned()
                .zip(cells.iter().skip(row as usize * names.len()).cloned())
                .collect(),
        }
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

    pub fn variables(&self, combination: u32) -> Vec<Variable> {
        let mut variables = Vec::new();
        for (index, dimension) in self.0.iter().enumerate() {
            let row = combination / self.stride(index) % dimension.count();
            variables.extend(dimension.row(row));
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
