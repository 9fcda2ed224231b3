//! JSON Lines, for generated workflows: a task on each line, with `cmd` and any task options.

use std::collections::HashMap;

use bstr::{BString, ByteSlice};
use hqt_core::task::Command;
use hqt_core::workload::check::nearest;
use hqt_core::workload::sweep::Dimension;
use serde_json::{Map, Value};

use super::builder::{Builder, SpecId};
use super::diagnostic::TaskFileError;
use super::options::{OptionInfo, TASK_OPTIONS, TaskOptions, lookup};
use super::pitfalls;
use super::text::{MAX_COMMAND, MAX_JSON_LINE, TextLines};
use super::values::variable_name;

/// The keys that are about one task's place in the graph. The others are mostly the same for many.
const OWN_KEYS: [&str; 4] = ["name", "after", "after_any", "after_each"];

/// What is wrong, and with which key.
type Problem = (String, String);

pub fn read(text: &mut TextLines, builder: &mut Builder) -> Result<(), TaskFileError> {
    let mut specs: HashMap<Map<String, Value>, SpecId> = HashMap::new();
    while let Some(line) = text.next(MAX_JSON_LINE)? {
        let line = line.trim_ascii();
        if line.starts_with(b"#") || line.is_empty() {
            builder.sbatch_lines.extend(
                line.strip_prefix(b"#SBATCH ")
                    .filter(|_| !builder.has_lines())
                    .map(BString::from),
            );
            if line.starts_with(b"#HQ") {
                return Err(text
                    .mistake("in JSON Lines, options are keys of each task's object")
                    .showing(line, b"")
                    .into());
            }
            continue;
        }
        let mut object: Map<String, Value> = serde_json::from_slice(line).map_err(|error| {
            let cause = error.to_string();
            let cause = cause.split(" at line ").next().unwrap_or_default();
            let message = format!(
                "{cause}. Each line must be one whole JSON object, such as {{\"cmd\": \"./run 1\"}}"
            );
            text.mistake(message)
                .marking(line, error.column().saturating_sub(1)..error.column())
        })?;
        let mistake = |(message, key): Problem| {
            text.mistake(message)
                .showing(line, format!("\"{key}\"").as_bytes())
        };

        let command = object.remove("cmd");
        let own: Map<String, Value> = OWN_KEYS
            .iter()
            .filter_map(|key| object.remove_entry(*key))
            .collect();
        let spec = match specs.get(&object) {
            Some(&spec) => spec,
            None => {
                let spec = builder.spec(options(&object).map_err(mistake)?, text.number);
                *specs.entry(object).or_insert(spec)
            }
        };
        let own = options(&own).map_err(mistake)?;
        builder.open_group(spec, own.name, own.after, text.number);
        builder.push(
            text.number,
            command_of(command)
                .map_err(|message| mistake((message.to_owned(), "cmd".to_owned())))?,
        )?;
    }
    Ok(())
}

fn command_of(value: Option<Value>) -> Result<Command, &'static str> {
    let (words, is_line) = match value {
        Some(Value::String(line)) => (Some(vec![line]), true),
        Some(Value::Array(words)) => (words.iter().map(scalar).collect(), false),
        _ => (None, false),
    };
    let words: Vec<BString> = words.into_iter().flatten().map(BString::from).collect();
    match words.first() {
        None => {
            Err("each task needs \"cmd\": a line of bash, or a list of a program and its arguments")
        }
        Some(first) if first.trim().is_empty() => Err("\"cmd\" is empty"),
        _ if words.iter().any(|word| word.contains(&0)) => Err("a command cannot hold a NUL"),
        _ if words.iter().map(|word| word.len()).sum::<usize>() > MAX_COMMAND => {
            Err("this command is longer than the limit of 120 KiB. Put it in a script")
        }
        Some(line) if is_line => pitfalls::in_command(line)
            .filter(|_| !line.contains(&b'\n'))
            .map_or_else(|| Ok(Command::Shell(line.clone())), Err),
        Some(_) => Ok(Command::Words(words)),
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn options(object: &Map<String, Value>) -> Result<TaskOptions, Problem> {
    let mut options = TaskOptions::default();
    for (key, value) in object.iter().filter(|(_, value)| !value.is_null()) {
        let option = lookup(&key.replace('_', "-"))
            .ok()
            .filter(|_| !key.contains('-'))
            .ok_or_else(|| (unknown(key), key.clone()))?;
        apply(&mut options, option, value)
            .map_err(|message| (format!("\"{key}\": {message}"), key.clone()))?;
    }
    Ok(options)
}

fn unknown(key: &str) -> String {
    let keys: Vec<String> = TASK_OPTIONS
        .iter()
        .map(|option| option.name.replace('-', "_"))
        .chain(["cmd".to_owned()])
        .collect();
    match nearest(key, keys.iter().map(String::as_str)).or((key == "command").then_some("cmd")) {
        Some(other) => format!("there is no key \"{key}\"; did you mean \"{other}\"?"),
        None => format!(
            "there is no key \"{key}\"; the keys are {}",
            keys.join(", ")
        ),
    }
}

/// A list repeats an option, and an object's members are its `NAME=VALUE`s.
fn apply(options: &mut TaskOptions, option: &OptionInfo, value: &Value) -> Result<(), String> {
    let text = |value: &Value| {
        scalar(value).ok_or_else(|| {
            format!(
                "expected {}, as a string or a number",
                option.value.unwrap_or("true or false")
            )
        })
    };
    match value {
        Value::Array(values) if option.repeats => values
            .iter()
            .try_for_each(|value| options.set(option, text(value)?.as_bytes())),
        Value::Object(members) if option.value.is_some_and(|kind| kind.contains('=')) => {
            members.iter().try_for_each(|(name, value)| match value {
                Value::Array(values) if option.name == "for" && !values.is_empty() => {
                    let cells = values
                        .iter()
                        .map(|value| text(value).map(BString::from))
                        .collect::<Result<Vec<_>, _>>()?;
                    if cells.iter().any(|cell| cell.contains(&0)) {
                        return Err("a value cannot hold a NUL".to_owned());
                    }
                    options.sweep_over(Dimension::Rows {
                        names: vec![variable_name(name)?],
                        cells,
                    })
                }
                _ => options.set(option, format!("{name}={}", text(value)?).as_bytes()),
            })
        }
        _ => options.set(option, text(value)?.as_bytes()),
    }
}
