//! Boils a run's records down to a fixed number of figures, however many tasks it has.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::time::Duration;

use hqt_core::ids::{TaskId, everything};
use hqt_core::ledger::Phase;
use hqt_core::rundir::history::{Event, History};
use hqt_core::rundir::journal::Entry;
use hqt_core::rundir::layout::{RunDir, RunDirError};
use hqt_core::rundir::results::record::{End, Record};
use hqt_core::task::Resources;
use hqt_core::workload::Workload;

/// Time is cut into this many columns.
pub const COLUMNS: usize = 220;
/// With more nodes than this, neighbours share a row.
const MAX_ROWS: usize = 64;
/// With more attempts than this, they are not drawn one by one.
const MAX_BARS: u64 = 3000;

/// An attempt, with its times as fractions of the run.
pub struct Bar {
    pub task: TaskId,
    pub phase: Phase,
    pub time: Range<f64>,
}

pub struct Row {
    pub label: String,
    pub bars: Vec<Bar>,
    /// For each column: the CPUs held on average, and those among them by attempts that failed.
    pub held: Vec<[f64; 2]>,
}

#[derive(Default)]
pub struct Figures {
    /// The time for which tasks ran, without the gaps between resumes.
    pub length: Duration,
    /// Where the run was continued, as fractions.
    pub seams: Vec<f64>,
    pub nodes: usize,
    pub attempts: u64,
    pub rows: Vec<Row>,
    /// CPUs and GPUs for each column: held by tasks, and there to be held.
    pub held: [Vec<f64>; 2],
    pub offered: [Vec<f64>; 2],
    /// Attempts by the power of two of their microseconds, and of their KiB.
    pub durations: BTreeMap<u32, u64>,
    pub memory: BTreeMap<u32, u64>,
}

fn replay(
    run: &RunDir,
    mut entry: impl FnMut(&Entry),
    mut end: impl FnMut(u32, &str, &End),
) -> Result<(), RunDirError> {
    History::new(run, everything()).catch_up(|event| match event {
        Event::Entry(found) => entry(found),
        Event::Page(_, page) => page.records.iter().for_each(|record| {
            if let Record::Ended(found) = record {
                end(page.epoch, &page.node, found);
            }
        }),
    })
}

fn millis(end: &End) -> Range<f64> {
    let start = end.start.unix_millis as f64;
    start..start + end.usage.wall_micros as f64 / 1e3
}

/// Calls `add` with each column that `time` touches, and the part of it that is covered.
fn spread(time: &Range<f64>, mut add: impl FnMut(usize, f64)) {
    let (start, end) = (time.start * COLUMNS as f64, time.end * COLUMNS as f64);
    (start as usize..(end.ceil() as usize).min(COLUMNS)).for_each(|column| {
        add(
            column,
            end.min(column as f64 + 1.0) - start.max(column as f64),
        )
    });
}

fn spread_resources(time: &Range<f64>, resources: &Resources, onto: &mut [Vec<f64>; 2]) {
    spread(time, |column, part| {
        onto[0][column] += part * f64::from(resources.cpus);
        onto[1][column] += part * f64::from(resources.gpus.0) / 1000.0;
    });
}

impl Figures {
    pub fn gather(run: &RunDir, workload: &Workload) -> Result<Self, RunDirError> {
        let (mut epochs, mut names, mut figures) = (
            BTreeMap::<u32, Range<f64>>::new(),
            BTreeSet::new(),
            Self::default(),
        );
        replay(
            run,
            |_| {},
            |epoch, node, end| {
                let (time, known) = (
                    millis(end),
                    epochs.entry(epoch).or_insert_with(|| millis(end)),
                );
                *known = known.start.min(time.start)..known.end.max(time.end);
                names.insert((node.len(), node.to_owned()));
                figures.attempts += 1;
            },
        )?;
        let total: f64 = epochs
            .values()
            .map(|time| time.end - time.start)
            .sum::<f64>()
            .max(0.001);
        let fraction = |moment: f64| {
            epochs
                .values()
                .map(|time| moment.clamp(time.start, time.end) - time.start)
                .sum::<f64>()
                / total
        };
        figures.length = Duration::try_from_secs_f64(total / 1e3).unwrap_or_default();
        figures.seams = epochs
            .values()
            .skip(1)
            .map(|time| fraction(time.start))
            .collect();

        let names: Vec<String> = names.into_iter().map(|(_, name)| name).collect();
        let per_row = names.len().div_ceil(MAX_ROWS).max(1);
        let row_of: HashMap<&str, usize> = names
            .iter()
            .enumerate()
            .map(|(index, name)| (name.as_str(), index / per_row))
            .collect();
        let label = |names: &[String]| {
            if names.len() == 1 {
                names[0].clone()
            } else {
                format!("{} +{}", names[0], names.len() - 1)
            }
        };
        figures.rows = names
            .chunks(per_row)
            .map(|names| Row {
                label: label(names),
                bars: Vec::new(),
                held: vec![[0.0; 2]; COLUMNS],
            })
            .collect();
        figures.nodes = names.len();
        (figures.held, figures.offered) = (
            [(); 2].map(|()| vec![0.0; COLUMNS]),
            [(); 2].map(|()| vec![0.0; COLUMNS]),
        );

        let (mut present, mut stays) = (HashMap::new(), Vec::new());
        let entry = |entry: &Entry| {
            let (node, moment, capacity) = match entry {
                Entry::Joined {
                    node,
                    capacity,
                    unix_millis,
                } => (node, unix_millis, Some(*capacity)),
                Entry::Left { node, unix_millis } => (node, unix_millis, None),
                _ => return,
            };
            let now = fraction(*moment as f64);
            stays.extend(
                present
                    .remove(node)
                    .map(|(since, capacity)| (since..now, capacity)),
            );
            present.extend(capacity.map(|capacity| (node.clone(), (now, capacity))));
        };
        replay(run, entry, |_, node, end| {
            let (task, phase, time) = (
                end.start.attempt.task,
                Phase::of(&end.outcome),
                fraction(millis(end).start)..fraction(millis(end).end),
            );
            let Some(row) = row_of.get(node).map(|&row| &mut figures.rows[row]) else {
                return;
            };
            let placed = Resources {
                cpus: end.start.place.cpus.len() as u32,
                ..Resources::default()
            };
            let need = workload.origin_of(task).map_or(placed, |origin| {
                workload.groups[origin.group].spec.profile.need
            });
            spread_resources(&time, &need, &mut figures.held);
            spread(&time, |column, part| {
                let cpus = part * f64::from(need.cpus.max(1));
                row.held[column] = [
                    row.held[column][0] + cpus,
                    row.held[column][1] + if phase == Phase::Failed { cpus } else { 0.0 },
                ];
            });
            row.bars.extend(
                (figures.attempts <= MAX_BARS && per_row == 1).then_some(Bar { task, phase, time }),
            );
            *figures
                .durations
                .entry(end.usage.wall_micros.max(1).ilog2())
                .or_default() += 1;
            *figures
                .memory
                .entry(end.usage.max_rss_kib.max(1024).ilog2())
                .or_default() += 1;
        })?;
        let still_there = present
            .into_values()
            .map(|(since, capacity)| (since..1.0, capacity));
        stays
            .into_iter()
            .chain(still_there)
            .for_each(|(time, capacity)| spread_resources(&time, &capacity, &mut figures.offered));
        Ok(figures)
    }
}
