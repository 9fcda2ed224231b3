//! Finds the tasks that have a value. For a sweep that is arithmetic, and no task is looked at.

use std::collections::{BTreeSet, HashSet};

use bstr::{BString, ByteSlice};
use hqt_core::ids::{GroupId, IdRange, IdSet};
use hqt_core::rundir::catalog::Catalog;
use hqt_core::workload::Workload;
use hqt_core::workload::check::nearest;
use hqt_core::workload::placeholder::ENTRY_VARIABLE;
use hqt_core::workload::sweep::Dimension;
use rangemap::RangeSet;

use super::error::{CliError, usage};

/// A value that no task has is compared with this many of those that they do have.
const MAX_COMPARED: usize = 10_000;
const MAX_LISTED: usize = 8;

/// The end of a message: the nearest of `candidates`, or else some of them.
pub fn hint<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>, plural: &str) -> String {
    let candidates: BTreeSet<&str> = candidates.into_iter().collect();
    if let Some(nearest) = nearest(word, candidates.iter().copied()) {
        return format!("; did you mean `{}`?", nearest.escape_debug());
    }
    let listed: Vec<String> = candidates
        .iter()
        .take(MAX_LISTED)
        .map(|it| it.escape_debug().to_string())
        .collect();
    match candidates.len() {
        0 => format!("; the run has no {plural}"),
        1..=MAX_LISTED => format!("; its {plural} are {}", listed.join(", ")),
        _ => format!("; among its {plural} are {}", listed.join(", ")),
    }
}

/// A variable that some task has with this value.
pub fn variable_with(value: &str, workload: &Workload) -> Option<String> {
    workload.variable_names().into_iter().find(|name| {
        let mut search = Search::new(name, HashSet::from([value.as_bytes()]));
        workload
            .group_ids()
            .iter()
            .any(|group| !search.in_options(workload, group).is_empty())
    })
}

/// Each of `values` is one value or, if no task has that, a list with commas.
pub fn tasks_with(
    name: &str,
    values: &[BString],
    catalog: &mut Catalog,
) -> Result<IdSet, CliError> {
    let mut whole = Search::new(name, values.iter().map(|value| value.as_slice()).collect());
    let mut tasks = whole.in_run(catalog)?;
    if whole.seen.is_empty() {
        let names = catalog.workload.variable_names();
        return usage(format!(
            "no task has a variable `{name}`{}",
            hint(name, names.iter().map(String::as_str), "variables")
        ));
    }

    let lists = values
        .iter()
        .filter(|it| !whole.found.contains(it.as_slice()));
    let items: Vec<&[u8]> = lists.flat_map(|list| list.split_str(",")).collect();
    if items.is_empty() {
        return Ok(tasks);
    }
    let mut split = Search::new(name, items.iter().copied().collect());
    tasks.extend(split.in_run(catalog)?);
    let Some(missing) = items.iter().find(|it| !split.found.contains(*it)) else {
        return Ok(tasks);
    };
    let missing = missing.to_str_lossy();
    let is_same_number = |value: &&String| {
        value
            .parse::<f64>()
            .is_ok_and(|number| missing.parse() == Ok(number))
    };
    let hint = match whole.seen.iter().find(is_same_number) {
        Some(value) => format!("; did you mean `{value}`?"),
        None => hint(&missing, whole.seen.iter().map(String::as_str), "values"),
    };
    usage(format!("no task has {name}={missing}{hint}"))
}

struct Search<'a> {
    name: &'a str,
    wanted: HashSet<&'a [u8]>,
    found: HashSet<&'a [u8]>,
    /// Some of the variable's values.
    seen: Vec<String>,
}

impl<'a> Search<'a> {
    fn new(name: &'a str, wanted: HashSet<&'a [u8]>) -> Self {
        Self {
            name,
            wanted,
            found: HashSet::new(),
            seen: Vec::new(),
        }
    }

    fn is_wanted(&mut self, value: &[u8]) -> bool {
        if self.seen.len() < MAX_COMPARED {
            self.seen.push(value.to_str_lossy().into_owned());
        }
        let wanted = self.wanted.get(value);
        self.found.extend(wanted);
        wanted.is_some()
    }

    fn in_run(&mut self, catalog: &mut Catalog) -> Result<IdSet, CliError> {
        let mut tasks = IdSet::new();
        for group in catalog.workload.group_ids().iter() {
            let has_entries = catalog.workload.groups[group].spec.template.is_some();
            let found = if has_entries && self.name.starts_with(ENTRY_VARIABLE) {
                self.in_entries(catalog, group)?
            } else {
                self.in_options(&catalog.workload, group)
            };
            if tasks.is_empty() {
                tasks = found;
            } else {
                tasks.extend(found);
            }
        }
        Ok(tasks)
    }

    fn in_options(&mut self, workload: &Workload, group: GroupId) -> IdSet {
        let spec = &workload.groups[group].spec;
        for (index, dimension) in spec.sweep.0.iter().enumerate() {
            if let Some(column) = dimension.names().iter().position(|it| it == self.name) {
                let rows = self.rows_of(dimension, column);
                return with_rows(workload, group, index, &rows);
            }
        }
        match spec.variables.iter().find(|(name, _)| name == self.name) {
            Some((_, value)) if self.is_wanted(value) => workload.ids_of(group).collect(),
            _ => IdSet::new(),
        }
    }

    /// In a range, `7` also finds `007`.
    fn rows_of(&mut self, dimension: &Dimension, column: usize) -> RangeSet<u32> {
        let mut rows = RangeSet::new();
        if let Dimension::Rows { names, cells } = dimension {
            for (row, cell) in (0..).zip(cells.iter().skip(column).step_by(names.len())) {
                if self.is_wanted(cell) {
                    rows.insert(row..row + 1);
                }
            }
            return rows;
        }
        for &value in &self.wanted {
            let number = value.to_str().ok().and_then(|it| it.parse().ok());
            if let Some(row) = number.and_then(|it| dimension.row_with_number(it)) {
                self.found.insert(value);
                rows.insert(row..row + 1);
            }
        }
        let ends = [0, dimension.count().saturating_sub(1)].map(|row| dimension.number_in(row));
        self.seen
            .extend(ends.into_iter().flatten().map(|it| it.to_string()));
        rows
    }

    fn in_entries(&mut self, catalog: &mut Catalog, group: GroupId) -> Result<IdSet, CliError> {
        let mut tasks = IdSet::new();
        for position in catalog.workload.groups[group].positions.clone().iter() {
            let (task, _) = catalog.lines.task(&catalog.workload, position, 0)?;
            let variable = task.variables.iter().find(|(name, _)| name == self.name);
            if variable.is_some_and(|(_, value)| self.is_wanted(value)) {
                tasks.insert(task.attempt.task.alone());
            }
        }
        Ok(tasks)
    }
}

/// The tasks of `group` that have one of these rows of its dimension `index`.
fn with_rows(workload: &Workload, group: GroupId, index: usize, rows: &RangeSet<u32>) -> IdSet {
    let group = &workload.groups[group];
    let stride = group.spec.sweep.stride(index);
    let period = (stride * group.spec.sweep.0[index].count()).max(1);
    let mut tasks = IdSet::new();
    for start in group.positions.iter().step_by(period as usize) {
        for rows in rows.iter() {
            tasks.extend(
                workload
                    .ids
                    .ids_in(start + rows.start * stride..start + rows.end * stride),
            );
        }
    }
    tasks
}
