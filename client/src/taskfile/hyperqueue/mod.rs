//! HyperQueue's job files, in TOML. Their tasks have the file's own ids as `$HQ_TASK_ID`.

mod file;

mod task;

use std::collections::HashSet;

use bstr::ByteSlice;
use hqt_core::task::Command;
use hqt_core::workload::group::Wait;
use hqt_core::workload::sweep::Dimension;
use toml::Spanned;

use self::file::{Job, Task};
use super::builder::Builder;
use super::diagnostic::{Diagnostic, TaskFileError};
use super::options::TaskOptions;
use super::text::{MAX_COMMAND, MAX_JSON_LINE, TextLines};
use super::values;

/// The whole file is held in memory, several times over.
const MAX_BYTES: usize = 64 << 20;
/// Of an array whose ids are not one range.
const MAX_LISTED_IDS: usize = 5_000_000;
const STREAM: &str = "`stream` is not written: the output is in the run directory, for `hqt cat`";

struct Reader<'a> {
    name: &'a str,
    /// Where each line starts.
    line_starts: Vec<usize>,
    builder: &'a mut Builder,
    notes: Vec<&'static str>,
}

pub fn read(text: &mut TextLines, builder: &mut Builder) -> Result<(), TaskFileError> {
    let mut source = String::new();
    let mut line_starts = Vec::new();
    while let Some(line) = text.next(MAX_JSON_LINE)? {
        if let Some(options) = line.strip_prefix(b"#SBATCH ") {
            builder.sbatch_lines.push(options.into());
        }
        line_starts.push(source.len());
        source += line
            .to_str()
            .map_err(|_| text.mistake("TOML must be in UTF-8"))?;
        source.push('\n');
        if source.len() > MAX_BYTES {
            return Err(text
                .mistake("a job file can have 64 MiB. Use an [array], or JSON Lines")
                .into());
        }
    }
    let mut reader = Reader {
        name: &text.name,
        line_starts,
        builder,
        notes: Vec::new(),
    };
    let job = toml::from_str(&source).map_err(|error: toml::de::Error| {
        let number = reader.line_at(error.span().unwrap_or_default().start);
        let line = source
            .lines()
            .nth((number as usize).saturating_sub(1))
            .unwrap_or_default();
        reader
            .mistake(number, error.message())
            .showing(line.as_bytes(), b"")
    })?;
    reader.take(&job)
}

fn name_of(id: u32) -> String {
    format!("task{id}")
}

/// The ids of an array, from a list such as `1,2,50-100:2`.
fn ids_of(list: &str) -> Result<Dimension, String> {
    let mut ranges = Vec::new();
    for item in list.split(',') {
        let (range, step) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        match [first, last, step].map(|it| values::number::<u32>(&it.replace('_', ""))) {
            [Ok(first), Ok(last), Ok(step @ 1..)] if first <= last => {
                ranges.push((first..=last, step))
            }
            _ => {
                return Err(format!(
                    "`ids`: `{item}` is not a number or a range such as 1-100:2"
                ));
            }
        }
    }
    let name = "HQ_TASK_ID".to_owned();
    if let [(range, step)] = &ranges[..] {
        let count = ((range.end() - range.start()) / step).saturating_add(1);
        return Ok(Dimension::Numbers {
            name,
            first: (*range.start()).into(),
            step: (*step).into(),
            count,
            width: 0,
        });
    }
    let ids = ranges
        .into_iter()
        .flat_map(|(range, step)| range.step_by(step as usize));
    if ids.clone().nth(MAX_LISTED_IDS).is_some() {
        return Err("`ids`: several ranges can have 5 million ids in all".to_owned());
    }
    let mut seen = HashSet::new();
    if let Some(twice) = ids.clone().find(|&id| !seen.insert(id)) {
        return Err(format!("`ids`: {twice} is in it twice"));
    }
    Ok(Dimension::list(name, ids.map(|id| id.to_string())))
}

/// The ids of an array, each with its entry if it has any.
fn elements_of(array: &Task) -> Result<Dimension, String> {
    let ids = match (&array.ids, array.entries.len()) {
        (Some(list), _) => ids_of(list)?,
        (None, 0) => return Err("an array needs `ids` or `entries`".to_owned()),
        (None, count) => ids_of(&format!("0-{}", count - 1))?,
    };
    if array.entries.is_empty() {
        return Ok(ids);
    }
    if ids.count() as usize != array.entries.len()
        || array.entries.iter().any(|it| it.contains('\0'))
    {
        return Err(
            "an array needs as many `entries` as `ids`, and none can hold a NUL".to_owned(),
        );
    }
    let rows = (0..).zip(&array.entries).flat_map(|(row, entry)| {
        let id = ids.row(row).into_iter().map(|(_, id)| id);
        id.chain([entry.as_str().into()])
    });
    Ok(Dimension::Rows {
        names: vec!["HQ_TASK_ID".to_owned(), "HQ_ENTRY".to_owned()],
        cells: rows.collect(),
    })
}

impl Reader<'_> {
    fn line_at(&self, offset: usize) -> u32 {
        self.line_starts.partition_point(|&start| start <= offset) as u32
    }

    fn mistake(&self, line: u32, message: impl ToString) -> Diagnostic {
        Diagnostic::new(self.name, message).on_line(line)
    }

    fn take(&mut self, job: &Job) -> Result<(), TaskFileError> {
        // HyperQueue cancels when more than that many have failed.
        self.builder.max_fails = job.max_fails.map(|count| count.saturating_add(1));
        if job.stream.is_some() {
            self.notes.push(STREAM);
        }
        if let Some(array) = &job.array {
            self.take_array(array, job.task.is_empty())?;
        }
        self.take_tasks(&job.task)?;
        self.notes.sort_unstable();
        self.notes.dedup();
        self.builder.notes.extend(
            self.notes
                .iter()
                .map(|note| format!("{}: {note}", self.name)),
        );
        Ok(())
    }

    fn take_array(&mut self, array: &Spanned<Task>, is_alone: bool) -> Result<(), TaskFileError> {
        let line = self.line_at(array.span().start);
        let array = array.get_ref();
        if !is_alone || array.id.is_some() || !array.deps.is_empty() {
            return Err(self
                .mistake(
                    line,
                    "an [array] has no `id` or `deps`, and no [[task]] beside it",
                )
                .into());
        }
        let elements = elements_of(array).map_err(|message| self.mistake(line, message))?;
        self.push(array, line, |options| options.sweep.push(elements))
    }

    fn take_tasks(&mut self, tasks: &[Spanned<Task>]) -> Result<(), TaskFileError> {
        let mut last_id = tasks
            .iter()
            .filter_map(|it| it.get_ref().id)
            .max()
            .unwrap_or(0);
        let mut ids = Vec::new();
        for task in tasks {
            ids.push(task.get_ref().id.unwrap_or_else(|| {
                last_id = last_id.saturating_add(1);
                last_id
            }));
        }
        let known: HashSet<u32> = ids.iter().copied().collect();

        for (task, id) in tasks.iter().zip(ids) {
            let line = self.line_at(task.span().start);
            let task = task.get_ref();
            if task.ids.is_some() || !task.entries.is_empty() {
                return Err(self
                    .mistake(line, "`ids` and `entries` are for an [array]")
                    .into());
            }
            if let Some(unknown) = task.deps.iter().find(|id| !known.contains(id)) {
                return Err(self
                    .mistake(line, format!("`deps`: no task has the id {unknown}"))
                    .into());
            }
            self.push(task, line, |options| {
                options.name = Some(name_of(id));
                options.after = task
                    .deps
                    .iter()
                    .map(|&id| (Wait::Success, name_of(id)))
                    .collect();
                options
                    .variables
                    .push(("HQ_TASK_ID".to_owned(), id.to_string().into()));
            })?;
        }
        Ok(())
    }

    fn push(
        &mut self,
        task: &Task,
        line: u32,
        complete: impl FnOnce(&mut TaskOptions),
    ) -> Result<(), TaskFileError> {
        let (command, mut options) =
            task::convert(task, &mut self.notes).map_err(|message| self.mistake(line, message))?;
        let length = match &command {
            Command::Shell(text) => text.len(),
            Command::Words(words) => words.iter().map(|word| word.len()).sum(),
        };
        if length > MAX_COMMAND {
            return Err(self
                .mistake(
                    line,
                    "`command` and `stdin` can have 120 KiB. Put them in files",
                )
                .into());
        }
        options
            .variables
            .push(("HQ_JOB_ID".to_owned(), task::JOB_ID.into()));
        complete(&mut options);
        self.builder.open(options, line);
        self.builder.push(line, command)
    }
}
