//! Reads the lines that `hqt api` is given.

use std::path::Path;
use std::sync::Arc;

use bstr::BString;
use hqt_core::api::events::Cursor;
use hqt_core::api::request::{Addition, Request};
use hqt_core::ids::{IdSet, TaskId};
use hqt_core::workload::group::{RequestKey, TaskInput, Wait};
use serde::Deserialize;
use serde_json::{Map, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::answers::{Kind, Refusal};
use super::calls;
use crate::taskfile::builder::Builder;
use crate::taskfile::jsonl::TaskObjects;
use crate::taskfile::options::TaskOptions;
use crate::taskfile::spec::Defaults;

const MAX_ID_BYTES: usize = 200;
const BY_ID: [(&str, Wait); 2] = [("after_ids", Wait::Success), ("after_any_ids", Wait::End)];

pub enum Asked {
    OfTheRun(Request),
    Follow(Cursor),
    OfTheFiles(Question),
}

/// What the run's files can answer.
pub enum Question {
    Keys,
    Ends(IdSet),
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
enum Operation {
    Add {
        tasks: Vec<Map<String, Value>>,
        worker: Option<Vec<String>>,
    },
    Keys {},
    Ends {
        tasks: Vec<TaskId>,
    },
    Cancel {
        tasks: Vec<TaskId>,
    },
    Follow {
        from: Option<String>,
    },
    Close {},
    Drain {},
}

fn malformed(message: impl ToString) -> Refusal {
    Refusal::new(Kind::Malformed, message)
}

/// Returns the request's id too, which is null if that cannot be read.
pub fn read(line: &[u8], defaults: &Defaults) -> (Value, Result<Asked, Refusal>) {
    let mut object: Map<String, Value> = match serde_json::from_slice(line) {
        Ok(object) => object,
        Err(error) => {
            return (
                Value::Null,
                Err(malformed(format!(
                    "each line must be one JSON object: {error}"
                ))),
            );
        }
    };
    match object.remove("id") {
        Some(id @ (Value::String(_) | Value::Number(_)))
            if id.to_string().len() <= MAX_ID_BYTES =>
        {
            let asked = interpret(&id, object, defaults);
            (id, asked)
        }
        _ => (
            Value::Null,
            Err(malformed(
                "a request needs an \"id\": a number, or a string of up to 200 bytes",
            )),
        ),
    }
}

fn interpret(
    id: &Value,
    object: Map<String, Value>,
    defaults: &Defaults,
) -> Result<Asked, Refusal> {
    let request = match serde_json::from_value(object.into()).map_err(malformed)? {
        Operation::Keys {} => return Ok(Asked::OfTheFiles(Question::Keys)),
        Operation::Ends { tasks } => {
            let tasks = tasks
                .into_iter()
                .map(TaskId::alone)
                .filter(|it| !it.is_empty());
            return Ok(Asked::OfTheFiles(Question::Ends(tasks.collect())));
        }
        Operation::Add { tasks, worker } => {
            let hash = xxh3_64(&serde_json::to_vec(&(&tasks, &worker)).map_err(malformed)?);
            let worker = worker.map(|words| words.into_iter().map(BString::from).collect());
            let mut addition = addition(tasks, worker, defaults)?;
            addition.submission.request = Some(RequestKey {
                name: id.to_string(),
                hash,
            });
            Request::Add(addition)
        }
        Operation::Cancel { tasks } => {
            Request::Cancel(tasks.into_iter().map(TaskId::alone).collect())
        }
        Operation::Close {} => Request::Close,
        Operation::Drain {} => Request::Drain,
        Operation::Follow { from: None } => return Ok(Asked::Follow(Cursor::default())),
        Operation::Follow { from: Some(text) } if text == "now" => {
            return Ok(Asked::Follow(Cursor::NOW));
        }
        Operation::Follow { from: Some(text) } => {
            let cursor = text.parse().map_err(|()| {
                malformed("\"from\" must be the \"cursor\" of an event, or \"now\"")
            })?;
            return Ok(Asked::Follow(cursor));
        }
    };
    Ok(Asked::OfTheRun(request))
}

fn addition(
    tasks: Vec<Map<String, Value>>,
    worker: Option<Arc<[BString]>>,
    defaults: &Defaults,
) -> Result<Addition, Refusal> {
    let invalid = |error: &dyn ToString| Refusal::new(Kind::InvalidTask, error.to_string());
    if tasks.is_empty() {
        return Err(malformed("\"tasks\" is empty"));
    }
    let mut builder = Builder::new(Path::new("tasks"), TaskOptions::default(), None)
        .map_err(|error| Refusal::new(Kind::NotStored, error))?;
    let mut objects = TaskObjects::default();
    for (number, mut object) in (1..).zip(tasks) {
        let of_task = |message: String| invalid(&format!("tasks:{number}: {message}"));
        let inputs = take_inputs(&mut object).map_err(of_task)?;
        let call = worker
            .as_ref()
            .map(|_| calls::take_call(&mut object))
            .transpose()
            .map_err(of_task)?;
        let mut command = objects
            .open(object, inputs, number, &mut builder)
            .map_err(|mistake| of_task(mistake.message))?;
        if let Some(call) = call {
            command = calls::line_of(call, command).map_err(of_task)?;
        }
        builder
            .push(number, command)
            .map_err(|error| invalid(&error))?;
    }
    let mut addition = builder
        .into_addition(defaults, drop)
        .map_err(|error| invalid(&error))?;
    if let Some(worker) = &worker {
        for spec in &mut addition.submission.specs {
            calls::give_worker(spec, worker).map_err(|error| invalid(&error))?;
        }
    }
    Ok(addition)
}

fn take_inputs(object: &mut Map<String, Value>) -> Result<Vec<TaskInput>, String> {
    let mut inputs = Vec::new();
    for (key, wait) in BY_ID {
        let ids: Option<Vec<TaskId>> =
            serde_json::from_value(object.remove(key).unwrap_or_default())
                .map_err(|_| format!("\"{key}\" must be a list of task ids"))?;
        inputs.extend(ids.into_iter().flatten().map(|task| TaskInput {
            wait,
            task,
            is_for_group: false,
        }));
    }
    Ok(inputs)
}
