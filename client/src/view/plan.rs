//! Draws a machine with tasks on it, for `hqt plan`.
//!
//! Each task has a coloured letter. The first table has a row for each stretch of cores that share
//! a socket, NUMA nodes and nearest GPUs, and shows the letter of the task on each CPU and GPU. The
//! second table says which task each letter stands for.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use console::{Alignment, Color, measure_text_width, pad_str, style};
use hqt_core::task::{Place, Task};
use hqt_executor::topology::Node;
use hqt_executor::topology::layout::{Domain, Gpu};

use super::words;
use crate::taskfile::values::number_list;

const LETTERS: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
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
const RANKS_LISTED: usize = 8;

const MACHINE_TITLES: [&str; 5] = [
    "SOCKET",
    "NUMA",
    "GPUS",
    "CPUS",
    "CORES (. free, - not ours)",
];
const TASK_TITLES: [&str; 6] = ["", "TASK", "CPUS", "GPUS", "NUMA", "COMMAND"];

/// A task that would start at once, and where.
pub struct PlacedTask {
    pub task: Task,
    pub place: Place,
    /// Of its ranks on this node.
    pub ranks: Vec<Place>,
    pub nodes: u32,
}

pub fn draw(node: &Node, tasks: &[PlacedTask]) -> String {
    let machine = Machine::new(node, tasks);
    let mut rows = Vec::new();
    for cores in machine.stretches() {
        rows.push(machine.row(cores));
    }
    let mut text = table(MACHINE_TITLES, &rows);

    let gpus = node.share.gpus.iter();
    let unlocated: Vec<&str> = gpus
        .filter(|gpu| gpu.location.is_none())
        .map(|gpu| gpu.id.as_str())
        .collect();
    if !unlocated.is_empty() {
        text += &format!("  GPUs whose place is unknown: {}\n", unlocated.join(", "));
    }

    if !tasks.is_empty() {
        text += "\n";
        text += &task_table(tasks);
    }
    text
}

struct Machine<'a> {
    node: &'a Node,
    tasks: &'a [PlacedTask],
    sockets: Vec<&'a Domain>,
    /// The index in `tasks` of the task on each CPU that has one.
    task_on_cpu: HashMap<u32, usize>,
}

impl<'a> Machine<'a> {
    fn new(node: &'a Node, tasks: &'a [PlacedTask]) -> Self {
        let domains = node.layout.domains.iter();
        let sockets = domains.filter(|domain| domain.name.starts_with("Package"));
        let mut task_on_cpu = HashMap::new();
        for (index, task) in tasks.iter().enumerate() {
            for &cpu in &task.place.cpus {
                task_on_cpu.insert(cpu, index);
            }
        }
        Self {
            node,
            tasks,
            sockets: sockets.collect(),
            task_on_cpu,
        }
    }

    /// The cores of each row. A row ends where a socket, a NUMA node or a GPU's nearest cores do.
    fn stretches(&self) -> Vec<Range<usize>> {
        let layout = &self.node.layout;
        let mut bounds = BTreeSet::from([0, layout.cores.len()]);
        for socket in &self.sockets {
            bounds.extend([socket.cores.start, socket.cores.end]);
        }
        for numa_node in &layout.memory {
            bounds.extend([numa_node.cores.start, numa_node.cores.end]);
        }
        for gpu in &self.node.share.gpus {
            if let Some(location) = &gpu.location {
                bounds.extend([location.cores.start, location.cores.end]);
            }
        }

        let mut stretches = Vec::new();
        for (&start, &end) in bounds.iter().zip(bounds.iter().skip(1)) {
            for first in (start..end).step_by(CORES_PER_ROW) {
                stretches.push(first..end.min(first + CORES_PER_ROW));
            }
        }
        stretches
    }

    fn row(&self, cores: Range<usize>) -> [String; 5] {
        let layout = &self.node.layout;
        let is_here = |area: &Range<usize>| area.contains(&cores.start);

        let socket = match self.sockets.iter().find(|socket| is_here(&socket.cores)) {
            Some(socket) => socket.name.replace("Package ", ""),
            None => String::new(),
        };
        let numa_nodes = layout.memory.iter().filter(|numa| is_here(&numa.cores));

        let mut gpus = Vec::new();
        for gpu in &self.node.share.gpus {
            if let Some(location) = &gpu.location
                && is_here(&location.cores)
            {
                gpus.push(self.gpu_picture(gpu));
            }
        }

        let mut core_pictures: Vec<String> = Vec::new();
        for threads in &layout.cores[cores.clone()] {
            core_pictures.push(threads.iter().map(|&cpu| self.cpu_picture(cpu)).collect());
        }
        [
            socket,
            list(numa_nodes.map(|numa| numa.id)),
            gpus.join(" "),
            list(layout.cpus_of(&cores)),
            core_pictures.join(" "),
        ]
    }

    /// `0[ab]` for GPU 0 with two tasks on it.
    fn gpu_picture(&self, gpu: &Gpu) -> String {
        let mut letters = String::new();
        for (index, task) in self.tasks.iter().enumerate() {
            if task.place.gpus.contains(&gpu.id) {
                letters += &letter(index);
            }
        }
        if letters.is_empty() {
            letters.push('.');
        }
        format!("{}[{letters}]", gpu.id)
    }

    fn cpu_picture(&self, cpu: u32) -> String {
        match self.task_on_cpu.get(&cpu) {
            Some(&index) => letter(index),
            None if self.node.share.cpus.contains(&cpu) => ".".to_owned(),
            None => "-".to_owned(),
        }
    }
}

fn task_table(tasks: &[PlacedTask]) -> String {
    let mut rows = Vec::new();
    let row = |letter, task, place: &Place, command| {
        let [cpus, numa] = [&place.cpus, &place.numa].map(|it| list(it.iter().copied()));
        [letter, task, cpus, place.gpus.join(","), numa, command]
    };
    for (index, placed) in tasks.iter().enumerate().take(TASKS_LISTED) {
        let mut command = words::brief(&placed.task);
        if placed.nodes > 1 {
            command += &format!(" (on {} nodes)", placed.nodes);
        }
        rows.push(row(
            letter(index),
            placed.task.attempt.task.to_string(),
            &placed.place,
            command,
        ));
        for place in placed.ranks.iter().take(RANKS_LISTED) {
            rows.push(row(String::new(), "rank".to_owned(), place, String::new()));
        }
    }
    let mut text = table(TASK_TITLES, &rows);
    if tasks.len() > TASKS_LISTED {
        let unlisted = tasks.len() - TASKS_LISTED;
        text += &format!("  and {unlisted} more (--json lists all)\n");
    }
    text
}

fn letter(task_index: usize) -> String {
    let letter = char::from(LETTERS[task_index % LETTERS.len()]);
    let colour = COLOURS[task_index % COLOURS.len()];
    style(letter).fg(colour).to_string()
}

/// `0-3,8`.
pub fn list(numbers: impl IntoIterator<Item = u32>) -> String {
    let ranges = numbers.into_iter().map(|number| number..number + 1);
    number_list(&ranges.collect())
}

/// Lines up the cells under their titles, and leaves out each column that has only a title.
fn table<const N: usize>(titles: [&str; N], rows: &[[String; N]]) -> String {
    let mut widths = titles.map(measure_text_width);
    let mut is_used = [false; N];
    for row in rows {
        for (column, cell) in row.iter().enumerate() {
            widths[column] = widths[column].max(measure_text_width(cell));
            is_used[column] |= !cell.is_empty();
        }
    }

    let titles = titles.map(str::to_owned);
    let mut text = String::new();
    for row in std::iter::once(&titles).chain(rows) {
        let mut cells = Vec::new();
        for (column, cell) in row.iter().enumerate() {
            if is_used[column] {
                cells.push(pad_str(cell, widths[column], Alignment::Left, None));
            }
        }
        text += &format!("  {}\n", cells.join("  ").trim_end());
    }
    text
}
