//! Finds the rows of a dimension by their values.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use bstr::{BStr, ByteSlice};

use super::cells::Cells;
use super::sweep::Dimension;
use crate::task::Variable;

/// Looks at some of a dimension's variables. A range of numbers needs only arithmetic, and a list
/// or a table four bytes for each row.
#[derive(Debug)]
pub struct RowIndex {
    dimension: Dimension,
    columns: Vec<usize>,
    /// The rows of a list or a table, by their values and then in their own order.
    sorted: Vec<u32>,
    has_twins: bool,
}

/// The indexes that have been made, so that groups with the same table share one.
#[derive(Debug, Default)]
pub struct RowIndexes(HashMap<(Dimension, Vec<usize>), Arc<RowIndex>>);

impl RowIndexes {
    /// An index on those of `names` that the dimension has, if it has any.
    pub fn get(&mut self, dimension: &Dimension, names: &[String]) -> Option<Arc<RowIndex>> {
        let own = dimension.names();
        let columns: Vec<usize> = (0..own.len())
            .filter(|&column| names.contains(&own[column]))
            .collect();
        if columns.is_empty() {
            return None;
        }
        let index = self.0.entry((dimension.clone(), columns));
        let index = index.or_insert_with_key(|(dimension, columns)| {
            Arc::new(RowIndex::new(dimension.clone(), columns.clone()))
        });
        Some(Arc::clone(index))
    }
}

impl RowIndex {
    fn new(dimension: Dimension, columns: Vec<usize>) -> Self {
        let mut index = Self {
            dimension,
            columns,
            sorted: Vec::new(),
            has_twins: false,
        };
        if let Dimension::Rows { cells, .. } = &index.dimension {
            let compare = |one, other| index.values(cells, one).cmp(index.values(cells, other));
            let mut sorted: Vec<u32> = (0..index.dimension.count()).collect();
            sorted.sort_unstable_by(|&one, &other| compare(one, other).then(one.cmp(&other)));
            let are_twins = |pair: &[u32]| compare(pair[0], pair[1]).is_eq();
            index.has_twins = sorted.windows(2).any(are_twins);
            index.sorted = sorted;
        }
        index
    }

    fn values<'a>(&self, cells: &'a Cells, row: u32) -> impl Iterator<Item = &'a BStr> {
        let first = row as usize * self.dimension.names().len();
        self.columns.iter().map(move |&at| cells.get(first + at))
    }

    /// Whether some rows have the same values.
    pub fn has_twins(&self) -> bool {
        self.has_twins
    }

    /// The rows that agree with `variables`, in order. Variables that are not indexed are ignored.
    pub fn rows_with(&self, variables: &[Variable]) -> Cow<'_, [u32]> {
        let value_in = |&column: &usize| {
            let name = &self.dimension.names()[column];
            let (_, value) = variables.iter().find(|(other, _)| other == name)?;
            Some(value.as_bstr())
        };
        let wanted: Vec<&BStr> = self.columns.iter().filter_map(value_in).collect();
        let Dimension::Rows { cells, .. } = &self.dimension else {
            let rows = wanted.iter().filter_map(|value| self.row_of_number(value));
            return Cow::Owned(rows.collect());
        };

        let compare = |row| -> Ordering { self.values(cells, row).cmp(wanted.iter().copied()) };
        let rest = &self.sorted[self.sorted.partition_point(|&row| compare(row).is_lt())..];
        Cow::Borrowed(&rest[..rest.partition_point(|&row| compare(row).is_eq())])
    }

    /// The row of a range of numbers that is written exactly as `value`, leading zeros included.
    fn row_of_number(&self, value: &BStr) -> Option<u32> {
        let number = value.to_str().ok()?.parse().ok()?;
        let row = self.dimension.row_with_number(number)?;
        (self.dimension.row(row).first()?.1 == value).then_some(row)
    }
}
