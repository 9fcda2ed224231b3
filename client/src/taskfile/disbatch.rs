//! disBatch's task files: a command on each line, and `#DISBATCH` directives.
//!
//! The lines between two barriers are a *part*. Each part has a group for every run of plain lines,
//! and one for every REPEAT.

use std::path::Path;

use bstr::{BString, ByteSlice};
use hqt_core::paths::path_bytes;
use hqt_core::shell::quoted;
use hqt_core::task::{Command, SetupLine};
use hqt_core::workload::disbatch::{DisBatch, REPEAT_INDEX};
use hqt_core::workload::group::Wait;
use hqt_core::workload::sweep::Dimension;

use super::builder::Builder;
use super::commands::after_marker;
use super::diagnostic::{Diagnostic, TaskFileError};
use super::options::TaskOptions;
use super::syntax;
use super::text::{MAX_COMMAND, TextLines};

/// Each group waits for each of the part before it.
const MAX_WAITS: usize = 500_000;
const TOO_MANY_REPEATS: &str = "the REPEAT lines on the two sides of a barrier can make 500,000 pairs. Write them out, or join them";
const UNKNOWN: &str = "disBatch's directives are PREFIX, SUFFIX, BARRIER, BARRIER CHECK, REPEAT, PERENGINE START and PERENGINE STOP";
const BAD_REPEAT: &str =
    "write REPEAT COUNT [start N] [step N] [COMMAND], with a step of 1 or more";
const LATE_PERENGINE: &str = "PERENGINE lines must come before all tasks, as in disBatch";
const NO_CYLINDER: &str =
    "there is no $DISBATCH_CYLINDER_RANK here. $HQ_CPUS tells a node's running tasks apart";
const OWN_OPTIONS: &str =
    "a disBatch file cannot have #HQ lines. Give the options on the command line";

struct Reader<'a> {
    text: &'a mut TextLines,
    builder: &'a mut Builder,
    prefix: Vec<u8>,
    suffix: Vec<u8>,
    node_setup: Vec<SetupLine>,
    node_teardown: Vec<BString>,
    next_id: u32,
    group_count: u32,
    /// The last group takes further plain lines.
    is_group_open: bool,
    /// The names of the groups of this part, of the last part that had any, and of the last checked.
    part: Vec<String>,
    last_part: Vec<String>,
    last_checked: Vec<String>,
}

pub fn read(text: &mut TextLines, builder: &mut Builder) -> Result<(), TaskFileError> {
    let name = path_bytes(Path::new(
        Path::new(&text.name).file_name().unwrap_or_default(),
    ));
    let of_the_node = b"export DISBATCH_JOBID=${SLURM_JOB_ID:-0} DISBATCH_ENGINE_RANK=${SLURM_NODEID:-0} DISBATCH_NAMETASKS=";
    let mut reader = Reader {
        text,
        builder,
        prefix: Vec::new(),
        suffix: Vec::new(),
        node_setup: vec![setup(
            [of_the_node.as_slice(), &quoted(&name)].concat().into(),
        )],
        node_teardown: Vec::new(),
        next_id: 0,
        group_count: 0,
        is_group_open: false,
        part: Vec::new(),
        last_part: Vec::new(),
        last_checked: Vec::new(),
    };
    while let Some(line) = reader.text.next(MAX_COMMAND)? {
        reader.take(&line)?;
    }
    Ok(())
}

fn setup(text: BString) -> SetupLine {
    SetupLine {
        line: 0,
        text,
        is_guarded: false,
    }
}

/// The first word of `text`, and all that follows the one space after it.
fn split_word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = text.trim_ascii_start();
    text.split_once_str(" ").unwrap_or((text, b""))
}

fn number(word: &[u8]) -> Option<u32> {
    word.to_str().ok()?.parse().ok()
}

/// The indices and the command of `COUNT [start N] [step N] [COMMAND]`.
fn repeat(text: &[u8]) -> Option<(Dimension, &[u8])> {
    let (count, mut rest) = split_word(text);
    let mut take = |keyword: &str, default| {
        let (word, after) = split_word(rest);
        let (value, after) = split_word(after);
        match number(value) {
            Some(value) if word.eq_ignore_ascii_case(keyword.as_bytes()) => {
                rest = after;
                i64::from(value)
            }
            _ => default,
        }
    };
    let first = take("start", 0);
    let step = take("step", 1);
    let indices = Dimension::Numbers {
        name: REPEAT_INDEX.to_owned(),
        first,
        step,
        count: number(count)?,
        width: 0,
    };
    (step > 0).then_some((indices, rest))
}

impl Reader<'_> {
    fn mistake(&self, message: &str, line: &[u8]) -> Diagnostic {
        self.text.mistake(message).showing(line, b"")
    }

    fn take(&mut self, line: &[u8]) -> Result<(), TaskFileError> {
        let start = line.trim_ascii_start();
        if let Some(directive) =
            after_marker(start, "#DISBATCH").or(after_marker(start, "#disbatch"))
        {
            return self.take_directive(directive, line);
        }
        if after_marker(start, "#HQ").is_some() {
            return Err(self.mistake(OWN_OPTIONS, line).into());
        }
        if let Some(options) = after_marker(start, "#SBATCH")
            && !self.builder.has_lines()
        {
            self.builder.sbatch_lines.push(options.into());
        }
        if start.is_empty() || start.starts_with(b"#") {
            return Ok(());
        }
        if !self.is_group_open {
            self.open_group(None);
        }
        self.push(line, 1)
    }

    fn take_directive(&mut self, directive: &[u8], line: &[u8]) -> Result<(), TaskFileError> {
        let (keyword, rest) = split_word(directive);
        let (second, after_second) = split_word(rest);
        match (
            &keyword.to_ascii_uppercase()[..],
            &second.to_ascii_uppercase()[..],
        ) {
            (b"PREFIX", _) => self.prefix = rest.to_vec(),
            (b"SUFFIX", _) => self.suffix = rest.to_vec(),
            (b"BARRIER", check) => self.end_part(check == b"CHECK"),
            (b"PERENGINE", _) if self.next_id > 0 => {
                return Err(self.mistake(LATE_PERENGINE, line).into());
            }
            (b"PERENGINE", b"START") => {
                self.node_setup.push(setup(self.in_subshell(after_second)?))
            }
            // The last teardown runs first.
            (b"PERENGINE", b"STOP") => self
                .node_teardown
                .insert(0, self.in_subshell(after_second)?),
            (b"REPEAT", _) => {
                let (indices, command) =
                    repeat(rest).ok_or_else(|| self.mistake(BAD_REPEAT, line))?;
                let count = indices.count();
                if self.part.len() * (self.last_part.len() + self.last_checked.len()) > MAX_WAITS {
                    return Err(self.mistake(TOO_MANY_REPEATS, line).into());
                }
                if count > 0 {
                    self.open_group(Some(indices));
                    self.push(command, count)?;
                }
            }
            _ => return Err(self.mistake(UNKNOWN, line).into()),
        }
        Ok(())
    }

    /// `text` between the prefix and the suffix.
    fn command(&self, text: &[u8]) -> Result<BString, Diagnostic> {
        let command = BString::from([&self.prefix, text, &self.suffix].concat().trim());
        if command.len() > MAX_COMMAND {
            return Err(self.text.too_long(MAX_COMMAND));
        }
        if command.contains_str("DISBATCH_CYLINDER_RANK") {
            return Err(self.mistake(NO_CYLINDER, &command));
        }
        syntax::check(&command).map_err(|message| self.mistake(&message, &command))?;
        Ok(command)
    }

    /// As in disBatch, what it does to its shell does not reach the tasks.
    fn in_subshell(&self, text: &[u8]) -> Result<BString, Diagnostic> {
        Ok([b"( ", self.command(text)?.as_slice(), b"\n)"]
            .concat()
            .into())
    }

    fn open_group(&mut self, indices: Option<Dimension>) {
        self.group_count += 1;
        let name = format!("group{}", self.group_count);
        let unchecked = if self.last_part == self.last_checked {
            &[][..]
        } else {
            &self.last_part
        };
        let ended = unchecked.iter().map(|name| (Wait::End, name.clone()));
        let checked = self
            .last_checked
            .iter()
            .map(|name| (Wait::Success, name.clone()));
        self.is_group_open = indices.is_none();
        let options = TaskOptions {
            name: Some(name.clone()),
            after: checked.chain(ended).collect(),
            sweep: Vec::from_iter(indices),
            node_setup: self.node_setup.clone(),
            node_teardown: self.node_teardown.clone(),
            disbatch: Some(DisBatch {
                first_id: self.next_id,
            }),
            ..TaskOptions::default()
        };
        self.builder.open(options, self.text.number);
        self.part.push(name);
    }

    fn push(&mut self, text: &[u8], tasks: u32) -> Result<(), TaskFileError> {
        self.next_id = self.next_id.saturating_add(tasks);
        self.builder
            .push(self.text.number, Command::Shell(self.command(text)?))
    }

    fn end_part(&mut self, is_checked: bool) {
        self.next_id = self.next_id.saturating_add(1);
        self.is_group_open = false;
        if !self.part.is_empty() {
            self.last_part = std::mem::take(&mut self.part);
            if is_checked {
                self.last_checked = self.last_part.clone();
            }
        }
    }
}
