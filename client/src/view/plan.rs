//! Draws a machine with tasks on it: a row for each stretch of cores that have the same neighbours.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;
use std::ops::Range;

use console::{Color, style};
use hqt_core::task::{Place, Task};
use hqt_executor::topology::Node;

use super::words;
use crate::taskfile::values::number_list;

const MARKS: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
const COLOURS: [Color; 6] = [
    Color::Cyan,
    Color::Yellow,
    Color::Green,
    Color::Magenta,
    Color::Blue,
    Color::Red,
];
const CORES_PER_ROW: usize = 24;
const TASKS_LISTED: usize = 16;

fn mark(index: usize) -> String {
    style(char::from(MARKS[index % MARKS.len()]))
        .fg(COLOURS[index % COLOURS.len()])
        .to_string()
}

fn list(numbers: impl IntoIterator<Item = u32>) -> String {
    number_list(
        &numbers
            .into_iter()
            .map(|number| number..number + 1)
            .collect(),
    )
}

/// Lines up the cells of each row under those of the first, leaving out columns that have only a title.
fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter()
            .map(|row| console::measure_text_width(&row[column]))
            .max()
            .unwrap_or(0)
    };
    let columns: Vec<usize> = (0..rows[0].len())
        .filter(|&column| rows[1..].iter().any(|row| !row[column].is_empty()))
        .collect();
    let line = |row: &Vec<String>| {
        let cells = columns.iter().map(|&column| {
            console::pad_str(&row[column], width(column), console::Alignment::Left, None)
                .into_owned()
        });
        format!("  {}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn draw(node: &Node, started: &[(Task, Place)]) -> String {
    let (layout, share) = (&node.layout, &node.share);
    let sockets: Vec<_> = layout
        .domains
        .iter()
        .filter(|domain| domain.name.starts_with("Package"))
        .collect();
    let gpu_cores = share
        .gpus
        .iter()
        .filter_map(|gpu| Some(&gpu.location.as_ref()?.cores));
    let areas = sockets
        .iter()
        .map(|socket| &socket.cores)
        .chain(layout.memory.iter().map(|node| &node.cores))
        .chain(gpu_cores);
    let bounds: BTreeSet<usize> = areas
        .flat_map(|cores| [cores.start, cores.end])
        .chain([0, layout.cores.len()])
        .collect();
    let stretches = bounds
        .iter()
        .zip(bounds.iter().skip(1))
        .flat_map(|(&start, &end)| {
            (start..end)
                .step_by(CORES_PER_ROW)
                .map(move |first| first..end.min(first + CORES_PER_ROW))
        });

    let holders: HashMap<u32, usize> = started
        .iter()
        .enumerate()
        .flat_map(|(index, (_, place))| place.cpus.iter().map(move |&cpu| (cpu, index)))
        .collect();
    let row = |cores: Range<usize>| {
        let is_here = |area: &Range<usize>| area.contains(&cores.start);
        let gpus = share
            .gpus
            .iter()
            .filter(|gpu| {
                gpu.location
                    .as_ref()
                    .is_some_and(|location| is_here(&location.cores))
            })
            .map(|gpu| {
                let holders = started
                    .iter()
                    .enumerate()
                    .filter(|(_, (_, place))| place.gpus.contains(&gpu.id));
                format!(
                    "{}[{}]",
                    gpu.id,
                    Some(holders.map(|(index, _)| mark(index)).collect::<String>())
                        .filter(|marks| !marks.is_empty())
                        .unwrap_or(".".into())
                )
            });
        let seat = |cpu: &u32| {
            holders.get(cpu).map_or_else(
                || {
                    if share.cpus.contains(cpu) {
                        ".".to_owned()
                    } else {
                        "-".to_owned()
                    }
                },
                |&index| mark(index),
            )
        };
        let picture: Vec<String> = layout.cores[cores.clone()]
            .iter()
            .map(|threads| threads.iter().map(seat).collect())
            .collect();
        vec![
            sockets
                .iter()
                .find(|socket| is_here(&socket.cores))
                .map(|socket| socket.name.replace("Package ", ""))
                .unwrap_or_default(),
            list(
                layout
                    .memory
                    .iter()
                    .filter(|node| is_here(&node.cores))
                    .map(|node| node.id),
            ),
            gpus.collect::<Vec<_>>().join(" "),
            list(layout.cpus_of(&cores)),
            picture.join(" "),
        ]
    };
    let titles = |titles: &[&str]| {
        std::iter::once(titles.iter().map(ToString::to_string).collect::<Vec<_>>())
    };
    let mut text = table(
        &titles(&[
            "SOCKET",
            "NUMA",
            "GPUS",
            "CPUS",
            "CORES (. free, - not ours)",
        ])
        .chain(stretches.map(row))
        .collect::<Vec<_>>(),
    );
    let unplaced: Vec<&str> = share
        .gpus
        .iter()
        .filter(|gpu| gpu.location.is_none())
        .map(|gpu| gpu.id.as_str())
        .collect();
    if !unplaced.is_empty() {
        let _ = writeln!(
            text,
            "  GPUs whose place is unknown: {}",
            unplaced.join(", ")
        );
    }

    let task_row = |(index, (task, place)): (usize, &(Task, Place))| {
        vec![
            mark(index),
            task.attempt.task.to_string(),
            list(place.cpus.clone()),
            place.gpus.join(","),
            list(place.numa.clone()),
            words::brief(task),
        ]
    };
    if !started.is_empty() {
        let rows = titles(&["", "TASK", "CPUS", "GPUS", "NUMA", "COMMAND"])
            .chain(started.iter().enumerate().take(TASKS_LISTED).map(task_row));
        let _ = write!(text, "\n{}", table(&rows.collect::<Vec<_>>()));
    }
    if started.len() > TASKS_LISTED {
        let _ = writeln!(
            text,
            "  and {} more (--json lists all)",
            started.len() - TASKS_LISTED
        );
    }
    text
}
