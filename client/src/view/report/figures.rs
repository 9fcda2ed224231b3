//! Reduces a run's records to a fixed number of figures, however many tasks it has.
//!
//! The records are read twice. The first pass finds the nodes, and the time for which each
//! continuation ran tasks. Those times are laid end to end to make the time axis, which is cut into
//! [`COLUMNS`] columns. The second pass adds each attempt, and each node's stay, to the columns
//! that it touches.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use hqt_core::ids::{TaskId, everything};
use hqt_core::ledger::{Ledger, Phase};
use hqt_core::rundir::history::{Event, History, fact};
use hqt_core::rundir::journal::Entry;
use hqt_core::rundir::layout::{RunDir, RunDirError};
use hqt_core::rundir::results::record::{End, Record};
use hqt_core::size::Holding;
use hqt_core::task::{Attempt, Gpus, Outcome, Resources};
use hqt_core::workload::Workload;

use super::standouts::Standouts;

pub const COLUMNS: usize = 220;
/// With more nodes than this, neighbours share a row.
const MAX_ROWS: usize = 64;
/// With more attempts than this, they are not drawn one by one.
const MAX_BARS: u64 = 3000;

pub struct Figures {
    /// The time for which tasks ran, without the gaps between continuations.
    pub length: Duration,
    /// Where the run was continued, as fractions of its length.
    pub continuations: Vec<f64>,
    pub nodes: usize,
    pub attempts: u64,
    pub rows: Vec<Row>,
    /// What tasks held.
    pub held: Amounts,
    /// What the nodes had.
    pub offered: Amounts,
    /// Tasks by their duration in microseconds.
    pub durations: Histogram,
    /// Tasks by their peak memory in KiB.
    pub memory: Histogram,
    pub standouts: Standouts,
}

/// One node, or several neighbours, in the timeline.
pub struct Row {
    pub label: String,
    /// Empty if there are too many attempts or nodes to draw each attempt.
    pub bars: Vec<Bar>,
    pub columns: Vec<Load>,
}

/// An attempt, with its times as fractions of the run's length.
pub struct Bar {
    pub task: TaskId,
    pub phase: Phase,
    pub time: Range<f64>,
}

/// The average over one column of one row.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub cpus: f64,
    /// The part of `cpus` that was held by attempts that failed.
    pub failed_cpus: f64,
}

/// The average number of CPUs and of GPUs in each column.
pub struct Amounts {
    pub cpus: Vec<f64>,
    pub gpus: Vec<f64>,
}

/// For each N, how many values are at least 2^N and less than 2^(N+1).
pub type Histogram = BTreeMap<u32, u64>;

impl Figures {
    pub fn gather(run: &RunDir, workload: &Workload) -> Result<Self, RunDirError> {
        let outline = Outline::read(run)?;
        let mut gatherer = Gatherer::new(&outline, workload);
        History::new(run, everything()).catch_up(|event| match event {
            Event::Entry(entry) => gatherer.add_entry(entry),
            Event::Page(_, page) => {
                for record in &page.records {
                    let Record::Ended(end) = record else {
                        continue;
                    };
                    gatherer.add_attempt(&page.node, end);
                    if outline.ledger.status(end.start.attempt.task) == fact(page.epoch, record) {
                        gatherer.add_result(end);
                    }
                }
            }
        })?;
        Ok(gatherer.finish())
    }
}

fn ends_among(records: &[Record]) -> impl Iterator<Item = &End> {
    records.iter().filter_map(|record| match record {
        Record::Ended(end) => Some(end),
        _ => None,
    })
}

/// When an attempt ran, in milliseconds since 1970.
fn time_of(end: &End) -> Range<f64> {
    let start = end.start.unix_millis as f64;
    start..start + end.usage.wall_micros as f64 / 1e3
}

/// What the first pass finds.
#[derive(Default)]
struct Outline {
    axis: TimeAxis,
    nodes: HashSet<String>,
    attempts: u64,
    ledger: Ledger,
}

impl Outline {
    fn read(run: &RunDir) -> Result<Self, RunDirError> {
        let mut outline = Self::default();
        let mut history = History::new(run, everything());
        history.catch_up(|event| {
            let Event::Page(_, page) = event else {
                return;
            };
            for end in ends_among(&page.records) {
                outline.axis.include(page.epoch, time_of(end));
                outline.nodes.insert(page.node.clone());
                outline.attempts += 1;
            }
        })?;
        outline.ledger = history.ledger;
        Ok(outline)
    }

    /// Shorter names come first, so that n9 is before n10.
    fn sorted_nodes(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.nodes.iter().map(String::as_str).collect();
        names.sort_by_key(|name| (name.len(), *name));
        names
    }
}

/// The times for which each epoch ran tasks, laid end to end. All are in milliseconds.
#[derive(Default)]
struct TimeAxis {
    epochs: BTreeMap<u32, Range<f64>>,
}

impl TimeAxis {
    fn include(&mut self, epoch: u32, time: Range<f64>) {
        let known = self.epochs.entry(epoch).or_insert_with(|| time.clone());
        known.start = known.start.min(time.start);
        known.end = known.end.max(time.end);
    }

    /// Never 0.
    fn length(&self) -> f64 {
        let total: f64 = self.epochs.values().map(|time| time.end - time.start).sum();
        total.max(0.001)
    }

    /// The part of the axis that lies before `moment`.
    fn fraction(&self, moment: f64) -> f64 {
        let mut before = 0.0;
        for time in self.epochs.values() {
            before += moment.clamp(time.start, time.end) - time.start;
        }
        before / self.length()
    }

    fn continuations(&self) -> Vec<f64> {
        let later_epochs = self.epochs.values().skip(1);
        later_epochs.map(|time| self.fraction(time.start)).collect()
    }
}

/// Each column that `time` touches, with the part of the column that it covers.
fn columns_under(time: &Range<f64>) -> impl Iterator<Item = (usize, f64)> {
    let start = time.start * COLUMNS as f64;
    let end = time.end * COLUMNS as f64;
    let columns = start as usize..(end.ceil() as usize).min(COLUMNS);
    columns.map(move |column| {
        let left_edge = column as f64;
        (column, end.min(left_edge + 1.0) - start.max(left_edge))
    })
}

impl Amounts {
    fn none() -> Self {
        Self {
            cpus: vec![0.0; COLUMNS],
            gpus: vec![0.0; COLUMNS],
        }
    }

    fn add(&mut self, time: &Range<f64>, resources: &Resources) {
        for (column, part) in columns_under(time) {
            self.cpus[column] += part * f64::from(resources.cpus);
            self.gpus[column] += part * f64::from(resources.gpus.0) / 1000.0;
        }
    }
}

impl Row {
    fn of_nodes(names: &[&str]) -> Self {
        let label = match names {
            [] => String::new(),
            [only] => (*only).to_owned(),
            [first, others @ ..] => format!("{first} +{}", others.len()),
        };
        Self {
            label,
            bars: Vec::new(),
            columns: vec![Load::default(); COLUMNS],
        }
    }
}

/// A node that has joined and has not left.
struct Stay {
    /// As a fraction of the run's length.
    since: f64,
    capacity: Resources,
}

/// The second pass.
struct Gatherer<'a> {
    axis: &'a TimeAxis,
    workload: &'a Workload,
    row_of_node: HashMap<&'a str, usize>,
    draws_bars: bool,
    stays: HashMap<String, Stay>,
    /// The attempts on several nodes whose results are yet to come.
    spreads: HashMap<Attempt, Vec<Holding>>,
    figures: Figures,
}

impl<'a> Gatherer<'a> {
    fn new(outline: &'a Outline, workload: &'a Workload) -> Self {
        let nodes = outline.sorted_nodes();
        let nodes_per_row = nodes.len().div_ceil(MAX_ROWS).max(1);
        let mut row_of_node = HashMap::new();
        for (index, name) in nodes.iter().enumerate() {
            row_of_node.insert(*name, index / nodes_per_row);
        }

        let figures = Figures {
            length: Duration::try_from_secs_f64(outline.axis.length() / 1e3).unwrap_or_default(),
            continuations: outline.axis.continuations(),
            nodes: nodes.len(),
            attempts: outline.attempts,
            rows: nodes.chunks(nodes_per_row).map(Row::of_nodes).collect(),
            held: Amounts::none(),
            offered: Amounts::none(),
            durations: Histogram::new(),
            memory: Histogram::new(),
            standouts: Standouts::default(),
        };
        Self {
            axis: &outline.axis,
            workload,
            row_of_node,
            draws_bars: outline.attempts <= MAX_BARS && nodes_per_row == 1,
            stays: HashMap::new(),
            spreads: HashMap::new(),
            figures,
        }
    }

    fn add_entry(&mut self, entry: &Entry) {
        match entry {
            Entry::Joined {
                node,
                capacity,
                unix_millis,
            } => {
                // A coordinator that was killed has not recorded that its nodes left.
                self.end_stay(node, *unix_millis);
                let stay = Stay {
                    since: self.axis.fraction(*unix_millis as f64),
                    capacity: *capacity,
                };
                self.stays.insert(node.clone(), stay);
            }
            Entry::Left { node, unix_millis } => self.end_stay(node, *unix_millis),
            Entry::Spread {
                attempt, holdings, ..
            } => {
                self.spreads.insert(*attempt, holdings.clone());
            }
            _ => {}
        }
    }

    fn end_stay(&mut self, node: &str, unix_millis: u64) {
        if let Some(stay) = self.stays.remove(node) {
            let time = stay.since..self.axis.fraction(unix_millis as f64);
            self.figures.offered.add(&time, &stay.capacity);
        }
    }

    fn add_attempt(&mut self, node: &str, end: &End) {
        let Some(holdings) = self.spreads.remove(&end.start.attempt) else {
            return self.add_holding(node, self.need_of(end), end);
        };
        for holding in holdings {
            self.add_holding(&holding.node, holding.resources, end);
        }
    }

    fn add_holding(&mut self, node: &str, need: Resources, end: &End) {
        // In a live run, a node may have stored its first result since the first pass.
        let Some(&row) = self.row_of_node.get(node) else {
            return;
        };
        let task = end.start.attempt.task;
        let phase = Phase::of(&end.outcome);
        let millis = time_of(end);
        let time = self.axis.fraction(millis.start)..self.axis.fraction(millis.end);

        self.figures.held.add(&time, &need);

        let row = &mut self.figures.rows[row];
        for (column, part) in columns_under(&time) {
            let cpus = part * f64::from(need.cpus.max(1));
            row.columns[column].cpus += cpus;
            if phase == Phase::Failed {
                row.columns[column].failed_cpus += cpus;
            }
        }
        if self.draws_bars {
            row.bars.push(Bar { task, phase, time });
        }
    }

    /// Counts a task by its last attempt, if that ran to its end and the task is still in the file.
    fn add_result(&mut self, end: &End) {
        let has_ended = matches!(end.outcome, Outcome::Succeeded | Outcome::Failed(_));
        if !has_ended || self.workload.origin_of(end.start.attempt.task).is_none() {
            return;
        }
        self.figures.standouts.add(end, self.workload);
        let duration_power = end.usage.wall_micros.max(1).ilog2();
        *self.figures.durations.entry(duration_power).or_default() += 1;
        let memory_power = end.usage.max_rss_kib.max(1024).ilog2();
        *self.figures.memory.entry(memory_power).or_default() += 1;
    }

    fn need_of(&self, end: &End) -> Resources {
        match self.workload.origin_of(end.start.attempt.task) {
            Some(origin) => {
                let size = self.workload.groups[origin.group]
                    .spec
                    .size_of(origin.combination);
                let place = &end.start.place;
                size.each_on(&Resources {
                    cpus: place.cpus.len() as u32,
                    gpus: Gpus::whole(place.gpus.len() as u32),
                    memory: 0,
                })
                .times(size.shape.count())
            }
            // The task has been taken out of the file, and only its place tells its size.
            None => Resources {
                cpus: end.start.place.cpus.len() as u32,
                ..Resources::default()
            },
        }
    }

    fn finish(mut self) -> Figures {
        for stay in self.stays.values() {
            self.figures.offered.add(&(stay.since..1.0), &stay.capacity);
        }
        self.figures
    }
}
