//! Which combination of a sweep was which before an edit, worked out dimension by dimension.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::row_index::{RowIndex, RowIndexes};
use super::sweep::{Dimension, Sweep};

/// What an edited sweep has in common with the old one.
pub enum Overlap {
    /// Their variables differ, and so do all their combinations.
    Nothing,
    /// One for each dimension of the edited sweep.
    ByDimension(Vec<Counterpart>),
}

/// A dimension of the edited sweep, and the old one with the same variables.
pub struct Counterpart {
    edited: Dimension,
    old_stride: u32,
    rows: Rc<OldRows>,
}

/// How to find what an edited dimension's row was before.
enum OldRows {
    Same,
    /// Both are ranges of numbers, written in the same way. This is the old one.
    Numbers(Dimension),
    /// The edited one is a range, and may be far too long to be listed.
    Searched(Arc<RowIndex>),
    Listed(Vec<Option<u32>>),
}

/// Keeps what it has worked out, since many lines and groups can have the same table.
#[derive(Default)]
pub struct Overlaps {
    indexes: RowIndexes,
    /// By the old dimension and the edited one.
    rows: HashMap<(Dimension, Dimension), Option<Rc<OldRows>>>,
}

impl Overlaps {
    /// `None` if only a comparison of every combination can tell: the variables are divided among
    /// the dimensions in another way, or equal rows might not pair off in file order.
    pub fn between(&mut self, old: &Sweep, edited: &Sweep) -> Option<Overlap> {
        if !are_the_same_names(old.names(), edited.names()) {
            return Some(Overlap::Nothing);
        }

        let mut counterparts = Vec::new();
        for (place, dimension) in edited.0.iter().enumerate() {
            let is_counterpart =
                |old: &Dimension| are_the_same_names(old.names().iter(), dimension.names().iter());
            let old_place = old.0.iter().position(is_counterpart)?;
            let before = &old.0[old_place];
            if old_place != place && self.indexes.get(before, before.names())?.has_twins() {
                return None;
            }
            let rows = self.rows.entry((before.clone(), dimension.clone()));
            let rows =
                rows.or_insert_with(|| old_rows(before, dimension, &mut self.indexes).map(Rc::new));
            counterparts.push(Counterpart {
                edited: dimension.clone(),
                old_stride: old.stride(old_place),
                rows: rows.clone()?,
            });
        }
        Some(Overlap::ByDimension(counterparts))
    }
}

fn are_the_same_names<'a>(
    one: impl Iterator<Item = &'a String>,
    other: impl Iterator<Item = &'a String>,
) -> bool {
    let mut one = Vec::from_iter(one);
    let mut other = Vec::from_iter(other);
    one.sort();
    other.sort();
    one == other
}

/// `None` if a row that both have is there more often in one of them.
fn old_rows(old: &Dimension, edited: &Dimension, indexes: &mut RowIndexes) -> Option<OldRows> {
    if old == edited {
        return Some(OldRows::Same);
    }
    let old_index = indexes.get(old, old.names())?;
    if let Dimension::Numbers { width, .. } = edited {
        return match old {
            Dimension::Numbers { width: before, .. } if before == width => {
                Some(OldRows::Numbers(old.clone()))
            }
            _ if old_index.has_twins() => None,
            _ => Some(OldRows::Searched(old_index)),
        };
    }

    let edited_index = indexes.get(edited, edited.names())?;
    let mut rows = Vec::with_capacity(edited.count() as usize);
    for row in 0..edited.count() {
        let values = edited.row(row);
        let before = old_index.rows_with(&values);
        let now = edited_index.rows_with(&values);
        if !before.is_empty() && before.len() != now.len() {
            return None;
        }
        rows.push(before.get(now.binary_search(&row).ok()?).copied());
    }
    Some(OldRows::Listed(rows))
}

impl Overlap {
    /// The old combination that has the same values as this edited one.
    pub fn old_combination(&self, mut combination: u32) -> Option<u32> {
        let Self::ByDimension(counterparts) = self else {
            return None;
        };
        let mut old = 0;
        for counterpart in counterparts.iter().rev() {
            let count = counterpart.edited.count();
            old += counterpart.old_row(combination % count)? * counterpart.old_stride;
            combination /= count;
        }
        Some(old)
    }
}

impl Counterpart {
    fn old_row(&self, row: u32) -> Option<u32> {
        match &*self.rows {
            OldRows::Same => Some(row),
            OldRows::Numbers(old) => old.row_with_number(self.edited.number_in(row)?),
            OldRows::Searched(old) => old.rows_with(&self.edited.row(row)).first().copied(),
            OldRows::Listed(rows) => *rows.get(row as usize)?,
        }
    }
}
