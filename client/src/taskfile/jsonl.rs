//! JSON Lines, for generated workflows: a task on each line, with `cmd` and any task options.

use std::collections::HashMap;

use bstr::{BString, ByteSlice};
use hqt_core::task::Command;
use hqt_core::workload::check::nearest;
use hqt_core::workload::group::TaskInput;
use hqt_core::workload::sweep::Dimension;
use serde_json::{Map, Value};

use super::builder::{Builder, SpecId};
use super::diagnostic::{Diagnostic, TaskFileError};
use super::effects::Effects;
use super::kinds;
use super::options::{OptionError, OptionInfo, TASK_OPTIONS, TaskOptions, lookup};
use super::pitfalls::{self, Pitfall};
use super::syntax::{self, Verdict};
use super::text::{MAX_COMMAND, MAX_JSON_LINE, TextLines};
use super::value_files::ValueFiles;
use super::values::variable_name;

/// The keys that are about one task's place in the graph. The others are mostly the same for many.
const OWN_KEYS: [&str; 4] = ["name", "after", "after_any", "after_each"];

/// What is wrong with one key of a task's object.
pub struct KeyMistake {
    key: String,
    pub message: String,
}

/// Reads tasks' objects into one builder. Options that several share are kept once.
#[derive(Default)]
pub struct TaskObjects {
    specs: HashMap<Map<String, Value>, SpecId>,
}

impl TaskObjects {
    /// Opens the group for the task with this `number`, and returns the command to push onto it.
    pub fn open(
        &mut self,
        mut object: Map<String, Value>,
        after_tasks: Vec<TaskInput>,
        number: u32,
        builder: &mut Builder,
    ) -> Result<Command, KeyMistake> {
        let command = object.remove("cmd");
        let mut own_keys = Map::new();
        for key in OWN_KEYS {
            if let Some((key, value)) = object.remove_entry(key) {
                own_keys.insert(key, value);
            }
        }

        let spec = match self.specs.get(&object) {
            Some(&spec) => spec,
            None => {
                let options = options(&object, &mut builder.value_files)?;
                let spec = builder.spec(options, number);
                self.specs.insert(object, spec);
                spec
            }
        };
        let own = options(&own_keys, &mut builder.value_files)?;
        builder.open_group_after_tasks(spec, own.name, own.after, after_tasks, number);
        command_of(command)
    }
}

impl KeyMistake {
    fn new(key: &str, message: impl ToString) -> Self {
        Self {
            key: key.to_owned(),
            message: message.to_string(),
        }
    }
}

pub fn read(text: &mut TextLines, builder: &mut Builder) -> Result<(), TaskFileError> {
    let mut objects = TaskObjects::default();
    while let Some(line) = text.next(MAX_JSON_LINE)? {
        let line = line.trim_ascii();
        if line.starts_with(b"#HQ") {
            let mistake = text.mistake("in JSON Lines, options are keys of each task's object");
            return Err(mistake.showing(line, b"").into());
        }
        if let Some(options) = line.strip_prefix(b"#SBATCH ")
            && !builder.has_lines()
        {
            builder.sbatch_lines.push(options.into());
        }
        if line.starts_with(b"#") || line.is_empty() {
            continue;
        }

        let object = parse_object(text, line)?;
        let mistake = |KeyMistake { key, message }| {
            text.mistake(message)
                .showing(line, format!("\"{key}\"").as_bytes())
        };
        let command = objects
            .open(object, Vec::new(), text.number, builder)
            .map_err(mistake)?;
        builder.push(text.number, command)?;
    }
    Ok(())
}

fn parse_object(text: &TextLines, line: &[u8]) -> Result<Map<String, Value>, Diagnostic> {
    serde_json::from_slice(line).map_err(|error| {
        // The parser sees one line at a time, so its own line number would mislead.
        let cause = error.to_string();
        let cause = cause.split(" at line ").next().unwrap_or_default();
        let message = format!(
            "{cause}. Each line must be one whole JSON object, such as {{\"cmd\": \"./run 1\"}}"
        );
        text.mistake(message)
            .marking(line, error.column().saturating_sub(1)..error.column())
    })
}

fn command_of(value: Option<Value>) -> Result<Command, KeyMistake> {
    match value {
        Some(Value::String(line)) => {
            let line = BString::from(line);
            check_words(std::slice::from_ref(&line))?;
            check_line(&line).map_err(|message| KeyMistake::new("cmd", message))?;
            Ok(Command::Shell(line))
        }
        Some(Value::Array(values)) => {
            let words: Option<Vec<BString>> = values
                .iter()
                .map(|value| scalar(value).map(BString::from))
                .collect();
            let words = words.ok_or_else(no_command)?;
            check_words(&words)?;
            Ok(Command::Words(words))
        }
        _ => Err(no_command()),
    }
}

fn check_line(line: &[u8]) -> Result<(), String> {
    let mut pitfall = pitfalls::in_first_line(line);
    if !kinds::is_plain_work(line) {
        let Verdict::Whole(Some(program)) = syntax::judge(line) else {
            return syntax::check(line);
        };
        let effects = Effects::of(&program);
        if effects.ends_in_background {
            pitfall = Some(Pitfall::Background);
        } else if effects.only_changes_shell() && !effects.leaves_traces && !effects.is_conditional
        {
            pitfall = Some(Pitfall::OnlyChangesShell);
        }
    }
    match pitfall {
        Some(pitfall) if !line.contains(&b'\n') => Err(pitfall.advice().to_owned()),
        _ => Ok(()),
    }
}

fn no_command() -> KeyMistake {
    KeyMistake::new(
        "cmd",
        "each task needs \"cmd\": a line of bash, or a list of a program and its arguments",
    )
}

fn check_words(words: &[BString]) -> Result<(), KeyMistake> {
    let first = words.first().ok_or_else(no_command)?;
    let length: usize = words.iter().map(|word| word.len()).sum();
    let message = if first.trim().is_empty() {
        "\"cmd\" is empty"
    } else if words.iter().any(|word| word.contains(&0)) {
        "a command cannot hold a NUL"
    } else if length > MAX_COMMAND {
        "this command is longer than the limit of 120 KiB. Put it in a script"
    } else {
        return Ok(());
    };
    Err(KeyMistake::new("cmd", message))
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn options(object: &Map<String, Value>, files: &mut ValueFiles) -> Result<TaskOptions, KeyMistake> {
    let mut options = TaskOptions::default();
    for (key, value) in object {
        if value.is_null() {
            continue;
        }
        // A key has `_` where the option's name has `-`.
        let option = match lookup(&key.replace('_', "-")) {
            Ok(option) if !key.contains('-') => option,
            _ => return Err(unknown_key(key)),
        };
        apply(&mut options, option, value, files)
            .map_err(|error| KeyMistake::new(key, format!("\"{key}\": {error}")))?;
    }
    Ok(options)
}

fn unknown_key(key: &str) -> KeyMistake {
    let mut keys: Vec<String> = TASK_OPTIONS
        .iter()
        .map(|option| option.name.replace('-', "_"))
        .collect();
    keys.push("cmd".to_owned());
    let advice = match nearest(key, keys.iter().map(String::as_str)) {
        _ if key == "time" => "did you mean \"time_limit\"?".to_owned(),
        Some(other) => format!("did you mean \"{other}\"?"),
        None if key == "command" => "did you mean \"cmd\"?".to_owned(),
        None => format!("the keys are {}", keys.join(", ")),
    };
    KeyMistake::new(key, format!("there is no key \"{key}\"; {advice}"))
}

/// A list repeats an option, and an object's members are its `NAME=VALUE`s.
fn apply(
    options: &mut TaskOptions,
    option: &OptionInfo,
    value: &Value,
    files: &mut ValueFiles,
) -> Result<(), OptionError> {
    let takes_pairs = option.value.is_some_and(|kind| kind.contains('='));
    match value {
        Value::Array(values) if option.repeats => {
            for value in values {
                options.set(option, text_for(option, value)?.as_bytes(), files)?;
            }
        }
        Value::Object(members) if takes_pairs => {
            for (name, value) in members {
                apply_member(options, option, name, value, files)?;
            }
        }
        _ => options.set(option, text_for(option, value)?.as_bytes(), files)?,
    }
    Ok(())
}

fn apply_member(
    options: &mut TaskOptions,
    option: &OptionInfo,
    name: &str,
    value: &Value,
    files: &mut ValueFiles,
) -> Result<(), OptionError> {
    // The values of a list may hold commas, so they cannot go through `--for NAME=x,y,z`.
    if option.name == "for"
        && let Value::Array(values) = value
        && !values.is_empty()
    {
        let mut cells = Vec::new();
        for value in values {
            cells.push(BString::from(text_for(option, value)?));
        }
        if cells.iter().any(|cell| cell.contains(&0)) {
            return Err(OptionError::Nul);
        }
        return options.sweep_over(Dimension::list(variable_name(name)?, cells));
    }
    let pair = format!("{name}={}", text_for(option, value)?);
    options.set(option, pair.as_bytes(), files)
}

fn text_for(option: &OptionInfo, value: &Value) -> Result<String, OptionError> {
    let expected = option.value.unwrap_or("true or false");
    scalar(value).ok_or(OptionError::WrongJsonType { expected })
}
